"""The layout of a delimited text table: its separator, header and majority column types."""

import csv
import functools
import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

from fuzzytx.io.parsing import dates, numbers

Row = list[str]

# Placeholders for a pending value occur in data rows, so they are no evidence of a header.
_PLACEHOLDER_REGEX = re.compile(
    r"(?i)tb[acd]|pending|unknown|n\.?[./ ]?[adr]\.?|not \w+|no data|todo|error|x+|\?+|[<>]=? ?[\d.,]+"
)
# Records parsed per acquisition of the lock. Larger batches lock less often, but parse more than a sample needs.
_RECORD_BATCH_SIZE = 64
# Layout inference classifies the same sampled cells many times. A larger cache holds a wider sample, in more memory.
_CELL_TYPE_CACHE_SIZE = 1 << 15
_field_limit_lock = threading.Lock()


class Record(NamedTuple):
    """A row of cells, with the one-based numbers of its first and last lines."""

    first_line: int
    last_line: int
    cells: Row

    @property
    def is_blank(self) -> bool:
        """Whether every cell is empty or whitespace."""
        return not any(map(str.strip, self.cells))


@dataclass
class TextLayout:
    """How to split a text into the cells of a table.

    Attributes:
        separator: The field separator. A space stands for any run of spaces and tabs.
        padding: A second separator that a re-export appended to the lines, or "".
        column_names: The names from the header, before deduplication.
        header_rows: The header rows verbatim, for recognizing a repeated header.
        field_count: The fields per row, including empty ones after the last column.
        skip_line_count: The number of lines before the data.
        has_initial_space: Whether a space follows each separator.
        is_blank_line_missing: Whether a blank line is a missing value, as in a table of one column.
        column_types: The most common `classify_cell` result in each column of the sample.
        sample: The first data rows.
        decimal_mark: The decimal mark that the sample indicates, or None.
        notices: Messages about the inferred layout.
    """

    separator: str
    _: KW_ONLY
    padding: str = ""
    column_names: list[str] = field(default_factory=list)
    header_rows: list[Row] = field(default_factory=list)
    field_count: int = 0
    skip_line_count: int = 0
    has_initial_space: bool = False
    is_blank_line_missing: bool = False
    column_types: list[str] = field(default_factory=list)
    sample: list[Record] = field(default_factory=list)
    decimal_mark: str | None = None
    notices: list[str] = field(default_factory=list)

    def normalize_text(self, text: str) -> str:
        """Remove the padding from the lines of `text`, and collapse whitespace if that is the separator."""
        if self.padding:
            text = re.sub(rf"{re.escape(self.padding)}+(?=[\r\n]|\Z)", "", text)
        return collapse_whitespace(text) if self.separator == " " else text

    def iter_records(self, text: str, first_line: int = 1) -> Iterator[Record]:
        """Yield the records of a normalized `text` that starts at line number `first_line`."""
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=self.separator, skipinitialspace=self.has_initial_space
        )
        # Records are parsed in batches, because the lock must not be held across a yield.
        while True:
            batch = []
            with _raise_field_size_limit(len(text)):
                consumed_line_count = reader.line_num
                for cells in reader:
                    batch.append(Record(first_line + consumed_line_count, first_line + reader.line_num - 1, cells))
                    consumed_line_count = reader.line_num
                    if len(batch) == _RECORD_BATCH_SIZE:
                        break
            yield from batch
            if len(batch) < _RECORD_BATCH_SIZE:
                return

    def has_expected_width(self, row: Row) -> bool:
        """Return whether `row` has a field for each column, and only blank fields after them."""
        column_count = len(self.column_names) or self.field_count
        return len(row) >= column_count and not any(map(str.strip, row[column_count:]))

    def split_by_type_match(self, row: Row) -> tuple[Row, Row]:
        """Return the cells in numeric and date columns that match their column's type, and those that do not.

        Missing values and placeholders are in neither list.
        """
        matching = []
        mismatching = []
        for column_type, cell in zip(self.column_types, map(str.strip, row), strict=False):
            if column_type in ("number", "date") and (cell_type := classify_cell(cell)):
                if cell_type == column_type:
                    matching.append(cell)
                elif not is_placeholder(cell):
                    mismatching.append(cell)
        return matching, mismatching

    def has_type_match(self, row: Row) -> bool:
        """Return whether any cell in a numeric or date column has that type, as in a data row."""
        return bool(self.split_by_type_match(row)[0])

    def has_type_mismatch(self, row: Row) -> bool:
        """Return whether any cell in a numeric or date column has another type, as in a header row."""
        return bool(self.split_by_type_match(row)[1])

    def get_text_cells(self, row: Row) -> Row:
        """Return the non-blank cells of `row` that are in text columns, stripped."""
        return [
            cell.strip()
            for column_type, cell in zip(self.column_types, row, strict=False)
            if column_type == "text" and cell.strip()
        ]

    def is_comment(self, row: Row) -> bool:
        """Return whether `row` starts with # and does not resemble data.

        The caller must ignore the result if `SkippedLines.has_hash_rows` is set.
        """
        if not row or not row[0].lstrip().startswith("#"):
            return False
        if not self.has_expected_width(row):
            return True
        matching, mismatching = self.split_by_type_match(row)
        is_single_cell = not any(map(str.strip, row[1:])) and self.column_types != ["text"]
        return row[0].lstrip().startswith(("# ", "##")) and not matching and (is_single_cell or bool(mismatching))


@contextmanager
def _raise_field_size_limit(length: int) -> Iterator[None]:
    """Let the csv module read fields of up to `length` characters. Its limit is process-wide, so it is restored."""
    with _field_limit_lock:
        previous_limit = csv.field_size_limit()
        csv.field_size_limit(max(previous_limit, length))
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


@functools.lru_cache(maxsize=_CELL_TYPE_CACHE_SIZE)
def classify_cell(cell: str) -> str:
    """Return "number", "date" or "text", or "" for a missing value."""
    cell = cell.strip()
    if cell.lower() in numbers.MISSING_MARKERS:
        return ""
    if numbers.find_decimal_marks(cell):
        return "number"
    return "date" if dates.find_date_formats(cell) else "text"


def is_placeholder(cell: str) -> bool:
    """Return whether a stripped `cell` stands for a pending value, as `tbd` does. A single letter can be a name."""
    return len(cell) > 1 and bool(_PLACEHOLDER_REGEX.fullmatch(cell))


def is_horizontal_rule(row: Row) -> bool:
    """Return whether `row` is a rule, as under the header in SQL client output. A `---` cell is a missing value."""
    line = "".join(row)
    return not line.strip("-_=+|: ") and bool(re.search(r"[-=]{7}|_{3}|-\+-", line)) and len(row) < 2


def collapse_whitespace(text: str) -> str:
    """Replace each run of spaces and tabs by one space, and remove those at the start and end of each line."""
    return re.sub(r"(?m)^ | (?=\r?$)", "", re.sub(r"[ \t]+", " ", text))
