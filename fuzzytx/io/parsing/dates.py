"""Recognition and parsing of dates, times of day, UTC offsets and two-digit years.

`find_date_formats` proposes the `strptime` formats that a cell's shape allows. A column has one format, and every row
is validated against it. `date_order` chooses between formats that all parse the column.
"""

import contextlib
import datetime
import re
import zoneinfo
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.core.arrays import Array
from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option

ISO_FORMAT = "ISO8601"
QUARTER_FORMAT = "quarter"
TIMESTAMP_TYPE = pa.timestamp("us")
DEFAULT_CENTURY_START = 1969
"""The first year of the 100-year window that `strptime` uses for two-digit years."""

# How far in the future, in years, a column of two-digit years may start and end. Larger values admit more planned
# dates, but move more old dates, such as birthdays, into the future.
_MAX_START_YEARS_IN_FUTURE = 5
_MAX_END_YEARS_IN_FUTURE = 20
# The cost of a year between the last date and today, relative to a year of span. Below 1, compactness dominates.
_RECENCY_WEIGHT = 0.25
# Longer cells are text, and skip the regular expressions.
_MAX_DATE_LENGTH = 60
# Instants sampled for each UTC offset in a chunk. More identify the zone better, and each is tested in every zone.
_SAMPLES_PER_OFFSET = 9
# Leading cells inspected by the two type checks below. More would tolerate a longer atypical start, at a higher cost.
_DATE_CHECK_CELL_COUNT = 20
_TIME_CHECK_CELL_COUNT = 200
# Many zones share their transitions. Any of them would give the same offsets, so well-known names are tried first.
_PREFERRED_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Helsinki", "Australia/Sydney", "Pacific/Auckland"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
)

_MONTH_PATTERN = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY_PATTERN = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_OFFSET_PATTERN = r"Z|[+-]\d\d(?::?\d\d)?"
_QUARTER_PATTERN = r"(?i)^(?:(\d{4})[ -]?q([1-4])|q([1-4])[ /-]?(\d{4}))$"
_MONTH_CODE_REGEX = re.compile(r"(?i)(?:1[89]|2[01])\d\d([ -]?)m\d\d?")
_HOUR_24_PATTERN = r"(?<=[T ])24:00(?::00(?:\.0+)?)?(?![\d:.])"
_TIME_OF_DAY_PATTERN = r"(?i)^(\d{1,2})(?:[:.](\d\d)(?:[:.](\d\d(?:\.\d+)?))?)? ?(?:([ap])m)?$"
_ISO_REGEX = re.compile(
    rf"\d{{4}}-\d\d(?:-\d\d(?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?P<offset> ?(?:{_OFFSET_PATTERN}))?)?)?", re.ASCII
)
_TIME_SUFFIX_REGEX = re.compile(
    r"(?P<prefix>,? +|T)\d\d?(?P<separator>[:.])\d\d(?P<seconds>[:.]\d\d(?P<fraction>\.\d+)?)?(?P<meridiem> ?[ap]m)?"
    rf"(?P<offset> ?(?:{_OFFSET_PATTERN}|UTC|GMT))?$",
    re.IGNORECASE | re.ASCII,
)
_FIELD_REGEX = re.compile(rf"\d+|{_MONTH_PATTERN}|{_WEEKDAY_PATTERN}", re.IGNORECASE | re.ASCII)
# A shape has a letter for each field: Y for four digits, n for one or two, b for a month name. Each shape maps to the
# sequences of `strptime` directives that it can stand for.
_DIRECTIVES_BY_SHAPE = {
    "Ynn": ["Ymd"], "nnY": ["dmY", "mdY"], "nnn": ["dmy", "mdy", "ymd"], "Yn": ["Ym"], "nY": ["mY"],
    "nbY": ["dbY"], "bnY": ["bdY"], "Ybn": ["Ybd"], "nbn": ["dby"], "bnn": ["bdy"], "bY": ["bY"], "Yb": ["Yb"],
    "bn": ["by"],
}  # fmt: skip
_SHAPE_BY_DIGIT_COUNT = {1: "n", 2: "n", 4: "Y"}
# Formats whose fields are joined by conventional separators.
_VALID_FORMAT_REGEX = re.compile(r"(?:%[aA],? )?%\w(?:(?:[-/]|[.,]? |\.|[年月년월] ?)%\w){1,2}[.日月일월]?")


