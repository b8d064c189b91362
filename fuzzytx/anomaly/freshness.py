"""Data freshness: the check window, which of its steps lack a row or a value, and the age of each series."""

import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.messages import format_option
from fuzzytx.timeseries import closed_periods
from fuzzytx.timeseries.frequency import SECOND, YEAR, get_current_wall_time, round_half_up
from fuzzytx.timeseries.frequency_inference import parse_frequency
from fuzzytx.timeseries.resampling import RegularSeries

# From this missing rate, further missing values are expected. Lower would excuse gaps in mostly complete series.
_MIN_EXPECTED_MISSING_RATE = 0.2
# A run of missing values with a lower p-value is an anomaly even in such a series. Higher gives more false positives.
_MISSING_RUN_P_VALUE = 1e-4
# How far the clock that timestamps the rows may run ahead of this machine's before that is an error.
_MAX_CLOCK_SKEW_SECONDS = 600
# A table is out of date once this many open steps have begun since its last value. A healthy feed lags by one or two.
_MIN_OVERDUE_STEP_COUNT = 3
# The floor on its age, since an export of short steps takes longer than a few of them.
_MIN_OVERDUE_SECONDS = 3600
# Open steps are counted among at most this many elapsed steps: more than a week of minutes.
_MAX_COUNTED_STEPS = 20_000


class CheckWindow(NamedTuple):
    """The last steps of a table, which are the same times for all its series.

    Attributes:
        step_offsets: Shape (steps, series). Steps after each series' last observation, so positive ones have no value.
        is_due: Shape (steps, series). Whether a value is expected: the series has started and is not closed.
        has_row: Shape (steps, series). Whether the table has a row for the step.
        row_positions: Shape (rows,). The position in the window of each of the table's rows, or -1 outside it.
        last_step: The number of the window's last step, from an origin that does not depend on the table's rows.
    """

    step_offsets: IntArray
    is_due: BoolArray
    has_row: BoolArray
    row_positions: IntArray
    last_step: int

    @property
    def lengths(self) -> IntArray:
        """The number of window steps up to each series' last observation, shape (series,)."""
        return np.asarray((self.step_offsets <= 0).sum(axis=0))


def _get_current_time(series: RegularSeries) -> int:
    return get_current_wall_time(series.frequency.wall_clock_zone or series.frequency.zone)


def mark_plan_rows(prepared: PreparedSeries, table: pd.DataFrame) -> BoolArray:
    """Mark the rows of `series.indexed_table` that hold a plan, and no value that is due.

    They follow the last value of their series, have their known columns filled in `table`, and run past now.
    """
    series = prepared.series
    rows = series.indexed_table.rows
    is_plan_row = np.zeros(len(rows.times), bool)
    if not prepared.covariates.inputs or series.frequency.unit == "number":
        return is_plan_row
    trailing_indices = np.flatnonzero(series.source_rows.steps > 0)
    is_future = rows.times[trailing_indices] > _get_current_time(series)
    if not is_future.any():
        return is_plan_row
    # With several targets, the source rows repeat the table once for each.
    trailing_rows = table.iloc[series.source_rows.row_indices[trailing_indices] % len(table)]
    is_filled = ~np.isnan(prepared.covariates.encode_table(trailing_rows, series.parsing_metadata)).all(axis=0)
    series_indices = rows.series_indices[trailing_indices]
    is_plan_row[trailing_indices] = is_filled & np.isin(series_indices, series_indices[is_filled & is_future])
    return is_plan_row


def build_check_window(
    series: RegularSeries, step_count: int, future_step_count: int, is_plan_row: BoolArray | None = None
) -> CheckWindow:
    """Return the last `step_count` steps up to the latest row of any series.

    Trailing rows without a value count too, unless they are dated in the future, are among the last
    `future_step_count`, which hold future covariates, or are marked in `is_plan_row`, from `mark_plan_rows`.
    """
    rows = series.rows
    frequency = series.frequency
    all_series = np.arange(len(series.keys))
    row_offsets = round_half_up(frequency.count_steps(series.last_times[rows.series_indices], rows.times))
    has_values = series.panel.lengths > 0
    # `end_offsets` is the number of steps from each series' last observation to the end of the window.
    if series.time_columns:
        latest_time = series.last_times[has_values].max()
        elapsed_times = rows.times
        if frequency.unit != "number":
            source_times = series.indexed_table.rows.times
            is_elapsed = source_times <= _get_current_time(series)
            elapsed_times = source_times[is_elapsed if is_plan_row is None else is_elapsed & ~is_plan_row]
        latest_row_time = elapsed_times.max(initial=latest_time, keepdims=True)
        blank_step_count = int(round_half_up(frequency.count_steps(np.array([latest_time]), latest_row_time))[0])
        lags = round_half_up(frequency.count_steps(series.last_times, np.full_like(series.last_times, latest_time)))
        end_offsets = lags + max(0, blank_step_count - future_step_count)
        epoch = np.zeros(1, series.last_times.dtype)
        last_step = round_half_up(frequency.count_steps(epoch, np.array([latest_time])))[0] + (end_offsets - lags)[0]
    else:
        last_rows = np.searchsorted(rows.series_indices, all_series, side="right") - 1
        end_offsets = (row_offsets[last_rows] - future_step_count).clip(0)
        last_step = (end_offsets + series.panel.lengths).max()
    window_size = min(step_count, int((end_offsets + series.panel.lengths).max()))
    step_offsets = end_offsets + np.arange(1 - window_size, 1)[:, None]
    row_positions = row_offsets - step_offsets[0, rows.series_indices]
    is_in_window = (row_positions >= 0) & (row_positions < len(step_offsets))
    row_positions[~is_in_window] = -1
    has_row = np.zeros(step_offsets.shape, bool)
    has_row[row_positions[is_in_window], rows.series_indices[is_in_window]] = True
    states = series.closed_periods.get_states(all_series, series.compute_times(all_series, step_offsets))
    has_started = (step_offsets > -series.panel.lengths) | ~has_values
    return CheckWindow(
        step_offsets, (states == closed_periods.OPEN) & has_started, has_row, row_positions, int(last_step)
    )


