"""Train one fold's oblivious trees. The random draws are made in Python, and the rounds run in the `kernels`."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.constants import SETTINGS as SMOOTH_SETTINGS
from fuzzytx.boosting.oblivious_trees import kernels
from fuzzytx.boosting.oblivious_trees.tree_ensemble import ObliviousTreeEnsemble
from fuzzytx.boosting.tree_constants import SETTINGS
from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.core.isotonic import MonotonicConstraints
from fuzzytx.core.leaf_kernels import NO_SPLIT, PackedTrees
from fuzzytx.data.target import Target
from fuzzytx.losses import GradientBuffers, Loss
from fuzzytx.predictor import ColumnIndices

_SPLIT_COUNT_DECAY = 0.8  # per batch; a lower value follows the current gradient faster, with noisier sampling weights
_LOSS_WORKSPACE_SHAPE = (4, 264)  # the loss is evaluated in chunks of rows that stay in the CPU cache


class BinnedFeatures(NamedTuple):
    """One fold's binned table.

    Attributes:
        bins: Shape (binned_feature_count, row_count).
        columns: The one or two table columns from which each binned feature is derived.
        global_indices: Each binned feature's index among those of all folds.
    """

    bins: Array
    columns: Sequence[ColumnIndices]
    global_indices: IntArray


class TreeConstraints(NamedTuple):
    """The maximum splits and table columns in one tree, and each column's monotonic constraint (1, -1 or 0)."""

    max_depth: int
    max_order: int
    monotonic_constraints: IntArray | None = None


class TreeLearner:
    """One fold's trees in training.

    Args:
        binned_features: The fold's rows: `train_row_count` training rows in random order, then the held-out rows.
        target: The target of the same rows.
        train_row_count: The number of training rows.
        initial_scores: The scores to boost from, shape (output_count, row_count).
        constraints: The limits on one tree.
        rng: The source of the rounds' random draws.

    Attributes:
        gradients: The current scores, gradients and Hessians.
        state: The kernels' state.
    """

    def __init__(
        self,
        binned_features: BinnedFeatures,
        target: Target,
        train_row_count: int,
        initial_scores: FloatArray,
        constraints: TreeConstraints,
        rng: np.random.Generator,
    ) -> None:
        self.binned_features = binned_features
        self.train_row_count = train_row_count
        self._loss = target.loss
        self._rng = rng
        self._depth = constraints.max_depth
        self.gradients = GradientBuffers.from_target(target.values, target.weights, target.loss)
        self.gradients.scores[:] = initial_scores
        self._batches: list[kernels.TreeBatch] = []
        self._split_counts = np.zeros(len(binned_features.bins))
        self._wait_for_task: Callable[[], None] | None = None

        source_columns = np.array([(columns[0], columns[-1]) for columns in binned_features.columns])
        leaf_count = 1 << self._depth
        monotonic_constraints = None
        if constraints.monotonic_constraints is not None:
            signs = constraints.monotonic_constraints[source_columns[:, 0]]
            monotonic_constraints = MonotonicConstraints.from_signs(signs, 1, leaf_count)
        self.state = kernels.TreeTrainingState(
            train_row_count=train_row_count,
            bins=binned_features.bins,
            bin_counts=binned_features.bins.max(axis=1).astype(np.int64) + 1,
            source_columns=source_columns,
            max_order=constraints.max_order,
            buffers=self.gradients,
            leaf_indices=np.zeros(len(target.values), np.uint8),
            leaf_sums=_allocate_leaf_sums(leaf_count),
            search=_allocate_search_workspace(source_columns, train_row_count, leaf_count),
            learning_rate=SETTINGS.learning_rate,
            l2_regularization=SETTINGS.get_leaf_l2(target.loss.output_count),
            max_score_change=SMOOTH_SETTINGS.get_max_score_change(target.class_count),
            gain_l2=SETTINGS.l2_regularization,
            constraints=monotonic_constraints,
        )

    @property
    def validation_scores(self) -> FloatArray:
        """A view of the current scores of the held-out rows."""
        return self.gradients.scores[:, self.train_row_count :]

    def initialize_sampling_weights(self, column_usage: FloatArray) -> None:
        """Seed the split counts with one tree's worth of splits, in proportion to each table column's usage."""
        feature_usage = column_usage[self.state.source_columns].min(axis=1)
        self._split_counts = feature_usage * self._depth / (column_usage.sum() + 1e-9)

    def launch_rounds(self, round_count: int) -> None:
        """Start `round_count` more rounds in the background; then call `wait_for_rounds`."""
        batch = self._draw_batch(round_count)
        self._batches.append(batch)
        loss_workspace = np.zeros(_LOSS_WORKSPACE_SHAPE, np.float32)
        task = functools.partial(kernels.grow_trees, self._loss, self.state, batch, loss_workspace)
        self._wait_for_task = parallel.submit_task(task)

    def wait_for_rounds(self) -> None:
        """Wait for the launched rounds, and update the split counts that weight the feature sampling."""
        if self._wait_for_task is None:
            return
        self._wait_for_task()
        self._wait_for_task = None
        batch = self._batches[-1]
        new_counts = np.bincount(batch.split_features[batch.thresholds != NO_SPLIT], None, len(self._split_counts))
        self._split_counts = _SPLIT_COUNT_DECAY * self._split_counts + new_counts

    def get_trees(self, round_count: int) -> kernels.TreeBatch:
        """Return the first `round_count` rounds as one batch."""
        return kernels.TreeBatch._make(
            np.concatenate(field_arrays)[:round_count] for field_arrays in zip(*self._batches, strict=True)
        )

    def _draw_batch(self, round_count: int) -> kernels.TreeBatch:
        """Make the random draws of `round_count` rounds, and allocate their trees."""
        rng = self._rng
        depth = self._depth
        output_count = self._loss.output_count
        sample_size = len(self.state.search.packed_gradients)
        sampled_feature_count = len(self.state.search.histograms) - 1
        # The search contrasts two random halves of the classes, since a histogram per class would multiply its cost.
        alternating_signs = np.resize(np.array([1, -1], np.float32), output_count)
        output_signs = rng.permuted(np.tile(alternating_signs, (round_count, 1)), axis=1)
        sample_starts = rng.integers(self.train_row_count - sample_size + 1, size=round_count)
        # The smallest values of Exp(1) / weight are a weighted sample without replacement.
        weights = self._split_counts / (self._split_counts.mean() + 1e-9) + SETTINGS.exploration
        feature_ranking = np.argsort(rng.exponential(size=(round_count, len(weights))) / weights, axis=1)
        gain_noise = rng.standard_normal((round_count, depth, sampled_feature_count), np.float32)
        return kernels.TreeBatch(
            sample_starts=sample_starts,
            output_signs=output_signs,
            sampled_features=feature_ranking[:, :sampled_feature_count].copy(),
            gain_multipliers=np.exp(SETTINGS.gain_noise_std * gain_noise),
            split_features=np.zeros((round_count, depth), np.int64),
            thresholds=np.full((round_count, depth), NO_SPLIT, np.uint8),
            gains=np.zeros((round_count, depth)),
            leaf_values=np.zeros((round_count, output_count, 1 << depth), np.float32),
        )


