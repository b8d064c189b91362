"""The CSV reader and writer, compared with pyarrow and pandas."""

import functools

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import fuzzytx
from benchmarks import generators
from benchmarks.generated_files import write_repeated_csv
from benchmarks.measurement import create_temporary_directory, measure_seconds, print_header, print_row, run_benchmarks

_READ_BYTE_COUNT = 1e9
_WRITTEN_ROW_COUNT = 2_000_000


def _generate_tables(row_count: int) -> dict[str, pd.DataFrame]:
    """Return tables with different column types, by label."""
    rng = np.random.default_rng(0)
    mixed_columns = {
        "id": np.arange(row_count),
        "day": (np.datetime64("2020-01-01") + rng.integers(1500, size=row_count).astype("m8[D]")).astype(str),
        "shop": rng.choice(["north", "south", "east", "west"], row_count),
        "units": rng.poisson(20, row_count),
        "price": rng.lognormal(3, 1, row_count).round(2),
        "margin": rng.normal(size=row_count).round(5),
    }
    return {
        "Floats": generators.generate_numeric_table(row_count, 9),
        "Mixed": pd.DataFrame(mixed_columns),
        "Integers": pd.DataFrame(rng.integers(100_000, size=(row_count, 10))).add_prefix("n"),
    }


def compare_readers() -> None:
    print_header("Reading a clean 1 GB CSV", "Columns", "read_table, s", "pyarrow.csv.read_csv, s", "Time ratio")
    with create_temporary_directory() as directory:
        path = directory / "table.csv"
        for label, table in _generate_tables(100_000).items():
            write_repeated_csv(table, path, _READ_BYTE_COUNT)
            seconds = measure_seconds(functools.partial(fuzzytx.read_table, path))
            peer_seconds = measure_seconds(functools.partial(csv.read_csv, path))
            print_row(label, seconds, peer_seconds, seconds / peer_seconds)


def compare_writers() -> None:
    print_header(
        f"Writing {_WRITTEN_ROW_COUNT:,} mixed rows as CSV",
        "write_table, s",
        "pyarrow.csv.write_csv, s",
        "DataFrame.to_csv, s",
    )
    table = _generate_tables(_WRITTEN_ROW_COUNT)["Mixed"]
    with create_temporary_directory() as directory:
        path = directory / "table.csv"
        print_row(
            measure_seconds(lambda: fuzzytx.write_table(table, path), 2),
            measure_seconds(lambda: csv.write_csv(pa.table(table), path), 2),
            measure_seconds(lambda: table.to_csv(path, index=False), 2),
        )


if __name__ == "__main__":
    run_benchmarks(compare_readers, compare_writers)
