"""`seasonal`: trend, season and remainder, and the values that are anomalies."""

import dataclasses
import datetime
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from fuzzytx.anomaly.decomposition_table import build_decomposition_table
from fuzzytx.anomaly.detection import DetectionOptions, detect_anomalies
from fuzzytx.anomaly.detection_result import DetectionResult
from fuzzytx.anomaly.freshness import build_check_window, mark_plan_rows, parse_max_age
from fuzzytx.anomaly.headline import warn_if_overdue
from fuzzytx.anomaly.report import build_seasonal_report
from fuzzytx.anomaly.tssf_decomposition import build_seasonal_panel, decompose_with_tssf, make_tssf_fitter
from fuzzytx.api.decorator import implement_command
from fuzzytx.core.partition import Basis
from fuzzytx.exceptions import UsageError
from fuzzytx.forecasting.exogenous.options import ExogenousOptions, TableSource
from fuzzytx.forecasting.local.fit import fit_local_forecaster
from fuzzytx.forecasting.papers.tssf import DEFAULT_MADMEAN_THRESHOLD, TssfOptions
from fuzzytx.forecasting.pipeline import ForecastMethod, ForecastOptions, fit_series_model
from fuzzytx.forecasting.preparation import (
    OptionalNumbers,
    SeriesColumnRoles,
    prepare_series,
    to_sorted_floats,
)
from fuzzytx.forecasting.reports.tables import compute_forecast_arrays
from fuzzytx.forecasting.step_model import CalendarUnit
from fuzzytx.forecasting.unused_inputs import warn_unused_inputs
from fuzzytx.messages import format_option
from fuzzytx.options.option import ColumnNames, NodeCounts, to_node_counts
from fuzzytx.options.series_commands import SEASONAL
from fuzzytx.result.result import Result
from fuzzytx.timeseries.indexed_rows import ResampleOptions


@implement_command(SEASONAL)
def seasonal(
    table: pd.DataFrame,
    target: ColumnNames = None,
    *,
    time: ColumnNames = None,
    by: ColumnNames = None,
    step: str | None = None,
    aggregate: str | None = None,
    timezone: str | None = None,
    wide: bool = False,
    known: ColumnNames = None,
    future: TableSource | None = None,
    holidays: str | None = None,
    events: TableSource | None = None,
    exclude: str | Sequence[str] | None = None,
    method: str = "auto",
    period: OptionalNumbers = None,
    season: CalendarUnit | None = None,
    threshold: float | None = None,
    trend_degree: int | None = None,
    nodes: NodeCounts = None,
    basis: Basis | None = None,
    degree: int | None = None,
    anomaly_z: float = 4.0,
    check_last: int | None = None,
    direction: Literal["up", "down", "both"] = "both",
    max_age: str | datetime.timedelta | None = None,
    fail_on_anomaly: bool = False,
    horizon: int | None = None,
    level: OptionalNumbers = None,
    min: float | None = None,
    max: float | None = None,
    jobs: int | None = None,
) -> Result:
    """Split each series into a trend, a season and a remainder that sum to it, and mark the anomalies.

    An option that starts with a method's name is for that method only. `future` and `events` take DataFrames too.

    Args:
        table: The rows of one series or many, such as `read_table` returns.
    """
    age_limit = None if max_age is None else parse_max_age(max_age)
    forecast_options = ForecastOptions.from_keywords(horizon, level, min, max)
    node_counts = to_node_counts(nodes) or []
    if method == "tssf" and (len(node_counts) > 1 or len(to_sorted_floats(period)) + bool(season) > 1):
        raise UsageError(
            f"{format_option('method', 'tssf')} takes one number in {format_option('nodes')}, "
            f"and one {format_option('period')} or {format_option('season')}."
        )
    use_covariates = method == "auto" and bool(horizon or known or holidays or events is not None)
    prepared = prepare_series(
        table,
        SeriesColumnRoles(target, time, by, wide),
        ResampleOptions(step, aggregate, timezone, bool(check_last)),
        period,
        ExogenousOptions(known, future, holidays, events, exclude, use_covariates),
        horizon or 0,
    )
    series = prepared.series
    planned_step_count = horizon if horizon and prepared.covariates.inputs else 0
    window = None
    if check_last:
        window = build_check_window(series, check_last, planned_step_count, mark_plan_rows(prepared, table))
    detection_options = DetectionOptions(anomaly_z, window, direction, age_limit)
    method_tables: dict[str, pd.DataFrame] = {}
    method_summary: dict[str, Any] = {}
    if method == "tssf":
        panel = build_seasonal_panel(prepared, season)
        threshold = DEFAULT_MADMEAN_THRESHOLD if threshold is None else threshold
        node_count = node_counts[0] if node_counts else None
        fitter = make_tssf_fitter(TssfOptions(threshold, trend_degree, basis or "cosine", degree or 0, node_count))
        fit = fit_series_model("seasonal", ForecastMethod(method, fitter, season), prepared, panel, forecast_options)
        decomposition, method_tables, method_summary = decompose_with_tssf(prepared, panel, fit, anomaly_z, season)
        detection = DetectionResult.from_decomposition(decomposition)
    else:
        detection = detect_anomalies(prepared, detection_options)
        # An anomaly must not distort the forecast either.
        masked_values = np.where(detection.decomposition.is_anomaly, np.nan, series.panel.values)
        panel = dataclasses.replace(series.panel, values=masked_values)
        fit = fit_series_model(
            "seasonal", ForecastMethod(method, fit_local_forecaster), prepared, panel, forecast_options
        )
        warn_unused_inputs(prepared, fit.model)
    forecasts = compute_forecast_arrays(series, fit, horizon) if horizon else None
    rows = build_decomposition_table(series, detection, detection_options)
    result = build_seasonal_report(prepared, fit, rows, detection_options, forecasts, (method_tables, method_summary))
    if check_last or max_age is not None or fail_on_anomaly:
        warn_if_overdue(prepared, age_limit)
    result.ok = not (fail_on_anomaly and result.summary["anomalies"])
    return result
