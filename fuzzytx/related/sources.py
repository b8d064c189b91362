"""A related table as blocks of unparsed Arrow arrays, from a DataFrame or from files, globs and directories."""

import bisect
import itertools
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd
import pyarrow as pa

from fuzzytx import events
from fuzzytx.core import parallel
from fuzzytx.core.arrays import IntArray
from fuzzytx.exceptions import FileError, FuzzytxError, UsageError
from fuzzytx.io import frames, names
from fuzzytx.io.arrow_stream import import_arrow_stream
from fuzzytx.io.atomic import StrPath
from fuzzytx.io.dataset import DatasetFile, list_dataset_files
from fuzzytx.io.formats.protocol import FileMetadata
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing.arrow_types import combine_chunks, to_arrow_array
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.statistics import DeclaredType
from fuzzytx.io.reader import EmptyTableError, TableReader
from fuzzytx.messages import format_option
from fuzzytx.options.option import to_list
from fuzzytx.options.related import RelatedTables

BLOCK_ROW_COUNT = 1 << 18
"""The most rows in a block. Fewer add overhead per call, and more add memory without any gain in speed."""

_NAMED_PATH_REGEX = re.compile(r"([^=/\\]+)=(.+)")
_WILDCARD_SUFFIX_REGEX = re.compile(r"[\W_]*?[*?\[].*")


class RawBlock(NamedTuple):
    """Unparsed Arrow arrays by column name, and the index of each row in the whole table."""

    cells: dict[str, Any]
    row_indices: IntArray

    def take_rows(self, indices: IntArray) -> RawBlock:
        """Return the rows at the sorted, distinct `indices`."""
        if len(indices) == len(self.row_indices):
            return self
        return RawBlock({name: cells.take(indices) for name, cells in self.cells.items()}, self.row_indices[indices])


class RelatedSource(ABC):
    """A related table that can be read repeatedly.

    Attributes:
        label: Its name in messages.
        paths: Its files, if any.
        options: The user's read options.
        metadata: Its columns, and what it declares about them.
        applied_metadata: The parsing decisions that its values already reflect.
        code_candidates: The columns that were stored as text on purpose, so that plain integers in them are codes.
    """

    label: str
    paths: Sequence[str] = ()
    options: ReadOptions
    metadata: FileMetadata
    applied_metadata = ParsingMetadata()
    code_candidates: Collection[str] = ()

    @abstractmethod
    def iter_blocks(self, column_names: Sequence[str]) -> Iterator[RawBlock]:
        """Yield the non-empty blocks of `column_names`, in order."""

    def format_position(self, row_index: int) -> str:
        """Return the start of a message about the row at `row_index`."""
        return f"{self.label}: row {row_index + 1:,}"

    def make_error(self, message: str, hint: str | None = None) -> FileError:
        """Return an error that names the table."""
        return FileError(f"{self.label}: {message}", hint)

    def find_columns(self, requested_names: Iterable[str]) -> list[str]:
        """Return the columns that match any of `requested_names`, in their order."""
        return list(filter(None, (names.find_column(name, self.metadata.column_names) for name in requested_names)))

    def match_column(self, name: str) -> str:
        """Return the column that matches `name`, as `names.match_column` does."""
        try:
            return names.match_column(name, self.metadata.column_names)
        except FuzzytxError as error:
            raise self.make_error(error.message, error.hint) from error


class FrameSource(RelatedSource):
    """A related table in memory."""

    def __init__(self, name: str, frame: pd.DataFrame) -> None:
        self._frame = frames.insert_index_columns(frames.normalize_column_names(frame))
        self._arrays: dict[str, Any] = {}
        self.label = f"the related table {name!r}"
        self.options = ReadOptions()
        declared_types: dict[str, DeclaredType] = {
            str(column_name): "labels" if isinstance(dtype, pd.CategoricalDtype) else "number"
            for column_name, dtype in self._frame.dtypes.items()
            if isinstance(dtype, pd.CategoricalDtype) or pd.api.types.is_any_real_numeric_dtype(dtype)
        }
        self.metadata = FileMetadata(
            column_names=list(self._frame.columns), description="DataFrame", declared_types=declared_types
        )
        self.applied_metadata = ParsingMetadata.from_attrs(frame)
        # As in `frames.mark_codes_as_categorical`.
        text_names = [name for name in self._frame.columns if pd.api.types.is_string_dtype(self._frame[name])]
        self.code_candidates = text_names if len(text_names) < len(self._frame.columns) else ()

    @override
    def iter_blocks(self, column_names: Sequence[str]) -> Iterator[RawBlock]:
        for name in set(column_names) - self._arrays.keys():
            self._arrays[name] = to_arrow_array(self._frame[name])
        if len(self._frame):
            for rows in parallel.split_into_slices(len(self._frame), BLOCK_ROW_COUNT):
                cells = {name: self._arrays[name][rows] for name in column_names}
                yield RawBlock(cells, np.arange(rows.start, rows.stop))


