"""Splitting of delimited text into blocks of complete records, where a quoted field may contain line breaks."""

import itertools
import re
from collections.abc import Iterable, Iterator

from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.formats.text import count_byte

# Bounds the memory that an unclosed quote, or a file without line breaks, can accumulate.
_MAX_RECORD_BYTES = 1 << 26
_MAX_LINE_BYTES = 2 * _MAX_RECORD_BYTES
# Bytes at the end of a block that are searched for an opening quote. A shorter search falls back to a full scan more.
_QUOTE_SEARCH_BYTES = 1 << 14
_LINE_END_REGEX = re.compile(rb"\r\n?|\n")
# In reversed text: an odd-length run of quotes, and the byte that preceded it. An even run is only escaped quotes.
_REVERSED_ODD_QUOTES_REGEX = re.compile(rb'(?<!")"(?:"")*+([^"])')


class RecordSplitter:
    """Finds record boundaries. A quote opens a field only at the field's start, so the one in `5" nail` is literal."""

    def __init__(self, separator: str, line_end: bytes) -> None:
        self._line_end = line_end
        self._bytes_before_field = separator.encode() + b"\r\n "
        escaped = re.escape(separator.encode())
        # Groups: the closing quote, if any; and the byte after it, if that does not end the field.
        self._quoted_field_regex = re.compile(
            rb'(?:\A|(?<=[%b\r\n])) ?"(?:[^"]++|"")*+("(?=([^%b\s])?))?' % (escaped, escaped)
        )

    def iter_blocks(self, buffers: Iterable[bytes], skip_line_count: int) -> Iterator[tuple[bytes, int]]:
        """Yield blocks of complete records after the first `skip_line_count` lines, each with its first line number."""
        remainder = b""
        first_line = skip_line_count + 1
        for buffer in itertools.chain(buffers, [None]):
            data = buffer or b""
            is_final = buffer is None
            if skip_line_count:
                data = remainder + data
                line_ends = [match.end() for match in itertools.islice(_LINE_END_REGEX.finditer(data), skip_line_count)]
                if len(line_ends) < skip_line_count:
                    remainder = data
                    continue
                data = data[line_ends[-1] :]
                remainder = b""
                skip_line_count = 0
            end = data.rfind(self._line_end) + 1
            if end or is_final:
                # Joining a memoryview copies the buffer only once.
                block = b"".join([remainder, memoryview(data)[:end]])
                remainder = data[end:]
            else:
                block = b""
                remainder += data
            if b'"' in block and (count_byte(b'"', block) % 2 or self._can_end_inside_quotes(block)):
                end = self._find_last_record_end(block, first_line, is_final or len(block) > _MAX_RECORD_BYTES)
                remainder = block[end:] + remainder
                block = block[:end]
            if len(remainder) > _MAX_LINE_BYTES:
                raise FuzzytxError(
                    f"line {first_line:,} is longer than {_MAX_LINE_BYTES >> 20} MB, so the file is not a table."
                )
            yield block, first_line
            first_line += count_byte(self._line_end, block)

    def _can_end_inside_quotes(self, block: bytes) -> bool:
        """Return whether the last unescaped quote could open a field. One that follows other text cannot."""
        end = block.rfind(b'"') + 1
        if match := _REVERSED_ODD_QUOTES_REGEX.search(block[max(0, end - _QUOTE_SEARCH_BYTES) : end][::-1]):
            return match[1] in self._bytes_before_field
        return b'"' in block.replace(b'""', b"")

    def _find_last_record_end(self, block: bytes, first_line: int, must_be_complete: bool) -> int:
        """Return the offset at which the complete records of `block` end.

        Raises:
            FuzzytxError: A quote is open although `must_be_complete`, or text follows a multi-line quoted field.
        """
        record_start = 0
        previous_field_end = 0
        for field in self._quoted_field_regex.finditer(block):
            record_start = block.rfind(self._line_end, previous_field_end, field.start()) + 1 or record_start
            is_open = field[1] is None
            if (is_open and must_be_complete) or (field[2] and self._line_end in field[0]):
                line_number = first_line + count_byte(self._line_end, block[: field.start()])
                raise FuzzytxError(f"line {line_number:,}: a quote is never closed.", "the file may be truncated.")
            if is_open:
                return record_start
            previous_field_end = field.end()
        return len(block)
