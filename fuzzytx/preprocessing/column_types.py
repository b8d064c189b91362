"""Which columns are codes and which are ordered scales: as the options say, or else as their contents show."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from fuzzytx.events import log_warning
from fuzzytx.exceptions import UsageError
from fuzzytx.io import names
from fuzzytx.messages import format_list, format_option
from fuzzytx.options.option import ColumnLevels, ColumnNames, parse_column_levels
from fuzzytx.preprocessing.encoding import ON_SCALE_CATEGORY, InputField
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale
from fuzzytx.preprocessing.scale_detection import count_unranked_keys, find_scale, warn_off_scale_values


@dataclass(frozen=True)
class RequestedTypes:
    """The options `categorical`, `text` and `ordinal`, with the table's exact column names."""

    categorical: list[str]
    text: list[str]
    ordinal: dict[str, list[Any]]

    @classmethod
    def from_options(
        cls, available: Sequence[str], categorical: ColumnNames, text: ColumnNames, ordinal: ColumnLevels
    ) -> Self:
        """Match the options to the `available` columns, and raise `UsageError` if two of them name one column."""
        requested = cls(
            names.match_columns(categorical, available),
            names.match_columns(text, available),
            {names.match_column(name, available): levels for name, levels in parse_column_levels(ordinal).items()},
        )
        option_by_column: dict[str, str] = {}
        for option_name, column_names in vars(requested).items():
            for name in column_names:
                if (earlier_name := option_by_column.setdefault(name, option_name)) != option_name:
                    raise UsageError(
                        f"{name!r} cannot be both {format_option(earlier_name)} and {format_option(option_name)}.",
                        "name it in only one of them.",
                    )
        return requested

    @property
    def column_names(self) -> list[str]:
        """The columns that any of the options names. None of them is parsed as numbers or dates."""
        return [*self.categorical, *self.text, *self.ordinal]

    def check_columns_are_used(self, input_names: Sequence[str], target_name: str) -> None:
        """Raise `UsageError` if `text` names no input, or `ordinal` neither an input nor the target."""
        scale_names = [name for name in self.ordinal if name != target_name]
        for option_name, column_names in [("text", self.text), ("ordinal", scale_names)]:
            if unused_names := [name for name in column_names if name not in input_names]:
                raise UsageError(f"{format_option(option_name)} names {unused_names[0]!r}, which is not an input.")

    def find_scale(self, column: pd.Series[Any]) -> OrdinalScale | None:
        """Return the scale of `column`, unless `categorical` or `text` names it."""
        name = str(column.name)
        return None if name in (*self.categorical, *self.text) else find_scale(column, self.ordinal.get(name))


def build_scale_fields(
    name: str, scale: OrdinalScale, key_counts: Counter[str], use_off_scale_field: bool
) -> list[InputField]:
    """Return the fields of a column on `scale`, and warn of its values that have no rank.

    The rank is missing for blanks and off-scale values alike. If there are several of those, `use_off_scale_field`
    adds a categorical field that tells them apart.
    """
    fields = [InputField(name, "ordinal", scale=scale)]
    unranked_counts = count_unranked_keys(scale, key_counts)
    has_blanks = key_counts[""] > 0 or len(unranked_counts) > len(scale.off_scale_values)
    if len(scale.off_scale_values) + has_blanks > 1 and use_off_scale_field:
        fields.append(InputField(name, "off scale", (ON_SCALE_CATEGORY, *scale.off_scale_values), scale=scale))
    is_distinguished = bool(scale.off_scale_values) and (len(fields) > 1 or len(unranked_counts) + has_blanks == 1)
    consequence = "with no rank but an effect of their own" if is_distinguished else "counted as missing"
    warn_off_scale_values(name, scale, key_counts, consequence)
    return fields


def report_code_columns(column_names: Sequence[str]) -> None:
    """Log the numeric columns that are categorical because of their names, if there are any."""
    if column_names:
        log_warning(f"taken as codes, by their names: {format_list(column_names)}.")
