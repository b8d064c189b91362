import math

import numpy as np
import pytest

from fuzzytx import core

Y_TRUE = np.array([1.0, -2, 0, 5])
Y_PREDICTED = np.array([2.0, -2, 0, 3])


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (core.determinacy, (1 + 9 + 1 + 4) / (0 + 9 + 1 + 16)),
        (core.r2, 1 - 5 / 26),
        (core.madmean, 3 / 8),
        (core.rmse, math.sqrt(5 / 4)),
        (core.mape, 100 * (1 + 0 + 2 / 5) / 3),
        (core.smape, 200 * (1 / 3 + 2 / 8) / 4),
    ],
)
def test_metric_matches_formula(metric, expected):
    assert metric(Y_TRUE, Y_PREDICTED) == pytest.approx(expected)


def test_adjusted_determinacy_penalizes_input_count():
    assert core.adjusted_determinacy(0.8, 11, 2) == pytest.approx(1 - 0.2 * 10 / 8)
    assert math.isnan(core.adjusted_determinacy(0.8, 3, 2))


@pytest.mark.parametrize("metric", [core.determinacy, core.r2, core.madmean, core.mape])
def test_zero_denominator_returns_nan(metric):
    assert math.isnan(metric(np.zeros(3), np.ones(3)))


def test_determinacy_of_linear_function_with_three_nodes():
    x = np.linspace(0, 1, 2001)
    reconstruction = core.direct(x, x, [core.Partition.uniform(0, 1, 3)]).inverse(x)
    assert core.determinacy(x, reconstruction) == pytest.approx(0.56, abs=0.01)
