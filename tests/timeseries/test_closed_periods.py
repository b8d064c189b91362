import numpy as np
import pandas as pd
import pytest

import fuzzytx


def make_series(times, level=100.0, **keys):
    return pd.DataFrame({**keys, "t": times, "y": np.random.default_rng(0).normal(level, 1, len(times))})


@pytest.mark.parametrize(("options", "closed_value"), [({}, np.nan), ({"step": "hour", "aggregate": "sum"}, 0)])
def test_closed_hours_are_neither_forecast_nor_gaps(options, closed_value):
    hours = pd.date_range("2024-01-01", periods=42 * 24, freq="h")
    is_open = (hours.hour >= 8) & (hours.hour < np.where(hours.day_of_week == 5, 13, 18)) & (hours.day_of_week < 6)
    result = fuzzytx.forecast(make_series(hours[is_open], 50), "y", 168, **options)
    table = result.table.set_index("t")
    expected = np.where((table.index - pd.Timedelta(weeks=2)).isin(hours[is_open]), 50, closed_value)
    np.testing.assert_allclose(table["forecast"], expected, rtol=0.1)
    assert result.summary["gaps"] == 0
    assert set(table["status"]) == {"ok", "closed"}
    np.testing.assert_allclose(result.model.predict(table)["prediction"], table["forecast"])


def test_closed_days_are_per_series_and_tolerate_exceptions():
    days = pd.date_range("2023-01-02", periods=420)
    weekdays = days[days.day_of_week < 5]
    saturdays = days[days.day_of_week == 5]
    open_days = {"always": days, "twice": weekdays.union(saturdays[[9, 40]]), "recent": weekdays.union(saturdays[-3:])}
    history = pd.concat(make_series(times, shop=shop) for shop, times in open_days.items())
    table = fuzzytx.forecast(history, "y", 7, by="shop").table
    assert table.groupby("shop")["forecast"].count().to_dict() == {"always": 7, "recent": 6, "twice": 5}


def test_intermittent_series_have_no_closed_days():
    days = pd.date_range("2024-01-01", periods=84)
    rng = np.random.default_rng(0)
    rates = np.linspace(0.05, 0.8, 200)
    sales = pd.concat([make_series(days[rng.random(84) < rate], item=item) for item, rate in enumerate(rates)])
    assert "closed" not in set(fuzzytx.forecast(sales, "y", 7, by="item", step="day", aggregate="sum").table["status"])


@pytest.mark.parametrize(("aggregate", "closed_value"), [(None, np.nan), ("sum", 0)])
def test_predict_marks_unobserved_weekdays_closed(aggregate, closed_value):
    model = fuzzytx.forecast(make_series(pd.bdate_range("2024-01-01", "2024-03-29")), "y", 1, aggregate=aggregate).model
    predictions = model.predict({"t": pd.date_range("2024-03-30", periods=3)})
    assert predictions["status"].tolist() == ["closed", "closed", "ok"]
    np.testing.assert_equal(predictions["prediction"][:2].to_numpy(), closed_value)


def test_one_exception_does_not_open_weekday_in_short_series():
    times = pd.bdate_range("2024-01-01", "2024-03-29").append(pd.to_datetime(["2024-02-03"]))
    assert fuzzytx.forecast(make_series(times), "y", 1).table["status"][0] == "closed"
