"""The interface between the reader and the file formats: metadata, and chunks of rows that parse independently."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from fuzzytx.io.parsing.statistics import DeclaredType


class ParsedChunk(NamedTuple):
    """Consecutive rows, split into columns.

    Attributes:
        columns: An Arrow array for each column name.
        get_line_number: Maps a row index in the chunk to its one-based line or row number in the file.
    """

    columns: dict[str, Any]
    get_line_number: Callable[[int], int]


class RawChunk(NamedTuple):
    """Consecutive rows that have not been split into columns yet.

    Attributes:
        parse: `parse(column_names, arrow_types)` extracts those columns, on any thread. `arrow_types` is a hint: a
            format may convert the listed columns to those types, or return them as stored.
        size: The chunk's share of `FileMetadata.size`, for progress reports.
    """

    parse: Callable[[Sequence[str], Mapping[str, Any]], ParsedChunk]
    size: int


class SkippedLines(NamedTuple):
    """The decisions about non-data lines that require a full pass.

    Attributes:
        total_lines: The line numbers of verified total rows.
        has_hash_rows: Whether data rows start with #, in which case no line is a comment.
    """

    total_lines: frozenset[int] = frozenset()
    has_hash_rows: bool = False


@dataclass(kw_only=True)
class FileMetadata:
    """What a format determines before the rows are parsed.

    Attributes:
        column_names: The unique column names, in file order.
        description: The format's name for reports.
        size: The total for progress reports: bytes of text or rows of Parquet. None if unknown.
        position_unit: The word for a position in the file: "line" or "row".
        decimal_mark: The mark that the options or a sample indicate, or None.
        is_point_ambiguous: Whether `1.234` could also be a grouped integer.
        declared_types: The column types in the file's schema.
        date_formats: The date formats in the file's schema.
        time_encodings: As in `ParsingMetadata`.
        ordered_levels: The levels of each column that the file's schema declares as ordered, as its cells are read.
        notices: Messages about the layout, such as skipped lines.
        skipped_lines: None until `TableFormat.resolve_skipped_lines` sets it.
    """

    column_names: list[str]
    description: str
    size: int | None = None
    position_unit: str = "line"
    decimal_mark: str | None = "."
    is_point_ambiguous: bool = False
    declared_types: Mapping[str, DeclaredType] = field(default_factory=dict)
    date_formats: dict[str, str] = field(default_factory=dict)
    time_encodings: dict[str, str] = field(default_factory=dict)
    ordered_levels: dict[str, list[str]] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    skipped_lines: SkippedLines | None = None


class TableFormat(Protocol):
    """An open table in one file format."""

    metadata: FileMetadata

    def iter_chunks(self, columns: Sequence[str]) -> Iterator[RawChunk]:
        """Yield the rows from the start of the file. The caller will parse only `columns`."""

    def resolve_skipped_lines(self) -> bool:
        """After a full pass, decide which lines are not data, and return whether the pass must be repeated."""
        return False
