"""SQL that reads keys, times, numbers and labels as `related.keys` and `related.times` do in Python."""

from fuzzytx.io.parsing.dates import DEFAULT_CENTURY_START
from fuzzytx.io.parsing.durations import DURATION_FORMAT
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.related.aggregates import EventTime
from fuzzytx.sql import parsing
from fuzzytx.sql.dialects import Dialect
from fuzzytx.sql.syntax import ExpressionGraph, quote_identifier

# 2000 to 2040, in days since 1970. A time zone's transitions are listed for these years and ten more on each side.
_TIMEZONE_DAYS = (10_957.0, 25_567.0)


class ColumnReader:
    """Builds expressions of the columns of one table, which was written as `metadata` says, and then their SELECT."""

    def __init__(self, metadata: ParsingMetadata, dialect: Dialect) -> None:
        self._metadata = metadata
        self._graph = ExpressionGraph(dialect)

    def copy_column(self, name: str) -> str:
        """Return a column unchanged."""
        return self._graph.add_expression(_qualify_column(name))

    def read_key(self, name: str, ignores_zeros: bool) -> str:
        """Return a key as text. If it `ignores_zeros`, a whole number is in its shortest form."""
        text = self._read_text(name)
        if not ignores_zeros:
            return text
        whole_text, digits = self._split_whole_number(text)
        sign = f"CASE WHEN {whole_text} LIKE '-%' THEN '-' ELSE '' END"
        return (
            f"CASE WHEN {digits} IS NULL THEN {text} ELSE {sign} || coalesce(nullif(ltrim({digits}, '0'), ''), '0') END"
        )

    def read_label(self, name: str) -> str:
        """Return a label as `keys.to_level_text` does."""
        text = self._read_text(name)
        whole_text, digits = self._split_whole_number(text)
        return (
            f"CASE WHEN {digits} IS NOT NULL THEN {whole_text} "
            f"WHEN {text} IN ('True', 'TRUE', 'False', 'FALSE') THEN lower({text}) ELSE {text} END"
        )

    def _read_text(self, name: str) -> str:
        number = parsing.format_native_number(self._graph, _qualify_column(name))
        text = parsing.parse_text(self._graph, _qualify_column(name), self._metadata)
        return self._graph.add_expression(f"CASE WHEN {text} IS NOT NULL THEN coalesce({number}, {text}) END")

    def _split_whole_number(self, text: str) -> tuple[str, str]:
        """Return `text` without a fraction of zeros, and its digits, which are NULL unless it is a whole number."""
        add_expression = self._graph.add_expression
        stripped = add_expression(f"rtrim({text}, '0')")
        whole_text = add_expression(
            f"CASE WHEN {stripped} LIKE '%.' AND {text} LIKE '%0' THEN substr({stripped}, 1, length({stripped}) - 1) "
            f"ELSE {text} END"
        )
        unsigned = add_expression(
            f"CASE WHEN {whole_text} LIKE '-%' THEN substr({whole_text}, 2) ELSE {whole_text} END"
        )
        return whole_text, add_expression(
            f"CASE WHEN trim({unsigned}, '0123456789') = '' THEN nullif({unsigned}, '') END"
        )

    def read_number(self, name: str) -> str:
        """Return a column as a double."""
        metadata = self._metadata
        time_encoding = metadata.time_encodings.get(name, "")
        is_duration = time_encoding.startswith((DURATION_FORMAT, "timedelta"))
        column = _qualify_column(name)
        number = parsing.parse_number(
            self._graph, column, metadata.decimal_marks.get(name), metadata, is_duration, metadata.units.get(name)
        )
        return parsing.decode_integer_time(self._graph, column, time_encoding, number)

    def read_ticks(self, name: str, time: EventTime) -> str:
        """Return a column of dates or numbers in the ticks of the event `time`."""
        if not time.is_date:
            return self.read_number(name)
        metadata = self._metadata
        column = _qualify_column(name)
        text = parsing.parse_text(self._graph, column, metadata)
        century_start = metadata.century_starts.get(name, DEFAULT_CENTURY_START)
        seconds = parsing.parse_timestamp(self._graph, text, metadata.date_formats.get(name), century_start)
        seconds = parsing.decode_integer_time(self._graph, column, metadata.time_encodings.get(name), seconds)
        if time.timezone:
            seconds = parsing.convert_to_timezone(self._graph, text, seconds, time.timezone, _TIMEZONE_DAYS)
        return f"floor({seconds} * 1e6 + 5e-1)"

    def build_select(self, source_table: str, outputs: dict[str, str]) -> str:
        """Return the SELECT of `outputs`, by alias, from the quoted `source_table`."""
        ctes = self._graph.build_ctes(f"{source_table} AS fx_data", outputs, "fx_read")
        with_clause = ",\n".join(f"{header} (\n{query}\n)" for header, query in ctes.items())
        return f"WITH {with_clause}\nSELECT * FROM fx_read"


def _qualify_column(name: str) -> str:
    return f"fx_data.{quote_identifier(name)}"
