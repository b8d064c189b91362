"""The `decomposition` table: each row's components and, under `check_last` or `max_age`, its status."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.anomaly.detection import DetectionOptions
from fuzzytx.anomaly.detection_result import DetectionResult
from fuzzytx.anomaly.freshness import CheckWindow, compute_ages, mark_expected_gaps
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.reports.tables import build_key_time_table
from fuzzytx.io.frames import TEXT_DTYPE, append_columns
from fuzzytx.timeseries.indexed_rows import SeriesRows
from fuzzytx.timeseries.resampling import RegularSeries

STATUS_BLANK = "blank"
STATUS_ABSENT = "absent"
STATUS_STALE = "too old"
STATUS_SHORT_HISTORY = "too little history"
# Appended to "high" or "low".
WINDOW_ANOMALY_SUFFIX = " with the other checked steps"
CROSS_SERIES_ANOMALY_SUFFIX = " with the other series"


class DecompositionTable(NamedTuple):
    """The input rows, plus those added for absent steps, sorted by series and time. Arrays have shape (rows,).

    Attributes:
        expected: What the value was compared with.
        low: The lower bound of the expected range, or NaN for a value that was not tested.
        high: The upper bound, likewise.
        is_outage: Whether the row is an anomaly because it continues an outage.
        is_checked: Whether an anomaly in the row is reported. Without a check window, every row is checked.
        has_remainder: Whether the row has a value and a fit, and was not excluded.
        status: Object array of status values. It is empty without `check_last` and `max_age`.
    """

    rows: SeriesRows
    trend: FloatArray
    seasonal: FloatArray
    expected: FloatArray
    low: FloatArray
    high: FloatArray
    is_anomaly: BoolArray
    is_outage: BoolArray
    is_checked: BoolArray
    has_remainder: BoolArray
    status: Array

    def to_frame(self, series: RegularSeries, options: DetectionOptions) -> pd.DataFrame:
        """Return the output table, starting with the key and time columns of `series`."""
        rows = self.rows
        columns: dict[str, Any] = {
            "observed": rows.values,
            "trend": self.trend,
            "seasonal": self.seasonal,
            "remainder": rows.values - self.trend - self.seasonal,
            "anomaly": self.is_anomaly,
        }
        if options.window is not None:
            columns["checked"] = self.is_checked
            for name, values in [("expected", self.expected), ("lo_expected", self.low), ("hi_expected", self.high)]:
                columns[name] = np.where(self.is_checked, values, np.nan)
        if len(self.status):
            columns["status"] = pd.array(self.status, TEXT_DTYPE)
        key_columns = build_key_time_table(series, rows.series_indices, rows.times, rows.is_first_occurrence)
        return append_columns(key_columns, columns)


def build_decomposition_table(
    series: RegularSeries, result: DetectionResult, options: DetectionOptions
) -> DecompositionTable:
    """Map `result` from panel steps to rows, and add a row for each checked or anomalous step that has none."""
    rows, panel_indices, window_positions = _add_absent_rows(series, result, options.window)
    decomposition = result.decomposition
    is_checked = np.ones(len(panel_indices), bool) if options.window is None else window_positions >= 0
    trend = decomposition.trend[panel_indices]
    seasonal = decomposition.seasonal[panel_indices]
    expected = result.reference_values[panel_indices]
    is_above = rows.values > expected
    is_anomaly = decomposition.is_anomaly[panel_indices]
    if options.direction != "both":
        is_anomaly &= is_above == (options.direction == "up")
    table = DecompositionTable(
        rows=rows,
        trend=trend,
        seasonal=seasonal,
        expected=expected,
        low=result.low[panel_indices],
        high=result.high[panel_indices],
        is_anomaly=is_anomaly,
        is_outage=result.is_outage[panel_indices] & is_anomaly,
        is_checked=is_checked,
        has_remainder=~np.isnan(rows.values + trend + series.panel.values[panel_indices]),
        status=np.empty(0),
    )
    if options.window is None and options.max_age is None:
        return table

    status = np.full(len(panel_indices), None, object)
    status[is_checked] = "ok"
    anomaly_rows = np.flatnonzero(is_anomaly & is_checked)
    anomaly_indices = panel_indices[anomaly_rows]
    suffixes = np.select(
        [result.is_window_anomaly[anomaly_indices], result.is_cross_series_anomaly[anomaly_indices]],
        [WINDOW_ANOMALY_SUFFIX, CROSS_SERIES_ANOMALY_SUFFIX],
        "",
    )
    status[anomaly_rows] = np.char.add(np.where(is_above[anomaly_rows], "high", "low"), suffixes)
    table = table._replace(status=status)
    if options.window is not None:
        _mark_untested_rows(table, series, options.window, window_positions)
    if options.max_age is not None:
        _mark_stale_rows(table, series, options.max_age)
    return table


def _add_absent_rows(
    series: RegularSeries, result: DetectionResult, window: CheckWindow | None
) -> tuple[SeriesRows, IntArray, IntArray]:
    """Add a row for each due step of `window` that has none or, without a window, for each such anomalous step.

    Returns:
        The sorted rows, their indices in `Panel.values`, and their positions in `window`; -1 where there is none.
    """
    panel = series.panel
    rows = series.rows
    step_offsets: IntArray
    if window is None:
        # In an event log, a step with no row is zero, which can be an anomaly.
        anomaly_indices = np.flatnonzero(result.decomposition.is_anomaly)
        absent_indices = anomaly_indices[~np.isin(anomaly_indices, series.row_panel_indices, kind="table")]
        series_indices = np.searchsorted(panel.ends, absent_indices, side="right")
        step_offsets = absent_indices + 1 - panel.ends[series_indices]
        window_positions = np.full(len(rows.series_indices) + len(absent_indices), -1)
    else:
        absent_positions, series_indices = np.nonzero(window.is_due & ~window.has_row)
        step_offsets = window.step_offsets[absent_positions, series_indices]
        window_positions = np.append(window.row_positions, absent_positions)
        is_in_panel = (step_offsets <= 0) & (panel.lengths[series_indices] > 0)
        absent_indices = np.where(is_in_panel, panel.ends[series_indices] - 1 + step_offsets, -1)
    if not len(absent_indices):
        return rows, series.row_panel_indices, window_positions

    times = np.append(rows.times, series.compute_times(series_indices, step_offsets))
    sort_times = times
    is_first_occurrence = rows.is_first_occurrence
    if is_first_occurrence is not None:
        is_first_occurrence = np.append(is_first_occurrence, np.zeros(len(absent_indices), bool))
        # Wall-clock times repeat when daylight saving ends, so rows are sorted by their instants.
        sort_times = series.frequency.to_display_times(times, is_first_occurrence).asi8
    rows = SeriesRows(
        np.append(rows.series_indices, series_indices),
        times,
        np.append(rows.values, panel.values[absent_indices]),
        is_first_occurrence,
    )
    order = np.lexsort((sort_times, rows.series_indices))
    return rows.take(order), np.append(series.row_panel_indices, absent_indices)[order], window_positions[order]


def _mark_untested_rows(
    table: DecompositionTable, series: RegularSeries, window: CheckWindow, window_positions: IntArray
) -> None:
    """Set, in place, the status of the window's rows that could not be tested against a range.

    A missing value that was due is an anomaly, unless the series' earlier missing values explain it.
    """
    row_indices = np.flatnonzero(window_positions >= 0)
    positions = window_positions[row_indices]
    series_indices = table.rows.series_indices[row_indices]
    is_missing = np.isnan(table.rows.values[row_indices])
    is_due = window.is_due[positions, series_indices]
    has_row = window.has_row[positions, series_indices]
    # In order of precedence.
    conditions = {
        STATUS_ABSENT: is_missing & (~has_row | np.isin(series_indices, series.indexed_table.incomplete_series)),
        STATUS_BLANK: is_missing & is_due,
        "no value due": is_missing,
        STATUS_SHORT_HISTORY: np.isnan(table.low[row_indices]),
        "excluded": ~table.has_remainder[row_indices],
    }
    table.status[row_indices] = np.select(list(conditions.values()), list(conditions), table.status[row_indices])

    is_trailing = window.step_offsets[positions, series_indices] > 0
    is_step_observed = np.bincount(positions[~is_missing], minlength=len(window.step_offsets)) > 0
    window_missing_counts = np.bincount(
        series_indices[is_missing & is_due & ~is_trailing], minlength=len(series.missing_counts)
    )
    has_complete_history = window_missing_counts == series.missing_counts
    is_unexpected = has_row | is_step_observed[positions] | has_complete_history[series_indices] | is_trailing
    is_gap_expected = mark_expected_gaps(series, window)[series_indices]
    table.is_anomaly[row_indices] |= is_missing & is_due & is_unexpected & ~is_gap_expected


def _mark_stale_rows(table: DecompositionTable, series: RegularSeries, max_age: float) -> None:
    """Flag, in place, the last observation of each series that is older than `max_age` seconds."""
    rows = table.rows
    last_rows = np.flatnonzero(rows.times == series.last_times[rows.series_indices])
    stale_rows = last_rows[compute_ages(series)[rows.series_indices[last_rows]] > max_age]
    table.status[stale_rows] = STATUS_STALE
    table.is_anomaly[stale_rows] = True
    table.is_checked[stale_rows] = True
