"""Multi-row headers: classification of the rows below the first, and joining of the rows into column names."""

import itertools
import re
from collections.abc import Sequence
from typing import Literal

from fuzzytx.io.formats.delimited.layout import Row, TextLayout, classify_cell

HeaderRole = Literal["names", "units", "index", "unused", "metadata"]
"""An `index` row names only the leading key columns; pandas and Eurostat write it below the other names.

An `unused` row contains names, but the user selected another row's. A `metadata` row has a label, such as Unit
or Observations, where the data rows have their date.
"""

_UNIT_REGEX = re.compile(
    r"(?i)[(\[].*[)\]]|.*(?:[%°²³µ$€£¥]|\w/\w|yyyy|hh:mm).*|#|units?|[kmc]?(?:g|m|l|s|w|wh|v|a|pa|hz|j)|hpa|m?bar|pp[mb]"
    r"|h|hrs?|min|sec|lbs?|oz|ft|in|mi|mph|pcs|pieces|count|eur|usd|gbp|chf|utc|deg\w* ?[cf]?|percent"
    r"|(?:second|minute|hour|day|week|month|year|dollar|euro|tonne|meter|metre)s"
    r"|int(?:eger)?\d*|float\d*|double|numeric|number|str(?:ing)?|text|date(?:time)?|bool(?:ean)?"
)
_TIME_NAME_REGEX = re.compile(r"(?i)(?:^|[ _/])(?:date|datetime|datum|time|timestamp|day|week|month|quarter|period)$")
# A word this short may be an unlisted unit or a status code. A higher limit would also match column names.
_MAX_ABBREVIATION_LENGTH = 4
# Integers in this range, at one of these steps, are year labels. A wider range would match more rows of data.
_MIN_YEAR, _MAX_YEAR = 1800, 2200
_YEAR_STEPS = {1, -1, 5, 10}
# A workbook stores October, 1948.10, as the number 1948.1.
_DOTTED_MONTH_REGEX = re.compile(r"(?:1[89]|2[01])\d\d\.(?:0[1-9]|1[0-2]?)")


def classify_header_row(layout: TextLayout, rows_above: Sequence[Row], row: Row) -> HeaderRole | None:
    """Return the role of `row`, which follows the header rows `rows_above`, or None if it could be data."""
    line = "".join(row)
    if not line.strip("-=+|: ") and "---" in line:
        return "units"
    if all(cell.startswith('{"ImportId"') for cell in row):  # Qualtrics writes this row below its questions.
        return "units"
    if _is_index_row(layout, rows_above, row):
        return "index"
    matching, mismatching = layout.split_by_type_match(row)
    if matching or not mismatching:
        return "names" if is_sequential_header(row) and not has_unique_names(rows_above[-1]) else None
    text_cells = layout.get_text_cells(row)
    distinct_count = len(set(mismatching))
    date_column_cells = [
        cell.strip() for column_type, cell in zip(layout.column_types, row, strict=False) if column_type == "date"
    ]
    has_date_column_name = any(cell in mismatching and not _UNIT_REGEX.fullmatch(cell) for cell in date_column_cells)
    can_be_abbreviations = distinct_count > 1 and not has_date_column_name
    unit_count = sum(
        bool(_UNIT_REGEX.fullmatch(cell)) or (len(cell) <= _MAX_ABBREVIATION_LENGTH and can_be_abbreviations)
        for cell in mismatching
    )
    if unit_count >= len(mismatching) / 2 and all(map(_UNIT_REGEX.fullmatch, text_cells)):
        return "units"
    # A data row can have status codes in numeric columns, such as DNF beside a runner's name.
    has_status_codes = bool(text_cells) and all(len(cell) <= _MAX_ABBREVIATION_LENGTH for cell in mismatching)
    is_unlike_data = (distinct_count > 2 and not has_status_codes) or (
        distinct_count > 1 and (has_date_column_name or not text_cells)
    )
    if is_unlike_data or (not has_unique_names(rows_above[-1]) and (len(mismatching) > 1 or not text_cells)):
        return "names"
    return None


