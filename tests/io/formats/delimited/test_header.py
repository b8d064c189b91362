"""Location of the header, and column names from several rows."""

import pandas as pd
import pytest

import fuzzytx


def test_absent_and_numeric_headers(read_content):
    assert read_content("1  2.5 .\n2 3.5 4\n3 1.5 5\n").fillna(0).to_dict("list") == {
        "c1": [1, 2, 3],
        "c2": [2.5, 3.5, 1.5],
        "c3": [0, 4, 5],
    }
    assert list(read_content("land,2019,2020\nPeru,1.5,2.5\nChad,3.5,1\n")) == ["land", "2019", "2020"]


@pytest.mark.parametrize("keys", [["r"], ["r", "p"]])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_pandas_multiindex_export_preserves_keys_and_rows(tmp_path, keys, suffix):
    table = pd.DataFrame({"r": [*"abcd"] * 6, "p": [*"xyz"] * 8, "v": range(24), "w": 1.5})
    table = table.groupby(keys).agg({"v": ["sum", "mean"], "w": ["max"]})
    path = tmp_path / f"t.{suffix}"
    (table.to_csv if suffix == "csv" else table.to_excel)(path)
    actual = fuzzytx.read_table(path)
    assert (list(actual), len(actual)) == ([*keys, "v sum", "v mean", "w max"], len(table))


@pytest.mark.parametrize(
    ("header", "row_template", "expected_names"),
    [
        ("# of rooms,a", "{},2", ["# of rooms", "a"]),
        ("# of rooms,a", "r{},b{}", ["# of rooms", "a"]),
        ("# Orders,name", "r{},b{}", ["# Orders", "name"]),
        ("# rooms,# baths", "{},2", ["# rooms", "# baths"]),
        ("# a,b", "{},2", ["a", "b"]),
        ("Price,Close,Volume\nTicker,ABCDE,ABCDE\nDate,,", "2024-01-1{},1.5,9", ["Date", "Close", "Volume"]),
        ("Price,Close,Close\nTicker,AB,CD\nDate,,", "2024-01-1{},1.5,9", ["Date", "Close AB", "Close CD"]),
        (
            ",Sales,,Costs,\nland,2022,2023,2022,2023",
            "l{},1.5,2,3,4",
            ["land", "Sales 2022", "Sales 2023", "Costs 2022", "Costs 2023"],
        ),
        ("TIME,2019,2020\nGEO (Labels),,", "l{},1.5,2", ["GEO (Labels)", "2019", "2020"]),
        ("day,temp,temp\n,°C,°F", "2024-01-1{},1.5,9", ["day", "temp °C", "temp °F"]),
        ("Sales, by day\nday,y", "2024-01-1{},1.5", ["day", "y"]),
    ],
)
def test_multi_row_header_is_joined(read_content, header, row_template, expected_names):
    table = read_content([header, *(row_template.format(i, i) for i in range(9))])
    assert (list(table), len(table)) == (expected_names, 9)


def test_header_row_selects_line(read_content):
    table = read_content(["a,b,c", "1,2,3", "x,y,z", "4,5,6", "7,8,9"], header_row=3)
    assert table.to_dict("list") == {"x": [4, 7], "y": [5, 8], "z": [6, 9]}


def test_header_row_skips_remaining_header_rows(read_content):
    import_ids = ",".join(f'"{{""ImportId"":""QID{i}""}}"' for i in range(3))
    table = read_content(
        ["Q1,Q2,Q3", "How old are you?,How tall?,Any pets?", import_ids, *["31,170,2", "45,181,0"] * 3], header_row=1
    )
    assert table.to_dict("list") == {"Q1": [31, 45] * 3, "Q2": [170, 181] * 3, "Q3": [2, 0] * 3}


DATED_LINES = [f"2024-01-{day:02},{day}.5,{day}" for day in range(1, 29)]


@pytest.mark.parametrize("corner", ["", "Date", "Series"])
@pytest.mark.parametrize("options", [{}, {"header_row": 1}])
@pytest.mark.parametrize("last_line", ["Code,Q17A,Q18B", "Observations,28,28"])
def test_metadata_rows_under_header_are_skipped(read_content, caplog, corner, options, last_line):
    lines = [f"{corner},North,South", "Unit,Points,Percent", "Base year,2010,2015", "Type,Raw,Trend", last_line]
    table = read_content([*lines, *DATED_LINES], **options)
    assert list(table)[1:] == ["North", "South"]
    assert table["South"].tolist() == list(range(1, 29))
    assert "lines 2 to 5 is skipped as metadata" in caplog.text
    assert len(read_content([*lines, *DATED_LINES], keep_rows=True)) == 32


@pytest.mark.parametrize("leading_lines", [[], ["Unit,EUR,pcs"], ["Brought forward,1.5,2"]])
def test_opening_balance_is_not_metadata(read_content, leading_lines):
    table = read_content(["day,amount,count", *leading_lines, "Opening balance,7.5,99", *DATED_LINES])
    assert 99 in table["count"].tolist()


@pytest.mark.parametrize("leading_lines", [["Key,RW1,RB2"], ["Contents,Table 1,", "Source key,RW1,RB2"]])
def test_row_that_names_date_column_is_header_under_keys(read_content, leading_lines):
    table = read_content([*leading_lines, "Date,Oil price,Gas price", *DATED_LINES])
    assert list(table) == ["Date", "Oil price", "Gas price"]
    assert len(table) == 28


def test_row_of_type_names_is_not_header(read_content):
    assert list(read_content(["sold,price,count", "date,float,int", *DATED_LINES])) == ["sold", "price", "count"]
