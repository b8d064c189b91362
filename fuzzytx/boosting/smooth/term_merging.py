"""Merge terms on the same features whose partitions nest in a grid that is not much larger.

A triangular transform is linear between its nodes, so any partition that contains those nodes reproduces it exactly.
Merging therefore changes no prediction; it makes prediction faster and the model's listing shorter.

A uniform axis has 2^a or 3 · 2^a intervals. Its refinement code has bit 0 set for the factor 3, and the next a bits set
for the factors 2, so the code of the common refinement of two axes is the bitwise OR of their codes.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from fuzzytx.boosting.smooth.terms import MAX_ORDER, SmoothTerms, add_inverse_transforms
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.core.kernels import PackedGrids

_CODE_BITS_PER_AXIS = 10  # enough for the finest partition

# Higher limits leave fewer terms to evaluate, and more components to store.
_SMALL_TABLE_SIZE = 2500  # a merged term with at most this many components is always accepted
_MAX_GROWTH = 1.5  # otherwise, its maximum size relative to the group's first term plus the new term


@dataclass
class _MergeGroup:
    """Terms to merge, with the refinement code of their common grid and the cell count of the first, largest one."""

    code: int
    first_cell_count: int
    term_indices: list[int]


def merge_identical_terms(terms: SmoothTerms) -> SmoothTerms:
    """Sum the terms that have identical axes."""
    keys = np.ascontiguousarray(terms.axes).view(f"V{terms.axes.itemsize * MAX_ORDER}").ravel()
    _, first_indices, group_indices = np.unique(keys, return_index=True, return_inverse=True)
    groups = (np.flatnonzero(group_indices == group).tolist() for group in range(len(first_indices)))
    tables = [np.sum([terms.get_components(term) for term in group], axis=0) for group in groups]
    return SmoothTerms.from_tables(terms.axes[first_indices], tables, terms.output_count)


def merge_nested_terms(terms: SmoothTerms) -> SmoothTerms:
    """Return fewer terms with the same sum, by moving groups of terms to their common refinement."""
    axes = terms.axes
    is_uniform = (axes["scale"] == axes["top"]) & (axes["size"] > 1)
    interval_counts = np.where(is_uniform, axes["top"], 1).astype(int)
    groups = _group_terms(terms, is_uniform, interval_counts)
    first_terms = [group[0] for group in groups]
    merged_axes = axes[first_terms]
    if groups:
        group_offsets = np.cumsum([0] + [len(group) for group in groups[:-1]])
        merged_interval_counts = np.lcm.reduceat(interval_counts[np.concatenate(groups)], group_offsets)
        added_intervals = merged_interval_counts - interval_counts[first_terms]
        for field in ("size", "scale", "top"):
            merged_axes[field] += added_intervals
    grids = terms.pack_grids()
    tables = [
        _sum_at_nodes(group_axes, group, terms, grids) for group_axes, group in zip(merged_axes, groups, strict=True)
    ]
    return SmoothTerms.from_tables(merged_axes, tables, terms.output_count)


def _group_terms(terms: SmoothTerms, is_uniform: BoolArray, interval_counts: IntArray) -> list[list[int]]:
    """Return groups of term indices, assigning each term, largest first, to the first group that can take it."""
    axes = terms.axes
    powers_of_two = interval_counts & -interval_counts
    axis_codes = ((powers_of_two - 1) << 1) | (interval_counts > powers_of_two)
    codes = (axis_codes << (_CODE_BITS_PER_AXIS * np.arange(MAX_ORDER))).sum(axis=1)
    # Terms can merge only if they agree in their features, their non-uniform axes and their extra nodes.
    signatures = np.column_stack(
        [axes["column"], axes["origin"] + np.where(is_uniform, 0, axes["scale"]), axes["size"] - interval_counts]
    )
    small_cell_count = _SMALL_TABLE_SIZE / terms.output_count
    groups_by_signature: dict[bytes, list[_MergeGroup]] = {}
    for term in np.argsort(-axes["size"].prod(axis=1), kind="stable").tolist():
        code = int(codes[term])
        extra_nodes = tuple(signatures[term, -MAX_ORDER:].tolist())
        term_cell_count = _count_cells(code, extra_nodes)
        compatible_groups = groups_by_signature.setdefault(signatures[term].tobytes(), [])
        for group in compatible_groups:
            cell_count = _count_cells(group.code | code, extra_nodes)
            if cell_count <= small_cell_count or cell_count <= _MAX_GROWTH * (group.first_cell_count + term_cell_count):
                group.code |= code
                group.term_indices.append(term)
                break
        else:
            compatible_groups.append(_MergeGroup(code, int(term_cell_count), [term]))
    return sorted((group.term_indices for groups in groups_by_signature.values() for group in groups), key=min)


@functools.lru_cache(maxsize=1 << 16)
def _count_cells(code: int, extra_nodes: tuple[float, ...]) -> float:
    """Return a grid's cell count from its refinement `code` and each axis's size minus its interval count."""
    axis_codes = [(code >> (_CODE_BITS_PER_AXIS * j)) & ((1 << _CODE_BITS_PER_AXIS) - 1) for j in range(MAX_ORDER)]
    return math.prod(
        ((axis_code >> 1) + 1) * (3 if axis_code & 1 else 1) + extra
        for axis_code, extra in zip(axis_codes, extra_nodes, strict=True)
    )


def _sum_at_nodes(merged_axes: Array, term_indices: list[int], terms: SmoothTerms, grids: PackedGrids) -> FloatArray:
    """Return the sum of the terms at `term_indices`, evaluated at the nodes of their refinement `merged_axes`."""
    if len(term_indices) == 1:
        return terms.get_components(term_indices[0])
    used_axes = merged_axes[merged_axes["size"] > 1].tolist()
    order = len(used_axes)
    positions = np.empty((order, *(size for _, size, *_ in used_axes)), np.float32)
    for j, (_, size, origin, scale, top) in enumerate(used_axes):
        positions[j] = _compute_node_positions(size, origin, scale, top).reshape(-1, *[1] * (order - j - 1))
    # Row j of `positions` belongs to axis j, so the columns are renumbered.
    axes = terms.axes[term_indices]
    axes["column"] = range(MAX_ORDER)
    table = np.zeros((terms.output_count, positions[0].size), np.float32)
    group_grids = grids._replace(records=grids.records[term_indices], axes=axes)
    add_inverse_transforms(positions.reshape(order, -1), group_grids, table)
    return table


@functools.lru_cache(maxsize=256)
def _compute_node_positions(size: int, origin: float, scale: float, top: float) -> FloatArray:
    """Return the position of each node of an axis, with NaN for the missing-value node."""
    return np.where(np.arange(size) <= top, origin + np.arange(size) / scale, np.nan)
