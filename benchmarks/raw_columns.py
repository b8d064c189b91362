"""Tables with text, compared with LightGBM on TF-IDF; and the time and memory of a million short texts."""

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.datasets import DATA_DIRECTORY
from benchmarks.measurement import (
    FUZZYTX_EXECUTABLE,
    compute_geometric_mean,
    create_temporary_directory,
    measure_process,
    print_header,
    print_row,
    run_benchmarks,
    time_call,
)
from benchmarks.table_models import EARLY_STOPPING_ROUNDS, fit_fuzzytx, get_model, sample_validation_mask
from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray

_MAX_PEER_WORDS = 5000
# The peer tokenizes a column with more distinct values, and more words in a value. Other text is a category.
_MAX_PEER_CATEGORIES = 250
_MIN_PEER_WORDS = 1.5


def _predict_with_lightgbm(train: pd.DataFrame, test: pd.DataFrame) -> FloatArray:
    """Fit up to 2,000 trees on the numbers, the category codes and each text column's TF-IDF, and predict `test`."""
    x = pd.concat([train, test]).iloc[:, :-1]
    plain_columns = []
    categorical_indices = []
    blocks = []
    for _, column in x.items():
        if pd.api.types.is_numeric_dtype(column):
            plain_columns.append(column.to_numpy(float))
        elif column.nunique() > _MAX_PEER_CATEGORIES and column.str.count(r"[^\W\d]+").mean() > _MIN_PEER_WORDS:
            vectorizer = TfidfVectorizer(max_features=_MAX_PEER_WORDS, sublinear_tf=True, min_df=3)
            texts = column.fillna("")
            blocks.append(
                sparse.vstack(
                    [vectorizer.fit_transform(texts[: len(train)]), vectorizer.transform(texts[len(train) :])]
                )
            )
        else:
            categorical_indices.append(len(plain_columns))
            plain_columns.append(pd.factorize(column, use_na_sentinel=False)[0].astype(float))
    matrix = sparse.csr_matrix(sparse.hstack([sparse.csr_array(np.column_stack(plain_columns)), *blocks]))
    y = train.iloc[:, -1].to_numpy()
    is_validation = sample_validation_mask(len(train))
    train_set, validation_set = (
        lightgbm.Dataset(matrix[np.flatnonzero(mask)], y[mask], categorical_feature=categorical_indices)
        for mask in (~is_validation, is_validation)
    )
    booster = lightgbm.train(
        {"learning_rate": 0.05, "feature_fraction": 0.6, "lambda_l2": 1, "verbose": -1},
        train_set,
        num_boost_round=2000,
        valid_sets=[validation_set.set_reference(train_set)],
        callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
    )
    return np.asarray(booster.predict(matrix[len(train) :]))


def _predict_with_fuzzytx(train: pd.DataFrame, test: pd.DataFrame) -> tuple[FloatArray, float]:
    """Return the predictions for `test`, and the reported R²."""
    result = fit_fuzzytx("regress", train)
    return get_model(result).predict(test)["prediction"].to_numpy(), result.summary["r2_holdout"]


def generate_repairs(row_count: int, word_count: int = 20_000) -> pd.DataFrame:
    """Return texts of ten words with Zipf frequencies, a number, and a cost that depends on both."""
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(5, word_count + 5)
    indices = rng.choice(word_count, (row_count, 10), p=frequencies / frequencies.sum())
    words = np.array([f"w{k}" for k in range(word_count)], object)
    size = rng.normal(size=row_count)
    cost = rng.normal(size=word_count)[indices].sum(axis=1) + size + rng.normal(size=row_count)
    return pd.DataFrame({"description": list(map(" ".join, words[indices])), "size": size, "cost": cost})


def compare_text_tables() -> None:
    _predict_with_fuzzytx(*[generate_repairs(3000)] * 2)  # No table's time includes compilation.
    print_header(
        "Tables with text; errors relative to LightGBM's",
        *("Table", "Error", "Reported R²", "Measured R²", "CPU seconds", "LightGBM", "Speedup"),
    )
    records = []
    for path in sorted((DATA_DIRECTORY / "data/raw/text").glob("*.parquet")):
        table = pd.read_parquet(path)
        is_test = table.pop("is_test")
        y = table[is_test].iloc[:, -1].to_numpy()
        run = time_call(_predict_with_fuzzytx, table[~is_test], table[is_test])
        peer_run = time_call(_predict_with_lightgbm, table[~is_test], table[is_test])
        predictions, reported_r2 = run.value
        error = metrics.rmse(y, predictions) / metrics.rmse(y, peer_run.value)
        seconds = run.cpu_seconds, peer_run.cpu_seconds
        records.append((error, seconds[1] / seconds[0]))
        print_row(path.stem, error, reported_r2, metrics.r2(y, predictions), *seconds, seconds[1] / seconds[0])
    errors, speedups = zip(*records, strict=True)
    print_row("Geometric mean", compute_geometric_mean(errors), "", "", "", "", compute_geometric_mean(speedups))


def measure_many_texts() -> None:
    print_header("`dependency` on texts of ten words", "Rows", "Seconds", "Peak MB")
    with create_temporary_directory() as directory:
        for row_count in (250_000, 1_000_000):
            path = directory / "repairs.parquet"
            generate_repairs(row_count).to_parquet(path)
            print_row(row_count, *measure_process(FUZZYTX_EXECUTABLE, "dependency", path, "--target=cost", "--quiet"))


if __name__ == "__main__":
    run_benchmarks(compare_text_tables, measure_many_texts)
