"""Column types for workbooks and JSON, which type each cell instead of each column."""

import re
from dataclasses import dataclass, field

from fuzzytx.io.parsing import numbers
from fuzzytx.io.parsing.statistics import DeclaredType

# Examples that vote on the decimal mark. Each one more costs a regular-expression match.
_MAX_EXAMPLE_COUNT = 200
# Strings of this length or more are not tested as numbers, which saves time on free text.
_NUMBER_LENGTH_LIMIT = 30


@dataclass
class CellTypeCounts:
    """A summary of the cell types in one column.

    Attributes:
        number_count: The cells stored as numbers.
        numeric_strings: Examples of strings that parse as numbers but are not plain digits, such as `0,5` and `12%`.
    """

    number_count: int = 0
    numeric_strings: set[str] = field(default_factory=set)

    def add_string(self, cell: str) -> None:
        """Record a cell that is stored as a string."""
        if cell.isdecimal() or len(self.numeric_strings) >= _MAX_EXAMPLE_COUNT:
            return
        if len(cell) < _NUMBER_LENGTH_LIMIT and re.search(r"\d", cell) and numbers.find_decimal_marks(cell):
            self.numeric_strings.add(cell)

    def infer_declared_type(self, table_has_numbers: bool) -> DeclaredType | None:
        """Return the type that the cells declare, or None. A table that stores only strings declares no types."""
        if self.numeric_strings:
            return None
        if self.number_count:
            return "number"
        return "string" if table_has_numbers else None

    def select_decimal_mark(self, requested_mark: str | None) -> str:
        """Return the decimal mark to serialize the stored numbers with, so that they parse like the numeric strings."""
        if not self.numeric_strings:
            return "."
        return requested_mark or numbers.infer_decimal_mark(self.numeric_strings) or "."
