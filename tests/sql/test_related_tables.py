import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest

import fuzzytx
from benchmarks.customer_orders import generate_customer_orders
from tests.related_tables import train_on_products

OPTIONS = {"key": "customer", "as_of": "snapshot_date", "related_time": "order_date"}
POSTGRES_TYPES = {"f": "double precision", "i": "bigint", "b": "boolean", "M": "timestamp"}


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def predict_with_tables(request):
    """A function that loads DataFrames by name into each database, and runs a model's query on the table `data`."""
    dialect = request.param

    def run_query(model, tables, **keywords):
        query = fuzzytx.to_sql(model, dialect=dialect, keep=["customer"], **keywords)
        if dialect == "duckdb":
            with duckdb.connect(config={"threads": 1}) as connection:
                for name, rows in tables.items():
                    connection.register(name, rows)
                return connection.execute(query).df()
        if dialect == "sqlite":
            with closing(sqlite3.connect(":memory:")) as connection:
                for name, rows in tables.items():
                    rows.to_sql(name, connection)
                return pd.read_sql(query, connection)
        connection = request.getfixturevalue("postgres")
        for name, rows in tables.items():
            columns = [f'"{column}" {POSTGRES_TYPES.get(dtype.kind, "text")}' for column, dtype in rows.dtypes.items()]
            connection.execute(f"CREATE TABLE {name} ({', '.join(columns)}); SET jit = off")
            with connection.cursor().copy(f"COPY {name} FROM STDIN CSV") as copy:
                copy.write(rows.to_csv(index=False, header=False))
            connection.execute(f"ANALYZE {name}")
        cursor = connection.execute(query)
        return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])

    return run_query


@pytest.fixture(scope="module")
def trained():
    """A model of a dated table with padded keys, and of one without times; and those tables."""
    rng = np.random.default_rng(0)
    customers, orders = generate_customer_orders(rng, 250)
    orders = orders.assign(
        customer=orders["customer"].map("{:06} ".format),
        order_date=orders["order_date"] + pd.to_timedelta(rng.integers(86_400_000, size=len(orders)), "ms"),
        category=orders["category"].replace({"toys": "kid's, toys"}),
        amount=orders["amount"].mask(rng.random(len(orders)) < 0.1),
    )
    cards = pd.DataFrame({"customer": rng.choice(customers["customer"], 300) * 1.0, "is_gold": rng.random(300) < 0.5})
    gold_counts = customers["customer"].map(cards.groupby("customer")["is_gold"].sum()).fillna(0)
    customers["value"] = gold_counts + 3 * (customers.pop("churn") == "no")
    related = {"orders": orders, "cards": cards}
    return fuzzytx.dependency(customers, "value", related=related, jobs=1, **OPTIONS).model, customers, related


@pytest.mark.parametrize("as_of", [None, "latest", "2024-05-01 12:30"])
def test_query_equals_predict(predict_with_tables, trained, as_of):
    model, customers, related = trained
    assert all(table.aggregates for table in model.tables)
    rows = pd.concat([customers[::-9], customers[:9].assign(snapshot_date=pd.Timestamp("2023-11-05")), customers[:2]])
    rows["customer"] = rows["customer"].astype(str).mask(np.arange(len(rows)) == 3).replace({"1002": "new"})
    actual = predict_with_tables(model, {"data": rows, **related}, as_of=as_of)
    expected = model.predict(rows, related=related, as_of=as_of)
    assert actual["customer"].fillna("").tolist() == rows["customer"].fillna("").tolist()
    np.testing.assert_allclose(actual["prediction"], expected["prediction"], rtol=1e-6, atol=1e-6)


def test_rules_query_equals_predict(predict_with_tables, trained):
    _, customers, related = trained
    model = fuzzytx.rules(customers, "value", related=related, jobs=1, **OPTIONS).model
    assert model.aggregate_names
    actual = predict_with_tables(model, {"data": customers, **related})
    np.testing.assert_allclose(actual["prediction"], model.predict(customers, related=related)["prediction"])


def test_sparse_term_equals_predict(predict_with_tables, request):
    result, customers, related = train_on_products()
    assert "orders.product_levels" in result.model.aggregate_names
    rows = pd.concat([customers[:40], customers[:1].assign(customer=-1)])
    if "sqlite" in request.node.name:
        with pytest.raises(fuzzytx.UsageError, match="SQLite lacks"):
            fuzzytx.to_sql(result, dialect="sqlite")
        return
    actual = predict_with_tables(result, {"data": rows, **related})
    expected = result.model.predict(rows, related=related)
    np.testing.assert_allclose(actual["prediction"], expected["prediction"], rtol=1e-5, atol=1e-5)
