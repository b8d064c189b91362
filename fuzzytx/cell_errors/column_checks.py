"""The choice of a column's check by its type: numbers, labels, or numbers with a point mass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.cell_errors.cell_table import MIN_CHECKED_CELLS, CellScores, CellTable, CheckRows, ColumnCheck, Rows
from fuzzytx.cell_errors.cross_fitting import has_rows_in_all_folds
from fuzzytx.cell_errors.label_check import LabelCheck
from fuzzytx.cell_errors.number_check import NumberCheck
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray


class FittedCheck(NamedTuple):
    """A check, and its scores of the rows that it was calibrated on."""

    check: ColumnCheck
    scores: CellScores


@dataclass(frozen=True, eq=False)
class PointMassCheck:
    """A `ColumnCheck` of whether a number is `point_mass` and, if it is not, of its size.

    Attributes:
        regular_value: The expected other value, if there are too few for a `number_check`.
    """

    point_mass: float
    label_check: LabelCheck
    number_check: NumberCheck | None
    regular_value: float

    @property
    def importances(self) -> FloatArray:
        """The larger of the two checks' importances."""
        return np.maximum(self.label_check.importances, self.number_check.importances if self.number_check else 0)

    def score_rows(self, rows: Rows) -> CellScores:
        """Judge the column's cell in each of `rows`."""
        return self.combine_scores(
            self.label_check.score_rows(rows), self.number_check.score_rows(rows) if self.number_check else None
        )

    def combine_scores(self, label_scores: CellScores, number_scores: CellScores | None) -> CellScores:
        """Return the scores of the more discordant aspect of each cell."""
        if number_scores is None:
            return label_scores._replace(expected=np.where(label_scores.expected, self.point_mass, self.regular_value))
        expects_point_mass = (label_scores.expected == 1) & (label_scores.log_p <= number_scores.log_p)
        return CellScores(
            np.minimum(label_scores.log_p, number_scores.log_p),
            label_scores.cost + number_scores.cost,
            np.where(expects_point_mass, self.point_mass, number_scores.expected),
            *(np.where(expects_point_mass, np.nan, bound) for bound in (number_scores.low, number_scores.high)),
        )


class RowPlan(NamedTuple):
    """The rows that a column's check may use.

    Attributes:
        training_indices: Sets of rows in random order. The first that has enough values is trained on.
        max_training_row_count: The most rows to train on.
        scored: As in `CheckRows`, like `is_calibrating`.
    """

    training_indices: Sequence[IntArray]
    max_training_row_count: int
    scored: Rows
    is_calibrating: BoolArray

    def select_rows(self, table: CellTable, is_usable: BoolArray) -> CheckRows | None:
        """Return the rows for a check of the table's rows that are `is_usable`, or None if there are too few."""
        is_scored = is_usable[self.scored.indices]
        has_enough = (is_scored & self.is_calibrating).sum() >= MIN_CHECKED_CELLS
        for indices in self.training_indices:
            selected = indices[is_usable[indices]][: self.max_training_row_count]
            if min(len(selected), int(is_scored.sum())) >= MIN_CHECKED_CELLS and has_rows_in_all_folds(table, selected):
                return CheckRows(
                    table.rows.take(selected), self.scored, self.is_calibrating if has_enough else is_scored
                )
        return None


def fit_column_check(table: CellTable, field_index: int, plan: RowPlan) -> FittedCheck | None:
    """Fit the check of the field at `field_index`. Return None if it has too few values, or they are all equal."""
    values = table.values[field_index]
    rows = plan.select_rows(table, ~np.isnan(values))
    if rows is None or np.nanmin(values) == np.nanmax(values):
        return None
    scale = table.scales[field_index]
    if scale is None:
        label_check = LabelCheck(table, field_index, _encode_categories, rows)
        return FittedCheck(label_check, label_check.scores)
    if scale.point_mass is None:
        check = NumberCheck(table, field_index, rows)
        return FittedCheck(check, check.scores)

    def encode_point_mass(cells: FloatArray) -> IntArray:
        return np.where(np.isnan(cells), -1, cells == scale.point_mass)

    label_check = LabelCheck(table, field_index, encode_point_mass, rows)
    is_regular = scale.mark_regular(values)
    regular_rows = plan.select_rows(table, is_regular)
    number_check = NumberCheck(table, field_index, regular_rows) if regular_rows else None
    regular_value = float(np.quantile(values[is_regular], 0.5, method="nearest"))
    combined = PointMassCheck(scale.point_mass, label_check, number_check, regular_value)
    return FittedCheck(
        combined, combined.combine_scores(label_check.scores, number_check.scores if number_check else None)
    )


def _encode_categories(cells: FloatArray) -> IntArray:
    return np.nan_to_num(cells, nan=-1).astype(int)
