"""Rolling-origin backtesting: refits the whole pipeline at past origins, and scores the forecasts.

Each metric is a ratio of two sums over forecasts, so one pair of numerator and denominator arrays yields the metric by
series, by step and overall.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.events import log_warning, suppress_warnings, track_progress
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.forecasting.exogenous.covariates import fill_baseline_values
from fuzzytx.forecasting.output_limits import check_output_size
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.reconciliation import HierarchyLevel, sum_by_group
from fuzzytx.forecasting.reports.tables import ForecastArrays, build_key_time_table, compute_forecast_arrays
from fuzzytx.forecasting.rolling_origin import MIN_TRAINING_VALUES, forecast_seasonal_naive
from fuzzytx.io.frames import append_columns
from fuzzytx.messages import format_count, format_option
from fuzzytx.timeseries.closed_periods import OPEN
from fuzzytx.timeseries.regular_series import RegularSeries

# Overall, these are means over the series. The other metrics pool the forecasts.
_SERIES_AVERAGED_METRICS = ["mase", "smape", "mape", "rmse", "madmean", "baseline_mase"]


class BacktestForecasts(NamedTuple):
    """The backtest of one hierarchy level. Arrays have shape (series, origins, horizon), earliest origin first.

    Attributes:
        forecasts: The forecasts and their intervals.
        origin_times: The encoded time of each origin, shape (series, origins, 1).
        actual: The observed values; NaN where there is nothing to score.
        naive_forecast: The seasonal naive forecast.
        mase_scale: The in-sample mean absolute error of the seasonal naive forecast.
        is_closed: Marks the steps whose forecast was overridden because they are closed.
    """

    forecasts: ForecastArrays
    origin_times: Any
    actual: FloatArray
    naive_forecast: FloatArray
    mase_scale: FloatArray
    is_closed: BoolArray


def run_backtest(
    prepared: PreparedSeries,
    fit_levels: Callable[[PreparedSeries], list[HierarchyLevel]],
    horizon: int,
    origin_count: int,
    cumulative: bool,
) -> list[BacktestForecasts]:
    """Forecast from the last `origin_count` origins, `horizon` steps apart, and return one backtest per level.

    `fit_levels` refits everything on the history before each origin. With `cumulative`, running totals are scored.
    """
    series = prepared.series
    max_offset = int((series.panel.lengths + _count_steps_to_fixed_origin(series)).max())
    origin_offsets = range(horizon, min(origin_count * horizon, max_offset) + 1, horizon)
    windows = []
    with track_progress("Backtesting", len(origin_offsets)) as advance, suppress_warnings():
        for origin_offset in reversed(origin_offsets):
            history = _truncate_history(prepared, origin_offset, horizon)
            if (history.series.panel.count_observations() >= MIN_TRAINING_VALUES).any():
                levels = fit_levels(history)
                check_output_size(levels, horizon, len(origin_offsets))
                windows.append(_evaluate_window(prepared, levels, horizon, cumulative))
            advance(1)
    backtests = [_stack_windows(level_windows) for level_windows in zip(*windows, strict=True)]
    if not backtests or not _count_scored_origins(backtests[0]).any():
        raise FuzzytxError(
            f"no series is long enough to hold out {format_count(horizon, 'step')} with values.",
            f"lower {format_option('horizon')}, or omit {format_option('backtest')} and {format_option('zones')}.",
        )
    if short_count := int((_count_scored_origins(backtests[0]) < origin_count).sum()):
        log_warning(
            f"{format_count(short_count, 'series')} had room for fewer than {format_count(origin_count, 'origin')}."
        )
    return backtests


def _count_steps_to_fixed_origin(series: RegularSeries) -> IntArray:
    """Return the steps from each series' last value to its fixed origin, or zeros if the origins are not fixed."""
    return np.zeros(len(series.keys), np.int64) if series.fixed_origins is None else series.count_steps_to_origin()


