"""A `Result` as Markdown, with pipe tables and no charts."""

import re
from collections.abc import Sequence

from fuzzytx.reporting.formatting import escape_control_characters, format_tables_and_summary
from fuzzytx.result.result import Result

# Rows per table. More would enlarge the file, and the JSON report has them all.
_MAX_ROW_COUNT = 200
# An underscore inside a word is not emphasis, so it is left unescaped.
_MARKUP_PATTERN = re.compile(r"[\\`*\[\]|$~#!]|(?<!\w)_+|_+(?!\w)")


def render_markdown(result: Result, notices: Sequence[str]) -> str:
    """Return the title, the headline, any `notices`, the tables and the summary."""
    title = result.title or f"fuzzytx {result.command}"
    lines = [f"# {_escape_markdown(title)}", "", _escape_markdown(result.headline), ""]
    if notices:
        lines += [*(f"- {_escape_markdown(notice)}" for notice in notices), ""]
    for table in format_tables_and_summary(result, _MAX_ROW_COUNT):
        delimiter_row = "|" + "".join("---:|" if is_numeric else "---|" for is_numeric in table.is_numeric)
        lines += [f"## {table.name.capitalize()}", "", _render_row(table.header), delimiter_row]
        lines += [*map(_render_row, table.rows), ""]
        if table.truncation_note:
            lines += [table.truncation_note, ""]
    return "\n".join(lines)


def _render_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_escape_markdown, cells)) + " |"


def _escape_markdown(text: str) -> str:
    """Escape control characters, Markdown syntax and inline HTML."""
    text = escape_control_characters(text)
    text = _MARKUP_PATTERN.sub(lambda match: "".join("\\" + character for character in match[0]), text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
