"""Prediction intervals calibrated on rolling-origin errors.

A forecaster estimates the scale of each error. Rolling-origin forecasts show by what factor that estimate is too small
at each horizon, and how heavy the tails are. One series has too few errors for either, so the errors are divided by
their error scales and pooled across series.
"""

import itertools
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.constants import SETTINGS
from fuzzytx.forecasting.rolling_origin import RollingOriginForecasts

_COVERAGES = np.array([0.5, 0.8, 0.9, 0.95, 0.99, 0.999])
"""The coverages at which quantiles are stored. Other levels are interpolated on the normal z-score."""
_NORMAL_Z_SCORES = np.array([NormalDist().inv_cdf((1 + coverage) / 2) for coverage in _COVERAGES])
_REFERENCE_COVERAGE = 0.8
"""The coverage at which factors are estimated, and at which `_PRIOR_QUANTILES` is 1."""
_PRIOR_QUANTILES = np.array([0.498, 1.0, 1.35, 1.7, 2.575, 4.139])
"""Student's t with 6 degrees of freedom, because forecast errors have heavier tails than the normal distribution."""
_MAX_FACTOR_RATIO = 3
"""Maximum ratio between a factor or quantile and its reference, so that neither a noisy one nor a prior dominates."""
_BAND_RATIO = 1.6
"""Growth of successive bands of horizons. Wider bands have more errors and less resolution."""
_BAND_EDGE_COUNT = 26
"""Enough band edges for horizons of over 100,000 steps."""
_MAX_EFFECTIVE_ERRORS_PER_ORIGIN = 5
"""The errors of one origin are correlated, so they count as at most this many independent ones."""

# Asymmetric calibration
_PRIOR_FACTOR = 1.05
"""Future errors over out-of-fold ones. Interleaved folds train on the dates around each row, and are optimistic."""
_PRIOR_LOG_FACTOR_VARIANCE = 0.04
"""Variance of the log of that factor between panels. What the rolling origins leave of it widens the tails."""
_FINAL_ERROR_RATIO = 0.9
"""The final model averages the folds and has the whole history, so its errors are below the holdout model's."""
_PRIOR_DATE_COUNT = 15
"""Number of dates at which the factor of very many series is shrunk halfway to the prior."""
_PRIOR_VALUE_COUNT = 10
"""Number of values at which the factor would be shrunk halfway if the series shared no shocks."""
_LOG_QUANTILE_VARIANCE = 3
"""Variance of the log of the reference quantile, times the number of errors. Several errors share one value."""
_MIN_OUT_OF_FOLD_COUNT = 20
"""With fewer errors, the quantiles are mostly the prior's, and their variance grows no further."""
_GROWTH_AMPLIFICATION = 1.5
"""Interleaved folds train on the dates around each validation row, so their errors understate the residual growth."""
_PRIOR_GROWTH_ORIGIN_COUNT = 300
"""Number of origins at which their residual growth has the same weight as that of the out-of-fold errors."""
_MAX_GROWTH_POWER = 0.3
"""Bound on the residual growth, as a power of the horizon. The error scale already has most of the growth."""
_FALLBACK_REFERENCE_QUANTILE = 2.0
"""The 80% quantile, in error scales, if the out-of-fold errors give none. Higher is more conservative."""
_MAX_QUANTILE_RATIO = 10
"""Cap on an empirical quantile, as a multiple of the prior. Lower would truncate tails that are really heavy."""
_PRIOR_TAIL_COUNT = 5
"""Number of errors beyond a one-sided quantile at which it has the same weight as the prior."""

# Symmetric calibration
_POOLED_FACTOR_WEIGHT = 20
"""Number of independent origins at which a band's own quantile has the same weight as that of all the horizons."""
_LARGE_FACTOR = 1.35
"""The excess of a factor over this is mostly caused by the shorter training windows of the rolling origins."""
_LARGE_FACTOR_SHRINKAGE = 0.7
"""Fraction of the log of that excess that is removed. At 1, every factor is capped at `_LARGE_FACTOR`."""
_PRIOR_TWO_SIDED_TAIL_COUNT = 20
"""Number of errors beyond a two-sided quantile at which it has the same weight as the prior."""
_PRIOR_UPPER_TAIL_VALUE_COUNT = 50
"""Number of values, a tenth of them in the upper tail, at which the log of its widening is shrunk halfway to 0."""


