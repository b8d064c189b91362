"""Scores of predictions against a table's target column, from sufficient statistics that merge across batches."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core import metrics
from fuzzytx.core.arrays import Array, BoolArray, FloatArray
from fuzzytx.core.ranking_metrics import ScoreRanking
from fuzzytx.events import log_warning
from fuzzytx.io import frames
from fuzzytx.io.parsing.scalars import format_grouped_number
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.losses import REGRESSION_LOSSES
from fuzzytx.messages import format_count
from fuzzytx.models.base import Model
from fuzzytx.preprocessing import categories
from fuzzytx.preprocessing.encoding import get_column_type
from fuzzytx.tabular.classification_report import compute_class_scores, compute_confusion_matrix

# Histogram bins per unit of log-odds. Rows in one bin tie in the AUC, so more bins trade memory for accuracy.
_BINS_PER_LOG_ODDS = 256
# Log-odds are clipped to this magnitude to bound the histogram, so more extreme rows tie.
_MAX_LOG_ODDS = 20


@dataclass(frozen=True)
class RegressionStatistics:
    """Weighted sums for the regression metrics. Sums of squares are stored as square roots, to prevent overflow."""

    total_weight: float = 0  # Σ w
    target_mean: float = 0
    deviation_norm: float = 0  # sqrt(Σ w·(y - target_mean)²)
    error_norm: float = 0  # sqrt(Σ w·error²)
    absolute_error_sum: float = 0  # Σ w·|error|
    absolute_target_sum: float = 0  # Σ w·|y|
    loss_sum: float = 0  # Σ w·loss, if the model's summary names a loss

    @classmethod
    def from_errors(cls, y: FloatArray, errors: FloatArray, weights: FloatArray) -> RegressionStatistics:
        """Summarize the target values and the prediction errors of rows with positive `weights`."""
        if not len(y):
            return cls()
        scale = metrics.compute_safe_scale(y)
        root_weights = np.sqrt(weights)
        y = y / scale
        errors = errors / scale
        mean = np.average(y, weights=weights)
        return cls(
            total_weight=float(weights.sum()),
            target_mean=scale * float(mean),
            deviation_norm=scale * float(np.linalg.norm(root_weights * (y - mean))),
            error_norm=scale * float(np.linalg.norm(root_weights * errors)),
            absolute_error_sum=scale * float(weights @ np.abs(errors)),
            absolute_target_sum=scale * float(weights @ np.abs(y)),
        )

    def __add__(self, other: RegressionStatistics) -> RegressionStatistics:
        """Merge two batches, with Chan's parallel variance formula for `deviation_norm`."""
        total_weight = self.total_weight + other.total_weight
        mean_difference = other.target_mean - self.target_mean
        other_fraction = other.total_weight / (total_weight or 1)
        between_batch_norm = mean_difference * math.sqrt(self.total_weight * other_fraction)
        return RegressionStatistics(
            total_weight=total_weight,
            target_mean=self.target_mean + other_fraction * mean_difference,
            deviation_norm=math.hypot(self.deviation_norm, other.deviation_norm, between_batch_norm),
            error_norm=math.hypot(self.error_norm, other.error_norm),
            absolute_error_sum=self.absolute_error_sum + other.absolute_error_sum,
            absolute_target_sum=self.absolute_target_sum + other.absolute_target_sum,
            loss_sum=self.loss_sum + other.loss_sum,
        )

    def compute_scores(self) -> dict[str, Any]:
        """Return the summary entries `r2`, `rmse` and `madmean`."""
        relative_error = metrics.divide_or_nan(self.error_norm, self.deviation_norm)
        return {
            "r2": 1 - relative_error * relative_error,
            "rmse": self.error_norm / math.sqrt(self.total_weight),
            "madmean": metrics.divide_or_nan(self.absolute_error_sum, self.absolute_target_sum),
        }


