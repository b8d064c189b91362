"""Alignment of the past and future values of the known-future covariates with the series.

Future values come from the table's rows after a series' last target value, and from the `future` table, which takes
precedence. Past values are aligned with the panel's values.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, BoolArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import UsageError
from fuzzytx.forecasting.exogenous.covariate_selection import list_candidate_columns, select_covariates
from fuzzytx.forecasting.exogenous.future_table import read_future_table
from fuzzytx.forecasting.exogenous.options import ExogenousOptions
from fuzzytx.forecasting.future_covariates import NO_COVARIATES, FutureCovariates
from fuzzytx.io import names
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.messages import format_list, format_option
from fuzzytx.preprocessing import column_selection, training_data
from fuzzytx.preprocessing.encoding import get_column_type
from fuzzytx.timeseries.covariates import BASELINE_STEPS, ExogenousColumn
from fuzzytx.timeseries.regular_series import RegularSeries

# A covariate with more categories gets no multiplicative effect for each, since each would rest on few values.
_MAX_EVENT_CATEGORIES = 40
# A category whose mean target is under this fraction of the overall mean is a closure, and cannot be the baseline.
_MIN_BASELINE_RATIO = 0.1
# Labels that stand for the absence of a promotion or the like, in lower case.
_ABSENCE_LABELS = ("none", "no", "false", "off", "0", "regular", "normal")


class _FutureRows(NamedTuple):
    """Rows of encoded covariates, shape (covariates, rows), with each row's series (or -1) and steps ahead."""

    values: Array
    series_indices: IntArray
    steps: IntArray


def build_covariates(
    series: RegularSeries, table: pd.DataFrame, target: str, options: ExogenousOptions, horizon: int
) -> tuple[FutureCovariates, Array, list[ExogenousColumn]]:
    """Select the covariates, and collect their history and `horizon` future steps.

    They are the columns in `options.known`, or else the usable columns that have future values.

    Returns:
        The covariates; their past values, shape (covariates, len(series.panel.values)); and their metadata.
    """
    panel = series.panel
    reserved_columns = [target, *map(str, series.keys), *series.time_columns]
    known_columns = names.match_columns(options.known, list(table.columns))
    if conflicts := [name for name in known_columns if name in reserved_columns]:
        raise UsageError(f"{format_option('known')} cannot name the target, a key or the time; got {conflicts[0]!r}.")
    future_table = read_future_table(series, options, table, reserved_columns)
    column_names = known_columns
    if not known_columns and horizon:
        other_columns = [name for name in table.columns if name not in reserved_columns]
        column_names = list_candidate_columns(series, table, other_columns, future_table)
    covariate_table = training_data.parse_input_columns(table, column_names)
    if date_columns := [name for name in known_columns if get_column_type(covariate_table[name]) == "date"]:
        raise UsageError(
            f"{format_option('known')} takes numbers or labels; got the dates {date_columns[0]!r}.",
            f"pass dates in {format_option('events')}, or derive a number from them.",
        )
    covariates = _describe_covariates(covariate_table)
    if not covariates.inputs:
        return NO_COVARIATES, np.empty((0, len(panel.values)), np.float32), []

    future_rows = []
    if future_table is not None:
        covariates = _widen_binary_covariates(covariates, future_table.rows, series)
        table_values = covariates.encode_table(future_table.rows, series.parsing_metadata)
        future_rows.append(_FutureRows(table_values, future_table.series_indices, future_table.steps))
    source = series.source_rows
    row_values = covariates.encode_table(table, series.parsing_metadata)[:, source.row_indices]
    is_future = source.steps > 0
    future_rows.insert(
        0, _FutureRows(row_values[:, is_future], source.series_indices[is_future], source.steps[is_future])
    )
    forecast_steps = np.zeros((len(panel), 0), int)
    if horizon:
        forecast_steps = series.compute_forecast_times(np.arange(len(panel)), horizon)[2]

    # Rows outside the history go to the panel's trailing sentinel, which is then reset to NaN.
    is_in_history = (source.steps <= 0) & (source.steps > -panel.lengths[source.series_indices])
    panel_indices = np.where(is_in_history, panel.ends[source.series_indices] - 1 + source.steps, len(panel.values) - 1)
    is_share = [False] * len(covariates.inputs)
    if any(_has_repeated_steps(rows) for rows in future_rows):
        is_share = _flag_share_covariates(covariates, row_values[:, is_in_history], panel_indices[is_in_history])
    binary_values = tuple(() if share else pair for share, pair in zip(is_share, covariates.binary_values, strict=True))
    covariates = dataclasses.replace(covariates, binary_values=binary_values)
    is_coded = [
        bool(field.categories or pair) and not share
        for field, pair, share in zip(covariates.inputs, binary_values, is_share, strict=True)
    ]
    future_values = _build_future_values(is_coded, future_rows, int(forecast_steps.max(initial=1)), len(panel))
    past_values = _aggregate_by_index(row_values, panel_indices, len(panel.values), is_coded)
    past_values[:, -1] = np.nan
    history_ranges = tuple((float(np.fmin.reduce(row)), float(np.fmax.reduce(row))) for row in past_values)
    covariates = dataclasses.replace(covariates, future_values=future_values, history_ranges=history_ranges)

    if horizon:
        # A value beside a blank target is a gap in the history, and no plan, while other series have later values.
        is_after_history = series.indexed_table.rows.times[is_future] > series.last_times[panel.lengths > 0].max()
        is_planned = ~np.isnan(future_rows[0].values[:, is_after_history]).all(axis=1)
        for rows in future_rows[1:]:
            is_planned |= ~np.isnan(rows.values).all(axis=1)
        selected = select_covariates(series, covariates, past_values, forecast_steps, is_planned, bool(known_columns))
        if len(selected) < len(past_values):
            covariates = covariates.take(selected)
            past_values = past_values[selected]
    if covariates.inputs and not known_columns and future_table is None:
        column_list = format_list(field.column for field in covariates.inputs)
        log_warning(f"the future of {column_list} is given and used; {format_option('known')} names others.")
    _warn_out_of_range(covariates)
    return fill_baseline_values(covariates, past_values, series)


