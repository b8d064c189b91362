"""The default table method on long, wide and many-class tables, compared with LightGBM."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks import generators
from benchmarks.datasets import Task
from benchmarks.measurement import (
    compute_geometric_mean,
    measure_peak_megabytes,
    measure_seconds,
    print_header,
    print_row,
    run_benchmarks,
    time_call,
)
from benchmarks.table_models import (
    compute_error,
    compute_mean_squared_error,
    create_default_lightgbm,
    encode_features,
    fit_fuzzytx,
    get_model,
    predict_peer_values,
    predict_values,
)
from fuzzytx.core.arrays import FloatArray

type _Case = tuple[str, Task, pd.DataFrame, int]
"""A label, a task, a table, and the number of its last rows that are the test set."""

# Enough to load the kernels that only large tables use.
_WARM_UP_ROW_COUNT = 150_000


def _compare_table(task: Task, table: pd.DataFrame, test_row_count: int) -> tuple[float, float, float, float]:
    """Return the seconds of fuzzytx and of LightGBM to fit and predict, and their log losses or mean squared errors."""
    x = encode_features(table)
    y = table.iloc[:, -1]
    train = slice(-test_row_count)
    test = slice(-test_row_count, None)

    def score_values(values: FloatArray) -> float:
        if task == "regress":
            return compute_mean_squared_error(y[test], values)
        return compute_error(y[test], values, np.unique(y).tolist())

    get_model(fit_fuzzytx(task, table[:_WARM_UP_ROW_COUNT])).predict(table[:10])
    run = time_call(lambda: predict_values(get_model(fit_fuzzytx(task, table[train])), table[test]))
    peer_run = time_call(lambda: predict_peer_values(create_default_lightgbm(task).fit(x[train], y[train]), x[test]))
    return run.wall_seconds, peer_run.wall_seconds, score_values(run.value), score_values(peer_run.value)


def _print_comparison(title: str, cases: Iterable[_Case]) -> None:
    print_header(title, "Table", "fuzzytx, s", "LightGBM, s", "Speedup", "Error", "LightGBM's")
    speedups = []
    for label, task, table, test_row_count in cases:
        seconds, peer_seconds, error, peer_error = _compare_table(task, table, test_row_count)
        speedups.append(peer_seconds / seconds)
        print_row(label, seconds, peer_seconds, speedups[-1], f"{error:.4f}", f"{peer_error:.4f}")
    print_row("Geometric mean", "", "", compute_geometric_mean(speedups), "", "")


def _iter_million_row_cases() -> Iterator[_Case]:
    for name in generators.TARGET_FUNCTIONS:
        yield name, "regress", generators.generate_numeric_table(1_200_000, function_name=name), 200_000
    for name, class_count in [("Friedman", 2), ("steps", 2), ("kinks", 4)]:
        table = generators.generate_numeric_table(1_200_000, function_name=name, class_count=class_count)
        yield f"{name}, {class_count} classes", "classify", table, 200_000


def _iter_shape_cases() -> Iterator[_Case]:
    yield "50,000 rows × 20", "regress", generators.generate_numeric_table(70_000), 20_000
    yield "10,000 rows × 1,000", "regress", generators.generate_numeric_table(15_000, 1000), 5000
    yield "20,000 rows, 30 classes", "classify", generators.generate_numeric_table(25_000, class_count=30), 5000
    table = generators.generate_numeric_table(250_000, 6)
    rng = np.random.default_rng(1)
    shops = rng.integers(10_000, size=len(table))
    table.insert(0, "shop", [f"s{shop}" for shop in shops])
    table["y"] += 2 * rng.normal(size=10_000)[shops]
    yield "200,000 rows, 10,000 categories", "regress", table, 50_000


def compare_million_rows() -> None:
    _print_comparison(
        "Fit 1 million rows × 20 and predict 200,000; squared error or log loss", _iter_million_row_cases()
    )


def compare_shapes() -> None:
    _print_comparison("Other shapes, compared with one LightGBM fit", _iter_shape_cases())


def measure_scaling() -> None:
    print_header("Scaling with the rows, 20 columns", "Rows", "Seconds", "Peak memory with the table, × table size")
    for row_count in (1_000_000, 10_000_000):
        table = generators.generate_numeric_table(row_count)
        run_fit = functools.partial(fuzzytx.dependency, table, "y")
        seconds = measure_seconds(run_fit, 2)
        print_row(f"{row_count:,}", seconds, 1 + 1e6 * measure_peak_megabytes(run_fit) / table.memory_usage().sum())


if __name__ == "__main__":
    run_benchmarks(compare_million_rows, compare_shapes, measure_scaling)
