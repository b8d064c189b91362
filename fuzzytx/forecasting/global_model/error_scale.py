"""A boosted model of the magnitude of each forecast error, trained on the direct model's out-of-fold errors.

The target is sqrt(|error| / noise). The square root limits the influence of outliers.
"""

from collections.abc import Sequence

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.target import Target
from fuzzytx.forecasting.global_model.constants import SETTINGS
from fuzzytx.forecasting.global_model.lag_features import SERIES_STATISTIC_COUNT, LagFeatures
from fuzzytx.forecasting.global_model.training import fit_on_time_folds

_MIN_ROOT_ERROR = 0.12
"""Floor on a prediction, so that no interval collapses to zero width."""
_MAX_ROOT_ERROR = 4
"""Cap on the target and on a prediction, so that an outlier cannot inflate the intervals."""
_MAX_FEATURE_MAGNITUDE = 1e9
"""Keeps a ratio to a near-zero noise finite in float32."""


def _stack_features(features: LagFeatures, forecast: FloatArray, exogenous: Array) -> Array:
    """Return the feature matrix of the error scale model, shape (feature_count, row_count)."""
    forecast_change = (forecast - features.level) / features.noise
    relative_forecast = forecast / (np.abs(features.level) + features.noise)
    lag_dispersion = np.nan_to_num(features.lags).std(axis=0) * features.scale / features.noise
    series_statistics = features.statistics[:SERIES_STATISTIC_COUNT]
    x = np.vstack([features.steps, forecast_change, relative_forecast, lag_dispersion, series_statistics, exogenous])
    return x.clip(-_MAX_FEATURE_MAGNITUDE, _MAX_FEATURE_MAGNITUDE).astype(np.float32)


def fit_error_scale_model(
    features: LagFeatures,
    forecast: FloatArray,
    exogenous: Array,
    category_counts: Sequence[int],
    errors: FloatArray,
    fold_indices: IntArray,
) -> tuple[BoostedModel, BoostedModel, FloatArray]:
    """Fit the model on an evenly spaced sample of the direct model's validation rows.

    `forecast` and `errors` are those of `fit_direct_forecaster`, and the other arguments are its arguments.

    Returns:
        The final model; the one fitted without fold 0; and each error divided by its out-of-fold scale, or NaN if the
        row is not in the sample.
    """
    # The errors of the rows that are only trained on are in-sample, and too small.
    rows = np.flatnonzero(fold_indices < SETTINGS.fold_count)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), SETTINGS.error_scale_row_count)).astype(int)]
    x = _stack_features(features, forecast, exogenous)[:, rows]
    y = (np.sqrt(np.abs(errors)) / np.sqrt(features.noise)).clip(max=_MAX_ROOT_ERROR)[rows]
    models = fit_on_time_folds(
        x,
        [0] * (len(x) - len(exogenous)) + list(category_counts),
        Target(y),
        fold_indices[rows],
        BoosterConfig(round_budget=SETTINGS.max_error_scale_rounds, first_ridge_feature=len(x)),
    )
    standardized_errors = np.full(len(errors), np.nan)
    standardized_errors[rows] = errors[rows] / _to_error_scale(models.out_of_fold, features.noise[rows])
    return models.final_model, models.holdout_model, standardized_errors


def _to_error_scale(root_errors: Array, noise: FloatArray) -> FloatArray:
    """Convert predictions of the model's target to the units of their series."""
    return np.asarray(noise * np.square(root_errors.clip(_MIN_ROOT_ERROR, _MAX_ROOT_ERROR)))


def predict_error_scale(
    model: BoostedModel, features: LagFeatures, forecast: FloatArray, exogenous: Array
) -> FloatArray:
    """Return the error scale of each `forecast`, in the units of its series."""
    root_errors = model.compute_score_float32(_stack_features(features, forecast, exogenous))
    return _to_error_scale(root_errors, features.noise)
