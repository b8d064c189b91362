"""The `Result` of a classification fit: its out-of-fold scores, tables, charts and headline."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.messages import format_list
from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.result import layouts
from fuzzytx.result.charts import Chart, Heatmap
from fuzzytx.result.result import Result, TableLayout
from fuzzytx.tabular.binary_metrics import build_binary_charts, compute_binary_metrics
from fuzzytx.tabular.effect_charts import build_effect_charts
from fuzzytx.tabular.fit_result import Evaluation, FitResult
from fuzzytx.tabular.headlines import describe_fit_details, format_default_method_hint
from fuzzytx.tabular.learned_tables import build_learned_tables
from fuzzytx.tabular.model_tables import build_columns_table, build_drivers_table, build_loadings_tables

# Up to this gain in accuracy over the majority class, the headline recommends the probabilities instead of the labels.
_NEGLIGIBLE_ACCURACY_GAIN = 0.002
_SCORE_KEYS = ["accuracy", "baseline_accuracy", "precision", "recall", "log_loss", "baseline_log_loss", "cv1", "cv2"]


def compute_confusion_matrix(
    y_true: IntArray, y_predicted: IntArray, class_count: int, weights: FloatArray | None = None
) -> Array:
    """Return the row counts, or the sums of `weights`, indexed by [true class, predicted class]."""
    return np.bincount(y_true * class_count + y_predicted, weights, class_count**2).reshape(class_count, class_count)


def compute_class_scores(
    confusion: Array, labels: Sequence[Label], positive_index: int | None
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return the accuracy, precision and recall, and a table of the last two by class.

    `confusion` is indexed by [true class, predicted class]. The precision and recall are those of the class at
    `positive_index`, or else macro-averaged. A class with no rows has NaN scores, and is not averaged.
    """
    true_counts = confusion.sum(axis=1)
    correct_counts = confusion.diagonal()
    class_table = pd.DataFrame(
        {
            "class": labels,
            "rows": true_counts,
            "precision": correct_counts / confusion.sum(axis=0).clip(1e-300),
            "recall": correct_counts / true_counts.clip(1e-300),
        }
    )
    class_table.loc[true_counts == 0, ["precision", "recall"]] = np.nan
    summarized = class_table if positive_index is None else class_table.iloc[[positive_index]]
    scores = {
        "accuracy": float(correct_counts.sum() / true_counts.sum()),
        "precision": float(summarized["precision"].mean()),
        "recall": float(summarized["recall"].mean()),
        "precision_and_recall": "means over the classes" if positive_index is None else "of the positive class",
    }
    return scores, class_table


