import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import fuzzytx
from fuzzytx.estimators import FTransformRegressor
from fuzzytx.inspection.prediction_intervals import MissingFeatureUncertainty, fit_interval_model

NO_UNCERTAINTY = MissingFeatureUncertainty(np.zeros(1), np.ones(1, bool), np.full(1, np.inf), is_relative=False)


def test_coverage_is_nominal_overall_and_by_quintile(customer_model, make_customers):
    rows = make_customers(10_000, 1)
    predictions = customer_model.predict(rows, level=[80, 95])
    is_covered = rows["y"].between(predictions["lo_80"], predictions["hi_80"])
    assert is_covered.mean() == pytest.approx(0.8, abs=0.025)
    assert rows["y"].between(predictions["lo_95"], predictions["hi_95"]).mean() == pytest.approx(0.95, abs=0.025)
    for sort_key in (predictions["prediction"], rows["risk"]):
        assert is_covered.groupby(pd.qcut(sort_key, 5, labels=False)).mean().between(0.72, 0.88).all()
    assert predictions.eval("lo_95 <= lo_80 <= prediction <= hi_80 <= hi_95").all()


def test_mean_coverage_is_nominal_on_later_dates(make_customers):
    """All later rows share one fit's error in the date effect, which moves its coverage by up to 5 points."""
    rows = make_customers(5000, 1, first_day=100)
    coverages = []
    for seed in range(2, 7):
        predictions = fuzzytx.dependency(make_customers(4000, seed), "y").model.predict(rows, level=80)
        coverages.append(rows["y"].between(predictions["lo_80"], predictions["hi_80"]).mean())
    assert np.mean(coverages) == pytest.approx(0.8, abs=0.025)


@pytest.mark.parametrize("method", ["auto", "grid"])
def test_interval_of_zero_inflated_target_starts_at_zero(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(6000)})
    table["y"] = (rng.random(6000) < 0.6) * rng.exponential(1 + 3 * table["x"])
    predictions = fuzzytx.dependency(table[:3000], "y", method=method).model.predict(table[3000:], level=80)
    assert not predictions["lo_80"].any()
    assert (table["y"][3000:] <= predictions["hi_80"]).mean() == pytest.approx(0.8, abs=0.03)


def test_estimator_interval_has_nominal_coverage(make_customers):
    train = make_customers(600, 0)
    test = make_customers(3000, 1)
    inputs = ["tenure", "plan"]
    low, high = FTransformRegressor().fit(train[inputs], train["y"]).predict_interval(test[inputs]).T
    assert test["y"].between(low, high).mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("plan", [None, "new"], ids=["missing", "unseen"])
def test_interval_widens_for_unknown_input(customer_model, make_customers, plan):
    rows = make_customers(3000, 1)
    predictions = customer_model.predict(rows.assign(plan=plan), level=80)
    assert rows["y"].between(predictions["lo_80"], predictions["hi_80"]).mean() > 0.65


def test_calibration_follows_sample_weights():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(1200), "w": rng.choice([1, 30], 1200)})
    table["y"] = 10 * table["x"] + rng.normal(0, np.where(table["w"] == 1, 5, 1))
    predictions = fuzzytx.dependency(table, "y", weight="w").model.predict(table, level=80)
    is_covered = table["y"].between(predictions["lo_80"], predictions["hi_80"])
    assert np.average(is_covered, weights=table["w"]) == pytest.approx(0.8, abs=0.04)


def test_small_calibration_set_has_nominal_mean_coverage():
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(300):
        interval_model = fit_interval_model(rng.normal(size=20), np.zeros(20), None, [], NO_UNCERTAINTY)
        low, high = interval_model.predict_intervals(np.zeros((1, 1)), np.zeros(1), 80, 1)
        coverages.append(ndtr(high) - ndtr(low))
    assert np.mean(coverages) == pytest.approx(0.8, abs=0.025)


def test_tails_extend_beyond_few_calibration_errors():
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(200):
        interval_model = fit_interval_model(rng.normal(size=20), np.zeros(20), None, [], NO_UNCERTAINTY)
        bounds = [interval_model.predict_intervals(np.zeros((1, 1)), np.zeros(1), level, 1) for level in (95, 99)]
        coverages.append([ndtr(high[0]) - ndtr(low[0]) for low, high in bounds])
    assert np.mean(coverages, axis=0) == pytest.approx([0.95, 0.99], abs=0.02)


def test_repeated_calibration_rows_do_not_count_as_independent():
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(200):
        y = rng.normal(size=15).repeat(8)
        interval_model = fit_interval_model(y, np.zeros(120), None, [], NO_UNCERTAINTY, effective_fraction=1 / 8)
        low, high = interval_model.predict_intervals(np.zeros((1, 1)), np.zeros(1), 90, 1)
        coverages.append(ndtr(high) - ndtr(low))
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.025)


def test_width_follows_prediction_within_single_group():
    rng = np.random.default_rng(0)
    predictions = rng.lognormal(0, 0.6, 200)
    interval_model = fit_interval_model(predictions * rng.normal(1, 0.2, 200), predictions, None, [], NO_UNCERTAINTY)
    low, high = interval_model.predict_intervals(np.zeros((1, 2)), np.array([0.5, 2]), 80, 1)
    assert (high - low)[1] / (high - low)[0] == pytest.approx(4, rel=0.3)
