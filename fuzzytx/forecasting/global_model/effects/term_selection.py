"""Decides from the history which holidays, events and categories get a coefficient, and which weekdays are quiet."""

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.forecasting.global_model.block import (
    EPSILON,
    MAX_COARSE_STEPS_PER_YEAR,
    SeasonalPeriods,
    SeriesBlock,
    compute_nanmean,
)
from fuzzytx.forecasting.global_model.effects.event_terms import EventTerms
from fuzzytx.forecasting.smoothing import compute_masked_quantile
from fuzzytx.timeseries.calendar_events import HOLIDAYS_GROUP
from fuzzytx.timeseries.covariates import EventCoverage

MAX_EVENT_COLUMNS = 100
"""The most frequent holidays and events get a coefficient each, and the rest share one. The cost is quadratic in it."""
# A weekday below this fraction of the median weekday is quiet. Above it, multiplying is a small error either way.
_QUIET_WEEKDAY_RATIO = 0.8
# Floor on the ratio of a closed weekday, whose logarithm is infinite.
_MIN_WEEKDAY_RATIO = 1e-6


def assign_columns(counts: IntArray, first_column: int, max_count: int) -> IntArray:
    """Return a column for each positive count, from `first_column`, and else -1. The rarest share the last one."""
    ranks = np.empty(len(counts), int)
    ranks[np.argsort(-counts, kind="stable")] = np.arange(len(counts))
    return np.where(counts > 0, first_column + np.minimum(ranks, max_count), -1)


def build_event_terms(block: SeriesBlock, seasonal_periods: SeasonalPeriods) -> tuple[EventTerms | None, int]:
    """Return the terms of the holidays and events that occur where `block` has a value, and their column count."""
    coverage = block.event_coverage
    if not len(coverage.term_indices):
        return None, 0
    step_indices, series_indices = np.nonzero(~np.isnan(block.values))
    patterns = coverage.pattern_indices[block.ticks[step_indices, series_indices]]
    is_regular = compute_quiet_effects(block)[coverage.weekdays[patterns], series_indices] == 0
    counts, regular_counts = (
        _sum_by_term(coverage, np.bincount(selected, minlength=len(coverage.weekdays)))
        for selected in (patterns, patterns[is_regular])
    )
    is_holiday = np.array([term.group == HOLIDAYS_GROUP for term in coverage.terms])
    steps_per_year = seasonal_periods.steps_per_year
    is_daily = bool((coverage.weekdays >= 0).all())
    is_coarse = not is_daily and steps_per_year <= MAX_COARSE_STEPS_PER_YEAR
    if is_coarse and not 1 < steps_per_year <= len(block.values) / 2:
        # Before the year has recurred, a holiday would stand for the seasonality of its month. A whole year has all.
        counts[is_holiday] = 0
    # The even terms are the events themselves, and each odd one is the days off in lieu of the one before it.
    counts[::2] += counts[1::2] * is_daily
    if not counts.any():
        return None, 0
    columns = np.empty(len(counts), int)
    columns[::2] = assign_columns(counts[::2], 0, MAX_EVENT_COLUMNS)
    columns[1::2] = assign_columns(counts[1::2], int(columns[::2].max()) + 1, MAX_EVENT_COLUMNS)
    parent_columns = np.full(len(counts), -1)
    parent_columns[1::2] = columns[::2] if is_daily else -1
    has_regular_day = is_holiday & (regular_counts[::2] + regular_counts[1::2] > 0).repeat(2)
    overlap_column = int(columns.max()) + 1
    return EventTerms(columns, parent_columns, is_holiday, has_regular_day, overlap_column), overlap_column + 1


def _sum_by_term(coverage: EventCoverage, pattern_counts: IntArray) -> IntArray:
    """Return, for each term, the sum of `pattern_counts` over the patterns that contain it."""
    slots, patterns = np.nonzero(coverage.term_indices >= 0)
    sums = np.bincount(coverage.term_indices[slots, patterns], pattern_counts[patterns], len(coverage.terms))
    return sums.astype(int)


def compute_quiet_effects(block: SeriesBlock) -> FloatArray:
    """Return the effect of each quiet weekday, from the days without an event, and 0 for any other weekday."""
    coverage = block.event_coverage
    if not len(coverage.term_indices) or (coverage.weekdays < 0).any():
        return np.zeros((7, block.values.shape[1]))
    weekdays = np.where(coverage.term_indices[0] < 0, coverage.weekdays, -1)[coverage.pattern_indices][block.ticks]
    means = np.array([compute_nanmean(np.where(weekdays == weekday, block.values, np.nan)) for weekday in range(7)])
    ratios = means / (compute_masked_quantile(means, ~np.isnan(means), 0.5) + EPSILON)
    is_quiet = block.is_nonnegative & (ratios < _QUIET_WEEKDAY_RATIO)
    return np.log(np.where(is_quiet, ratios.clip(_MIN_WEEKDAY_RATIO), 1))
