"""Assignment of rows to cross-validation folds, or to a single hold-out set.

Folds are stratified by class, keep groups and duplicate rows together, or follow time.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.data.features import HASH_MULTIPLIER, Features
from fuzzytx.data.target import Target
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.model_selection.duplicates import DuplicateRows, find_duplicate_rows, group_conflicting_rows

DEFAULT_FOLD_COUNT = 5
"""More folds train each model on more of the rows, at the cost of one fit each."""

MAX_CROSS_VALIDATION_ROWS = 30_000
"""Above this row count, a single hold-out set estimates the score as well as cross-validation does."""

MAX_FOLD_ENSEMBLE_ROWS = 100_000
"""Up to this row count, the mean of five folds' boosted models is still clearly more accurate than one model."""

# The size of a single hold-out set trades the precision of the score against training rows. The second fraction and
# the cap apply above `MAX_CROSS_VALIDATION_ROWS`.
_SMALL_TABLE_HOLDOUT_FRACTION = 0.25
_LARGE_TABLE_HOLDOUT_FRACTION = 0.1
_MAX_HOLDOUT_ROWS = 100_000
# Time-ordered folds test this fraction of the rows. The earliest rows only train, so that no training set is tiny.
_TIME_ORDERED_TEST_FRACTION = 2 / 3


@dataclass(frozen=True)
class Folds:
    """An assignment of rows to folds.

    Attributes:
        fold_indices: The fold that tests each row, or -1 for a row that is only trained on.
        fold_count: The number of folds; 1 for a single hold-out set.
        is_time_ordered: Whether each fold is trained only on the rows that precede it in time.
        groups: One code per row. Rows with the same code are not independent of each other.
    """

    fold_indices: IntArray
    fold_count: int
    is_time_ordered: bool = False
    groups: IntArray | None = None

    def get_train_mask(self, fold: int) -> BoolArray:
        """Return a mask of the training rows of `fold`."""
        return np.asarray(self.fold_indices < fold if self.is_time_ordered else self.fold_indices != fold)

    def get_test_indices(self, fold: int) -> IntArray:
        """Return the indices of the rows that `fold` holds out."""
        return np.flatnonzero(self.fold_indices == fold)

    def get_all_test_indices(self) -> IntArray:
        """Return the indices of all the held-out rows, ordered by fold."""
        return np.concatenate([self.get_test_indices(fold) for fold in range(self.fold_count)])


class ValidationOptions(NamedTuple):
    """The requested number of folds (None for the default), and the random seed of the fold assignment."""

    fold_count: int | None = None
    seed: int = 0


class OutOfFoldPredictions(NamedTuple):
    """Predictions for held-out rows, each by a model that was not trained on that row.

    Attributes:
        row_indices: The indices of the held-out rows.
        predictions: Numeric values or class probabilities, shape (outputs, rows).
        training_error_rates: For classification, the fraction of its training rows that each fold misclassifies.
    """

    row_indices: IntArray
    predictions: FloatArray
    training_error_rates: list[float]


def make_folds(
    features: Features,
    target: Target,
    fold_count: int | None,
    seed: int,
    groups: IntArray | None = None,
    times: Array | None = None,
) -> Folds:
    """Assign the rows to folds, so that a row and its duplicates share a fold.

    Args:
        features: The input columns.
        target: The target, whose classes stratify the folds.
        fold_count: The number of folds, or 1 for a single hold-out set. None means `DEFAULT_FOLD_COUNT` or, above
            `MAX_CROSS_VALIDATION_ROWS` rows, a single hold-out set.
        seed: The random seed.
        groups: One code per row. Rows with the same code also share a fold.
        times: One timestamp per row. If it is set, the folds follow time instead.
    """
    row_count = features.row_count
    is_large = row_count > MAX_CROSS_VALIDATION_ROWS
    is_holdout = fold_count == 1 or (fold_count is None and is_large)
    fold_count = 1 if is_holdout else fold_count or DEFAULT_FOLD_COUNT
    if is_large:
        holdout_fraction = min(_LARGE_TABLE_HOLDOUT_FRACTION, _MAX_HOLDOUT_ROWS / row_count)
    else:
        holdout_fraction = _SMALL_TABLE_HOLDOUT_FRACTION
    rng = np.random.default_rng(seed)
    has_user_groups = groups is not None
    duplicates = find_duplicate_rows(features, target)
    if times is not None:
        return _make_time_ordered_folds(
            _align_duplicate_times(times, duplicates),
            fold_count,
            holdout_fraction,
            groups if has_user_groups else duplicates.groups,
        )
    if groups is None:
        groups = group_conflicting_rows(features, target, duplicates.groups)
    else:
        groups = merge_duplicate_groups(groups, duplicates)
    if is_holdout and is_large and not has_user_groups:
        is_test_row = randomize_hashes(groups.view(np.uint64), seed) < np.uint64(holdout_fraction * 2.0**64)
        fold_indices = np.where(is_test_row, np.int16(0), np.int16(-1))
    else:
        partition_count = round(1 / holdout_fraction) if is_holdout else fold_count
        fold_indices = _assign_groups_to_folds(groups, target, partition_count, rng, balance_sizes=has_user_groups)
        if is_holdout:
            fold_indices = np.where(fold_indices == 0, 0, -1)
    if target.class_count:
        # A class that occurs in only one fold is absent from that fold's training rows, so it is never tested.
        bin_count = fold_indices.max() + 2  # one bin per fold, and one for -1
        class_fold_counts = np.bincount(
            target.values * bin_count + fold_indices + 1, minlength=target.class_count * bin_count
        ).reshape(-1, bin_count)
        is_in_single_fold = (class_fold_counts > 0).sum(axis=1) == 1
        fold_indices[is_in_single_fold[target.values]] = -1
    nonempty_folds = np.flatnonzero(np.bincount(fold_indices + 1)[1:])
    if not len(nonempty_folds):
        raise FuzzytxError("no row can be held out, because each class has only one row or one group.")
    # The extra last element maps -1 to -1.
    new_indices = np.full(fold_indices.max() + 2, -1, np.int16)
    new_indices[nonempty_folds] = np.arange(len(nonempty_folds))
    return Folds(new_indices[fold_indices], len(nonempty_folds), groups=groups)


