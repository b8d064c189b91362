import re

import numpy as np
import pandas as pd
import pytest

import fuzzytx


@pytest.fixture
def subscriptions(rng):
    table = pd.DataFrame({"plan": rng.choice(["basic", "trial"], 1000, p=[0.8, 0.2]), "age": rng.random(1000)})
    is_churned = rng.random(1000) < np.where(table["plan"] == "trial", 0.8, 0.1)
    return table.assign(churn=np.where(is_churned, "yes", "no"))


def test_terminal_table_has_rows_and_holdout_mean_but_not_confidence(cli, sample_directory):
    stdout, _ = cli("rules", sample_directory / "insurance.csv", "--target", "charges", "--format", "table")
    header = next(line for line in stdout.splitlines() if line.startswith("rule ")).split()
    assert {"rows", "holdout_mean"} <= set(header)
    assert "confidence" not in stdout


@pytest.mark.parametrize(
    "options",
    [{"target": "churn"}, {"target": "churn", "method": "grid", "inputs": "plan"}, {}],
    ids=["auto", "grid", "all_targets"],
)
def test_headline_quotes_names_and_labels_but_table_does_not(subscriptions, options):
    result = fuzzytx.rules(subscriptions, **options)
    assert {"plan", "trial", "churn", "yes"} <= set(re.findall(r"`(.+?)`", result.headline))
    assert result.headline.replace("`", "").endswith(f"The strongest: {result.table['rule'][0]}.")


def test_headline_without_rules(subscriptions):
    headline = fuzzytx.rules(subscriptions, "churn", inputs="age").headline
    assert headline == "No rule about `churn` was confirmed on held-out rows."


def test_hint_for_tiny_support_admits_nearest_miss(rng, caplog):
    table = pd.MultiIndex.from_product([list("abcdefg")] * 4, names=list("pqrs")).to_frame(index=False)
    table["y"] = rng.normal(size=len(table))
    assert fuzzytx.rules(table, "y", method="grid").table.empty
    assert "Lower min_support from 0.05 to 0.000416." in caplog.text
    assert not fuzzytx.rules(table, "y", method="grid", min_support=0.000416, top=1).table.empty


def test_hint_says_whether_lower_min_support_is_enough(subscriptions, caplog):
    assert fuzzytx.rules(subscriptions, "churn", min_support=0.9).table.empty
    min_support = float(re.search(r"Lower min_support from 0.9 to (0\.\d+)", caplog.text)[1])
    assert not fuzzytx.rules(subscriptions, "churn", min_support=min_support).table.empty
    assert "more rows" not in caplog.text
    assert fuzzytx.rules(subscriptions, "churn", inputs="age", min_support=0.9).table.empty
    assert "Lower min_support, or give more rows." in caplog.text
    assert fuzzytx.rules(subscriptions[:150], "churn", inputs="age", min_support=0.9).table.empty
    assert "To confirm it on held-out rows too, give more rows" in caplog.text


def test_rule_describes_rare_class_if_lift_of_frequent_class_is_near_one(rng):
    table = pd.DataFrame({"verified": rng.integers(2, size=6000), "noise": rng.random(6000)})
    table["fraud"] = np.where(rng.random(6000) < np.where(table["verified"], 0.01, 0.09), "yes", "no")
    rule = fuzzytx.rules(table, "fraud").table.query("inputs == 'verified'").sort_values("mean").iloc[0]
    fraud_rate = (table.query("verified == 1")["fraud"] == "yes").mean()
    assert rule["class"] == "yes"
    assert [rule["mean"], rule["component"]] == pytest.approx([fraud_rate, fraud_rate])
    assert rule["holdout_mean"] == pytest.approx(fraud_rate, abs=0.01)
