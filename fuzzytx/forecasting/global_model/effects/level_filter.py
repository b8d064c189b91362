"""Generalized least squares for `y = level + Xβ + noise`, where the level is a random walk.

The noise at a step has variance σ²/weight, and a step of the level has variance `signal_ratio`·σ². The Kalman filter
turns each column into uncorrelated innovations, so that ordinary least squares on them gives β = (XᵀPX)⁻¹XᵀPy, where
P = I - S and S is the smoother of the level. Arrays have shape (series_count, step_count) or that plus (column_count,).
"""

import math
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import FloatArray
from fuzzytx.core.jit.compiler import kernel

# From a level that is constant over hundreds of steps to a pure random walk, a factor of 10 apart.
_LOG_SIGNAL_RATIOS = np.log(10) * np.arange(-5, 2)
# The ratio is this many standard errors above its estimate, because an underestimate makes intervals too narrow.
_SIGNAL_RATIO_MARGIN = 1.0
# Makes collinear columns solvable. Regressors are of order 1, so it is negligible beside one observation.
_RIDGE = 1e-7


class LeastSquaresFit(NamedTuple):
    """The regression of column 0 on the other columns, in each series.

    Attributes:
        coefficients: Shape (series_count, column_count - 1).
        residual_sums: The residual sum of squares.
        ranks: The number of linearly independent regressors.
    """

    coefficients: FloatArray
    residual_sums: FloatArray
    ranks: FloatArray


def compute_gram(columns: FloatArray) -> FloatArray:
    """Return the cross-products of the columns of each series, shape (series_count, column_count, column_count)."""
    return np.asarray(columns.mT @ columns)


def invert_gram(gram: FloatArray) -> FloatArray:
    """Return the inverse of each cross-product matrix, with a ridge for collinear columns."""
    return np.linalg.inv(gram + _RIDGE * np.eye(gram.shape[-1]))


def solve_least_squares(gram: FloatArray) -> LeastSquaresFit:
    """Regress column 0 on the other columns, given their cross-products."""
    inverse = invert_gram(gram[:, 1:, 1:])
    coefficients = np.matvec(inverse, gram[:, 1:, 0])
    residual_sums = gram[:, 0, 0] - np.vecdot(coefficients, gram[:, 1:, 0])
    return LeastSquaresFit(coefficients, residual_sums.clip(0), compute_ranks(inverse))


def compute_ranks(inverse: FloatArray) -> FloatArray:
    """Return the number of linearly independent columns, from the result of `invert_gram`."""
    return np.asarray(inverse.shape[-1] - _RIDGE * np.linalg.trace(inverse))


