"""The event times of a related table and the cutoffs of the main one, as comparable float64 ticks."""

import contextlib
import datetime
import math
import numbers
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.core.arrays import FloatArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FileError, FuzzytxError, RowError, UsageError
from fuzzytx.io import frames, names
from fuzzytx.io.parsing import dates
from fuzzytx.io.parsing.arrow_types import normalize_array, to_arrow_array
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.io.parsing.type_inference import AmbiguousFormatError
from fuzzytx.messages import format_count, format_list, format_option, suggest_choice
from fuzzytx.options.related import LATEST, AsOf
from fuzzytx.related.aggregates import TICKS_PER_DAY, EventTime
from fuzzytx.related.parsing import BlockParser
from fuzzytx.related.sources import RawBlock, RelatedSource
from fuzzytx.timeseries.time_columns import decode_categorical

LATEST_STEPS = {True: (TICKS_PER_DAY, 1e6), False: (1.0, 2.0**-10)}
"""By `is_date`: the distance from the last time to `latest` if that time is a multiple of the first, and otherwise."""

# A last date is an outlier if it follows a gap of this many days that is longer than the whole history before it,
# and at most this share of the rows come after the gap.
_MIN_OUTLIER_GAP_DAYS = 365
_MAX_OUTLIER_FRACTION = 0.01
# Only its name shows that a number is a date. "time" and "days" may be durations.
_DATE_NAME_REGEX = re.compile(r"(?i:(?:^|[\W_])(?:date|timestamp)(?:$|[\W_]))|[a-z]Date$")


def has_date_name(name: str) -> bool:
    """Return whether `name` is that of a point in time, such as "due_date"."""
    return bool(_DATE_NAME_REGEX.search(name))


def to_ticks(values: Any, timezone: str | None = None, has_offsets: bool = False) -> FloatArray:
    """Return an Arrow array of numbers or timestamps as float64, with NaN for null.

    Timestamps that have a zone, or were parsed to UTC because they `has_offsets`, become wall times in `timezone`.
    """
    if pa.types.is_timestamp(values.type):
        if values.type.tz or has_offsets:
            zone = timezone or values.type.tz or "UTC"
            values = pc.local_timestamp(values.cast(pa.timestamp("us", zone), safe=False))
        values = values.cast(dates.TIMESTAMP_TYPE, safe=False).cast(pa.int64())
    return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def format_time(ticks: float, is_date: bool) -> str:
    """Format a time for a message."""
    return format_number(np.datetime64(int(ticks), "us")) if is_date else f"{ticks:.15g}"


class Cutoffs(NamedTuple):
    """The resolved option `as_of`.

    Attributes:
        values: An Arrow array of timestamps or numbers: one for each main row, or one for all. None means `LATEST`.
        column: The main table's column that they come from, if any.
        parsing_metadata: How that column was written.
    """

    values: Any = None
    column: str | None = None
    parsing_metadata: ParsingMetadata = ParsingMetadata()

    @property
    def is_date(self) -> bool:
        """Whether the values are timestamps."""
        return self.values is not None and pa.types.is_timestamp(self.values.type)

    @property
    def timezone(self) -> str | None:
        """The time zone of the values, if they have one."""
        return self.values.type.tz if self.is_date else None


def resolve_cutoffs(
    as_of: AsOf, rows: pd.DataFrame, training_metadata: ParsingMetadata | None = None, is_date: bool = False
) -> Cutoffs:
    """Return the cutoffs that `as_of` means for the main table `rows`. With `is_date`, a column must hold dates."""
    column_name = names.find_column(as_of, list(rows.columns)) if isinstance(as_of, str) else None
    if column_name is not None:
        return _parse_cutoff_column(rows, column_name, training_metadata, is_date)
    if as_of is None or as_of == LATEST:
        return Cutoffs()
    return Cutoffs(parse_constant_cutoff(as_of, list(rows.columns)))


