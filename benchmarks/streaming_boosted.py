"""`mfad --method boosted`, compared with the in-memory fit, LightGBM and XGBoost's external memory."""

from collections.abc import Callable
from pathlib import Path
from typing import override

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import xgboost

import fuzzytx
from benchmarks import generators
from benchmarks.generated_files import TableGenerator, write_parquet_chunks
from benchmarks.measurement import (
    FUZZYTX_EXECUTABLE,
    create_temporary_directory,
    measure_process,
    print_header,
    print_row,
    run_benchmarks,
    time_call,
)
from benchmarks.table_models import compute_mean_squared_error, create_default_lightgbm, get_model

_GENERATORS: dict[str, TableGenerator] = {
    "Friedman": lambda row_count, seed: generators.generate_numeric_table(row_count, seed=seed),
    "dense network": lambda row_count, seed: generators.generate_numeric_table(
        row_count, function_name="dense network", seed=seed
    ),
    "20,000 shops": generators.generate_customer_table,
}
_TEST_ROW_COUNT = 500_000
# No training chunk has this seed.
_TEST_SEED = 99
# XGBoost is stopped after this multiple of the time of fuzzytx.
_TIMEOUT_RATIO = 4
_TREES_PER_EVALUATION = 10


def _compute_test_error(result: fuzzytx.Result, test: pd.DataFrame) -> float:
    return compute_mean_squared_error(test["y"], get_model(result).predict(test)["prediction"])


def _to_lightgbm_features(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns="y").astype({"kind": "category"} if "kind" in table else {})


def measure_scaling() -> None:
    print_header("Parquet of 20 columns, as a whole command", "Million rows", "Seconds", "Peak, MB")
    with create_temporary_directory() as directory:
        path = directory / "table.parquet"
        for million_row_count in (5, 50):
            write_parquet_chunks(_GENERATORS["Friedman"], path, million_row_count)
            usage = measure_process(FUZZYTX_EXECUTABLE, "mfad", path, "--target=y", "--method=boosted", repeat_count=2)
            print_row(million_row_count, *usage)


def compare_accuracy() -> None:
    print_header(
        f"Ten million rows; mean squared error on {_TEST_ROW_COUNT:,} others. LightGBM's time excludes reading",
        "Target",
        "Error",
        "In memory",
        "On a million rows",
        "Seconds",
        "LightGBM's",
        "Speedup",
        "LightGBM's error",
    )
    with create_temporary_directory() as directory:
        path = directory / "table.parquet"
        for name, generate_table in _GENERATORS.items():
            write_parquet_chunks(generate_table, path, 10)
            test = generate_table(_TEST_ROW_COUNT, _TEST_SEED)
            fit = time_call(fuzzytx.mfad, path, "y", method="boosted")
            table = pd.read_parquet(path)
            results = [fit.value, fuzzytx.dependency(table, "y"), fuzzytx.dependency(table[:1_000_000], "y")]
            peer_fit = time_call(create_default_lightgbm("regress").fit, _to_lightgbm_features(table), table["y"])
            peer_error = compute_mean_squared_error(test["y"], peer_fit.value.predict(_to_lightgbm_features(test)))
            print_row(
                name,
                *(f"{_compute_test_error(result, test):.4f}" for result in results),
                fit.wall_seconds,
                peer_fit.wall_seconds,
                peer_fit.wall_seconds / fit.wall_seconds,
                f"{peer_error:.4f}",
            )


class _RowGroupIterator(xgboost.DataIter):  # type: ignore[misc, unused-ignore]
    """Supplies the row groups of a Parquet file to XGBoost."""

    def __init__(self, path: Path) -> None:
        self._file = pq.ParquetFile(path)
        self._row_group_index = 0
        super().__init__(cache_prefix=str(path.with_name("cache")))

    @override
    def next(self, input_data: Callable[..., None]) -> bool:
        if self._row_group_index == self._file.num_row_groups:
            return False
        rows = self._file.read_row_group(self._row_group_index).to_pandas()
        input_data(data=rows.drop(columns="y"), label=rows["y"])
        self._row_group_index += 1
        return True

    @override
    def reset(self) -> None:
        self._row_group_index = 0


def _train_xgboost(path: Path, test: pd.DataFrame, target_error: float, timeout: float) -> tuple[float, float, int]:
    """Add trees until `target_error` or `timeout`. Return the training seconds, the error and the tree count."""
    matrix, seconds, _ = time_call(xgboost.ExtMemQuantileDMatrix, _RowGroupIterator(path))
    booster = xgboost.Booster({}, [matrix])
    error = np.inf
    tree_count = 0
    while error > target_error and seconds < timeout:
        for _ in range(_TREES_PER_EVALUATION):
            seconds += time_call(booster.update, matrix, tree_count).wall_seconds
            tree_count += 1
        error = compute_mean_squared_error(test["y"], booster.inplace_predict(test.drop(columns="y")))
    return seconds, error, tree_count


def compare_external_memory() -> None:
    print_header(
        "Ten million rows, compared with XGBoost's external memory",
        "Target",
        "Seconds",
        "Error",
        "XGBoost's seconds",
        "XGBoost's error",
        "XGBoost's trees",
    )
    with create_temporary_directory() as directory:
        path = directory / "table.parquet"
        for name in ("Friedman", "dense network"):
            write_parquet_chunks(_GENERATORS[name], path, 10)
            test = _GENERATORS[name](_TEST_ROW_COUNT, _TEST_SEED)
            result, seconds, _ = time_call(fuzzytx.mfad, path, "y", method="boosted")
            error = _compute_test_error(result, test)
            peer_seconds, peer_error, tree_count = _train_xgboost(path, test, error, _TIMEOUT_RATIO * seconds)
            peer_error_text = f"{peer_error:.4f}" if tree_count else "still loading"
            print_row(name, seconds, f"{error:.4f}", peer_seconds, peer_error_text, tree_count)


if __name__ == "__main__":
    run_benchmarks(measure_scaling, compare_accuracy, compare_external_memory)
