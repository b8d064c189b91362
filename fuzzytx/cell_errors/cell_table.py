"""The encoded table whose cells are checked, and what a check returns for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from fuzzytx.cell_errors.number_scale import NumberScale
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.preprocessing.encoding import InputField

MIN_CHECKED_CELLS = 20
"""With fewer values, a column's usual error cannot be estimated."""


class Rows(NamedTuple):
    """Rows of the table, possibly with some cells replaced.

    Attributes:
        indices: Each row's index in the table.
        values: The encoded cells, shape (fields, rows), with NaN where missing.
        scaled: The same, with each number on its `NumberScale`.
    """

    indices: IntArray
    values: FloatArray
    scaled: FloatArray

    def take(self, selector: IntArray | slice) -> Rows:
        """Return some of the rows."""
        return Rows(self.indices[selector], self.values[:, selector], self.scaled[:, selector])


@dataclass(frozen=True, eq=False)
class CellTable:
    """A table's encoded cells.

    Attributes:
        fields: Each column's own field, and any calendar fields.
        scales: The scale of each numeric field that varies, and otherwise None.
        values: Shape (fields, rows), with NaN where missing.
        fold_indices: The fold whose models are not trained on each row, and judge it.
        fold_count: The number of folds.
        seed: The random seed.
        shuffled_indices: The rows in a random order that depends only on their contents.
    """

    fields: Sequence[InputField]
    scales: Sequence[NumberScale | None]
    values: FloatArray
    fold_indices: IntArray
    fold_count: int
    seed: int
    shuffled_indices: IntArray

    @cached_property
    def rows(self) -> Rows:
        """All rows."""
        return self.build_rows(np.arange(self.values.shape[1]), self.values)

    @cached_property
    def normal_noise(self) -> FloatArray:
        """A standard normal value for each row, which does not depend on the order of the rows."""
        return np.random.default_rng(self.seed).normal(size=len(self.shuffled_indices))[self.shuffled_indices.argsort()]

    def build_rows(self, indices: IntArray, values: FloatArray) -> Rows:
        """Return the rows at `indices`, with `values` as their cells."""
        scaled = [
            row if scale is None else scale.transform(row) for scale, row in zip(self.scales, values, strict=True)
        ]
        return Rows(indices, values, np.array(scaled))

    def list_inputs(self, field_index: int) -> list[int]:
        """Return the indices of the fields of every other column."""
        return [j for j, field in enumerate(self.fields) if field.column != self.fields[field_index].column]


class CheckRows(NamedTuple):
    """The rows that a check is fitted on.

    Attributes:
        training: The rows of its models, in random order, from every fold, and with a value to predict.
        scored: The rows that it scores.
        is_calibrating: Whether each of those counts in the distribution of its errors.
    """

    training: Rows
    scored: Rows
    is_calibrating: BoolArray


class CellScores(NamedTuple):
    """The judgement of one column's cells. Each array has one value per row, or one more leading axis for fields.

    Attributes:
        log_p: The logarithm of the probability of a value as discordant as this one. It is 0 for a missing cell.
        cost: The negative log-likelihood of the cell, up to a constant.
        expected: The encoded value that the rest of the row suggests.
        low: The lower bound of the usual values for such a row; NaN for a label.
        high: The upper bound.
    """

    log_p: FloatArray
    cost: FloatArray
    expected: FloatArray
    low: FloatArray
    high: FloatArray


class ColumnCheck(Protocol):
    """A fitted model of one column given the others."""

    @property
    def importances(self) -> FloatArray:
        """How much the prediction depends on each field, from 0 to about 1."""

    def score_rows(self, rows: Rows) -> CellScores:
        """Judge the column's cell in each of `rows`."""
