"""Detection of the field separator, from a `sep=` directive or by running `csv.Sniffer` on the first lines."""

import contextlib
import csv
import re

from fuzzytx.io.formats.delimited.layout import TextLayout, classify_cell, collapse_whitespace

COMMENT_REGEX = re.compile(r"\s*(?:#|```)")

_SEPARATORS = "\t;,|"  # In order of preference.
_SEPARATOR_DIRECTIVE_REGEX = re.compile(r'"?sep=(.)"?[ ,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
# The start of the text that is searched for non-comment lines. More would pass longer comment blocks, more slowly.
_MAX_SEARCH_CHARACTERS = 1_000_000
_MAX_SEARCH_LINES = 2000
# The sample has as many lines as fit in the character budget, within these bounds, so that wide tables stay fast.
_SAMPLE_CHARACTERS = 100_000
_MIN_SAMPLE_LINES = 8
_MAX_SAMPLE_LINES = 120
# A text of one or two lines may be one huge line, which is truncated to bound the sniffer's time.
_MAX_SINGLE_LINE_CHARACTERS = 4000
# Lines passed to the sniffer. More give it more evidence, but are more likely to include an irregular line.
_TOP_LINE_COUNT = 10
_MIDDLE_LINE_COUNT = 20
# Tokens searched for a number, without which space-separated fields cannot be distinguished from prose.
_NUMBER_SEARCH_TOKENS = 40


def detect_separator(head: str, requested_separator: str | None) -> TextLayout:
    """Return a layout with the separator and any padding, which skips a first line such as `sep=;`.

    Args:
        head: The first lines of the text.
        requested_separator: The user's separator, if any, which overrides the directive.
    """
    directive = _SEPARATOR_DIRECTIVE_REGEX.match(head)
    skip_line_count = 1 if directive else 0
    lines = _sample_lines(head)
    explicit_separator = requested_separator or (directive[1] if directive else None)
    padding, inner_separator = _detect_padding(lines)
    if not padding or explicit_separator not in (None, inner_separator):
        return TextLayout(explicit_separator or _sniff_separator(lines), skip_line_count=skip_line_count)
    return TextLayout(inner_separator, padding=padding, skip_line_count=skip_line_count)


def _sample_lines(head: str) -> list[str]:
    """Return the first lines that are neither blank nor comments, or the first lines if all are."""
    # Quoted text is masked, so that only the characters between fields are counted.
    all_lines = re.sub(r'"[^"]*"', "q", head[:_MAX_SEARCH_CHARACTERS]).splitlines()[:_MAX_SEARCH_LINES]
    lines = [
        line[:_MAX_SINGLE_LINE_CHARACTERS] if len(all_lines) < 3 else line
        for line in all_lines
        if line.strip() and not COMMENT_REGEX.match(line)
    ]
    line_budget = max(_MIN_SAMPLE_LINES, _SAMPLE_CHARACTERS // (1 + max(map(len, lines), default=0)))
    return (lines or all_lines)[: min(line_budget, _MAX_SAMPLE_LINES)]


def _detect_padding(lines: list[str]) -> tuple[str, str]:
    """Return (padding, actual separator) if the file was opened with the wrong separator and re-exported, or ("", "").

    The re-exporting program split some lines at their decimal commas, and padded the others to the same field count.
    The header therefore has that program's separator only at its end.
    """
    for padding in ",;\t":
        for inner_separator in _SEPARATORS.replace(padding, ""):
            table_lines = [line for line in lines if inner_separator in line]
            if len(table_lines) > max(1, len(lines) / 2) and len({line.count(padding) for line in table_lines}) == 1:
                header = table_lines[0].rstrip(padding)
                if header != table_lines[0] and padding not in header:
                    return padding, inner_separator
    return "", ""


def _sniff_separator(lines: list[str]) -> str:
    """Return the first separator that the sniffer finds in the top lines, middle lines or first line; or a comma."""
    # The middle lines exclude any title and footer.
    middle_lines = lines[len(lines) // 3 : len(lines) - len(lines) // 4][:_MIDDLE_LINE_COUNT]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    collapsed = collapse_whitespace("\n".join(middle_lines))
    attempts = [(lines[:_TOP_LINE_COUNT], _SEPARATORS), (middle_lines, _SEPARATORS)]
    has_numbers = any(classify_cell(token) == "number" for token in collapsed.split()[:_NUMBER_SEARCH_TOKENS])
    if has_numbers and any(classify_cell(line) == "text" for line in middle_lines):
        attempts.append(([collapsed], " "))
    attempts.append((lines[:1], _SEPARATORS))
    for sample, delimiters in attempts:
        with contextlib.suppress(csv.Error):
            return sniffer.sniff(re.sub(r"[^\n\t;,| ]+", "x", "\n".join(sample)), delimiters).delimiter
    return ","