def _truncate_history(prepared: PreparedSeries, origin_offset: int, horizon: int) -> PreparedSeries:
    """Return the series as of `origin_offset` steps before their fixed origin, or else before their last value.

    The covariates' observed values after the new origin become their future values, and those before it determine
    their baselines.
    """
    series = prepared.series
    series_indices = np.arange(len(series.keys))
    end_lags = _count_steps_to_fixed_origin(series)
    dropped_counts = (origin_offset - end_lags).clip(0)
    panel = series.panel.drop_last(dropped_counts)
    history = dataclasses.replace(
        series,
        panel=panel,
        last_times=series.compute_times(series_indices, -dropped_counts),
        fixed_origins=series.compute_times(series_indices, end_lags - origin_offset),
    )
    if panel.exogenous is None or not prepared.covariates.inputs:
        return dataclasses.replace(prepared, series=history)

    covariate_values = panel.exogenous.covariate_values
    steps = np.arange(1, history.compute_forecast_times(series_indices, horizon)[2].max() + 1)[:, None]
    # These count back from the full series' end, since `panel.ends` is clipped if a series starts after the origin.
    future_indices = series.panel.ends - dropped_counts + steps - 1
    is_in_series = (future_indices >= panel.starts) & (steps <= dropped_counts)
    future_values = covariate_values[:, np.where(is_in_series, future_indices, -1)]
    past_values = np.full_like(covariate_values, np.nan)
    past_indices = panel.get_all_indices()
    past_values[:, past_indices] = covariate_values[:, past_indices]
    covariates, _, covariate_columns = fill_baseline_values(
        dataclasses.replace(prepared.covariates, future_values=future_values), past_values, history
    )
    calendar_columns = panel.exogenous.columns[: len(panel.exogenous.calendar_values)]
    exogenous = dataclasses.replace(panel.exogenous, columns=(*calendar_columns, *covariate_columns))
    history = dataclasses.replace(history, panel=dataclasses.replace(panel, exogenous=exogenous))
    return dataclasses.replace(prepared, series=history, covariates=covariates)


def _evaluate_window(
    full_data: PreparedSeries, levels: list[HierarchyLevel], horizon: int, cumulative: bool
) -> list[BacktestForecasts]:
    """Pair each level's forecasts from one origin with the values in `full_data`. The arrays have no origin axis."""
    level_forecasts = [
        compute_forecast_arrays(level.prepared.series, level.fit_result, horizon, cumulative=cumulative)
        for level in levels
    ]
    full_panel = full_data.series.panel
    training_panel = levels[0].prepared.series.panel
    panel_indices = training_panel.ends[:, None] + level_forecasts[0].steps - 1
    is_in_range = (panel_indices < full_panel.ends[:, None]) & (training_panel.lengths > 0)[:, None]
    bottom_actual = np.where(is_in_range, full_panel.values[np.where(is_in_range, panel_indices, -1)], np.nan)
    bottom_forecasts = np.nan_to_num(level_forecasts[0].columns["forecast"])
    if cumulative:
        bottom_forecasts = np.diff(bottom_forecasts, prepend=0)
    # A step with no actual value is excluded from every total, so its forecast is subtracted too.
    unscored_forecasts = np.isnan(bottom_actual) * bottom_forecasts

    def sum_to_level(bottom_values: FloatArray, group_indices: IntArray) -> FloatArray:
        sums = sum_by_group(bottom_values, group_indices)
        return sums.cumsum(axis=1) if cumulative else sums

    backtests = []
    for (prepared, fit_result, group_indices), forecasts in zip(levels, level_forecasts, strict=True):
        panel = prepared.series.panel
        scored_series = np.flatnonzero(panel.count_observations() >= MIN_TRAINING_VALUES)
        is_unobserved = sum_by_group(1.0 * ~np.isnan(bottom_actual), group_indices) == 0
        actual, naive_forecast, mase_scale = np.full((3, *forecasts.steps.shape), np.nan)
        scored_naive, scored_scales = forecast_seasonal_naive(
            panel.take(scored_series), fit_result.candidate_periods, forecasts.steps[scored_series].T
        )
        naive_forecast[scored_series] = scored_naive.T
        mase_scale[scored_series] = scored_scales[:, None]
        naive_forecast = np.where(is_unobserved, 0, naive_forecast - sum_by_group(unscored_forecasts, group_indices))
        if cumulative:
            naive_forecast = naive_forecast.cumsum(axis=1)
            mase_scale = (mase_scale * ~is_unobserved).cumsum(axis=1)
        unscored_sums = sum_to_level(unscored_forecasts, group_indices)
        columns: dict[str, FloatArray] = {name: values - unscored_sums for name, values in forecasts.columns.items()}
        actual_sums = sum_to_level(np.nan_to_num(bottom_actual), group_indices)
        is_unscored = is_unobserved | np.isnan(columns["forecast"])
        actual[scored_series] = np.where(is_unscored, np.nan, actual_sums)[scored_series]
        closed_states = fit_result.model.get_closed_states(np.arange(len(actual))[:, None], forecasts.steps)
        backtests.append(
            BacktestForecasts(
                forecasts=forecasts._replace(columns=columns),
                origin_times=prepared.series.compute_origins()[:, None],
                actual=actual,
                naive_forecast=naive_forecast,
                mase_scale=mase_scale,
                is_closed=(closed_states != OPEN) & (not cumulative),
            )
        )
    return backtests