def is_time_name_row(layout: TextLayout, row: Row) -> bool:
    """Return whether `row` names a first column of dates, as `Date` does, and has distinct names for the others."""
    names = [cell.strip() for cell in row[1:] if cell.strip()]
    return (
        layout.column_types[0] == "date"
        and bool(_TIME_NAME_REGEX.search(row[0].strip()))
        and has_unique_names(row)
        and all(classify_cell(name) == "text" for name in names)
        and sum(bool(_UNIT_REGEX.fullmatch(name)) for name in names) < len(names) / 2
    )


def get_leading_cells(row: Row) -> Row:
    """Return the stripped cells of `row` up to the first blank one."""
    return list(itertools.takewhile(bool, map(str.strip, row)))


def _is_index_row(layout: TextLayout, rows_above: Sequence[Row], row: Row) -> bool:
    """Return whether `row` has only the names of leading key columns, which `rows_above` leave unnamed."""
    keys = get_leading_cells(row)
    if {*map(classify_cell, keys)} != {"text"} or len(row) == len(keys) or any(map(classify_cell, row[len(keys) :])):
        return False
    are_other_keys_named = any(cell.strip() for upper_row in rows_above for cell in upper_row[1 : len(keys)])
    if are_other_keys_named and all(upper_row[0] for upper_row in rows_above):
        return False
    is_first_column_unnamed = not any(upper_row[0].strip() for upper_row in rows_above)
    is_below_multi_index = len(rows_above) > 1 and (is_first_column_unnamed or layout.column_types[0] != "text")
    return is_below_multi_index or keys[0].endswith(("(Labels)", "(Codes)"))


def has_unique_names(row: Row) -> bool:
    """Return whether `row` gives every column a distinct name. The first may have none, as an index does."""
    names = [cell.strip() for cell in row[1:]]
    while names and not names[-1]:
        names.pop()
    is_complete = len(names) + 1 == len(row) or not row[-1]
    return is_complete and bool(names) and all(names) and len(set(names)) == len(names)


def is_sequential_header(row: Row) -> bool:
    """Return whether `row` has names such as 0, 1, 2; 2019, 2020; or 2019.01, 2019.02. Years may repeat in groups."""
    months = [12 * int(cell[:4]) + int(cell[5:].ljust(2, "0")) for cell in row if _DOTTED_MONTH_REGEX.fullmatch(cell)]
    if len(months) > max(2, len(row) // 2):
        return {following - previous for previous, following in itertools.pairwise(months)} in ({1}, {-1})
    integers = [int(cell) for cell in row if re.fullmatch(r" ?[0-9]{1,4}", cell)]
    if len(integers) < max(2, len(row) // 2) or len(integers) < sum(classify_cell(cell) == "number" for cell in row):
        return False
    cycle = list(dict.fromkeys(integers))
    steps = {following - previous for previous, following in itertools.pairwise(cycle)}
    are_years = min(integers) >= _MIN_YEAR and max(integers) <= _MAX_YEAR and len(steps) == 1 and steps <= _YEAR_STEPS
    if are_years and integers == cycle * (len(integers) // len(cycle)):
        return True
    return integers == list(range(len(row))) and len(row) > 2


def join_header_rows(rows: Sequence[Row]) -> list[str]:
    """Join each column's header cells into a name. A group name is forward-filled into the blank cells on its right."""
    columns = [[" ".join(cell.split()) for cell in column] for column in itertools.zip_longest(*rows, fillvalue="")]
    for left_column, column in itertools.pairwise(columns):
        for level in range(len(rows) - 1):
            if column[level] or not any(column):
                break
            column[level] = left_column[level] if left_column is not columns[0] or not left_column[-1] else ""
    # A lower level that is the same for all columns, such as the file's only ticker, distinguishes none of them.
    levels = [
        level
        for level in range(len(rows))
        if level == 0 or len({column[level] for column in columns[1:] if any(column)}) > 1
    ]
    return [
        " ".join(dict.fromkeys(column[level] for level in levels if column[level])) or column[-1] or column[0]
        for column in columns
    ]
