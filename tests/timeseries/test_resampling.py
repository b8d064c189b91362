"""Aggregation of rows into steps, partly covered steps, and series that end early."""

import io

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError


def make_series(times, level=100.0, **keys):
    return pd.DataFrame({**keys, "t": times, "y": np.random.default_rng(0).normal(level, 1, len(times))})


def make_order_log(day_count, daily_rate, seed=0):
    """Return Poisson arrivals between 09:00 and 21:00 on `day_count` days from 2024-01-01."""
    rng = np.random.default_rng(seed)
    day_indices = np.repeat(np.arange(day_count), rng.poisson(daily_rate, day_count))
    seconds = np.sort(day_indices * 86_400 + rng.integers(9 * 3600, 21 * 3600, len(day_indices)))
    return pd.DataFrame({"t": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"), "y": 1})


def test_duplicate_times_raise_unless_aggregated():
    table = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=20).repeat(2), "y": 3.0})
    with pytest.raises(FuzzytxError, match=r"(?s)2024-01-01 is repeated.*by=.*aggregate="):
        fuzzytx.forecast(table, "y", 3, time="t")
    assert fuzzytx.forecast(table, "y", 1, aggregate="sum").table["forecast"][0] == 6
    assert fuzzytx.forecast(table, "y", 1, aggregate="mean").table["forecast"][0] == 3


def test_duplicate_time_error_counts_rows():
    days = pd.date_range("2024-01-01", periods=20)
    with pytest.raises(FuzzytxError, match="3 rows of 23 repeat a time"):
        fuzzytx.forecast(make_series(days.append(days[4:7])), "y", 1)


