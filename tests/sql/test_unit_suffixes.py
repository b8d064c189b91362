import numpy as np
import pandas as pd
import pytest

import fuzzytx


@pytest.mark.parametrize(("unit", "other_spelling"), [("lbs", "LB."), ("mW", "MW"), ("m", "M"), ("°C", "°c")])
def test_query_equals_predict_on_numbers_with_a_unit(unit, other_spelling, predict_in_database):
    values = np.linspace(-50, 2000, 30).round(1)
    table = pd.DataFrame({"x": [f"{value:,} {unit}" for value in values], "y": values})
    model = fuzzytx.dependency(table, "y", method="grid", nodes=3, jobs=1).model
    cells = [f"12{unit}", f" −7.5\u00a0{unit}\t", f"300 {other_spelling}", "450", unit, "9 oz", f"1-2 {unit}", None]
    rows = pd.DataFrame({"x": [*table["x"], *cells]})
    actual = predict_in_database(model, rows)["prediction"].to_numpy(float)
    np.testing.assert_allclose(actual, model.predict(rows)["prediction"], atol=1e-6)
