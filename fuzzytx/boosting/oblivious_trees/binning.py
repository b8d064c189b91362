"""Convert features to the binned features that trees split on. Each puts every row in one of up to 255 ordered bins.

A numeric feature has one binned feature. A categorical feature, or a pair of them, has several encodings, each of which
orders the categories differently: one by count, and the others by mean target in each fold.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.oblivious_trees.kernels import COARSE_BIN_COUNT, FINE_BITS
from fuzzytx.boosting.tree_constants import SETTINGS
from fuzzytx.core import kernels, parallel
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.predictor import ColumnIndices, SplitCondition

CROSS_FIT_FOLD_COUNT = 16
"""A training row's target encoding comes from the other cross-fitting folds. More use more of the rows, and memory."""

_MAX_NUMERIC_EDGES = ((COARSE_BIN_COUNT - 2) << FINE_BITS) + 1  # leaves a coarse bin for missing values, within a byte
_EDGE_SAMPLE_SIZE = 20_000  # rows that estimate the quantiles for bin edges; more take longer to sort
_TARGET_EDGE_SAMPLE_SIZE = _EDGE_SAMPLE_SIZE // 4  # the same for a target encoding, which has fewer bins
_DISTINCT_EDGE_DIVISOR = 4  # one edge in this many is a quantile of the distinct values, which resolves rare ones
_MAX_PAIR_UNIQUE_FRACTION = 0.8  # a pair with more distinct values than this fraction of the rows is an identifier
_MAX_COUNTING_RANGE = 4  # counting is faster than sorting while the largest key is at most this many times the rows
_SENTINEL_EDGE = np.finfo(float).min


@dataclass(frozen=True, eq=False)
class NumericBinMapper:
    """Bins a numeric feature. A value's bin is the number of `edges` that are at most that value.

    Attributes:
        columns: The feature's index, as a 1-tuple.
        edges: Sorted. The first ones are below every finite value, which reserves bin 0 for missing values.
        missing_bin: The bin of a missing value: 0, or the median's bin if training had no missing values.
    """

    columns: ColumnIndices
    edges: FloatArray
    missing_bin: int

    def __len__(self) -> int:
        """Return the number of binned features."""
        return 1

    def __post_init__(self) -> None:
        if len(self.columns) != 1:
            raise ValueError(f"a numeric bin mapper needs exactly 1 column; got columns={self.columns}")
        if not 0 < len(self.edges) < 255:
            raise ValueError(f"the number of bin edges must be in [1, 254]; got {len(self.edges)}")
        if (self.edges[1:] < self.edges[:-1]).any():
            raise ValueError(f"the bin edges of column {self.columns[0]} must be in ascending order")

    def assign_bins(self, x: Sequence[Array] | Array) -> Array:
        """Return the bins, shape (1, row_count). `x` has one array per feature of the table."""
        values = x[self.columns[0]]
        return np.where(np.isfinite(values), _bin_values(self.edges, values), np.uint8(self.missing_bin))[None]

    def describe_split(self, _encoding: int, threshold: int) -> SplitCondition:
        """Return the condition bin > `threshold` in the feature's own units."""
        edge = self.edges[min(threshold, len(self.edges) - 1)]
        return SplitCondition(self.columns, -np.inf if edge == _SENTINEL_EDGE else float(edge))

    def select_encodings(self, _encodings: IntArray) -> NumericBinMapper:
        """Return this mapper, which has a single encoding."""
        return self


