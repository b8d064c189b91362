"""The commands that examine a table and save no model."""

from copy import replace

from fuzzytx.options.command import Command
from fuzzytx.options.option import Option
from fuzzytx.options.shared import JOBS, SEED
from fuzzytx.options.table_commands import CATEGORICAL, GROUP, IGNORE, INPUTS, ORDINAL, POSITIVE, TARGET

COMPARE = Command(
    "compare",
    "Explain why a mean, rate or sum differs between two periods or groups.",
    (
        replace(TARGET, help="The column to compare: numbers, or classes for a rate.", is_required=True),
        Option("by", "column", "Columns", "COL", "The column that defines the two groups.", is_required=True),
        Option(
            "baseline",
            "text",
            "Columns",
            "A",
            "The group to compare with: a value of {by}, a period such as 2024-03, or FROM..TO. "
            "Default: the first of two values, or the rows outside {current}.",
        ),
        Option(
            "current",
            "text",
            "Columns",
            "B",
            "The group to explain, written in the same way. Default: the rows outside {baseline}.",
        ),
        Option(
            "aggregate",
            "text",
            "Columns",
            "HOW",
            "What to compare: mean (default) or sum.",
            default="mean",
            choices=("mean", "sum"),
        ),
        replace(
            POSITIVE, help="The class whose rate is compared. Default: yes, true or 1; otherwise the rarer of two."
        ),
        INPUTS,
        IGNORE,
        CATEGORICAL,
        ORDINAL,
        replace(GROUP, help="Count rows that share these columns' values, such as a customer, as one observation."),
        SEED,
        JOBS,
    ),
)

OUTLIERS = Command(
    "outliers",
    "Find the cells that disagree with the rest of their row.",
    (
        replace(TARGET, help="Report only this column's cells. Default: those of every usable column."),
        INPUTS,
        IGNORE,
        CATEGORICAL,
        Option(
            "top",
            "integer",
            "Method",
            "N",
            "List this many of the worst cells, significant or not. Default: all that are significant.",
            minimum=1,
        ),
        Option("fail_on_anomaly", "switch", "Validation", "", "Fail if a cell is significant."),
        SEED,
        JOBS,
    ),
)
