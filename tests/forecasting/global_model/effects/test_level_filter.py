"""The Kalman filter and smoother, against the dense formulas of generalized least squares."""

import numpy as np
import pytest

from fuzzytx.forecasting.global_model.effects import level_filter, seasonal_terms

STEP_COUNT = 30
SIGNAL_RATIO = 0.2


@pytest.fixture
def weights():
    weights = np.random.default_rng(0).uniform(0.5, 2, STEP_COUNT)
    weights[[0, 1, 12, -1]] = 0
    return weights


def build_smoother(weights):
    differences = np.diff(np.eye(STEP_COUNT), axis=0)
    return np.linalg.solve(np.diag(weights) + differences.T @ differences / SIGNAL_RATIO, np.diag(weights))


def test_innovations_give_generalized_cross_products(weights):
    columns = np.random.default_rng(1).normal(size=(STEP_COUNT, 3))
    innovations, _ = level_filter.compute_innovations(columns[None], weights[None], np.array([SIGNAL_RATIO]))
    expected = columns.T @ np.diag(weights) @ (np.eye(STEP_COUNT) - build_smoother(weights)) @ columns
    np.testing.assert_allclose(level_filter.compute_gram(innovations)[0], expected)


def test_smoothed_level_solves_penalized_least_squares(weights):
    values = np.random.default_rng(2).normal(size=STEP_COUNT)
    levels = level_filter.smooth_levels(values[None], weights[None], np.array([SIGNAL_RATIO]))
    np.testing.assert_allclose(levels[0], build_smoother(weights) @ values)


@pytest.mark.parametrize("signal_ratio", [0.003, 0.05, 0.5])
def test_selected_signal_ratio_is_slightly_above_true_one(signal_ratio):
    rng = np.random.default_rng(0)
    shape = (40, 1000)
    regressor = np.broadcast_to(np.arange(1000) > 600, shape)
    values = rng.normal(0, signal_ratio**0.5, shape).cumsum(axis=1) + rng.normal(size=shape) + 5 * regressor
    ratios = level_filter.select_signal_ratios(np.stack([values, regressor], axis=2), np.ones(shape), np.ones(40))
    assert 1 < np.median(ratios) / signal_ratio < 2


def test_phase_means_are_weighted():
    columns = np.array([1.0, 10, 3, 20, 8]).reshape(1, 5, 1)
    seasonal_terms.remove_phase_means(columns, np.array([[1.0, 1, 3, 1, 0]]), 2)
    assert columns.ravel().tolist() == [-1.5, -5, 0.5, 5, 5.5]
