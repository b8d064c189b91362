"""The target of a tabular method, and the significance test of its predictions against a baseline."""

import dataclasses
import math
from dataclasses import dataclass, field

import numpy as np

from fuzzytx import losses
from fuzzytx.core import metrics
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.losses import Loss

# The z-score that a gain over the baseline needs: a higher one passes less noise, but misses more weak models.
_MIN_GAIN_Z_SCORE = 3
# The z-score of the score test that suffices alone. Folds train on each other's rows, so on noise its standard
# deviation is up to √2, and this passes about 0.5%.
_SUFFICIENT_SCORE_Z = 3.5
# The z-score of the score test that confirms a gain. With k events it is at most about √k, so a few cannot pass.
_CONFIRMING_SCORE_Z = 2
# A model with no terms differs from the baseline by a smaller fraction of the loss, but always in the same direction.
_MIN_RELATIVE_GAIN = 1e-5
# The rows of mean weight added to each class: it keeps log-probabilities finite, at a small bias toward uniform.
_CLASS_PSEUDOCOUNT = 0.5


@dataclass(frozen=True)
class Target:
    """The values to predict, with their loss and row weights.

    Attributes:
        values: Numbers, or class codes from 0; shape (rows,).
        loss: The loss that training minimizes and evaluation reports.
        weights: The row weights, shape (rows,), or None for equal weights.
        error_scale: The divisor of errors before they are squared, which prevents overflow and underflow.
        scale_bounds: The ends of the scale, if the values are ratings.
    """

    values: Array
    loss: Loss = field(default_factory=losses.SquaredLoss)
    weights: FloatArray | None = None
    error_scale: float = 1
    scale_bounds: tuple[float, float] | None = None

    @classmethod
    def from_values(cls, values: Array, class_count: int = 0, weights: FloatArray | None = None) -> Target:
        """Return a target with the default loss for `class_count` classes; 0 means numbers, of any magnitude."""
        error_scale = 1 if class_count else metrics.compute_safe_scale(values)
        return cls(values, losses.get_default_loss(class_count), weights, error_scale)

    @property
    def class_count(self) -> int:
        """The number of classes, or 0 for regression."""
        return self.loss.class_count

    @property
    def prediction_bounds(self) -> tuple[float, float]:
        """The bounds of predictions: any `scale_bounds`, or the sign of numeric values that never change sign."""
        if self.class_count:
            return -math.inf, math.inf
        return self.scale_bounds or get_sign_bounds(float(self.values.min()), float(self.values.max()))

    def take_rows(self, rows: Array | slice) -> Target:
        """Return the target of the selected `rows`."""
        weights = None if self.weights is None else self.weights[rows]
        return dataclasses.replace(self, values=self.values[rows], weights=weights)

    def with_values(self, values: Array) -> Target:
        """Return a copy with other numeric `values` for the same rows, and their error scale."""
        return dataclasses.replace(self, values=values, error_scale=metrics.compute_safe_scale(values))

    def to_output_matrix(self) -> FloatArray:
        """Return the numeric values, or the one-hot encoding of the classes, with shape (outputs, rows)."""
        if self.class_count:
            return np.asarray((self.values == np.arange(self.class_count)[:, None]).astype(float))
        return self.values[None]

    def compute_mean(self) -> FloatArray:
        """Return the weighted mean, shape (1,), or the smoothed class proportions, which are all positive."""
        if not self.class_count:
            return np.array([np.average(self.values, weights=self.weights)], float)
        class_weights = np.bincount(self.values, self.weights, self.class_count)
        class_weights = class_weights + _CLASS_PSEUDOCOUNT * class_weights.sum() / len(self.values)
        return np.asarray(class_weights / class_weights.sum())

    def compute_best_constant(self) -> FloatArray:
        """Return the constant prediction for the loss: the mean, the class proportions or the median."""
        if self.loss.is_median_based:
            return metrics.compute_quantiles(self.values, np.array([0.5]), self.weights)
        return self.compute_mean()

    def compute_residuals(self, predictions: FloatArray) -> FloatArray:
        """Return the scaled residuals of `predictions`, shape (outputs, rows); their signs for a median-based loss."""
        residuals = (self.to_output_matrix() - predictions) / self.error_scale
        return np.asarray(np.sign(residuals) if self.loss.is_median_based else residuals)

    def compute_mean_loss(self, predictions: FloatArray) -> float:
        """Return the weighted mean loss of `predictions`, shape (outputs, rows)."""
        row_losses = self.loss.compute_row_losses(self.values, predictions, self.error_scale)
        return float(np.average(row_losses, weights=self.weights))

    def compute_weighted_losses(self, predictions: FloatArray) -> FloatArray:
        """Return each row's loss times its weight, for `predictions` of shape (outputs, rows)."""
        row_losses = self.loss.compute_row_losses(self.values, predictions, self.error_scale)
        return np.asarray(row_losses if self.weights is None else row_losses * self.weights, float)


