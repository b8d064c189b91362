"""Line charts of series and their forecasts, with a bounded number of charts and of points in each."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.reports.tables import ForecastArrays
from fuzzytx.io.parsing.scalars import to_json_value
from fuzzytx.messages import format_option
from fuzzytx.result.charts import FORECAST_COLOR_INDEX, Chart, IntervalBand, LineChart, LineSeries
from fuzzytx.timeseries.regular_series import RegularSeries

# How many of the largest series, of those with the highest error, and of the measures are drawn. More make a longer
# and larger report.
_LARGEST_SERIES_COUNT = 4
_WORST_SERIES_COUNT = 4
_MAX_MEASURES = 8
# About a chart's width in pixels: more points only add to the file's size.
_MAX_POINTS = 1200
# The last steps that rank the series by magnitude, and the minimum history drawn. More would dilute the current level.
_RECENT_STEPS = 60
# The history drawn, in horizons. More gives context, but leaves less of the chart to the forecast.
_HISTORY_HORIZONS = 4


def to_axis_values(series: RegularSeries, times: Array) -> Array:
    """Convert encoded `times` to a chart's x values: naive local datetimes, or numbers."""
    display_times = series.frequency.to_display_times(times)
    return np.asarray(display_times.tz_localize(None) if isinstance(display_times, pd.DatetimeIndex) else display_times)


def get_series_label(prepared: PreparedSeries, series_index: int) -> str:
    """Return a series' keys joined by " / ", or the target's name if there are no keys."""
    keys = prepared.series.keys
    if not len(keys.columns):
        return prepared.target
    return " / ".join(str(to_json_value(key)) for key in keys.iloc[series_index])


def get_measure_name(prepared: PreparedSeries, series_index: int) -> str:
    """Return the name of the target column that a series measures."""
    if not prepared.measure_key:
        return prepared.target
    return str(prepared.series.keys[prepared.measure_key].iloc[series_index])


def group_series_by_measure(prepared: PreparedSeries) -> list[IntArray]:
    """Return the series indices of each measure."""
    measure_codes = prepared.get_measure_codes()
    return [np.flatnonzero(measure_codes == code) for code in range(measure_codes.max() + 1)]


def compute_recent_magnitudes(series: RegularSeries) -> FloatArray:
    """Return each series' mean absolute value over its last steps, or -1 if it has no values there."""
    return np.asarray(pd.DataFrame(np.abs(series.panel.to_block(_RECENT_STEPS))).mean().fillna(-1))


def _select_visible_points(y: FloatArray) -> IntArray:
    """Return the indices of the minimum and maximum of each bucket of `y`, which preserve a line's envelope."""
    if len(y) <= _MAX_POINTS:
        return np.arange(len(y))
    bucket_size = math.ceil(2 * len(y) / _MAX_POINTS)
    buckets = np.pad(y, (0, -len(y) % bucket_size), constant_values=np.nan).reshape(-1, bucket_size)
    extrema = [np.nan_to_num(buckets, nan=np.inf).argmin(axis=1), np.nan_to_num(buckets, nan=-np.inf).argmax(axis=1)]
    return np.unique(np.arange(len(buckets)) * bucket_size + extrema)


def build_downsampled_line(label: str, x: Array, y: FloatArray, color_index: int | None = None) -> LineSeries:
    """Return a line with no more points than a chart can resolve."""
    indices = _select_visible_points(y)
    return LineSeries(label, x[indices], y[indices], color_index=color_index)


def build_interval_bands(x: Array, columns: Mapping[str, FloatArray]) -> list[IntervalBand]:
    """Return a band for each prediction interval in one series' `columns`, downsampled like its forecast."""
    indices = _select_visible_points(columns["forecast"])
    levels = [name.removeprefix("lo_") for name in columns if name.startswith("lo_")]
    return [
        IntervalBand(f"{level}% interval", x[indices], columns[f"lo_{level}"][indices], columns[f"hi_{level}"][indices])
        for level in levels
    ]


def combine_series(values: FloatArray, is_summed: bool) -> FloatArray:
    """Return the sum or the mean of the non-missing `values`, shape (series, steps), at each step, or NaN."""
    frame = pd.DataFrame(values)
    return np.asarray(frame.sum(min_count=1) if is_summed else frame.mean())


def build_forecast_charts(
    prepared: PreparedSeries,
    forecasts: ForecastArrays,
    cumulative: bool = False,
    mase_scores: FloatArray | None = None,
    top_level: tuple[PreparedSeries, ForecastArrays] | None = None,
) -> list[Chart]:
    """Return a wide overview chart for each measure, followed by charts of its largest and least accurate series.

    Args:
        prepared: The series.
        forecasts: Their forecasts.
        cumulative: Whether the forecasts are running totals.
        mase_scores: Each series' MASE at past origins, or NaN. With None, no series is chosen for its error.
        top_level: The total of each measure and its forecasts. With None, the series' forecasts are combined.
    """
    magnitudes = compute_recent_magnitudes(prepared.series)
    measure_groups = group_series_by_measure(prepared)[:_MAX_MEASURES]
    overview_charts = []
    series_charts = []
    for measure_index, group in enumerate(measure_groups):
        series_indices = group[magnitudes[group] >= 0]
        if len(series_indices) == 1:
            overview_charts.append(_build_forecast_chart(prepared, forecasts, series_indices, cumulative))
        if len(series_indices) < 2:
            continue
        overview_charts.append(
            _build_total_chart(prepared, forecasts, series_indices, cumulative, top_level, measure_index)
        )
        for series_index, note in _select_notable_series(series_indices, magnitudes, mase_scores, len(measure_groups)):
            series_charts.append(_build_forecast_chart(prepared, forecasts, np.array([series_index]), cumulative, note))
    wide_charts = [replace(chart, wide=True, show_in_terminal=i == 0) for i, chart in enumerate(overview_charts)]
    return [*wide_charts, *series_charts]


