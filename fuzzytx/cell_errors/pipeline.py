"""The steps of `outliers`: encode the table, fit each column's check twice, and blame the suspicious rows' cells."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx import events, limits
from fuzzytx.cell_errors.blame import BlamedCell, blame_cells
from fuzzytx.cell_errors.cell_table import MIN_CHECKED_CELLS, CellTable, ColumnCheck, Rows
from fuzzytx.cell_errors.column_checks import FittedCheck, RowPlan, fit_column_check
from fuzzytx.cell_errors.label_calibration import SUSPECT_LOG_RATIO
from fuzzytx.cell_errors.number_scale import NumberScale
from fuzzytx.core import parallel
from fuzzytx.core.arrays import FloatArray
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.io import names
from fuzzytx.messages import format_option
from fuzzytx.model_selection.folds import randomize_hashes
from fuzzytx.preprocessing import column_selection
from fuzzytx.preprocessing.all_targets import select_columns_and_sample
from fuzzytx.preprocessing.encoding import encode_features
from fuzzytx.preprocessing.training_data import ColumnRoles

FALSE_DISCOVERY_RATE = 0.02
"""The level of the Benjamini-Hochberg procedure over all cells. It is also the chance of a finding in a clean table."""

# More folds train each model on more of the rows, which matters only in a table of up to this many.
_SMALL_TABLE_ROW_COUNT = 2000
_SMALL_TABLE_FOLD_COUNT = 5
_LARGE_TABLE_FOLD_COUNT = 3
# Rows that each column's final model is trained on: this many cells, within the range. The first model gets the least.
_TRAINING_CELL_BUDGET = 400_000
_TRAINING_ROW_RANGE = (4000, 20_000)
# The final models are not trained on rows in which the first found a smaller p-value, up to this share of the rows.
_MAX_EXCLUDED_LOG_P = math.log(1e-3)
_MAX_EXCLUDED_SHARE = 0.1
# With a target, this many of the columns that predict it are checked too, so that they can take the blame.
_MAX_NEIGHBOR_COUNT = 8
# A row may lose its finding when its cells are blamed, so this many times the requested rows are examined.
_EXAMINED_ROW_RATIO = 3
_ROUNDING_MARGIN = 1e-6  # A row that is scored again in another batch may get slightly different p-values.
_BLAME_BLOCK_ROWS = 2000  # Bounds the memory of the repaired copies.


class CellFindings(NamedTuple):
    """The outcome of the checks.

    Attributes:
        table: The encoded table.
        columns: The parsed columns.
        checks: The check of each field that has one.
        cells: The cells to report, worst first.
        p_values: Their p-values, adjusted for the number of cells.
        significant_cells: All cells that are significant, whether or not they are among `cells`.
        cell_counts: The number of cells checked in each reported field.
        left_out: The reason for each column that is not checked.
    """

    table: CellTable
    columns: pd.DataFrame
    checks: dict[int, ColumnCheck]
    cells: list[BlamedCell]
    p_values: FloatArray
    significant_cells: list[BlamedCell]
    cell_counts: dict[int, int]
    left_out: dict[str, str]


def find_discordant_cells(frame: pd.DataFrame, roles: ColumnRoles, top: int | None, seed: int) -> CellFindings:
    """Return the significant cells or, with `top`, that many of the worst. An empty `roles.target` is any column."""
    if len(frame) < MIN_CHECKED_CELLS:
        raise FuzzytxError(f"too few rows: at least {MIN_CHECKED_CELLS} are required; got {len(frame)}.")
    target_name = roles.target
    if target_name and roles.inputs:
        roles = dataclasses.replace(
            roles, inputs=list(dict.fromkeys([target_name, *names.match_columns(roles.inputs, list(frame.columns))]))
        )
    usable = select_columns_and_sample(frame, roles, 1, seed)
    if target_name and target_name not in usable.table:
        reason = usable.exclusion_reasons.get(target_name, f"{format_option('ignore')} names it")
        raise UsageError(f"the target {target_name!r} cannot be checked: {reason}.")
    limits.CHECKED_COLUMNS.check(usable.table.shape[1])
    table = _encode_table(usable.table, seed)
    field_indices = {field.column: j for j, field in enumerate(table.fields) if field.name == field.column}
    checks, log_p = _fit_checks_twice(table, list(field_indices.values()), field_indices.get(target_name))
    reported_names = [target_name] if target_name else list(field_indices)
    unchecked = {name: "too few values" for name in reported_names if field_indices[name] not in checks}
    if len(unchecked) == len(reported_names):
        raise FuzzytxError(
            f"no column can be checked: each needs {MIN_CHECKED_CELLS} values in distinct rows, not all equal."
        )
    if unchecked:
        events.log_warning(f"used as inputs, but not checked: {column_selection.format_exclusion_reasons(unchecked)}.")
    present_counts = {j: int(np.count_nonzero(~np.isnan(table.values[j]))) for j in checks}
    cell_counts = {j: count for j, count in present_counts.items() if table.fields[j].column in reported_names}
    cells, p_values = _blame_worst_rows(table, checks, log_p, sum(present_counts.values()), list(cell_counts), top)
    significant_count = int((p_values <= FALSE_DISCOVERY_RATE).sum())
    listed = slice(top or significant_count)
    left_out = usable.exclusion_reasons | unchecked
    return CellFindings(
        table, usable.table, checks, cells[listed], p_values[listed], cells[:significant_count], cell_counts, left_out
    )


def _encode_table(columns: pd.DataFrame, seed: int) -> CellTable:
    fields = [
        field
        for name in columns.columns
        for field in column_selection.build_input_fields(columns[name], use_calendar_fields=True)
    ]
    features = encode_features(fields, columns)
    values = features.get_block()
    scales = []
    for field, cells in zip(fields, values, strict=True):
        present = cells[~np.isnan(cells)]
        has_scale = not field.categories and len(present) and present.min() < present.max()
        scales.append(NumberScale.from_values(present, is_time=field.field_type != "number") if has_scale else None)
    fold_count = _SMALL_TABLE_FOLD_COUNT if len(columns) <= _SMALL_TABLE_ROW_COUNT else _LARGE_TABLE_FOLD_COUNT
    # Identical rows share a fold, so that a repeated error cannot vouch for itself.
    distinct_hashes, ranks = np.unique(randomize_hashes(features.row_hashes, seed), return_inverse=True)
    if len(distinct_hashes) < MIN_CHECKED_CELLS:
        ranks = np.argsort(ranks, kind="stable").argsort()
    return CellTable(fields, scales, values, ranks % fold_count, fold_count, seed, np.argsort(ranks, kind="stable"))


def _fit_checks_twice(
    table: CellTable, field_indices: Sequence[int], target_index: int | None
) -> tuple[dict[int, ColumnCheck], FloatArray]:
    """Fit the checks, and again without the rows that they suspect. Return them with each cell's log p-value."""
    row_count = int(np.clip(_TRAINING_CELL_BUDGET / len(table.fields), *_TRAINING_ROW_RANGE))
    shuffled = table.shuffled_indices
    sample = table.rows.take(shuffled[: 2 * row_count])
    first_plan = RowPlan([shuffled], _TRAINING_ROW_RANGE[0], sample, np.ones(len(sample.indices), bool))

    def fit_first_check(j: int) -> FittedCheck | None:
        return fit_column_check(table, j, first_plan)

    if target_index is not None:
        target_fit = fit_first_check(target_index)
        importances = target_fit.check.importances if target_fit else np.zeros(len(table.fields))
        neighbors = sorted((j for j in field_indices if importances[j]), key=lambda j: -importances[j])
        field_indices = [target_index, *neighbors[:_MAX_NEIGHBOR_COUNT]]
    _, log_p = _fit_checks(fit_first_check, field_indices, sample)
    row_log_p = log_p.min(axis=0)
    is_trusted = row_log_p >= min(_MAX_EXCLUDED_LOG_P, float(np.quantile(row_log_p, _MAX_EXCLUDED_SHARE)))

    # A wrong cell spoils the other predictions of its row, which would lengthen the tails of their errors.
    is_wrong = row_log_p < -math.log(log_p.size)

    def fit_final_check(j: int) -> FittedCheck | None:
        is_used = is_trusted & (log_p[j] >= SUSPECT_LOG_RATIO) if table.scales[j] is None else is_trusted
        is_calibrating = np.ones(len(shuffled), bool)
        is_calibrating[sample.indices[is_wrong & (log_p[j] > row_log_p)]] = False
        plan = RowPlan([sample.indices[is_used], shuffled], row_count, table.rows, is_calibrating)
        return fit_column_check(table, j, plan)

    return _fit_checks(fit_final_check, field_indices, table.rows)


