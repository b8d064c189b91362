"""Types that a workbook, JSON Lines, Parquet or ARFF file declares are not inferred again."""

import decimal
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fuzzytx


def encode_workbook(rows, merged_ranges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(row))
    for cell_range in merged_ranges:
        book.active.merge_cells(cell_range)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def encode_json_lines(rows):
    return [json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]]


def encode_parquet(rows, **options):
    table = rows if isinstance(rows, pa.Table) else pa.table(list(zip(*rows[1:], strict=True)), list(rows[0]))
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def get_column_types(table):
    return fuzzytx.inspect(table).table["kind"].tolist()


@pytest.mark.parametrize("encode", [encode_workbook, encode_json_lines])
@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_stored_numbers_are_unaffected_by_decimal_commas(read_content, encode, options):
    rows = [("weight", "dose", "both"), (1.234, "0,5", 1.234), (2.125, "1,5", "0,5"), (4.001, "2,5", 2.125)]
    expected = {"weight": [1.234, 2.125, 4.001], "dose": [0.5, 1.5, 2.5], "both": [1.234, 0.5, 2.125]}
    assert read_content(encode(rows), **options).to_dict("list") == expected


@pytest.mark.parametrize("encode", [encode_workbook, encode_json_lines, encode_parquet])
def test_digit_strings_are_text_and_valid_as_target(read_content, encode):
    table = read_content(encode([("zip", "y"), *((f"{10115 + i % 3}", i % 3 + i / 100) for i in range(30))]))
    assert get_column_types(table) == ["text", "number"]
    assert fuzzytx.dependency(table, "zip").summary["target_mean"] == 10116


def test_all_string_table_declares_no_types(read_content):
    table = pd.DataFrame({"zip": ["10115", "10116"], "y": ["1.5", "2"]})
    assert get_column_types(table) == get_column_types(read_content(table.to_parquet())) == ["number", "number"]
    assert get_column_types(table.astype({"y": float})) == ["text", "number"]


@pytest.mark.parametrize("first_code", [1234567890123456700, 10**24, -(2**60)])
@pytest.mark.parametrize("source_format", ["csv", "csv with missing value", "json", "decimal", "frame"])
def test_long_integers_remain_distinct_categories(read_content, first_code, source_format):
    rows = [("account", "y"), *((first_code + i % 4, i % 2 * 10 + i / 100) for i in range(60))]
    lines = [f"{account},{y}" for account, y in rows]
    table = {
        "csv": lambda: read_content(lines),
        "csv with missing value": lambda: read_content([*lines, ",5"]),
        "json": lambda: read_content(encode_json_lines(rows)),
        "decimal": lambda: read_content(
            encode_parquet([rows[0], *((decimal.Decimal(account), y) for account, y in rows[1:])])
        ),
        "frame": lambda: pd.DataFrame(rows[1:], columns=rows[0]),
    }[source_format]()
    assert set(fuzzytx.dependency(table, "y").model.encoding.inputs[0].categories) == {
        str(first_code + i) for i in range(4)
    }


def test_parquet_periods_indexes_and_int96_match_pandas(read_content):
    table = pd.DataFrame({"month": pd.period_range("2020-01", periods=3, freq="M"), "y": [1.5, 2, 3]})
    months = read_content(table.to_parquet())["month"]
    assert months.tolist() == list(pd.date_range("2020-01-01", periods=3, freq="MS"))
    assert read_content(table.set_axis(["p", "q", "r"]).to_parquet())["index"].tolist() == ["p", "q", "r"]
    assert read_content(table.set_axis(pd.RangeIndex(1990, 1993, name="year")).to_parquet())["year"].tolist() == [
        1990,
        1991,
        1992,
    ]
    end_dates = pa.table({"until": np.array(["2024-01-01", "9999-12-31"], "M8[us]")})
    assert (
        read_content(encode_parquet(end_dates, use_deprecated_int96_timestamps=True, store_schema=False))["until"][
            1
        ].year
        == 9999
    )


def test_arff_labels_with_comments_escapes_and_quotes(read_content):
    header = ["@relation r", "@attribute doors {2,3,5more}", "@attribute name string", "@attribute y real", "@data"]
    table = read_content(
        [*header, "2,'O\\'Neil',1 % checked", '3,"O\'Neil",2', "% it's a comment", "5more,'?',?", "2,?,4"]
    )
    assert table.astype(object).fillna("-").to_dict("list") == {
        "doors": ["2", "3", "5more", "2"],
        "name": ["O'Neil", "O'Neil", "?", "-"],
        "y": [1, 2, "-", 4],
    }
    assert get_column_types(table) == ["text", "text", "number"]


def test_arff_attributes_are_column_names(read_content):
    table = read_content(
        "% note\n@relation r\n@attribute 'a b' real\n@attribute c {x, 'y, z'}\n@data\n1.5, x\n% note\n?,'y, z'\n2,?\n"
    )
    assert table.fillna({"a b": -1, "c": "-"}).to_dict("list") == {"a b": [1.5, -1, 2], "c": ["x", "y, z", "-"]}


def test_arff_date_format_is_used(read_content):
    lines = [
        "@relation r",
        '@attribute d date "dd/MM/yyyy"',
        "@attribute y real",
        "@data",
        "03/04/2023,1",
        "05/09/2023,2",
    ]
    assert read_content(lines)["d"].dt.month.tolist() == [4, 9]


def test_arff_date_format_with_single_letter_fields(tmp_path):
    (tmp_path / "t.arff").write_text(
        '@relation r\n@attribute t date "d/M/yyyy"\n@attribute y real\n@data\n3/4/2024,1\n'
    )
    assert fuzzytx.read_table(tmp_path / "t.arff")["t"][0] == pd.Timestamp("2024-04-03")


def test_nested_json_is_read_verbatim(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"id": 1, "at": {"xy": [1.50, 2, "3", null]}}\n')
    assert fuzzytx.read_table(tmp_path / "t.jsonl")["at"][0] == '{"xy": [1.50, 2, "3", null]}'