def _score_evaluation(
    evaluation: Evaluation, labels: Sequence[Label], positive_index: int | None
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Return the out-of-fold scores, and the tables `folds`, `classes` and `confusion`.

    `cv1` and `cv2` are the MFC paper's names for each fold's training and test error rates, in percent.
    """
    target = evaluation.target
    y_predicted = evaluation.predictions.argmax(axis=0)
    cv1 = 100 * np.array(evaluation.training_errors)
    weighted_errors = (y_predicted != target.values) * (1 if target.weights is None else target.weights)
    fold_weights = np.bincount(evaluation.fold_indices, target.weights)
    cv2 = 100 * np.bincount(evaluation.fold_indices, weighted_errors) / fold_weights
    confusion = compute_confusion_matrix(target.values, y_predicted, len(labels), target.weights)
    class_scores, class_table = compute_class_scores(confusion, labels, positive_index)
    # The confusion matrix can hold weights, whereas this column always counts rows.
    class_table["rows"] = np.bincount(target.values, minlength=len(labels))
    untested_labels = [label for label, row_count in zip(labels, class_table["rows"], strict=True) if not row_count]
    if untested_labels:
        log_warning(f"trained on but not evaluated, for too few rows: class {format_list(map(repr, untested_labels))}.")
    scores = {
        **class_scores,
        "baseline_accuracy": float(confusion.sum(axis=1).max() / confusion.sum()),
        "log_loss": target.compute_mean_loss(evaluation.predictions),
        "baseline_log_loss": target.compute_mean_loss(evaluation.baseline_predictions),
        "cv1": float(cv1.mean()),
        "cv2": float(cv2.mean()),
        "validation": evaluation.description,
        "holdout_rows": len(target.values),
        "not_evaluated": untested_labels,
    }
    confusion_table = pd.DataFrame(confusion, columns=[f"predicted_{label}" for label in labels])
    confusion_table.insert(0, "actual", list(labels))
    fold_table = pd.DataFrame({"fold": np.arange(1, len(cv2) + 1), "cv1": cv1, "cv2": cv2})
    return scores, {"folds": fold_table, "classes": class_table, "confusion": confusion_table}


def build_classification_report(
    fit_result: FitResult, training_data: TrainingData, method: str, command: str = "classify"
) -> Result:
    """Build the result of a classification fit, with its model and charts."""
    labels = training_data.labels
    positive_index = training_data.positive_index
    scores: dict[str, Any] = dict.fromkeys(_SCORE_KEYS, math.nan)
    # The first table is the main one, so `folds` is present even without an evaluation.
    tables = {"folds": pd.DataFrame({"fold": [], "cv1": [], "cv2": []})}
    if fit_result.evaluation:
        evaluation_scores, evaluation_tables = _score_evaluation(fit_result.evaluation, labels, positive_index)
        scores |= evaluation_scores
        tables["columns"] = build_columns_table(fit_result.importances)
        tables["drivers"] = build_drivers_table(fit_result.drivers, training_data.encoding)
        tables |= build_learned_tables(training_data.encoding, fit_result.drivers, labels)
        tables |= evaluation_tables
        if positive_index is not None:
            binary_scores, binary_tables = compute_binary_metrics(fit_result.evaluation, positive_index)
            scores = binary_scores | scores
            tables |= binary_tables
    tables |= fit_result.tables | build_loadings_tables(training_data.encoding)
    is_successful = fit_result.is_successful
    summary = {
        "found": is_successful,
        **({"reason": fit_result.failure_reason} if fit_result.failure_reason else {}),
        "method": method,
        **training_data.summary,
        "classes": len(labels),
        **({} if positive_index is None else {"positive": labels[positive_index]}),
        **scores,
        **fit_result.summary,
    }
    return Result(
        command=command,
        headline=_build_headline(summary, fit_result),
        summary=summary,
        tables=tables,
        model=fit_result.build_model(command, method, training_data, summary),
        ok=is_successful,
        hint=format_default_method_hint("mfc") if fit_result.failure_reason else None,
        components=fit_result.build_components,
        charts=lambda: _build_charts(fit_result, training_data, tables, is_weighted="weight" in summary),
        layouts=_build_layouts(labels, positive_index),
        title=f"What predicts {training_data.target_name}",
    )


def _build_layouts(labels: Sequence[Label], positive_index: int | None) -> dict[str, TableLayout]:
    """Return the table layouts. For a binary target, the note on the table `columns` names the positive class."""
    if positive_index is None:
        return layouts.DRIVER_LAYOUTS
    layout = layouts.DRIVER_LAYOUTS["columns"]
    note = layout.note.replace("the prediction", f"the probability of `{labels[positive_index]}`")
    return layouts.DRIVER_LAYOUTS | {"columns": dataclasses.replace(layout, note=note)}


def _build_charts(
    fit_result: FitResult, training_data: TrainingData, tables: dict[str, pd.DataFrame], is_weighted: bool
) -> list[Chart]:
    """Return the effect charts, with any binary charts and the confusion matrix inserted after the first."""
    labels = training_data.labels
    effect_charts = build_effect_charts(
        fit_result, training_data.encoding, training_data.target_name, labels, training_data.sample_features()
    )
    if "confusion" not in tables:
        return effect_charts
    class_names = np.array(list(map(str, labels)), object)
    confusion_chart = Heatmap(
        title="Held-out rows by class, weighted" if is_weighted else "Held-out rows by class",
        x_label="predicted",
        y_label="actual",
        x=class_names,
        y=class_names,
        values=tables["confusion"].iloc[:, 1:].to_numpy(float),
        show_counts=True,
    )
    positive_index = training_data.positive_index
    binary_charts = [] if positive_index is None else build_binary_charts(tables, labels[positive_index])
    return [*effect_charts[:1], *binary_charts, confusion_chart, *effect_charts[1:]]


def _build_headline(summary: dict[str, Any], fit_result: FitResult) -> str:
    """Return the headline, which leads with the AUC if that is defined, and otherwise with the accuracy."""
    if "reason" in summary:
        return f"No classification found: {summary['reason']}."
    target_name = summary["target"]
    accuracy = summary["accuracy"]
    baseline_accuracy = summary["baseline_accuracy"]
    has_auc = not math.isnan(summary.get("auc", math.nan))
    accuracy_text = f"{accuracy:.1%}, against {baseline_accuracy:.1%} for the majority class"
    if has_auc:
        score_text = f"a held-out AUC of {summary['auc']:.3f} for `{summary['positive']}`"
    else:
        score_text = f"a held-out accuracy of {accuracy_text}"
    if not summary["found"]:
        baseline_auc_text = ", where chance has 0.5" if has_auc else ""
        return (
            f"No classification found for `{target_name}`: the model has {score_text}{baseline_auc_text}, and its "
            "probabilities are not significantly better than the class shares."
        )
    headline = f"The model of `{target_name}` has {score_text}."
    if has_auc:
        headline += (
            f" Its top decile holds {summary['top_tenth']:.0%} of that class, and its accuracy is {accuracy_text}."
        )
    if accuracy <= baseline_accuracy + _NEGLIGIBLE_ACCURACY_GAIN:
        gain_text = "hardly any" if accuracy > baseline_accuracy else "no"
        headline += f" That is {gain_text} gain, so use the model's probabilities, not its labels."
    return headline + describe_fit_details(summary, fit_result)
