"""Which cell of a suspicious row is wrong.

A wrong cell also makes the cells that are predicted from it look wrong. So each suspect is replaced by its expected
value in turn, or exchanged with another, and the repair that makes the whole row most probable names the cell.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.cell_errors.cell_table import CellScores, CellTable, ColumnCheck
from fuzzytx.core import parallel
from fuzzytx.core.arrays import FloatArray, IntArray

# A cell with a larger p-value is not tried as the wrong one.
_MAX_SUSPECT_LOG_P = math.log(0.05)
# The most discordant cells of a row that are tried. Each costs one more evaluation of the row.
_MAX_SUSPECT_COUNT = 5
_MAX_REPAIR_COUNT = 3
# A swap is preferred unless it leaves a cost that is higher by this much, since its values are real and not ideal.
_SWAP_ALLOWANCE = 3
# A wrong number seldom equals one that suits another label, whereas a wrong label always does.
_NUMBER_COST = 1
# Of two equal repairs, this much favors that of the more discordant cell, whose expected value is the more certain.
_CELL_EVIDENCE_WEIGHT = 0.5
# A repair whose cost is within this of the best one's is an equally good explanation.
_TIE_TOLERANCE = 2
# A cell is explained by a repair that leaves at most this fraction of its log p-value.
_EXPLAINED_FRACTION = 0.5


class BlamedCell(NamedTuple):
    """A cell that disagrees with its row.

    Attributes:
        log_p: The logarithm of the least p-value among the cells that its repair explains.
        expected: The value that repairs it.
        low: As in `CellScores`, like `high`, once the row's earlier repairs are made.
        swapped_index: The field with whose value it seems to be exchanged, if any.
        alternative_index: A field whose repair explains the row about as well, if any.
    """

    row_index: int
    field_index: int
    log_p: float
    expected: float
    low: float
    high: float
    swapped_index: int | None = None
    alternative_index: int | None = None


class _Repair(NamedTuple):
    """A row of the batch with one field replaced, or two exchanged."""

    position: int
    field_indices: tuple[int, ...]
    values: FloatArray


def score_all_columns(
    table: CellTable, checks: Mapping[int, ColumnCheck], row_indices: IntArray, values: FloatArray
) -> CellScores:
    """Return the scores of the rows at `row_indices` if their cells were `values`, with the shape (fields, rows)."""
    rows = table.build_rows(row_indices, values)
    scores = np.zeros((len(CellScores._fields), *values.shape))
    column_scores = parallel.map_in_threads(lambda check: check.score_rows(rows), checks.values())
    for j, field_scores in zip(checks, column_scores, strict=True):
        scores[:, j] = field_scores
    return CellScores(*scores)


def blame_cells(
    table: CellTable, checks: Mapping[int, ColumnCheck], row_indices: IntArray, max_log_p: FloatArray
) -> list[BlamedCell]:
    """Repair each row until no cell has a log p-value under its field's `max_log_p`. Return those cells."""
    values = table.values[:, row_indices]
    scores = score_all_columns(table, checks, row_indices, values)
    is_repaired = np.zeros(values.shape, bool)
    # A repair can make another cell look wrong, which is no evidence against that cell.
    original_log_p = scores.log_p
    blamed_cells = []
    for _ in range(_MAX_REPAIR_COUNT):
        log_p = np.where(is_repaired, 0, np.maximum(scores.log_p, original_log_p))
        repairs = [
            repair
            for position in np.flatnonzero((log_p <= max_log_p[:, None]).any(axis=0)).tolist()
            for repair in _list_repairs(
                table, position, values[:, position], log_p[:, position], scores.expected[:, position]
            )
        ]
        if not repairs:
            break
        positions = [repair.position for repair in repairs]
        outcomes = score_all_columns(
            table, checks, row_indices[positions], np.array([repair.values for repair in repairs]).T
        )
        costs = outcomes.cost.sum(axis=0) + [_get_prior_cost(table, repair, log_p) for repair in repairs]
        scores = CellScores(*np.array(scores))
        for position, indices in itertools.groupby(range(len(repairs)), positions.__getitem__):
            best, *others = sorted(indices, key=costs.__getitem__)
            fields = repairs[best].field_indices
            is_explained = outcomes.log_p[:, best] >= _EXPLAINED_FRACTION * log_p[:, position]
            is_explained[list(fields)] = True
            ties = [
                k for k in others if costs[k] - costs[best] <= _TIE_TOLERANCE and len(repairs[k].field_indices) == 1
            ]
            # A rival repairs the same discordance, and so clears this cell too.
            rivals = [
                k for k in ties if outcomes.log_p[fields[0], k] >= _EXPLAINED_FRACTION * log_p[fields[0], position]
            ]
            # Each cell of a swap is predicted from the other, so only the repaired row gives their usual values.
            source, column = (scores, position) if len(fields) == 1 else (outcomes, best)
            blamed_cells += [
                BlamedCell(
                    row_index=int(row_indices[position]),
                    field_index=j,
                    log_p=float(log_p[is_explained, position].min()),
                    expected=float(repairs[best].values[j]),
                    low=float(source.low[j, column]),
                    high=float(source.high[j, column]),
                    swapped_index=next((other for other in fields if other != j), None),
                    alternative_index=repairs[rivals[0]].field_indices[0] if rivals and len(fields) == 1 else None,
                )
                for j in fields
            ]
            values[:, position] = repairs[best].values
            is_repaired[list(fields), position] = True
            for array, outcome in zip(scores, outcomes, strict=True):
                array[:, position] = outcome[:, best]
    return blamed_cells


def _get_prior_cost(table: CellTable, repair: _Repair, log_p: FloatArray) -> float:
    if len(repair.field_indices) > 1:
        return -_SWAP_ALLOWANCE
    (j,) = repair.field_indices
    cell_evidence = _CELL_EVIDENCE_WEIGHT * log_p[j, repair.position] / log_p[:, repair.position].min()
    return float(_NUMBER_COST * (table.scales[j] is not None) - cell_evidence)


def _list_repairs(
    table: CellTable, position: int, values: FloatArray, log_p: FloatArray, expected: FloatArray
) -> list[_Repair]:
    """Return the repairs of one row. The arrays have one value per field."""
    suspects = [j for j in np.argsort(log_p, kind="stable")[:_MAX_SUSPECT_COUNT].tolist() if log_p[j] < 0]
    suspects = suspects[:1] + [j for j in suspects[1:] if log_p[j] <= _MAX_SUSPECT_LOG_P]

    def build_repair(fields: Sequence[int], new_values: FloatArray) -> _Repair:
        repaired = values.copy()
        repaired[list(fields)] = new_values
        return _Repair(position, tuple(fields), repaired)

    numbers = [j for j in suspects if table.scales[j] is not None]
    return [build_repair([j], expected[[j]]) for j in suspects] + [
        build_repair([j, k], values[[k, j]])
        for j, k in itertools.combinations(numbers, 2)
        if table.fields[j].field_type == table.fields[k].field_type and values[j] != values[k]
    ]
