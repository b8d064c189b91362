import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import UsageError


def make_survey():
    """Return rows whose `plan` raises `spend` in the heavy rows, and lowers it as much in the many light ones."""
    rng = np.random.default_rng(0)
    is_heavy = rng.random(2000) < 0.3
    is_premium = rng.random(2000) < 0.3
    spend = 10 + is_premium * np.where(is_heavy, 2, -2) + rng.normal(size=2000)
    return pd.DataFrame({"plan": np.where(is_premium, "premium", "basic"), "w": 1 + 19 * is_heavy, "spend": spend})


def test_weights_decide_the_direction_and_the_means():
    survey = make_survey()
    result = fuzzytx.rules(survey, "spend", weight="w", jobs=1)
    rule = result.table.set_index("set_1").loc["premium"]
    premium = survey[survey["plan"] == "premium"]
    assert rule["mean"] == pytest.approx(np.average(premium["spend"], weights=premium["w"]))
    assert rule["overall"] == pytest.approx(np.average(survey["spend"], weights=survey["w"]))
    assert rule["holdout_mean"] == pytest.approx(rule["mean"], abs=0.3)
    assert rule["rows"] == len(premium)
    assert rule["coverage"] == pytest.approx(premium["w"].sum() / survey["w"].sum())
    assert result.model.predict({"plan": "premium"})["prediction"][0] == pytest.approx(rule["mean"])
    assert "weighted by `w`" in result.headline


def test_class_shares_are_weighted():
    survey = make_survey().assign(spend=lambda table: np.where(table["spend"] > 11, "high", "low"))
    rule = fuzzytx.rules(survey, "spend", weight="w", jobs=1).table.iloc[0]
    rows = survey[survey["plan"] == rule["set_1"]]
    assert rule["mean"] == pytest.approx(np.average(rows["spend"] == rule["class"], weights=rows["w"]))


@pytest.mark.parametrize("options", [{"target": "spend", "method": "grid"}, {}])
def test_weight_requires_a_search_for_one_target(options):
    with pytest.raises(UsageError, match="weight"):
        fuzzytx.rules(make_survey(), weight="w", **options)
