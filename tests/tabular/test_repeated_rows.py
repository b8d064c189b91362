"""Validation and fit of tables whose inputs repeat."""

import numpy as np
import pandas as pd

import fuzzytx
from fuzzytx.boosting.tree_constants import SETTINGS
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection.duplicates import find_duplicate_rows
from fuzzytx.model_selection.folds import make_folds


def count_folds_by_input(x, y, class_count=2):
    folds = make_folds(Features([x], [0]), Target.from_values(y, class_count), 5, 0)
    return pd.Series(folds.fold_indices).groupby(x).nunique()


def test_rows_that_differ_only_in_class_share_a_fold():
    rng = np.random.default_rng(0)
    x = rng.random(600)[rng.integers(600, size=600)]
    assert count_folds_by_input(x, rng.integers(2, size=600)).max() == 1


def test_inputs_that_recur_by_design_are_in_several_folds():
    rng = np.random.default_rng(0)
    assert count_folds_by_input(rng.integers(20, size=100), rng.integers(10, size=100), 10).median() > 2


def test_repeats_of_a_placeholder_are_independent():
    rng = np.random.default_rng(0)
    x = np.append(rng.random(1000), np.full(100, -9))
    y = rng.integers(2, size=1100)
    assert count_folds_by_input(x, y)[-9] == 5
    assert find_duplicate_rows(Features([x], [0]), Target.from_values(y, 2)).duplicate_count == 0
    y[1000:] = 1
    assert find_duplicate_rows(Features([x], [0]), Target.from_values(y, 2)).duplicate_count == 99


def test_recurring_rows_are_fitted_more_closely_at_little_cost_to_new_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((5000, 8))).add_prefix("x")
    table["y"] = np.sin(6 * table["x0"]) + rng.normal(0, 0.5, 5000)
    distinct, fresh = table[:1000], table[1000:]
    errors = {}
    for name, rows in {"distinct": distinct, "recurring": pd.concat([distinct, distinct[:800]])}.items():
        model = fuzzytx.dependency(rows, "y").model
        errors[name] = [(model.predict(part)["prediction"] - part["y"]).var() for part in (distinct[:500], fresh)]
    assert errors["recurring"][0] < 0.85 * errors["distinct"][0]
    assert errors["recurring"][1] < 1.06 * errors["distinct"][1]


def test_small_table_gets_trees_only_for_fine_structure_or_duplicates():
    assert SETTINGS.compute_depth(600, smooth_round_count=10, duplicate_fraction=0) == 0
    assert SETTINGS.compute_depth(600, smooth_round_count=300, duplicate_fraction=0) == 6
    assert SETTINGS.compute_depth(600, smooth_round_count=10, duplicate_fraction=0.3) == 6
    assert SETTINGS.compute_depth(100, smooth_round_count=300, duplicate_fraction=0.3) == 0
