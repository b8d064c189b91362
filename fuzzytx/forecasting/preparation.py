"""Preparation of a table for `forecast` and `seasonal`.

It resolves the column roles, resamples the rows to regular series, chooses the candidate seasonal periods, and
attaches the exogenous features.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx import limits
from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.forecasting.exogenous.calendar import attach_exogenous_features, mask_excluded_ranges
from fuzzytx.forecasting.exogenous.options import ExogenousOptions
from fuzzytx.forecasting.future_covariates import NO_COVARIATES, FutureCovariates
from fuzzytx.forecasting.local.seasonality import MIN_CYCLE_COUNT
from fuzzytx.forecasting.measures import add_count_column, stack_measures
from fuzzytx.forecasting.period_detection import detect_periods
from fuzzytx.forecasting.redundant_totals import find_redundant_totals
from fuzzytx.forecasting.sums.exposure_selection import MAX_STEP_MONTHS
from fuzzytx.io import frames, names
from fuzzytx.messages import format_count, format_list, format_option
from fuzzytx.options.option import ColumnNames
from fuzzytx.preprocessing import targets, training_data
from fuzzytx.timeseries.calendar import Calendar
from fuzzytx.timeseries.calendar_events import CalendarEvents
from fuzzytx.timeseries.closed_holidays import attach_closed_holidays
from fuzzytx.timeseries.day_types import has_weekday_resolution
from fuzzytx.timeseries.daylight_saving import resolve_time_zone
from fuzzytx.timeseries.frequency import DAY, HOUR
from fuzzytx.timeseries.indexed_rows import ResampleOptions
from fuzzytx.timeseries.panel import Panel
from fuzzytx.timeseries.public_holidays import load_public_holidays, warn_incomplete_holidays
from fuzzytx.timeseries.regular_series import RegularSeries
from fuzzytx.timeseries.resampling import resample_table
from fuzzytx.timeseries.time_columns import are_years, detect_time_columns
from fuzzytx.timeseries.wide_format import melt_wide_table, reject_wide_table

OptionalNumbers = float | Sequence[float] | None

_DAYS_BY_CYCLE_NAME = {"hourly": 1 / 24, "daily": 1, "weekly": 7, "monthly": 30.4, "yearly": 365.25}
# The relative error within which a period takes a cycle's name: 52 weeks are yearly, but 30 days are not monthly.
_CYCLE_NAME_TOLERANCE = 0.005
# Fewer monthly sums cannot tell the effect of a holiday from its month's, so holidays then count only in the exposure.
_MIN_HOLIDAY_EFFECT_STEPS = 36


@dataclass(frozen=True)
class PreparedSeries:
    """The series of a table, ready to fit.

    Attributes:
        target: The name of the value column.
        series: The resampled series.
        specified_periods: The seasonal periods, in steps, from the user or the calendar; None to detect them.
        calendar: Generates the calendar features, if the method uses exogenous features.
        covariates: The known-future covariates.
        measure_key: With several targets, the key column that names the target of each series.
        resample_options: The options with which the table was resampled.
        holiday_days: The distinct days since 1970 that are public holidays.
    """

    target: str
    series: RegularSeries
    specified_periods: list[float] | None
    calendar: Calendar | None = None
    covariates: FutureCovariates = NO_COVARIATES
    measure_key: str | None = None
    resample_options: ResampleOptions = dataclasses.field(default_factory=ResampleOptions)
    holiday_days: IntArray = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))

    @cached_property
    def redundant_totals(self) -> dict[int, IntArray]:
        """The indices of the parts of each series that is a sum of others."""
        return find_redundant_totals(self.series, self.get_measure_codes(), bool(self.measure_key))

    def select_periods(self, panel: Panel) -> list[float]:
        """Return the specified periods for which `panel` is long enough, or else those detected in its values."""
        if self.specified_periods is None:
            return detect_periods(panel)
        max_length = panel.lengths.max(initial=0)
        return [period for period in self.specified_periods if MIN_CYCLE_COUNT * int(period) <= max_length]

    def get_measure_codes(self) -> IntArray:
        """Return the index of each series' measure. The indices start at 0 and are non-decreasing."""
        keys = self.series.keys
        return pd.factorize(keys[self.measure_key])[0] if self.measure_key else np.zeros(len(keys), int)

    def build_summary(self) -> dict[str, Any]:
        """Return the entries of a result's summary that describe the input."""
        series = self.series
        return {
            "target": self.target,
            "series": len(series.keys),
            "rows": len(series.rows.series_indices),
            "time": ", ".join(series.time_columns) or "row order",
            "step": series.frequency.name,
            **series.parsing_metadata.to_summary(),
            "gaps": int(series.missing_counts.sum()),
        }


