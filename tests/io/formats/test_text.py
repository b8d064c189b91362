"""Detection of the text encoding."""

import pytest

from fuzzytx.exceptions import FuzzytxError


@pytest.mark.parametrize("template", ["£{}.50", "€{}.50", "{}.50 €"])
@pytest.mark.parametrize("row_count", [3, 300])
def test_cp1252_currency_symbols_are_decoded(read_content, template, row_count):
    content = "id,price\n" + "".join(f"{i},{template.format(i)}\n" for i in range(row_count))
    assert read_content(content.encode("cp1252"))["price"].tolist() == [i + 0.5 for i in range(row_count)]


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", ["München", "Köln", "O’Neil", "5 µg"]),
        ("cp932", ["東京都", "大阪府", "りんご", "山田太郎"]),
        ("gb18030", ["北京市", "上海市", "销售额", "苹果"]),
        ("cp949", ["서울특별시", "부산광역시", "매출", "김철수"]),
        ("utf-16-le", ["München", "東京都", "a", "b"]),
    ],
)
def test_notice_shows_decoded_cell_and_option(read_content, caplog, encoding, labels):
    content = "label,y\n" + "".join(f"{label},1\n" for label in labels * 20)
    assert read_content(content.encode(encoding))["label"].tolist() == labels * 20
    assert any(label in caplog.text for label in labels)
    assert "specify encoding" in caplog.text


@pytest.mark.parametrize("label", ["München", "東京都", "£5", "Zoë {}"])
@pytest.mark.parametrize("row_index", [0, 20, 39])
@pytest.mark.parametrize("invalid_cell", [b"Caf\xe9", "Müllerstraß".encode()[:-1]])
def test_invalid_byte_in_utf8_is_error_with_line_number(read_content, label, row_index, invalid_cell):
    cells = [label.format(i).encode() for i in range(40)]
    cells[row_index] = invalid_cell
    with pytest.raises(FuzzytxError, match=f"line {row_index + 2} is not valid utf-8"):
        read_content(b"label,y\n" + b"".join(cell + b",1\n" for cell in cells))


@pytest.mark.parametrize("padding", range(3))
def test_sample_boundary_inside_character_is_utf8(read_content, padding):
    labels = ["x" * padding + "東" * 30 + str(i) for i in range(3000)]
    assert read_content(["label,y", *(f"{label},1" for label in labels)])["label"].tolist() == labels


def test_explicit_encoding_is_used(read_content):
    assert read_content("city,y\nМосква,1\nКазань,2\n".encode("cp1251"), encoding="cp1251")["city"][0] == "Москва"