def test_irregular_events_require_step():
    seconds = np.sort(np.random.default_rng(0).integers(86_400 * 30, size=3000))
    table = pd.DataFrame({"t": pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s"), "y": 1})
    with pytest.raises(FuzzytxError, match="step="):
        fuzzytx.forecast(table.drop_duplicates(), "y", 1)
    assert fuzzytx.seasonal(table, "y", step="day", aggregate="sum").table["observed"].sum() == 3000


def test_count_aggregation_needs_no_target(cli, tmp_path):
    days = pd.date_range("2024-01-01", periods=70)
    order_lines = pd.DataFrame({"day": days.repeat(np.where(days.day_of_week == 2, 0, 5)), "note": "x"})
    order_lines.to_csv(tmp_path / "orders.csv", index=False)
    stdout, _ = cli("forecast", "orders.csv", "--aggregate", "count", "--horizon", "7")
    forecast = pd.read_csv(io.StringIO(stdout))["forecast"]
    assert forecast.sum() == pytest.approx(5 * (forecast > 0).sum())
    assert forecast.max() == pytest.approx(5)
    assert "--target is required" in cli("forecast", "orders.csv", "--horizon", "7", status=2)[1]


@pytest.mark.parametrize(
    ("start", "end", "frequency", "step", "expected_range"),
    [
        ("2022-01-01", "2024-07-15", "D", "month", ("2022-01-01", "2024-06-01")),
        ("2022-01-17", "2024-07-30", "D", "month", ("2022-02-01", "2024-06-01")),
        ("2022-01-01", "2024-02-29", "D", "month", ("2022-01-01", "2024-02-01")),
        ("2022-01-03", "2024-06-28", "B", "month", ("2022-01-01", "2024-06-01")),
        ("2022-01-03", "2024-06-26", "B", "month", ("2022-01-01", "2024-05-01")),
        ("2024-01-03", "2024-06-28", "B", "week", ("2024-01-08", "2024-06-24")),
        ("2024-01-01", "2024-06-28", "D", "week", ("2024-01-01", "2024-06-17")),
        ("2022-01-03", "2024-06-24", "W-MON", "month", ("2022-01-01", "2024-06-01")),
        ("2022-01-03", "2024-06-17", "W-MON", "month", ("2022-01-01", "2024-05-01")),
        ("2018-02-01", "2024-05-01", "MS", "quarter", ("2018-04-01", "2024-01-01")),
        ("2018-01-31", "2024-06-30", "ME", "quarter", ("2018-01-01", "2024-04-01")),
        ("2015-01-31", "2024-11-30", "ME", "year", ("2015-01-01", "2023-01-01")),
        ("2024-01-01 05:00", "2024-01-09 22:00", "h", "day", ("2024-01-02", "2024-01-08")),
        ("2024-01-01 00:00", "2024-01-01 18:20", "min", "hour", ("2024-01-01", "2024-01-01 17:00")),
    ],
)
@pytest.mark.parametrize("aggregate", ["sum", "mean"])
def test_only_complete_steps_are_fitted(start, end, frequency, step, expected_range, aggregate):
    table = make_series(pd.date_range(start, end, freq=frequency))
    times = fuzzytx.seasonal(table, "y", step=step, aggregate=aggregate).table["t"]
    assert times.iloc[[0, -1]].tolist() == list(map(pd.Timestamp, expected_range))


def test_partial_last_step_is_reported_and_forecast(caplog):
    history = make_series(pd.date_range("2022-01-01", "2024-07-15"))
    table = fuzzytx.forecast(history, "y", 1, step="month", aggregate="sum").table
    assert table["t"][0] == pd.Timestamp("2024-07-01")
    assert table["forecast"][0] == pytest.approx(3100, abs=100)
    assert "the month from 2024-07-01 is left out" in caplog.text


@pytest.mark.parametrize("daily_rate", [8, 200])
def test_complete_event_log_has_no_partial_step(daily_rate):
    first_times = [
        fuzzytx.forecast(make_order_log(60, daily_rate, seed), "y", 1, step="day", aggregate="sum").table["t"][0]
        for seed in range(15)
    ]
    assert first_times.count(pd.Timestamp("2024-03-01")) >= 14


def test_truncated_event_log_drops_partial_step():
    orders = make_order_log(60, 200)
    result = fuzzytx.seasonal(orders[orders["t"] < "2024-02-29 10:00"], "y", step="day", aggregate="sum", check_last=1)
    assert result.summary["anomalies"] == 0
    assert result.table["t"].max() == pd.Timestamp("2024-02-28")


def test_shorter_opening_hours_do_not_make_steps_partial():
    orders = make_order_log(150, 200)
    orders = orders[(orders["t"] < "2024-05-10") | (orders["t"].dt.hour < 18)]
    for table, last_day in [(orders, "2024-05-29"), (orders[orders["t"] < "2024-05-29 14:00"], "2024-05-28")]:
        assert fuzzytx.seasonal(table, "y", step="day", aggregate="sum").table["t"].iloc[-1] == pd.Timestamp(last_day)


@pytest.mark.parametrize(
    ("times", "step", "timezone", "expected"),
    [
        (pd.date_range("2021-01-01", "2024-06-30", freq="BME"), "month", None, "2024-07-01"),
        (pd.date_range("2024-05-01 06:00", "2024-11-02 06:00", tz="UTC"), "day", "Europe/Berlin", "2024-11-03"),
        (pd.date_range("2024-01-01", "2024-02-10"), "month", None, "2024-02-01"),
    ],
)
def test_step_with_all_its_rows_is_complete(times, step, timezone, expected):
    table = fuzzytx.forecast(make_series(times), "y", 1, step=step, aggregate="sum", timezone=timezone).table
    assert str(table["t"][0]).startswith(expected)


@pytest.mark.parametrize(("frequency", "early_end"), [("D", "2024-06-28"), ("B", "2024-06-12")])
def test_partial_step_is_dropped_per_series(frequency, early_end):
    ends = {"a": "2024-06-30", "b": "2024-06-30", "delayed": early_end}
    history = pd.concat(
        make_series(pd.date_range("2022-01-01", end, freq=frequency), shop=shop) for shop, end in ends.items()
    )
    result = fuzzytx.forecast(history, "y", 1, by="shop", step="month", aggregate="sum")
    table = result.tables["forecast"].set_index("shop")
    assert (table["t"] == "2024-07-01").all()
    assert table.loc["delayed", "forecast"] == pytest.approx(table.loc["a", "forecast"], rel=0.05)
    assert "2024-05-01" in table.loc["delayed", "status"]


def test_sparse_event_series_are_not_reported_as_partial(caplog):
    table = pd.concat(make_order_log(364, 0.3, seed).assign(item=seed) for seed in range(150))
    fuzzytx.forecast(table, "y", 1, by="item", step="week", aggregate="sum")
    assert "whose rows cover" not in caplog.text


def test_stale_series_is_forecast_from_majority_origin(caplog):
    days = pd.date_range("2024-01-01", periods=120)
    levels = 100 + 50 * (days.day_of_week == 2)
    lengths = {"a": 120, "b": 120, "c": 70}
    tables = [make_series(days[:length], levels[:length], shop=shop) for shop, length in lengths.items()]
    stale = fuzzytx.forecast(pd.concat(tables), "y", 2, by="shop").table.query("shop == 'c'")
    assert stale["t"].tolist() == list(pd.date_range("2024-04-30", periods=2))
    np.testing.assert_allclose(stale["forecast"], [100, 150], atol=5)
    assert set(stale["status"]) == {"last value at 2024-03-10"}
    assert "1 series ('c')" in caplog.text
    assert fuzzytx.forecast(pd.concat(tables[1:]), "y", 1, by="shop").table["t"][1] == pd.Timestamp("2024-03-11")


def test_discontinued_series_is_zero_filled_to_end_of_log():
    days = pd.date_range("2024-01-01", periods=120)
    sales = pd.DataFrame({"day": [*days, *days[:40]], "product": ["a"] * 120 + ["b"] * 40, "units": 5})
    table = fuzzytx.forecast(sales, "units", by="product", step="day", aggregate="sum", horizon=1).table
    assert (table["day"] == days[-1] + pd.Timedelta(days=1)).all()
    np.testing.assert_allclose(table["forecast"], [5, 0], atol=0.2)


def test_longest_series_does_not_zero_fill_others_and_stale_series_is_flagged():
    ends = {"a": "04-30", "b": "04-30", "c": "04-30", "long": "05-05", "stale": "04-25"}
    history = pd.concat(
        make_series(pd.date_range("2024-01-01", f"2024-{end}"), shop=shop) for shop, end in ends.items()
    )
    table = fuzzytx.forecast(history, "y", 1, by="shop", step="day", aggregate="sum").table
    assert table["forecast"][:4].between(95, 105).all()
    assert table["status"].tolist() == ["ok"] * 4 + ["last value at 2024-04-25"]


def test_predict_truncates_times_to_their_step():
    table = pd.DataFrame({"t": pd.date_range("2024-01-01", "2024-06-30"), "y": range(182)})
    result = fuzzytx.forecast(table, "y", 2, step="week", aggregate="sum")
    predictions = result.model.predict(pd.DataFrame({"t": pd.to_datetime(["2024-07-01", "2024-07-06"])}))
    assert predictions["prediction"].tolist() == [result.table["forecast"][0]] * 2