def _select_notable_series(
    series_indices: IntArray, magnitudes: FloatArray, mase_scores: FloatArray | None, measure_count: int
) -> list[tuple[int, str]]:
    """Return the largest of `series_indices` and then the least accurate of the others, each with its chart's note."""
    largest_count = max(1, _LARGEST_SERIES_COUNT // measure_count)
    largest_series = series_indices[np.argsort(-magnitudes[series_indices], kind="stable")[:largest_count]]
    largest = [
        (series_index, f"Number {rank} of the {len(series_indices):,} series by the size of its latest values.")
        for rank, series_index in enumerate(largest_series, 1)
    ]
    if mase_scores is None:
        return largest
    scored_series = series_indices[~np.isnan(mase_scores[series_indices])]
    ranked_series = scored_series[np.argsort(-mase_scores[scored_series], kind="stable")]
    worst = [
        (
            series_index,
            f"Number {rank} by its error (MASE {mase_scores[series_index]:.2f}), of the "
            f"{len(scored_series):,} series tried at past origins.",
        )
        for rank, series_index in enumerate(ranked_series[: _WORST_SERIES_COUNT + _LARGEST_SERIES_COUNT], 1)
        if series_index not in largest_series
    ]
    return largest + worst[: max(1, _WORST_SERIES_COUNT // measure_count)]


def _build_forecast_chart(
    prepared: PreparedSeries,
    forecasts: ForecastArrays,
    series_indices: IntArray,
    cumulative: bool,
    note: str = "",
    label: str = "",
) -> LineChart:
    """Draw one series with its intervals, or the sum or mean of several that end together, without intervals.

    `label` defaults to the first series' label.
    """
    series = prepared.series
    first_series = int(series_indices[0])
    panel = series.panel.take(series_indices)
    history_length = min(int(panel.lengths.max()), max(_RECENT_STEPS, _HISTORY_HORIZONS * forecasts.steps.shape[1]))
    history = panel.to_block(history_length)
    is_summed = prepared.resample_options.aggregate != "mean"
    if len(series_indices) > 1:
        columns = {"forecast": combine_series(forecasts.columns["forecast"][series_indices], is_summed)}
    else:
        columns = {name: values[first_series] for name, values in forecasts.columns.items()}
    forecast_x = to_axis_values(series, forecasts.times[first_series])
    lines = []
    if not cumulative:
        history_x = to_axis_values(series, series.compute_times(series_indices[:1], np.arange(1 - len(history), 1)))
        lines.append(build_downsampled_line("observed", history_x, combine_series(history.T, is_summed)))
    lines.append(build_downsampled_line("forecast", forecast_x, columns["forecast"], FORECAST_COLOR_INDEX))
    bands = build_interval_bands(forecast_x, columns)
    title = f"{'Running total' if cumulative else 'Forecast'} of {label or get_series_label(prepared, first_series)}"
    return LineChart(title, "", get_measure_name(prepared, first_series), lines, bands, note=note)


def _build_total_chart(
    prepared: PreparedSeries,
    forecasts: ForecastArrays,
    series_indices: IntArray,
    cumulative: bool,
    top_level: tuple[PreparedSeries, ForecastArrays] | None,
    measure_index: int,
) -> LineChart:
    """Draw one measure's total from `top_level`, or else combine its series that have the most common end.

    Series that were aggregated by mean are averaged, and others summed.
    """
    is_summed = prepared.resample_options.aggregate != "mean"
    if is_summed:
        series_indices = np.setdiff1d(series_indices, list(prepared.redundant_totals))
    series_count = len(series_indices)
    aggregation = "sum" if is_summed else "mean"
    label = f"{get_measure_name(prepared, series_indices[0])}, {aggregation} of the series"
    if top_level is not None:
        note = f"The total of the {series_count:,} series."
        return _build_forecast_chart(*top_level, np.array([measure_index]), cumulative, note, label)
    last_times = prepared.series.last_times[series_indices]
    end_steps = np.rint(prepared.series.frequency.count_steps(np.full_like(last_times, last_times.max()), last_times))
    aligned_series = series_indices[end_steps == pd.Series(end_steps).mode().max()]
    subject = (
        f"the {series_count:,} series"
        if len(aligned_series) == series_count
        else f"the {len(aligned_series):,} of {series_count:,} series that end together"
    )
    note = f"The {aggregation} of {subject}."
    if is_summed:
        note += f" {format_option('totals', True)} forecasts the total itself, with intervals."
    return _build_forecast_chart(prepared, forecasts, aligned_series, cumulative, note, label)
