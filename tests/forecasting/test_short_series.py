"""A series with one to three values borrows its error scale from the other series."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx


def forecast_last_rows(values, lengths, frequency):
    """Forecast 6 steps of the last `lengths[i]` values of each row i of `values`."""
    times = pd.date_range("2020-01-01", periods=values.shape[1], freq=frequency)
    parts = [
        pd.DataFrame({"key": key, "t": times[-length:], "y": row[-length:]})
        for key, (row, length) in enumerate(zip(values, lengths, strict=True))
    ]
    return fuzzytx.forecast(pd.concat(parts), "y", 6, by="key", jobs=1).table


@pytest.mark.parametrize("frequency", ["W", "QS"], ids=["global", "local"])
@pytest.mark.parametrize("noise", [0.03, 0.4])
def test_short_series_have_nominal_coverage(frequency, noise):
    rng = np.random.default_rng(0)
    values = rng.uniform(50, 500, (200, 1)) * rng.lognormal(0, noise, (200, 46))
    table = forecast_last_rows(values[:, :40], [2, 3] * 40 + [40] * 120, frequency)[: 80 * 6]
    actual = values[:80, 40:].ravel()
    assert ((table["lo_80"] <= actual) & (actual <= table["hi_80"])).mean() == pytest.approx(0.8, abs=0.1)


def test_large_difference_gives_plausible_upper_bound():
    values = np.random.default_rng(1).negative_binomial(0.5, 0.02, (150, 40))
    values[0, -2:] = 2, 400
    assert 400 < forecast_last_rows(values, [2] + [40] * 149, "W")["hi_95"][:6].max() < 3200


def test_large_difference_widens_borrowed_interval():
    values = np.random.default_rng(2).normal(100, 2, (30, 40))
    values[0, -2:], values[1, -2:] = (50, 100), (99, 100)
    widths = forecast_last_rows(values, [2, 2] + [40] * 28, "QS").eval("hi_80 - lo_80")
    assert widths[0] > 4 * widths[6]
