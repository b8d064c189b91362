"""Streaming output of tables as CSV, TSV, Parquet or JSON Lines. A batch is a DataFrame or an Arrow table.

Delimited text is formatted with Arrow kernels on several threads, and is escaped against spreadsheet formula injection.
"""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from fuzzytx.core import parallel
from fuzzytx.exceptions import UsageError
from fuzzytx.io import atomic, formula_guard, frames
from fuzzytx.io.arrow_stream import import_arrow_stream
from fuzzytx.io.parsing.arrow_types import get_string_buffers, is_string_type, normalize_array, to_arrow_table
from fuzzytx.io.parsing.scalars import to_json_value

_FORMAT_BY_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_COMPRESSION_BY_SUFFIX = {".gz": "gzip", ".zst": "zstd"}
# Cells formatted by one task. Larger slices have less overhead, but use more memory and fewer threads.
_SLICE_CELL_COUNT = 500_000


def infer_output_format(output: atomic.StrPath) -> tuple[str, str | None]:
    """Return the (format, compression) that the suffixes of `output` select. A stream defaults to CSV."""
    path = Path(str(output).lower())
    compression = _COMPRESSION_BY_SUFFIX.get(path.suffix)
    suffix = (path.with_suffix("") if compression else path).suffix
    if suffix not in _FORMAT_BY_SUFFIX and not atomic.is_stream(Path(output)):
        raise UsageError(
            f"{output}: the output format cannot be inferred from the file extension.",
            "use .csv, .tsv, .parquet or .jsonl.",
        )
    if compression and _FORMAT_BY_SUFFIX.get(suffix) == "parquet":
        raise UsageError(f"{output}: Parquet is compressed already.", f"remove the {path.suffix} extension.")
    return _FORMAT_BY_SUFFIX.get(suffix, "csv"), compression


def write_table(table: pd.DataFrame, path: atomic.StrPath) -> None:
    """Write a table atomically, in the format that the extension of `path` selects.

    Args:
        table: The rows. The index is written as the first columns, unless it is unnamed and numeric.
        path: A file ending in .csv, .tsv or .jsonl (each optionally with .gz or .zst), or in .parquet.
    """
    table = frames.insert_index_columns(frames.normalize_column_names(import_arrow_stream(table)))
    output_format, compression = infer_output_format(path)
    with atomic.open_atomic(path) as file:
        write_batches([table], file, output_format, compression)


def write_batches(batches: Iterable[Any], file: IO[bytes], output_format: str, compression: str | None = None) -> None:
    """Write one or more batches with the same columns, in a format and compression from `infer_output_format`."""
    tables = (to_arrow_table(batch) for batch in batches)
    if output_format == "parquet":
        first_table = next(tables)
        with pq.ParquetWriter(file, first_table.schema) as writer:
            for table in itertools.chain([first_table], tables):
                writer.write_table(table.cast(first_table.schema))
        return
    if output_format == "jsonl":
        buffers: Iterable[Any] = ("".join(line + "\n" for line in iter_json_rows(batch)).encode() for batch in batches)
    else:
        buffers = _iter_delimited_buffers(tables, "\t" if output_format == "tsv" else ",")
    for buffer in buffers:
        file.write(pa.compress(buffer, compression) if compression else buffer)


def iter_json_rows(batch: Any) -> Iterator[str]:
    """Return an iterator over the rows of `batch` as JSON objects. Non-finite numbers become null."""
    columns = {}
    for name in batch.columns if isinstance(batch, pd.DataFrame) else batch.column_names:
        column = batch[name]
        if isinstance(column, pd.Series) and column.dtype == object:
            columns[name] = list(map(to_json_value, column))
            continue
        cells = normalize_array(to_arrow_table(column.to_frame())[0] if isinstance(column, pd.Series) else column)
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_finite(cells), cells, None)
        columns[name] = (_format_timestamps(cells) if pa.types.is_timestamp(cells.type) else cells).to_pylist()
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
    return (encode(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True))


def _format_timestamps(timestamps: Any) -> Any:
    """Format Arrow timestamps as ISO 8601, omitting the fractional seconds or the time if they are zero throughout."""
    text = pc.replace_substring(timestamps.cast(pa.string()), " ", "T", max_replacements=1)
    if not pc.any(pc.match_substring_regex(text, r"\.0*[1-9]")).as_py():
        text = pc.replace_substring_regex(text, r"\.0+", "")
    if timestamps.type.tz:
        return pc.replace_substring_regex(text, r"([+-]\d\d)(\d\d)$", r"\1:\2")
    are_all_midnight = pc.all(pc.ends_with(text, "T00:00:00")).as_py()
    return pc.utf8_slice_codeunits(text, 0, len("YYYY-MM-DD")) if are_all_midnight else text


def _iter_delimited_buffers(tables: Iterator[Any], separator: str) -> Iterator[Any]:
    """Yield the encoded header line, and then the encoded lines of each slice of rows, in order."""
    first_table = next(tables)
    yield _encode_lines([pa.array([name]) for name in first_table.column_names], separator)

    def iter_slices() -> Iterator[list[Any]]:
        for table in itertools.chain([first_table], tables):
            # Timestamps are formatted before slicing, so that all slices of a table have the same precision.
            columns = [
                _format_timestamps(cells) if pa.types.is_timestamp(cells.type) else cells for cells in table.columns
            ]
            if not len(table):
                continue
            for row_slice in parallel.split_into_slices(len(table), max(1, _SLICE_CELL_COUNT // len(columns))):
                yield [cells[row_slice] for cells in columns]

    yield from parallel.iter_in_threads(lambda columns: _encode_lines(columns, separator), iter_slices())


def _encode_lines(columns: list[Any], separator: str) -> Any:
    """Return the rows of `columns` as a buffer of newline-terminated UTF-8 lines."""
    fields = [_format_fields(cells, separator) for cells in columns]
    if len(fields) == 1:
        # A single empty field would be a blank line, which readers skip.
        fields = [pc.if_else(pc.equal(fields[0], ""), '""', fields[0])]
    lines = pc.binary_join_element_wise(*fields[:-1], pc.binary_join_element_wise(fields[-1], "\n", ""), separator)
    return get_string_buffers(lines)[0].data


def _format_fields(cells: Any, separator: str) -> Any:
    """Format a column as CSV fields: missing values are empty, formulas get an apostrophe, and text is quoted."""
    # Normalization would change how these types print: float32 0.1 would gain digits, and a date would gain a time.
    is_cast_directly = (
        pa.types.is_decimal(cells.type) or pa.types.is_date(cells.type) or pa.types.is_float32(cells.type)
    )
    cells = normalize_array(cells.cast(pa.string()) if is_cast_directly else cells)
    if not is_string_type(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells) if pa.types.is_floating(cells.type) else cells
        return cells.cast(pa.string()).fill_null("")
    cells = formula_guard.add_guard(cells.fill_null(""))
    raw_bytes = get_string_buffers(cells)[0].tobytes()
    if any(special in raw_bytes for special in (separator.encode(), b'"', b"\n", b"\r")):
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        cells = pc.if_else(pc.match_substring_regex(cells, f'["\r\n{separator}]'), quoted, cells)
    return cells
