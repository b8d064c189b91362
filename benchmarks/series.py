"""The default series method, compared with statsforecast."""

import functools
from typing import NamedTuple

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks import datasets, generators, isolated_peers
from benchmarks.interval_scores import compute_interval_scores
from benchmarks.measurement import (
    compute_geometric_mean,
    measure_peak_megabytes,
    measure_seconds,
    print_header,
    print_row,
    run_benchmarks,
)
from benchmarks.peer_process import call_in_peer_process

_PERIODS_AND_FREQUENCIES = {"monthly": (12, "MS"), "quarterly": (4, "QS"), "yearly": (1, "YS")}
_PANEL_SHAPES = ((10_000, 100), (100_000, 100), (1, 500_000), (1, 5_000_000))


class _Scores(NamedTuple):
    """A method's results on one collection. The interval score is scaled like MASE."""

    mase: float
    coverage: float
    interval_score: float
    seconds: float


def _score_collection(name: str) -> dict[str, _Scores]:
    """Return the scores of fuzzytx, AutoETS and AutoTheta."""
    history, holdout = datasets.read_competition_series(name)
    period, frequency = _PERIODS_AND_FREQUENCIES[name.split("-")[1]]
    horizon = len(holdout) // holdout["unique_id"].nunique()
    mase_scales = history.groupby("unique_id")["y"].diff(period).abs().groupby(history["unique_id"]).mean()

    def score_forecasts(forecasts: pd.DataFrame, seconds: float) -> _Scores:
        rows = holdout.merge(forecasts, on=["unique_id", "ds"], validate="one_to_one")
        scales = rows["unique_id"].map(mase_scales)
        return _Scores(
            mase=((rows["forecast"] - rows["y"]).abs() / scales).mean(),
            coverage=rows["y"].between(rows["lo_80"], rows["hi_80"]).mean(),
            interval_score=(compute_interval_scores(rows["y"], rows["lo_80"], rows["hi_80"]) / scales).mean(),
            seconds=seconds,
        )

    run_fuzzytx = functools.partial(fuzzytx.forecast, history, "y", horizon, time="ds", by="unique_id", level=80)
    scores = {"fuzzytx": score_forecasts(run_fuzzytx().table, measure_seconds(run_fuzzytx))}
    for peer in ("AutoETS", "AutoTheta"):
        run = call_in_peer_process(
            isolated_peers.run_statsforecast, peer, history, horizon=horizon, period=period, frequency=frequency
        )
        forecasts = run.value.rename(columns={peer: "forecast", f"{peer}-lo-80": "lo_80", f"{peer}-hi-80": "hi_80"})
        scores[peer] = score_forecasts(forecasts, run.wall_seconds)
    return scores


def compare_competitions() -> None:
    print_header(
        "4,140 competition series",
        "Collection",
        "MASE",
        "AutoETS",
        "AutoTheta",
        "80% coverage",
        "Interval score",
        "AutoETS's",
        "Seconds",
        "× AutoETS",
        "× AutoTheta",
    )
    mase_ratios = []
    ets_speedups = []
    theta_speedups = []
    for name in (f"{source}-{interval}" for source in ("m3", "tourism") for interval in _PERIODS_AND_FREQUENCIES):
        scores, ets_scores, theta_scores = _score_collection(name).values()
        mase_ratios.append(scores.mase / min(ets_scores.mase, theta_scores.mase))
        ets_speedups.append(ets_scores.seconds / scores.seconds)
        theta_speedups.append(theta_scores.seconds / scores.seconds)
        print_row(
            name,
            f"{scores.mase:.3f}",
            f"{ets_scores.mase:.3f}",
            f"{theta_scores.mase:.3f}",
            f"{scores.coverage:.1%}",
            scores.interval_score,
            ets_scores.interval_score,
            scores.seconds,
            ets_speedups[-1],
            theta_speedups[-1],
        )
    print_row("Geometric mean", *[""] * 7, compute_geometric_mean(ets_speedups), compute_geometric_mean(theta_speedups))
    print(f"\nMASE relative to the better peer, as a geometric mean: {compute_geometric_mean(mase_ratios):.3f}")


def _compare_with_mstl(table: pd.DataFrame, periods: list[int], horizon: int, origin_count: int) -> list[float]:
    """Return both mean absolute errors, both mean times, and the speedup. The target is the second column."""
    target = table.columns[1]
    rows = []
    for origin in range(len(table) - origin_count * horizon, len(table), horizon):
        history = table[:origin]
        actual = table[target].to_numpy()[origin : origin + horizon]
        run_fuzzytx = functools.partial(fuzzytx.forecast, history, target, horizon)
        error = np.nanmean(np.abs(run_fuzzytx().table["forecast"].to_numpy() - actual))
        imputed = history[target].interpolate().to_numpy()
        peer_run = call_in_peer_process(isolated_peers.run_mstl, imputed, horizon, periods)
        peer_error = np.nanmean(np.abs(peer_run.value - actual))
        rows.append([error, peer_error, measure_seconds(run_fuzzytx), peer_run.wall_seconds])
    error, peer_error, seconds, peer_seconds = np.mean(rows, axis=0).tolist()
    return [error, peer_error, seconds, peer_seconds, peer_seconds / seconds]


def compare_long_periods() -> None:
    print_header("Long and multiple periods", "Series", "Mean absolute error", "MSTL's", "Seconds", "MSTL's", "Speedup")
    demand = fuzzytx.read_table("sample_data/electricity.csv")
    print_row("Half-hourly demand, a week ahead, 4 origins", *_compare_with_mstl(demand, [48, 336], 336, 4))
    temperatures = fuzzytx.read_table(datasets.DATA_DIRECTORY / "real/melbourne_min_temp.csv")
    temperatures = temperatures.set_index("Date").asfreq("D").reset_index()
    print_row("Melbourne's daily minima, a year ahead, 3 origins", *_compare_with_mstl(temperatures, [365], 365, 3))


def measure_scaling() -> None:
    print_header("Scaling", "Series × steps", "forecast, s", "Peak, MB", "seasonal, s", "Peak, MB")
    for series_count, step_count in _PANEL_SHAPES:
        period, frequency = (12, "MS") if series_count > 1 else (24, "h")
        table = generators.generate_seasonal_series(series_count, step_count, period, frequency)
        cells = []
        for run_command in (
            functools.partial(fuzzytx.forecast, table, "y", 12, by="id"),
            functools.partial(fuzzytx.seasonal, table, "y", by="id"),
        ):
            cells += [measure_seconds(run_command, 1), measure_peak_megabytes(run_command)]
        print_row(f"{series_count:,} × {step_count:,}", *cells)


if __name__ == "__main__":
    run_benchmarks(compare_competitions, compare_long_periods, measure_scaling)
