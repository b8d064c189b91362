import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pytest

from fuzzytx import losses
from fuzzytx.boosting.smooth.kernels import RowBlock, update_gradients
from fuzzytx.core.kernels import allocate_workspace
from fuzzytx.data.target import Target

CLASSIFICATION_LOSSES = [losses.LogisticLoss(), losses.SoftmaxLoss(4)]
LOSSES = [*losses.REGRESSION_LOSSES.values(), *CLASSIFICATION_LOSSES]
EXACT_HESSIAN_LOSSES = [losses.SquaredLoss(), losses.REGRESSION_LOSSES["tweedie"], *CLASSIFICATION_LOSSES]
ROW_COUNT = 300  # More than one block.
STEP_SIZE = 1e-3


class GradientCase(NamedTuple):
    """Random targets and scores, the compiled gradients at those scores, and the row losses at an offset from them."""

    y: np.ndarray
    scores: np.ndarray
    buffers: losses.GradientBuffers
    compute_losses: Callable

    def estimate_negative_gradient(self, direction=1):
        step = STEP_SIZE * direction
        return (self.compute_losses(-step) - self.compute_losses(step)) / (2 * STEP_SIZE)

    def estimate_second_derivative(self, direction):
        step = STEP_SIZE * direction
        return (self.compute_losses(-step) - 2 * self.compute_losses(0) + self.compute_losses(step)) / STEP_SIZE**2


def make_gradient_case(loss):
    rng = np.random.default_rng(0)
    y = rng.integers(loss.class_count, size=ROW_COUNT) if loss.class_count else rng.lognormal(0, 0.5, ROW_COUNT)
    weights = rng.uniform(0.5, 2, ROW_COUNT)
    scores = rng.normal(0, 0.7 if loss.is_multiplicative else 2, (loss.output_count, ROW_COUNT))
    buffers = losses.GradientBuffers.from_target(y, weights, loss)
    buffers.scores[:] = scores
    update_gradients(loss, buffers, RowBlock(0, 0, ROW_COUNT, ROW_COUNT, allocate_workspace(16, np.float32)))
    # By convention, the gradient is that of half the squared error or half the deviance.
    factor = 0.5 if loss.is_quadratic or loss.is_multiplicative else 1

    def compute_losses(offset):
        return factor * weights * loss.compute_row_losses(y, loss.apply_inverse_link(scores + offset), 1)

    return GradientCase(y, scores, buffers, compute_losses)


@pytest.mark.parametrize("loss", EXACT_HESSIAN_LOSSES, ids=repr)
def test_gradient_and_hessian_match_finite_differences(loss):
    case = make_gradient_case(loss)
    for k, direction in enumerate(np.eye(loss.output_count)[:, :, None]):
        np.testing.assert_allclose(case.buffers.gradients[k], case.estimate_negative_gradient(direction), atol=2e-4)
        np.testing.assert_allclose(case.buffers.hessians[k], case.estimate_second_derivative(direction), atol=2e-4)


@pytest.mark.parametrize("loss_name", ["poisson", "gamma"])
def test_deviance_has_exact_gradient_and_bounded_newton_step(loss_name):
    case = make_gradient_case(losses.REGRESSION_LOSSES[loss_name])
    np.testing.assert_allclose(case.buffers.gradients[0], case.estimate_negative_gradient(), atol=2e-4)
    newton_steps = case.buffers.gradients[0] / case.buffers.hessians[0]
    np.testing.assert_allclose(newton_steps, 2 * np.tanh((np.log(case.y) - case.scores[0]) / 2), atol=1e-4)


def test_absolute_loss_gradient_matches_finite_differences_for_large_residuals():
    case = make_gradient_case(losses.REGRESSION_LOSSES["absolute"])
    is_large = np.abs(case.y - case.scores[0]) > 0.5
    expected = case.estimate_negative_gradient()[is_large]
    np.testing.assert_allclose(case.buffers.gradients[0, is_large], expected, rtol=0.02)


@pytest.mark.parametrize("loss", EXACT_HESSIAN_LOSSES, ids=repr)
def test_directional_curvature_matches_finite_differences(loss):
    case = make_gradient_case(loss)
    direction = np.random.default_rng(1).normal(size=case.scores.shape)
    expected = case.estimate_second_derivative(direction).sum()
    assert loss.compute_curvature(case.buffers, direction) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_initial_scores_predict_mean(loss):
    mean = Target(make_gradient_case(loss).y, loss).compute_mean()
    np.testing.assert_allclose(loss.apply_inverse_link(loss.compute_initial_scores(mean)[:, None])[:, 0], mean)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_inverse_link_sql_matches_python(loss):
    scores = make_gradient_case(loss).scores[:, :1]
    expressions = loss.build_inverse_link_sql([f"({score!r})" for score in scores[:, 0].tolist()])
    with closing(sqlite3.connect(":memory:")) as connection:
        actual = np.array(connection.execute(f"SELECT {', '.join(expressions)}").fetchone())
    if loss.class_count:
        actual /= actual.sum()
    np.testing.assert_allclose(actual, loss.apply_inverse_link(scores)[:, 0])
