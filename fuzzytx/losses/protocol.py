"""The interface of a loss function, and the buffers and routines that its implementations share."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba.extending import overload

from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.core.jit.compiler import JIT_OPTIONS, subroutine

# exp(-30) is about 1e-13, which is negligible in float32. For lower exponents, the truncated series loses accuracy.
_MIN_EXPONENT = -30


class GradientBuffers(NamedTuple):
    """The per-row training state of one model, in float32.

    Attributes:
        y: The target values or class codes, shape (rows,).
        weights: The row weights, shape (rows,); empty if they are all 1.
        scores: The current raw scores, shape (outputs, rows).
        gradients: The negative gradient of the loss with respect to `scores`, times the weight; shape (outputs, rows).
        hessians: The second derivative times the weight, shape (outputs, rows); empty if it is 1 for every row.
    """

    y: Array
    weights: Array
    scores: Array
    gradients: Array
    hessians: Array

    @classmethod
    def from_target(cls, values: Array, weights: FloatArray | None, loss: Loss) -> GradientBuffers:
        """Allocate the buffers for the target `values`. The scores are left uninitialized."""
        shape = (loss.output_count, len(values))
        return cls(
            y=values.astype(np.float32),
            weights=np.empty(0, np.float32) if weights is None else weights.astype(np.float32),
            scores=np.empty(shape, np.float32),
            gradients=np.zeros(shape, np.float32),
            hessians=np.zeros((0, 0) if loss.is_quadratic and weights is None else shape, np.float32),
        )


class TargetScaling(NamedTuple):
    """The standardization of a target for boosting, and its inverse on the scores.

    The booster fits (y - center) / scale, with row weights normalized to a mean of `mean_weight`. Its score s
    corresponds to score_offset + score_scale·s for the original target.
    """

    center: float = 0
    scale: float = 1
    mean_weight: float = 1
    score_offset: float = 0
    score_scale: float = 1


class Loss(Protocol):
    """A loss function and its link, as used by the booster, the reports and the SQL export."""

    @property
    def class_count(self) -> int:
        """The number of classes, or 0 for regression."""

    @property
    def output_count(self) -> int:
        """The number of scores per row."""

    @property
    def is_quadratic(self) -> bool:
        """Whether the second derivative is constant, so that one Newton step is exact."""

    @property
    def is_multiplicative(self) -> bool:
        """Whether the score is the logarithm of a numeric prediction, so that effects multiply."""

    @property
    def is_median_based(self) -> bool:
        """Whether the best constant prediction is the median instead of the mean."""

    def compute_target_scaling(self, values: Array, weights: FloatArray | None) -> TargetScaling:
        """Return the standardization of the target `values` that makes the hyperparameters independent of scale."""

    def compute_initial_scores(self, best_constant: FloatArray) -> FloatArray:
        """Return the scores that predict `best_constant`, which is a number or the class proportions."""

    def apply_inverse_link(self, scores: FloatArray) -> FloatArray:
        """Convert `scores` to predictions: numeric values, or one probability per class."""

    def build_inverse_link_sql(self, scores: Sequence[str]) -> list[str]:
        """Convert SQL expressions for the `scores` to one for the prediction, or one per class for its odds.

        The query normalizes the odds to sum to 1.
        """

    def compute_row_losses(self, values: Array, predictions: FloatArray, error_scale: float) -> FloatArray:
        """Return each row's unweighted loss against the true `values`. Numeric errors are divided by `error_scale`."""

    def compute_curvature(self, buffers: GradientBuffers, step: Array) -> float:
        """Return the second derivative of the total loss along `step`, a change in the scores of the leading rows."""

    def compute_gradients(self, buffers: GradientBuffers, start: int, row_count: int, workspace: Array) -> None:
        """Fill `buffers.gradients` and `buffers.hessians` for `row_count` rows from index `start`.

        Numba compiles this method. `workspace` is temporary storage of at least shape (2, row_count).
        """


def fill_gradients(loss: Loss, buffers: GradientBuffers, start: int, row_count: int, workspace: Array) -> None:
    """Call `loss.compute_gradients`. Kernels call this function, because Numba cannot call a named tuple's method."""
    loss.compute_gradients(buffers, start, row_count, workspace)


@overload(fill_gradients, jit_options=JIT_OPTIONS, strict=False)  # type: ignore[untyped-decorator]
def _get_gradient_implementation(loss_type: Any, *_argument_types: Any) -> Any:
    return loss_type.instance_class.compute_gradients


@subroutine
def compute_nonpositive_exp(t: Any) -> Any:
    """Return exp(t) for t <= 0, as the 64th power of its Taylor series at t/64. A call to `exp` would not vectorize."""
    t = (t if t > np.float32(_MIN_EXPONENT) else np.float32(_MIN_EXPONENT)) * np.float32(1 / 64)
    power = np.float32(1) + t * (
        np.float32(1) + t * (np.float32(1 / 2) + t * (np.float32(1 / 6) + t * np.float32(1 / 24)))
    )
    power *= power * power * power
    power *= power * power * power
    return power * power * power * power


def compute_diagonal_curvature(buffers: GradientBuffers, step: Array) -> float:
    """Return Σ hessian·step², the curvature along `step` of a loss whose Hessian is diagonal."""
    hessians = buffers.hessians[:, : step.shape[1]] if len(buffers.hessians) else 1
    return float((np.square(step) * hessians).sum())
