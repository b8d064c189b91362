"""Charts of the series with the most anomalies: their check window and their components."""

import numpy as np

from fuzzytx.anomaly.decomposition_table import DecompositionTable
from fuzzytx.core.arrays import Array, BoolArray, FloatArray
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.reports.charts import (
    build_downsampled_line,
    compute_recent_magnitudes,
    get_measure_name,
    get_series_label,
    to_axis_values,
)
from fuzzytx.result.charts import FORECAST_COLOR_INDEX, Chart, IntervalBand, LineChart, LineSeries

# Each series adds three or four charts, so more would make the report long.
_MAX_CHARTED_SERIES = 3
# Only this many last anomalies of a chart get a marker. More would cover the line and enlarge the SVG.
_MAX_MARKER_COUNT = 300
# History shown before the check window: this many steps, or this multiple of the window if that is more.
# More gives context, but narrows the window on the chart.
_MIN_CONTEXT_STEPS = 40
_CONTEXT_WINDOW_MULTIPLE = 3


def build_anomaly_charts(prepared: PreparedSeries, table: DecompositionTable, has_window: bool) -> list[Chart]:
    """Return the charts of the check window, if `has_window`, followed by those of the components."""
    series = prepared.series
    has_values = series.panel.lengths > 0
    anomaly_counts = np.bincount(table.rows.series_indices, table.is_anomaly & table.is_checked & table.has_remainder)
    ranking = np.lexsort((-compute_recent_magnitudes(series), -anomaly_counts, ~has_values))
    window_charts: list[Chart] = []
    component_charts: list[Chart] = []
    for k in ranking[: min(_MAX_CHARTED_SERIES, int(has_values.sum()))].tolist():
        rows = slice(*np.searchsorted(table.rows.series_indices, [k, k + 1]))
        x = to_axis_values(series, table.rows.times[rows])
        y = table.rows.values[rows]
        is_anomaly = table.is_anomaly[rows]
        expected = table.expected[rows]
        label = get_series_label(prepared, k)
        measure = get_measure_name(prepared, k)
        note = ""
        if len(anomaly_counts) != 1:
            note = "Chosen for its anomalies." if anomaly_counts[k] else "Chosen for its size."

        tested_rows = np.flatnonzero(~np.isnan(table.low[rows]) & table.is_checked[rows])
        if has_window and len(tested_rows):
            context_steps = max(_MIN_CONTEXT_STEPS, _CONTEXT_WINDOW_MULTIPLE * len(tested_rows))
            visible_rows = slice(max(0, tested_rows[0] - context_steps), tested_rows[-1] + 1)
            window_lines = [
                build_downsampled_line("observed", x[visible_rows], y[visible_rows]),
                build_downsampled_line("expected", x[tested_rows], expected[tested_rows], FORECAST_COLOR_INDEX),
                *_build_anomaly_markers(x[tested_rows], y[tested_rows], is_anomaly[tested_rows]),
            ]
            low, high = table.low[rows][tested_rows], table.high[rows][tested_rows]
            window_charts.append(
                LineChart(
                    title=f"{label}: the checked steps",
                    x_label="",
                    y_label=measure,
                    lines=window_lines,
                    bands=[IntervalBand("expected range", x[tested_rows], low, high)],
                    wide=True,
                    show_in_terminal=not window_charts,
                    note=note,
                )
            )

        trend_lines = [
            build_downsampled_line("observed", x, y),
            build_downsampled_line("trend", x, table.trend[rows]),
            *_build_anomaly_markers(x, y, is_anomaly),
        ]
        seasonal_lines = [build_downsampled_line("", x, table.seasonal[rows])]
        remainder = y - table.trend[rows] - table.seasonal[rows]
        remainder_lines = [build_downsampled_line("", x, remainder), *_build_anomaly_markers(x, remainder, is_anomaly)]
        component_charts += [
            LineChart(
                title=f"{label}: observed and trend",
                x_label="",
                y_label=measure,
                lines=trend_lines,
                wide=True,
                show_in_terminal=not component_charts and not has_window,
                note=note,
            ),
            LineChart(f"{label}: season", "", measure, seasonal_lines, wide=True),
            LineChart(f"{label}: remainder", "", measure, remainder_lines, wide=True),
        ]
    return window_charts + component_charts


def _build_anomaly_markers(x: Array, y: FloatArray, is_anomaly: BoolArray) -> list[LineSeries]:
    """Return one series of markers at the anomalies that have a value, or an empty list if there are none."""
    rows = np.flatnonzero(is_anomaly & ~np.isnan(y))[-_MAX_MARKER_COUNT:]
    return [LineSeries("anomaly", x[rows], y[rows], use_markers=True)] if len(rows) else []
