"""The compiled boosting rounds of oblivious trees.

A round selects its splits greedily, level by level, on a sample of the rows; each split maximizes the gain summed over
all current leaves. With G and H a leaf's sums of the negative gradient g and the Hessian h over all training rows, it
then sets the leaf's value to learning_rate · G/(H + λ), and adds the tree to the scores.

The split search uses histograms: the sums of g and h by leaf and bin. Both are quantized and packed into one int64, g
in the upper half, so that a row costs one addition. After a split, only the rows on its smaller side are accumulated
again, and the other side follows by subtraction. Features are compared on coarse bins, and only the selected feature's
threshold is then refined on its fine bins. In this module, a feature is a binned feature.
"""

from typing import Any, NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array
from fuzzytx.core.isotonic import ISOTONIC_PASS_COUNT, MonotonicConstraints, run_isotonic_pass
from fuzzytx.core.jit.compiler import kernel, subroutine
from fuzzytx.core.leaf_kernels import NO_SPLIT, PackedTrees, add_leaf_values, locate_leaves
from fuzzytx.losses import GradientBuffers, Loss, fill_gradients

COARSE_BIN_COUNT = 64
"""Bins per leaf in a histogram. More compare the features more precisely, and take longer to scan."""
FINE_BITS = 2
"""A feature with more than `COARSE_BIN_COUNT` bins is first searched with this many low bits dropped."""
ACCUMULATOR_COUNT = 4
"""Copies of each leaf's sums. Consecutive rows often share a leaf, and would stall on a single accumulator."""

_QUANTIZATION_RANGE = 2.0**30  # Σ |g| and Σ h are scaled to this, so that any partial sum fits in an int32
_ISOTONIC_L2_DISCOUNT = 0.99  # the fraction of λ omitted from isotonic weights, so empty leaves follow their neighbors


class SplitSearchWorkspace(NamedTuple):
    """The buffers of one round's split search."""

    packed_gradients: Array  # (sample_size,): each row's g and h as one int64
    leaf_offsets: Array  # (sample_size,): where each row's leaf starts in a histogram
    row_indices: Array  # (sample_size + 1,): the rows to accumulate
    projected_gradients: Array  # (2, sample_size): g and h, combined over the outputs
    histograms: Array  # (sampled_feature_count + 1, leaf_count / 2 · COARSE_BIN_COUNT): cumulative over the bins
    threshold_gains: Array  # (COARSE_BIN_COUNT,)
    is_column_used: Array  # (table columns,): 1 if the current tree splits on that column


class TreeTrainingState(NamedTuple):
    """One model in training. It is fitted on the first `train_row_count` rows, and only scores the others."""

    train_row_count: int
    bins: Array  # (feature_count, row_count)
    bin_counts: Array  # (feature_count,)
    source_columns: Array  # (feature_count, 2): the table columns that each is derived from, or the same one twice
    max_order: int  # the maximum number of table columns in one tree
    buffers: GradientBuffers
    leaf_indices: Array  # (row_count,)
    leaf_sums: Array  # (leaf_count · ACCUMULATOR_COUNT · 2,)
    search: SplitSearchWorkspace
    learning_rate: float
    l2_regularization: float  # λ in the leaf values
    max_score_change: float  # the bound on a leaf value
    gain_l2: float  # λ in the split gains
    constraints: MonotonicConstraints | None  # with one sign per feature


class LeafRefitState(NamedTuple):
    """The fields of `TreeTrainingState` that are needed when the splits are fixed."""

    train_row_count: int
    bins: Array
    buffers: GradientBuffers
    leaf_indices: Array
    leaf_sums: Array
    learning_rate: float
    l2_regularization: float
    max_score_change: float


class TreeBatch(NamedTuple):
    """The random draws of consecutive rounds, then the trees that they produce. Shapes omit the leading round axis."""

    sample_starts: Array  # (): the first row of the sample
    output_signs: Array  # (output_count,): the weight of each output's gradient in the split search
    sampled_features: Array  # (sampled_feature_count,)
    gain_multipliers: Array  # (depth, sampled_feature_count): noise on each feature's gain
    split_features: Array  # (depth,)
    thresholds: Array  # (depth,)
    gains: Array  # (depth,)
    leaf_values: Array  # (output_count, leaf_count)


