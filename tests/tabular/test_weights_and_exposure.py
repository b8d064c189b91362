"""Regression with sample weights, an exposure, or a loss other than the squared error."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fuzzytx
from fuzzytx.estimators import FTransformRegressor
from fuzzytx.exceptions import FuzzytxError


@pytest.fixture(scope="module")
def policies():
    """Motor insurance policies, with the true `rate` of claims per year."""
    rng = np.random.default_rng(0)
    row_count = 8000
    table = pd.DataFrame(
        {"age": rng.integers(18, 80, row_count), "power": rng.random(row_count), "town": rng.random(row_count) < 0.4}
    )
    rate = np.exp(-1.5 + 1.2 * (table["age"] < 28) + table["power"] + 0.5 * table["town"])
    years = rng.uniform(0.05, 1, row_count) ** (1 + 2 * table["town"])
    return table.assign(years=years, claims=rng.poisson(rate * years), rate=rate)


def test_weights_apply_to_fit_metrics_and_importances():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.random(3000), "b": rng.random(3000), "w": rng.choice([0, 1, 100], 3000)})
    table["y"] = np.where(table["w"] == 100, table["a"], 3 * table["b"]) + rng.normal(0, 0.05, 3000)
    result = fuzzytx.dependency(table, "y", weight="w", scores=True)
    rows = result.scores().dropna()
    assert result.summary["inputs"] == ["a", "b"]
    assert result.summary["rows"] == len(rows)
    assert result.tables["columns"]["column"][0] == "a"
    expected_holdout_r2 = metrics.r2_score(rows["y"], rows["prediction"], sample_weight=rows["w"])
    assert result.summary["r2_holdout"] == pytest.approx(expected_holdout_r2)
    in_sample = fuzzytx.predict(result, table)
    expected_r2 = metrics.r2_score(table["y"], in_sample.table["prediction"], sample_weight=table["w"])
    assert in_sample.summary["r2"] == pytest.approx(expected_r2)
    assert in_sample.summary["rmse"] == pytest.approx(result.summary["rmse"], rel=0.01)


def test_prediction_is_learned_rate_times_exposure(policies, tmp_path):
    result = fuzzytx.dependency(policies, "claims", exposure="years", ignore="rate", scores=True)
    result.model.save(tmp_path / "model")
    model = fuzzytx.load(tmp_path / "model")
    predictions = model.predict(policies, explain=True)
    rates = model.predict(policies.assign(years=1))["prediction"]
    assert np.abs(rates / policies["rate"] - 1).mean() < 0.1
    np.testing.assert_allclose(predictions["prediction"], rates * policies["years"])
    np.testing.assert_allclose(predictions.filter(like="contribution_").sum(axis=1), predictions["prediction"])
    assert predictions["prediction"].sum() == pytest.approx(policies["claims"].sum(), rel=0.002)

    rows = result.scores()
    expected_holdout_deviance = metrics.mean_poisson_deviance(rows["claims"], rows["prediction"])
    assert result.summary["deviance_holdout"] == pytest.approx(expected_holdout_deviance)
    expected_deviance = metrics.mean_poisson_deviance(policies["claims"], predictions["prediction"])
    assert fuzzytx.predict(model, policies).summary["deviance"] == pytest.approx(expected_deviance)

    edge_cases = model.predict(policies[:2].assign(years=[np.nan, 0]), level=80)
    assert edge_cases["status"].tolist() == ["missing: years", "ok"]
    np.testing.assert_array_equal(edge_cases[["prediction", "hi_80"]], [[np.nan] * 2, [0, 0]])
    with pytest.raises(FuzzytxError, match="must be non-negative; got -1"):
        model.predict(policies.assign(years=-1))


def test_estimator_accepts_exposure_in_any_unit(policies):
    x = policies[["age", "power", "town"]].assign(days=365 * policies["years"])
    rates = FTransformRegressor(exposure="days").fit(x, policies["claims"]).predict(x.assign(days=365))
    assert np.abs(rates / policies["rate"] - 1).mean() < 0.1


@pytest.mark.parametrize("loss", ["gamma", "tweedie", "absolute"])
def test_loss_estimates_mean_or_median_of_skewed_target(policies, loss):
    rng = np.random.default_rng(0)
    noise = rng.lognormal(0, 1, len(policies)) * (rng.random(len(policies)) < 0.5 if loss == "tweedie" else 1)
    table = policies[["age", "power", "town"]].assign(y=1e4 * policies["rate"] * noise)
    result = fuzzytx.dependency(table, "y", loss=loss)
    expected = 1e4 * policies["rate"] * (np.median(noise) if loss == "absolute" else noise.mean())
    assert np.abs(result.model.predict(table)["prediction"] / expected - 1).mean() < 0.12
    assert not fuzzytx.dependency(table.assign(y=noise), "y", loss=loss).ok


@pytest.mark.parametrize(
    ("cell_values", "options", "expected_message"),
    [
        ({"years": -1.0}, {"weight": "years"}, r"row 6: the weight 'years' is negative \(-1\)"),
        ({"years": np.nan}, {"exposure": "years"}, "row 6: the exposure 'years' is missing"),
        ({"years": np.inf}, {"weight": "years"}, "is infinite"),
        ({"years": 0, "claims": 1}, {"exposure": "years"}, "the exposure is 0, so 'claims' must be 0; got 1"),
        ({"claims": -2}, {"loss": "poisson"}, "row 6: 'claims' must be non-negative for the poisson loss; got -2"),
        ({}, {"loss": "gamma"}, "loss='tweedie' accepts zeros"),
        ({}, {"weight": "zeros"}, "zero in every row"),
        ({}, {"weight": "claims"}, "is the target"),
        ({}, {"weight": "years", "method": "grid"}, "does not support weight"),
        ({}, {"loss": "poison"}, "did you mean 'poisson'"),
    ],
)
def test_invalid_weight_exposure_or_loss_is_rejected(policies, cell_values, options, expected_message):
    table = policies[:200].assign(zeros=0)
    table.loc[5, list(cell_values)] = list(cell_values.values())
    with pytest.raises(FuzzytxError, match=expected_message):
        fuzzytx.dependency(table, "claims", **options)
