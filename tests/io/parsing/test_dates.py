"""Field order, two-digit years and UTC offsets in date columns."""

import datetime
import io

import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.parsing import dates

CURRENT_YEAR = datetime.date.today().year


@pytest.mark.parametrize(
    "years",
    [
        range(1960, 1976),
        range(1995, 2006),
        range(CURRENT_YEAR - 80, CURRENT_YEAR - 18),
        range(CURRENT_YEAR, CURRENT_YEAR + 12),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_two_digit_years_are_contiguous_and_not_far_in_future(read_content, years, order):
    table = read_content(["day,y", *(f"25/12/{year % 100:02},1" for year in years[::order])], date_format="%d/%m/%y")
    assert table["day"].dt.year.tolist() == list(years[::order])


def test_regular_spacing_resolves_field_order(read_content):
    table = read_content(
        "d,y\n" + "".join(f"01/{month:02}/{year},1\n" for year in (2023, 2024) for month in range(1, 13))
    )
    assert table["d"].tolist() == list(pd.date_range("2023-01-01", periods=24, freq="MS"))


@pytest.mark.parametrize("time_format", ["%d/%m/%Y;%T", "%m/%d/%Y;%T", "%d/%m/%Y %H:%M;x"])
def test_time_of_day_spacing_resolves_field_order(read_content, time_format):
    times = pd.date_range("2021-04-05", "2021-04-07", freq="20min")
    lines = ["Date;Time;y", *(f"{time:{time_format}};1" for time in times)]
    for table in (read_content(lines), pd.read_csv(io.StringIO("\n".join(lines)), sep=";")):
        assert fuzzytx.forecast(table, "y", 1).table.iloc[0, 0] == pd.Timestamp("2021-04-07 00:20")


def test_few_irregular_dates_are_ambiguous(read_content):
    with pytest.raises(FuzzytxError, match="date_format="):
        read_content(["day,y", "01/02/2024,1", "03/02/2024,2", "04/02/2024,3"])


def test_varying_offsets_preserve_local_hour_in_any_row_order(read_content):
    times = pd.date_range("2024-01-10 09:00", periods=30, freq="10D", tz="America/Chicago")
    for order in (1, -1):
        assert set(read_content(["t,y", *(f"{time.isoformat()},1" for time in times[::order])])["t"].dt.hour) == {9}


def test_dotted_dates_are_not_used_as_time_of_day(read_content):
    with pytest.raises(FuzzytxError, match="the day or the year first"):
        read_content(["d;y", "31.08.23;1,5", "13.09.23;2,5", "01.10.23;3,5"])


def test_mixed_naive_and_offset_times_are_rejected(tmp_path):
    (tmp_path / "t.csv").write_text("t,y\n2024-06-01 09:00+02:00,1\n2024-06-01 10:00,2\n2024-06-01 11:00+02:00,3\n")
    with pytest.raises(FuzzytxError, match="others with none, such as '2024-06-01 10:00'"):
        fuzzytx.read_table(tmp_path / "t.csv")


def test_dotted_times_with_offsets_are_not_mixed(tmp_path):
    (tmp_path / "t.csv").write_text("t,y\n" + "".join(f"{day}.06.2024 09.00+02:00,1\n" for day in (13, 14, 15)))
    assert fuzzytx.read_table(tmp_path / "t.csv")["t"][0] == pd.Timestamp("2024-06-13 07:00Z")


@pytest.mark.parametrize("template", ["2024Q{}", "2024-q{}", "Q{} 2024"])
def test_quarter_is_its_first_day(read_content, template):
    table = read_content(["quarter,y", *(f"{template.format(quarter)},1" for quarter in range(1, 5))])
    assert table["quarter"].tolist() == list(pd.date_range("2024-01-01", periods=4, freq="QS"))


def test_twelve_hour_clock_wraps_at_noon_and_midnight():
    hours = dates.parse_hours_of_day(pd.Series(["12:30 AM", "1:00 am", "12:30 PM", "6:45 PM"]))
    assert hours.tolist() == [0.5, 1, 12.5, 18.75]


@pytest.mark.parametrize(
    "template",
    ["1999-12-31 {}:00", "1999-12-31T{}:00:00", "1999-12-31T{}:00:00+05:30", "31/12/1999 {}:00", "31.12.1999 {}.00.00"],
)
@pytest.mark.parametrize("hours", [[22, 23, 24], [24]])
def test_hour_24_is_next_midnight(read_content, template, hours):
    times = read_content(["t,y", *(f"{template.format(hour)},1" for hour in hours)])["t"].dt.tz_localize(None)
    assert times.tolist() == [pd.Timestamp("1999-12-31") + pd.Timedelta(hours=hour) for hour in hours]


@pytest.mark.parametrize("date", ["2024-01-31", "31/01/2024"])
def test_time_after_hour_24_is_invalid(read_content, date):
    times = ["10:00:00", "11:24:00", "12:00:00", "24:30:00", "24:00:01"]
    assert read_content(["t,y", *(f"{date} {time},1" for time in times)])["t"].count() == 3


@pytest.mark.parametrize("template", ["1960M{:02}", "1960m{}", "1960-M{:02}"])
def test_month_code_is_first_day_of_month(read_content, template):
    table = read_content(["month,y", *(f"{template.format(month)},1" for month in range(1, 13))])
    assert table["month"].tolist() == list(pd.date_range("1960-01-01", periods=12, freq="MS"))
