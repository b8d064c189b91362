import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError


def make_series(times, level=100.0):
    return pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(level, 1, len(times))})


def convert_times(times, representation):
    return {
        "aware": times,
        "text": times.astype(str),
        "naive": times.tz_localize(None),
        "utc": times.tz_convert("UTC"),
    }[representation]


def compute_office_load(times):
    return np.where((times.hour >= 9) & (times.hour < 17), 120.0, 20)


@pytest.mark.parametrize("timezone", ["Europe/Berlin", "America/New_York"])
@pytest.mark.parametrize("start", ["2024-03-01", "2024-10-15"])
@pytest.mark.parametrize("representation", ["aware", "naive", "text"])
def test_transition_is_neither_gap_nor_duplicate(timezone, start, representation):
    times = pd.date_range(start, periods=24 * 40 + 1, freq="h", tz=timezone)
    table = pd.DataFrame({"t": convert_times(times[:-1], representation), "y": np.arange(24 * 40) % 5})
    result = fuzzytx.forecast(table, "y", 3, time="t")
    assert result.summary["gaps"] == 0
    assert result.summary["step"] == "hour"
    assert result.table["t"][0].hour == times[-1].hour


@pytest.mark.parametrize("start", ["2024-02-20", "2024-09-17"])
@pytest.mark.parametrize(
    ("representation", "pattern_timezone", "timezone"),
    [
        ("aware", "Europe/Berlin", None),
        ("text", "Europe/Berlin", None),
        ("naive", "Europe/Berlin", None),
        ("naive", "Europe/Berlin", "europe/berlin"),
        ("utc", "Europe/Berlin", "Europe/Berlin"),
        ("utc", "UTC", None),
        ("aware", "UTC", "UTC"),
    ],
)
def test_daily_seasonality_follows_wall_clock_across_transition(start, representation, pattern_timezone, timezone):
    times = pd.date_range(start, periods=44 * 24, freq="h", tz="Europe/Berlin")
    y = compute_office_load(times.tz_convert(pattern_timezone)) + np.random.default_rng(0).normal(size=len(times))
    table = pd.DataFrame({"t": convert_times(times, representation), "y": y})
    result = fuzzytx.forecast(table[:-24], "y", horizon=24, timezone=timezone)
    np.testing.assert_allclose(result.table["forecast"], y[-24:], atol=6)
    assert result.summary["gaps"] == 0
    decomposition = fuzzytx.seasonal(table, "y", timezone=timezone).table
    np.testing.assert_array_equal(decomposition["observed"], y)
    assert representation == "naive" or decomposition["t"].is_unique


def test_daily_seasonality_follows_transition_within_horizon():
    times = pd.date_range("2024-02-20", "2024-10-29", freq="h", tz="Europe/Berlin")
    y = compute_office_load(times)
    table = fuzzytx.forecast(pd.DataFrame({"t": times, "y": y})[:-96], "y", horizon=96).table
    np.testing.assert_allclose(table["forecast"], y[-96:], atol=2)
    assert table["t"].tolist() == list(times[-96:])


@pytest.mark.parametrize(
    ("missing_time", "gap_count"), [("2024-03-17 01:00", 1), ("2024-03-10 05:00", 1), ("2024-03-10 02:00", 0)]
)
def test_missing_hour_is_gap_unless_at_transition(missing_time, gap_count, caplog):
    hours = pd.date_range("2024-02-19", periods=29 * 24, freq="h")
    table = make_series(hours, compute_office_load(hours))
    result = fuzzytx.forecast(table[table["t"] != missing_time][:-24], "y", 24)
    np.testing.assert_allclose(result.table["forecast"], table["y"][-24:], atol=6)
    assert result.summary["gaps"] == gap_count
    assert ("America/New_York" in caplog.text) == (gap_count == 0)


@pytest.mark.parametrize("start", ["2024-03-04", "2024-10-01"])
def test_hourly_sums_have_no_anomaly_at_transition(start):
    times = pd.date_range(start, periods=35 * 24 * 6, freq="10min", tz="Europe/Berlin")
    table = make_series(times.tz_localize(None))
    result = fuzzytx.seasonal(table, "y", step="hour", aggregate="sum", timezone="Europe/Berlin", anomaly_z=6)
    assert result.summary["anomalies"] == 0


def test_unknown_timezone_error_suggests_closest_match():
    with pytest.raises(FuzzytxError, match="did you mean 'Europe/Berlin'"):
        fuzzytx.forecast(make_series(pd.date_range("2024-01-01", periods=9)), "y", 1, timezone="Berlin")


def test_half_step_offset_after_transition_keeps_one_row_per_step():
    times = pd.date_range("2024-02-01", "2024-05-01", freq="2h", tz="Europe/Berlin").tz_localize(None)
    assert fuzzytx.forecast(make_series(times), "y", 12, aggregate="sum").table["forecast"].between(95, 105).all()


def test_abbreviated_timezone_observes_transitions():
    table = make_series(pd.date_range("2024-03-10", "2024-03-30 23:00", freq="h"))
    assert fuzzytx.forecast(table, "y", 6, timezone="CET").table["t"].is_unique


def test_ambiguous_hour_with_one_row_is_not_halved():
    table = make_series(pd.date_range("2024-10-10", "2024-11-05", freq="h"))
    assert fuzzytx.seasonal(table, "y", timezone="Europe/Berlin", aggregate="sum").summary["anomalies"] == 0
