"""The quantiles of held-out errors as a function of the prediction."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray

QUANTILE_PROBABILITIES = (1 - np.cos(np.linspace(0, np.pi, 81))) / 2
"""The probabilities of the stored quantiles. They are denser in the tails, where the quantile function is steepest."""

# An unbounded tail has no quantile at 0 or 1, so the outermost stored ones are taken at this tail probability.
_MIN_TAIL_PROBABILITY = 1e-6
# More groups follow the error distribution along the predictions more closely, but have noisier quantiles.
_MIN_GROUP_ROWS = 150
_MAX_GROUP_COUNT = 10
# The quantiles of the predictions at which the trend of the error scale is stored. It is constant beyond them.
_TREND_PROBABILITIES = np.linspace(0.02, 0.98, 13)
# The prior standard deviation of the change in log(error scale) over one standard deviation of the predictions.
_SLOPE_PRIOR_STD = 0.4
# The Fisher scoring steps for that slope, which has converged to far within its standard error by then.
_TREND_ITERATIONS = 8


class ErrorQuantiles(NamedTuple):
    """The error distribution at increasing predictions. The attributes are those of `IntervalModel`."""

    prediction_knots: FloatArray
    error_quantiles: FloatArray
    zero_fractions: FloatArray


def fit_error_quantiles(
    y: FloatArray, predictions: FloatArray, errors: FloatArray, effective_fraction: float, fit_trend: bool
) -> ErrorQuantiles:
    """Estimate the quantiles of `errors` within groups of rows with similar `predictions`.

    Args:
        y: The target values, shape (rows,).
        predictions: Their out-of-fold predictions.
        errors: Their errors, divided by any error scale.
        effective_fraction: The effective sample size divided by the row count; below 1 if rows are repeated.
        fit_trend: Whether to fit a trend of the error scale along the predictions, which needs far fewer rows than
            several groups do.
    """
    safe_scale = metrics.compute_safe_scale(errors)
    errors = errors / safe_scale
    group_count = np.clip(int(effective_fraction * len(y)) // _MIN_GROUP_ROWS, 1, _MAX_GROUP_COUNT)
    groups = np.array_split(np.argsort(predictions, kind="stable"), group_count)
    group_knots = np.array([predictions[rows[len(rows) // 2]] for rows in groups])
    knots = group_knots
    knot_scales: FloatArray = np.ones(len(knots))
    if fit_trend:
        knots = np.union1d(group_knots, metrics.compute_quantiles(predictions, _TREND_PROBABILITIES))
        knot_scales = _fit_scale_trend(predictions, errors, knots, effective_fraction)
        errors = errors / np.interp(predictions, knots, knot_scales)
    group_quantiles = np.array([estimate_quantiles(errors[rows], effective_fraction) for rows in groups])
    knot_quantiles = np.array([np.interp(knots, group_knots, column) for column in group_quantiles.T]).T
    is_nonnegative = y.min() >= 0
    zero_fractions = [np.mean(y[rows] == 0) if is_nonnegative else 0.0 for rows in groups]
    return ErrorQuantiles(
        knots, safe_scale * knot_scales[:, None] * knot_quantiles, np.interp(knots, group_knots, zero_fractions)
    )


def estimate_quantiles(values: FloatArray, effective_fraction: float = 1) -> FloatArray:
    """Return, for each of `QUANTILE_PROBABILITIES`, the bound that a new value is below with that probability.

    The k-th of n sorted values is the bound at k / (n + 1), however small n is. Beyond the first and the last, each
    tail continues as an exponential distribution, whose scale is the mean excess of the √n outermost values.
    For repeated `values`, n is their number times `effective_fraction`.
    """
    values = np.sort(values)
    effective_count = effective_fraction * len(values)
    positions = (effective_fraction * (np.arange(len(values)) + 0.5) + 0.5) / (effective_count + 1)
    tail_size = min(len(values) - 1, round(effective_count**0.5 / effective_fraction))
    lower_scale = (values[tail_size] - values[:tail_size]).sum() / max(1, tail_size)
    upper_scale = (values[len(values) - tail_size :] - values[-tail_size - 1]).sum() / max(1, tail_size)
    lower_distances = (-np.log((effective_count + 1) * QUANTILE_PROBABILITIES.clip(_MIN_TAIL_PROBABILITY))).clip(0)
    quantiles = np.interp(QUANTILE_PROBABILITIES, positions, values)
    return np.asarray(quantiles - lower_scale * lower_distances + upper_scale * lower_distances[::-1])


def _fit_scale_trend(
    predictions: FloatArray, errors: FloatArray, knots: FloatArray, effective_fraction: float
) -> FloatArray:
    """Return the relative error scale at `knots`, from a gamma regression on the normal score of the prediction."""
    sorted_predictions = np.sort(predictions)
    rank_sums = np.searchsorted(sorted_predictions, knots) + np.searchsorted(sorted_predictions, knots, side="right")
    ranks = np.clip(rank_sums / (2 * len(predictions)), *_TREND_PROBABILITIES[[0, -1]])
    knot_scores = np.array([NormalDist().inv_cdf(rank) for rank in ranks])
    scores = np.interp(predictions, knots, knot_scores)
    if not np.ptp(scores) or not errors.any():
        return np.ones(len(knots))
    scores -= scores.mean()
    # The square root limits the influence of a heavy tail, and halves the slope.
    root_errors = np.sqrt(np.abs(errors))
    slope = 0.0
    for _ in range(_TREND_ITERATIONS):
        ratios = root_errors / np.exp(slope * scores / 2)
        residuals = 2 * (ratios / ratios.mean() - 1)
        # A normal prior on the slope, so that a small sample does not fit a trend to noise.
        penalty = residuals.var() / effective_fraction / _SLOPE_PRIOR_STD**2
        slope += (scores @ residuals - penalty * slope) / (scores @ scores + penalty)
    return np.asarray(np.exp(slope * knot_scores))
