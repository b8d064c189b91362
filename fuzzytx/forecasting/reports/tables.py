"""The `forecast` table, and the key, time and status columns that the tables of series share."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.forecasting.contributions import compute_contributions
from fuzzytx.forecasting.cumulative_intervals import compute_cumulative_half_widths
from fuzzytx.forecasting.local.fit import MIN_VALUES_FOR_SLOPE
from fuzzytx.forecasting.local.seasonality import MIN_CYCLE_COUNT
from fuzzytx.forecasting.pipeline import SeriesFitResult
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.series_model import SeriesModel
from fuzzytx.io import names
from fuzzytx.io.frames import TEXT_DTYPE, append_columns
from fuzzytx.io.parsing.scalars import to_json_value
from fuzzytx.messages import format_count, format_list
from fuzzytx.timeseries.closed_periods import OPEN
from fuzzytx.timeseries.regular_series import RegularSeries

# Enough series to recognize the problem, in a warning of one line.
_MAX_LISTED_SERIES = 5
# Bounds the temporary arrays, which are several times the size of the output. Fewer would leave threads idle.
_BATCH_FORECASTS = 250_000


class ForecastArrays(NamedTuple):
    """The forecasts of a set of series. Every array has shape (series, horizon).

    Attributes:
        times: The encoded times.
        is_first_occurrence: Marks the first occurrence of an hour that daylight saving time repeats; None if it does
            not apply.
        steps: The steps after each series' last value.
        columns: `forecast`, the interval bounds and any contributions, by output column name.
    """

    times: Array
    is_first_occurrence: BoolArray | None
    steps: IntArray
    columns: dict[str, FloatArray]

    def build_key_time_table(self, series: RegularSeries) -> pd.DataFrame:
        """Return the keys and the time of each forecast, ordered by series and then by time."""
        series_indices = np.arange(len(self.times)).repeat(self.times.shape[1])
        is_first_occurrence = None if self.is_first_occurrence is None else self.is_first_occurrence.ravel()
        return build_key_time_table(series, series_indices, self.times.ravel(), is_first_occurrence)


def compute_forecast_arrays(
    series: RegularSeries, fit_result: SeriesFitResult, horizon: int, explain: bool = False, cumulative: bool = False
) -> ForecastArrays:
    """Forecast every series. `explain` adds the contributions, and `cumulative` makes every column a running total."""
    model = fit_result.model
    all_indices = np.arange(len(series.keys))
    times, is_first_occurrence, steps = series.compute_forecast_times(all_indices, horizon)
    columns: dict[str, FloatArray] = defaultdict(lambda: np.empty(steps.shape))
    for batch in parallel.split_into_slices(len(steps), math.ceil(_BATCH_FORECASTS / horizon)):
        series_indices = all_indices[batch, None]
        batch_columns = model.forecast_with_intervals(series_indices, steps[batch])
        if explain:
            batch_columns |= compute_contributions(model, series_indices, steps[batch], batch_columns["forecast"])
        if cumulative:
            batch_columns = _accumulate_columns(fit_result, series_indices, steps[batch], batch_columns)
        for name, values in batch_columns.items():
            columns[name][batch] = values
    return ForecastArrays(times, is_first_occurrence, steps, dict(columns))


def _accumulate_columns(
    fit_result: SeriesFitResult, series_indices: IntArray, steps: IntArray, columns: dict[str, FloatArray]
) -> dict[str, FloatArray]:
    """Return the running totals of `columns`. Interval bounds are not additive, so they are calibrated anew.

    `series_indices` has shape (series, 1), and the other arrays (series, horizon).
    """
    model = fit_result.model
    holdout = fit_result.holdout_forecasts
    forecaster_indices = model.forecaster_indices[series_indices]
    is_open = model.get_closed_states(series_indices, steps) == OPEN
    cumulative_columns = {
        name: np.where(forecaster_indices >= 0, np.nancumsum(values, axis=1), np.nan)
        for name, values in columns.items()
    }
    totals = cumulative_columns["forecast"]
    error_scales = model.forecast_unreconciled(series_indices, steps)[1] * is_open
    step_bounds = model.compute_bounds(series_indices, steps)
    low, high = np.where(is_open, step_bounds, 0).cumsum(axis=2)
    for level in model.interval_levels:
        lower_widths, upper_widths = np.zeros((2, *steps.shape))
        for calibration_index, calibration in enumerate(model.calibrations):
            is_in_group = model.calibration_indices == calibration_index
            group_holdout = holdout.select_origins(is_in_group[holdout.series_indices])
            series_mask = is_in_group[series_indices[:, 0]]
            lower, upper = compute_cumulative_half_widths(
                group_holdout, calibration, error_scales[series_mask].T, steps[series_mask].T, level
            )
            lower_widths[series_mask] = lower.T
            upper_widths[series_mask] = upper.T
        cumulative_columns[f"lo_{level:g}"] = np.minimum(np.maximum(totals - lower_widths, low), totals)
        cumulative_columns[f"hi_{level:g}"] = np.maximum(np.minimum(totals + upper_widths, high), totals)
    return cumulative_columns


def build_forecast_table(
    prepared: PreparedSeries, fit_result: SeriesFitResult, forecasts: ForecastArrays
) -> pd.DataFrame:
    """Return the `forecast` table, with one row per series and step, and warn about any status other than "ok"."""
    model = fit_result.model
    series_count, horizon = forecasts.steps.shape
    series_indices = np.arange(series_count)
    columns: dict[str, Any] = {name: values.ravel() for name, values in forecasts.columns.items()}
    for name, labels in _build_status_columns(prepared, fit_result).items():
        columns[name] = pd.array(labels, TEXT_DTYPE).take(series_indices.repeat(horizon))
    is_closed = model.get_closed_states(series_indices[:, None], forecasts.steps).ravel() != OPEN
    if is_closed.any():
        columns["status"][is_closed] = "closed"
        outcome = "are zero" if model.closed_periods.is_summed else "have no forecast"
        times = "hours, weekdays or holidays" if model.closed_periods.holiday_days.size else "hours or weekdays"
        log_warning(
            f"{format_count(int(is_closed.sum()), 'step')} ahead {outcome}, at {times} that are nearly always closed."
        )
    _log_sum_adjustments(prepared, model, forecasts)
    return append_columns(forecasts.build_key_time_table(prepared.series), columns)


def _log_sum_adjustments(prepared: PreparedSeries, model: SeriesModel, forecasts: ForecastArrays) -> None:
    """Say which forecasts include a booked amount, and which follow the number of working days."""
    frequency = model.frequency
    if model.partial_step is not None:
        is_partial = model.partial_step.flag_steps(np.arange(len(forecasts.steps))[:, None], forecasts.steps)
        if is_partial.any():
            log_warning(
                f"the forecast of the {frequency.name} from {frequency.format_time(forecasts.times[is_partial][0])} "
                "is the sum of its rows so far, plus a forecast of the rest."
            )
    if model.exposure is not None and (follows_weekdays := (model.exposure.day_weights != 1).any(axis=1)).any():
        log_warning(
            f"the forecasts follow the weekdays and working days in each {frequency.name} for "
            f"{format_series_list(prepared, np.flatnonzero(follows_weekdays))}."
        )


def build_key_time_table(
    series: RegularSeries, series_indices: IntArray, times: Array, is_first_occurrence: BoolArray | None = None
) -> pd.DataFrame:
    """Return the key columns and the time column for parallel `series_indices` and encoded `times`.

    `is_first_occurrence` marks the first occurrence of an hour that daylight saving time repeats.
    """
    time_name = names.prefix_conflicting_names([series.time_name], list(series.keys.columns))[0]
    keys = {name: column.array.take(series_indices) for name, column in series.keys.items()}
    return pd.DataFrame({**keys, time_name: series.frequency.to_display_times(times, is_first_occurrence)})


def _build_status_columns(prepared: PreparedSeries, fit_result: SeriesFitResult) -> dict[str, Array]:
    """Return each series' `method` and `status`, and warn about the series whose status is not "ok"."""
    model = fit_result.model
    series = prepared.series
    series_forecasters = model.forecaster.series_forecasters
    uses_fallback = np.zeros(len(series.panel), bool)
    if series_forecasters:
        uses_fallback = np.array([forecaster is None for forecaster in series_forecasters])[model.forecaster_indices]
    is_empty = model.observation_counts == 0
    is_too_short = model.observation_counts < MIN_VALUES_FOR_SLOPE
    min_seasonal_length = MIN_CYCLE_COUNT * int(min(fit_result.significant_periods, default=0))
    # A series gets the first status that applies.
    mask_by_status = {
        "no values": is_empty,
        f"too short: under {MIN_VALUES_FOR_SLOPE} values": is_too_short,
        f"too short for {model.method}": uses_fallback,
        "times off the steps": series.is_irregular,
        "mostly gaps": series.missing_counts > model.observation_counts,
        "too short for a season": series.panel.lengths < min_seasonal_length,
    }
    statuses = np.select(list(mask_by_status.values()), list(mask_by_status), "ok").astype(object)
    ends_early = (series.compute_origins() > series.last_active_times) & ~is_empty
    mask_by_warning = {status: statuses == status for status in mask_by_status}
    mask_by_warning["stopped before most others"] = ends_early
    for warning, mask in mask_by_warning.items():
        if mask.any():
            log_warning(f"{warning}: {format_series_list(prepared, np.flatnonzero(mask))}; see the column `status`.")
    last_times = series.frequency.to_display_times(series.last_active_times[ends_early])
    statuses[ends_early] = [
        f"{status}; last value at {to_json_value(last_time)}".removeprefix("ok; ")
        for status, last_time in zip(statuses[ends_early], last_times, strict=True)
    ]
    methods = np.select([is_empty, is_too_short, uses_fallback], ["none", "level", "auto"], model.method)
    return {"method": methods.astype(object), "status": statuses}


def format_series_list(prepared: PreparedSeries, series_indices: IntArray) -> str:
    """Return the number of `series_indices` and the keys of the first few, as in "2 series ('A' / 1, 'B' / 2)"."""
    keys = prepared.series.keys
    if not len(keys.columns):
        return f"`{prepared.target}`"
    listed_keys = keys.iloc[series_indices[:_MAX_LISTED_SERIES]].itertuples(index=False)
    labels = [" / ".join(repr(to_json_value(value)) for value in key) for key in listed_keys]
    ellipsis = ", ..." if len(series_indices) > len(labels) else ""
    return f"{format_count(len(series_indices), 'series')} ({format_list(labels)}{ellipsis})"
