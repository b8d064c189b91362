"""The declaration of one option, and the validation of its value."""

import csv
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from fuzzytx.exceptions import UsageError
from fuzzytx.messages import OptionFormatter, expand_option_names, format_list, format_option, suggest_choice

type ColumnNames = str | Sequence[str] | None
type ColumnLevels = Mapping[str, Sequence[Any]] | Sequence[str] | None
"""The ordered levels of some columns: a dict of lists, or the command line's strings `COL=A,B,C`."""
type NodeCounts = int | Sequence[int] | None

type Section = Literal["Columns", "Method", "Validation", "Reading", "Output", "Running"]
type ValueType = Literal[
    "switch", "integer", "integers", "number", "numbers", "text", "texts", "column", "columns", "levels", "path"
]
"""A plural type takes one value or a sequence of them."""


@dataclass(frozen=True)
class Option:
    """An option: a keyword in Python, and a flag on the command line.

    Attributes:
        name: The keyword.
        value_type: The type of its value.
        section: The heading that the command's help lists it under.
        metavar: The placeholder for its value in the help. Empty for a switch.
        help: What it does. `{name}` refers to another option, in the spelling of the interface.
        default: The value that means that the option is not set.
        minimum: The inclusive lower bound of each number.
        maximum: The inclusive upper bound of each number.
        choices: The permitted values. Empty permits any.
        methods: The methods that support it. Empty means all.
        requires: Other options, at least one of which must be set if this one is.
        excludes: Other options that must not be set if this one is.
        is_required: Whether the option must be set.
    """

    name: str
    value_type: ValueType
    section: Section
    metavar: str
    help: str
    _: KW_ONLY
    default: object = None
    minimum: float = -math.inf
    maximum: float = math.inf
    choices: tuple[str | int, ...] = ()
    methods: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    is_required: bool = False

    @property
    def default_value(self) -> object:
        """The default in a signature: False for a switch."""
        return False if self.value_type == "switch" else self.default

    def is_set(self, value: object) -> bool:
        """Return whether `value` asks for something other than the default."""
        if self.value_type == "switch":
            return bool(value)
        if isinstance(value, list | tuple | dict):
            return bool(value) or self.value_type == "integers"
        if isinstance(value, str | numbers.Real) and self.default is not None:
            return value != self.default
        return value is not None and value is not False

    def validate(self, value: object) -> None:
        """Raise `UsageError` unless `value` is unset, or has the declared type and is within the bounds or choices."""
        if not self.is_set(value):
            if self.is_required:
                raise UsageError(f"{format_option(self.name)} is required.")
            return
        if self.choices and value not in self.choices:
            names = [str(choice) for choice in self.choices]
            raise UsageError(
                f"{format_option(self.name)} must be one of {format_list(names)}; got {value!r}.",
                suggest_choice(str(value), names),
            )
        if self.value_type in ("integer", "number"):
            self._validate_number(value)
        elif self.value_type in ("integers", "numbers"):
            for number in to_list(value) or [value]:
                self._validate_number(number)
        elif self.value_type == "levels":
            parse_column_levels(value, self.name)

    def _validate_number(self, value: Any) -> None:
        spelling = format_option(self.name)
        if not isinstance(value, numbers.Real):
            raise UsageError(f"{spelling} must be a number; got {value!r}.")
        number = float(value)
        if (self.value_type == "integer" and not isinstance(value, numbers.Integral)) or (
            self.value_type == "integers" and not number.is_integer()
        ):
            raise UsageError(f"{spelling} must be an integer; got {value}.")
        if not self.minimum <= number <= self.maximum:
            raise UsageError(f"{spelling} must be {self._format_bounds()}; got {number:g}.")

    def _format_bounds(self) -> str:
        if math.isfinite(self.maximum):
            return f"in [{self.minimum:g}, {self.maximum:g}]"
        return f"at least {self.minimum:g}" if math.isfinite(self.minimum) else "a number"

    def format_help(self, command_methods: Sequence[str], formatter: OptionFormatter) -> str:
        """Return the help with its range and, unless all the `command_methods` support the option, those that do."""
        text = expand_option_names(self.help, formatter)
        if math.isfinite(self.maximum):
            text += f" Range: {self.minimum:g} to {self.maximum:g}."
        supported = self.select_supported(command_methods)
        if len(supported) == len(command_methods):
            return text
        return f"{', '.join(supported)}: {text[0].lower()}{text[1:]}"

    def select_supported(self, methods: Sequence[str]) -> list[str]:
        """Return those of `methods` that support the option."""
        return [method for method in methods if not self.methods or method in self.methods]


def to_list(value: Any) -> list[Any]:
    """Return the value of an option of a plural type as a list. None gives an empty one."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def parse_column_levels(value: Any, option_name: str = "ordinal") -> dict[str, list[Any]]:
    """Return a `ColumnLevels` as a dict of lists. In a string, a level that has a comma is quoted as in a CSV file."""
    spelling = format_option(option_name)
    entries = list(value.items()) if isinstance(value, Mapping) else []
    for text in [] if isinstance(value, Mapping) else to_list(value):
        if not isinstance(text, str) or "=" not in text:
            raise UsageError(f"{spelling} must give a column and its levels, as in size=S,M,L; got {text!r}.")
        name, _, levels_text = text.partition("=")
        entries.append((name, next(csv.reader([" ".join(levels_text.splitlines())], skipinitialspace=True))))
    levels_by_column: dict[str, list[Any]] = {}
    for name, levels in entries:
        if isinstance(levels, set | frozenset) or len(to_list(levels)) < 2:
            raise UsageError(f"{spelling} must list at least 2 levels of {name!r} in order; got {levels!r}.")
        if str(name) in levels_by_column:
            raise UsageError(f"{spelling} names {name!r} twice.")
        levels_by_column[str(name)] = to_list(levels)
    return levels_by_column


def to_node_counts(nodes: NodeCounts) -> list[int] | None:
    """Return the option `nodes` as a list, or None if it is not set."""
    return None if nodes is None else [int(count) for count in to_list(nodes)]