@dataclass(frozen=True)
class SeriesColumnRoles:
    """The roles that the user assigned to the columns.

    Attributes:
        target: The value column, or several.
        time: The time columns; None to detect them.
        by: The key columns, which identify a series.
        is_wide: Whether the table has one column per time.
        use_common_origin: Whether all the series are forecast from the latest time of any.
    """

    target: ColumnNames
    time: ColumnNames = None
    by: ColumnNames = None
    is_wide: bool = False
    use_common_origin: bool = False


class _LongTable(NamedTuple):
    """A table with one value per row, and the resolved names of its columns."""

    table: pd.DataFrame
    target: str
    time_columns: list[str]
    key_columns: list[str]
    measure_key: str | None = None


def to_sorted_floats(numbers: OptionalNumbers) -> list[float]:
    """Convert None, a number or a sequence to a sorted list of distinct floats."""
    return sorted({float(number) for number in np.atleast_1d([] if numbers is None else numbers)})


def prepare_series(
    table: pd.DataFrame,
    roles: SeriesColumnRoles,
    resample_options: ResampleOptions,
    period: OptionalNumbers,
    exogenous_options: ExogenousOptions | None = None,
    horizon: int = 0,
) -> PreparedSeries:
    """Convert a table to regularly spaced series with their periods and exogenous features.

    Args:
        table: The input, in long or wide format.
        roles: The roles of its columns.
        resample_options: How the rows become steps.
        period: The seasonal periods in steps; None to take them from the calendar or the values.
        exogenous_options: The exogenous inputs and excluded ranges; None for neither.
        horizon: The number of future steps that the covariates must cover.
    """
    requested_periods = to_sorted_floats(period)
    # The cap keeps an infinite period convertible to int.
    limits.PERIOD.check(int(min(max(requested_periods, default=0), 1e18)))
    if resample_options.timezone is not None:
        resample_options = dataclasses.replace(resample_options, timezone=resolve_time_zone(resample_options.timezone))
    table, target, time_columns, key_columns, measure_key = _to_long_table(
        training_data.validate_table(table),
        roles,
        resample_options.aggregate,
        exogenous_options.known if exogenous_options else None,
    )
    if resample_options.timezone and not time_columns:
        option = format_option("timezone")
        raise UsageError(f"{option} requires dates, but the table has no date column.", f"omit {option}.")
    series = resample_table(table, _encode_target(table, target), time_columns, key_columns, resample_options)
    is_subhourly = series.frequency.is_subdaily and series.frequency.step < HOUR
    if resample_options.aggregate == "count" and not resample_options.step and is_subhourly:
        raise UsageError(
            f"{format_option('aggregate', 'count')} requires {format_option('step')}, the interval to count rows in.",
            f"try {format_option('step', 'day')}, or {format_option('step', 'hour')}.",
        )
    if roles.use_common_origin:
        series = series.with_common_origin()
    periods = _resolve_periods(series, requested_periods)
    if period is not None:
        _warn_long_periods(series, periods or [])
    prepared = PreparedSeries(target, series, periods, measure_key=measure_key, resample_options=resample_options)
    if exogenous_options is None:
        return prepared

    limits.FORECASTS.check(len(series.keys) * horizon)
    series = mask_excluded_ranges(series, exogenous_options.exclude)
    if not exogenous_options.use_exogenous_features:
        return dataclasses.replace(prepared, series=series)
    if exogenous_options.holidays and series.frequency.unit != "number":
        holidays = _load_holidays(series, exogenous_options.holidays, horizon)
        series = attach_closed_holidays(series, holidays)
        prepared = dataclasses.replace(prepared, holiday_days=np.unique(holidays.days))
        if _has_daily_exposure(series) and series.panel.lengths.max() < _MIN_HOLIDAY_EFFECT_STEPS:
            exogenous_options = dataclasses.replace(exogenous_options, holidays=None)
    exogenous_options = dataclasses.replace(
        exogenous_options, measure_key=measure_key, is_aggregated=bool(resample_options.aggregate)
    )
    series, calendar, covariates = attach_exogenous_features(series, table, target, exogenous_options, horizon)
    return dataclasses.replace(prepared, series=series, calendar=calendar, covariates=covariates)


