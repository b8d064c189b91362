"""`dependency`: what drives a column of numbers."""

import pandas as pd

from fuzzytx.api.decorator import implement_command
from fuzzytx.api.related_tables import train_table_command
from fuzzytx.core.partition import Basis
from fuzzytx.io.atomic import StrPath
from fuzzytx.options.command import build_from_options
from fuzzytx.options.option import ColumnLevels, ColumnNames, NodeCounts
from fuzzytx.options.related import AsOf, RelatedTables
from fuzzytx.options.table_commands import DEPENDENCY
from fuzzytx.preprocessing.training_data import ColumnRoles
from fuzzytx.result.result import Result
from fuzzytx.tabular.column_ranking import rank_columns


@implement_command(DEPENDENCY)
def dependency(
    table: pd.DataFrame,
    target: str | None = None,
    *,
    inputs: ColumnNames = None,
    ignore: ColumnNames = None,
    categorical: ColumnNames = None,
    ordinal: ColumnLevels = None,
    text: ColumnNames = None,
    weight: str | None = None,
    exposure: str | None = None,
    loss: str | None = None,
    related: RelatedTables = None,
    key: ColumnNames = None,
    as_of: AsOf = None,
    related_time: ColumnNames = None,
    features: StrPath | bool | None = None,
    method: str = "auto",
    nodes: NodeCounts = None,
    basis: Basis | None = None,
    degree: int | None = None,
    alpha: float | None = None,
    folds: int | None = None,
    group: ColumnNames = None,
    time: ColumnNames = None,
    pca: int | None = None,
    max_terms: int | None = None,
    max_order: int | None = None,
    increasing: ColumnNames = None,
    decreasing: ColumnNames = None,
    min_score: float | None = None,
    scores: StrPath | bool | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """Find how well, and through which columns, the rest of a table explains `target`.

    An option that starts with a method's name is for that method only. With `scores=True`, no file is written, and
    `Result.scores()` returns the table; likewise `features`.

    Args:
        table: The rows, such as `read_table` returns.
    """
    keywords = locals()
    if target is None:
        return rank_columns(table, build_from_options(ColumnRoles, keywords | {"target": ""}), max_order, seed)
    return train_table_command("dependency", table, "number", keywords)
