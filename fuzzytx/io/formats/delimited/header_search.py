"""Location of the header in a sample of records, between any comments or title and the data.

The main evidence is a type mismatch: a header has text where the rows below it have numbers or dates.
"""

import itertools
import re
from collections.abc import Sequence

from fuzzytx.io.formats.delimited.header_rows import (
    HeaderRole,
    classify_header_row,
    has_unique_names,
    is_sequential_header,
    is_time_name_row,
)
from fuzzytx.io.formats.delimited.layout import Record, Row, TextLayout, classify_cell, is_horizontal_rule
from fuzzytx.io.formats.delimited.separator import COMMENT_REGEX
from fuzzytx.io.options import ReadOptions
from fuzzytx.messages import format_option

# Rows searched for the start of the header, and then for its end. More would allow longer titles, but mistake more
# irregular data rows for a header.
_MAX_SEARCH_ROWS = 40
# Rows that may be skipped as a title block even though they resemble data, so the limit is stricter.
_MAX_TITLE_BLOCK_ROWS = 20
# Labelled rows with text in numeric columns that prove a block of metadata. One could be a row of units above an
# opening balance, which is data.
_MIN_METADATA_TEXT_ROWS = 2
_NUMBER_SIGN_REGEX = re.compile(r"(?i)#\s*(?:$|of\b)")


def count_actual_comments(layout: TextLayout, sample: Sequence[Record], candidate_count: int) -> int:
    """Return how many of the first `candidate_count` records, which start with #, are comments.

    A data row such as `#1001,2.5` is not a comment, and neither is a header such as `# of rooms,price`.
    """
    next_row = sample[candidate_count].cells
    if layout.has_type_mismatch(next_row) or is_sequential_header(next_row):
        return candidate_count
    for comment_count in range(candidate_count, 0, -1):
        row = sample[comment_count - 1].cells
        if not layout.has_expected_width(row):
            return comment_count
        if layout.has_type_match(row) and row[0][1:2] != " ":
            continue
        # Above all-text rows, a header can be distinguished only from prose, which has a space after its commas.
        is_text_header = (
            set(layout.column_types) == {"text"} and len(row) > 1 and not any(cell.startswith(" ") for cell in row)
        )
        is_header = (is_text_header or _NUMBER_SIGN_REGEX.match(row[0])) and all(row[: layout.field_count])
        return comment_count - 1 if is_header else comment_count
    return 0


def find_header(
    layout: TextLayout, sample: Sequence[Record], comment_count: int, options: ReadOptions
) -> dict[int, HeaderRole]:
    """Return the role of each header row by its index in `sample`; empty if the table has no header."""
    if options.no_header:
        return {}
    start = 0 if options.header_row else _find_header_start(layout, sample, comment_count)
    if start is None:
        return {}
    roles = _collect_header_rows(layout, sample, start, options)
    if options.keep_rows or "index" in roles.values():
        return roles
    return _resolve_labelled_rows(layout, [record.cells for record in sample], start, roles, bool(options.header_row))


def _resolve_labelled_rows(
    layout: TextLayout, rows: Sequence[Row], start: int, roles: dict[int, HeaderRole], is_start_fixed: bool
) -> dict[int, HeaderRole]:
    """Return `roles`, revised for the rows below index `start` that have a label in a first column of dates or numbers.

    Statistical agencies describe each column in such rows, either above its name or below it.
    """
    if layout.column_types[0] not in ("date", "number"):
        return roles
    labelled = list(
        itertools.takewhile(
            lambda i: classify_cell(rows[i][0]) == "text" and layout.has_expected_width(rows[i]),
            range(start + 1, min(len(rows) - 1, start + _MAX_SEARCH_ROWS)),
        )
    )
    if not labelled:
        return roles
    last = labelled[-1]
    is_time_named_above = is_time_name_row(layout, rows[start])
    if rows[last - 1][0] and is_time_name_row(layout, rows[last]) and not (is_time_named_above or is_start_fixed):
        return {last: "names"}
    text_row_count = sum(layout.has_type_mismatch(["", *rows[i][1:]]) for i in labelled)
    if text_row_count < _MIN_METADATA_TEXT_ROWS:
        return roles
    has_values = any(layout.has_type_match(rows[i]) for i in labelled)
    if has_unique_names(rows[start]) and (has_values or is_time_named_above or not rows[start][0]):
        roles = {start: "names"}
    return roles | dict.fromkeys(range(max(roles) + 1, last + 1), "metadata")