class FileSource(RelatedSource):
    """A related table in one or more files, whose columns are those of the first."""

    def __init__(self, paths: Sequence[StrPath], options: ReadOptions) -> None:
        self.label = ", ".join(os.fspath(path) for path in paths)
        self.options = options
        files = list_dataset_files(paths, options)
        self.paths = [file.path for file in files]
        self._files = [file for file in files if _scan_layout(file)]
        self._row_ends = list(itertools.accumulate(file.row_count for file in self._files))
        first_file = (self._files or files)[0]
        self.metadata = first_file.open_reader().file_metadata
        self.metadata.column_names = first_file.get_column_names()

    @override
    def iter_blocks(self, column_names: Sequence[str]) -> Iterator[RawBlock]:
        start = 0
        with events.track_progress(f"Reading {self.label}", max(self._row_ends, default=0), "rows") as advance:
            chunks = (chunk for file in self._files for chunk in _iter_file_chunks(file, column_names))
            for table in _merge_chunks(chunks):
                cells = {name: combine_chunks(table[name]) for name in column_names}
                yield RawBlock(cells, np.arange(start, start + len(table)))
                start += len(table)
                advance(len(table))

    @override
    def format_position(self, row_index: int) -> str:
        file_index = bisect.bisect_right(self._row_ends, row_index)
        file = self._files[file_index]
        reader = _open_scanned_reader(file)
        line_number = reader.get_line_number(row_index - self._row_ends[file_index] + file.row_count)
        return f"{file.name}: {reader.file_metadata.position_unit} {line_number:,}"


def _scan_layout(file: DatasetFile) -> bool:
    """Count the rows of `file`, and decide which of its lines are not data. Return whether it has any row."""
    reader = file.open_reader()
    first_name = reader.column_names[0]
    try:
        reader.select_columns([first_name], {first_name: "typed"}).ensure_scanned()
    except EmptyTableError:
        return False
    file.scan_result = reader.get_scan_result()
    return True


def _open_scanned_reader(file: DatasetFile) -> TableReader:
    assert file.scan_result is not None
    reader = file.open_reader()
    reader.restore_scan_result(file.scan_result)
    return reader


def _iter_file_chunks(file: DatasetFile, column_names: Sequence[str]) -> Iterator[Any]:
    """Yield Arrow tables of the unparsed `column_names`, which may include partition columns."""
    reader = _open_scanned_reader(file)
    stored_names = {
        name: reader.match_column(name)
        for name in column_names
        if names.find_column(name, reader.column_names) or name not in file.partition_values
    }
    for cells in reader.iter_raw_chunks(list(stored_names.values()) or reader.column_names[:1]):
        row_count = len(next(iter(cells.values())))
        yield pa.table(
            {
                name: cells[stored_names[name]]
                if name in stored_names
                else file.partition_values[name].to_array(row_count, "text")
                for name in column_names
            }
        )


def _merge_chunks(chunks: Iterable[Any]) -> Iterator[Any]:
    """Concatenate and split consecutive Arrow tables of one schema into tables of up to `BLOCK_ROW_COUNT` rows."""
    for _, same_schema_chunks in itertools.groupby(chunks, lambda chunk: chunk.schema):
        pending = None
        for chunk in same_schema_chunks:
            pending = chunk if pending is None else pa.concat_tables([pending, chunk])
            while len(pending) >= BLOCK_ROW_COUNT:
                yield pending.slice(0, BLOCK_ROW_COUNT)
                pending = pending.slice(BLOCK_ROW_COUNT)
        if pending is not None and len(pending):
            yield pending


def group_paths_by_name(paths: Iterable[StrPath]) -> dict[str, list[str]]:
    """Return the files, globs and directories of each table. An entry is a path or NAME=PATH."""
    paths_by_name: dict[str, list[str]] = {}
    for path in (os.fspath(entry) for entry in paths):
        match = _NAMED_PATH_REGEX.fullmatch(path)
        if match and not Path(path).exists():
            paths_by_name.setdefault(match[1], []).append(match[2])
        else:
            paths_by_name.setdefault(_infer_table_name(path), []).append(path)
    return paths_by_name


def _infer_table_name(path: str) -> str:
    """Return "orders" for orders.csv.gz, orders_*.csv, orders/ and orders/year=2024/*.csv."""
    parts = list(Path(path).absolute().parts)
    if not Path(path).exists():
        # A glob is named by what precedes its first wildcard.
        for k, part in enumerate(parts):
            if _WILDCARD_SUFFIX_REGEX.search(part):
                parts[k:] = [] if "=" in part else [_WILDCARD_SUFFIX_REGEX.sub("", part)]
                break
    for part in reversed(parts):
        stem = Path(part.removesuffix(".gz").removesuffix(".zst")).stem
        # Spark names the files of every table part-*.
        if stem not in ("", "part") and "=" not in stem:
            return stem
    return "related"


def open_sources(related: RelatedTables, options: ReadOptions | None = None) -> dict[str, RelatedSource]:
    """Return the source of each table of the option `related`, sorted by name. `options` apply to files."""
    if isinstance(related, Mapping):
        tables = {str(name): table for name, table in related.items()}
    elif _are_paths(related):
        tables = group_paths_by_name(to_list(related))
    else:
        raise UsageError(
            f"{format_option('related')} must be a dictionary of tables by name; got a {type(related).__name__}.",
            'pass related={"orders": table}.',
        )
    return {name: _open_source(name, tables[name], options or ReadOptions()) for name in sorted(tables)}


def _are_paths(value: object) -> bool:
    paths = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def _open_source(name: str, table: Any, options: ReadOptions) -> RelatedSource:
    if isinstance(table, RelatedSource):
        return table
    table = import_arrow_stream(table)
    if isinstance(table, pd.DataFrame):
        return FrameSource(name, table)
    if _are_paths(table) and table:
        return FileSource(to_list(table), options)
    raise UsageError(f"the related table {name!r} must be a DataFrame or paths; got a {type(table).__name__}.")
