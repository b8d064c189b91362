"""Ridge regression on a sparse matrix, cross-fitted so that no row's score depends on its own target.

All the fits share their passes over the matrix: conjugate gradients runs on one right-hand side per fit and output.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
lazy from scipy import sparse

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import Folds, randomize_hashes

# The candidates for the penalty, and for that of the columns that stand out. The rows have a length of about 1, so a
# penalty is about the ratio of the noise to the variance of one weight. The last two suit a few strong columns among
# thousands of useless ones, which one penalty would shrink alike.
_PENALTIES = np.array([(0.3, 0.3), (1, 1), (3, 3), (10, 10), (30, 30), (10, 0.5), (200, 1)], np.float32)
# The solver stops at this relative residual. The remaining error is far below the noise of the scores.
_TOLERANCE = 0.02
_PENALTY_SEARCH_TOLERANCE = 0.06
_MAX_ITERATIONS = 30
# The rows that the booster never holds out are cross-fitted in this many folds of their own.
_INNER_FOLD_COUNT = 4
# Rows times right-hand sides in one solve, which bounds its memory.
_MAX_SOLVE_ELEMENTS = 8_000_000
# The most frequent classes that get a score. Each adds a feature per text column.
_MAX_OUTPUTS = 40
_MAX_PENALTY_OUTPUTS = 3  # The outputs on which the penalty is selected.


class RidgeTarget(NamedTuple):
    """The outputs of a ridge regression.

    Attributes:
        values: The standardized number, or the indicators of classes; shape (row_count, output_count).
        weights: The row weights, with a mean of 1.
        scale: The factor from `values` to the units of the target.
        classes: For three or more classes, that of each output; otherwise empty.
    """

    values: Array
    weights: Array
    scale: float
    classes: tuple[int, ...] = ()

    @classmethod
    def from_target(cls, target: Target, positive_index: int | None, max_outputs: int = _MAX_OUTPUTS) -> Self:
        """Return one output for a number or for the positive class, and otherwise one per frequent class."""
        weights = np.ones(len(target.values)) if target.weights is None else target.weights / target.weights.mean()
        weights = weights.astype(np.float32)
        if not target.class_count:
            deviations = (target.values - target.compute_mean()[0]) / target.error_scale
            std = float(np.sqrt(np.average(deviations**2, weights=weights))) or 1
            return cls((deviations / std).astype(np.float32)[:, None], weights, std * target.error_scale)
        if positive_index is not None:
            return cls((target.values == positive_index).astype(np.float32)[:, None], weights, 1)
        classes = np.argsort(-target.compute_mean(), kind="stable")[:max_outputs]
        return cls((target.values[:, None] == classes).astype(np.float32), weights, 1, tuple(classes.tolist()))


class CrossFitting(NamedTuple):
    """The fits of a cross-fitting.

    Attributes:
        train_masks: Shape (row_count, fit_count).
        fit_indices: The fit that scores each row, which was not trained on it.
        final_shares: Each fit's share in the final weights.
    """

    train_masks: BoolArray
    fit_indices: IntArray
    final_shares: Array

    @classmethod
    def from_folds(cls, folds: Folds) -> Self:
        """Score each held-out row by a fit on its fold's training rows, so that its fold's score stays honest."""
        masks = [folds.get_train_mask(fold) for fold in range(folds.fold_count)]
        fit_indices = folds.fold_indices.astype(int)
        is_untested = fit_indices < 0
        if is_untested.any():
            groups = np.arange(len(fit_indices)) if folds.groups is None else folds.groups
            hashes = randomize_hashes(groups.astype(np.int64).view(np.uint64), 0)
            inner_indices = (hashes % np.uint64(_INNER_FOLD_COUNT)).astype(int)
            masks += [is_untested & (inner_indices != fold) for fold in range(_INNER_FOLD_COUNT)]
            fit_indices = np.where(is_untested, folds.fold_count + inner_indices, fit_indices)
        if folds.is_time_ordered:
            # No fold trains on the latest rows, so the final weights come from one more fit on all of them.
            masks.append(np.ones(len(fit_indices), bool))
            is_final = np.arange(len(masks)) == len(masks) - 1
        else:
            # Their mean has the shrinkage of the scores that the booster learns from. A fit on all rows has less.
            is_final = np.arange(len(masks)) < folds.fold_count
        return cls(np.column_stack(masks), fit_indices, (is_final / is_final.sum()).astype(np.float32))


class BlockFit(NamedTuple):
    """One block of columns: its final weights, and the part of the out-of-fold scores that is due to it.

    Attributes:
        weights: Shape (column_count, output_count).
        scores: Shape (row_count, output_count).
    """

    weights: Array
    scores: Array


def build_indicator_block(codes: IntArray, code_count: int, value: float) -> sparse.csr_array:
    """Return the one-hot encoding of `codes` times `value`. A code of -1 gives an empty row."""
    has_code = codes >= 0
    offsets = np.append(0, has_code.cumsum()).astype(np.int32)
    values = np.full(offsets[-1], value, np.float32)
    return sparse.csr_array((values, codes[has_code].astype(np.int32), offsets), shape=(len(codes), code_count))


def cross_fit_ridge(
    blocks: Sequence[sparse.csr_array], target: RidgeTarget, cross_fitting: CrossFitting
) -> list[BlockFit]:
    """Fit one ridge regression on the columns of all the `blocks`, and return the part of each block."""
    problem = _RidgeProblem(sparse.hstack(blocks, format="csr"), target)
    train_masks, fit_indices, final_shares = cross_fitting
    penalty = problem.select_penalty(train_masks[:, 0], fit_indices == 0)
    row_count, output_count = target.values.shape
    fit_count = train_masks.shape[1]
    bounds = np.cumsum([0, *(block.shape[1] for block in blocks)])

    def fit_outputs(outputs: slice) -> list[BlockFit]:
        output_indices = np.arange(output_count)[outputs]
        masks = np.tile(train_masks, len(output_indices))
        solutions = problem.solve(output_indices.repeat(fit_count), masks, penalty)
        fits = []
        for block, start, stop in zip(blocks, bounds, bounds[1:], strict=False):
            scores = (block @ solutions[start:stop]).reshape(row_count, -1, fit_count)
            final_weights = solutions[start:stop].reshape(stop - start, len(output_indices), fit_count) @ final_shares
            fits.append(BlockFit(final_weights, scores[np.arange(row_count), :, fit_indices]))
        return fits

    batch_size = max(1, _MAX_SOLVE_ELEMENTS // (max(problem.matrix.shape) * fit_count))
    batches = parallel.map_in_threads(fit_outputs, parallel.split_into_slices(output_count, batch_size))
    return [BlockFit(*map(np.hstack, zip(*parts, strict=True))) for parts in zip(*batches, strict=True)]


@dataclass(frozen=True)
class _RidgeProblem:
    """A matrix and its outputs, which are fitted on subsets of the rows."""

    matrix: sparse.csr_array
    target: RidgeTarget

    @cached_property
    def _squared_matrix(self) -> sparse.csr_array:
        return sparse.csr_array(self.matrix.power(2))

    def select_penalty(self, train_mask: BoolArray, test_mask: BoolArray) -> Array:
        """Return the row of `_PENALTIES` whose scores explain the most variance of the rows of `test_mask`.

        The scores count at their best scale, since the booster refits that.
        """
        weights = self.target.weights[test_mask].astype(float)
        test_matrix = self.matrix[test_mask]
        masks = np.tile(train_mask[:, None], len(_PENALTIES))
        explained: FloatArray = np.zeros(len(_PENALTIES))
        for output_index, y in enumerate(self.target.values[test_mask, :_MAX_PENALTY_OUTPUTS].T):
            scores = test_matrix @ self.solve(
                np.full(len(_PENALTIES), output_index), masks, _PENALTIES, _PENALTY_SEARCH_TOLERANCE
            )
            scores = scores - np.average(scores, axis=0, weights=weights)
            explained += ((weights * y) @ scores).clip(0) ** 2 / (weights @ scores**2).clip(np.finfo(float).tiny)
        return np.asarray(_PENALTIES[explained.argmax()])

    def solve(
        self, output_indices: IntArray, train_masks: BoolArray, penalty_pairs: Array, tolerance: float = _TOLERANCE
    ) -> Array:
        """Return w = (XᵀWX + λI)⁻¹XᵀW(y - mean) for each right-hand side, shape (column_count, len(output_indices)).

        Each has an entry of `output_indices`, a column of `train_masks` and, by broadcasting, a row of `_PENALTIES`.
        """
        matrix = self.matrix
        transposed = matrix.T
        tiny = np.finfo(np.float32).tiny
        weights = train_masks * self.target.weights[:, None]
        y = self.target.values[:, output_indices]
        y = y - (y * weights).sum(axis=0) / (weights.sum(axis=0) + tiny)
        residuals = transposed @ (y * weights)
        diagonal = self._squared_matrix.T @ weights
        # A column stands out if, in a fit's own training rows, its z-score exceeds the largest one of noise.
        squares = np.square(y * weights)
        mean_squares = squares.sum(axis=0) / (weights.sum(axis=0) + tiny)
        variances = np.maximum(self._squared_matrix.T @ squares, mean_squares * diagonal)
        stands_out = residuals**2 > 2 * math.log(1 + matrix.shape[1]) * variances
        penalties = np.where(stands_out, penalty_pairs[..., 1], penalty_pairs[..., 0])
        diagonal += penalties
        solutions = np.zeros_like(residuals)
        directions = residuals / diagonal
        norms = initial_norms = np.einsum("ij,ij->j", residuals, directions)
        for _ in range(_MAX_ITERATIONS):
            if (norms <= tolerance**2 * initial_norms).all():
                break
            products = transposed @ (weights * (matrix @ directions)) + penalties * directions
            steps = norms / (np.einsum("ij,ij->j", directions, products) + tiny)
            solutions += steps * directions
            residuals -= steps * products
            preconditioned = residuals / diagonal
            previous_norms, norms = norms, np.einsum("ij,ij->j", residuals, preconditioned)
            directions = preconditioned + norms / (previous_norms + tiny) * directions
        return np.asarray(solutions)
