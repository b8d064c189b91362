"""Everything that goes to stderr: notices, errors and, on a terminal, progress bars."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from fuzzytx import events
from fuzzytx.reporting.formatting import escape_control_characters

_PROGRESS_DELAY_SECONDS = 0.3  # A shorter task gets no bar, which would only flicker.


class StderrHandler(logging.Handler):
    """Prints each distinct notice once, and collects them in `notices` for the reports."""

    def __init__(self, quiet: bool) -> None:
        super().__init__()
        self.notices: list[str] = []
        self._quiet = quiet
        self._progress: Progress | None = None
        events.logger.addHandler(self)
        # Without a root handler, the logging module would print other libraries' warnings.
        logging.getLogger().addHandler(logging.NullHandler())
        if not quiet and sys.stderr is not None and sys.stderr.isatty():
            events.set_progress_display(self._show_progress)

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if text not in self.notices:
            self.notices.append(text)
            self.print_note(text)

    def print_note(self, text: str) -> None:
        """Print `note: text`, unless the run is quiet."""
        if not self._quiet:
            self.print_message("note", text)

    def print_message(self, label: str, text: str) -> None:
        """Print `label: text`, even if the run is quiet."""
        if sys.stderr is not None:
            with contextlib.suppress(OSError):
                print(f"{label}: {escape_control_characters(text)}", file=sys.stderr, flush=True)

    def close(self) -> None:
        """Clear any progress bar from the screen, and detach from the logger."""
        events.logger.removeHandler(self)
        if self._progress is not None:
            self._progress.stop()
        super().close()

    @contextlib.contextmanager
    def _show_progress(self, label: str, total: float | None, unit: str) -> Iterator[events.ProgressCallback]:
        show_time = time.monotonic() + _PROGRESS_DELAY_SECONDS
        completed = 0.0
        task_id: TaskID | None = None

        def advance_task(amount: float) -> None:
            nonlocal completed, task_id
            completed += amount
            if task_id is None and ((total is None and not amount) or time.monotonic() > show_time):
                description = escape_control_characters(label)
                task_id = self._get_progress().add_task(description, total=total, completed=int(completed), count="")
                self._get_progress().start()
            if task_id is not None:
                count = f"{completed:,.0f} {unit}" if unit else ""
                self._get_progress().update(task_id, completed=completed, count=count)

        try:
            # A task that reports no increments must be shown at once.
            if total is None and not unit:
                advance_task(0)
            yield advance_task
        finally:
            if task_id is not None:
                progress = self._get_progress()
                progress.remove_task(task_id)
                if not progress.tasks:
                    progress.stop()
                    self._progress = None

    def _get_progress(self) -> Progress:
        if self._progress is None:
            self._progress = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(20),
                TextColumn("{task.fields[count]}"),
                TimeRemainingColumn(),
                console=Console(file=sys.stderr),
                transient=True,
                redirect_stdout=False,
            )
        return self._progress
