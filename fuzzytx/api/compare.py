"""`compare`: why a mean, rate or sum differs between two periods or groups."""

import pandas as pd

from fuzzytx.api.decorator import implement_command
from fuzzytx.comparison.comparison_data import prepare_comparison_data
from fuzzytx.comparison.pipeline import decompose_gap
from fuzzytx.comparison.report import build_comparison_report
from fuzzytx.options.analysis_commands import COMPARE
from fuzzytx.options.command import build_from_options
from fuzzytx.options.option import ColumnLevels, ColumnNames
from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.training_data import ColumnRoles
from fuzzytx.result.result import Result


@implement_command(COMPARE)
def compare(
    table: pd.DataFrame,
    target: str,
    by: str,
    baseline: object = None,
    current: object = None,
    *,
    aggregate: str = "mean",
    positive: Label | None = None,
    inputs: ColumnNames = None,
    ignore: ColumnNames = None,
    categorical: ColumnNames = None,
    ordinal: ColumnLevels = None,
    group: ColumnNames = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """Split the gap in `target` between two groups of rows into changes of mix, of rate and of volume.

    Args:
        table: The rows, such as `read_table` returns.
    """
    data = prepare_comparison_data(table, build_from_options(ColumnRoles, locals()), by, baseline, current)
    return build_comparison_report(data, decompose_gap(data, is_sum=aggregate == "sum", seed=seed), aggregate)
