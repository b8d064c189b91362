"""The default table method on textbook tables, compared with LightGBM, EBM and ppscore."""

import functools

import numpy as np
import pandas as pd
lazy import ppscore
lazy from interpret import glassbox

import fuzzytx
from benchmarks import generators
from benchmarks.datasets import TASKS, Task, iter_textbook_tables
from benchmarks.measurement import compute_geometric_mean, measure_seconds, print_header, print_row, run_benchmarks
from benchmarks.table_models import (
    compute_error,
    compute_mean_squared_error,
    create_default_lightgbm,
    encode_features,
    fit_fuzzytx,
    get_model,
    measure_model_megabytes,
    predict_peer_values,
    predict_values,
)
from fuzzytx.core.arrays import FloatArray, IntArray

_FOLD_COUNT = 5
_PREDICTED_ROW_COUNT = 50_000
# EBM is too slow for all the tables.
_EBM_TABLE_NAMES = ("iris", "heart", "pima", "autoMPG6")


def _compute_scores(task: Task, y: pd.Series, values: FloatArray) -> dict[str, float]:
    """Return the accuracy and the log loss of probabilities, or the R² of predictions."""
    if task == "regress":
        return {"R²": 1 - compute_mean_squared_error(y, values) / float(np.var(y))}
    class_labels, class_indices = np.unique(y, return_inverse=True)
    accuracy = float(np.mean(values.argmax(axis=1) == class_indices))
    return {"Accuracy": accuracy, "Log loss": compute_error(y, values, class_labels.tolist())}


def _predict_out_of_fold(
    task: Task, table: pd.DataFrame, fold_indices: IntArray
) -> tuple[FloatArray, FloatArray, float]:
    """Return the out-of-fold values of fuzzytx and of LightGBM, and the mean score that fuzzytx reported."""
    x = encode_features(table)
    y = table.iloc[:, -1]
    values, peer_values = np.zeros((2, len(y), y.nunique() if task == "classify" else 1))
    reported_scores = []
    for fold_index in range(_FOLD_COUNT):
        is_test = fold_indices == fold_index
        result = fit_fuzzytx(task, table[~is_test])
        values[is_test] = predict_values(get_model(result), table[is_test])
        reported_scores.append(result.summary["accuracy" if task == "classify" else "r2_holdout"])
        peer = create_default_lightgbm(task).fit(x[~is_test], y[~is_test])
        peer_values[is_test] = predict_peer_values(peer, x[is_test])
    return values, peer_values, float(np.mean(reported_scores))


def compare_accuracy() -> None:
    print_header(
        "Accuracy on fixed folds, mean over the tables",
        "Score",
        "fuzzytx",
        "LightGBM",
        "Tables won",
        "Mean absolute error of the reported score",
    )
    for task in TASKS:
        rows = []
        peer_rows = []
        reported_scores = []
        for _, table, fold_indices in iter_textbook_tables(task):
            values, peer_values, reported_score = _predict_out_of_fold(task, table, fold_indices)
            rows.append(_compute_scores(task, table.iloc[:, -1], values))
            peer_rows.append(_compute_scores(task, table.iloc[:, -1], peer_values))
            reported_scores.append(reported_score)
        for metric in rows[0]:
            scores = np.array([row[metric] for row in rows])
            peer_scores = np.array([row[metric] for row in peer_rows])
            is_loss = metric == "Log loss"
            win_count = (scores < peer_scores if is_loss else scores > peer_scores).sum()
            print_row(
                metric,
                f"{scores.mean():.4f}",
                f"{peer_scores.mean():.4f}",
                f"{win_count} of {len(scores)}",
                "" if is_loss else f"{np.abs(reported_scores - scores).mean():.4f}",
            )


