"""Series aligned at their ends with their exogenous features, the window lengths of the models, and moving averages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.timeseries.covariates import EventCoverage, ExogenousFeatures
from fuzzytx.timeseries.panel import Panel

EPSILON = 1e-300
"""Added to a divisor to avoid division by zero. It is this small because the series are not normalized."""

MAX_COARSE_STEPS_PER_YEAR = 24
"""Up to this many steps per year, as for months or quarters, the year itself is the window of a level."""
MAX_YEARLY_PHASES = 60
"""With fewer steps per year, as for weeks, the year is a cycle with a few lags at each phase."""
_MAX_YEARLY_LAG = 400
"""With more steps per year, the values one year earlier are too weak a predictor for their cost."""
YEARLY_CYCLE_COUNT = 3
"""Number of past years that give same-phase lags. More lengthen the history that a model stores."""
SUBANNUAL_CYCLE_COUNT = 8
"""Number of past cycles of a shorter period that give same-phase lags, with the same cost."""
_DEFAULT_LEVEL_WINDOW = 4
"""The level window of a nonseasonal series. Shorter tracks the series more closely, with more noise."""
_DEFAULT_BASELINE_WINDOW = 26
"""The baseline window of a nonseasonal series. Shorter absorbs the effects; longer misses changes of level."""
_MIN_SEASONAL_BASELINE_WINDOW = 56
"""The minimum baseline window of a seasonal series, with the same trade-off: eight weeks of daily steps."""
_BASELINES_PER_LONG_WINDOW = 4
"""The long-run window, in baseline windows. Longer is more stable, and lengthens the stored history."""


@dataclass(frozen=True)
class SeasonalPeriods:
    """The periods of a panel, and the window lengths that follow from them. All are in steps.

    Attributes:
        subannual_periods: The rounded periods other than the year, in ascending order.
        steps_per_year: The length of the year, or 0 if the times are not dates.
        steps_per_day: The length of the day, or 1 if a step is longer.
    """

    subannual_periods: tuple[int, ...]
    steps_per_year: float
    steps_per_day: float

    @classmethod
    def from_periods(cls, periods: Sequence[float], exogenous: ExogenousFeatures) -> SeasonalPeriods:
        """Separate the year, if the calendar of `exogenous` has one, from the other `periods`."""
        subannual_periods = tuple(round(period) for period in periods if period != exogenous.steps_per_year)
        return cls(subannual_periods, exogenous.steps_per_year, exogenous.steps_per_day)

    @property
    def _has_coarse_year(self) -> bool:
        return 1 < self.steps_per_year <= MAX_COARSE_STEPS_PER_YEAR

    @property
    def level_window(self) -> int:
        """The window of the current level: the shortest period, or a year of months or quarters, or four steps."""
        if self.subannual_periods:
            return self.subannual_periods[0]
        return int(self.steps_per_year) if self._has_coarse_year else _DEFAULT_LEVEL_WINDOW

    @property
    def cycle_length(self) -> int:
        """The longest subannual period, or 1 if there is none."""
        return max(self.subannual_periods, default=1)

    @property
    def baseline_window(self) -> int:
        """The window of the level that effects are relative to: 8 weeks of days, 2 of hours, or a year of months."""
        if not self.subannual_periods:
            return int(self.steps_per_year) if self._has_coarse_year else _DEFAULT_BASELINE_WINDOW
        if self.cycle_length > _MIN_SEASONAL_BASELINE_WINDOW:
            return 2 * self.cycle_length
        return self.cycle_length * -(-_MIN_SEASONAL_BASELINE_WINDOW // self.cycle_length)

    @property
    def long_window(self) -> int:
        """The window of the long-run mean and noise in the lag features."""
        return _BASELINES_PER_LONG_WINDOW * self.baseline_window

    @property
    def yearly_lag(self) -> float:
        """The length of the year if it is used as a lag, and otherwise 0."""
        return self.steps_per_year if self.steps_per_year <= _MAX_YEARLY_LAG else 0

    @property
    def lookback_length(self) -> int:
        """The number of steps up to an origin that the direct model reads."""
        year_count = YEARLY_CYCLE_COUNT if self.steps_per_year < MAX_YEARLY_PHASES else 1
        yearly_lookback = int(self.yearly_lag) * year_count + 2 * self.level_window
        return max(SUBANNUAL_CYCLE_COUNT * self.cycle_length, self.long_window, yearly_lookback) + 1


@dataclass(frozen=True, eq=False)
class SeriesBlock:
    """Series aligned at their last steps, with their exogenous features.

    Attributes:
        values: Shape (step_count, series_count); NaN where missing and before the start of a series.
        end_ticks: The tick of the last step of each series.
        calendar_values: Shape (calendar_column_count, tick_count).
        covariate_values: Shape (covariate_count, step_count, series_count).
        event_coverage: The holidays and events at each tick.
    """

    values: FloatArray
    end_ticks: IntArray
    calendar_values: Array
    covariate_values: Array
    event_coverage: EventCoverage

    @classmethod
    def from_panel(cls, panel: Panel) -> SeriesBlock:
        """Align the series of `panel`, which must have exogenous features."""
        assert panel.exogenous is not None and panel.calendar_offsets is not None
        value_indices = panel.get_last_indices(max(1, int(panel.lengths.max())))
        covariate_values = panel.exogenous.covariate_values.take(value_indices, axis=1)
        return cls(
            values=panel.to_block(),
            end_ticks=panel.ends - 1 + panel.calendar_offsets,
            calendar_values=panel.exogenous.calendar_values,
            covariate_values=np.where(value_indices >= 0, covariate_values, np.float32(np.nan)),
            event_coverage=panel.exogenous.event_coverage,
        )

    @cached_property
    def ticks(self) -> IntArray:
        """The tick of each value, in the shape of `values`."""
        return np.asarray(self.end_ticks + np.arange(1 - len(self.values), 1)[:, None]).clip(0)

    @cached_property
    def is_nonnegative(self) -> BoolArray:
        """Whether each series is never negative, in which case its effects are proportional to its level."""
        return np.asarray(~(self.values < 0).any(axis=0))

    def get_exogenous_column(self, column_index: int) -> Array:
        """Return one exogenous column in the shape of `values`. The calendar columns precede the covariates."""
        calendar_column_count = len(self.calendar_values)
        if column_index < calendar_column_count:
            return np.asarray(self.calendar_values[column_index][self.ticks])
        return np.asarray(self.covariate_values[column_index - calendar_column_count])

    def gather_exogenous_values(self, step_indices: IntArray, series_indices: IntArray) -> Array:
        """Return every exogenous column at each (step, series) pair, shape (column_count, pair_count)."""
        calendar_values = self.calendar_values.take(self.ticks[step_indices, series_indices], axis=1)
        return np.concatenate([calendar_values, self.covariate_values[:, step_indices, series_indices]])

    def select_series(self, series: slice) -> SeriesBlock:
        """Return a block of some of the series, with the same steps."""
        return replace(
            self,
            values=self.values[:, series],
            end_ticks=self.end_ticks[series],
            covariate_values=self.covariate_values[..., series],
        )

    def with_values(self, values: FloatArray) -> SeriesBlock:
        """Return a block with the same ticks and features, and other `values`."""
        return replace(self, values=values)


class MovingAverages:
    """The mean of any window of a block in constant time, from prefix sums. Missing values are skipped.

    These means are the components of a block-pulse transform.
    """

    def __init__(self, values: Array) -> None:
        observed_mask = ~np.isnan(values)
        self._sums, self._counts = np.zeros((2, len(values) + 1, values.shape[1]))
        np.cumsum(np.where(observed_mask, values, 0), axis=0, dtype=float, out=self._sums[1:])
        np.cumsum(observed_mask, axis=0, out=self._counts[1:])

    def compute_trailing(self, last_steps: IntArray, width: IntArray | int, series_indices: IntArray) -> FloatArray:
        """Return the mean of the `width` steps that end at `last_steps` inclusive, or NaN if all are missing."""
        row_count, series_count = self._sums.shape
        stop, start = (
            np.clip(row, 0, row_count - 1) * series_count + series_indices
            for row in (last_steps + 1, last_steps + 1 - width)
        )
        return _divide_by_counts(
            self._sums.take(stop) - self._sums.take(start), self._counts.take(stop) - self._counts.take(start)
        )

    def compute_centered(self, width: int) -> FloatArray:
        """Return the mean of the `width` steps centered on each step. At the end the window is shifted, not cut."""
        step_count = len(self._sums) - 1
        stop = np.minimum(np.arange(step_count) + (width + 1) // 2, step_count)
        start = (stop - width).clip(0)
        return _divide_by_counts(self._sums[stop] - self._sums[start], self._counts[stop] - self._counts[start])


def _divide_by_counts(sums: FloatArray, counts: FloatArray) -> FloatArray:
    """Return `sums / counts`, with NaN and no warning where a count is 0."""
    return np.asarray(sums / np.where(counts > 0, counts, np.nan))


def compute_nanmean(values: Array, axis: int = 0) -> FloatArray:
    """Return the float64 mean of the values that are not NaN, or NaN, without a warning, if all are."""
    observed_mask = ~np.isnan(values)
    return _divide_by_counts(values.sum(axis=axis, where=observed_mask, dtype=float), observed_mask.sum(axis=axis))


def compute_phase_means(values: FloatArray, cycle_length: int) -> FloatArray:
    """Return the mean at each phase, shape (cycle_length, series_count). The step after the last has phase 0."""
    padded = np.concatenate([np.full((-len(values) % cycle_length, values.shape[1]), np.nan), values])
    return compute_nanmean(padded.reshape(-1, cycle_length, values.shape[1]))


def repeat_profile(profile: FloatArray, step_count: int) -> FloatArray:
    """Repeat `profile`, which has one row per phase, over the last `step_count` steps."""
    return np.asarray(profile[np.arange(-step_count, 0) % len(profile)])
