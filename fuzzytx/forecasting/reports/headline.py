"""The sentences of the headline of `forecast`. All but the first start with a space, or are empty."""

import re
from collections.abc import Mapping
from typing import Any, SupportsFloat

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.forecasting.pipeline import SeriesFitResult
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.reports.backtest import BacktestForecasts, compute_wape_by_measure
from fuzzytx.forecasting.reports.charts import get_measure_name, get_series_label, group_series_by_measure
from fuzzytx.forecasting.reports.tables import ForecastArrays
from fuzzytx.io.parsing.scalars import format_grouped_number
from fuzzytx.messages import format_count, format_list
from fuzzytx.timeseries.frequency import Frequency

# With more measures, their figures would make the sentence too long to read.
_MAX_LISTED_MEASURES = 4
_MAX_LISTED_SERIES = 3
# Values that differ by no more than this fraction differ only by floating-point rounding.
_CONSTANT_TOLERANCE = 1e-12
# The significant digits of a forecast or a total; more would suggest a precision that it lacks.
_FORECAST_DIGITS = 4
# A smaller bias would be printed as 0.0%.
_MIN_REPORTED_BIAS = 0.0005
# With fewer past forecasts, a better method can lose to the baseline at random, so no winner is declared.
_MIN_CONCLUSIVE_FORECASTS = 10


def describe_forecasts(prepared: PreparedSeries, forecasts: ForecastArrays, cumulative: bool) -> str:
    """State the forecast of a single series or of each measure, and which series are constant."""
    values = forecasts.columns["forecast"]
    horizon = format_horizon(prepared.series.frequency, forecasts.times)
    if np.isnan(values).all() or prepared.get_measure_codes().max() >= _MAX_LISTED_MEASURES:
        sentence = f"{_format_target(prepared)} is forecast for {horizon}."
    elif len(values) == 1:
        sentence = _describe_single_series(prepared, forecasts, cumulative, horizon)
    else:
        sentence = _describe_measures(prepared, values, cumulative, horizon)
    return sentence + _describe_constant_series(prepared)


def _format_target(prepared: PreparedSeries) -> str:
    return "Each target" if prepared.measure_key else f"`{prepared.target}`"


def _format_forecast(value: SupportsFloat) -> str:
    return format_grouped_number(float(value), _FORECAST_DIGITS)


def _describe_single_series(prepared: PreparedSeries, forecasts: ForecastArrays, cumulative: bool, horizon: str) -> str:
    values = forecasts.columns["forecast"][0]
    values = values[~np.isnan(values)]
    subject = f"`{prepared.target}` is forecast at"
    if not cumulative:
        average = f", and at {_format_forecast(values.mean())} on average over {horizon}" if len(values) > 1 else ""
        return f"{subject} {_format_forecast(values[0])} next{average}."
    # The two columns after `forecast` bound the narrowest interval.
    bound_names = list(forecasts.columns)[1:3]
    low, high = (_format_forecast(forecasts.columns[name][0, -1]) for name in bound_names)
    return (
        f"{subject} {_format_forecast(values[-1])} in total over {horizon}; "
        f"the {bound_names[0].removeprefix('lo_')}% interval is {low} to {high}."
    )


def _describe_measures(prepared: PreparedSeries, values: FloatArray, cumulative: bool, horizon: str) -> str:
    """State each measure's sum if the user asked for sums, and otherwise its mean: prices or rates do not add up."""
    measure_groups = [group for group in group_series_by_measure(prepared) if not np.isnan(values[group]).all()]
    # Only `totals` fixes a common origin.
    has_totals = prepared.series.fixed_origins is not None
    is_summed = cumulative or has_totals or prepared.resample_options.is_summed
    if is_summed:
        series_totals = np.nansum(values[:, -1:] if cumulative else values, axis=1)
        series_totals[list(prepared.redundant_totals)] = 0
        figures = [series_totals[group].sum() for group in measure_groups]
    else:
        figures = [np.nanmean(values[group]) for group in measure_groups]
    figure_list = format_list(
        _format_forecast(figure) + format_measure_suffix(prepared, group[0])
        for figure, group in zip(figures, measure_groups, strict=True)
    )
    subject = "The forecasts" if prepared.measure_key else f"The forecasts of `{prepared.target}`"
    if is_summed:
        return f"{subject} add up to {figure_list} over {horizon}."
    unit = " per series and step," if len(values) > len(measure_groups) else ""
    return f"{subject} average {figure_list}{unit} over {horizon}."


