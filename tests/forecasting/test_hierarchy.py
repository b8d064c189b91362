"""Hierarchical forecasts, with `totals`."""

import io

import numpy as np
import pandas as pd
import pytest

import fuzzytx

KEYS = ["store", "item"]


@pytest.fixture(scope="module")
def result(store_sales):
    table = store_sales.assign(units=store_sales["units"].where(store_sales["day"] < "2024-05-13"))
    return fuzzytx.forecast(table, "units", 7, by=KEYS, totals=True, explain=True, backtest=2)


def assert_coherent(table, column="forecast"):
    """Assert that the items sum to their store and to the grand total on every day."""
    items = table[table["item"] != "(all)"]
    stores = table[(table["item"] == "(all)") & (table["store"] != "(all)")]
    np.testing.assert_allclose(items.groupby(["store", "day"])[column].sum(), stores[column])
    np.testing.assert_allclose(items.groupby("day")[column].sum(), table.loc[table["store"] == "(all)", column])


def test_levels_are_coherent_with_separate_intervals(result):
    table = result.table
    assert len(table) == 9 * 7
    assert_coherent(table)
    np.testing.assert_allclose(table.filter(like="contribution_").sum(axis=1), table["forecast"])
    widths = table["hi_80"] - table["lo_80"]
    assert 0 < widths[-7:].sum() < 0.8 * widths[:42].sum()
    assert_coherent(table, "contribution_promo")
    assert_coherent(result.tables["backtest"], "forecast")
    assert_coherent(result.tables["backtest"], "actual")


def test_saved_model_reproduces_reconciled_forecasts(result, tmp_path):
    result.model.save(tmp_path / "model")
    query = result.table[[*KEYS, "day"]]
    predictions = fuzzytx.load(tmp_path / "model").predict(query)
    np.testing.assert_allclose(predictions[["prediction", "hi_80"]], result.table[["forecast", "hi_80"]])
    assert set(predictions["status"]) == {"ok"}
    beyond_horizon = result.model.predict(query.assign(day=pd.Timestamp("2024-07-01"), promo=0))
    assert set(beyond_horizon["status"]) == {"does not add up"}


def test_missing_values_do_not_reduce_total(constant_sales):
    days = constant_sales["day"]
    is_missing = (constant_sales["item"] == 3) & ((days > "2024-05-16") | (days == "2024-05-10"))
    table = fuzzytx.forecast(constant_sales[~is_missing], "units", 3, by=KEYS, totals=True).table
    np.testing.assert_allclose(table["forecast"][-3:], 600)


def test_discontinued_series_contributes_zero(constant_sales):
    history = constant_sales[(constant_sales["item"] < 3) | (constant_sales["day"] < "2024-02-01")]
    table = fuzzytx.forecast(history, "units", 3, by=KEYS, totals=True).table
    assert_coherent(table)
    np.testing.assert_allclose(table["forecast"][-3:], 400, rtol=0.01)
    assert not table.loc[table["item"] == "3", ["forecast", "hi_95"]].any(axis=None)


def test_bounds_apply_to_bottom_level_only(store_sales):
    table = fuzzytx.forecast(store_sales, "units", 7, by=KEYS, totals=True, max=50).table
    assert_coherent(table)
    assert table["forecast"][:42].max() == 50 < table["forecast"].max()


def test_existing_total_rows_raise(store_sales):
    with pytest.raises(fuzzytx.FuzzytxError, match="counted twice"):
        fuzzytx.forecast(store_sales.replace({"store": {"b": "(all)"}}), "units", 7, by=KEYS, totals=True)


def test_totals_do_not_sum_across_measures(cli, store_sales, tmp_path):
    table = store_sales.assign(revenue=store_sales["units"] * 1000)
    table[table["day"] < "2024-05-13"].to_csv(tmp_path / "history.csv", index=False)
    table.drop(columns=["units", "revenue"]).to_csv(tmp_path / "future.csv", index=False)
    flags = ["--target", "units,revenue", "--by", "store,item", "--horizon", "7", "--future", "future.csv", "--totals"]
    forecasts = pd.read_csv(io.StringIO(cli("forecast", "history.csv", *flags)[0]))
    units = forecasts[forecasts["target"] == "units"]
    revenue = forecasts[forecasts["target"] == "revenue"]
    assert len(units) == len(revenue) == len(forecasts) / 2
    assert_coherent(units)
    np.testing.assert_allclose(revenue["forecast"], 1000 * units["forecast"], rtol=0.1)


def test_total_of_intermittent_series_preserves_aggregate_trend():
    rates = np.linspace(0.5, 0.2, 42)
    counts = np.random.default_rng(0).poisson(rates[:36, None], (36, 400))
    table = pd.DataFrame(counts, pd.date_range("2020-01-01", periods=36, freq="MS")).rename_axis("t").reset_index()
    table = table.melt("t", var_name="part", value_name="y")
    total = fuzzytx.forecast(table, "y", 6, by="part", totals=True).table["forecast"][-6:]
    np.testing.assert_allclose(total, fuzzytx.forecast(table, "y", 6, aggregate="sum").table["forecast"], rtol=0.02)


def test_total_interval_width_is_subadditive(sample_directory):
    shops = fuzzytx.read_table(sample_directory / "shops.csv")
    table = fuzzytx.forecast(shops, "units", 2, by="shop", totals=True).table
    widths = (table["hi_80"] - table["lo_80"]).to_numpy().reshape(-1, 2)
    assert (widths[-1] <= widths[:-1].sum(axis=0) * (1 + 1e-9)).all()


def test_totals_of_means_raise_usage_error(store_sales):
    with pytest.raises(fuzzytx.UsageError, match=r"totals.* do not add up"):
        fuzzytx.forecast(store_sales, "units", 1, by="store", aggregate="mean", totals=True)


def test_totals_keep_the_effect_of_a_label_that_differs_between_series(store_sales):
    table = store_sales[store_sales["store"] == "a"]
    is_future = table["day"] > "2024-05-17"
    labels = np.where(is_future | (table["promo"] == 1), "tv", np.where(table.index % 2, "none", "regular"))
    table = table.assign(units=table["units"].mask(is_future), promo=labels)
    expected = fuzzytx.forecast(table, "units", 2, by="item").table["forecast"].sum()
    total = fuzzytx.forecast(table, "units", 2, by="item", totals=True).table["forecast"][-2:].sum()
    assert total == pytest.approx(expected, rel=0.03)


def test_totals_treat_two_labels_as_a_flag(store_sales):
    table = store_sales[store_sales["store"] == "a"]
    table = table.assign(units=table["units"].where(table["day"] < "2024-05-18"))
    expected = fuzzytx.forecast(table, "units", 2, by="item", totals=True).table
    table["promo"] = table["promo"].map({0: "none", 1: "tv"})
    actual = fuzzytx.forecast(table, "units", 2, by="item", totals=True).table
    np.testing.assert_allclose(actual[["forecast", "hi_80"]], expected[["forecast", "hi_80"]], rtol=1e-4)


def test_covariates_of_totals_leave_out_a_total_series(store_sales):
    table = store_sales[store_sales["store"] == "a"].astype({"item": str})
    total_rows = table.groupby("day", as_index=False).agg({"units": "sum", "promo": "mean"}).assign(item="0")
    table = pd.concat([table, total_rows]).drop(columns="store")
    table["units"] = table["units"].where(table["day"] < "2024-05-18")
    forecasts = fuzzytx.forecast(table, "units", 2, by="item", totals=True).table["forecast"]
    np.testing.assert_allclose(forecasts[:2], forecasts[-2:])
