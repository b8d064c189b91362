"""The `events` table, as people write it."""

import pandas as pd
import pytest

import fuzzytx
from fuzzytx.forecasting.exogenous.event_table import read_event_table
from fuzzytx.forecasting.preparation import SeriesColumnRoles, prepare_series
from fuzzytx.timeseries.indexed_rows import ResampleOptions

DAYS = pd.date_range("2024-01-01", periods=60)
EXPECTED = [("2024-02-05", "Flash sale"), ("2024-02-06", "Flash sale"), ("2024-03-01", "Flash sale")]


def list_event_days(source, date_format="%Y-%m-%d"):
    history = pd.DataFrame({"day": DAYS.strftime(date_format), "units": 1.0})
    series = prepare_series(history, SeriesColumnRoles("units", "day"), ResampleOptions(), None).series
    events = read_event_table(source, series)
    return [(str(day), events.names[code]) for day, code in zip(events.days.astype("M8[D]"), events.codes, strict=True)]


@pytest.fixture
def write_events(tmp_path):
    def write_file(text):
        (tmp_path / "events.csv").write_text(text.replace(" | ", "\n") + "\n")
        return tmp_path / "events.csv"

    return write_file


@pytest.mark.parametrize(
    "text",
    [
        "start,end,name | 2024-02-05,2024-02-06,Flash sale | 2024-03-01,N/A,Flash sale | ,,",
        "name,bis,von | Flash sale,2024-02-06,2024-02-05 | Flash sale,,2024-03-01",
        "start,end,name | 2024-02-05,2024-02-06,Flash sale | 2024-03-01,,flash\xa0SALE ",
        "id,start,end,what | 1,2024-02-05,2024-02-06,Flash sale | 2,2024-03-01,,Flash sale",
        "code,start,end,event | E1,2024-02-05,2024-02-06,Flash sale | E2,2024-03-01,,Flash sale",
        "start,end,what | 2024-02-05,,Flash sale | 2024-02-06,,Flash sale | 2024-03-01,,Flash sale",
        "start,end,name,created | 2024-02-05,2024-02-06,Flash sale,2024-01-01 | 2024-03-01,,Flash sale,2024-01-01",
    ],
    ids=["blank cells", "reversed", "spellings", "numeric id", "text id", "empty end", "audit date"],
)
def test_layouts_give_the_same_events(write_events, text):
    assert list_event_days(write_events(text)) == EXPECTED


@pytest.mark.parametrize("extension", ["parquet", "xlsx"])
def test_typed_files_keep_their_dates(tmp_path, extension):
    table = pd.DataFrame({"date": pd.to_datetime([day for day, _ in EXPECTED]), "name": "Flash sale"})
    path = tmp_path / f"events.{extension}"
    (table.to_parquet if extension == "parquet" else table.to_excel)(path, index=False)
    assert list_event_days(path) == EXPECTED


def test_dates_follow_the_format_of_the_history(write_events):
    path = write_events("start,end,name | 05/02/2024,06/02/2024,Flash sale | 01/03/2024,,Flash sale")
    assert list_event_days(path, "%d/%m/%Y") == EXPECTED
    with pytest.raises(fuzzytx.FuzzytxError, match="ambiguous") as error:
        list_event_days(path)
    assert "dates such as 2024-03-31" in error.value.hint


def test_date_of_last_edit_is_not_the_end(write_events, caplog):
    path = write_events("date,name,updated | 2024-02-05,fair,2024-12-01")
    assert list_event_days(path) == [("2024-02-05", "fair")]
    assert "not used: 'updated'" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start,end,name | 2024-02-05,,a | ,2024-03-01,b", "'start' of events is empty for event 2"),
        ("on,name | 2024-02-05,a | 2024-02-06,a | 2024-02-07,a | 2024-02-32,b", "must hold dates; got '2024-02-32'"),
        ("start,end,name | 2024-02-05,tbd,a", "'end' of events must hold dates; got 'tbd'"),
        ("start,name | 45327,a", "'start' of events must hold dates; got '45327'"),
        ("start,days,name | 2024-02-05,3,a", "durations in column 'days'"),
        ("a,b,c | 2024-02-05,2024-02-06,2024-02-07", "at most two columns of dates"),
    ],
)
def test_event_is_refused_and_not_dropped(write_events, text, message):
    with pytest.raises(fuzzytx.FuzzytxError, match=message):
        list_event_days(write_events(text))
