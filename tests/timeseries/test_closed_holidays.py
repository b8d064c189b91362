"""Holidays on which a series has never had a row."""

import holidays
import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.forecasting.exogenous.options import ExogenousOptions
from fuzzytx.forecasting.preparation import SeriesColumnRoles, prepare_series
from fuzzytx.timeseries.closed_periods import ALWAYS_CLOSED, OPEN, USUALLY_CLOSED
from fuzzytx.timeseries.indexed_rows import ResampleOptions

US_HOLIDAYS = pd.DatetimeIndex(list(holidays.country_holidays("US", years=range(2020, 2026))))
DAYS = pd.date_range("2023-10-01", "2024-11-24")
THANKSGIVING = pd.Timestamp("2024-11-28")


def make_series(times, **keys):
    return pd.DataFrame({**keys, "t": times, "y": np.random.default_rng(0).normal(100, 1, len(times))})


def get_states(times, dates):
    """Return the state on `dates` of a series with rows at `times`."""
    options = ExogenousOptions(holidays="US")
    series = prepare_series(make_series(times), SeriesColumnRoles("y"), ResampleOptions(), None, options, 1).series
    return series.closed_periods.get_states(np.zeros(1, int), np.array(dates, "M8[us]").view(np.int64)).tolist()


@pytest.mark.parametrize(("options", "closed_value"), [({}, np.nan), ({"step": "day", "aggregate": "sum"}, 0)])
def test_closed_holiday_is_per_series(tmp_path, options, closed_value):
    history = pd.concat([make_series(DAYS.difference(US_HOLIDAYS), shop="closed"), make_series(DAYS, shop="open")])
    result = fuzzytx.forecast(history, "y", 5, by="shop", holidays="US", totals=True, **options)
    rows = result.table[result.table["t"] == THANKSGIVING]
    assert rows["status"].tolist() == ["closed", "ok", "ok"]
    np.testing.assert_allclose(rows["forecast"], [closed_value, 100, 100], rtol=0.15)
    assert (result.table["status"] == "closed").sum() == 1
    assert result.summary["gaps"] == 0
    result.model.save(tmp_path / "model")
    predictions = fuzzytx.load(tmp_path / "model").predict(rows[["shop", "t"]])
    assert predictions["status"].tolist() == ["closed", "ok", "ok"]
    np.testing.assert_allclose(predictions["prediction"], rows["forecast"])


def test_closed_holiday_adds_nothing_to_running_totals_and_backtests():
    days = pd.bdate_range("2023-10-02", "2024-12-20").difference(US_HOLIDAYS)
    table = fuzzytx.forecast(make_series(days), "y", 4, holidays="US", cumulative=True).table
    assert table["forecast"].tolist() == pytest.approx([100, 200, 200, 300], abs=5)
    assert table["hi_80"][2] - table["hi_80"][1] < 1
    backtest = fuzzytx.forecast(make_series(days), "y", 28, holidays="US", step="day", aggregate="sum", backtest=1)
    assert backtest.tables["backtest"].set_index("t").loc[THANKSGIVING, "forecast"] == 0


def test_only_the_holidays_without_rows_are_closed():
    days = pd.date_range("2021-01-01", "2024-11-24")
    days = days[(days.month != 12) | (days.day != 25)]
    # Christmas Day of 2027 is observed on the 24th, and the past days in lieu had rows.
    assert get_states(days, ["2024-11-28", "2024-12-25", "2027-12-24"]) == [OPEN, ALWAYS_CLOSED, OPEN]


def test_holiday_with_one_past_row_is_open():
    days = pd.date_range("2021-01-01", "2024-11-24").difference(US_HOLIDAYS).union([pd.Timestamp("2022-11-24")])
    assert get_states(days, ["2024-11-28", "2024-12-25"]) == [OPEN, ALWAYS_CLOSED]


def test_new_holiday_is_usually_closed_if_all_the_others_were():
    days = pd.date_range("2024-01-10", "2024-11-24")
    assert get_states(days.difference(US_HOLIDAYS), ["2024-11-28"]) == [USUALLY_CLOSED]
    assert get_states(days.drop(pd.Timestamp("2024-07-04")), ["2024-11-28"]) == [OPEN]


def test_hourly_series_is_closed_for_the_whole_holiday():
    hours = pd.date_range(DAYS[0], DAYS[-1], freq="h")
    hours = hours[~hours.normalize().isin(US_HOLIDAYS)]
    assert get_states(hours, ["2024-11-27T23", "2024-11-28T00", "2024-11-28T23"]) == [OPEN, *[ALWAYS_CLOSED] * 2]


def test_random_gaps_close_no_holiday():
    days = DAYS[np.random.default_rng(0).random(len(DAYS)) < 0.7]
    assert not US_HOLIDAYS.intersection(DAYS).isin(days).all()
    assert set(get_states(days, US_HOLIDAYS)) == {OPEN}


def test_first_day_in_lieu_of_a_closed_holiday_is_open():
    days = DAYS.drop(pd.Timestamp("2023-12-25"))
    assert get_states(days, ["2027-12-24", "2027-12-25"]) == [OPEN, ALWAYS_CLOSED]
