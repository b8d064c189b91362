"""Daylight saving time (DST): the wall-clock times that a time zone skips or repeats, by the rules in `zoneinfo`."""

import datetime
import zoneinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, BoolArray, IntArray
from fuzzytx.exceptions import UsageError
from fuzzytx.io.parsing import dates
from fuzzytx.messages import suggest_choice
from fuzzytx.timeseries.frequency import DAY, HOUR, MINUTE, to_wall_microseconds

# Every transition starts at, and shifts the time by, a multiple of this.
_RESOLUTION = 15 * MINUTE
# Each candidate transition is looked up in every time zone, so this bounds the cost of inferring a zone.
_MAX_CANDIDATE_TRANSITIONS = 100
# Transitions occur at night: from 22:00 to 04:00. A wider window would admit more ordinary gaps as candidates.
_NIGHT_BEFORE_MIDNIGHT = 2 * HOUR
_NIGHT_DURATION = 6 * HOUR
_EPOCH = datetime.datetime(1970, 1, 1)


class DstTransitions(NamedTuple):
    """The quarter hours that DST affects, each as its encoded start time.

    Attributes:
        nonexistent: Those that are skipped when the clocks go forward.
        ambiguous: Those that occur twice when the clocks go back.
    """

    nonexistent: IntArray
    ambiguous: IntArray

    def is_ambiguous(self, times: Array) -> BoolArray:
        """Return a mask of the `times` that occur twice."""
        if not len(self.ambiguous):
            return np.zeros(len(times), bool)
        return np.isin(times // _RESOLUTION * _RESOLUTION, self.ambiguous)

    def list_nonexistent_steps(self, origin: int, step: int) -> IntArray:
        """Return the nonexistent times of the form `origin + k * step`, for integer k."""
        times = (self.nonexistent + (origin - self.nonexistent) % step)[:, None] + np.arange(0, _RESOLUTION, step)
        return np.asarray(times[times < self.nonexistent[:, None] + _RESOLUTION])


NO_TRANSITIONS = DstTransitions(np.empty(0, np.int64), np.empty(0, np.int64))


def resolve_time_zone(name: str) -> str:
    """Return the IANA time zone that matches `name` case-insensitively, or raise UsageError with a suggestion."""
    zone_by_lowercase = {zone.lower(): zone for zone in zoneinfo.available_timezones() | {"UTC"}}
    if name.lower() not in zone_by_lowercase:
        city_suffix = "/" + name.lower().replace(" ", "_")
        city_zones = [zone for zone in zone_by_lowercase.values() if zone.lower().endswith(city_suffix)]
        hint = suggest_choice(city_zones[0] if city_zones else name, sorted(zone_by_lowercase.values()))
        raise UsageError(f"there is no time zone {name!r}.", hint)
    return zone_by_lowercase[name.lower()]


def find_transitions(zone: str, first_time: int, last_time: int) -> DstTransitions:
    """Return the transitions of `zone` between two encoded times, with a margin of a few days."""
    midnights = np.arange(first_time // DAY - 2, last_time // DAY + 3) * DAY
    utc_column = pd.Series(midnights.view("M8[us]")).dt.tz_localize("UTC")
    utc_offsets = to_wall_microseconds(utc_column.dt.tz_convert(zone)) - midnights
    transition_days = midnights[np.flatnonzero(np.diff(utc_offsets)), None]
    candidates = np.unique(transition_days + np.arange(-DAY, 2 * DAY, _RESOLUTION))
    timestamps = pd.DatetimeIndex(candidates.view("M8[us]"))
    is_nonexistent = timestamps.tz_localize(zone, ambiguous=np.ones(len(candidates), bool), nonexistent="NaT").isna()
    is_ambiguous = timestamps.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()
    return DstTransitions(candidates[is_nonexistent], candidates[is_ambiguous])


def infer_time_zone(times: IntArray, series_indices: IntArray, step: int) -> str | None:
    """Return the time zone whose transitions match the most missing or duplicated hours of naive `times`.

    A zone in which any of the `times` is nonexistent is ruled out. The result is None if no zone matches.

    Args:
        times: Encoded times, sorted within each series.
        series_indices: The series of each time.
        step: The step, in microseconds.
    """
    is_same_series = series_indices[1:] == series_indices[:-1]
    intervals = np.diff(times)
    duplicated_hours = np.unique(times[1:][is_same_series & (intervals == 0)] // HOUR * HOUR)
    missing_hours = np.unique(times[:-1][is_same_series & (intervals == step + HOUR)] + step)
    is_at_night = (missing_hours + _NIGHT_BEFORE_MIDNIGHT) % DAY < _NIGHT_DURATION
    missing_hours = missing_hours[is_at_night][-_MAX_CANDIDATE_TRANSITIONS:]
    if len(duplicated_hours) > _MAX_CANDIDATE_TRANSITIONS:
        duplicated_hours = duplicated_hours[:0]
    if not len(missing_hours) + len(duplicated_hours):
        return None
    candidates = [(_EPOCH + datetime.timedelta(microseconds=int(time)), 1) for time in missing_hours]
    candidates += [(_EPOCH + datetime.timedelta(microseconds=int(time)), -1) for time in duplicated_hours]
    match_counts = {
        zone.key: sum(_compute_shift_hours(zone, time) == shift for time, shift in candidates)
        for zone in dates.iter_time_zones()
    }
    matching_zones = [name for name, count in match_counts.items() if count]
    for name in sorted(matching_zones, key=lambda name: -match_counts[name]):
        transitions = find_transitions(name, int(times.min()), int(times.max()))
        if not np.isin(times // _RESOLUTION * _RESOLUTION, transitions.nonexistent).any():
            return name
    return None


def _compute_shift_hours(zone: zoneinfo.ZoneInfo, wall_time: datetime.datetime) -> float:
    """Return the change in the UTC offset of `zone` across `wall_time`, in hours; 0 outside a transition."""
    before, after = (zone.utcoffset(wall_time.replace(fold=fold)) or datetime.timedelta() for fold in (0, 1))
    return (after - before) / datetime.timedelta(hours=1)