def parse_constant_cutoff(as_of: AsOf, column_names: Sequence[str] = ()) -> Any:
    """Return a date or a number, which may be text, as an Arrow array of one value."""
    if isinstance(as_of, str | datetime.date | np.datetime64 | numbers.Real):
        # A date whose day and month could be swapped is refused below, with the form to use.
        with contextlib.suppress(AmbiguousFormatError):
            parsed = frames.parse_columns(pd.DataFrame({"as_of": [as_of]}), quiet=True)["as_of"]
            values = normalize_array(to_arrow_array(parsed))
            if _is_time_type(values.type) and np.isfinite(to_ticks(values)).all():
                return values
    raise UsageError(
        f"{format_option('as_of')} must be a column of the main table, a date such as 2024-03-31, a number, "
        f"or {LATEST}; got {as_of!r}.",
        suggest_choice(str(as_of), [LATEST, *column_names]),
    )


def _is_time_type(arrow_type: Any) -> bool:
    return bool(
        pa.types.is_timestamp(arrow_type) or pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type)
    )


def _parse_cutoff_column(
    rows: pd.DataFrame, name: str, training_metadata: ParsingMetadata | None, is_date: bool
) -> Cutoffs:
    column = rows[[name]].assign(**{name: decode_categorical(rows[name])})
    parsed = frames.parse_columns(column, {name: "date"} if is_date else {}, training_metadata, quiet=True)
    if not _is_time_type(normalize_array(to_arrow_array(parsed[name])).type):
        parsed = frames.parse_columns(column, {name: "date"}, training_metadata, quiet=True)
    values = normalize_array(to_arrow_array(parsed[name]))
    is_invalid = ~np.isfinite(to_ticks(values)) if _is_time_type(values.type) else np.ones(len(values), bool)
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        cell = rows[name].iloc[row_index]
        problem = "is empty" if pd.isna(cell) else f"has {cell!r}, which is not a time"
        raise RowError(f"the cutoff {name!r} {problem}.", "give every row a date or a number there.", row_index)
    return Cutoffs(values, name, ParsingMetadata.from_attrs(parsed))


def find_time_column(source: RelatedSource, key: str, requested_names: Sequence[str]) -> str | None:
    """Return the first of `requested_names` that the table has, or else its only date column, or else None."""
    column_names = source.metadata.column_names
    if named_columns := source.find_columns(requested_names):
        return named_columns[0]
    other_names = [name for name in column_names if name != key]
    block = next(source.iter_blocks(column_names), None)
    date_names = [name for name in other_names if block and _has_dates(normalize_array(block.cells[name]))]
    if len(date_names) > 1:
        raise make_ambiguous_time_error(source, date_names)
    if not date_names and (suspect_names := list(filter(has_date_name, other_names))):
        log_warning(
            f"{source.label}: {suspect_names[0]!r} holds no dates, so every row counts, however late; "
            f"if it is the time, name it with {format_option('related_time', ...)}."
        )
    return date_names[0] if date_names else None


def _has_dates(cells: Any) -> bool:
    if pa.types.is_timestamp(cells.type):
        return bool(cells.null_count < len(cells))
    return dates.contains_date_strings(cells)


def make_ambiguous_time_error(source: RelatedSource, date_names: Sequence[str]) -> UsageError:
    """Return the error for a table whose event time cannot be chosen among `date_names`."""
    return UsageError(
        f"{source.label} has dates in {format_list(map(repr, date_names))}.",
        f"name the time at which a row became known with {format_option('related_time', ...)}.",
    )


