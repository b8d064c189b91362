"""A model's performance metrics on some rows, each with a standard error that allows for weights and groups.

A standard error is the sandwich estimate sqrt(Σ_g (Σ_{i in g} w_i·ψ_i)²), where ψ is the metric's influence function
and the weights sum to 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fuzzytx.core import metrics
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.core.ranking_metrics import ScoreRanking
from fuzzytx.data.target import Target
from fuzzytx.losses.regression import TweedieLoss


class MetricEstimate(NamedTuple):
    """A metric's value, its standard error, and the effective number of independent observations behind it."""

    value: float
    standard_error: float
    sample_size: float


@dataclass(frozen=True)
class PerformanceReference:
    """A model's performance in training, which later rows are compared with.

    Attributes:
        estimates: The held-out metrics by name.
        unweighted_estimates: The same with equal weights, for later rows that have no weights.
        mean_group_size: The mean number of rows in a group; 1 without groups.
        positive_index: For a binary target, the index of the positive class.
    """

    estimates: dict[str, MetricEstimate]
    unweighted_estimates: dict[str, MetricEstimate]
    mean_group_size: float
    positive_index: int | None

    def inflate_errors(self, selection_count: float) -> PerformanceReference:
        """Return a reference that allows for the optimism of scores on the rows that also selected the model.

        The optimism grows as `selection_count` / n, and so as `selection_count` / √n in standard errors.
        """
        factor = 1 + selection_count / math.sqrt(max(entry.sample_size for entry in self.estimates.values()))

        def inflate(estimates: dict[str, MetricEstimate]) -> dict[str, MetricEstimate]:
            return {
                name: MetricEstimate(value, standard_error * factor, sample_size / factor**2)
                for name, (value, standard_error, sample_size) in estimates.items()
            }

        return replace(self, estimates=inflate(self.estimates), unweighted_estimates=inflate(self.unweighted_estimates))


class RowSample:
    """The weights and groups of some rows. None gives equal weights, or independent rows."""

    def __init__(self, row_count: int, weights: FloatArray | None, groups: IntArray | None) -> None:
        weights = np.ones(row_count) if weights is None else weights / weights.max()
        self.weights: FloatArray = weights / weights.sum()
        self._groups = None if groups is None else np.unique(groups, return_inverse=True)[1]
        self.mean_group_size = 1.0 if self._groups is None else row_count / float(self._groups.max() + 1)
        self.sample_size = self.compute_effective_size(self.weights)

    def _sum_by_group(self, values: FloatArray) -> FloatArray:
        return values if self._groups is None else np.bincount(self._groups, values).astype(float)

    def compute_effective_size(self, weights: FloatArray) -> float:
        """Return Kish's effective number of groups under the row `weights`, or 0 if they are all 0."""
        totals = self._sum_by_group(weights)
        return float(totals.sum() ** 2 / (totals @ totals or 1))

    def build_estimate(self, value: float, influences: FloatArray, scale: float = 1) -> MetricEstimate:
        """Return the estimate of a metric from its centered `influences`, with both multiplied by `scale`."""
        standard_error = float(np.linalg.norm(self._sum_by_group(self.weights * influences)))
        return MetricEstimate(scale * float(value), scale * standard_error, self.sample_size)

    def estimate_mean(self, values: FloatArray | BoolArray, scale: float = 1) -> MetricEstimate:
        """Return the estimate of the weighted mean of `values`, multiplied by `scale`."""
        mean = float(self.weights @ values)
        return self.build_estimate(mean, values - mean, scale)

    def center(self, values: FloatArray) -> FloatArray:
        """Return `values` minus their weighted mean; exactly 0 if they are constant."""
        shifted = values - values[0]
        return np.asarray(shifted - self.weights @ shifted)


def estimate_metrics(
    target: Target, predictions: FloatArray, sample: RowSample, positive_index: int | None
) -> dict[str, MetricEstimate]:
    """Return the metrics of `predictions`, shape (output_count, row_count). An undefined one is NaN."""
    with np.errstate(all="ignore"):
        if target.class_count:
            return _estimate_class_metrics(target, predictions, sample, positive_index)
        return _estimate_regression_metrics(target, predictions[0], sample)


