"""Sample the candidate terms of a boosting round: random terms, mutations of selected terms, and screened sets.

There are far too many possible terms to enumerate, so the search is evolutionary: a previously selected term is
sampled again with a feature added, swapped or dropped, or with different nodes.

A candidate is `MAX_ORDER` indices into one table of axes. The table holds the uniform axes first, at index
feature · resolution_count + resolution; then `UNUSED_AXIS`; then the jump axes, in order of detection.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.boosting.smooth.terms import MAX_ORDER, UNUSED_AXIS
from fuzzytx.core.arrays import Array, IntArray
from fuzzytx.core.kernels import AXIS_DTYPE

NODE_COUNTS = np.array([2, 3, 4, 5, 7, 9, 13, 17, 33, 65])
"""The node count of each resolution. Every interval count is 2^a or 3 · 2^a, as `term_merging` requires."""
LARGE_TABLE_NODE_COUNTS = np.array([2, 3, 5, 9, 17, 33, 65, 129, 257])
"""The same for a large table, which has enough rows for finer partitions."""

_SMALL_CANDIDATE_COUNT = 3  # a round with at most this many candidates adds only one screened set, to stay cheap
_JUMP_PRIOR_COUNT = 4  # pseudo-selections behind `jump_axis_probability`; more adapt more slowly to the history
_MAX_JUMP_PROBABILITY = 0.8  # below 1, so that a feature's uniform axes are still sampled
_SCALAR_DRAW_COUNT = 7  # the uniform variates per candidate that `_draw_random_and_mutated` unpacks by name


@dataclass(frozen=True)
class TermConstraints:
    """The limits on one term.

    Attributes:
        node_counts: The allowed node counts of a numeric axis, in ascending order.
        max_cells: The maximum product of the axis sizes.
        max_order: The maximum number of features.
        feature_sets: If given, the only allowed sets of features.
        feature_orders: If given, how many features each one counts as for `max_order`.
    """

    node_counts: IntArray
    max_cells: int
    max_order: int
    feature_sets: Sequence[Sequence[int]] | None = None
    feature_orders: IntArray | None = None


class CandidateSampler:
    """Draws the candidates of one learner. It sees only that learner's selections, so no fold leaks into another."""

    def __init__(
        self, feature_scales: Sequence[FeatureScale], constraints: TermConstraints, rng: np.random.Generator
    ) -> None:
        self._constraints = constraints
        self._rng = rng
        uniform_axes = _build_uniform_axis_table(feature_scales, constraints)
        self._feature_count, self._resolution_count = uniform_axes.shape
        self._unused_index = uniform_axes.size
        self._first_new_jump_index = uniform_axes.size + 1
        self._is_priority_feature = np.zeros(self._feature_count, bool)
        self._priority_probability = 0.0
        self._cumulative_feature_weights = np.arange(1.0, self._feature_count + 1)
        self._selected_terms = np.empty((0, MAX_ORDER), int)
        self._screened_terms = np.empty((0, MAX_ORDER), int)
        self._set_axis_table(np.append(uniform_axes.ravel(), UNUSED_AXIS))

    def compute_max_cells(self) -> int:
        """Return an upper bound on the cell count of any candidate."""
        fixed_set_cells = [
            int(self._axis_sizes[np.multiply(columns, self._resolution_count)].prod())
            for columns in self._constraints.feature_sets or []
        ]
        return max(*fixed_set_cells, self._constraints.max_cells, int(self._axis_sizes.max()), 3**MAX_ORDER)

    def get_axes(self, candidates: IntArray) -> Array:
        """Return the `AXIS_DTYPE` records of `candidates`, in the same shape."""
        return np.asarray(self._axis_table.take(candidates))

    def record_selected(self, candidates: IntArray) -> None:
        """Add the candidates that rounds have selected, shape (round_count, MAX_ORDER), to the history."""
        self._selected_terms = np.concatenate([self._selected_terms, candidates])

    def mark_priority_features(self, columns: Sequence[int], probability: float = 0) -> None:
        """Add `columns` to the priority features, which get at least the fraction `probability` of the draws."""
        self._is_priority_feature[list(columns)] = True
        self._priority_probability = max(self._priority_probability, probability)
        priority_count = max(1, self._is_priority_feature.sum())
        priority_weights = self._is_priority_feature * self._priority_probability / priority_count
        uniform_weight = (1 - self._priority_probability) / self._feature_count
        self._cumulative_feature_weights = np.cumsum(priority_weights + uniform_weight)

    def add_jump_axes(self, jump_axes: Array) -> None:
        """Append axes, each of which models one jump, to the axis table."""
        self._set_axis_table(np.append(self._axis_table, jump_axes))

    def set_screened_sets(self, feature_sets: Sequence[Sequence[int]]) -> None:
        """Replace the screened terms with `feature_sets` and the jump axes added since the previous call."""
        self.mark_priority_features([column for columns in feature_sets for column in columns])
        new_jumps = np.arange(self._first_new_jump_index, len(self._axis_table))
        self._first_new_jump_index = len(self._axis_table)
        self._screened_terms = np.full((len(feature_sets) + len(new_jumps), MAX_ORDER), self._unused_index)
        for term, columns in zip(self._screened_terms, feature_sets, strict=False):
            term[: len(columns)] = np.multiply(columns, self._resolution_count)
        self._screened_terms[len(feature_sets) :, 0] = new_jumps

    def draw_candidates(self, round_count: int, candidate_count: int) -> IntArray:
        """Return `candidate_count` candidates per round, plus screened terms: shape (round_count, *, MAX_ORDER)."""
        total_count = round_count * candidate_count
        if self._constraints.feature_sets is not None:
            return self._draw_from_fixed_sets(total_count).reshape(round_count, candidate_count, -1)
        candidates = self._draw_random_and_mutated(total_count).reshape(round_count, candidate_count, -1)
        if len(self._screened_terms):
            max_per_round = candidate_count if candidate_count > _SMALL_CANDIDATE_COUNT else 1
            screened = self._draw_screened(min(len(self._screened_terms), max_per_round) * round_count)
            candidates = np.concatenate([candidates, screened.reshape(round_count, -1, MAX_ORDER)], axis=1)
        return self._enforce_constraints(candidates.reshape(-1, MAX_ORDER)).reshape(candidates.shape)

    def draw_neighbors(self, candidate: IntArray, mutation_count: int) -> IntArray:
        """Return `candidate`, then it without each of its axes, then `mutation_count` copies with one axis redrawn."""
        order = int((candidate != self._unused_index).sum())
        neighbors = np.tile(candidate, (1 + order + mutation_count, 1))
        if order > 1:
            neighbors[1 + np.arange(order), np.arange(order)] = self._unused_index
        mutated_slots = self._rng.integers(order, size=mutation_count)
        resolutions = self._rng.integers(self._resolution_count, size=mutation_count)
        new_axes = self._draw_axes(self._axis_features[candidate[mutated_slots]], resolutions)
        neighbors[1 + order + np.arange(mutation_count), mutated_slots] = new_axes
        return self._enforce_constraints(neighbors)

    def _set_axis_table(self, axes: Array) -> None:
        self._axis_table = axes
        self._axis_features = axes["column"].copy()
        self._axis_sizes = axes["size"].copy()
        # Feature j's jump axes are `_jumps_by_feature[_jump_offsets[j] : _jump_offsets[j + 1]]`.
        jumps = np.arange(self._unused_index + 1, len(axes))
        self._jumps_by_feature = jumps[np.argsort(self._axis_features[jumps], kind="stable")]
        self._jump_offsets = np.searchsorted(
            self._axis_features[self._jumps_by_feature], np.arange(self._feature_count + 1)
        )

    def _draw_axes(self, columns: IntArray, resolutions: IntArray) -> IntArray:
        """Return an axis index for each of `columns`: its uniform axis at `resolutions` or, at random, a jump axis."""
        uniform_axes = columns * self._resolution_count + resolutions
        if not len(self._jumps_by_feature):
            return np.asarray(uniform_axes)
        first_jumps = self._jump_offsets[columns]
        jump_counts = np.diff(self._jump_offsets)[columns]
        # A feature's jump axes are sampled about as often as they have been selected.
        selected_axes = self._selected_terms[self._selected_terms != self._unused_index]
        selected_features = self._axis_features[selected_axes]
        selection_counts = np.bincount(selected_features, None, self._feature_count)
        jump_selection_counts = np.bincount(selected_features, selected_axes > self._unused_index, self._feature_count)
        jump_probabilities = np.minimum(
            (jump_selection_counts + SETTINGS.jump_axis_probability * _JUMP_PRIOR_COUNT)
            / (selection_counts + _JUMP_PRIOR_COUNT),
            _MAX_JUMP_PROBABILITY,
        )
        # A scaled draw below 1 selects a jump axis, and is then uniform in [0, 1), so it also selects which one.
        draws = self._rng.random(columns.shape) / jump_probabilities[columns]
        jump_axes = self._jumps_by_feature.take(first_jumps + (draws * jump_counts).astype(int), mode="clip")
        return np.asarray(np.where((jump_counts > 0) & (draws < 1), jump_axes, uniform_axes))

    def _draw_screened(self, count: int) -> IntArray:
        """Return `count` screened terms, cycling through them in random order, each at a random resolution."""
        terms = self._screened_terms[np.resize(self._rng.permutation(len(self._screened_terms)), count)]
        is_uniform = terms < self._unused_index
        orders = is_uniform.sum(axis=1, keepdims=True).clip(1)
        # Squaring favors coarse partitions, which detect a simple effect best.
        resolutions = (self._rng.random((count, 1)) ** 2 * self._resolution_count / orders).astype(int)
        return np.where(is_uniform, self._draw_axes(self._axis_features[terms] * is_uniform, resolutions), terms)

    def _draw_random_and_mutated(self, count: int) -> IntArray:
        """Return `count` candidates, each either random or a previously selected term with one axis mutated."""
        add_threshold, swap_threshold, drop_threshold = np.cumsum(SETTINGS.mutation_probabilities)
        scalar_draws, feature_draws, resolution_draws = np.split(
            self._rng.random((_SCALAR_DRAW_COUNT + 2 * MAX_ORDER, count)),
            [_SCALAR_DRAW_COUNT, _SCALAR_DRAW_COUNT + MAX_ORDER],
        )
        source_draw, order_draw, parent_draw, mutation_draw, slot_draw, reuse_draw, reused_feature_draw = scalar_draws
        cumulative_weights = self._cumulative_feature_weights
        columns = np.searchsorted(cumulative_weights, feature_draws.T * cumulative_weights[-1])
        resolutions = (resolution_draws.T * self._resolution_count).astype(int)
        history = self._selected_terms
        rows = np.arange(count)
        # A random candidate has at most three axes, so the last slot is free to hold the mutation's new axis.
        if len(history):
            used_features = self._axis_features[history[history != self._unused_index]]
            reused_features = used_features[(reused_feature_draw * len(used_features)).astype(int)]
            columns[:, -1] = np.where(reuse_draw < SETTINGS.feature_reuse_probability, reused_features, columns[:, -1])
            mutants = history[(parent_draw**SETTINGS.recency_exponent * len(history)).astype(int)]
            parent_orders = (mutants != self._unused_index).sum(axis=1)
            is_addition = (mutation_draw < add_threshold) & (parent_orders < self._constraints.max_order)
            slots = np.where(is_addition, parent_orders, (slot_draw * parent_orders).astype(int))
            parent_features = self._axis_features[mutants[rows, slots]]
            columns[:, -1] = np.where(mutation_draw < swap_threshold, columns[:, -1], parent_features)
        axes = self._draw_axes(columns, resolutions)
        last_slots = np.searchsorted(np.cumsum(SETTINGS.random_order_probabilities), order_draw)
        random_candidates = np.where(np.arange(MAX_ORDER) <= last_slots[:, None], axes, self._unused_index)
        if not len(history):
            return random_candidates
        is_drop = (mutation_draw >= swap_threshold) & (mutation_draw < drop_threshold) & (parent_orders > 1)
        mutants[rows, slots] = np.where(is_drop, self._unused_index, axes[:, -1])
        return np.where(source_draw[:, None] < SETTINGS.random_candidate_probability, random_candidates, mutants)

    def _enforce_constraints(self, candidates: IntArray) -> IntArray:
        """Sort each candidate's axes by feature, drop repeated features, and shrink it to satisfy the constraints."""
        rows = np.arange(len(candidates))[:, None]
        candidates[:, self._constraints.max_order :] = self._unused_index
        if (feature_orders := self._constraints.feature_orders) is not None:
            orders = feature_orders.take(self._axis_features[candidates], mode="clip") * (
                candidates != self._unused_index
            )
            candidates[orders.cumsum(axis=1) > self._constraints.max_order] = self._unused_index
        candidates = candidates[rows, self._axis_features[candidates].argsort(axis=1)]
        columns = self._axis_features[candidates]
        candidates[:, 1:][columns[:, 1:] == columns[:, :-1]] = self._unused_index
        cell_counts = self._axis_sizes[candidates].prod(axis=1, dtype=float)
        oversized_indices = np.flatnonzero(cell_counts > self._constraints.max_cells)
        if len(oversized_indices):
            candidates[oversized_indices] = self._shrink_candidates(candidates[oversized_indices])
        return np.asarray(candidates[rows, self._axis_features[candidates].argsort(axis=1)])

    def _shrink_candidates(self, candidates: IntArray) -> IntArray:
        """Cap each candidate's uniform axes at the highest common resolution at which it has at most `max_cells`."""
        resolutions = np.where(candidates < self._unused_index, candidates % self._resolution_count, 0)
        # Shape (candidate_count, resolution_count, MAX_ORDER): each candidate under each cap.
        capped = candidates[:, None] - (resolutions[:, None] - np.arange(self._resolution_count)[:, None]).clip(0)
        feasible_counts = (self._axis_sizes[capped].prod(axis=2, dtype=float) <= self._constraints.max_cells).sum(
            axis=1
        )
        shrunk = capped[np.arange(len(candidates)), (feasible_counts - 1).clip(0)]
        # Categorical axes cannot be coarsened, so a candidate that is still too large keeps only its largest axis.
        is_infeasible = feasible_counts == 0
        largest_slots = self._axis_sizes[candidates[is_infeasible]].argmax(axis=1)
        is_largest = np.arange(MAX_ORDER) == largest_slots[:, None]
        shrunk[is_infeasible] = np.where(is_largest, candidates[is_infeasible], self._unused_index)
        return np.asarray(shrunk)

    def _draw_from_fixed_sets(self, count: int) -> IntArray:
        """Return `count` candidates drawn uniformly from the allowed feature sets, each of which has a single grid."""
        padded_sets = np.array(
            [[*columns, *[-1] * (MAX_ORDER - len(columns))] for columns in self._constraints.feature_sets or []]
        )
        drawn_sets = padded_sets[self._rng.integers(len(padded_sets), size=count)]
        return np.where(drawn_sets >= 0, drawn_sets * self._resolution_count, self._unused_index)


