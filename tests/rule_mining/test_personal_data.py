import zipfile

import numpy as np
import pandas as pd
import pytest

import fuzzytx


@pytest.fixture
def customers(rng):
    """Customers whose `spend` depends only on `plan`, one of whose categories has a single row."""
    table = pd.DataFrame(
        {
            "plan": rng.choice(["basic", "premium"], 600),
            "doctor": rng.choice(["Dr Okafor", "Dr Lindqvist"], 600),
            "salary": rng.integers(20_000, 90_000, 600),
        }
    )
    table["spend"] = 5 * (table["plan"] == "premium") + rng.normal(size=600)
    table.loc[0, "plan"] = "custom deal for Ingrid"
    return table


def test_model_and_report_omit_unused_columns_and_single_row_categories(customers, tmp_path):
    result = fuzzytx.rules(customers, "spend")
    result.model.save(tmp_path / "spend.rules")
    with zipfile.ZipFile(tmp_path / "spend.rules") as archive:
        model_text = b"".join(map(archive.read, archive.namelist())).decode(errors="replace")
    for text in [model_text, fuzzytx.to_html(result)]:
        assert "premium" in text
        assert "Okafor" not in text
        assert "Ingrid" not in text
    assert customers["salary"].max() not in result.model.encoding.high


def test_predict_requires_only_columns_of_rules(customers):
    model = fuzzytx.rules(customers, "spend").model
    predictions = model.predict(customers[["plan"]][1:])
    assert set(predictions["status"]) == {"ok"}
    pd.testing.assert_frame_equal(predictions, model.predict(customers[1:].assign(salary=np.nan)))


def test_model_without_rules_predicts_overall_mean(customers):
    model = fuzzytx.rules(customers, "spend", ignore="plan").model
    predictions = fuzzytx.predict(model, customers[["plan"]]).table
    np.testing.assert_allclose(predictions["prediction"], np.full(600, customers["spend"].mean()))


def test_grid_has_no_rule_about_single_row_category(customers):
    rules = fuzzytx.rules(customers, "spend", inputs="plan", method="grid", min_support=0).table
    assert set(rules["set_1"]) == {"basic", "premium"}
