"""Rule conditions: fuzzy sets on one column each.

A numeric column gets sets for its tails, for bands between fixed quantiles, and for both sides of each change point
of the target. A categorical column gets a crisp set per frequent category. Either can get a set for missing values.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.core import kernels
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.rule_mining.constants import SETTINGS

# Candidate tails by fraction of rows, and bands by quantiles. More of them fit closer, and enlarge the search.
_TAIL_HEDGES = {0.01: "extremely ", 0.025: "extremely ", 0.05: "very ", 0.125: "very ", 0.25: "", 0.375: "", 0.5: ""}
_BAND_LABELS = {
    (0.125, 0.375): "fairly low",
    (0.375, 0.625): "medium",
    (0.25, 0.75): "medium",
    (0.625, 0.875): "fairly high",
}
# A tail with a larger fraction of the rows is well past the median, so "low" or "high" would mislabel it.
_MAX_TAIL_FRACTION = 0.58
# A set with a larger fraction of the rows excludes too few to be informative.
_MAX_SET_FRACTION = 0.9
# Number of candidate positions of a change point. More locate it more precisely, at a linear cost.
_CHANGE_POINT_GRID_SIZE = 400
# A ramp at a change point is narrower by this factor, because the target changes abruptly there.
_CHANGE_POINT_SHARPNESS = 3
# A value in this fraction of the rows gets a crisp bound next to it; a ramp would make all those rows partial members.
_MAX_TIE_FRACTION = 0.03
# A bound is rounded by at most its ramp divided by this. A smaller divisor gives rounder but less accurate bounds.
_BOUND_ROUNDING_DIVISOR = 3

# The membership kernel sees each bound as an axis with these nodes, and a condition as one cell of their grid.
_BELOW_NODE = 0
_ABOVE_NODE = 1
_MISSING_NODE = 2
_AXIS_SIZE = 3
_GRID_SIZE = _AXIS_SIZE**2


@dataclass(frozen=True)
class Condition:
    """A fuzzy set on one column. With neither `low` nor `high`, it is the set of missing values.

    Attributes:
        column_index: Index of the input column.
        label: Linguistic label, such as "very low"; empty if the set has none.
        typical_value: The value that represents the set.
        low: The value at which membership rises through 1/2, or None.
        low_ramp: Half-width of the rising ramp.
        high: The value at which membership falls through 1/2, or None.
        high_ramp: Half-width of the falling ramp.
        is_crisp: Whether the set is on discrete values or codes. It then contains the values from `low + low_ramp` to
            `high - high_ramp`.
        is_cosine: Whether the ramps are raised cosines instead of straight lines.
    """

    column_index: int
    label: str
    typical_value: float
    low: float | None = None
    low_ramp: float = 0
    high: float | None = None
    high_ramp: float = 0
    is_crisp: bool = False
    is_cosine: bool = False

    @property
    def similarity_key(self) -> tuple[int, object]:
        """A key that is equal for conditions that differ only in how strict their bounds are."""
        if self.is_crisp and self.low_ramp and self.high_ramp:
            return self.column_index, self.typical_value
        return self.column_index, (self.low is None, self.high is None)


class _ConditionBound(NamedTuple):
    """One side of a set. `value` is None if that side is unbounded."""

    value: float | None
    ramp: float
    is_crisp: bool


def compute_memberships(conditions: Sequence[Condition], x: FloatArray) -> FloatArray:
    """Return the membership of each row of `x` in each condition, shape (condition_count, row_count)."""
    memberships = np.zeros((len(conditions), x.shape[1]))
    workspace = kernels.allocate_workspace(4, float)
    # A kernel call takes one basis, so the cosine and the linear conditions are evaluated separately.
    for is_cosine in {condition.is_cosine for condition in conditions}:
        condition_indices = [k for k, condition in enumerate(conditions) if condition.is_cosine == is_cosine]
        axes = np.zeros((len(condition_indices), 2), kernels.AXIS_DTYPE)
        grids = np.zeros(len(condition_indices), kernels.GRID_DTYPE)
        components = np.zeros((len(condition_indices), _GRID_SIZE))
        for grid_index, k in enumerate(condition_indices):
            condition = conditions[k]
            sides = [
                (condition.low, condition.low_ramp, _ABOVE_NODE),
                (condition.high, condition.high_ramp, _BELOW_NODE),
            ]
            bounds = [(value, ramp, node) for value, ramp, node in sides if value is not None]
            bounds = bounds or [(0.0, 1.0, _MISSING_NODE)]
            axes[grid_index, : len(bounds)] = [
                (condition.column_index, _AXIS_SIZE, value - ramp, 0.5 / ramp, 1) for value, ramp, _ in bounds
            ]
            grids[grid_index] = len(bounds), _GRID_SIZE * grid_index, k
            cell_index = np.ravel_multi_index([node for *_, node in bounds], [_AXIS_SIZE] * len(bounds))
            components[grid_index, cell_index] = 1
        bases = np.full(2, kernels.COSINE if is_cosine else kernels.TRIANGLE)
        window = kernels.RowWindow(kernels.as_kernel_array(x), 0, x.shape[1])
        packed_grids = kernels.PackedGrids(grids, axes, components.ravel(), 1)
        kernels.gather_components(window, packed_grids, bases, memberships, workspace)
    return memberships


def make_category_condition(column_index: int, code: float) -> Condition:
    """Return the crisp condition that a categorical column has the category `code`."""
    return Condition(
        column_index=column_index,
        label="",
        typical_value=code,
        low=code - 0.5,
        low_ramp=0.5,
        high=code + 0.5,
        high_ramp=0.5,
        is_crisp=True,
    )


def make_missing_condition(column_index: int) -> Condition:
    """Return the condition that a column's value is missing."""
    return Condition(column_index, "missing", math.nan)


