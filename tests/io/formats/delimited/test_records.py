"""Splitting of delimited text into records, blocks and fields."""

import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

DAYS = [f"2024-01-{day:02}" for day in range(1, 29)]


def test_quoted_line_breaks_span_block_boundaries(read_content, small_buffers):
    table = pd.DataFrame({"note": ['say "hi",\n\nand\ngo'] * 30_000, "x": np.arange(30_000) % 7})
    pd.testing.assert_frame_equal(read_content(table.to_csv(index=False)), table, check_dtype=False)


@pytest.mark.parametrize(("sep", "padding"), [(";", ","), ("\t", ","), (",", ";")])
def test_trailing_padding_from_reexport_is_ignored(read_content, sep, padding):
    table = pd.DataFrame({"day": DAYS, "flow": [i / 2 for i in range(28)], "level": [i % 3 / 2 for i in range(28)]})
    lines = table.to_csv(sep=sep, decimal="," if sep != "," else ".", float_format="%g", index=False).splitlines()
    padded = [line + padding * (3 - line.count(padding)) for line in [*lines, sep * 2]]
    pd.testing.assert_frame_equal(read_content(padded), read_content(lines))


@pytest.mark.parametrize("literal_quote_count", [1, 2, 3])
def test_literal_quote_does_not_shift_block_boundary(read_content, small_buffers, literal_quote_count):
    lines = [
        "item,note,n",
        *(['5" nail,x,1'] * literal_quote_count + [f'bolt,"{"a,b,1" * 9}' + "\nc,d,2" * 300 + '",3']) * 300,
    ]
    assert read_content(lines)["n"].tolist() == ([1] * literal_quote_count + [3]) * 300


def test_long_field_is_read_without_changing_csv_field_size_limit(read_content):
    initial_limit = csv.field_size_limit()
    assert len(read_content(["a,b", "x" * 200_000 + ",1", "y,2"])["a"][0]) == 200_000
    assert csv.field_size_limit() == initial_limit
    program = (
        "import csv; limit = csv.field_size_limit(); import fuzzytx.io.reader; assert csv.field_size_limit() == limit"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
