"""Unseen categories are predicted as the pooled single-row categories."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import fuzzytx


def make_rows(seed, row_count=2000):
    """Return rows of 5 frequent products, and 15% of rare ones, which cost 3 more and have one or two rows each."""
    rng = np.random.default_rng(seed)
    is_rare = rng.random(row_count) < 0.15
    product = np.where(is_rare, rng.integers(5, 900, row_count), rng.integers(5, size=row_count))
    table = pd.DataFrame({"product": [f"p{code}" for code in product], "x": rng.normal(size=row_count)})
    table["y"] = 3 * is_rare + table["x"] + rng.normal(0, 0.3, row_count)
    table.loc[::100, "product"] = None
    return table


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("pooling") / "y.model"
    fuzzytx.dependency(make_rows(0), "y").model.save(path)
    return fuzzytx.load(path)


def test_unseen_category_gets_pooled_effect(model):
    predictions = model.predict({"product": ["new", "p0"], "x": [0.0, 0.0]}, explain=True)
    assert predictions["status"].tolist() == ["unseen category: product", "ok"]
    np.testing.assert_allclose(predictions["prediction"], [3, 0], atol=0.3)
    np.testing.assert_allclose(predictions.filter(like="contribution_").sum(axis=1), predictions["prediction"])


def test_sql_matches_predict(model):
    rows = make_rows(1, 300).drop(columns="y")
    with duckdb.connect() as connection:
        connection.register("rows_to_score", rows)
        actual = connection.sql(fuzzytx.to_sql(model, "rows_to_score")).df()
    expected = model.predict(rows)
    np.testing.assert_allclose(np.sort(actual["prediction"]), np.sort(expected["prediction"]), atol=1e-6)


def test_expected_rate_of_unseen_categories_is_not_drift(model):
    histogram = model.reference_histograms[0]
    codes = model.encoding.inputs[0].encode(make_rows(1, 4000)["product"])
    assert not histogram.measure_drift(histogram.count_values(codes), column_count=2).is_significant
