"""One related table in prediction: its columns matched to those of training, and the aggregates that a model uses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fuzzytx.core.arrays import FloatArray
from fuzzytx.related.accumulator import compute_aggregates
from fuzzytx.related.aggregates import RelatedTable
from fuzzytx.related.history import History, TimedSource
from fuzzytx.related.keys import KeyIndex
from fuzzytx.related.matching import check_key_matches, match_related_key
from fuzzytx.related.parsing import BlockParser
from fuzzytx.related.sources import RelatedSource
from fuzzytx.related.times import Cutoffs, scan_times


def open_trained_source(
    table: RelatedTable, source: RelatedSource, key_names: Sequence[str], time_names: Sequence[str], cutoffs: Cutoffs
) -> TimedSource:
    """Find the key and the event time of `table` in `source`. `key_names` and `time_names` are tried first."""
    column_names = source.metadata.column_names
    key = match_related_key(source, [*key_names, table.key], table.key)
    if table.time is None:
        return TimedSource(source, key)
    column = next(iter(source.find_columns(time_names)), None) or source.match_column(table.time.column)
    metadata = table.parsing_metadata.align_to_columns(column_names)
    reader = scan_times(source, column, "date" if table.time.is_date else "number", metadata)
    if reader.is_date != table.time.is_date:
        raise source.make_error(f"the time {column!r} held numbers in training; got dates.")
    timezone = table.time.timezone or reader.choose_timezone(cutoffs)
    return TimedSource(source, key, replace(table.time, column=column, timezone=timezone), reader)


def compute_table_aggregates(
    table: RelatedTable, timed_source: TimedSource, keys: KeyIndex, cutoffs: FloatArray
) -> dict[str, Any]:
    """Return the values of the aggregates of `table` for the main rows, by name."""
    source = timed_source.source
    source_names = {column.name: source.match_column(column.name) for column in table.columns}
    table = replace(
        table,
        time=timed_source.time,
        columns=tuple(replace(column, name=source_names[column.name]) for column in table.columns),
        aggregates=tuple(replace(entry, column=source_names.get(entry.column, "")) for entry in table.aggregates),
    )
    history = History(timed_source, keys, cutoffs, list(source_names.values()))
    metadata = table.parsing_metadata.align_to_columns(source.metadata.column_names)
    parser = BlockParser(source, table.column_types, metadata)
    aggregates = parser.run_passes(history.iter_raw_blocks(), lambda: compute_aggregates(table, history, parser))
    check_key_matches(history, table.coverage)
    parser.log_notices(list(source_names.values()))
    return aggregates
