"""Assembly of the `Result` of `forecast`: its tables, summary, headline and charts."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import FloatArray
from fuzzytx.events import suppress_warnings
from fuzzytx.forecasting.hierarchy import concatenate_level_tables
from fuzzytx.forecasting.output_limits import check_output_size
from fuzzytx.forecasting.pipeline import cast_integer_periods, score_holdout_forecasts
from fuzzytx.forecasting.preparation import describe_series
from fuzzytx.forecasting.reconciliation import HierarchyLevel, sum_by_group
from fuzzytx.forecasting.reports.backtest import (
    BacktestForecasts,
    build_backtest_table,
    build_score_table,
    compute_overall_scores,
)
from fuzzytx.forecasting.reports.backtest_charts import build_backtest_charts, build_step_error_charts
from fuzzytx.forecasting.reports.charts import build_forecast_charts
from fuzzytx.forecasting.reports.covariate_effects import build_effect_report
from fuzzytx.forecasting.reports.headline import (
    describe_backtest,
    describe_baseline_comparison,
    describe_forecasts,
)
from fuzzytx.forecasting.reports.paper_details import build_detail_tables
from fuzzytx.forecasting.reports.tables import ForecastArrays, build_forecast_table, compute_forecast_arrays
from fuzzytx.result.charts import Chart
from fuzzytx.result.glossary import GlossaryEntry
from fuzzytx.result.layouts import SERIES_LAYOUTS
from fuzzytx.result.result import Result


class ReportOptions(NamedTuple):
    """The keywords of `forecast` that shape its report.

    Attributes:
        horizon: The number of steps to forecast.
        explain: Whether to add the contribution columns.
        cumulative: Whether to report running totals.
    """

    horizon: int
    explain: bool
    cumulative: bool


def build_forecast_report(
    levels: Sequence[HierarchyLevel], backtests: Sequence[BacktestForecasts], options: ReportOptions
) -> Result:
    """Build the result of `forecast`.

    Args:
        levels: The fitted series, followed by any levels of totals.
        backtests: One backtest per level, or none.
        options: The report's options.
    """
    prepared, fit_result, _ = levels[0]
    check_output_size(levels, options.horizon, backtests[0].actual.shape[1] if backtests else 0, options.explain)
    level_forecasts = _forecast_levels(levels, options)
    tables = {"forecast": _build_combined_forecast_table(levels, level_forecasts)}
    summary = _build_summary(levels, options)
    headline = describe_forecasts(prepared, level_forecasts[0], options.cumulative)
    if backtests:
        backtest_summary, backtest_tables = _summarize_backtests(levels, backtests)
        summary |= backtest_summary
        tables |= backtest_tables
        headline += describe_backtest(prepared, backtests[0], summary, fit_result.model.interval_levels[0])
    effects = build_effect_report(prepared, fit_result)
    if effects.table is not None:
        tables["effects"] = effects.table
    model = dataclasses.replace(fit_result.model, summary=dict(summary))
    fitted_series = np.flatnonzero(model.forecaster_indices >= 0)
    tables |= build_detail_tables(prepared, model.forecaster.series_forecasters, fitted_series)
    headline += describe_baseline_comparison(summary, fit_result)
    headline += effects.sentences
    headline += f" Found {describe_series(prepared, fit_result.significant_periods)}."

    def build_charts() -> list[Chart]:
        backtest_charts = []
        if backtests:
            # MASE follows the keys and `origins`. It is taken by position, since a key may have the same name.
            mase_scores = build_score_table(prepared, backtests[0]).iloc[:, len(model.key_columns) + 1].to_numpy()
            backtest_charts += build_backtest_charts(levels[-1].prepared, backtests[-1])
            backtest_charts += build_step_error_charts(tables["by_step"])
        else:
            mase_scores = _compute_holdout_mase(levels[0])
        top_level = (levels[-1].prepared, level_forecasts[-1]) if len(levels) > 1 else None
        charts = build_forecast_charts(prepared, level_forecasts[0], options.cumulative, mase_scores, top_level)
        overview_count = sum(getattr(chart, "wide", False) for chart in charts)
        return [*charts[:overview_count], *backtest_charts, *effects.charts, *charts[overview_count:]]

    result = Result("forecast", headline, summary, tables, model, components=model.build_component_table)
    result.title = f"Forecast of {model.target}"
    result.layouts = _build_layouts([f"covered_{level:g}" for level in model.interval_levels])
    result.glossary = {
        f"covered_{level:g}": GlossaryEntry(f"Actual values within the {level:g}% interval", "results", True)
        for level in model.interval_levels
    }
    result.charts = build_charts
    return result


def _forecast_levels(levels: Sequence[HierarchyLevel], options: ReportOptions) -> list[ForecastArrays]:
    """Forecast each level. A total's contributions are the sums of those of its bottom-level series."""
    bottom_forecasts = compute_forecast_arrays(
        levels[0].prepared.series, levels[0].fit_result, options.horizon, options.explain, options.cumulative
    )
    level_forecasts = [bottom_forecasts]
    for prepared, fit_result, group_indices in levels[1:]:
        forecasts = compute_forecast_arrays(prepared.series, fit_result, options.horizon, cumulative=options.cumulative)
        contributions = {
            name: sum_by_group(np.nan_to_num(values), group_indices)
            for name, values in bottom_forecasts.columns.items()
            if name not in forecasts.columns
        }
        level_forecasts.append(forecasts._replace(columns=forecasts.columns | contributions))
    return level_forecasts


