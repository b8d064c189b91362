"""The SIMD intrinsics, against a scalar reference implementation."""

import itertools

import numpy as np
import pytest

from fuzzytx.core import kernels
from fuzzytx.core.jit.intrinsics import GRADIENT_SUM, HESSIAN_SUM, MEMBERSHIP_SUM, SQUARED_GRADIENT_SUM

ROW_COUNT = 301  # Not a multiple of the block size or of the lane count.
OUTPUT_COUNT = 2

pytestmark = [
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
    pytest.mark.parametrize("axis_sizes", [(5,), (3, 4), (2, 3, 4), (3, 2, 2, 3)], ids=str),
]


def make_inputs(axis_sizes, dtype):
    rng = np.random.default_rng(0)
    x = rng.uniform(-0.1, 1.1, (len(axis_sizes), ROW_COUNT)).astype(dtype)
    axes = np.array([(j, size, 0, size - 1, size - 1) for j, size in enumerate(axis_sizes)], kernels.AXIS_DTYPE)
    return rng, x, axes, kernels.allocate_workspace(16, dtype)


def iter_active_cells(point, axis_sizes):
    """Yield the index and the membership of each cell that is active at `point`."""
    positions = point.clip(0, 1) * (np.array(axis_sizes) - 1)
    lower = np.minimum(positions.astype(int), np.array(axis_sizes) - 2)
    for offsets in itertools.product((0, 1), repeat=len(axis_sizes)):
        yield np.ravel_multi_index(lower + offsets, axis_sizes), np.prod(1 - np.abs(positions - lower - offsets))


def test_gather_matches_reference_implementation(axis_sizes, dtype):
    rng, x, axes, workspace = make_inputs(axis_sizes, dtype)
    components = rng.normal(size=(OUTPUT_COUNT, np.prod(axis_sizes))).astype(dtype)
    actual = np.zeros((OUTPUT_COUNT, ROW_COUNT), dtype)
    grids = kernels.PackedGrids(
        np.array([(len(axis_sizes), 0, 0)], kernels.GRID_DTYPE), axes[None], components.ravel(), OUTPUT_COUNT
    )
    kernels.gather_components(kernels.RowWindow(x, 0, ROW_COUNT), grids, None, actual, workspace)
    expected = [
        sum(components[:, cell] * membership for cell, membership in iter_active_cells(point, axis_sizes))
        for point in x.T
    ]
    np.testing.assert_allclose(actual.T, expected, atol=1e-5)


def test_scatter_matches_reference_implementation(axis_sizes, dtype):
    rng, x, axes, workspace = make_inputs(axis_sizes, dtype)
    gradients, hessians = rng.normal(size=(2, OUTPUT_COUNT, ROW_COUNT)).astype(dtype)
    expected = np.zeros((OUTPUT_COUNT, np.prod(axis_sizes), 4))
    for row, point in enumerate(x.T):
        for cell, membership in iter_active_cells(point, axis_sizes):
            sums = {
                GRADIENT_SUM: gradients[:, row] * membership,
                MEMBERSHIP_SUM: membership,
                HESSIAN_SUM: hessians[:, row] * membership,
                SQUARED_GRADIENT_SUM: (gradients[:, row] * membership) ** 2,
            }
            for statistic_index, addend in sums.items():
                expected[:, cell, statistic_index] += addend
    sums = kernels.allocate_cell_sums(OUTPUT_COUNT * np.prod(axis_sizes), dtype)
    kernels.scatter_rows(kernels.RowWindow(x, 0, ROW_COUNT), axes, None, (gradients, hessians), sums, workspace)
    totals = kernels.reduce_cell_sums(sums)
    np.testing.assert_allclose(totals, expected.reshape(-1, 4)[:, : totals.shape[1]], atol=1e-4)
