import duckdb
import numpy as np
import pandas as pd
import pytest

import fuzzytx


def test_full_width_categories_match_as_in_predict():
    rows = pd.DataFrame({"shop": ["Ａ店", "B店", "山田\u3000太郎A", "本店"] * 30})
    model = fuzzytx.dependency(rows.assign(y=np.arange(120) % 4 * 10 + np.linspace(0, 1, 120)), "y").model
    expected = model.predict(rows)["prediction"]
    assert expected.head(4).round(-1).tolist() == [0, 10, 20, 30]
    np.testing.assert_allclose(duckdb.sql(fuzzytx.to_sql(model, "rows")).df()["prediction"], expected, rtol=1e-5)


def fit_category_levels(categories):
    """Return a model that predicts 10 times the position of each of `categories`, counted from 1."""
    row_count = 20 * len(categories)
    y = 10 + np.arange(row_count) % len(categories) * 10 + np.linspace(0, 1, row_count)
    return fuzzytx.dependency(pd.DataFrame({"x": categories * 20, "y": y}), "y", categorical="x", method="grid").model


@pytest.mark.parametrize("extra_count", [0, 80], ids=["case", "join"])
def test_width_variants_match_as_in_predict(predict_in_database, extra_count):
    categories = ["ｶﾞｽ", "パン A1", "ＸＹ", "café B", "서울A", "x²", *(f"k{index}" for index in range(extra_count))]
    model = fit_category_levels(categories)
    spellings = {"ガス": 10, "ｶﾞス": 10, "ﾊﾟﾝ\u3000Ａ1": 20, "ﾊﾟン\u2003A１\u3000": 20, "XＹ": 30, "XY": 30}
    spellings |= {"cafe\u0301 Ｂ": 40, "\u1109\u1165\u110b\u116e\u11afＡ": 50, "ｘ²": 60}
    rows = pd.DataFrame({"x": [*spellings, "ｶｽ", "x2", "\u3000"]})
    expected = model.predict(rows)["prediction"]
    assert expected.head(len(spellings)).round(-1).tolist() == list(spellings.values())
    np.testing.assert_allclose(predict_in_database(model, rows)["prediction"], expected, rtol=1e-6)


@pytest.mark.parametrize("extra_count", [0, 80], ids=["case", "join"])
def test_double_categories_match_as_in_predict(predict_in_database, extra_count):
    categories = [1e15, 1e16, 1e16 + 2, -1.5e22, 1e-7, 0.1 + 0.2, 0.3, 7.0, *(1e18 * k for k in range(1, extra_count))]
    model = fit_category_levels(categories)
    rows = pd.DataFrame({"x": [*categories, 1e16 + 4]})
    expected = model.predict(rows)["prediction"]
    assert expected.head(8).round(-1).tolist() == list(range(10, 90, 10))
    np.testing.assert_allclose(predict_in_database(model, rows)["prediction"], expected, rtol=1e-6)


def test_integer_does_not_match_nearest_double_category(predict_in_database):
    model = fit_category_levels([1e16, 2e16, 5e16])
    rows = pd.DataFrame({"x": [10**16, 10**16 + 1]})
    np.testing.assert_allclose(predict_in_database(model, rows)["prediction"], model.predict(rows)["prediction"])
