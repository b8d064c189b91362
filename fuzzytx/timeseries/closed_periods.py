"""Detection of the hours and weekdays at which a series is closed, where an absent row is not a missing value.

A slot is one step of the week, counted from Monday 00:00. A slot is closed if it has significantly fewer observations
than the series' other slots predict, and has had few recently. The test runs on each slot, each weekday and each
time of day.
"""

from dataclasses import dataclass, field

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, IntArray
from fuzzytx.timeseries.frequency import DAY, EPOCH_WEEKDAY, WEEK, Frequency, round_half_up
from fuzzytx.timeseries.indexed_rows import SeriesRows

# The states of a slot. Callers compare them with `>=`, and model files store them.
OPEN = 0
USUALLY_CLOSED = 1
ALWAYS_CLOSED = 2

# The fraction of its occurrences in which a closed slot may have a row, such as an occasional Sunday opening.
_MAX_OPEN_FRACTION = 0.1
# A slot with rows in half of these last weeks has reopened. Fewer weeks react sooner, but also to exceptions.
_RECENT_WEEKS = 4
# The same for a time of day, in recent rows over all weekdays: one week of daily rows.
_REOPENED_TIME_OF_DAY_COUNT = 7
# The log odds required against a slot being empty at random: about 1,000 to 1. Lower values close sparse slots.
_MIN_LOG_ODDS = 7
# What each row in a slot takes from those log odds, so that exceptions call for a longer history.
_OBSERVATION_PENALTY = 3
# Below this fill rate of its open slots, a series is sparse everywhere, and no slot is closed.
_MIN_FILL_RATE = 0.5
# Caps the evidence of one absent row, so that a complete series still needs several weeks to close a slot.
_MAX_FILL_RATE = 0.97
# Series times slots. Detection is skipped above this, to bound memory.
_MAX_SLOT_COUNT = 50_000_000


@dataclass(frozen=True, eq=False)
class ClosedPeriods:
    """The weekly opening pattern of each series, and the holidays on which it is closed.

    Attributes:
        weekly_states: OPEN, USUALLY_CLOSED or ALWAYS_CLOSED, shape (series, slots); empty if nothing is closed.
        is_summed: Whether the values are sums. A closed step is then forecast as 0, and otherwise as NaN.
        holiday_days: The sorted days since 1970 of the holidays on which any series is closed.
        holiday_states: The state of each series on those days, shape (series, days).
    """

    weekly_states: IntArray
    is_summed: bool = False
    holiday_days: IntArray = field(default_factory=lambda: np.empty(0, np.int64))
    holiday_states: IntArray = field(default_factory=lambda: np.empty((0, 0), np.int8))

    @property
    def has_closed_steps(self) -> bool:
        """Whether any series is ever closed."""
        return bool(self.weekly_states.size or self.holiday_days.size)

    def get_states(self, series_indices: IntArray, times: Array) -> IntArray:
        """Return the state of each series at each encoded time. The two arrays broadcast together."""
        states: IntArray = np.zeros(np.broadcast_shapes(series_indices.shape, times.shape), np.int8)
        if self.weekly_states.size:
            slots = (times + EPOCH_WEEKDAY * DAY) % WEEK // (WEEK // self.weekly_states.shape[1])
            states = np.asarray(self.weekly_states[series_indices, slots])
        if self.holiday_days.size:
            days = times // DAY
            indices = np.searchsorted(self.holiday_days, days).clip(max=len(self.holiday_days) - 1)
            is_holiday = self.holiday_days[indices] == days
            states = np.maximum(states, self.holiday_states[series_indices, indices] * is_holiday)
        return states


NO_CLOSED_PERIODS = ClosedPeriods(np.empty((0, 0), np.int8))


