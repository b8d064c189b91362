"""The score test of an effect on held-out rows, and the drivers that it selects."""

import numpy as np
import pytest

from fuzzytx.boosting.effect_significance import compute_effect_z_score, compute_z_threshold, index_groups
from fuzzytx.boosting.term_importance import _adjust_for_correlation
from fuzzytx.data.target import Target


def compute_z_score(effect, y, groups=None):
    group_indices = index_groups(groups, np.arange(len(y)))
    return compute_effect_z_score(effect[None], np.zeros((1, len(y))), Target(y), group_indices)


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_z_score_matches_regression_t_statistic(unit):
    x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    y = 0.07 * x + noise
    assert compute_z_score(unit * x, unit * y) == pytest.approx(np.corrcoef(x, y)[0, 1] * 5000**0.5, rel=0.05)
    assert compute_z_score(-unit * x, unit * y) == 0


def test_rows_of_one_group_count_as_one_observation():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    y = 0.2 * x + noise
    groups = np.arange(200).repeat(25)
    assert compute_z_score(x[groups], y[groups]) > 4 * compute_z_score(x, y)
    assert compute_z_score(x[groups], y[groups], groups) == pytest.approx(compute_z_score(x, y), rel=0.15)


def test_large_effect_in_few_rows_is_significant():
    effect = 50.0 * (np.arange(1000) < 5)
    assert compute_z_score(effect, effect + np.random.default_rng(0).normal(size=1000)) > 10


def test_two_similar_residuals_are_not_significant():
    y = np.random.default_rng(0).normal(size=1000)
    y[:2] = 1
    assert compute_z_score(1.0 * (np.arange(1000) < 2), y) < 2


def test_threshold_grows_with_test_count():
    assert compute_z_threshold(0.05, 100) == compute_z_threshold(0.0005, 1) > 3.29


def test_only_opposed_effects_are_tested_net_of_each_other():
    shared, small, independent = np.random.default_rng(0).normal(size=(3, 1, 2000))
    effects = np.array([shared + 0.1 * small, -shared, independent, independent])
    net_effects, _ = zip(*_adjust_for_correlation(effects), strict=True)
    np.testing.assert_allclose(net_effects[0], 0.1 * small, atol=0.03)
    np.testing.assert_array_equal(net_effects[2], independent)


def test_null_model_omits_less_important_redundant_effects():
    shared, independent = np.random.default_rng(0).normal(size=(2, 1, 2000))
    _, removed_scores = zip(*_adjust_for_correlation(np.array([3 * shared, 2 * independent, shared])), strict=True)
    np.testing.assert_allclose(removed_scores, [4 * shared, 2 * independent, shared])
