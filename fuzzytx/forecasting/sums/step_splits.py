"""A partly covered last step and its reference steps, each split at the same position into two parts.

Each input series is split at its own cutoff, and a total adds up the parts of its children.
"""

from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.timeseries.day_types import count_day_types, estimate_day_weights, has_weekday_resolution
from fuzzytx.timeseries.frequency import DAY, WEEK, Frequency, get_month_start_days, round_half_up, to_epoch_months
from fuzzytx.timeseries.indexed_rows import SeriesRows
from fuzzytx.timeseries.panel import Panel
from fuzzytx.timeseries.regular_series import RegularSeries

# More reference steps give steadier estimates, but reach back to patterns that may have changed.
_REFERENCE_COUNT = 24
# Steps of up to a day are compared with those one or more weeks, or else days, earlier, given this many of them.
_MIN_CYCLE_COUNT = 6
# A booked row counts toward the level at no more than this multiple of the largest other row.
_MAX_ROW_RATIO = 1.5


class StepSplits(NamedTuple):
    """The parts of the steps. The first three fields have shape (series,), and the others (reference steps, series).

    Attributes:
        steps: The partial step, counted from the series' last value; 0 if the series has none.
        booked_amounts: The sum of its rows.
        typical_amounts: The same, with a single huge row capped.
        is_reference: Whether the series has a value in each earlier step. The sums are 0 where it has none.
        sums: The sum of each earlier step.
        remaining_sums: Its sum after the cutoff.
        covered_magnitudes: Its sum of absolute values up to the cutoff.
        remaining_magnitudes: Its sum of absolute values after the cutoff.
        calendar_fractions: The fraction of the weighted days that follows the cutoff. It has an additional first row,
            for the partial step.
    """

    steps: IntArray
    booked_amounts: FloatArray
    typical_amounts: FloatArray
    is_reference: BoolArray
    sums: FloatArray
    remaining_sums: FloatArray
    covered_magnitudes: FloatArray
    remaining_magnitudes: FloatArray
    calendar_fractions: FloatArray


def split_steps(series: RegularSeries, holiday_days: IntArray) -> StepSplits | None:
    """Return the splits of `series`, or None if none of them has a partly covered last step."""
    if series.summed_rows is None or series.summed_rows.cutoff_times is None:
        return None
    rows = series.summed_rows.rows
    cutoff_times = series.summed_rows.cutoff_times
    frequency = series.frequency
    partial_start = frequency.truncate_times(cutoff_times.max(keepdims=True))
    partial_steps = round_half_up(frequency.count_steps(series.last_times, partial_start.repeat(len(series.panel))))
    if not (partial_steps > 0).any():
        return None

    # Row 0 of each of these arrays is the partial step.
    lag = _select_lag(frequency, int(series.panel.lengths.max()))
    step_offsets = -lag * np.arange(_REFERENCE_COUNT + 1)[:, None]
    starts, stops = (frequency.add_steps(partial_start, step_offsets + shift, np.ones(1, int)) for shift in (0, 1))
    is_daily = frequency.unit != "number" and has_weekday_resolution(rows.times)
    cutoffs = _shift_cutoffs(frequency, cutoff_times, step_offsets, is_daily)
    is_child = series.parent_indices >= 0
    parent_indices = series.parent_indices.clip(0)
    is_reference = _flag_observed_steps(series.panel, partial_steps + step_offsets)
    is_reference[0] = False

    positions = (len(starts) - np.searchsorted(starts[::-1, 0], rows.times, side="right")).clip(max=_REFERENCE_COUNT)
    is_in_step = (rows.times >= starts[positions, 0]) & (rows.times < stops[positions, 0])
    is_used = is_in_step & ((positions == 0) | is_reference[positions, parent_indices[rows.series_indices]])
    rows = rows.take(is_used)
    positions = positions[is_used]
    is_remaining = rows.times > cutoffs[positions, rows.series_indices]
    cells = positions * len(series.panel) + parent_indices[rows.series_indices]

    def sum_rows(values: FloatArray) -> FloatArray:
        return np.bincount(cells, values, is_reference.size).reshape(is_reference.shape)

    sums = sum_rows(rows.values)
    magnitudes = np.abs(rows.values)
    unique_times = np.unique(rows.times)
    if is_daily and (stops - starts).min() > DAY:
        day_counts = is_reference[:, parent_indices].T @ count_day_types(starts / DAY, stops / DAY, holiday_days)[:, 0]
        day_weights = estimate_day_weights(rows.take(positions > 0), day_counts, holiday_days)
        # A row stands for the interval up to the next one, or for its day.
        resolution = min(np.median(np.diff(unique_times, append=unique_times[-1] + DAY)), DAY)
        covered_ends = (cutoffs + resolution).clip(starts, stops)
        fractions = _compute_weighted_fractions(starts, covered_ends, stops, day_weights, holiday_days)
    else:
        fractions = _compute_time_fractions(starts, cutoffs, stops, unique_times)
    # The tiny term gives equal weights to children that are all zero.
    child_weights = np.bincount(rows.series_indices, magnitudes, len(parent_indices)) + 1e-300 * is_child
    child_weights /= np.bincount(parent_indices, child_weights)[parent_indices]
    has_started = np.bincount(parent_indices, is_child & (cutoff_times >= partial_start)) > 0
    return StepSplits(
        steps=partial_steps.clip(0) * has_started,
        booked_amounts=sums[0],
        typical_amounts=sum_rows(_cap_largest_rows(rows))[0],
        is_reference=is_reference[1:],
        sums=sums[1:],
        remaining_sums=sum_rows(rows.values * is_remaining)[1:],
        covered_magnitudes=sum_rows(magnitudes * ~is_remaining)[1:],
        remaining_magnitudes=sum_rows(magnitudes * is_remaining)[1:],
        calendar_fractions=np.array([np.bincount(parent_indices, row * child_weights) for row in fractions]).clip(0, 1),
    )


