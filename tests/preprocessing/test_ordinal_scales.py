"""Ordered text scales as inputs and as targets."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.estimators import FTransformClassifier, FTransformRegressor
from fuzzytx.exceptions import UsageError
from fuzzytx.preprocessing.scale_detection import detect_scale

AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
SIZES = ["S", "M", "L", "XL"]


def make_survey(row_count=600, seed=0):
    """Return answers whose `spend` rises with the rank, and is far higher for "Don't know" than for a blank."""
    rng = np.random.default_rng(seed)
    answer_codes = rng.choice(7, row_count, p=[0.16] * 5 + [0.1] * 2)
    size_codes = rng.integers(4, size=row_count)
    return pd.DataFrame(
        {
            "answer": np.array([*AGREEMENT, "Don't know", None], object)[answer_codes],
            "size": np.array(SIZES)[size_codes],
            "spend": np.array([0, 2, 4, 6, 8, 12, -4])[answer_codes] + size_codes + rng.normal(0, 0.5, row_count),
        }
    )


@pytest.fixture(scope="module")
def survey_result():
    return fuzzytx.dependency(make_survey(), "spend", ordinal={"size": SIZES}, jobs=1)


@pytest.mark.parametrize(
    "levels",
    [
        AGREEMENT,
        ["strongly_disagree", "disagree", "agree", "strongly_agree"],
        ["Disagree strongly", "Disagree slightly", "Neither agree nor disagree", "Agree slightly", "Agree strongly"],
        ["VERY DISSATISFIED", "SOMEWHAT DISSATISFIED", "SOMEWHAT SATISFIED", "VERY SATISFIED"],
        ["Not at all likely", "Not very likely", "Somewhat likely", "Very likely", "Extremely likely"],
        ["Never", "Rarely", "Sometimes", "Often", "Always"],
        ["Never", "Monthly", "Weekly", "Daily"],
        ["Poor", "Fair", "Good", "Very good", "Excellent"],
    ],
)
def test_common_scale_is_detected_in_order(levels):
    assert detect_scale(Counter(dict.fromkeys(sorted(levels), 20))).levels == tuple(levels)


@pytest.mark.parametrize(
    "values",
    [
        ["Agree", "Disagree"],
        ["Fair", "Good", "Very Good", "Premium", "Ideal"],
        ["Weekly", "Monthly", "Annually", "Fortnightly"],
        ["Strongly disagree", "Disagree", "Agree", "Strongly agree", "Agree with reservations"],
        ["red", "green", "blue"],
    ],
)
def test_other_labels_are_not_a_scale(values):
    assert detect_scale(Counter(dict.fromkeys(values, 20))) is None


def test_absent_level_keeps_its_rank():
    assert detect_scale(Counter(dict.fromkeys(AGREEMENT[1:], 20))).levels == tuple(AGREEMENT)


def test_other_spelling_shares_a_rank_and_single_row_value_is_not_stored():
    scale = detect_scale(Counter(dict.fromkeys(AGREEMENT, 20) | {"agree": 3, "N/A": 4, "ask Ann Smith": 1}))
    assert scale.aliases == (("agree", 4),)
    assert scale.off_scale_values == ("N/A",)


def test_report_uses_level_names_in_order(survey_result):
    charts = {chart.title: chart for chart in survey_result.charts()}
    assert list(charts["Effect of size"].labels) == SIZES
    assert list(charts["Effect of answer"].labels) == [*AGREEMENT, "missing or Don't know"]
    assert survey_result.tables["columns"].set_index("column")["direction"].to_dict() == {"answer": "up", "size": "up"}
    inputs = fuzzytx.show(survey_result.model).tables["inputs"].set_index("name")
    assert inputs.loc["size", "values"] == "S < M < L < XL"
    assert "size: S, M, L, XL" in fuzzytx.show(survey_result.model).tables["terms"]["nodes"].tolist()


def test_off_scale_value_has_its_own_effect_and_unknown_level_is_unseen(survey_result, caplog):
    rows = pd.DataFrame({"answer": ["Don't know", None, "Agree", "Maybe"], "size": "S"})
    predictions = survey_result.model.predict(rows, reasons=1)
    assert predictions["prediction"][:3].tolist() == pytest.approx([12, -4, 6], abs=0.5)
    assert predictions["status"].tolist() == ["ok", "missing: answer", "ok", "unseen category: answer"]
    assert predictions["reason_1"][0].startswith("answer is Don't know")
    assert "such as 'Maybe'" in caplog.text


def test_drift_names_levels(survey_result):
    rows = make_survey(seed=1).assign(size=["L", "XL"] * 300)
    change = fuzzytx.predict(survey_result.model, rows).tables["drift"].set_index("column").loc["size", "change"]
    assert change.startswith(("S to M: ", "L to XL: "))


def test_ordered_categorical_keeps_its_order_through_parquet(tmp_path):
    survey = make_survey(200).astype({"size": pd.CategoricalDtype(["XS", *SIZES], ordered=True)})
    survey.to_parquet(tmp_path / "survey.parquet", row_group_size=3)
    table = fuzzytx.read_table(tmp_path / "survey.parquet")
    model = fuzzytx.dependency(table, "spend", increasing="size", jobs=1).model
    assert model.encoding.inputs[-1].scale.levels == ("XS", *SIZES)


def test_categorical_option_removes_the_order():
    model = fuzzytx.dependency(make_survey(100), "spend", categorical="answer", jobs=1).model
    assert model.encoding.inputs[0].field_type == "category"


def test_scale_target_counts_from_one_and_is_scored_by_predict(caplog):
    survey = make_survey()
    result = fuzzytx.dependency(survey, "answer", jobs=1)
    assert "off the scale from 'Strongly disagree' to 'Strongly agree' (\"Don't know\")" in caplog.text
    assert result.summary["target_levels"] == AGREEMENT
    predictions = result.model.predict(pd.DataFrame({"size": "S", "spend": [-50, 4, 50]}), level=95)
    assert predictions["prediction"].tolist() == pytest.approx([1, 3, 5], abs=0.2)
    assert predictions[["lo_95", "hi_95"]].stack().between(1, 5).all()
    assert fuzzytx.predict(result.model, make_survey(seed=1)).summary["r2"] > 0.9
    estimator = FTransformRegressor(n_jobs=1).fit(survey[["size", "spend"]], survey["answer"])
    np.testing.assert_array_equal(
        estimator.predict(survey[["size", "spend"]]), result.model.predict(survey)["prediction"]
    )


def test_classify_orders_labels_and_estimator_keeps_sorted_classes():
    survey = make_survey(300).dropna()
    model = fuzzytx.classify(survey, "answer", jobs=1).model
    assert model.labels == (*AGREEMENT, "Don't know")
    inputs = survey[["size", "spend"]]
    estimator = FTransformClassifier(n_jobs=1).fit(inputs, survey["answer"])
    assert list(estimator.classes_) == sorted(model.labels)
    expected = model.predict(inputs)
    np.testing.assert_array_equal(estimator.predict_proba(inputs), expected[[f"p_{c}" for c in estimator.classes_]])
    assert list(estimator.predict(inputs)) == list(expected["prediction"])


def test_rule_names_a_range_of_levels():
    survey = make_survey()
    survey["spend"] = survey["answer"].isin(AGREEMENT[3:]) * 5 + np.random.default_rng(0).normal(size=len(survey))
    assert fuzzytx.rules(survey, "spend", jobs=1).table["rule"].str.contains("answer is at least Agree").any()


def test_scorecard_has_a_line_for_each_level():
    model = fuzzytx.dependency(
        make_survey(), "spend", ordinal=["size=S,M,L,XL"], max_terms=3, max_order=1, jobs=1
    ).model
    scorecard = fuzzytx.show(model).tables["scorecard"]
    assert scorecard.loc[scorecard["term"] == "size", "at"].tolist() == [f"size = {size}" for size in SIZES]
    points = scorecard.loc[scorecard["term"] == "size", "points"]
    predictions = model.predict(pd.DataFrame({"answer": "Agree", "size": SIZES}))["prediction"]
    np.testing.assert_allclose(np.diff(points), np.diff(predictions), atol=1e-4)


def test_mfad_finds_scales_and_codes_in_files(tmp_path):
    survey = make_survey().astype({"size": pd.CategoricalDtype(SIZES, ordered=True)})
    survey = survey.assign(store_id=np.arange(600) % 7, order_id=np.arange(600))
    survey[:300].to_parquet(tmp_path / "a.parquet", index=False)
    survey[300:].to_parquet(tmp_path / "b.parquet", index=False)
    model = fuzzytx.mfad(tmp_path, "spend", method="boosted", jobs=1).model
    assert {field.name: field.field_type for field in model.encoding.inputs} == {
        "answer": "ordinal",
        "answer (off scale)": "off scale",
        "size": "ordinal",
        "store_id": "category",
    }
    rows = pd.DataFrame({"answer": ["Don't know", None, "Agree"], "size": "S", "store_id": 1})
    assert model.predict(rows)["prediction"].tolist() == pytest.approx([12, -4, 6], abs=0.7)
    assert fuzzytx.mfad(tmp_path, "size", method="boosted", inputs="spend", jobs=1).model.labels == tuple(SIZES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ordinal": "size"}, "must give a column and its levels"),
        ({"ordinal": {"size": ["S"]}}, "at least 2 levels"),
        ({"ordinal": {"size": ["S", "M", "S"]}}, "distinct"),
        ({"ordinal": {"size": ["small", "large"]}}, "no rank to most values"),
        ({"ordinal": {"size": SIZES}, "categorical": "size"}, "cannot be both"),
        ({"ordinal": {"size": SIZES}, "ignore": "size"}, "not an input"),
        ({"text": "spend"}, "not an input"),
        ({"text": "size", "method": "grid"}, "does not support text"),
    ],
)
def test_unusable_option_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        fuzzytx.dependency(make_survey(50), "spend", **options)


def test_integers_with_a_code_name_are_categories(caplog):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"store_id": rng.integers(20, size=300), "lines_of_code": rng.integers(20, size=300)})
    table["sales"] = rng.normal(size=20)[table["store_id"]] + rng.normal(0, 0.1, 300)

    def get_field_types(**options):
        return [
            field.field_type for field in fuzzytx.dependency(table, "sales", jobs=1, **options).model.encoding.inputs
        ]

    assert get_field_types() == ["number", "category"]
    assert "taken as codes, by their names: store_id." in caplog.text
    assert get_field_types(increasing="store_id") == ["number", "number"]
