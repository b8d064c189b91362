"""Compiled inner loops that evaluate oblivious trees.

An oblivious tree is an F-transform on crisp two-cell partitions, one per split, so each row falls in exactly one leaf.
Rows are passed as `bins`, of shape (binned features, rows). Split k sets bit k of a row's leaf index if the row's bin
in the split's feature is above the split's threshold. A tree's leaf values have shape (outputs, leaves).
"""

from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array
from fuzzytx.core.jit.compiler import kernel, subroutine

NO_SPLIT = 255
"""The threshold of an unused split: no uint8 bin is above it."""


@subroutine
def locate_leaves(bins: Array, split_features: Array, thresholds: Array, leaf_indices: Array) -> None:
    """Write each row's leaf index in one tree to `leaf_indices`."""
    for i in range(len(leaf_indices)):
        leaf_indices[i] = 0
    for depth in range(len(split_features)):
        feature_bins = bins[split_features[depth]]
        threshold = thresholds[depth]
        bit = np.uint8(1 << depth)
        for i in range(len(leaf_indices) if threshold != NO_SPLIT else 0):
            leaf_indices[i] |= bit if feature_bins[i] > threshold else np.uint8(0)


@subroutine
def add_leaf_values(leaf_values: Array, leaf_indices: Array, out: Array) -> None:
    """Add the value of each row's leaf to `out`, shape (outputs, rows)."""
    for output in range(len(out)):
        for i in range(len(leaf_indices)):
            out[output, i] += leaf_values[output, leaf_indices[i]]


class PackedTrees(NamedTuple):
    """Oblivious trees of equal depth, stacked along the first dimension.

    Attributes:
        split_features: The binned feature of each split, shape (trees, depth).
        thresholds: The threshold bin of each split, shape (trees, depth).
        leaf_values: Shape (trees, outputs, leaves).
        sum_indices: The index of the sum that each tree adds to, or -1 to skip the tree; shape (trees,).
    """

    split_features: Array
    thresholds: Array
    leaf_values: Array
    sum_indices: Array


@kernel
def gather_leaf_values(bins: Array, trees: PackedTrees, leaf_indices: Array, out: Array) -> None:
    """Add the predictions of `trees` to `out`, shape (sums, outputs, rows).

    `leaf_indices` is a uint8 workspace of shape (rows,).
    """
    for tree in range(len(trees.split_features)):
        if trees.sum_indices[tree] >= 0:
            locate_leaves(bins, trees.split_features[tree], trees.thresholds[tree], leaf_indices)
            add_leaf_values(trees.leaf_values[tree], leaf_indices, out[trees.sum_indices[tree]])
