"""The sparse term on identifier columns: a ridge regression on their levels, and on pairs and triples of levels.

A smooth term has too few cells for such combinations, and a tree encodes only some of the pairs.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.tree_constants import SETTINGS as TREE_SETTINGS
from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.feature_learning.residuals import Residuals
from fuzzytx.feature_learning.sparse_ridge import CrossFitting, RidgeTarget, build_indicator_block, cross_fit_ridge
from fuzzytx.model_selection.folds import Folds
from fuzzytx.preprocessing.derived import CombinationScore, compute_combination_keys

MAX_OUTPUTS = 8
"""The most frequent classes that get a score. Each stores a weight per combination."""

# The trees encode the pairs of fewer identifier columns well enough. Ten give 175 combinations.
_MIN_COLUMNS = 3
_MAX_COLUMNS = 10
# The value of the indicator of a level, a pair and a triple. A smaller one is a stronger penalty.
_VALUE_BY_ORDER = {1: 1.0, 2: 0.6, 3: 0.3}
_MIN_KEY_ROWS = 2
# A combination needs this factor more distinct keys than any part of it. A manager's department adds none.
_MIN_KEY_GROWTH = 1.05
# Rows times combinations, and the stored keys. They bound the memory, and the size of the model file.
_MAX_ENTRIES = 30_000_000
_MAX_KEYS = 600_000
# What the scores must add to the first fit, to be worth a second one: a z-score, and a fraction of the loss.
_MIN_Z_SCORE = 4
_MIN_RELATIVE_GAIN = 0.002


class CombinationFit(NamedTuple):
    """One feature per output, and their cross-fitted values for the training rows."""

    features: list[CombinationScore]
    values: list[FloatArray]


def find_identifier_columns(features: Features) -> list[int]:
    """Return the indices of the categorical features with the most levels, or none if there are too few."""
    counts = np.array(features.category_counts)
    indices = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > TREE_SETTINGS.high_cardinality_threshold)]
    return sorted(indices[:_MAX_COLUMNS].tolist()) if len(indices) >= _MIN_COLUMNS else []


def fit_combination_scores(
    features: Features, column_indices: Sequence[int], target: RidgeTarget, folds: Folds, output_names: Sequence[str]
) -> CombinationFit:
    """Cross-fit the sparse term on the features at `column_indices`. `output_names` has one name per output."""
    # One code above the categories is for an unseen one, and the next for a missing one.
    radix = max(features.category_counts) + 2
    all_combinations = [
        combination for order in _VALUE_BY_ORDER for combination in itertools.combinations(column_indices, order)
    ]
    key_counts: dict[tuple[int, ...], int] = {(): 0}
    keys: dict[tuple[int, ...], IntArray] = {}
    codes = []
    for combination in all_combinations[: _MAX_ENTRIES // features.row_count]:
        row_keys = compute_combination_keys(features.columns, combination, radix)
        distinct_keys, key_indices, counts = np.unique(row_keys, return_inverse=True, return_counts=True)
        key_counts[combination] = len(distinct_keys)
        part_key_count = max(key_counts[part] for part in itertools.combinations(combination, len(combination) - 1))
        is_frequent = counts >= _MIN_KEY_ROWS
        free_key_count = _MAX_KEYS - sum(len(stored) for stored in keys.values())
        if len(distinct_keys) >= _MIN_KEY_GROWTH * part_key_count and 0 < is_frequent.sum() <= free_key_count:
            keys[combination] = distinct_keys[is_frequent]
            codes.append(np.where(is_frequent, is_frequent.cumsum() - 1, -1).astype(np.int32)[key_indices])
    if not keys:
        return CombinationFit([], [])
    # The ridge expects rows of about unit length.
    values = np.array([_VALUE_BY_ORDER[len(combination)] for combination in keys], np.float32)
    values /= np.linalg.norm(values)
    blocks = list(map(build_indicator_block, codes, map(len, keys.values()), values.tolist(), strict=True))
    fits = cross_fit_ridge(blocks, target, CrossFitting.from_folds(folds))
    weights = [fit.weights * value for fit, value in zip(fits, values, strict=True)]
    scores = np.sum([fit.scores for fit in fits], axis=0, dtype=float)
    learned = [
        CombinationScore(tuple(keys), radix, tuple(keys.values()), tuple(block[:, k] for block in weights), name)
        for k, name in enumerate(output_names)
    ]
    return CombinationFit(learned, list(scores.T))


def is_improvement(fit: CombinationFit, residuals: Residuals) -> bool:
    """Return whether the part of the scores that the first fit does not have predicts its `residuals`."""
    rows = residuals.row_indices
    predictions = residuals.predictions / metrics.compute_safe_scale(residuals.predictions)
    known = np.column_stack([np.ones(len(rows)), *predictions])
    gain = 0.0
    for values, gradients, hessians in zip(fit.values, residuals.gradients, residuals.hessians, strict=False):
        direction = values[rows] - known @ np.linalg.lstsq(known, values[rows])[0]
        gain += (direction @ gradients) ** 2 / (direction**2 @ (gradients**2 + hessians) / 2 or 1)
    min_gain = residuals.design_effect * (_MIN_Z_SCORE**2 + len(residuals.gradients))
    return bool(gain > max(min_gain, _MIN_RELATIVE_GAIN * residuals.row_deviance * len(rows)))
