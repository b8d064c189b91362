"""Writing of tables: round trips and the formula guard."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fuzzytx
from fuzzytx.exceptions import FuzzytxError

ROW_STRATEGY = st.tuples(
    st.floats(allow_nan=False, allow_infinity=False) | st.none(),
    st.integers(-(2**62), 2**62),
    st.text('ab ,;"\n\té漢', max_size=8).map(lambda text: f"w{text}z"),
    st.datetimes(pd.Timestamp("1900-01-01").to_pydatetime(), pd.Timestamp("2200-01-01").to_pydatetime()),
)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl", "csv.gz", "jsonl.zst"])
@given(st.lists(ROW_STRATEGY, min_size=1, max_size=12))
def test_write_then_read_round_trip(tmp_path, suffix, rows):
    table = pd.DataFrame(rows, columns=["real", "integer", "word, etc", "time"]).astype(
        {"real": float, "time": "M8[us]"}
    )
    fuzzytx.write_table(table, tmp_path / f"table.{suffix}")
    actual = fuzzytx.read_table(tmp_path / f"table.{suffix}").astype({"real": float})
    pd.testing.assert_frame_equal(actual, table, check_dtype=False, check_exact=True)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_named_index_and_duplicate_names_are_written(tmp_path, suffix):
    table = pd.DataFrame([[1, 2], [3, 4]], pd.Index(["p", "q"], name="key"), ["a", "a"])
    fuzzytx.write_table(table, tmp_path / f"t.{suffix}")
    assert fuzzytx.read_table(tmp_path / f"t.{suffix}").to_dict("list") == {
        "key": ["p", "q"],
        "a": [1, 3],
        "a_2": [2, 4],
    }


def test_formulas_are_escaped_and_numbers_are_not(tmp_path):
    cells = ["=1+1", "@x", "+cmd", "-2+3", " =x", "-5", "+44", "-1,5", "-", "plain"]
    fuzzytx.write_table(pd.DataFrame({"=name": cells, "x": -np.ones(10)}), tmp_path / "table.csv")
    with (tmp_path / "table.csv").open() as file:
        assert [row[0] for row in csv.reader(file)] == ["'=name", *(f"'{cell}" for cell in cells[:5]), *cells[5:]]


def test_compression_suffix_is_rejected_for_parquet(tmp_path):
    with pytest.raises(FuzzytxError, match="compressed already"):
        fuzzytx.write_table(pd.DataFrame({"a": [1]}), tmp_path / "t.parquet.gz")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz"])
def test_formula_guard_round_trip(tmp_path, suffix):
    cells = ["=1+1", "@x", "-A-", "+a, b", "'=x", "''+y", "'t Hooft", "'-5", "'", "-5", "＝x", "plain"]
    table = pd.DataFrame({"+name": cells, "'@y": range(len(cells))})
    fuzzytx.write_table(table, tmp_path / f"table.{suffix}")
    assert fuzzytx.read_table(tmp_path / f"table.{suffix}").to_dict("list") == table.to_dict("list")
