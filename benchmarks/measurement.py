"""Measurement of time and memory, and Markdown output. The peer process imports this, so it must run on Python 3.14."""

import logging
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

FUZZYTX_EXECUTABLE = Path(sys.executable).with_name("fuzzytx")

# Exit status 3 is a failed quality gate, which is still a complete run.
_COMPLETED_EXIT_STATUSES = (0, 3)
# A child's peak RSS includes its parent's memory at the fork, so a small intermediate process starts the command.
_LAUNCHER_SOURCE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status))
"""


class TimedCall[T](NamedTuple):
    """The return value of a call, its wall time, and its CPU time summed over this process's threads."""

    value: T
    wall_seconds: float
    cpu_seconds: float


class ProcessUsage(NamedTuple):
    """The wall time and the peak resident memory of a process."""

    wall_seconds: float
    peak_megabytes: float


def time_call[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> TimedCall[T]:
    """Call `function` once."""
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    value = function(*args, **kwargs)
    return TimedCall(value, time.perf_counter() - wall_start, time.process_time() - cpu_start)


def measure_seconds(function: Callable[[], object], repeat_count: int = 3) -> float:
    """Return the minimum wall time of `repeat_count` calls."""
    return min(time_call(function).wall_seconds for _ in range(repeat_count))


def measure_peak_megabytes(function: Callable[[], object]) -> float:
    """Return the peak of the memory that Python and NumPy allocate during one call."""
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6


def measure_process(
    *command: object, repeat_count: int = 1, environment: Mapping[str, str] | None = None
) -> ProcessUsage:
    """Run `command` `repeat_count` times, with `environment` added, and return the usage of the fastest run."""
    usages = []
    for _ in range(repeat_count):
        process = subprocess.run(
            [sys.executable, "-c", _LAUNCHER_SOURCE, *map(str, command)],
            capture_output=True,
            text=True,
            env={**os.environ, **(environment or {})},
            check=True,
        )
        wall_seconds, peak_megabytes, exit_status = map(float, process.stdout.split())
        if exit_status not in _COMPLETED_EXIT_STATUSES:
            raise SystemExit(f"{command} exited with status {exit_status:.0f}: {process.stderr}")
        usages.append(ProcessUsage(wall_seconds, peak_megabytes))
    return min(usages)


def measure_python_process(source: str, repeat_count: int = 1) -> ProcessUsage:
    """Run the Python program `source` in a new process."""
    return measure_process(sys.executable, "-c", source, repeat_count=repeat_count)


def compute_geometric_mean(ratios: ArrayLike) -> float:
    """Summarize one ratio per data set. Unlike a ratio of sums, this is not dominated by the largest data set."""
    return float(np.exp(np.log(ratios).mean()))


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a directory for generated files, and delete it afterwards."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def print_header(title: str, *column_names: str) -> None:
    """Start a Markdown table under the heading `title`."""
    print(f"\n### {title}\n")
    print_row(*column_names)
    print("|" + "---|" * len(column_names))


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table. A float has three significant digits, or no decimals from 1,000."""
    print("| " + " | ".join(map(_format_cell, cells)) + " |", flush=True)


def _format_cell(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if abs(cell) >= 999.5 else f"{cell:.3g}"


def suppress_warnings() -> None:
    """Suppress the notices of fuzzytx and the warnings of the peers, which would interleave with the tables."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")


def run_benchmarks(*benchmarks: Callable[[], None]) -> None:
    """Run the `benchmarks` that the command line names, or all of them."""
    benchmark_by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    names = sys.argv[1:] or list(benchmark_by_name)
    if unknown_names := [name for name in names if name not in benchmark_by_name]:
        raise SystemExit(f"the benchmark must be one of {', '.join(benchmark_by_name)}; got {unknown_names[0]!r}.")
    suppress_warnings()
    for name in names:
        benchmark_by_name[name]()
