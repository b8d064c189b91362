"""The minimum-score gates, which fail a result so that its model is not saved.

A gate applies to both the out-of-fold score and, where one was measured, the out-of-time score.
"""

import math

from fuzzytx.data.target import compute_gain_z_score
from fuzzytx.messages import format_option
from fuzzytx.result.result import Result
from fuzzytx.tabular.fit_result import Evaluation

_OUT_OF_TIME_KEYS = {"R²": "r2_later", "accuracy": "accuracy_later", "AUC": "auc_later"}
# One-sided 5%. `found` has already passed a stricter test, of the probabilities; this one is of the labels.
_MIN_ACCURACY_GAIN_Z_SCORE = 1.645
_BASELINE_AUC = 0.5


def enforce_min_score(
    result: Result, metric_name: str, score: float, minimum: float | None, keyword: str = "min_score"
) -> Result:
    """Fail `result`, in place, if `score` is NaN or it or the out-of-time score is below `minimum`. Return `result`.

    Args:
        result: The result to check. On failure, the cause is prepended to its headline.
        metric_name: "R²", "accuracy" or "AUC".
        score: The out-of-fold score.
        minimum: The threshold, or None for no check.
        keyword: The Python name of the option that set `minimum`.
    """
    if minimum is None:
        return result
    gate = f"{format_option(keyword)} {minimum:g}"
    out_of_time_score = result.summary.get(_OUT_OF_TIME_KEYS[metric_name], math.nan)
    if math.isnan(score):
        _fail(result, f"The held-out {metric_name} is undefined on these rows, so it misses {gate}.")
    elif out_of_time_score < min(score, minimum):
        _fail(result, f"The out-of-time {metric_name} is {out_of_time_score:.4f}, which is under {gate}.")
    elif score < minimum:
        _fail(result, f"The held-out {metric_name} is {score:.4f}, which is under {gate}.")
    return result


def enforce_classification_gates(
    result: Result, evaluation: Evaluation | None, min_score: float | None, min_auc: float | None
) -> Result:
    """Apply both gates to `result`, in place, and return it. Each also fails a score no better than the baseline's."""
    summary = result.summary
    enforce_min_score(result, "accuracy", summary["accuracy"], min_score)
    enforce_min_score(result, "AUC", summary.get("auc", math.nan), min_auc, "min_auc")
    if min_score is not None and evaluation is not None:
        conclusion = f"for the majority class, so it misses {format_option('min_score')}."
        if not _has_significant_accuracy_gain(evaluation):
            comparison = f"{summary['accuracy']:.4f}, not significantly above {summary['baseline_accuracy']:.4f}"
            _fail(result, f"The held-out accuracy is {comparison} {conclusion}")
        # If the majority class is right on every later row, no model can beat it.
        elif summary.get("accuracy_later", math.nan) <= summary.get("baseline_accuracy_later", math.nan) < 1:
            comparison = f"{summary['accuracy_later']:.4f}, not above {summary['baseline_accuracy_later']:.4f}"
            _fail(result, f"The out-of-time accuracy is {comparison} {conclusion}")
    if min_auc is not None:
        for description, key in [("held-out", "auc"), ("out-of-time", "auc_later")]:
            if summary.get(key, math.nan) <= _BASELINE_AUC:
                conclusion = f"no better than chance, so it misses {format_option('min_auc')}"
                _fail(result, f"The {description} AUC is {summary[key]:.4f}, {conclusion}.")
    return result


def _has_significant_accuracy_gain(evaluation: Evaluation) -> bool:
    """Return whether the predicted labels are right significantly more often than the majority class is."""
    target = evaluation.target
    is_correct = evaluation.predictions.argmax(axis=0) == target.values
    gains = is_correct.astype(float) - (target.values == target.compute_mean().argmax())
    weighted_gains = gains if target.weights is None else gains * target.weights
    return compute_gain_z_score(weighted_gains, evaluation.groups) >= _MIN_ACCURACY_GAIN_Z_SCORE


def _fail(result: Result, cause: str) -> None:
    """Mark `result` as failed and prepend `cause` to its headline, unless it has already failed."""
    if result.ok:
        result.ok = False
        result.headline = f"{cause} {result.headline}"
