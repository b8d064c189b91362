"""`min_score` and `min_auc`, and the out-of-time scores that they judge."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fuzzytx


@pytest.fixture(scope="module")
def daily_table():
    """Each day has its own level, which random folds can learn but later days do not share."""
    rng = np.random.default_rng(0)
    day = rng.integers(50, size=1500)
    x = rng.normal(size=1500)
    y = 3 * rng.normal(size=50)[day] + x + rng.normal(0, 0.5, 1500)
    return pd.DataFrame({"date": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"), "x": x, "y": y})


def test_min_score_applies_to_out_of_time_r2(daily_table):
    result = fuzzytx.dependency(daily_table, "y", min_score=0.7, jobs=1)
    assert result.summary["r2_holdout"] > 0.7
    assert not result.ok
    assert result.headline.startswith("The out-of-time R² is")
    assert "rows by `date`, from the earlier ones, R² is" in result.headline


@pytest.mark.parametrize(
    ("class_count", "keyword", "key", "metric_name"),
    [(2, "min_auc", "auc", "AUC"), (3, "min_score", "accuracy", "accuracy")],
)
def test_classification_gate_applies_to_out_of_time_score(daily_table, class_count, keyword, key, metric_name):
    table = daily_table.assign(y=pd.qcut(daily_table["y"], class_count, labels=False))
    minimum = 0.9 if class_count == 2 else 0.7
    result = fuzzytx.classify(table, "y", jobs=1, **{keyword: minimum})
    assert result.summary[key] > minimum > result.summary[f"{key}_later"]
    assert not result.ok
    assert result.headline.startswith(f"The out-of-time {metric_name} is")
    assert f"from the earlier ones, the {metric_name} is" in result.headline


def test_gates_pass_if_trend_persists(daily_table):
    day = (daily_table["date"] - daily_table["date"].min()).dt.days
    table = daily_table.assign(y=daily_table["x"] + day / 50 > 0.5)
    result = fuzzytx.classify(table, "y", min_score=0.8, min_auc=0.9, jobs=1)
    assert result.summary["auc_later"] > 0.9
    assert result.ok


@pytest.mark.parametrize(("slope", "expected_ok"), [(1, False), (5, True)])
def test_min_score_requires_gain_over_majority_class(slope, expected_ok):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    table = pd.DataFrame({"x": x, "y": rng.random(3000) < expit(slope * (x - 1.3) - 2)})
    result = fuzzytx.classify(table, "y", min_score=0.9, jobs=1)
    assert result.summary["found"]
    assert result.summary["accuracy"] > 0.9
    assert result.ok == expected_ok
    assert ("not significantly above" in result.headline) != expected_ok
