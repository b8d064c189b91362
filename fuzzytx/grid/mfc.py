"""MFC, the multi-dimensional F-transform classifier (classification paper, section 4).

The classes are numbered from 1 and transformed as a numeric target, and a row is assigned to the nearest class number.
The model is the mean of the folds' transforms. The partitions are refined until its error rates on the training rows
(CV1) and on the test rows (CV2) are below their thresholds, or until a cell is empty.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.core import Sums, Transform
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.grid import refinement
from fuzzytx.grid.coarsening import build_filled_transform
from fuzzytx.grid.grid_model import GridModel, GridSpec, accumulate_fold_sums, combine_training_sums
from fuzzytx.model_selection.duplicates import find_duplicate_rows
from fuzzytx.model_selection.folds import (
    Folds,
    OutOfFoldPredictions,
    ValidationOptions,
    make_random_folds,
    merge_duplicate_groups,
)

# More folds leave more rows in each training set, which is then more likely to be dense, and cost more time.
_DEFAULT_FOLD_COUNT = 10
# The thresholds on CV1 and CV2, in percent: lower ones need a finer grid, which is less likely to be dense.
DEFAULT_ALPHA = 2.0
DEFAULT_BETA = 4.0


class MfcStep(NamedTuple):
    """One refinement step. The field names are the columns of the `steps` table.

    `cv1` and `cv2` are the mean training and test error rates of each fold's own model, in percent. The `_averaged`
    fields are those of the mean of the folds' models. A value is None or NaN if the step failed before computing it.
    """

    nodes: str
    cells: float
    empty_cells: int | None
    cv1: float = math.nan
    cv2: float = math.nan
    cv1_averaged: float = math.nan
    cv2_averaged: float = math.nan


@dataclass(frozen=True)
class MfcFit:
    """The result of MFC.

    Attributes:
        model: The last dense grid or, if none was dense, the first grid with its empty cells imputed. None if the
            first grid has more cells than the rows can cover.
        node_counts: The node count per feature of `model`.
        folds: The folds that `model` was fitted on.
        out_of_fold: Each test row's prediction by its own fold's model.
        selected_step: The step that produced `model`.
        steps: Every refinement step, in order.
        failure: Why the thresholds were not met, or None if they were.
    """

    model: GridModel | None = None
    node_counts: Sequence[int] = ()
    folds: Folds | None = None
    out_of_fold: OutOfFoldPredictions | None = None
    selected_step: MfcStep | None = None
    steps: Sequence[MfcStep] = ()
    failure: str | None = None


class ErrorThresholds(NamedTuple):
    """Exclusive upper bounds, in percent, on the training error rate (α) and the test error rate (β)."""

    alpha: float
    beta: float


def fit_mfc(
    x: FloatArray,
    target: Target,
    spec: GridSpec,
    fixed_node_counts: Sequence[int] | None,
    thresholds: ErrorThresholds,
    validation: ValidationOptions,
    *,
    groups: IntArray | None = None,
) -> MfcFit:
    """Refine the partitions until CV1 and CV2 of the averaged model are below `thresholds`.

    Args:
        x: The features, shape (feature_count, row_count).
        target: The class of each row.
        spec: The grid, apart from its node counts.
        fixed_node_counts: A node count per feature. If it is not None, only that grid is evaluated.
        thresholds: The error rates at which refinement stops.
        validation: The fold count and the seed.
        groups: One code per row. Rows with the same code share a fold, as duplicates do.
    """
    alpha, beta = thresholds
    fold_count = validation.fold_count or _DEFAULT_FOLD_COUNT
    fit = MfcFit()
    steps = []
    failure = None
    duplicates = find_duplicate_rows(Features(list(x), spec.category_counts), target)
    if groups is not None:
        groups = merge_duplicate_groups(groups, duplicates)
    elif duplicates.duplicate_count:
        groups = duplicates.groups
    for step_index, node_counts in enumerate(refinement.iter_node_counts(spec, fixed_node_counts)):
        label = refinement.format_node_counts(node_counts)
        step = MfcStep(label, refinement.count_cells_as_float(spec, node_counts), None)
        if failure := refinement.find_coverage_failure(spec, node_counts, x.shape[1]):
            steps.append(step)
            break
        # As in the paper, each step draws new folds.
        folds = make_random_folds(target, fold_count, validation.seed + step_index, groups)
        fold_sums = accumulate_fold_sums(x, target.values + 1.0, folds, spec.build_partitions(node_counts), spec.degree)
        total_sums = functools.reduce(operator.add, fold_sums)
        training_sums = [combine_training_sums(fold_sums, folds, fold) for fold in range(fold_count)]
        reported_sums, suffix = _find_first_sparse_sums(total_sums, training_sums)
        step = step._replace(empty_cells=reported_sums.empty_cells)
        failure = refinement.find_density_failure(spec, node_counts, reported_sums, suffix)
        if not failure or fit.model is None:
            fit = _evaluate_step(x, target, spec, folds, training_sums, step)
            fit = dataclasses.replace(fit, node_counts=node_counts)
        if not failure and fit.selected_step is not None:
            step = fit.selected_step
        steps.append(step)
        if failure or (step.cv1_averaged < alpha and step.cv2_averaged < beta):
            break
        failure = (
            f"at {label} nodes, the last tried, CV1 is {step.cv1_averaged:.2f}% and CV2 is "
            f"{step.cv2_averaged:.2f}%, against ceilings of {alpha:g}% and {beta:g}%"
        )
    return dataclasses.replace(fit, steps=steps, failure=failure)


def _find_first_sparse_sums(total_sums: Sums, training_sums: Sequence[Sums]) -> tuple[Sums, str]:
    """Return the first sums that have an empty cell, or else `total_sums`, and a message suffix that names them."""
    if total_sums.dense:
        for fold_number, sums in enumerate(training_sums, 1):
            if not sums.dense:
                return sums, f" of training fold {fold_number}"
    return total_sums, ""


def _evaluate_step(
    x: FloatArray, target: Target, spec: GridSpec, folds: Folds, training_sums: Sequence[Sums], step: MfcStep
) -> MfcFit:
    """Average the folds' transforms, and return that model with the error rates of `step` filled in."""
    transforms = [build_filled_transform(sums, spec.category_counts) for sums in training_sums]
    # The folds share their nodes, so the mean of their inverse transforms (41) is the inverse of their mean.
    components = np.mean([transform.components for transform in transforms], axis=0)
    mass = np.sum([transform.mass for transform in transforms], axis=0) / (folds.fold_count - 1)
    slopes = None
    if spec.degree:
        slopes = np.mean([transform.slopes for transform in transforms if transform.slopes is not None], axis=0)
    mean_transform = Transform(transforms[0].partitions, components, mass, slopes)
    model = GridModel(mean_transform, tuple(spec.category_counts), target.class_count, is_ordinal=True)

    # Both have the shape (fold_count, row_count).
    fold_scores = np.array([transform.inverse(x.T) for transform in transforms])
    test_mask = folds.fold_indices == np.arange(folds.fold_count)[:, None]

    def compute_error_percentages(scores: FloatArray) -> list[FloatArray]:
        """Return the training and the test error rates, each of shape (fold_count,)."""
        error_mask = np.ceil(scores - 0.5).clip(1, target.class_count) != target.values + 1
        return [100 * (error_mask & mask).sum(axis=1) / mask.sum(axis=1) for mask in (~test_mask, test_mask)]

    cv1, cv2 = compute_error_percentages(fold_scores)
    cv1_averaged, cv2_averaged = compute_error_percentages(fold_scores.mean(axis=0))
    step = step._replace(
        cv1=float(cv1.mean()),
        cv2=float(cv2.mean()),
        cv1_averaged=float(cv1_averaged.mean()),
        cv2_averaged=float(cv2_averaged.mean()),
    )
    test_indices = folds.get_all_test_indices()
    test_scores = fold_scores[folds.fold_indices[test_indices], test_indices][None]
    out_of_fold = OutOfFoldPredictions(test_indices, model.apply_inverse_link(test_scores), (cv1 / 100).tolist())
    return MfcFit(model, folds=folds, out_of_fold=out_of_fold, selected_step=step)
