"""Effects that last longer than the level's memory: campaigns, lockdowns, launches and list prices."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx

DAYS = pd.date_range("2022-01-03", periods=500)
WEEKLY_MEANS = 200 * np.where(DAYS.day_of_week == 5, 1.5, 1)


def build_events(start, end, name="campaign"):
    return pd.DataFrame({"start": [pd.Timestamp(start)], "end": [pd.Timestamp(end)], "name": [name]})


def flag_event(dates, events):
    return (dates >= events["start"][0]) & (dates.normalize() <= events["end"][0])


@pytest.mark.parametrize("change", [0.25, -0.8, -1])
def test_event_has_its_change_and_total_and_ends(forecast_means, change):
    events = build_events(DAYS[400], DAYS[492])
    is_active = flag_event(DAYS, events)
    result = forecast_means(DAYS, WEEKLY_MEANS * (1 + change * is_active), events=events)
    row = result.tables["effects"].iloc[0]
    assert row["change"] == pytest.approx(change, abs=0.02)
    assert row["hi_95"] - row["lo_95"] < 0.06
    assert row["total"] == pytest.approx(change * WEEKLY_MEANS[is_active].sum(), rel=0.06)
    np.testing.assert_allclose(result.table["forecast"], WEEKLY_MEANS[-7:], rtol=0.04)


def test_nested_events_each_have_their_effect(forecast_means):
    season = build_events(DAYS[300], DAYS[380], "season")
    fair = build_events(DAYS[330], DAYS[335], "fair")
    means = WEEKLY_MEANS * 1.2 ** flag_event(DAYS, season) * 1.5 ** flag_event(DAYS, fair)
    effects = forecast_means(DAYS, means, events=pd.concat([season, fair])).tables["effects"]
    assert effects.set_index("when")["change"].to_dict() == pytest.approx({"fair": 0.5, "season": 0.2}, abs=0.04)


def test_partly_covered_months_average_their_ratios(forecast_means):
    events = build_events("2020-03-16", "2020-06-15", "lockdown")
    days = pd.date_range("2016-01-01", "2022-12-31")
    means = pd.Series(100 - 80.0 * flag_event(days, events), days).resample("MS").mean()
    row = forecast_means(means.index, means, noise=0.01, events=events).tables["effects"].iloc[0]
    assert row["change"] == pytest.approx(-0.8, abs=0.01)
    assert row["total"] == pytest.approx((means - 100).sum(), rel=0.03)


def test_hourly_event_is_measured_on_daily_totals(forecast_means):
    hours = pd.date_range("2024-01-01 05:00", periods=24 * 60, freq="h")
    events = build_events("2024-02-01", "2024-02-10")
    is_daytime = (hours.hour >= 8) & (hours.hour < 20)
    # The event changes nothing at night, when it starts and ends.
    means = np.where(is_daytime, 100 * (1 + 0.5 * flag_event(hours, events)), 2)
    effects = forecast_means(hours, means, events=events).tables["effects"]
    assert effects["change"][0] == pytest.approx(0.49, abs=0.05)


def test_signed_series_has_additive_event_with_interval():
    events = build_events(DAYS[400], DAYS[499])
    table = pd.DataFrame({"date": DAYS, "profit": np.random.default_rng(0).normal(-2 + 5.0 * flag_event(DAYS, events))})
    result = fuzzytx.forecast(table, "profit", 7, events=events)
    row = result.tables["effects"].iloc[0]
    assert np.isnan(row["change"])
    assert 4 < row["difference_lo_95"] < 5 < row["difference_hi_95"] < 6
    assert row["total"] == pytest.approx(500, rel=0.1)
    assert result.table["forecast"].mean() == pytest.approx(-2, abs=0.5)


def test_list_price_follows_power_law_beyond_history(forecast_means):
    prices = np.repeat([20.0, 25, 22, 24], 125)
    result = forecast_means(DAYS, WEEKLY_MEANS * (prices / 20) ** -1.5, columns={"price": prices})
    scenarios = result.model.predict(pd.DataFrame({"date": DAYS[-1], "price": [20, 25, 30]}))
    assert (scenarios["prediction"] / WEEKLY_MEANS[-1]).tolist() == pytest.approx([1, 1.25**-1.5, 1.5**-1.5], rel=0.05)
    assert scenarios["status"].tolist() == ["ok", "ok", "outside the history: price"]


def test_price_with_two_past_values_has_a_response_to_a_third(forecast_means):
    prices = np.repeat([20.0, 25], 250)
    promo = 1 * (np.arange(len(DAYS)) % 9 == 0)
    result = forecast_means(DAYS, WEEKLY_MEANS * 20 / prices, columns={"price": prices, "promo": promo})
    assert result.tables["effects"].set_index("when")["change"]["25, against 20"] == pytest.approx(-0.2, abs=0.02)
    scenarios = result.model.predict(pd.DataFrame({"date": DAYS[-1], "price": 22, "promo": [0, 0.3]}))
    assert scenarios["prediction"][0] == pytest.approx(WEEKLY_MEANS[-1] * 20 / 22, rel=0.03)
    assert scenarios["status"].tolist() == ["ok", "rounded to a past value: promo"]


def test_control_series_removes_shared_shock(forecast_means):
    events = build_events(DAYS[400], DAYS[450])
    is_active = flag_event(DAYS, events)
    market = np.exp(np.random.default_rng(1).normal(0, 0.05, len(DAYS)).cumsum()) * 1.3**is_active
    result = forecast_means(DAYS, WEEKLY_MEANS * market * 1.1**is_active, columns={"north": market}, events=events)
    assert result.tables["effects"].set_index("when")["change"]["campaign"] == pytest.approx(0.1, abs=0.03)


def test_series_keep_individual_effects_and_total_is_weighted_by_volume():
    rng = np.random.default_rng(0)
    events = build_events(DAYS[300], DAYS[360])
    is_active = flag_event(DAYS, events)
    tables = [
        pd.DataFrame({"shop": shop, "date": DAYS, "units": level * ratio**is_active * rng.normal(1, 0.03, len(DAYS))})
        for shop, (level, ratio) in enumerate([(900, 1.5), (50, 1), (50, 1)])
    ]
    events = pd.concat([events, build_events("2023-05-18", "2023-06-18")])
    result = fuzzytx.forecast(pd.concat(tables), "units", 1, by="shop", events=events)
    assert result.table["forecast"].tolist() == pytest.approx([1350, 50, 50], rel=0.04)
    assert result.tables["effects"]["change"][0] == pytest.approx(0.45, abs=0.03)


@pytest.mark.parametrize("value", [0.0, 7.0, -7.0])
def test_constant_series_has_no_significant_effect(forecast_means, value):
    promo = np.arange(len(DAYS)) % 9 == 0
    result = forecast_means(DAYS, np.full(len(DAYS), value), noise=0, columns={"promo": promo}, holidays="US")
    np.testing.assert_allclose(result.table["forecast"], value, atol=1e-6)
    assert "Effects" not in result.headline


def test_short_monthly_history_learns_its_promotion(forecast_means):
    promo = np.isin(np.arange(20), [2, 7, 8, 13, 18])
    months = pd.date_range("2023-01-01", periods=20, freq="MS")
    result = forecast_means(months, 100 * 1.4**promo, horizon=2, columns={"promo": promo})
    assert result.table["forecast"].tolist() == pytest.approx([140, 100], rel=0.06)


def test_recent_event_does_not_widen_intervals():
    events = build_events(DAYS[460], DAYS[485])
    noise = np.random.default_rng(0).normal(100, 3, (len(DAYS), 20))
    widths = []
    for ratio in (1, 1.5):
        values = pd.DataFrame(noise * ratio ** flag_event(DAYS, events)[:, None], DAYS.rename("date"))
        table = values.reset_index().melt("date", var_name="shop")
        forecasts = fuzzytx.forecast(table, "value", 14, by="shop", events=events, jobs=1).table
        widths.append((forecasts["hi_80"] - forecasts["lo_80"]).mean())
    assert widths[1] == pytest.approx(widths[0], rel=0.1)