@dataclass(frozen=True, eq=False)
class CategoricalBinMapper:
    """Bins a categorical feature, or a pair of them, by lookup table.

    A feature's code is `category_count` for an unseen category, and `category_count + 1` for a missing value. A key
    combines the features' codes as mixed-radix digits.

    Attributes:
        columns: The indices of the one or two features.
        category_counts: The number of categories of each.
        keys: The sorted keys that occurred in training.
        bins: The lookup tables, shape (encoding_count, len(keys) + 1). The last entry is for any other key.
    """

    columns: ColumnIndices
    category_counts: tuple[int, ...]
    keys: IntArray
    bins: Array

    def __len__(self) -> int:
        """Return the number of binned features, one per encoding."""
        return len(self.bins)

    def __post_init__(self) -> None:
        if not (len(self.keys) and self.bins.dtype == np.uint8 and self.bins.shape[1:] == (len(self.keys) + 1,)):
            raise ValueError(
                "bins must be uint8 of shape (encoding_count, key_count + 1), with key_count >= 1; "
                f"got {self.bins.dtype} of shape {self.bins.shape} and key_count={len(self.keys)}"
            )
        if len(self.columns) not in (1, 2) or len(self.category_counts) != len(self.columns):
            raise ValueError(
                "a categorical bin mapper needs 1 or 2 columns, each with a category count; "
                f"got columns={self.columns} and category_counts={self.category_counts}"
            )

    def assign_bins(self, x: Sequence[Array] | Array) -> Array:
        """Return the bins, shape (encoding_count, row_count). `x` has one array per feature of the table."""
        keys = _compute_keys(x, self.columns, self.category_counts)
        if len(self.columns) == 1:
            # A single feature has few possible keys, so a dense table replaces a binary search per row.
            dense_bins = self.bins[:, self._find_key_indices(np.arange(self.category_counts[0] + 2))]
            return np.asarray(dense_bins.take(keys, axis=1))
        return np.asarray(self.bins.take(self._find_key_indices(keys), axis=1))

    def describe_split(self, encoding: int, threshold: int) -> SplitCondition:
        """Return the condition bin > `threshold` of one encoding as the category codes that satisfy it."""
        category_counts = np.array(self.category_counts)
        matching_keys = self.keys[self.bins[encoding, :-1] > threshold]
        codes = np.array(np.unravel_index(matching_keys, tuple(category_counts + 2)))
        return SplitCondition(self.columns, category_codes=np.where(codes < category_counts[:, None], codes, np.nan))

    def select_encodings(self, encodings: IntArray) -> CategoricalBinMapper:
        """Return a mapper with only the encodings at the given indices."""
        return replace(self, bins=self.bins[encodings])

    def _find_key_indices(self, keys: IntArray) -> IntArray:
        """Return each key's index in `self.keys`, or `len(self.keys)` if it is absent."""
        indices = np.searchsorted(self.keys, keys)
        return np.where(self.keys.take(indices, mode="clip") == keys, indices, len(self.keys))


type BinMapper = NumericBinMapper | CategoricalBinMapper


class CountEncoding(NamedTuple):
    """A `mapper` whose only encoding is by count, and the index of each training row's key in `mapper.keys`."""

    mapper: CategoricalBinMapper
    key_indices: IntArray