def build_performance_reference(
    target: Target, predictions: FloatArray, groups: IntArray | None, positive_index: int | None
) -> PerformanceReference | None:
    """Summarize held-out `predictions`, shape (output_count, row_count). Return None if no row has one."""
    row_indices = np.flatnonzero(np.isfinite(predictions).all(axis=0))
    if not len(row_indices):
        return None
    target = target.take_rows(row_indices)
    weight_choices: Sequence[FloatArray | None] = [None] if target.weights is None else [target.weights, None]
    samples = [
        RowSample(len(row_indices), weights, None if groups is None else groups[row_indices])
        for weights in weight_choices
    ]
    estimates = [estimate_metrics(target, predictions[:, row_indices], sample, positive_index) for sample in samples]
    return PerformanceReference(estimates[0], estimates[-1], samples[0].mean_group_size, positive_index)


def _estimate_regression_metrics(
    target: Target, predictions: FloatArray, sample: RowSample
) -> dict[str, MetricEstimate]:
    scale = metrics.compute_safe_scale(target.values)
    y = target.values / scale
    errors = predictions / scale - y
    squared_errors = np.square(errors)
    squared_deviations = np.square(sample.center(y))
    mse = float(sample.weights @ squared_errors)
    variance = float(sample.weights @ squared_deviations)
    relative_mse = metrics.divide_or_nan(mse, variance)
    rmse = math.sqrt(mse)
    estimates = {
        "r2": sample.build_estimate(1 - relative_mse, (relative_mse * squared_deviations - squared_errors) / variance),
        "rmse": sample.build_estimate(rmse, (squared_errors - mse) / (2 * rmse or 1), scale),
        "mae": sample.estimate_mean(np.abs(errors), scale),
    }
    if isinstance(target.loss, TweedieLoss):
        estimates["deviance"] = sample.estimate_mean(
            target.loss.compute_row_losses(target.values, predictions[None], 1)
        )
    return estimates | {
        "bias": sample.estimate_mean(errors, scale),
        "calibration": _estimate_calibration_slope(y, predictions / scale, sample),
    }


def _estimate_class_metrics(
    target: Target, probabilities: FloatArray, sample: RowSample, positive_index: int | None
) -> dict[str, MetricEstimate]:
    """Bias and calibration are those of the positive class or, with more classes, of the predicted one."""
    is_correct = probabilities.argmax(axis=0) == target.values
    is_event = is_correct if positive_index is None else target.values == positive_index
    event_probabilities = probabilities.max(axis=0) if positive_index is None else probabilities[positive_index]
    # The precision of an AUC or of a slope depends on the rarer outcome's count.
    minority_size = min(sample.compute_effective_size(sample.weights * mask) for mask in (is_event, ~is_event))
    slope = _estimate_calibration_slope(is_event.astype(float), event_probabilities, sample)
    estimates = {}
    if positive_index is not None:
        estimates["auc"] = _estimate_auc(event_probabilities, is_event, sample)._replace(sample_size=minority_size)
    return estimates | {
        "accuracy": sample.estimate_mean(is_correct),
        "log_loss": sample.estimate_mean(target.loss.compute_row_losses(target.values, probabilities, 1)),
        "bias": sample.estimate_mean(event_probabilities - is_event),
        "calibration": slope._replace(sample_size=min(slope.sample_size, minority_size)),
    }


def _estimate_calibration_slope(y: FloatArray, predictions: FloatArray, sample: RowSample) -> MetricEstimate:
    """Return the least-squares slope of `y` on `predictions`, which is 1 if they are calibrated."""
    x = sample.center(predictions)
    y = sample.center(y)
    variance = float(sample.weights @ np.square(x))
    slope = metrics.divide_or_nan(float(sample.weights @ (x * y)), variance)
    estimate = sample.build_estimate(slope, x * (y - slope * x) / variance)
    # A few extreme predictions can decide the slope, so the rows count by their leverage.
    return estimate._replace(sample_size=sample.compute_effective_size(sample.weights * np.square(x)))


def _estimate_auc(scores: FloatArray, is_positive: BoolArray, sample: RowSample) -> MetricEstimate:
    """Return the AUC, with DeLong's placement values as its influence function."""
    ranking = ScoreRanking.from_scores(scores, is_positive, sample.weights)
    auc = ranking.compute_auc()
    ranks = np.unique(-scores, return_inverse=True)[1]
    positive_above, negative_above = ((np.cumsum(weights) - weights / 2) / weights.sum() for weights in ranking)
    influences = np.where(
        is_positive,
        (1 - negative_above[ranks] - auc) / ranking.positive_weights.sum(),
        (positive_above[ranks] - auc) / ranking.negative_weights.sum(),
    )
    return sample.build_estimate(auc, influences)
