"""Tables of other libraries, such as Polars, PyArrow and DuckDB, through the Arrow C stream interface."""

from typing import Any

import pandas as pd
import pyarrow as pa

from fuzzytx.exceptions import UsageError
from fuzzytx.io import frames
from fuzzytx.io.parsing.arrow_types import normalize_array


def import_arrow_stream(table: Any) -> Any:
    """Return a DataFrame of `table` if it has `__arrow_c_stream__`. A pandas or other object is returned unchanged."""
    if isinstance(table, pd.DataFrame | pd.Series) or not hasattr(type(table), "__arrow_c_stream__"):
        return table
    try:
        arrow_table = pa.RecordBatchReader.from_stream(table).read_all()
    except pa.ArrowException as error:
        raise UsageError(f"the {type(table).__name__} cannot be read as an Arrow table: {error}.") from error
    if arrow_table.schema.pandas_metadata:
        # It declares an index and dtypes.
        return arrow_table.to_pandas()
    columns = {j: _convert_column(cells) for j, cells in enumerate(arrow_table.columns)}
    return pd.DataFrame(columns).set_axis(arrow_table.column_names, axis=1)


def _convert_column(cells: Any) -> pd.Series[Any]:
    arrow_type = cells.type
    if pa.types.is_string_view(arrow_type):
        cells = cells.cast(pa.large_string())
    elif pa.types.is_dictionary(arrow_type) and pa.types.is_string_view(arrow_type.value_type):
        cells = cells.cast(pa.dictionary(pa.int32(), pa.large_string(), arrow_type.ordered))
    elif pa.types.is_decimal(arrow_type) or pa.types.is_date(arrow_type) or pa.types.is_null(arrow_type):
        cells = normalize_array(cells)
    if pa.types.is_integer(cells.type) and cells.null_count:
        # As floats, long keys would lose digits.
        dtype = pd.UInt64Dtype() if cells.type == pa.uint64() else pd.Int64Dtype()
        return pd.Series(dtype.__from_arrow__(cells))  # type: ignore[union-attr]
    return frames.to_frame(pa.table({"cells": cells}))["cells"]
