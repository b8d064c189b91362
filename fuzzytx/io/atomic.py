"""Atomic file output: data is written to a temporary file in the same directory, which is then renamed."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fuzzytx.exceptions import FileError, UsageError

StrPath = str | os.PathLike[str]

_STDIN_DESCRIPTOR = 0
_STDOUT_DESCRIPTOR = 1
# Characters of the output's name in the temporary name, which must stay within the file system's 255 bytes.
_MAX_NAME_PREFIX_LENGTH = 40


def validate_output_paths(outputs: Iterable[StrPath], inputs: Iterable[StrPath]) -> None:
    """Check, before any work starts, that each output is writable and would overwrite no input or other output."""
    input_ids = {_get_file_id(_STDIN_DESCRIPTOR if path == "-" else Path(path).expanduser()) for path in inputs}
    input_ids.discard(None)
    resolved_outputs = set()
    for output in outputs:
        path = Path(output).expanduser()
        with _translate_os_errors(output):
            if _get_file_id(path) in input_ids:
                raise UsageError(f"{output} is also an input, and would be overwritten.", "write to another path.")
            if path.is_dir() or os.fspath(output).endswith(os.sep):
                raise FileError(f"{output}: cannot be written: it is a directory.", "pass the path of a file.")
            if is_stream(path):
                continue
            resolved_path = path.resolve()
            if resolved_path in resolved_outputs:
                raise UsageError(f"{output} is the path of two outputs.", "use a different path for each output.")
            resolved_outputs.add(resolved_path)
            if resolved_path.exists() and not os.access(resolved_path, os.W_OK):
                raise FileError(f"{output}: cannot be written: it is read-only.")
            probe_path = _make_temporary_path(resolved_path)
            probe_path.touch(exist_ok=False)
            probe_path.unlink()


@contextmanager
def open_atomic(output: StrPath) -> Iterator[IO[bytes]]:
    """Yield a binary file that replaces `output` only if the block succeeds. A pipe or device is written directly."""
    path = Path(output).expanduser()
    with _translate_os_errors(output):
        if is_stream(path):
            with (
                os.fdopen(_STDOUT_DESCRIPTOR, "wb", closefd=False) if is_standard_output(output) else path.open("ab")
            ) as stream:
                yield stream
            return
        resolved_path = path.resolve()
        temporary_path = _make_temporary_path(resolved_path)
        try:
            with temporary_path.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(resolved_path, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(resolved_path)
        finally:
            temporary_path.unlink(missing_ok=True)


def is_stream(path: Path) -> bool:
    """Return whether `path` is a standard stream, a pipe or a device, none of which a rename can replace."""
    is_descriptor_alias = str(path) == "-" or str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor_alias or (path.exists() and not path.is_file())


def is_standard_output(output: StrPath) -> bool:
    """Return whether `output` is an alias of standard output."""
    return os.fspath(output) in ("-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")


def _make_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name[:_MAX_NAME_PREFIX_LENGTH]}.{secrets.token_hex(6)}.part")


def _get_file_id(path_or_descriptor: Path | int) -> tuple[int, int] | None:
    """Return the (device, inode) of a regular file, which all its links share, or None for anything else."""
    with suppress(OSError):
        status = os.fstat(path_or_descriptor) if isinstance(path_or_descriptor, int) else path_or_descriptor.stat()
        return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
    return None


@contextmanager
def _translate_os_errors(output: StrPath) -> Iterator[None]:
    """Convert an OSError, other than a broken pipe, to a FileError that names `output`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = "its directory does not exist" if isinstance(error, FileNotFoundError) else error.strerror or error
        raise FileError(f"{output}: cannot be written: {str(reason).lower()}.") from error
