"""`compare` and `outliers`: their time on large tables, and planted errors beside PyOD's detectors."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks import isolated_peers
from benchmarks.datasets import iter_business_tables
from benchmarks.measurement import print_header, print_row, run_benchmarks, time_call
from benchmarks.peer_process import call_in_peer_process

ERROR_KINDS = ("unit", "swap", "label")
_MAX_ROW_COUNT = 4000
_ERROR_SHARE = 0.01
# A column is predictable from this held-out R² in `dependency`; for labels, that of the class indicators.
_MIN_PREDICTABLE_R2 = 0.8
_MIN_AMOUNT_VALUE_COUNT = 20


class PlantedTable(NamedTuple):
    """A table with wrong cells. `errors` has a row for each: its `row`, `column` and `kind`."""

    table: pd.DataFrame
    errors: pd.DataFrame


def generate_correlated_table(row_count: int, column_count: int) -> pd.DataFrame:
    """Return amounts, measurements and labels that depend on four common factors."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(row_count, 4))
    columns: dict[str, object] = {}
    for j in range(column_count):
        loadings = rng.normal(size=4)
        score = factors @ loadings / np.linalg.norm(loadings) + rng.normal(0, 0.2, row_count)
        if j % 3 == 0:
            columns[f"amount{j}"] = np.exp(5 + 0.7 * score).round(2)
        elif j % 3 == 1:
            columns[f"measurement{j}"] = (50 + 10 * score).round(2)
        else:
            level_count = 2 + j // 3
            columns[f"label{j}"] = pd.qcut(score, level_count, [f"level{k}" for k in range(level_count)])
    return pd.DataFrame(columns)


def time_compare() -> None:
    print_header("`compare`, on one thread", "Rows", "Columns", "CPU seconds", "Largest part", "Its size", "True size")
    for row_count, column_count in [(2000, 12), (100_000, 12), (1_000_000, 12), (1_000_000, 30)]:
        table = generate_correlated_table(row_count, column_count)
        rng = np.random.default_rng(1)
        table["period"] = rng.integers(2, size=row_count)
        is_shifted = (table["period"] == 1) & (table["label5"] == "level0")
        table["y"] = table["measurement1"] + np.sqrt(table["amount0"]) + 12 * is_shifted + rng.normal(0, 5, row_count)
        fuzzytx.compare(table.head(1000), "y", "period", jobs=1)  # This loads the kernels.
        call = time_call(fuzzytx.compare, table, "y", "period", jobs=1)
        part = call.value.table.iloc[int(call.value.table["contribution"].abs().argmax())]
        name = f"{part['effect']}: {part['column']}, {part['segment']}"
        print_row(f"{row_count:,}", column_count, call.cpu_seconds, name, float(part["contribution"]), 4.0)


def time_outliers() -> None:
    print_header("`outliers`, on one thread", "Rows", "Columns", "CPU seconds", "Planted", "Found", "False")
    fuzzytx.outliers(generate_correlated_table(300, 9), jobs=1)  # This loads the kernels.
    for row_count, column_count in [(2000, 12), (100_000, 30)]:
        table = generate_correlated_table(row_count, column_count)
        rows = np.arange(0, row_count, 200)
        table.loc[rows, "amount0"] *= 100
        call = time_call(fuzzytx.outliers, table, jobs=1)
        is_planted = call.value.table["row"].isin(rows) & (call.value.table["column"] == "amount0")
        print_row(f"{row_count:,}", column_count, call.cpu_seconds, len(rows), is_planted.sum(), (~is_planted).sum())


def list_predictable_columns(table: pd.DataFrame) -> list[str]:
    ranking = fuzzytx.dependency(table, jobs=1).table
    return list(ranking.loc[ranking["r2_holdout"] >= _MIN_PREDICTABLE_R2, "target"])


