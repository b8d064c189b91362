"""Detection of duplicate rows. A duplicate in another fold leaks its target, and inflates the validation score.

A duplicate is a second copy of one observation. Equal rows can also be independent observations: a table of three
binary columns has only eight distinct rows, and holding out every occurrence of one would remove it from training. So
when most rows are repeats, they count as duplicates only where coincidence cannot explain them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray, generate_golden_ratio_sequence
from fuzzytx.data.features import HASH_MULTIPLIER, Features
from fuzzytx.data.target import Target

# A numeric column with more distinct values is a continuous measurement, whose values do not repeat by design.
_MAX_DISCRETE_VALUES = 32
# A column with at most this many distinct values may be a source tag, which only identifies a row's export.
_MAX_TAG_VALUES = 12
# The expected count, under independent columns, from which a row's repeats are coincidental. Higher flags more rows.
_MIN_EXPECTED_COUNT = 0.5
# Up to this many distinct discrete inputs form a lookup table. A higher limit misses duplicates in small tables.
_MAX_LOOKUP_ENTRIES = 64
# The mean row count per distinct input that a lookup table needs. With fewer, repeats look like repeated exports.
_MIN_ROWS_PER_LOOKUP_ENTRY = 5
# Up to this many distinct rows may be a designed experiment, in which all occur equally often.
_MAX_DESIGN_ROWS = 16
# With this many distinct continuous targets for one input, the target is noisy, so an exact repeat is no coincidence.
_MIN_NOISY_TARGET_COUNT = 5
# Inputs with several targets that occur this often, and this many times the median, are a placeholder: "no record".
_MIN_PLACEHOLDER_ROWS = 20
_MIN_PLACEHOLDER_RATIO = 10
# Inputs with independent repeats, per input with conflicting targets. With more, repeats are not duplicates as a rule.
_MAX_INDEPENDENT_RATIO = 0.1
# Rows sampled to estimate each column's cardinality: enough to exceed `_MAX_TAG_VALUES`, and cheap to sort.
_CARDINALITY_SAMPLE_ROWS = 200
# Rows in the screening test for near duplicates: more make it more reliable, but slow down tables without any.
_SCREENING_ROWS = 500


class DuplicateRows(NamedTuple):
    """The duplicate rows of a table.

    Attributes:
        groups: One code per row, shared by a row and its duplicates and by no other row.
        duplicate_count: The number of rows that duplicate another.
        is_exact: False if duplicates may differ in low-cardinality columns, such as the name of their export.
    """

    groups: IntArray
    duplicate_count: int
    is_exact: bool = True


def hash_rows_with_target(features: Features, target: Target) -> Array:
    """Return a uint64 hash of each row's features and target."""
    target_bits = np.asarray(target.values, float).view(np.uint64)
    return np.asarray(features.row_hashes + target_bits.byteswap() * HASH_MULTIPLIER)


def find_duplicate_rows(features: Features, target: Target) -> DuplicateRows:
    """Group each row with its exact or near duplicates."""
    hashes = hash_rows_with_target(features, target)
    # `has_unique_rows` is cached, so repeated calls on the same unique features skip the sort.
    repeat_count = 0 if features.has_unique_rows else _count_repeats(hashes)
    if features.are_rows_independent or repeat_count >= len(hashes) / 2:
        return _group_unexplained_repeats(features, target, hashes)
    untagged_features = _drop_tag_columns(features, target)
    if untagged_features is not None:
        untagged_hashes = hash_rows_with_target(untagged_features, target)
        near_duplicates = _group_unexplained_repeats(untagged_features, target, untagged_hashes)
        if _has_many_repeats(near_duplicates.duplicate_count, len(hashes)):
            return near_duplicates._replace(is_exact=False)
    # Unless rows occur at least twice on average, every repeat is a duplicate, except those of a placeholder.
    if repeat_count and _count_repeats(features.row_hashes, _MIN_PLACEHOLDER_ROWS - 1):
        return _group_unexplained_repeats(features, target, hashes)
    return DuplicateRows(hashes.view(np.int64), repeat_count)


def _count_repeats(hashes: Array, min_predecessors: int = 1) -> int:
    """Return the number of `hashes` that equal at least `min_predecessors` earlier ones."""
    sorted_hashes = np.sort(hashes)
    return int(np.count_nonzero(sorted_hashes[min_predecessors:] == sorted_hashes[:-min_predecessors]))


def _has_many_repeats(repeat_count: int, row_count: int) -> bool:
    """Return whether the repeats are frequent enough to indicate a second export, which would make half of the rows."""
    return repeat_count > row_count / 3


