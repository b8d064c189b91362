import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fuzzytx
from fuzzytx.inspection.exposure_variance import fit_exposure_variance
from fuzzytx.losses.regression import TweedieLoss


def generate_policies(rng, row_count):
    return pd.DataFrame({"x": rng.random(row_count), "years": rng.uniform(0.1, 2, row_count)})


@pytest.fixture(scope="module")
def count_model():
    """A model of Poisson counts with a yearly rate of exp(x)."""
    rng = np.random.default_rng(0)
    table = generate_policies(rng, 4000)
    return fuzzytx.dependency(
        table.assign(y=rng.poisson(np.exp(table["x"]) * table["years"])), "y", exposure="years"
    ).model


@pytest.mark.parametrize("years", [0.01, 1, 10, 100])
def test_count_interval_matches_poisson_interval(count_model, years):
    row = count_model.predict(pd.DataFrame({"x": [0.5], "years": [years]}), level=80).iloc[0]
    distribution = stats.poisson(row["prediction"])
    low, high = distribution.interval(0.8)
    coverage = distribution.cdf(row["hi_80"]) - distribution.cdf(row["lo_80"] - 1)
    # The nearest coverage that integer bounds can reach is within half of the next count's probability.
    assert coverage > 0.78 - distribution.pmf(row["hi_80"] + 1) / 2
    assert row["hi_80"] - row["lo_80"] <= 1.1 * (high - low) + 1


def test_error_of_rate_dominates_at_huge_exposure(count_model):
    rows = count_model.predict(pd.DataFrame({"x": 0.5, "years": [1e6, 1e8]}), level=80)
    relative_widths = (rows["hi_80"] - rows["lo_80"]) / rows["prediction"]
    assert relative_widths[0] == pytest.approx(relative_widths[1], rel=0.01)
    # The overall rate alone, from 7,200 events, would give 0.03.
    assert 0.04 < relative_widths[0] < 0.2


def test_interval_of_amount_starts_at_zero_for_short_exposure():
    rng = np.random.default_rng(0)
    table = generate_policies(rng, 1000).assign(years=1)
    table["y"] = rng.gamma(5 * rng.poisson(30 * np.exp(table["x"])))
    model = fuzzytx.dependency(table, "y", exposure="years").model
    assert model.predict(pd.DataFrame({"x": 0.5, "years": [0.03]}), level=80)["lo_80"][0] == 0


@pytest.mark.parametrize(
    ("process", "expected_power", "expected_rate_variance"),
    [("poisson", 1, 0), ("unobserved_rate", 1, 0.25), ("gamma", 2, 0)],
)
def test_variance_function_is_recovered(process, expected_power, expected_rate_variance):
    rng = np.random.default_rng(0)
    exposure = rng.uniform(0.1, 2, 5000)
    rates = rng.lognormal(1, 0.6, 5000)
    means = rates * exposure
    y = {
        "poisson": rng.poisson(means),
        "unobserved_rate": rng.poisson(means * rng.gamma(4, 0.25, 5000)),
        "gamma": rates * rng.gamma(4 * exposure, 0.25),
    }[process]
    variance = fit_exposure_variance(y.astype(float), means, means, exposure, TweedieLoss(1))
    assert variance.power == expected_power
    assert variance.rate_variance == pytest.approx(expected_rate_variance, rel=0.25, abs=0.001)


def test_unobserved_rate_is_often_recovered_from_few_events():
    """About 250 events seldom make it significant, but often make it more probable than not."""
    rng = np.random.default_rng(0)
    rate_variances = []
    for _ in range(40):
        exposure = np.exp(rng.uniform(-3, 0.7, 500))
        y = rng.poisson(exposure * rng.gamma(2, 0.5, 500)).astype(float)
        rate_variances.append(fit_exposure_variance(y, exposure, exposure, exposure, TweedieLoss(1)).rate_variance)
    assert np.mean(np.array(rate_variances) > 0.1) > 0.35


def test_rare_counts_keep_coverage_just_beyond_training_totals():
    rng = np.random.default_rng(0)
    table = generate_policies(rng, 4000)
    model = fuzzytx.dependency(table.assign(y=rng.poisson(0.1 * table["years"])), "y", exposure="years").model
    rows = model.predict(pd.DataFrame({"x": 0.5, "years": np.linspace(3, 15, 50)}), level=80)
    distribution = stats.poisson(rows["prediction"])
    assert np.mean(distribution.cdf(rows["hi_80"]) - distribution.cdf(rows["lo_80"] - 1)) > 0.75


def test_interval_after_single_event_contains_zero():
    table = generate_policies(np.random.default_rng(0), 200).assign(y=np.arange(200) == 3).astype(float)
    model = fuzzytx.dependency(table, "y", exposure="years").model
    assert model.predict(pd.DataFrame({"x": [0.7], "years": [100]}), level=80)["lo_80"][0] == 0


def generate_rare_counts(rng, exposure, mean_rate, process):
    """Return counts whose unobserved rates have a relative variance of 0.4, which come in clusters, or neither."""
    means = mean_rate * exposure
    if process == "clusters":
        return rng.negative_binomial(means / 1.5, 0.4).astype(float)
    return rng.poisson(means * (rng.gamma(2.5, 0.4, len(means)) if process == "unobserved_rate" else 1)).astype(float)


@pytest.mark.parametrize(
    ("process", "min_fraction", "max_fraction"),
    [("unobserved_rate", 0.85, 1), ("poisson", 0, 0.1), ("clusters", 0, 0.2)],
)
def test_rate_variance_of_rare_counts_is_detected(process, min_fraction, max_fraction):
    rng = np.random.default_rng(0)
    rate_variances = []
    for _ in range(20):
        exposure = np.exp(rng.uniform(-2.5, 0.7, 10_000))
        y = generate_rare_counts(rng, exposure, 0.2, process)
        means = 0.2 * exposure
        rate_variances.append(fit_exposure_variance(y, means, means, exposure, TweedieLoss(1)).rate_variance)
    assert min_fraction <= np.mean(np.array(rate_variances) > 0.1) <= max_fraction


@pytest.mark.parametrize("seed", [3, 4])
def test_large_table_of_rare_counts_keeps_coverage_at_large_exposure(seed):
    """With these seeds, the hold-out alone has too few rows with two events to show that the rates differ."""
    rng = np.random.default_rng(seed)
    table = generate_policies(rng, 150_000)
    table["y"] = generate_rare_counts(rng, table["years"].to_numpy(), 0.05, "unobserved_rate")
    model = fuzzytx.dependency(table, "y", exposure="years").model
    row = model.predict(pd.DataFrame({"x": [0.5], "years": [3000]}), level=95).iloc[0]
    distribution = stats.nbinom(2.5, 2.5 / (2.5 + 0.05 * 3000))
    assert distribution.cdf(row["hi_95"]) - distribution.cdf(row["lo_95"] - 1) > 0.85