def round_to_ranks(condition: Condition) -> tuple[int | None, int | None]:
    """Return the lowest and the highest rank in a set on an ordered scale, or None for an unbounded side."""
    if condition.is_crisp:
        low = None if condition.low is None else round(condition.low + condition.low_ramp)
        return low, None if condition.high is None else round(condition.high - condition.high_ramp)
    low = None if condition.low is None else math.ceil(condition.low)
    return low, None if condition.high is None else math.floor(condition.high)


def round_within_tolerance(value: float, tolerance: float) -> float:
    """Round `value` to the fewest digits that keep it within `tolerance`."""
    if not tolerance > 0:
        return value
    min_decimals = -math.floor(math.log10(tolerance)) - 2
    for decimals in range(min_decimals, min_decimals + 4):
        rounded = round(value, decimals)
        if abs(rounded - value) <= tolerance:
            break
    return rounded + 0.0  # Adding zero normalizes -0.0.


def generate_conditions(
    column_index: int, values: FloatArray, z: FloatArray, category_count: int, min_rows: float
) -> list[Condition]:
    """Return the candidate conditions on one column.

    Args:
        column_index: Index of the column.
        values: A sample of the column, shape (row_count,).
        z: The standardized targets of that sample, shape (output_count, row_count).
        category_count: The column's number of categories, or 0 if it is numeric.
        min_rows: Minimum number of rows both inside and outside each set.
    """
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    sorted_values = values[order]
    max_rows = len(values) - min_rows
    conditions = []
    if min_rows <= len(values) - len(sorted_values) <= max_rows:
        conditions.append(make_missing_condition(column_index))
    unique_values, counts = np.unique(sorted_values, return_counts=True)
    if category_count:
        frequent_indices = np.sort(np.argsort(-counts, kind="stable")[: SETTINGS.max_categories])
        conditions += [
            make_category_condition(column_index, float(unique_values[k]))
            for k in frequent_indices
            if min_rows <= counts[k] <= max_rows
        ]
    elif len(unique_values) >= 2:
        change_points = _find_change_points(z[:, order], counts, min_rows)
        conditions += _generate_numeric_conditions(
            column_index, sorted_values, unique_values, counts, min_rows, change_points
        )
    return conditions


