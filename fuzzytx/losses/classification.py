"""The binary and multiclass log losses. `Loss` documents their methods."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.losses.protocol import GradientBuffers, TargetScaling, compute_diagonal_curvature, compute_nonpositive_exp

# The link's bound on the log-odds between two classes. At 37 the larger probability rounds to 1 in float64; at this
# bound, 1 - p still has five significant digits.
_MAX_LOG_ODDS = 25
# Below every probability of the link, so it only keeps the loss finite for a method that predicts exactly 0.
_MIN_PROBABILITY = float(np.finfo(float).eps)


class LogisticLoss(NamedTuple):
    """The binary log loss. Its single score is the log-odds of class 1."""

    class_count: int = 2

    @property
    def is_multiplicative(self) -> bool:
        return False

    @property
    def is_median_based(self) -> bool:
        return False

    @property
    def output_count(self) -> int:
        return 1

    @property
    def is_quadratic(self) -> bool:
        return False

    def compute_target_scaling(self, values: Array, weights: FloatArray | None) -> TargetScaling:
        return TargetScaling()

    def compute_initial_scores(self, best_constant: FloatArray) -> FloatArray:
        return np.asarray(np.log(best_constant[1:] / best_constant[0]))

    def apply_inverse_link(self, scores: FloatArray) -> FloatArray:
        return compute_softmax(np.concatenate([np.zeros_like(scores), clip_class_scores(scores)]))

    def build_inverse_link_sql(self, scores: Sequence[str]) -> list[str]:
        (score,) = scores
        bound = f"{_MAX_LOG_ODDS}e0"
        clipped = f"CASE WHEN {score} > {bound} THEN {bound} WHEN {score} < -{bound} THEN -{bound} ELSE {score} END"
        return ["1e0", f"exp({clipped})"]

    def compute_row_losses(self, values: Array, predictions: FloatArray, error_scale: float) -> FloatArray:
        return _compute_log_losses(values, predictions)

    def compute_curvature(self, buffers: GradientBuffers, step: Array) -> float:
        return compute_diagonal_curvature(buffers, step)

    def compute_gradients(self, buffers: GradientBuffers, start: int, row_count: int, workspace: Array) -> None:
        y, weights, scores, gradients, hessians = buffers
        for i in range(row_count):
            row = np.uintp(start + i)
            weight = weights[row] if len(weights) else np.float32(1)
            # The odds of the less probable class, which cannot overflow.
            odds = compute_nonpositive_exp(-abs(scores[0, row]))
            probability = (np.float32(1) if scores[0, row] > 0 else odds) / (odds + np.float32(1))
            gradients[0, row] = weight * (y[row] - probability)
            hessians[0, row] = weight * probability * (np.float32(1) - probability)


class SoftmaxLoss(NamedTuple):
    """The log loss of three or more classes, with one score per class."""

    class_count: int

    @property
    def is_multiplicative(self) -> bool:
        return False

    @property
    def is_median_based(self) -> bool:
        return False

    @property
    def output_count(self) -> int:
        return self.class_count

    @property
    def is_quadratic(self) -> bool:
        return False

    def compute_target_scaling(self, values: Array, weights: FloatArray | None) -> TargetScaling:
        return TargetScaling()

    def compute_initial_scores(self, best_constant: FloatArray) -> FloatArray:
        return np.asarray(np.log(best_constant))

    def apply_inverse_link(self, scores: FloatArray) -> FloatArray:
        return compute_softmax(clip_class_scores(scores))

    def build_inverse_link_sql(self, scores: Sequence[str]) -> list[str]:
        # A floor relative to the maximum would repeat every score in every class's odds. Adding the minimum ratio of
        # the next class's odds also keeps the largest probability below 1, and agrees with the link to that ratio.
        min_ratio = f"{math.exp(-_MAX_LOG_ODDS):.2e}"
        next_scores = [*scores[1:], scores[0]]
        return [
            f"(exp({score}) + {min_ratio} * exp({next_score}))"
            for score, next_score in zip(scores, next_scores, strict=True)
        ]

    def compute_row_losses(self, values: Array, predictions: FloatArray, error_scale: float) -> FloatArray:
        return _compute_log_losses(values, predictions)

    def compute_curvature(self, buffers: GradientBuffers, step: Array) -> float:
        # The variance of the step under each row's class probabilities, which are recovered from the gradients.
        row_count = step.shape[1]
        weights = buffers.weights[:row_count] if len(buffers.weights) else np.float32(1)
        one_hot = buffers.y[:row_count] == np.arange(len(step), dtype=np.float32)[:, None]
        probabilities = one_hot - buffers.gradients[:, :row_count] / weights
        return float((weights * probabilities * np.square(step - (probabilities * step).sum(axis=0))).sum())

    def compute_gradients(self, buffers: GradientBuffers, start: int, row_count: int, workspace: Array) -> None:
        y, weights, scores, gradients, hessians = buffers
        # `workspace[0]` holds each row's maximum score, and `workspace[1]` its sum of odds.
        for i in range(row_count):
            workspace[0, i] = -np.inf
            workspace[1, i] = 0
        for k in range(len(scores)):
            for i in range(row_count):
                score = scores[k, np.uintp(start + i)]
                workspace[0, i] = score if score > workspace[0, i] else workspace[0, i]
        for k in range(len(scores)):
            for i in range(row_count):
                odds = compute_nonpositive_exp(scores[k, np.uintp(start + i)] - workspace[0, i])
                gradients[k, np.uintp(start + i)] = odds
                workspace[1, i] += odds
        for k in range(len(scores)):
            for i in range(row_count):
                row = np.uintp(start + i)
                weight = weights[row] if len(weights) else np.float32(1)
                probability = gradients[k, row] / workspace[1, i]
                gradients[k, row] = weight * (np.float32(y[row] == np.float32(k)) - probability)
                hessians[k, row] = weight * probability * (np.float32(1) - probability)


def compute_softmax(scores: FloatArray) -> FloatArray:
    """Return probabilities proportional to exp(`scores`), normalized along the first axis."""
    odds = np.exp(scores - scores.max(axis=0))
    return np.asarray(odds / odds.sum(axis=0))


def clip_class_scores(scores: FloatArray) -> FloatArray:
    """Bound the log-odds between any two classes, so that no probability is 0 or 1. The outputs are the first axis."""
    if len(scores) == 1:
        return scores.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    return np.asarray(np.maximum(scores, scores.max(axis=0) - _MAX_LOG_ODDS))


def _compute_log_losses(class_codes: Array, probabilities: FloatArray) -> FloatArray:
    """Return -log p of each row's true class, for `probabilities` of shape (classes, rows or 1)."""
    row_count = len(class_codes)
    row_probabilities = np.broadcast_to(probabilities, (len(probabilities), row_count))
    true_class_probabilities = row_probabilities[class_codes, np.arange(row_count)]
    return np.asarray(-np.log(np.maximum(true_class_probabilities, _MIN_PROBABILITY)))