@subroutine
def _quantize_sample(
    buffers: GradientBuffers, search: SplitSearchWorkspace, start: int, output_signs: Array
) -> tuple[Any, Any]:
    """Pack the sample's g and h, put all its rows in the root leaf, and return the values of one unit of g and of h."""
    gradients = buffers.gradients
    hessians = buffers.hessians
    packed = search.packed_gradients
    projected = search.projected_gradients
    gradient_total = np.float32(1e-20)
    hessian_total = np.float32(1e-20)
    for k in range(len(output_signs)):
        # Only the totals of the last pass, which has all the outputs, are used.
        gradient_total = np.float32(1e-20)
        hessian_total = np.float32(1e-20)
        for i in range(len(packed)):
            row = np.uintp(start + i)
            projected[0, i] = (projected[0, i] if k else np.float32(0)) + output_signs[k] * gradients[k, row]
            projected[1, i] = (projected[1, i] if k else np.float32(0)) + (
                hessians[k, row] if len(hessians) else np.float32(1)
            )
            gradient_total += abs(projected[0, i])
            hessian_total += projected[1, i]
    gradient_scale = np.float32(_QUANTIZATION_RANGE) / gradient_total
    hessian_scale = np.float32(_QUANTIZATION_RANGE) / hessian_total
    for i in range(len(packed)):
        upper_half = np.int64(np.int32(projected[0, i] * gradient_scale)) << 32
        packed[i] = upper_half + np.int32(projected[1, i] * hessian_scale)
        search.leaf_offsets[i] = 0
        search.row_indices[i] = i
    return 1 / gradient_scale, 1 / hessian_scale


@subroutine
def _update_histogram(
    search: SplitSearchWorkspace, bins: Array, shift: int, histogram: Array, leaf_count: int, row_count: int
) -> None:
    """Accumulate the `row_count` selected rows in the upper half of the leaves, and subtract them from the lower."""
    half = np.uintp((leaf_count >> 1) * COARSE_BIN_COUNT)
    for index in range(half, np.uintp(leaf_count * COARSE_BIN_COUNT)):
        histogram[index] = 0
    for k in range(row_count):
        i = search.row_indices[k]
        histogram[search.leaf_offsets[i] + np.uintp(bins[i] >> shift)] += search.packed_gradients[i]
    _make_cumulative(histogram, leaf_count >> 1, leaf_count)
    for index in range(half):
        histogram[index] -= histogram[index + half]


@subroutine
def _make_cumulative(histogram: Array, first_leaf: Any, leaf_count: int) -> None:
    """Convert the sums by bin to cumulative sums, in the leaves from `first_leaf` on."""
    for leaf in range(first_leaf, leaf_count):
        total = 0
        for bin_index in range(COARSE_BIN_COUNT):
            index = np.uintp(leaf * COARSE_BIN_COUNT + bin_index)
            total += histogram[index]
            histogram[index] = total


@subroutine
def _find_best_threshold(gains: Array, histogram: Array, leaf_count: int, l2: Any, sign: Any) -> tuple[int, float]:
    """Return the threshold that most increases Σ G²/(H + l2) over all the leaves, and that increase.

    If `sign` is not None, a leaf in which the split violates that monotonic constraint contributes no gain.
    """
    for threshold in range(COARSE_BIN_COUNT):
        gains[threshold] = 0
    for leaf in range(leaf_count):
        total = histogram[np.uintp(leaf * COARSE_BIN_COUNT + COARSE_BIN_COUNT - 1)]
        if total:
            g = np.float32(np.int32(total >> 32))
            h = np.float32(np.int32(total)) + l2
            parent_score = g * g / h
            for threshold in range(COARSE_BIN_COUNT):
                left = histogram[np.uintp(leaf * COARSE_BIN_COUNT + threshold)]
                left_g = np.float32(np.int32(left >> 32))
                left_h = np.float32(np.int32(left)) + l2
                right_g = g - left_g
                right_h = np.float32(np.int32(total - left)) + l2
                gain = left_g * left_g / left_h + right_g * right_g / right_h - parent_score
                if sign is not None:
                    gain = gain if sign * (right_g * left_h - left_g * right_h) >= 0 else np.float32(0)
                gains[threshold] += gain if (left != 0) & (left != total) else np.float32(0)
    best = 0
    for threshold in range(COARSE_BIN_COUNT):
        best = threshold if gains[threshold] > gains[best] else best
    return best, gains[best]


@subroutine
def _get_monotonic_sign(constraints: MonotonicConstraints | None, feature: int) -> Any:
    return None if constraints is None else constraints.signs[feature]


@subroutine
def _select_rows(search: SplitSearchWorkspace, bins: Array, low: int, high: int) -> Any:
    """Write the sample's rows with a bin in [low, high) to `search.row_indices`, and return their count."""
    row_count = np.uintp(0)
    first_bin = np.uintp(low)
    range_width = np.uintp(high - low)
    for i in range(len(search.packed_gradients)):
        # Branchless: unsigned subtraction wraps, so one comparison tests both bounds.
        search.row_indices[row_count] = i
        row_count += np.uintp(np.uintp(bins[i]) - first_bin < range_width)
    return np.intp(row_count)


