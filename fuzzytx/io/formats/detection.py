"""Detection of a file's format from its magic number or first lines. The file name is not used."""

import re

from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.io.formats.arff import is_arff, open_arff
from fuzzytx.io.formats.delimited.header import infer_layout
from fuzzytx.io.formats.delimited.table import DelimitedFormat
from fuzzytx.io.formats.json_lines import JsonLinesFormat, is_json_lines
from fuzzytx.io.formats.parquet import ParquetFormat
from fuzzytx.io.formats.protocol import TableFormat
from fuzzytx.io.formats.text import TextSource
from fuzzytx.io.formats.workbook import open_workbook
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.source import ByteSource
from fuzzytx.messages import format_option

_PARQUET_MAGIC = b"PAR1"
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # ZIP (xlsx, ods) and OLE (xls)
_UNSUPPORTED_TEXT_REGEX = re.compile(r"\s*(?:\[\s*\{|<!doctype|<html|<\?xml|%PDF)", re.IGNORECASE)


def open_format(source: ByteSource, options: ReadOptions) -> TableFormat:
    """Open `source` in its detected format. Raise UsageError for `options` that do not apply to that format."""
    with source.open_stream() as stream:
        magic = stream.read(4)
    if magic in _WORKBOOK_MAGICS:
        return open_workbook(source, options)
    if options.sheet is not None:
        raise UsageError(f"{format_option('sheet')} applies only to workbooks, and {source.name} is not one.")
    if magic == _PARQUET_MAGIC:
        if options.sep or options.encoding or options.no_header or options.header_row:
            raise UsageError(
                f"{format_option('sep')}, {format_option('encoding')}, {format_option('header_row')} and "
                f"{format_option('no_header')} apply only to text, and {source.name} is Parquet."
            )
        return ParquetFormat(source)
    text = TextSource(source, options.encoding)
    head = text.read_head()
    if _UNSUPPORTED_TEXT_REGEX.match(head):
        raise FuzzytxError(
            "is a JSON array, a web page or a document, which is not a supported format.",
            "save the table as CSV, Parquet or JSON Lines.",
        )
    if not is_json_lines(head) and not is_arff(head):
        return DelimitedFormat(text, infer_layout(head, options), options)
    if options.header_row:
        raise UsageError(
            f"{format_option('header_row')} applies only to delimited text and workbooks, "
            f"and {source.name} declares its own column names."
        )
    return JsonLinesFormat(text, options) if is_json_lines(head) else open_arff(text, head, options)
