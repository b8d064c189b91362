"""Construction of a `Frequency`, by parsing the `step` option or by inference from consecutive timestamps.

Inference takes a low quantile of the intervals as the base interval. It tries the calendar frequencies of about that
length (monthly, fixed days of the month, semimonthly), and otherwise rounds the interval to a time unit.
"""

import dataclasses
import re
from typing import Literal

import numpy as np

from fuzzytx.core.arrays import Array
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.messages import format_option
from fuzzytx.timeseries.frequency import (
    DAY,
    EPOCH_WEEKDAY,
    MIDNIGHT_TOLERANCE,
    UNIT_MICROSECONDS,
    UNIT_MONTHS,
    WEEK,
    Frequency,
    get_days_of_month,
    to_epoch_months,
)

# Below the median, because missing rows only lengthen intervals; above the minimum, to ignore a few extra rows.
_BASE_INTERVAL_QUANTILE = 0.3
# Intervals within this fraction of the base interval count as one step: enough for jitter, too little for two steps.
_INTERVAL_TOLERANCE = 0.25
# The minimum interval becomes the step only if this fraction of the intervals equal it, so that one typo cannot.
_MIN_DIVISOR_FRACTION = 0.05

# Rounding the interval to a time unit may change it by this fraction. More would snap real, odd steps to round ones.
_UNIT_ROUNDING_TOLERANCE = 0.03
# A unit that the step holds a few times must divide this fraction of the intervals, or the fit is a coincidence.
_MIN_EXACT_MULTIPLE_FRACTION = 0.9
# A unit that the step holds this many times is fine enough to round to without that evidence.
_FINE_UNIT_COUNT = 20

# With fewer intervals, a weekday without rows is too likely to be a coincidence.
_MIN_WEEKMASK_INTERVALS = 8
# A weekmask other than Monday to Friday needs this many distinct days, and this many weeks, for the same reason.
_MIN_WEEKMASK_DAYS = 12
_MIN_WEEKMASK_WEEKS = 4
# A step of several days gives way to a weekmask if more than this fraction of the intervals are not multiples of it.
_MAX_OFF_STEP_FRACTION = 0.1

# February, less a margin for DST.
_MIN_MONTHLY_INTERVAL = 27.9 * DAY
# A monthly series tolerates this fraction of pairs within one month; more suggests a step of about four weeks.
_MAX_SAME_MONTH_FRACTION = 0.02
# It tolerates this fraction of pairs whose day of the month moves by more than a long weekend.
_MAX_SHIFTED_DAY_FRACTION = 0.1
_MAX_DAY_SHIFT = 4
# A mid-month day with a weekend roll needs this many dates; with fewer, some roll would fit by coincidence.
_MIN_ROLLED_DATES = 6
# How many of the most frequent days are tried: a weekend roll can make a neighbour of the nominal day more frequent.
_ROLL_CANDIDATE_COUNT = 3

# Fixed days of the month: at most 4, at least 5 days apart, each seen 3 times. Looser bounds would match shifted dates.
_MAX_FIXED_DAYS = 4
_MIN_FIXED_DAY_SPACING = 5
_MIN_FIXED_DAY_OCCURRENCES = 3
# The range of the distance between the two days of a semimonthly series.
_MIN_SEMIMONTHLY_DAYS = 12
_MAX_SEMIMONTHLY_DAYS = 18
# In steps, and just under 4 days: a shift over a long weekend. This fraction of the dates must be that close.
_SEMIMONTHLY_TOLERANCE = 0.12
_MIN_SEMIMONTHLY_NEAR_FRACTION = 0.9
# This fraction must be on the two days exactly. Weekends move about 2 dates in 7, so it has to be well below 1.
_MIN_SEMIMONTHLY_EXACT_FRACTION = 0.55


