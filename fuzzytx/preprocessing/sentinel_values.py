"""Detection of sentinel values: codes such as 99, 999 or -1 that mean "missing" in a numeric column.

They only get a notice, because a sentinel cannot be told from a real value with certainty.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.events import log_warning
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.messages import format_count, format_list, format_option
from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.encoding import InputField
from fuzzytx.preprocessing.rating_scale import is_truncated

# For each number of digits: 999, the survey codes 998 and 997, 888 and 777.
_HIGH_CODES = frozenset(
    code
    for nines in (10**digit_count - 1 for digit_count in range(1, 10))
    for code in (nines, nines - 1, nines - 2, nines // 9 * 8, nines // 9 * 7)
)
_LOW_CODES = frozenset({-1, -2, -3, *(-code for code in _HIGH_CODES)})
_CODES = _HIGH_CODES | _LOW_CODES
# A code this many times as large as any other value is a sentinel in any number of rows.
_MIN_MAGNITUDE_RATIO = 5
# Otherwise it needs this many rows, and this many unused integers between it and a run of nearly consecutive ones.
_MIN_SPIKE_ROWS = 5
_MIN_UNUSED_INTEGERS = 2
# The fraction of the integers in their range that the other values must use, to count as nearly consecutive.
_MIN_INTEGER_DENSITY = 0.7
# Fewer values that are not consecutive may be a list of prices or sizes, of which the code is simply the largest.
_MIN_DISTINCT_VALUES = 10
# The rows expected below a negative code that adjoins the other values, if it were only their lower tail.
_MIN_EXPECTED_TAIL_ROWS = 5


def warn_about_target_sentinels(name: str, values: Array, labels: Sequence[Label], row_count: int) -> None:
    """Log a notice if a target appears to hold sentinel values.

    Args:
        name: The target's name.
        values: Its numbers, or its codes of `labels`.
        labels: The class labels, or none for a numeric target.
        row_count: The number of rows of the table, of which `values` may be a sample.
    """
    candidates = np.array([values.min(), values.max()])
    if labels:
        candidates = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce").to_numpy(float)
    if _CODES.intersection(candidates.tolist()):
        _warn_about_column(f"the target {name!r}", candidates[values] if labels else values, row_count)


def warn_about_input_sentinels(fields: Sequence[InputField], features: Features, row_count: int) -> None:
    """Log a notice for each numeric input that appears to hold sentinel values.

    `features` holds the values of `fields` before any projection, in all `row_count` rows or in a sample of them.
    """
    bounds = features.bounds
    for field, column, low, high in zip(fields, features.columns, bounds.low, bounds.high, strict=True):
        if field.field_type == "number" and _CODES.intersection([low, high]):
            _warn_about_column(f"column {field.column!r}", column, row_count)


def _warn_about_column(subject: str, values: Array, row_count: int) -> None:
    sentinels = find_sentinel_values(values)
    if not sentinels:
        return
    is_sentinel = np.isin(values, sentinels)
    others = values[np.isfinite(values) & ~is_sentinel]
    sample_text = f" of a sample of {len(values):,}" if len(values) < row_count else ""
    log_warning(
        f"{subject} has {format_list(f'{value:.0f}' for value in sentinels)} in "
        f"{format_count(int(is_sentinel.sum()), 'row')}{sample_text}, and otherwise runs from "
        f"{format_number(float(others.min()))} to {format_number(float(others.max()))}. "
        f"If that is a code for a missing value, name it with {format_option('na')}."
    )


def find_sentinel_values(values: Array) -> list[float]:
    """Return the conventional codes at either end of `values` that stand apart from the rest, in increasing order."""
    distinct, counts = np.unique(values[np.isfinite(values)].astype(float), return_counts=True)
    # Every candidate at the lower end is set aside, so that -999 cannot mask 99.
    start = _count_leading_codes(distinct, _LOW_CODES)
    stop = len(distinct)
    for index in range(stop - _count_leading_codes(distinct[::-1], _HIGH_CODES), stop):
        if _is_isolated(distinct[index], int(counts[index:].sum()), distinct[start:index]):
            stop = index
            break
    while start and not (
        _is_isolated(distinct[start - 1], int(counts[:start].sum()), distinct[start:stop])
        or _is_negative_code(distinct[:stop], counts, start)
    ):
        start -= 1
    return [*distinct[:start].tolist(), *distinct[stop:].tolist()]


def _count_leading_codes(values: FloatArray, codes: frozenset[int]) -> int:
    return next((index for index, value in enumerate(values) if value not in codes), len(values))


def _is_isolated(code: float, row_count: int, others: FloatArray) -> bool:
    """Return whether a gap separates `code`, with its `row_count`, from the sorted distinct `others`."""
    if len(others) < 2:
        return False
    low, high = others[[0, -1]].tolist()
    is_consecutive = not (others % 1).any() and len(others) >= _MIN_INTEGER_DENSITY * (high - low + 1)
    if abs(code) >= _MIN_MAGNITUDE_RATIO * max(-low, high):
        return is_consecutive or len(others) >= _MIN_DISTINCT_VALUES
    gap = max(code - high, low - code)
    return bool(is_consecutive and row_count >= _MIN_SPIKE_ROWS and gap > _MIN_UNUSED_INTEGERS)


def _is_negative_code(distinct: FloatArray, counts: IntArray, start: int) -> bool:
    """Return whether the `distinct` values before `start` are codes in a column that is otherwise non-negative."""
    others = distinct[start:]
    if len(others) < 2 or others[0] < 0:
        return False
    # A symmetric scale, such as -2 to 2, has negative values of its own.
    if others[-1] == -distinct[0]:
        return False
    if others[0] - distinct[start - 1] > 1:
        return bool(counts[:start].sum() >= _MIN_SPIKE_ROWS)
    # -1 next to 0 may be the lower tail of the other values.
    return start == 1 and is_truncated(counts[0], counts[1], _MIN_EXPECTED_TAIL_ROWS)
