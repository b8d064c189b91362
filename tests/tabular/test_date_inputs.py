"""A date among the inputs: the out-of-time score, and the column selection of `mfad`."""

import json

import numpy as np
import pandas as pd
import pytest

import fuzzytx


@pytest.fixture(scope="module")
def prices():
    """Prices with a random level for each day, which leaks across random folds."""
    rng = np.random.default_rng(0)
    day_indices = rng.integers(300, size=3000)
    size = rng.random(3000)
    daily_levels = np.append(rng.normal(size=240).cumsum() / 4, 5 + rng.normal(size=60).cumsum() / 4)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(day_indices, "D")
    y = daily_levels[day_indices] + 2 * size + rng.normal(0, 0.1, 3000)
    return pd.DataFrame({"day": day, "size": size, "y": y})


def test_date_driver_adds_out_of_time_score(prices):
    result = fuzzytx.dependency(prices, "y")
    sorted_rows = prices.sort_values("day")
    test_row_count = result.summary["later_rows"]
    earlier_fit = fuzzytx.dependency(sorted_rows[:-test_row_count], "y")
    expected_r2 = fuzzytx.predict(earlier_fit, sorted_rows[-test_row_count:]).summary["r2"]
    assert result.summary["r2_holdout"] > 0.9
    assert result.summary["r2_later"] < 0.5
    assert result.summary["r2_later"] == pytest.approx(expected_r2, abs=0.1)
    assert f"R² is {result.summary['r2_later']:.2f}" in result.headline
    summary = fuzzytx.classify(prices.assign(y=prices["day"].dt.day_of_year // 25 % 2), "y").summary
    assert summary["log_loss_later"] > 2 * summary["log_loss"]
    assert "r2_later" not in fuzzytx.dependency(prices.assign(y=prices["size"]), "y").summary


def test_mfad_does_not_select_date_column(prices, cli, tmp_path):
    prices.to_csv(tmp_path / "prices.csv", index=False)
    stdout, _ = cli("mfad", "prices.csv", "--target", "y", "--format", "json")
    assert json.loads(stdout)["summary"]["inputs"] == ["size"]
