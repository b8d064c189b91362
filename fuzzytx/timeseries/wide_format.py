"""Conversion of a wide table, which has one column per time as spreadsheets do, to long format."""

import re
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io import frames, names
from fuzzytx.io.parsing import dates
from fuzzytx.messages import format_list, format_option
from fuzzytx.timeseries.series_keys import encode_folded_keys, has_spelling_variants
from fuzzytx.timeseries.time_columns import are_dotted_months

# With fewer, a long table that happens to have a column named like a year would count as wide.
_MIN_TIME_COLUMNS = 3
_MONTH_ABBREVIATIONS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_YEAR_PATTERN = re.compile(r"(?:FY|YR|[XY])? ?((?:1[89]|2[01])\d\d)(?: \[YR\d{4}\])?")
_DOTTED_PATTERN = re.compile(r"X?(\d{4}\.\d+)")
_MONTH_PATTERN = re.compile(
    rf"(?i)(?:{'|'.join(_MONTH_ABBREVIATIONS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
)
_FOOTNOTE_PATTERN = re.compile(r"(?i)\s*(?:\*+|\([a-z.]{1,12}\))$|[ _]+act(?:uals?)?$|(?<=\d{4}) ?[pefar]$")
_SUMMARY_PATTERN = re.compile(r"(?i)\b(?:totals?|sum|summe|gesamt|ytd|average|avg|mean)\b")


def reject_wide_table(column_names: Sequence[str], target: str) -> None:
    """Raise FuzzytxError if the table is wide and `target` is one of its time columns, or no column at all."""
    time_by_column = _find_time_headers(column_names)
    if time_by_column and names.find_column(target, column_names) in (*time_by_column, None):
        raise FuzzytxError(
            f"the table is wide: its column names are times ({format_list(time_by_column, 3)}).",
            f"pass {format_option('wide', True)} to read each row as a series; "
            f"{format_option('by')} names the key columns.",
        )


def melt_wide_table(table: pd.DataFrame, target: str, by: Sequence[str]) -> tuple[pd.DataFrame, str, list[str]]:
    """Convert a wide table to one row per series and time.

    The column names are either times, or month names beside a `year` column.

    Args:
        table: The wide table.
        target: The name of the new value column.
        by: The key columns. If empty, they are the fewest leading non-time columns that make the rows unique.

    Returns:
        The long table, the name of its time column, and its key columns.
    """
    time_headers = _find_time_headers(list(table.columns))
    time_by_column = _drop_subtotal_columns(time_headers)
    if not time_by_column:
        return _melt_year_by_month_table(table, target, by)
    key_columns = list(by)
    candidates = [name for name in table.columns if name not in time_headers and _is_key_candidate(table[name])]
    while not by and candidates and (table.duplicated(key_columns).any() if key_columns else len(table) > 1):
        key_columns.append(candidates.pop(0))
    if incomplete_keys := [key for key in key_columns if table[key][table.duplicated(key_columns)].isna().any()]:
        raise FuzzytxError(
            f"key column {incomplete_keys[0]!r} is empty in rows that no other column distinguishes.",
            "fill it in on every row.",
        )
    long_table, time_column = _melt_columns(table, target, key_columns, time_by_column)
    if any(has_spelling_variants(table[key]) for key in key_columns):
        # A respelled key has two rows, each blank where the other has values. A blank cell is no overlap.
        has_variant = pd.Series(encode_folded_keys(table[key_columns])).duplicated(keep=False).to_numpy()
        is_padding = has_variant.repeat(len(time_by_column)) & long_table[target].isna()
        long_table = long_table[~is_padding].reset_index(drop=True)
    return long_table, time_column, key_columns


def _find_time_headers(column_names: Sequence[str]) -> dict[str, str]:
    """Map each column that is named for a time to that time as text. The result is empty if there are too few."""
    time_by_column = {
        name: time for name in column_names if (time := _parse_time_header(_FOOTNOTE_PATTERN.sub("", name)))
    }
    dotted_months = _find_dotted_months(column_names)
    time_by_column = {
        name: time for name in column_names if (time := dotted_months.get(name, time_by_column.get(name)))
    }
    return time_by_column if len(time_by_column) >= _MIN_TIME_COLUMNS else {}


def _find_dotted_months(column_names: Sequence[str]) -> dict[str, str]:
    """Map names such as 1948.01 to ISO months, unless a similar name is no month, as the decimal year 1948.25 is not.

    A workbook stores October as the number 1948.1. By itself, that name is how pandas spells a repeated 1948.
    """
    value_by_column = {name: float(match[1]) for name in column_names if (match := _DOTTED_PATTERN.fullmatch(name))}
    values = np.array(list(value_by_column.values()))
    if all(name.endswith(".1") for name in value_by_column) or not are_dotted_months(values):
        return {}
    return {name: f"{value:.2f}".replace(".", "-") for name, value in value_by_column.items()}


