"""The `events` table: which of its columns hold the first days, the last days and the names, and their validation."""

import re
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.forecasting.exogenous.options import TableSource, read_exogenous_table, replace_reader_hints
from fuzzytx.forecasting.series_model import format_keys
from fuzzytx.io import frames, names
from fuzzytx.io.parsing.numbers import MISSING_MARKERS
from fuzzytx.io.text_normalization import normalize_text
from fuzzytx.messages import format_list, format_option
from fuzzytx.preprocessing.encoding import get_column_type
from fuzzytx.timeseries.calendar_events import EVENTS_GROUP, CalendarEvents, EventDay
from fuzzytx.timeseries.regular_series import RegularSeries

# About ten years. An end date in 9999 stands for no end, and would otherwise expand to millions of days.
_MAX_EVENT_DAYS = 3660
# The names of columns by their role. Each pattern is matched against the whole name.
_DATE_COLUMN_REGEX = re.compile(r"(?i)(?:start|begin|from|end|until|to)(?:[\W_]?(?:date|day))?|date")
_AUDIT_COLUMN_REGEX = re.compile(r"(?i).*(?:created|updated|modified|edited|added).*")
_DURATION_COLUMN_REGEX = re.compile(r"(?i)(?:(?:duration|length)[\W_]*(?:in[\W_]*)?)?days|duration|length")
_NAME_COLUMN_REGEX = re.compile(r"(?i)(?:event|campaign|holiday)(?:[\W_]?name)?|title|label")
_DATE_COLUMN_HINT = "give each event a date, and optionally its last day in a second column."


def read_event_table(source: TableSource, series: RegularSeries) -> CalendarEvents:
    """Read a table with a start date, an optional end date (inclusive) and a name for each event."""
    option = format_option("events")
    cells = read_exogenous_table(source, series, is_verbatim=True).reset_index(drop=True)
    for key in map(str, series.keys):
        if key.lower() != "name" and names.find_column(key, list(cells.columns)):
            raise FuzzytxError(
                f"{option} has the key column {key!r}, but an event applies to every series.",
                f"remove that column, or add the event to the table as a {format_option('known')} column.",
            )
    metadata = series.parsing_metadata
    date_format = next(filter(None, map(metadata.date_formats.get, series.time_columns)), None)
    with replace_reader_hints():
        table = frames.parse_columns(cells, training_metadata=metadata, date_format=date_format)
    date_columns = _select_date_columns(table, cells)
    label_columns = [name for name in table.columns if name not in date_columns and table[name].count()]
    if len(date_columns) == 1 and (durations := list(filter(_DURATION_COLUMN_REGEX.fullmatch, label_columns))):
        raise FuzzytxError(
            f"{option} cannot use the durations in column {durations[0]!r}.",
            "replace them with a column of each event's last day.",
        )
    name_column = _select_name_column(table[label_columns])
    if unused_columns := [name for name in label_columns if name != name_column]:
        log_warning(f"{option}: not used: {format_list(map(repr, unused_columns))}.")

    table = table.dropna(how="all", subset=[*date_columns, *filter(None, [name_column])])
    start_days, end_days = _compute_day_ranges(table[date_columns])
    event_names = _unify_names(table[name_column]) if name_column else [""] * len(table)
    # Shortest first, so that a short event inside a long one, such as a sales season, represents its days.
    events = sorted(zip((end_days - start_days).tolist(), start_days.tolist(), event_names, strict=True))
    event_days = (
        EventDay(start_day + offset, name or "event")
        for length, start_day, name in events
        for offset in range(min(length, _MAX_EVENT_DAYS) + 1)
    )
    return CalendarEvents.from_event_days(EVENTS_GROUP, event_days)


def _select_date_columns(table: pd.DataFrame, cells: pd.DataFrame) -> list[str]:
    """Return the one or two columns of `table` that date the events. `cells` is the same table, unparsed."""
    option = format_option("events")
    date_columns = [name for name in table.columns if get_column_type(table[name]) == "date" and table[name].count()]
    for name in table.columns:
        if name in date_columns or _DATE_COLUMN_REGEX.fullmatch(name):
            texts = cells[name].dropna().astype(str).str.strip()
            texts = texts[~texts.str.lower().isin(MISSING_MARKERS)]
            dates = table[name] if name in date_columns else pd.to_datetime(texts, format="mixed", errors="coerce")
            if len(invalid_texts := texts[dates.isna()]) or (name not in date_columns and len(texts)):
                raise FuzzytxError(
                    f"column {name!r} of {option} must hold dates; got {[*invalid_texts, *texts][0]!r}.",
                    "write it as 2024-03-31, or remove the event.",
                )
    date_columns = [name for name in date_columns if not _AUDIT_COLUMN_REGEX.fullmatch(name)] or date_columns
    if not date_columns:
        raise FuzzytxError(f"{option} requires a column of dates and a column of names.", _DATE_COLUMN_HINT)
    if len(date_columns) > 2:
        raise FuzzytxError(
            f"{option} takes at most two columns of dates; got {format_list(map(repr, date_columns))}.",
            _DATE_COLUMN_HINT,
        )
    return date_columns


def _select_name_column(labels: pd.DataFrame) -> str | None:
    """Return the column of `labels` that is headed as the names, or else the first, with text before numbers."""
    is_text = {str(name): get_column_type(column) == "text" for name, column in labels.items()}
    ranked_columns = sorted(is_text, key=lambda name: (not _NAME_COLUMN_REGEX.fullmatch(name), not is_text[name]))
    return names.find_column("name", ranked_columns) or next(iter(ranked_columns), None)


def _compute_day_ranges(dates: pd.DataFrame) -> tuple[IntArray, IntArray]:
    """Return the first and the last day since 1970 of each row of `dates`, which has one column or two."""
    option = format_option("events")
    days = pd.DataFrame({name: column.dt.tz_localize(None).dt.normalize() for name, column in dates.items()})
    starts, ends = days.iloc[:, 0], days.iloc[:, -1]
    if (starts > ends).any() and not (starts < ends).any():
        starts, ends = ends, starts
    if starts.isna().any():
        raise FuzzytxError(
            f"column {starts.name!r} of {option} is empty for event {int(starts.isna().argmax()) + 1}.",
            "give each event its first day, or remove it.",
        )
    if (is_reversed := ends < starts).any():
        raise FuzzytxError(
            f"{option}: {ends.name!r} is before {starts.name!r} on {starts[is_reversed].iloc[0]:%Y-%m-%d}.",
            "give each event a last day on or after its first.",
        )
    return starts.to_numpy("M8[D]").view(np.int64), ends.fillna(starts).to_numpy("M8[D]").view(np.int64)


def _unify_names(column: pd.Series[Any]) -> list[str]:
    """Return each name in the first spelling that equals it but for letter case, padding and Unicode form."""
    spellings: dict[str, str] = {}
    return [spellings.setdefault(name.casefold(), name) for name in map(normalize_text, format_keys(column))]
