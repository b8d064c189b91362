"""The `future` table: the series and step of each of its rows, and the check that its columns have a history."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import BoolArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.forecasting.exogenous.options import ExogenousOptions, read_exogenous_table
from fuzzytx.forecasting.measures import repeat_for_measures
from fuzzytx.forecasting.series_model import format_keys
from fuzzytx.io import frames, names
from fuzzytx.io.parsing.scalars import to_json_value
from fuzzytx.messages import format_count, format_list, format_option, suggest_choice
from fuzzytx.preprocessing import column_selection
from fuzzytx.preprocessing.encoding import get_column_type
from fuzzytx.timeseries.daylight_saving import NO_TRANSITIONS, find_transitions, infer_time_zone
from fuzzytx.timeseries.frequency import Frequency, round_half_up
from fuzzytx.timeseries.indexed_rows import format_series_suffix
from fuzzytx.timeseries.regular_series import RegularSeries
from fuzzytx.timeseries.series_keys import SeriesKeyIndex
from fuzzytx.timeseries.time_columns import parse_time_columns


class FutureTable(NamedTuple):
    """The rows of the `future` table, with each one's series (or -1) and steps after that series' last value."""

    rows: pd.DataFrame
    series_indices: IntArray
    steps: IntArray


def read_future_table(
    series: RegularSeries, options: ExogenousOptions, history: pd.DataFrame, reserved_columns: Sequence[str]
) -> FutureTable | None:
    """Read the `future` table, if any. `reserved_columns` are the target, the keys and the time of `history`."""
    if options.future is None:
        return None
    rows = read_exogenous_table(options.future, series)
    history_columns = list(dict.fromkeys([*history.columns, *reserved_columns]))
    if options.measure_key:
        measures = series.keys[options.measure_key].unique().tolist()
        history_columns += [measure for measure in measures if measure not in history_columns]
        if not names.find_column(options.measure_key, list(rows.columns)):
            rows = repeat_for_measures(rows, options.measure_key, measures)
    future_table = FutureTable(rows, *_locate_future_rows(series, rows, options.is_aggregated))
    unmatched_columns = [name for name in rows.columns if not names.find_column(name, history_columns)]
    if not unmatched_columns:
        return future_table

    option = format_option("future")
    other_columns = [name for name in history.columns if name not in reserved_columns]
    absent_columns = [name for name in other_columns if not names.find_column(name, list(rows.columns))]
    # With `known`, the user has chosen the columns, and the others are unused on purpose.
    is_named = bool(names.match_columns(options.known, list(history.columns)))
    for name, column in frames.parse_columns(rows[unmatched_columns], quiet=True).items():
        if not is_named and _is_covariate(column, history[absent_columns]):
            rename_hint = f"{suggest_choice(str(name), absent_columns)} Otherwise, " if absent_columns else ""
            raise FuzzytxError(
                f"column {name!r} of {option} matches no column of the history, so its effect cannot be learned.",
                f"{rename_hint}add it to the history, remove it, or list the columns to use in "
                f"{format_option('known')}.",
            )
    log_warning(f"{option}: not used, since the history has no such column: {format_list(unmatched_columns)}.")
    return future_table


def _is_covariate(column: pd.Series[Any], absent_columns: pd.DataFrame) -> bool:
    """Return whether a future column that has no history holds a plan, and not notes, identifiers or dates.

    Text is a plan if it labels every row with one of a few values, or shares a label with one of `absent_columns`,
    which are the columns of the history that have no future.
    """
    column_type = get_column_type(column)
    if column_type == "date" or not column.count():
        return False
    if column_type != "text":
        return column.nunique() == 1 or not column_selection.find_exclusion_reason(column)
    labels = column.dropna().unique()
    if column.notna().all() and 1 < len(labels) <= len(column) / 2:
        return True
    return any(
        not column_selection.find_exclusion_reason(other) and other.isin(labels).any()
        for _, other in absent_columns.items()
    )


def _locate_future_rows(
    series: RegularSeries, table: pd.DataFrame, allow_duplicates: bool
) -> tuple[IntArray, IntArray]:
    """Return the series of each row of the `future` table, or -1, and its steps after that series' last value."""
    option = format_option("future")
    available_columns = list(table.columns)
    for name in (*series.keys, *series.time_columns):
        if not names.find_column(name, available_columns):
            raise FuzzytxError(f"{option} has no column {name!r}.", "it needs the table's key and time columns.")
    key_columns = [names.match_column(name, available_columns) for name in series.keys]
    series_indices = np.zeros(len(table), int)
    if key_columns:
        key_index = SeriesKeyIndex([format_keys(column) for _, column in series.keys.items()])
        row_keys = pd.MultiIndex.from_arrays([format_keys(table[name]) for name in key_columns])
        series_indices = key_index.get_indexer(row_keys)
        unknown_keys = table.loc[series_indices < 0, key_columns].drop_duplicates()
        if len(unknown_keys):
            log_warning(
                f"{option}: {format_count(len(unknown_keys), 'series')} with no history not forecast, "
                f"first{format_series_suffix(unknown_keys, 0)}."
            )
    if not series.time_columns:
        return series_indices, pd.Series(series_indices).groupby(series_indices).cumcount().to_numpy() + 1

    frequency = series.frequency
    time_columns = [names.match_column(name, available_columns) for name in series.time_columns]
    column = parse_time_columns(table, time_columns, series.parsing_metadata, frequency.is_weekly)
    if pd.api.types.is_datetime64_any_dtype(column) == (frequency.unit == "number"):
        expected_type = "numbers" if frequency.unit == "number" else "dates"
        examples = format_list(repr(to_json_value(value)) for value in column.dropna()[:1]) or "no value"
        raise FuzzytxError(
            f"column {column.name!r} of {option} must hold {expected_type}, as in the table; got {examples}."
        )
    series_indices = np.where(column.notna(), series_indices, -1)
    is_matched = series_indices >= 0
    times = frequency.encode_times(column[is_matched])
    if series.is_resampled:
        times = frequency.truncate_times(times)
    steps = np.zeros(len(table), int)
    steps[is_matched] = round_half_up(frequency.count_steps(series.last_times[series_indices[is_matched]], times))
    if allow_duplicates:
        return series_indices, steps
    # The number of earlier rows with the same series and step.
    repeat_counts = pd.Series(steps).groupby([series_indices, steps]).cumcount().to_numpy() * is_matched
    is_duplicate = repeat_counts > 0
    if frequency.is_subdaily and is_duplicate.any():
        is_ambiguous = _flag_ambiguous_times(frequency, times, series_indices[is_matched])
        is_duplicate[is_matched] = repeat_counts[is_matched] > is_ambiguous
        if column.dt.tz is not None:
            # With a UTC offset, the two occurrences of a repeated hour are distinct.
            is_duplicate |= pd.MultiIndex.from_arrays([series_indices, column]).duplicated() & is_matched
    if is_duplicate.any():
        row = int(is_duplicate.argmax())
        series_suffix = format_series_suffix(series.keys, int(series_indices[row]))
        raise FuzzytxError(
            f"{option} repeats the time {to_json_value(column.iloc[row])}{series_suffix}.",
            "keep one row for each series and time.",
        )
    return series_indices, steps


def _flag_ambiguous_times(frequency: Frequency, times: IntArray, series_indices: IntArray) -> BoolArray:
    """Return a mask of the encoded `times` that DST repeats. Naive times get a time zone as the history does."""
    order = np.lexsort((times, series_indices))
    zone = frequency.wall_clock_zone or frequency.zone
    zone = zone or infer_time_zone(times[order], series_indices[order], int(frequency.step))
    transitions = find_transitions(zone, int(times.min()), int(times.max())) if zone else NO_TRANSITIONS
    return transitions.is_ambiguous(times)