def _build_uniform_axis_table(feature_scales: Sequence[FeatureScale], constraints: TermConstraints) -> Array:
    """Return each feature's uniform axis at each resolution, shape (feature_count, resolution_count)."""
    category_counts, distinct_counts, has_missing = np.array(
        [(scale.category_count, scale.distinct_count, scale.has_missing) for scale in feature_scales]
    ).T
    resolution_count = len(constraints.node_counts)
    # About two nodes per distinct value resolve a feature fully, so higher resolutions repeat that one.
    sufficient_nodes = np.where(distinct_counts > 2, 2 * distinct_counts - 1, 2)
    max_resolutions = np.searchsorted(constraints.node_counts, sufficient_nodes).clip(max=resolution_count - 1)
    node_counts = constraints.node_counts[np.minimum(np.arange(resolution_count), max_resolutions[:, None])]
    if constraints.feature_sets is not None:
        node_counts[:] = [[max(2, len(scale.knots))] for scale in feature_scales]
    last_nodes = np.where(category_counts[:, None], np.maximum(category_counts, 2)[:, None], node_counts) - 1
    axes = np.zeros(last_nodes.shape, AXIS_DTYPE)
    axes["column"] = np.arange(len(feature_scales))[:, None]
    axes["size"] = last_nodes + 1 + has_missing[:, None]
    axes["top"] = last_nodes
    axes["scale"] = np.where(category_counts[:, None], 1, last_nodes)
    return axes
