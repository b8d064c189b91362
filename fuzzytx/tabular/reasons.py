"""Reason codes: each row's largest contributions as text, such as `Contract is Month-to-month (+0.44)`.

The strings are built with vectorized Arrow operations, because there can be several for each of millions of rows.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.preprocessing.categories import to_category_key
from fuzzytx.preprocessing.encoding import get_column_type

# Significant digits of an input value. More would show floating-point noise.
_VALUE_DIGITS = 6
# From this magnitude up, `_VALUE_DIGITS` would drop the cents of a monetary amount, so the digits are doubled.
_LARGE_VALUE = 1e4
# A contribution below this fraction of the row's largest one is rounding error.
_NEGLIGIBLE_FRACTION = 1e-6


def build_reason_codes(
    contributions: FloatArray, columns: Mapping[str, pd.Series[Any]], reason_count: int, phrases: Mapping[str, Any]
) -> list[Any]:
    """Format each row's largest contributions.

    Args:
        contributions: The contributions of `columns`, shape (column_count, row_count).
        columns: The input values by column name.
        reason_count: Maximum number of reasons per row.
        phrases: For some of the columns, an Arrow string per row that replaces "is" and the value.

    Returns:
        One Arrow string array per rank. An entry is null if the row has no further non-negligible contribution.
    """
    row_count = contributions.shape[1]
    row_indices = np.arange(row_count)
    magnitudes = np.ascontiguousarray(np.abs(contributions).T)
    min_magnitudes = _NEGLIGIBLE_FRACTION * magnitudes.max(axis=1)
    top_columns = np.empty((min(reason_count, len(contributions)), row_count), np.int16)
    for column_indices in top_columns:
        column_indices[:] = magnitudes.argmax(axis=1)
        magnitudes[row_indices, column_indices] = -1
    top_contributions = contributions[top_columns, row_indices]
    texts = _concatenate_strings(
        _format_inputs(top_columns, columns, phrases), _format_contributions(top_contributions.ravel())
    )
    texts = pc.if_else((np.abs(top_contributions) > min_magnitudes).ravel(), texts, None)
    return [texts.slice(rank * row_count, row_count) for rank in range(len(top_columns))]


def _concatenate_strings(*parts: Any) -> Any:
    """Concatenate Python strings and Arrow string arrays element-wise."""
    # Arrow takes the separator as the last argument.
    arguments = (pa.scalar(part, pa.large_string()) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*arguments)


def _format_inputs(top_columns: IntArray, columns: Mapping[str, pd.Series[Any]], phrases: Mapping[str, Any]) -> Any:
    """Return `<name> is <value>` for each entry of `top_columns`, shape (rank_count, row_count), as one flat array."""
    # Sort the entries by column, so that each column is formatted in one call.
    order = np.argsort(top_columns, axis=None, kind="stable")
    boundaries = np.cumsum(np.bincount(top_columns.ravel(), None, len(columns)))[:-1]
    rows_by_column = np.split(order % max(1, top_columns.shape[1]), boundaries)
    chunks = [
        _concatenate_strings(f"{name} ", phrases[name].take(row_indices))
        if name in phrases
        else _concatenate_strings(f"{name} is ", _format_values(column.array.take(row_indices)))
        for (name, column), row_indices in zip(columns.items(), rows_by_column, strict=True)
        if len(row_indices)
    ]
    inverse_order = np.empty_like(order)
    inverse_order[order] = np.arange(len(order))
    return pa.chunked_array(chunks, pa.large_string()).take(inverse_order)


def _format_values(column: Any) -> Any:
    """Convert a pandas array to Arrow strings, with "missing" for missing values."""
    column_type = get_column_type(column)
    if column_type == "number":
        values = column.to_numpy(float, na_value=np.nan)
        digits = np.where(np.abs(values) < _LARGE_VALUE, _VALUE_DIGITS, 2 * _VALUE_DIGITS)
        # Integers can be codes, so they keep all their digits.
        values = np.where(values == np.floor(values), values, _round_significant(values, digits))
        return pa.array(values, mask=~np.isfinite(values)).cast(pa.large_string()).fill_null("missing")
    codes, unique_values = pd.Series(column).factorize()
    if column_type == "date":
        texts = list(map(format_number, pd.DatetimeIndex(unique_values).tz_localize(None).to_numpy()))
    else:
        texts = [to_category_key(value) or "missing" for value in unique_values.tolist()]
    # The modulo maps the missing code, -1, to the last entry.
    return pa.array([*texts, "missing"], pa.large_string()).take(codes % (len(texts) + 1))


def _format_contributions(contributions: FloatArray) -> Any:
    """Format signed contributions in parentheses, with two significant digits below 1 and otherwise three."""
    rounded = _round_significant(contributions, np.where(np.abs(contributions) < 1, 2, 3))
    codes, unique_values = pd.factorize(rounded, use_na_sentinel=False)
    texts = [f" ({value:+,.0f})" if 100 <= abs(value) < 1e15 else f" ({value:+g})" for value in unique_values.tolist()]
    return pa.array(texts, pa.large_string()).take(codes)


def _round_significant(values: FloatArray, digits: IntArray | int) -> FloatArray:
    """Round to `digits` significant digits.

    Only non-negative powers of ten are used. They are exact, so the results have short decimal representations.
    """
    magnitudes = np.nan_to_num(np.abs(values), nan=1, posinf=1).clip(1e-290)
    decimals = digits - 1 - np.floor(np.log10(magnitudes))
    multiplier = 10 ** decimals.clip(0)
    divisor = 10 ** (-decimals).clip(0)
    return np.asarray(np.rint(values * multiplier / divisor) * divisor / multiplier)
