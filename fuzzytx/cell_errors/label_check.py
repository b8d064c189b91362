"""The check of a column of labels, or of whether a number is its column's point mass: by a lookup, and by boosting."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fuzzytx.cell_errors.cell_table import CellScores, CellTable, CheckRows, Rows
from fuzzytx.cell_errors.cross_fitting import (
    CrossFittedModel,
    InputSupport,
    build_features,
    compute_importances,
    compute_unlearned_share,
)
from fuzzytx.cell_errors.label_calibration import (
    MIN_PROBABILITY,
    SUSPECT_LOG_RATIO,
    LabelCalibration,
    LabelPrediction,
)
from fuzzytx.cell_errors.lookup import LookupTable
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.target import Target

_MAX_ORDER = 3
# A column with more frequent classes is only looked up, because each adds to the cost of boosting.
_MAX_BOOSTED_CLASS_COUNT = 30
# Rarer classes are boosted as one.
_MIN_CLASS_ROWS = 5
# With more classes than this, the booster gets proportionally fewer rows, down to the minimum.
_FULL_SAMPLE_CLASS_COUNT = 3
_MIN_BOOSTED_ROW_COUNT = 3000
# A lookup that leaves less of the entropy than this is not worth improving on.
_SUFFICIENT_LOSS_RATIO = 0.05
# Rows on which the key of the lookup is selected.
_KEY_SELECTION_ROW_COUNT = 10_000
# Counts cannot establish a smaller p-value than this, after the correction for all cells. Evidence beyond it gets this
# weight, which still orders the labels, and leaves the gross errors of numbers ahead of them.
_MIN_ADJUSTED_P_VALUE = 2e-3
_EXCESS_EVIDENCE_WEIGHT = 0.05

type ClassEncoder = Callable[[FloatArray], IntArray]


class _LabelColumn(NamedTuple):
    """The classes of a field. `encode_classes` maps its values to classes from 0, and missing ones to -1."""

    table: CellTable
    field_index: int
    encode_classes: ClassEncoder
    class_shares: FloatArray

    def get_classes(self, rows: Rows) -> IntArray:
        return self.encode_classes(rows.values[self.field_index])


class _LookupModel:
    """A lookup by the one input that predicts best, counted on the scored rows without their suspects."""

    def __init__(self, column: _LabelColumn, rows: CheckRows) -> None:
        self._column = column
        sample = rows.training.take(slice(_KEY_SELECTION_ROW_COUNT))
        sample_classes = column.get_classes(sample)
        self.key_index = min(
            column.table.list_inputs(column.field_index),
            key=lambda j: LookupTable.fit(sample.values[j], sample_classes, column.class_shares).log_loss,
        )
        classes = column.get_classes(rows.scored)
        self._count_rows(rows.scored, classes)
        prediction = self.predict(rows.scored)
        is_certain = prediction.compute_log_ratios(column.class_shares)[1] < SUSPECT_LOG_RATIO
        self._count_rows(rows.scored, np.where(prediction.mark_exceptions(classes) & is_certain, -1, classes))
        entropy = float(-column.class_shares @ np.log(column.class_shares))
        self.loss_ratio = self._lookup.log_loss / entropy

    def _count_rows(self, rows: Rows, classes: IntArray) -> None:
        is_counted = classes >= 0
        keys = rows.values[self.key_index, is_counted]
        self._lookup = LookupTable.fit(keys, classes[is_counted], self._column.class_shares)
        self._counted_classes = np.full(len(self._column.table.fold_indices), -1)
        self._counted_classes[rows.indices] = classes

    def predict(self, rows: Rows) -> LabelPrediction:
        counted_keys = self._column.table.values[self.key_index, rows.indices]
        classes = self._column.get_classes(rows).clip(0)
        return self._lookup.predict(
            rows.values[self.key_index], classes, counted_keys, self._counted_classes[rows.indices]
        )


class _BoostedModel:
    """A boosted model of the classes that are `frequent_classes`, with all others as one more."""

    def __init__(self, column: _LabelColumn, rows: Rows, frequent_classes: IntArray) -> None:
        self._column = column
        self._inputs = column.table.list_inputs(column.field_index)
        self._frequent_classes = frequent_classes
        self._pooled_classes = np.full(len(column.class_shares), len(frequent_classes))
        self._pooled_classes[frequent_classes] = np.arange(len(frequent_classes))
        class_count = int(self._pooled_classes.max()) + 1
        row_count = max(_MIN_BOOSTED_ROW_COUNT, len(rows.indices) * _FULL_SAMPLE_CLASS_COUNT // class_count)
        rows = rows.take(slice(row_count))
        classes = column.get_classes(rows)
        self._class_counts = np.bincount(classes, minlength=len(column.class_shares))
        features = build_features(column.table, rows, self._inputs)
        target = Target.from_values(self._pooled_classes[classes], class_count)
        self._model = CrossFittedModel.fit(column.table, rows.indices, features, target, _MAX_ORDER)
        self._support = InputSupport(column.table, rows)
        spread = np.sqrt(1 - column.class_shares @ column.class_shares)
        self.importances = compute_importances(rows, self._inputs, self._predict_probabilities) / spread

    def _predict_probabilities(self, rows: Rows) -> FloatArray:
        return self._model.predict(rows.indices, rows.scaled[self._inputs]).clip(MIN_PROBABILITY)

    def predict(self, rows: Rows) -> LabelPrediction:
        classes = self._column.get_classes(rows).clip(0)
        probabilities = self._predict_probabilities(rows)
        top_indices = probabilities[: len(self._frequent_classes)].argmax(axis=0)
        shares = self._column.class_shares
        pooled_classes = self._pooled_classes[classes]
        shares_of_pool = shares[classes] / np.bincount(self._pooled_classes, shares)[pooled_classes]
        positions = np.arange(len(classes))
        return LabelPrediction(
            self._frequent_classes[top_indices],
            probabilities[top_indices, positions],
            probabilities[pooled_classes, positions] * shares_of_pool,
        )

    def compute_reliabilities(self, rows: Rows) -> FloatArray:
        """Return a weight that falls from 1 to 0 where a row's class, or an input that matters, is rare in training."""
        reliabilities = 1 - compute_unlearned_share(self._class_counts[self._column.get_classes(rows)])
        weights = self.importances / self.importances.max(initial=MIN_PROBABILITY)
        for j in np.flatnonzero(weights).tolist():
            reliabilities *= 1 - weights[j] * self._support.compute_unlearned_shares(rows, j)
        return reliabilities


