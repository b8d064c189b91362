"""The calendar of a set of series: excluded time ranges, holidays and events, and their attachment to the panel."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.forecasting.exogenous.covariates import build_covariates
from fuzzytx.forecasting.exogenous.event_table import read_event_table
from fuzzytx.forecasting.exogenous.options import ExogenousOptions
from fuzzytx.forecasting.exogenous.step_dating import select_step_dating
from fuzzytx.forecasting.future_covariates import FutureCovariates
from fuzzytx.messages import format_list, format_option
from fuzzytx.timeseries.calendar import Calendar
from fuzzytx.timeseries.covariates import ExogenousFeatures
from fuzzytx.timeseries.frequency import DAY, YEAR, Frequency, round_half_up
from fuzzytx.timeseries.public_holidays import load_public_holidays
from fuzzytx.timeseries.regular_series import RegularSeries

# Bounds the memory of the shared calendar. Steps before its start reuse the features of its first step.
_MAX_CALENDAR_STEPS = 5_000_000
# The position in the year is a feature only once part of the year has recurred; before that it encodes the time.
_MIN_YEARLY_HISTORY = 1.05 * YEAR


def mask_excluded_ranges(series: RegularSeries, time_ranges: str | Sequence[str] | None) -> RegularSeries:
    """Return the series with NaN in each of `time_ranges`, written FROM..TO with both ends included."""
    values = series.panel.values
    for time_range in [time_ranges] if isinstance(time_ranges, str) else time_ranges or ():
        try:
            low, high = _parse_time_range(time_range, series.frequency)
        except ValueError:
            raise UsageError(
                f"{format_option('exclude')} must be a time range FROM..TO, with FROM <= TO; got {time_range!r}.",
                "write it as 2020-03-15..2020-06-30.",
            ) from None
        times = series.compute_all_times()
        is_excluded = (times >= low) & (times <= high)
        if not is_excluded.any():
            log_warning(f"{format_option('exclude')} {time_range} covers none of the history.")
        # The appended entry matches the panel's trailing sentinel.
        values = np.where(np.append(is_excluded, False), np.nan, values)
    if np.isnan(values).all():
        raise FuzzytxError(f"{format_option('exclude')} leaves no values.")
    return dataclasses.replace(series, panel=dataclasses.replace(series.panel, values=values))


def _parse_time_range(time_range: str, frequency: Frequency) -> tuple[Any, Any]:
    """Return the encoded bounds of FROM..TO, or raise ValueError. A TO that is a day or a month extends to its end."""
    start, end = time_range.split("..")
    if frequency.unit == "number":
        low, high = frequency.encode_times(pd.Series([float(start), float(end)]))
    elif all(re.match(r" *\d{4}|[A-Za-z]", bound) for bound in (start, end)):
        low, high = np.array([pd.Period(start).start_time, pd.Period(end).end_time], "M8[us]").view(np.int64)
    else:
        # With the year last, the order of the day and the month is ambiguous.
        raise ValueError(time_range)
    if not low <= high:
        raise ValueError(time_range)
    return low, high


def attach_exogenous_features(
    series: RegularSeries, table: pd.DataFrame, target: str, options: ExogenousOptions, horizon: int
) -> tuple[RegularSeries, Calendar, FutureCovariates]:
    """Build the calendar features and the covariates, and attach their history to the panel.

    The calendar features are computed once, on a time axis that ends at the latest value of any series.

    Returns:
        The series with `panel.exogenous` set, the calendar, and the covariates for `horizon` future steps.
    """
    panel = series.panel
    frequency = series.frequency
    has_values = panel.lengths > 0
    latest_time = series.last_times[has_values].max()
    latest_times = np.full_like(series.last_times, latest_time)
    end_lags = round_half_up(frequency.count_steps(series.last_times, latest_times)) * has_values
    step_count = min(int((panel.lengths + end_lags).max()), _MAX_CALENDAR_STEPS)
    anchor_day = series.anchor_days[[np.flatnonzero(series.last_times == latest_time)[0]]]
    times = frequency.add_steps(np.array([latest_time]), np.arange(1 - step_count, 1), anchor_day)
    calendar = _build_calendar(series, times, options)
    calendar_offsets = len(times) - end_lags - panel.ends
    if not series.is_resampled:
        calendar = select_step_dating(calendar, times, panel, calendar_offsets)
    calendar_columns, calendar_values = calendar.build_features(times)
    if calendar.event_groups and horizon:
        horizon_end = frequency.add_steps(np.array([latest_time]), np.array([horizon]), anchor_day)[0]
        _warn_unseen_events(calendar, times, horizon_end)
    covariates, covariate_values, covariate_columns = build_covariates(series, table, target, options, horizon)
    features = ExogenousFeatures(
        columns=(*calendar_columns, *covariate_columns),
        calendar_values=calendar_values,
        covariate_values=covariate_values,
        event_coverage=calendar.compute_event_coverage(times),
        steps_per_year=calendar.steps_per_year,
        steps_per_day=max(1, 1 / (calendar.days_per_step or 1)),
    )
    panel = dataclasses.replace(panel, exogenous=features, calendar_offsets=calendar_offsets)
    return dataclasses.replace(series, panel=panel), calendar, covariates


def _warn_unseen_events(calendar: Calendar, history_times: Array, horizon_end: int) -> None:
    """Warn about the holidays and events up to `horizon_end` that never occur within `history_times`."""
    first_day = history_times[0] // DAY
    last_day = history_times[-1] // DAY
    for events in calendar.event_groups:
        past_codes = events.codes[(events.days >= first_day) & (events.days <= last_day)]
        future_codes = events.codes[(events.days > last_day) & (events.days <= horizon_end // DAY)]
        if unseen_names := [events.names[code] for code in np.setdiff1d(future_codes, past_codes)]:
            log_warning(
                f"ahead, but not in the history, so at best treated like the other {events.group}: "
                f"{format_list(unseen_names)}."
            )


def _build_calendar(series: RegularSeries, times: Array, options: ExogenousOptions) -> Calendar:
    """Return the calendar for a history that spans `times`, with the holidays and events in `options`."""
    if series.frequency.unit == "number":
        if options.holidays or options.events is not None:
            raise UsageError(
                f"{format_option('holidays')} and {format_option('events')} require dates, but the times are numeric.",
                f"set {format_option('time')} to a date column.",
            )
        return Calendar(series.frequency, has_yearly_feature=False)
    event_groups = []
    if options.holidays:
        event_groups.append(load_public_holidays(options.holidays, times[0] // DAY, times[-1] // DAY))
    if options.events is not None:
        event_groups.append(read_event_table(options.events, series))
    return Calendar(series.frequency, bool(times[-1] - times[0] > _MIN_YEARLY_HISTORY), tuple(event_groups))
