"""Values and tables as human-readable text, shared by the terminal, Markdown and HTML reports."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.io.parsing.scalars import format_grouped_number, is_year_range, to_json_value
from fuzzytx.messages import format_list
from fuzzytx.result.result import Result, TableLayout

# C0 and C1 controls, bidirectional overrides and isolates, and lone surrogates.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# The items shown of a list or a dict. The rest are only counted, so that the entry fits in a cell.
_MAX_LIST_ITEMS = 12
_SIGNIFICANT_DIGITS = 4  # Enough to compare two scores, without showing their noise.
# Fixed-point notation is used between these magnitudes. Outside them it would lose digits or show spurious ones.
_MIN_FIXED_POINT = 1e-3
_MAX_FIXED_POINT = 1e15
# A column's decimals suit its median, unless its maximum is over this multiple of that and would get too many digits.
_MAX_MAGNITUDE_RATIO = 100
# The cap on a column's decimals. A column whose values are all below `_SMALL_VALUE_LIMIT` needs more.
_MAX_DECIMALS = 3
_MAX_SMALL_VALUE_DECIMALS = 5
_SMALL_VALUE_LIMIT = 0.1
# The product's own counts, which are not years whatever their range.
_COUNT_COLUMNS = ("rows", "holdout_rows", "missing", "distinct", "baskets")


class FormattedTable(NamedTuple):
    """The displayed rows of a table as text. `truncation_note` is empty unless rows were omitted."""

    name: str
    header: list[str]
    is_numeric: list[bool]
    rows: list[list[str]]
    truncation_note: str
    layout: TableLayout

    def get_heading(self, column_index: int) -> str:
        """Return the displayed heading of a column."""
        name = self.header[column_index]
        return self.layout.display_names.get(name, name)


def escape_control_characters(text: str) -> str:
    """Replace control characters by their Python escapes, so that data cannot inject terminal escape sequences."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def format_value(value: Any, is_year: bool = False) -> str:
    """Format any value of a summary or a table. A missing value is the empty string, and a year has no separator."""
    value = to_json_value(value)
    if isinstance(value, dict):
        entries = (f"{escape_control_characters(key)} ({format_value(item)})" for key, item in value.items())
        return format_list(entries, _MAX_LIST_ITEMS)
    if isinstance(value, list):
        return format_list(map(format_value, value), _MAX_LIST_ITEMS)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and abs(value) >= _MAX_FIXED_POINT:
        return str(value)
    if isinstance(value, int | float):
        return format_grouped_number(float(value), _SIGNIFICANT_DIGITS, is_year=is_year)
    return "" if value is None else escape_control_characters(value)


def format_change(change: float) -> str:
    """Format a difference, with a plus sign if it is positive."""
    return f"{'+' if change > 0 else ''}{format_value(change)}"


def format_summary(result: Result) -> dict[str, str]:
    """Format the entries of `result.summary`, and omit the empty ones."""
    return {key: text for key, value in result.summary.items() if (text := format_value(value))}


def format_table(result: Result, name: str, max_row_count: int, *, omit_private: bool = False) -> FormattedTable:
    """Format up to `max_row_count` rows of `result.tables[name]`: the first, or the last if its layout says so.

    `omit_private` drops the layout's `private_columns`, for a report that may be handed on.
    """
    layout = result.get_layout(name)
    table = result.tables[name]
    if omit_private:
        table = table.drop(columns=list(layout.private_columns), errors="ignore")
    total_row_count = result.count_rows(name)
    visible = table.tail(max_row_count) if layout.show_tail else table.head(max_row_count)
    columns = [_format_column(column, str(column_name), layout) for column_name, column in visible.items()]
    truncation_note = ""
    if total_row_count > len(visible):
        truncation_note = (
            f"The {'last' if layout.show_tail else 'first'} {len(visible):,} of {total_row_count:,} rows; "
            "an output file has the whole main table, and a .json report has every table."
        )
    return FormattedTable(
        name=name,
        header=[escape_control_characters(str(column_name)) for column_name in visible.columns],
        is_numeric=[
            pd.api.types.is_any_real_numeric_dtype(dtype) or column_name in layout.mixed_unit_columns
            for column_name, dtype in visible.dtypes.items()
        ],
        rows=[list(row) for row in zip(*columns, strict=True)],
        truncation_note=truncation_note,
        layout=layout,
    )


def format_tables_and_summary(result: Result, max_row_count: int) -> list[FormattedTable]:
    """Format every table of `result`, followed by its summary as a table of names and values."""
    entries = [list(entry) for entry in format_summary(result).items()]
    summary = FormattedTable("summary", ["name", "value"], [False, False], entries, "", TableLayout())
    return [*(format_table(result, name, max_row_count, omit_private=True) for name in result.tables), summary]


def _format_column(column: pd.Series[Any], name: str, layout: TableLayout) -> list[str]:
    """Format a column. Its floats share one number of decimals, for about four significant digits, so they align."""
    if name in layout.percent_columns:
        return [f"{value:.1%}" if np.isfinite(value) else "" for value in column.to_numpy(float)]
    if name in layout.mixed_unit_columns or not pd.api.types.is_any_real_numeric_dtype(column):
        return list(map(format_value, column))
    values = column.to_numpy(float, na_value=np.nan)
    if column.count() and not np.nansum(values[np.isfinite(values)] % 1):
        is_year = name not in _COUNT_COLUMNS and is_year_range(np.nanmin(values), np.nanmax(values))
        return [format_value(value, is_year) for value in column]
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not len(magnitudes) or not _MIN_FIXED_POINT <= magnitudes.max() < _MAX_FIXED_POINT:
        return list(map(format_value, values))
    typical_magnitude = max(np.median(magnitudes), magnitudes.max() / _MAX_MAGNITUDE_RATIO)
    max_decimals = _MAX_DECIMALS if magnitudes.max() >= _SMALL_VALUE_LIMIT else _MAX_SMALL_VALUE_DECIMALS
    decimals = int(np.clip(3 - np.floor(np.log10(typical_magnitude)), 0, max_decimals))
    return [f"{value:,.{decimals}f}" if np.isfinite(value) else "" for value in values]
