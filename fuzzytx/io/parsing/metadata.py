"""The formats inferred for a table, which a model stores so that it parses later tables in the same way."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fuzzytx.io.names import find_column

_ATTRS_KEY = "fuzzytx"
# pandas saves `attrs` in Parquet files, so these keys are a stored format. Other fields are stored under their names.
_STORED_KEYS = {
    "century_starts": "centuries",
    "decimal_marks": "marks",
    "percentage_maxima": "percentages",
    "time_encodings": "ticks",
}
_FIELD_NAMES = {key: field_name for field_name, key in _STORED_KEYS.items()}


@dataclass(frozen=True)
class ParsingMetadata:
    """The parsing decisions without which a later table could be misread. Each dict is keyed by column name.

    Attributes:
        na: The missing-value markers that the user supplied.
        date_formats: Date formats other than ISO 8601.
        century_starts: The first year of the 100-year window for two-digit years.
        decimal_marks: The decimal mark of numbers that were not in plain notation.
        percentage_maxima: The largest absolute value of a column with percent signs.
        currencies: The currency symbol.
        time_encodings: How a column stores times or durations: the pandas dtype of a Parquet duration or period;
            "H:MM:SS" for other durations; and in a series' time columns, "HHMM", "YYYY.MM" or "serial".
        units: The unit of measure that followed the numbers, such as "kg".
    """

    na: tuple[str, ...] = ()
    date_formats: dict[str, str] = field(default_factory=dict)
    century_starts: dict[str, int] = field(default_factory=dict)
    decimal_marks: dict[str, str] = field(default_factory=dict)
    percentage_maxima: dict[str, float] = field(default_factory=dict)
    currencies: dict[str, str] = field(default_factory=dict)
    time_encodings: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)

    def without_cell_values(self, column_names: Collection[str]) -> ParsingMetadata:
        """Return a copy without the entries that are a cell's value in `column_names`: the percentage maxima."""
        maxima = {name: maximum for name, maximum in self.percentage_maxima.items() if name not in column_names}
        return dataclasses.replace(self, percentage_maxima=maxima)

    def __or__(self, later: ParsingMetadata) -> ParsingMetadata:
        """Merge the metadata of two tables. Unlike `dict`, the left operand takes precedence."""
        return ParsingMetadata(
            na=tuple(dict.fromkeys([*self.na, *later.na])),
            date_formats=later.date_formats | self.date_formats,
            century_starts=later.century_starts | self.century_starts,
            decimal_marks=later.decimal_marks | self.decimal_marks,
            percentage_maxima=later.percentage_maxima | self.percentage_maxima,
            currencies=later.currencies | self.currencies,
            time_encodings=later.time_encodings | self.time_encodings,
            units=later.units | self.units,
        )

    def align_to_columns(self, column_names: list[str]) -> ParsingMetadata:
        """Return a copy keyed by the spellings in `column_names`, which may differ in case and whitespace."""

        def rename_keys(by_column: Mapping[str, Any]) -> dict[str, Any]:
            return {find_column(name, column_names) or name: value for name, value in by_column.items()}

        per_column_fields = (getattr(self, field.name) for field in dataclasses.fields(self)[1:])
        return ParsingMetadata(self.na, *map(rename_keys, per_column_fields))

    def exclude_applied(self, applied: ParsingMetadata) -> ParsingMetadata:
        """Return a copy without the missing-value markers and percentages of a table already parsed with `applied`."""
        percentage_maxima = {
            name: maximum for name, maximum in self.percentage_maxima.items() if name not in applied.percentage_maxima
        }
        return dataclasses.replace(self, na=tuple(set(self.na) - set(applied.na)), percentage_maxima=percentage_maxima)

    def to_summary(self) -> dict[str, list[str]]:
        """Return the non-empty entries for a result's summary: `date_formats`, `percentages` and `na`."""
        entries = {
            "date_formats": sorted({date_format for date_format in self.date_formats.values() if "%d" in date_format}),
            "percentages": sorted(self.percentage_maxima),
            "na": list(self.na),
        }
        return {key: values for key, values in entries.items() if values}

    def attach_to(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Store non-empty metadata in `frame.attrs`, as plain data that pandas can serialize, and return `frame`."""
        if self != ParsingMetadata():
            fields = dataclasses.asdict(self)
            frame.attrs[_ATTRS_KEY] = {_STORED_KEYS.get(name, name): value for name, value in fields.items()}
        return frame

    @classmethod
    def from_attrs(cls, table: pd.DataFrame | pd.Series[Any]) -> ParsingMetadata:
        """Return the metadata that `attach_to` stored in `table.attrs`, or empty metadata."""
        stored: dict[str, Any] = table.attrs.get(_ATTRS_KEY, {})
        fields = {_FIELD_NAMES.get(key, key): value for key, value in stored.items()}
        fields["na"] = tuple(fields.get("na", ()))
        return cls(**fields)
