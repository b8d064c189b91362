"""How much of each holiday and event falls within each step, for steps of any length."""

from collections.abc import Sequence

import numpy as np

from fuzzytx.core.arrays import IntArray
from fuzzytx.timeseries.calendar_events import CalendarEvents
from fuzzytx.timeseries.covariates import EventCoverage, EventTerm
from fuzzytx.timeseries.frequency import EPOCH_WEEKDAY

# Larger than the distance between any two dates, so that `term_index * _DAY_RANGE + day` sorts by term, then by day.
_DAY_RANGE = 2**32


def list_event_terms(event_groups: Sequence[CalendarEvents]) -> tuple[EventTerm, ...]:
    """Return two terms for each name of each group: the event itself, and then its days off in lieu."""
    return tuple(
        EventTerm(events.group, name, is_observed)
        for events in event_groups
        for name in events.names
        for is_observed in (False, True)
    )


def compute_coverage(
    event_groups: Sequence[CalendarEvents], first_days: IntArray, stop_days: IntArray, pattern_indices: IntArray
) -> EventCoverage:
    """Return the coverage of the patterns that span the days from `first_days` up to, but not including, `stop_days`.

    Args:
        event_groups: The holidays and events.
        first_days: The first day of each pattern, counted from 1970.
        stop_days: The day after the last of each pattern.
        pattern_indices: The pattern of each step.
    """
    terms = list_event_terms(event_groups)
    days, entry_terms = _merge_entries(event_groups)
    starts = np.searchsorted(days, first_days)
    entry_counts = np.searchsorted(days, stop_days) - starts
    entries = np.arange(entry_counts.sum()) + np.repeat(starts - np.cumsum(entry_counts) + entry_counts, entry_counts)
    entry_patterns = np.arange(len(first_days)).repeat(entry_counts)
    pairs, day_counts = np.unique(entry_patterns * len(terms) + entry_terms[entries], return_counts=True)
    pair_patterns, pair_terms = np.divmod(pairs, max(1, len(terms)))
    slots = np.arange(len(pairs)) - np.searchsorted(pair_patterns, pair_patterns)

    span_lengths = stop_days - first_days
    max_day_counts = np.empty(len(pairs), int)
    for span_length in np.unique(span_lengths[pair_patterns]):
        has_length = span_lengths[pair_patterns] == span_length
        max_day_counts[has_length] = _count_max_days(days, entry_terms, span_length)[pair_terms[has_length]]
    term_indices = np.full((slots.max(initial=-1) + 1, len(first_days)), -1)
    term_indices[slots, pair_patterns] = pair_terms
    fractions = np.zeros(term_indices.shape)
    fractions[slots, pair_patterns] = day_counts / max_day_counts
    weekdays = np.where(span_lengths == 1, (first_days + EPOCH_WEEKDAY) % 7, -1)
    return EventCoverage(terms, term_indices, fractions, weekdays, pattern_indices)


def _merge_entries(event_groups: Sequence[CalendarEvents]) -> tuple[IntArray, IntArray]:
    """Return the day and the index in `list_event_terms` of the entries of all the groups, sorted by day."""
    days = np.empty(0, int)
    term_indices = np.empty(0, int)
    name_count = 0
    for events in event_groups:
        days = np.append(days, events.days)
        term_indices = np.append(term_indices, 2 * (name_count + events.codes) + events.is_observed)
        name_count += len(events.names)
    order = np.argsort(days, kind="stable")
    return days[order], term_indices[order]


def _count_max_days(days: IntArray, term_indices: IntArray, span_length: int) -> IntArray:
    """Return the most entries that each term has within any `span_length` consecutive days."""
    keys = term_indices * _DAY_RANGE + days
    sorted_keys = np.sort(keys)
    counts = np.searchsorted(sorted_keys, keys + span_length) - np.searchsorted(sorted_keys, keys)
    max_counts = np.zeros(term_indices.max() + 1, int)
    np.maximum.at(max_counts, term_indices, counts)
    return max_counts
