"""`classify`: predict the class of each row."""

import pandas as pd

from fuzzytx.api.decorator import implement_command
from fuzzytx.api.related_tables import train_table_command
from fuzzytx.core.partition import Basis
from fuzzytx.io.atomic import StrPath
from fuzzytx.options.option import ColumnLevels, ColumnNames, NodeCounts
from fuzzytx.options.related import AsOf, RelatedTables
from fuzzytx.options.table_commands import CLASSIFY
from fuzzytx.preprocessing.categories import Label
from fuzzytx.result.result import Result


@implement_command(CLASSIFY)
def classify(
    table: pd.DataFrame,
    target: str,
    *,
    inputs: ColumnNames = None,
    ignore: ColumnNames = None,
    categorical: ColumnNames = None,
    ordinal: ColumnLevels = None,
    text: ColumnNames = None,
    positive: Label | None = None,
    weight: str | None = None,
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
    beta: float | None = None,
    folds: int | None = None,
    group: ColumnNames = None,
    time: ColumnNames = None,
    pca: int | None = None,
    max_terms: int | None = None,
    max_order: int | None = None,
    increasing: ColumnNames = None,
    decreasing: ColumnNames = None,
    min_score: float | None = None,
    min_auc: float | None = None,
    scores: StrPath | bool | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """Fit a classifier of `target`, and score it on rows that it never saw.

    An option that starts with a method's name is for that method only. With `scores=True`, no file is written, and
    `Result.scores()` returns the table; likewise `features`.

    Args:
        table: The rows, such as `read_table` returns.
    """
    return train_table_command("classify", table, "class", locals())
