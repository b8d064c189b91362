"""One run of a command: validate, read, call, write, and turn any error into a message and an exit status."""

import contextlib
import enum
import gc
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from fuzzytx.cli.flags import format_flag
from fuzzytx.cli.inputs import Inputs
from fuzzytx.cli.outputs import Outputs, discard_stdout
from fuzzytx.cli.stderr import StderrHandler
from fuzzytx.core import parallel
from fuzzytx.exceptions import FileError, FuzzytxError, UsageError
from fuzzytx.io import locking
from fuzzytx.messages import get_option_formatter, set_option_formatter
from fuzzytx.options.command import Command
from fuzzytx.result.result import Result

_GC_THRESHOLD = 200_000  # Allocations between collections. Arrays hold most of the memory, and form no cycles.


class ExitStatus(enum.IntEnum):
    """The exit statuses that docs/output.md lists."""

    SUCCESS = 0
    ERROR = 1
    USAGE_ERROR = 2
    NOT_OK = 3
    INTERRUPTED = 130


class Invocation(NamedTuple):
    """What a command's handler is given.

    Attributes:
        values: Every argument and flag by name.
        keywords: Those of them that are keywords of the public function.
        inputs: The input files.
    """

    values: Mapping[str, Any]
    keywords: Mapping[str, Any]
    inputs: Inputs


type CommandHandler = Callable[[Invocation], Result | str]


def run_command(
    command: Command, handler: CommandHandler, values: Mapping[str, Any], keywords: Mapping[str, Any]
) -> ExitStatus:
    """Run `handler` and write its result. `values` and `keywords` are as in `Invocation`."""
    stderr = StderrHandler(values["quiet"])
    inputs = None
    if not values["debug"]:
        warnings.simplefilter("ignore")
    # The libraries' objects live as long as the process, so the collector need not traverse them repeatedly.
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    gc.enable()
    # These files are written with the other outputs, all or none, and not by the function.
    keywords = {**keywords, **{name: True for name in ("scores", "features") if keywords.get(name)}}
    try:
        with contextlib.closing(stderr), _use_flag_spelling():
            command.validate(values)
            with parallel.limit_threads(values["jobs"]):
                inputs = Inputs(command, values)
                outputs = Outputs(values, inputs.list_paths())
                if keywords.get("related"):
                    keywords["related"] = inputs.related_sources
                result = _run_handler(handler, Invocation(values, keywords, inputs), outputs, stderr)
        if isinstance(result, str) or result.ok:
            return ExitStatus.SUCCESS
        _report_not_ok(result, inputs, outputs, stderr)
        return ExitStatus.NOT_OK
    except BrokenPipeError:
        discard_stdout()
        return ExitStatus.SUCCESS
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    except Exception as exception:
        if values["debug"]:
            traceback.print_exc(file=sys.stderr)
        error = _convert_exception(exception)
        stderr.print_message("error", inputs.format_error(error) if inputs else error.message)
        if error.hint:
            stderr.print_message("hint", error.hint)
        return ExitStatus.USAGE_ERROR if isinstance(error, UsageError) else ExitStatus.ERROR


@contextlib.contextmanager
def _use_flag_spelling() -> Iterator[None]:
    previous_formatter = get_option_formatter()
    set_option_formatter(format_flag)
    try:
        yield
    finally:
        set_option_formatter(previous_formatter)


def _run_handler(
    handler: CommandHandler, invocation: Invocation, outputs: Outputs, stderr: StderrHandler
) -> Result | str:
    values = invocation.values
    with contextlib.ExitStack() as stack:
        if outputs.model_path and values.get("update"):
            # Held from loading to saving, so that concurrent updates lose no rows.
            stack.enter_context(locking.lock_file(outputs.model_path))
        result = handler(invocation)
        if isinstance(result, Result):
            result.source_paths = [*values.get("files", []), *filter(None, map(values.get, ("file", "model_file")))]
            result.source_paths += [*(values.get("related") or []), *filter(None, [values.get("outcomes")])]
        outputs.write_result(result, stderr.notices)
    return result


def _report_not_ok(result: Result, inputs: Inputs, outputs: Outputs, stderr: StderrHandler) -> None:
    if not outputs.is_report_on_terminal:
        prefix = f"{inputs.source_name}: " if inputs.source_name else ""
        stderr.print_message("failed", f"{prefix}{result.headline[0].lower()}{result.headline[1:]}")
    if result.hint:
        stderr.print_message("hint", result.hint)
    if outputs.model_path:
        stderr.print_note(f"{outputs.model_path} is not written, because the run failed its check.")


def _convert_exception(exception: Exception) -> FuzzytxError:
    if isinstance(exception, FuzzytxError):
        return exception
    if isinstance(exception, MemoryError):
        return FuzzytxError(
            "there is not enough memory.", "choose columns with --inputs, or use `mfad`, which streams."
        )
    if isinstance(exception, OSError):
        return FileError(f"{exception.filename or 'the output'}: {(exception.strerror or str(exception)).lower()}.")
    return FuzzytxError(
        f"unexpected {type(exception).__name__}: {exception}", "this is a bug in fuzzytx; --debug shows where."
    )
