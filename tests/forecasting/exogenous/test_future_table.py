"""Alignment of the rows of the `future` table with the forecast steps."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx


def make_hourly_load(end, timezone=None):
    """Return ten days of history, and the 12 future rows up to `end`."""
    hours = pd.date_range(end=end, periods=252, freq="h", tz=timezone)
    table = pd.DataFrame({"t": hours, "heat": np.arange(len(hours)) % 11}).eval("y = 50 + heat")
    return table[:-12], table[-12:].drop(columns="y")


def drop_timezone(table):
    return table.assign(t=table["t"].dt.tz_localize(None))


@pytest.mark.parametrize("timezone", [None, "UTC", "Europe/Berlin"])
@pytest.mark.parametrize("hour", [23, 0, 2, 5])
def test_duplicate_hour_outside_transition_raises(hour, timezone):
    history, future = make_hourly_load("2023-07-12 06:00", timezone)
    future = pd.concat([future, future[future["t"].dt.hour == hour].assign(heat=10)])
    with pytest.raises(fuzzytx.FuzzytxError, match="future repeats the time 2023-07-1"):
        fuzzytx.forecast(history, "y", 12, future=future)


@pytest.mark.parametrize("timezone", [None, "Europe/Berlin"])
def test_naive_times_may_repeat_hour_at_transition(timezone):
    history, future = map(drop_timezone, make_hourly_load("2023-10-29 06:00", "Europe/Berlin"))
    assert future["t"].duplicated().sum() == 1
    assert fuzzytx.forecast(history, "y", 11, future=future, timezone=timezone).table["forecast"].count() == 11


@pytest.mark.parametrize("is_naive", [False, True])
def test_third_occurrence_of_repeated_hour_raises(is_naive):
    tables = make_hourly_load("2023-10-29 06:00", "Europe/Berlin")
    history, future = map(drop_timezone, tables) if is_naive else tables
    future = pd.concat([future, future[future["t"].dt.hour == 2][:1]])
    with pytest.raises(fuzzytx.FuzzytxError, match="future repeats the time 2023-10-29"):
        fuzzytx.forecast(history, "y", 11, future=future)


def test_transition_of_another_timezone_does_not_permit_duplicate():
    history, future = map(drop_timezone, make_hourly_load("2023-10-29 06:00", "Europe/Berlin"))
    with pytest.raises(fuzzytx.FuzzytxError, match="future repeats the time 2023-10-29"):
        fuzzytx.forecast(history, "y", 11, future=future, timezone="America/New_York")


def test_future_table_takes_precedence_over_rows_without_target():
    history, future = make_hourly_load("2023-07-12 06:00")
    expected = fuzzytx.forecast(history, "y", 12, future=future).table
    actual = fuzzytx.forecast(pd.concat([history, future.assign(heat=0)]), "y", 12, future=future).table
    pd.testing.assert_frame_equal(actual, expected)


@pytest.fixture(scope="module")
def promotions():
    """A history, and the plan of its next three days."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=103)
    table = pd.DataFrame(
        {"day": days, "promo": rng.choice(["none", "tv", "flyer"], 103), "heat": rng.uniform(-5, 5, 103)}
    )
    table["y"] = rng.normal(100, 1, 103) + 50 * (table["promo"] == "tv") + table["heat"]
    return table[:-3], table[-3:].drop(columns="y").assign(promo="tv", heat=[0, 1, 2])


def test_headers_and_labels_match_in_any_case(promotions):
    history, future = promotions
    table = fuzzytx.forecast(history, "y", 3, future=future.assign(promo="TV").rename(columns=str.upper)).table
    assert table["forecast"].tolist() == pytest.approx([150, 151, 152], abs=2)
    assert (table["status"] == "ok").all()


def test_status_marks_values_without_a_known_effect(promotions, caplog):
    history, future = promotions
    future = future.assign(promo=["tv", "radio", "tv"], heat=[0, 0, 40])
    result = fuzzytx.forecast(history, "y", 3, future=future)
    expected = ["ok", "new label: promo", "outside the history: heat"]
    assert result.table["status"].tolist() == result.model.predict(future)["status"].tolist() == expected
    assert "'promo': a new label lies ahead" in caplog.text


def test_numeric_time_is_quoted_in_the_error(promotions):
    history, future = promotions
    with pytest.raises(fuzzytx.FuzzytxError, match="must hold dates, as in the table; got 45392"):
        fuzzytx.forecast(history, "y", 3, future=future.assign(day=[45392, 45393, 45394]))
