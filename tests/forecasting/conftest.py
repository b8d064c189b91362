import numpy as np
import pandas as pd
import pytest

import fuzzytx


@pytest.fixture(scope="session")
def air_passengers(sample_directory):
    return fuzzytx.read_table(sample_directory / "air_passengers.csv")


@pytest.fixture(scope="session")
def store_sales():
    """Poisson unit sales of 3 items in 2 stores, for the 140 days to 2024-05-19. A promotion doubles the rate."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=140)
    index = pd.MultiIndex.from_product([["a", "b"], [1, 2, 3], days], names=["store", "item", "day"])
    table = index.to_frame(index=False)
    table["promo"] = (rng.random(len(table)) < 0.2) * 1
    rates = 20 * table["item"] * (1 + 0.3 * (table["day"].dt.day_of_week > 4)) * (1 + table["promo"])
    return table.assign(units=rng.poisson(rates) * 1.0)


@pytest.fixture(scope="session")
def constant_sales(store_sales):
    """The keys and days of `store_sales`, with 100 units in every row and no covariate."""
    return store_sales.assign(units=100.0).drop(columns="promo")
