"""Training with related tables: their aggregates join the main table, and the command's own pipeline runs on that."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import sparse

from fuzzytx.core.arrays import IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import UsageError
from fuzzytx.io import frames, names
from fuzzytx.messages import format_list, format_option
from fuzzytx.model_selection.folds import DEFAULT_FOLD_COUNT
from fuzzytx.models.base import join_aggregates
from fuzzytx.options.option import to_list
from fuzzytx.options.related import LATEST, RelatedOptions
from fuzzytx.preprocessing.training_data import ColumnRoles, encode_groups, validate_table
from fuzzytx.related.aggregates import EventTime
from fuzzytx.related.history import TimedSource, resolve_table_cutoffs
from fuzzytx.related.keys import UNMATCHED, KeyIndex
from fuzzytx.related.matching import list_time_names, match_related_key, parse_key
from fuzzytx.related.model import RelatedModel
from fuzzytx.related.references import TableRoles, split_references
from fuzzytx.related.report import add_related_report, build_features_table
from fuzzytx.related.sources import RelatedSource, open_sources
from fuzzytx.related.table_fitting import FittedTable, fit_related_table
from fuzzytx.related.times import Cutoffs, find_time_column, format_time, resolve_cutoffs, scan_times
from fuzzytx.result.result import Result


def train_with_related(
    table: pd.DataFrame,
    roles: ColumnRoles,
    options: RelatedOptions,
    train: Callable[[pd.DataFrame, ColumnRoles], Result],
) -> Result:
    """Return `train` of `table` with the aggregates of the related tables, and with a model that computes them."""
    if not options.key:
        raise UsageError(
            f"{format_option('related')} requires {format_option('key')}, the column that joins the tables."
        )
    table = validate_table(table)
    rows = frames.insert_index_columns(table)
    main_columns = list(rows.columns)
    names.match_column(roles.target, main_columns)  # A misspelled target must fail before the tables are read.
    key, related_key_names = parse_key(options.key, main_columns)
    keys = KeyIndex(rows[key])
    cutoffs = resolve_cutoffs(options.as_of, rows)
    sources = open_sources(options.related)
    time_names = list_time_names(options.related_time, sources)
    timed_sources = {
        name: _open_timed_source(source, match_related_key(source, related_key_names, key), time_names, cutoffs)
        for name, source in sources.items()
    }
    _check_cutoff_option(timed_sources, options)
    table_cutoffs = resolve_table_cutoffs(timed_sources, cutoffs)

    inputs, ignored, categorical, increasing, decreasing = (
        split_references(option, main_columns, sources)
        for option in (roles.inputs, roles.ignore, roles.categorical, roles.increasing, roles.decreasing)
    )
    fitted_tables: list[FittedTable] = []
    columns: dict[str, Any] = {}
    for name, timed_source in timed_sources.items():
        table_roles = TableRoles(
            inputs=inputs.related.get(name, []),
            ignored=ignored.related.get(name, []),
            categorical=categorical.related.get(name, []),
            constrained=[*increasing.related.get(name, []), *decreasing.related.get(name, [])],
            time_columns=timed_source.source.find_columns(time_names),
            has_sparse_term=roles.learn_features,
        )
        reserved_names = [*main_columns, *columns]
        fitted = fit_related_table(name, timed_source, keys, table_cutoffs[name], table_roles, reserved_names)
        fitted_tables.append(fitted)
        columns |= fitted.columns

    join_columns = [key, *filter(None, [cutoffs.column])]
    # Naming the key or the cutoff in `inputs` makes it one.
    roles = dataclasses.replace(
        roles,
        inputs=[*inputs.main, *columns] if roles.inputs else None,
        ignore=[*ignored.main, *([] if roles.inputs else join_columns)],
        categorical=categorical.main,
        are_rows_independent=True,
    )
    added_columns = dict(columns)
    if (groups := _group_entities(rows, keys, roles)) is not None:
        (group_name,) = names.prefix_conflicting_names(["entity"], main_columns)
        added_columns[group_name] = groups
        group_columns = [] if roles.inputs else names.match_columns(roles.group, main_columns)
        roles = dataclasses.replace(roles, group=[group_name], ignore=[*to_list(roles.ignore), *group_columns])
    result = train(join_aggregates(table, added_columns), roles)

    summary = {
        "related_rows": {fitted.table.name: fitted.row_count for fitted in fitted_tables},
        "key": key,
        **_summarize_cutoffs(cutoffs, timed_sources, table_cutoffs),
        "aggregates": len(columns),
        **({} if groups is None else {"grouped_by": [key]}),
    }
    result.summary |= summary
    if build_scores := result.scores:
        result.scores = lambda: build_scores().drop(columns=list(added_columns))
    if options.features:
        result.features = lambda: build_features_table(rows[join_columns], columns)
    if result.model is not None:
        result.model = model = RelatedModel.from_inner(
            result.model, [fitted.table for fitted in fitted_tables], keys, cutoffs, summary
        )
        add_related_report(result, model.tables)
    return result


def _open_timed_source(source: RelatedSource, key: str, time_names: Sequence[str], cutoffs: Cutoffs) -> TimedSource:
    if next(source.iter_blocks([key]), None) is None:
        raise source.make_error("has a header but no rows.")
    column = find_time_column(source, key, time_names)
    if column is None:
        return TimedSource(source, key)
    reader = scan_times(source, column, "date" if source.options.date_format else None)
    return TimedSource(source, key, EventTime(column, reader.is_date, reader.choose_timezone(cutoffs)), reader)


def _check_cutoff_option(timed_sources: Mapping[str, TimedSource], options: RelatedOptions) -> None:
    """Raise if times lack a cutoff, or a cutoff lacks times. Report the tables that a cutoff cannot restrict."""
    untimed_labels = [table.source.label for table in timed_sources.values() if table.time is None]
    for source, _, time, _ in timed_sources.values():
        if time and options.as_of is None:
            raise UsageError(
                f"{source.label} has times in {time.column!r}, so {format_option('as_of')} is required: "
                "rows from after the outcome would give it away.",
                f"give a column of the main table or a date; or {format_option('as_of', LATEST)} "
                "if every related row precedes the outcome.",
            )
    if options.as_of in (None, LATEST) or not untimed_labels:
        return
    hint = f"name the event time with {format_option('related_time', ...)}."
    if len(untimed_labels) == len(timed_sources):
        raise UsageError(f"{format_option('as_of')} cannot apply: no related table has a date column.", hint)
    log_warning(f"every row of {format_list(untimed_labels)} counts, for lack of a date column; or {hint}")


def _group_entities(rows: pd.DataFrame, keys: KeyIndex, roles: ColumnRoles) -> IntArray | None:
    """Return fold groups that keep each entity, and each of the user's groups, together; or None if none are needed."""
    has_key = keys.entity_codes != UNMATCHED
    # With fewer entities than folds, the key is a category such as a region, and new rows will have the same ones.
    if roles.time or not DEFAULT_FOLD_COUNT <= keys.entity_count < has_key.sum():
        return None
    entities = np.where(has_key, keys.entity_codes, keys.entity_count + np.cumsum(~has_key) - 1)
    if not roles.group:
        log_warning(
            f"rows with the same {keys.column_name!r} are held out together ({entities.max() + 1:,} groups), "
            "so the scores apply to new entities."
        )
        return entities
    groups = entities.max() + 1 + encode_groups(rows[names.match_columns(roles.group, list(rows.columns))])
    node_count = groups.max() + 1
    graph = sparse.coo_array((np.ones(len(groups)), (entities, groups)), (node_count, node_count))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1][entities])


def _summarize_cutoffs(
    cutoffs: Cutoffs, timed_sources: Mapping[str, TimedSource], table_cutoffs: Mapping[str, Any]
) -> dict[str, str]:
    """Return the summary entry `as_of`: the column, or the time that was given or that `latest` means."""
    for name, (_, _, time, _) in timed_sources.items():
        if time:
            return {"as_of": cutoffs.column or format_time(table_cutoffs[name][0], time.is_date)}
    return {}
