import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import fuzzytx
from fuzzytx.estimators import FTransformClassifier, FTransformRegressor


@parametrize_with_checks([FTransformRegressor(), FTransformClassifier()])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_grid_search_over_pipeline_accepts_mixed_dataframe(mixed_table):
    pipeline = make_pipeline(FunctionTransformer(), FTransformClassifier())
    search = GridSearchCV(pipeline, {"ftransformclassifier__max_order": [1, 2]}, cv=2)
    search.fit(mixed_table.drop(columns=["y", "k"]), mixed_table["k"])
    assert search.best_score_ > 0.7
    assert set(search.predict(mixed_table.drop(columns=["y", "k"]))) == set(mixed_table["k"])


def test_object_array_matches_dataframe(mixed_table):
    x = mixed_table[["a", "shop"]].to_numpy(object)
    from_array, from_frame = (
        FTransformRegressor().fit(inputs, mixed_table["y"]).predict(inputs)
        for inputs in (x, mixed_table[["a", "shop"]])
    )
    np.testing.assert_allclose(from_array, from_frame)


def test_estimator_keeps_date_format_and_exports_to_sql():
    days = pd.DataFrame({"day": pd.date_range("2023-01-01", periods=200).strftime("%d/%m/%Y")})
    fitted = FTransformRegressor().fit(days, np.arange(200.0))
    np.testing.assert_allclose(fitted.predict(pd.DataFrame({"day": ["03/04/2023"]})), 92, atol=8)
    assert fuzzytx.to_sql(fitted) == fuzzytx.to_sql(fitted.model_)


def test_coincidental_duplicates_are_not_grouped():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(2000, 2))
    y = (x[:, 0] ^ x[:, 1]) ^ (rng.random(2000) < 0.1)
    assert FTransformClassifier().fit(x, y).score(x, y) > 0.85


def test_prediction_follows_sample_weights():
    x = np.random.default_rng(0).random((600, 1))
    y = np.arange(600) % 2
    fitted = FTransformRegressor().fit(x, y, sample_weight=1 + 8 * y)
    np.testing.assert_allclose(fitted.predict(x).mean(), 0.9, atol=0.02)


def test_list_column_is_categorical():
    table = pd.DataFrame({"tags": [["a"], ["a", "b"], []] * 20})
    y = np.tile([1.0, 5, 9], 20)
    np.testing.assert_allclose(FTransformRegressor().fit(table, y).predict(table), y, atol=0.2)


def test_out_of_fold_predictions_reproduce_reported_scores(mixed_table):
    x = mixed_table.drop(columns=["y", "k"])
    is_positive = mixed_table["y"] > mixed_table["y"].quantile(0.85)
    weights = np.arange(len(x)) % 3
    fitted = FTransformClassifier().fit(x, is_positive, sample_weight=weights)
    has_weight = weights > 0
    summary = fitted.result_.summary
    assert np.isnan(fitted.held_out_[~has_weight]).all()
    auc = roc_auc_score(is_positive[has_weight], fitted.held_out_[has_weight, 1], sample_weight=weights[has_weight])
    assert auc > 0.8
    assert summary["auc"] == pytest.approx(auc)
    assert fitted.result_.tables["calibration"]["rows"].sum() == has_weight.sum()
    assert pickle.loads(pickle.dumps(fitted)).result_.tables["lift"]["lift"].iloc[0] > 2


def test_duplicate_rows_share_fold():
    rng = np.random.default_rng(0)
    x, y = np.tile(rng.random((200, 3)), (3, 1)), np.tile(rng.normal(size=200), 3)
    fitted = FTransformRegressor().fit(x, y)
    np.testing.assert_array_equal(fitted.held_out_[:200], fitted.held_out_[400:])
    assert r2_score(y, fitted.held_out_) == pytest.approx(fitted.result_.summary["r2_holdout"])
    assert not fitted.result_.ok


def test_date_driver_triggers_out_of_time_validation():
    rng = np.random.default_rng(0)
    days = rng.integers(100, size=1500)
    x = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})
    y = rng.normal(size=100).cumsum()[days] + rng.normal(0, 0.1, 1500)
    summary = FTransformRegressor().fit(x, y).result_.summary
    assert summary["r2_later"] < 0.3 < 0.8 < summary["r2_holdout"]


@pytest.mark.parametrize("seed", [0, 3])
def test_regressor_predicts_exactly_as_dependency(sample_directory, seed):
    table = fuzzytx.read_table(sample_directory / "insurance.csv").assign(row_id=np.arange(1338), country="US")
    x = table.drop(columns="charges")
    expected = fuzzytx.dependency(table, "charges", seed=seed, increasing="age")
    estimator = FTransformRegressor(random_state=seed, increasing="age").fit(x, table["charges"])
    np.testing.assert_array_equal(estimator.predict(x), expected.model.predict(x)["prediction"])
    assert estimator.result_.summary["r2_holdout"] == expected.summary["r2_holdout"]


@pytest.mark.parametrize(("name", "target"), [("diabetes", "diabetes"), ("iris", "species")])
def test_classifier_predicts_exactly_as_classify(sample_directory, name, target):
    table = fuzzytx.read_table(sample_directory / f"{name}.csv")
    x = table.drop(columns=target)
    weights = np.linspace(0.5, 7, len(table))
    expected = fuzzytx.classify(table.assign(w=weights), target, weight="w").model.predict(x).filter(like="p_")
    estimator = FTransformClassifier().fit(x, table[target], sample_weight=weights)
    np.testing.assert_array_equal(estimator.predict_proba(x), expected)


def test_row_order_does_not_change_model(sample_directory):
    table = fuzzytx.read_table(sample_directory / "insurance.csv")
    shuffled = table.sample(frac=1, random_state=0)
    expected, actual = (fuzzytx.dependency(rows, "charges").model.predict(table) for rows in (table, shuffled))
    pd.testing.assert_frame_equal(actual, expected)


@pytest.fixture
def coded_table():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"a": rng.normal(size=200), "code": rng.integers(3, size=200)})


@pytest.mark.parametrize("mask", [[False, True], np.array([False, True]), pd.Series([False, True])])
def test_boolean_mask_selects_categorical_columns(coded_table, mask):
    model = FTransformRegressor(categorical=mask).fit(coded_table, coded_table.sum(axis=1)).model_
    assert [field.column for field in model.encoding.inputs if field.categories] == ["code"]


@pytest.mark.parametrize(("selector", "message"), [([True], r"shape \(2,\)"), ([2], "indices below 2")])
def test_invalid_column_selector_is_rejected(coded_table, selector, message):
    with pytest.raises(ValueError, match=message):
        FTransformRegressor(categorical=selector).fit(coded_table, coded_table["a"])


def test_scalar_sample_weight_applies_to_every_row(coded_table):
    expected, actual = (
        FTransformRegressor().fit(coded_table, coded_table.sum(axis=1), sample_weight=weight).predict(coded_table)
        for weight in (np.full(200, 2.0), 2.0)
    )
    np.testing.assert_array_equal(actual, expected)


def test_unnamed_columns_after_named_fit_are_matched_by_position(coded_table):
    estimator = FTransformRegressor().fit(coded_table, coded_table.sum(axis=1))
    for unnamed in (coded_table.set_axis([7, 3], axis=1), coded_table.to_numpy()):
        with pytest.warns(UserWarning, match="valid feature names"):
            predictions = estimator.predict(unnamed)
        np.testing.assert_array_equal(predictions, estimator.predict(coded_table))
