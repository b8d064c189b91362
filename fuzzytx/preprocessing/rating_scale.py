"""Detection of a target on a bounded scale, such as a rating from 1 to 5 or a percentage.

A small count also has few distinct values, but its frequencies decay toward its maximum, which a new row can exceed.
A scale is truncated: its end is so frequent that, without a bound, some rows would lie beyond it.
"""

import dataclasses
import math

import numpy as np

from fuzzytx.core.arrays import Array
from fuzzytx.data.target import Target, get_sign_bounds

_SCALE_MAXIMA = (*range(1, 11), 100)
# These are so common that a scale is recognized even if no row has its lowest values.
_COMMON_SCALE_MAXIMA = (5, 7, 10, 100)
# The rows expected beyond an end, of which none was observed. A range that is typical of ratings needs less evidence.
_MIN_EXPECTED_ROWS = 10
_MIN_EXPECTED_ROWS_TYPICAL = 3
_TYPICAL_RANGES = ((1, 4), (1, 5), (2, 5), (1, 7), (1, 10), (0, 10), (-2, 2), (-3, 3))
# Fewer rows at an end say too little about the decay of the frequencies.
_MIN_END_ROWS = 5


def add_scale_bounds(target: Target) -> Target:
    """Return `target` with the bounds of its scale, if it has one. A loss with a log link declares that it has none."""
    if target.class_count or target.scale_bounds or target.loss.is_multiplicative:
        return target
    return dataclasses.replace(target, scale_bounds=find_scale_bounds(target.values))


def resolve_prediction_bounds(sample: Target, target_range: tuple[float, float]) -> tuple[float, float]:
    """Return the scale of a `sample` of the target if it contains `target_range`, that of all rows; else their sign."""
    bounds = sample.scale_bounds
    if bounds and bounds[0] <= target_range[0] and target_range[1] <= bounds[1]:
        return bounds
    return get_sign_bounds(*target_range)


def find_scale_bounds(values: Array) -> tuple[float, float] | None:
    """Return the ends of the scale of the finite `values`, or None if they have none. The upper end may be infinite."""
    low = float(values.min())
    high = float(values.max())
    is_conventional = low in (0, 1, -high) or (low > 0 and high in _COMMON_SCALE_MAXIMA)
    if high not in _SCALE_MAXIMA or not is_conventional:
        return None
    _, counts = np.unique(values, return_counts=True)
    if len(counts) < 2:
        return None
    min_expected_rows = _MIN_EXPECTED_ROWS_TYPICAL if (low, high) in _TYPICAL_RANGES else _MIN_EXPECTED_ROWS
    is_truncated_above = is_truncated(counts[-1], counts[-2], min_expected_rows)
    is_truncated_below = is_truncated(counts[0], counts[1], min_expected_rows)
    # Either end of a symmetric scale, such as -3 to 3, implies the other.
    if is_truncated_above or (low == -high and is_truncated_below):
        # If no row has the lowest values, a rating is taken to start at 1, and a percentage at 0.
        scale_minimum = 1.0 if low >= 1 and high < 100 else 0.0
        return min(low, scale_minimum), high
    return (low, math.inf) if low == 1 and is_truncated_below else None


def is_truncated(end_count: int, neighbor_count: int, min_expected_rows: float) -> bool:
    """Return whether a geometric decay of the two outermost values' counts predicts `min_expected_rows` at the next."""
    return bool(end_count >= _MIN_END_ROWS and end_count / neighbor_count * end_count >= min_expected_rows)
