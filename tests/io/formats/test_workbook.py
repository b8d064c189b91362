"""Sheet selection, merged cells and row numbers in workbooks."""

import io
import zipfile

import openpyxl
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError


def encode_workbook(rows, merged_ranges=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(row))
    for cell_range in merged_ranges:
        book.active.merge_cells(cell_range)
    return encode_book(book)


def encode_book(book):
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def make_book(row_count=30):
    book = openpyxl.Workbook()
    for row in [("x", "y"), *((i, i / 2) for i in range(row_count))]:
        book.active.append(row)
    return book


def test_merged_cell_fills_spanned_rows(read_content):
    rows = [("Sales",), ("region", "y"), ("east", 1), (None, 2), ("west", 3), (None, 4), (None, 5)]
    assert read_content(encode_workbook(rows, ["A1:B1", "A3:A4", "A5:A6"]))["region"].fillna("").tolist() == [
        *["east"] * 2,
        *["west"] * 2,
        "",
    ]


def test_ods_merged_cell_fills_spanned_rows(read_content):
    def format_cell(value, attributes=""):
        return f'<table:table-cell office:value-type="string"{attributes}><text:p>{value}</text:p></table:table-cell>'

    rows = [
        format_cell("region") + format_cell("y"),
        format_cell("east", ' table:number-rows-spanned="2"') + format_cell(1),
        "<table:covered-table-cell/>" + format_cell(2),
    ]
    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"' for prefix in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        sheet = f'<table:table table:name="s">{body}</table:table>'
        sheet = f"<office:body><office:spreadsheet>{sheet}</office:spreadsheet></office:body>"
        archive.writestr("content.xml", f"<office:document-content {namespaces}>{sheet}</office:document-content>")
    assert read_content(file.getvalue())["region"].tolist() == ["east", "east"]


def test_header_row_counts_rows_not_line_breaks(tmp_path):
    (tmp_path / "t.xlsx").write_bytes(encode_workbook([["Sales\nby shop", "draft"], ["a", "b"], [1, 2], [3, 4]]))
    assert fuzzytx.read_table(tmp_path / "t.xlsx", header_row=2).to_dict("list") == {"a": [1, 3], "b": [2, 4]}


def test_line_breaks_in_cells_preserve_text_and_row_numbers(tmp_path, caplog):
    rows = [["long\nname", "y"], ["two\nlines", 1], *[["a", i] for i in range(30)], ["b", "broken"], ["c", 5]]
    (tmp_path / "t.xlsx").write_bytes(encode_workbook(rows))
    table = fuzzytx.read_table(tmp_path / "t.xlsx")
    assert (list(table), table.iloc[0, 0]) == (["long name", "y"], "two\nlines")
    assert "line 33" in caplog.text


def test_default_sheet_maximizes_filled_cell_count(read_content):
    book = make_book()
    notes = book.create_sheet("Notes", 0)
    notes["A1"] = "draft"
    notes["T90"] = "checked"
    book.create_sheet("Empty")
    assert read_content(encode_book(book)).shape == (30, 2)


@pytest.mark.parametrize("reference", ["XFD1048576", "Z500000", "H400"])
def test_out_of_table_cell_error_gives_its_reference(read_content, reference):
    book = make_book(200)
    book.active[reference] = 7
    with pytest.raises(FuzzytxError, match=reference):
        read_content(encode_book(book))


@pytest.mark.parametrize("number_format", ["mm:ss", "m:ss", "mm:ss.0", "[h]:mm:ss", "h:mm:ss", "h:mm"])
@pytest.mark.parametrize("seconds", [[61, 3700, 86_400, 200_000], [0, 90, 600, 70 * 86_400]])
def test_duration_cells_are_seconds(read_content, number_format, seconds):
    book = openpyxl.Workbook()
    book.active["B2"] = "wait"
    book.active["C2"] = "y"
    for row_number, value in enumerate(seconds, 3):
        book.active.cell(row_number, 2, value / 86_400).number_format = number_format
        book.active.cell(row_number, 3, row_number)
    assert read_content(encode_book(book))["wait"].tolist() == seconds


def test_only_minute_second_format_makes_short_times_durations(read_content):
    book = openpyxl.Workbook()
    book.active.append(["call", "start", "logged"])
    for i in range(1, 6):
        book.active.append([i / 1440, i / 1440, 45292.5])
        for cell, number_format in zip(book.active[i + 1], ["mm:ss", "h:mm:ss", "mm:ss.0"], strict=True):
            cell.number_format = number_format
    assert read_content(encode_book(book)).iloc[0].tolist() == [60, "00:01:00", pd.Timestamp("2024-01-01 12:00")]


def test_second_table_in_sheet_is_error(read_content):
    rows = [("shop", "units"), *((f"s{i}", i) for i in range(20)), (), ("region", "revenue", "cost")]
    with pytest.raises(FuzzytxError, match="another one starts on line 23"):
        read_content(encode_workbook([*rows, *((f"r{i}", i, i) for i in range(20))]))


def test_apostrophe_in_cell_is_not_formula_guard(read_content):
    assert read_content(encode_workbook([("item", "y"), ("'+promo", 1), ("b", 2)]))["item"][0] == "'+promo"
