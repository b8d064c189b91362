"""The compiled stages of one round of smooth boosting.

With g the negative gradient, h the Hessian and A a cell's membership, let G = Σ gA, H = Σ hA and Q = Σ (gA)². After
g and h are updated, a round has five stages:

1. `SCORE_CANDIDATES` estimates each candidate term's gain Σ (G² - Q)/(H + λ) on a sample of the rows.
2. `ACCUMULATE_SUMS` computes the sums of the best candidate on all the training rows.
3. `SOLVE_COMPONENTS` sets its components to G/(H + λ).
4. `COMPUTE_DIRECTION` evaluates their inverse transform, which is the search direction of the scores.
5. `APPLY_STEP` takes a Newton step along that direction, times the learning rate and at most `max_score_change`.

One thread runs many rounds in one call of `run_rounds`. Alternatively, several threads call `run_stage`, each on its
own `RowBlock`, and synchronize between the stages.
"""

from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.smooth.terms import CELL_STRIDE
from fuzzytx.core.arrays import Array
from fuzzytx.core.isotonic import MonotonicConstraints, enforce_monotonicity
from fuzzytx.core.jit.compiler import kernel, subroutine
from fuzzytx.core.jit.intrinsics import GRADIENT_SUM, HESSIAN_SUM, SQUARED_GRADIENT_SUM
from fuzzytx.core.kernels import KernelWorkspace, PackedGrids, RowWindow, gather_components, scatter_rows
from fuzzytx.losses import GradientBuffers, Loss, fill_gradients

STAGES = range(5)
SCORE_CANDIDATES, ACCUMULATE_SUMS, SOLVE_COMPONENTS, COMPUTE_DIRECTION, APPLY_STEP = STAGES

_SIDE_STRIDE = CELL_STRIDE // 2  # from a cell's sums on one side of its node to those on the other


class KernelSettings(NamedTuple):
    """The fields of `SmoothBoostingSettings` that the kernels read, under the same names."""

    gain_l2: float
    gain_noise_weight: float
    component_l2: float
    line_search_l2: float
    line_search_noise_weight: float
    max_step_size: float


class SmoothTrainingState(NamedTuple):
    """One model in training. It is fitted on the first `train_row_count` rows, and only scores the others."""

    train_row_count: int
    positions: Array  # (feature_count, row_count)
    buffers: GradientBuffers
    direction: Array  # (output_count, row_count): the current term's values, and zero between rounds
    cell_sums: Array  # (block_count, buffer size for the largest term)
    line_search_sums: Array  # (block_count + 1, 2): slope and curvature from each block, then from the regularization
    max_step_size: Array  # (1,): the bound on the current round's line search
    grid_records: Array  # (max_rounds + 1,)
    axes: Array  # (max_rounds, MAX_ORDER)
    gains: Array  # (max_rounds,): the loss that each term removed
    components: Array
    settings: KernelSettings
    max_score_change: float  # per round
    constraints: MonotonicConstraints | None


class CandidateBatch(NamedTuple):
    """The candidate terms of consecutive rounds."""

    first_round: int
    sample_size: int  # the rows on which a candidate's gain is estimated
    axes: Array  # (round_count, candidate_count, MAX_ORDER)
    orders: Array  # (round_count, candidate_count)
    gains: Array  # (round_count, candidate_count): written by the kernels
    sample_offsets: Array  # (round_count,): where the sample starts, as a fraction in [0, 1) of the possible range
    learning_rate: float


class RowBlock(NamedTuple):
    """The rows [start, stop), of which [start, train_stop) are training rows, with one thread's workspace."""

    block_index: int
    start: int
    train_stop: int
    stop: int
    workspace: KernelWorkspace


@subroutine
def _get_cell_totals(sums: Array, cell: int) -> tuple[float, float, float]:
    """Return a cell's G, H and Q, each summed over both sides of its node."""
    offset = CELL_STRIDE * cell
    return (
        sums[offset + GRADIENT_SUM] + sums[offset + _SIDE_STRIDE + GRADIENT_SUM],
        sums[offset + HESSIAN_SUM] + sums[offset + _SIDE_STRIDE + HESSIAN_SUM],
        sums[offset + SQUARED_GRADIENT_SUM] + sums[offset + _SIDE_STRIDE + SQUARED_GRADIENT_SUM],
    )


@subroutine
def _fill_cell_sums(
    rows: RowWindow, axes: Array, gradients: Array, hessians: Array, sums: Array, workspace: KernelWorkspace
) -> int:
    """Overwrite `sums` with the sums of `rows` on the grid of `axes`, and return cells × outputs."""
    cell_count = len(gradients)
    for j in range(len(axes)):
        cell_count *= axes[j]["size"]
    for i in range(CELL_STRIDE * cell_count + CELL_STRIDE):
        sums[i] = 0
    scatter_rows(rows, axes, None, (gradients, hessians), sums, workspace)
    return cell_count