def _fit_checks(
    fit_check: Callable[[int], FittedCheck | None], field_indices: Sequence[int], rows: Rows
) -> tuple[dict[int, ColumnCheck], FloatArray]:
    """Return the checks that `fit_check` can fit, and the log p-value of each cell of `rows`, which it scores."""
    checks = {}
    log_p = np.zeros(rows.values.shape)
    with events.track_progress("Fitting each column", len(field_indices)) as advance_progress:
        for j, fit in zip(field_indices, parallel.iter_in_threads(fit_check, field_indices), strict=True):
            if fit:
                checks[j] = fit.check
                log_p[j] = fit.scores.log_p
            advance_progress(1)
    return checks, log_p


def _blame_worst_rows(
    table: CellTable,
    checks: dict[int, ColumnCheck],
    log_p: FloatArray,
    cell_count: int,
    reported_indices: Sequence[int],
    top: int | None,
) -> tuple[list[BlamedCell], FloatArray]:
    """Return the blamed cells of the fields `reported_indices`, worst first, with their adjusted p-values."""
    max_log_p = np.full(len(log_p), -math.inf)
    for j in checks:
        sorted_log_p = np.sort(log_p[j])
        if significant_count := int((_adjust_p_values(sorted_log_p, cell_count) <= FALSE_DISCOVERY_RATE).sum()):
            max_log_p[j] = sorted_log_p[significant_count - 1]
    if top:
        reported_log_p = np.sort(log_p[list(reported_indices)].min(axis=0))
        max_log_p = np.maximum(max_log_p, reported_log_p[min(_EXAMINED_ROW_RATIO * top, len(reported_log_p)) - 1])
    max_log_p = np.minimum(max_log_p * (1 - _ROUNDING_MARGIN), -_ROUNDING_MARGIN)
    row_indices = np.flatnonzero((log_p <= max_log_p[:, None]).any(axis=0))
    cells_by_field = defaultdict(list)
    for block in parallel.split_into_slices(len(row_indices), _BLAME_BLOCK_ROWS) if len(row_indices) else ():
        for cell in blame_cells(table, checks, row_indices[block], max_log_p):
            cells_by_field[cell.field_index].append(cell)
    ranked_cells: list[tuple[float, BlamedCell]] = []
    for j in reported_indices:
        cells = sorted(cells_by_field[j], key=lambda cell: cell.log_p)
        ranked_cells += zip(_adjust_p_values(np.array([cell.log_p for cell in cells]), cell_count), cells, strict=True)
    ranked_cells.sort(key=lambda pair: (pair[0], pair[1].log_p))
    return [cell for _, cell in ranked_cells], np.array([p_value for p_value, _ in ranked_cells]).clip(max=1)


def _adjust_p_values(sorted_log_p: FloatArray, test_count: int) -> FloatArray:
    """Return the Benjamini-Hochberg adjustment of one column's smallest p-values, among `test_count` cells in all.

    Ranks are counted within the column, since errors gather in some columns and are no evidence against the others.
    The result is not capped at 1, so that it still orders cells that are far from significant.
    """
    ratios = np.exp(sorted_log_p) * test_count / np.arange(1, len(sorted_log_p) + 1)
    return np.asarray(np.minimum.accumulate(ratios[::-1])[::-1])
