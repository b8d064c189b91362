"""JSON Lines: one object per line, whose keys are the columns. Every value is passed to the parser as text."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from fuzzytx import limits
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.formats.protocol import FileMetadata, ParsedChunk, RawChunk, TableFormat
from fuzzytx.io.formats.text import TextSource
from fuzzytx.io.formats.typed_cells import CellTypeCounts
from fuzzytx.io.names import deduplicate_names
from fuzzytx.io.options import ReadOptions


class _NumberLiteral(str):
    """The source text of a JSON number, which preserves every digit."""

    __slots__ = ()


_DECODER = json.JSONDecoder(parse_float=_NumberLiteral, parse_int=_NumberLiteral, parse_constant=_NumberLiteral)
_COMMENT_PREFIXES = ("#", "//", "```")


def is_json_lines(head: str) -> bool:
    """Return whether the text `head` starts with a JSON object, after any comment lines."""
    return bool(re.match(r'(?:\s*(?:#|//|```).*\n)*+\s*\{\s*"', head))


class JsonLinesFormat(TableFormat):
    """A JSON Lines file. A key may first appear on any line, so the constructor makes a pass to collect the schema."""

    def __init__(self, text: TextSource, options: ReadOptions) -> None:
        self._text = text
        type_counts = defaultdict[str, CellTypeCounts](CellTypeCounts)
        for data, first_line in self._iter_line_blocks():
            records = list(_decode_records(data, first_line).values())
            for key in {key: None for record in records for key in record}:
                cells = [record.get(key) for record in records]
                type_counts[key].number_count += sum(type(cell) is _NumberLiteral for cell in cells)
                for cell in {cell for cell in cells if type(cell) is str}:
                    type_counts[key].add_string(cell.strip())
                limits.COLUMNS.check(len(type_counts))
        notices: list[str] = []
        column_names = deduplicate_names(type_counts, notices)
        self._keys = dict(zip(column_names, type_counts, strict=True))
        self._decimal_marks = {
            name: type_counts[key].select_decimal_mark(options.decimal) for name, key in self._keys.items()
        }
        has_numbers = any(counts.number_count for counts in type_counts.values())
        self.metadata = FileMetadata(
            column_names=column_names,
            description="JSON Lines",
            size=text.size,
            decimal_mark=options.decimal,
            declared_types={
                name: declared_type
                for name, key in self._keys.items()
                if (declared_type := type_counts[key].infer_declared_type(has_numbers))
            },
            notices=notices,
        )

    def iter_chunks(self, columns: Sequence[str]) -> Iterator[RawChunk]:
        """Yield the rows from the start of the file."""
        for data, first_line in self._iter_line_blocks():
            yield RawChunk(functools.partial(self._parse_chunk, data, first_line), len(data))

    def _iter_line_blocks(self) -> Iterator[tuple[bytes, int]]:
        """Yield blocks of complete lines, each with the number of its first line."""
        remainder = b""
        first_line = 1
        for buffer in self._text.iter_buffers():
            lines, line_end, remainder = (remainder + buffer).rpartition(b"\n")
            yield lines, first_line
            first_line += lines.count(b"\n") + len(line_end)
        yield remainder, first_line

    def _parse_chunk(
        self, data: bytes, first_line: int, column_names: Sequence[str], _arrow_types: Mapping[str, Any]
    ) -> ParsedChunk:
        records = _decode_records(data, first_line)
        columns = {}
        for name in column_names:
            cells = [record.get(self._keys[name]) for record in records.values()]
            decimal_mark = self._decimal_marks[name]
            if decimal_mark != ".":
                cells = [cell.replace(".", decimal_mark) if type(cell) is _NumberLiteral else cell for cell in cells]
            texts = [cell if cell is None or isinstance(cell, str) else _serialize_json(cell) for cell in cells]
            # A JSON escape can produce an unpaired surrogate, which is not valid UTF-8.
            columns[name] = pa.array([text and text.encode(errors="replace") for text in texts], pa.string())
        return ParsedChunk(columns, list(records).__getitem__)


def _serialize_json(value: object) -> str:
    """Serialize a decoded value as JSON, with its number literals verbatim."""
    if isinstance(value, list):
        return f"[{', '.join(map(_serialize_json, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_serialize_json(key)}: {_serialize_json(item)}' for key, item in value.items())}}}"
    return value if isinstance(value, _NumberLiteral) else json.dumps(value)


def _decode_records(data: bytes, first_line: int) -> dict[int, dict[str, Any]]:
    """Return the object on each line of `data` by line number, skipping blank lines and comments."""
    records = {}
    for line_number, line in enumerate(re.split(r"\r\n?|\n", data.decode().removesuffix("\r")), first_line):
        if not line.strip() or line.lstrip().startswith(_COMMENT_PREFIXES):
            continue
        try:
            record = _DECODER.decode(line)
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            raise FuzzytxError(
                f"line {line_number:,} is not a complete JSON object.", "JSON Lines requires one object per line."
            )
        records[line_number] = record
    return records
