"""The default series method on business series, with their holidays and covariates, compared with mlforecast."""

import functools
from collections.abc import Iterator

import holidays
import pandas as pd

import fuzzytx
from benchmarks import datasets, generators, isolated_peers
from benchmarks.datasets import SeriesCollection
from benchmarks.interval_scores import compute_interval_scores
from benchmarks.measurement import (
    TimedCall,
    compute_geometric_mean,
    measure_peak_megabytes,
    print_header,
    print_row,
    run_benchmarks,
    time_call,
)
from benchmarks.peer_process import call_in_peer_process

_SHOP_COUNTS = (3000, 30_000)
# From this period, errors are scaled by the one-step naive error, since few series have many cycles.
_MIN_LONG_PERIOD = 52


def _iter_windows(collection: SeriesCollection) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Yield the history and the holdout of each test window."""
    table = collection.read_table()
    steps_to_end = table.groupby("unique_id").cumcount(ascending=False)
    for offset in collection.window_offsets:
        origin_offset = offset + collection.horizon
        yield table[steps_to_end >= origin_offset], table[steps_to_end.between(offset, origin_offset - 1)]


def _run_fuzzytx(collection: SeriesCollection, history: pd.DataFrame, future: pd.DataFrame) -> TimedCall[pd.DataFrame]:
    options = collection.build_forecast_options(future)
    return time_call(lambda: fuzzytx.forecast(history, by="unique_id", level=80, **options).table)


def _run_mlforecast(
    collection: SeriesCollection, history: pd.DataFrame, future: pd.DataFrame
) -> TimedCall[pd.DataFrame]:
    """Run mlforecast, with the holidays as a binary covariate."""
    if collection.country:
        years = range(history["ds"].min().year, future["ds"].max().year + 1)
        dates = pd.to_datetime(list(holidays.country_holidays(collection.country, years=years)))
        history = history.assign(day_off=history["ds"].dt.normalize().isin(dates))
        future = future.assign(day_off=future["ds"].dt.normalize().isin(dates))
    return call_in_peer_process(
        isolated_peers.run_mlforecast,
        history,
        future,
        horizon=collection.horizon,
        period=collection.period,
        frequency=collection.frequency,
    )


def _score_series(collection: SeriesCollection, history: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Return each series' scaled scores in one window. `rows` has the actual values and both forecasts."""
    differences = history.groupby("unique_id")["y"].diff(
        collection.period if collection.period < _MIN_LONG_PERIOD else 1
    )
    scales = rows["unique_id"].map((differences**2).groupby(history["unique_id"]).mean() ** 0.5)
    scores = {
        "error": ((rows["forecast"] - rows["y"]) / scales) ** 2,
        "peer_error": ((rows["LGBMRegressor"] - rows["y"]) / scales) ** 2,
        "interval_score": compute_interval_scores(rows["y"], rows["lo_80"], rows["hi_80"]) / scales,
        "coverage": rows["y"].between(rows["lo_80"], rows["hi_80"]),
    }
    means = pd.DataFrame(scores)[scales > 0].groupby(rows["unique_id"]).mean()
    return means.assign(error=means["error"] ** 0.5, peer_error=means["peer_error"] ** 0.5)


def _score_collection(collection: SeriesCollection, reference: pd.Series) -> dict[str, float]:
    """Return the mean scores, relative to the `error` and `interval` of `reference`, and the CPU times."""
    window_scores = []
    cpu_seconds = 0.0
    peer_cpu_seconds = 0.0
    for history, holdout in _iter_windows(collection):
        future = holdout.drop(columns="y")
        run = _run_fuzzytx(collection, history, future)
        peer_run = _run_mlforecast(collection, history, future)
        keys = ["unique_id", "ds"]
        rows = holdout[[*keys, "y"]].dropna().merge(run.value, on=keys).merge(peer_run.value, on=keys)
        window_scores.append(_score_series(collection, history, rows))
        cpu_seconds += run.cpu_seconds
        peer_cpu_seconds += peer_run.cpu_seconds
    means = pd.concat(window_scores).mean()
    return {
        "error": means["error"] / reference["error"],
        "peer_error": means["peer_error"] / reference["error"],
        "interval_score": means["interval_score"] / reference["interval"],
        "coverage": means["coverage"],
        "cpu_seconds": cpu_seconds,
        "peer_cpu_seconds": peer_cpu_seconds,
        "speedup": peer_cpu_seconds / cpu_seconds,
    }


def compare_collections() -> None:
    """Errors and interval scores are relative to the recorded scores of Chronos-2 on the same windows."""
    print_header(
        "Business series",
        "Collection",
        "Error",
        "mlforecast's",
        "Interval score",
        "80% coverage",
        "CPU seconds",
        "mlforecast's",
        "Speedup",
    )
    references = pd.read_csv(datasets.BUSINESS_SERIES_DIRECTORY / "peers.csv").query("peer == 'chronos2'")
    rows = []
    for name, collection in datasets.read_series_collections().items():
        rows.append(_score_collection(collection, references[references["name"] == name].iloc[0]))
        print_row(name, *rows[-1].values())
    scores = pd.DataFrame(rows)
    print_row(
        "Geometric mean; mean coverage",
        *(compute_geometric_mean(scores[name]) for name in ("error", "peer_error", "interval_score")),
        scores["coverage"].mean(),
        "",
        "",
        compute_geometric_mean(scores["speedup"]),
    )


def compare_large_panels() -> None:
    print_header(
        "Three years of days with a promotion and a price, 28 days ahead",
        "Series",
        "fuzzytx, s",
        "mlforecast, s",
        "Speedup",
        "Peak memory with the table, × table size",
    )
    collection = SeriesCollection(
        name="shops",
        frequency="D",
        period=7,
        horizon=28,
        window_offsets=[],
        country=None,
        covariates=["promo", "price"],
    )
    for shop_count in _SHOP_COUNTS:
        history, future = generators.generate_shop_sales(shop_count, 1095, collection.horizon)
        seconds = _run_fuzzytx(collection, history, future).wall_seconds
        peer_seconds = _run_mlforecast(collection, history, future).wall_seconds
        peak_megabytes = measure_peak_megabytes(functools.partial(_run_fuzzytx, collection, history, future))
        memory_ratio = 1 + 1e6 * peak_megabytes / history.memory_usage().sum()
        print_row(f"{shop_count:,}", seconds, peer_seconds, peer_seconds / seconds, memory_ratio)


if __name__ == "__main__":
    run_benchmarks(compare_collections, compare_large_panels)