@subroutine
def _build_fine_histogram(
    search: SplitSearchWorkspace, bins: Array, coarse_histogram: Array, coarse_threshold: int, leaf_count: int
) -> int:
    """Fill the last histogram with the fine bins around `coarse_threshold`, and return the fine bin of its index 0."""
    histogram = search.histograms[len(search.histograms) - 1]
    first_coarse_bin = coarse_threshold - 1 if coarse_threshold else 0
    low = first_coarse_bin << FINE_BITS
    for index in range(leaf_count * COARSE_BIN_COUNT):
        histogram[index] = 0
    # Index 0 holds all the rows below the refined range.
    for leaf in range(leaf_count if first_coarse_bin else 0):
        histogram[leaf * COARSE_BIN_COUNT] = coarse_histogram[leaf * COARSE_BIN_COUNT + first_coarse_bin - 1]
    for k in range(_select_rows(search, bins, low, (coarse_threshold + 2) << FINE_BITS)):
        i = search.row_indices[k]
        histogram[search.leaf_offsets[i] + np.uintp(bins[i] + 1 - low)] += search.packed_gradients[i]
    _make_cumulative(histogram, np.intp(0), leaf_count)
    for leaf in range(leaf_count):
        total_index = leaf * COARSE_BIN_COUNT + COARSE_BIN_COUNT - 1
        histogram[total_index] = coarse_histogram[total_index]
    return low - 1


@subroutine
def _split_sample(search: SplitSearchWorkspace, bins: Array, threshold: int, leaf_count: int) -> Any:
    """Select the sample's rows on the smaller side of a split, move them to new leaves, and return their count."""
    right_count = 0
    for i in range(len(search.packed_gradients)):
        right_count += bins[i] > threshold
    is_right_smaller = 2 * right_count <= len(search.packed_gradients)
    row_count = _select_rows(
        search, bins, threshold + 1 if is_right_smaller else 0, 256 if is_right_smaller else threshold + 1
    )
    for k in range(row_count):
        search.leaf_offsets[search.row_indices[k]] += leaf_count * COARSE_BIN_COUNT
    return row_count


@subroutine
def _select_splits(state: TreeTrainingState, batch: TreeBatch, tree: int) -> None:
    """Select the splits of one tree, stopping at the first level where no split has a positive gain."""
    search = state.search
    start = batch.sample_starts[tree]
    is_column_used = search.is_column_used
    gradient_unit, hessian_unit = _quantize_sample(state.buffers, search, start, batch.output_signs[tree])
    row_count = len(search.packed_gradients)
    l2 = np.float32(state.gain_l2 / hessian_unit)
    column_budget = state.max_order
    for level in range(batch.split_features.shape[1]):
        leaf_count = 1 << level
        best_slot = -1
        # Numba gives a literal 0 its own type, and would compile each function that receives it twice.
        best_threshold = int(np.intp(0))
        best_gain = np.float32(0)
        for slot in range(batch.sampled_features.shape[1]):
            feature = batch.sampled_features[tree, slot]
            histogram = search.histograms[slot]
            shift = FINE_BITS * (state.bin_counts[feature] > COARSE_BIN_COUNT)
            _update_histogram(search, state.bins[feature][start:], shift, histogram, leaf_count, row_count)
            threshold, gain = _find_best_threshold(
                search.threshold_gains, histogram, leaf_count, l2, _get_monotonic_sign(state.constraints, feature)
            )
            first, second = state.source_columns[feature, 0], state.source_columns[feature, 1]
            new_column_count = 2 - is_column_used[first] - (is_column_used[second] if second != first else 1)
            if new_column_count <= column_budget and gain * batch.gain_multipliers[tree, level, slot] > best_gain:
                best_slot = slot
                best_threshold = threshold
                best_gain = gain * batch.gain_multipliers[tree, level, slot]
        if best_slot < 0:
            break
        coarse_histogram = search.histograms[best_slot]
        best_feature = batch.sampled_features[tree, best_slot]
        bins = state.bins[best_feature][start:]
        if state.bin_counts[best_feature] > COARSE_BIN_COUNT:
            first_bin = _build_fine_histogram(search, bins, coarse_histogram, best_threshold, leaf_count)
            fine_histogram = search.histograms[len(search.histograms) - 1]
            sign = _get_monotonic_sign(state.constraints, best_feature)
            fine_threshold, _ = _find_best_threshold(search.threshold_gains, fine_histogram, leaf_count, l2, sign)
            best_threshold = first_bin + fine_threshold
        batch.split_features[tree, level] = best_feature
        batch.thresholds[tree, level] = best_threshold
        batch.gains[tree, level] = best_gain * gradient_unit * gradient_unit / hessian_unit
        for j in range(2):
            column_budget -= 1 - is_column_used[state.source_columns[best_feature, j]]
            is_column_used[state.source_columns[best_feature, j]] = 1
        has_next_level = level + 1 < batch.split_features.shape[1]
        row_count = _split_sample(search, bins, best_threshold, leaf_count) if has_next_level else 0
    for column in range(len(is_column_used)):
        is_column_used[column] = 0


