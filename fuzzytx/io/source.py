"""Re-readable access to the bytes of a file, a pipe or standard input, with transparent decompression."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from fuzzytx.exceptions import FileError, UsageError

_COMPRESSION_BY_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_LAKEHOUSE_MARKERS = {"a Delta Lake": "_delta_log", "an Iceberg": "metadata/*.metadata.json", "a Hudi": ".hoodie"}
# A larger buffer makes fewer system calls and uses more memory.
_SPOOL_BUFFER_BYTES = 1 << 20
_NO_INPUT_HINT = "pass a file path, or pipe a table to standard input."


class ByteSource:
    """Bytes that can be read repeatedly. A non-seekable stream is spooled to an anonymous temporary file.

    All the files and streams that it opens share one descriptor, so only the most recent one may be read.

    Attributes:
        name: The name used in messages.
        path: A path at which the same bytes can be reopened, or None if they were spooled.
        size: The size in bytes, before decompression.
        compression: "gzip", "zstd" or None, detected from the magic number.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = "standard input" if path == "-" else os.fspath(path)
        self.path: str | None = None
        with self.translate_errors():
            if path == "-":
                if sys.stdin is None or sys.stdin.isatty():
                    raise UsageError("there is no data on standard input.", _NO_INPUT_HINT)
                self._file = _spool_stream(sys.stdin.buffer)
            else:
                expanded_path = Path(path).expanduser()
                if expanded_path.is_dir():
                    reject_lakehouse_table(expanded_path)
                self._file = expanded_path.open("rb")
                if self._file.isatty():
                    raise UsageError(f"{self.name} is a terminal.", _NO_INPUT_HINT)
                if not self._file.seekable():
                    with self._file as stream:
                        self._file = _spool_stream(stream)
                else:
                    self.path = os.path.expanduser(path)  # noqa: PTH111
            self.size = self._file.seek(0, os.SEEK_END)
            header = self._open_raw().read(4)
        self.compression = next(
            (compression for magic, compression in _COMPRESSION_BY_MAGIC.items() if header.startswith(magic)), None
        )

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def open_seekable(self) -> IO[bytes]:
        """Return the decompressed bytes as a seekable file. Compressed data is spooled on the first call."""
        if self.compression:
            self._file = _spool_stream(self.open_stream())
            self.compression = None
            self.path = None
        return self._open_raw()

    def open_stream(self) -> Any:
        """Return a sequential stream of the decompressed bytes, from the start."""
        return pa.input_stream(self._open_raw(), compression=self.compression) if self.compression else self._open_raw()

    def _open_raw(self) -> IO[bytes]:
        """Rewind the descriptor, and return a new file object that leaves it open when closed."""
        os.lseek(self._file.fileno(), 0, os.SEEK_SET)
        return os.fdopen(self._file.fileno(), "rb", closefd=False)

    def make_error(self, message: str, hint: str | None = None) -> FileError:
        """Return a FileError whose message starts with this source's name."""
        return FileError(f"{self.name}: {message}", hint)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert operating-system and Arrow errors to a FileError that names this source."""
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            reason = getattr(error, "strerror", None)
            raise self.make_error(f"{reason.lower()}." if reason else f"is truncated or corrupt ({error}).") from error


def reject_lakehouse_table(directory: Path) -> None:
    """Raise FileError if `directory` is in a Delta Lake, Iceberg or Hudi table, whose files retain obsolete rows."""
    for ancestor in [directory, *directory.absolute().parents]:
        for format_name, marker_glob in _LAKEHOUSE_MARKERS.items():
            if next(ancestor.glob(marker_glob), None):
                raise FileError(
                    f"{ancestor}: is {format_name} table, whose data files still contain deleted or replaced rows.",
                    "export its current rows to plain Parquet files, and read those.",
                )


def _spool_stream(stream: IO[bytes]) -> IO[bytes]:
    """Copy the rest of `stream` to an anonymous temporary file, and return that file."""
    spool = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(stream, spool, _SPOOL_BUFFER_BYTES)
    spool.flush()
    return spool
