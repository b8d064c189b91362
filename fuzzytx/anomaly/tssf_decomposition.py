"""Decomposition by the paper's TSSF method: a polynomial trend, and an F-transform over time for each season.

Its baseline is the average seasonal variation: the same trend plus each season's mean.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from fuzzytx.anomaly.decomposition import SeriesDecomposition, decompose_panel, fit_noise_model
from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.forecasting.forecaster import Fitter
from fuzzytx.forecasting.papers.per_series import fit_per_series
from fuzzytx.forecasting.papers.tssf import TssfForecaster, TssfOptions, fit_tssf
from fuzzytx.forecasting.pipeline import SeriesFitResult
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.step_model import CalendarUnit, compute_calendar_seasons
from fuzzytx.io.frames import append_columns
from fuzzytx.messages import format_option
from fuzzytx.timeseries.panel import Panel


def build_seasonal_panel(prepared: PreparedSeries, calendar_unit: CalendarUnit | None) -> Panel:
    """Return the panel, with each step's calendar season if there is a `calendar_unit`. Otherwise require a period."""
    series = prepared.series
    if calendar_unit is None:
        if not prepared.select_periods(series.panel):
            raise FuzzytxError(
                "tssf requires seasons, but the series have no period with two complete cycles.",
                f"set {format_option('period')} or {format_option('season')}.",
            )
        return series.panel
    if series.frequency.unit == "number":
        raise UsageError(
            f"{format_option('season')} requires dates; got numeric time steps.",
            f"set {format_option('time')} to a column of dates, or use {format_option('period')}.",
        )
    seasons = compute_calendar_seasons(series.frequency, series.compute_all_times(), calendar_unit)
    # One more entry aligns the seasons with the sentinel at the end of `Panel.values`.
    return dataclasses.replace(series.panel, seasons=np.append(seasons, 0))


def make_tssf_fitter(options: TssfOptions) -> Fitter:
    """Return a fitter that fits TSSF to each series separately."""

    def fit_series(values: FloatArray, periods: Sequence[float], seasons: IntArray | None) -> TssfForecaster | None:
        return fit_tssf(values, round(periods[0]) if periods else 1, seasons, options)

    return functools.partial(fit_per_series, fit_series)


def decompose_with_tssf(
    prepared: PreparedSeries, panel: Panel, fit_result: SeriesFitResult, z_threshold: float, calendar_unit: str | None
) -> tuple[SeriesDecomposition, dict[str, pd.DataFrame], dict[str, Any]]:
    """Evaluate the fitted TSSF models on their training steps, and flag the anomalies.

    Args:
        prepared: The series and their keys.
        panel: The result of `build_seasonal_panel`.
        fit_result: The fit of `make_tssf_fitter` on `panel`.
        z_threshold: The minimum remainder of an anomaly, in robust standard deviations.
        calendar_unit: The calendar unit of the seasons, or None if they are positions in the period.

    Returns:
        The decomposition, the `seasons` table by its name, and the summary entries with the baseline's scores.
    """
    series_indices = np.flatnonzero(fit_result.model.forecaster_indices >= 0)
    optional_forecasters = cast("Sequence[TssfForecaster | None]", fit_result.model.forecaster.series_forecasters)
    forecasters = {
        k: forecaster
        for k, forecaster in zip(series_indices.tolist(), optional_forecasters, strict=True)
        if forecaster is not None
    }
    if not forecasters:
        raise FuzzytxError(
            "too few rows for tssf: it requires at least 2 per season.", f"omit {format_option('method', 'tssf')}."
        )
    # A series that is too short for TSSF falls back on the default method.
    short_series = panel.take(np.setdiff1d(series_indices, list(forecasters)))
    decomposition = decompose_panel(short_series, fit_result.candidate_periods, z_threshold)
    baseline = decomposition.trend + decomposition.seasonal
    for k, forecaster in forecasters.items():
        span = slice(panel.starts[k], panel.ends[k])
        step_offsets = np.arange(1 - panel.lengths[k], 1)
        seasons = None if panel.seasons is None else panel.seasons[span]
        decomposition.trend[span] = forecaster.evaluate_trend(step_offsets)
        decomposition.seasonal[span] = forecaster.evaluate_seasonality(step_offsets, seasons)
        season_means = forecaster.evaluate_seasonality(step_offsets, seasons, use_season_means=True)
        baseline[span] = decomposition.trend[span] + season_means
        predictions = (decomposition.trend[span] + decomposition.seasonal[span])[:, None]
        remainder = panel.values[span, None] - predictions
        noise = fit_noise_model(remainder, predictions, ~np.isnan(remainder))
        decomposition.is_anomaly[span] = noise.mark_outliers(remainder, predictions, z_threshold)[:, 0]

    season_table = _build_season_table(forecasters)
    is_observed = ~np.isnan(panel.values)
    summary: dict[str, Any] = {
        "baseline_madmean": metrics.madmean(panel.values[is_observed], baseline[is_observed]),
        "baseline_rmse": metrics.rmse(panel.values[is_observed], baseline[is_observed]),
        "period": season_table["season"].nunique() if calendar_unit else round(fit_result.candidate_periods[0]),
        "season": calendar_unit or "position",
    }
    columns = {str(name): column.array for name, column in season_table.items()}
    return decomposition, {"seasons": append_columns(prepared.series.keys.iloc[season_table.index], columns)}, summary


def _build_season_table(forecasters: Mapping[int, TssfForecaster]) -> pd.DataFrame:
    """Return the node count and errors of each season of each series, indexed by the series index."""
    rows = [
        {
            "series": k,
            "season": season.season_index + 1,
            "rows": season.row_count,
            "nodes": len(season.transform.mass),
            "madmean": season.madmean,
            "observed_madmean": season.observed_madmean,
            "average_variation": season.mean,
            "trend_degree": len(forecaster.trend_coefficients) - 1,
        }
        for k, forecaster in forecasters.items()
        for season in forecaster.seasons
    ]
    return pd.DataFrame(rows).set_index("series")
