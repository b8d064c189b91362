"""Spreadsheet workbooks (xlsx, xls, ods).

A sheet can have titles, multi-row headers and totals just as a text file can, so it is converted to CSV and read by
`delimited`. The types of its cells are passed along as declared column types.
"""

import csv
import dataclasses
import datetime
import io
import itertools
import zipfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import pyarrow.compute as pc
lazy from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)

from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io import names
from fuzzytx.io.formats import xlsx
from fuzzytx.io.formats.delimited.header import infer_layout
from fuzzytx.io.formats.delimited.layout import Record, TextLayout
from fuzzytx.io.formats.delimited.table import DelimitedFormat
from fuzzytx.io.formats.protocol import ParsedChunk
from fuzzytx.io.formats.text import BUFFER_BYTES, TextSource
from fuzzytx.io.formats.typed_cells import CellTypeCounts
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing.arrow_types import is_string_type
from fuzzytx.io.parsing.durations import DURATION_FORMAT
from fuzzytx.io.source import ByteSource
from fuzzytx.messages import format_list, format_option, suggest_choice

# Line breaks within a cell are replaced by Unicode noncharacters, so that line numbers equal row numbers.
_LINE_BREAK_ESCAPES = {"\n": "\ufdd0", "\r": "\ufdd1"}
_ESCAPE_TABLE = str.maketrans(_LINE_BREAK_ESCAPES)
_UNESCAPE_TABLE = str.maketrans({escape: line_break for line_break, escape in _LINE_BREAK_ESCAPES.items()})
_ODS_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# From here on, `repr` switches to scientific notation, and the last digits of a float are not significant.
_INTEGER_FORMAT_LIMIT = 1e16
# A used range above this size is rejected if it is nearly empty, because each of its cells costs time and memory.
_MAX_SPARSE_CELL_COUNT = 2_000_000
_MIN_FILLED_FRACTION = 0.002
# Serial 1, or 24:00. A spreadsheet's calendar has a 29 February 1900, so later days are offset by one.
_FIRST_SERIAL_DAY = datetime.datetime(1900, 1, 1)
_FIRST_OFFSET_DAY = datetime.datetime(1900, 3, 1)


def open_workbook(source: ByteSource, options: ReadOptions) -> DelimitedFormat:
    """Open the sheet that `options.sheet` selects, by default the visible one with the most filled cells."""
    sheet_name, rows, first_column = _read_sheet(source, options.sheet)
    # The blank rows above the used range have no cells, so they are filtered out here and not zipped strictly below.
    columns = list(zip(*filter(None, rows), strict=True))
    type_counts = list(map(_count_cell_types, columns))
    decimal_marks = [counts.select_decimal_mark(options.decimal) for counts in type_counts]
    text = _SheetText(source, [list(map(_format_cell, row, decimal_marks, strict=False)) for row in rows])
    options = dataclasses.replace(options, sep=",")
    sheet = _SheetFormat(text, infer_layout(text.read_head(), options), options, first_column)
    has_numbers = any(counts.number_count > 1 for counts in type_counts)
    sheet.metadata.declared_types = {
        name: declared_type
        for name, counts in zip(sheet.metadata.column_names, type_counts, strict=False)
        if (declared_type := counts.infer_declared_type(has_numbers))
    }
    sheet.metadata.time_encodings = {
        name: DURATION_FORMAT
        for name, column in zip(sheet.metadata.column_names, columns, strict=False)
        if datetime.timedelta in map(type, column)
    }
    sheet.metadata.description = f"workbook sheet {sheet_name!r}"
    sheet.metadata.size = None
    # The stored numbers were serialized above, so their decimal point is no evidence about the string cells.
    sheet.metadata.decimal_mark = options.decimal or ("," if "," in decimal_marks else None)
    return sheet


