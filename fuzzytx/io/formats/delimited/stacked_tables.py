"""Detection of several tables in one text, which would otherwise be merged, or skipped as a title or a footer."""

import itertools
from collections.abc import Sequence

from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.formats.delimited.layout import Record, Row, TextLayout, classify_cell, is_placeholder
from fuzzytx.messages import format_option

# Rows that must agree in type to confirm the header above them. One row could be a line of metadata.
_MIN_ROW_COUNT = 2
# The same for a block that could be a title or a footer. These are often lists of keys and values, in two columns.
_MIN_NOTE_ROW_COUNT = 3
_MIN_KEY_VALUE_ROW_COUNT = 10


def reject_later_table(layout: TextLayout, records: Sequence[Record], is_footer: bool = False) -> None:
    """Raise FuzzytxError if `records` contain a new header after a blank line or a title, or with another width."""
    for i, (record, next_record) in enumerate(itertools.pairwise(records)):
        row = record.cells
        # Classifying cells is slow, so the checks that exclude every row of a double-spaced file come first.
        if len(next_record.cells) != len(row):
            continue
        if layout.has_expected_width(row):
            is_after_break = i > 0 and not any(map(str.strip, records[i - 1].cells[1:]))
            if not is_after_break or next_record.is_blank or not _has_only_mismatches(layout, row):
                continue
        if row not in layout.header_rows and _is_table_start(layout, records, i, is_footer):
            raise _make_error(record.first_line)


def reject_earlier_table(layout: TextLayout, title_records: Sequence[Record], header_line: int) -> None:
    """Raise FuzzytxError if the `title_records` above the header on `header_line` contain a table."""
    if any(_is_table_start(layout, title_records, i, can_be_note=True) for i in range(len(title_records))):
        raise _make_error(header_line)


def _make_error(line_number: int) -> FuzzytxError:
    return FuzzytxError(
        f"has several tables: another one starts on line {line_number:,}.",
        f"save each table separately; {format_option('header_row', ...)} can select the last one.",
    )


def _has_only_mismatches(layout: TextLayout, row: Row) -> bool:
    matching, mismatching = layout.split_by_type_match(row)
    return bool(mismatching) and not matching


def _count_cells(row: Row) -> int:
    """Return the number of cells up to the last non-blank one."""
    return next((j for j in range(len(row), 0, -1) if row[j - 1].strip()), 0)


def _is_table_start(layout: TextLayout, records: Sequence[Record], index: int, can_be_note: bool) -> bool:
    """Return whether the record at `index` has only distinct names, above rows that have other types or its width."""
    header = records[index].cells
    width = _count_cells(header)
    # The first column may be an unnamed index.
    names = [cell.strip() for cell in header[:width]][0 if width < 3 or header[0].strip() else 1 :]
    if width < 2 or len(set(names)) < len(names) or names[0].startswith("#"):
        return False
    if any(classify_cell(name) != "text" or is_placeholder(name) for name in names):
        return False
    row_count = _MIN_ROW_COUNT
    if can_be_note:
        row_count = _MIN_KEY_VALUE_ROW_COUNT if width == 2 else _MIN_NOTE_ROW_COUNT
    rows = [record.cells for record in records[index + 1 : index + 1 + row_count]]
    if len(rows) < row_count or any(len(row) != len(header) or not 1 < _count_cells(row) <= width for row in rows):
        return False
    column_types = [set(map(classify_cell, cells)) for cells in zip(*rows, strict=True)]
    if any(types in ({"number"}, {"date"}) for types in column_types):
        return True
    # Rows of text alone are distinguishable only by their width, after a blank line.
    is_after_blank = index > 0 and records[index - 1].is_blank
    return is_after_blank and not can_be_note and not layout.has_expected_width(header)
