"""Binary classification of a rare class: its metrics, the AUC gate, the cutoff, and the out-of-fold table."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fuzzytx
from fuzzytx.estimators import FTransformClassifier
from fuzzytx.exceptions import UsageError


@pytest.fixture(scope="module")
def churn_table():
    rng = np.random.default_rng(0)
    row_count = 4000
    table = pd.DataFrame(
        {
            "id": [f"{index:05}" for index in range(row_count)],
            "x": rng.normal(size=row_count),
            "z": rng.random(row_count),
            "w": rng.uniform(0.2, 3, row_count),
        }
    )
    return table.assign(y=np.where(table["x"] - 3.2 > rng.logistic(size=row_count), "gone", "stays"))


@pytest.mark.parametrize("weight", [None, "w"])
def test_binary_metrics_match_sklearn_on_out_of_fold_predictions(churn_table, weight):
    result = fuzzytx.classify(churn_table, "y", inputs=["x", "z"], weight=weight, scores=True)
    rows = result.scores()
    weights = weight and churn_table[weight]
    is_positive = rows["y"] == "gone"
    expected = {
        "auc": metrics.roc_auc_score(is_positive, rows["p_gone"], sample_weight=weights),
        "average_precision": metrics.average_precision_score(is_positive, rows["p_gone"], sample_weight=weights),
        "log_loss": metrics.log_loss(is_positive, rows["p_gone"], sample_weight=weights),
        "accuracy": metrics.accuracy_score(rows["y"], rows["prediction"], sample_weight=weights),
        "recall": metrics.recall_score(rows["y"], rows["prediction"], pos_label="gone", sample_weight=weights),
    }
    assert {name: result.summary[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    in_sample = fuzzytx.predict(result, churn_table)
    expected_auc = metrics.roc_auc_score(is_positive, in_sample.table["p_gone"], sample_weight=weights)
    assert in_sample.summary["auc"] == pytest.approx(expected_auc, abs=1e-3)


def test_rare_class_report_has_auc_lift_and_calibration(churn_table):
    result = fuzzytx.classify(churn_table, "y", inputs=["x", "z"], scores=True)
    rows = result.scores()
    lift = result.tables["lift"]
    calibration = result.tables["calibration"]
    top_decile_recall = (rows.nlargest(400, "p_gone")["y"] == "gone").sum() / (rows["y"] == "gone").sum()
    assert lift["captured"][0] == pytest.approx(top_decile_recall, abs=0.005)
    assert lift["lift"][0] == pytest.approx(10 * top_decile_recall, abs=0.005)
    assert lift["captured"].iloc[-1] == pytest.approx(1, abs=0.005)
    assert f"AUC of {result.summary['auc']:.3f} for `gone`" in result.headline
    assert f"holds {top_decile_recall:.0%}" in result.headline
    np.testing.assert_allclose(calibration["actual"], calibration["predicted"], atol=0.04)
    assert calibration["rows"].sum() == len(churn_table)
    assert {"Lift: finding gone", "Calibration: the probability of gone"} <= {chart.title for chart in result.charts()}


def test_min_auc_fails_model_that_passes_min_score(churn_table, cli, tmp_path):
    churn_table.to_csv(tmp_path / "churn.csv", index=False)
    arguments = ["classify", "churn.csv", "--target", "y", "--ignore", "id,w", "--model", "model"]
    _, stderr = cli(*arguments, "--scores", "scores.csv", "--min-score", 0.9, "--min-auc", 0.9, status=3)
    assert "is under --min-auc 0.9" in stderr
    assert not (tmp_path / "model").exists()
    rows = pd.read_csv(tmp_path / "scores.csv", dtype={"id": str})
    assert list(rows) == [*churn_table, "prediction", "p_gone", "p_stays", "fold"]
    assert rows["id"].tolist() == churn_table["id"].tolist()


@pytest.mark.parametrize("method", ["auto", "grid", "fad"])
def test_out_of_fold_predictions_align_with_input_rows(churn_table, method, tmp_path):
    table = churn_table.assign(y=(churn_table["z"] + churn_table["w"] / 30).mask(churn_table.index % 7 == 0))
    result = fuzzytx.dependency(table, "y", inputs="z", method=method, scores=tmp_path / "scores.parquet")
    rows = pd.read_parquet(tmp_path / "scores.parquet")
    assert rows["prediction"].isna().tolist() == table["y"].isna().tolist()
    scored_rows = rows.dropna()
    assert metrics.r2_score(scored_rows["y"], scored_rows["prediction"]) == pytest.approx(result.summary["r2_holdout"])


@pytest.mark.parametrize("rare_label", ["gone", "went"], ids=["sorted-first", "sorted-last"])
def test_cutoff_applies_to_positive_class(churn_table, rare_label):
    x = churn_table[["x", "z"]]
    y = churn_table["y"].replace("gone", rare_label)
    predictions = fuzzytx.classify(x.assign(y=y), "y").model.predict(x, cutoff=0.1)
    assert (predictions["prediction"] == rare_label).tolist() == (predictions[f"p_{rare_label}"] >= 0.1).tolist()
    estimator = FTransformClassifier(positive=rare_label, cutoff=0.1).fit(x, y)
    probabilities = estimator.predict_proba(x)[:, list(estimator.classes_).index(rare_label)]
    assert (estimator.predict(x) == rare_label).tolist() == (probabilities >= 0.1).tolist()


def test_predict_rejects_inapplicable_cutoff_and_level(churn_table):
    regression = fuzzytx.dependency(churn_table[:200], "x", inputs="z")
    classification = fuzzytx.classify(churn_table[:200], "y", inputs="x")
    cases = [(regression, "cutoff", 0.5), (classification, "level", 80), (classification, "cutoff", 30)]
    for result, option, value in cases:
        with pytest.raises(UsageError, match=option):
            fuzzytx.predict(result, churn_table, **{option: value})


def test_estimator_labels_and_cutoff_reach_predict_and_sql(churn_table):
    x = churn_table[["x", "z"]]
    estimator = FTransformClassifier(cutoff=0.2).fit(x, np.where(churn_table["y"] == "gone", 2, 1))
    expected = estimator.predict(x).tolist()
    assert fuzzytx.predict(estimator, x).table["prediction"].tolist() == expected
    with duckdb.connect() as connection:
        connection.register("data", x)
        assert connection.execute(fuzzytx.to_sql(estimator)).df()["prediction"].tolist() == expected


def test_weights_do_not_change_positive_class(churn_table):
    table = churn_table.assign(w=np.where(churn_table["y"] == "gone", 50, 1))
    assert fuzzytx.classify(table, "y", inputs="x", weight="w").summary["positive"] == "gone"
