import numpy as np
import pytest

from fuzzytx.forecasting.local.fit import fit_local_forecaster
from fuzzytx.forecasting.rolling_origin import forecast_from_origins, forecast_seasonal_naive
from fuzzytx.timeseries.panel import Panel


def forecast_last_ten_steps(values):
    panel = Panel(values, np.array([0]), np.array([len(values)]))
    return forecast_from_origins(fit_local_forecaster, panel, [4], np.array([0]), np.array([10]), 10)


def test_rolling_forecast_ignores_values_after_origin():
    values = np.random.default_rng(0).normal(size=60)
    original = forecast_last_ten_steps(values)
    perturbed = forecast_last_ten_steps(np.concatenate([values[:50], values[50:] + 100]))
    np.testing.assert_array_equal(original.forecast, perturbed.forecast)
    np.testing.assert_array_equal(original.naive_forecast[:, 0], np.resize(values[46:50], 10))
    assert original.mase_scale[0] == pytest.approx(np.abs(values[4:50] - values[:46]).mean())


def test_seasonal_naive_replaces_missing_value_from_earlier_cycle():
    values = np.array([1, 2, 3, np.nan, 11, 12, np.nan, np.nan, 21, np.nan, np.nan, np.nan, 31])
    panel = Panel(values, np.array([0]), np.array([len(values)]))
    forecast, _ = forecast_seasonal_naive(panel, [4], np.arange(1, 5)[:, None])
    # The third step's phase has no observation, so it gets the last value.
    assert forecast[:, 0].tolist() == [12, 3, 31, 31]