def _read_sheet(source: ByteSource, requested_sheet: str | None) -> tuple[str, list[list[Any]], int]:
    """Return a sheet's name, its rows from row 1, and the index of their first column.

    A merged cell's value is repeated in every row that it spans.
    """
    try:
        workbook = CalamineWorkbook.from_filelike(source.open_seekable())
        visible_names = [entry.name for entry in workbook.sheets_metadata if entry.visible == SheetVisibleEnum.Visible]
        candidates = visible_names if requested_sheet is None else [_match_sheet(requested_sheet, workbook.sheet_names)]
        sheets = {name: _load_sheet(source, workbook, name) for name in candidates}
        sheet_name = _select_fullest_sheet(sheets)
        if not sheets or (start := sheets[sheet_name].start) is None:
            raise FuzzytxError("has no rows.")
        _reject_sparse_sheet(sheets[sheet_name])
        first_row, first_column = start
        rows: list[list[Any]] = [[]] * first_row + sheets[sheet_name].to_python()
        try:
            merged_ranges = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True).merged_cell_ranges
        except MergedCellsNotSupported:
            merged_ranges = list(_iter_ods_merged_ranges(source, sheet_name))
    except CalamineError as error:
        raise FuzzytxError(
            f"is not a workbook that can be opened ({error}).", "if it is a ZIP archive, unzip it first."
        ) from error
    if requested_sheet is None and len(visible_names) > 1:
        log_warning(
            f"{source.name}: read the sheet with the most filled cells, {sheet_name!r}; "
            f"{format_option('sheet')} chooses from {format_list(visible_names)}."
        )
    _restore_durations(source, sheet_name, rows, first_column)
    for (top, left), (bottom, _) in merged_ranges:
        column = left - first_column
        if top < len(rows) and 0 <= column < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]
    return sheet_name, rows, first_column


