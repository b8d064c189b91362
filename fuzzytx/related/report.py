"""The tables about related tables: importance by table and column, the aggregates' definitions, and their values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.models.base import join_aggregates
from fuzzytx.related.aggregates import RelatedTable
from fuzzytx.related.wording import AggregateFormatter, get_source_column
from fuzzytx.result.layouts import RELATED_LAYOUTS
from fuzzytx.result.result import Result

_ROW_COUNT_LABEL = "(number of rows)"


def build_related_tables(tables: Sequence[RelatedTable], columns_table: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    """Return the table `aggregates` and, if `columns_table` gives importances, before it the table `related`."""
    aggregates = pd.DataFrame(
        [
            (
                entry.name,
                AggregateFormatter(table).format_definition(entry),
                table.name,
                get_source_column(entry, table) or _ROW_COUNT_LABEL,
            )
            for table in tables
            for entry in table.aggregates
        ],
        columns=["aggregate", "definition", "table", "column"],
    )
    if columns_table is None or columns_table.empty or aggregates.empty:
        return {"aggregates": aggregates}
    importances = aggregates["aggregate"].map(columns_table.set_index("column")["importance"]).fillna(0.0)
    aggregates = aggregates.assign(importance=importances).sort_values("importance", ascending=False, kind="stable")
    related = (
        aggregates.groupby(["table", "column"], sort=False)
        .agg(importance=("importance", "sum"), aggregates=("aggregate", "size"), strongest=("definition", "first"))
        .sort_values("importance", ascending=False, kind="stable")
    )
    return {"related": related.reset_index(), "aggregates": aggregates.reset_index(drop=True)}


def add_related_report(result: Result, tables: Sequence[RelatedTable]) -> None:
    """Add the tables of `build_related_tables` to `result`, and each related table's share to its headline."""
    related_tables = build_related_tables(tables, result.tables.get("columns"))
    entries = list(result.tables.items())
    position = next((k + 1 for k, (name, _) in enumerate(entries) if name == "columns"), len(entries))
    result.tables = dict([*entries[:position], *related_tables.items(), *entries[position:]])
    result.layouts = result.layouts | RELATED_LAYOUTS
    if result.ok and "related" in related_tables:
        shares = related_tables["related"].groupby("table")["importance"].sum().sort_values(ascending=False)
        texts = [f"`{name}` {share:.0%}" for name, share in shares.items()]
        result.headline += f" Importance by related table: {', '.join(texts)}."


def build_features_table(join_columns: pd.DataFrame, aggregates: Mapping[str, Any]) -> pd.DataFrame:
    """Return the main table's key and cutoff with the `aggregates` that are one number a row."""
    numbers = {name: values for name, values in aggregates.items() if isinstance(values, np.ndarray)}
    return join_aggregates(join_columns, numbers)