def detect_closed_periods(
    frequency: Frequency, rows: SeriesRows, row_mask: BoolArray, series_count: int, is_summed: bool
) -> tuple[ClosedPeriods, IntArray]:
    """Detect the closed slots of each series. The step must be an open day or divide a day evenly.

    Args:
        frequency: The frequency of the series.
        rows: At most one row per step.
        row_mask: Selects the rows that have a value, in the series that have missing steps.
        series_count: The number of series.
        is_summed: Whether the values are sums.

    Returns:
        The closed periods, and each series' number of steps that are closed and have no value.
    """
    closed_step_counts = np.zeros(series_count, np.int64)
    no_closed_periods = ClosedPeriods(NO_CLOSED_PERIODS.weekly_states, is_summed)
    step = DAY if frequency.unit == "open day" else int(frequency.step) if frequency.unit == "time" else 0
    if not row_mask.any() or not step or DAY % step:
        return no_closed_periods, closed_step_counts
    slot_count = WEEK // step
    if series_count * slot_count > _MAX_SLOT_COUNT:
        return no_closed_periods, closed_step_counts

    is_selected = np.bincount(rows.series_indices[row_mask], minlength=series_count) > 0
    selected_series = np.flatnonzero(is_selected)
    row_series = (np.cumsum(is_selected) - 1)[rows.series_indices[row_mask]]
    times = rows.times[row_mask]
    row_bounds = np.searchsorted(row_series, np.arange(len(selected_series) + 1))
    # Count steps back from each series' last time, so that a slightly early timestamp stays in its slot.
    last_times = times[row_bounds[1:] - 1]
    last_steps = (last_times + EPOCH_WEEKDAY * DAY) // step
    row_steps = last_steps[row_series] + round_half_up((times - last_times[row_series]) / step)
    first_steps = row_steps[row_bounds[:-1]]

    # Each count has shape (series, weekday, time of day).
    shape = (len(selected_series), 7, slot_count // 7)
    cells = row_series * slot_count + row_steps % slot_count
    observed = np.bincount(cells, minlength=len(selected_series) * slot_count).reshape(shape)
    is_recent = row_steps > last_steps[row_series] - _RECENT_WEEKS * slot_count
    recent = np.bincount(cells[is_recent], minlength=observed.size).reshape(shape)
    slots = np.arange(slot_count)
    possible = (last_steps[:, None] - slots) // slot_count - (first_steps[:, None] - 1 - slots) // slot_count
    possible = possible.reshape(shape)
    possible *= np.array(list(frequency.weekmask), int)[:, None]

    by_time_of_day = [counts.sum(axis=1, keepdims=True) for counts in (observed, possible, recent)]
    by_weekday = [counts.max(axis=2, keepdims=True) for counts in (observed, possible, recent)]
    is_closed = _flag_closed_slots(observed, possible, recent < _RECENT_WEEKS / 2)
    is_closed |= _flag_closed_slots(by_weekday[0], by_weekday[1], by_weekday[2] < _RECENT_WEEKS / 2)
    is_closed |= _flag_closed_slots(
        by_time_of_day[0], by_time_of_day[1], by_time_of_day[2] < _REOPENED_TIME_OF_DAY_COUNT
    )
    is_closed &= possible > 0
    if not is_closed.any():
        return no_closed_periods, closed_step_counts
    states = is_closed * np.where(observed, USUALLY_CLOSED, ALWAYS_CLOSED)
    weekly_states = np.zeros((series_count, slot_count), np.int8)
    weekly_states[selected_series] = states.reshape(-1, slot_count)
    closed_step_counts[selected_series] = ((possible - observed) * is_closed).sum(axis=(1, 2))
    return ClosedPeriods(weekly_states, is_summed), closed_step_counts


def _flag_closed_slots(observed: IntArray, possible: IntArray, is_recently_inactive: BoolArray) -> BoolArray:
    """Return a mask of the slots that are significantly emptier than the other slots of their series.

    With fill rate p in the other slots, a slot is empty n times at random with probability (1 - p)^n. The threshold
    on the log of that has a Bonferroni correction for the number of slots.

    Args:
        observed: The number of rows in each slot, shape (series, weekday, time of day).
        possible: The number of times that each slot occurs within the series' span.
        is_recently_inactive: Whether the slot has had few rows in the last weeks.
    """
    is_rare = observed <= _MAX_OPEN_FRACTION * possible
    open_observed = (observed * ~is_rare).sum(axis=(1, 2), keepdims=True)
    open_possible = (possible * ~is_rare).sum(axis=(1, 2), keepdims=True)
    fill_rate = open_observed / (1 + open_possible)
    log_odds = -np.log1p(-fill_rate.clip(0, _MAX_FILL_RATE)) * possible - _OBSERVATION_PENALTY * observed
    is_significant = log_odds > _MIN_LOG_ODDS + np.log(observed[0].size)
    return np.asarray(is_rare & is_recently_inactive & (fill_rate >= _MIN_FILL_RATE) & is_significant)
