"""A single bulk order or write-off does not become the level, and lasting or recurring changes are still followed."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.forecasting.extreme_values import mask_extreme_values, mask_write_offs

NOISE = np.random.default_rng(0).normal(0, 1, 60)
STEADY = 100 + 5 * NOISE


def forecast_rows(rows, frequency, horizon=6):
    """Return the forecast table of the series in `rows`, whose index is the column `key`."""
    times = pd.date_range("2019-01-01", periods=len(rows[0]), freq=frequency)
    table = pd.concat(pd.DataFrame({"key": key, "t": times, "y": y}) for key, y in enumerate(rows))
    return fuzzytx.forecast(table, "y", horizon, by="key", jobs=1).table


def list_masked_steps(values, period=1):
    block = np.array(values, float)[:, None]
    return np.flatnonzero(np.isnan(mask_extreme_values(mask_write_offs(block), period))).tolist()


@pytest.mark.parametrize("last_value", [900, -900])
def test_last_value_does_not_set_level_of_intermittent_series(last_value):
    rng = np.random.default_rng(1)
    y = rng.poisson(6, 150) * (rng.random(150) < 0.25)
    table = forecast_rows([np.append(y, last_value)], "D")
    assert table["forecast"].mean() == pytest.approx(forecast_rows([y], "D")["forecast"].mean(), rel=0.25)
    assert table["lo_95"].min() == 0


def test_extreme_values_do_not_set_level_in_global_model():
    rng = np.random.default_rng(2)
    rows = rng.poisson(80, (40, 40)).astype(float)
    rows[0, -1], rows[1, -1], rows[2, -5], rows[3, -2:] = -4000, 400, 400, (4000, -4000)
    rows[4] = np.append(rng.exponential(80, 39), -30)
    table = forecast_rows(rows, "W")
    assert table.groupby("key")["forecast"].mean()[:4].tolist() == pytest.approx([80] * 4, rel=0.1)
    assert table["lo_95"].min() >= 0


def test_series_with_write_off_keeps_first_pooled_seasonal_peak():
    months = np.arange(22) % 12
    rows = np.random.default_rng(3).normal(1, 0.05, (30, 22)) * np.where(months == 11, 300, 100)
    rows[0, :15], rows[0, 18] = np.nan, -150
    table = forecast_rows(rows, "MS", 3)
    assert table["forecast"][:3].tolist() == pytest.approx([100, 300, 100], rel=0.2)
    assert table["lo_95"].min() >= 0


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        pytest.param([4, 6, 5, 3, 7, 900], [5], id="short series"),
        pytest.param([0, 3, 0, 0, 5, 0, 0, 900, 0], [7], id="two other sales"),
        pytest.param([*STEADY, 400, *STEADY[:9]], [60], id="four times the level"),
        pytest.param([*STEADY, 9000, *STEADY, 9000], [121], id="similar order long before"),
        pytest.param([*np.linspace(5, 100, 30), 10, 20, 190], [32], id="final value"),
        pytest.param([*(10 * STEADY), 150], [60], id="write-off within a total"),
        pytest.param([*-STEADY, 30, -100], [60], id="credit among costs"),
    ],
)
def test_single_extreme_value_is_masked(values, expected):
    assert list_masked_steps(values) == expected


@pytest.mark.parametrize(
    "values",
    [
        pytest.param([*STEADY, 1000, 1050], id="level shift"),
        pytest.param([*STEADY, 140, 230], id="accelerating growth"),
        pytest.param(2.0 ** np.arange(20), id="doubling"),
        pytest.param([0, 0, 0, 0, 0, 0, 2, 90], id="launch"),
        pytest.param([*np.tile([10, 10.1], 20), 13], id="price step"),
        pytest.param(np.linspace(100, -2, 30), id="trend through zero"),
        pytest.param(NOISE + 1, id="signed series"),
        pytest.param([0, 3, 0, 0, 40, 0, 2, 0, 0, 150, 0, 9, 0, 1, 0, 220], id="lumpy demand"),
    ],
)
def test_real_changes_are_not_masked(values):
    assert list_masked_steps(values) == []


def test_peak_is_masked_only_if_another_cycle_lacks_it():
    values = STEADY.copy()
    values[11] = 300
    assert list_masked_steps(values[:20], 12) == []
    assert list_masked_steps(values[:30], 12) == [11]
