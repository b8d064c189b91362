"""Directories, globs and partitions, as `mfad` reads them."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.dataset import DatasetFile, list_dataset_files
from fuzzytx.io.options import ReadOptions
from tests.synthetic_tables import make_rows

INPUTS = ["a", "b", "shop"]


def test_mixed_format_directory_is_one_table(tmp_path, caplog):
    tables = [make_rows(300, seed).assign(shop=lambda table: table["shop"] == "p") for seed in range(4)]
    tables[0].to_csv(tmp_path / "a.csv", index=False)
    tables[1].astype({"shop": int}).to_csv(tmp_path / "b.csv", index=False)
    tables[2].assign(z=None).to_parquet(tmp_path / "c.parquet")
    tables[3].to_json(tmp_path / "part-0.json", orient="records", lines=True)
    (tmp_path / "part-1.csv").touch()
    (tmp_path / "notes.txt").write_text("exported nightly")
    result = fuzzytx.mfad(tmp_path, "y")
    assert (result.summary["rows"], result.summary["inputs"]) == (1200, INPUTS)
    assert result.model.encoding.inputs[-1].categories == ("false", "true")
    assert all(name in caplog.text for name in ("notes.txt", "part-1.csv"))


def test_partition_keys_may_be_dates_or_start_with_underscore(tmp_path):
    for day in range(1, 9):
        directory = tmp_path / f"_site=a/day=2024-01-0{day}"
        directory.mkdir(parents=True)
        make_rows(40, day).assign(y=day).to_parquet(directory / "0.parquet")
    assert fuzzytx.mfad(tmp_path, "y", inputs="day").components()["day"].max() == pd.Timestamp("2024-01-08")


@pytest.mark.parametrize(("marker", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")])
@pytest.mark.parametrize("path", ["", "data", "data/*.parquet"])
def test_lakehouse_table_is_rejected(tmp_path, marker, name, path):
    for relative_path in (marker, "data/0.parquet", "data/1.parquet"):
        (tmp_path / relative_path).parent.mkdir(exist_ok=True)
        make_rows(20).to_parquet(tmp_path / relative_path)
    with pytest.raises(FuzzytxError, match=name):
        fuzzytx.mfad(tmp_path / path, "y")


def test_partition_values_keep_leading_zeros(tmp_path):
    table = pd.DataFrame({"k": ["007", "7"] * 50, "y": np.tile([0, 10], 50) + np.random.default_rng(0).random(100)})
    table.to_parquet(tmp_path / "parts", partition_cols=["k"])
    assert fuzzytx.mfad(tmp_path / "parts", "y", inputs=["k"]).summary["r2_holdout"] > 0.99


@pytest.mark.parametrize("pattern", ["*", "**/*.parquet"])
def test_glob_skips_temporary_directory(tmp_path, pattern):
    (tmp_path / "_temporary").mkdir()
    for name in ("part-0.parquet", "_temporary/part-0.parquet"):
        make_rows(200).to_parquet(tmp_path / name)
    assert fuzzytx.mfad(str(tmp_path / pattern), "y", inputs="a").summary["rows"] == 200
    assert fuzzytx.mfad(str(tmp_path / "_temporary/*"), "y", inputs="a").summary["rows"] == 200


def write_partitions(directory, *names):
    for seed, name in enumerate(names):
        (directory / name).mkdir(parents=True)
        make_rows(20, seed).to_parquet(directory / name / "0.parquet")


def list_years(path):
    return [file.partition_values["year"].text for file in list_dataset_files(path, ReadOptions())]


@pytest.mark.parametrize("pattern", ["", "*", "*/*.parquet", "**/*.parquet"])
def test_symlinked_partition_is_read(tmp_path, pattern):
    write_partitions(tmp_path, "events/year=2025", "archive")
    (tmp_path / "events/year=2024").symlink_to(tmp_path / "archive")
    assert list_years(tmp_path / "events" / pattern) == ["2024", "2025"]


@pytest.mark.parametrize(
    ("link", "target"),
    [("latest", "year=2025"), ("year=0", "year=2025"), ("year=2024/up", ".."), ("year=2024/up", "../..")],
    ids=["alias", "partition alias", "cycle", "link above root"],
)
def test_symlink_adds_no_duplicate_or_foreign_file(tmp_path, link, target):
    write_partitions(tmp_path, "events/year=2024", "events/year=2025", "other/year=1999")
    (tmp_path / "events" / link).symlink_to(target)
    assert sorted(list_years(tmp_path / "events")) == ["2024", "2025"]


@pytest.mark.parametrize("pattern", ["", "*/*.parquet"])
def test_dangling_partition_is_an_error_but_dangling_other_file_is_not(tmp_path, pattern):
    write_partitions(tmp_path, "year=2025")
    (tmp_path / "notes.txt").symlink_to("deleted")
    assert list_years(tmp_path / pattern) == ["2025"]
    (tmp_path / "year=2024").symlink_to("unmounted")
    with pytest.raises(FuzzytxError, match="year=2024: cannot be read: no such file"):
        list_years(tmp_path / pattern)


@pytest.mark.parametrize("pattern", ["", "*", "*/0.parquet", "**/*.parquet"])
def test_unreadable_partition_is_an_error_but_unreadable_hidden_directory_is_not(tmp_path, monkeypatch, pattern):
    write_partitions(tmp_path, "year=2024", "year=2025", "_temporary", "lost+found")
    unreadable_names = {"_temporary", "lost+found"}
    original_scandir = os.scandir

    # The superuser, who may run the tests, can read any directory whatever its mode.
    def scan_directory(path):
        if Path(path).name in unreadable_names:
            raise PermissionError(13, "Permission denied", os.fspath(path))
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", scan_directory)
    assert list_years(tmp_path / pattern) == ["2024", "2025"]
    unreadable_names.add("year=2024")
    with pytest.raises(FuzzytxError, match="year=2024: cannot be read: permission denied"):
        list_years(tmp_path / pattern)


def test_row_count_is_never_a_byte_count(tmp_path):
    make_rows(20).to_parquet(tmp_path / "t.parquet")
    make_rows(20).to_csv(tmp_path / "t.csv")
    assert DatasetFile(str(tmp_path / "t.parquet"), ReadOptions()).row_count == 20
    with pytest.raises(ValueError, match="unscanned"):
        _ = DatasetFile(str(tmp_path / "t.csv"), ReadOptions()).row_count
