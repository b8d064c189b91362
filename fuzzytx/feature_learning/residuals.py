"""The gradient of the loss at the predictions of a first fit, which shows what that fit is missing."""

from typing import NamedTuple, Self

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import Folds

_MAX_OUTPUTS = 4  # The most frequent classes that are screened. Each costs a histogram per candidate.


def compute_design_effect(terms: FloatArray, groups: IntArray | None) -> float:
    """Return the factor, at least 1, by which dependence within `groups` inflates the variance of a sum of `terms`.

    `terms` has the shape (output_count, row_count), and a mean of 0.
    """
    if groups is None:
        return 1
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_squares = sum(np.square(np.bincount(group_indices, values)).sum() for values in terms)
    return max(1, float(group_squares / (np.square(terms).sum() or 1)))


class Residuals(NamedTuple):
    """Standardized gradients. For a row whose prediction is right on average, E[gradient²] = hessian.

    Attributes:
        row_indices: The rows of the training data, in random order.
        fold_indices: The fold that held out each row.
        predictions: The values or class probabilities of the first fit.
        gradients: The weighted negative gradients, shape (output_count, row_count).
        hessians: Their expected squares, of the same shape.
        design_effect: The result of `compute_design_effect`.
        row_deviance: The mean loss of a row, in the units of a squared z-score, due to the screened outputs.
    """

    row_indices: IntArray
    fold_indices: IntArray
    predictions: FloatArray
    gradients: FloatArray
    hessians: FloatArray
    design_effect: float
    row_deviance: float

    @classmethod
    def from_predictions(cls, target: Target, predictions: FloatArray, row_indices: IntArray, folds: Folds) -> Self:
        """Return the residuals of the `predictions` for `row_indices`. `target` and `folds` cover all the rows."""
        order = np.random.default_rng(0).permutation(len(row_indices))
        row_indices, predictions = row_indices[order], predictions[:, order]
        target = target.take_rows(row_indices)
        gradients = target.compute_residuals(predictions)
        if target.class_count:
            outputs = np.argsort(-target.compute_mean(), kind="stable")[
                : 1 if target.class_count == 2 else _MAX_OUTPUTS
            ]
            gradients, hessians = gradients[outputs], (predictions * (1 - predictions))[outputs]
        else:
            hessians = predictions / predictions.mean() if target.loss.is_multiplicative else np.ones_like(gradients)
        if target.weights is not None:
            weights = target.weights / target.weights.mean()
            gradients, hessians = gradients * weights, hessians * weights**2
        gradients = gradients - hessians * (gradients.sum(axis=1) / hessians.sum(axis=1))[:, None]
        if not target.class_count:
            gradients = gradients / (np.sqrt(np.square(gradients).sum() / hessians.sum()) or 1)
        design_effect = compute_design_effect(gradients, None if folds.groups is None else folds.groups[row_indices])
        row_deviance = 1.0
        if target.class_count:
            screened_fraction = len(gradients) / target.loss.output_count
            row_deviance = 2 * target.compute_mean_loss(predictions) * screened_fraction
        fold_indices = folds.fold_indices[row_indices]
        return cls(row_indices, fold_indices, predictions, gradients, hessians, design_effect, row_deviance)
