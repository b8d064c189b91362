"""Detection of a few isolated extreme values, which would dominate a squared loss or a uniform partition.

Callers winsorize an outlier and never drop its row, because an extreme target may be a real large claim.
"""

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.events import log_warning
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.messages import format_list, format_option

# An outlier is separated from the other values by over this multiple of their range. Lower would clip heavy tails.
_MIN_GAP_RATIO = 20
# More extreme values than this in one tail are part of the distribution.
_MAX_OUTLIERS_PER_TAIL = 3
# Each possible outlier in a tail requires this many values, so that a small sample keeps enough to define the range.
_VALUES_PER_OUTLIER = 15
# If a smaller fraction lies strictly inside the trimmed range, the column is nearly constant and has no usable scale.
_MIN_INTERIOR_FRACTION = 0.1
FULL_DETECTION_SAMPLE_SIZE = _MAX_OUTLIERS_PER_TAIL * _VALUES_PER_OUTLIER
"""The sample size from which the maximum number of outliers can be detected."""


def find_extreme_values(values: FloatArray) -> FloatArray:
    """Return the smallest and the largest `values`, sorted: in each tail, one more than can be outliers."""
    tail_size = _MAX_OUTLIERS_PER_TAIL + 1
    if len(values) > 2 * tail_size:
        partitioned = np.partition(values, tail_size)
        partitioned[tail_size:].partition(-tail_size)
        values = np.append(partitioned[:tail_size], partitioned[-tail_size:])
    return np.sort(values).astype(float)


def merge_sample_with_extremes(sample: FloatArray, extremes: FloatArray) -> FloatArray:
    """Return values with the same outliers as a whole column, from a `sample` of it and its `find_extreme_values`."""
    middle = len(extremes) // 2
    return np.append(sample.clip(*extremes[middle - 1 : middle + 1]), extremes)


def can_have_outliers(values: FloatArray) -> bool:
    """Return whether a column can have outliers, from a subset of its `values` that includes its extremes."""
    extremes = find_extreme_values(values).tolist()
    if len(extremes) < 2 * (_MAX_OUTLIERS_PER_TAIL + 1):
        return True
    low, high = extremes[_MAX_OUTLIERS_PER_TAIL : _MAX_OUTLIERS_PER_TAIL + 2]
    return bool(max(low - extremes[0], extremes[-1] - high) > _MIN_GAP_RATIO * (high - low))


def mark_outliers(values: FloatArray) -> BoolArray:
    """Mark up to `_MAX_OUTLIERS_PER_TAIL` finite values in each tail that a wide gap separates from the rest."""
    is_finite = np.isfinite(values)
    finite_values = values[is_finite]
    trim_count = min(_MAX_OUTLIERS_PER_TAIL, len(finite_values) // _VALUES_PER_OUTLIER)
    if not trim_count:
        return np.zeros(len(values), bool)
    ranks = [trim_count, len(finite_values) - 1 - trim_count]
    low, high = np.partition(finite_values, ranks)[ranks].tolist()
    min_gap = _MIN_GAP_RATIO * (high - low)
    is_candidate = is_finite & ((values > high + min_gap) | (values < low - min_gap))
    if not is_candidate.any() or np.mean((finite_values > low) & (finite_values < high)) < _MIN_INTERIOR_FRACTION:
        return np.zeros(len(values), bool)
    # A heavy tail reaches as far, but gradually, so the gap is measured again from all the other values.
    inliers = values[is_finite & ~is_candidate]
    gaps = np.maximum(values - inliers.max(), inliers.min() - values)
    return np.asarray(is_candidate & (gaps > _MIN_GAP_RATIO * np.ptp(inliers)))


def find_inlier_range(values: FloatArray, name: str, is_target: bool) -> tuple[float, float] | None:
    """Return the range of the column `name` without its outliers, and warn of them. Return None if it has none."""
    is_outlier = mark_outliers(values)
    if not is_outlier.any():
        return None
    inliers = values[np.isfinite(values) & ~is_outlier]
    low, high = float(inliers.min()), float(inliers.max())
    outliers = format_list(format_number(value, 6) for value in values[is_outlier])
    description = f"{outliers}, far from the others ({format_number(low)} to {format_number(high)})"
    if is_target:
        log_warning(
            f"the target {name!r} has {description}. "
            f"Every row is kept; if a value is a mistake, name it with {format_option('na')}."
        )
    else:
        log_warning(f"column {name!r} has {description}, which counts at the edge of that range.")
    return low, high
