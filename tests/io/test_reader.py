"""The reader gives the same table for every serialization and chunk size, or a clear error."""

import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fuzzytx
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io import frames
from fuzzytx.io.formats import text
from fuzzytx.io.reader import TableReader

EXPECTED_TABLE = pd.DataFrame(
    {
        "day": pd.date_range("2024-01-25", periods=12).as_unit("us"),
        "shop": ["Café, Nord", "Süd"] * 6,
        "code": ["007", "12", "130"] * 4,
        "units": range(10, 34, 2),
        "price": np.arange(12) * 250.25 + 0.5,
    }
)
CSV = EXPECTED_TABLE.to_csv(index=False)
HEADER, BODY = CSV.split("\n", 1)
SERIALIZATIONS = {
    "plain": CSV,
    "semicolons and decimal commas": EXPECTED_TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": EXPECTED_TABLE.to_csv(index=False, sep="\t"),
    "quoted": EXPECTED_TABLE.to_csv(index=False, quoting=1),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no final newline": CSV.rstrip(),
    "title and comments": f"# made, by someone\nSales report\n\n{CSV}",
    "separator line": "sep=;\n" + EXPECTED_TABLE.to_csv(index=False, sep=";"),
    "units": f"{HEADER}\n,,,pcs,EUR\n{BODY}",
    "group names": f"When,What,,,\n{CSV}",
    "blank rows": f"{HEADER}\n,,,,\n  \n{BODY}\n\n,,,,\n",
    "footer": f"{CSV}\nSource: the tills, 2024\n",
    "totals": f"{CSV}Total,,,252,16522.5\n",
    "unlabelled totals": f"{CSV},,,252,16522.5\n",
    "trailing separator": CSV.replace("\n", ",\n"),
    "repeated header": "\n".join([*CSV.split("\n")[:6], HEADER, *CSV.split("\n")[6:]]),
    "currency": EXPECTED_TABLE.assign(price=EXPECTED_TABLE["price"].map("${:,.2f}".format)).to_csv(index=False),
    "day first": EXPECTED_TABLE.to_csv(index=False, date_format="%d/%m/%Y"),
    "month names": EXPECTED_TABLE.to_csv(index=False, date_format="%b %d, %Y"),
    "json lines": EXPECTED_TABLE.assign(day=EXPECTED_TABLE["day"].astype(str)).to_json(orient="records", lines=True),
    **{name: CSV.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "gzip": gzip.compress(CSV.encode()),
    "zstd": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "parquet": EXPECTED_TABLE.to_parquet(),
}
FUZZ_TOKENS = [
    *(",", ";", "\t", " ", '"', "'", "\n", "\r", "\r\n", "1", "007", "1,5", "2.5", "-", "x", "é", "NA", "#", "%"),
    *("Total", "2024-01-31", "31/01/2024", "10:30", "@attribute a real\n", "@data\n", '{"a": 1}', "\0", "1e999", "$"),
]


@pytest.mark.parametrize("buffer_bytes", [text.BUFFER_BYTES, 1 << 17])
@pytest.mark.parametrize("serialization", SERIALIZATIONS)
def test_every_serialization_gives_expected_table(read_content, serialization, buffer_bytes, monkeypatch):
    monkeypatch.setattr(text, "BUFFER_BYTES", buffer_bytes)
    pd.testing.assert_frame_equal(read_content(SERIALIZATIONS[serialization]), EXPECTED_TABLE, check_dtype=False)


def test_data_sheet_is_default(read_content):
    book = io.BytesIO()
    with pd.ExcelWriter(book) as writer:
        pd.DataFrame({"note": ["cover"]}).to_excel(writer, sheet_name="Read me", index=False)
        EXPECTED_TABLE.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
    pd.testing.assert_frame_equal(read_content(book.getvalue()), EXPECTED_TABLE, check_dtype=False)
    assert list(read_content(book.getvalue(), sheet="read me")) == ["note"]


@pytest.mark.parametrize(("atypical_cell", "dtype_kind"), [("oops", "f"), ("2.5", "f"), ("007", "O"), ("é", "f")])
def test_atypical_cell_is_parsed_identically_in_any_chunk(
    read_content, tmp_path, caplog, small_buffers, atypical_cell, dtype_kind
):
    for row_index in (1, 70_000):
        cells = [str(i % 97) for i in range(80_000)]
        cells[row_index] = atypical_cell
        caplog.clear()
        table = read_content("x,y\n" + "".join(f"{cell},1.5\n" for cell in cells))
        assert (table["x"].dtype.kind, len(table)) == (dtype_kind, 80_000)
        assert (f"on line {row_index + 2:,}" in caplog.text) == (not atypical_cell[0].isdigit())
        batches = list(TableReader(tmp_path / "table").map_chunks(lambda chunk, _cells: frames.to_frame(chunk)))
        assert len(batches) > 3
        pd.testing.assert_frame_equal(pd.concat(batches, ignore_index=True), table)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("a;b\n1.234;5\n2.345;6\n", "decimal="),
        ('a,b\n"1,234",5\n"2,345",6\n', "decimal="),
        ("d,y\n01/02/2024,1\n05/03/2024,2\n03/09/2024,3\n", "date_format="),
        ("a,b,c\n1,2,3\n4,5\n7,8,9\n1,1,1\n", "line 3 has 2 fields"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8,9\n1,2", "line 5 has 2 fields"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3: a quote is never closed"),
        ("", "no rows"),
        ("a,b\n", "no rows"),
        (SERIALIZATIONS["gzip"][:-30], "truncated"),
        (SERIALIZATIONS["parquet"][:-30], "truncated"),
        ('{"a": 1}\n{"a": ', "line 2"),
    ],
)
def test_ambiguous_or_corrupt_input_error_names_cause(read_content, content, expected_message):
    with pytest.raises(FuzzytxError, match=expected_message):
        read_content(content)


