import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.core import Partition, direct
from fuzzytx.data.target import Target
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.model_selection import folds


@pytest.fixture(scope="module")
def iris(sample_directory):
    return fuzzytx.read_table(sample_directory / "iris.csv")


@pytest.mark.parametrize("method", ["auto", "grid"])
def test_summary_metrics_match_confusion_matrix(iris, method):
    result = fuzzytx.classify(iris, "species", method=method)
    summary = result.summary
    counts = result.tables["confusion"].iloc[:, 1:].to_numpy()
    assert (list(result.table), len(result.table), counts.sum()) == (["fold", "cv1", "cv2"], 5, 150)
    assert summary["accuracy"] == counts.trace() / 150 > 0.92
    assert summary["precision"] == pytest.approx((counts.diagonal() / counts.sum(axis=0)).mean())
    assert summary["recall"] == pytest.approx((counts.diagonal() / counts.sum(axis=1)).mean())
    assert summary["cv2"] == pytest.approx(100 * (1 - summary["accuracy"]), abs=0.3)
    np.testing.assert_allclose(result.model.predict(iris).filter(like="p_").sum(axis=1), 1)


def test_mfc_reports_empty_cells_on_iris(iris):
    result = fuzzytx.classify(iris, "species", method="mfc")
    assert (result.ok, result.summary["reason"]) == (False, "at 3 nodes, 19 of the 81 cells hold no row")


def test_baseline_is_majority_class_with_unstratified_folds(iris):
    summary = fuzzytx.classify(iris, "species", inputs=["petal_width"], method="mfc").summary
    assert summary["baseline_accuracy"] == pytest.approx(1 / 3)


def test_mfc_rejects_wide_table_before_allocating_grid():
    table = pd.DataFrame(np.random.default_rng(0).random((50, 40))).assign(k=[0, 1] * 25)
    assert "more than 50 rows can touch" in fuzzytx.classify(table, "k", method="mfc").summary["reason"]


def test_mfc_matches_reference_implementation():
    x = np.random.default_rng(0).random((600, 2))
    class_numbers = 1 + (x[:, 0] > 0.4) + (x.sum(axis=1) > 1.3)
    result = fuzzytx.classify(
        pd.DataFrame(x).assign(k=np.array(["a", "b", "c"])[class_numbers - 1]), "k", method="mfc", alpha=8, beta=9
    )
    steps = result.tables["steps"]
    partitions = [Partition.uniform(column.min(), column.max(), 2 + len(steps)) for column in x.T]
    fold_indices = folds.make_random_folds(Target(np.zeros(600, int)), 10, len(steps) - 1).fold_indices
    values = np.array(
        [direct(x[fold_indices != k], class_numbers[fold_indices != k], partitions).inverse(x) for k in range(10)]
    )
    is_misclassified = np.abs(values[..., None] - [1, 2, 3]).argmin(axis=2) + 1 != class_numbers
    np.testing.assert_allclose(
        result.table["cv1"], [100 * is_misclassified[k, fold_indices != k].mean() for k in range(10)]
    )
    np.testing.assert_allclose(
        result.table["cv2"], [100 * is_misclassified[k, fold_indices == k].mean() for k in range(10)]
    )
    averaged_predictions = np.abs(values.mean(axis=0)[:, None] - [1, 2, 3]).argmin(axis=1) + 1
    assert result.summary["cv2_averaged"] == pytest.approx(100 * (averaged_predictions != class_numbers).mean())
    assert result.ok and (steps["cv1_averaged"][:-1] >= 8).all()
    assert (
        result.model.predict(pd.DataFrame(x))["prediction"].tolist()
        == np.array(["a", "b", "c"])[averaged_predictions - 1].tolist()
    )


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_labels_are_not_found(iris, seed):
    assert not fuzzytx.classify(
        iris.assign(species=np.random.default_rng(seed).permutation(iris["species"])), "species"
    ).ok


def test_rare_class_has_high_recall():
    table = pd.DataFrame(np.random.default_rng(0).random((4000, 6))).add_prefix("x")
    table["rare"] = (table["x0"] > 0.86) & (table["x3"] < 0.14)
    result = fuzzytx.classify(table, "rare")
    assert result.tables["classes"].set_index("class").loc[True, "recall"] > 0.8
    assert result.model.predict(table)["prediction"].dtype == bool


def test_class_spellings_are_merged_and_singleton_class_is_reported(iris, caplog):
    table = iris.copy()
    table.loc[[0, 1, 2], "species"] = ["IRIS-SETOSA", " Iris-setosa ", "odd"]
    summary = fuzzytx.classify(table, "species").summary
    assert (summary["classes"], summary["not_evaluated"], summary["holdout_rows"]) == (4, ["odd"], 149)
    assert "differ only in case" in caplog.text


@pytest.mark.parametrize(("target", "message"), [("sepal_length", "continuous"), ("one", "only one class")])
def test_continuous_or_constant_target_is_rejected(iris, target, message):
    with pytest.raises(FuzzytxError, match=message):
        fuzzytx.classify(iris.assign(one="a"), target)
