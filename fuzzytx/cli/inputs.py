"""Reading a command's input file: only the columns that its options need, each as the type that its role needs."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from fuzzytx.exceptions import FileError, FuzzytxError, RowError, UsageError
from fuzzytx.io import names
from fuzzytx.io.dataset import list_dataset_files
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing.arrow_types import normalize_array
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.io.reader import TableReader
from fuzzytx.options.command import Command, build_from_options
from fuzzytx.options.option import parse_column_levels
lazy from fuzzytx.related.matching import parse_key
lazy from fuzzytx.related.references import split_references
lazy from fuzzytx.related.sources import RelatedSource, open_sources

_KEY_SCREENING_ROWS = 100  # A column of measurements nearly always has a fraction among this many rows.


def _list_possible_keys(reader: TableReader, column_names: Sequence[str]) -> list[str]:
    """Return the `column_names` whose first cells hold no fractional number, which spares reading measurements."""
    possible_keys = []
    for chunk in itertools.islice(reader.format.iter_chunks(column_names), 1):
        for name, cells in chunk.parse(column_names, {}).columns.items():
            numbers = pd.to_numeric(normalize_array(cells[:_KEY_SCREENING_ROWS]).to_pandas(), errors="coerce")
            if not (numbers % 1).any():
                possible_keys.append(name)
    return possible_keys


class Inputs:
    """The input files of one run of `command`. `values` holds its arguments and flags by name."""

    def __init__(self, command: Command, values: Mapping[str, Any]) -> None:
        self._command = command
        self._values = values
        self.read_options = build_from_options(
            ReadOptions, {name: value for name, value in values.items() if value is not None}
        )
        self._reader: TableReader | None = None
        self._can_locate_rows = False

    @property
    def source_name(self) -> str | None:
        """The name of the table in messages, once it is open."""
        return None if self._reader is None else self._reader.source.name

    def list_paths(self) -> list[str]:
        """Return every path that the run reads, apart from a model that it updates in place."""
        values = self._values
        return [
            *(
                values[name]
                for name in ("file", "model_file", "zones", "future", "events", "outcomes", "config")
                if values.get(name)
            ),
            *(file.path for file in list_dataset_files(values.get("files", []), ReadOptions())),
            *(path for source in self.related_sources.values() for path in source.paths),
        ]

    @functools.cached_property
    def related_sources(self) -> dict[str, RelatedSource]:
        """The related tables by name. The read options apply to them, but for those that locate the main table."""
        paths = self._values.get("related")
        options = dataclasses.replace(self.read_options, no_header=False, header_row=None, sheet=None)
        return open_sources(paths, options) if paths else {}

    def open_reader(self, can_locate_rows: bool = False) -> TableReader:
        """Open the table. `can_locate_rows` says that a `RowError`'s index is that of a row of the whole file."""
        self._reader = TableReader(self._values["file"], self.read_options)
        self._can_locate_rows = can_locate_rows
        return self._reader

    def read_training_table(self, target_type: ColumnType | None = None) -> pd.DataFrame:
        """Read the table of a table command. Group keys stay as typed, and the target is read as `target_type`."""
        reader = self.open_reader(can_locate_rows=True)
        columns = self._match_column_options(reader)
        ignored = columns.pop("ignore")
        inputs = columns.pop("inputs")
        text_names = [
            name
            for option_name in ("categorical", "text", "ordinal")
            for name in columns.pop(option_name, ())
            if name not in ignored
        ]
        column_types: dict[str, ColumnType] = {name: "typed" for name in columns.get("group", ()) if name not in inputs}
        column_types |= dict.fromkeys(text_names, "text")
        if target_type:
            column_types |= dict.fromkeys(columns["target"], target_type)
        if self.read_options.date_format and columns.get("time"):
            column_types[columns["time"][0]] = "date"
        required = [*(name for role_columns in columns.values() for name in role_columns), *text_names]
        candidates = inputs if self._values["inputs"] else reader.column_names
        required += [name for name in candidates if name not in ignored]
        if self._values.get("related") and self._values["key"]:
            join_types = self._find_join_columns(reader)
            required += join_types
            column_types = {name: kind for name, kind in join_types.items() if kind} | column_types
        if self._values.get("scores"):
            # The other columns, such as keys, go into the scores file as they were typed.
            column_types |= dict.fromkeys((name for name in reader.column_names if name not in required), "typed")
            required = list(reader.column_names)
        table = None
        unused = sorted(set(reader.column_names).difference(required))
        if unused and not columns.get("group") and not columns.get("time"):
            # An unused column may identify an entity, but one that cannot be read must not stop the run.
            with contextlib.suppress(FuzzytxError):
                key_types: dict[str, ColumnType] = dict.fromkeys(_list_possible_keys(reader, unused), "typed")
                table = reader.select_columns([*required, *key_types], column_types | key_types).read()
        if table is None:
            table = reader.select_columns(required, column_types).read()
        # The function must be able to match the names of the ignored columns that were not read.
        return table.assign(**dict.fromkeys((name for name in ignored if name not in table), False))

    def _find_join_columns(self, reader: TableReader) -> dict[str, ColumnType | None]:
        """Return the key of the related tables and any column of cutoffs, each with the type to read it as."""
        join_types: dict[str, ColumnType | None] = {parse_key(self._values["key"], reader.column_names)[0]: "typed"}
        if self._values["as_of"] and (name := names.find_column(self._values["as_of"], reader.column_names)):
            join_types[name] = "date" if self.read_options.date_format else None
        return join_types

    def _match_column_options(self, reader: TableReader) -> dict[str, list[str]]:
        """Return the file's columns that each option of a column type names."""
        columns = {}
        for option in self._command.options:
            value = self._values[option.name]
            if option.value_type == "columns":
                if self.related_sources:
                    value = split_references(value, reader.column_names, self.related_sources).main
                columns[option.name] = reader.match_columns(value)
            elif option.value_type == "column":
                columns[option.name] = [] if value is None else [reader.match_column(value)]
            elif option.value_type == "levels":
                columns[option.name] = [reader.match_column(name) for name in parse_column_levels(value)]
        return columns

    def read_order_lines(self) -> pd.DataFrame:
        """Read the basket and item columns, as they were typed."""
        reader = self.open_reader(can_locate_rows=True)
        required = [*reader.match_columns(self._values["basket"]), reader.match_column(self._values["item"])]
        return reader.select_columns(required, dict.fromkeys(required, "typed")).read()

    def read_series_table(self) -> pd.DataFrame:
        """Read the target, keys and time of some series; and the other columns, if they may be needed too."""
        values = self._values
        reader = self.open_reader(can_locate_rows=not values["wide"])
        keys = reader.match_columns(values["by"])
        time_columns = reader.match_columns(values["time"])
        if time_columns:
            targets = reader.match_columns(values["target"])
        else:
            # A target that names no column may be that of a wide table, which the function will report.
            requested = [] if values["target"] is None else [values["target"], *values["target"].split(",")]
            targets = [match for name in requested if (match := names.find_column(name, reader.column_names))]
        column_types: dict[str, ColumnType] = dict.fromkeys(keys, "typed")
        if self.read_options.date_format and time_columns:
            column_types[time_columns[0]] = "date"
        required = [*targets, *keys, *time_columns, *reader.match_columns(values["known"])]
        if time_columns and not values["future"]:
            table = reader.select_columns(required, column_types).read()
            # Only rows with no target can hold the future of another column.
            if values["known"] or len(required) == len(reader.column_names) or table[targets].notna().all(axis=None):
                return table
        other_columns = [name for name in reader.column_names if name not in required]
        if time_columns:
            # Another date column is then of no use, and must not stop the run if its format is ambiguous.
            column_types |= dict.fromkeys(filter(reader.has_date_strings, other_columns), "text")
        optional_columns = () if values["wide"] else other_columns
        return reader.select_columns(
            [*required, *other_columns], column_types, optional_columns=optional_columns
        ).read()

    def list_line_numbers(self) -> list[int]:
        """Return the file's line number of each row of the table that was read."""
        assert self._reader is not None
        return self._reader.list_line_numbers()

    def format_error(self, error: FuzzytxError) -> str:
        """Return the message of `error` with the file's name and, for an error in one row, its line number."""
        if self._reader is None or isinstance(error, FileError | UsageError):
            return error.message
        if isinstance(error, RowError) and self._can_locate_rows:
            line_number = self._reader.get_line_number(error.row_index)
            return f"{self.source_name}: {self._reader.file_metadata.position_unit} {line_number:,}: {error.problem}"
        return f"{self.source_name}: {error.message}"
