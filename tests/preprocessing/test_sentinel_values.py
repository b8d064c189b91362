import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.preprocessing.sentinel_values import find_sentinel_values

RATINGS = np.tile(np.arange(1, 6), 100)
AGES = np.tile(np.arange(18, 91), 10)
TEMPERATURES = np.random.default_rng(0).normal(10, 8, 500).round(1)


@pytest.mark.parametrize(
    ("values", "codes", "rows_per_code"),
    [
        pytest.param(RATINGS, [99], 1, id="rating-99"),
        pytest.param(RATINGS, [9], 10, id="rating-9"),
        pytest.param(RATINGS, [-1], 10, id="rating-minus-1"),
        pytest.param(RATINGS - 1, [-1], 30, id="minus-1-next-to-0"),
        pytest.param(RATINGS, [-999, -99, 98, 99], 3, id="both-ends"),
        pytest.param(AGES, [99], 10, id="age-99"),
        pytest.param(AGES, [999], 2, id="age-999"),
        pytest.param(AGES, [-1], 10, id="age-minus-1"),
        pytest.param(AGES[AGES <= 88], [99], 10, id="real-maximum-is-a-code"),
        pytest.param(TEMPERATURES, [-9999], 20, id="continuous"),
    ],
)
def test_sentinels_are_found(values, codes, rows_per_code):
    assert find_sentinel_values(np.concatenate([values, np.repeat(codes, rows_per_code), [np.nan]])) == codes


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(np.tile([9, 19, 29, 49, 99], 50), id="prices"),
        pytest.param(np.tile([49, 99, 149, 999], 50), id="prices-with-gap"),
        pytest.param(np.tile(np.arange(100), 10), id="percentiles"),
        pytest.param(np.append(AGES, 99), id="one-old-person"),
        pytest.param(np.tile([-1, 0, 1], 50), id="signs"),
        pytest.param(np.tile([-1, 1], 50), id="binary"),
        pytest.param(np.tile(np.arange(-3, 4), 50), id="symmetric-scale"),
        pytest.param(np.repeat([-1, 0, 1, 2, 3], [6, 60, 200, 60, 6]), id="lower-tail"),
        pytest.param(np.full(50, 99), id="constant"),
    ],
)
def test_real_values_are_not_sentinels(values):
    assert find_sentinel_values(values) == []


@pytest.mark.parametrize(
    ("command", "column", "subject"),
    [("dependency", "y", "the target 'y'"), ("classify", "y", "the target 'y'"), ("dependency", "x", "column 'x'")],
)
def test_notice_names_value_and_option(caplog, command, column, subject):
    table = pd.DataFrame({"x": RATINGS, "y": RATINGS[::-1], "z": TEMPERATURES})
    table.loc[:19, column] = 99
    getattr(fuzzytx, command)(table, "y")
    assert f"{subject} has 99 in 20 rows, and otherwise runs from 1 to 5." in caplog.text
    assert "name it with na." in caplog.text
