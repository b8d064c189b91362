"""Indexing of a long table: each row gets a series index and an encoded time, and the rows are sorted by both.

This stage also determines the frequency and the DST transitions, and drops the rows that have no time or that lie in a
partly covered first or last step.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError, RowError, UsageError
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.scalars import to_json_value
from fuzzytx.messages import format_count, format_list, format_option
from fuzzytx.timeseries.boundaries import detect_partial_steps, find_incomplete_series, find_outlier_times
from fuzzytx.timeseries.daylight_saving import NO_TRANSITIONS, DstTransitions, find_transitions, infer_time_zone
from fuzzytx.timeseries.frequency import (
    DAY,
    HOUR,
    MIDNIGHT_TOLERANCE,
    Frequency,
    get_current_wall_time,
    to_wall_microseconds,
)
from fuzzytx.timeseries.frequency_inference import infer_frequency, parse_frequency
from fuzzytx.timeseries.series_keys import has_spelling_variants, unify_key_spellings
from fuzzytx.timeseries.time_columns import get_time_zone, parse_time_columns

# The frequency is inferred from at most this many pairs of times. Fewer are faster, but can miss rare intervals.
_MAX_INFERENCE_PAIRS = 200_000


@dataclass(frozen=True)
class ResampleOptions:
    """The options that control how rows become regular steps.

    Attributes:
        step: The step to resample to, such as "day"; None to infer it.
        aggregate: How the rows of one step are combined: "sum", "mean" or "count".
        timezone: The time zone whose wall clock the steps follow.
        is_monitored: Whether the last steps are checked for anomalies. Rows with a missing value then count as
            coverage of the last step, so that it is checked and not dropped as partial.
    """

    step: str | None = None
    aggregate: str | None = None
    timezone: str | None = None
    is_monitored: bool = False

    @property
    def is_summed(self) -> bool:
        """Whether the rows of one step are summed."""
        return self.aggregate in ("sum", "count")

    @property
    def is_event_log(self) -> bool:
        """Whether the rows are events, so that a step with no row is 0 and not missing."""
        return self.aggregate == "count" or (self.is_summed and bool(self.step))


class SeriesRows(NamedTuple):
    """Parallel arrays of rows, sorted by series and time.

    Attributes:
        series_indices: The series of each row.
        times: The encoded times.
        values: The target values.
        is_first_occurrence: Marks the rows in the first occurrence of an hour that DST repeats; None if the times are
            naive or no row lies in such an hour.
    """

    series_indices: IntArray
    times: Array
    values: FloatArray
    is_first_occurrence: BoolArray | None = None

    def take(self, indexer: Any) -> SeriesRows:
        """Return the rows that an index array, a mask or a slice selects."""
        return SeriesRows(
            self.series_indices[indexer],
            self.times[indexer],
            self.values[indexer],
            None if self.is_first_occurrence is None else self.is_first_occurrence[indexer],
        )


class IndexedTable(NamedTuple):
    """The sorted rows of a table, before aggregation.

    Attributes:
        rows: The rows. If a step was specified, their times are truncated to it.
        keys: The key columns, with one row per series.
        time_name: The name of the time column in outputs.
        frequency: The specified or inferred frequency.
        transitions: The DST transitions within the time range.
        end_time: The last time with a value or, if a step was specified, the start of the last complete step.
        parsing_metadata: How the time columns were parsed.
        source_rows: The position of each row in the input table, as an index array or a slice.
        incomplete_series: The series whose last step is masked, because their rows stop within it.
        last_observed_times: Each series' last timestamp with a value, before truncation; None for row order.
    """

    rows: SeriesRows
    keys: pd.DataFrame
    time_name: str
    frequency: Frequency
    transitions: DstTransitions
    end_time: Any
    parsing_metadata: ParsingMetadata
    source_rows: Any
    incomplete_series: IntArray
    last_observed_times: Any = None


def index_table(
    table: pd.DataFrame,
    values: FloatArray,
    time_columns: Sequence[str],
    key_columns: Sequence[str],
    options: ResampleOptions,
) -> IndexedTable:
    """Assign each row a series and a time, and sort the rows.

    Rows with no time, or in a first or last step that the table only partly covers, are dropped with a warning.

    Args:
        table: A table in long format.
        values: The target value of each row.
        time_columns: The columns that hold the time. If empty, the rows of a series are steps 1, 2, 3 and so on.
        key_columns: The columns that identify a series.
        options: The resampling options.
    """
    if not time_columns:
        series_indices, keys = _identify_series(table, key_columns)
        column = pd.Series(series_indices).groupby(series_indices).cumcount().rename("step") + 1
        return _build_indexed_table(column, series_indices, keys, values, options, Frequency("number", 1))

    column = parse_time_columns(table, time_columns)
    parsing_metadata = ParsingMetadata.from_attrs(column)
    has_time = column.notna().to_numpy() & (column != np.inf).to_numpy()
    is_observed = has_time & ~np.isnan(values)
    if not is_observed.any():
        raise FuzzytxError(f"column {column.name!r} has no times in the rows that have a value.")
    if not has_time.all():
        log_warning(f"{format_count(int((~has_time).sum()), 'row')} with no time in {column.name!r} left out.")
    column = _convert_time_zone(column, options.timezone)
    times = _to_wall_times(column)
    unique_times = np.sort(pd.unique(times[is_observed]))
    _reject_outlier_times(column, times, unique_times)
    has_event_times = bool(options.step) and _is_datetime(column)
    series_indices, keys = _identify_series(table, key_columns, times, has_event_times)
    last_observed_times = np.full(len(keys), unique_times[0])
    np.maximum.at(last_observed_times, series_indices[is_observed], times[is_observed])

    row_mask = has_time
    end_time = None
    if options.step:
        frequency = parse_frequency(options.step, _is_datetime(column))
        if options.is_monitored and _is_datetime(column):
            # Trailing rows with no value still cover the last step, unless they lie in the future.
            is_in_last_step = frequency.truncate_times(times) == frequency.truncate_times(unique_times[-1:])
            current_time = get_current_wall_time(get_time_zone(column))
            is_trailing = has_time & is_in_last_step & (times > unique_times[-1]) & (times <= current_time)
            unique_times = np.append(unique_times, np.sort(pd.unique(times[is_trailing])))
        is_in_complete_step, end_time = _select_complete_steps(times, unique_times, frequency)
        row_mask = has_time & is_in_complete_step
        if not options.is_monitored and not row_mask[has_time & (times > unique_times[-1])].all():
            row_mask |= _select_plan_rows(times, has_time, unique_times, frequency)
    if not row_mask.all():
        has_rows = np.bincount(series_indices[row_mask], minlength=len(keys)) > 0
        series_indices = (has_rows.cumsum() - 1)[series_indices[row_mask]]
        keys = keys[has_rows].reset_index(drop=True)
        last_observed_times = last_observed_times[has_rows]
        column = column[row_mask]
        values = values[row_mask]

    indexed = _build_indexed_table(column, series_indices, keys, values, options, None)
    return indexed._replace(
        parsing_metadata=parsing_metadata,
        end_time=indexed.end_time if end_time is None else end_time,
        source_rows=indexed.source_rows if row_mask.all() else np.flatnonzero(row_mask)[indexed.source_rows],
        last_observed_times=last_observed_times,
    )


def format_series_suffix(keys: pd.DataFrame, series_index: int) -> str:
    """Return a message suffix such as " for shop = 'A'", or "" if there are no key columns."""
    conditions = [f"{column} = {to_json_value(value)!r}" for column, value in keys.iloc[series_index].items()]
    return f" for {format_list(conditions)}" if conditions else ""


def _is_datetime(column: pd.Series[Any]) -> bool:
    return pd.api.types.is_datetime64_any_dtype(column)


def _to_wall_times(column: pd.Series[Any]) -> Array:
    """Encode a datetime column in its own time zone, or a numeric column as floats."""
    return to_wall_microseconds(column) if _is_datetime(column) else column.to_numpy(float, na_value=np.nan)


def _convert_time_zone(column: pd.Series[Any], timezone: str | None) -> pd.Series[Any]:
    """Convert aware datetimes to `timezone`. Naive datetimes are taken to be in it already."""
    if timezone and not _is_datetime(column):
        option = format_option("timezone")
        raise UsageError(f"{option} requires dates, but column {column.name!r} is numeric.", f"omit {option}.")
    return column.dt.tz_convert(timezone) if timezone and column.dt.tz is not None else column


def _reject_outlier_times(column: pd.Series[Any], times: Array, unique_times: Array) -> None:
    """Raise RowError if a few times lie far from all the others, as a mistyped year does."""
    partition = find_outlier_times(unique_times, _is_datetime(column))
    if partition is None:
        return
    outlier_times, inlier_times = partition
    outlier_rows = np.flatnonzero(np.isin(times, outlier_times))
    format_time = Frequency("time" if _is_datetime(column) else "number", 1).format_time
    other_rows = ""
    if other_count := len(outlier_rows) - 1:
        other_rows = f", and so {'does' if other_count == 1 else 'do'} {format_count(other_count, 'more row')}"
    raise RowError(
        f"the time {format_time(times[outlier_rows[0]])} in {column.name!r} lies far from all the others{other_rows}; "
        f"they range from {format_time(inlier_times[0])} to {format_time(inlier_times[-1])}.",
        "correct the time, or delete the row.",
        int(outlier_rows[0]),
    )


def _select_complete_steps(times: Array, unique_times: Array, frequency: Frequency) -> tuple[BoolArray, Any]:
    """Return a mask of the `times` outside a partial first or last step, and the start of the last complete step."""
    is_first_partial, is_last_partial = detect_partial_steps(unique_times, frequency)
    edge_steps = frequency.truncate_times(unique_times[[0, -1]])
    first_step, last_step = edge_steps
    second_step, penultimate_step = frequency.add_steps(edge_steps, np.array([1, -1]), np.ones(2, int))
    first_complete_step = second_step if is_first_partial else first_step
    last_complete_step = penultimate_step if is_last_partial else last_step
    format_time = frequency.format_time
    if first_complete_step > last_complete_step:
        raise FuzzytxError(
            f"the table covers no complete {frequency.name}: its times range from {format_time(unique_times[0])} "
            f"to {format_time(unique_times[-1])}.",
            f"choose a shorter {format_option('step')}.",
        )
    is_complete = np.ones(len(times), bool)
    if is_first_partial:
        is_complete &= times >= second_step
        log_warning(
            f"the {frequency.name} from {format_time(first_step)} is left out: the table covers only a part of it, "
            f"from {format_time(unique_times[0])}."
        )
    if is_last_partial:
        is_complete &= times < last_step
        log_warning(
            f"the {frequency.name} from {format_time(last_step)} is left out, and counts as the first step ahead: "
            f"the table covers only a part of it, up to {format_time(unique_times[-1])}."
        )
    return is_complete, last_complete_step


def _select_plan_rows(times: Array, has_time: BoolArray, observed_times: Array, frequency: Frequency) -> BoolArray:
    """Return a mask of the rows after the last of `observed_times`, if they complete its step: they hold a plan."""
    is_future = has_time & (times > observed_times[-1])
    all_times = np.append(observed_times, np.sort(pd.unique(times[is_future])))
    last_observed_step, last_step = frequency.truncate_times(np.array([observed_times[-1], all_times[-1]]))
    is_completed = last_step > last_observed_step or not detect_partial_steps(all_times, frequency)[1]
    return np.asarray(is_future & is_completed)


def _mask_incomplete_last_step(
    rows: SeriesRows, keys: pd.DataFrame, frequency: Frequency
) -> tuple[SeriesRows, IntArray]:
    """Set the last step to NaN in the series whose rows stop within it. Return the rows and those series."""
    observed_rows = rows.take(~np.isnan(rows.values)) if np.isnan(rows.values).any() else rows
    incomplete_series = find_incomplete_series(observed_rows.series_indices, observed_rows.times, frequency)
    if not len(incomplete_series):
        return rows, incomplete_series
    last_step = frequency.truncate_times(observed_rows.times.max(keepdims=True))[0]
    series_suffix = format_series_suffix(keys, incomplete_series[0])
    if len(incomplete_series) > 1:
        series_suffix += f" and {len(incomplete_series) - 1:,} more series"
    log_warning(
        f"the {frequency.name} from {frequency.format_time(last_step)} is left out{series_suffix}, "
        "whose rows cover only a part of it."
    )
    is_masked = (rows.times >= last_step) & np.isin(rows.series_indices, incomplete_series)
    return rows._replace(values=np.where(is_masked, np.nan, rows.values)), incomplete_series


def _build_indexed_table(
    column: pd.Series[Any],
    series_indices: IntArray,
    keys: pd.DataFrame,
    values: FloatArray,
    options: ResampleOptions,
    frequency: Frequency | None,
) -> IndexedTable:
    """Sort the rows and resolve their frequency: that of `options.step`, else `frequency`, else an inferred one."""
    is_datetime = _is_datetime(column)
    times = _to_wall_times(column)
    zone = get_time_zone(column) if is_datetime else None
    order = _compute_sort_order(series_indices, times)
    rows = SeriesRows(series_indices, times, values).take(order)
    incomplete_series: IntArray = np.empty(0, np.int64)
    if options.step:
        frequency = parse_frequency(options.step, is_datetime)
        rows, incomplete_series = _mask_incomplete_last_step(rows, keys, frequency)
        rows = rows._replace(times=frequency.truncate_times(rows.times))
    frequency = dataclasses.replace(
        frequency or _infer_row_frequency(rows, is_datetime),
        zone=zone,
        wall_clock_zone=None if zone else options.timezone,
    )
    is_multi_hour = frequency.is_subdaily and frequency.step > HOUR
    if zone and is_multi_hour and len(np.unique(rows.times % int(frequency.step))) > 1:
        # Timestamps several hours apart that drift against the wall clock are evenly spaced in UTC.
        frequency = dataclasses.replace(frequency, wall_clock_zone="UTC")
        rows = rows._replace(times=frequency.encode_times(column)[order])
    transitions = _resolve_transitions(rows, frequency, infer_zone=not options.step)
    if zone and (is_ambiguous := transitions.is_ambiguous(rows.times)).any():
        utc_times = column.dt.tz_convert("UTC").to_numpy("M8[us]")[order]
        first_utc_times = frequency.to_display_times(times[order], is_ambiguous).tz_convert(None).to_numpy()
        rows = rows._replace(is_first_occurrence=is_ambiguous & (first_utc_times == utc_times))
    return IndexedTable(
        rows=rows,
        keys=keys,
        time_name=str(column.name),
        frequency=frequency,
        transitions=transitions,
        end_time=rows.times[~np.isnan(rows.values)].max(),
        parsing_metadata=ParsingMetadata(),
        source_rows=order,
        incomplete_series=incomplete_series,
    )


def _resolve_transitions(rows: SeriesRows, frequency: Frequency, infer_zone: bool) -> DstTransitions:
    """Return the DST transitions in the range of `rows`, if the step divides an hour.

    With `infer_zone`, naive times with no time zone get one whose real transitions match their irregularities.
    """
    if not frequency.is_subdaily or HOUR % frequency.step:
        return NO_TRANSITIONS
    zone = frequency.wall_clock_zone or frequency.zone
    if zone is None and infer_zone:
        zone = infer_time_zone(rows.times, rows.series_indices, int(frequency.step))
        if zone:
            log_warning(
                f"the times skip or repeat an hour just when the clocks change in {zone}, so that is neither a gap nor "
                f"a repeat; {format_option('timezone')} names another clock."
            )
    return find_transitions(zone, int(rows.times.min()), int(rows.times.max())) if zone else NO_TRANSITIONS


def _identify_series(
    table: pd.DataFrame, key_columns: Sequence[str], times: Array | None = None, has_event_times: bool = False
) -> tuple[IntArray, pd.DataFrame]:
    """Return `_factorize_keys` of `table`, with the spellings of one key as one series."""
    series_indices, keys = _factorize_keys(table, key_columns)
    if not any(has_spelling_variants(column) for _, column in keys.items()):
        return series_indices, keys
    days = times // DAY if times is not None and has_event_times else None
    return _factorize_keys(unify_key_spellings(table[list(key_columns)], times, days), key_columns)


def _factorize_keys(table: pd.DataFrame, key_columns: Sequence[str]) -> tuple[IntArray, pd.DataFrame]:
    """Return each row's series index, in key order, and the keys of each series. A missing key sorts last."""
    series_indices = np.zeros(len(table), np.int64)
    for name in key_columns:
        is_sortable = table[name].dtype != object or table[name].map(type).nunique() == 1
        codes, uniques = pd.factorize(table[name], sort=is_sortable)
        series_indices = series_indices * (len(uniques) + 1) + np.where(codes < 0, len(uniques), codes)
        if name != key_columns[0]:
            series_indices = pd.factorize(series_indices, sort=True)[0]
    representative_rows = np.zeros(series_indices.max() + 1, np.int64)
    representative_rows[series_indices] = np.arange(len(series_indices))
    return series_indices, table[list(key_columns)].iloc[representative_rows].reset_index(drop=True)


