"""The declaration of a command, and the validation of its options as a whole."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option
from fuzzytx.options.option import Option


class RefusedOption(NamedTuple):
    """An option of similar commands that this one does not support, with the reason and the alternative."""

    option: Option
    reason: str
    hint: str


@dataclass(frozen=True)
class Command:
    """A command: a function in Python, and a subcommand on the command line.

    Attributes:
        name: The name of both.
        help: One sentence for the list of commands.
        options: Its options, in the order of the help.
        refused_options: Options that get an error with a reason, and are not listed in the help.
    """

    name: str
    help: str
    options: tuple[Option, ...]
    refused_options: tuple[RefusedOption, ...] = ()

    @property
    def methods(self) -> tuple[str, ...]:
        """The choices of its option `method`, if it has one."""
        return tuple(str(choice) for option in self.options if option.name == "method" for choice in option.choices)

    def validate(self, values: Mapping[str, Any]) -> None:
        """Raise `UsageError` for a value that is invalid, unsupported by the method, or in conflict with another.

        Args:
            values: The options by name. An absent one has its default, and other keys are ignored.
        """
        for option, reason, hint in self.refused_options:
            if option.is_set(values.get(option.name)):
                raise UsageError(f"`{self.name}` does not support {format_option(option.name)}: {reason}.", hint)
        for option in self.options:
            option.validate(values.get(option.name))
        set_options = [option for option in self.options if option.is_set(values.get(option.name))]
        set_names = {option.name for option in set_options}
        for option in set_options:
            if self.methods:
                self._check_method_support(option, values.get("method") or self.methods[0])
            if option.requires and set_names.isdisjoint(option.requires):
                alternatives = " or ".join(map(format_option, option.requires))
                raise UsageError(f"{format_option(option.name)} requires {alternatives}.")
            for name in option.excludes:
                if name in set_names:
                    raise UsageError(
                        f"{format_option(name)} cannot be used with {format_option(option.name)}.",
                        "omit one of them.",
                    )

    def _check_method_support(self, option: Option, method: str) -> None:
        supported = option.select_supported(self.methods)
        if method not in supported:
            alternatives = " or ".join(format_option("method", name) for name in supported)
            raise UsageError(
                f"{format_option('method', method)} does not support {format_option(option.name)}.",
                f"omit it, or pass {alternatives}.",
            )


def build_from_options[Record](record_type: type[Record], values: Mapping[str, Any]) -> Record:
    """Build a dataclass from those of the option `values` that have the name of one of its fields."""
    field_names = {field.name for field in dataclasses.fields(record_type)}  # type: ignore[arg-type]
    return record_type(**{name: value for name, value in values.items() if name in field_names})
