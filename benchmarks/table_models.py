"""The models and metrics that the table benchmarks share. The target is always the last column."""

import io
from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import fuzzytx
from benchmarks.datasets import Task
from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.serialization import archive

EARLY_STOPPING_ROUNDS = 40
_VALIDATION_FRACTION = 0.12


def fit_fuzzytx(task: Task, table: pd.DataFrame, **options: Any) -> fuzzytx.Result:
    """Run `classify` or `dependency`."""
    command = fuzzytx.classify if task == "classify" else fuzzytx.dependency
    return command(table, table.columns[-1], **options)


def get_model(result: fuzzytx.Result) -> fuzzytx.Model:
    assert result.model is not None
    return result.model


def predict_values(model: fuzzytx.Model, rows: pd.DataFrame) -> FloatArray:
    """Return the class probabilities, shape (rows, classes), or the predictions, shape (rows, 1)."""
    return model.predict(rows).filter(regex="^p_" if model.get_class_labels() else "^prediction$").to_numpy()


def measure_model_megabytes(model: fuzzytx.Model) -> float:
    """Return the size of the model file."""
    buffer = io.BytesIO()
    archive.write_model(model, buffer)
    return buffer.tell() / 1e6


def create_default_lightgbm(task: Task) -> Any:
    return (lightgbm.LGBMClassifier if task == "classify" else lightgbm.LGBMRegressor)(verbose=-1)


def predict_peer_values(peer: Any, x: pd.DataFrame) -> FloatArray:
    """Return the equivalent of `predict_values` for a scikit-learn estimator."""
    return np.asarray(peer.predict_proba(x) if hasattr(peer, "predict_proba") else peer.predict(x)[:, None])


def encode_features(table: pd.DataFrame) -> pd.DataFrame:
    """Return the features as the peers require them: plain names, text as categories, and dates as integers."""
    x = table.iloc[:, :-1].set_axis([f"x{j}" for j in range(table.shape[1] - 1)], axis=1)
    x = x.assign(**{name: x[name].astype("int64") for name in x.select_dtypes("datetime").columns})
    text_columns = x.select_dtypes(exclude=["number", "bool"]).columns
    return x.assign(**{name: x[name].astype(object).fillna("").astype("category") for name in text_columns})


def sample_validation_mask(row_count: int) -> BoolArray:
    """Return a mask of the rows that LightGBM uses for early stopping."""
    return np.random.default_rng(0).random(row_count) < _VALIDATION_FRACTION


def fit_early_stopped_lightgbm(x: pd.DataFrame, y: pd.Series, **parameters: Any) -> Any:
    """Fit up to 2,000 trees: a classifier if `y` is named `class`, and otherwise a regressor."""
    model = (lightgbm.LGBMClassifier if y.name == "class" else lightgbm.LGBMRegressor)(
        n_estimators=2000,
        learning_rate=0.05,
        num_leaves=127 if len(x) >= 20_000 else 31,
        colsample_bytree=0.6,
        reg_lambda=1,
        verbose=-1,
        **parameters,
    )
    is_validation = sample_validation_mask(len(x))
    return model.fit(
        x[~is_validation],
        y[~is_validation],
        eval_set=[(x[is_validation], y[is_validation])],
        callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
    )


def compute_error(y: pd.Series, values: FloatArray, class_labels: Sequence[Any]) -> float:
    """Return the log loss of `values`, which has a column for each of `class_labels`, or the RMSE if there are none."""
    if not len(class_labels):
        return float(np.sqrt(compute_mean_squared_error(y, values)))
    class_indices = pd.Index(class_labels).get_indexer(pd.Index(y))
    return float(-np.log(values[np.arange(len(y)), class_indices].clip(1e-15)).mean())


def compute_mean_squared_error(y: ArrayLike, predictions: ArrayLike) -> float:
    return float(np.mean((np.ravel(predictions) - np.asarray(y)) ** 2))
