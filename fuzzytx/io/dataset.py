"""Datasets of many files: expansion of paths, globs and directories, and Hive-style `key=value` partition columns."""

import glob
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from fuzzytx.events import log_warning
from fuzzytx.exceptions import FileError, UsageError
from fuzzytx.io import frames, names
from fuzzytx.io.atomic import StrPath
from fuzzytx.io.formats.parquet import ParquetFormat
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing.arrow_types import normalize_array, to_arrow_array
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.io.reader import ScanResult, TableReader
from fuzzytx.io.source import reject_lakehouse_table
from fuzzytx.messages import format_list

_DATA_FILE_REGEX = re.compile(
    r"(?i)^[^.]*$|(?:^part.*\.json|\.(?:parquet|parq|pq|csv|tsv|jsonl|ndjson))(?:\.(?:gz|zst))?$"
)
# Spark and others keep markers, checksums and uncommitted output under such names. `_key=value` is a partition.
# `lost+found`, at the root of a volume, is readable only by the superuser.
_HIDDEN_NAME_REGEX = re.compile(r"\.|_(?!.*=)|lost\+found$")
_WILDCARD_REGEX = re.compile(r"[*?\[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Splits of a Parquet file. More balance the load between workers better, and each one reopens the file.
_TARGET_SPLIT_COUNT = 48
# The lower bound amortizes the cost of a task, and the upper bound limits the duration of the last one.
_MIN_SPLIT_ROWS = 500_000
_MAX_SPLIT_ROWS = 8_000_000
# The prefix that identifies a file after rows are appended. Models store the hashes, so these values must not change.
_PREFIX_LINE_COUNT = 8
_PREFIX_LINE_BYTES = 4096
_FINGERPRINT_LENGTH = 24
# Paths listed in a notice, which should fit on one line.
_MAX_REPORTED_PATHS = 3


class HivePartitionValue(NamedTuple):
    """The value that a `key=value` directory name assigns to a column.

    Attributes:
        text: The URL-decoded value, or None for Hive's null partition.
        value: The Arrow scalar, in the type inferred from that key's values in all the directories.
    """

    text: str | None
    value: Any = None

    def to_array(self, row_count: int, column_type: ColumnType | None) -> Any:
        """Return a constant Arrow column: of `text` if `column_type` is textual, and otherwise of `value`."""
        scalar = pa.scalar(self.text, pa.string()) if column_type in ("text", "typed") else self.value
        return pa.repeat(scalar, row_count)


@dataclass
class DatasetFile:
    """One file of a dataset, or a range of its row groups.

    The file is reopened for each pass, so that thousands of files need few descriptors and a worker can open it.

    Attributes:
        path: The path, or `-` for standard input.
        options: The user's read options.
        partition_values: The columns that the names of the parent directories define.
        scan_result: The result of an earlier scan, if any.
        row_groups: The Parquet row groups to read, or None for all.
        is_empty: Whether a scan found no rows.
    """

    path: str
    options: ReadOptions
    partition_values: dict[str, HivePartitionValue] = field(default_factory=dict)
    scan_result: ScanResult | None = None
    row_groups: range | None = None
    is_empty: bool = False
    _spooled_reader: TableReader | None = None

    def open_reader(self) -> TableReader:
        """Return a new reader. A pipe can be opened only once, so its reader is cached."""
        reader = self._spooled_reader or TableReader(self.path, self.options)
        if not os.path.isfile(self.path):  # noqa: PTH113
            self._spooled_reader = reader
        if isinstance(reader.format, ParquetFormat):
            reader.format.row_groups = self.row_groups
        return reader

    @property
    def name(self) -> str:
        """The name used in messages."""
        return "standard input" if self.path == "-" else self.path

    def make_path_absolute(self) -> None:
        """Make `path` absolute, so that a worker with another working directory can open it."""
        self.path = str(Path(self.path).absolute())

    @property
    def row_count(self) -> int:
        """The number of rows of the whole file, from its scan or else from its Parquet footer."""
        if self.scan_result:
            return self.scan_result.row_count
        reader = self.open_reader()
        if isinstance(reader.format, ParquetFormat):
            return int(reader.format.footer.num_rows)
        raise ValueError(f"row_count requires a scan_result or a Parquet file; got the unscanned {self.name}.")

    def get_column_names(self) -> list[str]:
        """Return the names of the stored columns, followed by those of the partition columns."""
        return list(dict.fromkeys([*self.open_reader().column_names, *self.partition_values]))

    def select_columns(
        self,
        columns: Sequence[str],
        column_types: Mapping[str, ColumnType],
        training_metadata: ParsingMetadata | None = None,
    ) -> tuple[TableReader, Callable[[Any], Any]]:
        """Open a reader of `columns`. The arguments are as in `TableReader.select_columns`.

        Returns:
            The reader, and a function that projects each of its Arrow tables to the names and order of `columns`,
            adding the partition columns.
        """
        reader = self.open_reader()
        stored_names = {
            name: reader.match_column(name)
            for name in columns
            if names.find_column(name, reader.column_names) or name not in self.partition_values
        }
        stored_types = {
            stored_names[name]: column_type for name, column_type in column_types.items() if name in stored_names
        }
        reader.select_columns(list(stored_names.values()), stored_types, training_metadata)

        def project_table(table: Any) -> Any:
            return pa.table(
                {
                    name: table[stored_names[name]]
                    if name in stored_names
                    else self.partition_values[name].to_array(len(table), column_types.get(name))
                    for name in columns
                }
            )

        return reader, project_table

    def split_by_row_groups(self) -> list[DatasetFile]:
        """Split a Parquet file into ranges of row groups for parallel reading. Other files are not split."""
        reader = self.open_reader()
        if not isinstance(reader.format, ParquetFormat) or reader.source.path is None:
            return [self]
        group_count = reader.format.footer.num_row_groups
        row_count = max(1, reader.format.footer.num_rows)
        rows_per_split = min(max(row_count // _TARGET_SPLIT_COUNT, _MIN_SPLIT_ROWS), _MAX_SPLIT_ROWS)
        groups_per_split = max(1, group_count * rows_per_split // row_count)
        return [
            DatasetFile(
                self.path,
                self.options,
                self.partition_values,
                self.scan_result,
                row_groups=range(start, min(group_count, start + groups_per_split)),
            )
            for start in range(0, group_count, groups_per_split)
        ]

    def compute_fingerprints(self) -> tuple[str, str]:
        """Return a hash of (path, size, modification time) and a hash of (path, first lines).

        Both are empty for anything but a regular file.
        """
        if self._spooled_reader:
            return "", ""
        path = Path(self.path).resolve()
        if not path.is_file():
            return "", ""
        with _translate_os_errors(), path.open("rb") as file:
            prefix = b"".join(file.readline(_PREFIX_LINE_BYTES) for _ in range(_PREFIX_LINE_COUNT))
            status = os.fstat(file.fileno())
        state = f"{status.st_size} {status.st_mtime_ns}".encode()
        encoded_path = os.fsencode(path)
        return (
            hashlib.sha256(encoded_path + state).hexdigest()[:_FINGERPRINT_LENGTH],
            hashlib.sha256(encoded_path + prefix).hexdigest()[:_FINGERPRINT_LENGTH],
        )


def list_dataset_files(paths: StrPath | Sequence[StrPath], options: ReadOptions) -> list[DatasetFile]:
    """Expand files, globs and directories into a list of distinct files, with their partition values."""
    if not isinstance(paths, str | os.PathLike | Sequence):
        raise UsageError(
            f"mfad takes a path or a sequence of paths; got a {type(paths).__name__}.",
            'for a table in memory, use dependency(method="grid").',
        )
    aliases_by_path: dict[object, list[str]] = {}
    with _translate_os_errors():
        for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
            for file_path in _expand_path(os.fspath(path)):
                resolved_path = file_path if file_path == "-" else Path(file_path).resolve()
                aliases_by_path.setdefault(resolved_path, []).append(file_path)
    file_paths = map(_select_alias, aliases_by_path.values())
    files = _drop_empty_files([DatasetFile(path, options, _parse_partition_path(path)) for path in file_paths])
    if len(files) > 1:
        for directory in {Path(file.path).absolute().parent for file in files}:
            reject_lakehouse_table(directory)
    for key in {key for file in files for key in file.partition_values}:
        _infer_partition_values(key, [file for file in files if key in file.partition_values], options)
    return files


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    """Convert an OSError to a FileError that names its path."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{Path(error.filename or '')}: cannot be read: {str(error.strerror).lower()}.") from error


def _select_alias(aliases: Sequence[str]) -> str:
    """Return, of several paths of one file, the first with the most partition keys and the fewest symbolic links."""

    def compute_rank(alias: str) -> tuple[int, int]:
        path = Path(alias)
        return -len(_parse_partition_path(alias)), sum(prefix.is_symlink() for prefix in (path, *path.parents))

    return min(aliases, key=compute_rank) if len(aliases) > 1 else aliases[0]


def _parse_partition_path(file_path: str) -> dict[str, HivePartitionValue]:
    """Return the untyped value of each `key=value` directory in `file_path`."""
    segments = [part.partition("=") for part in Path(file_path).parent.parts if "=" in part]
    return {
        unquote(key): HivePartitionValue(None if value == _HIVE_NULL else unquote(value)) for key, _, value in segments
    }


def _infer_partition_values(key: str, files: Sequence[DatasetFile], options: ReadOptions) -> None:
    """Set the typed value of the partition column `key` in each of `files`."""
    texts = pd.DataFrame({key: pd.array([file.partition_values[key].text for file in files], frames.TEXT_DTYPE)})
    parsed = frames.parse_columns(texts, date_format=options.date_format, quiet=True)[key]
    # A partition value must never become missing: if one is not a number or a date, all remain text.
    values = to_arrow_array(parsed if parsed.count() == texts[key].count() else texts[key])
    for file, value in zip(files, normalize_array(values), strict=True):
        file.partition_values[key] = file.partition_values[key]._replace(value=value)


def _drop_empty_files(files: list[DatasetFile]) -> list[DatasetFile]:
    """Drop zero-byte files, which Spark writes for empty partitions, unless all the files are empty."""
    empty_paths = {file.path for file in files if Path(file.path).is_file() and not Path(file.path).stat().st_size}
    if not 0 < len(empty_paths) < len(files):
        return files
    log_warning(f"skipped as empty: {format_list(sorted(empty_paths), _MAX_REPORTED_PATHS)}.")
    return [file for file in files if file.path not in empty_paths]


def _is_in_hidden_directory(match: str, pattern: str) -> bool:
    """Return whether a wildcard matched a directory such as Spark's `_temporary`, which can hold duplicate rows."""
    directories = Path(match).parts if Path(match).is_dir() else Path(match).parent.parts
    return any(_HIDDEN_NAME_REGEX.match(name) and name not in Path(pattern).parts for name in directories)


def _check_glob_directories(pattern: str) -> None:
    """Raise OSError if a directory that `pattern` must search is inaccessible, since `glob` would ignore it."""
    for parent_pattern in filter(_WILDCARD_REGEX.search, map(str, Path(pattern).parents)):
        for match in glob.glob(parent_pattern, recursive=True):  # noqa: PTH207
            path = Path(match)
            is_directory = path.is_dir() or (_is_data_name(path.name) and not path.exists())
            if is_directory and not _is_in_hidden_directory(match, pattern):
                # The trailing "." requires search permission, and the listing read permission.
                os.scandir(f"{path}/.").close()


def _is_data_name(name: str) -> bool:
    """Return whether `name` can be that of a data file or of a partition directory."""
    return bool(_DATA_FILE_REGEX.search(name)) or "=" in name


def _expand_path(pattern: str) -> Iterator[str]:
    """Yield the files that a path or glob matches, in sorted order. Directories are searched recursively."""
    pattern = os.path.expanduser(pattern)  # noqa: PTH111
    is_literal = pattern == "-" or Path(pattern).exists() or not _WILDCARD_REGEX.search(pattern)
    if not is_literal:
        _check_glob_directories(pattern)
    matches = [pattern] if is_literal else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    if hidden_matches := {match for match in matches if _is_in_hidden_directory(match, pattern)}:
        skipped = format_list(sorted(hidden_matches), _MAX_REPORTED_PATHS)
        log_warning(f"skipped, because the directory is hidden or temporary: {skipped}.")
        matches = [match for match in matches if match not in hidden_matches]
    if not matches:
        raise FileError(f"{pattern}: no file matches.")
    for match in matches:
        if not Path(match).is_dir():
            yield match
            continue
        data_paths = _list_data_files(match)
        if not data_paths and is_literal:
            raise FileError(f"{match}: the directory contains no Parquet, CSV or JSON Lines file.")
        yield from map(str, data_paths)


def _list_data_files(directory: str) -> list[Path]:
    """Return the non-hidden data files under `directory`, and log a notice about files with other extensions."""
    reject_lakehouse_table(Path(directory))
    visible_paths = sorted(_walk_visible_files(Path(directory)))
    skipped_paths = [path.relative_to(directory) for path in visible_paths if not _DATA_FILE_REGEX.search(path.name)]
    if skipped_paths:
        log_warning(
            f"{directory}: skipped {format_list(skipped_paths, _MAX_REPORTED_PATHS)}; "
            f"a glob such as '*{skipped_paths[0].suffix}' reads other names."
        )
    return [path for path in visible_paths if _DATA_FILE_REGEX.search(path.name)]


def _walk_visible_files(directory: Path) -> Iterator[Path]:
    """Yield the non-hidden files under `directory`, following symbolic links other than those to an ancestor.

    `pyarrow.dataset` is unsuitable: it omits a dangling link silently, repeats the files of a cycle, and fails on an
    unreadable hidden directory.

    Raises:
        OSError: A directory is unreadable, or a link to data is dangling.
    """
    for path in directory.iterdir():
        if _HIDDEN_NAME_REGEX.match(path.name) or not (_is_data_name(path.name) or path.exists()):
            continue
        mode = path.stat().st_mode
        if stat.S_ISREG(mode):
            yield path
        elif stat.S_ISDIR(mode) and not (path.is_symlink() and _is_link_to_ancestor(path)):
            yield from _walk_visible_files(path)


def _is_link_to_ancestor(link: Path) -> bool:
    """Return whether the target of `link` contains a directory on the way to `link`, which makes a cycle."""
    target = link.resolve()
    return any(parent.resolve().is_relative_to(target) for parent in link.absolute().parents)