@dataclass
class TimeReader:
    """Reads the validated event times of a related table.

    Attributes:
        parser: The parser of the time column, after its scan.
        column: The column's name.
        is_date: Whether it holds dates.
        source_timezone: The zone of its times, if they have one.
        last_time: An Arrow array with its greatest value, or None if the table has no rows.
        day_counts: The number of rows on each day.
    """

    parser: BlockParser
    column: str
    is_date: bool
    source_timezone: str | None
    last_time: Any
    day_counts: Counter[float]

    def choose_timezone(self, cutoffs: Cutoffs) -> str | None:
        """Return the zone to compare in. If both sides have one it is UTC, whose clock never goes back."""
        return "UTC" if self.source_timezone and cutoffs.timezone else self.source_timezone or cutoffs.timezone

    def read_ticks(self, block: RawBlock, time: EventTime) -> FloatArray:
        """Return the times of a block, with NaN for a blank."""
        return to_ticks(self.parser.parse_block(block)[self.column], time.timezone, bool(self.source_timezone))

    def compute_latest(self, time: EventTime, source: RelatedSource) -> float:
        """Return the cutoff that `LATEST` means for this table alone, or -inf if it has no rows."""
        if self.last_time is None:
            return -math.inf
        self._reject_outlying_dates(source)
        last = float(to_ticks(self.last_time, time.timezone, bool(self.source_timezone))[0])
        whole_step, fine_step = LATEST_STEPS[self.is_date]
        return last + (fine_step if last % whole_step else whole_step)

    def _reject_outlying_dates(self, source: RelatedSource) -> None:
        """Raise if a few dates, such as 2099-12-31, would put the cutoff long after every other row."""
        days = np.array(sorted(self.day_counts))
        later_counts = self.day_counts.total() - np.cumsum([self.day_counts[day] for day in days])[:-1]
        is_long_gap = np.diff(days) > np.maximum(_MIN_OUTLIER_GAP_DAYS, days[:-1] - days[:1])
        for k in np.flatnonzero(
            is_long_gap & (later_counts <= max(1, _MAX_OUTLIER_FRACTION * self.day_counts.total()))
        ):
            if k:
                bulk_end, last = (format_time(day * TICKS_PER_DAY, True) for day in (days[k], days[-1]))
                raise source.make_error(
                    f"{self.column!r} ends on {bulk_end}, but for {format_count(int(later_counts[k]), 'row')} "
                    f"dated up to {last}, so {LATEST} is not a plausible cutoff.",
                    f"correct those dates, or give a date with {format_option('as_of', ...)}.",
                )


def scan_times(
    source: RelatedSource, column: str, column_type: ColumnType | None, training_metadata: ParsingMetadata | None = None
) -> TimeReader:
    """Infer the format of a time column from all its rows, and raise if any filled cell is not a time."""
    parser = BlockParser(source, {column: column_type}, training_metadata)

    def run_pass() -> tuple[Any, Counter[float], int]:
        maxima = []
        day_counts: Counter[float] = Counter()
        blank_count = 0
        for columns in parser.iter_parsed(source.iter_blocks([column])):
            values = columns[column]
            blank_count += values.null_count
            if _is_time_type(values.type) and values.null_count < len(values):
                maxima.append(pa.repeat(pc.max(values), 1))
            if pa.types.is_timestamp(values.type):
                counts = pd.Series(np.floor(to_ticks(values) / TICKS_PER_DAY)).value_counts()
                day_counts.update(dict(zip(counts.index, counts, strict=True)))
        return max(maxima, key=lambda value: to_ticks(value, "UTC")[0], default=None), day_counts, blank_count

    last_time, day_counts, blank_count = parser.run_passes(source.iter_blocks([column]), run_pass)
    parsed_type = parser.specs[column].column_type
    statistics = parser.statistics[column]
    if parsed_type == "text":
        return scan_times(source, column, "date", training_metadata)
    if statistics.first_unparseable:
        row_number, cell = statistics.first_unparseable
        raise FileError(
            f"{source.format_position(row_number - 1)}: the time {column!r} has {cell!r}, "
            f"which is not a {parsed_type}.",
            f"correct it, or give the format with {format_option('date_format', ...)}.",
        )
    if last_time is None and next(source.iter_blocks([column]), None):
        raise source.make_error(
            f"the column {column!r} holds no time.", f"name another with {format_option('related_time', ...)}."
        )
    if blank_count:
        log_warning(
            f"{source.label}: {format_count(blank_count, 'row')} with no {column!r} left out, "
            "since a row must be known to precede the cutoff."
        )
    is_date = parsed_type == "date" or bool(day_counts)
    source_timezone = statistics.time_zone or (last_time.type.tz if day_counts else None)
    return TimeReader(parser, column, is_date, source_timezone, last_time, day_counts)


def check_time_types(cutoffs: Cutoffs, time: EventTime, table_label: str) -> None:
    """Raise unless the cutoffs and the event times are both dates or both numbers."""
    if cutoffs.values is not None and cutoffs.is_date != time.is_date:
        time_type, cutoff_type = ("dates", "numbers") if time.is_date else ("numbers", "dates")
        raise FuzzytxError(
            f"{time.column!r} in {table_label} holds {time_type}, but {format_option('as_of')} gives {cutoff_type}.",
            f"use one kind for both; {format_option('date_format', '%Y%m%d')} reads 20240331 as a date.",
        )
