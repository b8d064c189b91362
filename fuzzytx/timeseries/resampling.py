"""Resampling of a long table to regularly spaced series.

Each indexed row gets an integer step, the rows of one step are aggregated, and the values are scattered into a `Panel`.
A step with no row is NaN, or 0 in an event log.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fuzzytx import limits
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.messages import format_count, format_option
from fuzzytx.timeseries.closed_periods import OPEN, ClosedPeriods, detect_closed_periods
from fuzzytx.timeseries.frequency import MIDNIGHT_TOLERANCE, STEP_TOLERANCE, Frequency, get_days_of_month, round_half_up
from fuzzytx.timeseries.indexed_rows import IndexedTable, ResampleOptions, SeriesRows, format_series_suffix, index_table
from fuzzytx.timeseries.panel import Panel
from fuzzytx.timeseries.regular_series import RegularSeries
from fuzzytx.timeseries.summed_rows import collect_summed_rows

__all__ = ["RegularSeries", "resample_table"]

# Off-grid intervals up to this fraction, or this count, are rounded. More mean that the rows have no regular step.
_MAX_OFF_GRID_FRACTION = 0.1
_MAX_OFF_GRID_COUNT = 2
# More steps than this for each value, plus an allowance, suggest a wrong step or a mistyped date.
_MAX_STEPS_PER_VALUE = 200
_STEP_ALLOWANCE = 100_000
# An event log is sparse by nature, so its allowance is larger.
_EVENT_LOG_STEP_ALLOWANCE = 5_000_000
# A repeated hour with this share of the rows of its two neighbours holds both occurrences: midway from 0.5 to 1.
_REPEATED_HOUR_ROW_RATIO = 0.75
# A trailing run of empty steps less likely than this means that a series stopped. More would flag intermittent series.
_INACTIVITY_P_VALUE = 0.001
# Month ends count toward the 28th to 30th if that day has over a third as many rows; fewer are shifted month ends.
_MONTH_END_RATIO = 3


def resample_table(
    table: pd.DataFrame,
    values: FloatArray,
    time_columns: Sequence[str],
    key_columns: Sequence[str],
    options: ResampleOptions,
) -> RegularSeries:
    """Convert a long table to regularly spaced series.

    Args:
        table: A table in long format.
        values: The target value of each row.
        time_columns: The columns that hold the time. If empty, the rows of a series are consecutive steps.
        key_columns: The columns that identify a series.
        options: The resampling options.
    """
    indexed = index_table(table, values, time_columns, key_columns, options)
    frequency = indexed.frequency
    series_count = len(indexed.keys)
    rows = indexed.rows
    is_original = np.ones(len(rows.times), bool)
    if options.is_event_log:
        rows, is_original = _extend_inactive_series(indexed)
    steps, is_irregular = _assign_steps(rows, indexed, allow_duplicates=bool(options.aggregate))

    # `step_rows` has one row per step. `group_starts` is None if `rows` already has.
    group_starts = None
    step_rows = rows
    step_values = rows.values
    if (steps[1:] == steps[:-1]).any():
        group_starts = np.flatnonzero(np.diff(steps, prepend=-1))
        group_sizes = np.diff(group_starts, append=len(steps))
        step_rows = _aggregate_rows(rows, group_starts, options.aggregate or "mean")
        step_values = _halve_repeated_hours(step_rows, group_sizes, indexed) if options.is_summed else step_rows.values
        steps = steps[group_starts]
        is_original = np.logical_or.reduceat(is_original, group_starts)
    fill_value = 0.0 if options.is_event_log else np.nan
    panel, last_times, panel_indices = _build_panel(
        step_rows._replace(values=step_values), steps, frequency, fill_value
    )

    is_observed = ~np.isnan(step_values) & is_original
    unobserved_counts = panel.lengths - np.bincount(step_rows.series_indices[is_observed], minlength=series_count)
    row_mask = is_observed & (unobserved_counts > 1)[step_rows.series_indices]
    closed_periods, closed_counts = detect_closed_periods(
        frequency, step_rows, row_mask, series_count, options.is_summed
    )
    nonexistent_counts = _mask_nonexistent_steps(panel, last_times, indexed, closed_periods)
    missing_counts = (unobserved_counts - closed_counts - nonexistent_counts).clip(0)
    last_active_times = last_times
    if options.is_event_log:
        missing_counts = np.zeros_like(missing_counts)
        last_active_times = _find_last_active_times(step_rows.take(is_observed), panel, last_times, frequency)

    if options.aggregate:
        rows = step_rows
    elif group_starts is not None:
        # Without `aggregate`, rows that share a step, as in an hour that DST repeats, all appear in the outputs.
        panel_indices = panel_indices.repeat(group_sizes)
    if rows.is_first_occurrence is not None:
        utc_times = frequency.to_display_times(rows.times, rows.is_first_occurrence).asi8
        order = np.lexsort((utc_times, rows.series_indices))
        rows = rows.take(order)
        panel_indices = panel_indices[order]
    anchor_days = _find_anchor_days(step_rows, frequency) if frequency.unit == "month" else np.zeros(series_count, int)
    is_summed_by_step = options.is_summed and bool(options.step)
    return RegularSeries(
        panel=panel,
        frequency=frequency,
        keys=indexed.keys,
        time_name=indexed.time_name,
        time_columns=tuple(time_columns),
        last_times=last_times,
        anchor_days=anchor_days,
        is_irregular=is_irregular,
        missing_counts=missing_counts,
        closed_periods=closed_periods,
        rows=rows,
        row_panel_indices=panel_indices,
        parsing_metadata=indexed.parsing_metadata,
        last_active_times=last_active_times,
        is_resampled=bool(options.step),
        indexed_table=indexed,
        summed_rows=collect_summed_rows(table, values, time_columns, indexed) if is_summed_by_step else None,
    )


def _extend_inactive_series(indexed: IndexedTable) -> tuple[SeriesRows, BoolArray]:
    """Insert a zero at the end of an event log for each series whose events stop earlier.

    Returns:
        The extended rows, and a mask of those that were in the input.
    """
    rows = indexed.rows
    end_time = indexed.end_time
    observed_rows = rows.take(~np.isnan(rows.values))
    last_rows = observed_rows.take(np.flatnonzero(np.diff(observed_rows.series_indices, append=-1)))
    last_times, series_counts = np.unique(last_rows.times, return_counts=True)
    # If a majority ends at one time, a few series that run longer must not append zeros to all the others.
    if series_counts.max() > max(1, len(last_rows.times) / 2):
        end_time = np.minimum(end_time, last_times[series_counts.argmax()])
    inactive_series = np.setdiff1d(
        last_rows.series_indices[last_rows.times < end_time], indexed.incomplete_series, assume_unique=True
    )
    is_original = np.ones(len(rows.series_indices), bool)
    if not len(inactive_series):
        return rows, is_original
    earlier_row_counts = np.bincount(rows.series_indices[rows.times < end_time], minlength=inactive_series[-1] + 1)
    positions = np.searchsorted(rows.series_indices, inactive_series) + earlier_row_counts[inactive_series]
    extended_rows = SeriesRows(
        np.insert(rows.series_indices, positions, inactive_series),
        np.insert(rows.times, positions, end_time),
        np.insert(rows.values, positions, 0),
        None if rows.is_first_occurrence is None else np.insert(rows.is_first_occurrence, positions, False),
    )
    return extended_rows, np.insert(is_original, positions, False)


def _find_last_active_times(observed_rows: SeriesRows, panel: Panel, last_times: Array, frequency: Frequency) -> Array:
    """Return each series' last event time if the empty steps since then are significant, and else `last_times`.

    If a step is empty with probability q, estimated up to the last event, n empty steps have the p-value q^n.
    """
    row_counts = np.bincount(observed_rows.series_indices, minlength=len(last_times))
    last_event_times = last_times.copy()
    last_event_times[row_counts > 0] = observed_rows.times[np.cumsum(row_counts)[row_counts > 0] - 1]
    inactive_steps = frequency.count_steps(last_event_times, last_times)
    empty_probability = 1 - row_counts / (panel.lengths - inactive_steps + 1)
    return np.where(empty_probability**inactive_steps < _INACTIVITY_P_VALUE, last_event_times, last_times)


def _assign_steps(rows: SeriesRows, indexed: IndexedTable, allow_duplicates: bool) -> tuple[IntArray, BoolArray]:
    """Return each row's step number, cumulative over all series, and a mask of the series with off-grid times."""
    series_indices = rows.series_indices
    times = rows.times
    frequency = indexed.frequency
    is_series_start = np.concatenate([[True], series_indices[1:] != series_indices[:-1]])
    increments = np.concatenate([[0], frequency.count_steps(times[:-1], times[1:])])
    increments[is_series_start] = 0
    is_off_grid = np.abs(increments - np.rint(increments)) > STEP_TOLERANCE
    if is_off_grid.any():
        series_suffix = format_series_suffix(indexed.keys, series_indices[is_off_grid.argmax()])
        _check_off_grid_times(is_off_grid, is_series_start, frequency, times, series_suffix)
    if not allow_duplicates:
        _reject_duplicate_times(~is_series_start & (np.rint(increments) == 0) & ~is_off_grid, rows, indexed)
    is_irregular = np.bincount(series_indices[is_off_grid], minlength=len(indexed.keys)) > 0
    if is_off_grid.any():
        # Measure irregular series from their start, so that one rounded increment does not shift all later rows.
        start_times = times[is_series_start][series_indices]
        rounded_increments = np.diff(round_half_up(frequency.count_steps(start_times, times)), prepend=0)
        increments = np.where(is_irregular[series_indices] & ~is_series_start, rounded_increments, increments)
    # The cap keeps an infinite sum convertible to int.
    limits.STEPS.check(int(min(increments.sum(), 1e30)))
    return np.cumsum(np.rint(increments).astype(np.int64) + is_series_start), is_irregular


