import numpy as np

from fuzzytx.forecasting.local.fit import fit_local_forecaster
from fuzzytx.timeseries.panel import Panel


def make_panel(*series):
    lengths = np.array([len(values) for values in series])
    return Panel(np.concatenate(series), lengths.cumsum() - lengths, lengths.cumsum())


def test_batch_fit_equals_individual_fits():
    rng = np.random.default_rng(0)
    series = [50 + rng.normal(size=length).cumsum() + 5 * (np.arange(length) % 12 == 3) for length in (90, 61, 47, 20)]
    steps = np.arange(1, 19)[:, None]
    batch_output = np.array(fit_local_forecaster(make_panel(*series), [12]).predict(np.arange(4), steps))
    for index, values in enumerate(series):
        expected = fit_local_forecaster(make_panel(values), [12]).predict(np.arange(1), steps)
        np.testing.assert_allclose(batch_output[:, :, index : index + 1], expected, rtol=1e-7)


def test_error_scale_of_white_noise_does_not_fall_with_horizon():
    series = np.random.default_rng(0).normal(100, 1, (10, 700))
    forecaster = fit_local_forecaster(make_panel(*series), [24])
    first_scale, last_scale = forecaster.predict(np.arange(10), np.array([[1], [48]]))[1].mean(axis=1)
    assert 0.8 < last_scale / first_scale < 1.4