def _find_header_start(layout: TextLayout, sample: Sequence[Record], comment_count: int) -> int | None:
    """Return the index in `sample` of the first candidate header row, or None if there is none."""
    rows = [record.cells for record in sample]
    typed_column_count = sum(column_type in ("number", "date") for column_type in layout.column_types)
    non_empty_column_count = sum(map(bool, layout.column_types))
    # Titles have few cells, so only rows that fill most of the columns are candidates.
    candidates = [i for i in range(comment_count, len(rows)) if sum(map(bool, rows[i])) > non_empty_column_count / 2]
    candidates = candidates or [comment_count]
    if not typed_column_count:
        return _find_text_table_header(rows, candidates, comment_count, non_empty_column_count)
    start = None
    for i in candidates[:_MAX_SEARCH_ROWS]:
        matching, mismatching = layout.split_by_type_match(rows[i])
        is_after_blank = i > comment_count and sample[i].first_line > sample[i - 1].last_line + 1
        has_text_in_other_column = any(
            classify_cell(cell) == "text"
            for column_type, cell in zip(layout.column_types, rows[i], strict=False)
            if column_type != "text"
        )
        if (
            is_after_blank
            and len(mismatching) == typed_column_count
            and i < min(_MAX_TITLE_BLOCK_ROWS, len(rows) / 2)
            and (layout.field_count <= 2 or start is None)
        ):
            start = i  # Whatever precedes a blank line and a row of names is a title block, even if it resembles data.
        elif i == candidates[0] and (mismatching or (has_text_in_other_column and not matching)):
            start = i
        elif matching and layout.field_count > 2 and len(rows[i]) == layout.field_count:
            break
    if start is not None:
        return start
    first = candidates[0]
    if is_sequential_header(rows[first]) and not any(is_sequential_header(rows[i]) for i in candidates[1:3]):
        if rows[first][0].strip() == "0":
            layout.notices.append(
                f"line {sample[first].first_line} is taken for names 0, 1, ...; "
                f"{format_option('no_header', True)} keeps it."
            )
        return first
    # The last comment may be the header. In space-separated text, its # is an extra field.
    last_comment = rows[comment_count - 1]
    expected_field_count = layout.field_count + 1 if layout.separator == " " else layout.field_count
    if comment_count and len(last_comment) == expected_field_count and layout.has_type_mismatch(last_comment):
        return comment_count - 1
    return None


def _find_text_table_header(
    rows: Sequence[Row], candidates: Sequence[int], comment_count: int, column_count: int
) -> int | None:
    """Return the first row of distinct names in an all-text table, or None if most of them recur in their columns."""

    def has_distinct_names(index: int) -> bool:
        # The top row may leave an index column unnamed.
        min_name_count = column_count - 1 if index == comment_count and column_count > 2 else column_count
        return len({cell.strip() for cell in rows[index]} - {""}) >= min_name_count

    start = next(filter(has_distinct_names, candidates), candidates[0])
    rows_below = [row for row in rows[start + 1 :] if len(row) == len(rows[start])]
    recurring_count = sum(column.count(cell) > 1 for cell, *column in zip(rows[start], *rows_below, strict=True))
    return None if recurring_count > len(rows[start]) / 2 else start


def _collect_header_rows(
    layout: TextLayout, sample: Sequence[Record], start: int, options: ReadOptions
) -> dict[int, HeaderRole]:
    """Return the role of each row of the header at index `start`, without the rows that turn out to be a title."""
    rows = [record.cells for record in sample]
    # Both levels of a pandas MultiIndex header leave the corner empty, and the upper may be too sparse to be `start`.
    if (
        start
        and not (options.header_row or rows[start][0] or rows[start - 1][0])
        and sample[start].first_line == sample[start - 1].last_line + 1
        and layout.has_expected_width(rows[start - 1])
    ):
        start -= 1
    roles: dict[int, HeaderRole] = {start: "names"}
    if options.keep_rows:
        return roles
    for i in range(start + 1, min(len(rows) - 1, start + _MAX_SEARCH_ROWS)):
        role = classify_header_row(layout, [rows[k] for k in roles], rows[i])
        has_valid_width = layout.has_expected_width(rows[i]) or is_horizontal_rule(rows[i])
        if role and has_valid_width and (role == "names" or i - 1 in roles):
            roles[i] = role
        elif not layout.has_type_mismatch(rows[i]) or "units" in roles.values():
            break
    if options.header_row:
        # Further rows of names belong to the header only if a units row or an index row below them confirms it.
        last = max(i for i, role in roles.items() if i == start or role != "names")
        return {i: "unused" if start < i and role == "names" else role for i, role in roles.items() if i <= last}
    first = max(i for i, role in roles.items() if role == "names")
    has_index_row = "index" in roles.values()
    while first and _is_upper_header_level(layout, rows[first - 1], rows[first], first - 1 in roles, has_index_row):
        first -= 1
    return {i: roles.get(i, "names") for i in range(first, max(roles) + 1)}


def _is_upper_header_level(
    layout: TextLayout, upper_row: Row, lower_row: Row, is_candidate: bool, has_index_row: bool
) -> bool:
    """Return whether `upper_row` is a further level of the names in `lower_row`, and not a title.

    Args:
        layout: The layout inferred so far.
        upper_row: The row directly above `lower_row`.
        lower_row: A row of names.
        is_candidate: Whether `upper_row` was classified as a header row on its own.
        has_index_row: Whether the header has an `index` row, which implies several levels.
    """
    if COMMENT_REGEX.match(upper_row[0]) or not layout.has_expected_width(upper_row):
        return False
    names = [cell.strip() for cell in lower_row[1:] if cell.strip()]
    if len(set(names)) < len(names) and any(map(str.strip, upper_row[1:])):
        return True
    column_types = layout.column_types[1:]
    upper_cells = [cell for column_type, cell in zip(column_types, upper_row[1:], strict=False) if column_type]
    is_prose = not layout.has_initial_space and any(cell.startswith(" ") for cell in upper_cells)
    has_unnamed_column = any(
        column_type and not cell.strip() for column_type, cell in zip(column_types, lower_row[1:], strict=False)
    )
    is_upper_complete = all(map(str.strip, upper_cells)) and layout.field_count > 2
    return is_candidate and not is_prose and (has_index_row or has_unnamed_column or is_upper_complete)
