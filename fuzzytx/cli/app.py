"""The Typer app, and the registration of a command from its declaration."""

import inspect
from collections.abc import Callable, Sequence
from copy import replace
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand

from fuzzytx._version import __version__
from fuzzytx.cli.config import CONFIG, read_config
from fuzzytx.cli.flags import LOGGING_OPTIONS, OUTPUT_OPTIONS, build_flag
from fuzzytx.exceptions import UsageError
from fuzzytx.options.command import Command
from fuzzytx.options.option import Option, Section
from fuzzytx.options.shared import JOBS

# Lazy, so that printing the help loads neither pandas nor Numba.
lazy from fuzzytx.cli.runner import CommandHandler, run_command

app = typer.Typer(
    name="fuzzytx",
    help="Find what drives a column, mine rules, classify and forecast, with the fuzzy transform.",
    epilog="\b\nExample:\n  fuzzytx dependency sample_data/insurance.csv --target charges",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_HELP_SECTIONS = ("Arguments", *get_args(Section.__value__))
# A flag in one of these sections changes the result, so a repeat must not silently replace the earlier value.
_SINGLE_USE_SECTIONS = ("Columns", "Method", "Validation")
_OPTIONS_BY_COMMAND: dict[str, list[Option]] = {}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"fuzzytx {__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_flags(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


class _SectionedCommand(TyperCommand):
    """A command with plain help in sections. Typer groups flags only through rich, which doubles the time of help."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Apply any configuration file, and reject a repeated flag of which the parser would keep the last value."""
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        parser: Any = self.make_parser(ctx)
        values, _, flags = parser.parse_args(args=list(args))
        for flag in flags:
            is_single_use = getattr(flag, "rich_help_panel", None) in _SINGLE_USE_SECTIONS or flag.name == CONFIG.name
            if is_single_use and not flag.multiple and not flag.is_flag and flags.count(flag) > 1:
                raise typer.BadParameter("it is given more than once, and takes one value.", ctx, flag)
        if isinstance(path := values.get(CONFIG.name), str):
            try:
                ctx.default_map = read_config(path, _OPTIONS_BY_COMMAND[str(self.name)])
            except UsageError as error:
                ctx.fail(f"{error.message}\nHint: {error.hint}" if error.hint else error.message)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {section: [] for section in _HELP_SECTIONS}
        for parameter in self.get_params(ctx):
            default_section = "Arguments" if parameter.param_type_name == "argument" else "Running"
            if record := parameter.get_help_record(ctx):
                sections[getattr(parameter, "rich_help_panel", None) or default_section].append(record)
        for section, records in sections.items():
            if records:
                with formatter.section(section):
                    formatter.write_dl(records, col_max=22)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        formatter.write(f"\nExample:\n  fuzzytx {self.name} {self.epilog}\n")


def register_command(
    command: Command, arguments: Sequence[inspect.Parameter], extra_options: Sequence[Option], example: str
) -> Callable[[CommandHandler], CommandHandler]:
    """Return a decorator that adds a subcommand to the app, to be run by the decorated handler.

    Args:
        command: The declaration of the subcommand and of the options that it shares with the Python function.
        arguments: Its positional arguments.
        extra_options: Its flags beyond those and the output and logging flags that every subcommand has.
        example: The text after the subcommand's name in the example of its help.
    """
    options = (*command.options, *OUTPUT_OPTIONS, *extra_options, JOBS, CONFIG, *LOGGING_OPTIONS)
    cli_command = replace(command, options=tuple({option.name: option for option in options}.values()))
    _OPTIONS_BY_COMMAND[command.name] = [*cli_command.options, *(refused.option for refused in command.refused_options)]
    parameters = [
        *arguments,
        *(build_flag(option, command.methods) for option in cli_command.options),
        *(build_flag(refused.option, (), is_hidden=True) for refused in command.refused_options),
    ]

    def register_handler(handler: CommandHandler) -> CommandHandler:
        def invoke_handler(**values: Any) -> None:
            keywords = {option.name: values[option.name] for option in command.options}
            raise typer.Exit(run_command(cli_command, handler, values, keywords))

        invoke_handler.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke_handler.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(command.name, cls=_SectionedCommand, help=command.help, epilog=example)(invoke_handler)
        return handler

    return register_handler
