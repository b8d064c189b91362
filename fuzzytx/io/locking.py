"""An inter-process lock for read-modify-write updates of a file."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

lazy from filelock import lock_descriptor

from fuzzytx.events import log_warning
from fuzzytx.exceptions import FileError
from fuzzytx.io.atomic import StrPath, is_stream

# Characters of the file's name in the lock's name, which must stay within the file system's 255 bytes.
_MAX_NAME_PREFIX_LENGTH = 200
# The lock file is empty and outlives its creator, so other users must be able to open it whatever the umask.
_LOCK_FILE_MODE = 0o666


@contextmanager
def lock_file(path: StrPath) -> Iterator[None]:
    """Hold an exclusive lock on `path`, blocking until it is available. Streams are not locked.

    The operating system releases the lock if the process dies.
    """
    if is_stream(Path(path)):
        yield
        return
    resolved_path = Path(path).expanduser().resolve()
    lock_path = resolved_path.with_name(f".{resolved_path.name[:_MAX_NAME_PREFIX_LENGTH]}.lock")
    with ExitStack() as stack:
        try:
            descriptor = _open_lock_file(lock_path)
            stack.callback(os.close, descriptor)  # Closing releases the lock.
            if not lock_descriptor(descriptor, blocking=False):
                log_warning(f"{path}: waiting for another update to finish.")
                lock_descriptor(descriptor)
        except OSError as error:
            raise FileError(f"{lock_path}: cannot be locked: {str(error.strerror).lower()}.") from error
        yield


def _open_lock_file(lock_path: Path) -> int:
    """Return a descriptor of `lock_path`, which is created if necessary."""
    with suppress(FileExistsError):
        descriptor = os.open(lock_path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        with suppress(OSError):  # Some file systems have no permission bits.
            os.fchmod(descriptor, _LOCK_FILE_MODE)
        return descriptor
    # Only NFS requires write access for an exclusive lock, and another user's lock file may not grant it.
    with suppress(PermissionError):
        return os.open(lock_path, os.O_RDWR)
    return os.open(lock_path, os.O_RDONLY)
