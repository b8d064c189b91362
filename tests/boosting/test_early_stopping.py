"""No validation set takes part in selecting the iteration at which it is scored."""

import numpy as np
import pytest

from fuzzytx.boosting import smooth_stage, tree_stage
from fuzzytx.boosting.early_stopping import BestIterations, ValidationSets, select_best_iterations
from fuzzytx.boosting.fit import fit_boosted_model
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection import folds


@pytest.mark.parametrize("fold", range(3))
def test_best_iteration_excludes_scored_fold(fold):
    losses = np.array([[2.0, 2, 2], [1, 1, 1], [3, 3, 3]])
    losses[2, fold] = -100
    best_iterations = select_best_iterations(list(losses))
    assert best_iterations.overall == 2
    assert best_iterations.leave_one_out[fold] == 1


def test_single_holdout_is_split_into_two_validation_sets():
    validation_sets = ValidationSets([Target(np.array([1.0, 1, 2, 2]))], [np.zeros((1, 4))])
    assert validation_sets.baseline_losses.tolist() == [2, 8]
    assert validation_sets.combine_scores([np.zeros((1, 4)), np.ones((1, 4))]).tolist() == [[0, 0, 1, 1]]


@pytest.mark.parametrize("fold_count", [1, 3])
def test_out_of_fold_predictions_use_leave_one_out_iterations(fold_count, monkeypatch):
    def select_untrained_iterations(losses):
        overall, leave_one_out = select_best_iterations(losses)
        return BestIterations(overall, [0] * len(leave_one_out))

    for module in (smooth_stage, tree_stage):
        monkeypatch.setattr(module, "select_best_iterations", select_untrained_iterations)
    monkeypatch.setattr(smooth_stage, "has_ridge_features", lambda feature_scales: False)
    x = np.random.default_rng(0).random((5, 2000))
    features = Features(list(x), [0] * 5)
    target = Target((x > 0.2).all(axis=0).astype(float))
    result = fit_boosted_model(
        features, target, folds.make_folds(features, target, fold_count, 0), BoosterConfig(use_trees=True)
    )
    assert len(result.model.terms)
    assert result.model.tree_ensemble
    # At iteration 0, each fold predicts the mean of its training rows.
    assert len(np.unique(result.out_of_fold.predictions)) <= fold_count
