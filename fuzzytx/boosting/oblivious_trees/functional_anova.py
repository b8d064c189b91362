"""Functional ANOVA of oblivious trees: main effects and pure interactions, each centered on the training distribution.

As for smooth terms, a feature is averaged out over its marginal distribution. The splits of one bin mapper are averaged
jointly, since they are dependent. The pure effect of a feature set S follows by inclusion-exclusion:

    effect(S) = Σ over subsets T of S of (-1)^(|S| - |T|) · (the tree with every feature outside T averaged out)
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuzzytx.boosting.smooth.terms import MAX_ORDER
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.core.jit.compiler import kernel, subroutine
from fuzzytx.core.leaf_kernels import NO_SPLIT, add_leaf_values, locate_leaves
from fuzzytx.predictor import ColumnIndices

_MAX_RANKED_TREES = 100  # the highest-gain trees that suggest feature sets; more find weaker ones, and take longer
_PARITY_TABLE = 0x6996  # bit n is set if n, which is below 16, has an odd number of set bits


class AnovaTrees(NamedTuple):
    """The arrays of an `ObliviousTreeEnsemble`, followed by the results of `compute_mapper_marginals`."""

    split_features: Array
    thresholds: Array
    leaf_values: Array
    split_columns: Array
    mapper_masks: Array
    marginals: Array


class _EffectWorkspace(NamedTuple):
    required_columns: Array  # (depth,): a bit mask of the set's columns that each split needs; -1 if it needs another
    thresholds: Array  # (depth,)
    leaf_weights: Array  # (leaf_count,)
    marginal_means: Array  # (leaf_count,)
    effect_values: Array  # (output_count, leaf_count): the current tree's effect
    leaf_indices: Array  # (row_count,)


def compute_mapper_marginals(split_mappers: IntArray, leaf_probabilities: FloatArray) -> tuple[Array, FloatArray]:
    """Return which leaf-index bits each bin mapper determines, and the marginal distribution of those bits.

    Args:
        split_mappers: The bin mapper of each split, shape (tree_count, depth).
        leaf_probabilities: Shape (tree_count, leaf_count).

    Returns:
        The bit masks, shape (tree_count, depth), with a mapper's mask at its first split and 0 at its others; and the
        probability of each leaf's bits under each mask, shape (tree_count, depth, leaf_count).
    """
    tree_count, depth = split_mappers.shape
    leaf_count = leaf_probabilities.shape[1]
    masks = (split_mappers[:, :, None] == split_mappers[:, None]) @ (1 << np.arange(depth))
    masks *= (masks & ((1 << np.arange(depth)) - 1)) == 0
    marginals = np.empty((tree_count, depth, leaf_count), np.float32)
    for level in range(depth):
        indices = (masks[:, level, None] & np.arange(leaf_count)) + leaf_count * np.arange(tree_count)[:, None]
        marginals[:, level] = np.bincount(indices.ravel(), leaf_probabilities.ravel(), tree_count * leaf_count)[indices]
    return masks, marginals


def evaluate_tree_effects(trees: AnovaTrees, bins: Array, feature_sets: Sequence[Sequence[int]]) -> FloatArray:
    """Return the pure effect of each feature set on the rows in `bins`, shape (sets, output_count, row_count)."""
    depth = trees.split_features.shape[1]
    output_count, leaf_count = trees.leaf_values.shape[1:]
    row_count = bins.shape[1]
    workspace = _EffectWorkspace(
        required_columns=np.zeros(depth, int),
        thresholds=np.zeros(depth, np.uint8),
        leaf_weights=np.zeros(leaf_count, np.float32),
        marginal_means=np.zeros(leaf_count, np.float32),
        effect_values=np.zeros((output_count, leaf_count), np.float32),
        leaf_indices=np.zeros(row_count, np.uint8),
    )
    effects = np.zeros((len(feature_sets), output_count, row_count), np.float32)
    for columns, effect in zip(feature_sets, effects, strict=True):
        _add_effect(trees, bins, np.array(columns, np.int64), workspace, effect)
    return effects


def rank_feature_sets(split_columns: IntArray, split_gains: FloatArray) -> list[ColumnIndices]:
    """Return candidate feature sets in descending order of the split gain that is attributed to them.

    A split in one of the highest-gain trees credits its own features, those together with all features of the earlier
    levels, and those together with each single earlier feature.

    Args:
        split_columns: As `ObliviousTreeEnsemble.split_columns`, shape (tree_count, depth, 2).
        split_gains: Shape (tree_count, depth).
    """
    used_columns = np.unique(split_columns[split_columns >= 0]).tolist()
    set_gains: dict[ColumnIndices, float] = {(j,): 0.0 for j in used_columns}
    for tree in np.argsort(-split_gains.sum(axis=1))[:_MAX_RANKED_TREES]:
        earlier_columns: set[int] = set()
        for (first, second), gain in zip(split_columns[tree].tolist(), split_gains[tree].tolist(), strict=True):
            columns = {first, second} - {-1}
            for feature_set in (columns, columns | earlier_columns, *(columns | {j} for j in earlier_columns)):
                if 0 < len(feature_set) <= MAX_ORDER:
                    key = tuple(sorted(feature_set))
                    set_gains[key] = set_gains.get(key, 0) + gain / (1 + len(earlier_columns))
            earlier_columns |= columns
    return sorted(set_gains, key=lambda key: -set_gains[key])


@subroutine
def _add_marginal_mean(trees: AnovaTrees, tree: int, subset: int, sign: Any, workspace: _EffectWorkspace) -> None:
    """Add sign · tree to `effect_values`, averaging out each mapper that needs a column outside the mask `subset`."""
    weights = workspace.leaf_weights
    means = workspace.marginal_means
    retained_bits = 0
    for leaf in range(len(weights)):
        weights[leaf] = sign
    for level in range(len(workspace.required_columns)):
        is_retained = workspace.required_columns[level] & ~subset == 0
        retained_bits |= trees.mapper_masks[tree, level] * is_retained
        for leaf in range(0 if is_retained else len(weights)):
            weights[leaf] *= trees.marginals[tree, level, leaf]
    for k in range(len(workspace.effect_values)):
        for leaf in range(len(weights)):
            means[leaf] = 0
        for leaf in range(len(weights)):
            means[np.uintp(leaf & retained_bits)] += weights[leaf] * trees.leaf_values[tree, k, leaf]
        for leaf in range(len(weights)):
            workspace.effect_values[k, leaf] += means[np.uintp(leaf & retained_bits)]


@kernel
def _add_effect(trees: AnovaTrees, bins: Array, columns: Array, workspace: _EffectWorkspace, out: Array) -> None:
    """Add the pure effect of `columns` to `out`. Only a tree that splits on all of them contributes."""
    full_mask = (1 << len(columns)) - 1
    for tree in range(len(trees.split_features)):
        covered_mask = 0
        for level in range(len(workspace.required_columns)):
            first_mask = 0
            second_mask = 0
            for j in range(len(columns)):
                first_mask |= (trees.split_columns[tree, level, 0] == columns[j]) << j
                second_mask |= (trees.split_columns[tree, level, 1] == columns[j]) << j
            is_in_set = (first_mask != 0) & (second_mask != 0)
            workspace.required_columns[level] = first_mask | second_mask if is_in_set else -1
            workspace.thresholds[level] = trees.thresholds[tree, level] if is_in_set else np.uint8(NO_SPLIT)
            covered_mask |= (first_mask | second_mask) * is_in_set
        if covered_mask == full_mask:
            for subset in range(full_mask + 1):
                sign = np.float32(1 - 2 * (_PARITY_TABLE >> (full_mask ^ subset) & 1))
                _add_marginal_mean(trees, tree, subset, sign, workspace)
            locate_leaves(bins, trees.split_features[tree], workspace.thresholds, workspace.leaf_indices)
            add_leaf_values(workspace.effect_values, workspace.leaf_indices, out)
            for k in range(len(workspace.effect_values)):
                for leaf in range(len(workspace.leaf_weights)):
                    workspace.effect_values[k, leaf] = 0