def _has_daily_exposure(series: RegularSeries) -> bool:
    """Return whether `series` are months or quarters that were summed from rows which show the weight of each day."""
    frequency = series.frequency
    is_monthly = frequency.unit == "month" and frequency.step <= MAX_STEP_MONTHS
    return is_monthly and series.summed_rows is not None and has_weekday_resolution(series.summed_rows.rows.times)


def _load_holidays(series: RegularSeries, region: str, horizon: int) -> CalendarEvents:
    """Return the holidays of `region` for `series`, and warn if they are incomplete up to `horizon`."""
    series_indices = np.flatnonzero(series.panel.lengths)
    first_day = series.compute_times(series_indices, 1 - series.panel.lengths[series_indices]).min() // DAY
    last_day = series.last_times[series_indices].max() // DAY
    horizon_end = series.compute_times(series_indices, np.array(horizon)).max()
    warn_incomplete_holidays(region, first_day, horizon_end // DAY)
    return load_public_holidays(region, first_day, last_day)


def _encode_target(table: pd.DataFrame, target: str) -> FloatArray:
    """Return the target as floats, with NaN for infinite values. Raise FuzzytxError if it cannot be fitted."""
    values = targets.encode_target(table[target], "number")[0] if len(table) else np.empty(0)
    is_finite = np.isfinite(values)
    if not is_finite.any():
        raise FuzzytxError(f"the target {target!r} has no values.")
    if metrics.compute_safe_scale(values[is_finite]) != 1:
        raise FuzzytxError(
            f"the values of {target!r} are too large or too small to square.", "rescale them to another unit."
        )
    targets.warn_infinite_values(values, target)
    return np.where(is_finite, values, np.nan)


def _resolve_periods(series: RegularSeries, requested_periods: list[float]) -> list[float] | None:
    """Return the requested periods of at least 2 steps, or else the calendar's; None if they must be detected."""
    frequency = series.frequency
    if requested_periods:
        return [period for period in requested_periods if period >= 2]
    if frequency.unit != "number":
        return frequency.periods
    if series.time_columns and are_years(series.rows.times):
        # Fractional years, such as 2020.25, have a yearly period.
        return [round(1 / frequency.step)] if frequency.step <= 0.5 else []
    return None


def _warn_long_periods(series: RegularSeries, periods: list[float]) -> None:
    """Warn about the `periods` for which no series has enough cycles."""
    if long_periods := [period for period in periods if MIN_CYCLE_COUNT * int(period) > series.panel.lengths.max()]:
        log_warning(
            f"no series has two whole cycles of {format_list(f'{period:g}' for period in long_periods)} steps, "
            "so that period is not fitted."
        )


def _to_long_table(
    table: pd.DataFrame, roles: SeriesColumnRoles, aggregate: str | None, covariate_columns: ColumnNames
) -> _LongTable:
    """Resolve `roles` to column names, and reshape a wide table, a row count or several targets to one value column."""
    index_columns = frames.find_index_levels(table)
    table = frames.insert_index_columns(table)
    available_columns = list(table.columns)
    key_columns = names.match_columns(roles.by, available_columns)
    target_names = _to_name_list(roles.target)
    target_text = ",".join(map(str, target_names))
    if roles.is_wide:
        if roles.time or aggregate == "count":
            conflicting_option = format_option("time") if roles.time else format_option("aggregate", "count")
            raise UsageError(
                f"{format_option('wide', True)} takes the times from the column names.", f"omit {conflicting_option}."
            )
        target = target_text or "value"
        table, time_column, key_columns = melt_wide_table(table, target, key_columns)
        return _LongTable(table, target, [time_column], key_columns)
    if not target_text and aggregate != "count":
        raise UsageError(
            f"{format_option('target')} is required.",
            f"name the value column, or count the rows with {format_option('aggregate', 'count')}.",
        )

    time_columns = names.match_columns(roles.time, available_columns)
    datetime_index_columns = [
        name for name in index_columns if table[name].dtype.kind == "M" or isinstance(table[name].dtype, pd.PeriodDtype)
    ]
    if target_text and not time_columns and not any(map(pd.api.types.is_datetime64_any_dtype, table.dtypes)):
        reject_wide_table(available_columns, target_text)
    target_columns = names.match_columns(target_names, available_columns)
    time_columns = (
        time_columns
        or [name for name in datetime_index_columns if name not in key_columns][:1]
        or detect_time_columns(table, target_columns, key_columns, bool(aggregate))
    )
    assigned_columns = [*target_columns, *key_columns, *time_columns]
    if repeated_columns := [name for name in assigned_columns if assigned_columns.count(name) > 1]:
        raise UsageError(
            f"{format_option('target')}, {format_option('time')} and {format_option('by')} must name different "
            f"columns; got {repeated_columns[0]!r} more than once."
        )

    if aggregate == "count":
        count_option = format_option("aggregate", "count")
        if not time_columns:
            raise UsageError(f"{count_option} requires {format_option('time')}.")
        if len(target_columns) > 1:
            raise UsageError(f"{count_option} takes at most one {format_option('target')}; got {len(target_columns)}.")
        table, target = add_count_column(table, target_columns[0] if target_columns else None)
        return _LongTable(table, target, time_columns, key_columns)
    if len(target_columns) == 1:
        return _LongTable(table, target_columns[0], time_columns, key_columns)
    for name in names.match_columns(covariate_columns, available_columns):
        if name in target_columns:
            raise UsageError(f"{format_option('known')} cannot name a target; got {name!r}.")
    table, target, measure_key = stack_measures(table, target_columns)
    return _LongTable(table, target, time_columns, [measure_key, *key_columns], measure_key)


def _to_name_list(target: ColumnNames) -> list[object]:
    """Return the `target` keyword as a list. Its items need not be strings: a DataFrame's labels may be numbers."""
    if target is None:
        return []
    return list(target) if pd.api.types.is_list_like(target) else [target]


def format_period(period: float, prepared: PreparedSeries) -> str:
    """Return the name of a period of `period` steps, such as "weekly" or "every 5 steps"."""
    frequency = prepared.series.frequency
    days_per_step = Calendar(frequency, has_yearly_feature=False).days_per_step
    period_days = days_per_step * period * (7 / frequency.weekmask.count("1"))
    for name, cycle_days in _DAYS_BY_CYCLE_NAME.items():
        if abs(period_days / cycle_days - 1) < _CYCLE_NAME_TOLERANCE:
            return name
    return f"every {period:g} steps"


def describe_series(prepared: PreparedSeries, periods: Sequence[float]) -> str:
    """Return a phrase for a headline that states the number of series, their step and their seasonal `periods`."""
    series = prepared.series
    step = series.frequency.name
    if step == "business day":
        spacing = "by business day"
    elif step.isalpha():
        spacing = f"{step} by {step}"
    else:
        spacing = f"in steps of {step}"
    time_names = ", ".join(map(repr, series.time_columns))
    time_axis = f"{spacing} along {time_names}" if series.time_columns else "one step a row"
    period_names = [format_period(period, prepared) for period in periods]
    seasonality = f"repeating {' and '.join(period_names)}" if periods else "with no repeating pattern"
    return f"{format_count(len(series.keys), 'series')}, {time_axis}, {seasonality}"
