"""The sentences of the headline of `seasonal`, and its notices."""

import numpy as np

from fuzzytx.anomaly.decomposition_table import (
    CROSS_SERIES_ANOMALY_SUFFIX,
    STATUS_ABSENT,
    STATUS_BLANK,
    STATUS_SHORT_HISTORY,
    STATUS_STALE,
    DecompositionTable,
)
from fuzzytx.anomaly.detection import DetectionOptions
from fuzzytx.anomaly.freshness import compute_ages, compute_overdue_age
from fuzzytx.core.arrays import BoolArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.reports.headline import format_horizon
from fuzzytx.forecasting.reports.tables import format_series_list
from fuzzytx.io.parsing.scalars import format_grouped_number
from fuzzytx.messages import format_count, format_option
from fuzzytx.timeseries.indexed_rows import format_series_suffix

# An age is shown in the next larger unit above these, which keeps the number short.
_MAX_HOURS_SHOWN_AS_MINUTES = 2
_MAX_HOURS_SHOWN_AS_HOURS = 72


def _match_status(table: DecompositionTable, *statuses: str) -> BoolArray:
    """Mark the checked rows that have one of `statuses`."""
    is_match = np.zeros(len(table.is_checked), bool)
    if len(table.status):
        is_match[table.is_checked] = np.isin(table.status[table.is_checked], statuses)
    return is_match


def _format_age(hours: float) -> str:
    if hours > _MAX_HOURS_SHOWN_AS_HOURS:
        return f"{hours / 24:,.0f} days"
    if hours > _MAX_HOURS_SHOWN_AS_MINUTES:
        return f"{hours:.1f} hours"
    return f"{60 * hours:.0f} minutes"


def _format_last_time(prepared: PreparedSeries, series_indices: IntArray | slice = slice(None)) -> str:
    """Format the time of the last value of any of `series_indices`, as the table has it."""
    series = prepared.series
    last_time = series.indexed_table.last_observed_times[series_indices].max()
    return series.frequency.format_time(last_time)


def warn_if_overdue(prepared: PreparedSeries, max_age: float | None) -> None:
    """Log the time and the age of the table's last value if it is much older than now, or than `max_age` seconds."""
    age = compute_overdue_age(prepared.series)
    hint = f"; {format_option('max_age')} makes that an anomaly"
    if max_age is not None:
        hint = ""
        min_age = float(compute_ages(prepared.series).min())
        age = min_age if age is not None or min_age > max_age else None
    if age is not None:
        log_warning(
            f"the last value of `{prepared.target}` is from {_format_last_time(prepared)}, "
            f"{_format_age(age / 3600)} ago{hint}."
        )


def describe_freshness(prepared: PreparedSeries, table: DecompositionTable) -> list[str]:
    """Return the sentences about stale series, and about missing values that are anomalies."""
    sentences = []
    stale_indices = np.unique(table.rows.series_indices[_match_status(table, STATUS_STALE)])
    if len(stale_indices):
        age = _format_age(float(compute_ages(prepared.series)[stale_indices].min()) / 3600)
        names = format_series_list(prepared, stale_indices)
        last_time = _format_last_time(prepared, stale_indices)
        sentences.append(f"Older than {format_option('max_age')}: {names}, with no value since {last_time}, {age} ago.")
    for status in (STATUS_BLANK, STATUS_ABSENT):
        is_match = _match_status(table, status) & table.is_anomaly
        if row_count := int(is_match.sum()):
            names = format_series_list(prepared, np.unique(table.rows.series_indices[is_match]))
            verb = "is" if row_count == 1 else "are"
            sentences.append(f"{format_count(row_count, 'checked row')} {verb} {status}, in {names}.")
    return sentences


def report_untested_rows(prepared: PreparedSeries, table: DecompositionTable) -> list[str]:
    """Log and return the sentences about checked rows that pass without being tested."""
    sentences = []
    for statuses, reason in [
        ((STATUS_SHORT_HISTORY,), "too little history"),
        ((STATUS_BLANK, STATUS_ABSENT), "no value, at a step where values are often missing or no series has one"),
    ]:
        is_match = _match_status(table, *statuses) & ~table.is_anomaly
        if row_count := int(is_match.sum()):
            names = format_series_list(prepared, np.unique(table.rows.series_indices[is_match]))
            sentences.append(f"{format_count(row_count, 'row')} of {names} could not be judged: {reason}.")
            log_warning(sentences[-1])
    return sentences


def describe_anomalies(prepared: PreparedSeries, table: DecompositionTable, options: DetectionOptions) -> str:
    """Return the sentence with the number of anomalous values and the largest one, or "" if no value was tested."""
    series = prepared.series
    is_tested = table.has_remainder & table.is_checked
    if not is_tested.any():
        return ""
    if options.window is None:
        scope = f"{format_count(int(is_tested.sum()), 'value')} of `{prepared.target}`"
    else:
        series_index = series.panel.lengths.argmax(keepdims=True)
        times = series.compute_times(series_index, options.window.step_offsets[:, series_index].T)
        scope = f"`{prepared.target}` over the last {format_horizon(series.frequency, times).removeprefix('1 ')}"
    direction = {"up": "upward ", "down": "downward ", "both": ""}[options.direction]
    anomaly_rows = np.flatnonzero(table.is_anomaly & is_tested & ~_match_status(table, STATUS_STALE))
    if not len(anomaly_rows):
        qualifier = "other " if (table.is_anomaly & table.is_checked).any() else ""
        return f"No {qualifier}{direction}anomaly in {scope}."

    # A value outside its range takes precedence over one that is flagged only with its window or with other series.
    values = table.rows.values
    is_in_range = (table.low <= values) & (values <= table.high)
    out_of_range_rows = anomaly_rows[~is_in_range[anomaly_rows]]
    candidate_rows = out_of_range_rows if len(out_of_range_rows) else anomaly_rows
    row = candidate_rows[np.abs(values - table.expected)[candidate_rows].argmax()]
    if len(anomaly_rows) == 1:
        prefix = f"1 {direction}anomaly in {scope}:"
    else:
        prefix = f"{len(anomaly_rows):,} {direction}anomalies in {scope}; the largest is"
    location = series.frequency.format_time(table.rows.times[row])
    location += format_series_suffix(series.keys, int(table.rows.series_indices[row]))
    expected = _format_value(table.expected[row])
    if options.window is not None and not is_in_range[row]:
        expected += f" ({_format_value(table.low[row])} to {_format_value(table.high[row])})"
    sentence = f"{prefix} {_format_value(values[row])} at {location}, where {expected} was expected."
    if table.is_outage[row]:
        return f"{sentence} It is part of an outage."
    if not is_in_range[row]:
        return sentence
    if table.status[row].endswith(CROSS_SERIES_ANOMALY_SUFFIX):
        return f"{sentence} The mean of all the series is an anomaly."
    return f"{sentence} The checked values are an anomaly as a whole."


def _format_value(value: float) -> str:
    """Format `value` with enough significant digits to distinguish it from a nearby expected value."""
    return format_grouped_number(value, digits=4)
