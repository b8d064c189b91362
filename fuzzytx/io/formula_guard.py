"""The apostrophe that keeps a spreadsheet from running a cell of delimited text as a formula.

Text that has apostrophes before a formula gets one more, so that `remove_guard` is the exact inverse of `add_guard`.
"""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from fuzzytx.io.parsing.arrow_types import get_string_buffers

# A lookup table of the first bytes that `_FORMULA_PATTERN` can match. 0xEF starts the full-width operators.
_CAN_START_FORMULA = np.isin(np.arange(256), list(b"'=+-@ \t\r\n\f\xef"))
_FORMULA_PATTERN = r"^'*(?:[\t\r]|\s*[=+\-@＝＋－＠])"
# Signed numbers and runs of dashes start like formulas, but a spreadsheet executes nothing for them.
_SAFE_LITERAL_PATTERN = (
    r"^'*\s*(?:-+|[+-][$€£]?[0-9.,][0-9.,' \x{a0}\x{202f}]*(?:[eE][+-]?[0-9]+)?\s*[%€]?|[+-](?i:inf|infinity))\s*$"
)


def add_guard(cells: Any) -> Any:
    """Prefix an apostrophe to the formulas in a `pa.string()` array without nulls."""
    # The raw buffer is searched first, because a regular expression takes 50 times as long per cell.
    data, offsets = get_string_buffers(cells)
    if not len(data):
        return cells
    is_candidate = _CAN_START_FORMULA[data.take(offsets[:-1], mode="clip")]
    if not is_candidate.any():
        return cells
    candidates = cells.filter(is_candidate)
    guarded = pc.if_else(_match_formulas(candidates), pc.binary_join_element_wise("'", candidates, ""), candidates)
    return pc.replace_with_mask(cells, is_candidate, guarded)


def remove_guard(cells: Any) -> Any:
    """Remove from Arrow strings the apostrophes that `add_guard` adds. Others, as in `'t Hooft`, remain."""
    has_apostrophe = pc.starts_with(cells, "'")
    if not pc.any(has_apostrophe).as_py():
        return cells
    return pc.if_else(pc.and_(has_apostrophe, _match_formulas(cells)), pc.utf8_slice_codeunits(cells, 1), cells)


def _match_formulas(cells: Any) -> Any:
    return pc.and_not(
        pc.match_substring_regex(cells, _FORMULA_PATTERN), pc.match_substring_regex(cells, _SAFE_LITERAL_PATTERN)
    )