def mark_expected_gaps(series: RegularSeries, window: CheckWindow) -> BoolArray:
    """Mark the series whose trailing run of missing values is plausible at their historical missing rate."""
    missing_rate = series.missing_counts / series.panel.lengths.clip(1)
    p_value = missing_rate ** window.step_offsets[-1].clip(0)
    return np.asarray((missing_rate >= _MIN_EXPECTED_MISSING_RATE) & (p_value > _MISSING_RUN_P_VALUE))


def parse_max_age(max_age: str | datetime.timedelta) -> float:
    """Convert a duration such as "2h" or "3 days" to seconds."""
    if isinstance(max_age, datetime.timedelta):
        return max_age.total_seconds()
    try:
        duration = parse_frequency(str(max_age), is_datetime=True)
    except UsageError:
        raise UsageError(
            f"{format_option('max_age')} must be a duration; got {max_age!r}.",
            "use an integer and one unit: 90min, 2h or 3d.",
        ) from None
    return duration.step * (YEAR / 12 if duration.unit == "month" else 1) / SECOND


def compute_overdue_age(series: RegularSeries) -> float | None:
    """Return the seconds since the last value of any series if that is much older than now, and otherwise None."""
    if series.frequency.unit == "number":
        return None
    last_times = series.indexed_table.last_observed_times
    current_time = _get_current_time(series)
    age = float(current_time - last_times.max()) / SECOND
    series_index = last_times.argmax(keepdims=True)
    step_times = series.compute_times(series_index, np.arange(1, _count_elapsed_steps(series, series_index) + 1))
    is_open = series.closed_periods.get_states(series_index, step_times) == closed_periods.OPEN
    is_overdue = (is_open & (step_times > last_times.max())).sum() >= _MIN_OVERDUE_STEP_COUNT
    return age if is_overdue and age >= _MIN_OVERDUE_SECONDS else None


def _count_elapsed_steps(series: RegularSeries, series_index: IntArray) -> int:
    """Return the number of steps that have begun since the last step of one series, up to `_MAX_COUNTED_STEPS`."""
    elapsed = series.frequency.count_steps(series.last_times[series_index], np.array([_get_current_time(series)]))
    return int(min(elapsed[0], _MAX_COUNTED_STEPS))


def compute_ages(series: RegularSeries) -> FloatArray:
    """Return the seconds since each series' last observation. Naive timestamps are in this machine's time zone."""
    if series.frequency.unit == "number":
        raise UsageError(
            f"{format_option('max_age')} requires dates; got numeric time steps.",
            f"set {format_option('time')} to a column of dates.",
        )
    timezone = pd.Timestamp.now(series.frequency.zone or series.frequency.wall_clock_zone).tzinfo
    last_times = series.indexed_table.last_observed_times
    latest_timestamp = pd.Timestamp(int(last_times.max()), unit="us").to_pydatetime().replace(tzinfo=timezone)
    min_age = (datetime.datetime.now(datetime.UTC) - latest_timestamp.astimezone(datetime.UTC)).total_seconds()
    # A step may be timestamped at its end, so the latest time may be up to one step ahead.
    step_seconds = 0 if series.is_resampled else np.ptp(series.compute_times(np.zeros(2, int), np.arange(2))) / SECOND
    if min_age < -step_seconds - _MAX_CLOCK_SKEW_SECONDS:
        raise FuzzytxError(
            f"the latest time, {latest_timestamp:%Y-%m-%d %H:%M}, is in the future, "
            f"so {format_option('max_age')} cannot be checked.",
            f"correct that row, or set the time zone with {format_option('timezone')}, "
            f"such as {format_option('timezone', 'UTC')}.",
        )
    return np.asarray(min_age + (last_times.max() - last_times) / SECOND)
