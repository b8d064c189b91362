import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import fuzzytx
from fuzzytx.data.target import Target
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.inspection.performance import MetricEstimate, RowSample, estimate_metrics
from fuzzytx.monitoring import scored_rows
from fuzzytx.monitoring.degradation import compare_metrics


def make_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    y = 2 * x + rng.normal(size=row_count)
    return pd.DataFrame({"id": np.arange(row_count), "x": x, "y": y, "churn": np.where(y > 1, "yes", "no")})


def get_performance(result):
    return result.tables["performance"].set_index("metric")


@pytest.fixture(scope="module")
def regressor():
    return fuzzytx.dependency(make_rows(600, 0), "y", inputs=["x"]).model


@pytest.fixture(scope="module")
def classifier():
    return fuzzytx.classify(make_rows(600, 0), "churn", inputs=["x"]).model


def test_fresh_rows_pass_and_get_no_unrequested_interval(regressor):
    result = fuzzytx.predict(regressor, make_rows(500, 1), fail_on_degradation=True, min_score=0.7)
    performance = get_performance(result)
    assert result.ok and "No metric is significantly worse" in result.headline
    assert list(performance.index) == ["r2", "rmse", "mae", "bias", "calibration", "coverage_80"]
    assert list(performance) == ["training", "current", "degraded"]
    assert performance.loc["r2", "training"] == pytest.approx(regressor.summary["r2_holdout"])
    assert "lo_80" not in result.table


def test_shifted_outcomes_degrade_bias_and_coverage_but_fail_only_with_gate(regressor):
    rows = make_rows(500, 1).eval("y = y + 2")
    result = fuzzytx.predict(regressor, rows, level=90)
    assert result.ok and result.summary["degraded"] == ["r2", "rmse", "mae", "bias", "coverage_90"]
    coverage = rows["y"].between(result.table["lo_90"], result.table["hi_90"]).mean()
    assert get_performance(result).loc["coverage_90", "current"] == pytest.approx(coverage)
    failed = fuzzytx.predict(regressor, rows, fail_on_degradation=True)
    assert not failed.ok and failed.headline.startswith("Degraded since training: R² from 0.")


def test_class_metrics_match_scikit_learn_and_ignore_cutoff(classifier):
    rows = make_rows(500, 1)
    result = fuzzytx.predict(classifier, rows, cutoff=0.99, fail_on_degradation=True)
    current = get_performance(result)["current"]
    is_positive, probabilities = rows["churn"] == "yes", result.table["p_yes"]
    assert result.ok
    assert current["auc"] == pytest.approx(roc_auc_score(is_positive, probabilities), abs=1e-3)
    assert current["log_loss"] == pytest.approx(log_loss(is_positive, probabilities))
    assert current["bias"] == pytest.approx(probabilities.mean() - is_positive.mean())


@pytest.mark.parametrize("gate", [{"fail_on_degradation": True}, {"min_auc": 0.1}, {"min_score": 0.8}])
@pytest.mark.parametrize("fit", [fuzzytx.classify, fuzzytx.rules])
def test_each_gate_fails_reversed_inputs(fit, gate):
    model = fit(make_rows(400, 0), "churn", inputs=["x"]).model
    rows = make_rows(300, 1)
    assert fuzzytx.predict(model, rows, **gate).ok
    assert not fuzzytx.predict(model, rows.eval("x = -x"), **gate).ok


def test_rules_reference_allows_for_selection_on_training_rows():
    reference = fuzzytx.rules(make_rows(400, 0), "y", inputs=["x"]).model.performance_reference
    assert reference.estimates["rmse"].sample_size < 300


def test_outcomes_that_follow_predictions_more_closely_are_not_degraded(classifier):
    rows = make_rows(2000, 1)
    result = fuzzytx.predict(classifier, rows.assign(churn=classifier.predict(rows)["prediction"]))
    assert get_performance(result).loc["calibration", "current"] > 1.15
    assert not result.summary["degraded"]


def test_gate_fails_if_no_row_is_scored(classifier):
    result = fuzzytx.predict(classifier, make_rows(50, 1).assign(churn="pending"), fail_on_degradation=True)
    assert not result.ok and result.headline.startswith("No row has an outcome")


def test_model_without_reference_is_compared_with_its_summary(regressor):
    model = dataclasses.replace(regressor, performance_reference=None)
    rows = make_rows(500, 1)
    assert fuzzytx.predict(model, rows, fail_on_degradation=True).ok
    result = fuzzytx.predict(model, rows.eval("y = y + 2"))
    assert result.summary["degraded"] == ["r2", "rmse", "coverage_80"]
    assert np.isnan(get_performance(result).loc["bias", "training"])


