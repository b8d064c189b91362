import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.forecasting.period_detection import detect_periods
from fuzzytx.timeseries.panel import Panel


def get_periods(table, target):
    return fuzzytx.forecast(table, target, 1).summary["periods"]


def test_detects_periods_with_and_without_timestamps(sample_directory, air_passengers):
    electricity = fuzzytx.read_table(sample_directory / "electricity.csv")
    assert get_periods(electricity, "demand") == [48, 336]
    assert get_periods(electricity[["demand"]], "demand") == [48, 336]
    assert get_periods(air_passengers[["passengers"]], "passengers") == [12]


def test_white_noise_has_no_period():
    noise = np.random.default_rng(0).normal(size=800)
    assert get_periods(pd.DataFrame({"t": pd.date_range("2023-01-02", periods=800), "y": noise}), "y") == []


@pytest.mark.parametrize("seed", [11, 31, 80])
def test_finds_exact_period_of_noisy_sinusoid_with_few_cycles(seed):
    """With these seeds, noise displaces the autocorrelation peak, and the differences have shorter spurious peaks."""
    rng = np.random.default_rng(seed)
    period = int(rng.integers(14, 100))
    steps = np.arange(int(period * rng.uniform(3, 8)))
    y = 10 + np.sin(2 * np.pi * steps / period) + rng.normal(0, rng.uniform(0.05, 0.6), len(steps))
    assert detect_periods(Panel(np.append(y, np.nan), np.array([0]), np.array([len(y)]))) == [period]
