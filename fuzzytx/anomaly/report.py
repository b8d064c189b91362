"""The `Result` of `seasonal`: its summary, headline, tables and charts."""

import dataclasses
from typing import Any

import pandas as pd

from fuzzytx.anomaly.charts import build_anomaly_charts
from fuzzytx.anomaly.decomposition_table import (
    DecompositionTable,
)
from fuzzytx.anomaly.detection import DetectionOptions
from fuzzytx.anomaly.freshness import compute_ages
from fuzzytx.anomaly.headline import describe_anomalies, describe_freshness, report_untested_rows
from fuzzytx.anomaly.seasonal_profiles import build_profile_charts, build_profile_table, compute_seasonal_profiles
from fuzzytx.core import metrics
from fuzzytx.forecasting import pipeline
from fuzzytx.forecasting.preparation import PreparedSeries, describe_series
from fuzzytx.forecasting.reports.charts import build_forecast_charts
from fuzzytx.forecasting.reports.covariate_effects import EffectReport, build_effect_report
from fuzzytx.forecasting.reports.tables import ForecastArrays, build_forecast_table
from fuzzytx.io.parsing.scalars import format_grouped_number
from fuzzytx.result import layouts
from fuzzytx.result.charts import BarChart, Chart
from fuzzytx.result.glossary import GlossaryEntry
from fuzzytx.result.result import Result

# The chart of nodes has a bar per season. More than the days of a month would be unreadable.
_MAX_CHARTED_SEASONS = 31


def build_seasonal_report(
    prepared: PreparedSeries,
    fit_result: pipeline.SeriesFitResult,
    table: DecompositionTable,
    options: DetectionOptions,
    forecast: ForecastArrays | None,
    tssf_outputs: tuple[dict[str, pd.DataFrame], dict[str, Any]],
) -> Result:
    """Assemble the result. `tssf_outputs` has the tables and summary entries that TSSF adds, if any."""
    tssf_tables, tssf_summary = tssf_outputs
    summary = _build_summary(prepared, fit_result, table, options) | tssf_summary
    forecast_tables = {}
    if forecast is not None:
        forecast_tables["forecast"] = build_forecast_table(prepared, fit_result, forecast)
        scores = pipeline.score_holdout_forecasts(fit_result.holdout_forecasts, fit_result.model.bounds)
        summary |= {f"holdout_{name}": value for name, value in scores.items()}

    frame = table.to_frame(prepared.series, options)
    sentences = [
        *describe_freshness(prepared, table),
        describe_anomalies(prepared, table, options),
        *report_untested_rows(prepared, table),
    ]
    if options.window is None and not prepared.measure_key:
        comparison = ""
        if tssf_summary:
            baseline_rmse = format_grouped_number(tssf_summary["baseline_rmse"], 3)
            comparison = f" in sample, against {baseline_rmse} for the seasonal means"
        sentences.append(f"The RMSE of the remainder is {format_grouped_number(summary['rmse'], 3)}{comparison}.")
    # A check reports on its last steps alone.
    effects = build_effect_report(prepared, fit_result) if options.window is None else EffectReport(None, "", [])
    sentences.append(effects.sentences.strip())
    sentences.append(f"Found {describe_series(prepared, fit_result.significant_periods)}.")

    model = dataclasses.replace(fit_result.model, summary=dict(summary))
    profiles = compute_seasonal_profiles(prepared, table, fit_result.significant_periods)
    anomalies = frame[table.is_anomaly & table.is_checked].reset_index(drop=True)
    tables = {"decomposition": frame, "anomalies": anomalies, **forecast_tables, **tssf_tables}
    if effects.table is not None:
        tables["effects"] = effects.table
    if profiles:
        tables["profiles"] = build_profile_table(prepared, profiles)

    def build_charts() -> list[Chart]:
        charts = build_anomaly_charts(prepared, table, has_window=options.window is not None)
        charts += effects.charts
        charts += build_profile_charts(prepared, profiles)
        seasons = tssf_tables.get("seasons")
        if seasons is not None and len(prepared.series.keys) == 1 and len(seasons) <= _MAX_CHARTED_SEASONS:
            labels = [str(number) for number in seasons["season"]]
            charts.append(BarChart("Nodes by season", "nodes", labels, {"": seasons["nodes"].to_numpy()}))
        if forecast is not None:
            charts += build_forecast_charts(prepared, forecast)
        return charts

    return Result(
        command="seasonal",
        headline=" ".join(filter(None, sentences)),
        summary=summary,
        tables=tables,
        model=model,
        components=model.build_component_table,
        charts=build_charts,
        layouts=layouts.SERIES_LAYOUTS,
        title=f"Seasons and anomalies of {model.target}",
        glossary={
            "rmse": GlossaryEntry("RMSE of the remainder", "results"),
            "baseline_rmse": GlossaryEntry("RMSE of the seasonal means", "results"),
        },
    )


def _build_summary(
    prepared: PreparedSeries, fit_result: pipeline.SeriesFitResult, table: DecompositionTable, options: DetectionOptions
) -> dict[str, Any]:
    """Return the summary entries that both methods have."""
    periods = pipeline.cast_integer_periods(fit_result.significant_periods)
    observed = table.rows.values[table.has_remainder]
    expected = (table.trend + table.seasonal)[table.has_remainder]
    summary = {
        "method": fit_result.model.method,
        **prepared.build_summary(),
        "period": periods[0] if len(periods) == 1 else periods or None,
        "periods": periods,
        "madmean": metrics.madmean(observed, expected),
        "rmse": metrics.rmse(observed, expected),
        "anomalies": int((table.is_anomaly & table.is_checked).sum()),
    }
    if options.window is not None:
        summary["checked_rows"] = int(table.is_checked.sum())
    if options.max_age is not None:
        summary["age_hours"] = float(compute_ages(prepared.series).min()) / 3600
    return summary
