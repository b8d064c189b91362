"""Inference of a text table's layout from its first lines: field count, column types, column names and first row."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from fuzzytx import limits
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.formats.delimited.header_rows import HeaderRole, get_leading_cells, join_header_rows
from fuzzytx.io.formats.delimited.header_search import count_actual_comments, find_header
from fuzzytx.io.formats.delimited.layout import Record, Row, TextLayout, classify_cell, is_horizontal_rule
from fuzzytx.io.formats.delimited.separator import COMMENT_REGEX, detect_separator
from fuzzytx.io.formats.delimited.stacked_tables import reject_earlier_table
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing import numbers
from fuzzytx.messages import format_list, format_option

# Non-comment rows in the sample. More would outweigh a longer title, but every row is classified in Python.
_SAMPLE_ROW_COUNT = 120
# Bounds the sample of a file that consists mostly of comments.
_MAX_SAMPLE_RECORDS = 5000
# Column types come from as many rows as fit in this cell budget, so that wide tables stay fast, but from no fewer than
# the minimum, so that one odd row cannot decide.
_TYPE_SAMPLE_CELLS = 3000
_MIN_TYPE_SAMPLE_ROWS = 8
# Leading cells of a header row that are searched for text, which bounds the cost in a wide table.
_TEXT_SEARCH_CELLS = 50


def infer_layout(head: str, options: ReadOptions) -> TextLayout:
    """Infer the layout of a table from `head`, the first complete lines of its text."""
    ignored_line_count = (options.header_row or 1) - 1
    first_line = ignored_line_count + 1
    if ignored_line_count:
        head = "".join(re.split(r"\r\n?|\n", head, maxsplit=ignored_line_count)[ignored_line_count:])
    layout = detect_separator(head, options.sep)
    head = layout.normalize_text(head)
    sample = _sample_records(layout, head, first_line)
    if not sample:
        raise FuzzytxError(f"has no rows from line {first_line} on." if ignored_line_count else "has no rows.")
    later_rows = [record.cells for record in sample[len(sample) // 2 :] if len(record.cells) > 1]
    if later_rows and layout.separator != " " and all(cell[:1] in " " for row in later_rows for cell in row[1:]):
        layout.has_initial_space = True
        sample = _sample_records(layout, head, first_line)
    comment_count = len(list(itertools.takewhile(lambda record: COMMENT_REGEX.match(record.cells[0]), sample)))
    if options.header_row or comment_count == len(sample):
        comment_count = 0
    _profile_columns(layout, [record.cells for record in sample[comment_count:]])
    comment_count = count_actual_comments(layout, sample, comment_count)
    if header := find_header(layout, sample, comment_count, options):
        reject_earlier_table(layout, sample[comment_count : min(header)], sample[min(header)].first_line)
        _set_names_from_header(layout, sample, header, comment_count)
    else:
        _set_default_names(layout, sample, comment_count, options)
    layout.sample = [record for record in sample if record.first_line > layout.skip_line_count]
    # In a double-spaced file, a blank line follows every line, including the header, and is not a missing value.
    line_numbers = [layout.skip_line_count, *(record.first_line for record in layout.sample)]
    is_double_spaced = {following - previous for previous, following in itertools.pairwise(line_numbers)} == {2}
    layout.is_blank_line_missing = len(layout.column_names) == 1 and not is_double_spaced
    return layout


def _sample_records(layout: TextLayout, head: str, first_line: int) -> list[Record]:
    """Return the first non-blank records. Comments are included, but do not count toward `_SAMPLE_ROW_COUNT`."""
    sample = []
    row_count = 0
    for record in itertools.islice(layout.iter_records(head, first_line), layout.skip_line_count, None):
        if record.is_blank:
            continue
        sample.append(record)
        if not COMMENT_REGEX.match(record.cells[0]):
            row_count += 1
        if row_count == _SAMPLE_ROW_COUNT or len(sample) > _MAX_SAMPLE_RECORDS:
            break
    return sample


def _profile_columns(layout: TextLayout, rows: Sequence[Row]) -> None:
    """Set the field count, column types and decimal mark. The first quarter of `rows` may be a title, so is skipped."""
    length_counts = Counter(map(len, rows[len(rows) // 4 :]))
    layout.field_count = max(length_counts, key=lambda length: (length_counts[length], length))
    limits.COLUMNS.check(layout.field_count)
    full_rows = [row for row in rows if len(row) == layout.field_count]
    max_row_count = max(_MIN_TYPE_SAMPLE_ROWS, _TYPE_SAMPLE_CELLS // layout.field_count)
    data_rows = full_rows[1:][len(full_rows) // 4 :][:max_row_count] or full_rows
    layout.column_types = [_find_majority_type(cells) for cells in zip(*data_rows, strict=True)]
    marked_cells = {cell.strip() for row in data_rows for cell in row if "," in cell or "." in cell}
    default_mark = "." if layout.separator == "," and "," not in "".join(marked_cells) else None
    layout.decimal_mark = numbers.infer_decimal_mark(marked_cells) or default_mark


def _find_majority_type(cells: Sequence[str]) -> str:
    """Return the most common type of the non-missing `cells`, or "" if all are missing."""
    cell_types = [cell_type for cell_type in map(classify_cell, cells) if cell_type]
    return max(("number", "date", "text"), key=cell_types.count) if cell_types else ""


def _set_names_from_header(
    layout: TextLayout, sample: Sequence[Record], header: dict[int, HeaderRole], comment_count: int
) -> None:
    """Set the column names, header rows and start of the data from the roles that `find_header` returned."""
    first, last = min(header), max(header)
    column_names = _build_column_names(layout, sample, header)
    if first < comment_count:
        column_names = _strip_comment_marker(column_names, layout.separator)
    while column_names and not column_names[-1]:
        column_names.pop()
    column_count = _count_used_columns(layout, sample[comment_count:])
    header_width = max(len(sample[i].cells) for i, role in header.items() if role == "names")
    first_cells = [record.cells[0] for record in sample[last + 1 : last + 4]]
    if header_width == column_count - 1 and first_cells == ["1", "2", "3"]:
        column_names.insert(0, "")  # R writes no header cell for its row names.
    elif header_width < column_count:
        column_count = header_width
        layout.field_count = header_width
    layout.column_names = column_names + [""] * (column_count - len(column_names))
    layout.field_count = max(layout.field_count, len(layout.column_names))
    layout.skip_line_count = sample[last].last_line
    # A header row without text is not recorded, because a data row could equal it.
    layout.header_rows = [
        sample[i].cells for i in header if "text" in map(classify_cell, sample[i].cells[:_TEXT_SEARCH_CELLS])
    ]
    _report_skipped_title(layout, sample, comment_count, first)


def _build_column_names(layout: TextLayout, sample: Sequence[Record], header: dict[int, HeaderRole]) -> list[str]:
    """Join the header rows into names, and add notices about the rows that are joined or skipped."""

    def get_rows(role: HeaderRole) -> list[Row]:
        return [sample[i].cells for i in header if header[i] == role]

    def get_line_numbers(role: HeaderRole) -> list[int]:
        return [sample[i].first_line for i in header if header[i] == role]

    name_rows = get_rows("names")
    unit_rows = get_rows("units")
    index_rows = get_rows("index")
    keep_rows_hint = f"{format_option('keep_rows', True)} reads it as data."
    column_names = join_header_rows(name_rows)
    has_unit_without_name = any(
        unit and not name for row in unit_rows for name, unit in zip(column_names[1:], row[1:], strict=False)
    )
    has_duplicate_names = len(set(filter(None, column_names))) < sum(map(bool, column_names))
    if unit_rows and (has_unit_without_name or has_duplicate_names):
        column_names = join_header_rows([*name_rows, *unit_rows])
    elif not all(map(is_horizontal_rule, unit_rows)):
        lines = format_list(get_line_numbers("units"))
        layout.notices.append(f"line {lines} is skipped as a row of units; {keep_rows_hint}")
    if metadata_lines := get_line_numbers("metadata"):
        first_line = metadata_lines[0]
        lines = f"each of lines {first_line} to {metadata_lines[-1]}" if metadata_lines[1:] else f"line {first_line}"
        layout.notices.append(f"{lines} is skipped as metadata of the columns; {keep_rows_hint}")
    for row in index_rows:
        keys = get_leading_cells(row)
        column_names[: len(keys)] = keys
    if unused_lines := get_line_numbers("unused"):
        layout.notices.append(f"line {format_list(unused_lines)} is skipped as more of the header; {keep_rows_hint}")
    elif len(name_rows) + len(index_rows) > 1:
        lines = f"{sample[min(header)].first_line} to {sample[max(header)].first_line}"
        layout.notices.append(f"the names come from lines {lines}; {format_option('header_row')} takes them from one.")
    return column_names


def _strip_comment_marker(column_names: list[str], separator: str) -> list[str]:
    """Remove the # from a header written as a comment, as NumPy's is. In `# rooms,# baths`, it is part of the names."""
    if separator == " ":
        return column_names[1:]
    if any(name.startswith("#") for name in column_names[1:]):
        return column_names
    return [column_names[0].lstrip("# "), *column_names[1:]]


