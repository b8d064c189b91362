"""Parsing of formatted numbers: either decimal mark, thousands marks, currency symbols and percent signs.

A cell is normalized by a list of substitutions and then matched against one pattern for each decimal mark. Both `re`
and Arrow (RE2) run the patterns, so they use only the syntax that the two share.
"""

import contextlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.core.arrays import FloatArray

MISSING_MARKERS = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "#na", "nan", "-nan", "nat", "<na>", "null", "none", "nil", "missing", "\\n"]
    + [character * count for character in "?.*-–—" for count in range(1, 7)]
    + [":", "…", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]
    + [sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")]
)
"""The cells that denote a missing value in a numeric or date column, in lower case."""

EXACT_INTEGER_LIMIT = 2**53
"""From this magnitude on, float64 cannot distinguish consecutive integers."""

# Every integer of this many digits is below `EXACT_INTEGER_LIMIT`.
_EXACT_DIGIT_COUNT = 15
# Cells tested before the full column, so that ordinary text is rejected at a constant cost.
_PRECHECK_CELL_COUNT = 32

INFINITY_PATTERN = r"(?i)^[+-]?(?:inf|infinity|∞)$"
_UNIT_PATTERN = r"(?:US|R|A|C|HK|NZ)?\$|[€£¥₹₽₩₺₪%]|USD|EUR|GBP|CHF|JPY|zł|kr\.?"
_UNIT_ALIASES = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "kr.": "kr"}
_SUBSTITUTIONS = [
    ("−", "-"),  # Unicode minus
    (rf"^([(+-]?) ?(?:{_UNIT_PATTERN}) ?", r"\1"),  # $5
    (rf" ?(?:{_UNIT_PATTERN})(\)?)$", r"\1"),  # 5 %
    (r"^\(([0-9.,' ]+)\)$", r"-\1"),  # (5), an accounting negative
    (r"^([0-9]+[.,][0-9.,]+)-$", r"-\1"),  # 5.00-, a trailing minus
    (r"^\+", ""),
]
_THOUSANDS_MARKS = {".": r"[, '’]", ",": r"[. '’]"}
# The integer part is ungrouped, grouped in threes, or grouped as in India (12,34,567).
_NUMBER_PATTERNS = {
    decimal_mark: (
        rf"^-?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:{thousands}[0-9]{{2}})+{thousands}[0-9]{{3}})"
        rf"(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+)(?:[eE][+-]?[0-9]+)?$"
    )
    for decimal_mark, thousands in _THOUSANDS_MARKS.items()
}
_NUMBER_REGEXES = {decimal_mark: re.compile(pattern) for decimal_mark, pattern in _NUMBER_PATTERNS.items()}
_UNFORMATTED_REGEX = re.compile(r"[0-9.,eE-]*")
DECIMAL_MARKS = tuple(_NUMBER_PATTERNS)


def find_decimal_marks(cell: str) -> list[str]:
    """Return the decimal marks under which `cell` is a number; empty if it is not a number."""
    if not _UNFORMATTED_REGEX.fullmatch(cell) or cell.endswith("-"):
        if "No" in map(unicodedata.category, cell):
            return []
        cell = unicodedata.normalize("NFKC", cell).strip()
        if not any(map(str.isdigit, cell)):
            return []
        for pattern, replacement in _SUBSTITUTIONS:
            cell = re.sub(pattern, replacement, cell)
    return [decimal_mark for decimal_mark, regex in _NUMBER_REGEXES.items() if regex.match(cell)]


