"""Assignment of rows to stratified, grouped and time-ordered folds."""

import numpy as np
import pytest

from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import make_folds


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("distinct_count", "expected_fold_count"), [(200, 5), (20_000, 1)])
def test_duplicate_rows_share_fold(rng, distinct_count, expected_fold_count):
    duplicate_count = distinct_count * 3 // 4
    x = rng.random(distinct_count)
    x = np.concatenate([x, x[:duplicate_count]])
    folds = make_folds(Features([x], [0]), Target(x), None, 0)
    np.testing.assert_array_equal(folds.fold_indices[distinct_count:], folds.fold_indices[:duplicate_count])
    assert folds.fold_count == expected_fold_count


def test_duplicate_groups_share_fold(rng):
    x = np.tile(rng.random(200), 2)
    folds = make_folds(Features([x], [0]), Target(x), None, 0, groups=np.arange(400) // 4)
    np.testing.assert_array_equal(folds.fold_indices[200:], folds.fold_indices[:200])


def test_time_ordered_folds_train_on_earlier_rows_only(rng):
    times = rng.integers(50, size=500)
    folds = make_folds(Features([times], [0]), Target(times), None, 0, times=times)
    for fold in range(5):
        assert times[folds.get_train_mask(fold)].max() < times[folds.get_test_indices(fold)].min()


def test_time_ordered_folds_assign_duplicate_to_fold_of_original(rng):
    x = np.tile(rng.random(200), 2)
    folds = make_folds(Features([x], [0]), Target(x), None, 0, times=np.arange(400))
    np.testing.assert_array_equal(folds.fold_indices[200:], folds.fold_indices[:200])


@pytest.mark.parametrize(("duplicate_count", "is_reassigned"), [(100, False), (300, True)])
def test_time_ordered_folds_reassign_duplicates_only_if_all_rows_repeat(rng, duplicate_count, is_reassigned):
    x, y = rng.random((2, 300))
    row_indices = np.append(np.arange(300), np.arange(duplicate_count))
    times = np.arange(len(row_indices))
    fold_indices = make_folds(Features([x[row_indices]], [0]), Target(y[row_indices]), 5, 0, times=times).fold_indices
    assert (fold_indices[300:] == fold_indices[:duplicate_count]).all() == is_reassigned
    assert (np.diff(fold_indices) < 0).any() == is_reassigned


def test_folds_are_stratified_by_class(rng):
    classes = rng.permutation(np.repeat([0, 1, 2], [400, 85, 15]))
    folds = make_folds(Features([rng.random(500)], [0]), Target.from_values(classes, 3), 5, 0)
    for fold in range(5):
        assert np.bincount(classes[folds.get_test_indices(fold)]).tolist() == [80, 17, 3]


def test_groups_of_unequal_size_give_balanced_folds(rng):
    groups = np.arange(55).repeat([100] * 5 + [2] * 50)
    x = rng.random(len(groups))
    folds = make_folds(Features([x], [0]), Target(x), 5, 0, groups=groups)
    assert np.bincount(folds.fold_indices).tolist() == [120] * 5


def test_class_with_single_row_is_never_held_out(rng):
    classes = np.append(np.arange(100) % 2, 2)
    folds = make_folds(Features([rng.random(101)], [0]), Target.from_values(classes, 3), 5, 0)
    assert folds.get_all_test_indices().size == 100
    assert folds.fold_indices[-1] == -1
