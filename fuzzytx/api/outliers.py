"""`outliers`: cells that disagree with the rest of their row."""

import pandas as pd

from fuzzytx.api.decorator import implement_command
from fuzzytx.cell_errors.pipeline import find_discordant_cells
from fuzzytx.cell_errors.report import build_outlier_report
from fuzzytx.io.names import match_column
from fuzzytx.options.analysis_commands import OUTLIERS
from fuzzytx.options.command import build_from_options
from fuzzytx.options.option import ColumnNames
from fuzzytx.preprocessing.training_data import ColumnRoles, validate_table
from fuzzytx.result.result import Result


@implement_command(OUTLIERS)
def outliers(
    table: pd.DataFrame,
    target: str | None = None,
    *,
    inputs: ColumnNames = None,
    ignore: ColumnNames = None,
    categorical: ColumnNames = None,
    top: int | None = None,
    fail_on_anomaly: bool = False,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """Find the numbers, dates and labels that disagree with the rest of their row, with their expected values.

    Args:
        table: The rows, such as `read_table` returns. The result names them by their index labels.
    """
    table = validate_table(table)
    target = None if target is None else match_column(target, list(table.columns))
    roles = build_from_options(ColumnRoles, locals() | {"target": target or "", "detect_entities": False})
    result = build_outlier_report(find_discordant_cells(table, roles, top, seed), target)
    result.ok = not (fail_on_anomaly and result.summary["found"])
    return result
