"""The loss functions that the booster minimizes. Scores and predictions have shape (outputs, rows).

- `protocol`: the `Loss` interface, the gradient buffers, and routines that the losses share.
- `regression`: squared error, Tweedie deviance and absolute error.
- `classification`: binary and multiclass log loss.

A loss is a named tuple, so that it can be passed to a kernel, which Numba then specializes for that loss's
`compute_gradients`. docs/architecture.md describes how to add one.
"""

from fuzzytx.losses.classification import LogisticLoss, SoftmaxLoss, compute_softmax
from fuzzytx.losses.protocol import GradientBuffers, Loss, TargetScaling, fill_gradients
from fuzzytx.losses.regression import AbsoluteLoss, SquaredLoss, TweedieLoss

__all__ = [
    "REGRESSION_LOSSES",
    "GradientBuffers",
    "LogisticLoss",
    "Loss",
    "SoftmaxLoss",
    "SquaredLoss",
    "TargetScaling",
    "compute_softmax",
    "fill_gradients",
    "get_default_loss",
]

REGRESSION_LOSSES: dict[str, Loss] = {
    "squared": SquaredLoss(),
    "poisson": TweedieLoss(1.0),
    "gamma": TweedieLoss(2.0),
    "tweedie": TweedieLoss(1.5),
    "absolute": AbsoluteLoss(),
}
"""The loss for each value of the `loss` option."""


def get_default_loss(class_count: int) -> Loss:
    """Return the log loss for `class_count` classes, or the squared error if `class_count` is 0."""
    if not class_count:
        return SquaredLoss()
    return LogisticLoss() if class_count == 2 else SoftmaxLoss(class_count)
