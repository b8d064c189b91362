"""Several tables in one file are an error; blank lines, titles and footers in one table are not."""

import pytest

from fuzzytx.exceptions import FuzzytxError


def make_table(names, row_count):
    values = (",".join(str(i + j) for j in range(1, len(names))) for i in range(row_count))
    return [",".join(names), *(f"item{i},{value}" for i, value in enumerate(values))]


@pytest.mark.parametrize("separator_lines", [[""], ["", "Second report", ""], ["", "# Second report"]])
@pytest.mark.parametrize(("first_width", "second_width"), [(2, 3), (3, 2), (3, 3), (2, 7), (7, 3)])
@pytest.mark.parametrize(("first_row_count", "second_row_count"), [(12, 12), (12, 200), (200, 12)])
def test_second_table_is_error_with_line_number(
    read_content, separator_lines, first_width, second_width, first_row_count, second_row_count
):
    leading_lines = [*make_table([f"old{j}" for j in range(first_width)], first_row_count), *separator_lines]
    lines = [*leading_lines, *make_table([f"new{j}" for j in range(second_width)], second_row_count)]
    header_line = len(leading_lines) + 1
    with pytest.raises(FuzzytxError, match=f"several tables: another one starts on line {header_line}"):
        read_content(lines)
    assert read_content(lines, header_row=header_line).shape == (second_row_count, second_width)


def test_second_table_in_later_chunk_is_error(read_content, small_buffers):
    lines = [*make_table(["shop", "units"], 40_000), "", *make_table(["region", "revenue"], 40_000)]
    with pytest.raises(FuzzytxError, match="starts on line 40,003"):
        read_content(lines)


def test_second_table_of_text_is_error(read_content):
    lines = [*make_table(["shop", "units"], 50), "", "code,owner,city", *(f"c{i},ann,Rome" for i in range(40))]
    with pytest.raises(FuzzytxError, match="starts on line 53"):
        read_content(lines)


@pytest.mark.parametrize(
    ("inserted_lines", "data_row_count"),
    [([""], 0), (["", "shop,units,price"], 0), (["", "kiosk,pending,unknown"], 1), (["kiosk,closed,none"], 1)],
)
def test_break_within_one_table_is_not_error(read_content, inserted_lines, data_row_count):
    lines = make_table(["shop", "units", "price"], 40)
    assert len(read_content([*lines[:20], *inserted_lines, *lines[20:]])) == 40 + data_row_count


def test_numeric_codes_after_blank_line_are_not_second_table(read_content):
    lines = ["name,code", *(f"item{i},A{i}" for i in range(30)), "", "bolt,B7", "nut,12", "pin,13"]
    assert len(read_content(lines)) == 33


def test_key_value_title_and_footer_are_not_tables(read_content):
    notes = ["Station,Harbour", "Latitude,51.5", "Longitude,0.1", "Elevation,25"]
    assert read_content([*notes, "", *make_table(list("abcde"), 40), "", *notes]).shape == (40, 5)