def get_sign_bounds(low: float, high: float) -> tuple[float, float]:
    """Return the bounds on predictions of values in [`low`, `high`]: they cross zero only if those values do."""
    if low >= 0:
        return 0, math.inf
    if high <= 0:
        return -math.inf, 0
    return -math.inf, math.inf


def compute_gain_z_score(gains: FloatArray, groups: IntArray | None = None) -> float:
    """Return the mean of `gains` divided by its standard error.

    Args:
        gains: One number per row.
        groups: One code per row. The gains of each group are summed, and count as one observation.
    """
    if groups is not None:
        _, group_indices = np.unique(groups, return_inverse=True)
        gains = np.bincount(group_indices, gains).astype(float)
    if len(gains) < 2:
        return 0.0
    standard_error = float(gains.std(ddof=1)) / math.sqrt(len(gains))
    if standard_error:
        return float(gains.mean()) / standard_error
    return math.inf if gains[0] > 0 else 0.0


def compute_score_z(
    direction: FloatArray, residuals: FloatArray, weights: FloatArray | None, groups: IntArray | None
) -> float:
    """Return the z-score of Σ weight · direction · residual, which is 0 on average if `direction` predicts nothing.

    Both arrays have the shape (outputs, rows). The variance is the larger of the cluster-robust one, and the one for
    exchangeable residuals. The first alone would miss the variance of a rare event in a row whose direction is 0.
    """
    row_weights = 1 if weights is None else weights
    weighted_direction = row_weights * direction
    terms = (weighted_direction * residuals).sum(axis=0)
    covariance_products = (weighted_direction @ direction.T) * ((row_weights * residuals) @ residuals.T)
    exchangeable_variance = covariance_products.sum() / len(terms)
    if groups is not None:
        terms = np.bincount(np.unique(groups, return_inverse=True)[1], terms)
    variance = max(exchangeable_variance, len(terms) * terms.var())
    return float(terms.sum() / math.sqrt(variance)) if variance > 0 else 0.0


def has_lower_loss(target: Target, predictions: FloatArray, baseline: FloatArray) -> bool:
    """Return whether `predictions` have a lower total loss than `baseline`, by more than rounding."""
    return target.compute_mean_loss(predictions) < target.compute_mean_loss(baseline) * (1 - _MIN_RELATIVE_GAIN)


def is_better_than_baseline(
    target: Target, predictions: FloatArray, baseline: FloatArray, groups: IntArray | None
) -> bool:
    """Return whether `predictions` have a lower loss than `baseline`, and are significantly related to the target.

    The score test asks whether the predictions deviate from the baseline in the direction of its residuals. For a weak
    effect, its z-score is twice that of the gain in loss. A significant gain passes too, as in a tiny table or with
    heavy tails, if a score test confirms it: many rows without an event gain from any prediction that is too low.

    Args:
        target: The held-out rows.
        predictions: The model's predictions for them, shape (outputs, rows).
        baseline: The baseline's predictions, of the same shape.
        groups: One code per row. Rows with the same code count as one observation.
    """
    if not has_lower_loss(target, predictions, baseline):
        return False
    direction = (predictions - baseline) / target.error_scale
    score_z = compute_score_z(direction, target.compute_residuals(baseline), target.weights, groups)
    if score_z >= _SUFFICIENT_SCORE_Z:
        return True
    model_losses = target.compute_weighted_losses(predictions)
    baseline_losses = target.compute_weighted_losses(baseline)
    gain_z = compute_gain_z_score(baseline_losses - model_losses, groups)
    if not target.class_count:
        # A few large errors can mask a consistent gain, so both tests are repeated on square roots.
        gain_z = max(gain_z, compute_gain_z_score(np.sqrt(baseline_losses) - np.sqrt(model_losses), groups))
        deviations = (target.values - np.median(target.values)) / target.error_scale
        roots = np.sign(deviations) * np.sqrt(np.abs(deviations))
        centered_roots = (roots - np.average(roots, weights=target.weights))[None]
        score_z = max(score_z, compute_score_z(direction, centered_roots, target.weights, groups))
    return gain_z >= _MIN_GAIN_Z_SCORE and score_z >= _CONFIRMING_SCORE_Z