def _parse_time_header(header: str) -> str | None:
    """Normalize a header such as FY24, 2024-W05, 2024M01 or June 2024 to parseable text; None if it is no time."""
    expanded_header = re.sub(
        r"^FY ?(\d\d)$",
        lambda match: str(dates.expand_two_digit_year(int(match[1]), dates.DEFAULT_CENTURY_START)),
        header,
    )
    if year_match := _YEAR_PATTERN.fullmatch(expanded_header):
        return year_match[1]
    if re.fullmatch(r"\d{4}-?W\d\d", header):
        return header
    header = re.sub(r"^((?:19|20)\d\d)(0[1-9]|1[0-2])$", r"\1-\2", header)
    # One table may mix abbreviated and full month names, such as Jan and June.
    header = re.sub(r"^([A-Za-z]{3})[a-z]+(?=[ -]\d{2,4}$)", r"\1", header)
    return header if dates.find_date_formats(header) else None


def _drop_subtotal_columns(time_by_column: dict[str, str]) -> dict[str, str]:
    """Drop the year and quarter columns among columns of a shorter step, since they are subtotals."""
    # 2 for a year, 1 for a quarter, and 0 for anything shorter.
    duration_ranks = {name: 2 if len(time) == 4 else int("q" in time.lower()) for name, time in time_by_column.items()}
    modal_rank = statistics.mode(duration_ranks.values()) if time_by_column else 0
    if subtotal_columns := [name for name in time_by_column if duration_ranks[name] > modal_rank]:
        log_warning(f"left out, as longer than the steps of the other columns: {format_list(subtotal_columns)}.")
    return {name: time for name, time in time_by_column.items() if name not in subtotal_columns}


def _is_key_candidate(column: pd.Series[Any]) -> bool:
    """Return whether `column` varies and is neither a numeric summary, such as a total, nor fractional."""
    is_numeric = pd.api.types.is_any_real_numeric_dtype(column)
    return column.nunique() > 1 and not (
        is_numeric and (_SUMMARY_PATTERN.search(str(column.name)) or (column % 1).any())
    )


def _melt_year_by_month_table(
    table: pd.DataFrame, target: str, by: Sequence[str]
) -> tuple[pd.DataFrame, str, list[str]]:
    """Melt a table with one row per year and one column per month. The keys default to its non-numeric columns."""
    year_column = names.find_column("year", list(table.columns))
    month_by_column = {
        name: f"{_MONTH_ABBREVIATIONS.index(name[:3].lower()) + 1:02}"
        for name in table.columns
        if _MONTH_PATTERN.fullmatch(name)
    }
    if len(month_by_column) < _MIN_TIME_COLUMNS or year_column is None:
        wide_option = format_option("wide", True)
        hint = (
            "add the year to each month name, as in Jan 2024, or add a column `year`."
            if month_by_column
            else f"if they are in the first row, pass {format_option('header_row', 1)}; "
            f"if the table has one row per value, omit {wide_option}."
        )
        raise FuzzytxError(f"{wide_option} requires columns named for times, such as 2024 or 2024-01.", hint)
    key_columns = list(by) or [
        name
        for name in table.columns
        if name not in (*month_by_column, year_column) and not pd.api.types.is_numeric_dtype(table[name])
    ]
    long_table, time_column = _melt_columns(table, target, key_columns, month_by_column)
    years = pd.to_numeric(table[year_column], errors="coerce").astype("Int64").astype("string")
    year_months = years.repeat(len(month_by_column)).reset_index(drop=True) + "-" + long_table[time_column]
    return long_table.assign(**{time_column: year_months}), time_column, key_columns


def _melt_columns(
    table: pd.DataFrame, target: str, key_columns: list[str], time_by_column: dict[str, str]
) -> tuple[pd.DataFrame, str]:
    """Return a table with one row per cell of the columns in `time_by_column`, and the name of its time column."""
    if target in key_columns:
        raise FuzzytxError(
            f"with {format_option('wide', True)}, {format_option('target')} names the new value column; "
            f"got {target!r}, which is a key column.",
            "choose another name.",
        )
    (time_column,) = names.prefix_conflicting_names(["time"], [*key_columns, target])
    values = frames.parse_columns(table[list(time_by_column)], dict.fromkeys(time_by_column, "number"))
    long_table = table[key_columns].iloc[np.repeat(np.arange(len(table)), len(time_by_column))].reset_index(drop=True)
    long_table[time_column] = np.tile(list(time_by_column.values()), len(table))
    long_table[target] = values.to_numpy(float, na_value=np.nan).ravel()
    return long_table, time_column
