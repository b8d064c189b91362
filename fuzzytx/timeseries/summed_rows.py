"""The rows behind sums over a specified step, at their own times.

They show what the sums do not: how the weekdays differ, and how much is booked in a partly covered last step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.events import log_warning, suppress_warnings
from fuzzytx.messages import format_count
from fuzzytx.timeseries.boundaries import find_incomplete_series
from fuzzytx.timeseries.indexed_rows import IndexedTable, SeriesRows
from fuzzytx.timeseries.series_keys import encode_folded_keys
from fuzzytx.timeseries.time_columns import parse_time_columns


class SummedRows(NamedTuple):
    """The input rows that have a value, including those of a partly covered last step.

    Attributes:
        rows: The rows, in any order. Their series indices refer to `IndexedTable.keys`.
        cutoff_times: For each of those series, the time up to which its rows are complete; None if the last step is
            complete in every series.
    """

    rows: SeriesRows
    cutoff_times: Array | None


def collect_summed_rows(
    table: pd.DataFrame, values: FloatArray, time_columns: Sequence[str], indexed: IndexedTable
) -> SummedRows | None:
    """Return the rows of `table`, or None if its steps are all complete and of equal length, so that none is needed."""
    frequency = indexed.frequency
    is_complete = len(indexed.rows.times) == len(table) and not len(indexed.incomplete_series)
    if not time_columns or (is_complete and frequency.unit != "month"):
        return None
    # `index_table` has logged the notices of this column.
    with suppress_warnings():
        column = parse_time_columns(table, time_columns)
    series_indices = _match_series(table, indexed)
    is_usable = column.notna().to_numpy() & (column != np.inf).to_numpy() & ~np.isnan(values)
    rows = SeriesRows(series_indices[is_usable], frequency.encode_times(column[is_usable]), values[is_usable])
    last_time = rows.times.max(keepdims=True)
    last_step = frequency.truncate_times(last_time)
    is_unmatched = rows.series_indices < 0
    if new_row_count := int((is_unmatched & (rows.times >= last_step)).sum()):
        log_warning(
            f"series with no complete {frequency.name} are not forecast, and are in no total: "
            f"{format_count(new_row_count, 'row')} from {frequency.format_time(last_step[0])} on."
        )
    if is_unmatched.any():
        rows = rows.take(~is_unmatched)
    if last_step[0] <= indexed.end_time and not len(indexed.incomplete_series):
        return SummedRows(rows, None)

    series_changes = np.diff(rows.series_indices)
    if not ((series_changes > 0) | ((series_changes == 0) & (np.diff(rows.times) >= 0))).all():
        rows = rows.take(np.lexsort((rows.times, rows.series_indices)))
    cutoff_times = last_time.repeat(len(indexed.keys))
    series_last_times = np.full_like(cutoff_times, rows.times.min())
    np.maximum.at(series_last_times, rows.series_indices, rows.times)
    stopped_series = np.union1d(
        find_incomplete_series(rows.series_indices, rows.times, frequency), indexed.incomplete_series
    )
    cutoff_times[stopped_series] = series_last_times[stopped_series]
    return SummedRows(rows, cutoff_times)


def _match_series(table: pd.DataFrame, indexed: IndexedTable) -> IntArray:
    """Return the series of each row of `table`, or -1. A row that `indexed` omits has that of a row with its keys."""
    series_indices = np.full(len(table), -1)
    series_indices[indexed.source_rows] = indexed.rows.series_indices
    if series_indices.min() >= 0 or not len(indexed.keys.columns):
        return series_indices.clip(0)
    keys = table[list(indexed.keys.columns)]
    key_codes = keys.groupby(list(keys.columns), sort=False, dropna=False).ngroup().to_numpy()
    series_indices = _fill_by_code(series_indices, key_codes)
    # A key may be spelled in a new way in the omitted rows.
    return _fill_by_code(series_indices, encode_folded_keys(keys)) if series_indices.min() < 0 else series_indices


def _fill_by_code(series_indices: IntArray, key_codes: IntArray) -> IntArray:
    """Replace each -1 in `series_indices` by the series of another row with the same code, if there is one."""
    series_by_code = np.full(key_codes.max() + 1, -1)
    np.maximum.at(series_by_code, key_codes, series_indices)
    return np.where(series_indices < 0, series_by_code[key_codes], series_indices)
