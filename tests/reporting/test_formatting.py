import pandas as pd
import pytest

import fuzzytx
from fuzzytx.reporting.formatting import format_table, format_value
from fuzzytx.result.result import Result


@pytest.mark.parametrize(
    ("value", "expected"), [(4470.2, "4,470"), (12110, "12,110"), (999.96, "1,000"), (999.5, "999.5"), (0.25, "0.25")]
)
def test_thousands_separator_starts_at_one_thousand(value, expected):
    assert format_value(value) == expected


def test_year_column_has_no_separator():
    table = pd.DataFrame({"built": [1990, 2024], "price": [1990, 52000], "rows": [1990, 2024]})
    formatted = format_table(Result("show", "", {}, {"main": table}), "main", 5)
    assert formatted.rows[0] == ["1990", "1,990", "1,990"]


def test_drift_of_years_has_no_separator():
    table = pd.DataFrame({"built": list(range(1950, 2000)) * 10})
    model = fuzzytx.dependency(table.assign(price=table["built"] * 2.0 + table.index % 7), "price").model
    (change,) = fuzzytx.predict(model, table + 20).tables["drift"]["change"]
    assert change.startswith("mean 1974 in training, 1994 now")


def test_quoted_name_is_escaped_code_in_html():
    html = fuzzytx.to_html(Result("show", "A model of `<b>`.", {}, {"main": pd.DataFrame({"x": [1]})}))
    assert "A model of <code>&lt;b&gt;</code>." in html
