"""Exposure models, other losses and prediction intervals, compared with an early-stopped LightGBM."""

from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn import metrics

from benchmarks.datasets import BUSINESS_TABLE_DIRECTORY, get_task, iter_business_tables, split_train_test
from benchmarks.interval_scores import compute_interval_scores
from benchmarks.measurement import print_header, print_row, run_benchmarks
from benchmarks.table_models import (
    EARLY_STOPPING_ROUNDS,
    encode_features,
    fit_early_stopped_lightgbm,
    fit_fuzzytx,
    get_model,
    sample_validation_mask,
)

_EXPOSURE_COLUMNS = {"belgian_motor_claims": "expo", "french_motor_claims": "Exposure"}
_TWEEDIE_POWERS = {"poisson": 1, "gamma": 2, "tweedie": 1.5}


def _iter_regression_tables() -> Iterator[tuple[str, pd.DataFrame]]:
    return ((name, table) for name, table in iter_business_tables() if get_task(table) == "regress")


def _predict_fuzzytx(table: pd.DataFrame, **options: Any) -> pd.Series:
    """Return the predictions for the test rows."""
    train, test = split_train_test(table)
    return get_model(fit_fuzzytx("regress", train, **options)).predict(test)["prediction"]


def _predict_lightgbm(table: pd.DataFrame, **parameters: Any) -> pd.Series:
    """Return the predictions for the test rows."""
    x_train, x_test = split_train_test(encode_features(table))
    model = fit_early_stopped_lightgbm(x_train, table.iloc[: len(x_train), -1], **parameters)
    return pd.Series(model.predict(x_test), x_test.index)


def _predict_lightgbm_counts(table: pd.DataFrame, exposure_column: str) -> pd.Series:
    """Return the predictions for the test rows of a Poisson model with the log exposure as its offset."""
    train, test = split_train_test(table)
    x_train, x_test = split_train_test(encode_features(table.drop(columns=exposure_column)))
    y = train["target"]
    mean_rate = y.sum() / train[exposure_column].sum()
    offsets = np.log(mean_rate * train[exposure_column].to_numpy())
    is_validation = sample_validation_mask(len(train))
    model = lightgbm.LGBMRegressor(objective="poisson", n_estimators=2000, learning_rate=0.05, verbose=-1).fit(
        x_train[~is_validation],
        y[~is_validation],
        init_score=offsets[~is_validation],
        eval_set=[(x_train[is_validation], y[is_validation])],
        eval_init_score=[offsets[is_validation]],
        callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
    )
    return pd.Series(test[exposure_column] * mean_rate * model.predict(x_test))


def compare_exposure_models() -> None:
    print_header("Poisson deviance on the last quarter", "Table", "fuzzytx", "LightGBM")
    for name, exposure_column in _EXPOSURE_COLUMNS.items():
        table = pd.read_parquet(BUSINESS_TABLE_DIRECTORY / f"{name}.parquet")
        y = split_train_test(table)[1]["target"]
        deviance = metrics.mean_poisson_deviance(y, _predict_fuzzytx(table, exposure=exposure_column))
        peer_deviance = metrics.mean_poisson_deviance(y, _predict_lightgbm_counts(table, exposure_column))
        print_row(name, f"{deviance:.5f}", f"{peer_deviance:.5f}")


def compare_losses() -> None:
    print_header("Each loss on the last quarter, relative to LightGBM's", "Table", "absolute", *_TWEEDIE_POWERS)
    for name, table in _iter_regression_tables():
        y = split_train_test(table)[1]["target"]
        error = metrics.mean_absolute_error(y, _predict_fuzzytx(table, loss="absolute"))
        ratios = [error / metrics.mean_absolute_error(y, _predict_lightgbm(table, objective="l1"))]
        min_target = table["target"].min()
        for loss, power in _TWEEDIE_POWERS.items():
            if min_target < 0 or (loss == "gamma" and min_target == 0):
                ratios.append("")
                continue
            deviance = metrics.mean_tweedie_deviance(y, _predict_fuzzytx(table, loss=loss), power=power)
            peer_deviance = metrics.mean_tweedie_deviance(y, _predict_lightgbm(table, objective=loss), power=power)
            ratios.append(deviance / peer_deviance)
        print_row(name, *ratios)


def compare_intervals() -> None:
    print_header(
        "80% prediction intervals, compared with two quantile models",
        "Table",
        "Coverage",
        "Lowest in a quintile",
        "Highest in a quintile",
        "Interval score, relative to LightGBM's",
        "LightGBM's coverage",
    )
    rows = []
    for name, table in _iter_regression_tables():
        train, test = split_train_test(table)
        y = test["target"]
        predictions = get_model(fit_fuzzytx("regress", train)).predict(test, level=80)
        bounds = (predictions["lo_80"], predictions["hi_80"])
        peer_lower, peer_upper = (_predict_lightgbm(table, objective="quantile", alpha=alpha) for alpha in (0.1, 0.9))
        is_covered = y.between(*bounds).to_numpy()
        quintiles = np.array_split(is_covered[np.argsort(predictions["prediction"].to_numpy())], 5)
        quintile_coverages = [quintile.mean() for quintile in quintiles]
        rows.append(
            [
                is_covered.mean(),
                min(quintile_coverages),
                max(quintile_coverages),
                compute_interval_scores(y, *bounds).mean() / compute_interval_scores(y, peer_lower, peer_upper).mean(),
                y.between(peer_lower, peer_upper).mean(),
            ]
        )
        print_row(name, *rows[-1])
    print_row("Mean", *np.mean(rows, axis=0))


if __name__ == "__main__":
    run_benchmarks(compare_exposure_models, compare_losses, compare_intervals)
