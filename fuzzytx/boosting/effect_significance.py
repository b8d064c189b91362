"""The significance test of a fitted effect on rows that were held out from its fit.

It is a score test: does the effect correlate with the residuals of the model without it? Comparing the two models'
losses instead would halve the z-score of a true effect, since fitting it in the other folds adds noise.
"""

import math
from statistics import NormalDist

import numpy as np

from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.target import Target

# Each fold's rows train the other folds' effects, so under the null hypothesis the z-score's upper quantiles are larger
# than a standard normal's: by nothing for a linear effect, and by up to a quarter for a category with many levels.
_CROSS_VALIDATION_INFLATION = 1.1


def compute_z_threshold(significance_level: float, test_count: int) -> float:
    """Return the z-score that any of `test_count` null effects exceeds with probability `significance_level`."""
    return -_CROSS_VALIDATION_INFLATION * NormalDist().inv_cdf(significance_level / test_count)


def index_groups(groups: IntArray | None, row_indices: IntArray) -> IntArray:
    """Number the `groups` of the rows at `row_indices` consecutively. Without groups, each row is one."""
    return np.arange(len(row_indices)) if groups is None else np.unique(groups[row_indices], return_inverse=True)[1]


def compute_effect_z_score(
    effect: FloatArray, null_predictions: FloatArray, target: Target, group_indices: IntArray
) -> float:
    """Return the z-score of Σ weight · effect · residual.

    Args:
        effect: The effect on the scores of the held-out rows, shape (output_count, row_count).
        null_predictions: The values or class probabilities that the model predicts without the effect.
        target: The target of the same rows.
        group_indices: The result of `index_groups`. Rows with the same index count as one observation.
    """
    residuals: FloatArray = (target.to_output_matrix() - null_predictions)[-len(effect) :]
    if target.loss.is_median_based:
        residuals = np.sign(residuals)
    weights = np.ones(effect.shape[1]) if target.weights is None else target.weights / target.weights.mean()
    effect = _center_and_rescale(effect, weights)
    residuals = _center_and_rescale(residuals, weights)
    weighted_effect = weights * effect
    products = (weighted_effect * residuals).sum(axis=0)
    squares = (weighted_effect * effect).sum(axis=0)
    if not products.sum() > 0:
        return 0.0
    # The sandwich variance holds for unequal and dependent errors, but is too small if few rows carry the effect.
    deviations = np.bincount(group_indices, products - squares * (products.sum() / squares.sum()))
    pooled_variance = np.square(weights * residuals).mean() * np.square(effect).sum()
    t_score = products.sum() / math.sqrt(max(np.square(deviations).sum(), pooled_variance))
    # The normal quantile with approximately the tail probability of Student's t, which matters for few groups.
    degrees_of_freedom = max(1, len(deviations) - 1)
    return math.sqrt((degrees_of_freedom - 0.5) * math.log1p(t_score**2 / degrees_of_freedom))


def _center_and_rescale(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return `values` in float64, with a weighted mean of 0 in each output, and at a scale that can be squared."""
    values = values.astype(float) / metrics.compute_safe_scale(values)
    return np.asarray(values - (values @ weights / weights.sum())[:, None])