def _describe_constant_series(prepared: PreparedSeries) -> str:
    """State which series have only ever had one value, since that may be a stuck feed or a default."""
    panel = prepared.series.panel
    series_indices = np.flatnonzero(panel.count_observations() > 1)
    bounds = np.column_stack([panel.starts, panel.ends])[series_indices].ravel()
    low, high = (reduce.reduceat(panel.values, bounds)[::2] for reduce in (np.fmin, np.fmax))
    is_constant = np.isclose(low, high, rtol=_CONSTANT_TOLERANCE, atol=0)
    constant_series = series_indices[is_constant]
    if not len(constant_series):
        return ""
    if len(panel) == 1:
        return f" Its history is constant, at {_format_forecast(low[0])}."
    if len(constant_series) == len(panel):
        return " The history of every series is constant."
    labels = [f"`{get_series_label(prepared, index)}`" for index in constant_series[:_MAX_LISTED_SERIES]]
    ellipsis = ", ..." if len(constant_series) > len(labels) else ""
    return (
        f" The history of {format_count(len(constant_series), 'series')} is constant ({format_list(labels)}{ellipsis})."
    )


def format_horizon(frequency: Frequency, times: Array) -> str:
    """Format a horizon, as in "12 months, Dec 2017 to Nov 2018". `times` has shape (series, horizon)."""
    step_count = times.shape[1]
    if frequency.unit == "number":
        return format_count(step_count, "step")
    if re.fullmatch(r"[a-z ]+", frequency.name):
        length = format_count(step_count, frequency.name)
    else:
        length = f"{format_count(step_count, 'step')} ({frequency.name})"
    # Series that end at different times have no common span.
    if (times != times[0]).any():
        return length
    endpoints = times[0, [0, -1]]
    if frequency.unit == "month":
        texts = [f"{time.month_name()[:3]} {time.year}" for time in frequency.to_display_times(endpoints)]
    else:
        texts = [frequency.format_time(time) for time in endpoints]
    return f"{length}, {' to '.join(dict.fromkeys(texts))}"


def format_measure_suffix(prepared: PreparedSeries, series_index: int) -> str:
    """Return " for <measure>" if there are several measures, and otherwise ""."""
    return f" for `{get_measure_name(prepared, series_index)}`" if prepared.measure_key else ""


def describe_backtest(
    prepared: PreparedSeries, backtest: BacktestForecasts, summary: Mapping[str, Any], interval_level: float
) -> str:
    """State the backtest's WAPE and bias, and the coverage of the interval at `interval_level` percent."""
    if np.isnan(summary["wape"]):
        return ""
    coverage = f"the {interval_level:g}% intervals covered {summary[f'covered_{interval_level:g}']:.0%}"
    if prepared.measure_key:
        measure_errors = format_list(
            f"{wape:.1%} for `{get_measure_name(prepared, group[0])}`"
            for wape, group in zip(
                compute_wape_by_measure(prepared, backtest), group_series_by_measure(prepared), strict=True
            )
            if not np.isnan(wape)
        )
        return f" In the backtest, the forecasts were off by {measure_errors} (WAPE); {coverage}."
    bias = summary["bias"]
    bias_clause = (
        "had no bias"
        if abs(bias) < _MIN_REPORTED_BIAS
        else f"were {abs(bias):.1%} too {'high' if bias > 0 else 'low'} overall"
    )
    total_wape = summary.get("total_wape", np.nan)
    total_clause = "" if np.isnan(total_wape) else f"; {total_wape:.1%} for the total"
    return (
        f" In the backtest, the forecasts were off by {summary['wape']:.1%} of the actual values (WAPE{total_clause})"
        f" and {bias_clause}; {coverage}."
    )


def describe_baseline_comparison(summary: Mapping[str, Any], fit_result: SeriesFitResult) -> str:
    """Compare the MASE with the seasonal naive baseline's: in the backtest if there was one, else in the holdout."""
    if "mase" in summary:
        mase, baseline_mase = summary["mase"], summary["baseline_mase"]
        origin_count = summary["backtest"]
        forecast_count = origin_count * summary["series"]
    else:
        mase, baseline_mase = summary["holdout_mase"], summary["holdout_baseline_mase"]
        origin_count = summary["holdout_origins"]
        forecast_count = summary["holdout_forecasts"]
    if not baseline_mase > 0:
        return ""
    if fit_result.significant_periods:
        baseline_name = "the seasonal naive forecast"
    elif fit_result.candidate_periods:
        baseline_name = f"the seasonal naive forecast with period {fit_result.candidate_periods[0]:g}"
    else:
        baseline_name = "the naive forecast"
    conclusion = ""
    if mase > baseline_mase:
        is_conclusive = forecast_count >= _MIN_CONCLUSIVE_FORECASTS
        conclusion = ", so the baseline wins" if is_conclusive else ", but that is too few to tell which is better"
    return (
        f" From {format_count(origin_count, 'past origin')} its error (MASE) was {mase:.2f}, against"
        f" {baseline_mase:.2f} for {baseline_name}{conclusion}."
    )