def infer_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the majority decimal mark of the cells that only one mark parses, or None if there are none."""
    votes = [marks[0] for marks in map(find_decimal_marks, cells) if len(marks) == 1]
    return max(DECIMAL_MARKS, key=votes.count) if votes else None


def parse_with_each_mark(cells: Any) -> dict[str, Any]:
    """Parse trimmed Arrow strings into a float64 array for each decimal mark. An unparseable cell becomes null."""
    # Superscripts (category No) are rejected first, because NFKC would turn the footnote of 1234² into a digit.
    cells = pc.utf8_normalize(pc.if_else(pc.match_substring_regex(cells, r"\p{No}"), None, cells), "NFKC")
    for pattern, replacement in _SUBSTITUTIONS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    values_by_mark = {}
    for decimal_mark, pattern in _NUMBER_PATTERNS.items():
        matching = pc.if_else(pc.match_substring_regex(cells, pattern), cells, None)
        ungrouped = pc.replace_substring_regex(matching, _THOUSANDS_MARKS[decimal_mark], "")
        values_by_mark[decimal_mark] = pc.replace_substring(ungrouped, decimal_mark, ".").cast(pa.float64())
    return values_by_mark


def parse_floats(cells: Any, decimal_mark: str) -> FloatArray:
    """Parse Arrow strings with one decimal mark. A cell that is not a finite number becomes NaN."""
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    parsed = None
    if decimal_mark == "." or not pc.any(pc.match_substring(cells, ".")).as_py():
        with contextlib.suppress(pa.ArrowInvalid):
            parsed = pc.replace_substring(cells, decimal_mark, ".").cast(pa.float64())
    if parsed is None:
        parsed = parse_with_each_mark(cells)[decimal_mark]
    values = parsed.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


def parse_numeric_sentinels(na_markers: Sequence[str], decimal_mark: str | None) -> list[float]:
    """Return the values of the numeric `na_markers`, so that the marker `-200` also matches the cell `-200.0`."""
    if not na_markers:
        return []
    values_by_mark = parse_with_each_mark(pa.array(na_markers, pa.string()))
    by_preference = [values_by_mark[mark] for mark in (decimal_mark or ".", *DECIMAL_MARKS)]
    return list(pc.coalesce(*by_preference).drop_null().to_pylist())


def detect_units(cells: Any, values_by_mark: Mapping[str, Any]) -> tuple[dict[str, str], bool]:
    """Find the unit symbols of the numbers in an Arrow string array.

    Args:
        cells: Trimmed strings.
        values_by_mark: The result of `parse_with_each_mark(cells)`.

    Returns:
        An example cell for each symbol, with "" for no symbol; and whether any number is not in plain notation.
    """
    values = pc.coalesce(*values_by_mark.values())
    is_formatted = pc.match_substring_regex(cells.filter(values.is_valid()), r"[^0-9.eE+-]|\..*\.|-$")
    # Zero is the same in every unit.
    cells = cells.filter(pc.not_equal(values, 0))
    units = pc.struct_field(pc.extract_regex(cells, f"(?P<unit>{_UNIT_PATTERN})"), 0).fill_null("")
    examples = {
        _UNIT_ALIASES.get(unit, unit): cells[pc.index(units, unit).as_py()].as_py()
        for unit in units.unique().to_pylist()
    }
    return examples, bool(pc.any(is_formatted).as_py())


def has_long_integers(cells: Any) -> bool:
    """Return whether any of the Arrow strings is an integer of magnitude `EXACT_INTEGER_LIMIT` or more."""
    candidates = cells.filter(pc.greater(pc.binary_length(cells), _EXACT_DIGIT_COUNT))
    integers = candidates.filter(pc.match_substring_regex(candidates, r"^[+-]?[0-9]+$"))
    return bool(len(integers)) and pc.max(pc.abs(integers.cast(pa.float64()))).as_py() >= EXACT_INTEGER_LIMIT


def are_digit_strings(cells: Any) -> bool:
    """Return whether an Arrow array consists of strings of ASCII digits."""
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return False
    subsets = (cells.drop_null()[:_PRECHECK_CELL_COUNT], cells)
    return all(pc.all(pc.ascii_is_decimal(subset)).as_py() for subset in subsets)


def has_leading_zeros(cells: Any) -> bool:
    """Return whether any of the Arrow strings is a zero-padded or hexadecimal integer, such as `007` or `0x1F`."""
    candidates = cells.filter(pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1)))
    if not len(candidates):
        return False
    return bool(pc.any(pc.match_substring_regex(candidates, r"^0(?:[0-9]+|[xX][0-9a-fA-F]+)$")).as_py())
