import numpy as np
import pandas as pd
import pytest

import fuzzytx


@pytest.fixture(scope="session")
def make_customers():
    """A generator of tables in which `tenure` and `plan` set the mean of y, and `risk` its relative noise.

    The dates span 100 days from `first_day`.
    """

    def make_table(row_count, seed, first_day=0):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(
            {
                "tenure": rng.integers(1, 72, row_count),
                "risk": rng.random(row_count),
                "noise": rng.normal(size=row_count),
                "plan": rng.choice(["a", "b", "c"], row_count),
                "agent": [f"n{code}" for code in rng.zipf(1.3, row_count) % 3000],
            }
        )
        table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(first_day + rng.integers(100, size=row_count), "D")
        median = np.exp(3 + table["tenure"] / 30 + 0.7 * (table["plan"] == "b"))
        return table.assign(y=median * rng.lognormal(0, 0.05 + 0.4 * table["risk"]))

    return make_table


@pytest.fixture(scope="session")
def customer_model(make_customers):
    return fuzzytx.dependency(make_customers(4000, 0), "y").model