def compute_leaf_updates(
    ensemble: ObliviousTreeEnsemble, bins: Array, loss: Loss, buffers: GradientBuffers, learning_rate: float
) -> FloatArray:
    """Run one boosting round on each tree in turn, and return the increments to `ensemble.leaf_values`.

    `buffers.scores` must hold the current scores of the rows in `bins`, and is updated in place.
    """
    row_count = bins.shape[1]
    leaf_deltas = np.zeros_like(ensemble.leaf_values)
    state = kernels.LeafRefitState(
        train_row_count=row_count,
        bins=bins,
        buffers=buffers,
        leaf_indices=np.zeros(row_count, np.uint8),
        leaf_sums=_allocate_leaf_sums(leaf_deltas.shape[2]),
        learning_rate=learning_rate,
        l2_regularization=SETTINGS.get_leaf_l2(loss.output_count),
        max_score_change=SMOOTH_SETTINGS.get_max_score_change(loss.class_count),
    )
    trees = PackedTrees(ensemble.split_features, ensemble.thresholds, leaf_deltas, np.zeros(len(ensemble), int))
    kernels.refit_leaves(loss, state, trees, np.zeros(_LOSS_WORKSPACE_SHAPE, np.float32))
    return leaf_deltas


def _allocate_leaf_sums(leaf_count: int) -> Array:
    return np.zeros(leaf_count * kernels.ACCUMULATOR_COUNT * 2, np.float32)


def _allocate_search_workspace(
    source_columns: IntArray, train_row_count: int, leaf_count: int
) -> kernels.SplitSearchWorkspace:
    """Allocate the split search's buffers, whose shapes also fix the sample size and the sampled feature count."""
    feature_count = len(source_columns)
    sample_size = min(train_row_count, SETTINGS.split_sample_size)
    requested_count = np.clip(
        SETTINGS.feature_fraction * feature_count, SETTINGS.min_sampled_features, SETTINGS.max_sampled_features
    )
    sampled_feature_count = min(feature_count, int(requested_count))
    return kernels.SplitSearchWorkspace(
        packed_gradients=np.zeros(sample_size, np.int64),
        leaf_offsets=np.zeros(sample_size, np.uint32),
        row_indices=np.zeros(sample_size + 1, np.uint32),
        projected_gradients=np.zeros((2, sample_size), np.float32),
        histograms=np.zeros((sampled_feature_count + 1, leaf_count // 2 * kernels.COARSE_BIN_COUNT), np.int64),
        threshold_gains=np.zeros(kernels.COARSE_BIN_COUNT, np.float32),
        is_column_used=np.zeros(source_columns.max() + 1, np.int64),
    )
