"""The `Result` of a regression fit: its summary, tables and headline."""

import math
from typing import Any

from fuzzytx.core import metrics
from fuzzytx.io.parsing.scalars import format_grouped_number
from fuzzytx.models.base import Model
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.result import layouts
from fuzzytx.result.glossary import GlossaryEntry
from fuzzytx.result.result import Result
from fuzzytx.tabular.effect_charts import build_effect_charts
from fuzzytx.tabular.fit_result import FitResult
from fuzzytx.tabular.gates import enforce_min_score
from fuzzytx.tabular.headlines import describe_fit_details, format_default_method_hint
from fuzzytx.tabular.learned_tables import build_learned_tables
from fuzzytx.tabular.model_tables import build_columns_table, build_drivers_table, build_loadings_tables

_SCORE_KEYS = ["r2_holdout", "rmse_holdout", "baseline_rmse", "determinacy", "determinacy_adjusted", "madmean", "rmse"]
# If an R² above this is not significant, the headline attributes that to the sample size instead of the effect size.
_SUBSTANTIAL_R2 = 0.1


def build_regression_summary(fit_result: FitResult, method: str, data_summary: dict[str, Any]) -> dict[str, Any]:
    """Return the summary of a regression fit, with NaN for the scores that were not computed.

    `data_summary` describes the training data, and must contain `rows` and `inputs`.
    """
    scores = dict.fromkeys(_SCORE_KEYS, math.nan)
    validation = {}
    if evaluation := fit_result.evaluation:
        target = evaluation.target
        scores["r2_holdout"] = metrics.r2(target.values, evaluation.predictions[0], target.weights)
        scores["rmse_holdout"] = metrics.rmse(target.values, evaluation.predictions[0], target.weights)
        scores["baseline_rmse"] = metrics.rmse(target.values, evaluation.baseline_predictions[0], target.weights)
        if "loss" in data_summary:
            metric_key = "mae" if target.loss.is_median_based else "deviance"
            scale = target.error_scale if target.loss.is_median_based else 1
            scores[f"{metric_key}_holdout"] = scale * target.compute_mean_loss(evaluation.predictions)
            scores[f"baseline_{metric_key}"] = scale * target.compute_mean_loss(evaluation.baseline_predictions)
        validation = {"validation": evaluation.description, "holdout_rows": len(target.values)}
    if fit_result.in_sample is not None:
        y, predictions = fit_result.in_sample
        weights = fit_result.in_sample_weights
        scores["determinacy"] = metrics.determinacy(y, predictions, weights)
        scores["madmean"] = metrics.madmean(y, predictions, weights)
        scores["rmse"] = metrics.rmse(y, predictions, weights)
        scores["determinacy_adjusted"] = metrics.adjusted_determinacy(
            scores["determinacy"], data_summary["rows"], len(data_summary["inputs"])
        )
    return {
        "found": fit_result.is_successful,
        **({"reason": fit_result.failure_reason} if fit_result.failure_reason else {}),
        "method": method,
        **data_summary,
        **scores,
        **validation,
        **fit_result.summary,
    }


def build_in_memory_regression_report(
    fit_result: FitResult,
    training_data: TrainingData,
    method: str,
    min_score: float | None,
    command: str = "dependency",
) -> Result:
    """Build the result of a regression fit to in-memory `training_data`, with its model and charts."""
    summary = build_regression_summary(fit_result, method, training_data.summary)
    model = fit_result.build_model(command, method, training_data, summary)
    result = build_regression_report(command, fit_result, summary, training_data.encoding, model, min_score)
    result.charts = lambda: build_effect_charts(
        fit_result,
        training_data.encoding,
        training_data.target_name,
        (),
        training_data.sample_features(),
        summary.get("exposure"),
    )
    return result