@dataclass(frozen=True)
class PredictionScore:
    """Row counts and sufficient statistics of a batch of predictions. Batches are merged with `+`.

    Attributes:
        row_count: Number of predicted rows.
        flagged_count: Number of rows whose status is not "ok".
        scored_count: Number of rows with both a target value and a positive weight.
        confusion: Weighted confusion matrix; empty for a regression.
        score_histogram: For a binary target, the weights of the positive and the negative rows by decreasing log-odds,
            shape (2, bin_count).
        regression_statistics: The sums for a numeric target.
        invalid_weight_count: Number of rows whose weight is missing, negative or infinite.
        unseen_label_count: Number of rows whose label was not in training, such as "pending". They are not scored.
    """

    row_count: int
    flagged_count: int
    scored_count: int = 0
    confusion: Array = field(default_factory=lambda: np.zeros((0, 0)))
    score_histogram: FloatArray = field(default_factory=lambda: np.zeros((2, 0)))
    regression_statistics: RegressionStatistics = RegressionStatistics()
    invalid_weight_count: int = 0
    unseen_label_count: int = 0

    def __add__(self, other: PredictionScore) -> PredictionScore:
        names = [attribute.name for attribute in dataclasses.fields(self)]
        return PredictionScore(**{name: getattr(self, name) + getattr(other, name) for name in names})

    @classmethod
    def from_predictions(
        cls, model: Model, predictions: pd.DataFrame, target: pd.Series[Any] | None, weights: FloatArray | None
    ) -> PredictionScore:
        """Score the output of `model` against `target`. Without a usable target, only the rows are counted."""
        labels = model.get_class_labels()
        row_count = len(predictions)
        flagged_count = int((predictions["status"] != "ok").sum())
        if weights is None:
            weights = np.ones(row_count)
        has_weight = (weights > 0) & np.isfinite(weights)
        invalid_weight_count = int((~has_weight & (weights != 0)).sum())

        if target is not None and labels and model.command != "rules":
            true_codes = encode_actuals(model, target)
            predicted_codes = encode_actuals(model, predictions["prediction"])
            is_scored = np.isfinite(true_codes) & has_weight
            y_true = true_codes[is_scored].astype(int)
            weights = weights[is_scored]
            confusion = compute_confusion_matrix(y_true, predicted_codes[is_scored].astype(int), len(labels), weights)
            score_histogram: FloatArray = np.zeros((2, 0))
            positive_label = model.get_positive_class()
            if positive_label is not None:
                probabilities = predictions[f"p_{positive_label}"].to_numpy()[is_scored]
                score_histogram = _build_score_histogram(probabilities, y_true == labels.index(positive_label), weights)
            return cls(
                row_count,
                flagged_count,
                scored_count=len(y_true),
                confusion=confusion,
                score_histogram=score_histogram,
                unseen_label_count=int(np.isposinf(true_codes).sum()),
                invalid_weight_count=invalid_weight_count,
            )

        scale = model.get_target_scale()
        if target is not None and not labels and (scale or get_column_type(target) == "number"):
            y = encode_actuals(model, target)
            errors = predictions["prediction"].to_numpy(float) - y
            is_scored = np.isfinite(errors) & has_weight
            statistics = RegressionStatistics.from_errors(y[is_scored], errors[is_scored], weights[is_scored])
            if loss := REGRESSION_LOSSES.get(model.summary.get("loss", "")):
                with np.errstate(invalid="ignore"):  # The deviance of a negative target is NaN.
                    row_losses = loss.compute_row_losses(y[is_scored], (y + errors)[None, is_scored], 1)
                    statistics = dataclasses.replace(statistics, loss_sum=weights[is_scored] @ row_losses)
            return cls(
                row_count,
                flagged_count,
                scored_count=int(is_scored.sum()),
                regression_statistics=statistics,
                unseen_label_count=int(np.isposinf(scale.encode_ranks(target)).sum()) if scale else 0,
                invalid_weight_count=invalid_weight_count,
            )
        return cls(row_count, flagged_count)

    def build_report(self, model: Model, status_column: str, has_outcomes: bool = False) -> tuple[str, dict[str, Any]]:
        """Return the headline and the summary.

        `status_column` is the name of the status column in the output, and `has_outcomes` says that the actual values
        were joined from another table.
        """
        own_values = f"the file's own {'labels' if model.get_class_labels() else 'values'}"
        source = format_count(self.scored_count, "outcome") if has_outcomes else own_values
        summary: dict[str, Any] = {"rows": self.row_count, "target": model.target, "flagged_rows": self.flagged_count}
        headline = f"Predicted `{model.target}` for {format_count(self.row_count, 'row')}."
        if self.invalid_weight_count:
            rows_text = format_count(self.invalid_weight_count, "row")
            log_warning(f"{rows_text} not scored, for a weight that is missing, negative or infinite.")
        confusion = self.confusion
        if self.unseen_label_count and not self.scored_count:
            log_warning(f"the file's {model.target!r} holds none of the model's classes, so it is not scored.")
        elif self.unseen_label_count:
            rows_text = format_count(self.unseen_label_count, "row")
            log_warning(f"{rows_text} not scored, for a label in {model.target!r} that training never had.")
        if confusion.any():
            labels = model.get_class_labels()
            positive_label = model.get_positive_class()
            positive_index = None if positive_label is None else labels.index(positive_label)
            summary |= {"scored_rows": self.scored_count, **compute_class_scores(confusion, labels, positive_index)[0]}
            # The AUC is defined only if both classes occur.
            if self.score_histogram.size and self.score_histogram.any(axis=1).all():
                summary["auc"] = ScoreRanking(*self.score_histogram).compute_auc()
                headline += f" The AUC for `{positive_label}` is {summary['auc']:.3f}."
            summary["baseline_accuracy"] = float(confusion.sum(axis=1).max() / confusion.sum())
            headline += (
                f" Against {source} the accuracy is {summary['accuracy']:.1%}, where its majority "
                f"class has {summary['baseline_accuracy']:.1%}."
            )
        elif self.scored_count:
            statistics = self.regression_statistics
            summary |= {"scored_rows": self.scored_count, **statistics.compute_scores()}
            if loss := REGRESSION_LOSSES.get(model.summary.get("loss", "")):
                summary["mae" if loss.is_median_based else "deviance"] = statistics.loss_sum / statistics.total_weight
            rmse_text = format_grouped_number(summary["rmse"])
            r2_text = "" if math.isnan(summary["r2"]) else f", and R² is {summary['r2']:.3f}"
            headline += f" Against {source} the error (RMSE) is {rmse_text}{r2_text}."
        if self.flagged_count:
            headline += f" See `{status_column}` in {format_count(self.flagged_count, 'row')}."
        return headline, summary


