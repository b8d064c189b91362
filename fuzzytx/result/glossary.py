"""The display label and report section of each summary key, for readers who have not seen the manual."""

from typing import Literal, NamedTuple

SummarySection = Literal["results", "run", "papers"]
SECTION_HEADINGS: dict[SummarySection, str] = {
    "results": "How well it does",
    "run": "About this run",
    "papers": "The papers' measures",
}


class GlossaryEntry(NamedTuple):
    """A summary key's display label, its report section, and whether its value is a proportion, shown in percent."""

    label: str
    section: SummarySection = "run"
    is_proportion: bool = False


_ENTRIES = {
    "r2_holdout": GlossaryEntry("Variance explained on held-out rows (R²)", "results", is_proportion=True),
    "r2_holdout_capped": GlossaryEntry("The same with the few huge values capped", "results", is_proportion=True),
    "rmse_holdout": GlossaryEntry("Error on held-out rows (RMSE)", "results"),
    "baseline_rmse": GlossaryEntry("Error of always predicting the mean", "results"),
    "accuracy": GlossaryEntry("Accuracy", "results", is_proportion=True),
    "baseline_accuracy": GlossaryEntry(
        "The same for always predicting the majority class", "results", is_proportion=True
    ),
    "precision": GlossaryEntry("Precision", "results", is_proportion=True),
    "recall": GlossaryEntry("Recall", "results", is_proportion=True),
    "precision_and_recall": GlossaryEntry("Precision and recall are", "results"),
    "log_loss": GlossaryEntry("Error of the probabilities (log loss)", "results"),
    "baseline_log_loss": GlossaryEntry("The same for the classes' overall shares", "results"),
    "auc": GlossaryEntry("AUC: the probability that a positive row is ranked above a negative one", "results"),
    "average_precision": GlossaryEntry("Average precision", "results"),
    "top_tenth": GlossaryEntry("Share of the positive class in the top decile", "results", is_proportion=True),
    "positive_share": GlossaryEntry("Share of the rows in the positive class", "results", is_proportion=True),
    "deviance_holdout": GlossaryEntry("Deviance on held-out rows", "results"),
    "baseline_deviance": GlossaryEntry("The same for always predicting the mean", "results"),
    "mae_holdout": GlossaryEntry("Mean absolute error on held-out rows", "results"),
    "baseline_mae": GlossaryEntry("The same for always predicting the median", "results"),
    "r2_later": GlossaryEntry(
        "Variance explained on the latest rows, from the earlier ones", "results", is_proportion=True
    ),
    "log_loss_later": GlossaryEntry("Log loss on the latest rows, from the earlier ones", "results"),
    "baseline_log_loss_later": GlossaryEntry("The same for the earlier rows' class shares", "results"),
    "auc_later": GlossaryEntry("AUC on the latest rows, from the earlier ones", "results"),
    "accuracy_later": GlossaryEntry(
        "Accuracy on the latest rows, from the earlier ones", "results", is_proportion=True
    ),
    "baseline_accuracy_later": GlossaryEntry(
        "The same for the earlier rows' majority class", "results", is_proportion=True
    ),
    "r2_boosted": GlossaryEntry(
        "Variance that the boosted method explained on a sample", "results", is_proportion=True
    ),
    "week_dated_by": GlossaryEntry("A week is taken to be dated by its"),
    "later_by": GlossaryEntry("Date that orders the rows"),
    "later_rows": GlossaryEntry("Latest rows"),
    "validation": GlossaryEntry("How rows were held out", "results"),
    "holdout_rows": GlossaryEntry("Rows held out", "results"),
    "r2": GlossaryEntry("Variance explained (R²)", "results", is_proportion=True),
    "rmse": GlossaryEntry("Error (RMSE)", "results"),
    "wape": GlossaryEntry(
        "Absolute errors in the backtest, as a share of the actual values (WAPE)", "results", is_proportion=True
    ),
    "baseline_wape": GlossaryEntry("WAPE of the seasonal naive forecast", "results", is_proportion=True),
    "total_wape": GlossaryEntry("WAPE of the total", "results", is_proportion=True),
    "bias": GlossaryEntry("Forecasts above the actual values, in all (bias)", "results", is_proportion=True),
    "mase": GlossaryEntry("Error in the backtest, in usual changes from one cycle to the next (MASE)", "results"),
    "baseline_mase": GlossaryEntry("MASE of the seasonal naive forecast, in the backtest", "results"),
    "holdout_mase": GlossaryEntry("Error at sampled past origins (MASE)", "results"),
    "holdout_baseline_mase": GlossaryEntry("The same for the seasonal naive forecast", "results"),
    "smape": GlossaryEntry("Symmetric percentage error (sMAPE)", "papers"),
    "mape": GlossaryEntry("Percentage error (MAPE)", "papers"),
    "backtest": GlossaryEntry("Origins in the backtest"),
    "age_hours": GlossaryEntry("Hours since the latest value"),
    "positive": GlossaryEntry("Positive class"),
    "found": GlossaryEntry("Anything found"),
    "target": GlossaryEntry("Column predicted"),
    "target_mean": GlossaryEntry("Its mean"),
    "rows_without_target": GlossaryEntry("Rows left out for having no value there"),
    "rows": GlossaryEntry("Rows used"),
    "inputs": GlossaryEntry("Columns used"),
    "left_out": GlossaryEntry("Columns left out"),
    "repeated_rows": GlossaryEntry("Rows that repeat another"),
    "related_rows": GlossaryEntry("Related rows used"),
    "as_of": GlossaryEntry("Related rows count if they precede"),
    "aggregates": GlossaryEntry("Aggregates tried"),
    "grouped_by": GlossaryEntry("Columns whose equal rows were held out together"),
    "group": GlossaryEntry("Columns that group the rows"),
    "degraded": GlossaryEntry("Metrics that are significantly worse than in training", "results"),
    "near_copies": GlossaryEntry("Columns that nearly copy the one predicted"),
    "not_evaluated": GlossaryEntry("Classes too rare to test"),
    "ordinal": GlossaryEntry("Ordered scales"),
    "target_levels": GlossaryEntry("Target levels, counted from 1"),
    "increasing": GlossaryEntry("Never falls with"),
    "decreasing": GlossaryEntry("Never rises with"),
    "terms": GlossaryEntry("Terms in the model"),
    "rounds": GlossaryEntry("Rounds of boosting"),
    "determinacy": GlossaryEntry("Index of determinacy, on the training rows", "papers"),
    "determinacy_adjusted": GlossaryEntry("The same, adjusted for the number of inputs", "papers"),
    "madmean": GlossaryEntry("MADMEAN: the absolute errors over the absolute values", "papers"),
    "cv1": GlossaryEntry("CV1: percent wrong on the training rows", "papers"),
    "cv2": GlossaryEntry("CV2: percent wrong on held-out rows", "papers"),
    "cv1_averaged": GlossaryEntry("CV1 of the averaged model", "papers"),
    "cv2_averaged": GlossaryEntry("CV2 of the averaged model", "papers"),
    "alpha": GlossaryEntry("Threshold α", "papers"),
    "beta": GlossaryEntry("Threshold β", "papers"),
}

TERMINAL_EXPLANATIONS = {
    "determinacy": "explained over total variance, on the training rows",
    "determinacy_adjusted": "the same, adjusted for the number of inputs",
    "madmean": "absolute errors over absolute values",
    "cv1": "% of training rows misclassified",
    "cv2": "% of held-out rows misclassified",
    "cv1_averaged": "cv1 of the averaged model",
    "cv2_averaged": "cv2 of the averaged model",
}
"""The terminal lists a summary by its keys, and follows the values of the papers' measures with these."""


def get_glossary_entry(key: str) -> GlossaryEntry:
    """Return the entry for `key`. An unlisted key is its own label, capitalized and with spaces for underscores."""
    return _ENTRIES.get(key) or GlossaryEntry(key.replace("_", " ").capitalize())