def _stack_windows(windows: tuple[BacktestForecasts, ...]) -> BacktestForecasts:
    """Stack one level's windows along a new origin axis, axis 1."""

    def stack_origins(arrays: Any) -> Any:
        return None if arrays[0] is None else np.stack(arrays, axis=1)

    window_forecasts, *other_fields = zip(*windows, strict=True)
    times, is_first_occurrence, steps, window_columns = zip(*window_forecasts, strict=True)
    columns = {name: stack_origins([window[name] for window in window_columns]) for name in window_columns[0]}
    forecasts = ForecastArrays(stack_origins(times), stack_origins(is_first_occurrence), stack_origins(steps), columns)
    return BacktestForecasts(forecasts, *map(stack_origins, other_fields))


def _count_scored_origins(backtest: BacktestForecasts) -> IntArray:
    """Return each series' number of origins with at least one actual value."""
    return np.asarray((~np.isnan(backtest.actual)).any(axis=2).sum(axis=1))


def _iter_metric_terms(backtest: BacktestForecasts) -> Iterator[tuple[str, FloatArray, FloatArray | float]]:
    """Yield each metric's name, numerators and denominators, which are NaN where it is undefined."""
    actual = backtest.actual
    columns = backtest.forecasts.columns
    forecasts = columns["forecast"]
    absolute_actual = np.abs(actual)
    absolute_errors = np.abs(forecasts - actual)
    naive_errors = np.abs(backtest.naive_forecast - actual)
    mase_scale = np.where(backtest.mase_scale > 0, backtest.mase_scale, np.nan)
    smape_scale = absolute_actual + np.abs(forecasts)
    yield "mase", absolute_errors / mase_scale, 1
    yield "smape", 200 * absolute_errors / np.where(smape_scale == 0, 1, smape_scale), 1
    yield "mape", 100 * absolute_errors / np.where(actual == 0, np.nan, absolute_actual), 1
    yield "rmse", np.square(absolute_errors), 1
    yield "madmean", absolute_errors, absolute_actual
    yield "baseline_mase", naive_errors / mase_scale, 1
    yield "wape", absolute_errors, absolute_actual
    yield "baseline_wape", naive_errors, absolute_actual
    yield "bias", forecasts - actual, absolute_actual
    # A closed step that stayed at zero is no evidence about the intervals.
    is_trivial = backtest.is_closed & (actual == 0)
    for level in (name.removeprefix("lo_") for name in columns if name.startswith("lo_")):
        is_covered = (columns[f"lo_{level}"] <= actual) & (actual <= columns[f"hi_{level}"])
        # Adding 0 * actual propagates its NaNs.
        yield f"covered_{level}", np.where(is_trivial, np.nan, is_covered + 0 * actual), 1


