"""The commands for time series: `forecast` and `seasonal`."""

from copy import replace

from fuzzytx.options.command import Command
from fuzzytx.options.option import Option
from fuzzytx.options.shared import (
    BASIS,
    DEGREE,
    JOBS,
    LEVEL,
    NODES,
    SCHEDULER,
    SEED,
    declare_method,
    require_option,
    restrict_to_methods,
)

_SERIES_OPTIONS = (
    Option(
        "target",
        "column",
        "Columns",
        "A,B",
        "The column of values, or several. Not needed with {wide}, or to count rows.",
    ),
    Option(
        "time",
        "columns",
        "Columns",
        "COL",
        "The time column, or several such as year and month. Default: the only date column, else row order.",
    ),
    Option("by", "columns", "Columns", "K,L", "The key columns that identify a series."),
    Option(
        "step",
        "text",
        "Columns",
        "STEP",
        "Resample to this step, such as hour, day, week or 15min. Default: inferred from the times.",
    ),
    Option(
        "aggregate",
        "text",
        "Columns",
        "HOW",
        "Combine the rows of one step: sum, mean or count.",
        choices=("sum", "mean", "count"),
    ),
    Option("timezone", "text", "Columns", "NAME", "The time zone of the times and of days, such as Europe/Berlin."),
    Option("wide", "switch", "Columns", "", "The times are across the columns; {target} then only names the values."),
    Option("exclude", "texts", "Method", "FROM..TO", "A range of times to treat as missing: 2020-03-15..2020-06-30."),
)
_KNOWN, _FUTURE, _HOLIDAYS, _EVENTS = restrict_to_methods(
    ("auto",),
    Option(
        "known", "columns", "Columns", "A,B", "Columns whose future is known. Default: those filled in on future rows."
    ),
    Option(
        "future",
        "path",
        "Columns",
        "FILE",
        "A table of future rows with the known columns. Default: the rows with no target.",
    ),
    Option("holidays", "text", "Method", "PLACE", "The country or region of the public holidays, such as US or DE-BY."),
    Option("events", "path", "Method", "FILE", "A table of your own dates, with a name each."),
)
_HORIZON = Option("horizon", "integer", "Method", "H", "The number of steps to forecast.", minimum=1)
_PERIOD = Option(
    "period", "numbers", "Method", "P,Q", "The seasonal periods in steps; 1 for none. Default: detected.", minimum=1
)
_INTERVAL_OPTIONS = (
    LEVEL,
    Option("min", "number", "Method", "X", "No forecast or interval goes below this."),
    Option("max", "number", "Method", "X", "No forecast or interval goes above this."),
)
_NEEDS_KEYS = ("by", "wide")

FORECAST = Command(
    "forecast",
    "Forecast one series or many, with prediction intervals.",
    (
        replace(_HORIZON, is_required=True),
        declare_method(
            ("auto", "trend", "lags"),
            "auto (default); the papers' trend, a transform over time; or their lags, a grid on past values.",
        ),
        *_SERIES_OPTIONS,
        _KNOWN,
        _FUTURE,
        _HOLIDAYS,
        _EVENTS,
        replace(_PERIOD, methods=("auto", "trend")),
        *_INTERVAL_OPTIONS,
        Option(
            "fit",
            "text",
            "Method",
            "NAME",
            "How the components are extrapolated: linear (default), relations or neural.",
            choices=("linear", "relations", "neural"),
            methods=("trend",),
        ),
        Option(
            "lags",
            "integer",
            "Method",
            "K",
            "The number of past values. Default: 6.",
            minimum=1,
            maximum=12,
            methods=("lags",),
        ),
        *restrict_to_methods(("trend", "lags"), NODES, BASIS),
        replace(DEGREE, methods=("lags",)),
        Option(
            "backtest",
            "integer",
            "Validation",
            "N",
            "Forecast from this many past origins, a horizon apart, and compare with the actual values.",
            minimum=1,
        ),
        Option(
            "explain",
            "switch",
            "Output",
            "",
            "Add the baseline and each effect, which sum to the forecast.",
            methods=("auto",),
        ),
        Option(
            "totals",
            "switch",
            "Output",
            "",
            "Add reconciled totals for each leading part of {by} and for the whole.",
            requires=_NEEDS_KEYS,
        ),
        Option("cumulative", "switch", "Output", "", "Forecast the running total, with its own intervals."),
        Option(
            "zones",
            "path",
            "Output",
            "FILE",
            "GeoJSON areas that the {by} column names, for maps in the report and GeoJSON output.",
            requires=_NEEDS_KEYS,
        ),
        Option("zone_key", "text", "Output", "NAME", "The property that names an area. Default: as the {by} column."),
        replace(SCHEDULER, requires=_NEEDS_KEYS),
        SEED,
        JOBS,
    ),
)

SEASONAL = Command(
    "seasonal",
    "Split series into trend, season and remainder, and find anomalies.",
    (
        declare_method(
            ("auto", "tssf"),
            "auto (default), or the paper's tssf: a polynomial trend, and a transform for each season.",
        ),
        *_SERIES_OPTIONS,
        replace(_KNOWN, help="Columns whose effects are not anomalies, such as a promotion."),
        _HOLIDAYS,
        _EVENTS,
        _PERIOD,
        replace(_HORIZON, help="Also forecast this many steps, in the table `forecast`."),
        *require_option("horizon", _FUTURE, *_INTERVAL_OPTIONS),
        *restrict_to_methods(
            ("tssf",),
            Option(
                "season",
                "text",
                "Method",
                "UNIT",
                "Seasons by quarter, month, week, weekday or hour. Default: by position in the period.",
                choices=("quarter", "month", "week", "weekday", "hour"),
            ),
            Option(
                "threshold", "number", "Method", "X", "Refine until MADMEAN is below this. Default: 0.3.", minimum=0
            ),
            Option(
                "trend_degree",
                "integer",
                "Method",
                "N",
                "The degree of the trend. Default: by validation, up to 3.",
                minimum=0,
                maximum=10,
            ),
            replace(NODES, help="The number of nodes in each season. Default: found by {threshold}."),
            BASIS,
            DEGREE,
        ),
        Option(
            "anomaly_z",
            "number",
            "Validation",
            "Z",
            "An anomaly is beyond this many robust standard deviations. Default: 4.",
            default=4.0,
            minimum=1,
            maximum=1e6,
        ),
        Option(
            "check_last",
            "integer",
            "Validation",
            "N",
            "Check this many last steps, each against the steps before it. A missing one fails too.",
            minimum=1,
            methods=("auto",),
        ),
        Option(
            "direction",
            "text",
            "Validation",
            "up|down|both",
            "Which deviations from the expected value are anomalies: up, down or both (default).",
            default="both",
            choices=("up", "down", "both"),
        ),
        Option(
            "max_age",
            "text",
            "Validation",
            "AGE",
            "A series whose last value is older than this, such as 2h, is an anomaly.",
        ),
        Option("fail_on_anomaly", "switch", "Validation", "", "Fail if there is an anomaly."),
        JOBS,
    ),
)
