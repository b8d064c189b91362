"""The table reader that every command uses.

Parse specs are inferred from the first rows. One parallel pass then parses all rows with them, and collects statistics.
If the statistics lead to different specs, which is rare, the pass is repeated.
"""

import dataclasses
import itertools
import operator
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from fuzzytx import events, limits
from fuzzytx.core import parallel
from fuzzytx.exceptions import FileError, FuzzytxError, UsageError
from fuzzytx.io import frames, names
from fuzzytx.io.formats.detection import open_format
from fuzzytx.io.formats.protocol import RawChunk, SkippedLines
from fuzzytx.io.frame_builder import FrameBuilder
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing import dates
from fuzzytx.io.parsing.arrow_types import is_string_type, normalize_array
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.notices import build_column_notices
from fuzzytx.io.parsing.parser import CellParser
from fuzzytx.io.parsing.statistics import (
    CODES_FORMAT,
    MAX_AMBIGUOUS_DATES,
    ColumnParseSpec,
    ColumnType,
    ParseStatistics,
)
from fuzzytx.io.parsing.type_inference import TypeInferrer
from fuzzytx.io.parsing.unit_inference import describe_mixed_units
from fuzzytx.io.source import ByteSource

# Rows that the initial specs are inferred from. More make a repeated pass rarer, but delay the first one.
_SAMPLE_ROW_COUNT = 1000
# A pass can change the specs and so require another. The limit ends the loop if they do not converge.
_MAX_PASS_COUNT = 4
# Overestimating the row count costs nothing, because untouched pages of a preallocated array use no memory.
_ROW_ESTIMATE_MARGIN = 1.1
# Bounds the memory spent on resolving a date format from a time-of-day column.
_MAX_DATE_TIME_PAIRS = 50 * MAX_AMBIGUOUS_DATES


class EmptyTableError(FileError):
    """A table has a header but no rows."""


class ScanResult(NamedTuple):
    """The state that a scan determines, with which another reader of the same file can skip its own scan."""

    parse_specs: dict[str, ColumnParseSpec]
    parse_statistics: dict[str, ParseStatistics]
    row_count: int
    skipped_lines: SkippedLines | None
    parsing_metadata: ParsingMetadata


