"""Restriction of F-transform sums to fewer nodes, and imputation of empty cells from coarser grids.

An empty cell has no component. As in multigrid methods, the sums are restricted to about half the nodes on each
numeric axis until no cell is empty, and the coarse means are interpolated back into the empty cells.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from fuzzytx.core import Sums, Transform
from fuzzytx.core.arrays import FloatArray, IntArray


def build_filled_transform(sums: Sums, category_counts: Sequence[int]) -> Transform:
    """Return the transform of `sums`, with each empty cell imputed from the finest coarser grid that has rows there.

    Args:
        sums: The accumulated moments.
        category_counts: Each feature's number of categories, or 0 if it is numeric. Only numeric axes are coarsened.
    """
    transform = sums.transform()
    empty_mask = sums.mass <= 0
    if not empty_mask.any():
        return transform
    output_count = math.prod(sums.outputs)
    moments = np.concatenate([sums.moments[:output_count], sums.moments[-1:]])
    node_counts = [
        0 if category_count else len(partition.nodes)
        for partition, category_count in zip(sums.partitions, category_counts, strict=True)
    ]
    means = np.moveaxis(_compute_filled_means(moments, node_counts), 0, -1).reshape(transform.components.shape)
    components = np.where(np.isnan(transform.components), means, transform.components)
    slopes = None if transform.slopes is None else np.nan_to_num(transform.slopes)
    return dataclasses.replace(transform, components=components, slopes=slopes)


def coarsen_axis(moments: FloatArray, axis: int, fine_count: int, coarse_count: int) -> FloatArray:
    """Restrict `moments` along `axis` from `fine_count` triangular nodes to `coarse_count`.

    The result is exact if the two partitions are nested. A trailing cell for missing values is left unchanged.
    """
    if fine_count == coarse_count:
        return moments
    fine = np.moveaxis(moments, axis, 0)
    lower_indices, upper_weights = _locate_fine_nodes(fine_count, coarse_count)
    upper_moments = fine[:fine_count] * upper_weights.reshape(-1, *[1] * (moments.ndim - 1))
    segment_starts = np.flatnonzero(np.diff(lower_indices, prepend=-1))
    coarse = np.add.reduceat(fine[:fine_count] - upper_moments, segment_starts)
    coarse[1:] += np.add.reduceat(upper_moments, segment_starts)[:-1]
    return np.moveaxis(np.concatenate([coarse, fine[fine_count:]]), 0, axis)


def _compute_filled_means(moments: FloatArray, node_counts: Sequence[int]) -> FloatArray:
    """Return Σ yA / Σ A for each cell, shape (output_count, *grid_shape), with the empty cells imputed.

    Args:
        moments: Σ yA for each output and then Σ A, shape (output_count + 1, *grid_shape).
        node_counts: The number of nodes on each axis. An axis with 0 or 1 cannot be coarsened.
    """
    mass = moments[-1]
    if (mass > 0).all():
        return np.asarray(moments[:-1] / mass)
    if max(node_counts) > 1:
        coarse_counts = [count // 2 + 1 if count > 2 else min(count, 1) for count in node_counts]
        count_pairs = list(zip(node_counts, coarse_counts, strict=True))
        coarse_moments = moments
        for axis, (fine_count, coarse_count) in enumerate(count_pairs, 1):
            coarse_moments = coarsen_axis(coarse_moments, axis, fine_count, coarse_count)
        fallback = _compute_filled_means(coarse_moments, coarse_counts)
        for axis, (fine_count, coarse_count) in enumerate(count_pairs, 1):
            if fine_count > 1:
                fallback = _interpolate_axis(fallback, axis, fine_count, coarse_count)
    else:
        # No axis can be coarsened further, so the global mean is the only estimate left.
        grid_axes = tuple(range(1, moments.ndim))
        fallback = moments[:-1].sum(axis=grid_axes, keepdims=True) / mass.sum()
    return np.where(mass > 0, moments[:-1] / np.where(mass > 0, mass, 1), fallback)


def _interpolate_axis(values: FloatArray, axis: int, fine_count: int, coarse_count: int) -> FloatArray:
    """Interpolate `values` linearly from `coarse_count` nodes to `fine_count`, keeping any cell for missing values."""
    lower_indices, upper_weights = _locate_fine_nodes(fine_count, coarse_count)
    upper_indices = np.minimum(lower_indices + 1, coarse_count - 1)
    upper_weights = upper_weights.reshape(-1, *[1] * (values.ndim - axis - 1))
    fine = values.take(lower_indices, axis) * (1 - upper_weights) + values.take(upper_indices, axis) * upper_weights
    return np.concatenate([fine, values.take(range(coarse_count, values.shape[axis]), axis)], axis)


def _locate_fine_nodes(fine_count: int, coarse_count: int) -> tuple[IntArray, FloatArray]:
    """Return, for each fine node, the index of the coarse node at or below it and the weight of the next one."""
    positions = np.linspace(0, coarse_count - 1, fine_count)
    return positions.astype(int), positions % 1
