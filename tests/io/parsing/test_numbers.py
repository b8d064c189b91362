"""Missing-value markers, units and decimal marks in numeric columns."""

import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError


@pytest.mark.parametrize("marker", [":", "..", "#DIV/0!"])
def test_missing_marker_is_missing_at_any_frequency(read_content, marker):
    assert read_content(["a,b", *(f"{marker if i % 3 else i},1" for i in range(30))])["a"].isna().sum() == 20


def test_missing_markers_are_labels_in_text_columns(read_content):
    table = read_content("land,x\nNA,NA\nNone,?\nPeru,inf\nChad,-200\nMali,1.5\n", na=["-200"])
    assert (table["land"].tolist()[:2], table["x"].count()) == (["NA", "None"], 1)


@pytest.mark.parametrize(("majority_cell", "minority_cell"), [("0.12", "12%"), ("12%", "0.12"), ("$5.10", "€4.20")])
@pytest.mark.parametrize("row_index", [1, 50_000])
def test_mixed_units_error_quotes_both_cells(read_content, small_buffers, majority_cell, minority_cell, row_index):
    with pytest.raises(FuzzytxError) as error:
        read_content(["rate,y", *(f"{minority_cell if i == row_index else majority_cell},1" for i in range(60_000))])
    assert majority_cell in error.value.message and minority_cell in error.value.message


def test_zero_without_unit_is_valid_among_percentages(read_content):
    assert read_content(["rate,y", "12%,1", "0,2", "3%,3"])["rate"].tolist() == [12, 0, 3]


def test_infinity_notice_lists_line_numbers(read_content, caplog):
    read_content(["a,b", "1.5,1", "inf,2", "2,3", "-Infinity,4"])
    assert "2 infinite values counted as missing, on line 3, 5" in caplog.text


def test_decimal_mark_is_inferred_per_column(read_content):
    rows = [f'48.{700 + i}{"" if i % 10 else "5"},"12{i},50"' for i in range(40)]
    assert read_content(["lat,price", *rows])["lat"].max() < 49
    with pytest.raises(FuzzytxError, match="decimal mark or a thousands mark"):
        read_content(["lat,price", *rows[1:10]])


def test_superscript_is_not_parsed_as_digit(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + "1,5\n" * 30 + "1234²,6\n", encoding="utf-8")
    assert fuzzytx.read_table(tmp_path / "t.csv")["a"].max() == 1


@pytest.mark.parametrize("cell", ["(1,234.50)", "($1,234.50)", "1,234.50-", "−1234.5", "-$1,234.50"])
def test_accounting_negatives_are_negative(read_content, cell):
    assert read_content(["amount,y", "2.25,1", f'"{cell}",2'])["amount"].tolist() == [2.25, -1234.5]
