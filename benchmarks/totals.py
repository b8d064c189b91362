"""The accuracy of reconciled totals and the coverage of cumulative intervals, on business series."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.datasets import SeriesCollection, read_series_collections
from benchmarks.measurement import print_header, print_row, run_benchmarks

_COLLECTION_NAMES = (
    "m5_sample",
    "carparts",
    "hospital",
    "pbs",
    "aus_retail",
    "jewelry_weekly",
    "nhs_ae_monthly",
    "chicago_l",
    "ansett",
    "dominicks_oj",
)


def _iter_windows(collection: SeriesCollection, offsets: Sequence[int]) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield the history and the holdout that ends each of `offsets` steps early. Incomplete series are dropped."""
    table = collection.read_table()
    times = np.sort(table["ds"].unique())
    for offset in offsets:
        start = times[-offset - collection.horizon]
        holdout = table[table["ds"].between(start, times[-offset - 1])].dropna(subset="y")
        holdout = holdout[holdout.groupby("unique_id")["y"].transform("count") == collection.horizon]
        yield table[(table["ds"] < start) & table["unique_id"].isin(holdout["unique_id"])], holdout


def _compute_cumulative_coverage(collection: SeriesCollection, offsets: Sequence[int]) -> float:
    """Return the fraction of the sums over the horizon that do not exceed their `hi_90`."""
    is_covered = []
    for history, holdout in _iter_windows(collection, offsets):
        options = collection.build_forecast_options(holdout.drop(columns="y"))
        table = fuzzytx.forecast(history, by="unique_id", cumulative=True, level=90, **options).table
        is_covered.append(holdout.groupby("unique_id")["y"].sum() <= table.groupby("unique_id")["hi_90"].last())
    return float(pd.concat(is_covered).mean())


def _compute_total_error_ratio(collection: SeriesCollection, offsets: Sequence[int]) -> float:
    """Return the RMSE of the reconciled grand total, relative to that of a direct forecast of the summed series."""
    reconciled_squared_error = 0.0
    direct_squared_error = 0.0
    for history, holdout in _iter_windows(collection, offsets):
        options = collection.build_forecast_options(holdout.drop(columns="y"))
        actual = holdout.groupby("ds")["y"].sum().to_numpy()
        reconciled = fuzzytx.forecast(history, by="unique_id", totals=True, **options).table["forecast"][-len(actual) :]
        direct = fuzzytx.forecast(history, aggregate="sum", **options).table["forecast"]
        reconciled_squared_error += np.square(reconciled.to_numpy() - actual).sum()
        direct_squared_error += np.square(direct.to_numpy() - actual).sum()
    return float(np.sqrt(reconciled_squared_error / direct_squared_error))


def measure_totals() -> None:
    print_header(
        "Totals and running totals",
        "Collection",
        "RMSE of the total, relative to a direct forecast",
        "Under `hi_90`, listed windows",
        "Under `hi_90`, last four windows",
    )
    collections = read_series_collections()
    for name in _COLLECTION_NAMES:
        collection = collections[name]
        # Four windows, half a horizon apart.
        recent_offsets = range(0, 2 * collection.horizon, -(-collection.horizon // 2))
        print_row(
            name,
            _compute_total_error_ratio(collection, recent_offsets),
            _compute_cumulative_coverage(collection, collection.window_offsets[:4]),
            _compute_cumulative_coverage(collection, recent_offsets),
        )


if __name__ == "__main__":
    run_benchmarks(measure_totals)
