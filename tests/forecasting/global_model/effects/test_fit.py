"""What the effect regression measures about its own uncertainty, and its reuse."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.forecasting.global_model import fit as global_fit
from fuzzytx.forecasting.global_model.effects.fit import PanelRegression
from fuzzytx.forecasting.global_model.multiplicative_effects import Adjustments
from fuzzytx.forecasting.global_model.novel_effects import flag_novel_ticks

DAYS = pd.date_range("2023-01-01", periods=150, name="date")
EVENTS = pd.DataFrame({"date": DAYS[[60, 100]], "name": "fair"})
IS_FAIR = DAYS.isin(EVENTS["date"])[:, None]
SERIES_COUNT = 20
NOISE_STD = 0.05


def draw_log_values(ratios, correlation=0.0):
    """Return the logarithms of series that are `ratios` times higher at the fair, and whose noise has `correlation`."""
    rng = np.random.default_rng(0)
    noise = np.sqrt(correlation) * rng.normal(size=(len(DAYS), 1))
    noise = noise + np.sqrt(1 - correlation) * rng.normal(size=(len(DAYS), SERIES_COUNT))
    return np.log(ratios) * IS_FAIR + NOISE_STD * noise


def build_table(ratios):
    values = pd.DataFrame(100 * np.exp(draw_log_values(ratios)), DAYS)
    return values.reset_index().melt("date", var_name="shop", value_name="units")


@pytest.mark.parametrize("correlation", [0, 0.3, 0.9])
@pytest.mark.parametrize("ratio", [1, 2])
def test_event_variance_follows_correlation_of_series(fit_regression, ratio, correlation):
    _, result = fit_regression(DAYS, draw_log_values(ratio, correlation), events=EVENTS)
    expected = NOISE_STD**2 / len(EVENTS) * (correlation + (1 - correlation) / SERIES_COUNT)
    assert result.prior.mean_variances[0] == pytest.approx(expected, rel=0.3)


def test_parameter_count_follows_pooling(fit_regression):
    shared, correlated, individual = (
        fit_regression(DAYS, draw_log_values(*arguments), events=EVENTS).result.parameter_count
        for arguments in ([2], [2, 0.9], [np.linspace(1, 4, SERIES_COUNT)])
    )
    assert shared == pytest.approx(1, abs=0.3)
    assert correlated == pytest.approx(0.9 * SERIES_COUNT, rel=0.2)
    assert individual == pytest.approx(SERIES_COUNT, rel=0.1)


@pytest.mark.parametrize(("signs", "is_novel"), [((1, 1), True), ((1, -1), False)])
def test_only_shared_change_of_effect_is_novel(fit_regression, signs, is_novel):
    block, _ = fit_regression(DAYS, draw_log_values(1), events=EVENTS)
    holdout = Adjustments(np.ones(block.values.shape), np.zeros(block.values.shape), None)
    final = holdout._replace(ratios=np.exp(0.3 * IS_FAIR * np.resize(signs, SERIES_COUNT)))
    assert flag_novel_ticks(block, final, holdout).any() == is_novel


@pytest.fixture
def pooled_series_counts(monkeypatch):
    """The number of series in each regression that estimates its own prior."""
    series_counts = []
    fit = PanelRegression.fit

    def record_fit(regression, prior=None):
        if prior is None:
            series_counts.append(regression.coefficients.shape[1])
        return fit(regression, prior)

    monkeypatch.setattr(PanelRegression, "fit", record_fit)
    return series_counts


def test_report_continues_regression_and_holdout_has_a_sample(monkeypatch, pooled_series_counts):
    monkeypatch.setattr(global_fit, "_MIN_HOLDOUT_VALUES", 1)
    monkeypatch.setattr(global_fit, "_MIN_HOLDOUT_SERIES", 5)
    effects = fuzzytx.forecast(build_table(2), "units", 7, by="shop", events=EVENTS, jobs=1).tables["effects"]
    assert pooled_series_counts == [SERIES_COUNT, 5]
    assert effects["change"][0] == pytest.approx(1, abs=0.05)


def test_report_covers_regular_and_intermittent_series():
    table = build_table(np.repeat([2, 1], SERIES_COUNT // 2))
    is_sold = (table["shop"] < SERIES_COUNT // 2) | (table.index % 2 == 0)
    effects = fuzzytx.forecast(
        table.assign(units=table["units"] * is_sold), "units", 7, by="shop", events=EVENTS, jobs=1
    ).tables["effects"]
    assert effects["difference"][0] == pytest.approx(75, abs=15)


def test_write_off_leaves_effect_a_ratio_with_or_without_a_total():
    table = build_table(2).query("shop < 3")
    table.loc[20, "units"] = -5000
    total = table.groupby("date", as_index=False)["units"].sum().assign(shop=99)
    continued, refitted = (
        fuzzytx.forecast(rows, "units", 7, by="shop", events=EVENTS, jobs=1).tables["effects"]
        for rows in (table, pd.concat([table, total]))
    )
    assert continued["change"][0] == pytest.approx(1, abs=0.1)
    pd.testing.assert_frame_equal(refitted, continued)
