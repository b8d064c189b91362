"""Encoding detection, and streaming transcoding of a byte source to UTF-8."""

import codecs
import re
from collections import Counter
from collections.abc import Generator
from contextlib import closing

import numpy as np
lazy import chardet

from fuzzytx.events import log_warning
from fuzzytx.io.source import ByteSource
from fuzzytx.messages import format_option

# The size of a read, and so of a chunk. Larger buffers have less overhead, but use more memory in every thread.
BUFFER_BYTES = 1 << 22
# Bytes searched for a NUL, which reveals UTF-16 without a byte order mark.
_NUL_SEARCH_BYTES = 64
# Read ahead for the detector, in case the first non-ASCII byte is at the end of a buffer.
_DETECTION_LOOKAHEAD_BYTES = 4096
# Bytes from which the detector's sample is drawn. More would add time and little evidence.
_SAMPLE_BYTES = 50_000
# The fraction of distinct fields that is sampled. The rarest are left out, so that a corrupt one cannot decide.
_SAMPLE_FIELD_FRACTION = 0.8
_ASCII_BYTES = bytes(range(128))
# Characters of a field quoted in the notice, which should fit on one line.
_MAX_EXAMPLE_LENGTH = 40
# cp1251 is no candidate, because the detector prefers it to cp1252 for text whose only non-ASCII character is £ or €.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp932", "gb18030", "cp949"]


class TextSource:
    """The content of a byte source as UTF-8. Without an `encoding`, it is detected at the first non-ASCII byte."""

    def __init__(self, source: ByteSource, encoding: str | None) -> None:
        self.source = source
        self._encoding = encoding
        self._head: str | None = None

    @property
    def size(self) -> int | None:
        """The size in bytes, or None if the source is compressed."""
        return None if self.source.compression else self.source.size

    def read_head(self) -> str:
        """Return the complete lines of the first buffer. The result is cached."""
        if self._head is None:
            with closing(self.iter_buffers()) as buffers:
                first_buffer = next(buffers, b"")
                is_last = next(buffers, None) is None
            end = len(first_buffer) if is_last else max(first_buffer.rfind(b"\n"), first_buffer.rfind(b"\r")) + 1
            self._head = (first_buffer[:end] or first_buffer).decode(errors="ignore")
        return self._head

    def detect_line_end(self) -> bytes:
        """Return the byte that terminates a line: CR if the head has only those, and otherwise LF."""
        head = self.read_head()
        return b"\r" if "\n" not in head and "\r" in head else b"\n"

    def iter_buffers(self) -> Generator[bytes]:
        """Yield the text as UTF-8, without a byte order mark, in buffers that may end anywhere in a line."""
        decoder = None
        offset = 0
        with self.source.translate_errors(), self.source.open_stream() as stream:
            while buffer := stream.read(BUFFER_BYTES):
                start = offset
                is_first = start == 0
                if decoder is None and (
                    not buffer.isascii() or (is_first and (self._encoding or b"\0" in buffer[:_NUL_SEARCH_BYTES]))
                ):
                    buffer += stream.read(_DETECTION_LOOKAHEAD_BYTES)
                    self._encoding = self._encoding or self._detect_encoding(buffer)
                    decoder = codecs.getincrementaldecoder(self._encoding)()
                offset += len(buffer)
                if decoder is not None:
                    try:
                        text = decoder.decode(buffer)
                    except UnicodeError as error:
                        line_number = self._find_line_number(start + getattr(error, "start", 0))
                        raise self.source.make_error(
                            f"line {line_number:,} is not valid {self._encoding} text.",
                            f"correct that line, or specify the encoding with {format_option('encoding', ...)}.",
                        ) from error
                    buffer = (text.removeprefix("\ufeff") if is_first else text).encode(errors="replace")
                yield buffer
        if decoder is not None and decoder.getstate()[0]:
            raise self.source.make_error("is truncated in the middle of a multi-byte character.")

    def _find_line_number(self, offset: int) -> int:
        """Return the one-based number of the line that contains the byte at `offset`."""
        with self.source.open_stream() as stream:
            return 1 + sum(
                stream.read(min(BUFFER_BYTES, offset - start)).count(b"\n") for start in range(0, offset, BUFFER_BYTES)
            )

    def _detect_encoding(self, buffer: bytes) -> str:
        """Return the encoding of the first buffer that is not ASCII, and log a notice unless it is UTF-8."""
        sample = _sample_text(buffer)
        encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
        if encoding is None:
            raise self.source.make_error(
                "is not a table in a supported format.",
                "use delimited text, Parquet, xlsx, JSON Lines, ARFF or KEEL; "
                f"for text, try {format_option('encoding', ...)}.",
            )
        if not encoding.lower().startswith("utf-8"):
            lines = sample.decode(encoding, errors="replace").splitlines()
            example = next((line for line in lines if not line.isascii()), lines[0])[:_MAX_EXAMPLE_LENGTH]
            log_warning(
                f"{self.source.name}: read as {encoding} text, such as {example!r}; "
                f"if that is garbled, specify {format_option('encoding')}."
            )
        return str(encoding)


def _sample_text(buffer: bytes) -> bytes:
    """Return the fields with the most frequent non-ASCII bytes, or all of `buffer` if it has a NUL or a UTF-8 BOM."""
    if b"\0" in buffer or buffer.startswith(codecs.BOM_UTF8):
        return buffer
    start = max(0, int(np.argmax(np.frombuffer(buffer, np.uint8) > 127)) - _MAX_EXAMPLE_LENGTH)
    # The last field may end inside a character, so it is used only if there is no other.
    *fields, last_field = re.split(rb'[\r\n\t,;"]', buffer[start : start + _SAMPLE_BYTES])
    fields = [field for field in fields if not field.isascii()] or [last_field]
    high_bytes = {field: field.translate(None, _ASCII_BYTES) for field in fields}
    counts = Counter(map(high_bytes.__getitem__, fields))
    ranked = sorted(high_bytes, key=lambda field: (counts[high_bytes[field]], len(high_bytes[field])), reverse=True)
    return b"\n".join(ranked[: max(1, int(len(ranked) * _SAMPLE_FIELD_FRACTION))])


def count_byte(byte: bytes, data: bytes) -> int:
    """Count the occurrences of a single `byte` in `data`, several times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))
