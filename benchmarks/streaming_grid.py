"""The streaming grid method of `mfad`, compared with only reading its input."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.generated_files import write_parquet_chunks, write_repeated_csv
from benchmarks.measurement import (
    FUZZYTX_EXECUTABLE,
    create_temporary_directory,
    measure_process,
    measure_python_process,
    print_header,
    print_row,
    run_benchmarks,
)
from fuzzytx.data.features import FeatureBounds
from fuzzytx.grid.grid_model import GridSpec
from fuzzytx.grid.search import get_finest_node_counts
from fuzzytx.grid.sufficient_statistics import SAMPLE_ROW_COUNT, GridAccumulator

_CSV_BYTE_COUNT = 2e9
# The runs alternate, because the time of a read that fills 4 GB of memory varies widely.
_REPEAT_COUNT = 5
_SHARD_ROW_COUNT = 8_000_000
_TOTAL_ROW_COUNT = 1e11


def _generate_table(row_count: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    a, b, c = rng.random((3, row_count))
    return pd.DataFrame({"a": a, "b": b, "c": c, "y": np.sin(6 * a) * b + c**2 + rng.normal(0, 0.3, row_count)})


def _print_comparison(label: str, path: Path, module_name: str, reader_name: str) -> None:
    usages = []
    reader_usages = []
    for _ in range(_REPEAT_COUNT):
        usages.append(measure_process(FUZZYTX_EXECUTABLE, "mfad", path, "--target", "y", "--inputs", "a,b,c"))
        reader_usages.append(
            measure_python_process(f"import {module_name}; {module_name}.{reader_name}({str(path)!r})")
        )
    usage = min(usages)
    reader_usage = min(reader_usages)
    print_row(label, *usage, *reader_usage, usage.wall_seconds / reader_usage.wall_seconds)


def compare_with_reading() -> None:
    print_header(
        "`mfad` on 4 columns, as whole processes",
        "Input",
        "mfad, s",
        "Peak, MB",
        "pyarrow's read, s",
        "Peak, MB",
        "Time ratio",
    )
    with create_temporary_directory() as directory:
        parquet_path = directory / "table.parquet"
        for million_row_count in (10, 100):
            write_parquet_chunks(_generate_table, parquet_path, million_row_count)
            label = f"{million_row_count} million rows of Parquet"
            _print_comparison(label, parquet_path, "pyarrow.parquet", "read_table")
        csv_path = directory / "table.csv"
        write_repeated_csv(_generate_table(2_000_000, 0), csv_path, _CSV_BYTE_COUNT)
        _print_comparison("2 GB of CSV", csv_path, "pyarrow.csv", "read_csv")


def measure_message_sizes() -> None:
    print_header("A worker's response for one shard of 8 million rows, out of 10^11", "Nodes", "Bytes")
    spec = GridSpec(FeatureBounds(np.zeros(3), np.ones(3), np.zeros(3, bool)), [0] * 3, "triangle")
    block = _generate_table(_SHARD_ROW_COUNT, 0).to_numpy().T.copy()
    for label, node_counts in [("searched", get_finest_node_counts(spec)), ("fixed at 9", [9] * 3)]:
        accumulate = GridAccumulator(
            spec=spec,
            node_counts=node_counts,
            sample_fraction=SAMPLE_ROW_COUNT / _TOTAL_ROW_COUNT,
            class_count=0,
            seed=0,
        )
        print_row(label, f"{len(pickle.dumps(accumulate([list(block)]))):,}")


if __name__ == "__main__":
    run_benchmarks(compare_with_reading, measure_message_sizes)
