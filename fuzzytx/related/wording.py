"""The name of each aggregate, its definition, and its value in words for the reasons of a prediction."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from fuzzytx.io.parsing.scalars import format_grouped_number
from fuzzytx.related.aggregates import Aggregate, RelatedTable

_MAX_LEVEL_LENGTH = 30  # Characters of a level in a name, which a report's table must fit.
_VALUE_DIGITS = 4
_SUBDAY_UNITS = ((1, "day"), (24, "hour"), (1440, "minute"))
_PLURAL_SUFFIXES = ((r"ies$", "y"), (r"(?<=ss|ch|sh)es$|(?<=x)es$|(?<=[^isu])s$", ""))
_NUMBER_WORDS = {"sum": "total", "mean": "mean", "min": "lowest", "max": "highest", "last": "latest"}


def _is_dated(table: RelatedTable) -> bool:
    return table.time is not None and table.time.is_date


def _split_window(window: float) -> tuple[int, str]:
    """Return a number of days as a whole number of the largest unit that it has one of."""
    return next((round(window * count), unit) for count, unit in _SUBDAY_UNITS if round(window * count, 6) >= 1)


def assign_aggregate_names(table: RelatedTable, reserved_names: Collection[str]) -> RelatedTable:
    """Return `table` with a name for each aggregate that differs, in any case, from the others and `reserved_names`."""
    used_names = {name.casefold() for name in reserved_names}
    aggregates = []
    for entry in table.aggregates:
        # Commas and semicolons separate the names in options and in the column `status`.
        name = base_name = re.sub(r"[,;\s]+", "_", f"{table.name}.{'_'.join(_list_name_parts(entry, table))}")
        suffix = 1
        while name.casefold() in used_names:
            suffix += 1
            name = f"{base_name}_{suffix}"
        used_names.add(name.casefold())
        aggregates.append(replace(entry, name=name))
    return replace(table, aggregates=tuple(aggregates))


def _list_name_parts(entry: Aggregate, table: RelatedTable) -> Iterable[str]:
    if entry.column:
        yield entry.column
        if table.get_column(entry.column).kind == "date" and entry.statistic != "count":
            yield "delay"
    if entry.level is not None:
        yield re.sub(r"[^\w+<>=-]+", "_", entry.level[:_MAX_LEVEL_LENGTH]).strip("_") or "level"
    active = "active_days" if _is_dated(table) else "active_times"
    special_parts = {
        "active": active,
        "rate": "active_rate",
        "decayed_sum": "decayed_sum" if entry.column else "decayed_count",
    }
    yield special_parts.get(entry.statistic, entry.statistic)
    if entry.window is not None and _is_dated(table):
        count, unit = _split_window(entry.window)
        yield f"{count}{'min' if unit == 'minute' else unit[0]}"
    elif entry.window is not None:
        yield f"{entry.window:.15g}"


def get_source_column(entry: Aggregate, table: RelatedTable) -> str:
    """Return the related column that an aggregate is of: the event time for recency and the like, or "" for a count."""
    if entry.column or table.time is None or entry.statistic in ("count", "decayed_sum"):
        return entry.column
    return table.time.column


class AggregateFormatter:
    """The phrases for the aggregates of one table, whose name is taken for the plural of a row: "orders"."""

    def __init__(self, table: RelatedTable) -> None:
        self._table = table
        singular = next(
            (
                re.sub(suffix, ending, table.name)
                for suffix, ending in _PLURAL_SUFFIXES
                if re.search(suffix, table.name)
            ),
            None,
        )
        self._singular = singular or f"{table.name} row"
        self._plural = table.name if singular else f"{table.name} rows"
        self._day = "day" if _is_dated(table) else f"{table.time.column if table.time else ''} value"

    def _count_rows(self, count: float) -> str:
        return f"{count:,.0f} {self._singular if count == 1 else self._plural}" if count else f"no {self._singular}"

    def _format_duration(self, length: float) -> str:
        """Format an age, rounded down so that "no order in" it is true."""
        if not _is_dated(self._table):
            assert self._table.time is not None
            return f"{length:,.10g} {'unit' if length == 1 else 'units'} of {self._table.time.column}"
        count, unit = next(
            ((math.floor(length * count + 1e-9), unit) for count, unit in _SUBDAY_UNITS if length * count + 1e-9 >= 1),
            (math.floor(length * 86_400), "second"),
        )
        return f"{count:,} {unit}{'' if count == 1 else 's'}"

    def _format_window(self, entry: Aggregate) -> str:
        if entry.window is None:
            return ""
        return f" in the last {self._format_duration(entry.window).removeprefix('1 ')}"

    def _format_condition(self, entry: Aggregate) -> str:
        if entry.level is not None:
            return f" with {entry.column} {entry.level}"
        return f" with {entry.column} filled" if entry.column else ""

    def format_definition(self, entry: Aggregate) -> str:
        """Return what an aggregate is, such as "total amount of orders in the last 90 days"."""
        singular, plural, day = self._singular, self._plural, self._day
        window = self._format_window(entry)
        time_unit = "days" if _is_dated(self._table) else "time"
        quantity = entry.column
        if quantity and self._table.get_column(quantity).kind == "date":
            quantity = f"delay in days to {quantity}" if _is_dated(self._table) else f"delay to {quantity}"
        match entry.statistic:
            case "count":
                return f"number of {plural}{self._format_condition(entry)}{window}"
            case "share":
                return f"share of {plural}{self._format_condition(entry)}"
            case "recency":
                return f"{time_unit} since the last {singular}"
            case "tenure":
                return f"{time_unit} since the first {singular}"
            case "active":
                return f"number of {day}s with {plural}{window}"
            case "rate":
                return f"{day}s with {plural}, divided by the {time_unit} since the first"
            case "overdue":
                return f"{time_unit} since the last {singular}, in usual gaps between {plural}"
            case "decayed_sum":
                return f"recency-weighted {f'total {quantity}' if quantity else 'number'} of {plural}{window}"
            case "distinct":
                return f"number of distinct {quantity} values in {plural}"
            case "levels":
                return f"number of {plural} with each {quantity}"
            case statistic:
                return f"{_NUMBER_WORDS[statistic]} {quantity} of {plural}{window}"

    def list_level_replacements(self, entry: Aggregate) -> list[tuple[str, str]]:
        """Return regular expressions and replacements that restate a text's reason, "contains 'x'", for `levels`."""
        singular, plural, column = (text.replace("\\", r"\\") for text in (self._singular, self._plural, entry.column))
        return [
            (r"^contains ", f"{plural} with {column} "),
            (r"^lacks ", f"no {singular} with {column} "),
            (r"^is missing ", f"no {singular} with a common {column} "),
            (r"^has (\d+) word(s?) ", rf"{plural} with \1 common {column} value\2 "),
        ]

    def describe_value(self, entry: Aggregate, value: float) -> str:
        """Return a true statement about a main row whose aggregate has `value`, such as "no order in 94 days"."""
        window = self._format_window(entry)
        if math.isnan(value):
            condition = "" if entry.statistic == "share" else self._format_condition(entry)
            return f"no {self._singular}{condition}{window}"
        match entry.statistic:
            case "count":
                return f"{self._count_rows(value)}{self._format_condition(entry)}{window}"
            case "share":
                return f"{100 * value:.3g}% of {self._plural}{self._format_condition(entry)}"
            case "recency" if value >= self._table.median_recency:
                return f"no {self._singular} in {self._format_duration(value)}"
            case "recency" | "tenure":
                ordinal = "last" if entry.statistic == "recency" else "first"
                return f"{ordinal} {self._singular} {self._format_duration(value)} ago"
            case "active" | "decayed_sum" if not (value or entry.column):
                return f"no {self._singular}{window}"
            case "active":
                return f"{self._plural} on {value:,.0f} {self._day}{'' if value == 1 else 's'}{window}"
            case "rate":
                gap = f"{format_grouped_number(1 / value)} {'days' if _is_dated(self._table) else 'units of time'}"
                return f"{self._plural} on one {self._day} in {gap} since the first".replace(" days since", " since")
            case "overdue":
                return f"the last {self._singular} was {format_grouped_number(value, 2)} usual gaps ago"
            case _:
                return f"{self.format_definition(entry)} is {format_grouped_number(value, _VALUE_DIGITS)}"
