"""The shared thread pool.

Work is split by its size only, and results are combined in submission order, so no result depends on `jobs`.
"""

import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from threadpoolctl import ThreadpoolController

from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option

# More pending tasks keep the threads busy when durations vary, but hold more inputs and results in memory.
_PENDING_TASKS_PER_THREAD = 2

_thread_limit: ContextVar[int | None] = ContextVar("jobs", default=None)


def get_thread_count() -> int:
    """Return the number of threads available here: 1 inside a pool worker, else `jobs`, else the CPU count."""
    return _thread_limit.get() or os.process_cpu_count() or 1


@contextmanager
def limit_threads(jobs: int | None) -> Iterator[None]:
    """Run the enclosed block on `jobs` threads, with single-threaded BLAS. None keeps the enclosing limit."""
    if jobs is not None and jobs < 1:
        raise UsageError(f"{format_option('jobs')} must be at least 1; got {jobs}.")
    token = _thread_limit.set(jobs or _thread_limit.get())
    try:
        with _get_threadpool_controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _thread_limit.reset(token)


def iter_in_threads[Item, Output](function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
    """Yield `function(item)` for each item in order, with a bounded number of tasks pending in the pool."""
    thread_count = get_thread_count()
    items = iter(items)
    first_items = list(itertools.islice(items, 2))
    if thread_count == 1 or len(first_items) < 2:
        yield from map(function, itertools.chain(first_items, items))
        return
    pending: deque[Future[Output]] = deque()
    try:
        for item in itertools.chain(first_items, items):
            pending.append(_get_executor(thread_count).submit(function, item))
            if len(pending) > _PENDING_TASKS_PER_THREAD * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_in_threads[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item], use_threads: bool = True
) -> list[Output]:
    """Return `function(item)` for each item, in order.

    With `use_threads` false, everything runs on this thread. That suits work made of many short NumPy calls, for which
    threads would only contend for the GIL.
    """
    return list(iter_in_threads(function, items) if use_threads else map(function, items))


def submit_task[Output](task: Callable[[], Output]) -> Callable[[], Output]:
    """Start `task`, and return a function that waits for its result. With one thread, `task` runs immediately."""
    if get_thread_count() > 1:
        return _get_executor(get_thread_count()).submit(task).result
    output = task()
    return lambda: output


def split_into_slices(row_count: int, max_rows: int) -> list[slice]:
    """Split `row_count` rows into one or more consecutive slices of nearly equal length, at most `max_rows`."""
    slice_count = max(1, -(-row_count // max_rows))
    return [slice(row_count * k // slice_count, row_count * (k + 1) // slice_count) for k in range(slice_count)]


@functools.cache
def _get_executor(thread_count: int) -> ThreadPoolExecutor:
    # A worker's limit is 1, so that nested work runs inline and cannot deadlock the pool.
    return ThreadPoolExecutor(thread_count, "fuzzytx", initializer=_thread_limit.set, initargs=(1,))


@functools.cache
def _get_threadpool_controller() -> Any:
    return ThreadpoolController()


if hasattr(os, "register_at_fork"):
    # A forked child inherits the executor but not its threads.
    os.register_at_fork(after_in_child=_get_executor.cache_clear)
