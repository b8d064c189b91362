"""A sum of smooth terms packed into flat arrays, and the transforms on its axes.

A term is an F-transform with triangular basic functions on up to `MAX_ORDER` axes. An axis is a `kernels.AXIS_DTYPE`
record: a partition of one feature's positions, with a last node for missing values if the feature has any.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.core import kernels
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.core.isotonic import MonotonicConstraints, enforce_monotonicity
from fuzzytx.core.jit.compiler import kernel
from fuzzytx.core.jit.intrinsics import MEMBERSHIP_SUM

MAX_ORDER = 4
"""The maximum number of features in a term. A row touches 2**order cells, so each one more doubles the cost."""

UNUSED_AXIS = np.array((1 << 30, 1, 0, 0, 0), kernels.AXIS_DTYPE)
"""Pads a term of lower order. Its column sorts last, and its size of 1 leaves the cell count unchanged."""

CELL_STRIDE = 8
"""Values per cell in a float32 buffer from `kernels.allocate_cell_sums`: four sums for each side of the node."""

_UNIT_HESSIANS = np.empty((0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class SmoothTerms:
    """A sum of terms.

    Attributes:
        axes: Shape (term_count, MAX_ORDER). Each row is sorted by column and padded with `UNUSED_AXIS`.
        components: The terms' tables, each of shape (output_count, *axis_sizes), flattened and concatenated.
        output_count: The number of scores per row.
    """

    axes: Array
    components: FloatArray
    output_count: int

    @classmethod
    def from_tables(cls, axes: Array, tables: Sequence[FloatArray], output_count: int) -> SmoothTerms:
        """Pack one table of shape (output_count, *axis_sizes) for each row of `axes`."""
        components = np.concatenate([np.empty(0, np.float32), *(table.ravel() for table in tables)])
        return cls(np.ascontiguousarray(axes).reshape(-1, MAX_ORDER), components, output_count)

    @classmethod
    def concatenate(cls, term_groups: Sequence[SmoothTerms]) -> SmoothTerms:
        """Return all the terms of `term_groups`, in order."""
        axes = np.concatenate([terms.axes for terms in term_groups])
        return cls.from_tables(axes, [terms.components for terms in term_groups], term_groups[0].output_count)

    def __len__(self) -> int:
        return len(self.axes)

    @cached_property
    def orders(self) -> IntArray:
        """The number of features in each term."""
        return count_used_axes(self.axes)

    @cached_property
    def offsets(self) -> IntArray:
        """The index of each term's first component, followed by the component count: shape (term_count + 1,)."""
        return np.concatenate([[0], np.cumsum(self.axes["size"].prod(axis=1) * self.output_count)])

    def get_components(self, term: int) -> FloatArray:
        """Return a view of one term's components, shape (output_count, *axis_sizes)."""
        axis_sizes = self.axes["size"][term, : self.orders[term]]
        return self.components[self.offsets[term] : self.offsets[term + 1]].reshape(self.output_count, *axis_sizes)

    def pack_grids(self, dtype: DTypeLike = np.float32) -> kernels.PackedGrids:
        """Return the terms in the kernels' input format, with components of `dtype`."""
        records = build_grid_records(self.orders, self.offsets[:-1], 0)
        return kernels.PackedGrids(records, self.axes, self.components.astype(dtype, copy=False), self.output_count)

    def select_terms(self, mask: BoolArray) -> SmoothTerms:
        """Return the terms where `mask` is true."""
        return SmoothTerms(self.axes[mask], self.components[np.repeat(mask, np.diff(self.offsets))], self.output_count)

    def make_monotonic(self, monotonic_constraints: IntArray | None) -> SmoothTerms:
        """Return the terms after isotonic regression along each feature whose constraint is 1 or -1."""
        if monotonic_constraints is None:
            return self
        components = self.components.copy()
        max_table_size = int(np.diff(self.offsets).max(initial=0))
        constraints = MonotonicConstraints.from_signs(monotonic_constraints, 1, max_table_size)
        _make_terms_monotonic(self.axes, self.orders, self.offsets, components, constraints)
        return SmoothTerms(self.axes, components, self.output_count)


@kernel
def _make_terms_monotonic(
    axes: Array, orders: Array, offsets: Array, components: Array, constraints: MonotonicConstraints
) -> None:
    for term in range(len(axes)):
        table = components[offsets[term] : offsets[term + 1]]
        enforce_monotonicity(table, constraints.weight_buffer[0], axes[term][: orders[term]], constraints.signs)


def round_to_step(values: FloatArray, step: float) -> FloatArray:
    """Round to multiples of `step`, a power of two, in float32. Adding 0 turns -0.0 into 0.0."""
    return np.asarray(np.rint(values / np.float32(step)) * np.float32(step) + np.float32(0), np.float32)


def count_used_axes(axes: Array) -> IntArray:
    """Return the number of axes other than `UNUSED_AXIS` along the last dimension."""
    return np.asarray((axes["size"] > 1).sum(axis=-1))