@dataclass(frozen=True, eq=False)
class IntervalCalibration:
    """Converts an error scale to a half-width: error_scale × factor(horizon) × quantile(level).

    Attributes:
        steps: The horizons at which `factors` are estimated. Others are interpolated on a log axis.
        factors: The multiplier of the error scale at each of `steps`.
        quantiles: The standardized half-width at each of `_COVERAGES`. In a symmetric calibration it is 1 at 80%.
        lower_quantiles: `quantiles` for the side below the forecast, or None if the intervals are symmetric.
    """

    steps: FloatArray
    factors: FloatArray
    quantiles: FloatArray
    lower_quantiles: FloatArray | None = None

    def compute_half_widths(
        self, error_scale: FloatArray, steps: IntArray, level: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper half-widths at the horizons `steps`, for a coverage of `level` percent."""
        z_score = NormalDist().inv_cdf(0.5 + level / 200)
        factors = np.interp(np.log(steps), np.log(self.steps), self.factors)
        # Beyond the highest stored coverage, the width grows in proportion to the z-score.
        scale = error_scale * factors * max(1, z_score / _NORMAL_Z_SCORES[-1])
        lower_quantiles = self.quantiles if self.lower_quantiles is None else self.lower_quantiles
        lower, upper = (
            scale * np.interp(z_score, [0, *_NORMAL_Z_SCORES], [0, *quantiles])
            for quantiles in (lower_quantiles, self.quantiles)
        )
        return lower, upper


def calibrate_asymmetric_intervals(
    out_of_fold_errors: FloatArray, rolling_forecasts: RollingOriginForecasts, out_of_fold_steps: IntArray | int = 1
) -> IntervalCalibration:
    """Estimate the quantiles of each side separately, and a factor that is a power of the horizon.

    Args:
        out_of_fold_errors: Signed errors divided by their error scales. They are many, so they give the quantiles.
        rolling_forecasts: These are fewer, but are out-of-time and of the final forecast, so they give the factor.
        out_of_fold_steps: The horizon of each of `out_of_fold_errors`.
    """
    is_usable = ~np.isnan(rolling_forecasts.actual) & (rolling_forecasts.error_scale > 0)
    rolling_errors = (rolling_forecasts.actual - rolling_forecasts.forecast)[is_usable]
    rolling_errors = rolling_errors / rolling_forecasts.error_scale[is_usable]
    rolling_steps = np.nonzero(is_usable)[0] + 1
    has_error = ~np.isnan(out_of_fold_errors)
    errors = out_of_fold_errors[has_error]
    error_steps = np.broadcast_to(out_of_fold_steps, has_error.shape)[has_error]
    origin_count = int(is_usable.any(axis=0).sum())

    # Early stopping leaves part of the growth with the horizon out of the error scale.
    prior_power = _GROWTH_AMPLIFICATION * _estimate_growth_power(errors, error_steps)
    rolling_power = _estimate_growth_power(rolling_errors, rolling_steps)
    growth_power = np.average([prior_power, rolling_power], weights=[_PRIOR_GROWTH_ORIGIN_COUNT, origin_count])
    growth_power = np.clip(growth_power, -_MAX_GROWTH_POWER, _MAX_GROWTH_POWER)
    errors = errors / error_steps**growth_power
    rolling_errors = rolling_errors / rolling_steps**growth_power

    reference_quantile = np.quantile(np.abs(errors), _REFERENCE_COVERAGE) if len(errors) else 0.0
    rolling_factor = 1.0
    if reference_quantile and origin_count:
        rolling_factor = float(np.quantile(np.abs(rolling_errors), _REFERENCE_COVERAGE) / reference_quantile)
    factor, log_scale_variance = _estimate_factor(
        rolling_factor, *_count_independent_errors(rolling_forecasts, is_usable), len(errors)
    )

    tail_counts = len(errors) * (1 - _COVERAGES) / 2
    prior = _PRIOR_QUANTILES * (reference_quantile or _FALLBACK_REFERENCE_QUANTILE)

    # An uncertain scale has the quantiles of Student's t, which exceed z by this ratio, to first order.
    uncertainty_ratios = np.exp(log_scale_variance * (np.square(_NORMAL_Z_SCORES) + 1) / 2)

    def estimate_quantiles(sign: int) -> FloatArray:
        # The cap is needed because the first change of a constant series is an unbounded standardized error.
        empirical = np.quantile(sign * np.append(errors, 0), 0.5 + _COVERAGES / 2).clip(0, _MAX_QUANTILE_RATIO * prior)
        shrunk = (tail_counts * empirical + _PRIOR_TAIL_COUNT * prior) / (tail_counts + _PRIOR_TAIL_COUNT)
        return np.asarray(np.maximum.accumulate(shrunk) * uncertainty_ratios)

    steps = _compute_band_edges(int(error_steps.max(initial=1)))[1:].astype(float)
    return IntervalCalibration(steps, factor * steps**growth_power, estimate_quantiles(1), estimate_quantiles(-1))


def _count_independent_errors(rolling_forecasts: RollingOriginForecasts, is_usable: BoolArray) -> tuple[int, int]:
    """Return the number of distinct dates, and of distinct values, that the usable rolling-origin errors rest on."""
    step_indices, origin_indices = np.nonzero(is_usable)
    offsets = rolling_forecasts.origin_offsets[origin_indices]
    series_keys = rolling_forecasts.series_indices[origin_indices] * (offsets.max(initial=0) + len(is_usable))
    date_count, value_count = (
        min(len(np.unique(origins - step_indices)), _MAX_EFFECTIVE_ERRORS_PER_ORIGIN * len(np.unique(origins)))
        for origins in (offsets, series_keys + offsets)
    )
    return date_count, value_count


def _estimate_factor(
    rolling_factor: float, date_count: int, value_count: int, out_of_fold_count: int
) -> tuple[float, float]:
    """Return the ratio of future to out-of-fold errors, and the variance of the log of the resulting error scale.

    `rolling_factor` is that ratio at the rolling origins. Its sampling variance has a part for the dates, whose shocks
    the series share, and a part for the values.
    """
    credibility = 1 / (1 + _PRIOR_DATE_COUNT / date_count + _PRIOR_VALUE_COUNT / value_count) if date_count else 0.0
    measured_factor = min(_FINAL_ERROR_RATIO * rolling_factor, _MAX_FACTOR_RATIO)
    factor = measured_factor**credibility * _PRIOR_FACTOR ** (1 - credibility)
    sampling_variance = _LOG_QUANTILE_VARIANCE / max(out_of_fold_count, _MIN_OUT_OF_FOLD_COUNT)
    return factor, (1 - credibility) * _PRIOR_LOG_FACTOR_VARIANCE + sampling_variance


def _compute_band_edges(horizon: int) -> IntArray:
    """Return the edges from 0 to `horizon` of geometrically growing bands. A band includes its upper edge."""
    first_steps = np.minimum(np.ceil(_BAND_RATIO ** np.arange(_BAND_EDGE_COUNT)), horizon + 1).astype(int)
    return np.asarray(np.unique(first_steps) - 1)


def _estimate_growth_power(errors: FloatArray, steps: IntArray) -> float:
    """Return the slope of the log of the reference quantile of `errors` on the log of `steps`; 0 if undetermined."""
    points = []
    for start, stop in itertools.pairwise(_compute_band_edges(int(steps.max(initial=1)))):
        in_band = (start < steps) & (steps <= stop)
        if in_band.any() and (quantile := np.quantile(np.abs(errors[in_band]), _REFERENCE_COVERAGE)) > 0:
            points.append((np.log(steps[in_band]).mean(), np.log(quantile), in_band.sum()))
    if len(points) < 2:
        return 0.0
    log_steps, log_quantiles, counts = np.transpose(points)
    # `np.polyfit` squares the weights. The errors of one band are correlated, so their weight is sqrt(count).
    return float(np.polyfit(log_steps, log_quantiles, 1, w=counts**0.25)[0])


def calibrate_symmetric_intervals(rolling_forecasts: RollingOriginForecasts) -> IntervalCalibration:
    """Estimate a factor for each band of horizons, and common quantiles. With few origins, both stay near the prior."""
    is_usable = ~np.isnan(rolling_forecasts.actual) & (rolling_forecasts.error_scale > 0)
    error_scale = np.where(is_usable, rolling_forecasts.error_scale, 1)
    absolute_errors = np.abs(rolling_forecasts.actual - rolling_forecasts.forecast) / error_scale
    horizon, origin_count = absolute_errors.shape
    prior_factor = SETTINGS.prior_interval_factor
    pooled_factor = prior_factor
    if is_usable.any():
        pooled_factor = max(float(np.quantile(absolute_errors[is_usable], _REFERENCE_COVERAGE)), 1e-9)

    offsets = rolling_forecasts.origin_offsets
    band_centers = []
    factors = []
    normalized_errors = [np.empty(0)]
    for start, stop in itertools.pairwise(_compute_band_edges(horizon)):
        band_errors = absolute_errors[start:stop][is_usable[start:stop]]
        if not len(band_errors):
            continue
        # Overlapping forecasts of one series share their errors, so they count as one cluster.
        in_band = is_usable[start:stop].any(axis=0)
        cluster_ids = rolling_forecasts.series_indices[in_band] * (offsets.max() + 1) + offsets[in_band] // stop
        cluster_count = len(np.unique(cluster_ids))
        band_factor = (
            cluster_count * np.quantile(band_errors, _REFERENCE_COVERAGE) + _POOLED_FACTOR_WEIGHT * pooled_factor
        ) / (cluster_count + _POOLED_FACTOR_WEIGHT)
        shrinkage_target = min(prior_factor, _MAX_FACTOR_RATIO * band_factor)
        factor = band_factor + (shrinkage_target - band_factor) / (1 + cluster_count / SETTINGS.prior_origin_count)
        # A past origin has less history than the real forecast, which overstates the error most where it is large.
        # That concerns the slope, so it does not apply to the first step.
        factors.append(factor * min(1, _LARGE_FACTOR / factor) ** (_LARGE_FACTOR_SHRINKAGE * (start / horizon) ** 0.5))
        band_centers.append(np.sqrt((start + 1) * stop))
        normalized_errors.append(band_errors / band_factor)

    quantiles = _estimate_symmetric_quantiles(np.concatenate(normalized_errors), origin_count)
    return IntervalCalibration(
        np.array(band_centers or [1.0]), np.array(factors or [prior_factor]), np.maximum.accumulate(quantiles)
    )


def calibrate_intermittent_intervals(rolling_forecasts: RollingOriginForecasts) -> IntervalCalibration:
    """Calibrate symmetric intervals, and widen their upper side until it has only its half of the misses.

    An intermittent series never falls below its lower bound of 0, so a symmetric interval has all its misses above.
    """
    calibration = calibrate_symmetric_intervals(rolling_forecasts)
    is_usable = ~np.isnan(rolling_forecasts.actual) & (rolling_forecasts.error_scale > 0)
    if not is_usable.any():
        return calibration
    _, half_widths = calibration.compute_half_widths(
        rolling_forecasts.error_scale[is_usable], np.nonzero(is_usable)[0] + 1, 100 * _REFERENCE_COVERAGE
    )
    errors = (rolling_forecasts.actual - rolling_forecasts.forecast)[is_usable] / half_widths
    _, value_count = _count_independent_errors(rolling_forecasts, is_usable)
    ratios = np.quantile(errors, 0.5 + _COVERAGES / 2) / calibration.quantiles
    ratios = ratios.clip(1, _MAX_FACTOR_RATIO) ** (value_count / (value_count + _PRIOR_UPPER_TAIL_VALUE_COUNT))
    upper_quantiles = np.maximum.accumulate(ratios * calibration.quantiles)
    return replace(calibration, quantiles=upper_quantiles, lower_quantiles=calibration.quantiles)


def _estimate_symmetric_quantiles(absolute_errors: FloatArray, origin_count: int) -> FloatArray:
    """Return the quantiles of `absolute_errors` at `_COVERAGES`, relative to that at 80% and shrunk to the prior."""
    reference_quantile = np.quantile(absolute_errors, _REFERENCE_COVERAGE) if len(absolute_errors) else 0.0
    if not reference_quantile > 0:
        return _PRIOR_QUANTILES
    tail_counts = np.minimum(len(absolute_errors), _MAX_EFFECTIVE_ERRORS_PER_ORIGIN * origin_count) * (1 - _COVERAGES)
    empirical = np.minimum(
        np.quantile(absolute_errors, _COVERAGES) / reference_quantile, _MAX_FACTOR_RATIO * _PRIOR_QUANTILES
    )
    weighted_sum = tail_counts * empirical + _PRIOR_TWO_SIDED_TAIL_COUNT * _PRIOR_QUANTILES
    return np.asarray(weighted_sum / (tail_counts + _PRIOR_TWO_SIDED_TAIL_COUNT))
