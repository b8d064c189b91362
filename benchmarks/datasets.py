"""The public tables and series, which are read from the directory in FUZZYTX_BENCH_DATA."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import IntArray

type Task = Literal["classify", "regress"]

TASKS: tuple[Task, ...] = ("classify", "regress")
DATA_DIRECTORY = Path(os.environ.get("FUZZYTX_BENCH_DATA", "../shared"))
"""It contains `data/` and `real/`."""
BUSINESS_TABLE_DIRECTORY = DATA_DIRECTORY / "data/business/tables"
BUSINESS_SERIES_DIRECTORY = DATA_DIRECTORY / "data/business/series"
COMPETITION_DIRECTORY = DATA_DIRECTORY / "data/forecast"


class SeriesCollection(NamedTuple):
    """The metadata of a collection of business series, whose columns are `unique_id`, `ds`, `y` and the covariates.

    Attributes:
        frequency: The pandas frequency.
        period: The shortest seasonal period, in steps.
        window_offsets: For each test window, the number of steps from its end to the end of the series.
        country: The country of the holidays, or None.
        covariates: The columns whose future values are known.
    """

    name: str
    frequency: str
    period: int
    horizon: int
    window_offsets: list[int]
    country: str | None
    covariates: list[str]

    def read_table(self) -> pd.DataFrame:
        return pd.read_parquet(BUSINESS_SERIES_DIRECTORY / f"{self.name}.parquet")

    def build_forecast_options(self, future: pd.DataFrame) -> dict[str, Any]:
        """Return the keywords of `fuzzytx.forecast`, apart from `by`. `future` has the covariates, but no target."""
        options = {"target": "y", "time": "ds", "horizon": self.horizon, "holidays": self.country}
        return {**options, "known": self.covariates, "future": future} if self.covariates else options


def read_series_collections() -> dict[str, SeriesCollection]:
    """Return the collections of business series, by name."""
    metadata = pd.read_csv(BUSINESS_SERIES_DIRECTORY / "collections.csv", dtype=str, keep_default_na=False)
    return {
        row["name"]: SeriesCollection(
            name=row["name"],
            frequency=row["step"],
            period=int(row["period"]),
            horizon=int(row["horizon"]),
            window_offsets=[int(offset) for offset in row["backs"].split()],
            country=row["country"] or None,
            covariates=row["known"].split(),
        )
        for row in metadata.to_dict("records")
    }


def read_competition_series(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the history and the holdout of a collection such as "m3-monthly"."""
    return (
        pd.read_parquet(COMPETITION_DIRECTORY / f"{name}.train.parquet"),
        pd.read_parquet(COMPETITION_DIRECTORY / f"{name}.test.parquet"),
    )


def iter_textbook_tables(task: Task) -> Iterator[tuple[str, pd.DataFrame, IntArray]]:
    """Yield each table's name, its rows, with the target last, and the fold index of each row."""
    for path in sorted((DATA_DIRECTORY / "data" / task).glob("*.folds")):
        yield path.stem, pd.read_csv(path.with_suffix(".csv")), np.array(list(path.read_text().strip()), int)


def iter_business_tables() -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each table's name and its rows. The target is the last column, named `class` for classification."""
    for path in sorted(BUSINESS_TABLE_DIRECTORY.glob("*.parquet")):
        yield path.stem, pd.read_parquet(path)


def get_task(business_table: pd.DataFrame) -> Task:
    return "classify" if business_table.columns[-1] == "class" else "regress"


def split_train_test(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the first three quarters of the rows, and the last quarter."""
    train_row_count = len(table) * 3 // 4
    return table[:train_row_count], table[train_row_count:]
