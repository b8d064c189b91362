"""The mechanisms of the smooth boosting stage, each on a table that requires it."""

import numpy as np
import pytest

from fuzzytx.boosting.fit import fit_boosted_model
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.losses import REGRESSION_LOSSES
from fuzzytx.model_selection import folds


def fit_booster(x, y):
    features = Features(list(x), [0] * len(x))
    target = Target(y)
    return fit_boosted_model(features, target, folds.make_folds(features, target, None, 0), BoosterConfig())


def compute_test_rmse(x, true_y, noise_std):
    """Fit the first half of the rows with added noise, and return the RMSE against `true_y` on the second half."""
    train_row_count = len(true_y) // 2
    y = true_y[:train_row_count] + np.random.default_rng(1).normal(0, noise_std, train_row_count)
    model = fit_booster(x[:, :train_row_count], y).model
    return np.sqrt(np.mean((model.predict(x[:, train_row_count:])[0] - true_y[train_row_count:]) ** 2))


def test_ridge_initialization_fits_correlated_features_jointly():
    rng = np.random.default_rng(0)
    x = rng.random(1200) + 0.3 * rng.random((12, 1200))
    assert compute_test_rmse(x, np.resize([1, -1], 12) @ x, 0.02) < 0.04


def test_jump_detection_locates_discontinuity_between_nodes():
    x = np.random.default_rng(0).random((3, 80_000))
    assert compute_test_rmse(x, 4.0 * (x[0] > 0.413) + x[1], 0.1) < 0.06


def test_screening_finds_pure_interaction_among_many_features():
    x = np.random.default_rng(0).uniform(-1, 1, (80, 4000))
    assert compute_test_rmse(x, x[7] * x[31], 0.1) < 0.05


def test_pure_noise_is_not_fitted():
    x = np.random.default_rng(0).random((6, 1000))
    assert compute_test_rmse(x, np.zeros(1000), 1) < 0.1


def test_model_reproduces_in_sample_predictions():
    x = np.random.default_rng(0).random((3, 500))
    result = fit_booster(x, 100 * np.sin(6 * x[0]) * x[1])
    np.testing.assert_allclose(result.model.predict(x), result.predictions, atol=0.01)


def test_strong_slope_is_hardly_shrunk_on_small_table():
    rng = np.random.default_rng(0)
    slope_ratios = []
    for _ in range(8):
        x = rng.random((6, 400))
        y = 3 * x[0] + rng.normal(size=400)
        slopes = np.polyfit(x[0], np.column_stack([fit_booster(x, y).predictions[0], y]), 1)[0]
        slope_ratios.append(slopes[0] / slopes[1])
    assert np.mean(slope_ratios) > 0.91


def test_log_link_predictions_sum_to_training_total():
    rng = np.random.default_rng(0)
    x = rng.random((2, 400))
    features = Features(list(x), [0, 0])
    target = Target(rng.poisson(np.exp(4 * x[0] - 2)).astype(float), REGRESSION_LOSSES["poisson"])
    result = fit_boosted_model(features, target, folds.make_folds(features, target, None, 0), BoosterConfig())
    assert result.model.predict(x).sum() == pytest.approx(target.values.sum(), rel=5e-4)


def test_fold_models_reproduce_out_of_fold_predictions():
    x = np.random.default_rng(0).random((5, 2000))
    features = Features(list(x), [0] * 5)
    target = Target(50 + 10.0 * (x > 0.2).all(axis=0))
    fold_assignment = folds.make_folds(features, target, 3, 0)
    result = fit_boosted_model(features, target, fold_assignment, BoosterConfig(use_trees=True))
    row_indices = result.out_of_fold.row_indices
    fold_predictions = np.vstack([model.predict(x) for model in result.fold_models])
    actual = fold_predictions[fold_assignment.fold_indices[row_indices], row_indices]
    np.testing.assert_allclose(actual, result.out_of_fold.predictions[0], atol=1e-3)
