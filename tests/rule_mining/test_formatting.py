import re

import numpy as np
import pandas as pd
import pytest

import fuzzytx


def test_rule_text_has_row_count_and_ratio_or_difference():
    table = pd.DataFrame(
        {"plan": ["a"] * 50 + ["b"] * 150, "y": np.repeat([40.0, 0], [50, 150]) + np.arange(200) / 1e4}
    )
    nonnegative_rule = fuzzytx.rules(table, "y").table.iloc[0]
    signed_rule = fuzzytx.rules(table.assign(y=table["y"] - 20), "y").table.iloc[0]
    assert nonnegative_rule["rule"] == "IF plan is a THEN mean y is 40.0 (50 rows; 4.0 times the usual 10.0)"
    assert signed_rule["rule"] == "IF plan is a THEN mean y is 20.0 (50 rows; 30 above the usual -10.0)"
    assert "big" in nonnegative_rule["label"]


def test_row_count_and_mean_match_printed_bounds(sample_directory):
    table = fuzzytx.read_table(sample_directory / "insurance.csv")
    for rule in fuzzytx.rules(table, "charges", inputs="age,bmi", max_order=1).table.itertuples():
        antecedent = re.sub(r"about [\d.]+", "", rule.rule.partition(" THEN")[0])
        values = table[rule.inputs]
        bounds = map(float, re.findall(r"[\d.]+", antecedent))
        comparisons = {"over": values.gt, "under": values.lt, "at least": values.ge, "at most": values.le}
        compare = next((method for text, method in comparisons.items() if text in antecedent), values.between)
        is_match = compare(*bounds)
        assert (rule.rows, rule.mean) == pytest.approx((is_match.sum(), table["charges"][is_match].mean()))


def test_amounts_have_thousands_separators_but_years_do_not():
    table = pd.DataFrame(
        {"built": np.tile([1990, 2010], 100), "rent": np.tile([3000, 5000], 100) + np.arange(200) / 1e3}
    )
    assert "IF built is 2010 THEN mean rent is 5,000 (" in " ".join(fuzzytx.rules(table, "rent").table["rule"])