def _align_duplicate_times(times: Array, duplicates: DuplicateRows) -> Array:
    """If every row has a duplicate, return the earliest time in each row's group; otherwise return `times`.

    The first case is a table that was exported more than once. In the second, rows that recur later keep their time,
    because the rows to be predicted will recur too.
    """
    if not duplicates.duplicate_count:
        return times
    time_order = np.argsort(times, kind="stable")
    _, first_indices, group_indices, group_sizes = np.unique(
        duplicates.groups[time_order], return_index=True, return_inverse=True, return_counts=True
    )
    if group_sizes.min() < 2:
        return times
    earliest_times = np.empty_like(times)
    earliest_times[time_order] = times[time_order][first_indices][group_indices]
    return earliest_times


def merge_duplicate_groups(groups: IntArray, duplicates: DuplicateRows) -> IntArray:
    """Return the user's `groups`, with one code for groups that duplicate each other row for row."""
    if not duplicates.duplicate_count:
        return groups
    group_codes, group_indices = np.unique(groups, return_inverse=True)
    # A sum of row hashes identifies a group's contents in any row order.
    content_hashes = np.zeros(len(group_codes), np.uint64)
    np.add.at(content_hashes, group_indices, randomize_hashes(duplicates.groups.view(np.uint64), 0))
    _, first_indices, content_indices = np.unique(content_hashes, return_index=True, return_inverse=True)
    return np.asarray(first_indices[content_indices][group_indices])


def randomize_hashes(hashes: Array, seed: int) -> Array:
    """Return a pseudorandom uint64 for each of `hashes`, determined by that hash and `seed`."""
    mixed_hashes = hashes ^ np.random.default_rng(seed).integers(1 << 63, dtype=np.uint64)
    for _ in range(2):
        mixed_hashes ^= mixed_hashes >> np.uint64(32)
        mixed_hashes *= HASH_MULTIPLIER
    return np.asarray(mixed_hashes)


def make_random_folds(target: Target, fold_count: int, seed: int, groups: IntArray | None = None) -> Folds:
    """Return unstratified folds of equal size for a class `target`, as in the papers.

    The only row of a class is never tested. Each of the `groups` shares a fold, and counts as its first row.
    """
    if groups is not None:
        _, first_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
        group_folds = make_random_folds(target.take_rows(first_indices), fold_count, seed)
        return Folds(group_folds.fold_indices[group_indices], fold_count, groups=groups)
    is_testable = np.bincount(target.values)[target.values] > 1
    testable_count = int(is_testable.sum())
    if fold_count > testable_count:
        raise FuzzytxError(
            f"too few rows: {fold_count} folds need at least {fold_count} rows or groups to hold out; "
            f"got {testable_count}.",
            "use fewer folds.",
        )
    fold_indices = np.full(len(is_testable), -1)
    fold_indices[is_testable] = np.random.default_rng(seed).permutation(testable_count) % fold_count
    return Folds(fold_indices, fold_count)


def _assign_groups_to_folds(
    groups: IntArray, target: Target, fold_count: int, rng: np.random.Generator, balance_sizes: bool
) -> IntArray:
    """Return each row's fold index, assigning whole groups round-robin.

    The groups are shuffled, and then sorted by the class of their first row and, with `balance_sizes`, largest first.
    """
    _, first_indices, group_indices, group_sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    group_count = len(first_indices)
    if group_count < 2:
        raise FuzzytxError(
            "all the rows are in one group, so none can be held out.", "provide more rows, or do not group them."
        )
    order = rng.permutation(group_count)
    sort_keys = []
    if balance_sizes:
        sort_keys.append(-group_sizes[order])
    if target.class_count:
        sort_keys.append(target.values[first_indices[order]])
    if sort_keys:
        order = order[np.lexsort(sort_keys)]
    group_folds = np.empty(group_count, np.int64)
    group_folds[order] = np.arange(group_count) % fold_count
    return np.asarray(group_folds[group_indices])


def _make_time_ordered_folds(times: Array, fold_count: int, holdout_fraction: float, groups: IntArray | None) -> Folds:
    """Return up to `fold_count` expanding-window folds. A single fold tests the latest `holdout_fraction` of rows."""
    sorted_times = np.sort(times)
    test_fraction = holdout_fraction if fold_count == 1 else _TIME_ORDERED_TEST_FRACTION
    start_fractions = 1 - test_fraction * np.arange(fold_count, 0, -1) / fold_count
    start_times = np.unique(sorted_times[(start_fractions * len(times)).astype(int)])
    start_times = start_times[start_times > sorted_times[0]]
    if not len(start_times):
        raise FuzzytxError(
            "nearly all the rows have the same time, so none can be held out.", "do not order the folds by time."
        )
    fold_indices = np.searchsorted(start_times, times, side="right") - 1
    return Folds(fold_indices, len(start_times), is_time_ordered=True, groups=groups)
