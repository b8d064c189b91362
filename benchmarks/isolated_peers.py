"""The peers that run in `benchmarks.peer_process`, on Python 3.14 and pandas 2.

CatBoost has no build for Python 3.15, and statsforecast and mlforecast require pandas<3.
"""

# Python 3.15 imports this module only to refer to its functions, and never resolves these. Python 3.14 ignores this.
__lazy_modules__ = ["catboost", "lightgbm", "mlforecast", "pyod.models.ecod", "pyod.models.iforest", "statsforecast"]

import multiprocessing
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMRegressor
from mlforecast import MLForecast, lag_transforms, target_transforms
from numpy.typing import NDArray
from pyod.models.ecod import ECOD
from pyod.models.iforest import IForest
from statsforecast import StatsForecast, models

from benchmarks.measurement import TimedCall, time_call
from benchmarks.peer_estimators import EstimatorRun, run_estimator

# By the first character of a pandas frequency: hours, 30 minutes, days, weeks and months.
_DATE_FEATURES = {
    "h": ["hour", "dayofweek"],
    "3": ["hour", "dayofweek"],
    "D": ["dayofweek", "day"],
    "W": ["week"],
    "M": [],
}


def run_catboost(table: pd.DataFrame, train_row_count: int) -> EstimatorRun:
    """Run CatBoost with its defaults. The target is the last column, named `class` for classification."""

    def fit_model(x: pd.DataFrame, y: pd.Series) -> Any:
        model_class = CatBoostClassifier if y.name == "class" else CatBoostRegressor
        category_columns = list(x.select_dtypes("category"))
        return model_class(verbose=False, allow_writing_files=False, cat_features=category_columns).fit(x, y)

    return run_estimator(fit_model, table, train_row_count)


def run_mlforecast(
    history: pd.DataFrame, future: pd.DataFrame, *, horizon: int, period: int, frequency: str
) -> TimedCall[pd.DataFrame]:
    """Forecast standardized series with one recursive LightGBM model of 200 trees, without intervals."""

    def fit_and_predict() -> Any:
        min_length = history.groupby("unique_id").size().min()
        seasonal_lags = [lag for lag in (period, 2 * period, 7 * period) if lag < min_length / 2]
        model = MLForecast(
            LGBMRegressor(n_estimators=200, verbose=-1),
            frequency,
            lags=sorted({1, 2, 3, *seasonal_lags}),
            lag_transforms={1: [lag_transforms.RollingMean(width, min_samples=1) for width in (4, period)]},
            date_features=[*_DATE_FEATURES[frequency[0]], "month"],
            target_transforms=[target_transforms.LocalStandardScaler()],
        )
        imputed = history
        if history["y"].hasnans:
            imputed = history.assign(y=history.groupby("unique_id")["y"].ffill()).dropna(subset="y")
        has_covariates = future.shape[1] > 2
        return model.fit(imputed, static_features=[]).predict(horizon, X_df=future if has_covariates else None)

    return time_call(fit_and_predict)


def run_statsforecast(
    model_name: str, history: pd.DataFrame, *, horizon: int, period: int, frequency: str
) -> TimedCall[pd.DataFrame]:
    """Forecast on all cores with the statsforecast model `model_name`, with 80% intervals."""
    forecaster = StatsForecast([getattr(models, model_name)(season_length=period)], frequency, n_jobs=-1)
    # Start the fork server with this module imported, so that the imports of its workers are not timed.
    multiprocessing.set_forkserver_preload([__name__])
    forecaster.forecast(horizon, history[history["unique_id"].isin(history["unique_id"].unique()[:2])], level=[80])
    return time_call(forecaster.forecast, horizon, history, level=[80])


def run_mstl(y: NDArray[np.float64], horizon: int, periods: Sequence[int]) -> TimedCall[NDArray[np.float64]]:
    """Forecast one series with MSTL. The time includes 80% intervals, which are not returned."""
    return time_call(lambda: models.MSTL(season_length=list(periods)).forecast(y, horizon, level=[80])["mean"])


def forecast_arima(y: NDArray[np.float64], horizon: int, period: int, model_name: str) -> Any:
    """Return the forecasts of "AutoARIMA", or of "SARIMA", which is Box and Jenkins' (0,1,1)(0,1,1) model."""
    if model_name == "SARIMA":
        return models.ARIMA((0, 1, 1), period, (0, 1, 1)).forecast(y, horizon)["mean"]
    return models.AutoARIMA(season_length=period).forecast(y, horizon)["mean"]


def run_pyod(table: pd.DataFrame) -> dict[str, NDArray[np.float64]]:
    """Return each row's outlier score by two detectors with their defaults. A label is encoded as its frequency."""
    numbers = table.select_dtypes("number")
    labels = table.drop(columns=numbers.columns).astype(str)
    frequencies = labels.apply(lambda column: column.map(column.value_counts()))
    x = numbers.fillna(numbers.median()).join(frequencies).to_numpy(float)
    return {"iforest": IForest(random_state=0).fit(x).decision_scores_, "ecod": ECOD().fit(x).decision_scores_}
