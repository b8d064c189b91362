"""Entries of the column options, such as `ignore`, that refer to a related table: `orders` or `orders.amount`."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fuzzytx.io import names
from fuzzytx.options.option import ColumnNames, to_list


class References(NamedTuple):
    """An option's entries for the main table, and for each related one what follows its name; "" for the whole."""

    main: list[str]
    related: dict[str, list[str]]


class TableRoles(NamedTuple):
    """What the column options say of one related table. An entry is a column, an aggregate, or "" for the whole table.

    Attributes:
        inputs: The entries to use. Empty means all.
        ignored: The entries to exclude.
        categorical: The numeric columns that are codes.
        constrained: The aggregates that have a monotonic constraint.
        time_columns: The table's columns that `related_time` names.
        has_sparse_term: Whether the method can learn from the counts of all of a label's levels.
    """

    inputs: Sequence[str]
    ignored: Sequence[str]
    categorical: Sequence[str]
    constrained: Sequence[str]
    time_columns: Sequence[str]
    has_sparse_term: bool


def split_references(option: ColumnNames, main_columns: Sequence[str], table_names: Collection[str]) -> References:
    """Separate the entries of `option`, which may be comma-separated lists. A main column wins over a reference."""
    references = References([], {})
    for entry in map(str, to_list(option)):
        main_parts = []
        for part in entry.split(","):
            table_name = max((name for name in table_names if f"{part}.".startswith(f"{name}.")), key=len, default=None)
            if table_name is None or names.find_column(part, main_columns):
                main_parts.append(part)
            else:
                references.related.setdefault(table_name, []).append(part[len(table_name) + 1 :])
        if main_parts:
            references.main.append(",".join(main_parts))
    return references
