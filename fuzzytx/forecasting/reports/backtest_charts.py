"""Line charts of a backtest: the past forecasts against the actual values, and the error by step."""

import numpy as np
import pandas as pd

from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.reports import charts
from fuzzytx.forecasting.reports.backtest import BacktestForecasts
from fuzzytx.messages import format_count
from fuzzytx.result.charts import BASELINE_COLOR_INDEX, FORECAST_COLOR_INDEX, Chart, LineChart, LineSeries

# How many measures get a backtest chart. More make a longer and larger report.
_MAX_MEASURES = 4


def build_backtest_charts(prepared: PreparedSeries, backtest: BacktestForecasts) -> list[Chart]:
    """Draw each measure's past forecasts and actual values, combining the series with the most common origins."""
    _, origin_count, horizon = backtest.actual.shape
    backtest_charts: list[Chart] = []
    is_summed = prepared.resample_options.aggregate != "mean"
    redundant_totals = list(prepared.redundant_totals) if is_summed else []
    for group in charts.group_series_by_measure(prepared)[:_MAX_MEASURES]:
        series_indices = np.setdiff1d(group[~np.isnan(backtest.actual[group]).all(axis=(1, 2))], redundant_totals)
        if not len(series_indices):
            continue
        end_times = backtest.forecasts.times[series_indices, -1, -1]
        series_indices = series_indices[end_times == pd.Series(end_times).mode().max()]
        columns = {"actual": backtest.actual[series_indices]}
        columns |= {name: values[series_indices] for name, values in backtest.forecasts.columns.items()}
        note = (
            f"{format_count(origin_count, 'forecast')} of {format_count(horizon, 'step')}, "
            "each fitted only on the values before its origin."
        )
        if len(series_indices) > 1:
            # Interval bounds are not additive, so a sum or a mean has none.
            is_missing = np.isnan(columns["actual"])
            columns = {
                name: charts.combine_series(
                    np.where(is_missing, np.nan, columns[name]).reshape(len(series_indices), -1), is_summed
                )
                for name in ("actual", "forecast")
            }
            note += f" The {'sum' if is_summed else 'mean'} of {len(series_indices):,} series."
        columns = {name: values.ravel() for name, values in columns.items()}
        x = charts.to_axis_values(prepared.series, backtest.forecasts.times[series_indices[0]].ravel())
        measure = charts.get_measure_name(prepared, series_indices[0])
        lines = [
            charts.build_downsampled_line("actual", x, columns["actual"]),
            charts.build_downsampled_line("forecast", x, columns["forecast"], FORECAST_COLOR_INDEX),
        ]
        bands = charts.build_interval_bands(x, columns)
        backtest_charts.append(LineChart(f"Backtest of {measure}", "", measure, lines, bands, note=note))
    return backtest_charts


def build_step_error_charts(scores_by_step: pd.DataFrame) -> list[Chart]:
    """Draw the WAPE of the forecast and of the seasonal naive baseline by step; nothing for under two steps."""
    if len(scores_by_step) < 2 or scores_by_step["wape"].isna().all():
        return []
    steps = scores_by_step["step"].to_numpy()
    lines = [
        LineSeries("forecast", steps, 100 * scores_by_step["wape"].to_numpy(), color_index=FORECAST_COLOR_INDEX),
        LineSeries(
            "seasonal naive", steps, 100 * scores_by_step["baseline_wape"].to_numpy(), color_index=BASELINE_COLOR_INDEX
        ),
    ]
    return [LineChart("Error by steps ahead", "steps ahead", "WAPE, %", lines)]
