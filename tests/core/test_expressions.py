from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fuzzytx.core import expressions
from fuzzytx.core.expressions import LinguisticContext

LFL_ABBREVIATIONS = {
    "ex": "extremely",
    "si": "significantly",
    "ve": "very",
    "ml": "more or less",
    "ro": "roughly",
    "qr": "quite roughly",
    "vr": "very roughly",
    "sm": "small",
    "me": "medium",
    "bi": "big",
}


@pytest.mark.parametrize("center", [0.4, 0.5])
def test_membership_degrees_match_lfl(center):
    expected = pd.read_csv(Path(__file__).parent / f"oracle/expressions_centre_{center}.csv").drop(columns="ty_me")
    actual = expressions.compute_expression_degrees(expected.pop("x"), LinguisticContext(0, center, 1))
    assert len(actual) == len(expected.columns) == 21
    for lfl_name, expected_degrees in expected.items():
        expression = " ".join(LFL_ABBREVIATIONS[abbreviation] for abbreviation in lfl_name.split("_"))
        np.testing.assert_allclose(actual[expression], expected_degrees, atol=1e-12)


@pytest.mark.parametrize(
    ("x", "expected"), [(-5, "extremely small"), (0.5, "medium"), (0.97, "very big"), (0.26, "very roughly medium")]
)
def test_best_expression_has_highest_degree_then_narrowest_hedge(x, expected):
    assert expressions.find_best_expression(x, LinguisticContext(0, 0.5, 1)) == expected
