"""Conversion from pandas to Arrow, and normalization of Arrow's types to the few that the parser handles."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# Every integer of this many decimal digits fits in int64.
_INT64_DIGITS = 18
# Every integer of this many decimal digits is exact in float64, with a margin for the error of Arrow's cast.
_FLOAT64_DIGITS = 14


def is_string_type(arrow_type: Any) -> bool:
    """Return whether `arrow_type` is one of Arrow's string types."""
    return bool(
        pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type) or pa.types.is_string_view(arrow_type)
    )


def combine_chunks(cells: Any) -> Any:
    """Return an Arrow column as one contiguous array. A single chunk is not copied."""
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def get_string_buffers(cells: Any) -> tuple[Any, Any]:
    """Return the uint8 data and the offsets of a `pa.string()` array: cell i is `data[offsets[i] : offsets[i + 1]]`."""
    _, offset_buffer, data_buffer = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    return np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def normalize_array(cells: Any) -> Any:
    """Return an Arrow column as a contiguous array of integers, float64, timestamps, booleans or strings.

    Dictionaries are decoded, durations become seconds, and integer decimals too wide for int64 become strings, as do
    all other types.
    """
    cells = combine_chunks(cells)
    arrow_type = cells.type
    if pa.types.is_dictionary(arrow_type):
        return normalize_array(cells.dictionary_decode())
    if pa.types.is_decimal(arrow_type) and not arrow_type.scale:
        return cells.cast(pa.int64() if arrow_type.precision <= _INT64_DIGITS else pa.string())
    if pa.types.is_decimal(arrow_type):
        return _cast_decimals(cells)
    if pa.types.is_floating(arrow_type) or pa.types.is_null(arrow_type):
        return cells.cast(pa.float64())
    if pa.types.is_date(arrow_type):
        return cells.cast(pa.timestamp("us"))
    if pa.types.is_integer(arrow_type) or pa.types.is_timestamp(arrow_type) or pa.types.is_boolean(arrow_type):
        return cells
    if pa.types.is_duration(arrow_type):
        return pa.array(cells.to_pandas().dt.total_seconds())
    if is_string_type(arrow_type):
        return cells.cast(pa.string())
    values = (cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell for cell in cells.to_pylist())
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _cast_decimals(cells: Any) -> Any:
    """Return the float64 nearest to each decimal, as if its text were parsed. Arrow's cast can miss that by an ulp."""
    values = cells.cast(pa.float64())
    scale = cells.type.scale
    max_magnitude = pc.max(pc.abs(values)).as_py() or 0
    if not (0 < scale <= _FLOAT64_DIGITS and max_magnitude < 10 ** (_FLOAT64_DIGITS - scale)):
        return cells.cast(pa.string()).cast(pa.float64())
    # Both operands are exact, so the quotient is correctly rounded.
    divisor = 10.0**scale
    return pc.divide(pc.floor(pc.add(pc.multiply(values, divisor), 0.5)), divisor)


def mask_narrow_floats(cells: Any, sentinels: Any) -> Any:
    """Set the float16 or float32 `cells` that equal one of the float64 `sentinels`, in their own precision, to null.

    After `normalize_array` they would not match, because the float32 nearest to -99.99 is -99.98999786.
    """
    if not len(sentinels) or cells.type not in (pa.float16(), pa.float32()):
        return cells
    rounded = sentinels.cast(cells.type, safe=False).cast(pa.float64())
    # A sentinel that underflows must not match 0.
    rounded = rounded.filter(pc.not_equal(rounded, 0))
    values = cells.cast(pa.float64())
    return pc.if_else(pc.is_in(values, rounded), None, values)


def to_arrow_array(column: pd.Series[Any]) -> Any:
    """Convert a pandas column to an Arrow array. Periods become their start times, and mixed objects strings."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.CategoricalDtype) and not pd.api.types.is_string_dtype(column.cat.categories):
        column = column.astype(column.cat.categories.dtype if column.notna().all() else object)
        return to_arrow_array(column)
    try:
        return combine_chunks(pa.array(column, from_pandas=True))
    except pa.ArrowException, OverflowError:
        return pa.array(column.map(str).where(column.notna()), from_pandas=True)


def to_arrow_table(frame: Any) -> Any:
    """Convert a DataFrame to an Arrow table, without its index. An Arrow table is returned unchanged."""
    if not isinstance(frame, pd.DataFrame):
        return frame
    return pa.table([to_arrow_array(column) for _, column in frame.items()], list(map(str, frame.columns)))
