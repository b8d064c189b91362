"""ARFF and KEEL files. The header gives the declared types, and the data rows are converted to CSV for `delimited`."""

import io
import re
from collections.abc import Generator

from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.formats.delimited.layout import TextLayout
from fuzzytx.io.formats.delimited.table import DelimitedFormat
from fuzzytx.io.formats.text import TextSource
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing.statistics import DeclaredType

_START_REGEX = re.compile(r"(?:[ \t]*(?:%[^\r\n]*)?[\r\n])*[ \t]*@(?:relation|attribute)\b", re.IGNORECASE)
_QUOTED_PATTERN = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\""""
# Groups: the name in single quotes, in double quotes or unquoted; then the type.
_ATTRIBUTE_REGEX = re.compile(rf"@attribute\s+(?:{_QUOTED_PATTERN}|([^\s{{]+))\s*(\S.*)", re.IGNORECASE)
# Groups: the value in single quotes, in double quotes or unquoted; then the separator or comment that ends it.
# A % between a digit and a separator is a percent sign, and does not start a comment.
_VALUE_REGEXES = {
    separator: re.compile(
        rf"\s*(?:(?:{_QUOTED_PATTERN})\s*?(?=[{separator}%]|$)|((?:[^{separator}%]|(?<=\d)%(?=[{separator}]))*))"
        rf"(%.*|[{separator}])?"
    )
    for separator in (",", r"\s")
}
_ESCAPE_SEQUENCES = {"n": "\n", "r": "\r", "t": "\t"}
# Java's SimpleDateFormat fields as `strptime` directives. Each field precedes its prefixes, so the longest matches.
_JAVA_DATE_FIELDS = {
    "yyyy": "%Y",
    "yy": "%y",
    "MMMM": "%B",
    "MMM": "%b",
    "MM": "%m",
    "dd": "%d",
    "HH": "%H",
    "mm": "%M",
    "ss": "%S",
    "M": "%m",
    "d": "%d",
    "H": "%H",
    "'": "",
}
_MISSING_MARKERS = ("?", "<null>")


def is_arff(head: str) -> bool:
    """Return whether the text `head` starts with `@relation` or `@attribute`, after any comment lines."""
    return bool(_START_REGEX.match(head))


def open_arff(text: TextSource, head: str, options: ReadOptions) -> DelimitedFormat:
    """Parse the declarations in `head`, the first lines of `text`, and open the rows after `@data`."""
    layout = TextLayout(",", decimal_mark=".")
    declared_types: list[DeclaredType] = []
    date_formats: dict[int, str] = {}
    lines = enumerate(map(str.strip, io.StringIO(head, newline=None)), 1)
    for line_number, line in lines:
        if line.lower().startswith("@attribute"):
            attribute = _ATTRIBUTE_REGEX.match(line)
            if not attribute:
                raise FuzzytxError(f"line {line_number}: an @attribute must have a name and a type.")
            layout.column_names.append(_decode_escapes(attribute[1] or attribute[2] or attribute[3] or ""))
            if date_format := _parse_date_format(attribute[4]):
                date_formats[len(declared_types)] = date_format
            declared_types.append(_parse_declared_type(attribute[4]))
        elif line.lower().startswith("@data") and layout.column_names:
            layout.skip_line_count = line_number
            layout.field_count = len(layout.column_names)
            break
    else:
        raise FuzzytxError("has no @attribute lines followed by @data.")
    first_row = next((line for _, line in lines if line and not line.startswith("%")), ",")
    if first_row.startswith("{"):
        raise FuzzytxError("is sparse ARFF, which is not supported.", "save it as dense ARFF, with every value.")
    is_space_separated = layout.field_count > 1 and "," not in re.sub(_QUOTED_PATTERN, "", first_row).partition("%")[0]
    table = DelimitedFormat(_ArffText(text, r"\s" if is_space_separated else ","), layout, options, has_only_data=True)
    column_names = table.metadata.column_names
    table.metadata.description = "ARFF"
    table.metadata.declared_types = dict(zip(column_names, declared_types, strict=True))
    # ISO 8601 is recognized without a declaration.
    table.metadata.date_formats = {
        column_names[j]: date_format for j, date_format in date_formats.items() if not date_format.startswith("%Y-%m")
    }
    return table


def _parse_declared_type(attribute_type: str) -> DeclaredType:
    if attribute_type.lower().startswith(("real", "numeric", "integer")):
        return "number"
    return "labels" if attribute_type.startswith("{") else "string"


def _parse_date_format(attribute_type: str) -> str:
    """Return the `strptime` format of a type such as `date "dd/MM/yyyy"`, or "" if it declares none."""
    if not attribute_type.lower().startswith("date"):
        return ""
    java_format = attribute_type[len("date") :].strip().strip("\"'")
    return re.sub("|".join(_JAVA_DATE_FIELDS), lambda match: _JAVA_DATE_FIELDS[match[0]], java_format)


def _decode_escapes(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPE_SEQUENCES.get(match[1], match[1]), text)


class _ArffText(TextSource):
    """An ARFF file as CSV, line for line: comments are removed, missing values are empty, and quotes are double."""

    def __init__(self, text: TextSource, separator_pattern: str) -> None:
        super().__init__(text.source, None)
        self._text = text
        self._separator_pattern = separator_pattern

    def detect_line_end(self) -> bytes:
        return b"\n"

    def iter_buffers(self) -> Generator[bytes]:
        remainder = b""
        for buffer in self._text.iter_buffers():
            lines, line_end, remainder = (remainder + buffer).rpartition(self._text.detect_line_end())
            yield self._convert_lines((lines + line_end).decode()).encode()
        yield self._convert_lines(remainder.decode()).encode()

    def _convert_lines(self, text: str) -> str:
        text = re.sub(r"\r\n?", "\n", text)
        # Without quotes or comments, the text is already CSV except for its missing-value markers.
        if self._separator_pattern == "," and not re.search(r"""['"%]""", text):
            return re.sub(r"(?m)(?:^|(?<=,))[ \t]*(?:\?|<null>)[ \t]*(?=,|$)", '""', text)
        return "\n".join(map(self._convert_line, text.split("\n")))

    def _convert_line(self, line: str) -> str:
        line = line.strip()
        if not line or line.startswith(("%", "@")):
            return ""
        fields = []
        for match in _VALUE_REGEXES[self._separator_pattern].finditer(line):
            is_unquoted = match[3] is not None
            cell = match[3].strip() if is_unquoted else _decode_escapes(match[1] or match[2] or "")
            if cell or not is_unquoted or self._separator_pattern == ",":
                is_missing = is_unquoted and cell in _MISSING_MARKERS
                fields.append('"' + ("" if is_missing else cell.replace('"', '""')) + '"')
            if not match[4] or match[4].startswith("%"):
                break
        return ",".join(fields)
