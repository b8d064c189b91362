"""Empirical coverage of the prediction intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import fuzzytx
from fuzzytx.forecasting.global_model.error_scale import fit_error_scale_model, predict_error_scale
from fuzzytx.forecasting.global_model.lag_features import LagFeatures
from fuzzytx.forecasting.intervals import calibrate_asymmetric_intervals
from fuzzytx.forecasting.rolling_origin import RollingOriginForecasts


def compute_coverage(table, actual, level):
    return ((table[f"lo_{level}"] <= actual) & (actual <= table[f"hi_{level}"])).mean()


def test_panel_intervals_have_nominal_coverage():
    rates = 40 + 12 * np.sin(np.arange(214) * 2 * np.pi / 7)
    values = np.random.default_rng(0).poisson(rates[:, None], (214, 200))
    days = np.tile(pd.date_range("2023-01-02", periods=200), 200)
    history = pd.DataFrame({"id": np.arange(200).repeat(200), "t": days, "y": values[:200].T.ravel()})
    table = fuzzytx.forecast(history, "y", 14, by="id").table
    actual = values[200:].T.ravel()
    assert 0.75 < compute_coverage(table, actual, 80) < 0.85
    assert 0.92 < compute_coverage(table, actual, 95) < 0.98


@pytest.mark.parametrize(("step_count", "frequency"), [(24, "QS"), (15, "YS"), (200, "D")])
def test_single_random_walk_has_nominal_coverage_at_long_horizons(step_count, frequency):
    walks = 100 + np.random.default_rng(0).normal(size=(100, step_count + 8)).cumsum(axis=1)
    times = pd.date_range("1990-01-01", periods=step_count, freq=frequency)
    coverages = []
    for walk in walks:
        table = fuzzytx.forecast(pd.DataFrame({"t": times, "y": walk[:step_count]}), "y", 8).table
        coverages.append(compute_coverage(table[4:], walk[-4:], 80))
    assert 0.74 < np.mean(coverages) < 0.88


@pytest.mark.parametrize("is_random_walk", [False, True], ids=["white noise", "random walks"])
def test_cumulative_intervals_have_nominal_coverage(is_random_walk):
    noise = np.random.default_rng(0).normal(0, 3, (400, 112))
    values = 500 + (noise.cumsum(axis=1) if is_random_walk else noise)
    history = pd.DataFrame({"key": np.arange(400).repeat(100), "y": values[:, :100].ravel()})
    stepwise = fuzzytx.forecast(history, "y", 12, by="key", level=90).table
    cumulative = fuzzytx.forecast(history, "y", 12, by="key", level=90, cumulative=True).table
    np.testing.assert_allclose(cumulative["forecast"], stepwise.groupby("key")["forecast"].cumsum())
    np.testing.assert_allclose(cumulative[["lo_90", "hi_90"]][::12], stepwise[["lo_90", "hi_90"]][::12])
    assert 0.85 < compute_coverage(cumulative[11::12], values[:, 100:].sum(axis=1), 90) < 0.95


def test_unbounded_standardized_errors_do_not_inflate_quantiles():
    errors = np.append(np.random.default_rng(0).normal(size=1000), [1e300] * 20)
    rolling_forecasts = RollingOriginForecasts(np.zeros(1, int), *np.ones((4, 1, 1)), np.ones(1), np.ones(1, int))
    calibration = calibrate_asymmetric_intervals(errors, rolling_forecasts)
    assert calibration.compute_half_widths(np.ones(1), np.ones(1, int), 99)[1] < 50


def test_coverage_excludes_closed_days():
    days = pd.date_range("2022-01-02", periods=700)
    table = pd.DataFrame({"t": days, "y": np.random.default_rng(0).normal(20, 4, len(days))})
    result = fuzzytx.forecast(table[days.day_of_week == 6], "y", 7, step="day", aggregate="sum", backtest=30)
    open_days = result.tables["backtest"].query("actual > 0")
    assert 0.65 < compute_coverage(open_days, open_days["actual"], 80) == pytest.approx(result.summary["covered_80"])


def test_calibration_follows_residual_growth_with_horizon():
    rng = np.random.default_rng(0)
    steps = rng.integers(1, 17, 4000)
    actual = rng.normal(size=(16, 300)) * np.arange(1, 17)[:, None] ** 0.2
    rolling_forecasts = RollingOriginForecasts(
        np.arange(300), actual, 0 * actual, np.ones_like(actual), actual, np.ones(300), np.full(300, 16)
    )
    calibration = calibrate_asymmetric_intervals(rng.normal(size=4000) * steps**0.15, rolling_forecasts, steps)
    half_widths = calibration.compute_half_widths(np.ones(2), np.array([1, 16]), 80)[1]
    assert half_widths == pytest.approx([1.28, 1.28 * 16**0.2], rel=0.12)


def calibrate_on_normal_errors(series_count, date_count, rolling_std=1.0, out_of_fold_count=4000):
    """Return the upper half-widths at 80% and 95%, from one-step errors that are the quantiles of a normal."""

    def build_errors(count):
        return norm.ppf((np.arange(count) + 0.5) / count)

    series_indices, offsets = np.indices((series_count, date_count)).reshape(2, -1)
    actual = rolling_std * build_errors(len(offsets))[None]
    ones = np.ones_like(actual)
    rolling_forecasts = RollingOriginForecasts(series_indices, actual, 0 * ones, ones, ones, ones[0], offsets + 1)
    calibration = calibrate_asymmetric_intervals(build_errors(out_of_fold_count), rolling_forecasts)
    return np.array([calibration.compute_half_widths(np.ones(1), np.ones(1, int), level)[1][0] for level in (80, 95)])


def test_calm_holdout_narrows_intervals_only_with_many_dates():
    many_dates = calibrate_on_normal_errors(1, 400, rolling_std=0.5)
    many_series = calibrate_on_normal_errors(200, 2, rolling_std=0.5)
    assert many_dates[0] == pytest.approx(0.5 * 1.28, rel=0.1)
    assert many_series[0] > 1.2


def test_uncertain_factor_lengthens_tails():
    few_dates, many_dates = (calibrate_on_normal_errors(1, date_count) for date_count in (3, 400))
    assert many_dates[1] / many_dates[0] == pytest.approx(1.96 / 1.28, rel=0.02)
    assert few_dates[1] / few_dates[0] > 1.03 * many_dates[1] / many_dates[0]


def test_few_out_of_fold_errors_widen_intervals():
    few_errors, many_errors = (calibrate_on_normal_errors(1, 400, out_of_fold_count=count) for count in (30, 4000))
    assert few_errors[0] > 1.08 * many_errors[0]


def test_upper_bound_of_intermittent_series_is_its_upper_quantile():
    rng = np.random.default_rng(0)
    values = rng.lognormal(3, 0.5, (300, 72)) * (rng.random((300, 72)) < 0.4)
    history = pd.DataFrame({"key": np.arange(300).repeat(60), "y": values[:, :60].ravel()})
    table = fuzzytx.forecast(history, "y", 12, by="key").table
    assert (table["lo_80"] == 0).mean() > 0.99
    assert (values[:, 60:].ravel() > table["hi_80"]).mean() == pytest.approx(0.1, abs=0.025)


def test_error_scale_is_validated_out_of_sample():
    """Errors that are large in one fold only, and on dates that a feature identifies, must not appear predictable."""
    rng = np.random.default_rng(0)
    fold_indices = np.arange(4000) // 1000
    errors = rng.normal(size=4000) * np.array([4, 1, 1, 0.01])[fold_indices]
    ones = np.ones(4000)
    features = LagFeatures(ones, ones, ones, ones.astype(int), np.ones((1, 4000)), np.ones((3, 4000)))
    exogenous = (fold_indices == 0)[None] * 1.0
    final_model, _, z_scores = fit_error_scale_model(features, ones, exogenous, [0], errors, fold_indices)
    assert np.std(z_scores[:1000]) > 3 * np.std(z_scores[1000:3000])
    assert np.isnan(z_scores[3000:]).all()
    # The median absolute error of the validation rows is 0.67; the in-sample rows would lower it.
    assert predict_error_scale(final_model, features, ones, exogenous)[-1] > 0.6
