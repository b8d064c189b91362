"""Notices and progress events. The library emits them, and the command line decides how to display them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

type ProgressCallback = Callable[[float], None]
type ProgressDisplay = Callable[[str, float | None, str], AbstractContextManager[ProgressCallback]]

logger = logging.getLogger("fuzzytx")
_is_suppressed = ContextVar("is_suppressed", default=False)


def log_warning(message: str) -> None:
    """Log a notice: a decision that was made for the user, or a doubt about their data."""
    if not _is_suppressed.get():
        logger.warning("%s", message)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Drop the notices of the enclosed work, such as a refit that would repeat those of the first fit."""
    token = _is_suppressed.set(True)
    try:
        yield
    finally:
        _is_suppressed.reset(token)


@contextmanager
def _discard_progress(_label: str, _total: float | None, _unit: str) -> Iterator[ProgressCallback]:
    yield lambda _amount: None


_progress_display: ProgressDisplay = _discard_progress


def set_progress_display(display: ProgressDisplay) -> None:
    """Send all later progress to `display`, which is called with the arguments of `track_progress`."""
    global _progress_display
    _progress_display = display


def track_progress(label: str, total: float | None = None, unit: str = "") -> AbstractContextManager[ProgressCallback]:
    """Return a context for a long task. It yields a callback to call with each increment of work done.

    Args:
        label: The description of the task.
        total: The sum that the increments will reach, if known.
        unit: The word displayed after their sum.
    """
    return _progress_display(label, total, unit)
