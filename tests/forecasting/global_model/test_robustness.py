"""The default method on cold starts, outliers, level shifts, trends and intermittent series."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx


def make_series(y, frequency="D", start="2014-01-01"):
    return pd.DataFrame({"t": pd.date_range(start, periods=len(y), freq=frequency), "y": y})


def test_new_series_borrows_seasonality_from_panel():
    rng = np.random.default_rng(0)
    months = pd.date_range("2019-01-01", "2023-09-01", freq="MS")
    seasonal_factors = 1 + 1.5 * (months.month == 12)
    tables = [
        pd.DataFrame({"item": item, "month": months, "y": 100 * seasonal_factors * rng.normal(1, 0.05, len(months))})
        for item in range(12)
    ]
    forecast = fuzzytx.forecast(pd.concat([tables[0][-6:], *tables[1:]]), "y", 4, by="item").table["forecast"]
    assert forecast[:4].tolist() == pytest.approx([100, 100, 250, 100], rel=0.15)


def test_short_series_ending_on_seasonal_peak_keeps_its_mean():
    y = np.tile([40.0, 40, 40, 40, 40, 75, 75], 2)[4:]
    table = pd.DataFrame({"y": [*np.tile(y[3:], 8), *y], "key": ["old"] * 56 + ["new"] * 10})
    forecasts = fuzzytx.forecast(table, "y", by="key", period=7, horizon=7).table
    assert forecasts.loc[forecasts["key"] == "new", "forecast"].mean() == pytest.approx(50, rel=0.05)


def test_temporary_collapse_does_not_affect_seasonality_or_intervals():
    steps = np.arange(108)
    expected = 1000 + 200 * np.sin(steps * np.pi / 6)
    y = np.random.default_rng(0).normal(expected, 15) / np.where(np.isin(steps, range(74, 78)), 10, 1)
    table = fuzzytx.forecast(make_series(y[:96], "MS"), "y", 12).table
    np.testing.assert_allclose(table["forecast"], expected[96:], atol=50)
    assert (table["hi_80"] - table["lo_80"]).max() < 300


def test_recent_outliers_do_not_set_level():
    rng = np.random.default_rng(0)
    intermittent = np.append(rng.poisson(4, 200) * (rng.random(200) < 0.2), [500, 3, 0])
    assert fuzzytx.forecast(make_series(intermittent), "y", 14).table["forecast"].max() < 4
    stationary = np.append(rng.normal(6000, 700, 200), [0, 6100, 0])
    assert fuzzytx.forecast(make_series(stationary), "y", 14).table["forecast"].mean() == pytest.approx(6000, rel=0.05)


def test_exponential_decay_is_not_extrapolated_to_zero():
    y = np.append(np.full(20, 5000), 5000 * 0.8 ** np.arange(15)) * np.random.default_rng(0).lognormal(0, 0.15, 35)
    assert fuzzytx.forecast(make_series(y, "YS"), "y", 3).table["forecast"].min() > y[-1] / 5


def test_level_shift_persists_with_weekly_seasonality():
    expected = np.where(np.arange(828) < 786, 100, 160) * np.resize([1, 1, 1, 1.2, 1.5, 1.6, 0.5], 828)
    y = np.random.default_rng(0).normal(1, 0.03, 800) * expected[:800]
    np.testing.assert_allclose(fuzzytx.forecast(make_series(y), "y", 28).table["forecast"], expected[800:], rtol=0.08)


@pytest.mark.parametrize(("new_level", "duration"), [(0, 80), (200, 14), (200, 7), (40, 20)])
def test_forecast_does_not_revert_after_level_shift(new_level, duration):
    y = np.where(np.arange(730) < 730 - duration, 100, new_level) * np.random.default_rng(0).normal(1, 0.03, 730)
    forecast = fuzzytx.forecast(make_series(y, start="2022-01-01"), "y", 28).table["forecast"]
    assert forecast.iloc[-1] == pytest.approx(new_level, rel=0.1, abs=1)


@pytest.mark.parametrize("noise_std", [0, 1])
def test_cumulative_series_keeps_its_drift(noise_std):
    readings = np.cumsum(np.random.default_rng(0).normal(10, noise_std, 1160))
    forecast = fuzzytx.forecast(make_series(readings[:-60], start="2022-01-01"), "y", 60).table["forecast"]
    assert forecast.iloc[-1] - readings[-61] == pytest.approx(600, rel=0.05)


def test_learns_month_end_effect():
    days = pd.date_range("2014-01-01", "2016-04-27")
    y = np.random.default_rng(0).normal(100 + 200 * days.is_month_end, 5)
    forecast = fuzzytx.forecast(make_series(y), "y", 4).table["forecast"]
    assert forecast.tolist() == pytest.approx([100, 100, 300, 100], abs=40)


def test_intermittent_series_do_not_affect_smooth_series():
    rng = np.random.default_rng(0)
    smooth = [make_series(1000 + rng.normal(0, 15, 60).cumsum(), "MS").assign(item=item) for item in range(10)]
    intermittent = [
        make_series(rng.poisson(3, 60) * (rng.random(60) < 0.2), "MS").assign(item=item) for item in range(10, 80)
    ]
    expected = fuzzytx.forecast(pd.concat(smooth), "y", 6, by="item").table
    actual = fuzzytx.forecast(pd.concat(smooth + intermittent), "y", 6, by="item").table
    pd.testing.assert_frame_equal(actual[: len(expected)], expected, rtol=0.01)


def test_intermittent_demand_is_not_masked_as_outliers():
    demand = 5.0 * (np.random.default_rng(0).random((20, 730)) < 0.1)
    table = pd.concat([make_series(y, start="2022-01-01").assign(key=key) for key, y in enumerate(demand)])
    assert fuzzytx.forecast(table, "y", 28, by="key").table["forecast"].mean() == pytest.approx(0.5, abs=0.15)