@subroutine
def _make_sums_monotonic(
    constraints: MonotonicConstraints | None, axes: Array, sums: Array, cell_count: int, l2: float, block_index: int
) -> None:
    """Adjust the sums G so that the components G/(H + l2) satisfy the monotonic constraints along each axis."""
    if constraints is None:
        return
    values = constraints.value_buffer[block_index][:cell_count]
    weights = constraints.weight_buffer[block_index]
    for cell in range(cell_count):
        gradient_sum, hessian_sum, _ = _get_cell_totals(sums, cell)
        values[cell] = gradient_sum / (hessian_sum + l2)
        weights[cell] = hessian_sum + l2
    enforce_monotonicity(values, weights, axes, constraints.signs)
    for cell in range(cell_count):
        sums[CELL_STRIDE * cell + GRADIENT_SUM] = values[cell] * weights[cell]
        sums[CELL_STRIDE * cell + _SIDE_STRIDE + GRADIENT_SUM] = 0


@subroutine
def _update_gradients(loss: Loss, buffers: GradientBuffers, block: RowBlock) -> None:
    chunk_size = len(block.workspace.cells)
    row = block.start
    while row < block.train_stop:
        row_count = chunk_size if chunk_size < block.train_stop - row else block.train_stop - row
        fill_gradients(loss, buffers, row, row_count, block.workspace.buffer)
        row += chunk_size


@subroutine
def _score_candidates(state: SmoothTrainingState, batch: CandidateBatch, batch_round: int, block: RowBlock) -> None:
    """Estimate the gain Σ (G² - Q)/(H + λ) of a round's candidates, which the blocks take round-robin."""
    sample_size = batch.sample_size if batch.sample_size < state.train_row_count else state.train_row_count
    start = int(batch.sample_offsets[batch_round] * (state.train_row_count - sample_size))
    sums = state.cell_sums[block.block_index]
    settings = state.settings
    candidate = block.block_index
    while candidate < batch.axes.shape[1]:
        order = batch.orders[batch_round, candidate]
        axes = batch.axes[batch_round, candidate][:order]
        gain = np.float32(0)
        rows = RowWindow(state.positions, start, start + sample_size)
        cell_count = _fill_cell_sums(rows, axes, state.buffers.gradients, state.buffers.hessians, sums, block.workspace)
        _make_sums_monotonic(state.constraints, axes, sums, cell_count, settings.gain_l2, block.block_index)
        for cell in range(cell_count):
            gradient_sum, hessian_sum, squared_sum = _get_cell_totals(sums, cell)
            signal = gradient_sum * gradient_sum - np.float32(settings.gain_noise_weight) * squared_sum
            gain += signal / (hessian_sum + np.float32(settings.gain_l2))
        batch.gains[batch_round, candidate] = gain
        candidate += len(state.cell_sums)


@subroutine
def _accumulate_sums(state: SmoothTrainingState, batch: CandidateBatch, batch_round: int, block: RowBlock) -> None:
    """Sum the block's training rows on the candidate with the highest gain, which becomes the round's term."""
    best = 0
    term = batch.first_round + batch_round
    for candidate in range(batch.axes.shape[1]):
        best = candidate if batch.gains[batch_round, candidate] > batch.gains[batch_round, best] else best
    order = batch.orders[batch_round, best]
    axes = batch.axes[batch_round, best]
    rows = RowWindow(state.positions, block.start, block.train_stop)
    buffers = state.buffers
    cell_count = _fill_cell_sums(
        rows, axes[:order], buffers.gradients, buffers.hessians, state.cell_sums[block.block_index], block.workspace
    )
    if block.block_index == 0:
        state.grid_records[term]["order"] = order
        state.grid_records[term + 1]["start"] = state.grid_records[term]["start"] + cell_count
        for j in range(len(axes)):
            state.axes[term, j] = axes[j]