def _describe_covariates(table: pd.DataFrame) -> FutureCovariates:
    """Return the encoding of each non-date column of `table`, with no values yet."""
    inputs = []
    binary_values = []
    for _, column in table.items():
        column_type = get_column_type(column)
        if column_type == "date":
            continue
        inputs += column_selection.build_input_fields(column, use_calendar_fields=False)
        low, high = (float(column.min()), float(column.max())) if column_type == "number" else (0, 0)
        is_binary = low < high and bool(((column == low) | (column == high) | column.isna()).all())
        # Two positive values other than the codes 1 and 2 are amounts, such as prices, which can take a third.
        is_flag = is_binary and (low <= 0 or (low, high) == (1, 2))
        binary_values.append((low, high) if is_flag else ())
    return dataclasses.replace(NO_COVARIATES, inputs=tuple(inputs), binary_values=tuple(binary_values))


def _widen_binary_covariates(
    covariates: FutureCovariates, future_rows: pd.DataFrame, series: RegularSeries
) -> FutureCovariates:
    """Make each binary covariate numeric if `future_rows` have a third value, which would be rounded to one of two."""
    numeric_covariates = dataclasses.replace(covariates, binary_values=((),) * len(covariates.inputs))
    future_values = numeric_covariates.encode_table(future_rows, series.parsing_metadata)
    binary_values = tuple(
        pair if np.isin(values[~np.isnan(values)], np.array(pair, np.float32)).all() else ()
        for pair, values in zip(covariates.binary_values, future_values, strict=True)
    )
    return dataclasses.replace(covariates, binary_values=binary_values)


def _has_repeated_steps(rows: _FutureRows) -> bool:
    """Return whether some step of a series has several of `rows`, as with a daily plan for weekly steps."""
    is_used = (rows.series_indices >= 0) & (rows.steps > 0) & ~np.isnan(rows.values).all(axis=0)
    return bool(pd.DataFrame({"series": rows.series_indices, "step": rows.steps})[is_used].duplicated().any())


def _flag_share_covariates(covariates: FutureCovariates, values: Array, indices: IntArray) -> list[bool]:
    """Return whether each covariate is a switch, such as 0/1 or no/yes, whose positive shares of a step's rows differ.

    The maximum would not distinguish a week with one day of promotion from a week with seven.

    Args:
        covariates: The covariates.
        values: Their encoded history, shape (covariates, rows).
        indices: The index of each row's step in the panel's values.
    """
    is_share = []
    for field, pair, row_values in zip(covariates.inputs, covariates.binary_values, values, strict=True):
        has_switch_labels = len(field.categories) == 2 and str(field.categories[0]).lower() in _ABSENCE_LABELS
        if pair == (0, 1) or has_switch_labels:
            shares = pd.Series(row_values).groupby(indices).mean()
            is_share.append(bool(shares[shares > 0].min() < shares.max()))
        else:
            is_share.append(False)
    return is_share


def _build_future_values(
    is_coded: list[bool], future_rows: list[_FutureRows], step_count: int, series_count: int
) -> Array:
    """Return the future values, shape (covariates, step_count, series_count). Later `future_rows` take precedence."""
    cell_count = step_count * series_count
    future_values = np.full((len(is_coded), cell_count), np.nan, np.float32)
    for values, series_indices, steps in future_rows:
        is_in_horizon = (series_indices >= 0) & (steps > 0) & (steps <= step_count)
        cells = (steps[is_in_horizon] - 1) * series_count + series_indices[is_in_horizon]
        cell_values = _aggregate_by_index(values[:, is_in_horizon], cells, cell_count + 1, is_coded)[:, :-1]
        future_values = np.where(np.isnan(cell_values), future_values, cell_values)
    return future_values.reshape(len(is_coded), step_count, series_count)


