"""The regression losses: squared error, Tweedie deviance and absolute error. `Loss` documents their methods."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuzzytx.core import metrics
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.core.jit.compiler import subroutine
from fuzzytx.losses.protocol import GradientBuffers, TargetScaling, compute_diagonal_curvature, compute_nonpositive_exp

# Keeps the initial log-scale score finite when every training value is zero.
_MIN_INITIAL_MEAN = 1e-9
# Keeps the deviance finite for a prediction of zero.
_MIN_PREDICTED_MEAN = 1e-30
# Bounds log-scale scores in the gradient, so that their exponentials and products stay within float32.
_MAX_LOG_SCORE = 20
# The width over which the absolute error's kink is smoothed, in target scales: a larger one biases toward the mean.
_GRADIENT_SMOOTHING = 0.01
# Bounds the absolute error's surrogate Hessian, in target scales: a smaller one lets well-fitted rows stall a step.
_HESSIAN_SMOOTHING = 0.1


class SquaredLoss(NamedTuple):
    """The squared error, with the identity link."""

    class_count: int = 0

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
        return True

    def compute_target_scaling(self, values: Array, weights: FloatArray | None) -> TargetScaling:
        safe_scale = metrics.compute_safe_scale(values)
        mean = float(np.average(values / safe_scale, weights=weights)) * safe_scale
        max_deviation = float(np.abs(values - mean).max()) or 1.0
        std = max_deviation * math.sqrt(np.average(np.square((values - mean) / max_deviation), weights=weights)) or 1.0
        return TargetScaling(center=mean, scale=std, score_offset=mean, score_scale=std)

    def compute_initial_scores(self, best_constant: FloatArray) -> FloatArray:
        return best_constant

    def apply_inverse_link(self, scores: FloatArray) -> FloatArray:
        return scores

    def build_inverse_link_sql(self, scores: Sequence[str]) -> list[str]:
        return list(scores)

    def compute_row_losses(self, values: Array, predictions: FloatArray, error_scale: float) -> FloatArray:
        return np.asarray(np.square((predictions[0] - values) / error_scale))

    def compute_curvature(self, buffers: GradientBuffers, step: Array) -> float:
        return compute_diagonal_curvature(buffers, step)

    def compute_gradients(self, buffers: GradientBuffers, start: int, row_count: int, workspace: Array) -> None:
        y, weights, scores, gradients, hessians = buffers
        for i in range(row_count):
            row = np.uintp(start + i)
            weight = weights[row] if len(weights) else np.float32(1)
            gradients[0, row] = weight * (y[row] - scores[0, row])
            if len(hessians):
                hessians[0, row] = weight


class TweedieLoss(NamedTuple):
    """The deviance of a non-negative target whose variance is proportional to mean ** `power`, with the log link.

    A `power` of 1 is the Poisson deviance, for counts, and 2 is the gamma deviance. A power between them allows
    continuous values with exact zeros.
    """

    power: float

    @property
    def class_count(self) -> int:
        return 0

    @property
    def output_count(self) -> int:
        return 1

    @property
    def is_quadratic(self) -> bool:
        return False

    @property
    def is_multiplicative(self) -> bool:
        return True

    @property
    def is_median_based(self) -> bool:
        return False

    def compute_target_scaling(self, values: Array, weights: FloatArray | None) -> TargetScaling:
        safe_scale = metrics.compute_safe_scale(values)
        mean = float(np.average(values / safe_scale, weights=weights)) * safe_scale or 1.0
        # Rows of a highly dispersed target, such as rare claims, carry little information, so they are downweighted.
        relative_variance = float(np.average(np.square(values / mean - 1), weights=weights))
        return TargetScaling(scale=mean, mean_weight=1 / max(1, relative_variance), score_offset=math.log(mean))

    def compute_initial_scores(self, best_constant: FloatArray) -> FloatArray:
        return np.asarray(np.log(best_constant.clip(_MIN_INITIAL_MEAN)))

    def apply_inverse_link(self, scores: FloatArray) -> FloatArray:
        return np.exp(scores)

    def build_inverse_link_sql(self, scores: Sequence[str]) -> list[str]:
        return [f"exp({scores[0]})"]

    def compute_row_losses(self, values: Array, predictions: FloatArray, error_scale: float) -> FloatArray:
        y = values / error_scale
        mean = np.maximum(predictions[0] / error_scale, _MIN_PREDICTED_MEAN)
        p = self.power
        log_ratios = np.log(np.where(y > 0, y / mean, 1))
        if p == 1:
            half_deviances = y * log_ratios - y + mean
        elif p == 2:
            half_deviances = y / mean - 1 - log_ratios
        else:
            half_deviances = (
                y ** (2 - p) / (1 - p) / (2 - p) - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p)
            )
        return np.asarray(2 * np.maximum(half_deviances, 0))

    def compute_curvature(self, buffers: GradientBuffers, step: Array) -> float:
        return compute_diagonal_curvature(buffers, step)

    def compute_gradients(self, buffers: GradientBuffers, start: int, row_count: int, workspace: Array) -> None:
        y, weights, scores, gradients, hessians = buffers
        for i in range(row_count):
            row = np.uintp(start + i)
            score = scores[0, row]
            score = (
                np.float32(-_MAX_LOG_SCORE)
                if score < -_MAX_LOG_SCORE
                else np.float32(_MAX_LOG_SCORE)
                if score > _MAX_LOG_SCORE
                else score
            )
            mean = _compute_exp(score)
            row_weight = weights[row] if len(weights) else np.float32(1)
            weight = row_weight * _compute_exp(np.float32(1 - self.power) * score)
            # (y + mean)/2 gives the true Hessian in expectation, and a Newton step below 2 and close to log(y/mean).
            gradient = weight * (y[row] - mean)
            hessian = weight * (y[row] + mean) / np.float32(2)
            gradients[0, row] = gradient
            hessians[0, row] = hessian


class AbsoluteLoss(NamedTuple):
    """The absolute error, which the median minimizes. Its gradient is smoothed around a residual of zero."""

    class_count: int = 0

    @property
    def output_count(self) -> int:
        return 1

    @property
    def is_quadratic(self) -> bool:
        return False

    @property
    def is_multiplicative(self) -> bool:
        return False

    @property
    def is_median_based(self) -> bool:
        return True

    def compute_target_scaling(self, values: Array, weights: FloatArray | None) -> TargetScaling:
        median = float(metrics.compute_quantiles(values, np.array(0.5), weights))
        is_off_median = values != median
        # The median of the nonzero absolute deviations, because this loss is for targets whose outliers skew a mean.
        scale = float(np.median(np.abs(values[is_off_median] - median))) if is_off_median.any() else 1.0
        return TargetScaling(center=median, scale=scale, score_offset=median, score_scale=scale)

    def compute_initial_scores(self, best_constant: FloatArray) -> FloatArray:
        return best_constant

    def apply_inverse_link(self, scores: FloatArray) -> FloatArray:
        return scores

    def build_inverse_link_sql(self, scores: Sequence[str]) -> list[str]:
        return list(scores)

    def compute_row_losses(self, values: Array, predictions: FloatArray, error_scale: float) -> FloatArray:
        return np.asarray(np.abs((predictions[0] - values) / error_scale))

    def compute_curvature(self, buffers: GradientBuffers, step: Array) -> float:
        return compute_diagonal_curvature(buffers, step)

    def compute_gradients(self, buffers: GradientBuffers, start: int, row_count: int, workspace: Array) -> None:
        y, weights, scores, gradients, hessians = buffers
        for i in range(row_count):
            row = np.uintp(start + i)
            weight = weights[row] if len(weights) else np.float32(1)
            residual = y[row] - scores[0, row]
            gradients[0, row] = weight * residual / (abs(residual) + np.float32(_GRADIENT_SMOOTHING))
            # The true Hessian is zero almost everywhere, so use that of a wider quadratic through the current point.
            hessians[0, row] = weight / (abs(residual) + np.float32(_HESSIAN_SMOOTHING))


@subroutine
def _compute_exp(t: Any) -> Any:
    """Return exp(t) for either sign of `t`, in a form that vectorizes."""
    decay = compute_nonpositive_exp(-abs(t))
    return decay if t < 0 else np.float32(1) / decay