def test_repeated_groups_do_not_count_as_independent_rows():
    training = make_rows(600, 0).assign(id=np.arange(600) // 2)
    model = fuzzytx.dependency(training, "y", inputs=["x"], group="id").model
    rows = make_rows(8, 1).eval("y = y + 1").iloc[np.arange(800) % 8]
    assert not fuzzytx.predict(model, rows).summary["degraded"]
    assert "bias" in fuzzytx.predict(model, rows.assign(id=np.arange(800))).summary["degraded"]


def test_auc_standard_error_matches_spread_over_samples():
    rng = np.random.default_rng(0)
    estimates = []
    for _ in range(300):
        y = (rng.random(200) < 0.3).astype(int)
        scores = 1 / (1 + np.exp(-y - rng.normal(size=200)))
        sample = RowSample(200, rng.lognormal(0, 0.5, 200), None)
        estimates.append(estimate_metrics(Target.from_values(y, 2), np.array([1 - scores, scores]), sample, 1)["auc"])
    values, standard_errors, _ = np.array(estimates).T
    assert standard_errors.mean() == pytest.approx(values.std(), rel=0.15)


@pytest.mark.parametrize(("training_error", "is_degraded"), [(0.001, True), (0.05, False)])
def test_comparison_allows_for_error_of_training_score(training_error, is_degraded):
    training = {"auc": MetricEstimate(0.8, training_error, 10_000)}
    (comparison,) = compare_metrics(training, {"auc": MetricEstimate(0.75, 0.001, 10_000)}, 1)
    assert comparison.degraded == is_degraded


@pytest.mark.parametrize(("r2", "is_degraded"), [(0.4, False), (-0.4, True)])
def test_r2_degrades_without_larger_errors_only_below_zero(r2, is_degraded):
    training = {"r2": MetricEstimate(0.8, 0.01, 1000), "rmse": MetricEstimate(1, 0.02, 1000)}
    assert compare_metrics(training, training | {"r2": MetricEstimate(r2, 0.01, 1000)}, 1)[0].degraded == is_degraded


def test_reservoir_is_bounded_and_independent_of_batches(monkeypatch):
    monkeypatch.setattr(scored_rows, "MAX_SAMPLE_ROWS", 50)
    values = np.arange(1000.0)
    rows = scored_rows.ScoredRows(values, values[None], np.empty((0, 1000), bool), values, values)
    samples = []
    for batch_count in (1, 17):
        reservoir = scored_rows.RowReservoir()
        for indices in np.array_split(np.arange(1000), batch_count):
            reservoir.add_rows(rows.take_rows(indices))
        samples.append(reservoir.get_sample().actuals.tolist())
    assert samples[0] == samples[1] and len(samples[0]) == 50 and 350 < np.mean(samples[0]) < 650


def test_outcomes_join_across_order_padding_and_repeats_and_fill_gaps(classifier):
    rows = make_rows(300, 1)
    outcomes = pd.DataFrame({"customer": rows["id"].map("{:05}".format), "churn": rows["churn"]}).iloc[100:]
    outcomes = pd.concat([outcomes.iloc[::-1], outcomes.head(5)])
    pending = rows.assign(churn=rows["churn"].where(rows["id"] < 100, "pending"))
    joined = fuzzytx.predict(classifier, pending, outcomes=outcomes, key="id=customer")
    pd.testing.assert_frame_equal(get_performance(joined), get_performance(fuzzytx.predict(classifier, rows)))


@pytest.mark.parametrize(
    ("outcomes", "expected_message"),
    [
        ({"id": ["A1"], "y": [1]}, "no outcome matches a key: it has 'A1' in 'id'"),
        ({"id": [3, 4, 3], "y": [1, 1, 2]}, "the key 3 is repeated with different outcomes: 1 and 2"),
        ({"id": [3], "actual": [1]}, "there is no column 'y'"),
        ({"customer": [3], "y": [1]}, "there is no key column 'id'"),
    ],
)
def test_invalid_outcomes_are_described(regressor, outcomes, expected_message):
    with pytest.raises(FuzzytxError, match=expected_message):
        fuzzytx.predict(regressor, make_rows(9, 1)[["id", "x"]], outcomes=pd.DataFrame(outcomes), key="id")


@pytest.mark.parametrize(
    ("keywords", "expected_message"),
    [
        ({"fail_on_degradation": True}, "needs actual outcomes"),
        ({"outcomes": make_rows(9, 1)}, "outcomes requires key"),
        ({"outcomes": make_rows(9, 1), "key": "id", "min_auc": 0.5}, "needs a target of two classes"),
    ],
)
def test_option_that_cannot_apply_is_usage_error(regressor, keywords, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        fuzzytx.predict(regressor, make_rows(9, 1)[["id", "x"]], **keywords)


def test_related_model_joins_outcomes_by_its_own_key():
    def split_tables(rows):
        return rows[["id", "y"]], {"orders": rows[["id", "x"]]}

    main, related = split_tables(make_rows(400, 0))
    model = fuzzytx.dependency(main, "y", related=related, key="id").model
    main, related = split_tables(make_rows(300, 1))
    keywords = {"related": related, "fail_on_degradation": True}
    assert fuzzytx.predict(model, main[["id"]], outcomes=main, **keywords).ok
    assert not fuzzytx.predict(model, main[["id"]], outcomes=main.eval("y = -y"), **keywords).ok


def test_streamed_file_with_outcomes_matches_python_and_exits_3(regressor, cli, tmp_path):
    rows = make_rows(60_000, 1).eval("y = y + 1").assign(note="n" * 150)
    regressor.save(tmp_path / "model")
    fuzzytx.write_table(rows.drop(columns="y"), tmp_path / "new.csv")
    fuzzytx.write_table(rows[["id", "y"]].iloc[::-2], tmp_path / "actual.csv")
    arguments = ["--outcomes", "actual.csv", "--key", "id", "--fail-on-degradation", "--report", "report.json"]
    _, stderr = cli("predict", "model", "new.csv", "-o", "scored.parquet", *arguments, status=3)
    assert "failed: new.csv: degraded since training" in stderr and "Against 30,000 outcomes" in stderr
    streamed = pd.DataFrame(json.loads((tmp_path / "report.json").read_text())["tables"]["performance"])
    pd.testing.assert_frame_equal(streamed, fuzzytx.predict(regressor, rows.iloc[1::2]).tables["performance"])
