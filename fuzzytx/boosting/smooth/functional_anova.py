"""Functional ANOVA of smooth terms: main effects and pure interactions, each centered on the training distribution.

Subtracting a term's mean along one axis gives a piece that is centered along that axis, and a piece without that axis.
Repeating this along every axis gives one piece for each subset of the term's features. The effect of a feature set is
the sum of all the terms' pieces on exactly that set.
"""

from collections.abc import Sequence

import numpy as np

from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.boosting.smooth.terms import (
    MAX_ORDER,
    SmoothTerms,
    add_inverse_transforms,
    build_grid_records,
    pack_node_probabilities,
)
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.core.jit.compiler import kernel
from fuzzytx.core.kernels import PackedGrids
from fuzzytx.predictor import ColumnIndices

# A piece is identified by a bit mask of the axes that are averaged out. Both tables have one row per mask.
_IS_AVERAGED_AXIS = (np.arange(1 << MAX_ORDER)[:, None] >> np.arange(MAX_ORDER) & 1).astype(bool)
_REMAINING_AXES_FIRST = np.argsort(_IS_AVERAGED_AXIS, axis=1, kind="stable")
_KEY_BASE = 1 << 15  # a key has one digit per feature, and `MAX_ORDER` digits must fit in an int64


@kernel
def _decompose_terms(
    axis_sizes: Array,
    nodes: tuple[Array, Array],
    piece_offsets: Array,
    term_offsets: Array,
    components: Array,
    pieces: Array,
) -> None:
    """Along each axis in turn, move the mean of every existing piece into a new piece without that axis.

    Args:
        axis_sizes: Shape (term_count, MAX_ORDER).
        nodes: The result of `pack_node_probabilities`.
        piece_offsets: Where each piece starts in `pieces`, shape (term_count, 2**MAX_ORDER).
        term_offsets: Where each term starts in `components`.
        components: The terms' components.
        pieces: The output.
    """
    node_offsets, node_probabilities = nodes
    for term in range(len(axis_sizes)):
        stride = axis_sizes[term, 0] * axis_sizes[term, 1] * axis_sizes[term, 2] * axis_sizes[term, 3]
        for cell in range(term_offsets[term + 1] - term_offsets[term]):
            pieces[np.uintp(piece_offsets[term, 0] + cell)] = components[np.uintp(term_offsets[term] + cell)]
        axis = 0
        while stride > 1:
            size = axis_sizes[term, axis]
            stride //= size
            for mask in range(1 << axis):
                offset = piece_offsets[term, mask]
                mean_offset = piece_offsets[term, mask + (1 << axis)]
                while offset < piece_offsets[term, mask + 1]:
                    for i in range(stride):
                        mean = np.float32(0)
                        node = 0
                        while node < size:
                            probability = node_probabilities[np.uintp(node_offsets[term, axis] + node)]
                            mean += probability * pieces[np.uintp(offset + node * stride + i)]
                            node += 1
                        pieces[np.uintp(mean_offset + i)] = mean
                        while node:
                            node -= 1
                            pieces[np.uintp(offset + node * stride + i)] -= mean
                    offset += size * stride
                    mean_offset += stride
            axis += 1


class AnovaDecomposition:
    """The centered pieces of a sum of smooth terms.

    Attributes:
        piece_keys: The `encode_feature_set` key of each piece's features.
    """

    def __init__(self, terms: SmoothTerms, feature_scales: Sequence[FeatureScale]) -> None:
        self._output_count = terms.output_count
        self._term_axes = terms.axes
        axis_sizes = np.ascontiguousarray(terms.axes["size"])
        has_piece = np.arange(1 << MAX_ORDER) < (1 << terms.orders)[:, None]
        piece_sizes = np.where(_IS_AVERAGED_AXIS, 1, axis_sizes[:, None]).prod(axis=2) * has_piece * terms.output_count
        piece_offsets = (np.cumsum(piece_sizes) - piece_sizes.ravel()).reshape(piece_sizes.shape)
        self._components = np.empty(piece_sizes.sum(), np.float32)
        nodes = pack_node_probabilities(terms.axes, feature_scales)
        _decompose_terms(axis_sizes, nodes, piece_offsets, terms.offsets, terms.components, self._components)

        self._piece_terms, self._piece_masks = np.nonzero(has_piece)
        self._piece_offsets = piece_offsets[self._piece_terms, self._piece_masks]
        self._piece_sizes = piece_sizes[self._piece_terms, self._piece_masks]
        self._piece_orders = terms.orders[self._piece_terms] - _IS_AVERAGED_AXIS.sum(axis=1)[self._piece_masks]
        columns = terms.axes["column"][self._piece_terms[:, None], _REMAINING_AXES_FIRST[self._piece_masks]]
        digits = (columns + 1) * (np.arange(MAX_ORDER) < self._piece_orders[:, None])
        self.piece_keys = digits @ _KEY_BASE ** np.arange(MAX_ORDER)

    def compute_piece_rms(self) -> FloatArray:
        """Return the root mean square of each piece's components."""
        if not len(self._piece_offsets):
            return np.empty(0)
        sums_of_squares = np.add.reduceat(np.square(self._components), self._piece_offsets)
        return np.asarray(np.sqrt(sums_of_squares / self._piece_sizes))

    def evaluate_effects(self, positions: Array, set_keys: IntArray) -> FloatArray:
        """Return the effect of each feature set in `set_keys` at `positions`, shape (sets, output_count, row_count)."""
        row_count = positions.shape[1]
        effects = np.zeros((len(set_keys) * self._output_count, row_count), positions.dtype)
        key_order = np.argsort(set_keys)
        pieces = np.flatnonzero(np.isin(self.piece_keys, set_keys))
        output_offsets = key_order[np.searchsorted(set_keys[key_order], self.piece_keys[pieces])] * self._output_count
        axis_indices = self._piece_terms[pieces, None] * MAX_ORDER + _REMAINING_AXES_FIRST[self._piece_masks[pieces]]
        records = build_grid_records(self._piece_orders[pieces], self._piece_offsets[pieces], output_offsets)
        components = self._components.astype(positions.dtype, copy=False)
        grids = PackedGrids(records, self._term_axes.take(axis_indices), components, self._output_count)
        add_inverse_transforms(positions, grids, effects)
        return effects.reshape(len(set_keys), self._output_count, row_count)


def encode_feature_set(columns: Sequence[int]) -> int:
    """Return an integer key for a set of at most `MAX_ORDER` feature indices."""
    return sum((column + 1) * _KEY_BASE**j for j, column in enumerate(sorted(columns)))


def decode_feature_set(key: int) -> ColumnIndices:
    """Return the sorted feature indices of a key from `encode_feature_set`."""
    return tuple(key // _KEY_BASE**j % _KEY_BASE - 1 for j in range(MAX_ORDER) if key >= _KEY_BASE**j)
