"""The monitoring of one run of `predict`: its options, the table `performance`, the headline and the gates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.target import Target
from fuzzytx.exceptions import UsageError
from fuzzytx.inspection.performance import MetricEstimate, RowSample, estimate_metrics
from fuzzytx.inspection.prediction_intervals import MAX_CALIBRATION_ROWS
from fuzzytx.io import names
from fuzzytx.io.parsing.scalars import format_grouped_number
from fuzzytx.losses import REGRESSION_LOSSES
from fuzzytx.messages import format_list, format_option
from fuzzytx.models.base import Model, PredictOptions
from fuzzytx.monitoring.degradation import MetricComparison, compare_metrics, estimate_from_summary, estimate_proportion
from fuzzytx.monitoring.scored_rows import RowReservoir, ScoredRows, hash_groups
from fuzzytx.result.result import Result
from fuzzytx.tabular.scoring import encode_actuals

# The interval whose coverage is always checked. At 95%, misses are too rare to show a change in a small file.
_DEFAULT_LEVEL = 80.0
_MAX_HEADLINE_METRICS = 3  # The table `performance` has the rest.
_METRIC_LABELS = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "auc": "AUC",
    "log_loss": "log loss",
    "calibration": "calibration slope",
}
_BASELINE_AUC = 0.5


@dataclass(frozen=True, kw_only=True)
class MonitoringOptions:
    """The options of the same names."""

    outcomes: Any = None
    fail_on_degradation: bool = False
    min_score: float | None = None
    min_auc: float | None = None

    def list_gates(self) -> list[str]:
        """Return the names of the gates that are set."""
        minimum_names = [name for name in ("min_score", "min_auc") if getattr(self, name) is not None]
        return ["fail_on_degradation", *minimum_names] if self.fail_on_degradation else minimum_names


class PerformanceMonitor:
    """Collects the predicted rows that have an outcome, and reports the model's performance on them.

    Args:
        model: The model that predicts.
        options: The monitoring options, which are validated against `model`.
        predict_options: The outputs that the user requested.
        column_names: The columns of the predicted table.
        key: Its key column, if it has one. Rows with one key are not independent.

    Attributes:
        predict_options: The requested outputs, and any interval that only the monitor needs.
        group_columns: The columns that `select_scored_rows` needs.
    """

    def __init__(
        self,
        model: Model,
        options: MonitoringOptions,
        predict_options: PredictOptions,
        column_names: Sequence[str],
        key: str | None,
    ) -> None:
        self._model = model
        self._options = options
        self._reference = model.get_performance_reference()
        self._labels = model.get_class_labels()
        self._reservoir = RowReservoir()
        has_outcomes = options.outcomes is not None or names.find_column(model.target, column_names) is not None
        self._is_active = has_outcomes and model.supports_monitoring
        self._validate_options(has_outcomes)
        needs_level = self._is_active and model.has_prediction_intervals() and not predict_options.level
        self._internal_columns = [f"{side}_{_DEFAULT_LEVEL:g}" for side in ("lo", "hi")] if needs_level else []
        self.predict_options = predict_options._replace(level=(_DEFAULT_LEVEL,)) if needs_level else predict_options
        trained_groups = model.summary.get("group") or model.summary.get("grouped_by") or ()
        found_groups = list(filter(None, (names.find_column(name, column_names) for name in trained_groups)))
        self._has_training_groups = bool(found_groups) and len(found_groups) == len(trained_groups)
        self.group_columns = found_groups if self._has_training_groups else [key] if key else []

    def _validate_options(self, has_outcomes: bool) -> None:
        model, options = self._model, self._options
        gates = options.list_gates()
        if not model.supports_monitoring and (gates or options.outcomes is not None):
            name = gates[0] if gates else "outcomes"
            raise UsageError(f"a model of `{model.command}` cannot use {format_option(name)}.", "omit that option.")
        if gates and not has_outcomes:
            raise UsageError(
                f"{format_option(gates[0])} needs actual outcomes, and the table has no column {model.target!r}.",
                f"add that column, or pass {format_option('outcomes', ...)} and {format_option('key', ...)}.",
            )
        if options.min_auc is not None and len(self._labels) != 2:
            raise UsageError(
                f"{format_option('min_auc')} needs a target of two classes; it has {len(self._labels) or 'numbers'}.",
                f"use {format_option('min_score', ...)}.",
            )
        if options.fail_on_degradation and self._reference is None and "holdout_rows" not in model.summary:
            raise UsageError(
                f"this model has no training scores, so it cannot use {format_option('fail_on_degradation')}.",
                f"refit it with this version, or use {format_option('min_score', ...)}.",
            )

    def drop_internal_columns(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Return `predictions` without the interval that the user did not request."""
        return predictions.drop(columns=self._internal_columns) if self._internal_columns else predictions

    def select_scored_rows(
        self,
        predictions: pd.DataFrame,
        actuals: pd.Series[Any] | None,
        weights: FloatArray | None,
        group_cells: Sequence[Any],
    ) -> ScoredRows | None:
        """Return the rows of a batch that can be scored. `group_cells` are its `group_columns`, as Arrow arrays."""
        if actuals is None or not self._is_active:
            return None
        y = encode_actuals(self._model, actuals)
        outputs = self._get_outputs(predictions)
        lower, upper = (
            predictions[[f"{side}_{level:g}" for level in self.predict_options.level]].to_numpy(float).T
            for side in ("lo", "hi")
        )
        weights = np.ones(len(y)) if weights is None else weights
        rows = ScoredRows(y, outputs, (lower <= y) & (y <= upper), weights, hash_groups(group_cells, len(y)))
        return rows.take_rows(np.isfinite(y) & np.isfinite(outputs).all(axis=0) & np.isfinite(weights) & (weights > 0))

    def _get_outputs(self, predictions: pd.DataFrame) -> FloatArray:
        output_names = [f"p_{label}" for label in self._labels] or ["prediction"]
        if output_names[0] in predictions:
            return predictions[output_names].to_numpy(float).T
        # A rules model of format 1 gives labels without probabilities.
        return np.array([predictions["prediction"] == label for label in self._labels], float)

    def clear_rows(self) -> None:
        """Discard the added rows, so that a stream that is read again counts none twice."""
        self._reservoir = RowReservoir()

    def add_rows(self, rows: ScoredRows | None) -> None:
        """Add the output of `select_scored_rows` for the next batch."""
        if rows is not None:
            self._reservoir.add_rows(rows)

    def add_report(self, result: Result) -> None:
        """Add the table `performance` to `result`, whose summary has its scores, and apply the gates."""
        rows = self._reservoir.get_sample()
        if rows is None:
            for name in self._options.list_gates():
                _fail_result(result, f"No row has an outcome that can be scored, so {format_option(name)} cannot pass.")
            return
        comparisons = self._compare_with_training(rows, is_weighted="weight" in result.summary)
        # The summary's scores are of all the rows. Its accuracy is left out, because it follows any cutoff.
        comparisons = [
            entry._replace(current=result.summary.get(entry.metric, entry.current))
            if entry.metric != "accuracy" or self.predict_options.cutoff is None
            else entry
            for entry in comparisons
        ]
        result.tables["performance"] = pd.DataFrame(comparisons).drop(columns="is_tested")
        degraded = [entry for entry in comparisons if entry.degraded]
        result.summary["degraded"] = [entry.metric for entry in degraded]
        if degraded and self._options.fail_on_degradation:
            _fail_result(result, _describe_degradation(degraded))
        elif degraded:
            result.headline += f" {_describe_degradation(degraded)}"
        elif any(entry.is_tested for entry in comparisons):
            result.headline += " No metric is significantly worse than in training."
        elif any(math.isfinite(entry.training) for entry in comparisons):
            result.headline += " There are too few independent rows to compare with training."
        self._enforce_minimums(result, {entry.metric: entry.current for entry in comparisons} | result.summary, rows)

    def _compare_with_training(self, rows: ScoredRows, is_weighted: bool) -> list[MetricComparison]:
        model, reference = self._model, self._reference
        row_count = len(rows.actuals)
        sample = RowSample(row_count, rows.weights, rows.get_groups())
        target = Target.from_values(rows.actuals.astype(int) if self._labels else rows.actuals, len(self._labels))
        if loss := REGRESSION_LOSSES.get(model.summary.get("loss", "")):
            target = replace(target, loss=loss)
        current = estimate_metrics(target, rows.predictions, sample, self._get_positive_index())
        hidden_group_size = 1.0
        if reference is None:
            # The summary's scores are weighted if the model was, and then say nothing about unweighted rows.
            is_comparable = is_weighted or model.get_weight_column() is None
            training = estimate_from_summary(model.summary if is_comparable else {}, current, row_count)
        else:
            training = dict(reference.estimates if is_weighted else reference.unweighted_estimates)
            if not self._has_training_groups:
                hidden_group_size = max(1, reference.mean_group_size / sample.mean_group_size)
        calibration_size = min(training.get("rmse", MetricEstimate(0, 0, 0)).sample_size, MAX_CALIBRATION_ROWS)
        for level, is_covered in zip(self.predict_options.level, rows.is_covered, strict=True):
            current[f"coverage_{level:g}"] = sample.estimate_mean(is_covered)
            training[f"coverage_{level:g}"] = estimate_proportion(level / 100, calibration_size)
        return compare_metrics(training, current, hidden_group_size)

    def _get_positive_index(self) -> int | None:
        if self._reference is not None:
            return self._reference.positive_index
        positive_label = self._model.get_positive_class()
        if positive_label is None:
            return 1 if len(self._labels) == 2 else None
        return self._labels.index(positive_label)

    def _enforce_minimums(self, result: Result, scores: Mapping[str, Any], rows: ScoredRows) -> None:
        """Fail `result` if a score is undefined, under its minimum, or no better than a constant prediction's."""
        baselines = {"auc": _BASELINE_AUC}
        if self._labels:
            class_weights = np.bincount(rows.actuals.astype(int), rows.weights)
            # If the majority class is right on every row, no model can beat it.
            if np.count_nonzero(class_weights) > 1:
                baselines["accuracy"] = scores.get("baseline_accuracy", class_weights.max() / class_weights.sum())
        for keyword, metric in [("min_score", "accuracy" if self._labels else "r2"), ("min_auc", "auc")]:
            minimum = getattr(self._options, keyword)
            if minimum is None:
                continue
            subject = f"The {_METRIC_LABELS.get(metric, metric)} on these rows"
            gate = f"{format_option(keyword)} {minimum:g}"
            score, baseline = scores[metric], baselines.get(metric, -math.inf)
            if math.isnan(score):
                _fail_result(result, f"{subject} is undefined, so it misses {gate}.")
            elif score < minimum:
                _fail_result(result, f"{subject} is {score:.4f}, which is under {gate}.")
            elif score < baseline or math.isclose(score, baseline):
                comparison = f"not above {baseline:.4f} for a constant prediction"
                _fail_result(result, f"{subject} is {score:.4f}, {comparison}, so it misses {gate}.")


def _fail_result(result: Result, cause: str) -> None:
    result.ok = False
    result.headline = f"{cause} {result.headline}"


def _describe_degradation(degraded: Sequence[MetricComparison]) -> str:
    return f"Degraded since training: {format_list(map(_describe_change, degraded), _MAX_HEADLINE_METRICS)}."


def _describe_change(entry: MetricComparison) -> str:
    if entry.metric.startswith("coverage_"):
        return f"the {entry.metric.removeprefix('coverage_')}% intervals cover {entry.current:.0%}"
    training, current = (
        f"{value:.1%}" if entry.metric == "accuracy" else format_grouped_number(value, 3)
        for value in (entry.training, entry.current)
    )
    return f"{_METRIC_LABELS.get(entry.metric, entry.metric)} from {training} to {current}"