class LabelCheck:
    """A `ColumnCheck` of the classes of the field at `field_index`. Its `expected` values are class indices.

    `encode_classes` maps the field's values to classes from 0, and missing ones to -1.

    Attributes:
        importances: As in `ColumnCheck`.
        scores: The scores of `rows.scored`.
    """

    def __init__(self, table: CellTable, field_index: int, encode_classes: ClassEncoder, rows: CheckRows) -> None:
        all_classes = encode_classes(table.values[field_index])
        counts = np.bincount(all_classes[all_classes >= 0]).clip(1)
        self._column = _LabelColumn(table, field_index, encode_classes, counts / counts.sum())
        self._lookup = _LookupModel(self._column, rows)
        self.importances = np.zeros(len(table.fields))
        self.importances[self._lookup.key_index] = np.sqrt(max(0, 1 - self._lookup.loss_ratio))
        frequent_classes = np.flatnonzero(np.bincount(self._column.get_classes(rows.training)) >= _MIN_CLASS_ROWS)
        self._booster = None
        if self._lookup.loss_ratio > _SUFFICIENT_LOSS_RATIO and 2 <= len(frequent_classes) <= _MAX_BOOSTED_CLASS_COUNT:
            self._booster = _BoostedModel(self._column, rows.training, frequent_classes)
            self.importances = np.maximum(self.importances, self._booster.importances)
        predictions = self._predict(rows.scored)
        classes = np.where(rows.is_calibrating, self._column.get_classes(rows.scored), -1)
        self._calibrations = [
            LabelCalibration.fit(classes, prediction, self._column.class_shares) for prediction in predictions
        ]
        self.scores = self._score_predictions(rows.scored, predictions)

    def _predict(self, rows: Rows) -> list[LabelPrediction]:
        return [model.predict(rows) for model in (self._lookup, self._booster) if model]

    def score_rows(self, rows: Rows) -> CellScores:
        """Judge the column's cell in each of `rows`."""
        return self._score_predictions(rows, self._predict(rows))

    def _score_predictions(self, rows: Rows, predictions: list[LabelPrediction]) -> CellScores:
        classes = self._column.get_classes(rows)
        log_p, costs = np.stack(
            [
                calibration.score_labels(classes, prediction)
                for calibration, prediction in zip(self._calibrations, predictions, strict=True)
            ],
            axis=1,
        )
        if self._booster:
            log_p[1] *= self._booster.compute_reliabilities(rows)
            # The other columns can explain an exception to the lookup.
            log_p[0] *= predictions[1].mark_exceptions(classes)
        top_probabilities = np.array([prediction.top_probabilities for prediction in predictions])
        best_models = np.where(log_p.any(axis=0), log_p.argmin(axis=0), top_probabilities.argmax(axis=0))
        expected = np.choose(best_models, [prediction.top_classes for prediction in predictions])
        missing = np.full(len(classes), np.nan)
        best_log_p = log_p.min(axis=0)
        limit = math.log(_MIN_ADJUSTED_P_VALUE / self._column.table.values.size)
        best_log_p = np.maximum(best_log_p, limit + _EXCESS_EVIDENCE_WEIGHT * (best_log_p - limit))
        return CellScores(best_log_p, costs.mean(axis=0), expected.astype(float), missing, missing)
