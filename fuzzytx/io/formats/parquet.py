"""Parquet files, including the types that only their metadata or their physical encoding declares."""

import base64
import functools
import itertools
import math
import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fuzzytx.core import parallel
from fuzzytx.io.formats.protocol import FileMetadata, ParsedChunk, RawChunk, TableFormat
from fuzzytx.io.names import deduplicate_names
from fuzzytx.io.parsing import numbers
from fuzzytx.io.parsing.arrow_types import is_string_type, normalize_array
from fuzzytx.io.parsing.durations import DURATION_FORMAT
from fuzzytx.io.parsing.statistics import DeclaredType
from fuzzytx.io.source import ByteSource

# Cells in a batch. Larger batches have less overhead, and use more memory in every thread.
_BATCH_CELL_COUNT = 1 << 20
# One thread does all the work on a range of row groups, so smaller batches can stay in its CPU cache.
_CACHE_BATCH_CELL_COUNT = 1 << 18
# Keeps the per-column overhead of a batch small in a wide table.
_MIN_BATCH_ROW_COUNT = 4096
# Streams each column chunk through a buffer of this size, instead of loading it in full.
_READ_BUFFER_BYTES = 1 << 20
_MILLISECONDS_PER_DAY = 86_400_000
# The lengths of an INTERVAL's calendar units, as in `epoch` of DuckDB and PostgreSQL.
_DAYS_PER_YEAR = 365.25
_DAYS_PER_MONTH = 30
_MICROSECONDS_PER_UNIT = {"day": 1000 * _MILLISECONDS_PER_DAY, "s": 1_000_000, "ms": 1000, "us": 1, "ns": 1}

# Chunks are parsed concurrently, and each may add the same notice.
_notice_lock = threading.Lock()


