"""Encoding of the target column as numbers or class indices, and its validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx import limits
from fuzzytx.core.arrays import Array
from fuzzytx.data.target import Target
from fuzzytx.events import log_warning, suppress_warnings
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.io.frames import parse_columns
from fuzzytx.io.parsing.arrow_types import to_arrow_array
from fuzzytx.io.parsing.numbers import are_digit_strings
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.messages import format_count, format_list, format_option
from fuzzytx.preprocessing.categories import (
    Label,
    encode_categories,
    encode_class_labels,
    find_affirmative_label,
    normalize_case,
    to_category_key,
)
from fuzzytx.preprocessing.encoding import get_column_type
from fuzzytx.timeseries.time_columns import decode_categorical

# With fewer rows, there is too little to both fit and validate a model.
MIN_TARGET_ROWS = 5
# Relative differences up to these are rounding error. Larger tolerances would take real variation for a constant.
_FLOAT64_TOLERANCE = 1e-14
_FLOAT32_TOLERANCE = 4 * np.finfo(np.float32).eps
# Up to this many distinct numbers are always accepted as classes, such as ratings in half points.
_MAX_UNCHECKED_CLASS_COUNT = 20
# Beyond that, integers with fewer rows per value are a measurement. Lower would accept such a target as classes.
_MIN_MEAN_CLASS_SIZE = 3
# Row numbers listed in a warning. More would lengthen it without helping to find the cause.
_MAX_LISTED_ROWS = 5


def report_missing_targets(missing_count: int, name: str) -> dict[str, Any]:
    """Warn of the `missing_count` rows without a target, if any, and return the summary entry for them."""
    if missing_count:
        log_warning(f"{format_count(missing_count, 'row')} with no value for {name!r} left out.")
    return {"rows_without_target": missing_count}


def check_target_row_count(row_count: int, name: str) -> None:
    """Raise `FuzzytxError` if fewer than `MIN_TARGET_ROWS` rows have a value for the target `name`."""
    if row_count < MIN_TARGET_ROWS:
        raise FuzzytxError(f"too few rows: at least {MIN_TARGET_ROWS} must have a value for {name!r}; got {row_count}.")


def is_constant(values: Array) -> bool:
    """Return whether `values` differ only by rounding error, as 0.3 and 0.1 + 0.2 do. Integers are compared exactly."""
    low, high = float(values.min()), float(values.max())
    tolerance = _FLOAT32_TOLERANCE if values.dtype == np.float32 else _FLOAT64_TOLERANCE
    # Halving first avoids overflow.
    return low == high or bool(high / 2 - low / 2 <= tolerance * max(high, -low) and (low % 1 or high % 1))


def check_target_varies(values: Array, name: str) -> None:
    """Raise `FuzzytxError` if the target `name` is constant."""
    if is_constant(values):
        raise FuzzytxError(f"the target {name!r} is constant: it is {format_number(values[0])} in every row.")


def warn_infinite_values(values: Array, name: str) -> None:
    """Warn of the rows in which the column `name` is infinite, if any."""
    row_indices = np.flatnonzero(np.isinf(values))
    if not len(row_indices):
        return
    row_numbers = list(row_indices[:_MAX_LISTED_ROWS] + 1)
    if len(row_indices) > _MAX_LISTED_ROWS:
        row_numbers.append("...")
    log_warning(
        f"column {name!r}: {format_count(len(row_indices), 'infinite value')} counted as missing, "
        f"on row {format_list(row_numbers)}."
    )


def parse_as_numbers(column: pd.Series[Any]) -> pd.Series[Any]:
    """Parse `column`, treating digits stored as categories or codes as numbers. The result may be non-numeric."""
    if get_column_type(column) == "number":
        return column
    name = str(column.name)
    decoded = decode_categorical(column)
    parsed = parse_columns(decoded.to_frame())[name]
    if get_column_type(parsed) == "text" and are_digit_strings(to_arrow_array(parsed)):
        return parse_columns(decoded.to_frame(), {name: "number"})[name]
    return parsed


def encode_target(column: pd.Series[Any], target_type: str) -> tuple[Array, tuple[Label, ...]]:
    """Encode `column` as a regression or a classification target.

    Args:
        column: The target column.
        target_type: "number", "class", or "either", for which text or exactly two distinct numbers are classes.

    Returns:
        Floats (NaN if missing) and no labels, or class indices (-1 if missing) and their labels.
    """
    if target_type == "number":
        return _encode_numeric_target(column), ()
    if target_type == "either" and not _has_digit_labels(column):
        parsed = parse_columns(column.to_frame())[str(column.name)]
        if get_column_type(parsed) == "number" and parsed.nunique() != 2:
            return parsed.to_numpy(float, na_value=np.nan), ()
    return _encode_class_target(column)


def _has_digit_labels(column: pd.Series[Any]) -> bool:
    """Return whether `column` stores digits as text, which are class labels just as they are categories in an input."""
    return (
        get_column_type(column) == "text"
        and column.nunique() <= limits.CLASSES.maximum
        and are_digit_strings(to_arrow_array(decode_categorical(column)))
    )


def _encode_numeric_target(column: pd.Series[Any]) -> Array:
    parsed = parse_as_numbers(column)
    if get_column_type(parsed) == "number":
        return parsed.to_numpy(float, na_value=np.nan)
    if pd.api.types.is_bool_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    with suppress_warnings():
        # This raises an error that names the units, if they are mixed.
        parse_columns(decode_categorical(column).to_frame(), {str(column.name): "number"})
    received = f"values such as {column.dropna().iloc[0]!s:.40}" if column.count() else "no values"
    raise FuzzytxError(
        f"the target {str(column.name)!r} must be numeric; got {received}.",
        f"use `classify` for labels, or order them with {format_option('ordinal')}.",
    )


def _encode_class_target(column: pd.Series[Any]) -> tuple[Array, tuple[Label, ...]]:
    name = str(column.name)
    distinct_count = column.nunique()
    if get_column_type(column) == "number":
        has_fractions = np.isfinite(column.abs().max()) and (column.dropna().to_numpy(float) % 1 != 0).any()
        max_class_count = min(len(column) / _MIN_MEAN_CLASS_SIZE, limits.CLASSES.maximum)
        if distinct_count > _MAX_UNCHECKED_CLASS_COUNT and (has_fractions or distinct_count > max_class_count):
            raise FuzzytxError(
                f"the target {name!r} is continuous: it has {distinct_count:,} distinct numbers.", "use `dependency`."
            )
        column = column.replace([np.inf, -np.inf], np.nan)
    limits.CLASSES.check(distinct_count, f"the target {name!r} has ")
    class_indices, labels = encode_class_labels(column)
    if len(labels) < 2:
        received = f"only one class, {labels[0]!r}" if labels else "no values"
        raise FuzzytxError(f"the target {name!r} must have at least two classes; got {received}.")
    return class_indices, labels


def resolve_positive_class(positive: Label | None, labels: Sequence[Label], target: Target) -> int | None:
    """Return the index of `positive` in two `labels`, or None for any other target.

    The default is yes, true or 1 if the labels are such a pair, and otherwise the minority class.
    """
    if len(labels) != 2:
        if positive is not None:
            received = f"{len(labels)} classes" if labels else "a numeric target"
            raise UsageError(f"{format_option('positive')} requires two classes; got {received}.")
        return None
    if positive is None:
        if (affirmative_index := find_affirmative_label(labels)) is not None:
            return affirmative_index
        return int(2 * target.values.sum() <= len(target.values))
    keys = [normalize_case(to_category_key(label)) for label in labels]
    index = encode_categories(pd.Series([positive]), keys, ignore_case=True)[0]
    if np.isnan(index) or index >= len(labels):
        raise UsageError(f"{format_option('positive')} must be {labels[0]!r} or {labels[1]!r}; got {positive!r}.")
    return int(index)
