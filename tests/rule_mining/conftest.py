import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def make_uniform_table():
    """A factory of tables whose columns x0, x1, ... are independent and uniform on [0, 1)."""

    def make_table(rng, row_count, column_count=30):
        return pd.DataFrame(rng.random((row_count, 30))[:, :column_count]).add_prefix("x")

    return make_table
