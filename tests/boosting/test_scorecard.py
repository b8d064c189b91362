"""Nested cross-validation of scorecards."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.boosting.scorecard import fit_scorecard
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import Folds


@pytest.mark.parametrize(("folds", "expected_validation"), [(None, "5 folds"), (3, "3 folds")])
def test_every_row_is_held_out(folds, expected_validation):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    summary = fuzzytx.dependency(pd.DataFrame({"x": x, "y": x + noise}), "y", max_terms=1, folds=folds, jobs=1).summary
    assert summary["validation"] == expected_validation
    assert summary["holdout_rows"] == 300


def test_term_selection_excludes_held_out_fold():
    """Column b has a large effect in fold 1 only, so the scorecard that predicts fold 1 must select column a."""
    a, b, noise = np.random.default_rng(0).normal(size=(3, 900))
    fold_indices = np.arange(900) % 3
    y = a + 8 * b * (fold_indices == 1) + 0.1 * noise
    config = BoosterConfig(max_order=1, use_trees=False)
    out_of_fold = fit_scorecard(Features([a, b], [0, 0]), Target(y), Folds(fold_indices, 3), config, 1).out_of_fold
    is_in_fold = fold_indices[out_of_fold.row_indices] == 1
    assert np.corrcoef(out_of_fold.predictions[0, is_in_fold], a[out_of_fold.row_indices[is_in_fold]])[0, 1] > 0.9
