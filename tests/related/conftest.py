import numpy as np
import pytest

import fuzzytx
from benchmarks.customer_orders import generate_customer_orders


@pytest.fixture(scope="session")
def shop():
    """Customers and their orders, some of which are after the snapshot."""
    return generate_customer_orders(np.random.default_rng(0), 300)


@pytest.fixture(scope="session")
def train_churn(shop):
    """A function that classifies the customers' churn, with any table or option replaced."""

    def train(customers=shop[0], orders=shop[1], command=fuzzytx.classify, **options):
        defaults = {"key": "customer", "as_of": "snapshot_date", "related_time": "order_date", "features": True}
        return command(customers, "churn", jobs=1, **{"related": {"orders": orders}, **defaults, **options})

    return train


@pytest.fixture(scope="session")
def churn_result(train_churn):
    return train_churn()


@pytest.fixture(scope="session")
def compute_features(train_churn):
    """As `train_churn`, but it returns the aggregates, and fits the quickest model."""
    return lambda *tables, **options: train_churn(*tables, command=fuzzytx.rules, max_order=1, **options).features()
