"""Prediction and reports with a saved model of related tables."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.api.predict import predict_stream
from fuzzytx.io.formats import parquet
from fuzzytx.io.reader import TableReader
from fuzzytx.related.aggregates import Aggregate
from fuzzytx.related.sources import group_paths_by_name
from fuzzytx.related.wording import AggregateFormatter


def test_prediction_of_row_is_independent_of_other_rows(shop, churn_result):
    customers, orders = shop
    expected = churn_result.model.predict(customers, related={"orders": orders})
    actual = churn_result.model.predict(customers[::-40], related={"orders": orders.rename(columns=str.upper)})
    pd.testing.assert_frame_equal(actual, expected[::-40])


def test_entity_without_rows_is_normal(shop, churn_result, caplog):
    newcomer = shop[0].head(1).assign(customer=1)
    outputs = [churn_result.model.predict(newcomer, related={"orders": rows}) for rows in (shop[1], shop[1][:0])]
    pd.testing.assert_frame_equal(*outputs)
    assert outputs[0]["status"].tolist() == ["ok"]
    assert not caplog.text


def test_cutoff_defaults_to_latest_without_its_column(shop, churn_result, caplog):
    customers, orders = shop
    next_day = orders["order_date"].max() + pd.Timedelta(days=1)
    expected = churn_result.model.predict(customers, related={"orders": orders}, as_of=next_day)
    actual = churn_result.model.predict(customers.drop(columns="snapshot_date"), related={"orders": orders})
    pd.testing.assert_frame_equal(actual, expected)
    assert f"the cutoff is latest: {next_day:%Y-%m-%d}" in caplog.text


@pytest.mark.parametrize("options", [{"max_terms": 1}, {"command": fuzzytx.rules, "top": 1, "max_order": 1}])
def test_only_used_aggregates_are_computed(shop, train_churn, options):
    customers, orders = shop
    trained = train_churn(**options)
    (table,) = trained.model.tables
    needed_orders = orders[["customer", "order_date", *(column.name for column in table.columns)]]
    assert needed_orders.shape[1] < orders.shape[1]
    features = fuzzytx.predict(trained, customers, related={"orders": needed_orders}, features=True).features()
    assert 2 < features.shape[1] <= 4
    pd.testing.assert_frame_equal(features, trained.features()[features.columns])


def test_missing_or_unknown_table_is_error(shop, churn_result):
    customers, orders = shop
    for related in (None, {"refunds": orders}):
        with pytest.raises(fuzzytx.FuzzytxError, match="needs the related table 'orders'"):
            churn_result.model.predict(customers, related=related)
    with pytest.raises(fuzzytx.UsageError, match="not trained with the related table 'refunds'"):
        churn_result.model.predict(customers, related={"orders": orders, "refunds": orders})
    with pytest.raises(fuzzytx.UsageError, match="trained without related tables"):
        fuzzytx.predict(churn_result.model.inner, customers, related={"orders": orders})


def test_importance_adds_up_by_related_column(churn_result):
    importances = churn_result.tables["columns"].set_index("column")["importance"]
    related = churn_result.tables["related"].set_index(["table", "column"])["importance"]
    assert related["orders", "amount"] == pytest.approx(importances.filter(like="orders.amount_").sum())
    assert f"`orders` {importances.filter(like='orders.').sum():.0%}" in churn_result.headline
    pd.testing.assert_frame_equal(fuzzytx.show(churn_result).tables["related"], churn_result.tables["related"])


def test_reasons_state_true_recency_in_words(shop, churn_result):
    reasons = churn_result.model.predict(shop[0], related={"orders": shop[1]}, reasons=3).filter(like="reason")
    texts = reasons.stack().dropna().droplevel(1)
    assert not texts.str.contains("orders.", regex=False).any()
    days = texts.str.extract(r"^no order in (\d+) days \(\+[\d.]+\)$")[0].dropna().astype(float)
    assert len(days) > 10
    np.testing.assert_array_equal(days, churn_result.features()["orders.recency"][days.index])


@pytest.mark.parametrize(
    ("aggregate", "value", "phrase"),
    [
        (Aggregate("recency"), 1.9, "last order 1 day ago"),
        (Aggregate("recency"), np.nan, "no order"),
        (Aggregate("tenure"), 0.25, "first order 6 hours ago"),
        (Aggregate("count", window=30), 0, "no order in the last 30 days"),
        (Aggregate("count", "category", level="toys"), 1200, "1,200 orders with category toys"),
        (Aggregate("sum", "amount", 1), 12.5, "total amount of orders in the last day is 12.5"),
    ],
)
def test_phrase(churn_result, aggregate, value, phrase):
    assert AggregateFormatter(churn_result.model.tables[0]).describe_value(aggregate, value) == phrase


def test_drift_of_related_table_is_reported(shop, churn_result):
    customers, orders = shop
    assert fuzzytx.predict(churn_result, customers, related={"orders": orders}, fail_on_drift=True).ok
    stale_orders = orders[orders["order_date"] < "2024-01-01"]
    result = fuzzytx.predict(churn_result, customers, related={"orders": stale_orders}, fail_on_drift=True)
    assert not result.ok
    assert "orders.recency" in result.summary["drifted"]


def test_streamed_chunks_get_matching_aggregates(shop, churn_result, tmp_path, monkeypatch):
    customers, orders = shop
    customers.to_parquet(tmp_path / "customers.parquet")
    monkeypatch.setattr(parquet, "_MIN_BATCH_ROW_COUNT", 64)
    monkeypatch.setattr(parquet, "_BATCH_CELL_COUNT", 64)
    keywords = {"level": None, "related": {"orders": orders}}
    result = predict_stream(churn_result.model, TableReader(tmp_path / "customers.parquet"), keywords)
    batches = [batch["p_yes"] for batch in result.iter_batches()]
    assert len(batches) > 1
    expected = churn_result.model.predict(customers, related={"orders": orders})["p_yes"]
    np.testing.assert_array_equal(np.concatenate(batches), expected)


@pytest.mark.parametrize(
    "path", ["a/orders.csv.gz", "orders_*.csv", "orders/", "a/orders/year=*/*.parquet", "orders=june.csv"]
)
def test_table_name_from_path(path):
    assert list(group_paths_by_name([path])) == ["orders"]


def test_command_line_goes_from_files_to_scores(cli, shop, churn_result, tmp_path):
    customers, orders = shop
    customers.to_csv(tmp_path / "customers.csv", index=False)
    orders.to_csv(tmp_path / "orders.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    options = "--related orders.csv --key customer --as-of snapshot_date --related-time order_date"
    cli(*f"classify customers.csv --target churn {options} --model m --features features.csv".split())
    assert list(pd.read_csv(tmp_path / "features.csv")) == list(churn_result.features())
    stdout, _ = cli("predict", "m", "customers.csv", "--related", "orders.csv")
    expected = churn_result.model.predict(customers, related={"orders": orders})["p_yes"]
    np.testing.assert_allclose(pd.read_csv(io.StringIO(stdout))["p_yes"], expected)
    _, stderr = cli("predict", "m", "customers.csv", status=1)
    assert re.search("needs the related table 'orders'.*\n.*--related orders=FILE", stderr)


def test_entities_with_equal_aggregates_are_not_duplicates(shop, train_churn):
    customers, orders = shop
    result = train_churn(customers, orders[orders["customer"] % 3 > 0])
    assert "repeated_rows" not in result.summary
    assert result.summary["holdout_rows"] == len(customers)