def _reject_duplicate_times(is_duplicate: BoolArray, rows: SeriesRows, indexed: IndexedTable) -> None:
    """Raise FuzzytxError if a row has the same step as the previous one, unless DST explains it."""
    duplicate_rows = np.flatnonzero(is_duplicate)
    if not len(duplicate_rows):
        return
    # An ambiguous time may occur twice, but not three times.
    is_invalid = ~indexed.transitions.is_ambiguous(rows.times[duplicate_rows]) | is_duplicate[duplicate_rows - 1]
    duplicate_rows = duplicate_rows[is_invalid]
    if not len(duplicate_rows):
        return
    time = indexed.frequency.format_time(rows.times[duplicate_rows[0]])
    series_suffix = format_series_suffix(indexed.keys, rows.series_indices[duplicate_rows[0]])
    verb = "repeats" if len(duplicate_rows) == 1 else "repeat"
    raise FuzzytxError(
        f"column {indexed.time_name!r}: the time {time} is repeated{series_suffix}; "
        f"in total, {format_count(len(duplicate_rows), 'row')} of {len(rows.times):,} {verb} a time.",
        f"identify the series with {format_option('by', ...)}, or combine the rows with "
        f"{format_option('aggregate', 'sum')} or {format_option('aggregate', 'mean')}.",
    )


