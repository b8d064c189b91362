"""The headline of `forecast`, and the overview charts that go with it."""

import re

import numpy as np
import pandas as pd
import pytest

import fuzzytx


@pytest.mark.parametrize(
    ("frequency", "expected"),
    [
        ("MS", "over 3 months, Jan 2024 to Mar 2024."),
        ("D", "over 3 days, 2020-02-18 to 2020-02-20."),
        ("2D", "over 3 steps (2 days), 2020-04-06 to 2020-04-10."),
    ],
)
def test_headline_states_horizon_in_calendar_units(frequency, expected):
    times = pd.date_range("2020-01-01", periods=48, freq=frequency)
    table = pd.DataFrame({"date": times, "sales": np.random.default_rng(0).normal(5000, 10, 48)})
    headline = fuzzytx.forecast(table, "sales", time="date", horizon=3).headline
    assert headline.startswith("`sales` is forecast at ")
    assert expected in headline
    assert "naive forecast" in headline


@pytest.fixture
def levels():
    """Three series around 100, 200 and 600, for 30 days."""
    index = pd.MultiIndex.from_product([list("abc"), pd.date_range("2024-01-01", periods=30)], names=["key", "date"])
    values = np.repeat([100, 200, 600], 30) * np.random.default_rng(0).normal(1, 0.01, 90)
    return index.to_frame(index=False).assign(y=values)


def parse_first_figure(headline):
    return float(re.search(r"\d[\d,.]*\d", headline)[0].replace(",", ""))


@pytest.mark.parametrize("options", [{}, {"aggregate": "mean"}])
def test_headline_gives_mean_by_default(levels, options):
    headline = fuzzytx.forecast(levels, "y", 2, by="key", **options).headline
    assert headline.startswith("The forecasts of `y` average ")
    assert parse_first_figure(headline) == pytest.approx(300, rel=0.02)


def test_charts_of_means_are_not_summed(levels):
    for chart in fuzzytx.forecast(levels, "y", 2, by="key", aggregate="mean", backtest=1).charts()[:2]:
        assert "mean of" in chart.note
        np.testing.assert_allclose(np.concatenate([line.y for line in chart.lines]), 300, rtol=0.03)


@pytest.mark.parametrize("options", [{"aggregate": "sum"}, {"totals": True}, {"cumulative": True}])
@pytest.mark.parametrize("has_total_series", [False, True])
def test_headline_gives_requested_sum_without_counting_twice(levels, options, has_total_series):
    if has_total_series:
        levels = pd.concat([levels, levels.groupby("date", as_index=False)["y"].sum().assign(key="company")])
    result = fuzzytx.forecast(levels, "y", 2, by="key", **options)
    assert result.headline.startswith("The forecasts of `y` add up to ")
    assert parse_first_figure(result.headline) == pytest.approx(1800, rel=0.02)
    assert result.charts()[0].lines[-1].y[0] == pytest.approx(900, rel=0.02)


def test_headline_quotes_each_measure(levels):
    headline = fuzzytx.forecast(levels.assign(z=5), ["y", "z"], 2, by="key").headline
    assert re.match(r"The forecasts average \S+ for `y`, 5 for `z` per series and step, over 2 days", headline)


def test_headline_says_which_series_are_constant(levels):
    assert "constant" not in fuzzytx.forecast(levels, "y", 2, by="key").headline
    levels.loc[levels["key"] == "b", "y"] = 7
    levels.loc[40, "y"] = np.nan
    assert "The history of 1 series is constant (`b`)." in fuzzytx.forecast(levels, "y", 2, by="key").headline
    assert "Its history is constant, at 7." in fuzzytx.forecast(levels[30:60], "y", 2).headline