def parse_frequency(step: str, is_datetime: bool) -> Frequency:
    """Parse a `step` such as "day", "15min" or "3 months", or a plain number if the times are not datetimes."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)? ?([a-z]*)", step.strip().lower())
    count = float(match[1] or 1) if match else 0
    unit_prefix = (match[2].removesuffix("s") or match[2]) if match else ""
    if count and not is_datetime and not unit_prefix:
        return Frequency("number", count)
    # The last unit, millisecond, is not accepted, so that "mi" can only mean minute.
    units = [unit for unit in [*UNIT_MONTHS, *UNIT_MICROSECONDS][:-1] if unit_prefix and unit.startswith(unit_prefix)]
    if not count or count % 1 or not is_datetime or len(units) != 1:
        hint = (
            "try hour, day, week, month or 15min."
            if is_datetime
            else f"set {format_option('time')} to a date column, or {format_option('step')} to a number."
        )
        time_type = "dates" if is_datetime else "numeric times"
        raise UsageError(f"{format_option('step')} must be a valid step for {time_type}; got {step!r}.", hint)
    if units[0] in UNIT_MONTHS:
        return Frequency("month", count * UNIT_MONTHS[units[0]])
    return Frequency("time", count * UNIT_MICROSECONDS[units[0]])


def infer_frequency(start_times: Array, end_times: Array, is_datetime: bool) -> Frequency:
    """Infer the frequency from pairs of consecutive times, with `start_times < end_times`.

    The times are microseconds if `is_datetime`, and otherwise plain numbers.
    """
    if not len(start_times):
        raise FuzzytxError(
            "cannot infer the step: no series has two different times.",
            f"pass {format_option('step', ...)}, or check {format_option('by')}.",
        )
    intervals = end_times - start_times
    base_interval = float(np.quantile(intervals, _BASE_INTERVAL_QUANTILE, method="lower"))
    one_step_intervals = intervals[np.abs(intervals - base_interval) < _INTERVAL_TOLERANCE * base_interval]
    if not is_datetime:
        # Nine significant digits remove the floating-point error of the subtraction.
        step = float(f"{one_step_intervals.mean():.9g}")
        is_integer = step % 1 == 0 and (intervals % 1 == 0).all()
        return Frequency("number", _reduce_to_common_divisor(intervals, step) if is_integer else step)
    if frequency := _infer_calendar_frequency(
        start_times + MIDNIGHT_TOLERANCE, end_times + MIDNIGHT_TOLERANCE, base_interval
    ):
        return frequency
    step = _reduce_to_common_divisor(intervals, _round_to_time_unit(float(np.median(one_step_intervals)), intervals))
    if step % DAY == 0 and step < WEEK and len(intervals) >= _MIN_WEEKMASK_INTERVALS:
        return _infer_daily_frequency(np.concatenate([start_times, end_times]), intervals, step)
    return Frequency("time", step)


def _round_to_time_unit(interval: float, intervals: Array) -> int:
    """Round `interval` to a multiple of the largest time unit that fits it and all the `intervals`.

    Timestamps may be slightly late, like those of a scheduled job, or an hour off across a DST transition.
    """

    def is_suitable(unit: int) -> bool:
        rounding_error = abs(interval / unit - max(1, round(interval / unit))) * unit
        return rounding_error <= _UNIT_ROUNDING_TOLERANCE * interval + 1 and (
            unit >= interval / 2
            or (intervals % unit == 0).mean() > _MIN_EXACT_MULTIPLE_FRACTION
            or unit <= interval / _FINE_UNIT_COUNT
        )

    unit = next(filter(is_suitable, [*UNIT_MICROSECONDS.values(), 1]))
    return max(1, round(interval / unit)) * unit


def _infer_daily_frequency(times: Array, intervals: Array, step: float) -> Frequency:
    """Return an open-day frequency if the times use only some weekdays, and otherwise a fixed `step` of days."""
    days = (times + MIDNIGHT_TOLERANCE) // DAY
    is_open = np.bincount((days + EPOCH_WEEKDAY) % 7, minlength=7) > 0
    is_business_week = is_open.tolist() == [True] * 5 + [False] * 2
    # Mondays, Wednesdays and Fridays are mostly two days apart, but do not lie on a step of two days.
    allows_weekmask = step == DAY or (np.rint(intervals / DAY) % (step // DAY) > 0).mean() > _MAX_OFF_STEP_FRACTION
    min_day_count = max(_MIN_WEEKMASK_DAYS, _MIN_WEEKMASK_WEEKS * int(is_open.sum()))
    if allows_weekmask and not is_open.all() and (is_business_week or len(np.unique(days)) >= min_day_count):
        return Frequency("open day", 1, "".join(map(str, is_open.astype(int))))
    return Frequency("time", step)


def _reduce_to_common_divisor(intervals: Array, step: float) -> float:
    """Return the minimum interval if it divides all `intervals`, as with sales on scattered days; else `step`."""
    min_interval = int(intervals.min())
    is_divisor = (
        0 < min_interval < step
        and (intervals == min_interval).mean() > _MIN_DIVISOR_FRACTION
        and not (intervals % min_interval).any()
    )
    return min_interval if is_divisor else step


def _infer_calendar_frequency(start_times: Array, end_times: Array, base_interval: float) -> Frequency | None:
    """Return a frequency that follows the days of the month, if one fits. The times include MIDNIGHT_TOLERANCE."""
    if base_interval >= _MIN_MONTHLY_INTERVAL:
        return _infer_monthly_frequency(start_times, end_times)
    if base_interval >= _MIN_FIXED_DAY_SPACING * DAY and (frequency := _infer_fixed_month_days(start_times, end_times)):
        return frequency
    if _MIN_SEMIMONTHLY_DAYS * DAY <= base_interval <= _MAX_SEMIMONTHLY_DAYS * DAY:
        return _infer_semimonthly_frequency(start_times, end_times)
    return None


def _infer_monthly_frequency(start_times: Array, end_times: Array) -> Frequency | None:
    """Return a frequency of one or more months, if the times keep about the same day of the month."""
    month_intervals = to_epoch_months(end_times) - to_epoch_months(start_times)
    times = np.concatenate([start_times, end_times])
    day_shifts = np.abs(get_days_of_month(end_times) - get_days_of_month(start_times))
    is_week_multiple = len(month_intervals) > 2 and not ((end_times - start_times) % WEEK).any()
    if is_week_multiple:
        return None
    frequency = _infer_weekend_roll(np.unique(times // DAY * DAY)) if day_shifts.any() else None
    if frequency is not None:
        month_intervals = np.rint(frequency.count_steps(start_times, end_times)).astype(int)
    elif (month_intervals < 1).mean() > _MAX_SAME_MONTH_FRACTION or (
        day_shifts > _MAX_DAY_SHIFT
    ).mean() > _MAX_SHIFTED_DAY_FRACTION:
        return None
    else:
        frequency = Frequency("month", 1)
    base_interval = float(np.quantile(month_intervals, _BASE_INTERVAL_QUANTILE, method="lower"))
    return dataclasses.replace(frequency, step=_reduce_to_common_divisor(month_intervals, base_interval))


def _infer_weekend_roll(dates: Array) -> Frequency | None:
    """Return a monthly frequency whose day, rolled off weekends, reproduces all the distinct midnights in `dates`."""
    day_counts = np.bincount(get_days_of_month(dates), minlength=32)
    candidates: list[tuple[int, Literal["forward", "backward"]]] = [(1, "forward"), (31, "backward")]
    if len(dates) >= _MIN_ROLLED_DATES:
        for day in np.argsort(-day_counts, kind="stable")[:_ROLL_CANDIDATE_COUNT].tolist():
            candidates += [(day, "backward"), (day, "forward")]
    for day, roll in candidates:
        frequency = Frequency("month", 1, roll=roll, month_days=(day,))
        if day and (frequency.add_steps(dates, np.zeros(1, int), np.full(1, day)) == dates).all():
            return frequency
    return None


def _infer_fixed_month_days(start_times: Array, end_times: Array) -> Frequency | None:
    """Return a frequency of two to four days of the month, if each recurs and no other day occurs."""
    times = np.unique(np.concatenate([start_times, end_times]))
    days, counts = np.unique(get_days_of_month(times), return_counts=True)
    if (
        not 2 <= len(days) <= _MAX_FIXED_DAYS
        or counts.min() < max(_MIN_FIXED_DAY_OCCURRENCES, counts.max() / 2)
        or np.diff([*days, days[0] + 31]).min() < _MIN_FIXED_DAY_SPACING
    ):
        return None
    return Frequency("half month", 1, month_days=tuple(days.tolist()))


def _infer_semimonthly_frequency(start_times: Array, end_times: Array) -> Frequency | None:
    """Return a frequency of two days a month, allowing small shifts such as a pay day moved off a weekend."""
    intervals = end_times - start_times
    if len(intervals) < 3 or len(np.unique(np.rint(intervals / DAY))) < 2 or not (intervals % WEEK).any():
        return None
    times = np.unique(np.concatenate([start_times, end_times]))
    day_counts = np.bincount(get_days_of_month(times), minlength=32)
    # In a 30-day month the 30th is the last day, which is encoded as 31.
    if day_counts[30] > day_counts[31] / 2:
        day_counts[30] += day_counts[31]
        day_counts[31] = 0
    first_day, second_day = sorted(np.argsort(-day_counts, kind="stable")[:2].tolist())
    frequency = Frequency("half month", 1, month_days=(first_day, second_day))
    steps = frequency.count_steps(np.full_like(times, times[0]), times)
    is_match = (
        np.mean(np.abs(steps - np.rint(steps)) < _SEMIMONTHLY_TOLERANCE) > _MIN_SEMIMONTHLY_NEAR_FRACTION
        and day_counts[[first_day, second_day]].sum() > _MIN_SEMIMONTHLY_EXACT_FRACTION * len(times)
        and _MIN_SEMIMONTHLY_DAYS <= second_day - first_day <= _MAX_SEMIMONTHLY_DAYS
    )
    return frequency if is_match else None
