"""Isotonic regression on a table of components, so that its inverse transform is monotonic along the selected axes."""

from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array
from fuzzytx.core.jit.compiler import subroutine

ISOTONIC_PASS_COUNT = 3
"""Pooling along one axis can violate the order along another, so two passes pool and a last one enforces the order."""


class MonotonicConstraints(NamedTuple):
    """The direction in which each column or binned feature must move the score, with buffers to enforce it.

    Attributes:
        signs: 1 for non-decreasing, -1 for non-increasing, and 0 for unconstrained.
        value_buffer: A workspace for one term's values per thread, shape (threads, cells).
        weight_buffer: A workspace for their weights, of the same shape.
    """

    signs: Array
    value_buffer: Array
    weight_buffer: Array

    @classmethod
    def from_signs(cls, signs: Array, thread_count: int, cell_count: int) -> MonotonicConstraints:
        """Return constraints with buffers for terms of up to `cell_count` cells."""
        value_buffer, weight_buffer = np.ones((2, thread_count, cell_count), np.float32)
        return cls(signs.astype(np.float32), value_buffer, weight_buffer)


@subroutine
def run_isotonic_pass(values: Array, weights: Array, axis: tuple[int, int, int], sign: float, pass_index: int) -> None:
    """Run one pass along one axis of a flat table, in place.

    Every pass but the last pools adjacent violators: they take their weighted mean, which gives the nearest monotonic
    table. The last pass takes a running maximum or minimum, which preserves the order along the other axes.

    Args:
        values: The flat table.
        weights: The weight of each cell.
        axis: The axis's size, its stride, and the number of its leading nodes that are constrained.
        sign: 1 for non-decreasing, -1 for non-increasing, or 0 to do nothing.
        pass_index: A number in [0, `ISOTONIC_PASS_COUNT`).
    """
    size, stride, constrained_count = axis
    for slab_start in range(0, len(values) if sign else 0, size * stride):
        for first_cell in range(slab_start, slab_start + stride):
            for last_cell in range(first_cell + stride, first_cell + constrained_count * stride, stride):
                if pass_index == ISOTONIC_PASS_COUNT - 1:
                    values[last_cell] = sign * max(sign * values[last_cell - stride], sign * values[last_cell])
                    continue
                pool_start = last_cell
                pool_mean = values[last_cell]
                pool_weight = weights[last_cell]
                while pool_start > first_cell and sign * (values[pool_start - stride] - pool_mean) > 0:
                    pool_start -= stride
                    pool_weight += weights[pool_start]
                    pool_mean += (values[pool_start] - pool_mean) * weights[pool_start] / pool_weight
                for cell in range(pool_start, last_cell + 1, stride):
                    values[cell] = pool_mean


@subroutine
def enforce_monotonicity(values: Array, weights: Array, axes: Array, signs: Array) -> None:
    """Make the flat table `values` monotonic, in place.

    `axes` holds its `kernels.AXIS_DTYPE` records, and `signs` one direction per input column.
    """
    for pass_index in range(ISOTONIC_PASS_COUNT):
        stride = len(values)
        for j in range(len(axes)):
            size = axes[j]["size"]
            stride //= size
            axis = (size, stride, int(axes[j]["top"]) + 1)
            run_isotonic_pass(values, weights, axis, signs[axes[j]["column"]], pass_index)
