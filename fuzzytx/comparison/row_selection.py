"""Selection of the two groups of rows, by values, ranges or calendar periods of one column."""

import calendar
import math
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import BoolArray
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.io.names import to_natural_sort_key
from fuzzytx.messages import format_list, format_option, suggest_choice
from fuzzytx.preprocessing.categories import encode_categories, list_categories, to_category_key
from fuzzytx.preprocessing.encoding import get_column_type

_RANGE_SEPARATOR = ".."
# ISO order only, because pandas would read 03/04/2024 month first.
_PERIOD_PATTERN = re.compile(r"\d{4}(?:-?[Qq][1-4]|-\d\d?(?:-\d\d?(?:[ T]\d\d(?::\d\d){0,2})?)?)?")
# Of two labels, one that starts with such a word is the baseline, although it may sort second.
_BASELINE_WORDS = frozenset(
    ("before", "pre", "baseline", "base", "control", "old", "previous", "prior", "last", "budget", "plan", "reference")
)
_MONTH_NUMBERS = {
    name.lower(): number
    for month in calendar.Month
    for name, number in [(month.name, month.value), (month.name[:3], month.value)]
}


class RowGroup(NamedTuple):
    """One side of a comparison: its name in reports, and a mask of its rows."""

    label: str
    row_mask: BoolArray


def select_groups(column: pd.Series[Any], baseline: object, current: object) -> tuple[RowGroup, RowGroup]:
    """Return the baseline and the current group of a parsed `column`.

    If one of `baseline` and `current` is None, it is every other row that has a value. If both are, the column must
    have exactly two values.
    """
    if not column.count():
        raise FuzzytxError(f"column {column.name!r} is empty, so it cannot be {format_option('by')}.")
    if baseline is None and current is None:
        baseline = _find_default_baseline(column)
        first = RowGroup(to_category_key(baseline), _match_value(column, baseline))
        return first, _select_other_rows(column, first)
    if baseline is None:
        second = _select_group(column, current, "current")
        return _select_other_rows(column, second), second
    first = _select_group(column, baseline, "baseline")
    second = _select_other_rows(column, first) if current is None else _select_group(column, current, "current")
    if shared_count := int((first.row_mask & second.row_mask).sum()):
        raise UsageError(
            f"{format_option('baseline', first.label)} and {format_option('current', second.label)} must not overlap; "
            f"{shared_count:,} rows are in both."
        )
    return first, second


def _list_values(column: pd.Series[Any]) -> list[Any]:
    """Return the distinct values, earliest first."""
    if get_column_type(column) != "text" or (isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered):
        return column.dropna().drop_duplicates().sort_values().tolist()

    def rank_label(label: str) -> tuple[bool, int, list[object]]:
        first_word = re.split(r"[\W_]", label.lower())[0]
        return first_word not in _BASELINE_WORDS, _MONTH_NUMBERS.get(label.lower(), 0), to_natural_sort_key(label)

    return sorted(list_categories(column), key=rank_label)


def _find_default_baseline(column: pd.Series[Any]) -> Any:
    values = _list_values(column)
    if len(values) != 2:
        raise UsageError(
            f"column {column.name!r} must have exactly 2 values unless the groups are named; got {len(values):,}.",
            f"pass {format_option('baseline', ...)} and {format_option('current', ...)}; {_describe_values(column)}",
        )
    return values[0]


def _describe_values(column: pd.Series[Any]) -> str:
    column_type = get_column_type(column)
    if column_type == "text":
        return f"its values are {format_list(_list_values(column))}."
    example = f"a period such as {column.max().strftime('%Y-%m')}" if column_type == "date" else "a value"
    low, high = (to_category_key(value) for value in (column.min(), column.max()))
    return f"it runs from {low} to {high}, and a group is {example} or FROM{_RANGE_SEPARATOR}TO."


def _select_other_rows(column: pd.Series[Any], group: RowGroup) -> RowGroup:
    row_mask = column.notna().to_numpy() & ~group.row_mask
    if get_column_type(column) == "text":
        # A blank is missing too.
        row_mask &= ~np.isnan(encode_categories(column, ()))
    values = _list_values(column[row_mask])
    return RowGroup(to_category_key(values[0]) if len(values) == 1 else f"not {group.label}", row_mask)


def _match_value(column: pd.Series[Any], value: object) -> BoolArray:
    if get_column_type(column) != "text":
        return np.asarray((column == value).to_numpy(bool, na_value=False))
    categories = list_categories(column)
    return np.asarray(encode_categories(column, categories) == encode_categories(pd.Series([value]), categories)[0])


def _select_group(column: pd.Series[Any], value: object, option_name: str) -> RowGroup:
    label = to_category_key(value)
    is_text = get_column_type(column) == "text"
    row_mask = _match_value(column, value) if is_text else _match_range(column, label, option_name)
    if not row_mask.any():
        raise FuzzytxError(
            f"{format_option(option_name, label)} matches no row of column {column.name!r}.",
            suggest_choice(label, list_categories(column)) if is_text else _describe_values(column),
        )
    return RowGroup(label, row_mask)


def _match_range(column: pd.Series[Any], text: str, option_name: str) -> BoolArray:
    """Mark the rows within `text`: one number or period, or an inclusive range of them, whose ends may be open."""
    start, separator, end = (part.strip() for part in text.partition(_RANGE_SEPARATOR))
    end = end if separator else start
    is_date = get_column_type(column) == "date"
    # A period is one of wall-clock times.
    values = column.dt.tz_localize(None) if is_date else column
    row_mask = values.notna()
    try:
        if start:
            row_mask &= values >= (_parse_period(start).start_time if is_date else _parse_number(start))
        if end:
            row_mask &= values <= (_parse_period(end).end_time if is_date else _parse_number(end))
    except ValueError:
        expected = "a period such as 2024, 2024Q1, 2024-03 or 2024-03-15" if is_date else "a number"
        raise UsageError(
            f"{format_option(option_name)} must be {expected}, or FROM{_RANGE_SEPARATOR}TO; got {text!r}.",
            f"column {column.name!r} holds {get_column_type(column)}s; {_describe_values(column)}",
        ) from None
    return np.asarray(row_mask.to_numpy(bool, na_value=False))


def _parse_period(text: str) -> pd.Period:
    if not _PERIOD_PATTERN.fullmatch(text):
        raise ValueError(text)
    return pd.Period(text)


def _parse_number(text: str) -> float:
    number = float({"true": "1", "false": "0"}.get(text, text))
    if math.isnan(number):
        raise ValueError(text)
    return number
