import re

import numpy as np
import pandas as pd
import pytest

import fuzzytx


@pytest.mark.parametrize("seed", range(3))
def test_planted_rules_rank_first(make_uniform_table, seed):
    rng = np.random.default_rng(seed)
    x = make_uniform_table(rng, 6000)
    y = (
        2 * (x["x3"] > 0.75)
        + 3 * ((x["x8"] < 0.3) & (x["x11"] > 0.6))
        - 4 * ((x["x1"] > 0.6) & (x["x20"] < 0.4) & (x["x25"] > 0.5))
    )
    rules = fuzzytx.rules(x.assign(y=y + rng.normal(size=6000)), "y").table
    assert set(rules["inputs"][:3]) == {"x3", "x8 + x11", "x1 + x20 + x25"}
    assert rules["rule"].is_unique
    np.testing.assert_allclose(rules["holdout_mean"][:3], rules["component"][:3], atol=0.3)


@pytest.mark.parametrize("distribution", ["normal", "lognormal"])
def test_null_target_gives_no_rule(make_uniform_table, distribution, caplog):
    rule_counts = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        table = make_uniform_table(rng, 600).assign(y=getattr(rng, distribution)(size=600))
        rule_counts.append(len(fuzzytx.rules(table, "y").table))
    assert np.count_nonzero(rule_counts) <= 1
    assert "nearest miss" in caplog.text


@pytest.mark.parametrize("copy_count", [2, 5])
def test_duplicate_rows_confirm_no_rule(make_uniform_table, copy_count):
    rng = np.random.default_rng(1)
    table = make_uniform_table(rng, 600).assign(y=rng.normal(size=600))
    assert fuzzytx.rules(pd.concat([table] * copy_count), "y").table.empty


def test_rows_of_one_group_confirm_no_rule(make_uniform_table):
    rng = np.random.default_rng(2)
    people = make_uniform_table(rng, 150).assign(y=rng.normal(size=150), person=range(150))
    visits = pd.concat([people.assign(y=people["y"] + rng.normal(0, 0.1, 150)) for _ in range(12)])
    assert fuzzytx.rules(visits, "y", group="person").table.empty


def test_target_outlier_is_winsorized_in_tests_but_not_in_mean(make_uniform_table, rng):
    table = make_uniform_table(rng, 2000, 3)
    table["y"] = 5 * (table["x0"] > 0.75) + rng.normal(size=2000)
    table.loc[table["x0"].idxmax(), "y"] = 2000
    first_rule = fuzzytx.rules(table, "y").table.iloc[0]
    assert first_rule["inputs"] == "x0"
    assert first_rule["component"] == pytest.approx(9, abs=0.7)


def test_category_and_missing_value_conditions_for_class_target(make_uniform_table, rng):
    x = make_uniform_table(rng, 3000)
    table = x.iloc[:, :3].assign(
        plan=rng.choice(["free", "paid", "trial"], 3000), age=np.where(rng.random(3000) < 0.3, np.nan, x["x9"])
    )
    is_match = (table["plan"] == "trial") & table["age"].isna()
    table["left"] = np.where(rng.random(3000) < np.where(is_match, 0.9, 0.1), "yes", "no")
    result = fuzzytx.rules(table, "left")
    first_rule = result.table.iloc[0]
    assert re.fullmatch(
        r"IF age is missing AND plan is trial THEN left is yes in \d\d% \(\d+ rows; \d\.\d times the usual \d\d%\)",
        first_rule["rule"],
    )
    assert first_rule["component"] == pytest.approx((table["left"][is_match] == "yes").mean())
    assert first_rule["coverage"] == pytest.approx(is_match.mean())
    assert first_rule["rows"] == is_match.sum()
    assert f"({first_rule['rows']} rows" in first_rule["rule"]
    predictions = result.model.predict(table[is_match])
    assert predictions[["rule_number", "fit", "prediction"]].drop_duplicates().to_numpy().tolist() == [[1, 1, "yes"]]


def test_max_order_and_top(sample_directory):
    rules = fuzzytx.rules(fuzzytx.read_table(sample_directory / "concrete.csv"), "strength", max_order=1, top=4).table
    assert len(rules) == 4
    assert not rules["rule"].str.contains(" AND ").any()


def test_code_columns_get_no_ordinal_labels(rng):
    table = pd.DataFrame({"store_id": rng.integers(100, 130, 4000), "kind": rng.integers(1, 6, 4000)})
    table["y"] = 3 * table["store_id"].isin([100, 101, 129]) + (table["kind"] > 3) + rng.normal(size=4000)
    rule_texts = " ".join(fuzzytx.rules(table, "y").table["rule"])
    assert "store_id is 129" in rule_texts
    assert "kind is at least 4" in rule_texts
    assert not re.search(r"\b(low|high|medium)", rule_texts)
    assert set(fuzzytx.rules(table, "store_id").table["class"]) >= {100, 101, 129}


@pytest.mark.parametrize("class_count", [2, 5])
def test_digit_strings_are_class_labels(rng, class_count):
    x = rng.random(1000)
    table = pd.DataFrame({"x": x, "kind": (x * class_count).astype(int).astype(str)})
    predictions = fuzzytx.rules(table, "kind").model.predict(table)
    assert (predictions["prediction"] == table["kind"]).mean() > 0.8


def test_rules_are_invariant_to_row_order_when_rows_are_sampled(make_uniform_table, rng):
    table = make_uniform_table(rng, 26_000, 3)
    table["y"] = table["x0"] * table["x1"] + rng.normal(0, 0.5, 26_000)
    rules = fuzzytx.rules(table, "y", max_order=2).table
    pd.testing.assert_frame_equal(fuzzytx.rules(table[::-1], "y", max_order=2).table, rules)
