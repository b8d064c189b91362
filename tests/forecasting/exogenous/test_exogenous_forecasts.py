"""Forecasts with known-future covariates, holidays, events and excluded date ranges."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError, UsageError

LAST_OBSERVED_DAY = pd.Timestamp("2023-12-17")
HORIZON = 14
OPTIONS = {"by": "shop", "holidays": "DE"}


@pytest.fixture(scope="module")
def shop_sales():
    """A promotion adds 40% and a unit of price subtracts 10%. Sales are 0 on Christmas Day, once in the history."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2022-10-01", "2023-12-31")
    tables = []
    for shop, level in enumerate([200, 900, 50, 400]):
        promo = rng.random(len(days)) < 0.2
        price = rng.uniform(4, 6, len(days)).round(2)
        mean = level * (1 + 0.3 * (days.day_of_week == 5)) * (1 + 0.4 * promo) * (1.5 - price / 10)
        mean = mean * (days.strftime("%m-%d") != "12-25")
        y = mean * rng.normal(1, 0.04, len(days))
        tables.append(
            pd.DataFrame({"shop": shop, "day": days, "promo": promo * 1, "price": price, "y": y, "mean": mean})
        )
    return pd.concat(tables, ignore_index=True)


@pytest.fixture(scope="module")
def input_table(shop_sales):
    """`shop_sales` with covariates but no target after LAST_OBSERVED_DAY."""
    return shop_sales.drop(columns="mean").assign(y=shop_sales["y"].where(shop_sales["day"] <= LAST_OBSERVED_DAY))


@pytest.fixture(scope="module")
def history(input_table):
    return input_table.dropna()


@pytest.fixture(scope="module")
def future_rows(input_table):
    return input_table[input_table["y"].isna()]


@pytest.fixture(scope="module")
def result(input_table):
    return fuzzytx.forecast(input_table, "y", HORIZON, explain=True, **OPTIONS)


def make_promoted_series(level):
    """Return 120 observed days and 7 future days. A promotion adds 30 to `level`; the first future day has one."""
    rng = np.random.default_rng(0)
    steps = np.arange(127)
    promo = (rng.random(127) < 0.25) | (steps == 120)
    y = np.where(steps < 120, rng.normal(level + 30 * promo, 2), np.nan)
    return pd.DataFrame({"t": pd.date_range("2014-01-01", periods=127), "y": y, "promo": promo * 1})


def test_detects_covariates_and_learns_closure_from_one_holiday(shop_sales, result):
    expected = shop_sales["mean"][shop_sales["day"] > LAST_OBSERVED_DAY].to_numpy()
    forecast = result.table["forecast"].to_numpy()
    np.testing.assert_allclose(forecast[expected > 0], expected[expected > 0], rtol=0.09)
    assert forecast[expected == 0].max() < 1


def test_effects_table_and_headline_report_true_effects(result):
    changes = result.tables["effects"].set_index("when")["change"]
    assert changes[["1, against 0", "0.6 higher", "Christmas Day"]].tolist() == pytest.approx(
        [0.4, -0.06, -1], abs=0.03
    )
    assert f"`promo` {changes['1, against 0']:+.0%} (" in result.headline
    assert "'Christmas Day' -100%" in result.headline
    assert "repeating weekly" in result.headline
    assert f"From {result.summary['holdout_origins']} past origins" in result.headline


def test_contributions_sum_to_forecast_and_match_their_columns(future_rows, result):
    forecast = result.table["forecast"]
    is_promoted = future_rows["promo"].to_numpy() == 1
    contributions = result.table.filter(like="contribution_")
    contributions = contributions.rename(columns=lambda name: name.removeprefix("contribution_"))
    assert list(contributions) == ["baseline", "calendar", "holidays", "promo", "price"]
    np.testing.assert_allclose(contributions.sum(axis=1), forecast, atol=1e-9)
    assert (contributions["promo"][~is_promoted] == 0).all()
    assert (contributions["promo"] / forecast)[is_promoted & (forecast > 1)].between(0.23, 0.35).all()


