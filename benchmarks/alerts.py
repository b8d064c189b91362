"""The false positives of a nightly `seasonal --check-last 1` on series that have no anomalies."""

import logging

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.measurement import print_header, print_row, run_benchmarks, time_call

_SERIES_COUNT = 1000
_DAY_COUNT = 180
_CHECK_COUNT = 60


def _count_failed_checks(table: pd.DataFrame, check_days: pd.DatetimeIndex) -> int:
    return sum(
        not fuzzytx.seasonal(table[table["day"] <= day], "value", by="variable", check_last=1, fail_on_anomaly=True).ok
        for day in check_days
    )


def measure_false_positives() -> None:
    print_header(
        f"{_CHECK_COUNT} nightly checks of {_SERIES_COUNT:,} series", "Noise", "Failed runs", "Seconds per run"
    )
    rng = np.random.default_rng(5)
    shape = (_DAY_COUNT, _SERIES_COUNT)
    weekly_factors = 1 + 0.3 * np.sin(2 * np.pi * np.arange(_DAY_COUNT) / 7)
    means = rng.lognormal(2.5, 1.2, _SERIES_COUNT) * weekly_factors[:, None]
    values_by_distribution = {
        "normal": means * rng.normal(1, 0.1, shape),
        "log-normal": means * rng.lognormal(0, 0.4, shape),
        "Poisson": rng.poisson(means / 5),
        "negative binomial": rng.poisson(means * rng.gamma(3, 1 / 3, shape)),
        "random walk": 100 + rng.normal(size=shape).cumsum(axis=0),
    }
    days = pd.date_range("2024-01-01", periods=_DAY_COUNT)
    for distribution, values in values_by_distribution.items():
        table = pd.DataFrame(values, days).rename_axis("day").reset_index().melt("day")
        checks = time_call(_count_failed_checks, table, days[-_CHECK_COUNT:])
        print_row(distribution, checks.value, checks.wall_seconds / _CHECK_COUNT)


if __name__ == "__main__":
    # The generated dates are old, which each check would report.
    logging.getLogger("fuzzytx").setLevel(logging.ERROR)
    run_benchmarks(measure_false_positives)
