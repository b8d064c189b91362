"""What each public function gets from its declaration: validation, Arrow input, a thread limit and argument docs."""

import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from fuzzytx.core import parallel
from fuzzytx.io.arrow_stream import import_arrow_stream
from fuzzytx.messages import format_keyword
from fuzzytx.options.command import Command
from fuzzytx.result.result import Result
lazy from fuzzytx.reporting.html import to_html

_DOCSTRING_WIDTH = 112


def implement_command[**Parameters, Returned](
    command: Command,
) -> Callable[[Callable[Parameters, Returned]], Callable[Parameters, Returned]]:
    """Return a decorator for the public function of `command`.

    The function's docstring must end with its `Args` section, to which the declared options are appended.
    """

    def wrap_function(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call_validated(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
            bound = signature.bind(*args, **kwargs)
            values: dict[str, Any] = bound.arguments | kwargs
            command.validate(values)
            if "table" in bound.arguments:
                # A stream may be readable only once, so it is converted before any step can read it.
                bound.arguments["table"] = import_arrow_stream(values["table"])
            with parallel.limit_threads(values.get("jobs")):
                returned = function(*bound.args, **bound.kwargs)
            if isinstance(returned, Result):
                returned.html_renderer = render_notebook_html
            return returned

        call_validated.__doc__ = "\n".join([inspect.getdoc(function) or "", *_format_arguments(command)])
        return call_validated

    return wrap_function


def _format_arguments(command: Command) -> list[str]:
    return [
        textwrap.fill(
            f"{option.name}: {option.format_help(command.methods, format_keyword)}",
            _DOCSTRING_WIDTH,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
        for option in command.options
    ]


def render_notebook_html(result: Result) -> str:
    """Return the HTML report without a page around it, for `Result.html_renderer`."""
    return to_html(result, whole_page=False)