class ParquetFormat(TableFormat):
    """A Parquet file, read in batches of bounded size whatever the size of its row groups.

    Attributes:
        footer: Arrow's `FileMetaData`.
        row_labels: The names given to the unnamed levels of a pandas index.
        row_groups: The row groups to read, or None for all.
    """

    def __init__(self, source: ByteSource) -> None:
        self._source = source
        self.footer = pq.read_metadata(source.open_seekable())
        self.row_groups: range | None = None
        schema = self.footer.schema.to_arrow_schema()
        pandas_metadata = schema.pandas_metadata or {}
        index_fields = [name for name in pandas_metadata.get("index_columns", []) if name in schema.names]
        data_fields = [name for name in schema.names if name not in index_fields]
        range_indexes = _find_range_indexes(pandas_metadata, self.footer.num_rows)

        def format_name(field_name: str) -> str:
            return re.sub(r"^__index_level_(\d+)__$", r"level_\1" if len(index_fields) > 1 else "index", field_name)

        # The index is listed last, so that it is the one renamed if a data column has the same name.
        notices: list[str] = []
        unique_names = deduplicate_names([*map(format_name, [*data_fields, *index_fields]), *range_indexes], notices)
        data_names = unique_names[: len(data_fields)]
        index_names = unique_names[len(data_fields) :]
        self.row_labels = [name for name in index_names if re.fullmatch(r"(?:index|level_\d+)(?:_\d+)?", name)]
        self._field_names = dict(
            zip([*index_names[: len(index_fields)], *data_names], [*index_fields, *data_fields], strict=True)
        )
        self._range_indexes = dict(zip(index_names[len(index_fields) :], range_indexes.values(), strict=True))
        # Parquet allows duplicate field names, so a column is identified by its field name and occurrence.
        counters = defaultdict[str, Iterator[int]](itertools.count)
        self._occurrences = {name: next(counters[field_name]) for name, field_name in self._field_names.items()}
        self._arrow_types = {name: schema.field(self._get_field_index(schema, name)).type for name in self._field_names}
        self._period_dtypes = {
            column["field_name"]: column["numpy_type"]
            for column in pandas_metadata.get("columns", [])
            if str(column.get("numpy_type")).startswith("period[")
        }
        categorical_fields = {
            column.get("field_name")
            for column in pandas_metadata.get("columns", [])
            if column.get("pandas_type") == "categorical"
        }
        self._label_names = {
            name
            for name, arrow_type in self._arrow_types.items()
            if self._field_names[name] in categorical_fields and _is_label_type(arrow_type)
        }
        leaves = [self.footer.schema.column(j) for j in range(self.footer.num_columns)]
        self._interval_fields = {leaf.path for leaf in leaves if leaf.converted_type == "INTERVAL"}
        self._int96_time_zones = _find_int96_time_zones(self.footer, leaves)
        self.metadata = FileMetadata(
            column_names=[*index_names, *data_names],
            description="Parquet",
            size=self.footer.num_rows,
            position_unit="row",
            declared_types=self._collect_declared_types(),
            time_encodings=self._collect_time_encodings(),
            ordered_levels=self._read_ordered_levels(),
            notices=notices,
        )

    def _get_field_index(self, schema: Any, name: str) -> Any:
        return schema.get_all_field_indices(self._field_names[name])[self._occurrences[name]]

    def _collect_declared_types(self) -> dict[str, DeclaredType]:
        declared_types: dict[str, DeclaredType] = {
            name: "string" if is_string_type(getattr(arrow_type, "value_type", arrow_type)) else "number"
            for name, arrow_type in self._arrow_types.items()
        }
        # A table that stores only strings declares no types.
        if "number" not in declared_types.values():
            declared_types.clear()
        declared_types.update((name, "labels") for name in self._label_names)
        return declared_types

    def _collect_time_encodings(self) -> dict[str, str]:
        """Return the pandas dtype of each duration and period column, and `DURATION_FORMAT` for an INTERVAL."""
        time_encodings = {}
        for name, arrow_type in self._arrow_types.items():
            if pa.types.is_duration(arrow_type):
                time_encodings[name] = f"timedelta64[{arrow_type.unit}]"
            elif self._field_names[name] in self._interval_fields:
                time_encodings[name] = DURATION_FORMAT
            elif self._field_names[name] in self._period_dtypes:
                time_encodings[name] = self._period_dtypes[self._field_names[name]]
        return time_encodings

    def _read_ordered_levels(self) -> dict[str, list[str]]:
        """Return the levels of each ordered dictionary of strings, which the first row group has in full."""
        field_names = {
            name: self._field_names[name]
            for name, arrow_type in self._arrow_types.items()
            if pa.types.is_dictionary(arrow_type) and arrow_type.ordered and is_string_type(arrow_type.value_type)
        }
        if not field_names or not self.footer.num_rows:
            return {}
        file = pq.ParquetFile(self._source.open_seekable(), metadata=self.footer)
        batch = next(file.iter_batches(1, columns=list(dict.fromkeys(field_names.values()))))
        return {
            name: batch.column(self._get_field_index(batch.schema, name)).dictionary.to_pylist() for name in field_names
        }

    def list_bulky_columns(self, max_row_bytes: int) -> list[str]:
        """Return the nested columns, and those that take over `max_row_bytes` per row in the first row group."""
        group = self.footer.row_group(0)
        chunks = map(group.column, range(group.num_columns))
        fields = {
            chunk.path_in_schema
            for chunk in chunks
            if chunk.total_uncompressed_size > max_row_bytes * max(group.num_rows, _MIN_BATCH_ROW_COUNT)
        }
        return [
            name
            for name, arrow_type in self._arrow_types.items()
            if pa.types.is_nested(arrow_type) or self._field_names[name] in fields
        ]

    def read_column_statistics(self, name: str) -> tuple[list[float], int] | None:
        """Read a numeric column's statistics from the footer.

        Returns:
            The minimum and maximum of every row group in one flat list, and the null count. None if the column is not
            numeric, a row group has no statistics, or a bound is not finite or not exact in float64.
        """
        arrow_type = self._arrow_types.get(name, pa.null())
        is_numeric = pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type)
        if not is_numeric or name in self._label_names or self._field_names[name] in self._period_dtypes:
            return None
        schema = self.footer.schema
        leaf_indices = [j for j in range(len(schema)) if schema.column(j).path == self._field_names[name]]
        leaf_index = leaf_indices[self._occurrences[name]]
        row_groups = map(self.footer.row_group, range(self.footer.num_row_groups))
        group_statistics = [group.column(leaf_index).statistics for group in row_groups if group.num_rows]
        if not all(
            statistics is not None
            and statistics.has_min_max
            and statistics.has_null_count
            and type(statistics.min) in (int, float)
            for statistics in group_statistics
        ):
            return None
        bounds = [bound for statistics in group_statistics for bound in (statistics.min, statistics.max)]
        if not all(
            abs(bound) < numbers.EXACT_INTEGER_LIMIT if type(bound) is int else math.isfinite(bound) for bound in bounds
        ):
            return None
        return list(map(float, bounds)), sum(statistics.null_count for statistics in group_statistics)

    def iter_chunks(self, columns: Sequence[str]) -> Iterator[RawChunk]:
        """Yield the rows of `row_groups`, reading only `columns`."""
        # Given a path, Arrow reads the file natively, without holding the GIL.
        source = pa.OSFile(os.fsencode(self._source.path)) if self._source.path else self._source.open_seekable()
        # In nanoseconds, the 9999-12-31 that data warehouses use for "no end date" would overflow.
        file = pq.ParquetFile(
            source,
            metadata=self.footer,
            buffer_size=_READ_BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
        )
        field_names = list(dict.fromkeys(self._field_names[name] for name in columns if name in self._field_names))
        first_group = self.row_groups.start if self.row_groups else 0
        first_row = 1 + sum(self.footer.row_group(group).num_rows for group in range(first_group))
        cell_count = _BATCH_CELL_COUNT if self.row_groups is None else _CACHE_BATCH_CELL_COUNT
        batch_size = max(_MIN_BATCH_ROW_COUNT, cell_count // max(1, len(field_names)))
        use_threads = parallel.get_thread_count() > 1
        for batch in file.iter_batches(batch_size, self.row_groups, field_names, use_threads=use_threads):
            yield RawChunk(functools.partial(self._parse_chunk, batch, first_row), len(batch))
            first_row += len(batch)

    def _parse_chunk(
        self, batch: Any, first_row: int, column_names: Sequence[str], _arrow_types: Mapping[str, Any]
    ) -> ParsedChunk:
        columns = {name: self._extract_column(batch, first_row, name) for name in column_names}
        return ParsedChunk(columns, lambda row_index: first_row + row_index)

    def _extract_column(self, batch: Any, first_row: int, name: str) -> Any:
        """Return a column of a batch that starts at the one-based `first_row`, in the type that its writer meant."""
        if name in self._range_indexes:
            labels = self._range_indexes[name][first_row - 1 : first_row - 1 + len(batch)]
            return pa.array(np.arange(labels.start, labels.stop, labels.step))
        cells = batch.column(self._get_field_index(batch.schema, name))
        field_name = self._field_names[name]
        if name in self._label_names:
            return normalize_array(cells).cast(pa.string())
        if period_dtype := self._period_dtypes.get(field_name):
            periods = pd.PeriodDtype(period_dtype).__from_arrow__(cells)  # type: ignore[attr-defined]
            return pa.array(periods.to_timestamp().as_unit("us"), from_pandas=True)
        if field_name in self._interval_fields:
            return _decode_intervals(cells)
        if field_name in self._int96_time_zones:
            return cells.cast(pa.timestamp("us", self._int96_time_zones[field_name]))
        if pa.types.is_date32(cells.type) or pa.types.is_timestamp(cells.type):
            return self._mask_infinite_times(cells, name)
        return cells

    def _mask_infinite_times(self, cells: Any, name: str) -> Any:
        """Set infinite dates or timestamps, which are stored as the extreme integers, to null, and add a notice."""
        is_date = pa.types.is_date32(cells.type)
        ticks = cells.view(pa.int32() if is_date else pa.int64())
        limit = np.iinfo(np.int64).max // _MICROSECONDS_PER_UNIT["day" if is_date else cells.type.unit]
        if all(abs(bound or 0) < limit for bound in pc.min_max(ticks).as_py().values()):
            return cells
        notice = f"column {name!r}: infinite dates counted as missing."
        with _notice_lock:
            if notice not in self.metadata.notices:
                self.metadata.notices.append(notice)
        return pc.if_else(pc.and_(pc.greater(ticks, -limit), pc.less(ticks, limit)), cells, None)


def _is_label_type(arrow_type: Any) -> bool:
    """Return whether the categories of a pandas categorical are strings or numbers. Times and booleans stay typed."""
    value_type = arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type
    return bool(is_string_type(value_type) or pa.types.is_integer(value_type) or pa.types.is_floating(value_type))


def _find_int96_time_zones(footer: Any, leaves: Sequence[Any]) -> dict[str, str | None]:
    """Return the time zone of each INT96 field: that in the writer's Arrow schema, if there is one, or else UTC.

    Spark and Hive store instants in INT96, but Arrow reads the type as naive, whatever the stored schema says.
    """
    time_zones: dict[str, str | None] = {leaf.path: "UTC" for leaf in leaves if leaf.physical_type == "INT96"}
    if time_zones and (encoded_schema := (footer.metadata or {}).get(b"ARROW:schema")):
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded_schema))):
            if field.name in time_zones and pa.types.is_timestamp(field.type):
                time_zones[field.name] = field.type.tz
    return time_zones


def _decode_intervals(cells: Any) -> Any:
    """Convert INTERVAL cells, which are little-endian (months, days, milliseconds), to seconds."""
    parts = np.frombuffer(cells.buffers()[1], "<u4", count=3 * (cells.offset + len(cells)))
    months, days, milliseconds = parts.reshape(-1, 3)[cells.offset :].astype(float).T
    total_days = months // 12 * _DAYS_PER_YEAR + months % 12 * _DAYS_PER_MONTH + days
    seconds = (total_days * _MILLISECONDS_PER_DAY + milliseconds) / 1000
    return pa.array(seconds, mask=cells.is_null().to_numpy(zero_copy_only=False))


def _find_range_indexes(pandas_metadata: Mapping[str, Any], row_count: int) -> dict[str, range]:
    """Return each RangeIndex, which pandas stores only as metadata, by name. The default index is omitted."""
    range_indexes = {}
    for index in pandas_metadata.get("index_columns", []):
        if not isinstance(index, dict):
            continue
        labels = range(index["start"], index["stop"], index["step"])
        if len(labels) == row_count and (index["name"] is not None or labels != range(row_count)):
            range_indexes["index" if index["name"] is None else str(index["name"])] = labels
    return range_indexes
