"""The table layouts that several commands share. Each dictionary is keyed by table name."""

import dataclasses

from fuzzytx.result.result import TableLayout

DRIVER_LAYOUTS = {
    "columns": TableLayout(
        row_limit="few",
        is_primary=True,
        bar_column="importance",
        percent_columns=("importance",),
        title="What matters",
        note="Each column's share in the model, and which way the prediction mostly goes as the column rises.",
    ),
    "drivers": TableLayout(
        row_limit="few",
        bar_column="importance",
        percent_columns=("importance",),
        display_names={"importance": "variance_share"},
        title="Single effects and interactions",
        note="a + b is what two columns do together, beyond their separate effects, or all that they do through a "
        "derived feature. Effects too weak to confirm on held-out rows are not listed. These shares are of the "
        "variance, in which large effects weigh more.",
    ),
    "tokens": TableLayout(
        row_limit="few",
        title="Strongest tokens",
        note="The effect is the change in the target, or in the probability of the class, where a text contains the "
        "token. Tokens too weak or too rare to confirm are in the model, but are not listed.",
    ),
    "derived": TableLayout(
        row_limit="few",
        bar_column="importance",
        percent_columns=("importance",),
        display_names={"importance": "variance_share"},
        title="Derived features",
        note="Formulas that improve the model. Their contributions go to the columns that they are computed from. "
        "A difference of dates is in days.",
    ),
    "classes": TableLayout(
        percent_columns=("precision", "recall"),
        title="Each class",
        note="Precision is how often a prediction of the class is right; recall is how many of its rows are found.",
    ),
    "lift": TableLayout(
        bar_column="lift",
        percent_columns=("rate", "captured"),
        title="Lift",
        note="Held-out rows in deciles, the most probable first: the rate of the positive class in each, that as a "
        "multiple of the overall rate, and the share of the class that is captured so far.",
    ),
    "calibration": TableLayout(
        percent_columns=("predicted", "actual"),
        note="Held-out rows in groups by their probability of the positive class, and how often it came true.",
    ),
    "confusion": TableLayout(title="Held-out rows by actual and predicted class"),
    "folds": TableLayout(
        is_in_papers_section=True,
        display_names={"cv1": "cv1 (% wrong in training)", "cv2": "cv2 (% wrong held out)"},
        title="Percent wrong in each fold",
    ),
    "steps": TableLayout(is_in_papers_section=True, title="The paper's search"),
}
DRIFT_LAYOUT = TableLayout(
    row_limit="few",
    text_column="change",
    title="Changes since training",
    note="The shift is how far a column's change moves a prediction, as a share of how far predictions usually vary.",
)
PERFORMANCE_LAYOUT = TableLayout(
    mixed_unit_columns=("training", "current"),
    title="Performance against training",
    note="A metric has degraded if it is worse by more than chance explains. A positive bias is predicting too much. "
    "Calibration is the slope of the outcomes on the predictions, ideally 1. Coverage is set against its level.",
)
_RULE_TABLE_LAYOUT = TableLayout(
    is_primary=True,
    text_column="rule",
    high_priority_columns=("rows", "mean", "holdout_mean", "overall"),
    low_priority_columns=("inputs", "label"),
    hidden_columns=("confidence", "support"),
    note=(
        "Mean is that of the rows that a rule is about, and holdout_mean that of such "
        "rows that did not help to find it."
    ),
)
RULE_LAYOUTS = {"rules": _RULE_TABLE_LAYOUT}
GRID_RULE_LAYOUTS = {
    "rules": dataclasses.replace(_RULE_TABLE_LAYOUT, high_priority_columns=("rows",), hidden_columns=(), note="")
}
SERIES_LAYOUTS = {
    "forecast": TableLayout(high_priority_columns=("forecast",), default_values={"status": "ok"}),
    "decomposition": TableLayout(
        row_limit="few", show_tail=True, high_priority_columns=("anomaly", "observed", "lo_expected", "hi_expected")
    ),
    "effects": TableLayout(
        row_limit="few",
        percent_columns=("change", "lo_95", "hi_95"),
        low_priority_columns=("difference",),
        note="difference is per step and series. total is what the input added over the history; for a number, against "
        "0 if it often is 0, and else its median. significant allows for the number of effects tested.",
    ),
    "anomalies": TableLayout(
        high_priority_columns=("observed", "status", "lo_expected", "hi_expected"),
        low_priority_columns=("anomaly", "checked"),
    ),
    "profiles": TableLayout(
        row_limit="few", note="The season's mean effect at each position of a cycle, about its average."
    ),
    "backtest": TableLayout(
        row_limit="few",
        show_tail=True,
        high_priority_columns=("actual", "forecast"),
        title="Past forecasts beside what came",
    ),
    "scores": TableLayout(
        high_priority_columns=("wape", "bias", "mase"),
        title="Errors by series",
        note="WAPE is the absolute errors as a share of the actual values. A positive bias is forecasting too much.",
    ),
    "by_step": TableLayout(row_limit="few", title="Errors by steps ahead"),
}
RELATED_LAYOUTS = {
    "related": TableLayout(
        row_limit="few",
        is_primary=True,
        bar_column="importance",
        percent_columns=("importance",),
        text_column="strongest",
        title="What matters in the related tables",
        note="The importance of all the aggregates of each related column, their number, and the strongest of them.",
    ),
    "aggregates": TableLayout(
        row_limit="few",
        percent_columns=("importance",),
        text_column="definition",
        low_priority_columns=("table", "column"),
        note="The inputs that the model computes from the related rows before each cutoff.",
    ),
}
MODEL_LAYOUTS = {
    **DRIVER_LAYOUTS,
    **RELATED_LAYOUTS,
    **RULE_LAYOUTS,
    "columns": dataclasses.replace(DRIVER_LAYOUTS["columns"], is_primary=False),
    "scorecard": TableLayout(row_limit="all", is_primary=True, text_column="at"),
    "terms": TableLayout(row_limit="few", high_priority_columns=("inputs", "spread")),
    "inputs": TableLayout(mixed_unit_columns=("min", "max")),
}
