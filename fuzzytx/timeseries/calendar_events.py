"""Named days, which are public holidays or the user's events, and the features that the boosted models take of them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, IntArray
from fuzzytx.timeseries.covariates import ExogenousColumn

HOLIDAYS_GROUP = "holidays"
EVENTS_GROUP = "events"

MAX_SHORT_STEP_DAYS = 10
"""Separates weekly from half-monthly steps. A longer step spans several events, so only their count is a feature."""
# How many days before and after an event it can have an effect. A wider window makes neighbouring events overlap.
_EVENT_WINDOW_DAYS = 7
# An epoch day beyond any real date, which pads the event days so that every lookup has two neighbours.
_SENTINEL_DAY = 10**9


class EventDay(NamedTuple):
    """One day of an event.

    Attributes:
        day: The number of days since 1970.
        name: The identity of the event, which is the same on each of its occurrences.
        is_observed: Whether this is a day off in lieu of a holiday, and not the holiday's own date.
    """

    day: int
    name: str
    is_observed: bool = False


@dataclass(frozen=True, eq=False)
class CalendarEvents:
    """A group of named days: the public holidays, or the user's events.

    Attributes:
        group: The name under which reports show them.
        days: The sorted days since 1970. A day is repeated for each event on it.
        codes: Each entry's index into `names`.
        names: The sorted, distinct event names.
        is_observed: Whether each entry is a day off in lieu of a holiday.
    """

    group: str
    days: IntArray
    codes: IntArray
    names: tuple[str, ...]
    is_observed: BoolArray

    @classmethod
    def from_event_days(cls, group: str, event_days: Iterable[EventDay]) -> CalendarEvents:
        """Build the events. The first of the `event_days` that share a day represents it in the features."""
        entries = sorted(dict.fromkeys(event_days), key=lambda entry: entry.day)
        names, codes = np.unique([entry.name for entry in entries], return_inverse=True)
        return cls(
            group=group,
            days=np.array([entry.day for entry in entries], np.int64),
            codes=codes.astype(np.int64),
            names=tuple(names.tolist()),
            is_observed=np.array([entry.is_observed for entry in entries], bool),
        )

    def select_entries(self, index: BoolArray | slice) -> CalendarEvents:
        """Return the entries that `index` selects, with the same names and codes."""
        return replace(self, days=self.days[index], codes=self.codes[index], is_observed=self.is_observed[index])

    def build_features(self, days: IntArray, days_per_step: float) -> list[tuple[ExogenousColumn, Array]]:
        """Return the event features of the steps that start on `days`. Category code 0 means no event.

        Steps of up to a day get the event on that day, an indicator of it, the nearest event and the signed distance
        to it. Weekly steps get the last two. Longer steps get the number of event days that they contain.
        """
        category_count = len(self.names) + 1
        distinct_days, first_indices = np.unique(self.days, return_index=True)
        padded_days = np.concatenate([[-_SENTINEL_DAY], distinct_days, [_SENTINEL_DAY]])
        padded_codes = np.concatenate([[0], self.codes[first_indices] + 1, [0]])
        next_indices = np.searchsorted(padded_days, days)
        event_counts = np.searchsorted(padded_days, days + max(1, round(days_per_step))) - next_indices
        if days_per_step > MAX_SHORT_STEP_DAYS:
            return [(ExogenousColumn(self.group), event_counts)]
        is_next_nearer = padded_days[next_indices] - days <= days - padded_days[next_indices - 1]
        nearest_indices = np.where(is_next_nearer, next_indices, next_indices - 1)
        nearest_codes = padded_codes[nearest_indices]
        distances = days - padded_days[nearest_indices]
        if days_per_step > 1:
            # A week may be dated by its first or its last day, so use the nearest event on either side.
            is_near = np.abs(distances) <= 2 * days_per_step
            return [
                (ExogenousColumn(self.group, category_count), nearest_codes * is_near),
                (ExogenousColumn(self.group), np.where(is_near, distances, 3 * days_per_step)),
            ]
        distances = distances.clip(-_EVENT_WINDOW_DAYS - 1, _EVENT_WINDOW_DAYS + 1)
        has_event = event_counts > 0
        return [
            (ExogenousColumn(self.group, category_count, baseline_code=0), padded_codes[next_indices] * has_event),
            (ExogenousColumn(self.group, 2), has_event),
            (ExogenousColumn(self.group, category_count), nearest_codes * (np.abs(distances) <= _EVENT_WINDOW_DAYS)),
            (ExogenousColumn(self.group), distances),
        ]
