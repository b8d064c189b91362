"""A second significance test for a model whose held-out gain is too small to be significant by itself.

Cross-validation spends most of the evidence for a weak effect on estimating it. A direct test of each input does not.
"""

from statistics import NormalDist

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target, compute_score_z

# For all inputs together. On noise, only about half of the tables that pass also have a lower held-out loss.
_SIGNIFICANCE_LEVEL = 0.04
# The levels of a category with more are too small to test one by one.
_MAX_TESTED_CATEGORIES = 30


def has_marginal_effect(features: Features, target: Target, groups: IntArray | None) -> bool:
    """Return whether the target has a trend in a numeric feature, or differs in a category, after Bonferroni."""
    residuals = target.compute_residuals(target.compute_best_constant()[:, None])
    if target.class_count == 2:
        residuals = residuals[:1]  # The other class gives the same test.
    for j, category_count in enumerate(features.category_counts):
        contrasts = _build_contrasts(features.select_columns([j]).get_block()[0], category_count)
        for contrast in contrasts:
            test_count = len(features.columns) * len(contrasts) * len(residuals)
            min_z_score = -NormalDist().inv_cdf(_SIGNIFICANCE_LEVEL / 2 / test_count)
            direction = (contrast - np.average(contrast, weights=target.weights))[None]
            z_scores = (compute_score_z(direction, output[None], target.weights, groups) for output in residuals)
            if any(abs(z_score) >= min_z_score for z_score in z_scores):
                return True
    return False


def _build_contrasts(values: FloatArray, category_count: int) -> list[FloatArray]:
    """Return the indicator of each category, or the midranks of numbers with any missing ones in the middle."""
    if category_count > _MAX_TESTED_CATEGORIES:
        return []
    if category_count:
        return [(values == code).astype(float) for code in range(category_count)]
    sorted_values = np.sort(values[~np.isnan(values)])
    ranks = (np.searchsorted(sorted_values, values) + np.searchsorted(sorted_values, values, side="right")) / 2
    return [np.where(np.isnan(values), len(sorted_values) / 2, ranks)]
