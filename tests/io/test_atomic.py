"""Atomic replacement of output files."""

import pandas as pd
import pytest

import fuzzytx
from fuzzytx.io import atomic


def test_failed_write_preserves_file_and_removes_temporary(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic.open_atomic(path) as file:
        file.write(b"partial")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_symlink_and_file_mode_are_preserved(tmp_path):
    target = tmp_path / "target.csv"
    target.touch(0o600)
    link = tmp_path / "link.csv"
    link.symlink_to(target)
    fuzzytx.write_table(pd.DataFrame({"x": [1]}), link)
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "x\n1\n", 0o600)
