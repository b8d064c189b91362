"""Selects the blend weight of the global model's two forecasts by rolling-origin validation.

The blend is `local + weight · (direct - local)`. The weight is a robust least-squares estimate, shrunk toward 0.5.
"""

from collections.abc import Sequence

import numpy as np

from fuzzytx.core.arrays import FloatArray
from fuzzytx.forecasting.global_model.constants import SETTINGS
from fuzzytx.forecasting.global_model.global_forecaster import GlobalModel
from fuzzytx.forecasting.local.fit import MIN_VALUES_FOR_SLOPE, compute_history_length
from fuzzytx.forecasting.rolling_origin import RollingOriginForecasts, build_training_windows, select_holdout_origins
from fuzzytx.timeseries.panel import Panel

_ORIGIN_COUNT_BOUNDS = (12, 600)
"""Bounds on the origin budget. Fewer origins give a noisy weight; more cost time for little precision."""
_MIN_RELATIVE_SCALE = 1e-6
"""Floor on the MASE scale, relative to the magnitude, so that a constant training window does not divide by zero."""
_MIN_ORIGINS_FOR_STANDARD_ERROR = 4
"""With fewer origins, their agreement may be coincidence, and the standard error of the weight is ignored."""
_RAW_WEIGHT_BOUNDS = (-0.1, 1.1)
"""Bounds on the weight before shrinkage. They exceed [0, 1], so that the shrunk weight can still reach 0 or 1."""


def validate_blend(
    holdout_model: GlobalModel, panel: Panel, periods: Sequence[float], cutoff_tick: int, horizon: int
) -> tuple[float, RollingOriginForecasts]:
    """Forecast from origins after `cutoff_tick`, where the training data of `holdout_model` end.

    Returns:
        The weight of the direct forecast, and the blended forecasts. Each origin is blended with the weight that is
        estimated from the other origins, so that its error is out-of-sample.
    """
    assert panel.calendar_offsets is not None
    end_ticks = panel.ends - 1 + panel.calendar_offsets
    max_offsets = np.minimum(end_ticks - cutoff_tick, panel.lengths - MIN_VALUES_FOR_SLOPE)
    history_length = compute_history_length(holdout_model.select_local_periods(periods))
    mean_length = np.minimum(panel.lengths, history_length).mean()
    origin_budget = int(np.clip(SETTINGS.rolling_origin_value_budget / mean_length, *_ORIGIN_COUNT_BOUNDS))
    series_indices, origin_offsets = select_holdout_origins(max_offsets, horizon, origin_budget)
    windows, rolling_forecasts, future = build_training_windows(
        panel, periods, series_indices, origin_offsets, min(horizon, int(origin_offsets.max(initial=1)))
    )
    if not len(windows):
        return holdout_model.direct_weight, rolling_forecasts

    steps = np.arange(1, len(rolling_forecasts.actual) + 1)[:, None]
    windows = windows.take_last(max(history_length, holdout_model.seasonal_periods.lookback_length))
    forecaster = holdout_model.fit_forecaster(windows, periods)
    local, direct, error_scale = forecaster.predict_members(np.arange(len(windows)), steps, future)
    max_weight = min(1.0, float(panel.lengths.sum()) / horizon / SETTINGS.min_history_horizons)
    weight, leave_one_out_weights = _estimate_blend_weights(local, direct, rolling_forecasts, max_weight)
    forecast = local + leave_one_out_weights * (direct - local)
    return weight, rolling_forecasts._replace(forecast=forecast, error_scale=error_scale)


def _estimate_blend_weights(
    local: FloatArray, direct: FloatArray, rolling_forecasts: RollingOriginForecasts, max_weight: float
) -> tuple[float, FloatArray]:
    """Return the weight of `direct` from all the origins, and the leave-one-out weight of each origin.

    `local` and `direct` have shape (horizon, origin_count). The weights are scaled to [0, `max_weight`].
    """
    actual = rolling_forecasts.actual
    origin_count = actual.shape[1]
    magnitudes = np.nan_to_num(np.abs([local, direct, actual])).max(axis=(0, 1))
    scale = np.fmax(rolling_forecasts.mase_scale, _MIN_RELATIVE_SCALE * magnitudes + 1e-300)
    # Adding 0 · actual propagates NaN, so that a step without an observation contributes to neither array.
    local_errors, differences = np.nan_to_num([(actual - local) / scale, (direct - local) / scale + 0 * actual])
    # Each origin is divided by the norm of its error under an even blend, so that one outlier cannot dominate.
    error_norms = np.sqrt(np.square(local_errors - differences / 2).sum(axis=0)) + 1e-9
    numerators = (local_errors * differences).sum(axis=0) / error_norms
    denominators = np.square(differences).sum(axis=0) / error_norms
    numerator = numerators.sum()
    denominator = denominators.sum()

    # With few origins the weight stays near 0.5, unless they agree closely.
    residuals = numerators - numerator / (denominator + 1e-9) * denominators
    weight_variance = np.square(residuals).sum() / (denominator + 1e-9) ** 2
    credibility = origin_count / (origin_count + SETTINGS.prior_origin_count)
    if origin_count >= _MIN_ORIGINS_FOR_STANDARD_ERROR:
        credibility = max(credibility, 1 / (1 + weight_variance / SETTINGS.blend_weight_standard_error**2))

    def compute_weight(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
        raw_weight = np.clip((numerator + 1e-9) / (denominator + 2e-9), *_RAW_WEIGHT_BOUNDS)
        return np.asarray(max_weight * np.clip(0.5 + credibility * (raw_weight - 0.5), 0, 1))

    leave_one_out_weights = compute_weight(numerator - numerators, denominator - denominators)
    return float(compute_weight(numerator, denominator)), leave_one_out_weights
