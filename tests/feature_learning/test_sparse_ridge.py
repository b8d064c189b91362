"""The cross-fitted sparse ridge regression."""

import numpy as np
import pytest
from scipy import sparse

from fuzzytx.feature_learning import sparse_ridge
from fuzzytx.feature_learning.sparse_ridge import CrossFitting, RidgeTarget, cross_fit_ridge
from fuzzytx.model_selection.folds import Folds

ROW_COUNT = 300
RNG = np.random.default_rng(0)
MATRIX = sparse.csr_array((RNG.random((ROW_COUNT, 40)) < 0.2).astype(np.float32))
Y = (MATRIX @ RNG.normal(size=(40, 2)) + RNG.normal(size=(ROW_COUNT, 2))).astype(np.float32)
WEIGHTS = RNG.uniform(0.2, 1.8, ROW_COUNT).astype(np.float32)
ROW_INDICES = np.arange(ROW_COUNT)
FOLDS = {
    "random": Folds(ROW_INDICES % 5, 5),
    "holdout": Folds(np.where(ROW_INDICES % 4, -1, 0), 1),
    "time": Folds(ROW_INDICES // 75 - 1, 3, is_time_ordered=True),
}


@pytest.fixture(autouse=True)
def fix_penalty(monkeypatch):
    monkeypatch.setattr(sparse_ridge, "_PENALTIES", np.array([(3, 3)], np.float32))


def fit_blocks(y, folds):
    return cross_fit_ridge([MATRIX[:, :10], MATRIX[:, 10:]], RidgeTarget(y, WEIGHTS, 1), CrossFitting.from_folds(folds))


def solve_directly(rows):
    x, weights = MATRIX.toarray()[rows], WEIGHTS[rows, None]
    y = Y[rows] - np.average(Y[rows], axis=0, weights=WEIGHTS[rows])
    return np.linalg.solve(x.T @ (weights * x) + 3 * np.eye(40), x.T @ (weights * y))


@pytest.mark.parametrize("name", FOLDS)
def test_held_out_scores_equal_direct_solution_on_training_rows(name):
    folds = FOLDS[name]
    scores = sum(fit.scores for fit in fit_blocks(Y, folds))
    for fold in range(folds.fold_count):
        rows = folds.get_test_indices(fold)
        expected = MATRIX[rows] @ solve_directly(folds.get_train_mask(fold))
        assert np.linalg.norm(scores[rows] - expected) < 0.05 * np.linalg.norm(expected)


def test_final_weights_of_time_ordered_folds_include_latest_rows():
    weights = np.vstack([fit.weights for fit in fit_blocks(Y, FOLDS["time"])])
    np.testing.assert_allclose(weights, solve_directly(ROW_INDICES), atol=0.06)


@pytest.mark.parametrize("name", FOLDS)
def test_no_fit_trains_on_rows_that_it_scores(name):
    train_masks, fit_indices, _ = CrossFitting.from_folds(FOLDS[name])
    assert not train_masks[ROW_INDICES, fit_indices].any()


@pytest.mark.parametrize("name", ["holdout", "time"])
def test_scores_of_untested_rows_ignore_held_out_rows(name):
    folds = FOLDS[name]
    train_masks, fit_indices, _ = CrossFitting.from_folds(folds)
    is_tested = folds.fold_indices >= 0
    assert not train_masks[is_tested][:, np.unique(fit_indices[~is_tested])].any()


def test_one_strong_column_among_many_useless_ones_is_hardly_shrunk(monkeypatch):
    monkeypatch.undo()  # The penalty is selected.
    rng = np.random.default_rng(0)
    is_present = rng.random((2000, 1000)) < np.append(0.2, np.full(999, 0.01))
    y = (0.5 * is_present[:, :1] + rng.normal(size=(2000, 1))).astype(np.float32)
    matrix = sparse.csr_array(is_present * np.float32(0.3))
    cross_fitting = CrossFitting.from_folds(Folds(np.arange(2000) % 5, 5))
    (fit,) = cross_fit_ridge([matrix], RidgeTarget(y, np.ones(2000, np.float32), 1), cross_fitting)
    # The target is centered, so a row with the column exceeds it by 0.5 · (1 - 0.2).
    assert 0.3 * fit.weights[0, 0] == pytest.approx(0.4, abs=0.1)
    assert fit.weights[1:].std() < 0.04
