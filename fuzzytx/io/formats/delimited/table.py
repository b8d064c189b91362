"""The delimited text format: blocks of complete records, which Arrow parses on several threads.

A block that contains anything but data rows (comments, totals, repeated headers, malformed rows) falls back to the csv
module, which is slower but tracks line numbers.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fuzzytx.core.arrays import Array
from fuzzytx.core.jit.compiler import kernel
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io import formula_guard
from fuzzytx.io.formats.delimited import footer, stacked_tables, totals
from fuzzytx.io.formats.delimited.layout import Record, Row, TextLayout
from fuzzytx.io.formats.delimited.records import RecordSplitter
from fuzzytx.io.formats.protocol import FileMetadata, ParsedChunk, RawChunk, SkippedLines, TableFormat
from fuzzytx.io.formats.text import TextSource, count_byte
from fuzzytx.io.names import deduplicate_names
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing import numbers
from fuzzytx.io.parsing.arrow_types import combine_chunks
from fuzzytx.messages import format_list, format_option

# A shorter block is appended to the previous one, so that the last chunk contains the entire footer.
_MIN_CHUNK_BYTES = 1 << 16
# A shorter block takes less time to parse as text than `_has_leading_zero_field` takes to compile.
_MIN_KERNEL_BYTES = 1 << 20
# Lines that a footer or total row with quoted text may span. More would scan further back for an unmatched quote.
_MAX_RECORD_LINES = 20
# Last data rows checked for a total's label. More would trigger the verification pass more often.
_LAST_ROW_COUNT = 3
# Line numbers listed in a notice, which should fit on one line.
_MAX_REPORTED_LINES = 5
# Leading characters of a header row that identify a repeat. A shorter prefix sends more blocks to the slow path.
_HEADER_PREFIX_LENGTH = 40
# Infinities are excluded, so that the cell parser can count and report them.
_NULL_MARKERS = [marker for marker in numbers.MISSING_MARKERS if not re.match(numbers.INFINITY_PATTERN, marker)]
_ARROW_NULL_VALUES = sorted(
    {spelling for marker in _NULL_MARKERS for spelling in (marker, marker.upper(), marker.title())} | {"NaN"}
)
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}


@kernel
def _has_leading_zero_field(data: Array, separator: np.uint8) -> bool:
    """Return whether a zero and a digit or letter follow a separator, line end, space or quote.

    The 08 of a time or date, as in 08:30, is excluded. The loop is branch-free so that it vectorizes.
    """
    has_match = np.uint8(0)
    for i in range(len(data) - 3):
        previous = data[i]
        first = data[i + 1]
        second = data[i + 2]
        third = data[i + 3]
        is_field_start = (previous == separator) | (previous <= ord("'"))
        is_date_or_time = (third == ord(":")) | ((third >= ord("-")) & (third <= ord("/")))
        has_match = np.uint8(
            has_match
            | (is_field_start & (first == ord("0")) & (second >= ord("0")) & (second != separator) & ~is_date_or_time)
        )
    return bool(has_match)


class DelimitedFormat(TableFormat):
    """CSV and similar text. With `has_only_data`, no line after the header is a comment, footer or total."""

    _has_formula_guards = True

    def __init__(self, text: TextSource, layout: TextLayout, options: ReadOptions, has_only_data: bool = False) -> None:
        self._text = text
        self._layout = layout
        self._keep_rows = options.keep_rows or has_only_data
        self._has_formula_guards &= not has_only_data
        self._line_end = text.detect_line_end()
        column_names = self._remove_formula_guards(pa.array(layout.column_names, pa.string())).to_pylist()
        self.metadata = FileMetadata(
            column_names=deduplicate_names(column_names, layout.notices),
            description=f"text separated by {_SEPARATOR_NAMES.get(layout.separator, layout.separator)}",
            size=text.size,
            decimal_mark=options.decimal or layout.decimal_mark,
            is_point_ambiguous=layout.separator == ";",
            notices=layout.notices,
            skipped_lines=SkippedLines(has_hash_rows=True) if has_only_data else None,
        )
        layout.decimal_mark = self.metadata.decimal_mark
        # Arrow needs a name for each empty field after the last column. The NUL avoids a clash with a real name.
        self._trailing_field_names = [f"\0{j}" for j in range(layout.field_count - len(layout.column_names))]
        self._comment_lines: set[int] = set()
        self._last_rows: list[Record] = []

    @property
    def _skipped_lines(self) -> SkippedLines:
        return self.metadata.skipped_lines or SkippedLines()

    def iter_chunks(self, columns: Sequence[str]) -> Iterator[RawChunk]:
        """Yield the data rows, without the footer."""
        splitter = RecordSplitter(self._layout.separator, self._line_end)
        # Each block is held back until the next one arrives, because the last block must have its footer removed.
        pending_data: bytes | None = None
        pending_line = 0
        for data, first_line in splitter.iter_blocks(self._text.iter_buffers(), self._layout.skip_line_count):
            if pending_data is not None and len(data) < _MIN_CHUNK_BYTES:
                pending_data += data
                continue
            if pending_data is not None:
                yield self._make_chunk(pending_data, pending_line)
            pending_data = data
            pending_line = first_line
        if pending_data is not None:
            yield self._make_chunk(self._strip_footer(pending_data, pending_line), pending_line)

    def resolve_skipped_lines(self) -> bool:
        """Verify the suspected comments and total rows, with one extra pass each. Return whether the rows changed."""
        if self.metadata.skipped_lines is not None:
            return False
        self.metadata.skipped_lines = SkippedLines(has_hash_rows=bool(self._comment_lines) and self._has_hash_rows())
        if self._comment_lines and not self._skipped_lines.has_hash_rows:
            self._report_lines(sorted(self._comment_lines), "skipped as a comment.")
        if not self._keep_rows and totals.should_verify_totals(self._layout, self._last_rows):
            total_lines, unverified_lines = totals.find_total_lines(
                self._layout, self._iter_text_chunks(self.metadata.column_names)
            )
            self.metadata.skipped_lines = self._skipped_lines._replace(total_lines=frozenset(total_lines))
            self._report_lines(
                total_lines,
                f"skipped as the totals of other rows; {format_option('keep_rows', True)} reads every row as data.",
            )
            self._report_lines(
                unverified_lines, "read as data, since it cannot be proven to hold totals; delete it if it does."
            )
        return self._skipped_lines != SkippedLines()

    def _has_hash_rows(self) -> bool:
        """Return whether any data row starts with #, other than with a missing-value marker such as #N/A."""
        name = self.metadata.column_names[0]
        for chunk in self._iter_text_chunks([name]):
            cells = pc.utf8_ltrim_whitespace(chunk.columns[name])
            hash_cells = pc.utf8_lower(cells.filter(pc.starts_with(cells, "#")))
            if set(hash_cells.unique().to_pylist()) - numbers.MISSING_MARKERS:
                return True
        return False

    def _iter_text_chunks(self, columns: Sequence[str]) -> Iterator[ParsedChunk]:
        return (chunk.parse(columns, {}) for chunk in self.iter_chunks(columns))

    def _report_lines(self, line_numbers: Sequence[int], predicate: str) -> None:
        """Add the notice "line N is `predicate`", unless `line_numbers` is empty or an earlier pass added it."""
        if not line_numbers:
            return
        if len(line_numbers) == 1:
            notice = f"line {line_numbers[0]:,} is {predicate}"
        else:
            notice = f"each of lines {format_list(line_numbers, _MAX_REPORTED_LINES)} is {predicate}"
        if notice not in self.metadata.notices:
            self.metadata.notices.append(notice)

    def _make_chunk(self, data: bytes, first_line: int) -> RawChunk:
        return RawChunk(functools.partial(self._parse_chunk, data, first_line), len(data))

    def _strip_footer(self, data: bytes, first_line: int) -> bytes:
        """Return the last block up to its last data row, and store the last rows for the detection of totals."""
        # The byte offsets of the last records' boundaries, found from the end.
        offsets = [len(data)]
        while offsets[-1] and len(offsets) <= footer.MAX_FOOTER_RECORDS:
            start = self._find_record_start(data, offsets[-1])
            if start is None:
                break
            offsets.append(start)
        offsets.reverse()
        records = self._parse_records(data[offsets[0] :], first_line + count_byte(self._line_end, data[: offsets[0]]))
        if len(records) != len(offsets) - 1:
            return data
        if self._keep_rows:
            footer_start = max((index + 1 for index, record in enumerate(records) if not record.is_blank), default=0)
        else:
            skip_comments = not self._skipped_lines.has_hash_rows
            footer_start = len(records) - footer.count_footer_records(self._layout, records, skip_comments)
        if footer_start == 0 and offsets[0] == 0:
            return data
        stacked_tables.reject_later_table(self._layout, records[footer_start:], is_footer=True)
        self._last_rows = [record for record in records[:footer_start] if not record.is_blank][-_LAST_ROW_COUNT:]
        footer_records = [record for record in records[footer_start:] if not record.is_blank]
        self._comment_lines.update(
            record.first_line for record in footer_records if self._layout.is_comment(record.cells)
        )
        # A Markdown code fence or a DOS end-of-file byte needs no notice.
        note_lines = [
            record.first_line
            for record in footer_records
            if record.first_line not in self._comment_lines and not record.cells[0].startswith(("```", "\x1a"))
        ]
        self._report_lines(note_lines, "skipped as a footer.")
        return data[: offsets[footer_start]]

    def _find_record_start(self, data: bytes, end: int) -> int | None:
        """Return the offset of the record that ends at offset `end`, or None if its quotes make that ambiguous."""
        start = end
        for line_count in range(1, _MAX_RECORD_LINES + 1):
            start = data.rfind(self._line_end, 0, max(0, start - 1)) + 1
            if data.count(b'"', start, end) % 2 == 0:
                # Two inch marks in different rows also give an even count.
                return start if line_count == 1 or len(self._parse_records(data[start:end], 1)) == 1 else None
        return None

    def _parse_records(self, data: bytes, first_line: int) -> list[Record]:
        return list(self._layout.iter_records(self._layout.normalize_text(data.decode()), first_line))

    def _parse_chunk(
        self, data: bytes, first_line: int, column_names: Sequence[str], arrow_types: Mapping[str, Any]
    ) -> ParsedChunk:
        """Parse a block by the first method to work: Arrow with `arrow_types`, Arrow as text, or the csv module."""
        layout = self._layout
        if layout.separator == " " or layout.padding:
            data = layout.normalize_text(data.decode()).encode()
        # Arrow does not recognize a quote that follows a space.
        if not (layout.has_initial_space and b'"' in data) and not self._has_lines_to_skip(data, first_line):
            if pa.int64() in arrow_types.values() and self._can_have_leading_zeros(data):
                arrow_types = {name: arrow_type for name, arrow_type in arrow_types.items() if arrow_type != pa.int64()}
            for attempted_types in (arrow_types, {}) if arrow_types else ({},):
                with contextlib.suppress(pa.ArrowInvalid):
                    table = self._parse_with_arrow(data, column_names, attempted_types)
                    if self._can_have_non_data_rows(table, column_names, data):
                        break
                    # A second header would have failed a typed conversion. Arrow skips the blank line above it.
                    if not attempted_types and self._can_have_later_table(data, len(table)):
                        stacked_tables.reject_later_table(layout, self._parse_records(data, first_line))
                    columns = {name: self._strip_initial_spaces(combine_chunks(table[name])) for name in column_names}
                    return self._build_chunk(data, columns, self._make_line_lookup(data, first_line, len(table)))
        line_numbers, rows = self._parse_data_rows(data, first_line)
        cells_by_name = dict(zip(self.metadata.column_names, zip(*rows, strict=True), strict=False))
        columns = {name: pa.array(cells_by_name.get(name, ()), pa.string()) for name in column_names}
        return self._build_chunk(data, columns, line_numbers.__getitem__)

    def _build_chunk(self, data: bytes, columns: dict[str, Any], get_line_number: Callable[[int], int]) -> ParsedChunk:
        if b"'" in data:
            columns = {name: self._remove_formula_guards(cells) for name, cells in columns.items()}
        return ParsedChunk(columns, get_line_number)

    def _remove_formula_guards(self, cells: Any) -> Any:
        return formula_guard.remove_guard(cells) if self._has_formula_guards and cells.type == pa.string() else cells

    @property
    def _should_check_tables(self) -> bool:
        """Whether to search for a second table, which is unnecessary once a full pass has found none."""
        return not self._keep_rows and self.metadata.skipped_lines is None and self._layout.field_count > 1

    def _can_have_later_table(self, data: bytes, row_count: int) -> bool:
        """Return whether a block of `row_count` rows is unchecked and has an empty line, but is not double-spaced."""
        has_extra_lines = self._should_check_tables and row_count < count_byte(self._line_end, data) < 2 * row_count - 1
        return has_extra_lines and any(line_ends in data for line_ends in (b"\n\n", b"\n\r\n", b"\r\r"))

    def _has_lines_to_skip(self, data: bytes, first_line: int) -> bool:
        """Return whether a block has a total row, or may have a comment with as many fields as a data row."""
        if self._skipped_lines.total_lines:
            last_line = first_line + count_byte(self._line_end, data)
            if any(first_line <= total_line <= last_line for total_line in self._skipped_lines.total_lines):
                return True
        # The substring searches are a fast prefilter for the regular expression.
        can_have_comments = not self._skipped_lines.has_hash_rows and b"#" in data and (b"# " in data or b"##" in data)
        return can_have_comments and bool(re.search(rb'(?:\A|[\r\n])[ "]*#[ #]', data))

    def _can_have_leading_zeros(self, data: bytes) -> bool:
        """Return whether any field may have a leading zero, as in 007, which parsing it as int64 would discard."""
        if len(data) < _MIN_KERNEL_BYTES or not data.endswith(self._line_end) or re.match(rb"0\w", data):
            return True
        return _has_leading_zero_field(np.frombuffer(data, np.uint8), np.uint8(ord(self._layout.separator)))

    def _parse_with_arrow(self, data: bytes, column_names: Sequence[str], arrow_types: Mapping[str, Any]) -> Any:
        """Return an Arrow table of `column_names` and the trailing fields. Columns not in `arrow_types` are strings."""
        included_names = [*column_names, *self._trailing_field_names]
        return csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                column_names=self.metadata.column_names + self._trailing_field_names,
                use_threads=False,
                block_size=len(data) + 1,
            ),
            csv.ParseOptions(
                delimiter=self._layout.separator,
                newlines_in_values=b'"' in data,
                ignore_empty_lines=not self._layout.is_blank_line_missing,
            ),
            csv.ConvertOptions(
                column_types={name: arrow_types.get(name, pa.string()) for name in included_names},
                include_columns=included_names,
                null_values=_ARROW_NULL_VALUES,
                decimal_point=self.metadata.decimal_mark or ".",
                check_utf8=False,
            ),
        )

    def _can_have_non_data_rows(self, table: Any, column_names: Sequence[str], data: bytes) -> bool:
        """Return whether a parsed block may have a blank row, a repeated header or a value after the last column."""
        layout = self._layout
        if any(pc.max(pc.binary_length(table[name])).as_py() for name in self._trailing_field_names):
            return True
        is_suspect_row = None
        # Typed columns come first, because one without nulls rules out every row at no cost.
        for name in sorted(column_names, key=lambda name: table[name].type == pa.string()):
            cells = table[name]
            if cells.type != pa.string():
                if not cells.null_count:
                    return False
                is_suspect_cell = pc.is_null(cells)
            else:
                j = self.metadata.column_names.index(name)
                header_cells = [cell.strip() for row in layout.header_rows for cell in row[j : j + 1]]
                is_suspect_cell = pc.is_in(pc.ascii_trim_whitespace(cells), pa.array(["", *header_cells]))
            is_suspect_row = is_suspect_cell if is_suspect_row is None else pc.and_(is_suspect_row, is_suspect_cell)
            if not pc.any(is_suspect_row).as_py():
                return False
        if len(column_names) == len(self.metadata.column_names) or self._line_end == b"\r":
            return True
        # A row is suspect in the selected columns, so search the raw lines to cover the other columns too.
        header_patterns = [
            b'[" ]*'.join(
                re.escape(character.encode()) for character in layout.separator.join(row)[:_HEADER_PREFIX_LENGTH]
            )
            for row in layout.header_rows
        ]
        non_data_pattern = rb'(?m)^(?:[ \t"%b]+\r?$|"?(?:%b))' % (
            re.escape(layout.separator.encode()),
            b"|".join(header_patterns) or b"(?!)",
        )
        return bool(re.search(non_data_pattern, data))

    def _strip_initial_spaces(self, cells: Any) -> Any:
        return pc.ascii_ltrim(cells, " ") if self._layout.has_initial_space and cells.type == pa.string() else cells

    def _make_line_lookup(self, data: bytes, first_line: int, row_count: int) -> Callable[[int], int]:
        """Return a function from row index to line number. It is rarely called, so it computes the numbers lazily."""

        @functools.cache
        def compute_line_numbers() -> Sequence[int]:
            line_count = count_byte(self._line_end, data) + (0 if data.endswith(self._line_end) else 1)
            if line_count == row_count:
                return range(first_line, first_line + row_count)
            return self._parse_data_rows(data, first_line)[0]

        return lambda row_index: compute_line_numbers()[row_index]

    def _parse_data_rows(self, data: bytes, first_line: int) -> tuple[list[int], list[Row]]:
        """Return the line numbers and cells of a block's data rows. Raise FuzzytxError for a wrong field count."""
        layout = self._layout
        skipped_lines = self._skipped_lines
        column_count = len(self.metadata.column_names)
        line_numbers = []
        rows = []
        records = self._parse_records(data, first_line)
        if self._should_check_tables:
            stacked_tables.reject_later_table(layout, records)
        for record in records:
            row = [""] if record.is_blank and layout.is_blank_line_missing else record.cells
            if (record.is_blank and not layout.is_blank_line_missing) or record.first_line in skipped_lines.total_lines:
                continue
            if column_count > 1 and row in layout.header_rows:
                continue
            if not skipped_lines.has_hash_rows and layout.is_comment(row):
                self._comment_lines.add(record.first_line)
                continue
            if not layout.has_expected_width(row):
                raise self._make_width_error(record)
            line_numbers.append(record.first_line)
            rows.append(row[:column_count])
        return line_numbers, rows

    def _make_width_error(self, record: Record) -> FuzzytxError:
        """Return the error for a record with too few or too many fields."""
        column_count = len(self.metadata.column_names)
        if len(record.cells) < column_count:
            hint = "the file may be truncated; complete the line or delete it."
        else:
            hint = (
                f"quote any value that contains {self._layout.separator!r}, "
                f"or specify the separator with {format_option('sep', ...)}."
            )
        return FuzzytxError(
            f"line {record.first_line:,} has {len(record.cells)} fields, but the table has {column_count} columns.",
            hint,
        )
