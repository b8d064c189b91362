"""The terms and the noise model of the effect regression, each on data that needs it."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from fuzzytx.forecasting.global_model import fit as global_fit
from fuzzytx.forecasting.global_model.effects import level_filter
from fuzzytx.forecasting.global_model.effects.covariate_terms import ResponseCurve
from fuzzytx.forecasting.global_model.effects.inference import EffectInference
from fuzzytx.forecasting.global_model.multiplicative_effects import MultiplicativeEffects

DAYS = pd.date_range("2021-01-01", periods=600)


def draw_noise(shape, std=0.03, seed=0):
    return np.random.default_rng(seed).normal(0, std, shape)


def build_events(times):
    return pd.DataFrame({"start": times[:1], "end": times[-1:], "name": "sale"})


def test_signal_ratio_is_seldom_underestimated():
    values = draw_noise((300, 200), 1) + draw_noise((300, 200), 0.2, seed=1).cumsum(axis=1)
    ratios = level_filter.select_signal_ratios(values[..., None], np.ones(values.shape), np.ones(300))
    assert 0.72 < (ratios > 0.2**2).mean() < 0.95


def test_stable_level_makes_long_event_more_certain(fit_regression):
    stable, drifting = (
        fit_regression(
            DAYS, draw_noise(600) + draw_noise(600, drift, seed=1).cumsum(), events=build_events(DAYS[200:300])
        )
        for drift in (0, 0.02)
    )
    assert stable.result.prior.mean_variances[0] < drifting.result.prior.mean_variances[0] / 8


def test_shared_drift_raises_signal_ratio_of_every_series(fit_regression):
    log_values = draw_noise((600, 20), 0.05) + draw_noise((600, 1), 0.004, seed=1).cumsum(axis=0)
    result = fit_regression(DAYS, log_values, events=build_events(DAYS[200:300])).result
    # The ratio is 0.0064 in each series, and 20 times that in their mean.
    assert EffectInference(result.regression, result.effects).regression.batches[0].signal_ratios.min() > 0.05


def test_insignificant_event_is_shrunk_to_zero(fit_regression):
    log_values = draw_noise(600)
    log_values[300] = 0.03
    assert abs(fit_regression(DAYS, log_values, events=build_events(DAYS[300:301])).result.prior.means[0]) < 0.002


def test_autocorrelated_hours_count_less(fit_regression):
    hours = pd.date_range("2024-01-01", periods=24 * 40, freq="h")
    heat = np.sin(np.arange(len(hours)) / 3.1)
    white, correlated = (
        fit_regression(hours, 0.1 * heat + lfilter([np.sqrt(1 - rho**2)], [1, -rho], draw_noise(len(hours))), heat=heat)
        for rho in (0, 0.8)
    )
    assert correlated.result.prior.mean_variances[0] > 2 * white.result.prior.mean_variances[0]


@pytest.mark.parametrize(
    "log_means",
    [0.5 * np.sin(2 * np.pi * np.arange(600) / 365.25), np.arange(600) / 150],
    ids=["yearly season", "trend"],
)
def test_smooth_baseline_does_not_blur_long_event(fit_regression, log_means):
    flat, curved = (
        fit_regression(DAYS, draw_noise(600) + baseline, events=build_events(DAYS[200:300])).result.prior
        for baseline in (0, log_means)
    )
    assert curved.mean_variances[0] < 2 * flat.mean_variances[0]


def test_monthly_pattern_is_no_effect_of_an_event(fit_regression):
    months = pd.date_range("2018-01-01", periods=60, freq="MS")
    events = build_events(pd.date_range("2021-12-01", "2021-12-31"))
    log_values = draw_noise(60) + 1.0 * (months.month == 12)
    assert abs(fit_regression(months, log_values, events=events).result.prior.means[0]) < 0.1


@pytest.mark.parametrize(("month_count", "has_terms"), [(18, False), (40, True)])
def test_monthly_holidays_need_a_year_that_has_recurred(fit_regression, month_count, has_terms):
    months = pd.date_range("2018-01-01", periods=month_count, freq="MS")
    design = fit_regression(months, draw_noise(month_count), holidays="US").result.prior.design
    assert (design.events is not None) == has_terms


def test_closure_of_small_counts_reaches_a_ratio_near_zero(fit_regression):
    counts = np.random.default_rng(0).poisson(5, 600) * ~DAYS.isin(DAYS[200:230])
    with np.errstate(divide="ignore"):
        result = fit_regression(DAYS, np.log(counts), events=build_events(DAYS[200:230])).result
    assert np.exp(result.effects.coefficients[0, 0]) < 0.005


def test_step_from_a_deep_drop_is_a_relative_error(fit_regression):
    regression = fit_regression(DAYS, draw_noise((600, 2)), events=build_events(DAYS[200:230])).result.regression
    coefficients = np.array([[-2, -0.5], [0, 0]])
    limited = regression._limit_step(coefficients, coefficients - [[0.9], [0]])
    np.testing.assert_allclose(limited[0], [-2 + np.log(0.1), -1.4])


def test_linear_response_continues_by_a_quarter_of_its_range():
    curve = ResponseCurve.from_history(0, 0, np.linspace(-4, 4, 50)[:, None], allow_logarithm=True)
    slope_regressors = curve.compute_basis(np.array([-20, 4, 5, 6, 20]), np.zeros(1))[0]
    np.testing.assert_allclose(slope_regressors * curve.scale, [-6, 4, 5, 6, 6])


def test_event_in_progress_is_uncertain_only_when_it_ends(fit_regression):
    block, result = fit_regression(DAYS, draw_noise(600) + 0.3 * DAYS.isin(DAYS[560:]), events=build_events(DAYS[560:]))
    design = result.prior.design
    inputs = design.gather_inputs(block, np.array([599, 0]), np.zeros(2, int))
    _, (during, after) = MultiplicativeEffects(np.zeros(1), result.effects).predict_adjustments(design, inputs)
    assert during == pytest.approx(0, abs=1e-9)
    assert after > 0.003


def test_errors_are_inflated_by_the_fitted_parameters(build_panel):
    days = DAYS[:60]
    events = pd.DataFrame({"date": days[5:55:5], "name": list("abcdefghij")})
    panel = build_panel(days, draw_noise(60) + 0.7 * days.isin(events["date"]), events=events)
    effects = global_fit.fit_effects(global_fit.assign_series_codes(panel), [7], 1)
    assert global_fit._compute_error_inflation(effects) == pytest.approx(np.sqrt(70 / 50), rel=0.03)