def fit_numeric_mappers(features: Features, rng: np.random.Generator) -> list[NumericBinMapper]:
    """Fit a mapper for each numeric feature that has more than one value, counting missing as a value."""
    row_count = features.row_count
    rows = np.sort(rng.integers(row_count, size=_EDGE_SAMPLE_SIZE)) if row_count > _EDGE_SAMPLE_SIZE else slice(None)
    bounds = features.bounds
    is_varying = (bounds.high > bounds.low) | bounds.has_missing

    def fit_mapper(j: int) -> NumericBinMapper:
        sample = features.columns[j][rows].astype(float)
        extremes = np.nan_to_num([bounds.low[j], bounds.high[j]])
        values = np.sort(np.append(sample[np.isfinite(sample)], extremes))
        edges = _compute_edges(values, _MAX_NUMERIC_EDGES)
        # The split search groups fine bins into coarse ones, and missing values need a coarse bin of their own.
        sentinel_count = 1 if len(edges) + 2 <= COARSE_BIN_COUNT else 1 << FINE_BITS
        edges = np.append(np.full(sentinel_count, _SENTINEL_EDGE), edges)
        missing_bin = 0 if bounds.has_missing[j] else int(np.searchsorted(edges, values[len(values) // 2], "right"))
        return NumericBinMapper((j,), edges, missing_bin)

    columns = [j for j, category_count in enumerate(features.category_counts) if not category_count and is_varying[j]]
    return parallel.map_in_threads(fit_mapper, columns)


def fit_count_encodings(features: Features, weights: FloatArray | None, use_pairs: bool) -> list[CountEncoding]:
    """Count-encode each categorical feature and, if `use_pairs`, the high-cardinality pairs whose values repeat."""
    category_counts = features.category_counts
    feature_sets: list[ColumnIndices] = [(j,) for j, count in enumerate(category_counts) if count]
    if use_pairs:
        high_cardinality = [j for j, count in enumerate(category_counts) if count > SETTINGS.high_cardinality_threshold]
        high_cardinality.sort(key=lambda j: -category_counts[j])
        feature_sets += itertools.combinations(sorted(high_cardinality[: SETTINGS.max_paired_features]), 2)

    def fit_encoding(columns: ColumnIndices) -> CountEncoding | None:
        set_category_counts = tuple(category_counts[j] for j in columns)
        keys, key_indices = _find_unique_keys(_compute_keys(features.columns, columns, set_category_counts))
        max_pair_keys = min(SETTINGS.max_pair_cardinality, _MAX_PAIR_UNIQUE_FRACTION * len(key_indices))
        if len(keys) < 2 or (len(columns) > 1 and len(keys) > max_pair_keys):
            return None
        key_counts = np.bincount(key_indices, weights, len(keys) + 1).astype(float)
        if len(keys) < COARSE_BIN_COUNT:
            # Each key gets its own bin, and an unseen key shares that of the most frequent one.
            ranks = np.argsort(np.argsort(key_counts[:-1], kind="stable"))
            bins = np.append(ranks, ranks.max()).astype(np.uint8)
        else:
            sampled_counts = key_counts[key_indices[:: 1 + len(key_indices) // _EDGE_SAMPLE_SIZE]]
            bins = _bin_values(_compute_edges(np.sort(sampled_counts), COARSE_BIN_COUNT - 1), key_counts)
        return CountEncoding(CategoricalBinMapper(columns, set_category_counts, keys, bins[None]), key_indices)

    return [encoding for encoding in parallel.map_in_threads(fit_encoding, feature_sets) if encoding]


def build_encoding_targets(target: Target) -> FloatArray:
    """Return the values to target-encode, shape (*, row_count): the target, or indicators of frequent classes."""
    if target.class_count <= 2:
        return target.values[None].astype(float)
    frequent_classes = np.argsort(-np.bincount(target.values), kind="stable")[: SETTINGS.max_encoded_classes]
    return np.asarray(target.values == frequent_classes[:, None], float)


def bin_target_encoding(
    key_indices: IntArray, key_count: int, y: FloatArray, weights: FloatArray | None, fold_indices: IntArray
) -> tuple[Array, Array]:
    """Bin the keys by their smoothed mean target, (Σ w·y + m · prior) / (Σ w + m).

    With many keys, a row's own target would leak through its encoding, and the trees would learn to read it. So a
    training row is then encoded from the other cross-fitting folds only.

    Args:
        key_indices: Each training row's key, in [0, key_count).
        key_count: The number of keys.
        y: Each training row's target.
        weights: Each training row's weight, or None for weights of 1.
        fold_indices: Each training row's cross-fitting fold, in [0, CROSS_FIT_FOLD_COUNT).

    Returns:
        The bin of each key and of an unseen key, shape (key_count + 1,); and that of each row, shape (row_count,).
    """
    prior = np.average(y, weights=weights)
    prior_weight = SETTINGS.target_encoding_prior_weight
    flat_indices = fold_indices * (key_count + 1) + key_indices

    def sum_by_fold_and_key(values: FloatArray | None) -> Array:
        sums = np.bincount(flat_indices, values, CROSS_FIT_FOLD_COUNT * (key_count + 1))
        return sums.reshape(CROSS_FIT_FOLD_COUNT, -1)

    def compute_smoothed_means(target_sums: Array, weight_sums: Array) -> Array:
        # Rounded to float32, since the last bits of a difference would reveal the fold that was subtracted.
        return np.asarray((target_sums + prior_weight * prior) / (weight_sums + prior_weight), np.float32)

    fold_target_sums = sum_by_fold_and_key(y if weights is None else y * weights)
    fold_weight_sums = sum_by_fold_and_key(weights)
    key_target_sums = fold_target_sums.sum(axis=0)
    key_weight_sums = fold_weight_sums.sum(axis=0)
    key_means = compute_smoothed_means(key_target_sums, key_weight_sums)
    if key_count <= SETTINGS.max_in_sample_categories:
        key_bins = _bin_values(_compute_edges(np.sort(key_means[:-1]), COARSE_BIN_COUNT - 1), key_means)
        return key_bins, key_bins[key_indices]
    row_means = compute_smoothed_means(
        key_target_sums[key_indices] - fold_target_sums.take(flat_indices),
        key_weight_sums[key_indices] - fold_weight_sums.take(flat_indices),
    )
    sampled_means = row_means[:: 1 + len(key_indices) // _TARGET_EDGE_SAMPLE_SIZE]
    edges = _compute_edges(np.sort(sampled_means), COARSE_BIN_COUNT - 1)
    return _bin_values(edges, key_means), _bin_values(edges, row_means)


def _compute_keys(x: Sequence[Array] | Array, columns: ColumnIndices, category_counts: Sequence[int]) -> IntArray:
    """Return each row's key for `columns`. `np.fmin` maps NaN to the missing-value code."""
    keys = np.zeros(len(x[columns[0]]), np.int64)
    for j, category_count in zip(columns, category_counts, strict=True):
        keys = keys * (category_count + 2) + np.fmin(x[j], category_count + 1).astype(np.int64)
    return keys


def _find_unique_keys(keys: IntArray) -> tuple[IntArray, IntArray]:
    """Return the sorted unique keys, and the index among them of each entry of `keys`."""
    if keys.max() > _MAX_COUNTING_RANGE * len(keys):
        return np.unique(keys, return_inverse=True)
    is_present = np.bincount(keys) > 0
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[keys]


def _compute_edges(sorted_values: FloatArray, max_edges: int) -> FloatArray:
    """Return up to `max_edges` midpoints between distinct values, at quantiles of the rows and of those values."""
    distinct_values = sorted_values[np.append(True, sorted_values[1:] != sorted_values[:-1])].astype(float)
    upper_indices = np.arange(1, len(distinct_values))
    if len(upper_indices) > max_edges:
        value_edge_count = max_edges // _DISTINCT_EDGE_DIVISOR
        row_edge_count = max_edges - value_edge_count
        row_quantiles = sorted_values[np.arange(1, row_edge_count + 1) * len(sorted_values) // (row_edge_count + 1)]
        upper_indices = np.union1d(
            np.searchsorted(distinct_values, row_quantiles).clip(1),
            np.arange(1, value_edge_count + 1) * len(distinct_values) // (value_edge_count + 1),
        )
    lower, upper = distinct_values[upper_indices - 1], distinct_values[upper_indices]
    # The midpoint of two adjacent floats can round down to the lower one.
    return np.asarray(np.maximum(lower / 2 + upper / 2, np.nextafter(lower, np.inf)))


def _bin_values(edges: FloatArray, values: Array) -> Array:
    """Return the number of sorted `edges`, sentinels included, that are at most each value, as uint8."""
    sentinel_count = int(np.searchsorted(edges, _SENTINEL_EDGE, side="right"))
    return np.asarray(kernels.bin_values(edges[sentinel_count:], values) + np.uint8(sentinel_count))