@subroutine
def _solve_components(state: SmoothTrainingState, batch: CandidateBatch, batch_round: int) -> None:
    """Add up the blocks' sums, set the term's components to G/(H + λ), and store the line search's regularization."""
    term = batch.first_round + batch_round
    sums = state.cell_sums[0]
    settings = state.settings
    components = state.components[state.grid_records[term]["start"] : state.grid_records[term + 1]["start"]]
    for block_index in range(1, len(state.cell_sums)):
        for i in range(CELL_STRIDE * len(components)):
            sums[i] += state.cell_sums[block_index, i]
    axes = state.axes[term][: state.grid_records[term]["order"]]
    _make_sums_monotonic(state.constraints, axes, sums, len(components), settings.component_l2, 0)
    noise_gain = np.float32(0)
    squared_norm = np.float32(0)
    max_magnitude = np.float32(1e-30)
    bound = np.float32(state.max_score_change)
    for cell in range(len(components)):
        gradient_sum, hessian_sum, squared_sum = _get_cell_totals(sums, cell)
        inverse_hessian = np.float32(1) / (hessian_sum + np.float32(settings.component_l2))
        # Clipping each component keeps one cell without curvature from shortening the step of all the others.
        component = gradient_sum * inverse_hessian
        component = bound if component > bound else component
        components[cell] = -bound if component < -bound else component
        max_magnitude = abs(components[cell]) if abs(components[cell]) > max_magnitude else max_magnitude
        noise_gain += squared_sum * inverse_hessian
        squared_norm += components[cell] * components[cell]
    # The higher the learning rate, the more of the gain that noise alone would explain is discounted.
    rate = batch.learning_rate
    block_count = len(state.cell_sums)
    state.line_search_sums[block_count, 0] = -settings.line_search_noise_weight * rate * rate * rate * noise_gain
    state.line_search_sums[block_count, 1] = settings.line_search_l2 * squared_norm + 1e-30
    # The memberships sum to 1, so no row's direction exceeds the largest component.
    bounded_step = state.max_score_change / (rate * max_magnitude)
    state.max_step_size[0] = bounded_step if bounded_step < settings.max_step_size else settings.max_step_size


@subroutine
def _compute_direction(state: SmoothTrainingState, term: int, block: RowBlock) -> None:
    """Write the term's values d for the block to `direction`, and sum the slope Σ gd and the curvature Σ hd²."""
    gradients = state.buffers.gradients
    hessians = state.buffers.hessians
    direction = state.direction
    grids = PackedGrids(
        state.grid_records[term : term + 1], state.axes[term : term + 1], state.components, len(gradients)
    )
    gather_components(RowWindow(state.positions, block.start, block.stop), grids, None, direction, block.workspace)
    slope = np.float32(0)
    curvature = np.float32(0)
    for k in range(len(gradients)):
        for i in range(block.train_stop - block.start):
            row = np.uintp(block.start + i)
            slope += gradients[k, row] * direction[k, row]
            curvature += direction[k, row] * direction[k, row] * (hessians[k, row] if len(hessians) else np.float32(1))
    state.line_search_sums[block.block_index, 0] = slope
    state.line_search_sums[block.block_index, 1] = curvature


@subroutine
def _apply_step(state: SmoothTrainingState, batch: CandidateBatch, batch_round: int, block: RowBlock) -> None:
    """Move the block's scores along `direction`. A transform smooths and so undershoots; a Newton step corrects it."""
    slope = 0.0
    curvature = 0.0
    scores = state.buffers.scores
    direction = state.direction
    for i in range(len(state.line_search_sums)):
        slope += state.line_search_sums[i, 0]
        curvature += state.line_search_sums[i, 1]
    newton_step = slope / curvature if slope > 0 else 0.0
    max_step = state.max_step_size[0]
    step_size = np.float32(batch.learning_rate * (newton_step if newton_step < max_step else max_step))
    for k in range(len(scores)):
        for i in range(block.stop - block.start):
            row = np.uintp(block.start + i)
            scores[k, row] += step_size * direction[k, row]
            direction[k, row] = 0
    if block.block_index == 0:
        term = batch.first_round + batch_round
        state.gains[term] = step_size * slope
        components = state.components[state.grid_records[term]["start"] : state.grid_records[term + 1]["start"]]
        for cell in range(len(components)):
            components[cell] *= step_size


@kernel
def run_rounds(
    loss: Loss, state: SmoothTrainingState, batch: CandidateBatch, round_count: int, block: RowBlock
) -> None:
    """Run the batch's first `round_count` rounds on one thread. `block` must cover all the rows."""
    for batch_round in range(round_count):
        _update_gradients(loss, state.buffers, block)
        _score_candidates(state, batch, batch_round, block)
        _accumulate_sums(state, batch, batch_round, block)
        _solve_components(state, batch, batch_round)
        _compute_direction(state, batch.first_round + batch_round, block)
        _apply_step(state, batch, batch_round, block)


@kernel
def update_gradients(loss: Loss, buffers: GradientBuffers, block: RowBlock) -> None:
    """Recompute the gradients and Hessians of the block's training rows from their scores."""
    _update_gradients(loss, buffers, block)


@kernel
def run_stage(stage: int, state: SmoothTrainingState, batch: CandidateBatch, batch_round: int, block: RowBlock) -> None:
    """Run one of the `STAGES` of the batch's round `batch_round` on one block.

    The stages share one kernel because it compiles much faster than five.
    """
    if stage == SCORE_CANDIDATES:
        _score_candidates(state, batch, batch_round, block)
    elif stage == ACCUMULATE_SUMS:
        _accumulate_sums(state, batch, batch_round, block)
    elif stage == SOLVE_COMPONENTS:
        _solve_components(state, batch, batch_round)
    elif stage == COMPUTE_DIRECTION:
        _compute_direction(state, batch.first_round + batch_round, block)
    else:
        _apply_step(state, batch, batch_round, block)
