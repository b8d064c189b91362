"""Calendar features of each step: date and time fields, public holidays and the user's events."""

from dataclasses import dataclass, replace

import numpy as np

from fuzzytx.core.arrays import Array, IntArray
from fuzzytx.timeseries.calendar_events import MAX_SHORT_STEP_DAYS, CalendarEvents
from fuzzytx.timeseries.covariates import CALENDAR_GROUP, EventCoverage, ExogenousColumn
from fuzzytx.timeseries.event_coverage import compute_coverage
from fuzzytx.timeseries.frequency import (
    DAY,
    EPOCH_WEEKDAY,
    HOUR,
    WEEK,
    YEAR,
    Frequency,
    get_month_start_days,
    to_epoch_months,
)

# The days to the month's end are clipped here, since the day of the month already identifies the earlier days.
_MONTH_END_DAYS = 5
# About 25 minutes. With a shorter step, a year has too many steps for a yearly season to be estimated.
_MIN_YEARLY_STEP = WEEK / 400


@dataclass(frozen=True, eq=False)
class Calendar:
    """Generates the calendar features for any times of one frequency.

    Attributes:
        frequency: The frequency of the series.
        has_yearly_feature: Whether the position in the year is a feature. With under a year of history it would only
            be a proxy for the time index.
        event_groups: The public holidays and the user's events, if any.
        is_dated_by_end: Whether the time of a step of several days is its last day or month, and not its first.
    """

    frequency: Frequency
    has_yearly_feature: bool
    event_groups: tuple[CalendarEvents, ...] = ()
    is_dated_by_end: bool = False

    @property
    def days_per_step(self) -> float:
        """The approximate length of a step in days, or 0 for numeric times."""
        step = self.frequency.step
        days_by_unit = {"time": step / DAY, "open day": 1, "month": 30.4 * step, "half month": 15.2}
        return days_by_unit.get(self.frequency.unit, 0)

    @property
    def steps_per_year(self) -> float:
        """The yearly period, rounded as in `Frequency.periods`; 0 for very short steps and for numeric times."""
        if self.frequency.unit == "time":
            return round(YEAR / self.frequency.step, 2) if self.frequency.step >= _MIN_YEARLY_STEP else 0.0
        return 0 if self.frequency.unit == "number" else max(self.frequency.periods, default=0)

    def limit_event_groups(self, count: int) -> Calendar:
        """Return a calendar with the same features, in which only the first `count` event groups have any days."""
        empty_groups = (events.select_entries(slice(0)) for events in self.event_groups[count:])
        return replace(self, event_groups=(*self.event_groups[:count], *empty_groups))

    def build_features(self, times: Array) -> tuple[list[ExogenousColumn], Array]:
        """Return the metadata of the features, and their float32 values with shape (features, *times.shape)."""
        features = self._build_datetime_features(times) if self.days_per_step else []
        for events in self.event_groups:
            features += events.build_features(self._to_days(times), self.days_per_step)
        matrix = np.array([values for _, values in features], np.float32).reshape(len(features), *times.shape)
        return [column for column, _ in features], matrix

    def compute_event_coverage(self, times: Array) -> EventCoverage:
        """Return the holidays and events within the step at each of `times`."""
        if not self.event_groups:
            return compute_coverage((), np.zeros(1, int), np.ones(1, int), np.broadcast_to(0, times.shape))
        days, pattern_indices = np.unique(self._to_days(times), return_inverse=True)
        return compute_coverage(self.event_groups, *self._compute_day_spans(days), pattern_indices)

    def _to_days(self, times: Array) -> IntArray:
        """Return the day of each of `times`, counted from 1970."""
        # A daily timestamp at exactly 23:00 is a midnight shifted by DST, while 23:59 belongs to its own date.
        is_shifted = (self.days_per_step >= 1) & (times % DAY == DAY - HOUR)
        return np.asarray((times + HOUR * is_shifted) // DAY)

    def _compute_day_spans(self, days: IntArray) -> tuple[IntArray, IntArray]:
        """Return the first day of the step that is dated on each of `days`, and the day after its last."""
        if self.frequency.unit == "month":
            month_count = int(self.frequency.step)
            first_months = to_epoch_months(days * DAY) - (month_count - 1) * self.is_dated_by_end
            return get_month_start_days(first_months), get_month_start_days(first_months + month_count)
        day_count = max(1, round(self.days_per_step))
        first_days = days - (day_count - 1) * self.is_dated_by_end
        return first_days, first_days + day_count

    def _build_datetime_features(self, times: Array) -> list[tuple[ExogenousColumn, Array]]:
        """Return those of the hour, weekday, day of the month and position in the year that suit the step."""
        days = times // DAY
        months = to_epoch_months(times)
        numeric_column = ExogenousColumn(CALENDAR_GROUP)
        features = [(numeric_column, times % DAY / HOUR)] if self.days_per_step < 1 else []
        if self.days_per_step <= 1:
            features.append((ExogenousColumn(CALENDAR_GROUP, 7), (days + EPOCH_WEEKDAY) % 7))
        if 1 <= self.days_per_step < 28:
            # Count from both ends, because the last day of a month has no fixed number.
            features.append((numeric_column, days - get_month_start_days(months)))
            features.append((numeric_column, (get_month_start_days(months + 1) - days).clip(max=_MONTH_END_DAYS)))
        if self.has_yearly_feature and self.days_per_step > MAX_SHORT_STEP_DAYS:
            features.append((ExogenousColumn(CALENDAR_GROUP, 12), months % 12))
        elif self.has_yearly_feature:
            features.append((numeric_column, days - get_month_start_days(months // 12 * 12)))
        return features
