"""Typer parameters derived from the option declarations, and the options that only the command line has."""

import functools
import inspect
import shlex
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from fuzzytx.options.option import Option, ValueType

OUTPUT_OPTIONS = (
    Option("output", "path", "Output", "FILE", "Write the main table: .csv, .tsv, .parquet or .jsonl."),
    Option("report", "texts", "Output", "FILE", "Write the whole report: .html, .md or .json."),
    Option(
        "format",
        "text",
        "Output",
        "NAME",
        "What stdout gets: table, csv or json. Default: table on a terminal, csv in a pipe.",
        choices=("table", "csv", "json"),
    ),
)
MODEL = Option("model", "path", "Output", "FILE", "Save the model, for predict and show.")
COMPONENTS = Option("components", "path", "Output", "FILE", "Write the components, a row per cell.")
LOGGING_OPTIONS = (
    Option("quiet", "switch", "Running", "", "Print only errors on stderr."),
    Option("debug", "switch", "Running", "", "Show a traceback with an error."),
)

_SHORT_FLAGS = {"output": ("-o",), "quiet": ("-q",)}
# A list makes a flag repeatable. Any other type is parsed as one string.
_PARSED_TYPES: dict[ValueType, Any] = {
    "switch": bool,
    "integer": int | None,
    "number": float | None,
    "texts": list[str] | None,
    "columns": list[str] | None,
    "levels": list[str] | None,
}
_LIST_ITEM_TYPES: dict[ValueType, type] = {"integers": int, "numbers": float}


def format_flag(keyword: str, value: object = None) -> str:
    """Spell an option as it is typed: `--max-order` or `--method grid`. The arguments are those of `format_option`."""
    flag = "--" + keyword.replace("_", "-")
    if isinstance(value, list):
        value = ",".join(value)
    return flag if value is None or value is ... or value is True else f"{flag} {shlex.quote(str(value))}"


def build_flag(option: Option, command_methods: Sequence[str], *, is_hidden: bool = False) -> inspect.Parameter:
    """Return the parameter from which Typer makes the flag of `option`, for a command that has `command_methods`."""
    item_type = _LIST_ITEM_TYPES.get(option.value_type)
    settings = typer.Option(
        *_SHORT_FLAGS.get(option.name, ()),
        format_flag(option.name),
        help=option.format_help(command_methods, format_flag)
        + (" Repeatable." if option.value_type in ("texts", "levels") else ""),
        metavar=option.metavar or None,
        rich_help_panel=option.section,
        show_default=False,
        hidden=is_hidden,
        callback=None if item_type is None else functools.partial(_parse_number_list, item_type),
    )
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if option.is_required else option.default_value,
        annotation=Annotated[_PARSED_TYPES.get(option.value_type, str | None), settings],
    )


def build_argument(name: str, metavar: str, help: str, value_type: Any = str) -> inspect.Parameter:
    """Return the parameter from which Typer makes a positional argument."""
    settings = typer.Argument(metavar=metavar, help=help, show_default=False)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[value_type, settings])


def _parse_number_list(item_type: type, text: str | None) -> list[Any] | None:
    try:
        return None if text is None else [item_type(item) for item in text.split(",")]
    except ValueError:
        expected = "integers" if item_type is int else "numbers"
        raise typer.BadParameter(f"expected {expected} separated by commas; got {text!r}.") from None