def plant_errors(table: pd.DataFrame, predictable_names: list[str], seed: int) -> PlantedTable:
    """Plant one error in each of 1% of the rows, taking the kinds that the table allows in turn.

    A unit slip multiplies or divides an amount by 10, 100 or 1,000. A swap exchanges an amount with that of any other
    column that differs by a factor of 2 or more. A wrong label is that of another row.
    """
    rng = np.random.default_rng(seed)
    numbers = table.select_dtypes("number")
    amounts = [name for name in numbers.columns if numbers[name].nunique() >= _MIN_AMOUNT_VALUE_COUNT]
    table = table.astype(dict.fromkeys(amounts, float))
    predictable_amounts = [name for name in predictable_names if name in amounts]
    labels = [name for name in predictable_names if name not in numbers]
    columns_by_kind = {"unit": predictable_amounts, "swap": predictable_amounts * (len(amounts) > 1), "label": labels}
    kinds = [kind for kind in ERROR_KINDS if columns_by_kind[kind]]
    errors = []
    row_count = 0
    for row in rng.permutation(len(table) if kinds else 0).tolist():
        kind = kinds[row_count % len(kinds)]
        name = str(rng.choice(columns_by_kind[kind]))
        value = table.at[row, name]
        if kind == "label":
            changes = {name: table.at[rng.integers(len(table)), name]}
        elif kind == "unit":
            changes = {name: value * 10.0 ** rng.choice([-3, -2, -1, 1, 2, 3])}
        else:
            other_name = str(rng.choice([other for other in amounts if other != name]))
            other_value = table.at[row, other_name]
            is_distinct = abs(value - other_value) >= max(abs(value), abs(other_value)) / 2
            changes = {name: other_value, other_name: value} if is_distinct else {name: value}
        if pd.isna([value, *changes.values()]).any() or changes[name] == value:
            continue
        for changed_name, new_value in changes.items():
            table.at[row, changed_name] = new_value
            errors.append((row, changed_name, kind))
        row_count += 1
        if row_count >= _ERROR_SHARE * len(table):
            break
    return PlantedTable(table, pd.DataFrame(errors, columns=["row", "column", "kind"]))


def score_top_rows(planted: PlantedTable, cells: pd.DataFrame) -> dict[str, float]:
    """Score the worst cell of each of the first k rows of `cells`, where k rows have an error."""
    kinds = planted.errors.groupby("row")["kind"].first()
    top = cells.drop_duplicates("row").head(len(kinds))
    is_found = pd.Series(kinds.index.isin(top["row"]), kinds.index)
    return {
        "rows": float(is_found.mean()),
        "cells": len(top.merge(planted.errors, on=["row", "column"])) / len(kinds),
        **{kind: float(is_found[kinds == kind].mean()) for kind in ERROR_KINDS},
    }


def compare_planted_errors() -> None:
    headings = ["Rows", "Cells", "Unit slips", "Swaps", "Labels", "IsolationForest", "ECOD"]
    print_header("Planted errors: precision of the top k, and recall by kind", "Table", *headings)
    scores = []
    for name, table in iter_business_tables():
        table = table.sample(min(len(table), _MAX_ROW_COUNT), random_state=5).reset_index(drop=True)
        planted = plant_errors(table, list_predictable_columns(table), seed=0)
        if planted.errors.empty:
            continue
        row_count = planted.errors["row"].nunique()
        score = score_top_rows(planted, fuzzytx.outliers(planted.table, top=3 * row_count, jobs=1).table)
        for detector, row_scores in call_in_peer_process(isolated_peers.run_pyod, planted.table).items():
            score[detector] = float(np.isin(np.argsort(-row_scores)[:row_count], planted.errors["row"]).mean())
        scores.append(score)
        print_row(name, *("" if np.isnan(value) else f"{value:.0%}" for value in score.values()))
    print_row("Mean", *(f"{value:.0%}" for value in pd.DataFrame(scores).mean()))


if __name__ == "__main__":
    run_benchmarks(time_compare, time_outliers, compare_planted_errors)
