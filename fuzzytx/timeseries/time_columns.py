"""Detection of a table's time columns, and their conversion to one column of datetimes or numbers."""

import calendar
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fuzzytx.core.arrays import Array
from fuzzytx.events import log_warning, suppress_warnings
from fuzzytx.exceptions import FuzzytxError, RowError
from fuzzytx.io import frames
from fuzzytx.io.parsing import dates, durations
from fuzzytx.io.parsing.arrow_types import is_string_type, to_arrow_array
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.messages import format_list, format_option

_MONTH_NUMBERS = {
    name.lower(): month
    for month_names in (calendar.month_name, calendar.month_abbr)
    for month, name in enumerate(month_names)
    if name
}
_UNIT_NAME_PATTERNS = {
    "year": "y|yr|yy|yyyy|years?",
    "quarter": "q|qtr|quarters?",
    "month": "m|mo|mm|mon|months?",
    "week": "w|wk|weeks?",
    "day": "d|dd|days?",
    "hour": "h|hh|hr|hours?",
    "minute": "min|minutes?",
}
# The unit of a field whose name does not state one, by its position.
_POSITIONAL_UNITS = ("year", "month", "day", "hour", "minute", "second")
# Any prefix of one of these sequences of fields identifies a time.
_UNIT_SEQUENCES = (("year", "month", "day", "hour", "minute"), ("year", "week"), ("year", "quarter"))
# The numbers that pass for years. A wider range would also accept counters and identifiers.
_MIN_YEAR, _MAX_YEAR = 1600, 2200
_HHMM_ENCODING = "HHMM"
_DOTTED_MONTH_ENCODING = "YYYY.MM"
_SERIAL_ENCODING = "serial"
_SERIAL_EPOCH = pd.Timestamp("1899-12-30")
# Spreadsheet serials lie between 1927 and 2049, and reach 1970. A wider range would accept counts of steps, and of
# days since 1960 or 1970.
_MIN_SERIAL, _MIN_LAST_SERIAL, _MAX_SERIAL = 10_000, 25_569, 54_789
_DATE_NAME_REGEX = re.compile(r"(?i)(?<![a-z])(?:date(?:time)?|datum|fecha|day|week|month)s?(?![a-z])|(?-i:[a-z]Date)")
_COMPACT_FORMAT_BY_DIGIT_COUNT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def parse_time_columns(
    table: pd.DataFrame,
    columns: Sequence[str],
    training_metadata: ParsingMetadata | None = None,
    is_weekly: bool = False,
) -> pd.Series[Any]:
    """Combine the time `columns` into one column of datetimes or plain numbers, with parsing metadata in `attrs`.

    Args:
        table: The table that has the columns.
        columns: One column; a date and a time of day; or calendar fields such as year, month and day.
        training_metadata: The parsing metadata of a model's training table.
        is_weekly: Whether the model's step is weekly, so that 202403 means an ISO week and not a month.
    """
    raw_fields = pd.DataFrame({name: decode_categorical(table[name]) for name in columns}, copy=False)
    fields = frames.parse_columns(
        ParsingMetadata.from_attrs(table).attach_to(raw_fields), training_metadata=training_metadata
    )
    first_field = fields[columns[0]]
    if len(columns) == 1 and (encoding := _find_numeric_encoding(first_field, training_metadata)):
        times = _decode_numeric_dates(first_field, encoding)
        fields = _attach_time_encoding(fields, columns[0], encoding)
        if training_metadata is None:
            log_warning(f"column {columns[0]!r}: the numbers are read as dates, starting on {times.min():%Y-%m-%d}.")
    elif len(columns) == 1:
        is_weekly = is_weekly or bool(re.search(r"(?i)week|wk|kw", columns[0]))
        times = _parse_single_column(first_field, training_metadata, is_weekly)
    elif pd.api.types.is_datetime64_any_dtype(first_field) and len(columns) == 2:
        time_of_day = fields[columns[1]]
        if ParsingMetadata.from_attrs(fields).time_encodings.get(columns[1]) == durations.DURATION_FORMAT:
            # A timetable continues its day past 24:00:00, so the column was read as seconds.
            offsets = pd.to_timedelta(time_of_day, unit="s")
        else:
            is_hhmm = _is_hhmm_encoded(time_of_day, training_metadata or ParsingMetadata())
            if is_hhmm:
                fields = _attach_time_encoding(fields, columns[1], _HHMM_ENCODING)
            offsets = _parse_time_of_day(time_of_day, is_hhmm)
        times = (first_field + offsets).rename("time")
    else:
        times = _combine_calendar_fields(fields).rename("time")
    times.attrs = fields.attrs
    return times


