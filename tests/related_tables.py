"""A related table whose label has more levels than the dense counts cover."""

import functools

import numpy as np
import pandas as pd

import fuzzytx


def generate_product_orders(rng):
    """Return customers whose value is the sum of the effects of the products that they ordered, and those orders."""
    customer_count, product_count = 500, 120
    owners = np.repeat(np.arange(customer_count), rng.poisson(8, customer_count))
    products = rng.integers(product_count, size=len(owners))
    values = np.bincount(owners, rng.normal(size=product_count)[products], customer_count)
    orders = pd.DataFrame({"customer": owners, "product": [f"Kid's item {k}" if k % 2 else f"P{k}" for k in products]})
    return pd.DataFrame({"customer": np.arange(customer_count), "value": values}), orders


@functools.cache
def train_on_products(command=fuzzytx.dependency, **options):
    """Return a result, its customers and its related tables."""
    customers, orders = generate_product_orders(np.random.default_rng(0))
    related = {"orders": orders}
    return command(customers, "value", related=related, key="customer", jobs=1, **options), customers, related
