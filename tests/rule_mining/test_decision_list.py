import re

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import fuzzytx


@pytest.fixture(scope="module")
def train_test_tables(make_uniform_table):
    """Training and test rows whose targets, `amount` and `left`, follow overlapping rules."""
    rng = np.random.default_rng(0)
    x = make_uniform_table(rng, 24_000, 6)
    probability = 0.05 + 0.45 * (x["x0"] > 0.75) * (x["x1"] > 0.4) + 0.3 * (x["x2"] > 0.8) + 0.15 * x["x3"]
    table = x.assign(
        amount=100 * probability - 15 * x["x3"] + rng.normal(0, 5, len(x)), left=rng.random(len(x)) < probability
    )
    return table[:8000], table[8000:]


@pytest.mark.parametrize(("method", "inputs"), [("auto", "x0,x1,x2,x3"), ("grid", "x0,x1,x2")], ids=["auto", "grid"])
def test_predicted_share_is_calibrated_for_each_rule(train_test_tables, method, inputs):
    train, test = train_test_tables
    result = fuzzytx.rules(train, "left", inputs=inputs, method=method)
    predictions = result.model.predict(test)
    for _, rows in predictions.groupby("rule_number", dropna=False):
        accuracy = (rows["prediction"] == test["left"][rows.index]).mean()
        assert accuracy == pytest.approx(rows["share"].mean(), abs=3.5 / np.sqrt(len(rows)))
    assert (predictions["prediction"] == test["left"]).mean() > (~test["left"]).mean()
    for rule_number, rows in result.model.predict(train).groupby("rule_number"):
        rule = result.table.iloc[rule_number - 1]
        percentage, row_count = re.search(r"in ([\d.]+)% \(([\d,]+) rows?;", rows["rule"].iloc[0]).groups()
        assert int(row_count.replace(",", "")) == rule["applied_rows"] == len(rows)
        assert float(percentage) == pytest.approx(100 * rows[f"p_{rule['class']}"].iloc[0], abs=0.5)


def test_r2_matches_decision_tree_with_equal_leaf_count(train_test_tables):
    train, test = (table.drop(columns="left") for table in train_test_tables)
    result = fuzzytx.rules(train, "amount")
    tree = DecisionTreeRegressor(max_leaf_nodes=len(result.table) + 1).fit(train.iloc[:, :6], train["amount"])
    assert fuzzytx.predict(result.model, test).summary["r2"] > tree.score(test.iloc[:, :6], test["amount"]) - 0.02
    signs = np.sign(result.table[["component", "applied_mean"]].sub(result.table["overall"], axis=0)).dropna()
    assert (signs["component"] == signs["applied_mean"]).all()
