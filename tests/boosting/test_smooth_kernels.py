"""One round of smooth boosting, against a NumPy reference implementation."""

import numpy as np
import pytest

from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.smooth import feature_scaling, kernels, terms
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig, ResolvedHyperparameters
from fuzzytx.boosting.smooth.learner import SmoothLearner
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target

ROW_COUNT = 700
TRAIN_ROW_COUNT = 600
SAMPLE_SIZE = 400
LEARNING_RATE = 0.6
CANDIDATES = [{0: 3}, {2: 33}, {0: 5, 1: 4}, {0: 2, 1: 2, 2: 3}]  # node count by feature index


def compute_memberships(positions, candidate):
    """Return the memberships A, shape (cell_count, row_count), with the first axis varying slowest."""
    row_count = positions.shape[1]
    memberships = np.ones((1, row_count))
    for feature, node_count in candidate.items():
        distances = np.abs(positions[feature] * (node_count - 1) - np.arange(node_count)[:, None])
        memberships = (memberships[:, None] * np.maximum(0, 1 - distances)).reshape(-1, row_count)
    return memberships


def run_reference_round(positions, gradients, hessians):
    """Return the candidates' gains, the best candidate's components, and the change in the scores."""
    gains = []
    for candidate in CANDIDATES:
        memberships = compute_memberships(positions, candidate)[:, :SAMPLE_SIZE]
        gradient_sums = gradients[:, :SAMPLE_SIZE] @ memberships.T
        hessian_sums = hessians[:, :SAMPLE_SIZE] @ memberships.T
        squared_sums = gradients[:, :SAMPLE_SIZE] ** 2 @ memberships.T**2
        gains.append(((gradient_sums**2 - squared_sums) / (hessian_sums + SETTINGS.gain_l2)).sum())
    memberships = compute_memberships(positions, CANDIDATES[np.argmax(gains)])
    train_memberships = memberships[:, :TRAIN_ROW_COUNT].T
    denominators = hessians @ train_memberships + SETTINGS.component_l2
    components = gradients @ train_memberships / denominators
    direction = components @ memberships
    train_direction = direction[:, :TRAIN_ROW_COUNT]
    noise_gain = (gradients**2 @ train_memberships**2 / denominators).sum()
    slope = (gradients * train_direction).sum() - LEARNING_RATE**3 * noise_gain
    curvature = (hessians * train_direction**2).sum() + SETTINGS.line_search_l2 * (components**2).sum()
    step_size = LEARNING_RATE * min(slope / curvature, SETTINGS.max_step_size)
    return gains, step_size * components, step_size * direction


def build_learner_and_batch(class_count):
    rng = np.random.default_rng(0)
    x = rng.random((3, ROW_COUNT)).astype(np.float32)
    y = np.sin(5 * x[0]) * x[1] + rng.normal(0, 0.2, ROW_COUNT)
    target = Target.from_values(y.argsort().argsort() * class_count // ROW_COUNT if class_count else y, class_count)
    feature_scales = feature_scaling.fit_feature_scales(Features(list(x), [0] * 3), rng)
    hyperparameters = ResolvedHyperparameters.from_config(BoosterConfig(), ROW_COUNT, 1, class_count)
    learner = SmoothLearner(x, target, TRAIN_ROW_COUNT, feature_scales, hyperparameters, rng)
    axes = np.full((1, len(CANDIDATES), terms.MAX_ORDER), terms.UNUSED_AXIS)
    for candidate_axes, candidate in zip(axes[0], CANDIDATES, strict=True):
        candidate_axes[: len(candidate)] = [
            terms.build_uniform_axes([j], feature_scales, node_count)[0] for j, node_count in candidate.items()
        ]
    batch = kernels.CandidateBatch(
        first_round=0,
        sample_size=SAMPLE_SIZE,
        axes=axes,
        orders=terms.count_used_axes(axes),
        gains=np.zeros(axes.shape[:2]),
        sample_offsets=np.zeros(1),
        learning_rate=LEARNING_RATE,
    )
    return learner, batch


@pytest.mark.parametrize("class_count", [0, 2, 3])
@pytest.mark.parametrize("kernel_name", ["run_rounds", "run_stage"])
def test_round_matches_reference(class_count, kernel_name):
    learner, batch = build_learner_and_batch(class_count)
    state = learner.state
    (block,) = learner._blocks
    initial_scores = state.buffers.scores.copy()
    gradients = state.buffers.gradients[:, :TRAIN_ROW_COUNT].astype(float)
    hessians = state.buffers.hessians[:, :TRAIN_ROW_COUNT] if class_count else np.ones_like(gradients)
    gains, components, score_changes = run_reference_round(state.positions, gradients, hessians)
    if kernel_name == "run_stage":
        for stage in kernels.STAGES:
            kernels.run_stage(stage, state, batch, 0, block)
    else:
        kernels.run_rounds(learner.loss, state, batch, 1, block)
    np.testing.assert_allclose(batch.gains[0], gains, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(state.components[: components.size], components.ravel(), rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(state.buffers.scores - initial_scores, score_changes, rtol=1e-3, atol=1e-5)