def get_target_read_type(model: Model) -> ColumnType:
    """Return the type to read a file's column of actual values as."""
    labels = model.get_class_labels()
    if model.get_target_scale() or (labels and isinstance(labels[0], str)):
        return "text"
    return "label" if labels else "number"


def parse_actuals(model: Model, table: pd.DataFrame, name: str) -> pd.Series[Any]:
    """Parse a DataFrame's column of actual values the way that the training table's was."""
    column_type: ColumnType = "typed" if model.get_class_labels() or model.get_target_scale() else "number"
    return frames.parse_columns(table[[name]], {name: column_type}, model.parsing_metadata)[name]


def encode_actuals(model: Model, actuals: pd.Series[Any]) -> FloatArray:
    """Return numbers, ranks or class indices: NaN where missing, and infinity for a class that training never had."""
    if labels := model.get_class_labels():
        keys = [categories.normalize_case(categories.to_category_key(label)) for label in labels]
        codes = categories.encode_categories(actuals, keys, ignore_case=True).astype(float)
        return np.where(codes == len(labels), np.inf, codes)
    if scale := model.get_target_scale():
        return scale.encode_target(actuals)
    is_numeric = get_column_type(actuals) == "number"
    return actuals.to_numpy(float, na_value=np.nan) if is_numeric else np.full(len(actuals), np.nan)


def _build_score_histogram(probabilities: FloatArray, is_positive: BoolArray, weights: FloatArray) -> FloatArray:
    """Return the weights of the positive and the negative rows per bin, from the highest probability to the lowest."""
    negative_log_odds = np.log((1 - probabilities).clip(1e-300) / probabilities.clip(1e-300))
    negative_log_odds = negative_log_odds.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    bin_indices = ((negative_log_odds + _MAX_LOG_ODDS) * _BINS_PER_LOG_ODDS).astype(int)
    bin_count = 2 * _MAX_LOG_ODDS * _BINS_PER_LOG_ODDS + 1
    return np.array(
        [np.bincount(bin_indices, weights * mask, bin_count) for mask in (is_positive, ~is_positive)], float
    )