def test_future_file_equals_rows_without_target(history, future_rows, result, tmp_path):
    future_path = tmp_path / "future.csv"
    future_rows.drop(columns="y").to_csv(future_path, index=False)
    file_result = fuzzytx.forecast(history, "y", HORIZON, future=future_path, explain=True, **OPTIONS)
    pd.testing.assert_frame_equal(file_result.table, result.table)


def test_missing_future_value_error_names_column_time_and_series(input_table):
    is_missing = (input_table["shop"] == 2) & (input_table["day"] == "2023-12-20")
    table = input_table.assign(price=input_table["price"].mask(is_missing))
    with pytest.raises(FuzzytxError, match="'price' has no value at 2023-12-20 for shop = 2"):
        fuzzytx.forecast(table, "y", HORIZON, known="promo,price", **OPTIONS)


def test_saved_model_predicts_covariate_scenarios(result, tmp_path):
    result.model.save(tmp_path / "model")
    model = fuzzytx.load(tmp_path / "model")
    query = {"shop": 1, "day": "2023-12-19"}
    scenarios = model.predict(
        [query | {"promo": promo, "price": price} for promo, price in [(0, 5), (1, 5), (0, 5.8), (0, None)]]
    )
    ratios = scenarios["prediction"] / scenarios["prediction"][0]
    assert ratios[1:3].tolist() == pytest.approx([1.4, 0.92], abs=0.04)
    assert scenarios["status"][3] == "missing: price"
    assert model.predict(query)["prediction"][0] == pytest.approx(result.table["forecast"][HORIZON + 1])


