"""Shapley values against their definition: the mean marginal contribution over all permutations of the features."""

import itertools

import numpy as np
import pytest

from fuzzytx.boosting.fit import fit_boosted_model
from fuzzytx.boosting.oblivious_trees.tree_ensemble import ObliviousTreeEnsemble
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.core import shapley
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import make_folds


def compute_reference_shapley_values(value_function, feature_count):
    """Return each feature's Shapley value. `value_function` maps a sorted tuple of features to its expected score."""
    coalition_values = {
        coalition: value_function(coalition)
        for size in range(feature_count + 1)
        for coalition in itertools.combinations(range(feature_count), size)
    }
    permutations = list(itertools.permutations(range(feature_count)))
    shapley_values = [0] * feature_count
    for permutation in permutations:
        for k, feature in enumerate(permutation):
            value_with = coalition_values[tuple(sorted(permutation[: k + 1]))]
            value_without = coalition_values[tuple(sorted(permutation[:k]))]
            shapley_values[feature] += (value_with - value_without) / len(permutations)
    return shapley_values


@pytest.mark.parametrize("axis_sizes", [(5,), (2, 3), (3, 1, 4), (2, 3, 2, 4)], ids=str)
def test_axis_tables_match_shapley_definition(axis_sizes):
    rng = np.random.default_rng(0)
    components = rng.normal(size=(2, *axis_sizes))
    marginals = [rng.dirichlet(np.ones(size)) for size in axis_sizes]

    def compute_conditional_mean(coalition):
        mean = components
        for axis in set(range(len(axis_sizes))) - set(coalition):
            mean = np.average(mean, axis + 1, marginals[axis], keepdims=True)
        return np.broadcast_to(mean, components.shape)

    marginal_offsets = np.cumsum([axis_sizes], axis=1) - axis_sizes
    shapes = shapley.PackedTermShapes(
        np.array([axis_sizes]), marginal_offsets, np.concatenate(marginals), np.array([0, components.size])
    )
    decomposition = shapley.ShapleyDecomposition(shapes, components, 2)
    np.testing.assert_allclose(decomposition.mean, compute_conditional_mean(()).reshape(2, -1)[:, 0])
    for axis, expected in enumerate(compute_reference_shapley_values(compute_conditional_mean, len(axis_sizes))):
        if axis_sizes[axis] > 1:
            actual = decomposition.compute_axis_tables(axis).reshape(components.shape)
            np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_tree_shapley_values_combine_repeated_splits_of_one_feature():
    x = np.random.default_rng(0).random((3, 3000))
    features = Features(list(x), [0] * 3)
    target = Target.from_values((x[0] > 0.4) * (np.floor(7 * x[1]) % 2) * (x[2] < 0.8))
    folds = make_folds(features, target, 2, 0)
    fitted = fit_boosted_model(features, target, folds, BoosterConfig(use_trees=True)).model.tree_ensemble
    reference_bins = fitted.reference_bins[:, :40]
    ensemble = ObliviousTreeEnsemble(
        fitted.bin_mappers, fitted.split_features[:9], fitted.thresholds[:9], fitted.leaf_values[:9], reference_bins
    )
    background_bins = np.array([coordinates.ravel() for coordinates in np.meshgrid(*reference_bins)])
    bins = ensemble.assign_bins(x[:, :3])
    shapley_values = ensemble.compute_shapley_values(bins, 3, float).values[:, 0]
    for row_bins, actual in zip(bins.T, shapley_values.T, strict=True):

        def compute_conditional_mean(coalition, row_bins=row_bins):
            is_fixed = np.isin(range(3), coalition)[:, None]
            return ensemble.compute_scores(np.where(is_fixed, row_bins[:, None], background_bins)).mean(dtype=float)

        np.testing.assert_allclose(actual, compute_reference_shapley_values(compute_conditional_mean, 3), atol=1e-6)