def find_date_formats(cell: str) -> list[str]:
    """Return the formats that match the shape of `cell`. The ranges of the fields are not validated."""
    if _ISO_REGEX.fullmatch(cell):
        return [ISO_FORMAT]
    if len(cell) > _MAX_DATE_LENGTH or re.fullmatch(r"-?[\d,]*\.?\d*", cell):
        return []
    if re.match(_QUARTER_PATTERN, cell):
        return [QUARTER_FORMAT]
    if month_code := _MONTH_CODE_REGEX.fullmatch(cell):
        return [f"%Y{month_code[1]}M%m"]
    time_match = _TIME_SUFFIX_REGEX.search(cell)
    date_text = cell[: time_match.start()] if time_match else cell
    fields = _FIELD_REGEX.findall(date_text)
    weekday_fields = [fields.pop(0)] if fields and re.fullmatch(_WEEKDAY_PATTERN, fields[0], re.IGNORECASE) else []
    shape = "".join("b" if field.isalpha() else _SHAPE_BY_DIGIT_COUNT.get(len(field), "?") for field in fields)
    # Without a two-digit year, a cell such as 1.2.3 is not a date.
    if shape == "nnn" and not re.search(r"\d\d\D\d\d\D|\D\d\d$", date_text):
        return []
    formats = []
    for directives in _DIRECTIVES_BY_SHAPE.get(shape, []):
        date_format = date_text
        for field, directive in zip(weekday_fields + fields, "a" * len(weekday_fields) + directives, strict=True):
            is_full_name = field.isalpha() and len(field) > 3
            date_format = date_format.replace(field, "%" + (directive.upper() if is_full_name else directive), 1)
        if _VALID_FORMAT_REGEX.fullmatch(date_format):
            formats.append(date_format + (_build_time_format(time_match) if time_match else ""))
    return formats


def _build_time_format(time_match: re.Match[str]) -> str:
    """Return the `strptime` format of a match of `_TIME_SUFFIX_REGEX`."""
    separator = time_match["separator"]
    meridiem = time_match["meridiem"] or ""
    offset = time_match["offset"] or ""
    seconds = (f"{separator}%S" if time_match["seconds"] else "") + (".%f" if time_match["fraction"] else "")
    suffix = re.sub(r"\w+", "%p", meridiem) + re.sub(rf"(?:{_OFFSET_PATTERN})$", "%z", offset)
    return f"{time_match['prefix']}{'%I' if meridiem else '%H'}{separator}%M{seconds}{suffix}"


def match_utc_offsets(cells: Any) -> Any:
    """Return a boolean Arrow mask of the strings that end in a time of day with a UTC offset."""
    required_offset_pattern = _TIME_SUFFIX_REGEX.pattern.removesuffix("?$") + "$"
    return pc.match_substring_regex(cells, required_offset_pattern, ignore_case=True)


def extract_utc_offset(cell: str) -> str | None:
    """Return the UTC offset that `cell` ends with, as `+01:00` or `UTC`, or None if it has none."""
    time_match = _TIME_SUFFIX_REGEX.search(cell)
    if not time_match or not time_match["offset"]:
        return None
    offset = re.fullmatch(r" ?([+-](?:[01]\d|2[0-3])):?([0-5]\d)?", time_match["offset"])
    return f"{offset[1]}:{offset[2] or '00'}" if offset else "UTC"


