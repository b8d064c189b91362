"""The fitting pipeline of `forecast` and `seasonal`: select periods, fit a forecaster, and calibrate its intervals.

The prediction intervals are calibrated on rolling-origin forecasts, which also give the holdout scores.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fuzzytx import limits
from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray
from fuzzytx.exceptions import UsageError
from fuzzytx.forecasting import intervals, method_selection, rolling_origin
from fuzzytx.forecasting.constants import SETTINGS
from fuzzytx.forecasting.forecaster import Fitter
from fuzzytx.forecasting.future_covariates import NO_COVARIATES
from fuzzytx.forecasting.local.fit import compute_history_length, fit_local_forecaster
from fuzzytx.forecasting.preparation import OptionalNumbers, PreparedSeries, to_sorted_floats
from fuzzytx.forecasting.series_model import SeriesModel, format_keys
from fuzzytx.forecasting.step_model import CalendarUnit
from fuzzytx.forecasting.sums.exposure import StepExposure
from fuzzytx.forecasting.sums.exposure_selection import select_exposure
from fuzzytx.forecasting.sums.partial_step import fit_partial_step
from fuzzytx.forecasting.sums.step_splits import StepSplits, split_steps
from fuzzytx.messages import format_option
from fuzzytx.timeseries.closed_periods import OPEN
from fuzzytx.timeseries.panel import Panel
from fuzzytx.timeseries.regular_series import RegularSeries

DEFAULT_INTERVAL_LEVELS = (80.0, 95.0)

# The number of rolling-origin forecasts. More give steadier interval quantiles, and each costs one refit of a series.
_MIN_HOLDOUT_FORECASTS = 6
_MAX_HOLDOUT_FORECASTS = 2000
# Their budget in refitted steps: a base amount plus a multiple of the main fit, capped to bound the run time.
_BASE_REFIT_STEPS = 15_000
_REFIT_COST_RATIO = 3
_MAX_REFIT_STEPS = 150_000
# The papers' methods refit one series at a time, which is slow, so they get few rolling-origin forecasts.
_PAPER_METHOD_HOLDOUT_FORECASTS = 6
# A series with no more values than this cannot spare its first one, biased though it is.
_SHORT_SERIES_OBSERVATIONS = 14
# A period is reported if it is significant in this fraction of the series; less would report false positives.
_MIN_SEASONAL_SERIES_FRACTION = 0.1
# This many series estimate that fraction well enough, at a small part of the cost of the fit.
_MAX_SEASONALITY_TEST_SERIES = 500
# The interval, in percent, at which a calibrated error scale is converted to a standard deviation and back.
_REFERENCE_INTERVAL_LEVEL = 80


@dataclass(frozen=True)
class SeriesFitResult:
    """A fitted model and the by-products that reports need.

    Attributes:
        model: The fitted model.
        candidate_periods: The seasonal periods that were fitted, in steps.
        significant_periods: Those that are significant in enough series to be reported.
        holdout_forecasts: The rolling-origin forecasts on which the intervals were calibrated.
        panel: The values that were fitted, in the order of the forecaster's series.
        regression_results: The effect regressions of `panel`; none in a backtest, which reports no effects.
    """

    model: SeriesModel
    candidate_periods: list[float]
    significant_periods: list[float]
    holdout_forecasts: rolling_origin.RollingOriginForecasts
    panel: Panel
    regression_results: method_selection.RegressionResults


class ForecastMethod(NamedTuple):
    """A forecasting method.

    Attributes:
        name: The value of the `method` option.
        fitter: Fits a panel.
        season_unit: The calendar unit of the method's seasons, if it uses one.
        parallelize: Wraps a fitter so that it distributes the series among workers; by default, the identity.
    """

    name: str
    fitter: Fitter
    season_unit: CalendarUnit | None = None
    parallelize: method_selection.FitterDistributor = lambda fitter: fitter


class ForecastOptions(NamedTuple):
    """The requested forecast.

    Attributes:
        horizon: The number of steps to forecast.
        interval_levels: The coverage of each prediction interval, in percent, ascending.
        bounds: The minimum and maximum of forecasts and intervals.
    """

    horizon: int
    interval_levels: tuple[float, ...]
    bounds: tuple[float, float]

    @classmethod
    def from_keywords(
        cls, horizon: int | None, level: OptionalNumbers, low: float | None, high: float | None
    ) -> ForecastOptions:
        """Validate the public keywords and fill in their defaults. `low` and `high` are `min` and `max`."""
        limits.HORIZON.check(horizon or 0)
        interval_levels = tuple(to_sorted_floats(level) or DEFAULT_INTERVAL_LEVELS)
        bounds = -np.inf if low is None else float(low), np.inf if high is None else float(high)
        if not bounds[0] <= bounds[1]:
            raise UsageError(f"{format_option('min')} must not exceed {format_option('max')}; got {low} and {high}.")
        return cls(horizon or 1, interval_levels, bounds)


def fit_series_model(
    command: str,
    method: ForecastMethod,
    prepared: PreparedSeries,
    panel: Panel,
    options: ForecastOptions,
    is_backtest: bool = False,
) -> SeriesFitResult:
    """Fit a forecaster, and calibrate its prediction intervals on rolling-origin forecasts.

    Args:
        command: The name of the calling command, which the model records.
        method: The forecasting method.
        prepared: The series and their metadata.
        panel: The values to fit, with the same series as `prepared`.
        options: The horizon, interval levels and bounds.
        is_backtest: Whether to prevent temporal leakage: no series learns from another's values after its own end,
            and the rows of a partly covered last step are not used.
    """
    series = prepared.series
    observation_counts = panel.count_observations()
    has_values = observation_counts > 0
    fitted_series = np.flatnonzero(has_values)
    exposure = None
    if method.name == "auto":
        panel = _mask_uninformative_sums(series, panel)
        exposure = select_exposure(series, panel, prepared.holiday_days)
    observed_panel = panel
    if exposure is not None:
        exposures = _compute_panel_exposures(series, panel, exposure)
        panel = replace(panel, values=panel.values / exposures)
    panel = panel.take(fitted_series)
    periods = prepared.select_periods(panel)
    fit_independently = functools.partial(_fit_independently, method, prepared, periods, options.horizon)
    if method.name == "auto":
        calibrated = method_selection.fit_series_groups(
            panel,
            periods,
            options.horizon,
            method.parallelize,
            fit_independently,
            is_backtest=is_backtest,
            measure_indices=prepared.get_measure_codes()[has_values],
        )
    else:
        calibrated = fit_independently(panel)
    forecaster_indices = np.where(has_values, np.cumsum(has_values) - 1, -1)
    model = SeriesModel(
        command=command,
        method=method.name,
        target=prepared.target,
        summary={},
        parsing_metadata=series.parsing_metadata,
        key_columns=tuple(series.keys.columns),
        key_values=tuple(tuple(format_keys(column)) for _, column in series.keys.items()),
        time_name=series.time_name,
        time_columns=series.time_columns,
        frequency=series.frequency,
        last_times=series.last_times,
        anchor_days=series.anchor_days,
        observation_counts=observation_counts,
        forecaster_indices=forecaster_indices,
        forecaster=calibrated.forecaster,
        calibrations=calibrated.calibrations,
        calibration_indices=calibrated.calibration_indices[forecaster_indices],
        interval_levels=options.interval_levels,
        bounds=options.bounds,
        season_unit=method.season_unit,
        closed_periods=series.closed_periods,
        calendar=prepared.calendar if calibrated.is_global else None,
        covariates=prepared.covariates if calibrated.is_global else NO_COVARIATES,
        is_resampled=series.is_resampled,
        exposure=exposure,
    )
    if not is_backtest and (splits := split_steps(series, prepared.holiday_days)) is not None:
        model = _attach_partial_step(model, splits)
    significant_periods = _select_significant_periods(periods, model.forecaster.seasonal_z_scores)
    if periods and calibrated.is_global and not significant_periods:
        # The boosted calendar effects can absorb a whole pattern, such as that of the months, so test the raw values.
        sample = panel.take(np.arange(0, len(panel), 1 + len(panel) // _MAX_SEASONALITY_TEST_SERIES))
        significant_periods = _select_significant_periods(
            periods, fit_local_forecaster(sample, periods).seasonal_z_scores
        )
    holdout = calibrated.rolling_forecasts
    holdout = holdout._replace(series_indices=fitted_series[holdout.series_indices])
    if exposure is not None:
        holdout = rolling_origin.rescale_forecasts(holdout, observed_panel, periods, exposures)
    regression_results = {} if is_backtest else calibrated.regression_results
    return SeriesFitResult(model, periods, significant_periods, holdout, panel, regression_results)


def _select_significant_periods(periods: Sequence[float], z_scores: FloatArray) -> list[float]:
    """Return the `periods` that are significant in enough series. `z_scores` has shape (periods, series)."""
    fractions = (z_scores >= SETTINGS.min_seasonal_z_score).mean(axis=1)
    return [
        period
        for period, fraction in zip(periods, fractions, strict=False)
        if fraction >= _MIN_SEASONAL_SERIES_FRACTION
    ]


def _compute_panel_exposures(series: RegularSeries, panel: Panel, exposure: StepExposure) -> FloatArray:
    """Return the exposure of each of `panel.values`, with 1 outside the series."""
    exposures = np.ones(len(panel.values))
    series_indices = np.arange(len(panel)).repeat(panel.lengths)
    exposures[panel.get_all_indices()] = exposure.compute_exposures(series_indices, series.compute_all_times())
    return exposures


def _attach_partial_step(model: SeriesModel, splits: StepSplits) -> SeriesModel:
    """Return `model` with the forecast of the partly covered steps in `splits`."""
    series_indices = np.arange(len(splits.steps))
    steps = splits.steps.clip(1)
    forecasts, error_scales = np.nan_to_num(model.forecast_unreconciled(series_indices, steps))
    half_widths = model.compute_half_widths(series_indices, steps, np.ones(len(steps)), _REFERENCE_INTERVAL_LEVEL)
    unit_deviations = np.mean(half_widths, axis=0) / NormalDist().inv_cdf(0.5 + _REFERENCE_INTERVAL_LEVEL / 200)
    partial_step = fit_partial_step(splits, forecasts, error_scales * unit_deviations)
    error_scales = partial_step.error_scales / np.where(unit_deviations > 0, unit_deviations, 1)
    return replace(model, partial_step=replace(partial_step, error_scales=error_scales))


def _mask_uninformative_sums(series: RegularSeries, panel: Panel) -> Panel:
    """Set to NaN the sums that are determined by construction, and so carry no information about demand.

    A closed step is always zero. An intermittent series in an event log starts at its first event, so its first step
    is never zero.
    """
    closed_periods = series.closed_periods
    if not closed_periods.is_summed:
        return panel
    panel = replace(panel, values=panel.values.copy())
    if closed_periods.has_closed_steps:
        indices = panel.get_all_indices()
        series_indices = np.arange(len(panel)).repeat(panel.lengths)
        is_closed = closed_periods.get_states(series_indices, series.compute_all_times()) != OPEN
        panel.values[indices[is_closed & (panel.values[indices] == 0)]] = np.nan
    if series.is_resampled:
        is_intermittent = method_selection.flag_intermittent_series(panel) == 1
        is_long = panel.count_observations() > _SHORT_SERIES_OBSERVATIONS
        panel.values[panel.starts[is_intermittent & is_long]] = np.nan
    return panel


def _fit_independently(
    method: ForecastMethod, prepared: PreparedSeries, periods: Sequence[float], horizon: int, panel: Panel
) -> method_selection.CalibratedForecaster:
    """Fit each series separately, and calibrate the intervals of regular and of intermittent series."""
    fitter = method.parallelize(method.fitter)
    forecaster = fitter(panel, periods)
    forecast_count = (
        _PAPER_METHOD_HOLDOUT_FORECASTS if forecaster.series_forecasters else _compute_holdout_budget(panel, periods)
    )
    series_indices, origin_offsets = rolling_origin.select_recent_origins(panel, horizon, forecast_count)
    # Detect the periods again without the held-out values, which would otherwise leak into their own forecasts.
    if prepared.specified_periods is None and len(origin_offsets):
        periods = prepared.select_periods(panel.drop_last(int(origin_offsets.max())))
    holdout_horizon = min(horizon, int(origin_offsets.max(initial=1)))
    holdout = rolling_origin.forecast_from_origins(
        fitter, panel, periods, series_indices, origin_offsets, holdout_horizon
    )
    calibration_indices = method_selection.flag_intermittent_series(panel)
    is_intermittent = calibration_indices[holdout.series_indices] == 1
    calibrations = (
        intervals.calibrate_symmetric_intervals(holdout.select_origins(~is_intermittent)),
        intervals.calibrate_intermittent_intervals(holdout.select_origins(is_intermittent)),
    )
    return method_selection.CalibratedForecaster(forecaster, holdout, calibrations, calibration_indices)


def _compute_holdout_budget(panel: Panel, periods: Sequence[float]) -> int:
    """Return how many rolling-origin forecasts fit in the budget of refitted steps."""
    steps_per_fit = float(np.minimum(panel.lengths, compute_history_length(periods)).mean())
    step_budget = min(_MAX_REFIT_STEPS, _BASE_REFIT_STEPS + _REFIT_COST_RATIO * steps_per_fit * len(panel))
    return int(np.clip(step_budget / steps_per_fit, _MIN_HOLDOUT_FORECASTS, _MAX_HOLDOUT_FORECASTS))


def score_holdout_forecasts(
    holdout: rolling_origin.RollingOriginForecasts, bounds: tuple[float, float]
) -> dict[str, float]:
    """Return the MASE of the forecasts, clipped to `bounds`, and that of the seasonal naive baseline."""
    is_scored = ~np.isnan(holdout.actual) & (holdout.mase_scale > 0)
    scale = np.where(holdout.mase_scale > 0, holdout.mase_scale, 1)
    forecasts_by_metric = {"mase": holdout.forecast.clip(*bounds), "baseline_mase": holdout.naive_forecast}
    return {
        metric: metrics.divide_or_nan(
            (np.abs(forecasts - holdout.actual) / scale).sum(where=is_scored), int(is_scored.sum())
        )
        for metric, forecasts in forecasts_by_metric.items()
    }


def cast_integer_periods(periods: Sequence[float]) -> list[float]:
    """Return `periods` with the integral ones as int, so that reports show 7 and not 7.0."""
    return [int(period) if period % 1 == 0 else period for period in periods]
