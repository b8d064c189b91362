"""Accuracy regression tests on the sample data. Each bound is slightly worse than the defaults' test score."""

import pytest

import fuzzytx


@pytest.mark.parametrize(
    ("dataset_name", "target", "fit_model", "min_score"),
    [
        ("insurance", "charges", fuzzytx.dependency, 0.82),
        ("concrete", "strength", fuzzytx.dependency, 0.9),
        ("diabetes", "diabetes", fuzzytx.classify, 0.735),
        ("iris", "species", fuzzytx.classify, 0.93),
    ],
)
def test_table_score_on_test_set(sample_directory, dataset_name, target, fit_model, min_score):
    table = fuzzytx.read_table(sample_directory / f"{dataset_name}.csv").sample(frac=1, random_state=0)
    train_row_count = len(table) * 2 // 3
    model = fit_model(table[:train_row_count], target).model
    metric = "r2" if fit_model is fuzzytx.dependency else "accuracy"
    assert fuzzytx.predict(model, table[train_row_count:]).summary[metric] > min_score


@pytest.mark.parametrize(
    ("dataset_name", "horizon", "max_relative_mase"),
    [("air_passengers", 12, 0.58), ("electricity", 48, 0.28), ("electricity", 336, 0.095), ("tourism", 8, 0.99)],
)
def test_backtest_mase_relative_to_baseline(sample_directory, dataset_name, horizon, max_relative_mase):
    table = fuzzytx.read_table(sample_directory / f"{dataset_name}.csv")
    key_columns = list(table.columns[:-2]) or None
    summary = fuzzytx.forecast(table, table.columns[-1], horizon, by=key_columns, backtest=3).summary
    assert summary["mase"] / summary["baseline_mase"] < max_relative_mase
