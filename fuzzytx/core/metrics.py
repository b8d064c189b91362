"""Goodness-of-fit metrics.

Each metric takes the observed values `y` and then the fitted values `fit`, and returns NaN where it is undefined.
`weights`, where accepted, has one number per value, and makes every sum and mean a weighted one.
"""

import math

import numpy as np

from fuzzytx.core.arrays import FloatArray

# Between these magnitudes, squares are far from float64 underflow and overflow, so rescaling would only cost a copy.
_MIN_SAFE_MAGNITUDE = 1e-60
_MAX_SAFE_MAGNITUDE = 1e60


def determinacy(y: FloatArray, fit: FloatArray, weights: FloatArray | None = None) -> float:
    """Return the index of determinacy, Σ (fit - ȳ)² / Σ (y - ȳ)²: equation (15) of the survey.

    `y` holds the observed values, whose mean is ȳ, and `fit` the fitted values, in the same shape.
    """
    y, fit = _rescale_values(y, fit)
    mean = np.average(y, weights=weights)
    explained_sum = _sum_weighted(np.square(fit - mean), weights)
    total_sum = _sum_weighted(np.square(y - mean), weights)
    return divide_or_nan(explained_sum, total_sum)


def adjusted_determinacy(index: float, rows: int, inputs: int) -> float:
    """Return 1 - (1 - index)(rows - 1)/(rows - inputs - 1): equation (16) of the survey.

    Args:
        index: The `determinacy` of a fit.
        rows: The number of rows that were fitted.
        inputs: The number of input variables.
    """
    return 1 - (1 - index) * divide_or_nan(rows - 1, rows - inputs - 1)


def r2(y: FloatArray, fit: FloatArray, weights: FloatArray | None = None) -> float:
    """Return 1 - Σ (fit - y)² / Σ (y - ȳ)², for observed values `y` and fitted values `fit` of the same shape."""
    y, fit = _rescale_values(y, fit)
    residual_sum = _sum_weighted(np.square(fit - y), weights)
    total_sum = _sum_weighted(np.square(y - np.average(y, weights=weights)), weights)
    return 1 - divide_or_nan(residual_sum, total_sum)


def madmean(y: FloatArray, fit: FloatArray, weights: FloatArray | None = None) -> float:
    """Return Σ |fit - y| / Σ |y|, for observed values `y` and fitted values `fit` of the same shape."""
    return divide_or_nan(_sum_weighted(np.abs(fit - y), weights), _sum_weighted(np.abs(y), weights))


def rmse(y: FloatArray, fit: FloatArray, weights: FloatArray | None = None) -> float:
    """Return the root mean square of fit - y, for observed values `y` and fitted values `fit` of the same shape."""
    scale = compute_safe_scale(y)
    y, fit = _rescale_values(y, fit)
    total_weight = y.size if weights is None else weights.sum()
    return scale * math.sqrt(divide_or_nan(_sum_weighted(np.square(fit - y), weights), total_weight))


def mape(y: FloatArray, fit: FloatArray) -> float:
    """Return the mean of 100 |fit - y| / |y| over the nonzero values of `y`.

    `y` holds the observed values and `fit` the fitted values, in the same shape.
    """
    is_nonzero = y != 0
    return 100 * divide_or_nan(np.abs((fit - y)[is_nonzero] / y[is_nonzero]).sum(), int(is_nonzero.sum()))


def smape(y: FloatArray, fit: FloatArray) -> float:
    """Return the mean of 200 |fit - y| / (|fit| + |y|), where 0/0 counts as no error.

    `y` holds the observed values and `fit` the fitted values, in the same shape.
    """
    denominators = np.abs(fit) + np.abs(y)
    return 200 * divide_or_nan((np.abs(fit - y) / np.where(denominators == 0, 1, denominators)).sum(), y.size)


def compute_safe_scale(y: FloatArray) -> float:
    """Return a power of two such that (y / scale)² neither overflows nor underflows; 1 unless `y` is extreme."""
    magnitude = max(float(y.max(initial=0)), -float(y.min(initial=0)))
    if 0 < magnitude < math.inf and not _MIN_SAFE_MAGNITUDE < magnitude < _MAX_SAFE_MAGNITUDE:
        return 2.0 ** math.floor(math.log2(magnitude))
    return 1.0


def _sum_weighted(values: FloatArray, weights: FloatArray | None) -> float:
    return float((values if weights is None else values * weights).sum())


def _rescale_values(y: FloatArray, fit: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return `y` and `fit` divided by the safe scale of `y`."""
    scale = compute_safe_scale(y)
    return (y, fit) if scale == 1 else (y / scale, fit / scale)


def divide_or_nan(numerator: float | np.floating, denominator: float | np.floating) -> float:
    """Return `numerator / denominator`, or NaN unless `denominator` is positive."""
    return float(numerator / denominator) if denominator > 0 else math.nan


def compute_quantiles(values: FloatArray, probabilities: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Return, for each of `probabilities`, the smallest value at which the weighted empirical CDF reaches it."""
    return np.asarray(np.quantile(values, probabilities, weights=weights, method="inverted_cdf"))
