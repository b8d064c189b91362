"""The time range of a file, from the time columns that a model does not use.

A time column holds dates, or integers under a time-like name. Files with disjoint ranges cannot share a row, even if
the model's own columns have equal values in both.
"""

import re
from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io import names
from fuzzytx.io.dataset import DatasetFile
from fuzzytx.io.parsing import dates
from fuzzytx.io.parsing.arrow_types import normalize_array
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.timeseries.time_columns import is_time_like_name

TimeSpans = dict[str, tuple[float, float]]
"""The minimum and the maximum of each time column, by its case-folded name. Dates are in seconds."""

# Such a column records processing time, not event time, so it differs between two exports of the same rows.
_PROCESSING_TIME_PATTERN = re.compile(r"(?i)export|extract|load|etl|ingest|updated|modified|refresh|generated|run[\W_]")
# Values inspected per column: enough to recognize a format, and cheap on a wide file.
_PROBE_SIZE = 20


def find_time_spans(model_columns: Collection[str], parsing_metadata: ParsingMetadata, file: DatasetFile) -> TimeSpans:
    """Return the span of each time column or partition key of `file` that is not in `model_columns`.

    The result is empty if the time columns cannot be parsed, as with an ambiguous date format.
    """
    reader = file.open_reader()
    excluded_names = {names.find_column(name, reader.column_names) for name in model_columns}
    candidate_names = [
        name for name in reader.column_names if name not in excluded_names and not _PROCESSING_TIME_PATTERN.search(name)
    ]
    partition_table = pa.table(
        {name: [key.value] for name, key in file.partition_values.items() if key.text and name not in model_columns}
    )
    spans = {
        name: span
        for name, span in _compute_spans(partition_table).items()
        if not _PROCESSING_TIME_PATTERN.search(name)
    }
    if not candidate_names:
        return spans
    first_chunk = next(reader.format.iter_chunks(candidate_names)).parse(candidate_names, {}).columns
    time_names = [
        name
        for name, array in first_chunk.items()
        if _is_time_column(name, normalize_array(array.drop_null()[:_PROBE_SIZE]))
    ]
    if time_names:
        try:
            time_reader = reader.select_columns(time_names, training_metadata=parsing_metadata)
            spans |= time_reader.scan(_compute_spans, _merge_spans, quiet=True)
        except FuzzytxError:
            return {}
    return spans


def _is_time_column(name: str, values: Any) -> bool:
    """Return whether unparsed `values` are dates, or non-negative integers under a time-like `name`."""
    if pa.types.is_timestamp(values.type) or dates.contains_date_strings(values):
        return True
    return is_time_like_name(name) and all(str(value).isdecimal() for value in values.to_pylist())


def _compute_spans(table: Any) -> TimeSpans:
    """Return the spans of the time columns of a parsed Arrow table."""
    spans = {}
    for name, array in zip(table.column_names, table.columns, strict=True):
        is_timestamp = pa.types.is_timestamp(array.type)
        has_values = array.null_count < len(array)
        if has_values and (is_timestamp or (pa.types.is_integer(array.type) and is_time_like_name(name))):
            values = array.cast(pa.timestamp("s", array.type.tz), safe=False) if is_timestamp else array
            low, high = pc.min_max(values.cast(pa.int64())).as_py().values()
            spans[name.casefold()] = float(low), float(high)
    return spans


def _merge_spans(left: TimeSpans, right: TimeSpans) -> TimeSpans:
    """Return, for each column, the smallest span that covers both."""
    endpoints = {name: (*left.get(name, ()), *right.get(name, ())) for name in left | right}
    return {name: (min(values), max(values)) for name, values in endpoints.items()}
