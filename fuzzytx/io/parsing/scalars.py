"""Conversion of single values to JSON types, and their formatting for reports."""

import datetime
import math
from typing import Any

import numpy as np
import pandas as pd

# Larger numbers use scientific notation, because float64 has only about 15 significant digits.
_MAX_FIXED_POINT = 1e15
# A column within this range probably holds years. If it does not, its numbers only lose their separators.
_MIN_YEAR, _MAX_YEAR = 1800, 2200


def to_json_value(value: Any) -> Any:
    """Convert `value` recursively to strict JSON types. NaN and infinities become None, and dates ISO 8601 strings."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [to_json_value(item) for item in value]
    if pd.isna(value) or (isinstance(value, float) and math.isinf(value)):
        return None
    if isinstance(value, datetime.date):
        return value.isoformat().removesuffix("T00:00:00")
    return value if isinstance(value, str | int | float) else str(value)


def format_number(value: Any, digits: int = 4) -> str:
    """Format a node or a bound: a float to at least `digits` significant digits, and a time to the minute."""
    if pd.isna(value):
        return "missing"
    if isinstance(value, np.datetime64):
        return str(to_json_value(pd.Timestamp(value).floor("min"))).replace("T", " ").removesuffix(":00")
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if 10**digits - 0.5 <= abs(value) < _MAX_FIXED_POINT else f"{value:.{digits}g}"


def format_grouped_number(value: float, digits: int = 3, *, is_year: bool = False) -> str:
    """Format a number for a reader: as `format_number`, but with thousands separators unless it `is_year`."""
    if 10**3 - 0.5 * 10 ** (3 - digits) <= abs(value) < _MAX_FIXED_POINT:
        return f"{value:.0f}" if is_year else f"{value:,.0f}"
    return format_number(value, digits)


def is_year_range(low: float, high: float) -> bool:
    """Return whether a column whose values run from `low` to `high` is formatted as years."""
    return bool(low >= _MIN_YEAR and high <= _MAX_YEAR)