def _flag_observed_steps(panel: Panel, steps: IntArray) -> BoolArray:
    """Return a mask of the `steps`, relative to each series' last value, that have a value and are wholly covered."""
    indices = panel.ends - 1 + steps
    # The first step of a series may have begun before its rows did.
    is_inside = (steps <= 0) & (indices >= panel.starts + (panel.lengths > 1))
    return np.asarray(~np.isnan(panel.values[np.where(is_inside, indices, -1)]))


def _select_lag(frequency: Frequency, history_length: int) -> int:
    """Return the number of steps between reference steps: a week or a day if the history allows it, or else 1."""
    if frequency.unit != "time":
        return 1
    lags = [int(cycle // frequency.step) for cycle in (WEEK, DAY) if cycle % frequency.step == 0]
    return next((lag for lag in lags if _MIN_CYCLE_COUNT * lag <= history_length), 1)


def _shift_cutoffs(frequency: Frequency, cutoff_times: Array, step_offsets: IntArray, is_daily: bool) -> Array:
    """Return `cutoff_times` moved by `step_offsets`. A late one in daily rows counts from the month's end."""
    if frequency.unit != "month":
        return frequency.add_steps(cutoff_times, step_offsets, np.ones(1, int))
    months = to_epoch_months(cutoff_times)
    shifted_months = months + step_offsets * int(frequency.step)
    month_start, month_stop = (get_month_start_days(months + shift) * DAY for shift in (0, 1))
    shifted_start, shifted_stop = (get_month_start_days(shifted_months + shift) * DAY for shift in (0, 1))
    elapsed = cutoff_times - month_start
    remaining = month_stop - cutoff_times
    counts_from_end = remaining < elapsed if is_daily else remaining <= DAY
    return np.where(counts_from_end, shifted_stop - remaining, np.minimum(shifted_start + elapsed, shifted_stop - 1))


def _compute_weighted_fractions(
    starts: Array, covered_ends: Array, stops: Array, day_weights: FloatArray, holiday_days: IntArray
) -> FloatArray:
    """Return the fraction of the weighted days of each step that follows `covered_ends`, shape (steps, series)."""

    def sum_weights(start_times: Array, stop_times: Array) -> FloatArray:
        return np.asarray((count_day_types(start_times / DAY, stop_times / DAY, holiday_days) * day_weights).sum(1))

    return np.array(
        [
            sum_weights(covered_end, stop) / sum_weights(start, stop)
            for start, covered_end, stop in zip(starts, covered_ends, stops, strict=True)
        ]
    )


def _compute_time_fractions(starts: Array, cutoffs: Array, stops: Array, unique_times: Array) -> FloatArray:
    """Return the fraction of `unique_times` in the reference steps that follows `cutoffs`, shape (steps, series)."""
    start_indices, stop_indices = np.searchsorted(unique_times, [starts[1:], stops[1:]])
    time_count = (stop_indices - start_indices).sum()
    if not time_count:
        return np.asarray((stops - cutoffs.clip(starts, stops)) / (stops - starts))
    cutoff_indices = np.maximum(np.searchsorted(unique_times, cutoffs[1:], side="right"), start_indices)
    return np.broadcast_to((stop_indices - cutoff_indices).sum(axis=0) / time_count, cutoffs.shape)


def _cap_largest_rows(rows: SeriesRows) -> FloatArray:
    """Return the values, with the largest of each series capped at `_MAX_ROW_RATIO` times its second largest."""
    magnitudes = np.abs(rows.values)
    largest, second_largest = np.zeros((2, rows.series_indices.max() + 1))
    np.maximum.at(largest, rows.series_indices, magnitudes)
    is_largest = magnitudes == largest[rows.series_indices]
    np.maximum.at(second_largest, rows.series_indices, magnitudes * ~is_largest)
    is_tied = np.bincount(rows.series_indices, is_largest) > 1
    limits = np.where(is_tied, largest, _MAX_ROW_RATIO * second_largest)[rows.series_indices]
    return np.asarray(rows.values.clip(-limits, limits))
