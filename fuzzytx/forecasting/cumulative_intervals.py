"""Prediction intervals of cumulative sums of forecasts.

The errors at different horizons are partly correlated. Summing the per-step bounds gives intervals that are far too
wide, and assuming independence gives intervals that are far too narrow.

With a correlation c between any two steps, the half-widths r combine to sqrt((1 - c)·Σr² + c·(Σr)²). Rolling-origin
forecasts give an estimate of c, and then a factor on each side that corrects what this model omits, such as a heavy
upper tail.
"""

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.forecasting.intervals import IntervalCalibration
from fuzzytx.forecasting.rolling_origin import RollingOriginForecasts

_PRIOR_CORRELATION = 0.4
"""The error correlation that is assumed without data. Higher widens the intervals at long horizons."""
_PRIOR_ORIGIN_COUNT = 6
"""Number of independent origins at which the measured correlation has the same weight as the prior."""
_PRIOR_EXCEEDANCE_COUNT = 3
"""Expected number of origins beyond a bound at which the log of a correction factor is shrunk halfway to 0."""
_MAX_STANDARDIZED_ERROR = 1000
"""Larger errors, in error scales, come from a degenerate scale and are excluded."""
_WINSORIZING_QUANTILE = 0.98
"""Errors are winsorized at this quantile, so that a few outliers do not determine the correlation."""
_BAND_RATIO = 3
"""A factor is estimated on the horizons in [k, 3k). Wider bands have more data and less resolution."""
_FACTOR_BOUNDS = (0.25, 4)
"""Bounds on a measured correction factor, which is a noisy tail quantile."""


def compute_cumulative_half_widths(
    rolling_forecasts: RollingOriginForecasts,
    calibration: IntervalCalibration,
    error_scale: FloatArray,
    steps: IntArray,
    level: float,
) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper half-widths of the intervals of cumulative forecasts.

    Args:
        rolling_forecasts: The past forecasts from which the correlation and the correction factors are estimated.
        calibration: Converts an error scale to the half-widths of a single step.
        error_scale: The error scale of each forecast, shape (step_count, series_count), as is each result.
        steps: The horizon of each forecast. It broadcasts with `error_scale`.
        level: The nominal coverage, in percent.
    """
    past_steps = np.arange(1, len(rolling_forecasts.actual) + 1)[:, None]
    past_errors = rolling_forecasts.actual - rolling_forecasts.forecast
    # A constant series has an error scale of 0, and no factor would have covered its first change.
    is_usable = rolling_forecasts.error_scale > np.abs(past_errors) / _MAX_STANDARDIZED_ERROR
    past_errors, past_scales = np.where(is_usable, [past_errors, rolling_forecasts.error_scale], 0)
    # Overlapping forecasts of one series share their errors, so they form one cluster.
    offsets = rolling_forecasts.origin_offsets
    cluster_ids = rolling_forecasts.series_indices * (offsets.max(initial=0) + 1) + offsets // len(past_steps)
    cluster_count = len(np.unique(cluster_ids[is_usable.any(axis=0)]))
    correlation = _estimate_error_correlation(past_errors, past_scales, cluster_count)

    half_widths = []
    for sign, past_widths, future_widths in zip(
        (-1, 1),
        calibration.compute_half_widths(past_scales, past_steps, level),
        calibration.compute_half_widths(error_scale, steps, level),
        strict=True,
    ):
        width_floor = np.abs(past_errors).cumsum(axis=0) / _MAX_STANDARDIZED_ERROR
        cumulative_widths = _accumulate_half_widths(past_widths, correlation) + width_floor + 1e-300
        error_ratios = sign * past_errors.cumsum(axis=0) / cumulative_widths
        band_centers, band_factors = _estimate_correction_factors(
            np.where(is_usable, error_ratios, np.nan), cluster_ids, 0.5 + level / 200
        )
        factors = np.interp(np.log(np.arange(1, len(error_scale) + 1)), np.log(band_centers), band_factors)
        half_widths.append(_accumulate_half_widths(future_widths, correlation) * factors[:, None])
    return half_widths[0], half_widths[1]


def _accumulate_half_widths(half_widths: FloatArray, correlation: float) -> FloatArray:
    """Return sqrt((1 - c)·Σr² + c·(Σr)²), with cumulative sums along the first axis."""
    independent_variance = np.square(half_widths).cumsum(axis=0)
    comonotonic_variance = np.square(half_widths.cumsum(axis=0))
    return np.asarray(np.sqrt(independent_variance + correlation * (comonotonic_variance - independent_variance)))


def _estimate_error_correlation(errors: FloatArray, error_scales: FloatArray, cluster_count: int) -> float:
    """Return the mean correlation of the errors at two horizons, shrunk to the prior if `cluster_count` is small."""
    z_scores = errors / np.where(error_scales, error_scales, 1)
    step_counts = np.count_nonzero(error_scales, axis=0)
    pair_count = (step_counts * (step_counts - 1)).sum()
    if not pair_count or not z_scores.any():
        return _PRIOR_CORRELATION
    limit = np.quantile(np.abs(z_scores[z_scores != 0]), _WINSORIZING_QUANTILE)
    z_scores = z_scores.clip(-limit, limit)
    sum_of_squares = np.square(z_scores).sum()
    covariance = (np.square(z_scores.sum(axis=0)).sum() - sum_of_squares) / pair_count
    correlation = covariance / (sum_of_squares / step_counts.sum())
    shrinkage = (_PRIOR_CORRELATION - correlation) * _PRIOR_ORIGIN_COUNT / (_PRIOR_ORIGIN_COUNT + cluster_count)
    return float(np.clip(correlation + shrinkage, 0, 1))


def _estimate_correction_factors(
    error_ratios: FloatArray, cluster_ids: IntArray, probability: float
) -> tuple[list[float], list[float]]:
    """Return the center of each band of horizons, and the shrunk `probability` quantile of `error_ratios` in it.

    `error_ratios` has shape (horizon, origin_count). The factor at step 1 is 1, so that it keeps its per-step interval.
    """
    band_centers = [1.0]
    factors = [1.0]
    first_step = 2
    while first_step <= len(error_ratios):
        band = error_ratios[first_step - 1 : _BAND_RATIO * first_step - 1]
        observed_mask = ~np.isnan(band)
        if observed_mask.any():
            exceedance_count = len(np.unique(cluster_ids[observed_mask.any(axis=0)])) * (1 - probability)
            quantile = np.clip(np.quantile(band[observed_mask], probability), *_FACTOR_BOUNDS)
            band_centers.append(first_step + float(np.nonzero(observed_mask)[0].mean()))
            factors.append(float(quantile ** (exceedance_count / (exceedance_count + _PRIOR_EXCEEDANCE_COUNT))))
        first_step *= _BAND_RATIO
    return band_centers, factors
