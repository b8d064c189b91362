"""Operations on in-memory tables: conversion from Arrow, parsing of text columns, and column names and indexes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fuzzytx.events import log_warning
from fuzzytx.io import names
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing import dates, numbers
from fuzzytx.io.parsing.arrow_types import is_string_type, to_arrow_array
from fuzzytx.io.parsing.durations import DURATION_FORMAT
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.notices import build_column_notices
from fuzzytx.io.parsing.parser import CellParser
from fuzzytx.io.parsing.statistics import ColumnParseSpec, ColumnType, ParseStatistics
from fuzzytx.io.parsing.type_inference import TypeInferrer
from fuzzytx.io.parsing.unit_inference import check_same_unit, describe_mixed_units

TEXT_DTYPE = pd.StringDtype("pyarrow", na_value=np.nan)
# From this width on, columns are copied into consolidated blocks, because a block per column makes pandas slow.
WIDE_FRAME_COLUMN_COUNT = 100
# A pass can change the specs and so require another. The limit ends the loop if they do not converge.
_MAX_PASS_COUNT = 3


def to_frame(table: Any, consume: bool = False) -> pd.DataFrame:
    """Convert an Arrow table to a DataFrame with writable columns.

    With `consume`, each column's memory is freed as it is copied, and `table` must not be used again.
    """
    dtypes = {pa.string(): TEXT_DTYPE, pa.large_string(): TEXT_DTYPE, pa.bool_(): pd.BooleanDtype()}
    # With split blocks, a single-chunk column would be a read-only view of the Arrow buffer.
    split_blocks = (
        consume and table.num_columns < WIDE_FRAME_COLUMN_COUNT and all(cells.num_chunks > 1 for cells in table.columns)
    )
    frame: pd.DataFrame = table.to_pandas(
        types_mapper=dtypes.get, ignore_metadata=True, split_blocks=split_blocks, self_destruct=consume
    )
    return frame


def resolve_column_type(chunk_type: Any, statistics: ParseStatistics, row_count: int) -> Any:
    """Return the Arrow type of a full column: int64 only if every row has an integer, and timestamps in their zone.

    Args:
        chunk_type: The Arrow type of one chunk of the column.
        statistics: The statistics of the full column.
        row_count: The length of the full column.
    """
    if pa.types.is_integer(chunk_type) or pa.types.is_floating(chunk_type):
        is_integer = (
            not statistics.has_fractions
            and statistics.finite_count == row_count
            and statistics.max_magnitude < numbers.EXACT_INTEGER_LIMIT
        )
        return pa.int64() if is_integer else pa.float64()
    if statistics.time_zone and pa.types.is_timestamp(chunk_type):
        return pa.timestamp("us", statistics.time_zone)
    return chunk_type


def cast_array(cells: Any, arrow_type: Any) -> Any:
    """Cast Arrow `cells` without safety checks. The caller guarantees that `arrow_type` can represent them."""
    return cells if cells.type == arrow_type else cells.cast(arrow_type, safe=False)


def build_typed_table(
    columns: Mapping[str, Any], parse_statistics: Mapping[str, ParseStatistics], row_count: int
) -> Any:
    """Return the parsed `columns` of one chunk as an Arrow table, cast to the types of `resolve_column_type`."""
    return pa.table(
        {
            name: cast_array(cells, resolve_column_type(cells.type, parse_statistics[name], row_count))
            for name, cells in columns.items()
        }
    )


def parse_columns(
    frame: pd.DataFrame,
    column_types: Mapping[str, ColumnType] | None = None,
    training_metadata: ParsingMetadata | None = None,
    date_format: str | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Parse the text columns of a DataFrame as the reader parses those of a file. Typed columns keep their values.

    Args:
        frame: A table with unique string column names. It is not modified.
        column_types: The required types of any columns. The others are inferred.
        training_metadata: The metadata of a model's training table.
        date_format: A `strptime` format to try first.
        quiet: Whether to log no notices, and to leave ambiguous numbers as text instead of raising.

    Returns:
        The parsed table, with its `ParsingMetadata` in `attrs`; or `frame` itself if no column needs parsing.
    """
    column_types = column_types or {}
    applied_metadata = ParsingMetadata.from_attrs(frame)
    metadata = (training_metadata or ParsingMetadata()).align_to_columns(list(frame.columns))
    for name in metadata.units.keys() & column_types.keys():
        check_same_unit(name, metadata.units[name], applied_metadata.units.get(name))
    metadata = metadata.exclude_applied(applied_metadata)
    selected_names = [
        str(name) for name, column in frame.items() if _should_parse(column, column_types.get(str(name)), metadata)
    ]
    if not selected_names:
        return frame
    raw_columns = {name: to_arrow_array(frame[name]) for name in selected_names}

    def find_date_time_pairs(date_name: str) -> tuple[Any, Any] | None:
        for name, cells in raw_columns.items():
            if name != date_name and is_string_type(cells.type) and dates.are_times_of_day(cells):
                return raw_columns[date_name], cells
        return None

    options = ReadOptions(date_format=date_format, na=metadata.na)
    parser = CellParser(options, ".", metadata)
    inferrer = TypeInferrer(
        options=options,
        forced_types=column_types,
        optional_columns=selected_names if quiet else [],
        training_metadata=metadata,
        find_date_time_pairs=find_date_time_pairs,
    )
    next_specs = inferrer.infer_initial_specs(
        {name: parser.parse_cells(cells, ColumnParseSpec("text"))[1] for name, cells in raw_columns.items()}
    )
    for _ in range(_MAX_PASS_COUNT):
        specs = next_specs
        parsed_columns = {}
        parse_statistics = {}
        for name, cells in raw_columns.items():
            parsed_columns[name], parse_statistics[name] = parser.parse_cells(cells, specs[name], lambda row: row + 1)
        next_specs = inferrer.infer_final_specs(parse_statistics)
        if next_specs == specs:
            break
    for name, notice in build_column_notices(inferrer, specs, parse_statistics, "row").items():
        if not quiet and (specs[name].column_type != "text" or describe_mixed_units(parse_statistics[name])):
            log_warning(f"column {name!r}: {notice}.")
    parsed_frame = to_frame(build_typed_table(parsed_columns, parse_statistics, len(frame))).set_axis(frame.index)
    merged_frame = pd.DataFrame(
        {name: (parsed_frame if name in parsed_columns else frame)[name] for name in frame.columns}, copy=False
    )
    duration_names = [name for name, cells in raw_columns.items() if pa.types.is_duration(cells.type)]
    typed_metadata = ParsingMetadata(time_encodings=dict.fromkeys(duration_names, DURATION_FORMAT))
    return (applied_metadata | inferrer.build_metadata(specs, parse_statistics) | typed_metadata).attach_to(
        merged_frame
    )


