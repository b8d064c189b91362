"""Conversion of Shapley values of the scores to contributions, in the units of the prediction or in log-odds."""

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.losses import compute_softmax
from fuzzytx.predictor import Predictor, ShapleyValues

# Keeps the log-odds finite, within about ±28, for a probability of 0 or 1.
_MIN_PROBABILITY = 1e-12
# Makes 0·log(0) evaluate to 0, and is too small to change any other term of an entropy.
_MIN_LOG_ARGUMENT = 1e-300
# Shapley values whose sum is below this fraction of their magnitudes cancel out: rescaling would amplify rounding.
_CANCELLATION_TOLERANCE = 1e-9


def compute_regression_contributions(
    predictor: Predictor, shapley_values: ShapleyValues, predictions: FloatArray
) -> FloatArray:
    """Return contributions that sum to the numeric `predictions`, shape (columns + 1, rows); the intercept is last."""
    base_predictions = predictor.apply_inverse_link(shapley_values.base_values)
    return _rescale_contributions(shapley_values.values[:, 0], predictions[0], base_predictions[0])


def compute_classification_contributions(
    predictor: Predictor, shapley_values: ShapleyValues, probabilities: FloatArray, explained_classes: IntArray
) -> FloatArray:
    """Return contributions that sum to one class's log-odds, shape (columns + 1, rows); the intercept is last.

    Args:
        predictor: The fitted classifier.
        shapley_values: The decomposition of its scores.
        probabilities: Its predictions, shape (classes, rows).
        explained_classes: The index of the class to explain for each row.
    """
    row_indices = np.arange(len(explained_classes))
    values, base_values = shapley_values
    base_values = np.broadcast_to(base_values, values.shape[1:])
    output_count = len(base_values)
    if not predictor.is_additive:
        log_odds = _compute_log_odds(probabilities[explained_classes, row_indices])
        base_log_odds = _compute_log_odds(predictor.apply_inverse_link(base_values)[explained_classes, row_indices])
        class_values = values[:, explained_classes if output_count > 1 else 0, row_indices]
        return _rescale_contributions(class_values, log_odds, base_log_odds)
    values = np.concatenate([values, [base_values]])
    if output_count == 1:
        # The score is the log-odds of class 1, and its negative is that of class 0.
        return np.asarray(values[:, 0] * (2 * explained_classes - 1))
    # log(p_c / (1 - p_c)) = s_c - Σ q_k·s_k + Σ q_k·log(q_k), where q is the softmax of the other classes' scores s_k.
    other_scores = values.sum(axis=0)
    other_scores[explained_classes, row_indices] = -np.inf
    q = compute_softmax(other_scores)
    contributions = values[:, explained_classes, row_indices] - np.einsum("jkr,kr->jr", values, q)
    contributions[-1] += (q * np.log(q.clip(_MIN_LOG_ARGUMENT))).sum(axis=0)
    return np.asarray(contributions)


def _compute_log_odds(probabilities: FloatArray) -> FloatArray:
    return np.asarray(np.log(probabilities.clip(_MIN_PROBABILITY) / (1 - probabilities).clip(_MIN_PROBABILITY)))


def _rescale_contributions(values: FloatArray, predictions: FloatArray, base_predictions: FloatArray) -> FloatArray:
    """Scale each row's `values` by one factor to sum to `predictions - base_predictions`, and append the intercept.

    The factor is 1 unless a link function or a bound lies between the scores and the prediction.
    """
    totals = values.sum(axis=0)
    is_scalable = np.abs(totals) > _CANCELLATION_TOLERANCE * np.abs(values).sum(axis=0)
    values = values * np.divide(predictions - base_predictions, totals, out=np.ones_like(totals), where=is_scalable)
    return np.concatenate([values, [predictions - values.sum(axis=0)]])
