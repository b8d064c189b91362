import math

import duckdb
import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.estimators import FTransformRegressor
from fuzzytx.preprocessing.rating_scale import find_scale_bounds


@pytest.fixture(scope="module")
def survey():
    """A rating from 1 to 5 that saturates at both ends, so that an additive model overshoots them."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((1000, 3)), columns=["a", "b", "c"])
    return table.assign(y=np.round(4 * table.sum(axis=1) - 3 + rng.normal(0, 0.4, 1000)).clip(1, 5))


@pytest.mark.parametrize(
    ("counts_by_value", "expected"),
    [
        pytest.param({1: 5, 2: 20, 3: 60, 4: 50, 5: 15}, (1, 5), id="stars"),
        pytest.param({3: 9, 4: 40, 5: 90}, (1, 5), id="low-values-unused"),
        pytest.param({1: 3, 2.5: 9, 4: 30, 4.5: 40, 5: 30}, (1, 5), id="half-stars"),
        pytest.param({0: 3, 5: 20, 8: 40, 9: 30, 10: 20}, (0, 10), id="zero-to-ten"),
        pytest.param({-2: 50, -1: 40, 0: 20, 1: 9, 2: 1}, (-2, 2), id="symmetric"),
        pytest.param({41.5: 1, 77.2: 1, 99.1: 1, 100: 9}, (0, 100), id="percentage"),
        pytest.param({1: 300, 2: 150, 3: 40, 4: 9, 5: 2}, (1, math.inf), id="count-from-one"),
        pytest.param({0: 2000, 1: 900, 2: 300, 3: 80, 4: 20, 5: 6}, None, id="count"),
        pytest.param({0: 3000, 1: 60}, None, id="rare-count"),
        pytest.param({1: 2, 2: 1, 3: 2, 4: 1, 5: 3}, None, id="few-rows"),
        pytest.param({20: 50, 30: 50, 40: 50}, None, id="unconventional-range"),
    ],
)
def test_scale_is_recognized_by_truncation(counts_by_value, expected):
    assert find_scale_bounds(np.repeat(list(counts_by_value), list(counts_by_value.values()))) == expected


def test_predictions_intervals_and_out_of_fold_scores_stay_on_scale(survey):
    result = fuzzytx.dependency(survey, "y", scores=True)
    predictions = result.model.predict(survey, level=99, explain=True)
    for values in (predictions[["prediction", "lo_99", "hi_99"]], result.scores()["prediction"]):
        assert values.to_numpy().min() == 1
        assert values.to_numpy().max() == 5
    np.testing.assert_allclose(predictions.filter(like="contribution_").sum(axis=1), predictions["prediction"])


def test_estimator_and_scorecard_stay_on_scale(survey):
    x = survey.drop(columns="y")
    assert FTransformRegressor().fit(x, survey["y"]).predict(x).max() == 5
    scorecard = fuzzytx.dependency(survey, "y", max_terms=3).model
    assert "It never goes below 1 or above 5." in scorecard.get_scoring_instructions()


@pytest.mark.parametrize("method", ["boosted", "exact", "subsets"])
def test_mfad_stays_on_scale(survey, tmp_path, method):
    survey.to_parquet(tmp_path / "survey.parquet")
    options = {"subsets": 2} if method == "subsets" else {}
    model = fuzzytx.mfad(tmp_path / "survey.parquet", "y", method=method, **options).model
    assert model.prediction_bounds == (1, 5)


@pytest.mark.parametrize(("new_maximum", "expected"), [(4, (1, 5)), (6, (0, math.inf))])
def test_update_keeps_scale_unless_new_rows_exceed_it(survey, tmp_path, new_maximum, expected):
    survey[:900].to_parquet(tmp_path / "old.parquet")
    survey[900:].replace({"y": {5: new_maximum}}).to_parquet(tmp_path / "new.parquet")
    model = fuzzytx.mfad(tmp_path / "old.parquet", "y", method="exact").model
    assert fuzzytx.mfad(tmp_path / "new.parquet", update=model).model.prediction_bounds == expected


@pytest.mark.parametrize("options", [{"loss": "poisson"}, {"exposure": "a", "loss": "squared"}])
def test_target_declared_as_count_has_no_scale(survey, options):
    assert fuzzytx.dependency(survey, "y", **options).model.prediction_bounds == (0, math.inf)


def test_sql_stays_on_scale(survey):
    model = fuzzytx.dependency(survey, "y").model
    with duckdb.connect() as connection:
        connection.register("data", survey)
        predictions = connection.execute(fuzzytx.to_sql(model)).df()["prediction"]
    np.testing.assert_allclose(predictions, model.predict(survey)["prediction"], rtol=1e-5)
