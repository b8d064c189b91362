"""The test of whether each metric is worse than in training by more than sampling error explains."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from scipy.special import stdtr

from fuzzytx.inspection.performance import MetricEstimate

# The family-wise error rate. It is half of the documented 1%, since the t approximation is inexact in its tail.
_SIGNIFICANCE_LEVEL = 0.005
# With fewer independent observations, a standard error is too unreliable for any test.
MIN_SAMPLE_SIZE = 5
# Without the standard error of training, the current rows alone must show the variance.
_MIN_SAMPLE_SIZE_WITHOUT_REFERENCE = 30
# The metrics that are better if higher. `_IDEAL_VALUES` has the two-sided ones, and the others are losses.
_SCORE_NAMES = ("r2", "auc", "accuracy", "coverage")
_IDEAL_VALUES = {"bias": 0, "calibration": 1}
# A saved model's slope differs this much from its folds', and its intervals promise their level only within 5 points.
_MIN_DEGRADATIONS = {"calibration": 0.1, "coverage": 0.05}
# The key of each metric in the summary of training.
_SUMMARY_KEYS = {
    "r2": "r2_holdout",
    "rmse": "rmse_holdout",
    "mae": "mae_holdout",
    "deviance": "deviance_holdout",
    "auc": "auc",
    "accuracy": "accuracy",
    "log_loss": "log_loss",
}


class MetricComparison(NamedTuple):
    """A row of the table `performance`, and whether there were enough rows and a training value to test it."""

    metric: str
    training: float
    current: float
    degraded: bool
    is_tested: bool


def estimate_from_summary(
    summary: Mapping[str, Any], current: Mapping[str, MetricEstimate], row_count: int
) -> dict[str, MetricEstimate]:
    """Return the training scores of a model that has only its `summary`. `current` is from `row_count` rows."""
    size_ratio = summary.get("holdout_rows", 0) / row_count
    estimates = {
        name: MetricEstimate(summary[key], math.nan, size_ratio * current[name].sample_size)
        for name, key in _SUMMARY_KEYS.items()
        if key in summary and name in current
    }
    if accuracy := estimates.get("accuracy"):
        estimates["accuracy"] = estimate_proportion(accuracy.value, accuracy.sample_size)
    return estimates


def estimate_proportion(value: float, sample_size: float) -> MetricEstimate:
    """Return a proportion with its binomial standard error."""
    return MetricEstimate(value, math.sqrt(value * (1 - value) / max(1, sample_size)), sample_size)


def compare_metrics(
    training: Mapping[str, MetricEstimate], current: Mapping[str, MetricEstimate], hidden_group_size: float
) -> list[MetricComparison]:
    """Test each `current` metric, with the Bonferroni correction.

    `hidden_group_size` is the number of current observations that must be assumed to share a group.
    """
    unknown = MetricEstimate(math.nan, math.nan, 0)
    p_values = {
        name: _compute_p_value(name.partition("_")[0], training.get(name, unknown), estimate, hidden_group_size)
        for name, estimate in current.items()
    }
    tested_names = [name for name, p_value in p_values.items() if not math.isnan(p_value)]
    degraded_names = {name for name in tested_names if p_values[name] * len(tested_names) < _SIGNIFICANCE_LEVEL}
    # R² also falls in rows whose target merely varies less, as those that lack its rare large values do.
    # Below 0, the model loses to a constant, whatever its errors.
    if "r2" in degraded_names and current["r2"].value >= 0 and degraded_names.isdisjoint(("rmse", "mae")):
        degraded_names.remove("r2")
    degraded_names -= _list_underconfidence_metrics(training, current)
    return [
        MetricComparison(
            name, training.get(name, unknown).value, estimate.value, name in degraded_names, name in tested_names
        )
        for name, estimate in current.items()
    ]


def _list_underconfidence_metrics(
    training: Mapping[str, MetricEstimate], current: Mapping[str, MetricEstimate]
) -> set[str]:
    """Return the metrics that are off only because the model is better than it claims, as on its training rows."""
    loss_name = "log_loss" if "log_loss" in current else "rmse"
    if loss_name not in training or not current[loss_name].value < training[loss_name].value:
        return set()
    # With more than two classes, both metrics are of the predicted class, and so measure only the confidence.
    if loss_name == "log_loss" and "auc" not in current and current["bias"].value < 0:
        return {"bias", "calibration"}
    return {"calibration"} if current["calibration"].value > 1 else set()


def _compute_p_value(family: str, training: MetricEstimate, current: MetricEstimate, hidden_group_size: float) -> float:
    """Return the p-value of no degradation, or NaN if it cannot be tested. `family` is "coverage" for coverage_80."""
    if family == "rmse":
        # The mean of the squares is nearly normal, whereas its root hides how much one outlier contributes.
        scale = max(training.value, current.value) or 1
        training, current = _to_squared_estimate(training, scale), _to_squared_estimate(current, scale)
    current_size = current.sample_size / hidden_group_size
    sample_size = min(training.sample_size, current_size)
    has_reference_error = math.isfinite(training.standard_error)
    min_sample_size = MIN_SAMPLE_SIZE if has_reference_error else _MIN_SAMPLE_SIZE_WITHOUT_REFERENCE
    if round(sample_size, 6) < min_sample_size or not math.isfinite(training.value + current.value):
        return math.nan
    # Under the null hypothesis both samples have one variance. Either may lack the rare large errors, so the standard
    # error of the difference is computed from each, and the larger is used.
    standard_error = current.standard_error * math.sqrt(1 + current.sample_size / training.sample_size)
    if has_reference_error:
        standard_error = max(
            standard_error, training.standard_error * math.sqrt(1 + training.sample_size / current_size)
        )
    side_count = 1
    if family in _IDEAL_VALUES:
        side_count = 2
        degradation = abs(current.value - _IDEAL_VALUES[family]) - abs(training.value - _IDEAL_VALUES[family])
    else:
        degradation = (current.value - training.value) * (-1 if family in _SCORE_NAMES else 1)
    if degradation <= _MIN_DEGRADATIONS.get(family, 0):
        return 1.0
    return side_count * float(stdtr(sample_size - 1, -degradation / standard_error)) if standard_error else 0.0


def _to_squared_estimate(estimate: MetricEstimate, scale: float) -> MetricEstimate:
    value = estimate.value / scale
    return MetricEstimate(value * value, 2 * value * estimate.standard_error / scale, estimate.sample_size)
