"""The direct test of each input, for models with a small held-out gain."""

import dataclasses

import numpy as np
import pytest

from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.tabular.fit_result import Evaluation
from fuzzytx.tabular.marginal_effects import has_marginal_effect

ROW_COUNT = 1000


@pytest.mark.parametrize(("slope", "expected"), [(0.03, True), (-0.03, False)], ids=["lower_loss", "higher_loss"])
def test_marginal_effect_confirms_only_lower_loss(slope, expected):
    x, noise, prediction_noise = np.random.default_rng(0).normal(size=(3, ROW_COUNT))
    predictions = (slope * x + 0.06 * prediction_noise)[None]
    rows = np.arange(ROW_COUNT)
    evaluation = Evaluation(Target(0.15 * x + noise), predictions, 0 * predictions, rows % 5, None, [], "", rows)
    assert not evaluation.is_significant
    assert dataclasses.replace(evaluation, screened_features=Features([x], [0])).is_significant == expected


def test_category_effect_is_detected():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=ROW_COUNT)
    assert has_marginal_effect(Features([codes], [3]), Target(0.4 * (codes == 1) + rng.normal(size=ROW_COUNT)), None)


def test_many_noise_features_have_no_marginal_effect():
    y, *columns = np.random.default_rng(0).normal(size=(301, ROW_COUNT))
    assert not has_marginal_effect(Features(columns, [0] * 300), Target(y), None)
