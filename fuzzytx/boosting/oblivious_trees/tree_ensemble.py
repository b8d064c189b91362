"""A fitted sum of oblivious trees: prediction, Shapley values, effects and descriptions."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fuzzytx.boosting.oblivious_trees.binning import BinMapper
from fuzzytx.boosting.oblivious_trees.functional_anova import (
    AnovaTrees,
    compute_mapper_marginals,
    evaluate_tree_effects,
)
from fuzzytx.core import parallel, shapley
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.core.leaf_kernels import NO_SPLIT, PackedTrees, gather_leaf_values
from fuzzytx.predictor import ShapleyValues, SplitCondition, TermDescription

_MAX_DEPTH = 8  # a leaf index is one byte
_BLOCK_SCORE_COUNT = 8192  # rows × outputs per block, whose sums stay in the CPU cache across all the trees
_MIN_BLOCK_ROWS = 1024  # with fewer rows, the overhead per tree would dominate

# Trees are processed in chunks. A larger chunk needs more temporary memory, and fewer Python calls.
_SHAPLEY_CHUNK_LEAF_VALUES = 1 << 20
_PROBABILITY_CHUNK_TREES = 256


class _MapperSortedTrees(NamedTuple):
    """The trees with their splits sorted by bin mapper. A mapper's splits form one axis, stored at its first split."""

    split_features: IntArray  # (tree_count, depth)
    thresholds: Array  # (tree_count, depth)
    split_mappers: IntArray  # (tree_count, depth)
    axis_sizes: IntArray  # (tree_count, depth): 1 at a mapper's other splits
    node_probabilities: FloatArray  # (tree_count, depth, leaf_count)
    original_leaves: IntArray  # (tree_count, leaf_count): each leaf's index before sorting