def _set_default_names(layout: TextLayout, sample: Sequence[Record], comment_count: int, options: ReadOptions) -> None:
    """Set empty column names, which become c1, c2, ..., and the start of the data for a table without a header."""
    column_count = _count_used_columns(layout, sample[comment_count:])
    keep_title = options.no_header or options.keep_rows
    start = next(
        i for i in range(comment_count, len(sample)) if keep_title or not _is_title(layout, sample[i:], column_count)
    )
    # The supposed title could be the header of one column of numbers with decimal commas.
    if (
        start > comment_count
        and layout.field_count == 2
        and layout.separator == ","
        and not options.sep
        and "text" not in layout.column_types
    ):
        raise FuzzytxError(
            f"line {sample[start].first_line}: {','.join(sample[start].cells)!r} is ambiguous; "
            "it could be two numbers or one with a decimal comma.",
            f"pass {format_option('sep', 'semicolon')} for one column, or {format_option('sep', 'comma')} for two.",
        )
    if not options.no_header:
        layout.notices.append(
            f"there is no header row, so the columns are c1, c2, ...; {format_option('header_row')} names one."
        )
    layout.column_names = [""] * column_count
    layout.skip_line_count = sample[start].first_line - 1
    _report_skipped_title(layout, sample, comment_count, start)


def _count_used_columns(layout: TextLayout, records: Sequence[Record]) -> int:
    """Return the number of columns up to the last one that has a non-blank cell."""
    positions = (
        j + 1 for record in records for j, cell in enumerate(record.cells[: layout.field_count]) if cell.strip()
    )
    return max(positions, default=0)


def _report_skipped_title(layout: TextLayout, sample: Sequence[Record], comment_count: int, start: int) -> None:
    if start > comment_count:
        layout.notices.append(f"the table starts on line {sample[start].first_line}; the title above it is skipped.")


def _is_title(layout: TextLayout, records: Sequence[Record], column_count: int) -> bool:
    """Return whether the first of `records` is a title: a short row of text, with no data cells, above other rows."""
    row = records[0].cells
    is_short = len(row) < layout.field_count or sum(map(bool, row)) <= column_count / 2
    return len(records) > 1 and is_short and classify_cell(row[0]) == "text" and not layout.has_type_match(row)