def _find_change_points(z: FloatArray, counts: IntArray, min_rows: float) -> list[float]:
    """Return the quantile levels at which the mean of some output shifts most, by binary segmentation.

    `z` is sorted by the column, and `counts` has the number of rows of each distinct value.
    """
    prefix_sums = np.hstack([np.zeros((len(z), 1)), z.cumsum(axis=1)])
    value_ends = counts.cumsum()
    row_count = value_ends[-1]
    positions = np.unique(value_ends[np.searchsorted(value_ends, np.linspace(0, row_count, _CHANGE_POINT_GRID_SIZE))])
    splits = [0, int(row_count)]
    for _ in range(SETTINGS.max_change_points):
        boundaries = np.sort(splits)
        segment_indices = np.searchsorted(boundaries, positions).clip(1)
        starts, stops = boundaries[segment_indices - 1], boundaries[segment_indices]
        left_counts = (positions - starts).clip(1)
        right_counts = (stops - positions).clip(1)
        left_means = (prefix_sums[:, positions] - prefix_sums[:, starts]) / left_counts
        right_means = (prefix_sums[:, stops] - prefix_sums[:, positions]) / right_counts
        squared_shifts = np.square(left_means - right_means).max(axis=0)
        has_enough_rows = np.minimum(left_counts, right_counts) >= min_rows
        # The gain is the squared two-sample z-score.
        gains = squared_shifts * left_counts * right_counts / (left_counts + right_counts) * has_enough_rows
        if gains.max() < SETTINGS.change_point_min_z**2:
            break
        splits.append(int(positions[gains.argmax()]))
    return [split / row_count for split in splits[2:]]


def _generate_numeric_conditions(
    column_index: int,
    sorted_values: FloatArray,
    unique_values: FloatArray,
    counts: IntArray,
    min_rows: float,
    change_points: Sequence[float],
) -> list[Condition]:
    """Return the sets on both sides of each change point, the tails and the middle bands of a numeric column."""
    row_count = len(sorted_values)

    def get_quantile(level: float) -> float:
        return float(sorted_values[min(row_count - 1, max(0, int(level * row_count)))])

    @functools.cache
    def make_bound(level: float | None) -> _ConditionBound:
        """Return a bound near the quantile `level`: a rounded fuzzy one, or a crisp one between adjacent values."""
        if level is None:
            return _ConditionBound(None, 0, is_crisp=True)
        center = get_quantile(level)
        half_width = min(SETTINGS.ramp_fraction, level / 2, (1 - level) / 2)
        if level in change_points:
            half_width /= _CHANGE_POINT_SHARPNESS
        ramp = min(center - get_quantile(level - half_width), get_quantile(level + half_width) - center)
        k = int(np.searchsorted(unique_values, center))
        if ramp > 0 and len(unique_values) > SETTINGS.max_discrete_values and counts[k] < _MAX_TIE_FRACTION * row_count:
            return _ConditionBound(round_within_tolerance(center, ramp / _BOUND_ROUNDING_DIVISOR), ramp, is_crisp=False)
        k = int(np.abs(np.cumsum(counts)[:-1] / row_count - level).argmin())
        below, above = unique_values[k], unique_values[k + 1]
        return _ConditionBound(float(below + above) / 2, float(above - below) / 2, is_crisp=True)

    lower_tails = [(None, level) for level in [*change_points, *_TAIL_HEDGES]]
    upper_tails = [(level, None) for level in [*change_points, *(1 - fraction for fraction in _TAIL_HEDGES)]]
    level_pairs: list[tuple[float | None, float | None]] = [*lower_tails, *upper_tails, *_BAND_LABELS]
    row_ranges = set()
    conditions = []
    for low_level, high_level in level_pairs:
        low, high = make_bound(low_level), make_bound(high_level)
        start = 0 if low.value is None else int(np.searchsorted(sorted_values, low.value))
        stop = row_count if high.value is None else int(np.searchsorted(sorted_values, high.value))
        member_count = stop - start
        if (
            (start, stop) in row_ranges
            or not min_rows <= member_count <= row_count - min_rows
            or member_count > _MAX_SET_FRACTION * row_count
        ):
            continue
        row_ranges.add((start, stop))
        condition = Condition(
            column_index=column_index,
            label=_select_label(low_level, high_level, member_count / row_count),
            typical_value=float(sorted_values[(start + stop) // 2]),
            low=low.value,
            low_ramp=low.ramp,
            high=high.value,
            high_ramp=high.ramp,
            is_crisp=low.is_crisp and high.is_crisp,
        )
        conditions.append(condition)
    return conditions


def _select_label(low_level: float | None, high_level: float | None, row_fraction: float) -> str:
    """Return the linguistic label of a set between two quantile levels that contains `row_fraction` of the rows."""
    if low_level is not None and high_level is not None:
        return _BAND_LABELS[low_level, high_level]
    if row_fraction > _MAX_TAIL_FRACTION:
        return "low to medium" if low_level is None else "not low"
    hedge = _TAIL_HEDGES[min(_TAIL_HEDGES, key=lambda tail_fraction: abs(tail_fraction - row_fraction))]
    return hedge + ("low" if low_level is None else "high")