def test_unknown_column_error_suggests_closest_name(read_content):
    assert list(read_content(CSV, columns=[" PRICE"])) == ["price"]
    with pytest.raises(FuzzytxError, match="did you mean 'price'"):
        read_content(CSV, columns=["prize"])


@given(st.randoms(use_true_random=True))
def test_fuzzed_text_gives_table_or_error_with_file_name(read_content, rng):
    outcomes = []
    for _ in range(12):
        characters = list(
            rng.choice([content for content in SERIALIZATIONS.values() if isinstance(content, str)])[
                : rng.choice([0, 90, 900])
            ]
        )
        for _ in range(rng.randint(1, 12)):
            characters.insert(rng.randint(0, len(characters)), rng.choice(FUZZ_TOKENS))
        try:
            outcomes.append(fuzzytx.inspect(read_content("".join(characters))).summary["rows"] > 0)
        except FuzzytxError as error:
            outcomes.append("table: " in error.message)
    assert all(outcomes)


@pytest.mark.parametrize("blank", ["", '""'])
def test_blank_line_in_single_column_is_missing(tmp_path, blank):
    path = tmp_path / "one.csv"
    path.write_text(f"y\n1\n2\n{blank}\n4\n5\n6\n\n")
    assert fuzzytx.read_table(path)["y"].isna().tolist() == [False, False, True, False, False, False]


def test_cell_in_last_chunk_determines_column_type(tmp_path):
    row_count = 600_000
    atypical_index = 500_000
    indices = pd.Series(range(row_count))
    table = pd.DataFrame(
        {
            "code": indices.astype(str).mask(indices == atypical_index, "007"),
            "count": indices,
            "nullable": indices.astype("Int64").mask(indices == atypical_index),
            "fraction": indices.astype(str).mask(indices == atypical_index, "0.5"),
        }
    )
    for long_row_count in (0, 20_000):
        # Long leading rows make the reader underestimate the row count.
        table.assign(note=pd.Series("x" * 300, range(long_row_count), str)).to_csv(tmp_path / "long.csv", index=False)
        actual = fuzzytx.read_table(tmp_path / "long.csv")
        assert actual["code"].tolist() == table["code"].tolist()
        pd.testing.assert_frame_equal(
            actual.iloc[:, 1:4], table.iloc[:, 1:].astype({"nullable": float, "fraction": float})
        )
        # Raises if the arrays are read-only.
        actual.loc[0, ["count", "nullable"]] = 1