def _compute_sort_order(series_indices: IntArray, times: Array) -> Any:
    """Return an indexer that sorts by series and time, with fast paths for rows that are partly or fully sorted."""
    series_changes = np.diff(series_indices)
    if ((series_changes > 0) | ((series_changes == 0) & (times[1:] >= times[:-1]))).all():
        return slice(None)
    order = np.argsort(series_indices, kind="stable")
    is_ordered = (np.diff(series_indices[order]) > 0) | (np.diff(times[order]) >= 0)
    return order if is_ordered.all() else np.lexsort((times, series_indices))


def _infer_row_frequency(rows: SeriesRows, is_datetime: bool) -> Frequency:
    """Infer the frequency from consecutive rows of the same series, using a sample of a large table."""
    times = rows.times
    pair_starts = np.flatnonzero((rows.series_indices[1:] == rows.series_indices[:-1]) & (times[1:] != times[:-1]))
    if len(pair_starts) <= _MAX_INFERENCE_PAIRS:
        return infer_frequency(times[pair_starts], times[pair_starts + 1], is_datetime)
    pair_starts = pair_starts[np.random.default_rng(0).integers(len(pair_starts), size=_MAX_INFERENCE_PAIRS)]
    frequency = infer_frequency(times[pair_starts], times[pair_starts + 1], is_datetime)
    if frequency.unit == "open day":
        # The sample may have missed a rare row on another weekday.
        days = ((times + MIDNIGHT_TOLERANCE) // DAY).view("M8[D]")
        if not np.is_busday(days, frequency.weekmask).all():
            return Frequency("time", DAY)
    return frequency
