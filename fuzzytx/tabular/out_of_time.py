"""Out-of-time validation: the score on the latest rows of a model that is fitted to the earlier ones."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray
from fuzzytx.core.ranking_metrics import ScoreRanking
from fuzzytx.data.target import Target
from fuzzytx.events import suppress_warnings
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.tabular.fit_result import FitResult
from fuzzytx.tabular.learned_features import compute_model_features

# Fraction of rows in the out-of-time test set. A larger one gives a more stable score, but leaves less to train on.
_OUT_OF_TIME_FRACTION = 0.2
# With fewer rows on either side of the split, the out-of-time score is too noisy to report.
_MIN_OUT_OF_TIME_ROWS = 10
# A date column that is not a driver needs this importance to justify the cost of a second fit.
_MIN_DATE_IMPORTANCE = 0.02


def validate_out_of_time(
    fit_result: FitResult, training_data: TrainingData, refit: Callable[[TrainingData], FitResult]
) -> dict[str, Any]:
    """Return summary entries with the scores, on the latest rows, of a model fitted to the earlier rows.

    Random folds allow temporal leakage: a model can learn a day's level from other rows of that day, which it cannot do
    for future days. The result is empty if no date column drives the model, or if the rows cannot be split.
    """
    encoding = training_data.encoding
    date_column = _find_date_driver(fit_result, (fit_result.learned_data or training_data).encoding)
    if date_column is None:
        return {}
    times = np.asarray(training_data.features.columns[encoding.feature_indices_by_column[date_column][0]])
    unique_times = np.unique(times[np.isfinite(times)])
    split_index = np.searchsorted(unique_times, np.nanquantile(times, 1 - _OUT_OF_TIME_FRACTION))
    is_test = times >= unique_times[split_index.clip(1, len(unique_times) - 1)]
    if min(is_test.sum(), (~is_test).sum()) < _MIN_OUT_OF_TIME_ROWS:
        return {}
    train, test = training_data.take(~is_test), training_data.take(is_test)
    try:
        with suppress_warnings():
            earlier_fit = refit(train)
    except FuzzytxError:
        return {}  # The earlier rows cannot be split into folds, for example because they form one group.
    if earlier_fit.predictor is None:
        return {}
    features = compute_model_features((earlier_fit.learned_data or train).encoding, test)
    predictor = earlier_fit.predictor.extend_to_unseen_values(range(len(features.columns)))
    predictions = features.map_blocks(predictor.predict).clip(*training_data.target.prediction_bounds)
    if test.exposure is not None:
        predictions = predictions * test.exposure
    return {
        "later_by": date_column,
        "later_rows": test.features.row_count,
        **_score_out_of_time(test.target, predictions, train.target, training_data.positive_index),
    }


def _find_date_driver(fit_result: FitResult, encoding: Encoding) -> str | None:
    """Return the most important date column that has a driver or at least `_MIN_DATE_IMPORTANCE`, if any."""
    driver_features = {j for feature_indices, _ in fit_result.drivers for j in feature_indices}
    for entry in fit_result.importances:
        feature_indices = encoding.feature_indices_by_column[entry.column]
        is_date = encoding.features[feature_indices[0]].field_type == "time"
        if is_date and (entry.importance >= _MIN_DATE_IMPORTANCE or driver_features.intersection(feature_indices)):
            return entry.column
    return None


def _score_out_of_time(
    test_target: Target, predictions: FloatArray, train_target: Target, positive_index: int | None
) -> dict[str, float]:
    """Return R² for a regression. For classes, the baseline predicts the class proportions of the training rows."""
    y = test_target.values
    weights = test_target.weights
    if not test_target.class_count:
        return {"r2_later": metrics.r2(y, predictions[0], weights)}
    class_proportions = train_target.compute_mean()
    scores = {}
    if positive_index is not None and np.ptp(y):
        ranking = ScoreRanking.from_scores(predictions[positive_index], y == positive_index, weights)
        scores["auc_later"] = ranking.compute_auc()
    return scores | {
        "accuracy_later": float(np.average(predictions.argmax(axis=0) == y, weights=weights)),
        "baseline_accuracy_later": float(np.average(class_proportions.argmax() == y, weights=weights)),
        "log_loss_later": test_target.compute_mean_loss(predictions),
        "baseline_log_loss_later": test_target.compute_mean_loss(class_proportions[:, None]),
    }


def describe_out_of_time_score(summary: Mapping[str, Any]) -> str:
    """Return a sentence with the score on the latest rows, in the headline's metric, or "" if it was not measured."""
    if not math.isnan(summary.get("r2_later", math.nan)):
        score_text = f"R² is {summary['r2_later']:.2f}"
    elif "auc_later" in summary:
        score_text = f"the AUC is {summary['auc_later']:.3f}"
    elif "accuracy_later" in summary:
        score_text = (
            f"the accuracy is {summary['accuracy_later']:.1%}, "
            f"against {summary['baseline_accuracy_later']:.1%} for the majority class"
        )
    else:
        return ""
    rows_text = f"the latest {summary['later_rows']:,} rows by `{summary['later_by']}`"
    return f" On {rows_text}, from the earlier ones, {score_text}."
