"""The output that all table methods share: the fitted predictor, its diagnostics, and its out-of-fold evaluation."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target, has_lower_loss, is_better_than_baseline
from fuzzytx.inspection.drift import ReferenceHistogram
from fuzzytx.inspection.performance import build_performance_reference
from fuzzytx.inspection.prediction_intervals import IntervalModel
from fuzzytx.model_selection.folds import Folds, OutOfFoldPredictions
from fuzzytx.predictor import ColumnIndices, Predictor
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.tabular.marginal_effects import has_marginal_effect
from fuzzytx.tabular.pruning import prune_unused_columns
from fuzzytx.tabular.table_model import ColumnImportance, TableModel

# The feature indices and the importance of each main effect or interaction.
type Drivers = tuple[tuple[ColumnIndices, float], ...]


@dataclass(frozen=True)
class Evaluation:
    """Out-of-fold predictions, with the targets and the baseline that they are scored against.

    Attributes:
        target: The target of the evaluated rows.
        predictions: Values or class probabilities, shape (output_count, row_count).
        baseline_predictions: The best constant on each fold's training rows, such as their mean; same shape.
        fold_indices: The fold in which each row was held out.
        groups: Each row's group code, if the rows are grouped.
        training_errors: For classification, each fold's error rate on its training rows.
        description: The validation scheme as the summary reports it, such as "5 folds".
        row_indices: Indices of the evaluated rows in the training data, if they are known.
        screened_features: The features of all training rows, if a direct test of each can confirm a small gain.
    """

    target: Target
    predictions: FloatArray
    baseline_predictions: FloatArray
    fold_indices: IntArray
    groups: IntArray | None
    training_errors: Sequence[float]
    description: str
    row_indices: IntArray | None = None
    screened_features: Features | None = None

    @classmethod
    def from_out_of_fold(cls, target: Target, folds: Folds, out_of_fold: OutOfFoldPredictions) -> Evaluation:
        """Build an evaluation from cross-validation. `target` and `folds` cover all training rows."""
        row_indices = out_of_fold.row_indices
        fold_indices = folds.fold_indices[row_indices]
        fold_constants = np.array(
            [target.take_rows(folds.get_train_mask(fold)).compute_best_constant() for fold in range(folds.fold_count)]
        )
        description = f"{folds.fold_count} folds" if folds.fold_count > 1 else "one hold-out"
        if folds.is_time_ordered:
            description += " in time"
        return cls(
            target=target.take_rows(row_indices),
            predictions=out_of_fold.predictions.clip(*target.prediction_bounds),
            baseline_predictions=fold_constants[fold_indices].T,
            fold_indices=fold_indices,
            groups=None if folds.groups is None else folds.groups[row_indices],
            training_errors=out_of_fold.training_error_rates,
            description=description,
            row_indices=row_indices,
        )

    @classmethod
    def from_holdout(cls, target: Target, predictions: FloatArray, baseline: float, description: str) -> Evaluation:
        """Build an evaluation of one regression model on rows that it was not trained on.

        `predictions` has the shape (1, row_count), and `baseline` is the constant prediction to compare with.
        """
        row_count = len(target.values)
        return cls(
            target=target,
            predictions=predictions,
            baseline_predictions=np.full((1, row_count), baseline),
            fold_indices=np.zeros(row_count, int),
            groups=None,
            training_errors=[],
            description=description,
        )

    def multiply_by_exposure(self, exposure: FloatArray, totals: Target) -> Evaluation:
        """Convert an evaluation of rates to one of `totals`. Both arguments cover all training rows."""
        assert self.row_indices is not None
        row_exposure = exposure[self.row_indices]
        return dataclasses.replace(
            self,
            target=totals.take_rows(self.row_indices),
            predictions=self.predictions * row_exposure,
            baseline_predictions=self.baseline_predictions * row_exposure,
        )

    def map_to_rows(self, training_indices: IntArray, target: Target) -> Evaluation:
        """Return the evaluation for the rows of `target`, whose row i is represented by `training_indices[i]`.

        Rows whose training row was never held out are omitted.
        """
        assert self.row_indices is not None
        positions = pd.Index(self.row_indices).get_indexer(pd.Index(training_indices))
        row_indices = np.flatnonzero(positions >= 0)
        positions = positions[row_indices]
        return dataclasses.replace(
            self,
            target=target.take_rows(row_indices),
            predictions=self.predictions[:, positions],
            baseline_predictions=self.baseline_predictions[:, positions],
            fold_indices=self.fold_indices[positions],
            groups=None if self.groups is None else self.groups[positions],
            row_indices=row_indices,
        )

    @cached_property
    def is_significant(self) -> bool:
        """Whether the predictions beat the baseline significantly, or at all if a screened feature has an effect."""
        if is_better_than_baseline(self.target, self.predictions, self.baseline_predictions, self.groups):
            return True
        if self.screened_features is None or self.row_indices is None:
            return False
        return has_lower_loss(self.target, self.predictions, self.baseline_predictions) and has_marginal_effect(
            self.screened_features.take_rows(self.row_indices), self.target, self.groups
        )


@dataclass
class FitResult:
    """The output of a table method. The `diagnostics` module completes it in place.

    Attributes:
        predictor: The fitted predictor, or None if a paper's method could not build one.
        evaluation: The out-of-fold evaluation, on the scale of the original target.
        in_sample: The target values and the predictions of the training rows.
        in_sample_weights: The sample weights of those rows.
        drivers: The main effects and interactions, with their importances.
        summary: Method-specific entries for the result's summary.
        tables: Method-specific tables for the result.
        build_components: Builds the components table on demand.
        is_paper_method: Whether the paper's criterion decides success, instead of the out-of-fold test.
        failure_reason: Why the paper's criterion was not met, or None.
        importances: The columns by decreasing importance.
        insignificant_columns: The columns that failed the significance test, which a headline does not name.
        positive_index: For a binary target, the index of the positive class.
        interval_model: The prediction interval model of a regression.
        reference_histograms: Each column's training distribution, for drift detection.
        explanation_cost: Time to compute one row's Shapley values, in units of one smooth term.
        is_scorecard: Whether the model can be shown as a table of points.
        fold_predictors: The predictor of each fold.
        fit_scale_evaluation: The evaluation on the scale that was fitted, such as rates or a winsorized target.
        learned_data: If the method learned features, the training data with the encoding and features of `predictor`.
    """

    predictor: Predictor | None = None
    evaluation: Evaluation | None = None
    in_sample: tuple[FloatArray, FloatArray] | None = None
    in_sample_weights: FloatArray | None = None
    drivers: Drivers = ()
    summary: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    build_components: Callable[[], pd.DataFrame] | None = None
    is_paper_method: bool = False
    failure_reason: str | None = None
    importances: tuple[ColumnImportance, ...] = ()
    insignificant_columns: frozenset[str] = frozenset()
    positive_index: int | None = None
    interval_model: IntervalModel | None = None
    reference_histograms: tuple[ReferenceHistogram, ...] = ()
    explanation_cost: float = 1
    is_scorecard: bool = False
    fold_predictors: Sequence[Predictor] = ()
    fit_scale_evaluation: Evaluation | None = None
    learned_data: TrainingData | None = None

    @property
    def is_successful(self) -> bool:
        """Whether the fit meets the paper's criterion or, for other methods, significantly beats the baseline."""
        if self.is_paper_method:
            return self.failure_reason is None
        evaluation = self.fit_scale_evaluation or self.evaluation
        return evaluation is not None and evaluation.is_significant

    def retain_drivers(self, feature_indices: Collection[int]) -> None:
        """Remove the drivers that involve any feature outside `feature_indices`."""
        self.drivers = tuple(driver for driver in self.drivers if all(j in feature_indices for j in driver[0]))

    def get_diagnostic_fields(self) -> dict[str, Any]:
        """Return the diagnostics as keyword arguments for `TableModel`."""
        evaluation = self.evaluation
        reference = evaluation and build_performance_reference(
            evaluation.target, evaluation.predictions, evaluation.groups, self.positive_index
        )
        return {
            "importances": self.importances,
            "interval_model": self.interval_model,
            "reference_histograms": self.reference_histograms,
            "performance_reference": reference,
        }

    def build_model(
        self, command: str, method: str, training_data: TrainingData, summary: dict[str, Any]
    ) -> TableModel | None:
        """Return the fitted model with a copy of `summary` and no unused column, or None if there is no predictor."""
        if self.predictor is None:
            return None
        model = TableModel(
            command=command,
            method=method,
            target=training_data.target_name,
            summary=dict(summary),
            parsing_metadata=training_data.parsing_metadata,
            encoding=training_data.encoding,
            predictor=self.predictor,
            labels=training_data.labels,
            drivers=self.drivers,
            prediction_bounds=training_data.target.prediction_bounds,
            exposure_column=training_data.summary.get("exposure"),
            weight_column=training_data.summary.get("weight"),
            positive_index=training_data.positive_index or 0,
            is_scorecard=self.is_scorecard,
            **self.get_diagnostic_fields(),
        )
        return prune_unused_columns(model)
