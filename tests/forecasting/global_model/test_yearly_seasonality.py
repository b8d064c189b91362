"""A brief peak or dip that the series share is seasonal only if it recurs."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx

DAYS = pd.date_range("2021-01-04", "2023-02-28", name="day")


@pytest.mark.parametrize(
    ("starts", "expected"),
    [(["2021-03-15"], 1), (["2022-03-14"], 1), (["2021-03-15", "2022-03-14"], 0.5)],
    ids=["first year", "last year", "both years"],
)
def test_shared_dip_is_forecast_only_if_it_recurs(starts, expected):
    is_dip = np.any([DAYS.isin(pd.date_range(start, periods=7)) for start in starts], axis=0)
    values = np.random.default_rng(0).poisson(20 * 0.4 ** is_dip[:, None], (len(DAYS), 30))
    table = pd.DataFrame(values, DAYS).reset_index().melt("day", var_name="shop")
    totals = fuzzytx.forecast(table, "value", 35, by="shop", jobs=1).table.groupby("day")["forecast"].sum()
    assert totals.min() / totals.median() == pytest.approx(expected, abs=0.12)