def _measure_speed(task: Task, table: pd.DataFrame, fold_indices: IntArray) -> dict[str, float]:
    x = encode_features(table)
    y = table.iloc[:, -1]
    peer = create_default_lightgbm(task)

    def run_peer_folds() -> None:
        for fold_index in range(_FOLD_COUNT):
            is_test = fold_indices == fold_index
            peer.fit(x[~is_test], y[~is_test]).predict(x[is_test])

    fit_seconds = measure_seconds(lambda: fit_fuzzytx(task, table), 2)
    peer_fit_seconds = measure_seconds(run_peer_folds, 2)
    model = get_model(fit_fuzzytx(task, table))
    row_indices = np.arange(_PREDICTED_ROW_COUNT) % len(table)
    predict_seconds = measure_seconds(functools.partial(model.predict, table.iloc[row_indices]))
    peer_predict_seconds = measure_seconds(functools.partial(peer.predict, x.iloc[row_indices]))
    return {
        "fit_seconds": fit_seconds,
        "peer_fit_seconds": peer_fit_seconds,
        "fit_speedup": peer_fit_seconds / fit_seconds,
        "predict_speedup": peer_predict_seconds / predict_seconds,
        "model_megabytes": measure_model_megabytes(model),
    }


def compare_speed() -> None:
    print_header(
        f"A run with its validation, and LightGBM's 5-fold cross-validation; predicting {_PREDICTED_ROW_COUNT:,} rows",
        "Tables",
        "fuzzytx, total s",
        "LightGBM, total s",
        "Speedup, geometric mean",
        "Worst table",
        "Predict speedup, geometric mean",
        "LightGBM predicts faster on",
        "Largest model, MB",
    )
    for task in TASKS:
        rows = {name: _measure_speed(task, table, folds) for name, table, folds in iter_textbook_tables(task)}
        measurements = pd.DataFrame(rows).T
        fit_speedups = measurements["fit_speedup"]
        predict_speedups = measurements["predict_speedup"]
        print_row(
            f"{len(measurements)} {task}",
            measurements["fit_seconds"].sum(),
            measurements["peer_fit_seconds"].sum(),
            compute_geometric_mean(fit_speedups),
            f"{fit_speedups.idxmin()} {fit_speedups.min():.2f}",
            compute_geometric_mean(predict_speedups),
            ", ".join(f"{name} {speedup:.2f}" for name, speedup in predict_speedups.items() if speedup < 1) or "none",
            measurements["model_megabytes"].max(),
        )


def compare_ebm() -> None:
    print_header("Compared with one fit of InterpretML's EBM", "Table", "fuzzytx, s", "EBM, s", "Speedup")
    peer_classes = {
        "classify": glassbox.ExplainableBoostingClassifier,
        "regress": glassbox.ExplainableBoostingRegressor,
    }
    speedups = []
    for task in TASKS:
        for name, table, _ in iter_textbook_tables(task):
            if name not in _EBM_TABLE_NAMES:
                continue
            seconds = measure_seconds(functools.partial(fit_fuzzytx, task, table))
            peer = peer_classes[task](n_jobs=-1)
            peer_seconds = measure_seconds(functools.partial(peer.fit, table.iloc[:, :-1], table.iloc[:, -1]), 1)
            speedups.append(peer_seconds / seconds)
            print_row(name, seconds, peer_seconds, speedups[-1])
    print_row("Geometric mean", "", "", compute_geometric_mean(speedups))


def compare_column_ranking() -> None:
    print_header("Every column ranked, 5,000 rows × 30", "fuzzytx, s", "ppscore.matrix, s", "Speedup")
    table = generators.generate_numeric_table(5000, 29)
    seconds = measure_seconds(functools.partial(fuzzytx.dependency, table))
    peer_seconds = measure_seconds(functools.partial(ppscore.matrix, table), 1)
    print_row(seconds, peer_seconds, peer_seconds / seconds)


if __name__ == "__main__":
    run_benchmarks(compare_accuracy, compare_speed, compare_ebm, compare_column_ranking)