def sample_utc_offsets(cells: Any, timestamps: Any) -> set[tuple[int, str]]:
    """Return pairs of (seconds since the epoch, UTC offset), at evenly spaced quantiles of each offset's instants.

    Args:
        cells: Arrow strings.
        timestamps: The parsed values of `cells`, null where parsing failed.
    """
    encoded = pc.dictionary_encode(pc.utf8_slice_codeunits(cells.filter(timestamps.is_valid()), -len("+01:00")))
    # A suffix such as 00:00Z includes part of the time.
    matches = [re.search(rf"(?:{_OFFSET_PATTERN}|UTC|GMT)$", suffix) for suffix in encoded.dictionary.to_pylist()]
    offsets = np.array([extract_utc_offset(f" 0:00{match[0]}") or "" if match else "" for match in matches], object)
    distinct_offsets, suffix_codes = np.unique(offsets, return_inverse=True)
    seconds = timestamps.drop_null().to_numpy().astype("M8[s]").view(np.int64)
    offset_codes = suffix_codes[encoded.indices.to_numpy()]
    samples = set()
    for code in np.flatnonzero(distinct_offsets != ""):
        instants = np.quantile(seconds[offset_codes == code], np.linspace(0, 1, _SAMPLES_PER_OFFSET), method="nearest")
        samples |= {(int(instant), str(distinct_offsets[code])) for instant in instants}
    return samples


def iter_time_zones() -> Iterator[zoneinfo.ZoneInfo]:
    """Yield the preferred time zones, and then all IANA zones in alphabetical order."""
    yield from map(zoneinfo.ZoneInfo, _PREFERRED_ZONES)
    yield from map(zoneinfo.ZoneInfo, sorted(name for name in zoneinfo.available_timezones() if "/" in name))


def infer_time_zone(offset_samples: Collection[tuple[int, str]]) -> str | None:
    """Return the time zone for the samples of `sample_utc_offsets`, or None if there are none.

    A constant offset is its own zone. Otherwise the result is the first zone that has every sampled offset at its
    instant, or UTC if no zone does.
    """
    distinct_offsets = {offset for _, offset in offset_samples}
    if len(distinct_offsets) < 2:
        return min(distinct_offsets, default=None)
    expected = [
        (pd.Timestamp(seconds, unit="s", tz="UTC"), offset.replace("UTC", "+00:00"))
        for seconds, offset in offset_samples
    ]
    for zone in iter_time_zones():
        if all(instant.tz_convert(zone).isoformat()[-6:] == offset for instant, offset in expected):
            return zone.key
    return "UTC"


def extract_two_digit_years(timestamps: Any) -> frozenset[int]:
    """Return the distinct years of Arrow timestamps, modulo 100."""
    return frozenset(year % 100 for year in pc.year(timestamps).drop_null().unique().to_pylist())


def expand_two_digit_year(two_digit_year: int, century_start: int) -> int:
    """Return the year in [century_start, century_start + 99] that ends in `two_digit_year`."""
    return century_start + (two_digit_year - century_start) % 100


def infer_century_start(two_digit_years: Collection[int]) -> int:
    """Return the start of the 100-year window that keeps `two_digit_years` compact and not far in the future."""
    current_year = datetime.date.today().year
    costs = {}
    for first_year in two_digit_years:
        span = max((year - first_year) % 100 for year in two_digit_years)
        latest_start = min(current_year + _MAX_START_YEARS_IN_FUTURE, current_year + _MAX_END_YEARS_IN_FUTURE - span)
        start = expand_two_digit_year(first_year, latest_start - 99)
        # Of two windows with similar spans, the one that ends closer to today is more likely.
        costs[start] = span + abs(current_year - start - span) * _RECENCY_WEIGHT
    return min(sorted(costs), key=costs.__getitem__)


