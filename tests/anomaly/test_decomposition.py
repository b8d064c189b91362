import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.core import Partition, direct, madmean


@pytest.fixture
def hourly_orders():
    """Six weeks of Poisson counts with daily and weekly seasonality."""
    hours = np.arange(24 * 42)
    rates = (3 + 60 * np.sin(np.pi * hours / 24) ** 4) * np.where(hours // 24 % 7 > 4, 0.6, 1)
    times = pd.date_range("2024-01-01", periods=len(hours), freq="h")
    return pd.DataFrame({"t": times, "y": np.random.default_rng(0).poisson(rates) * 1.0})


def test_components_sum_to_observed_and_are_robust_to_outliers(hourly_orders):
    clean_table = fuzzytx.seasonal(hourly_orders, "y").table
    hourly_orders.loc[[300, 660], "y"] = [5000, 0]
    result = fuzzytx.seasonal(hourly_orders, "y", horizon=3)
    table = result.table
    np.testing.assert_allclose(table["trend"] + table["seasonal"] + table["remainder"], hourly_orders["y"], atol=1e-9)
    assert set(table.index[table["anomaly"] & ~clean_table["anomaly"]]) == {300, 660}
    np.testing.assert_allclose(table["trend"], clean_table["trend"], atol=1)
    assert result.summary["period"] == [24, 168]
    assert len(result.tables["forecast"]) == 3


def test_only_check_window_is_tested_and_it_is_excluded_from_fit(hourly_orders):
    hourly_orders.loc[300, "y"] = 5000
    normal_result = fuzzytx.seasonal(hourly_orders, "y", check_last=24, fail_on_anomaly=True)
    hourly_orders.loc[len(hourly_orders) - 14 :, "y"] = 0
    outage_result = fuzzytx.seasonal(hourly_orders, "y", check_last=24, fail_on_anomaly=True)
    assert normal_result.ok
    assert not outage_result.ok
    columns = ["trend", "seasonal"]
    pd.testing.assert_frame_equal(normal_result.table[columns], outage_result.table[columns])


@pytest.mark.parametrize("degree", [0, 1])
def test_tssf_matches_paper_algorithm(sample_directory, degree):
    air_passengers = fuzzytx.read_table(sample_directory / "air_passengers.csv")
    result = fuzzytx.seasonal(
        air_passengers, "passengers", method="tssf", trend_degree=1, threshold=0.15, degree=degree, horizon=12
    )
    times = np.arange(144)
    y = air_passengers["passengers"].to_numpy()
    trend = np.polynomial.Polynomial.fit(times, y, 1)
    july_times = times[6::12]
    july_detrended = (y - trend(times))[6::12]
    candidates = (
        direct(july_times, july_detrended, [Partition.uniform(6, 138, node_count)], degree=degree)
        for node_count in range(3, 13)
    )
    transform = next(item for item in candidates if madmean(july_detrended, item.inverse(july_times)) < 0.15)
    assert result.tables["seasons"]["nodes"][6] == len(transform.components)
    np.testing.assert_allclose(result.table["seasonal"][6::12], transform.inverse(july_times))
    assert result.tables["forecast"]["forecast"][6] == pytest.approx(trend(150) + transform.components[-1])
    assert result.summary["rmse"] < result.summary["baseline_rmse"]


def test_tssf_supports_calendar_seasons():
    days = pd.date_range("2020-01-01", "2023-12-31")
    table = pd.DataFrame({"t": days, "y": days.month**2})
    result = fuzzytx.seasonal(table, "y", method="tssf", season="month", trend_degree=0, horizon=40)
    assert result.tables["seasons"]["rows"][1] == 113
    np.testing.assert_allclose(result.tables["forecast"]["forecast"], [1] * 31 + [4] * 9, atol=1e-9)


def test_anomalies_are_invariant_to_negation():
    steps = np.arange(240)
    mean = 20 * np.exp(steps / 60) * (1 + 0.3 * np.sin(np.pi * steps / 6))
    y = mean * np.random.default_rng(0).normal(1, 0.04, 240)
    y[30] *= 1.5
    for sign in (1, -1):
        table = fuzzytx.seasonal(pd.DataFrame({"y": sign * y}), "y", period=12).table
        assert np.flatnonzero(table["anomaly"]).tolist() == [30]


def test_long_series_is_decomposed_in_continuous_segments():
    steps = np.arange(160_000)
    mean = 100 + steps / 1000 + 10 * np.sin(2 * np.pi * steps / 24)
    # The last third is 10 times as noisy, so a single noise estimate would give thousands of false positives.
    y = mean + np.random.default_rng(0).normal(size=len(steps)) * np.where(steps < 106_667, 0.2, 2)
    spike_indices = [20_000, 53_333, 53_400]
    y[spike_indices] += 5
    table = fuzzytx.seasonal(pd.DataFrame({"y": y}), "y", period=24).table
    assert table["anomaly"][spike_indices].all()
    assert table["anomaly"].sum() < 60
    assert (table["trend"] + table["seasonal"] - mean)[:106_000].abs().max() < 0.5
