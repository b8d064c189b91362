"""Exact Shapley values of a term's axes, computed on its table of components.

An absent axis is marginalized over its own distribution. Along one axis, a table can be rewritten as its mean (stored
at node 0) and the differences of the other nodes from node 0. After this change of basis along every axis, each
coefficient belongs to the pure interaction of exactly those axes along which it is a difference, and the Shapley value
divides it equally among them. Inverting the change of basis on one axis's coefficients gives a table of the original
shape, whose inverse F-transform is that axis's Shapley value at any row.
"""

from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, IntArray
from fuzzytx.core.jit.compiler import kernel

_FORWARD = -1
"""The `target_axis` that selects the forward direction of `_transform_basis`."""


class PackedTermShapes(NamedTuple):
    """The layout of several terms' tables, concatenated in one flat array. Each table has shape (outputs, *sizes).

    Attributes:
        sizes: The node count of each axis, shape (terms, axes). An axis of size 1 is unused.
        node_offsets: The index in `node_probabilities` of each axis's first node, shape (terms, axes).
        node_probabilities: The fraction of the training rows at each node, as float64.
        table_offsets: The start index of each table and then the total length, shape (terms + 1,).
    """

    sizes: IntArray
    node_offsets: IntArray
    node_probabilities: Array
    table_offsets: IntArray


class ShapleyDecomposition:
    """The tables of several terms, decomposed into their mean and one set of tables per axis.

    Attributes:
        mean: The expected value of the sum of all the terms, shape (outputs,).
    """

    def __init__(self, shapes: PackedTermShapes, components: Array, output_count: int) -> None:
        self._shapes = PackedTermShapes(*map(np.ascontiguousarray, shapes))
        self._coefficients = components.ravel().copy()
        self._interaction_orders = np.zeros(components.size, np.uint8)
        _transform_basis(self._shapes, _FORWARD, self._coefficients, self._interaction_orders)
        mean_indices = shapes.table_offsets[:-1, None] + shapes.sizes.prod(axis=1)[:, None] * np.arange(output_count)
        self.mean = self._coefficients[mean_indices].sum(axis=0, dtype=float)
        self._coefficients /= np.maximum(self._interaction_orders, 1)

    def compute_axis_tables(self, axis: int) -> Array:
        """Return the flat tables of the Shapley value of `axis` in each term; undefined for terms without that axis."""
        tables = self._coefficients.copy()
        _transform_basis(self._shapes, axis, tables, self._interaction_orders)
        return tables


@kernel
def _transform_basis(shapes: PackedTermShapes, target_axis: int, values: Array, interaction_orders: Array) -> None:
    """Convert `values` in place between node values and the basis of means and differences.

    If `target_axis` is `_FORWARD`, convert to means and differences, and count in `interaction_orders` the axes along
    which each coefficient is a difference. Otherwise convert back, dropping the mean along `target_axis`.
    """
    sizes, node_offsets, node_probabilities, table_offsets = shapes
    for term in range(len(sizes)):
        if target_axis != _FORWARD and sizes[term, target_axis] == 1:
            continue
        stride = 1
        for axis in range(sizes.shape[1] - 1, -1, -1):
            size = sizes[term, axis]
            slab_start = table_offsets[term]
            while size > 1 and slab_start < table_offsets[term + 1]:
                for first_cell in range(np.uintp(slab_start), np.uintp(slab_start + stride)):
                    first_value = values[first_cell]
                    mean_difference = 0.0
                    for node in range(1, size):
                        cell = first_cell + np.uintp(node * stride)
                        if target_axis == _FORWARD:
                            values[cell] -= first_value
                            interaction_orders[cell] += 1
                        mean_difference += node_probabilities[np.uintp(node_offsets[term, axis] + node)] * values[cell]
                    values[first_cell] = (
                        first_value + mean_difference
                        if target_axis == _FORWARD
                        else first_value * (axis != target_axis) - mean_difference
                    )
                    for node in range(1, 1 if target_axis == _FORWARD else size):
                        values[first_cell + np.uintp(node * stride)] += values[first_cell]
                slab_start += size * stride
            stride *= size
