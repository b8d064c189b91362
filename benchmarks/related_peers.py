"""LightGBM on the aggregates of Featuretools, and on those of a hand-written DuckDB query.

These run in `benchmarks.peer_process`. Featuretools needs an environment of its own:

    python3.12 -m venv .venv-featuretools
    .venv-featuretools/bin/pip install featuretools lightgbm duckdb pyarrow "pandas<3" "setuptools<80"
"""

# Python 3.15 imports this module only to refer to its functions, and never resolves these.
__lazy_modules__ = ["featuretools", "lightgbm"]

from collections.abc import Callable

import duckdb
import featuretools
import lightgbm
import numpy as np
import pandas as pd

from benchmarks.measurement import TimedCall, time_call

_QUERY = """
SELECT any_value(region) AS region, any_value(plan) AS plan, count(order_date) AS count,
    min(date_diff('day', order_date, snapshot_date)) AS recency,
    max(date_diff('day', order_date, snapshot_date)) AS tenure,
    sum(amount) AS total, avg(amount) AS mean, min(amount) AS low, max(amount) AS high, stddev(amount) AS spread,
    count(DISTINCT category) AS categories, mode(category) AS favorite,
    avg(date_diff('day', order_date, delivered)) FILTER (delivered < snapshot_date) AS delay
FROM customers LEFT JOIN orders ON orders.customer = customers.customer AND order_date < snapshot_date
GROUP BY customers.customer ORDER BY customers.customer
"""


def aggregate_with_duckdb(customers: pd.DataFrame, orders: pd.DataFrame) -> pd.DataFrame:
    """Return the usual aggregates of each customer's earlier orders."""
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("customers", customers)
        connection.register("orders", orders)
        return connection.execute(_QUERY).df()


def aggregate_with_featuretools(customers: pd.DataFrame, orders: pd.DataFrame) -> pd.DataFrame:
    """Return the default features of deep feature synthesis, with the recency and tenure that it omits."""
    entities = featuretools.EntitySet()
    entities.add_dataframe(customers[["customer", "region", "plan"]].copy(), "customers", index="customer")
    entities.add_dataframe(
        orders.copy(),
        "orders",
        index="order",
        make_index=True,
        time_index="order_date",
        secondary_time_index={"delivered": ["delivered"]},
    )
    entities.add_relationship("customers", "customer", "orders", "customer")
    defaults = [primitive.name for primitive in featuretools.primitives.get_default_aggregation_primitives()]
    features, _ = featuretools.dfs(
        entityset=entities,
        target_dataframe_name="customers",
        cutoff_time=customers[["customer", "snapshot_date"]].rename(columns={"snapshot_date": "time"}),
        include_cutoff_time=False,
        agg_primitives=[*defaults, "time_since_last", "time_since_first"],
    )
    return features.sort_index().reset_index(drop=True)


def run_lightgbm(
    aggregate: Callable[[pd.DataFrame, pd.DataFrame], pd.DataFrame],
    customers: pd.DataFrame,
    orders: pd.DataFrame,
    train_row_count: int,
) -> TimedCall[list[float]]:
    """Train on the first customers, stopping early on an eighth of them, and return the others' churn probabilities."""

    def fit_and_predict() -> list[float]:
        x = aggregate(customers, orders)
        x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
        x.columns = [f"x{j}" for j in range(x.shape[1])]
        y = np.asarray(customers["churn"] == "yes")
        fit, validation = slice(train_row_count // 8, train_row_count), slice(train_row_count // 8)
        booster = lightgbm.train(
            {"objective": "binary", "learning_rate": 0.05, "feature_fraction": 0.6, "num_threads": 1, "verbose": -1},
            lightgbm.Dataset(x[fit], y[fit]),
            2000,
            [lightgbm.Dataset(x[validation], y[validation])],
            callbacks=[lightgbm.early_stopping(40, verbose=False)],
        )
        return booster.predict(x[train_row_count:], num_threads=1).tolist()

    return time_call(fit_and_predict)