def _load_sheet(source: ByteSource, workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    """Return a sheet, or raise FuzzytxError if calamine refuses the size of its used range."""
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    except CalamineError as error:
        if "Cell limit exceeded" not in str(error):
            raise
        raise _make_range_error(name, xlsx.find_last_cell(source.open_seekable(), name)) from error


def _make_range_error(sheet_name: str, last_cell: tuple[int, int] | None) -> FuzzytxError:
    extent = f" extends to {xlsx.format_cell_reference(*last_cell)}, and" if last_cell else ""
    return FuzzytxError(
        f"the used range of sheet {sheet_name!r}{extent} is too large to read.",
        f"delete any stray cells outside the table, or choose another sheet with {format_option('sheet', ...)}.",
    )


def _count_filled_cells(sheet: CalamineSheet) -> int:
    return sum(len(row) - row.count("") for row in sheet.iter_rows()) if sheet.start else 0


def _select_fullest_sheet(sheets: Mapping[str, CalamineSheet]) -> str:
    """Return the name of the first sheet with the most filled cells. The first of all is often a cover page."""
    if len(sheets) == 1:
        return next(iter(sheets))
    return max(sheets, key=lambda name: _count_filled_cells(sheets[name]), default="")


def _reject_sparse_sheet(sheet: CalamineSheet) -> None:
    cell_count = sheet.height * sheet.width
    if cell_count <= _MAX_SPARSE_CELL_COUNT:
        return
    # The running count of an ordinary sheet passes the minimum within its first rows.
    filled_counts = itertools.accumulate(len(row) - row.count("") for row in sheet.iter_rows())
    if not any(count >= _MIN_FILLED_FRACTION * cell_count for count in filled_counts):
        raise _make_range_error(sheet.name, sheet.end)


def _restore_durations(source: ByteSource, sheet_name: str, rows: list[list[Any]], first_column: int) -> None:
    """Replace in place the durations that calamine returns as times of day or, from 24 hours on, as dates in 1900."""
    time_columns = [
        j for j, cells in enumerate(zip(*filter(None, rows), strict=True)) if datetime.time in map(type, cells)
    ]
    if not time_columns:
        return
    for row_index, column_index, seconds in xlsx.iter_minute_second_cells(source.open_seekable(), sheet_name):
        # Excel also gives the format mm:ss.0 to full timestamps, which are not in `time_columns`.
        if column_index - first_column in time_columns:
            rows[row_index][column_index - first_column] = datetime.timedelta(seconds=seconds)
    for j in time_columns:
        # Serial 0 among dates is also returned as a time of day, so only the dates of 1900 are converted.
        for row in filter(None, rows):
            if isinstance(row[j], datetime.date) and row[j].year == _FIRST_SERIAL_DAY.year:
                row[j] = _format_elapsed_time(datetime.datetime.fromisoformat(row[j].isoformat()))


def _format_elapsed_time(timestamp: datetime.datetime) -> str:
    """Return a date of 1900 as the time since serial 0, such as `30:00:00`."""
    day_count = (timestamp - _FIRST_SERIAL_DAY).days + (2 if timestamp >= _FIRST_OFFSET_DAY else 1)
    return f"{24 * day_count + timestamp.hour}:{timestamp.time().isoformat().partition(':')[2]}"


def _iter_ods_merged_ranges(source: ByteSource, sheet_name: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """Yield the first and last (row, column) of each cell that spans rows, which calamine does not report for ODS."""
    with zipfile.ZipFile(source.open_seekable()) as archive:
        content = archive.read("content.xml")
    if b"number-rows-spanned" not in content:
        return
    (sheet,) = (
        element
        for element in ElementTree.fromstring(content).iter(f"{_ODS_NAMESPACE}table")
        if element.get(f"{_ODS_NAMESPACE}name") == sheet_name
    )
    top = 0
    for row in sheet.iter(f"{_ODS_NAMESPACE}table-row"):
        left = 0
        for cell in row:
            row_span = int(cell.get(f"{_ODS_NAMESPACE}number-rows-spanned", 1))
            if row_span > 1:
                yield (top, left), (top + row_span - 1, left)
            left += int(cell.get(f"{_ODS_NAMESPACE}number-columns-repeated", 1))
        top += int(row.get(f"{_ODS_NAMESPACE}number-rows-repeated", 1))


def _match_sheet(requested: str | int, sheet_names: list[str]) -> str:
    """Return the sheet that `requested` identifies by name, or else by one-based position."""
    requested = str(requested)
    if sheet_name := names.find_column(requested, sheet_names):
        return sheet_name
    if requested.isdecimal() and 1 <= int(requested) <= len(sheet_names):
        return sheet_names[int(requested) - 1]
    raise FuzzytxError(f"there is no sheet {requested!r}.", suggest_choice(requested, sheet_names))


def _count_cell_types(column: Sequence[object]) -> CellTypeCounts:
    counts = CellTypeCounts(sum(type(cell) in (int, float, datetime.timedelta) for cell in column))
    for cell in {cell for cell in column if isinstance(cell, str)}:
        counts.add_string(cell.strip())
    return counts


def _format_cell(cell: object, decimal_mark: str) -> object:
    """Return a cell as the CSV writer should get it: durations in seconds, and line breaks escaped."""
    cell = cell.total_seconds() if isinstance(cell, datetime.timedelta) else cell
    if not isinstance(cell, float):
        return cell.translate(_ESCAPE_TABLE) if isinstance(cell, str) and ("\n" in cell or "\r" in cell) else cell
    if cell.is_integer() and abs(cell) < _INTEGER_FORMAT_LIMIT:
        return int(cell)
    return repr(cell).replace(".", decimal_mark)


class _SheetFormat(DelimitedFormat):
    """The table in a `_SheetText`. Escaped line breaks are restored in cells, and become spaces in column names."""

    _has_formula_guards = False

    def __init__(self, text: TextSource, layout: TextLayout, options: ReadOptions, first_column: int) -> None:
        super().__init__(text, layout, options)
        self._first_column = first_column
        raw_names = [" ".join(name.translate(_UNESCAPE_TABLE).split()) for name in layout.column_names]
        self.metadata.column_names = names.deduplicate_names(raw_names, [])

    def _parse_chunk(
        self, data: bytes, first_line: int, column_names: Sequence[str], arrow_types: Mapping[str, Any]
    ) -> ParsedChunk:
        chunk = super()._parse_chunk(data, first_line, column_names, arrow_types)
        for line_break, escape in _LINE_BREAK_ESCAPES.items():
            if escape.encode() not in data:
                continue
            for name, cells in chunk.columns.items():
                if is_string_type(cells.type):
                    chunk.columns[name] = pc.replace_substring(cells, escape, line_break)
        return chunk

    def _make_width_error(self, record: Record) -> FuzzytxError:
        column_index = max(j for j, cell in enumerate(record.cells) if cell.strip())
        reference = xlsx.format_cell_reference(record.first_line - 1, self._first_column + column_index)
        return FuzzytxError(
            f"cell {reference} is outside the table's {len(self.metadata.column_names)} columns.",
            "delete it, or give its column a name.",
        )


class _SheetText(TextSource):
    """The rows of a sheet as in-memory CSV, with one line per row."""

    def __init__(self, source: ByteSource, rows: Sequence[Sequence[object]]) -> None:
        super().__init__(source, "utf-8")
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        self._data = text.getvalue().encode()

    def iter_buffers(self) -> Generator[bytes]:
        for start in range(0, len(self._data), BUFFER_BYTES):
            yield self._data[start : start + BUFFER_BYTES]