def compute_innovations(
    columns: FloatArray, weights: FloatArray, signal_ratios: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the standardized innovations of each column, and each series' sum of log innovation variances.

    A step with a weight of 0 is missing. Its innovations are 0, as are those of the first observed step.
    """
    innovations = np.zeros(columns.shape)
    variances = np.ones(weights.shape)
    _filter_levels(columns, weights, signal_ratios, np.empty(columns.shape[2]), innovations, variances)
    return innovations, np.log(variances).sum(axis=1)


@kernel
def _filter_levels(
    columns: FloatArray,
    weights: FloatArray,
    signal_ratios: FloatArray,
    levels: FloatArray,
    innovations: FloatArray,
    variances: FloatArray,
) -> None:
    """Run the Kalman filter from a diffuse prior. `levels` is a workspace, and the last two arrays are outputs."""
    for series in range(columns.shape[0]):
        level_variance = math.inf
        for step in range(columns.shape[1]):
            weight = weights[series, step]
            if weight > 0 and level_variance == math.inf:
                for column in range(len(levels)):
                    levels[column] = columns[series, step, column]
                level_variance = 1 / weight
            elif weight > 0:
                variance = level_variance + 1 / weight
                gain = level_variance / variance
                inverse_std = 1 / math.sqrt(variance)
                for column in range(len(levels)):
                    innovation = columns[series, step, column] - levels[column]
                    innovations[series, step, column] = innovation * inverse_std
                    levels[column] += gain * innovation
                variances[series, step] = variance
                level_variance = gain / weight
            level_variance += signal_ratios[series]


def smooth_levels(values: FloatArray, weights: FloatArray, signal_ratios: FloatArray) -> FloatArray:
    """Return the level that minimizes Σ weight·(value - level)² + Σ (Δlevel)²/signal_ratio in each series."""
    levels = np.empty(values.shape)
    _smooth_levels(values, weights, signal_ratios, np.empty(values.shape[1]), levels)
    return levels


@kernel
def _smooth_levels(
    values: FloatArray, weights: FloatArray, signal_ratios: FloatArray, precisions: FloatArray, levels: FloatArray
) -> None:
    """Run the information filter and the Rauch-Tung-Striebel smoother. `precisions` is a workspace."""
    for series in range(values.shape[0]):
        signal_ratio = signal_ratios[series]
        level = 0.0
        precision = 0.0
        for step in range(values.shape[1]):
            precision = precision / (1 + precision * signal_ratio) + weights[series, step]
            if weights[series, step] > 0:
                level += weights[series, step] / precision * (values[series, step] - level)
            levels[series, step] = level
            precisions[step] = precision
        for step in range(values.shape[1] - 2, -1, -1):
            gain = 1 / (1 + precisions[step] * signal_ratio)
            levels[series, step] += gain * (levels[series, step + 1] - levels[series, step])


def select_signal_ratios(columns: FloatArray, weights: FloatArray, absorbed_counts: FloatArray) -> FloatArray:
    """Return the signal ratio of each series by restricted maximum likelihood.

    Args:
        columns: The response, followed by the regressors.
        weights: The precision of each step.
        absorbed_counts: The number of means that were subtracted from each series, the level included.
    """
    series_count, _, column_count = columns.shape
    deviances = np.empty((len(_LOG_SIGNAL_RATIOS), series_count))
    # With the response last, the Cholesky factor holds both the determinant and the residual sum of squares.
    order = np.roll(np.arange(column_count), -1)
    degrees_of_freedom = None
    for index, log_ratio in enumerate(_LOG_SIGNAL_RATIOS):
        innovations, log_variance_sums = compute_innovations(columns, weights, np.full(series_count, np.exp(log_ratio)))
        gram = compute_gram(innovations)
        if degrees_of_freedom is None:
            degrees_of_freedom = ((weights > 0).sum(axis=1) - absorbed_counts - solve_least_squares(gram).ranks).clip(0)
        gram = gram[:, order[:, None], order] + _RIDGE * np.eye(column_count)
        log_pivots = 2 * np.log(np.linalg.diagonal(np.linalg.cholesky(gram)))
        deviances[index] = degrees_of_freedom * log_pivots[:, -1] + log_pivots[:, :-1].sum(axis=1) + log_variance_sums
    return np.exp(_find_upper_bound(deviances))


def _find_upper_bound(deviances: FloatArray) -> FloatArray:
    """Return the highest log ratio whose deviance is within `_SIGNAL_RATIO_MARGIN`² of each series' minimum."""
    last_index = len(deviances) - 1
    best_indices = deviances.argmin(axis=0)
    centers = best_indices.clip(1, last_index - 1)
    left, middle, right = np.take_along_axis(deviances, centers + np.arange(-1, 2)[:, None], axis=0)
    # Between the grid points, the minimum is the vertex of a parabola.
    curvatures = np.where(best_indices == centers, left - 2 * middle + right + 1e-9, np.inf)
    vertices = best_indices + (left - right) / (2 * curvatures)
    minima = deviances.min(axis=0) - np.square(left - right) / (8 * curvatures)
    # The root of the excess deviance is nearly linear in the log ratio.
    roots = np.sqrt(deviances - minima)
    grid = np.arange(last_index + 1)[:, None]
    starts = np.maximum(vertices, np.where(roots <= _SIGNAL_RATIO_MARGIN, grid, 0).max(axis=0))
    stops = np.minimum(starts.astype(int) + 1, last_index)
    start_roots = np.where(starts == vertices, 0, np.take_along_axis(roots, stops[None] - 1, axis=0)[0])
    stop_roots = np.take_along_axis(roots, stops[None], axis=0)[0]
    shares = (_SIGNAL_RATIO_MARGIN - start_roots) / np.maximum(stop_roots - start_roots, 1e-9)
    return np.asarray(np.interp(starts + (stops - starts) * shares, grid[:, 0], _LOG_SIGNAL_RATIOS))
