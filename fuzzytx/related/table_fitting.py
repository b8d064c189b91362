"""One related table in training: from its history to its description and the values of its aggregates."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fuzzytx.core.arrays import FloatArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import UsageError
from fuzzytx.io import names
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.messages import format_count, format_option, suggest_choice
from fuzzytx.preprocessing.column_selection import format_exclusion_reasons, has_code_name
from fuzzytx.related.accumulator import compute_aggregates
from fuzzytx.related.aggregates import RelatedTable
from fuzzytx.related.history import History, TimedSource
from fuzzytx.related.keys import KeyIndex
from fuzzytx.related.matching import check_key_matches
from fuzzytx.related.parsing import BlockParser
from fuzzytx.related.planning import Sample, build_plan, sample_history
from fuzzytx.related.references import TableRoles
from fuzzytx.related.screening import select_informative_aggregates
from fuzzytx.related.times import make_ambiguous_time_error
from fuzzytx.related.wording import assign_aggregate_names, get_source_column


class FittedTable(NamedTuple):
    """A table's description, its aggregates' values for the main rows, and the number of rows that they cover."""

    table: RelatedTable
    columns: dict[str, Any]
    row_count: int


def fit_related_table(
    name: str,
    timed_source: TimedSource,
    keys: KeyIndex,
    cutoffs: FloatArray,
    roles: TableRoles,
    reserved_names: Collection[str],
) -> FittedTable:
    """Choose and compute the aggregates of the table `name`. None is named as one of `reserved_names`."""
    source, key, time, time_reader = timed_source
    ignored_columns = {names.find_column(entry, source.metadata.column_names) for entry in roles.ignored}
    column_names = sorted(set(source.metadata.column_names) - {key, time and time.column} - ignored_columns)
    label_names = list(map(source.match_column, roles.categorical))
    history = History(timed_source, keys, cutoffs, column_names)
    parser, sample = _parse_history(history, column_names, label_names)
    _check_history(history)
    date_names = [column for column, spec in parser.specs.items() if spec.column_type == "date"]
    if date_names and not roles.time_columns:
        raise make_ambiguous_time_error(source, [*([time.column] if time else []), *date_names])
    plan = build_plan(history, parser, sample, roles)
    del sample
    parser.log_notices([column.name for column in plan.columns])
    if plan.left_out:
        log_warning(f"{source.label}: left out: {format_exclusion_reasons(plan.left_out)}.")
    metadata = (time_reader.parser.build_metadata() if time_reader else ParsingMetadata()) | parser.build_metadata()
    coverage = float(history.counts.has_history.mean())
    table = RelatedTable(name, key, time, plan.columns, tuple(plan.aggregates), metadata, coverage)
    table = assign_aggregate_names(table, reserved_names)

    selected_names = _resolve_entries(roles.inputs or [""], table, source.metadata.column_names)
    selected_names -= _resolve_entries(roles.ignored, table, source.metadata.column_names)
    table = table.select_aggregates(selected_names)
    columns = compute_aggregates(table, history, parser)
    required_names = {f"{name}.{entry}" for entry in [*roles.inputs, *roles.constrained]}
    row_order = np.argsort(history.snapshots.row_snapshots, kind="stable")
    columns = {entry: columns[entry] for entry in select_informative_aggregates(columns, row_order, required_names)}
    table = replace(table.select_aggregates(columns), median_recency=_compute_median_recency(table, columns))
    return FittedTable(table, columns, history.counts.past_count)


def _parse_history(
    history: History, column_names: Sequence[str], label_names: Collection[str]
) -> tuple[BlockParser, Sample]:
    """Infer the types of `column_names`, of which `label_names` are read verbatim, and sample the parsed rows."""
    parser = BlockParser(
        history.table.source, {name: "typed" if name in label_names else None for name in column_names}
    )
    sample = parser.run_passes(history.iter_raw_blocks(), lambda: sample_history(history, parser))
    # Among mostly numeric codes, one such as C536379 would be read as missing.
    code_names = [
        name
        for name, spec in parser.specs.items()
        if spec.column_type == "number" and parser.statistics[name].first_unparseable and has_code_name(name)
    ]
    return _parse_history(history, column_names, [*label_names, *code_names]) if code_names else (parser, sample)


def _check_history(history: History) -> None:
    """Raise if the keys do not match or no row precedes a cutoff, and report the rows that come too late."""
    check_key_matches(history)
    counts = history.counts
    source = history.table.source
    if not counts.keyed_count:
        raise source.make_error(f"has no row with a key in {history.table.key!r}.")
    if not counts.past_count:
        raise source.make_error(
            "no row precedes the cutoff of its entity.",
            f"check {format_option('as_of')} and {format_option('related_time')}.",
        )
    if counts.late_count:
        log_warning(
            f"{source.label}: {format_count(counts.late_count, 'row')} of {counts.matched_count:,} "
            "left out, as not before the cutoff."
        )


def _resolve_entries(entries: Sequence[str], table: RelatedTable, column_names: Sequence[str]) -> set[str]:
    """Return the names of the aggregates that `entries` refer to."""
    aggregate_names = [aggregate.name for aggregate in table.aggregates]
    resolved_names: set[str] = set()
    for entry in entries:
        full_name = f"{table.name}.{entry}"
        if not entry:
            resolved_names.update(aggregate_names)
        elif column := names.find_column(entry, column_names):
            resolved_names.update(item.name for item in table.aggregates if get_source_column(item, table) == column)
        elif aggregate_name := names.find_column(full_name, aggregate_names):
            resolved_names.add(aggregate_name)
        else:
            raise UsageError(
                f"{full_name!r} is neither a column nor an aggregate of the related table {table.name!r}.",
                suggest_choice(full_name, [*(f"{table.name}.{name}" for name in column_names), *aggregate_names]),
            )
    return resolved_names


def _compute_median_recency(table: RelatedTable, columns: Mapping[str, Any]) -> float:
    recencies = [
        columns[item.name] for item in table.aggregates if item.statistic == "recency" and item.name in columns
    ]
    return float(np.nanmedian(recencies[0])) if recencies else 0.0
