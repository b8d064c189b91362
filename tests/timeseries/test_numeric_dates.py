"""Numbers that encode dates, in time columns and in the column names of wide tables."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.timeseries.time_columns import detect_time_columns, parse_time_columns
from fuzzytx.timeseries.wide_format import melt_wide_table

MONTHS = pd.date_range("1948-01-01", periods=30, freq="MS")


def parse_column(name, values):
    return parse_time_columns(pd.DataFrame({name: values}), [name])


@pytest.mark.parametrize("name", ["date", "Order Date", "OrderDate", "sale_date", "Month"])
def test_serials_in_column_named_as_date_are_dates(name, caplog):
    expected = pd.to_datetime(["2024-01-01 00:00", "2024-01-02 08:00"])
    assert parse_column(name, [45292, 45293.333333]).tolist() == expected.tolist()
    assert "2024-01-01" in caplog.text


@pytest.mark.parametrize(
    ("name", "start"), [("step", 45292), ("update", 45292), ("time", 45292), ("day", 1), ("date", 19_723)]
)
def test_other_integers_remain_steps(name, start):
    assert parse_column(name, range(start, start + 5)).tolist() == list(range(start, start + 5))


def test_serial_column_is_detected_with_no_notice(caplog):
    table = pd.DataFrame({"date": range(45292, 45300), "y": 1.5})
    assert detect_time_columns(table, ["y"], [], allow_duplicates=False) == ["date"]
    assert not caplog.text


@pytest.mark.parametrize(
    ("values", "next_value", "next_time"),
    [(np.arange(45292, 45322), 45322, "2024-01-31"), (MONTHS.strftime("%Y.%m").astype(float), 1950.07, "1950-07-01")],
    ids=["serial", "dotted month"],
)
def test_saved_model_decodes_numeric_dates_as_in_training(tmp_path, values, next_value, next_time):
    result = fuzzytx.forecast(pd.DataFrame({"date": values, "y": np.arange(30.0)}), "y", 1, time="date", jobs=1)
    assert result.table["date"].tolist() == [pd.Timestamp(next_time)]
    result.model.save(tmp_path / "model.ftx")
    predictions = fuzzytx.load(tmp_path / "model.ftx").predict({"date": [next_value]})
    assert predictions["prediction"].tolist() == pytest.approx(result.table["forecast"].tolist())


@pytest.mark.parametrize(
    "values",
    [1948 + np.arange(8) / 4, 1948 + np.arange(1, 13) / 100, [1948.03, 1948.04, 1949.01, 1949.02]],
    ids=["decimal years", "hundredths", "quarters"],
)
def test_other_fractions_are_not_months(values):
    assert parse_column("t", values).tolist() == list(values)


def test_compact_hour_24_is_next_midnight():
    assert parse_column("t", [2024013123, 2024013124]).iloc[1] == pd.Timestamp("2024-02-01")


def test_time_of_day_past_24_hours_continues_into_next_day():
    table = pd.DataFrame({"day": ["2024-01-31"] * 2, "departure": ["23:10:00", "25:10:00"]})
    expected = pd.to_datetime(["2024-01-31 23:10", "2024-02-01 01:10"])
    assert parse_time_columns(table, ["day", "departure"]).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "names",
    [MONTHS.strftime("%Y.%m"), MONTHS.strftime("%Y.%m").astype(float), MONTHS.strftime("%YM%m")],
    ids=["dotted", "dotted numbers", "month codes"],
)
def test_month_headers_are_times(tmp_path, names):
    table = pd.DataFrame(np.arange(60).reshape(2, 30) * 1.5, pd.Index(["north", "south"], name="region"), names)
    table.to_csv(tmp_path / "wide.csv")
    long_table, time_column, _ = melt_wide_table(fuzzytx.read_table(tmp_path / "wide.csv"), "y", ["region"])
    assert parse_time_columns(long_table, [time_column]).tolist() == MONTHS.tolist() * 2


@pytest.mark.parametrize("names", [["1948.1", "1949.1", "1950.1"], ["1948.04", "1948.12", "1948.21", "1949.04"]])
def test_repeated_and_decimal_year_headers_are_not_months(names):
    with pytest.raises(FuzzytxError, match="requires columns named for times"):
        melt_wide_table(pd.DataFrame(1.0, [0], names), "y", [])
