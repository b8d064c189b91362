"""The published methods, `trend` and `lags`."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.forecasting.papers.trend import fit_trend_forecaster


def test_linear_extension_minimizes_absolute_error():
    rng = np.random.default_rng(0)
    forecaster = fit_trend_forecaster(rng.normal(size=400).cumsum(), [], "linear", "cosine", 58, 0)
    windows = np.lib.stride_tricks.sliding_window_view(forecaster.transform.components[1:-1], 4)
    candidates = forecaster.extension.alphas + np.vstack([np.zeros(3), rng.normal(0, 0.02, (200, 3))])
    errors = np.abs(windows[:, :3] @ candidates.T - windows[:, 3:])
    assert errors.sum(axis=0).argmin() == 0


@pytest.mark.parametrize("node_count", [4, 10, 100, 144])
def test_trend_components_match_paper_formula(air_passengers, node_count):
    result = fuzzytx.forecast(air_passengers, "passengers", 3, method="trend", nodes=node_count)
    values = air_passengers["passengers"].to_numpy()
    distances = np.abs(np.linspace(0, node_count - 1, len(values)) - np.arange(node_count)[:, None])
    memberships = np.where(distances < 1 - 1e-9, (1 + np.cos(np.pi * distances)) / 2, 0)
    components = memberships @ values / memberships.sum(axis=1)
    np.testing.assert_allclose(result.components()["component"], components)
    node_indices, step_indices = memberships.nonzero()
    expected_residuals = values[step_indices] - components[node_indices]
    np.testing.assert_allclose(result.tables["residuals"]["residual"], expected_residuals, atol=1e-9)


@pytest.mark.parametrize(("method", "lag_count"), [("trend", 0), ("lags", 6)])
def test_paper_methods_use_full_history(method, lag_count):
    table = pd.DataFrame({"y": np.random.default_rng(0).normal(size=60_005)})
    weights = fuzzytx.forecast(table, "y", 1, method=method).components()["weight"]
    assert weights.sum() == pytest.approx(len(table) - lag_count)


def test_trend_preserves_seasonality_when_node_spacing_is_not_period_multiple():
    weekly_profile = np.array([3.0, 1, 4, 1, 5, 9, 2])
    table = pd.DataFrame({"t": pd.date_range("2023-01-02", periods=210), "y": 100 + np.tile(weekly_profile, 30)})
    forecast = fuzzytx.forecast(table, "y", 7, method="trend", nodes=11).table["forecast"]
    np.testing.assert_allclose(forecast, 100 + weekly_profile, atol=0.1)


def test_lags_defaults_to_degree_zero_and_counts_empty_cells(air_passengers):
    default_result = fuzzytx.forecast(air_passengers, "passengers", 1, method="lags")
    linear_result = fuzzytx.forecast(air_passengers, "passengers", 1, method="lags", degree=1)
    assert default_result.tables["grids"]["degree"][0] == 0
    assert linear_result.tables["grids"]["degree"][0] == 1
    assert default_result.tables["grids"]["empty_cells"][0] == (default_result.components()["weight"] == 0).sum() > 0
