"""The `grid` method: a single F-transform whose node counts are selected by cross-validation.

The search is greedy. It refines all the numeric axes together while the out-of-fold loss falls, and then runs
coordinate descent over single axes. Each fold's reported predictions use the node counts that are best on the other
folds, so that the selection does not bias the score.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzytx.core import Sums
from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.target import Target
from fuzzytx.grid.coarsening import coarsen_axis
from fuzzytx.grid.grid_model import GridModel, GridSpec, accumulate_fold_sums, encode_outputs, predict_out_of_fold
from fuzzytx.model_selection.folds import Folds, OutOfFoldPredictions

# Roughly geometric, so that few steps span all resolutions. A denser schedule needs more evaluations.
_NODE_SCHEDULE = (2, 3, 4, 5, 7, 9, 13, 17, 25, 33, 49, 65, 129, 257, 513, 1025)
# With 2^k + 1 triangular nodes each partition nests in the next, so coarser sums follow exactly from finer ones.
_NESTED_NODE_SCHEDULE = (2, 3, 5, 9, 17, 33, 65, 129, 257, 513, 1025)
# Trades the resolution available to streamed data against the memory of each thread's sums.
_MAX_STREAMED_CELLS = 100_000
# Bounds the memory of a candidate's sums, which are held once per fold.
_MAX_CANDIDATE_CELLS = 1_000_000
# Beyond this most cells are empty, so a finer candidate costs time and has little to gain.
_MAX_CELLS_PER_ROW = 20
# The approximate number of cell updates for a whole search: trades run time against the candidates evaluated.
_SEARCH_BUDGET = 2_000_000_000
# A large table still gets a few refinements, and the search on a small one still ends promptly.
_MIN_TRIALS, _MAX_TRIALS = 3, 200
# Steps along the schedule for all axes. A coarse grid can miss an oscillation, so longer steps follow a failed one.
_JOINT_STEPS = (1, 2, 3, 5)
# Steps for a single axis: finer, coarser, and past one local minimum. Each further step would cost a trial.
_AXIS_STEPS = (1, -1, 2)


@dataclass(frozen=True)
class GridFit:
    """The selected grid.

    Attributes:
        model: The model of all the rows.
        sums: The sums of all the rows.
        node_counts: The effective node count per feature.
        out_of_fold: Each fold's predictions, at the node counts that the other folds selected.
        candidate_losses: The mean out-of-fold loss of every evaluated grid, by its effective node counts.
    """

    model: GridModel
    sums: Sums
    node_counts: list[int]
    out_of_fold: OutOfFoldPredictions
    candidate_losses: dict[tuple[int, ...], float]


def get_finest_node_counts(spec: GridSpec) -> list[int]:
    """Return the node counts of the finest nested grid on which the sums of a large table are accumulated."""
    feature_count = len(spec.category_counts)
    feasible_counts = [
        count for count in _NESTED_NODE_SCHEDULE if spec.count_cells([count] * feature_count) <= _MAX_STREAMED_CELLS
    ]
    return [max(feasible_counts, default=2)] * feature_count


def fit_grid(
    x: FloatArray,
    target: Target,
    folds: Folds,
    spec: GridSpec,
    fixed_node_counts: Sequence[int] | None,
    extra_sums: Sums | None = None,
) -> GridFit:
    """Fit a grid, and search for its node counts unless they are fixed.

    Args:
        x: The features, shape (feature_count, row_count).
        target: The target of those rows.
        folds: The cross-validation splits of those rows.
        spec: The grid, apart from its node counts.
        fixed_node_counts: A node count per feature, or None to search.
        extra_sums: The sums of additional rows that every fold trains on. They must be on `fixed_node_counts` or,
            if that is None, on `get_finest_node_counts(spec)`.
    """
    y = encode_outputs(target)
    candidate_predictions: dict[tuple[int, ...], OutOfFoldPredictions] = {}
    validation_losses: dict[tuple[int, ...], FloatArray] = {}
    test_indices = folds.get_all_test_indices()
    # A single hold-out is split in two validation sets, so that each is scored at node counts that the other selected.
    validation_ids = folds.fold_indices[test_indices] if folds.fold_count > 1 else np.arange(len(test_indices)) % 2

    def compute_fold_sums(node_counts: Sequence[int]) -> list[Sums]:
        fold_sums = accumulate_fold_sums(x, y, folds, spec.build_partitions(node_counts), spec.degree)
        if extra_sums is None:
            return fold_sums
        return [*fold_sums[:-1], fold_sums[-1] + _coarsen_sums(extra_sums, spec, node_counts)]

    def evaluate_candidate(node_counts: tuple[int, ...]) -> float:
        """Return the total out-of-fold loss, and cache the predictions and the loss of each validation set."""
        if node_counts not in validation_losses:
            out_of_fold = predict_out_of_fold(x, target, folds, compute_fold_sums(node_counts), spec.category_counts)
            row_losses = target.take_rows(test_indices).compute_weighted_losses(out_of_fold.predictions)
            candidate_predictions[node_counts] = out_of_fold
            validation_losses[node_counts] = np.bincount(validation_ids, row_losses).astype(float)
        return float(validation_losses[node_counts].sum())

    if fixed_node_counts is None:
        feature_count, row_count = x.shape
        schedule: Sequence[int]
        max_cells: float
        if extra_sums is None:
            schedule = _NODE_SCHEDULE
            min_cells = spec.count_cells([2] * feature_count)
            max_cells = max(min_cells, min(_MAX_CELLS_PER_ROW * row_count, _MAX_CANDIDATE_CELLS))
        else:
            finest_count = get_finest_node_counts(spec)[0]
            schedule = [count for count in _NESTED_NODE_SCHEDULE if count <= finest_count]
            max_cells = math.inf
        # A row updates 2^feature_count cells, each with about feature_count² more moments at degree 1.
        trial_cost = y.size * 2**feature_count * (1 + spec.degree * feature_count**2)
        max_trials = int(np.clip(_SEARCH_BUDGET / trial_cost, _MIN_TRIALS, _MAX_TRIALS))
        best_node_counts = _search_node_counts(spec, schedule, evaluate_candidate, max_cells, max_trials)
    else:
        best_node_counts = tuple(fixed_node_counts)
    evaluate_candidate(best_node_counts)
    best_fold_sums = compute_fold_sums(best_node_counts)

    candidates = list(validation_losses)
    loss_matrix = np.array(list(validation_losses.values()))  # (candidate_count, validation_set_count)
    leave_one_out_losses = loss_matrix.sum(axis=1, keepdims=True) - loss_matrix
    predictions = candidate_predictions[best_node_counts].predictions.copy()
    for validation_id, candidate_index in enumerate(leave_one_out_losses.argmin(axis=0)):
        mask = validation_ids == validation_id
        predictions[:, mask] = candidate_predictions[candidates[candidate_index]].predictions[:, mask]

    training_error_rates: list[float] = []
    if target.class_count:
        training_error_rates = predict_out_of_fold(
            x, target, folds, best_fold_sums, spec.category_counts, include_training_errors=True
        ).training_error_rates
    total_sums = functools.reduce(operator.add, best_fold_sums)
    return GridFit(
        model=GridModel.from_sums(total_sums, spec.category_counts, target.class_count),
        sums=total_sums,
        node_counts=spec.get_effective_node_counts(best_node_counts),
        out_of_fold=OutOfFoldPredictions(test_indices, predictions, training_error_rates),
        candidate_losses={
            tuple(spec.get_effective_node_counts(node_counts)): float(losses.sum() / len(test_indices))
            for node_counts, losses in validation_losses.items()
        },
    )


def _coarsen_sums(sums: Sums, spec: GridSpec, node_counts: Sequence[int]) -> Sums:
    """Restrict `sums` on triangular partitions to the coarser, nested partitions that have `node_counts`."""
    partitions = spec.build_partitions(node_counts)
    moments = sums.moments
    for axis, (fine, coarse) in enumerate(zip(sums.partitions, partitions, strict=True), 1):
        moments = coarsen_axis(moments, axis, len(fine.nodes), len(coarse.nodes))
    return dataclasses.replace(sums, partitions=tuple(partitions), moments=moments)


def _search_node_counts(
    spec: GridSpec,
    schedule: Sequence[int],
    compute_loss: Callable[[tuple[int, ...]], float],
    max_cells: float,
    max_trials: int,
) -> tuple[int, ...]:
    """Return the node counts, each from `schedule`, at which the greedy search of `compute_loss` ends."""
    feature_count = len(spec.category_counts)
    refinable_axes = [
        j
        for j, count in enumerate(spec.get_effective_node_counts([2] * feature_count))
        if not spec.category_counts[j] and count > 1
    ]
    best_indices = [0] * feature_count
    remaining_trials = max_trials

    def get_node_counts(schedule_indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(schedule[index] for index in schedule_indices)

    def try_step(axes: Sequence[int], step: int) -> bool:
        """Move `axes` by `step` along the schedule if that lowers the loss, and return whether it did."""
        nonlocal best_indices, remaining_trials
        indices = [index + step if j in axes else index for j, index in enumerate(best_indices)]
        if remaining_trials <= 0 or min(indices) < 0 or max(indices) >= len(schedule):
            return False
        if spec.count_cells(get_node_counts(indices)) > max_cells:
            return False
        remaining_trials -= 1
        is_improvement = compute_loss(get_node_counts(indices)) < compute_loss(get_node_counts(best_indices))
        if is_improvement:
            best_indices = indices
        return is_improvement

    while refinable_axes and any(try_step(refinable_axes, step) for step in _JOINT_STEPS):
        pass
    # sum() does not short-circuit, so every sweep visits every axis.
    while sum(any(try_step([j], step) for step in _AXIS_STEPS) for j in refinable_axes):
        pass
    return get_node_counts(best_indices)
