"""An ordered map over a Dask cluster. Dask does the scheduling, the retries and the transport.

This module bounds the number of pending tasks, checks the workers' versions, forwards their notices, and converts
cluster failures to `FuzzytxError`.
"""

import itertools
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

lazy from distributed import Client, KilledWorker

from fuzzytx import events
from fuzzytx._version import __version__
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.messages import (
    OptionFormatter,
    format_install_hint,
    format_option,
    get_option_formatter,
    set_option_formatter,
)
lazy from fuzzytx.core import parallel

# Short, so that a wrong address fails promptly; a shorter one would reject a slow network.
_CONNECT_TIMEOUT_SECONDS = 3
# The timeout for a cluster with no workers: it must cover a restart, and delays the error if there is none.
_WORKER_TIMEOUT_SECONDS = 15
# How often a wait for a task checks for workers; each check is a request to the scheduler.
_POLL_INTERVAL_SECONDS = 1
# More pending tasks keep the workers busy, and hold more arguments and results in memory.
_PENDING_TASKS_PER_THREAD = 4

# The notices of the task that this thread of a worker is running, or None outside a task.
_task_notices = ContextVar[list[str] | None]("task_notices", default=None)


class WorkerPool:
    """A connection to a Dask scheduler that has at least one worker.

    Attributes:
        thread_count: The total number of worker threads at the time of connection.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        self.thread_count: int = sum(client.nthreads().values())

    def stream[Item, Output](self, function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
        """Yield `function(item)` for each item in order, with a bounded number of tasks pending."""
        futures = (self._submit_task(function, item) for item in items)
        pending = deque(itertools.islice(futures, _PENDING_TASKS_PER_THREAD * self.thread_count))
        while pending:
            output, notices = self._wait_for_result(pending.popleft())
            for notice in notices:
                events.log_warning(notice)
            pending.extend(itertools.islice(futures, 1))
            yield output

    def run_on_all_workers(self, function: Callable[[], object]) -> None:
        """Call `function` on each reachable worker, and ignore failures."""
        with suppress(OSError, CancelledError):
            self._client.run(function, on_error="ignore")

    def _submit_task[Item, Output](self, function: Callable[[Item], Output], item: Item) -> Any:
        """Submit `function(item)` with this process's option formatter, and return its future."""
        option_formatter = get_option_formatter()

        # A closure hides `item` from Dask, which would otherwise traverse it in search of nested tasks.
        def run_fuzzytx_task() -> tuple[Output, list[str]]:
            return _run_task(function, item, option_formatter)

        with self._translate_connection_errors():
            return self._client.submit(run_fuzzytx_task, pure=False)

    def _wait_for_result(self, future: Any) -> Any:
        """Return the result of `future`. It is polled, because Dask blocks indefinitely once no worker is left."""
        start_time = time.monotonic()
        workers_last_seen = start_time
        elapsed_seconds = 0.0
        with self._translate_connection_errors():
            while True:
                # A finished task can still be lost with its worker, before its result is fetched.
                try:
                    timeout = _WORKER_TIMEOUT_SECONDS + elapsed_seconds if future.done() else _POLL_INTERVAL_SECONDS
                    return future.result(timeout=timeout)
                except KilledWorker as error:
                    raise FuzzytxError(
                        "Dask workers repeatedly terminated while running the same task.",
                        "check their logs for out-of-memory errors.",
                    ) from error
                except TimeoutError:
                    if future.status == "error":
                        raise
                elapsed_seconds = time.monotonic() - start_time
                if self._client.nthreads():
                    workers_last_seen = time.monotonic()
                elif time.monotonic() > workers_last_seen + _WORKER_TIMEOUT_SECONDS:
                    raise FuzzytxError(
                        f"the last worker disconnected, and none reconnected within {_WORKER_TIMEOUT_SECONDS} seconds.",
                        "check the workers' logs, and restart them.",
                    )

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        """Raise `FuzzytxError` for a lost connection, and let a task's own exception propagate."""
        try:
            yield
        except FuzzytxError:
            raise
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, CancelledError | ConnectionError):
                raise
            raise FuzzytxError(
                "the connection to the Dask scheduler was lost.", "check the scheduler's log, and restart it."
            ) from error


def _run_task[Item, Output](
    function: Callable[[Item], Output], item: Item, formatter: OptionFormatter
) -> tuple[Output, list[str]]:
    """Return `function(item)` and its notices, computed in a worker, on one thread.

    With the client's option `formatter`, the task's messages spell options as the caller does. This function must stay
    at module level, where it is pickled by reference: a closure is pickled with its globals, and an unresolved lazy
    import cannot be pickled.
    """
    set_option_formatter(formatter)
    events.logger.addFilter(_capture_notice)  # Adding the same filter again has no effect.
    notices: list[str] = []
    with _task_notices.set(notices), parallel.limit_threads(1):
        return function(item), notices


def _capture_notice(record: logging.LogRecord) -> bool:
    """Divert `record` to the current task's notices, if there is a task, and return whether to log it here instead."""
    notices = _task_notices.get()
    if notices is not None:
        notices.append(record.getMessage())
    return notices is None


def map_tasks[Item, Output](
    workers: WorkerPool | None, function: Callable[[Item], Output], items: Iterable[Item]
) -> Iterator[Output]:
    """Yield `function(item)` for each item in order, computed on `workers` or, if that is None, in this thread."""
    return workers.stream(function, items) if workers else map(function, items)


@contextmanager
def connect_to_cluster(address: str | None) -> Iterator[WorkerPool | None]:
    """Yield the workers of the Dask scheduler at `address`, or None if `address` is None."""
    if address is None:
        yield None
        return
    try:
        client_class = Client  # The first use resolves the lazy import.
    except ImportError:
        raise FuzzytxError(
            f"{format_option('scheduler')} requires Dask, which is not installed.", format_install_hint("dask")
        ) from None
    try:
        client = client_class(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise FuzzytxError(
            f"cannot connect to a Dask scheduler at {address} ({error}).", "start one with `dask scheduler`."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise FuzzytxError(
                f"the scheduler at {address} has no workers after {_WORKER_TIMEOUT_SECONDS} seconds.",
                f"start workers with `dask worker {address}`.",
            ) from error
        _check_worker_versions(client)
        yield WorkerPool(client)


def _check_worker_versions(client: Any) -> None:
    """Raise `FuzzytxError` if a worker's version of Python or of fuzzytx differs from the client's.

    The check sends no code to the workers, because bytecode from another Python version would crash them.
    """
    client_python = ".".join(map(str, sys.version_info[:2]))
    for address, versions in client.get_versions(packages=["fuzzytx"])["workers"].items():
        worker_python = ".".join(versions["host"]["python"].split(".")[:2])
        worker_version = versions["packages"].get("fuzzytx")
        if worker_python != client_python:
            raise FuzzytxError(
                f"the worker at {address} runs Python {worker_python}, but the client runs {client_python}.",
                f"start every worker on Python {client_python}.",
            )
        if worker_version != __version__:
            installed = f"fuzzytx {worker_version}" if worker_version else "no fuzzytx"
            raise FuzzytxError(
                f"the worker at {address} has {installed} installed, but the client has {__version__}.",
                f"install fuzzytx {__version__} on every worker.",
            )