def _build_combined_forecast_table(
    levels: Sequence[HierarchyLevel], level_forecasts: Sequence[ForecastArrays]
) -> pd.DataFrame:
    """Return the `forecast` table of all the levels. Only the bottom level logs warnings."""
    tables = [build_forecast_table(levels[0].prepared, levels[0].fit_result, level_forecasts[0])]
    with suppress_warnings():
        for level, forecasts in zip(levels[1:], level_forecasts[1:], strict=True):
            tables.append(build_forecast_table(level.prepared, level.fit_result, forecasts))
    return concatenate_level_tables(tables, len(levels[0].prepared.series.keys.columns))


def _build_summary(levels: Sequence[HierarchyLevel], options: ReportOptions) -> dict[str, Any]:
    """Return the summary entries that describe the input, the fit and the holdout scores."""
    prepared, fit_result, _ = levels[0]
    holdout = fit_result.holdout_forecasts
    summary: dict[str, Any] = {"method": fit_result.model.method, **prepared.build_summary()}
    if len(levels) > 1:
        summary["totals"] = sum(len(level.prepared.series.keys) for level in levels[1:])
    summary["periods"] = cast_integer_periods(fit_result.significant_periods)
    calendar = fit_result.model.calendar
    if calendar is not None and calendar.event_groups and calendar.frequency.is_weekly:
        summary["week_dated_by"] = "last day" if calendar.is_dated_by_end else "first day"
    summary["horizon"] = options.horizon
    if options.cumulative:
        summary["cumulative"] = True
    for metric, score in score_holdout_forecasts(holdout, fit_result.model.bounds).items():
        summary[f"holdout_{metric}"] = score
    summary["holdout_forecasts"] = len(holdout.series_indices)
    summary["holdout_origins"] = len(np.unique(holdout.origin_offsets))
    return summary


def _summarize_backtests(
    levels: Sequence[HierarchyLevel], backtests: Sequence[BacktestForecasts]
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Return the backtest's summary entries, and the tables `scores`, `by_step` and `backtest`."""
    level_backtests = [(level.prepared, backtest) for level, backtest in zip(levels, backtests, strict=True)]
    scores, scores_by_step = compute_overall_scores(*level_backtests[0])
    origin_count = int((~np.isnan(backtests[0].actual)).any(axis=(0, 2)).sum())
    summary = {"backtest": origin_count, **scores}
    if len(levels) > 1:
        summary["total_wape"] = compute_overall_scores(*level_backtests[-1])[0]["wape"]
    key_count = len(levels[0].prepared.series.keys.columns)
    tables = {
        "scores": concatenate_level_tables([build_score_table(*pair) for pair in level_backtests], key_count),
        "by_step": scores_by_step,
        "backtest": concatenate_level_tables([build_backtest_table(*pair) for pair in level_backtests], key_count),
    }
    return summary, tables


def _build_layouts(coverage_columns: Sequence[str]) -> dict[str, Any]:
    """Return the table layouts, with WAPE, bias and `coverage_columns` shown as percentages."""
    percent_columns = ("wape", "baseline_wape", "bias", *coverage_columns)
    return SERIES_LAYOUTS | {
        name: dataclasses.replace(SERIES_LAYOUTS[name], percent_columns=percent_columns)
        for name in ("scores", "by_step")
    }


def _compute_holdout_mase(level: HierarchyLevel) -> FloatArray:
    """Return each series' MASE in the rolling-origin forecasts that calibrated the intervals; NaN if it had none."""
    holdout = level.fit_result.holdout_forecasts
    mase_scale = np.where(holdout.mase_scale > 0, holdout.mase_scale, np.nan)
    scaled_errors = pd.DataFrame(np.abs(holdout.forecast - holdout.actual) / mase_scale)
    mase_by_series = scaled_errors.mean().groupby(holdout.series_indices).mean()
    return np.asarray(mase_by_series.reindex(np.arange(len(level.group_indices))), float)
