"""`predict` finds a series under any spelling that training would have unified."""

import pandas as pd

import fuzzytx


def test_predict_matches_respelled_keys_of_series_and_totals(constant_sales):
    model = fuzzytx.forecast(constant_sales, "units", 1, by=["store", "item"], totals=True).model
    rows = pd.DataFrame({"store": ["a ", "B", " A", "c"], "item": ["1", " 2", "(all)", "1"], "day": "2024-05-20"})
    predictions = model.predict(rows)
    assert predictions["status"].tolist() == ["ok", "ok", "ok", "unknown series"]
    assert predictions["prediction"][:3].round().tolist() == [100, 100, 300]
