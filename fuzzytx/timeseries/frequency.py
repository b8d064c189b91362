"""The sampling frequency of a time series, and vectorized time arithmetic.

An encoded time is either int64 microseconds since 1970-01-01 in wall-clock (local) time, or a float for a numeric
time column. Wall-clock time keeps a daily pattern in phase across daylight saving time (DST) transitions.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.io.parsing.scalars import to_json_value

# Durations in microseconds.
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 3600 * SECOND
DAY = 86_400 * SECOND
WEEK = 7 * DAY
YEAR = 365.25 * DAY

UNIT_MICROSECONDS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND, "millisecond": 1000}
UNIT_MONTHS = {"year": 12, "quarter": 3, "month": 1}
EPOCH_WEEKDAY = 3
"""The weekday of 1970-01-01, a Thursday, with Monday as 0."""
MIDNIGHT_TOLERANCE = HOUR
"""A timestamp this close before midnight belongs to the next day: a DST transition or an early job put it there."""
STEP_TOLERANCE = 0.2
"""The fraction of a step by which a timestamp may be off the grid with no warning; a late job is off by less."""

# In steps: one week of minutes. A longer period needs a very long history and many seasonal parameters.
_MAX_PERIOD = 10_080
# An hourly cycle is a candidate only for steps below this; each candidate period adds a seasonal fit.
_HOURLY_CYCLE_MAX_STEP = 5 * MINUTE
# Converts a shift in days to a fraction of a half-month step; large, so that a weekend shift rounds to zero steps.
_HALF_MONTH_SHIFT_DIVISOR = 32


@dataclass(frozen=True)
class Frequency:
    """The spacing of a series' observations.

    Attributes:
        unit: What `step` counts: microseconds ("time"), months, half months, open days or plain numbers.
        step: The step size, in `unit`.
        weekmask: "1" for each open weekday, starting on Monday.
        roll: The direction in which a monthly date moves when it falls on a weekend.
        zone: The time zone in which times are displayed; None for naive times.
        wall_clock_zone: The time zone in which times are encoded; defaults to `zone`.
        month_days: For "half month", the days of the month that have a step (there may be more than two). With
            `roll`, the one nominal day of the month.
    """

    unit: Literal["time", "month", "half month", "open day", "number"]
    step: float
    weekmask: str = "1111111"
    roll: Literal["forward", "backward"] | None = None
    zone: str | None = None
    wall_clock_zone: str | None = None
    month_days: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        """The step as text, such as "day" or "15 minutes"."""
        if self.unit == "open day":
            return "business day" if self.weekmask == "1111100" else f"day, {self.weekmask.count('1')} a week"
        if self.unit == "number":
            return f"{self.step:g}"
        if self.unit == "half month":
            return self.unit if len(self.month_days) == 2 else f"1/{len(self.month_days)} month"
        units = UNIT_MONTHS if self.unit == "month" else UNIT_MICROSECONDS | {"microsecond": 1}
        unit_name, unit_size = next((name, size) for name, size in units.items() if self.step % size == 0)
        return unit_name if self.step == unit_size else f"{self.step // unit_size:.0f} {unit_name}s"

    @property
    def periods(self) -> list[float]:
        """The lengths, in steps, of the calendar cycles that span at least two steps."""
        if self.unit == "half month":
            return [len(self.month_days), 12 * len(self.month_days)]
        if self.unit == "month":
            return [12 / self.step] if self.step in (1, 2, 3, 4, 6) else []
        if self.unit == "open day":
            days_per_week = self.weekmask.count("1")
            days_per_year = round(days_per_week * YEAR / WEEK, 2)
            return [period for period in (days_per_week, days_per_year) if period >= 2]
        candidates = (HOUR, DAY, WEEK) if self.step < _HOURLY_CYCLE_MAX_STEP else (DAY, WEEK)
        cycles = [cycle for cycle in candidates if cycle % self.step == 0]
        return [round(cycle / self.step, 2) for cycle in [*cycles, YEAR] if 2 <= cycle / self.step <= _MAX_PERIOD]

    @property
    def is_subdaily(self) -> bool:
        """Whether the step is shorter than a day."""
        return self.unit == "time" and self.step < DAY

    @property
    def is_weekly(self) -> bool:
        """Whether the step is a multiple of a week."""
        return self.unit == "time" and self.step % WEEK == 0

    def encode_times(self, column: pd.Series[Any]) -> Array:
        """Convert a datetime or numeric column to encoded times."""
        if self.unit == "number":
            return column.to_numpy(float, na_value=np.nan)
        if column.dt.tz is None and self.zone and self.wall_clock_zone:
            column = column.dt.tz_localize(self.zone, ambiguous="NaT", nonexistent="NaT")
        encoding_zone = self.wall_clock_zone or self.zone
        if encoding_zone and column.dt.tz is not None:
            column = column.dt.tz_convert(encoding_zone)
        return to_wall_microseconds(column)

    def to_display_times(self, times: Array, is_first_occurrence: BoolArray | None = None) -> Any:
        """Convert encoded times to a DatetimeIndex, or to an array of numbers.

        A time that DST makes ambiguous resolves to its second occurrence, unless `is_first_occurrence` marks it.
        """
        if self.unit == "number":
            is_integer = (
                np.isfinite(times).all() and (times == np.rint(times)).all() and np.abs(times).max(initial=0) < 2**62
            )
            # Rounding hides the floating-point error that accumulates over fractional steps.
            return times.astype(np.int64) if is_integer else times.round(10)
        if self.zone is None:
            return pd.DatetimeIndex(times.view("M8[us]"))
        return _localize_times(times, self.wall_clock_zone or self.zone, is_first_occurrence).tz_convert(self.zone)

    def format_time(self, time: Any) -> str:
        """Format one encoded time for a message."""
        return str(to_json_value(self.to_display_times(np.array([time]))[0]))

    def add_elapsed_steps(self, times: Array, steps: IntArray, anchor_days: IntArray) -> tuple[Array, BoolArray | None]:
        """Add steps like `add_steps`, but in elapsed time, so that the result follows DST transitions.

        Returns:
            The encoded times, and a mask of those that are the first occurrence of an ambiguous time. The mask is
            None if DST does not affect this frequency.
        """
        zone = self.wall_clock_zone or self.zone
        if not zone or zone == "UTC" or zone[0] in "+-" or not self.is_subdaily or HOUR % self.step:
            return self.add_steps(times, steps, anchor_days), None
        utc_times = _localize_times(times.ravel(), zone, None).asi8.reshape(times.shape) + steps * int(self.step)
        utc_column = pd.Series(utc_times.ravel().view("M8[us]")).dt.tz_localize("UTC")
        wall_times = to_wall_microseconds(utc_column.dt.tz_convert(zone))
        is_first_occurrence = _localize_times(wall_times, zone, None).asi8 != utc_times.ravel()
        return wall_times.reshape(utc_times.shape), is_first_occurrence.reshape(utc_times.shape)

    def count_steps(self, start_times: Array, end_times: Array) -> FloatArray:
        """Return the signed, possibly fractional, number of steps from `start_times` to `end_times`.

        For open days, an end time on a closed weekday lies half a step from its neighbours.
        """
        if self.unit == "month":
            end_months = self.to_nominal_months(end_times)
            start_months = self.to_nominal_months(start_times)
            return np.asarray((end_months - start_months) / self.step)
        if self.unit == "half month":
            return np.asarray(self._to_half_months(end_times) - self._to_half_months(start_times))
        if self.unit == "open day":
            start_days, end_days = (
                ((times + MIDNIGHT_TOLERANCE) // DAY).view("M8[D]") for times in (start_times, end_times)
            )
            is_closed = ~np.is_busday(end_days, self.weekmask)
            return np.asarray(np.busday_count(start_days, end_days, self.weekmask) - 0.5 * is_closed)
        return np.asarray((end_times - start_times) / self.step)

    def add_steps(self, times: Array, steps: IntArray, anchor_days: IntArray) -> Array:
        """Add `steps` to `times` in wall-clock time. The three arrays broadcast together.

        Only a monthly frequency reads `anchor_days`: the day of the month, from 1 to 31, on which the result falls.
        In a shorter month it falls on the last day.
        """
        if self.unit == "number":
            return np.asarray(times + steps * self.step)
        if self.unit == "time":
            return np.asarray(times + steps * int(self.step))
        shifted_times = times + MIDNIGHT_TOLERANCE
        if self.unit == "open day":
            dates = np.busday_offset((shifted_times // DAY).view("M8[D]"), steps, "backward", self.weekmask)
        elif self.unit == "half month":
            half_months = np.rint(self._to_half_months(times)).astype(np.int64) + steps
            dates = self._get_half_month_days(half_months).view("M8[D]")
        else:
            months = self.to_nominal_months(times) + steps * int(self.step)
            days = np.minimum(get_month_start_days(months) + anchor_days, get_month_start_days(months + 1)) - 1
            dates = days.view("M8[D]")
            if self.roll:
                dates = np.busday_offset(dates, 0, self.roll)
        return np.asarray(dates.view(np.int64) * DAY + shifted_times % DAY - MIDNIGHT_TOLERANCE)

    def truncate_times(self, times: Array) -> Array:
        """Return the start of the step that contains each time. Weeks start on Monday."""
        if self.unit == "month":
            return np.asarray(get_month_start_days(to_epoch_months(times) // int(self.step) * int(self.step)) * DAY)
        origin = (7 - EPOCH_WEEKDAY) * DAY if self.is_weekly else 0
        return np.asarray(times - (times - origin) % (self.step if self.unit == "number" else int(self.step)))

    def to_nominal_months(self, times: Array) -> IntArray:
        """Return the epoch month that each time represents, even if `roll` moved it into an adjacent month."""
        times = times + MIDNIGHT_TOLERANCE
        return to_epoch_months(times + (15 - self.month_days[0]) * DAY if self.roll and self.month_days else times)

    def _get_half_month_days(self, half_months: IntArray) -> IntArray:
        """Return the epoch day of each half month since 1970."""
        months, day_indices = np.divmod(half_months, len(self.month_days))
        days = get_month_start_days(months) + np.take(self.month_days, day_indices)
        return np.asarray(np.minimum(days, get_month_start_days(months + 1)) - 1)

    def _to_half_months(self, times: Array) -> FloatArray:
        """Return the half months since 1970. A date that was moved off a weekend gets a small fractional part."""
        days = (times + MIDNIGHT_TOLERANCE) // DAY
        steps_per_month = len(self.month_days)
        months = to_epoch_months(times + MIDNIGHT_TOLERANCE)
        candidates = steps_per_month * months[..., None] + np.arange(-1, steps_per_month + 1)
        distances = days[..., None] - self._get_half_month_days(candidates)
        nearest = np.abs(distances).argmin(axis=-1)[..., None]
        positions = candidates + distances / _HALF_MONTH_SHIFT_DIVISOR
        return np.asarray(np.take_along_axis(positions, nearest, axis=-1)[..., 0])


def _localize_times(times: Array, zone: str, is_first_occurrence: BoolArray | None) -> Any:
    """Convert wall-clock times to a DatetimeIndex in `zone`. A time that DST skips is shifted forward."""
    ambiguous = np.zeros(len(times), bool) if is_first_occurrence is None else is_first_occurrence
    return pd.DatetimeIndex(times.view("M8[us]")).tz_localize(zone, ambiguous=ambiguous, nonexistent="shift_forward")


def round_half_up(steps: FloatArray) -> IntArray:
    """Round to integers with ties upward. Round-half-even would merge neighbouring times that are half a step off."""
    return np.asarray(np.floor(steps + 0.5), np.int64)


def to_wall_microseconds(column: pd.Series[Any]) -> IntArray:
    """Convert a datetime column to microseconds since 1970 in the wall-clock time of its own time zone."""
    return np.asarray(column.dt.tz_localize(None).to_numpy("M8[us]").view(np.int64))


def get_current_wall_time(zone: str | None) -> int:
    """Return the current encoded time in `zone`, or in the system time zone if it is None."""
    return int(pd.Timestamp.now(zone).tz_localize(None).as_unit("us").asm8.view(np.int64))


def to_epoch_months(times: Array) -> IntArray:
    """Convert encoded times to months since January 1970."""
    return np.asarray(_convert_datetime_unit(times // DAY, "M8[D]", "M8[M]"))


def get_month_start_days(months: Array) -> IntArray:
    """Return the first day, in days since 1970, of each of `months` since January 1970."""
    return np.asarray(_convert_datetime_unit(months, "M8[M]", "M8[D]"))


def _convert_datetime_unit(values: Array, source_dtype: str, target_dtype: str) -> Array:
    """Convert int64 values between datetime64 units, through a lookup table when many values share few dates."""
    low, high = (int(values.min()), int(values.max())) if values.size else (0, 0)
    if high - low >= values.size:
        return values.view(source_dtype).astype(target_dtype).view(np.int64)
    lookup_table = np.arange(low, high + 1).view(source_dtype).astype(target_dtype).view(np.int64)
    return np.asarray(lookup_table[values - low])


def get_days_of_month(times: Array) -> IntArray:
    """Return the day of the month of each time, with 31 for the last day of any month."""
    days = times // DAY
    months = to_epoch_months(times)
    return np.where(get_month_start_days(months + 1) == days + 1, 31, days - get_month_start_days(months) + 1)