def _iter_metric_sums(backtest: BacktestForecasts) -> Iterator[tuple[str, FloatArray]]:
    """Yield each metric's numerators and denominators, summed over the origins: shape (2, series, horizon).

    Only one metric is in memory at a time, because together they are several times the size of the backtest.
    """
    for metric, numerators, denominators in _iter_metric_terms(backtest):
        is_undefined = np.isnan(numerators + denominators)
        yield metric, np.array([np.where(is_undefined, 0, term).sum(axis=1) for term in (numerators, denominators)])


def _divide_sums(sums: FloatArray) -> FloatArray:
    """Return sums[0] / sums[1], with NaN where the denominator is not positive."""
    return np.asarray(sums[0] / np.where(sums[1] > 0, sums[1], np.nan))


def build_score_table(prepared: PreparedSeries, backtest: BacktestForecasts) -> pd.DataFrame:
    """Return the `scores` table: each series' keys, number of origins and metrics."""
    scores = {metric: _divide_sums(sums.sum(axis=2)) for metric, sums in _iter_metric_sums(backtest)}
    scores["rmse"] = np.sqrt(scores["rmse"])
    return append_columns(prepared.series.keys, {"origins": _count_scored_origins(backtest), **scores})


def compute_overall_scores(
    prepared: PreparedSeries, backtest: BacktestForecasts
) -> tuple[dict[str, float], pd.DataFrame]:
    """Return the metrics over all the series, and the `by_step` table.

    WAPE, bias and coverage pool the forecasts within each measure, and are then averaged over the measures. The other
    metrics are means over the series.
    """
    measure_codes = prepared.get_measure_codes()
    scores = {}
    scores_by_step = {"step": np.arange(1, backtest.actual.shape[2] + 1)}
    for metric, sums in _iter_metric_sums(backtest):
        if metric not in _SERIES_AVERAGED_METRICS:
            # Shape (2, measures, horizon).
            sums = np.array([sum_by_group(term, measure_codes) for term in sums])
            scores_by_step[metric] = pd.DataFrame(_divide_sums(sums)).mean().to_numpy()
        scores[metric] = _divide_sums(sums.sum(axis=2))
    scores["rmse"] = np.sqrt(scores["rmse"])
    return {metric: float(pd.Series(values).mean()) for metric, values in scores.items()}, pd.DataFrame(scores_by_step)


def compute_wape_by_measure(prepared: PreparedSeries, backtest: BacktestForecasts) -> FloatArray:
    """Return the weighted absolute percentage error of each measure, as a fraction."""
    measure_codes = prepared.get_measure_codes()
    wape_sums = next(sums for metric, sums in _iter_metric_sums(backtest) if metric == "wape")
    return _divide_sums(np.array([np.bincount(measure_codes, term.sum(axis=1)) for term in wape_sums]))


def build_backtest_table(prepared: PreparedSeries, backtest: BacktestForecasts) -> pd.DataFrame:
    """Return the `backtest` table, with one row for each past forecast that has an actual value."""
    series = prepared.series
    forecasts = backtest.forecasts
    indices = np.nonzero(~np.isnan(backtest.actual))
    series_indices, origin_indices, step_indices = indices
    is_first_occurrence = None if forecasts.is_first_occurrence is None else forecasts.is_first_occurrence[indices]
    key_time_table = build_key_time_table(series, series_indices, forecasts.times[indices], is_first_occurrence)
    columns = {
        "origin": series.frequency.to_display_times(backtest.origin_times[series_indices, origin_indices, 0]),
        "step": step_indices + 1,
        "actual": backtest.actual[indices],
        **{name: values[indices] for name, values in forecasts.columns.items()},
    }
    table = append_columns(key_time_table, columns)
    # Move `origin` before the time, by position, since a name that collides with a key has been prefixed.
    key_count = len(series.keys.columns)
    return table.iloc[:, [*range(key_count), key_count + 1, key_count, *range(key_count + 2, table.shape[1])]]
