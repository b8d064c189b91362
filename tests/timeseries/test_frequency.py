"""Inference of the frequency, and the future timestamps that follow from it."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError


def make_series(times, level=100.0):
    return pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(level, 1, len(times))})


def forecast_times(times):
    """Return the forecast of three steps for a series that is observed at `times`."""
    return fuzzytx.forecast(pd.DataFrame({"t": times, "y": np.arange(len(times)) % 5}), "y", 3, time="t")


@pytest.mark.parametrize(
    "frequency", ["D", "B", "W-WED", "2W", "MS", "ME", "BME", "BMS", "QS", "QE", "YS", "YE", "h", "15min", "4W"]
)
@pytest.mark.parametrize("stride", [1, -1], ids=["ascending", "descending"])
def test_future_times_follow_regular_frequency(frequency, stride):
    times = pd.date_range("2001-01-01", periods=43, freq=frequency)
    result = forecast_times(times[:40][::stride])
    assert result.table["t"].tolist() == list(times[40:])
    assert result.summary["gaps"] == 0


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (range(1990, 2010), 2010),
        (range(0, 100, 5), 100),
        (["2023Q3", "2023Q4", "2024Q1"], pd.Timestamp("2024-04-01")),
        ([202311, 202312, 202401], pd.Timestamp("2024-02-01")),
    ],
)
def test_future_times_follow_numbers_and_period_labels(times, expected):
    assert forecast_times(list(times)).table["t"][0] == expected


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2021-01-01", periods=76, freq="SMS"),
        pd.date_range("2021-01-15", periods=76, freq="SME"),
        pd.date_range("2021-01-05", periods=38, freq=pd.DateOffset(months=1)).union(
            pd.date_range("2021-01-20", periods=38, freq=pd.DateOffset(months=1))
        ),
        pd.date_range("2021-01-01", periods=76, freq="14D"),
        pd.bdate_range("2021-01-01", periods=76, freq="C", weekmask="Mon Wed Fri"),
    ],
    ids=["1st and 15th", "15th and last", "5th and 20th", "biweekly", "three days a week"],
)
def test_future_times_follow_irregular_frequency(times):
    result = fuzzytx.forecast(make_series(times[:-4]), "y", 4)
    assert result.table["t"].tolist() == list(times[-4:])
    assert result.summary["gaps"] == 0


@pytest.mark.parametrize(
    ("days", "roll"), [([25], "backward"), ([1], "backward"), ([28], "forward"), ([1, 11, 21], None), ([5, 25], None)]
)
def test_future_times_follow_days_of_month(days, roll):
    months = pd.date_range("2020-01-01", periods=60, freq="MS")
    dates = np.array([month + pd.Timedelta(days=day - 1) for month in months for day in days], "M8[D]")
    times = pd.DatetimeIndex(np.busday_offset(dates, 0, roll) if roll else dates)
    assert fuzzytx.forecast(make_series(times[:-12]), "y", 12).table["t"].tolist() == times[-12:].tolist()


@pytest.mark.parametrize("frequency", ["ME", "B", "SME"])
def test_future_times_preserve_end_of_day_timestamps(frequency):
    times = pd.date_range("2022-01-01", periods=66, freq=frequency) + pd.Timedelta("23:59:59")
    assert fuzzytx.forecast(make_series(times[:60]), "y", 6).table["t"].tolist() == times[60:].tolist()


def test_semimonthly_series_has_period_two():
    table = make_series(pd.date_range("2021-01-01", periods=72, freq="SMS"), np.tile([500, 300], 36))
    np.testing.assert_allclose(fuzzytx.forecast(table, "y", 4).table["forecast"], [500, 300] * 2, atol=10)


def test_gaps_are_counted_and_preserve_seasonal_phase():
    days = pd.date_range("2024-01-01", periods=70)
    table = pd.DataFrame({"t": days, "y": np.where(days.day_of_week == 5, 50.0, 10)}).drop([8, 30, 31, 32, 60])
    result = fuzzytx.forecast(table, "y", 7)
    assert result.summary["gaps"] == 5
    np.testing.assert_allclose(result.table["forecast"], [10, 10, 10, 10, 10, 50, 10], atol=1)


@pytest.mark.parametrize("outliers", [["1970-01-01"], ["2099-01-01"], ["1970-01-01", "1970-01-01", "9999-12-31"]])
@pytest.mark.parametrize(("frequency", "options"), [("D", {}), ("MS", {}), ("h", {"step": "day", "aggregate": "sum"})])
def test_outlying_timestamp_error_names_row(outliers, frequency, options):
    times = [*pd.date_range("2020-01-01", periods=90, freq=frequency).astype(str), *outliers]
    with pytest.raises(FuzzytxError, match=f"row 91: the time {outliers[0]}"):
        fuzzytx.forecast(make_series(times), "y", 1, **options)


@pytest.mark.parametrize("outliers", [["2025-06-30"], ["2042-01-05", "2042-02-01", "2042-03-03", "2042-03-09"]])
def test_mistyped_year_raises(outliers):
    table = make_series(pd.date_range("2021-01-01", "2024-06-30").append(pd.to_datetime(outliers)))
    with pytest.raises(FuzzytxError, match="far from all the others"):
        fuzzytx.forecast(table, "y", 1, step="day", aggregate="sum")


def test_times_after_long_gap_are_not_outliers():
    times = pd.date_range("2022-01-01", periods=400).append(pd.date_range("2023-08-01", periods=2))
    assert fuzzytx.forecast(make_series(times), "y", 1).table["t"][0] == pd.Timestamp("2023-08-03")
