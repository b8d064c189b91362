"""`inspect`: how each column is parsed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.api.decorator import implement_command
from fuzzytx.io import frames
from fuzzytx.io.reader import TableReader
from fuzzytx.messages import format_count
from fuzzytx.options.model_commands import INSPECT
from fuzzytx.preprocessing.categories import list_categories
from fuzzytx.preprocessing.column_selection import find_exclusion_reason
from fuzzytx.preprocessing.encoding import get_column_type
from fuzzytx.preprocessing.training_data import parse_input_columns, validate_table
from fuzzytx.result.result import Result, TableLayout

_MAX_NORMALIZED_CATEGORIES = 10_000  # Merging spellings is a Python loop, so larger columns count raw values.


@implement_command(INSPECT)
def inspect(table: pd.DataFrame) -> Result:
    """Describe each column as the other commands will see it.

    Args:
        table: The rows, such as `read_table` returns.
    """
    table = frames.insert_index_columns(validate_table(table))
    return _build_report(parse_input_columns(table, list(table.columns)), {}, {})


def inspect_file(reader: TableReader) -> Result:
    """Describe each column of a file, with what the reader skipped or counted as missing, and why."""
    table = reader.read()
    notes = {name: _list_parsing_notes(reader, name, int(table[name].isna().sum())) for name in reader.parse_specs}
    metadata = reader.file_metadata
    return _build_report(table, notes, {"format": metadata.description, "skipped": metadata.notices})


def _list_parsing_notes(reader: TableReader, name: str, missing_count: int) -> list[str]:
    spec = reader.parse_specs[name]
    statistics = reader.parse_statistics[name]
    notes = [reader.column_notices[name]] if name in reader.column_notices else []
    unparseable_count = 0
    if statistics.first_unparseable and spec.column_type != "text":
        unparseable_count = statistics.non_missing_count - statistics.parsed_counts[spec.format]
    if empty_count := missing_count - unparseable_count - statistics.infinite_count:
        notes.append(f"{format_count(empty_count, 'cell')} empty or marked as missing")
    if spec.format == "," and statistics.has_fractions:
        notes.append("decimal commas")
    if "%" in spec.format:
        notes.append(f"dates as {spec.format}")
    if spec.column_type == "text" and statistics.has_leading_zeros and statistics.is_mostly_parsed_by("."):
        notes.append("kept as text for its leading zeros")
    return notes


def _build_report(table: pd.DataFrame, notes: Mapping[str, Sequence[str]], file_summary: Mapping[str, Any]) -> Result:
    columns = pd.DataFrame(
        [_describe_column(column, notes.get(str(name), [])) for name, column in table.items()],
        columns=["name", "kind", "missing", "distinct", "min", "mean", "max", "note"],
        dtype=object,
    )
    type_counts = ", ".join(
        f"{count:,} of {column_type}{'' if column_type == 'text' else 's'}"
        for column_type, count in columns["kind"].value_counts().items()
    )
    return Result(
        "inspect",
        f"{format_count(len(table), 'row')} and {format_count(table.shape[1], 'column')}: {type_counts}.",
        {"rows": len(table), "columns": table.shape[1], **file_summary},
        {"columns": columns.infer_objects()},
        layouts={"columns": TableLayout(row_limit="all", mixed_unit_columns=("min", "mean", "max"))},
        title="How the columns are read",
    )


def _describe_column(column: pd.Series[Any], notes: Sequence[str]) -> list[Any]:
    """Return a column's row of the table `columns`."""
    column_type = get_column_type(column)
    distinct_count = column.nunique()
    min_mean_max: list[Any] = [None] * 3
    if column_type == "text" and distinct_count < _MAX_NORMALIZED_CATEGORIES:
        distinct_count = len(list_categories(column))
    elif column_type != "text" and column.count():
        with np.errstate(over="ignore", invalid="ignore"):
            mean = column.mean().round("s") if column_type == "date" else column.mean()
        min_mean_max = [column.min(), mean, column.max()]
    if len(column) and (reason := find_exclusion_reason(column)):
        notes = [*notes, f"not an input by default: {reason}"]
    return [column.name, column_type, int(column.isna().sum()), distinct_count, *min_mean_max, "; ".join(notes)]