def build_grid_records(orders: IntArray, component_offsets: IntArray, output_offsets: IntArray | int) -> Array:
    """Return `kernels.GRID_DTYPE` records from each grid's axis count, first component and first output row."""
    records = np.empty(len(orders), kernels.GRID_DTYPE)
    records["order"] = orders
    records["start"] = component_offsets
    records["slot"] = output_offsets
    return records


def build_uniform_axes(columns: Iterable[int], feature_scales: Sequence[FeatureScale], node_count: int) -> Array:
    """Return an axis for each of `columns`, with `node_count` uniformly spaced nodes or with one node per category."""
    axes = []
    for j in columns:
        scale = feature_scales[j]
        last_node = max(scale.category_count, 2) - 1 if scale.category_count else node_count - 1
        axes.append((j, last_node + 1 + scale.has_missing, 0, 1 if scale.category_count else last_node, last_node))
    return np.array(axes, kernels.AXIS_DTYPE)


def pad_to_term_axes(axes: Array) -> Array:
    """Return the axes of one first-order term per entry of `axes`, shape (len(axes), MAX_ORDER)."""
    term_axes = np.full((len(axes), MAX_ORDER), UNUSED_AXIS)
    term_axes[:, 0] = axes
    return term_axes


def add_inverse_transforms(positions: Array, grids: kernels.PackedGrids, out: Array) -> None:
    """Add each grid's Σ F·A at `positions`, shape (feature_count, row_count), to its rows of `out`."""
    workspace = kernels.allocate_workspace(1 << MAX_ORDER, positions.dtype)
    kernels.gather_components(kernels.RowWindow(positions, 0, positions.shape[1]), grids, None, out, workspace)


def compute_cell_sums(
    positions: Array, row_count: int, term_axes: Array, gradients: Array, hessians: Array = _UNIT_HESSIANS
) -> list[Array]:
    """Accumulate the first `row_count` rows on each term's grid.

    Args:
        positions: Shape (feature_count, rows).
        row_count: The number of leading rows to use.
        term_axes: One row of axes per term.
        gradients: The values g, shape (output_count, rows).
        hessians: The weights h, of the same shape; or of shape (0, 0) for weights of 1.

    Returns:
        One array of shape (output_count, cell_count, 4) per term. Its last dimension holds Σ gA, Σ A, Σ hA and Σ (gA)²,
        at `GRADIENT_SUM`, `MEMBERSHIP_SUM`, `HESSIAN_SUM` and `SQUARED_GRADIENT_SUM`.
    """
    output_count = len(gradients)
    offsets = [0, *np.cumsum(term_axes["size"].prod(axis=1) * output_count).tolist()]
    workspace = kernels.allocate_workspace(1 << MAX_ORDER, np.float32)
    buffer = kernels.allocate_cell_sums(offsets[-1], np.float32)
    rows = kernels.RowWindow(positions, 0, row_count)
    for term, order in enumerate(count_used_axes(term_axes).tolist()):
        term_buffer = buffer[CELL_STRIDE * offsets[term] :]
        kernels.scatter_rows(rows, term_axes[term, :order], None, (gradients, hessians), term_buffer, workspace)
    sums = kernels.reduce_cell_sums(buffer)
    return [sums[start:stop].reshape(output_count, -1, 4) for start, stop in itertools.pairwise(offsets)]


def find_unique_axes(axes: Array) -> tuple[Array, IntArray]:
    """Return the unique axes, and the index among them of each entry of `axes`."""
    # Two fields are packed into each part of one complex key, so that one numeric sort suffices.
    keys = axes["column"] * 2.0**22 + axes["size"] + 1j * (axes["origin"] + axes["scale"] * 2)
    _, first_indices, inverse = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return axes.ravel()[first_indices], inverse.reshape(axes.shape)


def compute_node_probabilities(axes: Array, feature_scales: Sequence[FeatureScale]) -> list[FloatArray]:
    """Return, for each of the 1-D `axes`, the mean membership of the training rows in each node."""
    positions = np.array([scale.reference_positions for scale in feature_scales], np.float32)
    is_used = axes["size"] > 1
    # Only the membership sums are read, so any row can serve as the gradient.
    sums = iter(compute_cell_sums(positions, positions.shape[1], axes[is_used, None], positions[:1]))
    memberships = [next(sums)[0, :, MEMBERSHIP_SUM] if used else np.ones(1, np.float32) for used in is_used]
    return [membership / membership.sum() for membership in memberships]


def pack_node_probabilities(axes: Array, feature_scales: Sequence[FeatureScale]) -> tuple[IntArray, FloatArray]:
    """Return the offset of each entry of `axes` in a flat array of node probabilities, and that array."""
    unique_axes, axis_indices = find_unique_axes(axes)
    probabilities = np.concatenate([np.empty(0, np.float32), *compute_node_probabilities(unique_axes, feature_scales)])
    return (np.cumsum(unique_axes["size"]) - unique_axes["size"])[axis_indices], probabilities
