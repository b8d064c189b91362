"""The `auto` method: groups the series, selects the global or the local forecaster for each group, and calibrates it.

Each series has the group code `is_intermittent + 2·ends_early + 4·measure_index`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import IntArray
from fuzzytx.forecasting.extreme_values import mask_panel_write_offs
from fuzzytx.forecasting.forecaster import Fitter, Forecaster
from fuzzytx.forecasting.global_model.constants import SETTINGS
from fuzzytx.forecasting.global_model.effects.fit import EffectRegressionResult
from fuzzytx.forecasting.global_model.fit import (
    GlobalFitResult,
    assign_series_codes,
    fit_global_model,
    has_exogenous_inputs,
    should_try_global_model,
)
from fuzzytx.forecasting.global_model.global_forecaster import GlobalModel
from fuzzytx.forecasting.global_model.month_position import screen_month_position
from fuzzytx.forecasting.grouped_forecaster import GroupedForecaster
from fuzzytx.forecasting.intervals import IntervalCalibration, calibrate_asymmetric_intervals
from fuzzytx.forecasting.local.fit import MIN_VALUES_FOR_SLOPE, fit_local_forecaster
from fuzzytx.forecasting.local.seasonality import MIN_CYCLE_COUNT
from fuzzytx.forecasting.rolling_origin import (
    RollingOriginForecasts,
    concatenate_rolling_forecasts,
    forecast_from_origins,
)
from fuzzytx.forecasting.short_series import borrow_error_scales
from fuzzytx.timeseries.panel import Panel

FitterDistributor = Callable[[Fitter], Fitter]
"""Wraps a fitter so that it distributes its series among workers, or returns it unchanged."""
RegressionResults = Mapping[tuple[int, ...], EffectRegressionResult]
"""Effect regressions, by the indices of the series that each was fitted on."""

INTERMITTENT_ZERO_FRACTION = 0.3
"""A series with a higher fraction of zeros is intermittent. Closing on weekends (2/7) stays below it."""
_INTERMITTENCY_WINDOW = 60
"""Number of final steps on which that fraction is measured. Longer is more stable, and adapts later."""
_MIN_PEAK_INDEX = 1.5
"""A pooled seasonal index above this is a peak. Lower ones also result from a trend within the first year."""


class CalibratedForecaster(NamedTuple):
    """A fitted forecaster with its interval calibrations.

    Attributes:
        forecaster: The forecaster of all the series.
        rolling_forecasts: Its forecasts from past origins.
        calibrations: One calibration per group code.
        calibration_indices: The index into `calibrations` of each series. It is odd for an intermittent series.
        is_global: Whether any series uses the global model.
        regression_results: The effect regression of each group that has one, by the indices of the group's series.
    """

    forecaster: Forecaster
    rolling_forecasts: RollingOriginForecasts
    calibrations: tuple[IntervalCalibration, ...]
    calibration_indices: IntArray
    is_global: bool = False
    regression_results: RegressionResults = frozendict()


def flag_intermittent_series(panel: Panel) -> IntArray:
    """Return 1 for each intermittent series, whose errors have a different distribution, and 0 for the others."""
    values = panel.to_block(_INTERMITTENCY_WINDOW)
    zero_counts = (values == 0).sum(axis=0)
    observation_counts = (~np.isnan(values)).sum(axis=0)
    flags = np.asarray(zero_counts > INTERMITTENT_ZERO_FRACTION * observation_counts, np.int64)
    # A series with too few values for its own error scale must be in a group with series that it can borrow one from.
    is_short = panel.count_observations() < MIN_VALUES_FOR_SLOPE
    if len(np.unique(flags[~is_short])) == 1:
        flags[is_short] = flags[~is_short][0]
    return flags


def fit_series_groups(
    panel: Panel,
    periods: Sequence[float],
    horizon: int,
    distribute_fitter: FitterDistributor,
    fit_locally: Callable[[Panel], CalibratedForecaster],
    *,
    is_backtest: bool,
    measure_indices: IntArray,
) -> CalibratedForecaster:
    """Fit each group of series independently, so that no group affects the forecasts or intervals of another.

    Args:
        panel: The series, each with at least one observation.
        periods: The seasonal periods.
        horizon: The maximum number of steps to forecast.
        distribute_fitter: Wraps the fitter of the global model's per-series state.
        fit_locally: Fits and calibrates a group for which the global model is not selected.
        is_backtest: Whether to prevent temporal leakage between series that end at different times. The global model
            is then trained up to the median end, and the series that end earlier form groups that are fitted locally.
        measure_indices: The measure of each series, such as units or revenue. Each measure has separate groups.
    """
    if is_backtest and panel.calendar_offsets is not None:
        end_ticks = panel.ends + panel.calendar_offsets
    else:
        end_ticks = np.zeros(len(panel), int)
    steps_after_median_end = end_ticks - int(np.quantile(end_ticks, 0.5, method="lower"))
    group_codes = flag_intermittent_series(panel) + 2 * (steps_after_median_end < 0) + 4 * measure_indices
    unique_codes, group_indices = np.unique(group_codes, return_inverse=True)

    fits_by_code: dict[int, CalibratedForecaster] = {}
    rolling_forecasts = []
    regression_results = {}
    for code in unique_codes.tolist():
        series_indices = np.flatnonzero(group_codes == code)
        group_panel = panel.take(series_indices)
        ends_early = code % 4 >= 2
        fit = None
        if not ends_early:
            holdout_steps = steps_after_median_end[series_indices]
            fit = _fit_global_forecaster(group_panel, holdout_steps, periods, horizon, distribute_fitter)
        if fit is None:
            fit = fit_locally(group_panel)
        forecaster = borrow_error_scales(fit.forecaster, group_panel, fit.rolling_forecasts, fit.calibrations[code % 2])
        if len(series_indices) < np.count_nonzero(measure_indices == code // 4):
            # A report is about a whole measure, so it cannot continue the regression of a part, whose state is large.
            fit = fit._replace(regression_results={})
        fits_by_code[code] = fit._replace(forecaster=forecaster)
        for indices, result in fit.regression_results.items():
            regression_results[tuple(series_indices[list(indices)].tolist())] = result
        rolling_forecasts.append(fit.rolling_forecasts.map_series_indices(series_indices))

    fits = list(fits_by_code.values())
    if len(fits) == 1:
        return fits[0]
    # No series refers to the calibration of an absent code, so any placeholder will do.
    calibrations = tuple(fits_by_code.get(code, fits[0]).calibrations[code % 2] for code in range(unique_codes[-1] + 1))
    return CalibratedForecaster(
        forecaster=GroupedForecaster(tuple(fit.forecaster for fit in fits), group_indices),
        rolling_forecasts=concatenate_rolling_forecasts(rolling_forecasts),
        calibrations=calibrations,
        calibration_indices=group_codes,
        is_global=any(fit.is_global for fit in fits),
        regression_results=regression_results,
    )


def _fit_global_forecaster(
    panel: Panel, holdout_steps: IntArray, periods: Sequence[float], horizon: int, distribute_fitter: FitterDistributor
) -> CalibratedForecaster | None:
    """Train the global model without the last `holdout_steps` of each series, then fit each series' state with them.

    Returns None if the global model is not selected.
    """
    # The multiplicative effects are fitted before outliers are masked, and apply only to non-negative series.
    panel = assign_series_codes(mask_panel_write_offs(panel))
    training_panel = panel.drop_last(holdout_steps)
    if holdout_steps.any():
        nonempty_indices = np.flatnonzero(training_panel.count_observations())
    else:
        nonempty_indices = np.arange(len(panel))
    if not len(nonempty_indices):
        return None
    result = _select_global_model(training_panel.take(nonempty_indices), periods, horizon)
    if result is None:
        return None
    calibration = calibrate_asymmetric_intervals(
        result.standardized_errors, result.calibration_forecasts, result.error_steps
    )
    return CalibratedForecaster(
        forecaster=distribute_fitter(result.model.fit_forecaster)(panel, periods),
        rolling_forecasts=result.rolling_forecasts.map_series_indices(nonempty_indices),
        calibrations=(calibration,) * 2,
        calibration_indices=flag_intermittent_series(panel),
        is_global=True,
        regression_results={tuple(nonempty_indices.tolist()): result.regression_result},
    )


def _select_global_model(panel: Panel, periods: Sequence[float], horizon: int) -> GlobalFitResult | None:
    """Return the fitted global model if it has inputs that the local forecaster lacks or outperforms it, else None."""
    if not should_try_global_model(panel, periods, horizon):
        return None
    panel, has_month_effect = screen_month_position(panel, periods)
    result = fit_global_model(panel, periods, horizon)
    if result is None:
        return None
    if has_exogenous_inputs(panel) or _has_first_seasonal_peak(result.model, panel):
        return result
    # The local forecaster has no monthly pattern, nor the seasonality of a short series. Then it is enough that the
    # global model is not clearly worse.
    has_short_series = panel.lengths.min() < MIN_CYCLE_COUNT * max(periods, default=np.inf)
    global_error, local_error = _compare_with_local(result.rolling_forecasts, panel, periods)
    if has_month_effect or has_short_series:
        return result if global_error <= local_error / SETTINGS.max_error_ratio else None
    return result if global_error < SETTINGS.max_error_ratio * local_error else None


def _has_first_seasonal_peak(model: GlobalModel, panel: Panel) -> bool:
    """Whether the series share a yearly peak that most are too short to fit locally.

    The holdout cannot validate such a peak: it is either before the holdout, or absent from the training data.
    """
    is_short = np.median(panel.lengths) < MIN_CYCLE_COUNT * int(model.seasonal_periods.steps_per_year)
    return bool(is_short and model.pooled_effects.seasonal_indices.max() > _MIN_PEAK_INDEX)


def _compare_with_local(
    global_forecasts: RollingOriginForecasts, panel: Panel, periods: Sequence[float]
) -> tuple[float, float]:
    """Return the total scaled absolute error of `global_forecasts`, and that of local forecasts from their origins."""
    local_forecasts = forecast_from_origins(
        fit_local_forecaster,
        panel.take_last(SETTINGS.max_history_length),
        periods,
        global_forecasts.series_indices,
        global_forecasts.origin_offsets,
        len(global_forecasts.actual),
    )
    mase_scale = np.where(global_forecasts.mase_scale > 0, global_forecasts.mase_scale, np.nan)
    global_error, local_error = (
        np.nansum(np.abs(forecast - global_forecasts.actual) / mase_scale)
        for forecast in (global_forecasts.forecast, local_forecasts.forecast)
    )
    return float(global_error), float(local_error)
