import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import UsageError


def make_orders(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "amount": np.where(rng.random(1200) < 0.1, np.nan, rng.integers(100, size=1200)),
            "region": rng.choice(["north", "o'south", "east"], 1200),
            "visits": rng.choice(["Never", "Rarely", "Often", "Always"], 1200),
        }
    )
    effects = 3 * table["amount"].isna() + 2 * table["amount"].between(35, 65) * (table["region"] == "o'south")
    return table.assign(y=effects - 2 * table["visits"].isin(["Often", "Always"]) + rng.normal(0, 0.5, 1200))


@pytest.fixture(scope="module", params=["numbers", "classes"])
def rules_model(request):
    table = make_orders(0)
    if request.param == "classes":
        table["y"] = pd.cut(table["y"], [-np.inf, -1, 1, np.inf], labels=["low", "mid", "high"]).astype(str)
    return fuzzytx.rules(table, "y", top=5, jobs=1).model


def test_query_equals_predict(rules_model, predict_in_database):
    rows = make_orders(1).replace({"region": {"east": "west"}}).rename(columns={"y": "n"})
    actual = predict_in_database(rules_model, rows, keep=["n"])
    expected = rules_model.predict(rows).assign(n=rows["n"])
    assert expected["rule_number"].nunique() > 2
    numeric_names = [name for name in actual.columns if name != "prediction" or not rules_model.labels]
    pd.testing.assert_frame_equal(actual[numeric_names].astype(float), expected[numeric_names].astype(float))
    assert actual["prediction"].tolist() == pytest.approx(expected["prediction"].tolist())


def test_grid_rules_are_refused():
    model = fuzzytx.rules(make_orders(0), "y", inputs="amount", method="grid").model
    with pytest.raises(UsageError, match="except with method='grid'"):
        fuzzytx.to_sql(model)


@pytest.fixture(scope="module")
def text_model():
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=1500)
    phrases = np.array(["not good", "good", "not", "fuite d'été", "漏水", "", "", ""])[codes]
    notes = pd.Series([f"w{rng.integers(50)} {phrase} w{rng.integers(50)}" for phrase in phrases]).mask(codes == 5)
    costs = np.array([4, 0, 0, -3, 8, -6, 0, 0])[codes] + rng.normal(size=1500)
    return fuzzytx.rules(pd.DataFrame({"note": notes, "cost": costs}), "cost", jobs=1).model


@pytest.mark.parametrize("predict_in_database", ["duckdb_portable", "duckdb", "postgres"], indirect=True)
def test_query_equals_predict_on_text(text_model, predict_in_database):
    notes = [
        "NOT,  good",
        "not so good",
        "Fuite D'ÉTÉ",
        "fuited",
        "天井の漏水です",
        "水漏",
        " - ",
        None,
        "not@good.com",
    ]
    rows = pd.DataFrame({"note": notes, "id": range(len(notes))})
    expected = text_model.predict(rows)["prediction"]
    assert expected.nunique() >= 5
    np.testing.assert_allclose(predict_in_database(text_model, rows)["prediction"], expected)


def test_sqlite_export_of_text_says_what_to_ignore(text_model):
    with pytest.raises(UsageError, match="SQLite cannot split text"):
        fuzzytx.to_sql(text_model, dialect="sqlite")
