"""Detection of the public holidays on which a series is closed, where an absent row is not a missing value.

A holiday is closed if none of its past dates has a row, and the series' fill rate on other days makes that significant.
Dates on which the series was closed anyway, such as a Sunday, are no evidence. A day off in lieu is tested apart from
its holiday, since a shop that closes on Christmas Day may open on the Monday after.
"""

from dataclasses import replace

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.timeseries.calendar_events import CalendarEvents
from fuzzytx.timeseries.closed_periods import ALWAYS_CLOSED, OPEN, USUALLY_CLOSED
from fuzzytx.timeseries.frequency import DAY
from fuzzytx.timeseries.regular_series import RegularSeries

# About 150 to 1 against a holiday being absent at random: one date suffices in half a year of otherwise complete rows.
_MIN_LOG_ODDS = 5
# Below this fill rate of its ordinary days, a series is sparse everywhere, and no holiday is closed.
_MIN_FILL_RATE = 0.5
# A holiday with no past date is presumed closed if this many past dates of the others were, and none was open.
_MIN_CLOSED_DATE_COUNT = 3


def attach_closed_holidays(series: RegularSeries, holidays: CalendarEvents) -> RegularSeries:
    """Return `series` with its closed `holidays` in `closed_periods`, and their steps no longer counted as missing."""
    frequency = series.frequency
    is_daily = frequency.unit == "open day" or (frequency.unit == "time" and DAY % frequency.step == 0)
    if not is_daily or not len(holidays.days):
        return series
    panel = series.panel
    has_row = np.zeros(len(panel.values), bool)
    has_row[series.row_panel_indices[~np.isnan(series.rows.values)]] = True
    # The last element is the panel's sentinel.
    has_row = has_row[:-1]
    if has_row.all():
        return series

    times = series.compute_all_times()
    series_indices = np.arange(len(panel)).repeat(panel.lengths)
    is_open = series.closed_periods.get_states(series_indices, times) == OPEN
    day_starts = np.flatnonzero(np.diff(times // DAY, prepend=0) | np.diff(series_indices, prepend=-1))
    open_step_counts = np.add.reduceat(is_open, day_starts, dtype=int)
    is_absent = ~np.logical_or.reduceat(has_row, day_starts)[open_step_counts > 0]
    day_starts = day_starts[open_step_counts > 0]
    day_series = series_indices[day_starts]
    days = times[day_starts] // DAY

    holiday_days, entry_day_indices = np.unique(holidays.days, return_inverse=True)
    is_holiday = np.isin(days, holiday_days)
    cells = day_series[is_holiday], np.searchsorted(holiday_days, days[is_holiday])
    is_past_date, is_absent_date = np.zeros((2, len(panel), len(holiday_days)), bool)
    is_past_date[cells] = True
    is_absent_date[cells] = is_absent[is_holiday]
    ordinary_counts = np.bincount(day_series[~is_holiday], minlength=len(panel))
    absent_counts = np.bincount(day_series[~is_holiday & is_absent], minlength=len(panel))
    absence_rates = (absent_counts + 1) / (ordinary_counts + 2)
    entry_states = _classify_entries(
        holidays, is_past_date[:, entry_day_indices], is_absent_date[:, entry_day_indices], absence_rates[:, None]
    )
    # A day is closed if any of its holidays is.
    states = np.maximum.reduceat(entry_states, np.searchsorted(holidays.days, holiday_days), axis=1)
    is_stored = states.any(axis=0)
    if not is_stored.any():
        return series
    closed_periods = replace(
        series.closed_periods, holiday_days=holiday_days[is_stored], holiday_states=states[:, is_stored]
    )
    is_newly_closed = is_open & ~has_row & (closed_periods.get_states(series_indices, times) != OPEN)
    missing_counts = series.missing_counts - np.bincount(series_indices[is_newly_closed], minlength=len(panel))
    return replace(series, closed_periods=closed_periods, missing_counts=missing_counts.clip(0))


def _classify_entries(
    holidays: CalendarEvents, is_past: BoolArray, is_absent: BoolArray, absence_rates: FloatArray
) -> IntArray:
    """Return the state of each series on each entry of `holidays`, shape (series, entries).

    Args:
        holidays: The holidays.
        is_past: Marks the entries that lie within the series, on a weekday on which it is open; same shape.
        is_absent: Marks those of them that have no row; same shape.
        absence_rates: Each series' probability that an ordinary day has no row, shape (series, 1).
    """

    def count_matching(mask: BoolArray, codes: IntArray) -> IntArray:
        """Return, for each entry, the number of entries in `mask` with the same code."""
        counts = mask.astype(np.float32) @ np.eye(codes.max() + 1, dtype=np.float32)[codes]
        return np.asarray(counts.astype(np.int16)[:, codes])

    variant_codes = 2 * holidays.codes + holidays.is_observed
    # A variant with no past date, such as the first Christmas on a weekday, takes the dates of the other.
    has_own_dates = count_matching(is_past, variant_codes) > 0
    past_counts, absent_counts = (
        np.where(has_own_dates, count_matching(mask, variant_codes), count_matching(mask, holidays.codes))
        for mask in (is_past, is_absent)
    )
    log_odds_per_date = -np.log(absence_rates) * (absence_rates <= 1 - _MIN_FILL_RATE)
    total_past, total_absent = (mask.sum(axis=1, keepdims=True) for mask in (is_past, is_absent))
    is_always_absent = (
        (total_absent == total_past)
        & (total_absent >= _MIN_CLOSED_DATE_COUNT)
        & (log_odds_per_date * total_absent > _MIN_LOG_ODDS)
    )
    is_significant = is_always_absent | (log_odds_per_date * absent_counts > _MIN_LOG_ODDS)
    is_closed = (past_counts > 0) & (absent_counts == past_counts) & is_significant
    # A closed holiday does not show that its day in lieu is closed.
    is_closed &= has_own_dates | ~holidays.is_observed | is_always_absent
    return np.select([is_closed, is_always_absent], [ALWAYS_CLOSED, USUALLY_CLOSED], OPEN).astype(np.int8)
