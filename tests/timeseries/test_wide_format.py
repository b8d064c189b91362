import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError


@pytest.mark.parametrize("target", ["2019", "y"])
def test_wide_table_error_suggests_wide_option(target):
    table = pd.DataFrame({"region": ["north", "south"], **{str(year): [year - 1990, 7] for year in range(1995, 2020)}})
    with pytest.raises(FuzzytxError, match="wide=True"):
        fuzzytx.forecast(table, target, 1, by="region")
    forecasts = fuzzytx.forecast(table, target, 1, by="region", wide=True).table
    assert forecasts["time"].tolist() == [2020] * 2
    assert forecasts["forecast"].tolist() == pytest.approx([30, 7], abs=0.2)


@pytest.mark.parametrize(
    "headers",
    [
        ["2020", "2021", "2022 (p)", "2023*"],
        ["202201", "202202", "202203", "202204"],
        ["2023-W01", "2023-W02", "2023-W03", "2023-W04"],
        ["FY15", "FY16", "FY17", "FY18"],
        ["Apr 2022", "May 2022", "June 2022", "July 2022"],
    ],
)
def test_all_time_headers_are_parsed_and_total_is_not_key(headers):
    table = pd.DataFrame(np.arange(16).reshape(4, 4), columns=headers).assign(sku=[*"AABB"], Total=[6, 22, 38, 54])
    summary = fuzzytx.forecast(table, "y", 1, wide=True, aggregate="sum").summary
    assert summary["series"] == 2
    assert summary["rows"] == 8


def test_two_digit_fiscal_years_cross_century():
    table = pd.DataFrame([range(10)], columns=[f"FY{year % 100:02}" for year in range(1995, 2005)])
    assert "2005" in str(fuzzytx.forecast(table, horizon=1, wide=True).table["time"][0])


@pytest.mark.parametrize("layout", ["subtotal columns", "one row per year"])
def test_wide_forecast_equals_long_forecast(layout):
    months = pd.date_range("2021-01-01", periods=36, freq="MS")
    values = 100.0 + np.arange(36) + 10 * (months.month == 12)
    if layout == "subtotal columns":
        table = pd.DataFrame([values], columns=months.strftime("%b %Y Actual"))
        table = table.assign(**{"FY2023": 9e3, "Q1 2021": 303})
    else:
        table = pd.DataFrame(values.reshape(3, 12), columns=months[:12].strftime("%B"))
        table = table.assign(Year=[2021, 2022, 2023], Total=9.5)
    expected = fuzzytx.forecast(pd.DataFrame({"time": months, "y": values}), "y", 3).table
    pd.testing.assert_frame_equal(fuzzytx.forecast(table, horizon=3, wide=True).table, expected)
