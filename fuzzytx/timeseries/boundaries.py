"""Checks at the two ends of a table's time range: outlying timestamps, and steps that the rows only partly cover.

A first or last step is partial if its uncovered tail usually has rows. The tail is compared with reference windows:
the same interval in the neighbouring weeks, or else days or steps.
"""

import numpy as np

from fuzzytx.core.arrays import Array, IntArray
from fuzzytx.timeseries.frequency import DAY, WEEK, YEAR, Frequency, get_days_of_month, to_epoch_months

# How many distinct times at each end can be outliers: this fraction, within these bounds. More would reject real,
# sparse stretches of history as typing errors.
_OUTLIER_FRACTION = 0.01
_OUTLIER_COUNT_BOUNDS = 3, 20
# An outlier is separated by this multiple of the widest interior interval; less would flag ordinary outages.
_OUTLIER_INTERVAL_RATIO = 20
# In a long history, a date this far out can be an outlier even if it is within one span of the others.
_MIN_OUTLIER_DISTANCE = 5 * YEAR
# One time this long after the others is an outlier too: the forecast would start from a long run of missing values.
_MAX_FINAL_INTERVAL = 60 * DAY
# More reference windows give a steadier estimate, but reach back to schedules that may have changed.
_REFERENCE_WINDOW_COUNT = 12
# A tail with less than this fraction of a step's rows, or of its duration, is not worth dropping the step for.
_MIN_MISSING_FRACTION = 0.01
# A Poisson count with this mean is zero about once in 400 times.
_CONCLUSIVE_ROW_COUNT = 6
# After this many random intervals, one of twice the longest occurs less than once in 1,000 times.
_MIN_IRREGULAR_INTERVAL_COUNT = 60
# Rows are on a regular schedule if this fraction of the reference windows agree on the delay to the next row.
_MIN_AGREEING_FRACTION = 0.75
# The relative jitter that is allowed in that delay; more would take random arrivals for a schedule.
_DELAY_TOLERANCE = 0.05
# Rows further apart than this, so more than weekly, are taken to follow days of the month.
_MAX_WEEKLY_INTERVAL = 8 * DAY
# Opening hours have changed if a tail's rows fell by this factor; a smaller one would react to ordinary slow days.
_CLOSING_DROP_FACTOR = 5
_PADDED_MONTH = 31 * DAY


