"""Timing of a peer that has scikit-learn's interface. The peer process imports this, so it must run on Python 3.14."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.measurement import measure_seconds, time_call


class EstimatorRun(NamedTuple):
    """The output and the cost of one model.

    Attributes:
        predictions: The predicted values of the test rows, or their probabilities with one column per class.
        class_labels: The label of each column of probabilities; empty for regression.
        cpu_seconds: The CPU time to fit and to predict the test rows.
        predict_seconds: The wall time to predict the training and the test rows.
    """

    predictions: NDArray[np.floating]
    class_labels: list[Any]
    cpu_seconds: float
    predict_seconds: float


def run_estimator(
    fit_model: Callable[[pd.DataFrame, pd.Series], Any], table: pd.DataFrame, train_row_count: int
) -> EstimatorRun:
    """Fit on the first `train_row_count` rows of `table`, whose last column is the target, and predict the others."""
    x = table.iloc[:, :-1]
    fit = time_call(fit_model, x[:train_row_count], table.iloc[:train_row_count, -1])
    is_classifier = hasattr(fit.value, "predict_proba")
    predict = fit.value.predict_proba if is_classifier else fit.value.predict
    prediction = time_call(predict, x[train_row_count:])
    return EstimatorRun(
        predictions=prediction.value,
        class_labels=list(fit.value.classes_) if is_classifier else [],
        cpu_seconds=fit.cpu_seconds + prediction.cpu_seconds,
        predict_seconds=measure_seconds(lambda: predict(x), 2),
    )
