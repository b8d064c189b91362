"""Decides whether weekly or quarterly rows are dated by their first or their last day, which a file does not say."""

import dataclasses

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.timeseries.calendar import Calendar
from fuzzytx.timeseries.frequency import DAY, EPOCH_WEEKDAY, to_epoch_months
from fuzzytx.timeseries.panel import Panel

# A week that is dated from Friday to Sunday usually ends on that day.
_FIRST_ENDING_WEEKDAY = 4
# The log likelihood ratio at which the history overrules the convention. Lower would fit the dating to noise.
_MIN_LOG_LIKELIHOOD_RATIO = 3.0
# The comparison is a regression on the most frequent terms, whose cost is quadratic in this.
_MAX_TERM_COUNT = 100


def select_step_dating(calendar: Calendar, times: Array, panel: Panel, calendar_offsets: IntArray) -> Calendar:
    """Return `calendar` with the dating under which its events explain the changes of the series best.

    Args:
        calendar: The holidays and events.
        times: The encoded times of the axis that the series share.
        panel: The series.
        calendar_offsets: For each series, the offset from an index in `panel.values` to one in `times`.
    """
    frequency = calendar.frequency
    if not calendar.event_groups or calendar.days_per_step <= 1 or (frequency.unit, frequency.step) == ("month", 1):
        return calendar
    if frequency.unit == "month":
        is_dated_by_end = (to_epoch_months(times[-1:])[0] + 1) % frequency.step == 0
    else:
        is_dated_by_end = frequency.is_weekly and (times[-1] // DAY + EPOCH_WEEKDAY) % 7 >= _FIRST_ENDING_WEEKDAY
    conventional = dataclasses.replace(calendar, is_dated_by_end=bool(is_dated_by_end))
    alternative = dataclasses.replace(calendar, is_dated_by_end=not is_dated_by_end)
    changes = _compute_mean_changes(panel, calendar_offsets, len(times))
    conventional_sum, alternative_sum = (
        _compute_residual_sum(candidate, times, changes) for candidate in (conventional, alternative)
    )
    change_count = max(1, int((~np.isnan(changes)).sum()))
    is_better = conventional_sum > alternative_sum * np.exp(2 * _MIN_LOG_LIKELIHOOD_RATIO / change_count)
    return alternative if is_better else conventional


def _compute_mean_changes(panel: Panel, calendar_offsets: IntArray, tick_count: int) -> FloatArray:
    """Return the mean over the series of the relative change from each tick to the next; NaN where none has one."""
    indices = panel.get_all_indices()
    series_indices = np.arange(len(panel)).repeat(panel.lengths)
    values = panel.values[indices]
    magnitudes = np.abs(values[1:]) + np.abs(values[:-1])
    ticks = (indices + calendar_offsets[series_indices])[:-1]
    is_valid = (np.diff(series_indices) == 0) & (magnitudes > 0) & (ticks >= 0)
    sums = np.bincount(ticks[is_valid], np.diff(values)[is_valid] / magnitudes[is_valid], tick_count - 1)
    counts = np.bincount(ticks[is_valid], minlength=tick_count - 1)
    return np.asarray(sums / np.where(counts, counts, np.nan))


def _compute_residual_sum(calendar: Calendar, times: Array, changes: FloatArray) -> float:
    """Return the residual sum of squares of `changes` on the changes in the coverage of each event."""
    coverage = calendar.compute_event_coverage(times)
    term_indices = coverage.term_indices[:, coverage.pattern_indices]
    fractions = coverage.fractions[:, coverage.pattern_indices]
    terms, counts = np.unique(term_indices[term_indices >= 0], return_counts=True)
    frequent_terms = terms[np.argsort(-counts, kind="stable")[:_MAX_TERM_COUNT]]
    regressors = [np.diff((fractions * (term_indices == term)).sum(axis=0)) for term in frequent_terms]
    is_observed = ~np.isnan(changes)
    design = np.column_stack([np.ones(len(changes)), *regressors])[is_observed]
    residuals = changes[is_observed] - design @ np.linalg.lstsq(design, changes[is_observed])[0]
    return float(residuals @ residuals)
