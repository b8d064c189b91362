"""Boosted models that predict each row without having been trained on it, and how far their inputs can be trusted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.fit import fit_boosted_model
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.cell_errors.cell_table import CellTable, Rows
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import Folds

# Rows per input of the permutation importance. More make it less noisy, at one prediction each.
_IMPORTANCE_ROW_COUNT = 200
# A category or a missing value with this many training rows has half of its effect unlearned.
_HALF_LEARNED_ROW_COUNT = 6


@dataclass(frozen=True, eq=False)
class CrossFittedModel:
    """One boosted model for each fold of `table`."""

    table: CellTable
    models: Sequence[BoostedModel]

    @classmethod
    def fit(
        cls,
        table: CellTable,
        row_indices: IntArray,
        features: Features,
        target: Target,
        max_order: int,
    ) -> CrossFittedModel:
        """Fit `target` on `features`, which hold the table's rows at `row_indices`. Each fold must have some."""
        folds = Folds(table.fold_indices[row_indices], table.fold_count)
        config = BoosterConfig(table.seed, max_order, use_fast_mode=True)
        return cls(table, fit_boosted_model(features, target, folds, config).fold_models)

    def predict(self, row_indices: IntArray, x: FloatArray) -> FloatArray:
        """Return the predictions for `x`, shape (outputs, rows), each by the model of its row's fold."""
        fold_indices = self.table.fold_indices[row_indices]
        predictions = np.empty((max(1, self.models[0].loss.class_count), len(row_indices)))
        for fold, model in enumerate(self.models):
            if len(rows := np.flatnonzero(fold_indices == fold)):
                predictions[:, rows] = model.predict(x.take(rows, axis=1))
        return predictions


def has_rows_in_all_folds(table: CellTable, row_indices: IntArray) -> bool:
    """Return whether each fold holds some of the rows, as `CrossFittedModel.fit` requires."""
    return len(np.unique(table.fold_indices[row_indices])) == table.fold_count


def build_features(table: CellTable, rows: Rows, inputs: Sequence[int], *extra_columns: FloatArray) -> Features:
    """Return the fields `inputs` of `rows`, followed by numeric `extra_columns`."""
    category_counts = [len(table.fields[j].categories) for j in inputs] + [0] * len(extra_columns)
    return Features([*(rows.scaled[j] for j in inputs), *extra_columns], category_counts)


def compute_importances(rows: Rows, inputs: Sequence[int], predict: Callable[[Rows], FloatArray]) -> FloatArray:
    """Return, for each field, the root mean square of the part of the predictions that shuffling it changes.

    `rows` are in random order, and `predict` returns the shape (outputs, rows).
    """
    sample = rows.take(slice(_IMPORTANCE_ROW_COUNT))
    row_count = len(sample.indices)
    copies = sample.take(np.tile(np.arange(row_count), len(inputs) + 1))
    for block, j in enumerate(inputs, 1):
        for cells in (copies.values, copies.scaled):
            cells[j, block * row_count : (block + 1) * row_count] = np.roll(cells[j, :row_count], 1)
    predictions = predict(copies).reshape(-1, len(inputs) + 1, row_count)
    importances = np.zeros(len(rows.values))
    importances[inputs] = np.sqrt(np.square(predictions[:, 1:] - predictions[:, :1]).sum(axis=0).mean(axis=1) / 2)
    return importances


class InputSupport:
    """How well the `training_rows` of a model cover the values of each field."""

    def __init__(self, table: CellTable, training_rows: Rows) -> None:
        self._category_counts = [len(field.categories) for field in table.fields]
        self._row_counts = [
            np.bincount(self._encode_levels(j, values), minlength=self._category_counts[j] + 2)
            for j, values in enumerate(training_rows.values)
        ]

    def _encode_levels(self, field_index: int, values: FloatArray) -> IntArray:
        """Return 0 where missing, and otherwise 1 plus any category code."""
        if not self._category_counts[field_index]:
            return (~np.isnan(values)).astype(int)
        return np.nan_to_num(values + 1).astype(int)

    def compute_unlearned_shares(self, rows: Rows, field_index: int) -> FloatArray:
        """Return the share of a field's effect that is unknown in each row, for a rare category or missing value."""
        counts = self._row_counts[field_index][self._encode_levels(field_index, rows.values[field_index])]
        return compute_unlearned_share(counts)


def compute_unlearned_share(row_counts: IntArray) -> FloatArray:
    """Return the share of a category's effect that boosting does not learn from `row_counts` rows."""
    return np.asarray(1 / (1 + (row_counts / _HALF_LEARNED_ROW_COUNT) ** 2))
