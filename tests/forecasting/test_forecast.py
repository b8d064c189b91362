"""Invariants of `forecast` that hold for every method, and forecasts of several measures."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx

METHOD_OPTIONS = [
    pytest.param({}, id="auto"),
    pytest.param({"method": "lags"}, id="lags"),
    *(pytest.param({"method": "trend", "fit": fit}, id=f"trend-{fit}") for fit in ("linear", "relations", "neural")),
]


def make_daily_panel(values):
    """Return `values`, shape (steps, series), in long format."""
    step_count, series_count = values.shape
    days = np.tile(pd.date_range("2023-01-02", periods=step_count), series_count)
    return pd.DataFrame({"id": np.arange(series_count).repeat(step_count), "t": days, "y": values.T.ravel()})


@pytest.mark.parametrize("options", METHOD_OPTIONS)
@pytest.mark.parametrize("factor", [1e-15, 1e12])
def test_forecast_is_scale_equivariant(air_passengers, options, factor):
    scaled_table = air_passengers.assign(passengers=air_passengers["passengers"] * factor)
    expected = fuzzytx.forecast(air_passengers, "passengers", 6, **options).table["forecast"]
    actual = fuzzytx.forecast(scaled_table, "passengers", 6, **options).table["forecast"]
    np.testing.assert_allclose(actual / factor, expected, rtol=1e-3 if options else 1e-9)


@pytest.mark.parametrize("options", METHOD_OPTIONS)
@pytest.mark.parametrize("value", [7.3, 0, -2])
def test_constant_series_has_constant_forecast(options, value):
    table = fuzzytx.forecast(make_daily_panel(np.full((80, 1), value)), "y", 9, **options).table
    np.testing.assert_allclose(table[["forecast", "lo_95", "hi_95"]], value, atol=1e-9)


def test_linear_trend_is_clipped_at_zero_and_at_explicit_bounds():
    table = pd.DataFrame({"y": 100 - 3.0 * np.arange(30)})
    np.testing.assert_allclose(fuzzytx.forecast(table, "y", 6).table["forecast"], [10, 7, 4, 1, 0, 0], atol=0.5)
    bounded = fuzzytx.forecast(table, "y", 6, min=3, max=8).table.filter(regex="forecast|lo_|hi_")
    assert bounded.min(axis=None) == 3
    assert bounded.max(axis=None) == 8


@pytest.mark.parametrize("method", ["auto", "trend", "lags"])
def test_short_and_empty_series_do_not_fail_batch(method):
    rates = np.where(np.arange(90) % 7 == 5, 60, 20)[:, None]
    table = make_daily_panel(np.random.default_rng(0).poisson(rates, (90, 4)).astype(float))
    table.loc[table["id"] == 1, "y"] = np.nan
    end_times = table["id"].map({2: pd.Timestamp("2023-01-04"), 3: pd.Timestamp("2023-01-08")})
    table = table[(table["id"] < 2) | (table["t"] < end_times)]
    forecasts = fuzzytx.forecast(table, "y", 1, by="id", method=method).table
    assert forecasts["method"].tolist() == [method, "none", "level", "auto"]
    assert (forecasts["status"] == "ok").tolist() == [True, False, False, False]
    assert forecasts["forecast"].notna().tolist() == [True, False, True, True]
    assert forecasts["t"][2] == pd.Timestamp("2023-01-04")


@pytest.mark.parametrize("options", METHOD_OPTIONS)
def test_saved_model_reproduces_forecasts(sample_directory, tmp_path, options):
    tourism = fuzzytx.read_table(sample_directory / "tourism.csv")
    result = fuzzytx.forecast(tourism, "visits", 5, by="series", **options)
    result.model.save(tmp_path / "model")
    query = result.table[["series", "quarter"]][::-1].copy()
    query.iloc[0, 0] = "unknown"
    query.iloc[1, 1] = pd.Timestamp("1961-01-01")
    predictions = fuzzytx.load(tmp_path / "model").predict(query)
    np.testing.assert_allclose(predictions[["prediction", "hi_95"]][2:], result.table[["forecast", "hi_95"]][::-1][2:])
    assert predictions["status"][:3].tolist() == ["unknown series", "not after the end of the series", "ok"]
    assert {"series", "component", "weight"} < set(result.components())


def test_measures_have_independent_forecasts_and_effects(store_sales):
    table = store_sales.assign(visits=np.random.default_rng(1).poisson(50, len(store_sales)))
    history = table[table["day"] < "2024-05-13"]
    options = {"horizon": 7, "by": ["store", "item"], "future": table.drop(columns=["units", "visits"])}
    joint_result = fuzzytx.forecast(history, ["units", "visits"], **options)
    single_result = fuzzytx.forecast(history, "units", **options)
    np.testing.assert_allclose(joint_result.table["forecast"][:42], single_result.table["forecast"])
    changes = joint_result.tables["effects"].set_index("target")["change"]
    assert changes.round(1).abs().to_dict() == {"units": 1, "visits": 0}
