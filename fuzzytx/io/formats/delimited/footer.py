"""Detection of the footer of a text table: trailing lines that cannot be data rows."""

import re
from collections.abc import Sequence

from fuzzytx.io.formats.delimited.layout import Record, Row, TextLayout, classify_cell, is_horizontal_rule
from fuzzytx.io.formats.delimited.totals import find_total_label

# Trailing records examined. More would allow longer footers, at the cost of more parsing in Python on every pass.
MAX_FOOTER_RECORDS = 30
_FOOTER_PHRASE_REGEX = re.compile(
    r"(?i)\W*(?:(?:sources?|notes?|quelle)\s*:|(?:generated|exported|printed|created)(?: (?:on|by|at|from)\b|:)"
    r"|copyright\b|end of (?:the )?(?:report|file|data|table|list|export|statement|results?)\b)"
    r"|\*+ ?\w+ |[©`\x1a]|\(\d+ rows?\b"
)
# A cell with this many words is prose. A lower count would also match names.
_MIN_PROSE_WORD_COUNT = 3


def count_footer_records(layout: TextLayout, last_records: Sequence[Record], skip_comments: bool) -> int:
    """Return how many of `last_records`, counted from the end, are blank, notes or, with `skip_comments`, comments."""
    footer_start = 0
    is_after_blank = False
    for index, record in enumerate(last_records):
        if record.is_blank or is_horizontal_rule(record.cells):
            is_after_blank = True
        elif layout.is_comment(record.cells):
            if not skip_comments:
                footer_start = index + 1
        elif not _is_footer_note(layout, record.cells, is_after_blank):
            footer_start = index + 1
            is_after_blank = False
    return len(last_records) - footer_start


def _is_footer_note(layout: TextLayout, row: Row, is_after_blank: bool) -> bool:
    """Return whether a row is a note, based on its wording, a preceding blank line, or text in a numeric column."""
    non_blank_cells = [cell.strip() for cell in row if cell.strip()]
    first_cell = non_blank_cells[0]
    if (
        classify_cell(first_cell) != "text"
        or not re.search(r"[^\d\s:./+-]", first_cell)
        or layout.column_types == ["text"]
    ):
        return False
    matching, mismatching = layout.split_by_type_match(row)
    has_mismatch = bool(mismatching)
    has_footer_phrase = bool(_FOOTER_PHRASE_REGEX.match(first_cell))
    word_count = len(first_cell.split())
    if not layout.has_expected_width(row):
        # A truncated data row has cells of the right types, and must remain so that it raises an error.
        is_prose = not matching and (has_mismatch or word_count >= _MIN_PROSE_WORD_COUNT)
        return has_footer_phrase or is_after_blank or is_prose or bool(find_total_label([first_cell.partition(":")[0]]))
    if matching:
        return False
    if layout.field_count == 1:
        return has_footer_phrase or (is_after_blank and has_mismatch and word_count > 1)
    is_single_cell = len(non_blank_cells) == 1
    if has_footer_phrase and (is_single_cell or is_after_blank or has_mismatch or ":" in first_cell):
        return True
    return is_single_cell and (
        (has_mismatch and (word_count > 1 or is_after_blank))
        or (is_after_blank and word_count >= _MIN_PROSE_WORD_COUNT)
    )
