"""Detection and parsing of the time columns."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError


def make_series(times, level=100.0):
    return pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(level, 1, len(times))})


def test_columns_combine_into_timestamp():
    monthly = pd.DataFrame({"year": [2023] * 3, "month": ["Oct", "Nov", "Dec"], "y": 1})
    assert fuzzytx.forecast(monthly, "y", 1, time=["year", "month"]).table["time"][0] == pd.Timestamp("2024-01-01")
    hourly = pd.DataFrame({"Date": "2024-05-01", "Time": ["21.00.00", "22.00.00", "23.00.00"], "y": 1})
    assert fuzzytx.forecast(hourly, "y", 1).table["time"][0] == pd.Timestamp("2024-05-02")


def test_counter_ending_in_year_range_is_not_parsed_as_years():
    steps = np.arange(1, 2001)
    table = make_series(steps, 100 + 30 * np.sin(np.pi * steps / 12))
    assert fuzzytx.forecast(table, "y", 1, time="t").summary["periods"] == [24]


@pytest.mark.parametrize(
    "convert_table",
    [
        lambda table: table.set_index("t").rename_axis(None),
        lambda table: table.set_index(table["t"].dt.to_period("M")).drop(columns="t"),
        lambda table: table.assign(year=table["t"].dt.year, month=table["t"].dt.month).drop(columns="t"),
        lambda table: table.assign(date=table["t"].dt.strftime("%Y%m%d").astype(int)).drop(columns="t"),
    ],
    ids=["datetime index", "period index", "year and month", "yyyymmdd"],
)
def test_time_is_detected_in_descending_rows(convert_table):
    table = make_series(pd.date_range("2019-01-01", periods=60, freq="MS"), 100 + 5 * np.arange(60))
    assert fuzzytx.forecast(convert_table(table)[::-1], "y", 1).table["forecast"][0] == pytest.approx(400, abs=5)


def test_hint_suggests_only_valid_time_column(caplog):
    fuzzytx.forecast(make_series(np.arange(48)).assign(day=np.arange(48) % 7).iloc[:, ::-1], "y", 1)
    assert "try time='t'." in caplog.text


@pytest.mark.parametrize("column", ["week", "period"])
def test_predict_parses_first_twelve_week_codes_as_weeks(column):
    week_codes = [100 * year + week for year in (2023, 2024) for week in range(1, 53)]
    result = fuzzytx.forecast(pd.DataFrame({column: week_codes, "y": range(104)}), "y", 8, time=column)
    predictions = result.model.predict(pd.DataFrame({column: range(202501, 202509)}))
    np.testing.assert_allclose(predictions["prediction"], result.table["forecast"])


def test_column_name_resolves_ambiguous_week_codes():
    table = make_series(range(202401, 202411)).rename(columns={"t": "week"})
    assert fuzzytx.forecast(table, "y", 1, time="week").table["week"][0] == pd.Timestamp("2024-03-11")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"date": pd.Timestamp("2024-01-01"), "period": range(1, 49)}, "not a time of day"),
        (
            {"year": 2024, "week": np.arange(48) // 7 + 1, "day": np.arange(48) % 7 + 1},
            "cannot be combined into a time",
        ),
    ],
    ids=["date and period", "year, week and day"],
)
def test_unsupported_time_column_combinations_raise(columns, message):
    with pytest.raises(FuzzytxError, match=message):
        fuzzytx.forecast(pd.DataFrame({**columns, "y": range(48)}), "y", 1, time=list(columns), aggregate="sum")


def test_saved_model_preserves_hhmm_format(tmp_path):
    times = pd.date_range("2024-01-01", periods=960, freq="15min")
    table = pd.DataFrame({"date": times.normalize(), "hhmm": 100 * times.hour + times.minute, "y": times.hour})
    result = fuzzytx.forecast(table, "y", 96, time="date,hhmm")
    result.model.save(tmp_path / "model")
    predictions = fuzzytx.load(tmp_path / "model").predict(pd.DataFrame({"date": "2024-01-11", "HHMM": [0, 15]}))
    np.testing.assert_allclose(predictions["prediction"], result.table["forecast"][:2])
