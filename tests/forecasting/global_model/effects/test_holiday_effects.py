"""How holidays combine with quiet weekdays, with each other and with their days off in lieu, and weekly holidays."""

import holidays
import numpy as np
import pandas as pd
import pytest


def list_holidays(country, name="", **options):
    calendar = holidays.country_holidays(country, years=range(2014, 2027), language="en_US", **options)
    return pd.DatetimeIndex([day for day, label in calendar.items() if name in label])


@pytest.mark.parametrize(("is_multiplied", "expected"), [(False, 60), (True, 18)])
def test_holiday_on_quiet_weekday_multiplies_only_if_history_does(forecast_means, is_multiplied, expected):
    # Labour Day 2022 is a Sunday.
    days = pd.date_range("2018-01-01", "2022-05-01")
    factors = np.where([days.day_of_week > 4, days.isin(list_holidays("FR"))], 0.3, 1)
    means = 200 * (factors.prod(axis=0) if is_multiplied else factors.min(axis=0))
    assert forecast_means(days, means, holidays="FR").table["forecast"].iloc[-1] == pytest.approx(expected, rel=0.1)


def test_holiday_that_is_always_on_quiet_weekday_keeps_its_effect(forecast_means):
    days = pd.date_range("2020-01-01", "2024-03-31")
    means = 200 * np.where(days.day_of_week == 6, 0.3, 1) * 0.5 ** days.isin(list_holidays("PL", "Easter Sunday"))
    assert forecast_means(days, means, holidays="PL").table["forecast"].iloc[-1] == pytest.approx(30, rel=0.1)


def test_strongest_of_coinciding_holidays_applies(forecast_means):
    # Ascension Day 2008 is on Labour Day.
    days = pd.date_range("2004-01-01", "2008-05-01")
    calendar = holidays.country_holidays("DE", years=range(2004, 2009), language="en_US")
    means = [50 if "Ascension" in calendar.get(day, "") else 120 if day in calendar else 200 for day in days]
    assert forecast_means(days, means, holidays="DE").table["forecast"].iloc[-1] == pytest.approx(50, rel=0.1)


def test_day_in_lieu_differs_from_its_holiday_if_history_does(forecast_means):
    days = pd.date_range("2016-01-01", "2022-12-27")
    means = 200.0 * ~((days.month == 12) & (days.day == 25))
    forecasts = forecast_means(days, means, holidays="US").table["forecast"]
    assert forecasts[-3:].tolist() == pytest.approx([0, 200, 200], abs=15)


def test_isolated_zero_does_not_close_a_holiday(forecast_means):
    days = pd.date_range("2018-01-01", "2023-10-03")
    forecasts = forecast_means(days, 200.0 * (days != "2019-10-03"), holidays="DE").table["forecast"]
    assert forecasts.iloc[-1] > 140


def test_bulk_order_on_holiday_is_no_large_effect(forecast_means):
    days = pd.date_range("2020-01-01", "2023-10-03")
    result = forecast_means(days, np.where(days == "2021-10-03", 4000, 200), holidays="DE")
    assert result.table["forecast"].iloc[-1] < 240
    assert not result.tables["effects"]["significant"].any()


@pytest.mark.parametrize("label", ["left", "right"])
@pytest.mark.parametrize("weekday", ["SUN", "WED"])
def test_weekly_holiday_is_found_whichever_day_dates_the_week(forecast_means, label, weekday):
    days = pd.date_range("2017-01-01", "2023-12-31")
    daily_means = pd.Series(100 + 350 * days.isin(list_holidays("DE", "German Unity Day")), days)
    means = daily_means.resample(f"W-{weekday}", label=label, closed=label).sum()[1:-1]
    result = forecast_means(means.index, means, holidays="DE")
    assert result.summary["week_dated_by"] == {"left": "first day", "right": "last day"}[label]
    row = result.tables["effects"].iloc[0]
    assert (row["when"], row["significant"]) == ("German Unity Day", True)
    assert row["change"] == pytest.approx(0.5, abs=0.08)


def test_holidays_that_always_share_a_week_have_one_effect(forecast_means):
    days = pd.date_range("2017-01-04", "2023-12-26")
    daily_means = pd.Series(100 + 350 * days.isin(list_holidays("DE", "Easter Monday")), days)
    means = daily_means.resample("W-WED", label="left", closed="left").sum()
    row = forecast_means(means.index, means, holidays="DE").tables["effects"].iloc[0]
    assert row["when"] == "Easter Monday and Good Friday"
    assert row["change"] == pytest.approx(0.5, abs=0.08)


def test_interval_allows_for_uncertainty_of_effect_seen_once(forecast_means):
    days = pd.date_range("2023-01-01", periods=300)
    events = pd.DataFrame({"date": days[[100, -1]], "name": "fair"})
    table = forecast_means(days, 200.0 * 2 ** days.isin(events["date"]), events=events).table
    relative_widths = (table["hi_80"] - table["lo_80"]) / table["forecast"]
    assert relative_widths.iloc[-1] > 1.25 * relative_widths.iloc[-2]


def test_holiday_effect_includes_flag_that_marks_holidays(forecast_means):
    days = pd.date_range("2020-01-01", "2023-06-30")
    is_day_off = days.isin(list_holidays("DE")) | ((days.month == 8) & (days.day <= 3))
    result = forecast_means(days, 200 * 0.6**is_day_off, columns={"day_off": 1 * is_day_off}, holidays="DE")
    np.testing.assert_allclose(result.tables["effects"]["change"], -0.4, atol=0.05)