def build_regression_report(
    command: str,
    fit_result: FitResult,
    summary: dict[str, Any],
    encoding: Encoding,
    model: Model | None,
    min_score: float | None,
) -> Result:
    """Build the result of a regression fit, without charts. It fails if the out-of-fold R² is below `min_score`."""
    tables = {
        "drivers": build_drivers_table(fit_result.drivers, encoding),
        "columns": build_columns_table(fit_result.importances),
        **build_learned_tables(encoding, fit_result.drivers, ()),
        **fit_result.tables,
        **build_loadings_tables(encoding),
    }
    glossary = {"rmse": GlossaryEntry("Error on the training rows (RMSE)", "papers")}
    if "exposure" in summary:
        glossary |= {
            "baseline_rmse": GlossaryEntry("Error of always predicting the mean rate, times the exposure", "results"),
            "baseline_deviance": GlossaryEntry("The same for always predicting the mean rate", "results"),
        }
    result = Result(
        command=command,
        headline=_build_headline(fit_result, summary),
        summary=summary,
        tables=tables,
        model=model,
        ok=summary["found"],
        hint=format_default_method_hint(summary["method"]) if fit_result.failure_reason else None,
        components=fit_result.build_components,
        layouts=layouts.DRIVER_LAYOUTS,
        title=f"What drives {summary['target']}",
        glossary=glossary,
    )
    return enforce_min_score(result, "R²", summary["r2_holdout"], min_score)


def _build_headline(fit_result: FitResult, summary: dict[str, Any]) -> str:
    """Return the headline, which compares the out-of-fold error with that of the baseline."""
    target_name = f"`{summary['target']}`"
    is_successful = summary["found"]
    r2 = summary["r2_holdout"]
    is_update = "rows_added" in summary
    rows_text = "the new rows, before they were added" if is_update else "held-out rows"
    if reason := fit_result.failure_reason:
        if fit_result.evaluation and fit_result.evaluation.is_significant:
            return f"No dependency found by the paper's test: {reason}. On {rows_text} its R² is still {r2:.3f}."
        return f"No dependency found: {reason}."
    details = describe_fit_details(summary, fit_result) if is_successful else ""
    if "loss" in summary:
        return _build_loss_headline(summary) + details

    has_gain = summary["rmse_holdout"] < summary["baseline_rmse"]
    error_text = (
        f"an error (RMSE) of {format_grouped_number(summary['rmse_holdout'])} against "
        f"{format_grouped_number(summary['baseline_rmse'])} for the mean"
    )
    if summary.get("validation", "").endswith("in time"):
        error_text += " of the earlier rows"
    if is_successful and "r2_holdout_capped" in summary:
        return (
            f"With its few huge values capped, the model explains {summary['r2_holdout_capped']:.1%} of the variance "
            f"in {target_name} on {rows_text}. With them in full, R² is {r2:.3f}, with {error_text}.{details}"
        )
    if is_successful and has_gain and r2 > 0:
        return (
            f"The model explains {r2:.1%} of the variance in {target_name} on {rows_text}, with {error_text}.{details}"
        )
    if is_update or (is_successful and has_gain):
        r2_text = "" if math.isnan(r2) else f"R² is {r2:.3f}: "
        return f"On {rows_text}, {r2_text}the model of {target_name} has {error_text} of its training rows."

    prefix = (
        f"{target_name} passes the paper's test, but" if is_successful else f"No dependency found for {target_name}:"
    )
    if not has_gain:
        conclusion = "the mean wins"
    elif r2 > _SUBSTANTIAL_R2:
        conclusion = f"an R² of {r2:.2f} on too few independent rows to trust"
    else:
        conclusion = "too little gain to trust"
    return f"{prefix} on {rows_text} the model has {error_text}, so {conclusion}."


def _build_loss_headline(summary: dict[str, Any]) -> str:
    """Return the headline for a loss other than the squared error, with the out-of-fold score in that loss."""
    if "mae_holdout" in summary:
        metric_key = "mae"
        metric_name = "mean absolute error"
        baseline_name = "the median"
    else:
        metric_key = "deviance"
        metric_name = f"{summary['loss']} deviance"
        baseline_name = "the mean"
    if "exposure" in summary:
        baseline_name += " rate"
    score = summary[f"{metric_key}_holdout"]
    baseline_score = summary[f"baseline_{metric_key}"]
    scores_text = (
        f"a {metric_name} of {format_grouped_number(score, 4)} on held-out rows, "
        f"against {format_grouped_number(baseline_score, 4)} for {baseline_name}"
    )
    if not summary["found"]:
        conclusion = "too little gain to trust" if score < baseline_score else "no gain"
        return f"No dependency found for `{summary['target']}`: the model has {scores_text}, which is {conclusion}."
    return f"The model of `{summary['target']}` has {scores_text}: {1 - score / baseline_score:.1%} less."
