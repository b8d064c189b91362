"""Selection of formulas from given residuals."""

import numpy as np

from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.feature_learning.formula_screening import select_formulas
from fuzzytx.feature_learning.residuals import Residuals
from fuzzytx.model_selection.folds import Folds
from fuzzytx.preprocessing.encoding import InputField

ROW_COUNT = 3000
A, B, NOISE = np.random.default_rng(0).normal(size=(3, ROW_COUNT))
FOLDS = Folds(np.arange(ROW_COUNT) % 5, 5)


def select_operations(y):
    residuals = Residuals.from_predictions(Target(y), np.zeros((1, ROW_COUNT)), np.arange(ROW_COUNT), FOLDS)
    fields = [InputField("a"), InputField("b")]
    formulas = select_formulas(fields, Features([A, B], [0, 0]), [0, 1], y, residuals, min_gain=0, max_order=None)
    return [formula.operation for formula in formulas]


def test_product_is_selected():
    assert select_operations(0.3 * A * B + NOISE) == ["product"]


def test_leftover_main_effects_select_no_sum():
    assert select_operations(0.2 * (A + B) + NOISE) == []


def test_rows_of_one_fold_cannot_admit_a_formula():
    assert select_operations(2 * A * B * (FOLDS.fold_indices == 0) + NOISE) == []
