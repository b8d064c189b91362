import numpy as np
import pytest

from fuzzytx.forecasting import smoothing


@pytest.mark.parametrize("width", [3, 14, 100])
def test_weighted_neighbor_sums_match_reference_loop(width):
    values = np.random.default_rng(0).normal(size=(300, 2))
    expected = [sum(max(0, 1 - abs(i - t) / width) ** 2 * values[i] for i in range(300) if i != t) for t in range(300)]
    np.testing.assert_allclose(smoothing.sum_weighted_neighbors(values, width), expected, atol=1e-12)


@pytest.mark.parametrize("period", [4, 7])
def test_trend_cycle_removes_seasonality_and_preserves_linear_trend(period):
    trend = 2.0 * np.arange(10 * period)
    seasonal = np.tile(np.arange(period) - (period - 1) / 2, 10)
    estimate = smoothing.estimate_trend_cycle((trend + seasonal)[:, None], np.zeros(1, int), period)
    np.testing.assert_allclose(estimate[:, 0], trend, atol=1e-9)


def test_running_median_matches_reference_loop():
    values = np.random.default_rng(0).normal(size=(30, 1))
    expected = [np.median(values[start : start + 5]) for start in range(26)]
    np.testing.assert_array_equal(smoothing.compute_running_median(values)[2:-2, 0], expected)
