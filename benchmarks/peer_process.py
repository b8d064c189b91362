"""Remote calls to a Python 3.14 process, for the peers that do not install on Python 3.15 with pandas 3.

`make bench` creates its virtual environment. A call is a pickled function reference with its arguments, sent on the
process's standard input. The function times itself, so that start-up and data transfer are excluded.
"""

import atexit
import functools
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, cast, override

import pandas as pd
import pyarrow as pa

from benchmarks.measurement import suppress_warnings

_REPOSITORY_ROOT = Path(__file__).parent.parent
_PEER_PYTHON = Path(os.environ.get("FUZZYTX_BENCH_PEER_PYTHON", _REPOSITORY_ROOT / ".venv-bench-peers/bin/python"))


class _ArrowPickler(pickle.Pickler):
    """Pickles a DataFrame as an Arrow table, because pandas 2 cannot load the pickles of pandas 3."""

    @override
    def reducer_override(self, value: Any) -> Any:
        return (_to_frame, (pa.table(value),)) if isinstance(value, pd.DataFrame) else NotImplemented


def _to_frame(table: pa.Table) -> pd.DataFrame:
    return cast(pd.DataFrame, table.to_pandas())


def _send_message(message: object, stream: IO[bytes]) -> None:
    _ArrowPickler(stream).dump(message)
    stream.flush()


@functools.cache
def _start_process() -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [_PEER_PYTHON.absolute(), "-c", "from benchmarks.peer_process import run_server; run_server()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=_REPOSITORY_ROOT,
    )
    # This closes the process's standard input, which stops it, and waits for it.
    atexit.register(process.communicate)
    return process


def call_in_peer_process[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `function`, from `benchmarks.isolated_peers`. Of the pandas types, only DataFrames can be transferred."""
    process = _start_process()
    assert process.stdin and process.stdout
    _send_message(functools.partial(function, *args, **kwargs), process.stdin)
    try:
        return cast(T, pickle.load(process.stdout))
    except EOFError:
        raise SystemExit(f"the peer process exited with status {process.wait()} in {function.__name__}.") from None


def run_server() -> None:
    """Execute the calls on standard input until it is closed."""
    # Keep standard output for the responses, and redirect anything that a peer prints to standard error.
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    suppress_warnings()
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        _send_message(pickle.load(sys.stdin.buffer)(), responses)