@pytest.mark.parametrize("end_offset", [0, 40], ids=["aligned ends", "ragged ends"])
def test_backtest_ignores_targets_after_origin(shop_sales, end_offset):
    dropped_counts = shop_sales["shop"].map(dict(enumerate([end_offset, 0, 0, -end_offset // 2]))) + 23
    is_included = shop_sales.groupby("shop").cumcount(ascending=False) >= dropped_counts
    future = shop_sales.assign(day=shop_sales["day"] + pd.Timedelta(days=14))

    def run_backtest(table):
        result = fuzzytx.forecast(table[is_included], "y", 7, known="promo,price", future=future, backtest=1, **OPTIONS)
        return result.tables["backtest"]["forecast"].to_numpy().reshape(4, 7).T

    expected = run_backtest(shop_sales)
    first_test_day = pd.Timestamp("2023-12-02")
    for shops, start in [([0], first_test_day - pd.Timedelta(days=end_offset)), ([1, 2], first_test_day)]:
        actual = run_backtest(shop_sales.assign(y=shop_sales["y"].where(shop_sales["day"] < start, 9e4)))
        np.testing.assert_array_equal(actual[:, shops], expected[:, shops])


def test_covariates_reduce_backtest_error(input_table):
    with_covariates = fuzzytx.forecast(input_table, "y", 7, by="shop", backtest=2)
    without_covariates = fuzzytx.forecast(input_table[["shop", "day", "y"]], "y", 7, by="shop", backtest=2)
    assert with_covariates.summary["mase"] < 0.6 * without_covariates.summary["mase"]


def test_holidays_and_promotions_are_not_anomalies(shop_sales):
    table = shop_sales[(shop_sales["day"] <= "2023-12-25") & (shop_sales["shop"] < 2)].drop(columns="mean")
    assert fuzzytx.seasonal(table, "y", by="shop", check_last=1).summary["anomalies"] == 2
    summary = fuzzytx.seasonal(table, "y", known="promo,price", check_last=1, **OPTIONS).summary
    assert summary["anomalies"] == 0
    assert summary["madmean"] < 0.05


def test_learns_custom_events():
    days = pd.date_range("2023-01-01", periods=400)
    events = pd.DataFrame({"name": "fair", "date": days[[40, 170, 290, 393]]})
    y = np.random.default_rng(0).normal(100, 3, 400) * (1 + days.isin(events["date"]))
    table = pd.DataFrame({"day": days, "y": y})
    forecast = fuzzytx.forecast(table[:390], "y", 5, events=events).table["forecast"]
    assert forecast.tolist() == pytest.approx([100, 100, 100, 200, 100], rel=0.06)


def test_excluded_range_equals_missing_values(shop_sales):
    table = shop_sales[["shop", "day", "y"]]
    masked_table = table.assign(y=table["y"].mask(table["day"].between("2023-10-01", "2023-11-30")))
    actual = fuzzytx.forecast(table, "y", 5, by="shop", exclude="2023-10..2023-11").table
    pd.testing.assert_frame_equal(actual, fuzzytx.forecast(masked_table, "y", 5, by="shop").table)


@pytest.mark.parametrize(
    "options", [{"holidays": "Narnia"}, {"exclude": "March"}, {"known": "y"}, {"holidays": "US", "method": "trend"}]
)
def test_invalid_exogenous_options_raise_usage_error(input_table, options):
    with pytest.raises(UsageError):
        fuzzytx.forecast(input_table, "y", 3, by="shop", **options)


def test_negative_series_has_additive_effect_and_no_period():
    result = fuzzytx.forecast(make_promoted_series(-10), "y", 7, explain=True)
    assert result.table.filter(like="contribution_").iloc[0].tolist() == pytest.approx([-10, 0, 30], abs=2.5)
    assert result.summary["periods"] == []


def test_clipping_reduces_contribution_that_exceeds_bound():
    table = fuzzytx.forecast(make_promoted_series(50), "y", 7, explain=True, max=60).table
    assert table.filter(like="contribution_").iloc[0].tolist() == pytest.approx([50, 0, 10], abs=1.5)


def test_future_rows_are_not_anomalies():
    assert fuzzytx.seasonal(make_promoted_series(50), "y", horizon=7, check_last=3).summary["anomalies"] == 0


def test_fully_excluded_check_window_raises():
    with pytest.raises(FuzzytxError, match="exclude covers every step"):
        fuzzytx.seasonal(make_promoted_series(50)[:120], "y", check_last=3, exclude="2014-04-20..2014-05")


def test_warns_about_unseen_future_category(caplog):
    table = make_promoted_series(50)
    table["promo"] = table["promo"].map({0: "no", 1: "tv"}).mask(table.index == 121, "tc")
    fuzzytx.forecast(table, "y", 7)
    assert "'tc' lies ahead" in caplog.text


@pytest.mark.parametrize("date_range", ["01/03/2023..01/06/2023", "2023-03-15.."], ids=["ambiguous", "open-ended"])
def test_invalid_excluded_range_raises(input_table, date_range):
    with pytest.raises(UsageError, match="must be a time range"):
        fuzzytx.forecast(input_table, "y", 1, by="shop", exclude=date_range)


def test_nested_events_keep_their_names_in_either_order(input_table):
    events = pd.DataFrame(
        {"from": ["2022-11-25", "2022-11-01"], "to": ["2022-11-25", "2022-11-30"], "name": ["Friday", "sale"]}
    )
    for ordered_events in (events, events[::-1], events[["to", "from", "name"]]):
        model = fuzzytx.forecast(input_table, "y", 1, by="shop", events=ordered_events).model
        assert set(model.calendar.event_groups[0].names) == {"Friday", "sale"}
    with pytest.raises(FuzzytxError, match="'to' is before 'from' on 2022-11-25"):
        fuzzytx.forecast(input_table, "y", 1, by="shop", events=events.assign(to=["2022-11-20", "2022-11-30"]))


def test_finds_effect_among_many_categories():
    rng = np.random.default_rng(0)
    days = pd.date_range("2021-01-01", periods=1100)
    categories = rng.choice([*"abcdefghijklmnoz"], len(days), p=[0.25] + [0.05] * 15)
    y = np.where(categories == "z", 200, 100) + rng.normal(size=len(days))
    table = pd.DataFrame({"day": days, "kind": categories, "y": np.where(days < days[-7], y, np.nan)})
    assert fuzzytx.forecast(table, "y", 7).tables["effects"]["when"][0] == "z, against a"


def test_null_holiday_effects_are_unbiased_on_intermittent_series():
    rng = np.random.default_rng(0)
    days = pd.date_range("2023-01-01", periods=365)
    counts = rng.poisson(rng.lognormal(-0.7, 0.7, 400) * rng.gamma(2, 0.5, (365, 400)))
    table = pd.DataFrame(counts, days).rename_axis("day").reset_index().melt("day")
    effects = fuzzytx.forecast(table, "value", 14, by="variable", holidays="US").tables["effects"]
    assert abs(effects["change"].mean()) < 0.1


def test_first_event_of_each_series_does_not_inflate_holiday_effects():
    rng = np.random.default_rng(0)
    days = pd.date_range("2023-01-02", periods=300)
    day_indices, products = np.nonzero(rng.random((300, 600)) < 0.15)
    event_log = pd.DataFrame({"t": days[day_indices], "product": products})
    result = fuzzytx.forecast(event_log, horizon=7, by="product", step="day", aggregate="count", holidays="US")
    assert result.tables["effects"]["change"].max() < 0.5


def test_malformed_future_and_event_tables_raise(history, future_rows):
    with pytest.raises(FuzzytxError, match="future repeats the time 2023-12-18"):
        fuzzytx.forecast(history, "y", 2, by="shop", future=pd.concat([future_rows, future_rows[:1]]))
    with pytest.raises(FuzzytxError, match="future has no column 'shop'"):
        fuzzytx.forecast(history, "y", 2, by="shop", future=future_rows.drop(columns="shop"))
    with pytest.raises(FuzzytxError, match="an event applies to every series"):
        fuzzytx.forecast(history, "y", 2, by="shop", events=pd.DataFrame({"shop": [1], "on": ["2023-01-05"]}))


def test_warns_about_future_values_without_history(history, future_rows, caplog):
    future = pd.concat([future_rows, future_rows[:1].assign(shop=9)]).assign(price=450, advert=1)
    model = fuzzytx.forecast(
        history[history["day"] > "2023"], "y", HORIZON, known="promo,price", future=future, **OPTIONS
    ).model
    assert "far outside its history of 4 to 6" in caplog.text
    assert "no such column: advert" in caplog.text
    assert "first for shop = 9" in caplog.text
    assert "Christmas Day" in caplog.text
    query = future[:2].assign(price=[5, 50])
    assert model.predict(query)["status"].tolist() == ["ok", "outside the history: price"]


def test_new_series_has_wide_interval_among_long_series(input_table):
    new_series = input_table[input_table["shop"] == 0][-HORIZON - 2 :].assign(shop=9, y=[120, 200, *[np.nan] * HORIZON])
    table = fuzzytx.forecast(pd.concat([input_table, new_series]), "y", 1, by="shop").table.set_index("shop")
    assert table["hi_80"][9] - table["lo_80"][9] > 2 * (200 - 120)


def test_future_table_may_repeat_aggregated_times(history, future_rows):
    assert len(fuzzytx.forecast(history, "y", 2, aggregate="sum", known="promo", future=future_rows).table) == 2


def test_future_table_may_repeat_dst_hour():
    hours = pd.date_range("2023-10-01", "2023-10-29 06:00", freq="h", tz="Europe/Berlin")
    load = pd.DataFrame({"t": hours, "heat": np.arange(len(hours)) % 11}).eval("y = 50 + heat")
    assert len(fuzzytx.forecast(load[:-12], "y", 12, future=load[-12:].drop(columns="y")).table) == 12


@pytest.mark.parametrize(("amplitude", "expected"), [(0.3, [12]), (0, [])])
def test_monthly_season_is_reported_with_a_known_column(amplitude, expected):
    rng = np.random.default_rng(0)
    months = pd.date_range("2015-01-01", periods=78, freq="MS")
    promo = (rng.random(len(months)) < 0.2) * 1
    means = 100 * (1 + amplitude * np.sin(2 * np.pi * months.month.to_numpy() / 12)) * (1 + 0.3 * promo)
    table = pd.DataFrame({"month": months, "units": means * rng.normal(1, 0.04, len(months)), "promo": promo})
    table.loc[72:, "units"] = np.nan
    assert fuzzytx.forecast(table, target="units", horizon=6, jobs=1).summary["periods"] == expected
