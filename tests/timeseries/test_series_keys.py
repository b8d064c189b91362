"""Spellings of series keys: padding, Unicode form and letter case."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.timeseries.series_keys import SeriesKeyIndex

DAYS = pd.date_range("2024-01-01", periods=30)
SPELLINGS = ["Zürich ", "\u00a0Zürich", "Zu\u0308rich", "ZÜRICH", " zürich"]


def make_sales(keys):
    """Return 30 days of each of `keys`, at 10 units for the first, 20 for the second, and so on."""
    tables = [pd.DataFrame({"city": key, "day": DAYS, "units": 10.0 * rank}) for rank, key in enumerate(keys, 1)]
    return pd.concat(tables, ignore_index=True)


def forecast_by_key(table, by="city", **options):
    return fuzzytx.forecast(table, "units", 1, by=by, **options).table.set_index(by)["forecast"].round(6).to_dict()


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_respelled_key_is_one_series_under_its_most_frequent_spelling(spelling, dtype, caplog):
    table = make_sales(["Zürich", "Bern"])
    table.loc[[3, 27, 28, 29], "city"] = spelling
    assert forecast_by_key(table.astype({"city": dtype})) == {"Zürich": 10, "Bern": 20}
    assert f"'Zürich' and {spelling!r} are spellings of one key" in caplog.text


def test_equally_frequent_spellings_do_not_depend_on_row_order():
    table = make_sales(["bern"])
    table.loc[15:, "city"] = "Bern"
    assert forecast_by_key(table) == forecast_by_key(table[::-1]) == {"Bern": 10}


def test_key_with_one_spelling_stays_verbatim(caplog):
    assert forecast_by_key(make_sales(["Bern  ", "007", "7"])) == {"Bern  ": 10, "007": 20, "7": 30}
    assert not caplog.text


def test_blank_and_missing_keys_are_one_series():
    table = make_sales([" ", "Bern"])
    table.loc[25:29, "city"] = None
    assert forecast_by_key(table) == {" ": 10, "Bern": 20}


@pytest.mark.parametrize("columns", [["city", "day", "units"], ["city", "units"]], ids=["dates", "row_order"])
def test_concurrent_case_variants_are_separate_series(columns, caplog):
    assert forecast_by_key(make_sales(["aB", "Ab"])[columns]) == {"aB": 10, "Ab": 20}
    assert "'Ab' and 'aB' differ only in case" in caplog.text


def test_events_overlap_by_day():
    table = make_sales(["aB", "Ab"])
    table.loc[30:, "day"] += pd.Timedelta(hours=1)
    assert len(forecast_by_key(table, step="day", aggregate="sum")) == 2
    respelled_at_noon = pd.concat([table[:15], table[44:]])
    assert len(forecast_by_key(respelled_at_noon, step="day", aggregate="sum")) == 1


def test_series_may_be_respelled_at_different_times():
    table = pd.concat([make_sales(["Bern"]).assign(item=item) for item in (1, 2, 3)], ignore_index=True)
    table.loc[(table["item"] == 1) & (table["day"] > DAYS[20]) | (table["item"] == 3), "city"] = "BERN"
    assert list(forecast_by_key(table, ["city", "item"])) == [("Bern", 1), ("Bern", 2), ("Bern", 3)]


def test_concurrent_case_variants_in_different_series_keep_their_spelling():
    table = make_sales(["aB", "Ab"]).assign(item=np.repeat([1, 2], 30))
    assert forecast_by_key(table, ["city", "item"]) == {("aB", 1): 10, ("Ab", 2): 20}


@pytest.mark.parametrize("spelling", ["Bern ", "BERN"])
def test_wide_rows_of_a_respelled_key_are_one_series(spelling):
    table = make_sales(["Bern", "Genf"]).assign(day=lambda rows: rows["day"].astype(str))
    table.loc[25:29, "city"] = spelling
    wide_table = table.pivot(index="city", columns="day", values="units").reset_index()
    assert forecast_by_key(wide_table, wide=True) == {"Bern": 10, "Genf": 20}


def test_seasonal_unifies_spellings():
    table = make_sales(["Zürich", "Bern"])
    table.loc[27:29, "city"] = "ZÜRICH "
    assert fuzzytx.seasonal(table, "units", by="city", check_last=1).summary["series"] == 2


def find_series(stored_keys, row_keys):
    return SeriesKeyIndex([stored_keys]).get_indexer(pd.MultiIndex.from_arrays([row_keys])).tolist()


def test_index_matches_every_spelling():
    assert find_series(["Bern", "Zürich"], [*SPELLINGS, "Zurich", "Bern"]) == [1, 1, 1, 1, 1, -1, 0]


def test_index_prefers_verbatim_keys_and_rejects_ambiguous_ones():
    assert find_series(["a", "a ", "b", "B"], ["a ", "a", " a", "B ", " b"]) == [1, 0, -1, 3, 2]
    assert find_series(["ab", "AB"], ["Ab"]) == [-1]