def _warn_out_of_range(covariates: FutureCovariates) -> None:
    """Warn about each numeric covariate that has a future value far outside its historical range."""
    masks = covariates.flag_out_of_range(covariates.future_values)
    for j, field in enumerate(covariates.inputs):
        is_outside = masks.get(field.column)
        if is_outside is not None and is_outside.any():
            value = format_number(float(covariates.future_values[j][is_outside][0]))
            low, high = map(format_number, covariates.history_ranges[j])
            log_warning(
                f"column {field.column!r}: {value} lies ahead, far outside its history "
                f"of {low} to {high}, so its effect is not known."
            )


def _aggregate_by_index(values: Array, indices: IntArray, size: int, is_coded: list[bool]) -> Array:
    """Scatter `values`, shape (covariates, rows), to `indices` in an array of shape (covariates, size).

    Rows that share an index are reduced to their mean, or to the highest code if the covariate `is_coded`.
    The last index is a sentinel, whose result is undefined.
    """
    aggregated = np.full((len(values), size), np.nan, np.float32)
    has_unique_indices = np.bincount(indices, minlength=size)[:-1].max(initial=0) <= 1
    for output, row_values, has_codes in zip(aggregated, values, is_coded, strict=True):
        is_observed = ~np.isnan(row_values)
        if has_unique_indices:
            output[indices[is_observed]] = row_values[is_observed]
        elif has_codes:
            np.fmax.at(output, indices, row_values)
        else:
            counts = np.bincount(indices[is_observed], minlength=size)
            sums = np.bincount(indices[is_observed], row_values[is_observed], size)
            output[:] = sums / np.where(counts, counts, np.nan)
    return aggregated


def fill_baseline_values(
    covariates: FutureCovariates, past_values: Array, series: RegularSeries
) -> tuple[FutureCovariates, Array, list[ExogenousColumn]]:
    """Compute each covariate's baseline, and impute its missing future values with it.

    The baseline is that of `_select_baseline_code` for a category, and each series' recent median for a number.

    Returns:
        The updated covariates, `past_values` unchanged, and the metadata of each covariate.
    """
    baseline_values = np.zeros((len(past_values), len(series.panel)), np.float32)
    recent_indices = series.panel.get_last_indices(BASELINE_STEPS)
    columns = []
    for baseline, history, field, binary_pair, future in zip(
        baseline_values, past_values, covariates.inputs, covariates.binary_values, covariates.future_values, strict=True
    ):
        category_count = 2 if binary_pair else len(field.categories)
        # In a total or a longer step, two labels become the fraction that has the second.
        if not category_count or (category_count == 2 and (np.append(history, future) % 1 > 0).any()):
            baseline[:] = pd.DataFrame(history[recent_indices]).median().to_numpy()
            columns.append(ExogenousColumn(field.column))
            continue
        counts = np.bincount(history[~np.isnan(history)].astype(np.int32), minlength=category_count)
        future_codes = np.unique(future[future >= 0]).astype(int)
        if unseen_codes := [code for code in future_codes if code >= category_count or not counts[code]]:
            labels = [*map(repr, binary_pair or field.categories), "a new label"]
            log_warning(
                f"column {field.column!r}: {format_list(labels[code] for code in unseen_codes)} lies ahead "
                "but never came before, so no effect is known."
            )
        is_absence = (
            [True, False] if binary_pair else [str(label).lower() in _ABSENCE_LABELS for label in field.categories]
        )
        baseline_code = _select_baseline_code(history, series.panel.values, np.array(is_absence))
        baseline[:] = baseline_code
        is_event = category_count <= _MAX_EVENT_CATEGORIES
        columns.append(ExogenousColumn(field.column, category_count, baseline_code if is_event else None))
    future_values = np.where(np.isnan(covariates.future_values), baseline_values[:, None], covariates.future_values)
    covariates = dataclasses.replace(covariates, future_values=future_values, baseline_values=baseline_values)
    return covariates, past_values, columns


def _select_baseline_code(codes: Array, values: Array, is_absence: BoolArray) -> int:
    """Return the code that `is_absence` marks, or else the most frequent, among those at which the series are open."""
    is_observed = ~np.isnan(codes + values)
    observed_codes = codes[is_observed].astype(int)
    counts = np.bincount(observed_codes, minlength=len(is_absence))[: len(is_absence)]
    sums = np.bincount(observed_codes, np.abs(values[is_observed]), len(is_absence))[: len(is_absence)]
    is_open = (counts > 0) & (sums * counts.sum() >= _MIN_BASELINE_RATIO * sums.sum() * counts)
    return int(np.lexsort((-counts, ~is_absence, ~is_open))[0])
