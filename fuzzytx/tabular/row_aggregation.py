"""A canonical form of the training rows: the fit then ignores their order, and a frequency weight of 2 is a repeat."""

import dataclasses
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, IntArray
from fuzzytx.data.features import hash_rows
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.model_selection.duplicates import count_independent_occurrences, rank_within_groups
from fuzzytx.model_selection.folds import randomize_hashes
from fuzzytx.preprocessing.training_data import TrainingData

# Bounds the rows that huge frequency weights expand to. Every distinct row may still give each fold two pieces.
_MAX_EXPANDED_ROWS = 200_000
_MIN_PIECE_LIMIT = 10


class AggregatedRows(NamedTuple):
    """The aggregated `data`, the index in it of each original row, and the fraction of rows that have a duplicate."""

    data: TrainingData
    indices: IntArray
    duplicate_fraction: float


def aggregate_rows(data: TrainingData) -> AggregatedRows:
    """Sort the rows by their hashes, and merge identical ones that are in the same group.

    Duplicates become one row with their total weight. A row that repeats by chance, as in a table of a few yes/no
    columns, becomes that many pieces of equal weight, so that every fold can see it.
    """
    outcomes = np.array([data.target.values, *([] if data.exposure is None else [data.exposure])], float)
    # The factor keeps the two hashes from commuting, as when an input and the target swap values.
    row_hashes = data.features.row_hashes + hash_rows(outcomes) * np.uint64(3)
    if data.groups is not None:
        groups = _renumber_groups_by_content(data.groups, row_hashes)
        data = dataclasses.replace(data, groups=groups)
        row_hashes = row_hashes + randomize_hashes(groups.astype(np.uint64), 0)
    _, first_indices, distinct_indices = np.unique(row_hashes, return_index=True, return_inverse=True)
    if len(first_indices) < 2:
        raise FuzzytxError(f"fitting needs at least 2 distinct rows; got n_samples = {len(first_indices)}.")
    total_weights = np.bincount(distinct_indices, data.target.weights).astype(float)
    repeat_counts = total_weights if data.has_frequency_weights else np.bincount(distinct_indices)
    piece_limit = max(_MIN_PIECE_LIMIT, _MAX_EXPANDED_ROWS // len(first_indices))
    counts = np.minimum(repeat_counts, piece_limit).astype(int)
    aggregated = data.take(first_indices)
    piece_counts = count_independent_occurrences(aggregated.features, aggregated.target, counts)
    # A factor that is common to all the counts is a table that was concatenated with itself.
    is_duplicated = (piece_counts == 1) & (counts > np.gcd.reduce(counts)) & (data.groups is None)
    if piece_counts.max() > 1:
        aggregated = data.take(first_indices.repeat(piece_counts))
    weights = (total_weights / piece_counts).repeat(piece_counts)
    target = dataclasses.replace(aggregated.target, weights=weights if np.ptp(weights) else None)
    first_pieces = np.cumsum(piece_counts) - piece_counts
    piece_offsets = rank_within_groups(distinct_indices) % piece_counts[distinct_indices]
    aggregated = dataclasses.replace(aggregated, target=target)
    duplicate_fraction = float(counts[is_duplicated].sum() / counts.sum())
    return AggregatedRows(aggregated, first_pieces[distinct_indices] + piece_offsets, duplicate_fraction)


def _renumber_groups_by_content(groups: IntArray, row_hashes: Array) -> IntArray:
    """Return codes for the same `groups` that depend on neither their labels nor the order of the rows."""
    group_indices = np.unique(groups, return_inverse=True)[1]
    content_hashes = np.zeros(group_indices.max() + 1, np.uint64)
    np.add.at(content_hashes, group_indices, randomize_hashes(row_hashes, 0))
    return np.asarray(content_hashes.argsort(kind="stable").argsort()[group_indices])
