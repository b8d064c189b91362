"""The exposure of a month or quarter: its weighted number of days, relative to an average one.

A series is fitted on value / exposure, and its forecasts and error scales are multiplied by the exposure.
"""

from dataclasses import dataclass

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.timeseries.day_types import count_day_types
from fuzzytx.timeseries.frequency import DAY, YEAR, Frequency, get_month_start_days

# No step counts for less, whatever the weights: a division by a smaller exposure would amplify its noise.
_MIN_EXPOSURE = 0.25


@dataclass(frozen=True, eq=False)
class StepExposure:
    """Gives the exposure of each series at any time.

    Attributes:
        frequency: The frequency, in months.
        month_offset: The number of months from the start of a step to the month in which it is dated.
        holiday_days: The days since 1970 that are holidays.
        day_weights: The weight of each day type, shape (series, types). They are all 1 if the days do not differ.
        follows_length: Whether each series grows with the number of days in a step, as a sum does and a mean does not.
    """

    frequency: Frequency
    month_offset: int
    holiday_days: IntArray
    day_weights: FloatArray
    follows_length: BoolArray

    def count_days(self, times: Array) -> tuple[FloatArray, IntArray]:
        """Return a table of the day counts of steps, shape (steps, types), and the row of each of `times` in it."""
        months = self.frequency.to_nominal_months(times) - self.month_offset
        first_months = np.arange(months.min(), months.max() + 1)
        start_days, stop_days = (get_month_start_days(first_months + lag) for lag in (0, int(self.frequency.step)))
        return count_day_types(start_days, stop_days, self.holiday_days), months - first_months[0]

    def compute_exposures(self, series_indices: IntArray, times: Array) -> FloatArray:
        """Return the exposure of each series at each encoded time. The two arrays broadcast together."""
        if not times.size:
            return np.ones(times.shape)
        day_counts, rows = self.count_days(times)
        weighted_counts = sum(
            weights[series_indices] * counts[rows]
            for weights, counts in zip(self.day_weights.T, day_counts.T, strict=True)
        )
        mean_length = self.frequency.step * YEAR / DAY / 12
        lengths = np.where(self.follows_length[series_indices], mean_length, day_counts.sum(axis=1)[rows])
        return np.asarray(np.maximum(weighted_counts / lengths, _MIN_EXPOSURE))
