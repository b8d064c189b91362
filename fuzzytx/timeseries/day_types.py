"""Day types, which are the weekdays and, if there are holidays, the holidays on each weekday; and their weights.

Types 0 to 6 are Monday to Sunday, and types 7 to 13 are the same on a holiday. A weight is the amount on a day of one
type, relative to that on an average day.
"""

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.timeseries.frequency import DAY, EPOCH_WEEKDAY
from fuzzytx.timeseries.indexed_rows import SeriesRows

# The effective number of rows at which the weights are shrunk halfway to 1. Fewer rows fall on a weekday by chance.
_PRIOR_ROW_COUNT = 1
# Rows on a lower fraction of the days, so less than weekly, follow days of the month and not weekdays.
_MIN_DAY_FRACTION = 1 / 8


def get_day_types(days: IntArray, holiday_days: IntArray) -> IntArray:
    """Return the type of each of `days`. Both arrays count days since 1970."""
    return np.asarray((days + EPOCH_WEEKDAY) % 7 + 7 * np.isin(days, holiday_days))


def count_day_types(start_days: Array, stop_days: Array, holiday_days: IntArray) -> FloatArray:
    """Return the number of days of each type between two fractional days, along a new last axis."""
    first_day = int(np.floor(min(start_days.min(), stop_days.min())))
    days = np.arange(first_day, int(max(start_days.max(), stop_days.max())) + 2)
    indicators = np.eye(14 if len(holiday_days) else 7)[get_day_types(days, holiday_days)]
    earlier_counts = indicators.cumsum(axis=0) - indicators

    def count_before(limits: Array) -> FloatArray:
        indices = (limits - first_day).astype(int)
        return np.asarray(earlier_counts[indices] + (limits % 1)[..., None] * indicators[indices])

    return count_before(stop_days) - count_before(start_days)


def has_weekday_resolution(times: Array) -> bool:
    """Return whether rows at `times` are frequent enough to show the weights of the weekdays."""
    days = times // DAY
    return bool(len(days) and (np.bincount(days - days.min()) > 0).mean() >= _MIN_DAY_FRACTION)


def estimate_day_weights(rows: SeriesRows, day_counts: FloatArray, holiday_days: IntArray) -> FloatArray:
    """Return the weight of each day type in each series, shape (series, types). All holidays share one factor.

    Args:
        rows: The rows of the series.
        day_counts: The number of days of each type that `rows` cover, shape (series, types).
        holiday_days: The days since 1970 that are holidays.
    """
    series_count, type_count = day_counts.shape
    magnitudes = np.abs(rows.values)
    cells = rows.series_indices * type_count + get_day_types(rows.times // DAY, holiday_days)
    sums = np.bincount(cells, magnitudes, day_counts.size).reshape(day_counts.shape)
    totals = sums.sum(axis=1, keepdims=True)
    mean_amounts = _divide(totals, day_counts.sum(axis=1, keepdims=True))
    weights = _divide(sums[:, :7], day_counts[:, :7] * mean_amounts)
    if type_count > 7:
        expected_sums = (weights * day_counts[:, 7:] * mean_amounts).sum(axis=1, keepdims=True)
        weights = np.hstack([weights, weights * _divide(sums[:, 7:].sum(axis=1, keepdims=True), expected_sums)])
    # Kish's effective sample size, which one huge row reduces to 1.
    row_counts = _divide(totals**2, np.bincount(rows.series_indices, magnitudes**2, series_count)[:, None])
    return np.asarray(1 + (weights - 1) * row_counts / (row_counts + _PRIOR_ROW_COUNT))


def _divide(numerators: FloatArray, denominators: FloatArray) -> FloatArray:
    """Return the ratios, with 1 where the denominator is 0."""
    return np.where(denominators > 0, numerators / np.where(denominators > 0, denominators, 1), 1)
