"""The direct multi-horizon forecaster: one model for every series and every horizon.

The target is (value - level) / scale, where the level is the trailing mean at the forecast origin. The inputs are the
lag features at the origin (lag_features.py) and the exogenous features of the forecast step. Each lag feature is nearly
a forecast already, so a shrunken ridge regression on them is the initial prediction, and boosting fits the residual.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.target import Target
from fuzzytx.forecasting.global_model.constants import SETTINGS
from fuzzytx.forecasting.global_model.lag_features import MAX_SCALED_DEVIATION, LagFeatures
from fuzzytx.forecasting.global_model.training import fit_on_time_folds

_L2_REGULARIZATION = 0.002
"""The ridge penalty, relative to the Gram diagonal. Higher stabilizes the collinear lags, and adds bias."""
_SMALL_SAMPLE_ROWS = 3000
"""The penalty is multiplied by 1 + this / row_count, since a small sample overfits more."""


@dataclass(frozen=True, eq=False)
class DirectForecaster:
    """A linear model on the lag features plus a boosted model of its residual.

    Attributes:
        coefficients: The coefficients of `_build_design_matrix`, which make the weight of a lag vary with the horizon.
        max_horizon: The longest horizon in the training data.
        residual_model: The boosted model.
    """

    coefficients: FloatArray
    max_horizon: int
    residual_model: BoostedModel

    def predict(self, features: LagFeatures, exogenous: Array) -> FloatArray:
        """Return the forecasts in their series' units, shape (row_count,). See `fit_direct_forecaster`."""
        linear_predictions = self.coefficients @ _build_design_matrix(features, self.max_horizon)
        residuals = self.residual_model.compute_score_float32(_stack_features(features, linear_predictions, exogenous))
        return np.asarray(features.level + features.scale * (linear_predictions + residuals))


def _build_design_matrix(features: LagFeatures, max_horizon: int) -> FloatArray:
    """Return the lags times 1, 1/sqrt(h) and h/max_horizon, shape (3·lag_count, row_count).

    h is each row's horizon, capped at `max_horizon`. A missing lag is 0.
    """
    lags = np.nan_to_num(features.lags)
    steps = np.minimum(features.steps, max_horizon)
    return np.vstack([lags, lags / np.sqrt(steps), lags * (steps / max_horizon)])


def _stack_features(features: LagFeatures, linear_predictions: FloatArray, exogenous: Array) -> Array:
    """Return the feature matrix of the residual model, shape (feature_count, row_count)."""
    return np.vstack(
        [features.steps, linear_predictions, features.lags, features.statistics, exogenous], dtype=np.float32
    )


def fit_direct_forecaster(
    features: LagFeatures, exogenous: Array, category_counts: Sequence[int], target: Target, fold_indices: IntArray
) -> tuple[DirectForecaster, DirectForecaster, FloatArray]:
    """Fit the linear model and the residual model with cross-validation.

    Args:
        features: The lag features of each training row.
        exogenous: The scaled exogenous columns and then the series code, shape (column_count, row_count).
        category_counts: The number of categories of each feature in `exogenous`; 0 for a numeric one.
        target: The observed values, in the units of their series, and the sample weights.
        fold_indices: The fold of each row. 0 is the latest period, and `SETTINGS.fold_count` marks the rows that are
            only trained on.

    Returns:
        The final forecaster; the one fitted without fold 0, whose rows still affect its residual targets through the
        other folds' ridge fits; and each row's forecast, which is out-of-fold unless the row is only trained on.
    """
    assert target.weights is not None
    max_deviation = MAX_SCALED_DEVIATION * features.scale
    y = (target.values - features.level).clip(-max_deviation, max_deviation) / features.scale
    max_horizon = int(features.steps.max())
    design = _build_design_matrix(features, max_horizon)
    coefficients, fold_coefficients = _fit_ridge_regression(design, y, target.weights, fold_indices)
    linear_predictions = np.einsum("rc,cr->r", fold_coefficients[fold_indices], design)

    x = _stack_features(features, linear_predictions, exogenous)
    residual_models = fit_on_time_folds(
        x,
        [0] * (len(x) - len(exogenous)) + list(category_counts),
        Target(y - linear_predictions, weights=target.weights),
        fold_indices,
        # The booster's own ridge initialization skips the horizon and the linear prediction (2), and the lags.
        BoosterConfig(round_budget=SETTINGS.max_direct_rounds, first_ridge_feature=2 + len(features.lags)),
    )
    return (
        DirectForecaster(coefficients, max_horizon, residual_models.final_model),
        DirectForecaster(fold_coefficients[0], max_horizon, residual_models.holdout_model),
        features.level + features.scale * (linear_predictions + residual_models.out_of_fold),
    )


def _fit_ridge_regression(
    design: FloatArray, y: FloatArray, weights: FloatArray, fold_indices: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients from all the rows, shape (column_count,), and those without each fold, a row each.

    Both are multiplied by `SETTINGS.linear_shrinkage`. `design` has shape (column_count, row_count).
    """
    weighted_design = design * weights
    fold_grams = []
    fold_moments = []
    for fold in range(SETTINGS.fold_count + 1):
        rows = np.flatnonzero(fold_indices == fold)
        fold_design = weighted_design.take(rows, axis=1)
        fold_grams.append(fold_design @ design.take(rows, axis=1).T)
        fold_moments.append(SETTINGS.linear_shrinkage * (fold_design @ y[rows]))
    gram = np.sum(fold_grams, axis=0)
    moments = np.sum(fold_moments, axis=0)
    # The mean diagonal also penalizes columns that are nearly zero, and 1e-12 keeps a zero matrix invertible.
    penalties = _L2_REGULARIZATION * (gram.diagonal() + gram.diagonal().mean()) * (1 + _SMALL_SAMPLE_ROWS / len(y))
    gram += np.diag(penalties + 1e-12)
    fold_coefficients = [
        np.linalg.solve(gram - fold_gram, moments - fold_moment)
        for fold_gram, fold_moment in zip(fold_grams, fold_moments, strict=True)
    ]
    return np.linalg.solve(gram, moments), np.array(fold_coefficients)
