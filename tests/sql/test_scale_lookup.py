import numpy as np
import pandas as pd
import pytest

import fuzzytx

ANSWERS = ["Never", "Rarely", "rarely", "Often", "Always", "Don't know", None]


@pytest.fixture(scope="module")
def scale_model():
    rng = np.random.default_rng(0)
    codes = rng.integers(len(ANSWERS), size=300)
    table = pd.DataFrame({"visits": np.array(ANSWERS, object)[codes], "grade": rng.integers(1, 4, 300)})
    table["spend"] = np.array([0, 1, 1, 2, 3, 6, -2])[codes] + table["grade"] % 3 + rng.normal(0, 0.2, 300)
    return fuzzytx.dependency(table, "spend", ordinal={"grade": [3, 1, 2]}, jobs=1).model


def test_query_equals_predict_on_and_off_a_scale(scale_model, predict_in_database):
    rows = pd.DataFrame({"visits": [*ANSWERS, " Often ", "Maybe"], "grade": [1, 2, 3, 4, 1, 2, 3, None, 1]})
    actual = predict_in_database(scale_model, rows)["prediction"].to_numpy(float)
    np.testing.assert_allclose(actual, scale_model.predict(rows)["prediction"], atol=1e-5)
