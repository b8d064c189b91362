import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx import core

KEYS = ["store", "item"]


def test_metrics_match_manual_backtest_and_beat_seasonal_naive(air_passengers):
    summary = fuzzytx.forecast(air_passengers, "passengers", 12, backtest=2).summary
    y = air_passengers["passengers"].to_numpy()
    origins = (120, 132)
    forecasts = np.array(
        [fuzzytx.forecast(air_passengers[:end], "passengers", 12).table["forecast"] for end in origins]
    )
    errors = np.abs(forecasts - y[120:].reshape(2, 12))
    mase_scales = np.array([np.abs(y[12:end] - y[: end - 12]).mean() for end in origins])
    assert summary["mase"] == pytest.approx(np.mean(errors / mase_scales[:, None]))
    assert summary["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    for metric in (core.smape, core.mape, core.madmean):
        assert summary[metric.__name__] == pytest.approx(metric(y[120:], forecasts.ravel()))
    assert summary["mase"] < 0.6 * summary["baseline_mase"]


def test_backtest_equals_forecast_from_truncated_history(store_sales):
    result = fuzzytx.forecast(store_sales, "units", 7, by=KEYS, backtest=3)
    backtest = result.tables["backtest"]
    assert list(backtest)[:7] == [*KEYS, "origin", "day", "step", "actual", "forecast"]
    first_origin = backtest["origin"].min()
    expected = fuzzytx.forecast(store_sales[store_sales["day"] <= first_origin], "units", 7, by=KEYS).table
    np.testing.assert_allclose(backtest[backtest["origin"] == first_origin].iloc[:, 6:], expected.iloc[:, 3:8])
    actual = backtest["actual"]
    np.testing.assert_array_equal(actual, backtest.merge(store_sales)["units"])

    errors = backtest["forecast"] - actual
    assert result.summary["wape"] == pytest.approx(errors.abs().sum() / actual.sum())
    assert result.summary["bias"] == pytest.approx(errors.sum() / actual.sum())
    assert result.summary["covered_80"] == pytest.approx(actual.between(backtest["lo_80"], backtest["hi_80"]).mean())
    for table_name, group_columns in [("scores", KEYS), ("by_step", ["step"])]:
        sums = backtest.assign(error=errors.abs()).groupby(group_columns)[["error", "actual"]].sum()
        np.testing.assert_allclose(result.tables[table_name]["wape"], sums["error"] / sums["actual"])


def test_cumulative_backtest_scores_cumulative_sums(store_sales):
    stepwise = fuzzytx.forecast(store_sales, "units", 7, by=KEYS, backtest=1).tables["backtest"]
    cumulative = fuzzytx.forecast(store_sales, "units", 7, by=KEYS, backtest=1, cumulative=True).tables["backtest"]
    expected = stepwise.groupby(KEYS)[["actual", "forecast"]].cumsum()
    np.testing.assert_allclose(cumulative[["actual", "forecast"]], expected)


@pytest.mark.parametrize("cumulative", [False, True])
def test_missing_value_is_excluded_from_actual_and_forecast_totals(constant_sales, cumulative):
    days = constant_sales["day"]
    is_missing = (constant_sales["item"] == 3) & ((days > "2024-05-17") | (days == "2024-05-14"))
    result = fuzzytx.forecast(
        constant_sales[~is_missing], "units", 7, by=KEYS, totals=True, backtest=1, cumulative=cumulative
    )
    backtest = result.tables["backtest"]
    assert (backtest["store"] == "(all)").sum() == 7
    np.testing.assert_allclose(backtest["forecast"], backtest["actual"])


def test_charts_show_total_then_largest_and_least_accurate_series(store_sales):
    table = store_sales.copy()
    table.loc[(table["store"] == "b") & (table["item"] == 1) & (table["day"] > "2024-05-12"), "units"] *= 3
    result = fuzzytx.forecast(table, "units", 7, by=KEYS, backtest=1)
    total_chart, backtest_chart, step_chart, largest_chart, *other_charts = result.charts()
    np.testing.assert_allclose(total_chart.lines[1].y, result.table.groupby("day")["forecast"].sum())
    np.testing.assert_allclose(backtest_chart.lines[0].y, table.groupby("day")["units"].sum()[-7:])
    np.testing.assert_allclose(step_chart.lines[0].y, 100 * result.tables["by_step"]["wape"])
    assert largest_chart.title.endswith("3")
    assert largest_chart.note.startswith("Number 1 of the 6 series by the")
    titles = [chart.title for chart in other_charts if chart.note.startswith("Number 1 by its error")]
    assert titles == ["Forecast of b / 1"]


def make_promoted_series(key, day_count, seed):
    """Return daily sales up to 2024-06-30, which a promotion doubles."""
    rng = np.random.default_rng(seed)
    promo = (rng.random(day_count) < 0.3) * 1
    days = pd.date_range(end="2024-06-30", periods=day_count)
    return pd.DataFrame({"key": key, "day": days, "promo": promo, "y": rng.normal(100, 2, day_count) * (1 + promo)})


def run_covariate_backtest(table, horizon, **options):
    """Return the backtest from one origin. The covariates stay at their last values after the end of `table`."""
    last_rows = table.groupby("key").tail(1).drop(columns="y")
    future = pd.concat(last_rows.assign(day=last_rows["day"] + pd.Timedelta(days=step + 1)) for step in range(horizon))
    return fuzzytx.forecast(table, "y", horizon, by="key", future=future, backtest=1, **options).tables["backtest"]


@pytest.mark.parametrize("totals", [False, True])
def test_series_that_starts_after_origin_has_no_effect_at_either_position(totals):
    long_series = make_promoted_series("m", 120, seed=0)
    forecasts = []
    for key in ("a", "z"):
        table = pd.concat([long_series, make_promoted_series(key, 3, seed=1)])
        backtest = run_covariate_backtest(table, 14, totals=totals)
        np.testing.assert_allclose(backtest["forecast"], backtest["actual"], rtol=0.1)
        forecasts.append(backtest["forecast"])
    np.testing.assert_allclose(*forecasts, rtol=1e-6)


def test_missing_covariate_is_imputed_from_history_before_origin():
    rng = np.random.default_rng(0)
    prices = np.append(rng.uniform(4, 6, 140), np.full(40, 6.0))
    days = pd.date_range("2024-01-01", periods=180)
    table = pd.DataFrame({"key": "a", "day": days, "price": prices, "y": rng.normal(200 - 20 * prices)})
    table.loc[140, "price"] = np.nan
    # The median price is 5 before the origin, and 6 in the last 60 days of the table.
    assert run_covariate_backtest(table, 40)["forecast"][0] == pytest.approx(100, abs=6)


def test_baseline_category_is_selected_from_history_before_origin():
    rng = np.random.default_rng(0)
    channels = np.append(rng.choice(["none", "radio", "tv"], 150, p=[0.45, 0.25, 0.3]), ["tv"] * 50)
    y = rng.normal(100, 10, 200) * np.select([channels == "tv", channels == "radio"], [1.5, 1.1], 1)
    table = pd.DataFrame({"key": "a", "day": pd.date_range("2024-01-01", periods=200), "channel": channels, "y": y})
    expected = fuzzytx.forecast(table[:150], "y", 50, by="key", future=table[150:].drop(columns="y")).table
    np.testing.assert_allclose(run_covariate_backtest(table, 50)["forecast"], expected["forecast"])
