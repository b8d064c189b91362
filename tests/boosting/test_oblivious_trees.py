"""Oblivious trees: one round against a NumPy reference, the identities of their effects, and each mechanism's table."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import pytest

from fuzzytx.boosting.fit import BoostingResult, fit_boosted_model
from fuzzytx.boosting.oblivious_trees import binning, learner
from fuzzytx.boosting.oblivious_trees.learner import BinnedFeatures, TreeConstraints, TreeLearner
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.boosting.tree_constants import SETTINGS
from fuzzytx.core.leaf_kernels import NO_SPLIT
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection import folds


class RuleFit(NamedTuple):
    result: BoostingResult
    train_y: np.ndarray
    test_x: np.ndarray


def fit_booster(x, y, category_counts=None, times=None, use_trees=True, max_order=None):
    features = Features(list(x), category_counts or [0] * len(x))
    target = Target.from_values(y)
    config = BoosterConfig(use_trees=use_trees, max_order=max_order)
    return fit_boosted_model(features, target, folds.make_folds(features, target, 3, 0, times=times), config)


def evaluate_rule(x):
    return 3.0 * ((x[0] > 0.3) & (x[1] < 0.6) & (x[2] > 0.2) & (x[3] < 0.75) & (x[4] > 0.35))


def compute_out_of_fold_mse(result, y):
    return np.mean((result.out_of_fold.predictions[0] - y[result.out_of_fold.row_indices]) ** 2)


def compute_reference_gain(leaf_indices, gradients, hessians):
    hessian_sums = np.bincount(leaf_indices, hessians)
    return (np.bincount(leaf_indices, gradients) ** 2 / (hessian_sums + SETTINGS.l2_regularization)).sum()


def grow_one_tree(tree_learner):
    tree_learner.launch_rounds(1)
    tree_learner.wait_for_rounds()
    return tree_learner.get_trees(1)


@pytest.fixture(scope="module")
def rule_fit():
    """A fit on six numeric features and one categorical; the target is a rule on five plus the category's parity."""
    rng = np.random.default_rng(0)
    x = np.vstack([rng.random((6, 6000)), rng.integers(20, size=6000)])
    x[0, ::10] = np.nan
    noiseless_y = evaluate_rule(x) + x[6] % 2
    train_y = noiseless_y[:3000] + rng.normal(0, 0.2, 3000)
    return RuleFit(fit_booster(x[:, :3000], train_y, [0] * 6 + [20]), train_y, x[:, 3000:])


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_round_selects_greedy_splits_and_newton_leaf_values(class_count, monkeypatch):
    monkeypatch.setattr(learner, "SETTINGS", dataclasses.replace(SETTINGS, gain_noise_std=0))
    rng = np.random.default_rng(0)
    row_count = 3000
    train_rows = slice(2500)
    bins = rng.integers([[2], [10], [60]], size=(3, row_count)).astype(np.uint8)
    y = bins[0] * np.sin(bins[2] / 9) + bins[1] % 4 + rng.normal(size=row_count)
    target = Target.from_values(y.argsort().argsort() * class_count // row_count if class_count else y, class_count)
    output_count = target.loss.output_count
    initial_scores = rng.normal(0, 0.3, (output_count, row_count))
    binned_features = BinnedFeatures(bins, [(0,), (1,), (2,)], np.arange(3))
    constraints = TreeConstraints(SETTINGS.max_depth, 3)
    tree_learner = TreeLearner(binned_features, target, train_rows.stop, initial_scores, constraints, rng)
    tree = grow_one_tree(tree_learner)
    assert (tree.gain_multipliers == 1).all()

    predictions = target.loss.apply_inverse_link(initial_scores)[-output_count:, train_rows]
    gradients = target.to_output_matrix()[-output_count:, train_rows] - predictions
    hessians = predictions * (1 - predictions) if class_count else np.ones_like(predictions)
    leaf_indices = np.zeros(row_count, int)
    for level, (split_feature, threshold) in enumerate(zip(tree.split_features[0], tree.thresholds[0], strict=True)):
        gains = {
            (feature, candidate): compute_reference_gain(
                (leaf_indices + ((bins[feature] > candidate) << level))[train_rows],
                tree.output_signs[0] @ gradients,
                hessians.sum(axis=0),
            )
            for feature in range(3)
            for candidate in range(bins[feature].max())
        }
        assert gains[split_feature, threshold] == pytest.approx(max(gains.values()), rel=1e-4)
        leaf_indices += (bins[split_feature] > threshold) << level
    for k, scores in enumerate(tree_learner.gradients.scores):
        gradient_sums = np.bincount(leaf_indices[train_rows], gradients[k], 1 << SETTINGS.max_depth)
        hessian_sums = np.bincount(leaf_indices[train_rows], hessians[k], 1 << SETTINGS.max_depth)
        leaf_values = SETTINGS.learning_rate * gradient_sums / (hessian_sums + tree_learner.state.l2_regularization)
        np.testing.assert_allclose(tree.leaf_values[0, k], leaf_values, atol=1e-4)
        np.testing.assert_allclose(scores, initial_scores[k] + leaf_values[leaf_indices], atol=1e-4)


def test_threshold_is_refined_to_fine_bin():
    bins = np.random.default_rng(0).integers(4, 250, size=(1, 2000)).astype(np.uint8)
    binned_features = BinnedFeatures(bins, [(0,)], np.arange(1))
    target = Target((bins[0] > 101) - 0.5)
    rng = np.random.default_rng(0)
    tree_learner = TreeLearner(binned_features, target, 2000, np.zeros((1, 2000)), TreeConstraints(3, 1), rng)
    assert grow_one_tree(tree_learner).thresholds[0, 0] == 101


def test_trees_improve_on_rule_above_max_smooth_order():
    x = np.random.default_rng(0).random((6, 8000))
    y = evaluate_rule(x)
    smooth_errors = fit_booster(x[:, :4000], y[:4000], use_trees=False).model.predict(x[:, 4000:]) - y[4000:]
    tree_errors = fit_booster(x[:, :4000], y[:4000]).model.predict(x[:, 4000:]) - y[4000:]
    assert tree_errors.std() < 0.8 * smooth_errors.std()


def test_out_of_fold_error_and_drivers_include_trees(rule_fit):
    result = rule_fit.result
    # A few rows at the rule's boundary dominate the error, so its true value takes many rows to measure.
    rng = np.random.default_rng(1)
    x = np.vstack([rng.random((6, 60_000)), rng.integers(20, size=60_000)])
    x[0, ::10] = np.nan
    test_mse = np.mean((result.model.predict(x)[0] - evaluate_rule(x) - x[6] % 2) ** 2) + 0.2**2
    assert compute_out_of_fold_mse(result, rule_fit.train_y) == pytest.approx(test_mse, rel=0.25)
    assert {column for driver in result.drivers for column in driver.columns} == {0, 1, 2, 3, 4, 6}


def test_effects_of_all_subsets_sum_to_partial_dependence(rule_fit):
    ensemble = rule_fit.result.model.tree_ensemble
    ensemble = dataclasses.replace(
        ensemble,
        split_features=ensemble.split_features[:5],
        thresholds=ensemble.thresholds[:5],
        leaf_values=ensemble.leaf_values[:5],
    )
    bins = ensemble.assign_bins(rule_fit.test_x[:, :4])
    columns = np.array([mapper.columns[0] for mapper in ensemble.bin_mappers])[ensemble.mapper_indices]
    reference_indices = np.random.default_rng(0).integers(ensemble.reference_bins.shape[1], size=(7, 100_000))
    background_bins = np.take_along_axis(ensemble.reference_bins, reference_indices[columns], axis=1)
    for fixed_columns in [(), (1,), (6,), (0, 1), (1, 3, 4)]:
        is_fixed = np.isin(columns, fixed_columns)[:, None]
        expected = [ensemble.compute_scores(np.where(is_fixed, row[:, None], background_bins)).mean() for row in bins.T]
        subsets = [
            subset for size in range(len(fixed_columns) + 1) for subset in itertools.combinations(fixed_columns, size)
        ]
        np.testing.assert_allclose(ensemble.compute_effects(bins, subsets).sum(axis=0)[0], expected, atol=1e-3)


@pytest.mark.parametrize("max_order", [1, 2])
def test_max_order_limits_trees(max_order):
    x = np.random.default_rng(0).random((5, 2000))
    model = fit_booster(x, evaluate_rule(x) + np.floor(23 * x[0]) % 3, max_order=max_order).model
    assert model.tree_ensemble
    assert max(len(term.columns) for term in model.describe_terms()) == max_order


def test_high_cardinality_pair_is_learned():
    rng = np.random.default_rng(0)
    x = rng.integers(200, size=(2, 1500)).repeat(6, axis=1)[:, rng.permutation(9000)]
    y = rng.normal(size=(200, 200))[x[0], x[1]] + rng.normal(0, 0.3, 9000)
    assert compute_out_of_fold_mse(fit_booster(x.astype(float), y, [200, 200]), y) < 0.3


def test_target_encoding_is_cross_fitted():
    rng = np.random.default_rng(0)
    category_codes = rng.integers(3000, size=4000)
    y = rng.normal(size=4000)
    fold_indices = rng.integers(binning.CROSS_FIT_FOLD_COUNT, size=4000)
    _, train_bins = binning.bin_target_encoding(category_codes, 3000, y, None, fold_indices)
    is_singleton = np.bincount(category_codes)[category_codes] == 1
    assert len(set(train_bins[is_singleton])) == 1
    assert abs(np.corrcoef(train_bins, y)[0, 1]) < 0.05


def test_high_cardinality_noise_selects_no_trees():
    rng = np.random.default_rng(0)
    y = rng.normal(size=4000)
    result = fit_booster(rng.integers(500, size=(3, 4000)).astype(float), y, [500] * 3)
    assert result.model.tree_ensemble is None
    assert compute_out_of_fold_mse(result, y) > 0.99 * y.var()


def test_time_ordered_folds_refit_trees_on_all_rows():
    x = np.random.default_rng(0).random((5, 3000))
    y = evaluate_rule(x)
    result = fit_booster(x, y, times=np.arange(3000))
    assert (result.model.tree_ensemble.thresholds != NO_SPLIT).any()
    np.testing.assert_allclose(result.model.predict(x), result.predictions, atol=0.01)
    assert np.abs(result.predictions[0] - y)[-300:].mean() < 0.05


def test_inconsistent_tree_arrays_are_rejected(rule_fit):
    model = rule_fit.result.model
    ensemble = model.tree_ensemble
    numeric_mapper = ensemble.bin_mappers[0]
    categorical_mapper = ensemble.bin_mappers[-1]
    out_of_range_mappers = (dataclasses.replace(numeric_mapper, columns=(9,)), *ensemble.bin_mappers[1:])
    for instance, changes, message in [
        (ensemble, {"split_features": ensemble.split_features + len(ensemble.reference_bins)}, "split_features must"),
        (ensemble, {"leaf_values": ensemble.leaf_values[:, :, :2]}, "leaf_values"),
        (ensemble, {"reference_bins": ensemble.reference_bins[:, :0]}, "reference_bins must"),
        (numeric_mapper, {"edges": numeric_mapper.edges[::-1]}, "ascending order"),
        (categorical_mapper, {"bins": categorical_mapper.bins[:, :2]}, "bins must"),
        (model, {"tree_ensemble": dataclasses.replace(ensemble, bin_mappers=out_of_range_mappers)}, "feature indices"),
    ]:
        with pytest.raises(ValueError, match=message):
            dataclasses.replace(instance, **changes)


def test_target_encoding_is_cross_fitted_by_group(monkeypatch):
    fold_assignments = []
    bin_target_encoding = binning.bin_target_encoding

    def record_folds(category_codes, category_count, y, weights, fold_indices):
        fold_assignments.append(set(zip(category_codes, fold_indices, strict=True)))
        return bin_target_encoding(category_codes, category_count, y, weights, fold_indices)

    monkeypatch.setattr(binning, "bin_target_encoding", record_folds)
    groups = np.arange(100).repeat(12)
    features = Features([groups.astype(float)], [100])
    target = Target(np.random.default_rng(0).normal(size=1200))
    fit_boosted_model(features, target, folds.make_folds(features, target, 3, 0, groups), BoosterConfig(use_trees=True))
    assert fold_assignments
    assert all(len(pairs) == len(dict(pairs)) for pairs in fold_assignments)
