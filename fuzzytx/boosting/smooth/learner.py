"""Train one fold's smooth terms.

The learner samples the candidates of many rounds at once in Python, and passes the batch to the compiled `kernels`.
Between batches it reports the selected terms to the sampler, and periodically screens the gradient for new candidates.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.smooth import interaction_detection, kernels
from fuzzytx.boosting.smooth.candidate_sampling import CandidateSampler
from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.boosting.smooth.hyperparameters import ResolvedHyperparameters
from fuzzytx.boosting.smooth.kernels import CandidateBatch, KernelSettings, RowBlock, SmoothTrainingState
from fuzzytx.boosting.smooth.terms import MAX_ORDER, UNUSED_AXIS, SmoothTerms, count_used_axes
from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.core.isotonic import MonotonicConstraints
from fuzzytx.core.kernels import AXIS_DTYPE, GRID_DTYPE, allocate_cell_sums, allocate_workspace
from fuzzytx.data.target import Target
from fuzzytx.losses import GradientBuffers, Loss

_TARGET_BLOCK_ROWS = 60_000  # a smaller block finishes in less time than it takes to wake a thread
_MAX_BLOCKS = 16  # more blocks can use more cores, and each adds a buffer of cell sums to reduce
_MAX_JUMP_FEATURES = 32  # only the strongest features are searched for jumps, which bounds the time on a wide table

# As the strongest feature's z-score goes through this range, the priority of significant features rises from 0 to 1.
# A lower range concentrates the sampling on weaker evidence, and can miss pure interactions.
_PRIORITY_Z_LOW, _PRIORITY_Z_HIGH = 30, 130

# The screening schedule. A screen costs several passes over the rows, and its results go stale as the gradient changes.
_MIN_SCREENING_STEPS = 5  # full steps (rounds × learning rate) before the second screen
_SCREENING_GROWTH = 6  # the next screen comes at this multiple of the completed rounds
_ROW_PARALLEL_SCREENING_GROWTH = 3  # the same where rounds are expensive

_RESERVE_DIVISOR = 4  # spare component storage as a fraction of the worst case; with less, batches are truncated sooner


class _PendingBatch(NamedTuple):
    """Rounds that are running in the background: their candidates, their batch, and a function that waits for them."""

    candidates: IntArray
    batch: CandidateBatch
    wait: Callable[[], None]


class _StateCapacity(NamedTuple):
    """The sizes for which a training state is allocated."""

    max_rounds: int
    max_components: int
    max_cells: int  # in one term


class SmoothLearner:
    """One fold's smooth model in training.

    Attributes:
        positions: The scaled features, shape (feature_count, row_count): `train_row_count` training rows in random
            order, then the held-out rows.
        train_row_count: The number of training rows.
        loss: The loss to minimize.
        baseline_scores: The scores of the best constant model, shape (output_count,).
        intercept: `baseline_scores` plus the constant of the ridge initialization.
        state: The kernels' state.
        buffers: The current scores, gradients and Hessians.
        completed_rounds: The number of finished boosting rounds.
        jump_axes: An axis of two close nodes for each detected jump.
        feature_z_scores: Each feature's main-effect z-score at the baseline.
        significant_features: The indices of the features whose z-score is significant.
    """

    def __init__(
        self,
        positions: Array,
        target: Target,
        train_row_count: int,
        feature_scales: Sequence[FeatureScale],
        hyperparameters: ResolvedHyperparameters,
        rng: np.random.Generator,
    ) -> None:
        self.positions = positions
        self.train_row_count = train_row_count
        self.loss = target.loss
        self._feature_scales = feature_scales
        self._hyperparameters = hyperparameters
        self._rng = rng
        self._sampler = CandidateSampler(feature_scales, hyperparameters.term_constraints, rng)
        self._pending: _PendingBatch | None = None
        best_constant = target.take_rows(slice(train_row_count)).compute_best_constant()
        self.baseline_scores = self.loss.compute_initial_scores(best_constant)
        self.jump_axes = np.empty(0, AXIS_DTYPE)
        self._blocks = _split_into_blocks(train_row_count, positions.shape[1], hyperparameters.use_row_parallelism)
        self.buffers = GradientBuffers.from_target(target.values, target.weights, target.loss)
        capacity = _StateCapacity(
            hyperparameters.max_rounds, hyperparameters.max_components, self._sampler.compute_max_cells()
        )
        self.state = _allocate_state(
            self.loss,
            positions,
            self.buffers,
            train_row_count,
            capacity,
            block_count=len(self._blocks),
            monotonic_constraints=hyperparameters.monotonic_constraints,
        )
        self.reset_to_baseline()
        self.update_gradients()
        self.feature_z_scores = interaction_detection.compute_feature_z_scores(self.state, feature_scales)
        z_threshold = interaction_detection.compute_significance_threshold(len(feature_scales))
        self.significant_features = np.flatnonzero(self.feature_z_scores > z_threshold)
        # With enough rows to show some effects clearly, a feature that shows none is seldom worth a term.
        priority = (self.feature_z_scores.max() - _PRIORITY_Z_LOW) / (_PRIORITY_Z_HIGH - _PRIORITY_Z_LOW)
        self._sampler.mark_priority_features(
            self.significant_features.tolist(), float(np.clip(priority, 0, SETTINGS.max_priority_probability))
        )

    @property
    def validation_scores(self) -> FloatArray:
        """A view of the current scores of the held-out rows."""
        return self.buffers.scores[:, self.train_row_count :]

    @property
    def is_full(self) -> bool:
        """Whether the stored components have reached `max_components`."""
        return bool(self.state.grid_records["start"][self.completed_rounds] >= self._hyperparameters.max_components)

    def reset_to_baseline(self) -> None:
        """Discard all terms. The sampler's history and the detected jumps are retained."""
        self.completed_rounds = 0
        self._next_screening_round = 0
        self.buffers.scores[:] = self.baseline_scores[:, None]
        self._initial_terms = SmoothTerms.from_tables(self.jump_axes[:0], [], len(self.baseline_scores))
        self.intercept = self.baseline_scores

    def set_initial_terms(self, terms: SmoothTerms, intercept_offset: FloatArray) -> None:
        """Record `terms` and a per-output `intercept_offset` that the caller has already added to the scores."""
        self._initial_terms = terms
        self.intercept = self.intercept + intercept_offset

    def update_gradients(self) -> None:
        """Recompute the gradients and Hessians from the current scores."""
        self._run_on_blocks(lambda block: kernels.update_gradients(self.loss, self.buffers, block))

    def detect_new_jumps(self) -> bool:
        """Search the gradient for jumps, pass the new ones to the sampler, and return whether there are any."""
        self.update_gradients()
        columns = np.arange(len(self._feature_scales))
        if len(columns) > _MAX_JUMP_FEATURES:
            columns = np.argsort(-self.feature_z_scores)[:_MAX_JUMP_FEATURES]
        detected_axes = interaction_detection.detect_jumps(self.state, self._feature_scales, columns.tolist())
        new_axes = detected_axes[~np.isin(detected_axes, self.jump_axes)]
        self.jump_axes = np.append(self.jump_axes, new_axes)
        self._sampler.add_jump_axes(new_axes)
        return len(new_axes) > 0

    def launch_rounds(self, stop_round: int) -> None:
        """Start boosting until `stop_round` rounds are complete or the learner is full; then call `wait_for_rounds`."""
        if self.completed_rounds >= stop_round or self.is_full:
            return
        hyperparameters = self._hyperparameters
        if (
            self.completed_rounds >= self._next_screening_round
            and hyperparameters.term_constraints.feature_sets is None
        ):
            self._screen_gradient()
        if len(self._blocks) > 1:
            self._run_row_parallel_rounds(stop_round)
            return
        candidates = self._sampler.draw_candidates(
            stop_round - self.completed_rounds, hyperparameters.candidates_per_round
        )
        batch = self._build_batch(candidates)
        # Run only the rounds that fit in the storage even if each selects its largest candidate.
        free_components = len(self.state.components) - self.state.grid_records["start"][self.completed_rounds]
        worst_case_components = batch.axes["size"].prod(axis=2).max(axis=1).cumsum() * len(self.intercept)
        round_count = int(np.searchsorted(worst_case_components, free_components, side="right"))
        task = functools.partial(kernels.run_rounds, self.loss, self.state, batch, round_count, self._blocks[0])
        self._pending = _PendingBatch(candidates[:round_count], batch, parallel.submit_task(task))

    def wait_for_rounds(self) -> None:
        """Wait for the launched rounds, and report their selected terms to the sampler."""
        if self._pending is None:
            return
        candidates, batch, wait = self._pending
        self._pending = None
        wait()
        round_count = len(candidates)
        self._sampler.record_selected(candidates[np.arange(round_count), batch.gains[:round_count].argmax(axis=1)])
        self.completed_rounds += round_count

    def get_terms(self, round_count: int) -> tuple[SmoothTerms, FloatArray]:
        """Return the initial terms and those of the first `round_count` rounds, with each term's training gain.

        The gain of an initial term is infinite.
        """
        state = self.state
        round_count = min(round_count, self.completed_rounds)
        components = state.components[: state.grid_records["start"][round_count]]
        boosted_terms = SmoothTerms(state.axes[:round_count], components, len(self.intercept))
        gains = np.append(np.full(len(self._initial_terms), np.inf), state.gains[:round_count])
        return SmoothTerms.concatenate([self._initial_terms, boosted_terms]), gains

    def _screen_gradient(self) -> None:
        """Pass the jumps and feature sets that explain the gradient to the sampler, and schedule the next screen."""
        hyperparameters = self._hyperparameters
        is_untrained = not (self.completed_rounds or len(self._initial_terms))
        if hyperparameters.use_full_screening and (
            hyperparameters.use_row_parallelism or len(self.jump_axes) or is_untrained
        ):
            self.detect_new_jumps()
        self.update_gradients()
        max_order = hyperparameters.term_constraints.max_order if hyperparameters.use_full_screening else 2
        feature_sets = interaction_detection.screen_feature_sets(self.state, self._feature_scales, max_order)
        self._sampler.set_screened_sets(feature_sets)
        growth = _ROW_PARALLEL_SCREENING_GROWTH if len(self._blocks) > 1 else _SCREENING_GROWTH
        self._next_screening_round = max(
            self.completed_rounds * growth, int(_MIN_SCREENING_STEPS / hyperparameters.learning_rate) + 1
        )

    def _build_batch(self, candidates: IntArray) -> CandidateBatch:
        axes = self._sampler.get_axes(candidates)
        return CandidateBatch(
            first_round=self.completed_rounds,
            sample_size=self._hyperparameters.gain_sample_size,
            axes=axes,
            orders=count_used_axes(axes),
            gains=np.zeros(axes.shape[:2]),
            sample_offsets=self._rng.random(len(candidates)),
            learning_rate=self._hyperparameters.learning_rate,
        )

    def _run_row_parallel_rounds(self, stop_round: int) -> None:
        """Divide each round among the threads. Such rounds are expensive, so a local search refines each term first."""
        candidate_count = self._hyperparameters.candidates_per_round
        self.update_gradients()
        while self.completed_rounds < stop_round and not self.is_full:
            candidates = self._sampler.draw_candidates(1, candidate_count)
            sample_offset = self._rng.random()
            for refinement in range(SETTINGS.refinement_count + 1):
                batch = self._build_batch(candidates)
                batch.sample_offsets[0] = sample_offset
                self._run_stage_on_blocks(kernels.SCORE_CANDIDATES, batch)
                best_index = batch.gains[0].argmax()
                best_candidate = candidates[0, best_index]
                # Neighbor 0 is the candidate itself, so selecting it means that the search has converged.
                if refinement == SETTINGS.refinement_count or (refinement and best_index == 0):
                    break
                candidates = self._sampler.draw_neighbors(best_candidate, candidate_count // 2)[None]
            self._finish_round(batch)
            self._sampler.record_selected(best_candidate[None])
            self.completed_rounds += 1

    def _finish_round(self, batch: CandidateBatch) -> None:
        """Run the stages that follow the scoring of the candidates, and update the gradients."""

        def apply_step_and_update(block: RowBlock) -> None:
            kernels.run_stage(kernels.APPLY_STEP, self.state, batch, 0, block)
            kernels.update_gradients(self.loss, self.buffers, block)

        self._run_stage_on_blocks(kernels.ACCUMULATE_SUMS, batch)
        kernels.run_stage(kernels.SOLVE_COMPONENTS, self.state, batch, 0, self._blocks[0])
        self._run_stage_on_blocks(kernels.COMPUTE_DIRECTION, batch)
        self._run_on_blocks(apply_step_and_update)

    def _run_stage_on_blocks(self, stage: int, batch: CandidateBatch) -> None:
        self._run_on_blocks(functools.partial(kernels.run_stage, stage, self.state, batch, 0))

    def _run_on_blocks(self, task: Callable[[RowBlock], object]) -> None:
        if len(self._blocks) == 1:
            task(self._blocks[0])
            return
        thread_count = min(len(self._blocks), parallel.get_thread_count())
        parallel.map_in_threads(
            lambda thread: [task(block) for block in self._blocks[thread::thread_count]], range(thread_count)
        )


def compute_component_updates(
    terms: SmoothTerms, positions: Array, loss: Loss, buffers: GradientBuffers, learning_rate: float
) -> FloatArray:
    """Run one boosting round on each term in turn, and return the increments to `terms.components`.

    `buffers.scores` must hold the current scores of the rows in `positions`, and is updated in place.
    """
    row_count = positions.shape[1]
    axes = terms.axes[:, None]  # one candidate per round
    (block,) = _split_into_blocks(row_count, row_count, use_row_parallelism=False)
    capacity = _StateCapacity(len(terms), len(terms.components), int(axes["size"].prod(axis=2).max(initial=1)))
    state = _allocate_state(loss, positions, buffers, row_count, capacity, block_count=1, monotonic_constraints=None)
    batch = CandidateBatch(
        first_round=0,
        sample_size=0,
        axes=axes,
        orders=count_used_axes(axes),
        gains=np.zeros(axes.shape[:2]),
        sample_offsets=np.zeros(len(terms)),
        learning_rate=learning_rate,
    )
    for term in range(len(terms)):
        kernels.update_gradients(loss, buffers, block)
        for stage in range(kernels.ACCUMULATE_SUMS, kernels.APPLY_STEP + 1):
            kernels.run_stage(stage, state, batch, term, block)
    return state.components[: len(terms.components)].copy()


def _split_into_blocks(train_row_count: int, row_count: int, use_row_parallelism: bool) -> list[RowBlock]:
    """Divide the training rows into equal blocks. The last block also gets the held-out rows.

    The blocks depend only on the row count, so that the thread count cannot change the result.
    """
    block_count = 1
    if use_row_parallelism:
        block_count = min(_MAX_BLOCKS, 2 * max(1, train_row_count // (2 * _TARGET_BLOCK_ROWS)))
    boundaries = [train_row_count * k // block_count for k in range(block_count)] + [row_count]
    return [
        RowBlock(k, start, min(stop, train_row_count), stop, allocate_workspace(1 << MAX_ORDER, np.float32))
        for k, (start, stop) in enumerate(itertools.pairwise(boundaries))
    ]


def _allocate_state(
    loss: Loss,
    positions: Array,
    buffers: GradientBuffers,
    train_row_count: int,
    capacity: _StateCapacity,
    *,
    block_count: int,
    monotonic_constraints: IntArray | None,
) -> SmoothTrainingState:
    """Allocate every array that the kernels need, since they cannot allocate."""
    max_table_size = capacity.max_cells * len(buffers.scores)
    reserve = max_table_size * capacity.max_rounds // _RESERVE_DIVISOR + max_table_size
    constraints = None
    if monotonic_constraints is not None:
        constraints = MonotonicConstraints.from_signs(monotonic_constraints, block_count, max_table_size)
    return SmoothTrainingState(
        train_row_count=train_row_count,
        positions=positions,
        buffers=buffers,
        direction=np.zeros(buffers.scores.shape, np.float32),
        cell_sums=allocate_cell_sums(block_count * (max_table_size + 1) - 1, np.float32).reshape(block_count, -1),
        line_search_sums=np.zeros((block_count + 1, 2)),
        max_step_size=np.zeros(1),
        grid_records=np.zeros(capacity.max_rounds + 1, GRID_DTYPE),
        axes=np.full((capacity.max_rounds, MAX_ORDER), UNUSED_AXIS),
        gains=np.zeros(capacity.max_rounds),
        components=np.empty(capacity.max_components + reserve, np.float32),
        settings=KernelSettings(*(float(getattr(SETTINGS, name)) for name in KernelSettings._fields)),
        max_score_change=SETTINGS.get_max_score_change(loss.class_count),
        constraints=constraints,
    )
