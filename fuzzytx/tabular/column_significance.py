"""Significance tests of whole columns, from the Shapley values of each fold's model on that fold's held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.effect_significance import compute_effect_z_score, compute_z_threshold, index_groups
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.grid.grid_model import GridModel, accumulate_fold_sums, combine_training_sums, encode_outputs
from fuzzytx.model_selection.folds import ValidationOptions, make_folds
from fuzzytx.predictor import Predictor
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.tabular.fit_result import FitResult

MAX_TESTED_ROWS = 20_000
"""The sample size of a grid's test. More rows detect weaker columns, at a linear cost."""

# The probability that any unrelated column of a grid passes. It leaves a margin below the 5% that is promised.
_GRID_SIGNIFICANCE_LEVEL = 0.03
# A larger grid is tested on a single holdout, because each fold costs a copy of the grid and a pass over it per column.
_MAX_CROSS_VALIDATED_COMPONENTS = 20_000
# The probability that unrelated columns pass together, and so keep some importance. They are not named even then.
_JOINT_SIGNIFICANCE_LEVEL = 0.005


class _HeldOutContributions(NamedTuple):
    """The Shapley values of held-out rows, shape (feature_count, output_count, row_count), and what tests them."""

    values: FloatArray
    scores: FloatArray
    predictor: Predictor
    target: Target
    group_indices: IntArray

    def compute_z_score(self, feature_indices: Sequence[int]) -> float:
        """Return the z-score of the joint contribution of some features."""
        effect = self.values[list(feature_indices)].sum(axis=0)
        null_predictions = self.predictor.apply_inverse_link(self.scores - effect)
        # The two outputs of a binary grid are complementary, so they are one observation.
        return compute_effect_z_score(
            effect[-1:] if len(effect) == 2 else effect, null_predictions, self.target, self.group_indices
        )


def estimate_signal_fraction(
    feature_indices: Sequence[int], fit_result: FitResult, data: TrainingData, max_row_count: int
) -> float:
    """Return a conservative estimate of the fraction of some features' joint contribution that is not fitted noise.

    It is 0 unless the contribution is significant, and approaches 1 as its z-score grows, as in the non-negative
    garrote. Without the folds' models nothing can be tested, and it is 1.
    """
    evaluation = fit_result.evaluation
    if evaluation is None or evaluation.row_indices is None or not fit_result.fold_predictors:
        return 1.0
    sample = np.random.default_rng(0).permutation(len(evaluation.row_indices))[:max_row_count]
    held_out = data.take(evaluation.row_indices[sample])
    contributions = _compute_held_out_contributions(
        fit_result.fold_predictors,
        held_out.features,
        held_out.fit_target,
        evaluation.fold_indices[sample],
        index_groups(evaluation.groups, sample),
    )
    z_threshold = compute_z_threshold(_JOINT_SIGNIFICANCE_LEVEL, 1)
    return 1 - (z_threshold / max(z_threshold, contributions.compute_z_score(feature_indices))) ** 2


def find_significant_grid_features(
    model: GridModel, features: Features, target: Target, groups: IntArray | None = None, times: Array | None = None
) -> set[int]:
    """Cross-validate a grid with the partitions of `model`, and return its significant features.

    The other arguments describe the training rows or a sample of them, as for `make_folds`.
    """
    if features.row_count > MAX_TESTED_ROWS:
        sample = np.sort(np.random.default_rng(0).choice(features.row_count, MAX_TESTED_ROWS, replace=False))
        features = features.take_rows(sample)
        target = target.take_rows(sample)
        groups = None if groups is None else groups[sample]
        times = None if times is None else times[sample]
    is_large = model.transform.components.size > _MAX_CROSS_VALIDATED_COMPONENTS
    folds = make_folds(features, target, *ValidationOptions(fold_count=1 if is_large else None), groups, times)
    degree = int(model.transform.slopes is not None)
    x = features.get_block()
    fold_sums = accumulate_fold_sums(x, encode_outputs(target), folds, model.partitions, degree)
    fold_models = [
        GridModel.from_sums(combine_training_sums(fold_sums, folds, fold), model.category_counts, target.class_count)
        for fold in range(folds.fold_count)
    ]
    rows = folds.get_all_test_indices()
    contributions = _compute_held_out_contributions(
        fold_models,
        features.take_rows(rows),
        target.take_rows(rows),
        folds.fold_indices[rows],
        index_groups(folds.groups, rows),
    )
    z_threshold = compute_z_threshold(_GRID_SIGNIFICANCE_LEVEL, len(x))
    return {j for j in range(len(x)) if contributions.compute_z_score([j]) > z_threshold}


def _compute_held_out_contributions(
    fold_predictors: Sequence[Predictor],
    features: Features,
    target: Target,
    fold_indices: IntArray,
    group_indices: IntArray,
) -> _HeldOutContributions:
    """Explain each held-out row by the predictor at its entry of `fold_indices`."""
    rows_by_fold = {fold: np.flatnonzero(fold_indices == fold) for fold in np.unique(fold_indices).tolist()}
    fold_values = [
        fold_predictors[fold].compute_shapley_values(features.get_block(rows), np.float32)
        for fold, rows in rows_by_fold.items()
    ]
    row_order = np.concatenate(list(rows_by_fold.values()))
    return _HeldOutContributions(
        values=np.concatenate([values for values, _ in fold_values], axis=2),
        scores=np.hstack([base_values + values.sum(axis=0) for values, base_values in fold_values]),
        predictor=fold_predictors[0],
        target=target.take_rows(row_order),
        group_indices=group_indices[row_order],
    )
