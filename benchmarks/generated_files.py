"""Writers of input files that are too large to generate in memory."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

type TableGenerator = Callable[[int, int], pd.DataFrame]
"""Returns a table, given a row count and a seed."""

_CHUNK_ROW_COUNT = 1_000_000


def write_parquet_chunks(generate_table: TableGenerator, path: Path, million_row_count: int) -> None:
    """Write chunks of a million rows, with the seeds 0 to `million_row_count` - 1."""
    with pq.ParquetWriter(path, pa.table(generate_table(100, 0)).schema) as writer:
        for seed in range(million_row_count):
            writer.write_table(pa.table(generate_table(_CHUNK_ROW_COUNT, seed)))


def write_repeated_csv(table: pd.DataFrame, path: Path, byte_count: float) -> None:
    """Write the rows of `table` repeatedly, to about `byte_count` bytes."""
    header, _, body = table.to_csv(index=False).encode().partition(b"\n")
    with path.open("wb") as file:
        file.writelines([header + b"\n", *[body] * round(byte_count / len(body))])