@dataclass(frozen=True, eq=False)
class ObliviousTreeEnsemble:
    """A sum of oblivious trees. Split k sets bit k of a row's leaf index if the row's bin is above its threshold.

    In every method, `bins` is the result of `assign_bins`.

    Attributes:
        bin_mappers: The mappers whose binned features are numbered consecutively.
        split_features: The binned feature of each split, shape (tree_count, depth).
        thresholds: The threshold of each split, or `NO_SPLIT`; shape (tree_count, depth).
        leaf_values: Shape (tree_count, output_count, 2**depth).
        reference_bins: The bins of a sample of the training rows, on which the effects are centered.
    """

    bin_mappers: tuple[BinMapper, ...]
    split_features: IntArray
    thresholds: Array
    leaf_values: FloatArray
    reference_bins: Array

    def __len__(self) -> int:
        return len(self.split_features)

    def __post_init__(self) -> None:
        # The kernels do no bounds checking, so a model loaded from a file is validated here.
        tree_count, depth = self.split_features.shape
        arrays = (self.split_features, self.thresholds, self.leaf_values, self.reference_bins)
        dtypes = [array.dtype for array in arrays]
        if dtypes != [np.int64, np.uint8, np.float32, np.uint8]:
            raise ValueError(
                "split_features, thresholds, leaf_values and reference_bins must be int64, uint8, float32 and uint8; "
                f"got {', '.join(map(str, dtypes))}"
            )
        if depth > _MAX_DEPTH:
            raise ValueError(f"tree depth must be at most {_MAX_DEPTH}; got {depth}")
        if not (
            self.thresholds.shape == (tree_count, depth)
            and self.leaf_values.ndim == 3
            and self.leaf_values.shape[::2] == (tree_count, 1 << depth)
        ):
            raise ValueError(
                f"thresholds must have shape {(tree_count, depth)}, and leaf_values ({tree_count}, output_count, "
                f"{1 << depth}); got {self.thresholds.shape} and {self.leaf_values.shape}"
            )
        feature_count = sum(map(len, self.bin_mappers))
        if self.reference_bins.ndim != 2 or len(self.reference_bins) != feature_count or not self.reference_bins.size:
            raise ValueError(
                f"reference_bins must have shape ({feature_count}, row_count >= 1); got {self.reference_bins.shape}"
            )
        if not ((self.split_features >= 0) & (self.split_features < feature_count)).all():
            raise ValueError(
                f"split_features must be in [0, {feature_count}); "
                f"got min={self.split_features.min()} and max={self.split_features.max()}"
            )

    @cached_property
    def mapper_indices(self) -> IntArray:
        """The index in `bin_mappers` of each binned feature."""
        return np.repeat(np.arange(len(self.bin_mappers)), [len(mapper) for mapper in self.bin_mappers])

    @cached_property
    def split_columns(self) -> IntArray:
        """Each split's two table columns, or the same one twice, or -1 for no split: shape (tree_count, depth, 2)."""
        mapper_columns = np.array([(mapper.columns[0], mapper.columns[-1]) for mapper in self.bin_mappers])
        has_split = self.thresholds != NO_SPLIT
        return np.where(has_split[..., None], mapper_columns[self.mapper_indices[self.split_features]], -1)

    @cached_property
    def leaf_probabilities(self) -> FloatArray:
        """The fraction of the reference rows in each leaf, shape (tree_count, leaf_count)."""
        leaf_count = self.leaf_values.shape[2]
        row_count = self.reference_bins.shape[1]
        probabilities = np.empty((len(self), leaf_count), np.float32)
        for chunk in parallel.split_into_slices(len(self), _PROBABILITY_CHUNK_TREES):
            tree_count = chunk.stop - chunk.start
            leaf_indices = np.zeros((tree_count, row_count), np.uint8)
            for level in range(self.split_features.shape[1]):
                is_above = self.reference_bins[self.split_features[chunk, level]] > self.thresholds[chunk, level, None]
                leaf_indices |= is_above.view(np.uint8) << level
            flat_indices = leaf_indices + leaf_count * np.arange(tree_count)[:, None]
            counts = np.bincount(flat_indices.ravel(), None, tree_count * leaf_count)
            probabilities[chunk] = counts.reshape(-1, leaf_count) / row_count
        return probabilities

    def assign_bins(self, x: Sequence[Array] | Array) -> Array:
        """Return the bins, shape (binned_feature_count, row_count). `x` has one array per feature of the table."""
        return np.concatenate([mapper.assign_bins(x) for mapper in self.bin_mappers])

    def compute_scores(self, bins: Array) -> FloatArray:
        """Return the sum of the trees, shape (output_count, row_count)."""
        trees = PackedTrees(self.split_features, self.thresholds, self.leaf_values, np.zeros(len(self), int))
        return np.asarray(_sum_trees(bins, trees, 1)[0])

    def compute_leaf_indices(self, tree: int, bins: Array) -> IntArray:
        """Return each row's leaf in one tree."""
        is_above = bins[self.split_features[tree]] > self.thresholds[tree, :, None]
        return np.asarray(np.packbits(is_above, axis=0, bitorder="little")[0])

    def compute_effects(self, bins: Array, feature_sets: Sequence[Sequence[int]]) -> FloatArray:
        """Return each feature set's pure effect, shape (sets, output_count, row_count). The empty set's is the mean."""
        masks, marginals = self._mapper_marginals
        trees = AnovaTrees(self.split_features, self.thresholds, self.leaf_values, self.split_columns, masks, marginals)
        return evaluate_tree_effects(trees, np.ascontiguousarray(bins), feature_sets)

    def compute_shapley_values(self, bins: Array, column_count: int, dtype: DTypeLike) -> ShapleyValues:
        """Return the Shapley values of the table's `column_count` columns. Those of a pair's mapper get half each."""
        _, output_count, leaf_count = self.leaf_values.shape
        depth = self.split_features.shape[1]
        mapper_count = len(self.bin_mappers)
        trees = self._mapper_sorted_trees
        mapper_values = np.zeros((mapper_count, output_count, bins.shape[1]), dtype)
        mean = np.zeros(output_count)
        chunk_size = max(1, _SHAPLEY_CHUNK_LEAF_VALUES // (output_count * leaf_count))
        for chunk in parallel.split_into_slices(len(self), chunk_size):
            axis_sizes = trees.axis_sizes[chunk]
            tables = np.take_along_axis(self.leaf_values[chunk], trees.original_leaves[chunk, None], axis=2)
            tables = tables.astype(dtype)
            node_offsets = leaf_count * np.arange(axis_sizes.size).reshape(-1, depth)
            node_probabilities = trees.node_probabilities[chunk].ravel().astype(float)
            table_offsets = output_count * leaf_count * np.arange(len(tables) + 1)
            # The last split is the highest bit of the leaf index, and so the first axis.
            shapes = shapley.PackedTermShapes(
                axis_sizes[:, ::-1], node_offsets[:, ::-1], node_probabilities, table_offsets
            )
            decomposition = shapley.ShapleyDecomposition(shapes, tables, output_count)
            mean += decomposition.mean
            for level in range(depth):
                level_values = decomposition.compute_axis_tables(depth - 1 - level).reshape(tables.shape)
                sum_indices = np.where(axis_sizes[:, level] > 1, trees.split_mappers[chunk, level], -1)
                packed = PackedTrees(trees.split_features[chunk], trees.thresholds[chunk], level_values, sum_indices)
                mapper_values += _sum_trees(bins, packed, mapper_count)
        column_values = np.zeros((column_count, *mapper_values.shape[1:]), dtype)
        for mapper, values in zip(self.bin_mappers, mapper_values, strict=True):
            column_values[list(mapper.columns)] += values / len(mapper.columns)
        return ShapleyValues(column_values, mean[:, None])

    def describe_splits(self) -> list[list[SplitCondition]]:
        """Return the split conditions of each tree. Equal splits are the same object."""
        first_features = np.searchsorted(self.mapper_indices, self.mapper_indices)

        @functools.cache
        def describe_split(feature: int, threshold: int) -> SplitCondition:
            mapper = self.bin_mappers[int(self.mapper_indices[feature])]
            return mapper.describe_split(int(feature - first_features[feature]), threshold)

        return [
            [
                describe_split(feature, threshold)
                for feature, threshold in zip(features, thresholds, strict=True)
                if threshold != NO_SPLIT
            ]
            for features, thresholds in zip(self.split_features.tolist(), self.thresholds.tolist(), strict=True)
        ]

    def describe_trees(self, score_scale: float) -> list[TermDescription]:
        """Describe each tree, with its standard deviation on the reference rows multiplied by `score_scale`."""
        means, mean_squares = (
            np.einsum("tkc,tc->tk", self.leaf_values**power, self.leaf_probabilities) for power in (1, 2)
        )
        stds = score_scale * np.sqrt((mean_squares - means**2).clip(0).mean(axis=1))
        return [
            TermDescription(tuple(sorted({j for split in splits for j in split.columns})), float(std), (), splits)
            for splits, std in zip(self.describe_splits(), stds, strict=True)
        ]

    def drop_unused_features(self) -> ObliviousTreeEnsemble:
        """Return the same trees with only the binned features that they split on, or with feature 0 if none."""
        has_split = self.thresholds != NO_SPLIT
        used_features = np.unique(self.split_features[has_split]) if has_split.any() else np.zeros(1, int)
        used_mappers = self.mapper_indices[used_features]
        encodings = used_features - np.searchsorted(self.mapper_indices, used_mappers)
        return ObliviousTreeEnsemble(
            bin_mappers=tuple(
                self.bin_mappers[k].select_encodings(encodings[used_mappers == k]) for k in np.unique(used_mappers)
            ),
            split_features=np.searchsorted(used_features, self.split_features) * has_split,
            thresholds=self.thresholds,
            leaf_values=self.leaf_values,
            reference_bins=self.reference_bins[used_features],
        )

    @cached_property
    def _split_mappers(self) -> IntArray:
        """The bin mapper of each split, or -1 for no split: shape (tree_count, depth)."""
        return np.where(self.thresholds != NO_SPLIT, self.mapper_indices[self.split_features], -1)

    @cached_property
    def _mapper_marginals(self) -> tuple[Array, FloatArray]:
        return compute_mapper_marginals(self._split_mappers, self.leaf_probabilities)

    @cached_property
    def _mapper_sorted_trees(self) -> _MapperSortedTrees:
        levels = np.arange(self.split_features.shape[1])
        leaves = np.arange(self.leaf_values.shape[2])
        split_order = np.argsort(self._split_mappers, axis=1, kind="stable")
        split_mappers = np.take_along_axis(self._split_mappers, split_order, axis=1)
        original_leaves = (1 << split_order) @ (leaves >> levels[:, None] & 1)
        leaf_probabilities = np.take_along_axis(self.leaf_probabilities, original_leaves, axis=1)
        masks, marginals = compute_mapper_marginals(split_mappers, leaf_probabilities)
        # Node n of the axis that starts at level k corresponds to the leaf index n << k.
        node_leaves = (leaves << levels[:, None] & leaves[-1])[None]
        return _MapperSortedTrees(
            split_features=np.take_along_axis(self.split_features, split_order, axis=1),
            thresholds=np.take_along_axis(self.thresholds, split_order, axis=1),
            split_mappers=split_mappers,
            axis_sizes=1 + (masks >> levels),
            node_probabilities=np.take_along_axis(marginals, node_leaves, axis=2),
            original_leaves=original_leaves,
        )


def _sum_trees(bins: Array, trees: PackedTrees, sum_count: int) -> Array:
    """Add each tree to the sum at its `sum_indices` entry, and return shape (sum_count, output_count, row_count)."""
    output_count = trees.leaf_values.shape[1]
    block_sums = []
    for rows in parallel.split_into_slices(bins.shape[1], max(_MIN_BLOCK_ROWS, _BLOCK_SCORE_COUNT // output_count)):
        block_bins = np.ascontiguousarray(bins[:, rows])
        row_count = block_bins.shape[1]
        sums = np.zeros((sum_count, output_count, row_count), trees.leaf_values.dtype)
        gather_leaf_values(block_bins, trees, np.empty(row_count, np.uint8), sums)
        block_sums.append(sums)
    return np.concatenate(block_sums, axis=2)
