"""Scores and probabilities stay bounded when the classes are nearly or exactly separable."""

import dataclasses
import sqlite3

import numpy as np
import pytest

from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.fit import fit_boosted_model
from fuzzytx.boosting.oblivious_trees.binning import NumericBinMapper
from fuzzytx.boosting.oblivious_trees.learner import compute_leaf_updates
from fuzzytx.boosting.oblivious_trees.tree_ensemble import ObliviousTreeEnsemble
from fuzzytx.boosting.smooth import feature_scaling, terms
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.boosting.smooth.learner import compute_component_updates
from fuzzytx.boosting.tree_constants import SETTINGS as TREE_SETTINGS
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.inspection.contributions import compute_classification_contributions
from fuzzytx.losses import GradientBuffers, get_default_loss
from fuzzytx.model_selection import folds


def fit_classifier(x, class_codes):
    features = Features(list(x), [0] * len(x))
    target = Target.from_values(class_codes, class_codes.max() + 1)
    return fit_boosted_model(features, target, folds.make_folds(features, target, 3, 0), BoosterConfig())


def build_buffers(class_count, row_count, first_score):
    """Return a loss, and the buffers of rows of class 1 whose first score is `first_score`."""
    loss = get_default_loss(class_count)
    buffers = GradientBuffers.from_target(np.ones(row_count), None, loss)
    buffers.scores[:] = 0
    buffers.scores[0] = first_score
    return loss, buffers


def build_stump(output_count):
    return ObliviousTreeEnsemble(
        bin_mappers=(NumericBinMapper((0,), np.array([0.5]), 0),),
        split_features=np.zeros((1, 1), np.int64),
        thresholds=np.zeros((1, 1), np.uint8),
        leaf_values=np.zeros((1, output_count, 2), np.float32),
        reference_bins=np.zeros((1, 1), np.uint8),
    )


@pytest.mark.parametrize(("class_count", "first_score"), [(2, -20), (3, 20)])
def test_smooth_step_is_bounded_for_confidently_misclassified_rows(class_count, first_score):
    rng = np.random.default_rng(0)
    positions = rng.random((1, 500), np.float32)
    loss, buffers = build_buffers(class_count, 500, first_score)
    initial_scores = buffers.scores.copy()
    feature_scales = feature_scaling.fit_feature_scales(Features(list(positions), [0]), rng)
    axes = terms.pad_to_term_axes(terms.build_uniform_axes([0], feature_scales, 2))
    smooth_terms = terms.SmoothTerms(axes, np.zeros(2 * loss.output_count, np.float32), loss.output_count)
    compute_component_updates(smooth_terms, positions, loss, buffers, 1.0)
    assert np.abs(buffers.scores - initial_scores).max() == pytest.approx(SETTINGS.max_log_odds_change, rel=1e-4)


@pytest.mark.parametrize(("class_count", "first_score"), [(2, -20), (3, 20)])
def test_leaf_step_is_bounded_for_confidently_misclassified_rows(class_count, first_score):
    loss, buffers = build_buffers(class_count, 500, first_score)
    leaf_deltas = compute_leaf_updates(build_stump(loss.output_count), np.zeros((1, 500), np.uint8), loss, buffers, 1.0)
    assert np.abs(leaf_deltas).max() == SETTINGS.max_log_odds_change


def test_leaf_refit_uses_multiclass_regularization():
    loss, buffers = build_buffers(3, 9, 0)
    leaf_deltas = compute_leaf_updates(build_stump(3), np.zeros((1, 9), np.uint8), loss, buffers, 1.0)
    # Nine rows with p = 1/3 have G = 6 and H = 2.
    assert leaf_deltas[0, 1, 0] == pytest.approx(6 / (2 + TREE_SETTINGS.multiclass_l2_regularization), rel=1e-4)


def test_ridge_initialization_does_not_extrapolate_class_boundary():
    rng = np.random.default_rng(0)
    rating = rng.integers(1, 6, 20_000) * (rng.random(20_000) > 0.03)
    x = np.vstack([rating, rng.random((2, 20_000))])
    probabilities = np.array([0.999, 0.0002, 0.0002, 0.0002, 0.5, 0.9998])[rating]
    result = fit_classifier(x, (rng.random(20_000) < probabilities).astype(int))
    assert max(np.abs(model.compute_scores(x)).max() for model in result.fold_models) < 20


@pytest.mark.parametrize("scores", [[80], [-900], [80, 0, -900], [-900, 0, 80, 79]], ids=str)
def test_link_and_sql_keep_probabilities_inside_unit_interval(scores):
    loss = get_default_loss(max(2, len(scores)))
    probabilities = loss.apply_inverse_link(np.array(scores, float)[:, None])[:, 0]
    odds_sql = loss.build_inverse_link_sql([f"({score})" for score in scores])
    connection = sqlite3.connect(":memory:")
    odds = np.array(connection.execute(f"SELECT {', '.join(odds_sql)}").fetchone())
    connection.close()
    np.testing.assert_allclose(odds / odds.sum(), probabilities, atol=1e-10)
    for values in (probabilities, odds / odds.sum()):
        assert values.min() > 0
        assert values.max() < 1


def test_log_loss_is_that_of_predicted_probability():
    target = Target.from_values(np.array([0]), 2)
    probabilities = target.loss.apply_inverse_link(np.array([[500.0]]))
    assert target.compute_mean_loss(probabilities) == pytest.approx(-np.log(probabilities[0, 0]))


@pytest.mark.parametrize("class_count", [2, 3])
def test_contributions_sum_to_clipped_log_odds(class_count):
    x = np.random.default_rng(0).random((2, 600))
    result = fit_classifier(x, (x.mean(axis=0) * class_count).astype(int))
    assert result.out_of_fold.predictions.max() < 1
    model = dataclasses.replace(result.model, score_scale=10)
    probabilities = model.predict(x)
    classes = probabilities.argmax(axis=0)
    contributions = compute_classification_contributions(model, model.compute_shapley_values(x), probabilities, classes)
    sorted_probabilities = np.sort(probabilities, axis=0)
    expected = np.log(sorted_probabilities[-1] / sorted_probabilities[:-1].sum(axis=0))
    assert np.abs(model.compute_scores(x)).max() > 50
    np.testing.assert_allclose(contributions.sum(axis=0), expected, atol=1e-6)