def _check_off_grid_times(
    is_off_grid: BoolArray, is_series_start: BoolArray, frequency: Frequency, times: Array, series_suffix: str
) -> None:
    """Warn about a few off-grid times, or raise FuzzytxError if there are many."""
    row = int(is_off_grid.argmax())
    example = (
        f"{frequency.format_time(times[row])} follows {frequency.format_time(times[row - 1])}{series_suffix}, "
        f"where the usual step is {frequency.name}"
    )
    interval_count = (~is_series_start[1:] & (times[1:] != times[:-1])).sum()
    if is_off_grid.sum() > max(_MAX_OFF_GRID_COUNT, _MAX_OFF_GRID_FRACTION * interval_count):
        if frequency.unit == "number":
            coarser_step = f"{10 * frequency.step:.1g}"
        else:
            coarser_step = "day" if frequency.is_subdaily else "month"
        raise FuzzytxError(
            f"the times are not evenly spaced: {example}.",
            f"resample them, as in {format_option('step', coarser_step)} with "
            f"{format_option('aggregate')} sum, mean or count.",
        )
    log_warning(f"some times are off the steps, and count at the nearest: {example}.")


def _aggregate_rows(rows: SeriesRows, group_starts: IntArray, aggregate: str) -> SeriesRows:
    """Reduce each group of rows to the mean or the sum of its non-missing values, or to NaN if it has none."""
    sums = np.add.reduceat(np.nan_to_num(rows.values), group_starts)
    counts = np.add.reduceat(~np.isnan(rows.values), group_starts, dtype=int)
    values = np.where(counts, sums / counts.clip(1) if aggregate == "mean" else sums, np.nan)
    return rows.take(group_starts)._replace(values=values)


