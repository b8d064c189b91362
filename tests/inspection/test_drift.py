import json

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import UsageError
from fuzzytx.inspection.drift import build_reference_histogram


@pytest.mark.parametrize(("row_count", "run_count"), [(1, 30), (12, 30), (300, 20), (50_000, 1)])
def test_no_false_alarm_on_later_rows_of_same_distribution(customer_model, make_customers, row_count, run_count):
    for seed in range(1, run_count + 1):
        rows = make_customers(row_count, seed, first_day=100 * seed)
        assert fuzzytx.predict(customer_model, rows, fail_on_drift=True).ok


@pytest.mark.parametrize(
    ("column", "transform", "expected_text"),
    [
        pytest.param("tenure", lambda values: values / 12, "in training, 3.0", id="unit"),
        pytest.param("tenure", lambda values: values * 0 + 36, "100% now", id="constant"),
        pytest.param(
            "tenure",
            lambda values: values.mask(values % 2 == 0),
            "missing: 0% of rows in training, 52% now",
            id="missing",
        ),
        pytest.param("plan", lambda values: values.str.upper(), "never saw: 100%", id="unseen"),
        pytest.param("plan", lambda values: values.replace("a", "b"), "of rows in training", id="merged"),
    ],
)
def test_drift_in_important_column_is_described(customer_model, make_customers, column, transform, expected_text):
    rows = make_customers(1000, 1)
    result = fuzzytx.predict(customer_model, rows.assign(**{column: transform(rows[column])}))
    first_row = result.tables["drift"].iloc[0]
    assert result.ok
    assert result.summary["drifted"] == [column]
    assert first_row["column"] == column
    assert expected_text in first_row["change"]


def test_change_in_noise_column_is_not_drift(customer_model, make_customers):
    assert fuzzytx.predict(customer_model, make_customers(5000, 1).assign(noise=9), fail_on_drift=True).ok


def test_fail_on_drift_exits_3_after_writing_predictions(customer_model, make_customers, cli, tmp_path):
    customer_model.save(tmp_path / "model")
    make_customers(500, 1).eval("tenure = tenure / 12").to_csv(tmp_path / "rows.csv", index=False)
    stdout, stderr = cli("predict", "model", "rows.csv", "--fail-on-drift", "--level", 80, "--format", "json", status=3)
    tables = json.loads(stdout)["tables"]
    assert len(tables["predictions"]) == 500
    assert tables["drift"][0]["column"] == "tenure"
    assert "column 'tenure' has drifted" in stderr


def test_fail_on_drift_rejects_format_1_model(repository_root):
    path = repository_root / "tests/serialization/released/1/dependency-auto.model"
    with pytest.raises(UsageError, match="refit it"):
        fuzzytx.predict(path, pd.read_parquet(path.with_suffix(".parquet")), fail_on_drift=True)


def test_exposure_drifts_on_unit_change_but_not_on_whole_years():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(2000), "years": rng.uniform(0.1, 1, 2000)})
    result = fuzzytx.dependency(table.assign(y=rng.poisson(3 * table["x"] * table["years"])), "y", exposure="years")
    for years, expected_columns in [(365 * table["years"], ["years"]), (np.nan, ["years"]), (1, [])]:
        assert fuzzytx.predict(result, table.assign(years=years)).summary["drifted"] == expected_columns


def test_values_far_outside_training_range_get_notice(customer_model, make_customers, caplog):
    customer_model.predict(make_customers(50, 1).assign(tenure=[-999, 75] * 25))
    assert "column 'tenure': 25 rows of 50 far outside the training range" in caplog.text


def test_significance_is_corrected_for_column_count():
    values = np.tile([0.0, 1.0], 500)
    histogram = build_reference_histogram(values, 2, values, values[None], compare_values=True)
    statistics = histogram.count_values(np.repeat([0.0, 1.0], [73, 27]))
    assert histogram.measure_drift(statistics, column_count=1).is_significant
    assert not histogram.measure_drift(statistics, column_count=200).is_significant


def test_unseen_categories_at_singleton_rate_are_not_significant():
    values = np.append(np.zeros(700), np.arange(1, 301))
    histogram = build_reference_histogram(values, 301, values, values[None], compare_values=True)
    statistics = histogram.count_values(np.repeat([0.0, 301.0], [700, 300]))
    assert not histogram.measure_drift(statistics, column_count=1).is_significant