def _attach_time_encoding(fields: pd.DataFrame, name: str, encoding: str) -> pd.DataFrame:
    return (ParsingMetadata.from_attrs(fields) | ParsingMetadata(time_encodings={name: encoding})).attach_to(fields)


def _find_numeric_encoding(column: pd.Series[Any], training_metadata: ParsingMetadata | None) -> str | None:
    """Return the encoding of a column of spreadsheet serials or of months such as 1948.01, and otherwise None."""
    if not pd.api.types.is_any_real_numeric_dtype(column) or not column.count():
        return None
    name = str(column.name)
    values = column.dropna().to_numpy(float)
    is_serial_range = values.min() >= _MIN_SERIAL and values.max() <= _MAX_SERIAL
    if training_metadata is not None:
        encoding = training_metadata.align_to_columns([name]).time_encodings.get(name)
        is_applicable = {_SERIAL_ENCODING: is_serial_range, _DOTTED_MONTH_ENCODING: are_dotted_months(values)}
        return encoding if encoding and is_applicable.get(encoding) else None
    is_date_name = bool(_DATE_NAME_REGEX.search(name))
    if is_date_name and is_serial_range and values.max() >= _MIN_LAST_SERIAL:
        return _SERIAL_ENCODING
    # Within one year, the values could be hundredths of any unit. Up to .04, they could be quarters.
    if are_dotted_months(values) and (is_date_name or np.ptp(values // 1) > 0) and round((values % 1).max() * 100) > 4:
        return _DOTTED_MONTH_ENCODING
    return None


def are_dotted_months(numbers: Array) -> bool:
    """Return whether all `numbers` are a year with a month as its two decimals, from 1948.01 to 1948.12."""
    return are_years(numbers) and bool(np.isin((numbers % 1 * 100).round(6), np.arange(1, 13)).all())


def _decode_numeric_dates(column: pd.Series[Any], encoding: str) -> pd.Series[Any]:
    """Convert numbers in an encoding from `_find_numeric_encoding` to datetimes."""
    values = column.astype(float)
    if encoding == _SERIAL_ENCODING:
        times = _SERIAL_EPOCH + pd.to_timedelta((values * 86_400).round(), unit="s")
    else:
        components = pd.DataFrame({"year": values // 1, "month": (values % 1 * 100).round(), "day": 1})
        times = pd.to_datetime(components, errors="coerce")
    return times.dt.as_unit("us").rename(str(column.name))


def decode_categorical(column: pd.Series[Any]) -> pd.Series[Any]:
    """Convert a categorical column to its values, with object dtype. Other columns are returned unchanged."""
    return column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column


def _reject_invalid_values(column: pd.Series[Any], is_invalid: Any, expected: str, hint: str) -> None:
    """Raise RowError for the first row that `is_invalid` marks. `expected` describes a valid value."""
    invalid_rows = np.flatnonzero(is_invalid)
    if invalid_rows.size:
        row = int(invalid_rows[0])
        raise RowError(f"{str(column.iloc[row])!r} in column {column.name!r} is not {expected}.", hint, row)


def _parse_single_column(
    column: pd.Series[Any], training_metadata: ParsingMetadata | None, is_weekly: bool
) -> pd.Series[Any]:
    """Parse one column of datetimes, numbers, ISO weeks or date strings."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return column
    if pd.api.types.is_any_real_numeric_dtype(column):
        return _parse_compact_dates(column, is_weekly)
    strings = column.astype(frames.TEXT_DTYPE)
    if strings.dropna().str.fullmatch(r"\d+").all():
        return _parse_compact_dates(strings.astype(float), is_weekly)
    if strings.dropna().str.fullmatch(r"\d{4}-?W\d\d").all():
        return _parse_iso_weeks(strings.str.replace(r"\D", "", regex=True))
    parsed_table = frames.parse_columns(strings.to_frame(), {str(column.name): "date"}, training_metadata, quiet=True)
    times = parsed_table.iloc[:, 0]
    hint = f"specify its format with {format_option('date_format', ...)}, or omit {format_option('time')}."
    _reject_invalid_values(column, times.isna() & column.notna(), "a time", hint)
    return times


def _parse_compact_dates(column: pd.Series[Any], is_weekly: bool) -> pd.Series[Any]:
    """Parse integers such as 20240131 or 202452 as dates. Other numeric columns are returned unchanged."""
    low, high = f"{column.min():.0f}", f"{column.max():.0f}"
    date_format = _COMPACT_FORMAT_BY_DIGIT_COUNT.get(len(low)) if len(low) == len(high) else None
    # The first two digits are the century.
    if not date_format or not "18" <= low[:2] <= high[:2] <= "21" or (column % 1).any():
        return column
    digits = column.astype("Int64").astype(frames.TEXT_DTYPE).to_frame()
    times = frames.parse_columns(digits, {str(column.name): "date"}, date_format=date_format, quiet=True).iloc[:, 0]
    is_fully_parsed = times.count() == column.count()
    # 202413 is not a month, and only in weeks is 202452 followed by 202501.
    can_be_weeks = date_format == "%Y%m" and (column.dropna() % 100).between(1, 53).all()
    if can_be_weeks and (is_weekly or (not is_fully_parsed and (column // 100).nunique() > 1)):
        return _parse_iso_weeks(digits.iloc[:, 0])
    return times if is_fully_parsed else column


def _parse_iso_weeks(weeks: pd.Series[Any]) -> pd.Series[Any]:
    """Return the Monday of each ISO week, written as in "202352"."""
    mondays = pd.to_datetime(weeks + "1", format="%G%V%u", errors="coerce")
    _reject_invalid_values(weeks, mondays.isna() & weeks.notna(), "an ISO week", "use the date of each week instead.")
    return mondays


def _is_hhmm_encoded(column: pd.Series[Any], training_metadata: ParsingMetadata) -> bool:
    """Return whether `column` writes 18:30 as the number 1830, judging by the training table or by its values."""
    name = str(column.name)
    was_hhmm = training_metadata.align_to_columns([name]).time_encodings.get(name) == _HHMM_ENCODING
    return pd.api.types.is_any_real_numeric_dtype(column) and bool(was_hhmm or (column >= 100).any())


def _parse_time_of_day(column: pd.Series[Any], is_hhmm: bool) -> pd.Series[Any]:
    """Convert datetimes, hours, HHMM numbers or strings to timedeltas since midnight."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return pd.Series(column - column.dt.normalize())
    if pd.api.types.is_any_real_numeric_dtype(column):
        hours = (column // 100 + column % 100 / 60).mask(column % 100 >= 60) if is_hhmm else column
    else:
        hours = dates.parse_hours_of_day(column.astype(frames.TEXT_DTYPE))
    is_invalid = column.notna() & ~hours.between(0, 24)
    _reject_invalid_values(column, is_invalid, "a time of day", "write it as 18:30 or 18:30:00.")
    return pd.to_timedelta((hours * 3_600_000).round(), unit="ms")


def _combine_calendar_fields(fields: pd.DataFrame) -> pd.Series[Any]:
    """Build datetimes from a year and further fields. A field's unit comes from its name, or else its position."""
    values_by_unit = {}
    for name, positional_unit in zip(fields.columns, _POSITIONAL_UNITS, strict=False):
        column = fields[name]
        unit = _match_calendar_unit(name) or positional_unit
        if not pd.api.types.is_any_real_numeric_dtype(column):
            strings = column.astype(frames.TEXT_DTYPE).str.lower()
            if strings.str.startswith("q").any():
                unit = "quarter"
            numbers = strings.map(_MONTH_NUMBERS).fillna(pd.to_numeric(strings.str.lstrip("qwm"), errors="coerce"))
            hint = f"in {format_option('time')}, list the year first, then the month and day."
            _reject_invalid_values(column, numbers.isna() & column.notna(), f"a {unit}", hint)
            column = numbers
        values_by_unit[unit] = column.astype(float)
    unit_count = len(values_by_unit)
    if unit_count < fields.shape[1] or "year" not in values_by_unit or ("week" in values_by_unit and unit_count > 2):
        raise FuzzytxError(
            f"the columns {format_list(fields.columns)} cannot be combined into a time.",
            "list the year, followed by the month and day, or by the week.",
        )
    years = values_by_unit["year"]
    if two_digit_years := years[years < 100].astype(int).unique().tolist():
        century_start = dates.infer_century_start(two_digit_years)
        years = years.where(years >= 100, century_start + (years - century_start) % 100)
    if "week" in values_by_unit:
        year_strings = years.astype("Int64").astype(frames.TEXT_DTYPE)
        week_strings = values_by_unit["week"].astype("Int64").astype(frames.TEXT_DTYPE)
        times = pd.to_datetime(year_strings + "W" + week_strings + "-1", format="%GW%V-%u", errors="coerce")
    else:
        months = 3 * values_by_unit.pop("quarter") - 2 if "quarter" in values_by_unit else 1
        components = pd.DataFrame({"month": months, "day": 1, **values_by_unit, "year": years})
        times = pd.to_datetime(components, errors="coerce")
    invalid_rows = np.flatnonzero(times.isna() & fields.notna().all(axis=1))
    if invalid_rows.size:
        row = int(invalid_rows[0])
        cells = format_list(fields.iloc[row].astype(object))
        raise RowError(f"{cells} in {format_list(fields.columns)} is not a date.", "list the year first.", row)
    return times


def _match_calendar_unit(column_name: str) -> str | None:
    """Return the calendar unit that a column name states, such as "year" for "Yr"."""
    for unit, pattern in _UNIT_NAME_PATTERNS.items():
        if re.fullmatch(pattern, column_name.strip(), re.IGNORECASE):
            return unit
    return None


def detect_time_columns(
    table: pd.DataFrame, targets: Sequence[str], key_columns: Sequence[str], allow_duplicates: bool
) -> list[str]:
    """Return the columns that hold the time, or an empty list to use the row order.

    They are the only date column, with a time-of-day column if there is exactly one; or else calendar fields.

    Args:
        table: The table to inspect.
        targets: The target columns, which cannot be the time.
        key_columns: The columns that identify a series, which cannot be the time either.
        allow_duplicates: Whether a series may have several rows at one time.
    """
    candidates = [str(name) for name in table.columns if name not in (*targets, *key_columns)]
    non_numeric_columns = [name for name in candidates if not pd.api.types.is_numeric_dtype(table[name])]
    parsed_table = frames.parse_columns(
        pd.DataFrame({name: decode_categorical(table[name]) for name in non_numeric_columns}), quiet=True
    )
    date_columns = [name for name in non_numeric_columns if pd.api.types.is_datetime64_any_dtype(parsed_table[name])]
    if len(date_columns) > 1:
        raise FuzzytxError(
            f"there are several date columns: {format_list(date_columns)}.",
            f"choose one with {format_option('time', ...)}.",
        )
    if not date_columns:
        return _detect_numeric_time_columns(table, candidates, key_columns, allow_duplicates)
    arrays = {name: to_arrow_array(parsed_table[name]) for name in non_numeric_columns if name not in date_columns}
    time_of_day_columns = [
        name for name, array in arrays.items() if is_string_type(array.type) and dates.are_times_of_day(array)
    ]
    timestamps = parsed_table[date_columns[0]].dropna()
    if len(time_of_day_columns) == 1 and (timestamps.dt.normalize() == timestamps).all():
        return [*date_columns, *time_of_day_columns]
    return date_columns


def _detect_numeric_time_columns(
    table: pd.DataFrame, candidates: Sequence[str], key_columns: Sequence[str], allow_duplicates: bool
) -> list[str]:
    """Return the `candidates` that are unambiguously calendar fields. Another usable column is only suggested."""
    column_by_unit = {unit: name for name in reversed(candidates) if (unit := _match_calendar_unit(name))}
    field_groups = [
        [column_by_unit[unit] for unit in itertools.takewhile(column_by_unit.__contains__, units)]
        for units in _UNIT_SEQUENCES
    ]
    single_columns = [[name] for name in candidates if is_time_like_name(name)]
    hint = ""
    for columns in filter(None, [*sorted(field_groups, key=len, reverse=True), *single_columns]):
        try:
            with suppress_warnings():
                times = parse_time_columns(table, columns)
        except FuzzytxError:
            continue
        is_datetime = pd.api.types.is_datetime64_any_dtype(times)
        if len(columns) > 1 and is_datetime:
            return columns
        if not times.notna().all():
            continue
        # The name "\0" cannot collide with a key column.
        if allow_duplicates or not table[list(key_columns)].assign(**{"\0": times}).duplicated().any():
            if is_datetime or (columns in field_groups and are_years(times.to_numpy(float))):
                return columns
            hint = hint or f"; try {format_option('time', columns[0])}"
    log_warning(f"no column holds dates, so the rows count as even steps, oldest first{hint}.")
    return []


def are_years(numbers: Array) -> bool:
    """Return whether all `numbers` are plausible calendar years."""
    return bool(numbers.min() >= _MIN_YEAR and numbers.max() <= _MAX_YEAR)


def is_time_like_name(name: str) -> bool:
    """Return whether a column name suggests a time column."""
    return bool(re.search(r"(?i)\b(?:date|time|year|month|week|day|period|ds|t)\b", name.replace("_", " ")))


def get_time_zone(column: pd.Series[Any]) -> str | None:
    """Return the name of a datetime column's time zone, or None if it is naive."""
    return None if column.dt.tz is None else str(pa.array(column.iloc[:1]).type.tz)
