"""Detection of the codes and the ordered scales among the columns of many files, as in a table in memory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx import limits
from fuzzytx.core.arrays import Array
from fuzzytx.events import suppress_warnings
from fuzzytx.exceptions import FileError
from fuzzytx.io import names
from fuzzytx.io.dataset import DatasetFile
from fuzzytx.io.reader import EmptyTableError
from fuzzytx.preprocessing import column_selection, scale_detection
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale
from fuzzytx.streaming.blocks import get_column_type


class _IntegerValues(NamedTuple):
    """The distinct values and the value count of a column of integers."""

    distinct_values: Array
    value_count: int


type _IntegerColumns = dict[str, _IntegerValues]

_NO_VALUES = _IntegerValues(np.empty(0), 0)


def find_code_columns(files: Sequence[DatasetFile], column_names: Sequence[str]) -> list[str]:
    """Return those of `column_names` for which `is_code_column` holds. Only those with a code's name are read."""
    columns = dict.fromkeys(filter(column_selection.has_code_name, column_names), _NO_VALUES)
    for file in files:
        if not columns:
            break
        columns = _merge_integer_columns(columns, _scan_integer_columns(file, list(columns)))
    return [
        name
        for name, (distinct_values, value_count) in columns.items()
        if column_selection.is_code_count(len(distinct_values), value_count)
    ]


def _scan_integer_columns(file: DatasetFile, column_names: Sequence[str]) -> _IntegerColumns:
    """Return the values of those of `column_names` that hold only integers in `file`."""
    with suppress_warnings():  # The scan of all columns logs the same notices.
        reader, arrange_columns = file.select_columns(column_names, {})
        try:
            return reader.scan(lambda chunk: _summarize_chunk(arrange_columns(chunk)), _merge_integer_columns)
        except EmptyTableError:
            return dict.fromkeys(column_names, _NO_VALUES)
        except FileError:
            # The scan of all columns reports the error, or resolves an ambiguous format from the other files.
            return {}


def _summarize_chunk(table: Any) -> _IntegerColumns:
    arrays = {name: table[name].drop_null() for name in table.column_names if get_column_type(table[name]) == "number"}
    columns = {name: _IntegerValues(array.unique().to_numpy(), len(array)) for name, array in arrays.items()}
    return {name: values for name, values in columns.items() if not (values.distinct_values % 1).any()}


def _merge_integer_columns(left: _IntegerColumns, right: _IntegerColumns) -> _IntegerColumns:
    """Return the columns that both have, unless they exceed the limit on categories."""
    merged = {
        name: _IntegerValues(
            pd.unique(np.append(left[name].distinct_values, right[name].distinct_values)),
            left[name].value_count + right[name].value_count,
        )
        for name in left
        if name in right
    }
    return {name: values for name, values in merged.items() if len(values.distinct_values) <= limits.CATEGORIES.maximum}


def find_scales(files: Sequence[DatasetFile], key_counts: Mapping[str, Counter[str]]) -> dict[str, OrdinalScale]:
    """Return the scale of each text column in `key_counts` that has one: the first file's order, or a common scale."""
    with suppress_warnings():
        ordered_levels = files[0].open_reader().file_metadata.ordered_levels
    scales = {}
    for name, counts in key_counts.items():
        levels = ordered_levels.get(names.find_column(name, list(ordered_levels)) or "", [])
        if counts and (scale := scale_detection.resolve_scale(counts, levels)):
            scales[name] = scale
    return scales