def _should_parse(column: pd.Series[Any], column_type: ColumnType | None, metadata: ParsingMetadata) -> bool:
    """Return whether a column is not yet plain numbers, times or categories, or `metadata` may affect its values."""
    dtype = column.dtype
    types = pd.api.types
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_map(dtype.pyarrow_dtype):
        return False  # Counts by level are an input of the sparse term.
    if metadata.na or column.name in metadata.percentage_maxima:
        return column_type is not None or not isinstance(dtype, pd.CategoricalDtype)
    if column_type == "typed":
        # Lists and other objects are identified by their string form.
        return types.is_object_dtype(dtype) and types.infer_dtype(column) == "mixed"
    if isinstance(dtype, pd.CategoricalDtype):
        return column_type in ("number", "date")
    if types.is_integer_dtype(dtype) and column_type is None:
        return bool(column.count()) and max(int(column.max()), -int(column.min())) >= numbers.EXACT_INTEGER_LIMIT
    if isinstance(dtype, pd.ArrowDtype):
        return not (types.is_integer_dtype(dtype) or types.is_float_dtype(dtype))
    return column_type == "date" if types.is_numeric_dtype(dtype) else not types.is_datetime64_any_dtype(dtype)


def mark_codes_as_categorical(frame: pd.DataFrame, full_frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame`, a column subset of `full_frame`, with columns of digit strings such as postcodes as categoricals.

    pandas would have parsed plain digits as numbers, so storing them as text was deliberate, unless every column of
    `full_frame` is text.
    """
    text_names = [name for name, column in frame.items() if pd.api.types.is_string_dtype(column.dtype)]
    if not text_names or all(map(pd.api.types.is_string_dtype, full_frame.dtypes)):
        return frame
    code_names = [name for name in text_names if numbers.are_digit_strings(to_arrow_array(frame[name]))]
    return frame.astype(dict.fromkeys(code_names, "category")) if code_names else frame


def to_ordered_categorical(column: pd.Series[Any], levels: Sequence[str]) -> pd.Series[Any]:
    """Return a `column` of trimmed text as an ordered Categorical, or unchanged if `levels` lack one of its values."""
    dtype = pd.CategoricalDtype(list(dict.fromkeys(level.strip() for level in levels)), ordered=True)
    return column.astype(dtype) if column.dropna().isin(dtype.categories).all() else column


def normalize_column_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with unique string column names. The levels of a MultiIndex are joined with spaces."""
    notices: list[str] = []
    flat_names = (
        " ".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns
    )
    column_names = names.deduplicate_names(flat_names, notices)
    for notice in notices:
        log_warning(notice)
    if column_names == list(frame.columns):
        return frame
    renamed = frame.copy(deep=False)
    renamed.columns = pd.Index(column_names)
    return renamed


def find_index_levels(frame: pd.DataFrame) -> dict[str, int]:
    """Return the position of each named or non-numeric index level, by name, unless a column has that name."""
    levels = {}
    for level, name in enumerate(frame.index.names):
        default_name = "index" if frame.index.nlevels == 1 else f"level_{level}"
        if name is not None or not pd.api.types.is_numeric_dtype(frame.index.get_level_values(level)):
            levels[default_name if name is None else str(name)] = level
    return {name: level for name, level in levels.items() if name not in frame.columns}


def insert_index_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with the levels of `find_index_levels` copied in as its first columns."""
    levels = find_index_levels(frame)
    if not levels:
        return frame
    frame = frame.copy(deep=False)
    for position, (name, level) in enumerate(levels.items()):
        frame.insert(position, name, frame.index.get_level_values(level).array)
    return frame


def append_columns(frame: pd.DataFrame, new_columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return the columns of `frame` followed by `new_columns`, whose names are prefixed where they conflict."""
    new_names = names.prefix_conflicting_names(list(new_columns), list(frame.columns))
    appended = dict(zip(new_names, new_columns.values(), strict=True))
    return pd.DataFrame({str(name): column.array for name, column in frame.items()} | appended, copy=False)
