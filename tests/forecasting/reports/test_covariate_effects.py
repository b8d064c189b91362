"""What a report says about effects: significance, sentences and charts."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.forecasting.global_model.constants import SETTINGS
from fuzzytx.forecasting.global_model.effects.ratio_estimate import RatioEstimate

DAYS = pd.date_range("2022-01-01", periods=407)
EVENTS = pd.DataFrame({"start": DAYS[[200]], "end": DAYS[[259]], "name": "spring sale"})


def run_forecast(values, columns=None, **options):
    """Forecast the last week of `values`, which have shape (days, series)."""
    series_count = values.shape[1]
    table = pd.DataFrame({"date": DAYS.repeat(series_count), "shop": np.tile(range(series_count), len(DAYS))})
    table["units"] = np.where(table["date"] < DAYS[-7], values.ravel(), np.nan)
    for name, column in (columns or {}).items():
        table[name] = np.broadcast_to(np.reshape(column, (len(DAYS), -1)), values.shape).ravel()
    return fuzzytx.forecast(table, "units", 7, by="shop", known=list(columns or {}) or None, jobs=1, **options)


def draw_noise(series_count=1, seed=0):
    return np.random.default_rng(seed).normal(100, 3, (len(DAYS), series_count))


def get_chart(result, title):
    (chart,) = (chart for chart in result.charts() if chart.title == title)
    return chart


def test_headline_names_significant_event_with_interval_and_total():
    is_active = (np.arange(len(DAYS)) >= 200) & (np.arange(len(DAYS)) < 260)
    result = run_forecast(draw_noise() * 1.2 ** is_active[:, None], events=EVENTS, aggregate="sum")
    row = result.tables["effects"].iloc[0]
    assert f"'spring sale' {row['change']:+.0%} ({row['lo_95']:+.0%} to {row['hi_95']:+.0%}), +1," in result.headline
    chart = get_chart(result, "Significant effects on units")
    assert [chart.values["effect"][0], *chart.intervals[:, 0]] == row[["change", "lo_95", "hi_95"]].tolist()


def test_seasonal_reports_effects_too():
    is_active = (np.arange(len(DAYS)) >= 200) & (np.arange(len(DAYS)) < 260)
    table = pd.DataFrame({"date": DAYS, "units": draw_noise()[:, 0] * 1.2**is_active})
    result = fuzzytx.seasonal(table, "units", events=EVENTS)
    assert result.tables["effects"]["change"][0] == pytest.approx(0.2, abs=0.03)
    assert "'spring sale' +2" in result.headline


def test_headline_gives_interval_of_insignificant_event():
    result = run_forecast(draw_noise(), events=EVENTS)
    row = result.tables["effects"].iloc[0]
    assert not row["significant"]
    assert f"No significant effect: 'spring sale' ({row['lo_95']:+.1%} to {row['hi_95']:+.1%})." in result.headline


def test_headline_does_not_deny_effect_whose_interval_excludes_zero():
    is_active = (np.arange(len(DAYS)) >= 200) & (np.arange(len(DAYS)) < 260)
    values = draw_noise()
    row = run_forecast(values, events=EVENTS, holidays="US").tables["effects"].set_index("when").loc["spring sale"]
    ratio = (1 + 1.1 * (row["hi_95"] - row["change"])) / (1 + row["change"])
    headline = run_forecast(values * ratio ** is_active[:, None], events=EVENTS, holidays="US").headline
    assert "Suggestive, but short of the test for an effect: 'spring sale' (+" in headline


@pytest.mark.parametrize("labels", [(0, 1), ("none", "tv")])
def test_frequent_promotion_is_compared_with_its_absence(labels):
    is_active = np.random.default_rng(1).random(len(DAYS)) < 0.75
    result = run_forecast(draw_noise() * 1.5 ** is_active[:, None], {"promo": np.where(is_active, *labels[::-1])})
    row = result.tables["effects"].iloc[0]
    assert row["when"] == f"{labels[1]}, against {labels[0]}"
    assert row["change"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("labels", [(False, True), ("no", "yes")])
def test_labelled_switch_is_a_share_of_a_longer_step(labels):
    is_active = np.random.default_rng(1).random(len(DAYS)) < 0.3
    table = pd.DataFrame({"date": DAYS, "units": draw_noise()[:, 0] * 1.5**is_active})
    table["units"] = table["units"].mask(DAYS > "2023-01-22")
    expected, actual = (
        fuzzytx.forecast(table.assign(promo=promo), "units", 2, step="week", aggregate="sum").tables["effects"]
        for promo in (1 * is_active, np.where(is_active, *labels[::-1]))
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_closure_is_never_the_baseline():
    is_open = np.random.default_rng(1).random(len(DAYS)) < 0.2
    is_open[-2] = True
    result = run_forecast(draw_noise() * is_open[:, None], {"open": 1 * is_open})
    row = result.tables["effects"].iloc[0]
    assert (row["when"], round(row["change"], 2)) == ("0, against 1", -1)
    np.testing.assert_allclose(result.table["forecast"], 100 * is_open[-7:], atol=5)


def test_price_is_moved_within_its_observed_range():
    prices = np.where(np.arange(len(DAYS)) % 8 == 0, 6 + np.arange(len(DAYS)) % 3, 10.0)
    values = draw_noise() * 10 / prices[:, None]
    prices[50] = 999
    result = run_forecast(values, {"price": prices})
    assert "`price` 1 lower than 10 +" in result.headline
    assert result.tables["effects"]["when"][0] == "1 lower"


def test_total_series_is_not_counted_in_total_effect():
    promo = 1 * (np.arange(len(DAYS)) % 10 == 0)
    values = draw_noise(3) * 1.5 ** promo[:, None]
    effects = run_forecast(np.column_stack([values, values.sum(axis=1)]), {"promo": promo}).tables["effects"]
    assert effects["total"][0] == pytest.approx(3 * 40 * 50, rel=0.05)


def test_identical_inputs_are_reported_as_inseparable():
    promo = 1 * (np.random.default_rng(1).random(len(DAYS)) < 0.2)
    result = run_forecast(draw_noise() * 1.3 ** promo[:, None], {"promo": promo, "flyer": promo})
    assert result.tables["effects"]["change"].isna().all()
    assert "cannot separate `promo`, `flyer`" in result.headline
    np.testing.assert_allclose(result.table["forecast"], 100 * 1.3 ** promo[-7:], rtol=0.04)


def test_shared_noise_does_not_narrow_interval_of_many_series():
    one_day = EVENTS.assign(end=EVENTS["start"])
    values = draw_noise() + 0.1 * draw_noise(25, seed=1)
    single, pooled = (run_forecast(part, events=one_day).tables["effects"].iloc[0] for part in (values[:, :1], values))
    assert pooled["hi_95"] - pooled["lo_95"] == pytest.approx(single["hi_95"] - single["lo_95"], rel=0.15)


def test_noisy_promotion_days_widen_its_interval():
    promo = 1 * (np.arange(len(DAYS)) % 10 == 0)
    quiet, noisy = (
        run_forecast(100 + (draw_noise() - 100) * scale ** promo[:, None], {"promo": promo}).tables["effects"].iloc[0]
        for scale in (1, 3)
    )
    assert noisy["hi_95"] - noisy["lo_95"] > 1.9 * (quiet["hi_95"] - quiet["lo_95"])


def test_significance_allows_for_the_number_of_events():
    events = pd.DataFrame({"date": DAYS[10:390:19], "name": list("abcdefghijklmnopqrst")})
    values = draw_noise()
    values[10:390:19] = 100
    values[200] = 108.5
    effects = run_forecast(values, events=events).tables["effects"]
    assert effects["lo_95"][0] > 0.015
    assert not effects["significant"].any()


def test_total_of_a_spend_is_against_zero():
    spend = np.random.default_rng(1).uniform(-2, 10, len(DAYS)).clip(0)
    effects = run_forecast(draw_noise() * np.exp(0.02 * spend[:, None]), {"spend": spend}).tables["effects"]
    assert effects["total"][0] == pytest.approx(100 * np.expm1(0.02 * spend[:-7]).sum(), rel=0.1)


def test_shared_drift_widens_interval_of_many_series():
    drift = np.random.default_rng(2).normal(0, 0.03, (len(DAYS), 1)).cumsum(axis=0)
    independent, drifting = (
        run_forecast(draw_noise(200) + 3 * scale * drift, events=EVENTS).tables["effects"].iloc[0] for scale in (0, 1)
    )
    # Generalized least squares at the true variances gives widths of 0.17% and 0.45%.
    assert independent["hi_95"] - independent["lo_95"] < 0.003
    assert drifting["hi_95"] - drifting["lo_95"] > 0.004


def test_response_curve_shows_effect_that_is_flat_at_recent_value():
    temperatures = np.random.default_rng(1).uniform(-5, 35, len(DAYS)).round()
    temperatures[-67:] = 10
    ratios = 1 + 0.02 * (temperatures - 24).clip(0)
    result = run_forecast(draw_noise() * ratios[:, None], {"temperature": temperatures})
    assert "No significant effect" not in result.headline
    assert "`temperature` at 34 against 10 +19%" in result.headline
    chart = get_chart(result, "Response of units to temperature")
    np.testing.assert_allclose(chart.lines[0].y, 2 * (chart.lines[0].x - 24).clip(0), atol=3)


def test_prices_of_different_magnitudes_are_compared_in_percent():
    relative_prices = np.random.default_rng(1).uniform(0.8, 1.2, (len(DAYS), 3))
    result = run_forecast(draw_noise(3) * relative_prices**-2, {"price": relative_prices * [1, 10, 100]})
    row = result.tables["effects"].iloc[0]
    assert row["when"] == "10% higher"
    assert row["change"] == pytest.approx(1.1**-2 - 1, abs=0.01)
    line = get_chart(result, "Response of units to price").lines[0]
    np.testing.assert_allclose(line.y, 100 * ((line.x / 100) ** -2 - 1), atol=2)


def test_total_of_sampled_series_is_scaled_to_all(monkeypatch):
    monkeypatch.setitem(vars(SETTINGS), "max_value_count", 1200)
    promo = 1 * (np.arange(len(DAYS)) % 10 == 0)
    effects = run_forecast(draw_noise(9) * 1.5 ** promo[:, None], {"promo": promo}).tables["effects"]
    assert effects["total"][0] == pytest.approx(9 * 40 * 50, rel=0.05)


def test_zero_count_is_tested_at_variance_of_hypothesis():
    # An expected count of 3 gives none with a probability of 5%.
    ratio = RatioEstimate(value=0, linearized_value=0.01, standard_error=np.sqrt(0.01 / 3), poisson_share=1000)
    assert ratio.compute_t_statistic() == pytest.approx(-2.1, abs=0.05)
    assert ratio.compute_bounds(abs(ratio.compute_t_statistic())) == pytest.approx((0, 1))
