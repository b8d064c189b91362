"""The entry point of the `fuzzytx` program."""

import atexit
import contextlib
import gc
import os
import signal
import sys

from fuzzytx.cli import commands
from fuzzytx.cli.app import app

__all__ = ["commands", "main"]


def main() -> None:
    """Run the command line."""
    # Importing the libraries allocates a million objects, none of them garbage, and starts unused BLAS threads.
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Charts are drawn as SVG. A notebook's backend, which its shell passes on, may not even be installed here.
    os.environ.pop("MPLBACKEND", None)
    # These signals unwind the stack as Ctrl-C does, so that no temporary file is left.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _frame: sys.exit(128 + number))
    exit_statuses: list[int] = []
    # Registered first, so that it runs after the libraries' exit handlers.
    atexit.register(_exit_without_cleanup, exit_statuses)
    try:
        # `mfad` expands globs itself, and `--na "*"` is not one.
        app(prog_name="fuzzytx", windows_expand_args=False)
    except SystemExit as exit_request:
        if isinstance(exit_request.code, int):
            exit_statuses.append(exit_request.code)
        raise


def _exit_without_cleanup(exit_statuses: list[int]) -> None:
    """End the process without deallocating its objects, which takes 5% of a short run."""
    with contextlib.suppress(OSError, AttributeError):
        sys.stdout.flush()
    if exit_statuses:
        os._exit(exit_statuses[0])
