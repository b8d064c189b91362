"""Incremental assembly of parsed chunks into one DataFrame."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fuzzytx.core.arrays import Array
from fuzzytx.io import frames
from fuzzytx.io.parsing.statistics import ParseStatistics

_PREALLOCATED_TYPES = (pa.float64(), pa.int64(), pa.timestamp("us"))


class FrameBuilder:
    """Concatenates Arrow tables. Each chunk is wrapped in a builder, and appended to the first builder with `+=`.

    Numbers and timestamps are copied into preallocated NumPy arrays while other threads parse the next chunks. Other
    columns, and those that change type or exceed `expected_row_count`, remain Arrow chunks until `build_frame`.
    """

    def __init__(self, table: Any, expected_row_count: int) -> None:
        self._row_count = len(table)
        self._expected_row_count = expected_row_count
        self._chunks = {name: [cells] for name, cells in zip(table.column_names, table.columns, strict=True)}
        self._arrays: dict[str, Array] = {}

    def __iadd__(self, later: Self) -> Self:
        start = self._row_count
        self._row_count += later._row_count
        if self._row_count <= self._expected_row_count and len(self._chunks) < frames.WIDE_FRAME_COLUMN_COUNT:
            self._allocate_arrays()
        self._expected_row_count = 0  # Only the first append may allocate.
        for name, (cells,) in later._chunks.items():
            if (array := self._arrays.get(name)) is not None:
                if cells.type in _PREALLOCATED_TYPES and self._row_count <= len(array):
                    values = cells.to_numpy()
                    if values.dtype == array.dtype:
                        array[start : self._row_count] = values
                        continue
                self._convert_to_chunks(name, start)
            self._chunks[name].append(cells)
        return self

    def build_frame(self, parse_statistics: Mapping[str, ParseStatistics]) -> pd.DataFrame:
        """Return the DataFrame, with the types that the statistics of all rows determine. This consumes the builder."""
        for name, array in list(self._arrays.items()):
            arrow_type = pa.from_numpy_dtype(array.dtype)
            if frames.resolve_column_type(arrow_type, parse_statistics[name], self._row_count) != arrow_type:
                self._convert_to_chunks(name, self._row_count)
        column_names = list(self._chunks)
        arrow_columns = {}
        for name in column_names:
            if chunks := self._chunks.pop(name):
                arrow_type = frames.resolve_column_type(chunks[0].type, parse_statistics[name], self._row_count)
                arrays = [chunk for cells in chunks for chunk in frames.cast_array(cells, arrow_type).chunks]
                arrow_columns[name] = pa.chunked_array(arrays, arrow_type)
        table = pa.table(arrow_columns)
        # Without these references, the conversion can free each column once it is copied.
        arrow_columns.clear()
        converted = frames.to_frame(table, consume=True)
        if not self._arrays:
            return converted
        columns = {
            name: self._arrays[name][: self._row_count] if name in self._arrays else converted[name]
            for name in column_names
        }
        return pd.DataFrame(columns, copy=False)

    def _allocate_arrays(self) -> None:
        """Move the first chunk of each eligible column into an array of the expected length."""
        for name, chunks in self._chunks.items():
            if chunks[0].type in _PREALLOCATED_TYPES:
                values = chunks.pop().to_numpy()
                self._arrays[name] = np.empty(self._expected_row_count, values.dtype)
                self._arrays[name][: len(values)] = values

    def _convert_to_chunks(self, name: str, row_count: int) -> None:
        """Replace a column's preallocated array by an Arrow chunk of its first `row_count` values."""
        self._chunks[name] = [pa.chunked_array([pa.array(self._arrays.pop(name)[:row_count], from_pandas=True)])]
