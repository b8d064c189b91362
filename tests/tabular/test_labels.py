import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score

import fuzzytx


def make_table(positive, negative, intercept=1.0, row_count=500):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    is_positive = rng.logistic(size=row_count) < intercept + 2 * x
    return pd.DataFrame({"x": x, "label": pd.Series(is_positive).map({True: positive, False: negative})})


@pytest.mark.parametrize("labels", [("yes", "no"), ("Y", "N"), ("TRUE", "FALSE"), (True, False), (1, 0), (1.0, 0.0)])
def test_affirmative_label_is_positive_even_as_majority(labels):
    result = fuzzytx.classify(make_table(*labels), "label")
    assert result.summary["positive"] == labels[0]
    assert result.tables["columns"]["direction"].tolist() == ["up"]


@pytest.mark.parametrize("labels", [("stayed", "left"), (1, 2)])
def test_other_labels_have_minority_as_positive(labels):
    assert fuzzytx.classify(make_table(*labels), "label").summary["positive"] == labels[1]


@pytest.mark.parametrize("labels", [("yes", "no"), ("1", "0")])
def test_missing_markers_among_boolean_labels_equal_blanks(labels, tmp_path):
    table = make_table(*labels)
    summaries = []
    for markers in (["NA", "n/a", "?"], ["", "", ""]):
        table.loc[:2, "label"] = markers
        table.to_csv(tmp_path / "table.csv", index=False)
        summaries.append(fuzzytx.classify(fuzzytx.read_table(tmp_path / "table.csv"), "label").summary)
    for key in ("classes", "rows_without_target", "auc", "positive"):
        assert summaries[0][key] == summaries[1][key]
    assert summaries[0]["rows_without_target"] == 3


def test_na_among_other_labels_is_class():
    table = make_table("EU", "APAC")
    table.loc[:99, "label"] = "NA"
    assert fuzzytx.classify(table, "label").summary["classes"] == 3


def test_binary_precision_and_recall_are_of_positive_class():
    table = make_table("yes", "no", intercept=-2)
    fit = fuzzytx.classify(table, "label", scores=True)
    scored = fuzzytx.predict(fit.model, table)
    for summary, rows in [(fit.summary, fit.scores()), (scored.summary, scored.table)]:
        arguments = (rows["label"] == "yes", rows["prediction"] == "yes")
        assert summary["precision"] == pytest.approx(precision_score(*arguments))
        assert summary["recall"] == pytest.approx(recall_score(*arguments))


def test_unseen_label_is_counted_and_not_scored(caplog):
    table = make_table("yes", "no")
    model = fuzzytx.classify(table, "label").model
    expected = fuzzytx.predict(model, table.head(380)).summary
    table.loc[380:, "label"] = "pending"
    summary = fuzzytx.predict(model, table).summary
    for key in ("scored_rows", "accuracy", "auc", "baseline_accuracy"):
        assert summary[key] == expected[key]
    assert "120 rows not scored, for a label in 'label'" in caplog.text


def test_show_quotes_auc_of_two_classes():
    result = fuzzytx.classify(make_table("yes", "no"), "label", max_terms=1)
    assert f"AUC of {result.summary['auc']:.3f}" in fuzzytx.show(result.model).headline


def test_only_dates_before_training_are_flagged():
    rng = np.random.default_rng(0)
    day = rng.integers(24, size=600)
    table = pd.DataFrame({"date": pd.date_range("2022-01-15", periods=24, freq="30D")[day]})
    model = fuzzytx.dependency(table.assign(y=day + rng.normal(size=600)), "y").model
    rows = pd.DataFrame({"date": pd.to_datetime(["2024-12-31", "2025-01-01", "2001-06-01"])})
    assert model.predict(rows)["status"].tolist() == ["ok", "ok", "clamped to range: date"]


def test_mfad_treats_na_among_boolean_labels_as_missing(tmp_path):
    table = make_table("yes", "no")
    table.loc[:2, "label"] = "NA"
    table.to_csv(tmp_path / "table.csv", index=False)
    summary = fuzzytx.mfad(tmp_path / "table.csv", "label", method="boosted").summary
    assert (summary["classes"], summary["rows_without_target"], summary["positive"]) == (2, 3, "yes")