def center_century_window(two_digit_years: Collection[int], century_start: int) -> int:
    """Return the start of the 100-year window centered on a column's years, for parsing later tables.

    Args:
        two_digit_years: The column's years.
        century_start: The start of the window that they were parsed in; 0 selects `DEFAULT_CENTURY_START`.
    """
    years = [expand_two_digit_year(year, century_start or DEFAULT_CENTURY_START) for year in two_digit_years]
    return min((min(years) + max(years)) // 2 - 49, min(years))


def parse_dates(cells: Any, date_format: str, century_start: int = 0) -> Any:
    """Parse Arrow strings into naive timestamps. Unparseable cells become null, and times with an offset UTC.

    Args:
        cells: Trimmed strings.
        date_format: A `strptime` format, `ISO_FORMAT` or `QUARTER_FORMAT`.
        century_start: The start of the 100-year window for two-digit years; 0 selects `DEFAULT_CENTURY_START`.
    """
    if date_format == ISO_FORMAT:
        has_offset = any(extract_utc_offset(cell) for cell in cells.drop_null()[:1].to_pylist())
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.timestamp("us", "UTC") if has_offset else TIMESTAMP_TYPE).cast(TIMESTAMP_TYPE)
    encoded = pc.dictionary_encode(cells)
    distinct = encoded.dictionary.to_pandas()
    if date_format == QUARTER_FORMAT:
        groups = distinct.str.extract(_QUARTER_PATTERN).astype(float)
        months = (groups[0].fillna(groups[3]) - 1970) * 12 + (groups[1].fillna(groups[2]) - 1) * 3
        timestamps = months.to_numpy().astype("M8[M]").astype("M8[us]")
    else:
        if date_format == ISO_FORMAT:
            distinct = distinct.where(distinct.map(lambda cell: bool(_ISO_REGEX.fullmatch(cell))))
        timestamps = _parse_with_strptime(distinct, date_format, century_start)
        is_unparsed = np.isnat(timestamps)
        if is_unparsed.any() and (date_format == ISO_FORMAT or "%H" in date_format):
            timestamps[is_unparsed] = _parse_hour_24(distinct[is_unparsed], date_format, century_start)
    return pa.array(timestamps, TIMESTAMP_TYPE, from_pandas=True).take(encoded.indices)


def _parse_with_strptime(texts: pd.Series[Any], date_format: str, century_start: int) -> Array:
    """Return `texts` as datetime64[us], with NaT where they do not match `date_format`."""
    try:
        # pandas parses "now" and "today" under any format.
        parsed = pd.to_datetime(
            texts.where(~texts.isin(["now", "today"])), format=date_format, errors="coerce", utc=True
        )
    except (ValueError, re.error) as error:
        raise UsageError(
            f"{format_option('date_format')} must be a valid strptime format; got {date_format!r}: {error}."
        ) from error
    timestamps: Array = parsed.dt.tz_localize(None).to_numpy("M8[us]", copy=True)
    if century_start and "%y" in date_format:
        months = timestamps.astype("M8[M]")
        years = parsed.dt.year.fillna(century_start).to_numpy(int)
        year_shifts = century_start + (years - century_start) % 100 - years
        timestamps = timestamps - months + (months + 12 * year_shifts)
    return timestamps


def _parse_hour_24(texts: pd.Series[Any], date_format: str, century_start: int) -> Array:
    """Return the `texts` whose time is exactly 24:00 as midnight of the next day, and NaT for the others."""
    if date_format == ISO_FORMAT:
        texts = texts.str.replace(_HOUR_24_PATTERN, "00:00", regex=True)
    else:
        date_format = date_format.replace("%H", "24").replace("%M", "00").replace("%S", "00")
    return _parse_with_strptime(texts, date_format, century_start) + np.timedelta64(1, "D")


def contains_date_strings(cells: Any) -> bool:
    """Return whether any of the first non-null cells of an Arrow array is a string in a date format."""
    sample = cells.drop_null()[:_DATE_CHECK_CELL_COUNT].to_pylist()
    return any(isinstance(cell, str) and find_date_formats(cell.strip()) for cell in sample)


def are_times_of_day(cells: Any) -> bool:
    """Return whether the first non-null Arrow strings are all times of day, such as `18:30` or `18.30.00`."""
    sample = pc.utf8_trim_whitespace(cells.drop_null()[:_TIME_CHECK_CELL_COUNT]).to_pylist()
    return any(sample) and all(
        re.match(_TIME_OF_DAY_PATTERN, cell) and re.search(r":|\..*\.", cell) for cell in sample if cell
    )


def parse_hours_of_day(texts: pd.Series[Any]) -> pd.Series[Any]:
    """Parse times such as `6:30 PM` into fractional hours since midnight. Other strings become NaN."""
    fields = texts.str.strip().str.extract(_TIME_OF_DAY_PATTERN)
    hours = fields[0].astype(float)
    meridiem = fields[3].str.lower()
    hours = hours.where(meridiem.isna(), hours % 12 + 12 * (meridiem == "p"))
    return hours + fields[1].astype(float).fillna(0) / 60 + fields[2].astype(float).fillna(0) / 3600
