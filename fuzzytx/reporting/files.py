"""Writing a report to a file, in the format that its suffix names."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO

from fuzzytx.exceptions import UsageError
from fuzzytx.io import atomic
from fuzzytx.reporting.json_report import write_json_report
from fuzzytx.result.result import Result
lazy from fuzzytx.reporting.html import render_html
lazy from fuzzytx.reporting.markdown import render_markdown

_FORMAT_BY_SUFFIX = {".html": "html", ".htm": "html", ".md": "markdown", ".json": "json"}


def infer_report_format(path: atomic.StrPath) -> str:
    """Return "html", "markdown" or "json" from the suffix of `path`. A pipe without such a suffix gets JSON."""
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMAT_BY_SUFFIX and not atomic.is_stream(Path(path)):
        raise UsageError(
            f"{path}: cannot infer the report format from the suffix {suffix!r}.", "use .html, .md or .json."
        )
    return _FORMAT_BY_SUFFIX.get(suffix, "json")


def write_report_to_stream(result: Result, notices: Sequence[str], report_format: str, file: IO[bytes]) -> None:
    """Write `result` and `notices` to `file` as UTF-8. `report_format` is a result of `infer_report_format`."""
    if report_format == "json":
        write_json_report(result, notices, file)
    elif report_format == "markdown":
        file.write(render_markdown(result.finish_stream(), notices).encode())
    else:
        file.write(render_html(result.finish_stream(), notices).encode())


def write_report(result: Result, path: atomic.StrPath) -> None:
    """Write a result atomically, in the format that the suffix of `path` names.

    Args:
        result: The return value of a function such as `dependency` or `forecast`.
        path: A file ending in .html, .md or .json.
    """
    report_format = infer_report_format(path)
    with atomic.open_atomic(path) as file:
        write_report_to_stream(result, [], report_format, file)