def _group_unexplained_repeats(features: Features, target: Target, hashes: Array) -> DuplicateRows:
    """Split the rows of each hash into as many groups as that hash has independent occurrences."""
    _, first_indices, distinct_indices, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    independent_counts = count_independent_occurrences(
        features.take_rows(first_indices), target.take_rows(first_indices), counts
    )
    # The rows of one hash are assigned round-robin to its independent occurrences.
    groups = hashes.view(np.int64) + rank_within_groups(distinct_indices) % independent_counts[distinct_indices]
    return DuplicateRows(groups, int((counts - independent_counts).sum()))


def group_conflicting_rows(features: Features, target: Target, groups: IntArray) -> IntArray:
    """Return the `groups` of `find_duplicate_rows`, with one code for rows that differ only in a discrete target.

    Once equal rows share a fold, inputs that occur in two folds always have two different targets. A model would learn
    to predict the opposite of what it has seen, and validation would reward that. Where equal rows are independent
    observations there is no such leak, and `groups` is unchanged.
    """
    if features.has_unique_rows or features.are_rows_independent:
        return groups
    if not target.class_count and len(np.unique(target.values)) > _MAX_DISCRETE_VALUES:
        return groups
    _, first_indices, input_indices, row_counts = np.unique(
        features.row_hashes, return_index=True, return_inverse=True, return_counts=True
    )
    target_counts, group_counts = (
        np.bincount(input_indices[np.unique(codes, return_index=True)[1]], minlength=len(row_counts))
        for codes in (hash_rows_with_target(features, target), groups)
    )
    has_independent_repeats = group_counts > target_counts
    is_conflicting = (target_counts > 1) & ~has_independent_repeats
    # A placeholder's repeats say nothing about the other rows. If most inputs conflict, they recur by design.
    independent_count = np.count_nonzero(has_independent_repeats & (row_counts < _MIN_PLACEHOLDER_ROWS))
    if independent_count > _MAX_INDEPENDENT_RATIO * is_conflicting.sum() or is_conflicting.mean() > 0.5:
        return groups
    return np.where(is_conflicting[input_indices], groups[first_indices][input_indices], groups)


def rank_within_groups(groups: IntArray) -> IntArray:
    """Return, for each row, the number of earlier rows with the same code in `groups`. Codes start at 0."""
    group_sizes = np.bincount(groups)
    group_starts = np.cumsum(group_sizes) - group_sizes
    ranks = np.empty(len(groups), np.int64)
    ranks[np.argsort(groups, kind="stable")] = np.arange(len(groups)) - np.repeat(group_starts, group_sizes)
    return ranks