def find_outlier_times(times: Array, is_datetime: bool) -> tuple[Array, Array] | None:
    """Split `times` into (outliers, others) if a few at either end lie far from the rest; otherwise return None.

    `times` is sorted and distinct: microseconds if `is_datetime`, and otherwise plain numbers.
    """
    candidate_count = min(int(np.clip(_OUTLIER_FRACTION * len(times), *_OUTLIER_COUNT_BOUNDS)), (len(times) - 3) // 2)
    if candidate_count < 1:
        return None
    intervals = np.diff(times.astype(float))
    is_wide = intervals > _OUTLIER_INTERVAL_RATIO * intervals[candidate_count:-candidate_count].max()
    start = 1 + max(np.flatnonzero(is_wide[:candidate_count]), default=-1)
    stop = len(times) - 1 - max(np.flatnonzero(is_wide[::-1][:candidate_count]), default=-1)
    span = float(times[stop - 1]) - float(times[start])
    margin = min(span, max(span / 2, _MIN_OUTLIER_DISTANCE)) if is_datetime else span
    is_outlier = (times < times[start] - margin) | (times > times[stop - 1] + margin)
    is_outlier[-1] |= is_datetime and is_wide[-1] and intervals[-1] > _MAX_FINAL_INTERVAL
    return (times[is_outlier], times[~is_outlier]) if is_outlier.any() else None


def detect_partial_steps(times: Array, frequency: Frequency) -> tuple[bool, bool]:
    """Return whether the first and the last step lack rows that the table normally has at those days and hours.

    `times` is sorted and distinct.
    """
    first_start, last_start = frequency.truncate_times(times[[0, -1]])
    step_count = float(frequency.count_steps(np.array([first_start]), np.array([last_start]))[0]) + 1
    if len(times) < 3:
        return False, False
    row_counts = np.unique(frequency.truncate_times(times), return_counts=True)[1]
    last_end = frequency.add_steps(np.array([last_start]), np.ones(1, int), np.ones(1, int))[0]
    edges = np.array([first_start, last_end])
    cycles: list[float] = [] if frequency.unit == "number" else [WEEK, DAY]
    if frequency.unit in ("number", "time"):
        cycles.append(frequency.step)
    if frequency.unit == "month" and np.median(np.diff(times)) > _MAX_WEEKLY_INTERVAL:
        times = _pad_months(times)
        edges = _pad_months(edges)
        cycles = [frequency.step * _PADDED_MONTH]
    times = times.astype(float)
    # The first step is tested as the last step of the reversed time axis.
    return (
        _is_last_step_partial(-times[::-1], -float(edges[0]), cycles, row_counts[::-1], step_count, includes_end=True),
        _is_last_step_partial(times, float(edges[1]), cycles, row_counts, step_count, includes_end=False),
    )


def find_incomplete_series(series_indices: IntArray, times: Array, frequency: Frequency) -> IntArray:
    """Return the series whose rows stop within the last step, for longer than any of their earlier intervals.

    The rows are sorted by `series_indices` and `times`. The more a series' intervals vary, the longer the stop must be.
    """
    first_rows = np.flatnonzero(np.diff(series_indices, prepend=-1))
    last_rows = np.append(first_rows[1:], len(series_indices)) - 1
    intervals = np.diff(times, prepend=times[0])
    intervals[first_rows] = 0
    interval_counts = np.add.reduceat(intervals > 0, first_rows, dtype=int)
    max_intervals = np.maximum.reduceat(intervals, first_rows)
    last_times = times[last_rows]
    mean_intervals = (last_times - times[first_rows]) / interval_counts.clip(1)
    step_starts = frequency.truncate_times(last_times)
    ones = np.ones(len(step_starts), int)
    step_durations = frequency.add_steps(step_starts, ones, ones) - step_starts
    min_stop_durations = np.maximum(2 * max_intervals - mean_intervals, _MIN_MISSING_FRACTION * step_durations)
    has_stopped = last_times.max() - last_times >= min_stop_durations
    min_counts = np.where(max_intervals == mean_intervals, _REFERENCE_WINDOW_COUNT, _MIN_IRREGULAR_INTERVAL_COUNT)
    is_incomplete = has_stopped & (interval_counts >= min_counts) & (step_starts == step_starts.max())
    return np.asarray(series_indices[first_rows][is_incomplete])


def _pad_months(times: Array) -> Array:
    """Map times to an axis on which every month has 31 days, so that a day of the month recurs at a fixed lag."""
    return to_epoch_months(times) * _PADDED_MONTH + (get_days_of_month(times) - 1) * DAY


def _is_last_step_partial(
    times: Array, step_end: float, cycles: list[float], row_counts: IntArray, step_count: float, includes_end: bool
) -> bool:
    """Return whether the tail from the last time to `step_end` has rows in its reference windows.

    Args:
        times: Sorted, distinct times.
        step_end: The end of the last step.
        cycles: The candidate lags between reference windows. The first that gives two windows is used.
        row_counts: The number of times in each step that has any.
        step_count: The number of steps that `times` spans.
        includes_end: Whether the tail includes `step_end`.
    """
    tail_duration = step_end - times[-1]
    for cycle in cycles:
        lags = cycle * (max(1, np.ceil(tail_duration / cycle)) + np.arange(_REFERENCE_WINDOW_COUNT))
        lags = lags[times[-1] - lags >= times[0]]
        if len(lags) >= 2:
            break
    else:
        return False
    window_starts = np.searchsorted(times, times[-1] - lags, side="right")
    window_counts = np.searchsorted(times, step_end - lags, side="right" if includes_end else "left") - window_starts
    if window_counts.mean() < _MIN_MISSING_FRACTION * len(times) / step_count:
        return False
    if cycle == WEEK and tail_duration < DAY and _has_earlier_closing_time(times, step_end):
        return False
    if window_counts.mean() >= _CONCLUSIVE_ROW_COUNT:
        return True
    if len(row_counts) > 2 and row_counts[-1] >= row_counts[-_REFERENCE_WINDOW_COUNT - 1 : -1].max():
        return False  # The step has all its rows; one came early, like a pay day before a weekend.
    # On a regular schedule one absent row is conclusive: the next row came after the same delay in most windows.
    delays = (times[window_starts.clip(max=len(times) - 1)] - (times[-1] - lags))[window_counts > 0]
    median_delay = float(np.median(delays))
    allows_jitter = len(lags) > 3 and median_delay > np.median(np.diff(times)) / 2
    tolerance = _DELAY_TOLERANCE * median_delay if allows_jitter else 0
    return bool((np.abs(delays - median_delay) <= tolerance).sum() >= _MIN_AGREEING_FRACTION * len(lags))


def _has_earlier_closing_time(times: Array, step_end: float) -> bool:
    """Return whether the previous two open days also had almost no rows in the tail's hours, unlike earlier weeks."""
    # Shape (days back, weeks back).
    lags = DAY * np.arange(1, 7)[:, None] + WEEK * np.arange(_REFERENCE_WINDOW_COUNT)
    window_starts = np.searchsorted(times, times[-1] - lags, side="right")
    window_counts = np.searchsorted(times, step_end - lags) - window_starts
    was_open = window_starts[:, 0] > np.searchsorted(times, step_end - DAY - lags[:, 0])
    max_past_counts = window_counts[:, 1:].max(axis=1)
    has_dropped = (window_counts[:, 0] < max_past_counts / _CLOSING_DROP_FACTOR)[was_open & (max_past_counts > 0)][:2]
    return len(has_dropped) == 2 and bool(has_dropped.all())
