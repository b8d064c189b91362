"""The commands that fit nothing: `inspect`, `predict` and `show`."""

from copy import replace

from fuzzytx.options import related
from fuzzytx.options.command import Command
from fuzzytx.options.option import Option
from fuzzytx.options.shared import JOBS, LEVEL
from fuzzytx.options.table_commands import MIN_AUC, MIN_SCORE

_CUTOFF = Option(
    "cutoff",
    "number",
    "Method",
    "P",
    "Of two classes, predict the positive one from this probability up. Default: the more probable class.",
    minimum=0,
    maximum=1,
)

INSPECT = Command("inspect", "Show how each column of a file is read, and what was skipped.", ())

PREDICT = Command(
    "predict",
    "Apply a saved model to every row of a table.",
    (
        *related.PREDICTION_OPTIONS,
        Option(
            "outcomes",
            "path",
            "Columns",
            "FILE",
            "Actual outcomes that arrived later: a table of {key} and the target.",
        ),
        Option("explain", "switch", "Output", "", "Add each column's contribution to each prediction. Not for rules."),
        Option(
            "reasons", "integer", "Output", "N", "Name this many of each row's strongest columns in words.", minimum=1
        ),
        replace(
            LEVEL,
            section="Output",
            maximum=99,
            help="Add prediction intervals at these levels, in percent. For tables of numbers.",
        ),
        _CUTOFF,
        Option("fail_on_drift", "switch", "Validation", "", "Fail if a column has drifted since training."),
        Option(
            "fail_on_degradation",
            "switch",
            "Validation",
            "",
            "Fail if a metric is significantly worse than in training.",
        ),
        replace(
            MIN_SCORE, help="Fail if the R² or accuracy on these rows is below this, or no better than the baseline."
        ),
        replace(MIN_AUC, help="Fail if the AUC of two classes on these rows is below this."),
        JOBS,
    ),
)

SHOW = Command("show", "List what a saved model is made of, in the table's own units, or print it as SQL.", ())

TO_SQL = Command(
    "to_sql",
    "Print a SELECT that predicts in a database.",
    (
        Option(
            "table",
            "text",
            "Output",
            "NAME",
            "The database table to read. A dot separates a schema, as in sales.orders. Default: data.",
            default="data",
        ),
        Option("keep", "texts", "Output", "COL", "A column to pass through, such as a key."),
        Option(
            "dialect",
            "text",
            "Output",
            "NAME",
            "The SQL dialect: duckdb, sqlite or postgres. Default: one query for the first two.",
            choices=("duckdb", "sqlite", "postgres"),
        ),
        related.PREDICTION_AS_OF,
        _CUTOFF,
    ),
)