@subroutine
def _compute_leaf_values(
    state: TreeTrainingState | LeafRefitState, leaf_values: Array, constraints: MonotonicConstraints | None
) -> None:
    """Set `leaf_values` to the clipped learning_rate · G/(H + λ) of the training rows; zero `state.leaf_sums`."""
    gradients = state.buffers.gradients
    hessians = state.buffers.hessians
    leaf_indices = state.leaf_indices
    sums = state.leaf_sums
    bound = state.max_score_change
    for k in range(len(gradients)):
        for i in range(state.train_row_count):
            index = np.uintp(2 * (ACCUMULATOR_COUNT * leaf_indices[i] + (i & (ACCUMULATOR_COUNT - 1))))
            sums[index] += gradients[k, i]
            sums[index + np.uintp(1)] += hessians[k, i] if len(hessians) else np.float32(1)
        for leaf in range(leaf_values.shape[1]):
            gradient_sum = 0.0
            hessian_sum = state.l2_regularization
            for accumulator in range(ACCUMULATOR_COUNT):
                index = np.uintp(2 * (ACCUMULATOR_COUNT * leaf + accumulator))
                gradient_sum = gradient_sum + sums[index]
                hessian_sum = hessian_sum + sums[index + np.uintp(1)]
                sums[index] = 0
                sums[index + np.uintp(1)] = 0
            value = state.learning_rate * gradient_sum / hessian_sum
            value = bound if value > bound else value
            leaf_values[k, leaf] = -bound if value < -bound else value
            if constraints is not None:
                constraints.weight_buffer[0, leaf] = hessian_sum - _ISOTONIC_L2_DISCOUNT * state.l2_regularization


@subroutine
def _make_tree_monotonic(
    constraints: MonotonicConstraints | None, split_features: Array, thresholds: Array, leaf_values: Array
) -> None:
    """Apply isotonic regression to the leaf values across each split on a constrained feature."""
    if constraints is None:
        return
    for pass_index in range(ISOTONIC_PASS_COUNT):
        for level in range(len(split_features)):
            sign = constraints.signs[split_features[level]] * (thresholds[level] != NO_SPLIT)
            run_isotonic_pass(leaf_values[0], constraints.weight_buffer[0], (2, 1 << level, 2), sign, pass_index)


@subroutine
def _update_gradients(loss: Loss, buffers: GradientBuffers, train_row_count: int, loss_workspace: Array) -> None:
    row = 0
    chunk_size = loss_workspace.shape[1]
    while row < train_row_count:
        row_count = chunk_size if chunk_size < train_row_count - row else train_row_count - row
        fill_gradients(loss, buffers, row, row_count, loss_workspace)
        row += chunk_size


@kernel
def refit_leaves(loss: Loss, state: LeafRefitState, trees: PackedTrees, loss_workspace: Array) -> None:
    """Run one boosting round on each tree's fixed splits, and write the new values to `trees.leaf_values`."""
    for tree in range(len(trees.split_features)):
        _update_gradients(loss, state.buffers, state.train_row_count, loss_workspace)
        locate_leaves(state.bins, trees.split_features[tree], trees.thresholds[tree], state.leaf_indices)
        _compute_leaf_values(state, trees.leaf_values[tree], None)
        add_leaf_values(trees.leaf_values[tree], state.leaf_indices, state.buffers.scores)


@kernel
def grow_trees(loss: Loss, state: TreeTrainingState, batch: TreeBatch, loss_workspace: Array) -> None:
    """Run the rounds of `batch`, writing one tree per round into it and updating the scores."""
    for tree in range(len(batch.sample_starts)):
        _update_gradients(loss, state.buffers, state.train_row_count, loss_workspace)
        _select_splits(state, batch, tree)
        locate_leaves(state.bins, batch.split_features[tree], batch.thresholds[tree], state.leaf_indices)
        _compute_leaf_values(state, batch.leaf_values[tree], state.constraints)
        _make_tree_monotonic(
            state.constraints, batch.split_features[tree], batch.thresholds[tree], batch.leaf_values[tree]
        )
        add_leaf_values(batch.leaf_values[tree], state.leaf_indices, state.buffers.scores)
