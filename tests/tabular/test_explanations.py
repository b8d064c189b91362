"""Column importances, per-row contributions and reason codes of a fitted table model."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import UsageError


@pytest.fixture(scope="module")
def effects_table():
    """A table whose columns are named after their effect on `y`; `left` and `right` form a pure interaction."""
    rng = np.random.default_rng(0)
    row_count = 3000
    names = ["increasing", "decreasing", "quadratic", "left", "right", "noise"]
    table = pd.DataFrame(rng.uniform(-1, 1, (row_count, 6)), columns=names)
    table["plan"] = rng.choice(["monthly", "yearly"], row_count)
    y = table.eval("3 * increasing - 2 * decreasing + 3 * quadratic ** 2 + 3 * left * right")
    return table.assign(y=y + 2 * (table["plan"] == "monthly") + rng.normal(0, 0.3, row_count))


@pytest.fixture(scope="module")
def result(effects_table):
    return fuzzytx.dependency(effects_table, "y")


def format_contribution(value):
    return f"{value:+.{2 + (value >= 1)}g}"


def test_importances_and_directions_match_true_effects(result):
    columns = result.tables["columns"].set_index("column")
    # The mean absolute value of each true effect. Each column of the interaction gets half of it.
    magnitudes = pd.Series(
        {"increasing": 1.5, "decreasing": 1, "plan": 1, "quadratic": 0.77, "left": 0.375, "right": 0.375, "noise": 0}
    )
    np.testing.assert_allclose(columns["importance"][magnitudes.index], magnitudes / magnitudes.sum(), atol=0.025)
    assert columns["importance"].sum() == pytest.approx(1)
    assert columns["direction"][magnitudes.index[:-1]].tolist() == ["up", "down", "", "mixed", "mixed", "mixed"]
    assert "The main drivers are `increasing` (" in result.headline
    pd.testing.assert_frame_equal(fuzzytx.show(result.model).tables["columns"], result.tables["columns"])


def test_driver_importances_are_normalized_by_whole_model():
    x = np.random.default_rng(0).choice([-1.0, 1.0], (6, 6000))
    # A listed effect has at most four columns, so the five-way interaction is not listed.
    table = pd.DataFrame(x.T).add_prefix("x").assign(y=x[0] + 12 * (x[1:] > 0).all(axis=0))
    assert 0.5 < fuzzytx.dependency(table, "y").table["importance"].sum() < 0.99


def test_collinear_columns_are_grouped_with_joint_importance(effects_table):
    rng = np.random.default_rng(1)
    category_codes = rng.integers(5, size=len(effects_table))
    table = effects_table.assign(
        duplicate=effects_table["increasing"] + rng.normal(0, 0.01, len(effects_table)),
        y=effects_table["y"] + category_codes % 2,
        category=np.array([*"vwxyz"])[category_codes],
        code=category_codes * 3 % 5,
    )
    result = fuzzytx.dependency(table, "y")
    group_importances = result.tables["columns"].groupby("group")["importance"].sum().drop("")
    assert {frozenset(group.split(", ")) for group in group_importances.index} == {
        frozenset({"increasing", "duplicate"}),
        frozenset({"category", "code"}),
    }
    assert group_importances.max() == pytest.approx(1.5 / 5.5, abs=0.02)
    assert "with its near copy" in result.headline


def test_date_features_share_one_contribution_column(mixed_table, novel_rows):
    predictions = fuzzytx.dependency(mixed_table, "y", ignore="k").model.predict(novel_rows, explain=True)
    expected = {f"contribution_{name}" for name in ["a", 'b"q', "flag", "shop", "when", "intercept"]}
    assert set(predictions.filter(like="contribution_")) == expected


def test_contributions_match_true_effects(result, effects_table):
    predictions = result.model.predict(effects_table, explain=True)
    assert (predictions["contribution_decreasing"] + 2 * effects_table["decreasing"]).std() < 0.1
    assert (predictions["contribution_left"] - 1.5 * effects_table["left"] * effects_table["right"]).std() < 0.1
    assert predictions["contribution_intercept"].std() < 1e-9


@pytest.mark.parametrize("options", [{}, {"method": "grid", "degree": 1}, {"pca": 2}], ids=["boosted", "grid", "pca"])
def test_contributions_sum_to_clipped_prediction(effects_table, options):
    table = effects_table.assign(y=(effects_table["increasing"] + effects_table["decreasing"]).clip(0))
    model = fuzzytx.dependency(table, "y", inputs=["increasing", "decreasing"], **options).model
    predictions = model.predict(effects_table, explain=True)
    contribution_sums = predictions.filter(like="contribution_").sum(axis=1)
    assert (predictions["prediction"] == 0).any()
    np.testing.assert_allclose(contribution_sums, predictions["prediction"], atol=1e-9)
    assert predictions["contribution_intercept"].std() < 1e-5


@pytest.mark.parametrize("method", ["auto", "grid"])
@pytest.mark.parametrize(
    ("positive", "expected_positive", "expected_direction"), [(None, "churned", "up"), ("RETAINED", "retained", "down")]
)
def test_binary_explanations_refer_to_positive_class(
    effects_table, method, positive, expected_positive, expected_direction
):
    table = effects_table.assign(y=np.where(effects_table["y"] > 3, "churned", "retained"))
    result = fuzzytx.classify(table, "y", inputs=["increasing", "decreasing"], positive=positive, method=method)
    assert result.summary["positive"] == expected_positive
    assert result.tables["columns"]["direction"][0] == expected_direction
    predictions = result.model.predict(table, explain=True)
    expected_sign = 1 if expected_direction == "up" else -1
    assert set(predictions["prediction"]) == {"churned", "retained"}
    assert expected_sign * predictions["contribution_increasing"].corr(table["increasing"]) > 0.8


def test_reasons_show_largest_contributions_with_row_values(result, effects_table):
    rows = effects_table[:3].assign(
        increasing=[1 / 3, 0, np.nan],
        decreasing=[0, 1, 0],
        quadratic=0.577,
        left=0,
        right=0,
        plan=["new", " yearly", "monthly"],
    )
    predictions = result.model.predict(rows, explain=True, reasons=2)
    assert predictions["reason_1"].tolist() == [
        f"increasing is 0.333333 ({format_contribution(predictions['contribution_increasing'][0])})",
        f"decreasing is 1 ({predictions['contribution_decreasing'][1]:+.3g})",
        f"plan is monthly ({format_contribution(predictions['contribution_plan'][2])})",
    ]
    assert predictions["reason_2"][1].startswith("plan is yearly (-")


def test_zero_contribution_is_not_reason(effects_table, cli, tmp_path):
    fuzzytx.dependency(effects_table, "y", max_terms=1).model.save(tmp_path / "scorecard.model")
    effects_table[:5].to_csv(tmp_path / "input.csv", index=False)
    cli("predict", "scorecard.model", "input.csv", "--reasons", 2, "-o", "output.csv")
    predictions = pd.read_csv(tmp_path / "output.csv")
    assert predictions["reason_1"].str.startswith("increasing is ").all()
    assert predictions["reason_2"].isna().all()
    _, stderr = cli("predict", "scorecard.model", "input.csv", "--reasons", 0, status=2)
    assert "--reasons must be at least 1; got 0" in stderr


def test_reasons_for_rule_model_raise_usage_error(effects_table):
    with pytest.raises(UsageError, match="cannot use reasons"):
        fuzzytx.rules(effects_table, "y").model.predict(effects_table, reasons=1)


def test_unknown_positive_class_raises_usage_error(effects_table):
    with pytest.raises(UsageError, match="must be 'monthly' or 'yearly'"):
        fuzzytx.classify(effects_table, "plan", positive="weekly")