def _drop_tag_columns(features: Features, target: Target) -> Features | None:
    """Return only the high-cardinality columns if many rows repeat in those, always with the same target; else None."""
    sample_indices = (generate_golden_ratio_sequence(_CARDINALITY_SAMPLE_ROWS) * features.row_count).astype(int)
    sorted_samples = np.sort([np.asarray(column[sample_indices], float) for column in features.columns], axis=1)
    with np.errstate(invalid="ignore"):
        cardinalities = 1 + (np.diff(sorted_samples, axis=1) > 0).sum(axis=1)
    untagged_indices = np.flatnonzero(cardinalities > _MAX_TAG_VALUES)
    if not 0 < len(untagged_indices) < len(cardinalities):
        return None
    untagged_features = features.select_columns(untagged_indices.tolist())
    # Duplicates are equal in every such column, so a narrow value range of one column contains whole groups of them.
    screening_index = int(cardinalities.argmax())
    column = features.columns[screening_index]
    sample = sorted_samples[screening_index]
    sample = sample[~np.isnan(sample)]
    high = sample[np.clip(_SCREENING_ROWS * _CARDINALITY_SAMPLE_ROWS // features.row_count, 1, len(sample) - 1)]
    screening_rows = np.flatnonzero((column >= sample[0]) & (column <= high))
    for rows in (screening_rows, np.arange(features.row_count)):
        subset = untagged_features.take_rows(rows)
        repeat_count = _count_repeats(subset.row_hashes)
        if not _has_many_repeats(repeat_count, len(rows)):
            return None
        if repeat_count != _count_repeats(hash_rows_with_target(subset, target.take_rows(rows))):
            return None
    return untagged_features


def count_independent_occurrences(distinct_features: Features, target: Target, counts: IntArray) -> IntArray:
    """Return how many occurrences of each distinct row are independent observations. The rest are duplicates.

    Args:
        distinct_features: The features of each distinct row, once.
        target: The target of the same rows.
        counts: The number of occurrences of each of them in the table.
    """
    if distinct_features.are_rows_independent:
        return counts
    distinct_count = distinct_features.row_count
    common_factor = int(np.gcd.reduce(counts)) if distinct_count > _MAX_DESIGN_ROWS else 1
    if common_factor > 1 and counts.max() > common_factor:
        # Random counts have no common factor, so the whole table was concatenated that many times.
        counts = counts // common_factor
        common_factor = 1
    is_duplicated = ~_flag_placeholder_rows(distinct_features, target, counts)
    if counts.sum() >= 2 * distinct_count:
        is_duplicated &= _flag_improbable_repeats(distinct_features, target, counts, has_equal_counts=common_factor > 1)
    return np.where(is_duplicated, 1, counts)


def _flag_placeholder_rows(distinct_features: Features, target: Target, counts: IntArray) -> BoolArray:
    """Return a mask of the distinct rows whose inputs are far more frequent than most, and have several targets.

    Copying a row does not change its target, so such inputs recur by themselves, and will do so in new rows.
    """
    if distinct_features.has_unique_rows or counts.max() == 1:
        return np.zeros(len(counts), bool)
    _, input_indices, target_counts = np.unique(distinct_features.row_hashes, return_inverse=True, return_counts=True)
    row_counts = np.bincount(input_indices, counts)
    is_frequent = row_counts >= max(_MIN_PLACEHOLDER_ROWS, _MIN_PLACEHOLDER_RATIO * np.median(row_counts))
    has_several_targets = target_counts > 1
    if not target.class_count:
        # Among many distinct numbers, an exact repeat is no coincidence.
        has_several_targets &= target_counts <= _MAX_DISCRETE_VALUES
    return np.asarray((is_frequent & has_several_targets)[input_indices])


def _flag_improbable_repeats(
    distinct_features: Features, target: Target, counts: IntArray, has_equal_counts: bool
) -> BoolArray:
    """Return a mask of the distinct rows that are unlikely to occur twice by coincidence.

    `has_equal_counts` means that every distinct row occurs the same number of times.
    """
    distinct_count = distinct_features.row_count
    category_counts = distinct_features.category_counts
    _, input_indices, target_counts = np.unique(distinct_features.row_hashes, return_inverse=True, return_counts=True)
    # If one input occurs with many targets, each nearly unique, no target value repeats by coincidence.
    has_continuous_target = not target.class_count and len(np.unique(target.values)) > max(
        _MAX_DISCRETE_VALUES, distinct_count / 2
    )
    has_noisy_target = has_continuous_target & (target_counts[input_indices] >= _MIN_NOISY_TARGET_COUNT)
    columns = [np.asarray(column, float) for column in distinct_features.columns]
    if counts.sum() >= _MIN_ROWS_PER_LOOKUP_ENTRY * len(target_counts) and _is_lookup_table(
        columns, category_counts, target_counts, has_equal_counts
    ):
        return np.asarray(has_noisy_target)
    # The expected count of each row if the columns were independent: the row count times the marginal frequencies.
    expected_counts = np.full(distinct_count, float(distinct_count))
    key_index = int(np.argmax(category_counts))
    key_codes = np.unique(columns[key_index], return_inverse=True)[1]
    for j, (column, category_count) in enumerate(zip(columns, category_counts, strict=True)):
        values, value_indices, value_counts = np.unique(column, return_inverse=True, return_counts=True)
        if (
            category_counts[key_index]
            and j != key_index
            and not has_equal_counts
            and len(np.unique(key_codes * len(values) + value_indices)) == key_codes.max() + 1
        ):
            # The column is a function of the key category, such as a product's weight, so it adds no information.
            continue
        # The frequency of a continuous value excludes the row itself.
        is_continuous = not category_count and len(values) > _MAX_DISCRETE_VALUES
        expected_counts *= (value_counts[value_indices] - int(is_continuous)) / distinct_count
    return np.asarray(has_noisy_target | (expected_counts < _MIN_EXPECTED_COUNT))


def _is_lookup_table(
    columns: Sequence[FloatArray], category_counts: Sequence[int], target_counts: IntArray, has_equal_counts: bool
) -> bool:
    """Return whether the inputs describe a few recurring entities, such as products and their weights.

    `target_counts` holds the number of distinct targets of each distinct input.
    """
    entry_count = len(target_counts)
    has_fractions = any((np.nan_to_num(column) % 1).any() for column in columns)
    if entry_count <= max(category_counts):
        return not (has_equal_counts and has_fractions)
    if has_equal_counts:
        return False
    high_cardinality_count = sum(len(np.unique(column)) > _MAX_DISCRETE_VALUES for column in columns)
    has_few_entries = entry_count <= _MAX_DESIGN_ROWS or (
        entry_count <= _MAX_LOOKUP_ENTRIES and not has_fractions and high_cardinality_count < 2
    )
    # If most inputs occur with several targets, the inputs recur independently of any duplication.
    return has_few_entries or bool(np.mean(target_counts > 1) > 0.5)