def _halve_repeated_hours(step_rows: SeriesRows, group_sizes: IntArray, indexed: IndexedTable) -> FloatArray:
    """Return the step sums, halved where one covers both occurrences of an hour that DST repeats."""
    is_ambiguous = indexed.transitions.is_ambiguous(step_rows.times)
    if not is_ambiguous.any():
        return step_rows.values
    # Some files record the repeated hour only once.
    has_both = group_sizes > _REPEATED_HOUR_ROW_RATIO * (np.roll(group_sizes, 1) + np.roll(group_sizes, -1))
    return np.where(is_ambiguous & has_both, step_rows.values / 2, step_rows.values)


def _build_panel(
    rows: SeriesRows, steps: IntArray, frequency: Frequency, fill_value: float
) -> tuple[Panel, Array, IntArray]:
    """Scatter one row per step into a panel, in which each series runs from its first value to its last.

    Returns:
        The panel, each series' last time, and each row's index in the panel's values, or -1 outside its series.
    """
    series_indices, times, values, _ = rows
    series_count = int(series_indices[-1]) + 1
    observed_rows = np.flatnonzero(~np.isnan(values))
    bounds = np.searchsorted(series_indices[observed_rows], np.arange(series_count + 1))
    has_values = np.diff(bounds) > 0
    last_rows = np.searchsorted(series_indices, np.arange(series_count), side="right") - 1
    first_rows = last_rows.copy()
    first_rows[has_values] = observed_rows[bounds[:-1][has_values]]
    last_rows[has_values] = observed_rows[bounds[1:][has_values] - 1]
    lengths = (steps[last_rows] - steps[first_rows] + 1) * has_values
    allowance = _STEP_ALLOWANCE if np.isnan(fill_value) else _EVENT_LOG_STEP_ALLOWANCE
    if lengths.sum() > _MAX_STEPS_PER_VALUE * len(observed_rows) + allowance:
        row = int(np.argmax(np.diff(steps))) + 1
        raise FuzzytxError(
            f"the series are nearly all gaps: {frequency.format_time(times[row])} follows "
            f"{frequency.format_time(times[row - 1])}, in steps of {frequency.name}.",
            limits.STEPS.hint,
        )
    ends = np.cumsum(lengths)
    starts = ends - lengths
    panel_indices = steps + (starts - steps[first_rows])[series_indices]
    panel_indices[(panel_indices < starts[series_indices]) | (panel_indices >= ends[series_indices])] = -1
    # A trailing sentinel makes index -1 read NaN.
    panel_values = np.append(np.full(ends[-1], fill_value), np.nan)
    panel_values[panel_indices] = np.where(panel_indices >= 0, values, np.nan)
    return Panel(panel_values, starts, ends), times[last_rows], panel_indices


def _mask_nonexistent_steps(
    panel: Panel, last_times: Array, indexed: IndexedTable, closed_periods: ClosedPeriods
) -> IntArray:
    """Set the steps that DST skips to NaN in place, unless they hold a non-zero value.

    Returns:
        For each series, the number of those steps that are not in a closed period.
    """
    counts = np.zeros(len(panel), np.int64)
    if not len(indexed.transitions.nonexistent):
        return counts
    step = int(indexed.frequency.step)
    for time in indexed.transitions.list_nonexistent_steps(int(last_times.max()), step).tolist():
        indices = panel.ends - 1 + np.rint((time - last_times) / step).astype(np.int64)
        affected_series = np.flatnonzero((indices > panel.starts) & (indices < panel.ends - 1))
        affected_series = affected_series[np.nan_to_num(panel.values[indices[affected_series]]) == 0]
        panel.values[indices[affected_series]] = np.nan
        counts[affected_series] += closed_periods.get_states(affected_series, np.array(time)) == OPEN
    return counts


def _find_anchor_days(rows: SeriesRows, frequency: Frequency) -> IntArray:
    """Return each series' most frequent day of the month, with 31 for the last day."""
    series_count = int(rows.series_indices[-1]) + 1
    if frequency.month_days:
        return np.full(series_count, frequency.month_days[0])
    cells = 32 * rows.series_indices + get_days_of_month(rows.times + MIDNIGHT_TOLERANCE)
    day_counts = np.bincount(cells, minlength=32 * series_count).reshape(series_count, 32)
    # The last day of a short month may stand for the 28th, 29th or 30th.
    month_end_counts = day_counts[:, 31:]
    day_counts[:, 28:31] += month_end_counts * (day_counts[:, 28:31] > month_end_counts / _MONTH_END_RATIO)
    return np.asarray(day_counts.argmax(axis=1))
