"""The stability, fidelity and speed of explanations on the business tables, and the cost of the exported SQL."""

import functools

import duckdb
import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.datasets import get_task, iter_business_tables, split_train_test
from benchmarks.measurement import (
    compute_geometric_mean,
    measure_seconds,
    print_header,
    print_row,
    run_benchmarks,
    time_call,
)
from benchmarks.table_models import (
    compute_error,
    encode_features,
    fit_early_stopped_lightgbm,
    fit_fuzzytx,
    get_model,
    predict_values,
)

_PERMUTED_ROW_COUNT = 4000
_EXPLAINED_ROW_COUNT = 2000
_SQL_ROW_COUNT = 100_000


def _compute_permutation_errors(model: fuzzytx.Model, test: pd.DataFrame, columns: list[str]) -> pd.Series:
    """Return the error on `test` with each of `columns` permuted in turn."""
    permutation = np.random.default_rng(0).permutation(len(test))
    errors = {}
    for column in columns:
        values = predict_values(model, test.assign(**{column: test[column].array[permutation]}))
        errors[column] = compute_error(test.iloc[:, -1], values, model.get_class_labels())
    return pd.Series(errors, dtype=float)


def _evaluate_importance(table: pd.DataFrame) -> tuple[float, int, float]:
    """Return the largest range of an importance over 3 seeds, the top-5 overlap, and the speedup of `reasons`."""
    train, test = split_train_test(table)
    results = [fit_fuzzytx(get_task(table), train, seed=seed) for seed in range(3)]
    importances = pd.concat([result.tables["columns"].set_index("column")["importance"] for result in results], axis=1)
    max_range = float((importances.max(axis=1) - importances.min(axis=1)).max())
    model = get_model(results[0])
    permutation_errors = _compute_permutation_errors(model, test[:_PERMUTED_ROW_COUNT], list(importances.index))
    overlap_count = int(permutation_errors.nlargest(5).index.isin(importances.index[:5]).sum())
    x = encode_features(table)
    peer = fit_early_stopped_lightgbm(x[: len(train)], train.iloc[:, -1])
    peer_seconds = measure_seconds(functools.partial(peer.predict, x[:_EXPLAINED_ROW_COUNT], pred_contrib=True), 1)
    seconds = measure_seconds(functools.partial(model.predict, table[:_EXPLAINED_ROW_COUNT], reasons=3), 2)
    return max_range, overlap_count, peer_seconds / seconds


def compare_importance() -> None:
    print_header(
        "Column importance and reasons",
        "Table",
        "Largest range of an importance over 3 seeds",
        "Top 5 shared with permutation importance",
        "Reasons, × pred_contrib",
    )
    rows = []
    for name, table in iter_business_tables():
        rows.append(_evaluate_importance(table))
        print_row(name, *rows[-1])
    ranges, overlap_counts, speedups = np.transpose(rows)
    print_row("Maximum; mean; geometric mean", ranges.max(), overlap_counts.mean(), compute_geometric_mean(speedups))


def _execute_query(connection: duckdb.DuckDBPyConnection, query: str) -> pd.DataFrame:
    return connection.execute(query).df()


def measure_sql() -> None:
    print_header(
        f"{_SQL_ROW_COUNT:,} rows in DuckDB, limited to 1 GB with no spilling",
        "Table",
        "SQL, MB",
        "Seconds",
        "Largest difference, in standard deviations",
    )
    for name, table in iter_business_tables():
        model = get_model(fit_fuzzytx(get_task(table), split_train_test(table)[0]))
        rows = table.sample(_SQL_ROW_COUNT, replace=True, random_state=0)
        query = fuzzytx.to_sql(model)
        with duckdb.connect(config={"memory_limit": "1GB", "temp_directory": ""}) as connection:
            connection.register("data", rows)
            output, seconds, _ = time_call(_execute_query, connection, query)
        expected = model.predict(rows)[output.columns[-1]].to_numpy()
        max_difference = float(np.abs(output.iloc[:, -1].to_numpy() - expected).max() / expected.std())
        print_row(name, len(query) / 1e6, seconds, max_difference)


if __name__ == "__main__":
    run_benchmarks(compare_importance, measure_sql)