class TableReader:
    """Reads the table in one file. `read`, `map_chunks` and `scan` give the same values for the selected columns.

    Attributes:
        source: The file's bytes.
        format: The handler for the file's format.
        file_metadata: What the format determines before the rows are parsed.
        column_names: All the columns, whether selected or not.
        parse_specs: The spec of each selected column. This and the following attributes are set by a scan.
        parse_statistics: The statistics of each selected column.
        column_notices: The notice of each column that has one.
        row_count: The number of data rows.
        parsing_metadata: The parsing decisions for a model to store.
    """

    def __init__(self, path: str | os.PathLike[str], options: ReadOptions | None = None) -> None:
        self._options = options or ReadOptions()
        self.source = ByteSource(path)
        with self._add_source_to_errors():
            self.format = open_format(self.source, self._options)
            limits.COLUMNS.check(len(self.format.metadata.column_names))
        self.file_metadata = self.format.metadata
        self.column_names = self.file_metadata.column_names
        self.parse_statistics: dict[str, ParseStatistics] = {}
        self.column_notices: dict[str, str] = {}
        self.row_count = 0
        self._expected_row_count = 0
        self.parsing_metadata = ParsingMetadata()
        self.select_columns()

    def match_columns(self, requested: str | Sequence[object] | None) -> list[str]:
        """Return the columns that match `requested`, as `names.match_columns` does."""
        with self._add_source_to_errors():
            return names.match_columns(requested, self.column_names)

    def match_column(self, requested: str) -> str:
        """Return the column that matches `requested`, as `names.match_column` does."""
        with self._add_source_to_errors():
            return names.match_column(requested, self.column_names)

    def select_columns(
        self,
        columns: Sequence[str] | None = None,
        column_types: Mapping[str, ColumnType | None] | None = None,
        training_metadata: ParsingMetadata | None = None,
        optional_columns: Collection[str] = (),
    ) -> TableReader:
        """Configure the following reads, discard the current parse specs, and return this reader.

        Args:
            columns: The exact names of the columns to read, which keep the file's order. Default: all.
            column_types: The required types of any columns. The others are inferred.
            training_metadata: The metadata of a model's training table.
            optional_columns: Columns that fall back to text, instead of raising, if their numbers are ambiguous.
        """
        requested_names = set(self.column_names if columns is None else columns)
        file_metadata = self.file_metadata
        training_metadata = training_metadata or ParsingMetadata()
        self._selected_names = [name for name in self.column_names if name in requested_names]
        self.parse_specs: dict[str, ColumnParseSpec] = {}
        options = dataclasses.replace(self._options, na=list(dict.fromkeys([*training_metadata.na, *self._options.na])))
        known_formats = ParsingMetadata(date_formats=file_metadata.date_formats) | training_metadata
        self._parser = CellParser(options, file_metadata.decimal_mark, known_formats)
        self._inferrer = TypeInferrer(
            options=options,
            sampled_mark=file_metadata.decimal_mark,
            is_point_ambiguous=file_metadata.is_point_ambiguous,
            declared_types=file_metadata.declared_types,
            declared_date_formats=file_metadata.date_formats,
            forced_types={name: column_type for name, column_type in (column_types or {}).items() if column_type},
            optional_columns=optional_columns,
            training_metadata=training_metadata.align_to_columns(self.column_names),
            find_date_time_pairs=self._find_date_time_pairs,
        )
        return self

    def read(self) -> pd.DataFrame:
        """Return the selected columns. Text that resembles numbers or dates but is not parsed is categorical."""
        builder = self.scan(lambda table: FrameBuilder(table, self._expected_row_count), operator.iadd)
        frame = builder.build_frame(self.parse_statistics)
        for name, spec in self.parse_specs.items():
            is_declared = name in self.file_metadata.declared_types
            statistics = self.parse_statistics[name]
            is_label = self._inferrer.forced_types.get(name) == "label"
            if spec.column_type == "text" and (levels := self.file_metadata.ordered_levels.get(name)):
                frame[name] = frames.to_ordered_categorical(frame[name], levels)
            elif spec.column_type == "text" and (
                (is_declared and statistics.is_parseable) or describe_mixed_units(statistics)
            ):
                frame[name] = frame[name].astype("category")
            elif spec.column_type == "number" and is_label and (frame[name] % 1).any():
                frame[name] = self._restore_label_text(frame[name], name)
        return self.parsing_metadata.attach_to(frame)

    def _restore_label_text(self, values: pd.Series[Any], name: str) -> pd.Series[Any]:
        """Return the column's original text if parsing merged labels such as 1.1 and 1.10, and otherwise `values`."""
        arrays = [normalize_array(chunk.parse([name], {}).columns[name]) for chunk in self.format.iter_chunks([name])]
        if not all(is_string_type(array.type) for array in arrays):
            return values
        texts = frames.to_frame(pa.table({name: pa.chunked_array(arrays)}))[name].str.strip().where(values.notna())
        is_fractional = values % 1 > 0
        return texts if texts[is_fractional].nunique() > values[is_fractional].nunique() else values

    def has_date_strings(self, name: str) -> bool:
        """Return whether any of the first cells of a column is a string in a date format."""
        first_chunk = next(self.format.iter_chunks([name]))
        return dates.contains_date_strings(normalize_array(first_chunk.parse([name], {}).columns[name]))

    def get_line_number(self, row_index: int) -> int:
        """Return the file's line number for a zero-based row index. This rereads the file up to that row."""
        for chunk in self.format.iter_chunks(self.column_names[:1]):
            parsed_chunk = chunk.parse(self.column_names[:1], {})
            row_count = len(parsed_chunk.columns[self.column_names[0]])
            if row_index < row_count:
                return parsed_chunk.get_line_number(row_index)
            row_index -= row_count
        raise IndexError(row_index)

    def list_line_numbers(self) -> list[int]:
        """Return the file's line number of every row. This rereads the file."""
        line_numbers: list[int] = []
        for chunk in self.format.iter_chunks(self.column_names[:1]):
            parsed_chunk = chunk.parse(self.column_names[:1], {})
            line_numbers += map(parsed_chunk.get_line_number, range(len(parsed_chunk.columns[self.column_names[0]])))
        return line_numbers

    def map_chunks[Output](
        self, function: Callable[[Any, Any], Output], include_raw: bool = False, show_progress: bool = True
    ) -> Iterator[Output]:
        """Yield `function(table, raw_columns)` for each non-empty chunk, in order, scanning first if necessary.

        Args:
            function: Called on any thread, with an Arrow table of the selected columns and a dict of unparsed arrays.
            include_raw: Whether `raw_columns` must have all the file's columns, verbatim.
            show_progress: Whether to report progress.
        """
        self.ensure_scanned()
        loaded_names = self.column_names if include_raw else self._selected_names
        arrow_types = {} if include_raw else self._select_native_types(self.parse_specs)

        def process_chunk(chunk: RawChunk) -> tuple[int, list[Output]]:
            raw_columns = chunk.parse(loaded_names, arrow_types).columns
            columns = {
                name: self._parser.parse_cells(raw_columns[name], spec)[0] for name, spec in self.parse_specs.items()
            }
            table = frames.build_typed_table(columns, self.parse_statistics, self.row_count)
            return chunk.size, [function(table, raw_columns)] if len(table) else []

        with self._add_source_to_errors(), self._track_progress() if show_progress else nullcontext(bool) as advance:
            for size, outputs in parallel.iter_in_threads(process_chunk, self.format.iter_chunks(loaded_names)):
                advance(size)
                yield from outputs

    def get_scan_result(self) -> ScanResult:
        """Return the state that the last scan determined."""
        skipped_lines = self.file_metadata.skipped_lines
        return ScanResult(self.parse_specs, self.parse_statistics, self.row_count, skipped_lines, self.parsing_metadata)

    def restore_scan_result(self, scan_result: ScanResult) -> None:
        """Adopt the result of an earlier scan of the selected columns, or of a superset of them."""
        self.parse_specs = {
            name: spec for name, spec in scan_result.parse_specs.items() if name in self._selected_names
        }
        self.parse_statistics = scan_result.parse_statistics
        self.row_count = scan_result.row_count
        self.file_metadata.skipped_lines = scan_result.skipped_lines
        self.parsing_metadata = scan_result.parsing_metadata

    def iter_raw_chunks(self, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield the unparsed Arrow arrays of each chunk, by the exact names in `columns`."""
        with self._add_source_to_errors():
            for chunk in self.format.iter_chunks(columns):
                yield chunk.parse(columns, {}).columns

    def ensure_scanned(self) -> None:
        """Scan the file unless the parse specs are already known."""
        if not self.parse_specs:
            self.scan(lambda _table: None, lambda _first, _second: None)

    def scan[Summary](
        self, summarize: Callable[[Any], Summary], combine: Callable[[Summary, Summary], Summary], quiet: bool = False
    ) -> Summary:
        """Determine the parse specs and, in the same pass, reduce the chunks to one summary.

        Args:
            summarize: Called on any thread with each non-empty chunk, as an Arrow table; again if the pass is repeated.
            combine: Called in file order with the accumulated summary and the next chunk's.
            quiet: Whether to log no notices.

        Raises:
            EmptyTableError: The table has no rows.
        """
        with self._add_source_to_errors():
            specs = self._infer_initial_specs()
            for _ in range(_MAX_PASS_COUNT):
                summaries = self._run_pass(specs, summarize, combine)
                if self.format.resolve_skipped_lines():
                    specs = self._infer_initial_specs()
                    summaries = self._run_pass(specs, summarize, combine)
                if not self.row_count:
                    raise EmptyTableError(f"{self.source.name}: has a header but no rows.")
                next_specs = self._inferrer.infer_final_specs(self.parse_statistics)
                self.parse_specs = specs
                if next_specs == specs:
                    break
                specs = next_specs
        time_encodings = {
            name: encoding for name, encoding in self.file_metadata.time_encodings.items() if name in self.parse_specs
        }
        inferred_metadata = self._inferrer.build_metadata(self.parse_specs, self.parse_statistics)
        self.parsing_metadata = inferred_metadata | ParsingMetadata(time_encodings=time_encodings)
        self.column_notices = build_column_notices(
            self._inferrer, self.parse_specs, self.parse_statistics, self.file_metadata.position_unit
        )
        if not quiet:
            for notice in self.file_metadata.notices:
                events.log_warning(f"{self.source.name}: {notice}")
            for name, notice in self.column_notices.items():
                events.log_warning(f"{self.source.name}: column {name!r}: {notice}.")
        return summaries[0]

    def _infer_initial_specs(self) -> dict[str, ColumnParseSpec]:
        """Infer the specs from the start of the first chunk, and estimate the row count from that chunk's size."""
        parse_statistics = {name: ParseStatistics() for name in self._selected_names}
        for chunk in itertools.islice(self.format.iter_chunks(self._selected_names), 1):
            for name, cells in chunk.parse(self._selected_names, {}).columns.items():
                parse_statistics[name] = self._parser.parse_cells(cells[:_SAMPLE_ROW_COUNT], ColumnParseSpec("text"))[1]
                file_size = self.file_metadata.size or 0
                self._expected_row_count = int(_ROW_ESTIMATE_MARGIN * len(cells) * file_size / max(1, chunk.size))
        return self._inferrer.infer_initial_specs(parse_statistics)

    def _find_date_time_pairs(self, date_name: str) -> tuple[Any, Any] | None:
        """Return the distinct pairs of a date column and the first time-of-day column, as two arrays, or None."""
        first_columns = next(self.format.iter_chunks(self.column_names)).parse(self.column_names, {}).columns
        normalized = {name: normalize_array(cells) for name, cells in first_columns.items()}
        time_names = [
            name
            for name, cells in normalized.items()
            if name != date_name and is_string_type(cells.type) and dates.are_times_of_day(cells)
        ]
        if not time_names:
            return None
        pair_names = [date_name, time_names[0]]
        pairs: set[tuple[str, str]] = set()
        for chunk in self.format.iter_chunks(pair_names):
            columns = chunk.parse(pair_names, {}).columns.values()
            pairs.update(zip(*(normalize_array(cells).to_pylist() for cells in columns), strict=True))
            if len(pairs) > _MAX_DATE_TIME_PAIRS:
                return None
        date_cells, time_cells = (pa.array(cells, pa.string()) for cells in zip(*pairs, strict=True))
        return date_cells, time_cells

    def _run_pass[Summary](
        self,
        specs: dict[str, ColumnParseSpec],
        summarize: Callable[[Any], Summary],
        combine: Callable[[Summary, Summary], Summary],
    ) -> list[Summary]:
        """Parse all rows with `specs`, and set `parse_statistics` and `row_count`.

        Returns:
            A list with the combined summary, or an empty list if there are no rows. A summary may itself be None.
        """
        arrow_types = self._select_native_types(specs)

        def process_chunk(chunk: RawChunk) -> tuple[RawChunk, int, dict[str, ParseStatistics], list[Summary]]:
            parsed_chunk = chunk.parse(self._selected_names, arrow_types)
            columns = {}
            statistics = {}
            for name, cells in parsed_chunk.columns.items():
                columns[name], statistics[name] = self._parser.parse_cells(
                    cells, specs[name], parsed_chunk.get_line_number
                )
            table = pa.table(columns)
            return chunk, len(table), statistics, [summarize(table)] if len(table) else []

        self.parse_statistics = {name: ParseStatistics() for name in self._selected_names}
        self.row_count = 0
        combined: list[Summary] = []
        with self._track_progress() as advance:
            for chunk, row_count, chunk_statistics, summaries in parallel.iter_in_threads(
                process_chunk, self.format.iter_chunks(self._selected_names)
            ):
                advance(chunk.size)
                self.row_count += row_count
                for name, statistics in chunk_statistics.items():
                    self.parse_statistics[name].merge(statistics)
                if summaries:
                    combined = [combine(combined[0], summaries[0])] if combined else summaries
        return combined

    def _select_native_types(self, specs: dict[str, ColumnParseSpec]) -> dict[str, Any]:
        """Return the Arrow type of each column that the format's native parser may convert directly."""
        arrow_types = {}
        for name, spec in specs.items():
            if spec.unit:
                continue
            if spec.column_type == "number" and not spec.has_fractions_or_offsets:
                arrow_types[name] = pa.int64()
            elif spec.column_type == "number" and spec.format == self._parser.decimal_mark:
                arrow_types[name] = pa.float64()
            elif spec.format == dates.ISO_FORMAT and not spec.has_fractions_or_offsets and not self._parser.options.na:
                arrow_types[name] = dates.TIMESTAMP_TYPE
        return arrow_types

    def _track_progress(self) -> AbstractContextManager[events.ProgressCallback]:
        return events.track_progress(f"Reading {self.source.name}", self.file_metadata.size)

    @contextmanager
    def _add_source_to_errors(self) -> Iterator[None]:
        """Convert I/O and data errors to a FileError that names the file. A UsageError passes unchanged."""
        with self.source.translate_errors():
            try:
                yield
            except FileError, UsageError:
                raise
            except FuzzytxError as error:
                raise self.source.make_error(error.message, error.hint) from error


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    text: Sequence[str] = (),
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    na: Sequence[str] = (),
    no_header: bool = False,
    sheet: str | None = None,
    header_row: int | None = None,
    keep_rows: bool = False,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Read a table from delimited text, Parquet, a workbook, JSON Lines, ARFF or KEEL.

    Omitted options are inferred from the file. The decisions are logged to the `fuzzytx` logger.

    Args:
        path: The file, or `-` for standard input.
        columns: The columns to read, which keep the file's order. Default: all.
        text: The columns to keep verbatim, instead of parsing them as numbers or dates.
        sep: The separator: one character, `tab` or `space`.
        decimal: The decimal mark, `.` or `,`.
        encoding: The text encoding, such as `cp1252`.
        date_format: The `strptime` format of dates, such as `%d/%m/%Y`.
        na: Additional missing-value markers, such as `-200`.
        no_header: Whether the first row is data. The columns are then named c1, c2, ...
        sheet: The workbook's sheet, by name or by number from `"1"`. Default: the fullest visible sheet.
        header_row: The one-based line number of the header. Lines above it are skipped.
        keep_rows: Whether to keep the rows that would be skipped as totals, units or a footer.
        jobs: The number of threads, which does not affect the result. Default: all cores.
    """
    with parallel.limit_threads(jobs):
        options = ReadOptions(
            sep=sep,
            decimal=decimal,
            encoding=encoding,
            date_format=date_format,
            na=na,
            no_header=no_header,
            sheet=sheet,
            header_row=header_row,
            keep_rows=keep_rows,
        )
        reader = TableReader(path, options)
        reader.select_columns(reader.match_columns(columns) or None, dict.fromkeys(reader.match_columns(text), "typed"))
        table = reader.read()
    for name, spec in reader.parse_specs.items():
        # int64 also represents long codes exactly, and every fuzzytx function treats such integers as codes.
        is_codes = spec == ColumnParseSpec("text", CODES_FORMAT)
        if is_codes and table[name].notna().all() and not reader.parse_statistics[name].has_leading_zeros:
            with suppress(ValueError, OverflowError):
                table[name] = pa.array(table[name].astype(frames.TEXT_DTYPE)).cast(pa.int64()).to_numpy().copy()
    return table
