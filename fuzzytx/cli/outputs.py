"""Writing a result: first the files, all of them or none, and then stdout."""

import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

lazy from rich.console import Console

from fuzzytx.events import log_warning
from fuzzytx.io import atomic, writer
from fuzzytx.reporting import json_report
from fuzzytx.reporting.files import infer_report_format, write_report_to_stream
from fuzzytx.result.result import Result
from fuzzytx.serialization.archive import write_model
lazy from fuzzytx.reporting.terminal import print_result

type _FileWriter = Callable[[IO[bytes]], object]


def discard_stdout() -> None:
    """Redirect stdout to the null device after its reader has closed the pipe, so that no later flush fails."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


class Outputs:
    """The outputs that the flags request. The constructor validates them, so that a bad path costs no fit.

    Args:
        values: The command's arguments and flags by name.
        input_paths: The paths that no output may overwrite.
    """

    def __init__(self, values: Mapping[str, Any], input_paths: Sequence[str]) -> None:
        self.table_path: str | None = values["output"]
        self.report_paths: list[str] = values["report"] or []
        self.model_path: str | None = values.get("model") or values.get("update")
        self.components_path: str | None = values.get("components")
        self.scores_path: str | None = values.get("scores")
        self.features_path: str | None = values.get("features")
        self.is_geojson = bool(values.get("zones") and self.table_path and self.table_path.lower().endswith(".geojson"))
        is_terminal = sys.stdout is not None and sys.stdout.isatty()
        default_format = "table" if is_terminal else None if self.table_path else "csv"
        self.stdout_format: str | None = values["format"] or default_format
        self.is_report_on_terminal = self.stdout_format == "table" and is_terminal
        extra_table_paths = [self.components_path, self.scores_path, self.features_path]
        optional_paths = [self.table_path, *self.report_paths, self.model_path, *extra_table_paths]
        paths = [path for path in optional_paths if path is not None]
        atomic.validate_output_paths(paths, input_paths)
        for path in [None if self.is_geojson else self.table_path, *extra_table_paths]:
            if path is not None:
                writer.infer_output_format(path)
        for path in self.report_paths:
            infer_report_format(path)
        if not values["format"] and any(atomic.is_standard_output(path) for path in paths):
            self.stdout_format = None

    def write_result(self, result: Result | str, notices: Sequence[str]) -> None:
        """Write every output. A plain string, such as SQL, goes to stdout alone."""
        if isinstance(result, str):
            with _open_stdout() as stdout:
                stdout.write(result.encode())
            return
        if self.model_path and result.is_model_empty and Path(self.model_path).expanduser().is_file():
            log_warning(f"{self.model_path} is kept as it was, since the new model would be empty.")
            self.model_path = None
        # A pipe cannot be rolled back, so it is written only once every regular file is in place.
        stream_writers = []
        with contextlib.ExitStack() as open_files:
            for path, write_file in self._list_file_writers(result, notices):
                if atomic.is_stream(Path(path)):
                    stream_writers.append((path, write_file))
                else:
                    file = open_files.enter_context(atomic.open_atomic(path))
                    write_file(file)
                    file.flush()
        try:
            for path, write_file in stream_writers:
                with atomic.open_atomic(path) as file:
                    write_file(file)
            self._write_stdout(result, notices)
        except BrokenPipeError:
            discard_stdout()
            if result.must_finish_stream:
                result.finish_stream()

    def _list_file_writers(self, result: Result, notices: Sequence[str]) -> list[tuple[str, _FileWriter]]:
        writers: list[tuple[str, _FileWriter]] = []
        if self.table_path and self.is_geojson and (build_geojson := result.geojson):
            writers.append((self.table_path, lambda file: file.write(build_geojson().encode())))
        elif self.table_path:
            table_format = writer.infer_output_format(self.table_path)
            writers.append(
                (self.table_path, lambda file: writer.write_batches(result.iter_batches(), file, *table_format))
            )
        writers += [
            (path, functools.partial(write_report_to_stream, result, notices, infer_report_format(path)))
            for path in self.report_paths
        ]
        if self.model_path and result.model and result.ok:
            writers.append((self.model_path, functools.partial(write_model, result.model)))
        for path, build_table in [
            (self.components_path, result.components),
            (self.scores_path, result.scores),
            (self.features_path, result.features),
        ]:
            if path and build_table:
                writers.append((path, functools.partial(_write_table, build_table, path)))
        return writers

    def _write_stdout(self, result: Result, notices: Sequence[str]) -> None:
        if sys.stdout is None or self.stdout_format is None:
            return
        with _open_stdout() as stdout:
            if self.stdout_format == "csv":
                writer.write_batches(result.iter_batches(), stdout, "csv")
            elif self.stdout_format == "json":
                json_report.write_json_report(result, notices, stdout)
            else:
                stdout.write(_render_terminal_report(result).encode(sys.stdout.encoding, errors="replace"))


def _write_table(build_table: Callable[[], Any], path: str, file: IO[bytes]) -> None:
    writer.write_batches([build_table()], file, *writer.infer_output_format(path))


def _render_terminal_report(result: Result) -> str:
    console = Console(highlight=False, color_system=None if os.environ.get("NO_COLOR") else "auto")
    with console.capture() as capture:
        print_result(result.finish_stream(), console)
    return capture.get()


@contextlib.contextmanager
def _open_stdout() -> Iterator[IO[bytes]]:
    """Yield buffered standard output. A raw stream, as under PYTHONUNBUFFERED, may silently write only a part."""
    if isinstance(sys.stdout.buffer, io.RawIOBase):
        with open(sys.stdout.fileno(), "wb", closefd=False) as stream:
            yield stream
    else:
        yield sys.stdout.buffer
        sys.stdout.flush()
