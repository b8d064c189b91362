"""Screen the gradient for structure that random candidates would miss: single features, pure interactions and jumps.

A feature's z-score measures how far the gain of its own transform of the gradient exceeds noise. A pure interaction is
invisible in any single feature, but the gradient correlates with the product of its features, and one matrix product
tests every pair. A jump is a difference between the gradient's means on the two sides of a position that persists when
the averaging windows shrink.
"""

import math
from collections.abc import Sequence

import numpy as np

from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.boosting.smooth.kernels import SmoothTrainingState
from fuzzytx.boosting.smooth.terms import build_uniform_axes, compute_cell_sums
from fuzzytx.core.arrays import Array, BoolArray, FloatArray
from fuzzytx.core.jit.intrinsics import GRADIENT_SUM, HESSIAN_SUM, SQUARED_GRADIENT_SUM
from fuzzytx.core.kernels import AXIS_DTYPE

type _ScoredSet = tuple[float, tuple[int, ...]]
"""A z-score and the feature indices that it belongs to."""

# Work limits. More rows, features or outputs detect weaker effects, and take longer.
_MIN_SAMPLE_SIZE = 2000
_MAX_MAIN_EFFECT_ROWS = 200_000
_MAX_MAIN_EFFECT_WORK = 3_000_000  # rows × features × outputs
_LARGE_SAMPLE_SIZE = 30_000  # the maximum for products; a table with more rows gets a more thorough search
_MAX_PAIR_WORK = 1e9  # rows × features²
_MAX_TRIPLE_WORK = 3e8  # rows × features³
_MAX_PAIR_FEATURES = 2000
_MAX_TRIPLE_FEATURES = 64
_MAX_PRODUCT_OUTPUTS = 3
_MAX_JUMP_ROWS = 400_000
_MAX_JUMP_OUTPUTS = 2
_OUTPUT_RANKING_ROWS = 5000  # rows that select those outputs

_MAIN_EFFECT_NODE_COUNT = 5  # more nodes detect narrower effects, and add noise to the z-score
_MAIN_EFFECT_Z_MARGIN = 3  # the threshold for a single feature; a lower one admits more noise
_PRODUCT_Z_MARGIN = 0.5  # added to the expected maximum under noise; a lower one admits more noise
_MAX_UNSCREENED_FEATURES = 9  # with this few, random candidates soon cover every triple
_MAIN_EFFECT_RANKING_WEIGHT = 10  # favors features with a main effect when selecting those to test in triples

_MIN_JUMP_ROWS = 500  # fewer rows cannot distinguish a jump from a steep slope
_MIN_JUMP_DISTINCT_VALUES = 5  # with fewer values, the uniform axes already separate them
_ROWS_PER_JUMP_BIN = 3  # finer bins locate a jump more precisely, down to the spacing of the rows
_MIN_JUMP_BIN_BITS = 6  # log2 of the bin count, which must leave the narrow window at least two bins
_MAX_JUMP_BIN_BITS = 10  # one more above `_LARGE_SAMPLE_SIZE` rows; more bins take longer
_WINDOW_SMOOTHING = 1e-3  # keeps the mean and variance of an empty window finite
_WINDOW_VARIANCE_FACTOR = 1.5  # Σ (gA)² understates Σ g², since a row's two squared memberships sum to 2/3 on average
_SIDE_LOBE_RATIO = 0.7  # a nearby peak below this fraction of a higher one is its side lobe
_MIN_OSCILLATION_PEAKS = 3  # this many similar jumps in both directions suggest a rough curve


def compute_feature_z_scores(state: SmoothTrainingState, feature_scales: Sequence[FeatureScale]) -> FloatArray:
    """Return each feature's main-effect gain Σ (G² - Q)/(H + 1), divided by its standard deviation under noise."""
    gradients = state.buffers.gradients
    feature_count = len(feature_scales)
    axes = build_uniform_axes(range(feature_count), feature_scales, _MAIN_EFFECT_NODE_COUNT)
    affordable_rows = max(_MIN_SAMPLE_SIZE, _MAX_MAIN_EFFECT_WORK // len(gradients) // feature_count)
    row_count = min(state.train_row_count, _MAX_MAIN_EFFECT_ROWS, affordable_rows)
    sums_by_feature = compute_cell_sums(state.positions, row_count, axes[:, None], gradients, state.buffers.hessians)
    sums = np.concatenate(sums_by_feature, axis=1).astype(float)
    feature_offsets = np.cumsum(axes["size"]) - axes["size"]
    gains = sums[..., GRADIENT_SUM] ** 2 / (sums[..., HESSIAN_SUM] + 1)
    noise_gains = sums[..., SQUARED_GRADIENT_SUM] / (sums[..., HESSIAN_SUM] + 1)
    excess_gains, variances = np.add.reduceat(
        [(gains - noise_gains).sum(axis=0), (3 * noise_gains**2).sum(axis=0)], feature_offsets, axis=1
    )
    return np.asarray(excess_gains / np.sqrt(variances + 1e-30))


def compute_significance_threshold(feature_count: int) -> float:
    """Return a z-score that is rarely reached by any of `feature_count` noise features."""
    return _MAIN_EFFECT_Z_MARGIN + math.log(feature_count)


def screen_feature_sets(
    state: SmoothTrainingState, feature_scales: Sequence[FeatureScale], max_order: int
) -> list[tuple[int, ...]]:
    """Return the features, pairs and triples (up to `max_order`) that explain the gradient, most significant first."""
    feature_count = len(feature_scales)
    z_scores = compute_feature_z_scores(state, feature_scales)
    z_threshold = compute_significance_threshold(feature_count)
    # A main-effect score is quadratic in the effect; √(2z) puts it on the scale of the products' z-scores.
    scored_sets: list[_ScoredSet] = [(float(np.sqrt(2 * z)), (j,)) for j, z in enumerate(z_scores) if z > z_threshold]
    is_worth_screening = feature_count > _MAX_UNSCREENED_FEATURES or state.train_row_count > _LARGE_SAMPLE_SIZE
    if max_order > 1 and feature_count > 1 and is_worth_screening:
        scored_sets += _screen_interactions(state, z_scores, max_order)
    ranked_sets = dict.fromkeys(columns for _, columns in sorted(scored_sets, reverse=True))
    return list(ranked_sets)[: SETTINGS.max_screened_sets]


def _screen_interactions(state: SmoothTrainingState, z_scores: FloatArray, max_order: int) -> list[_ScoredSet]:
    """Return the pairs and, if `max_order` > 2, the triples whose product correlates with the gradient."""
    feature_count = len(z_scores)
    affordable_rows = max(_MIN_SAMPLE_SIZE, int(_MAX_PAIR_WORK / feature_count**2))
    row_count = min(state.train_row_count, _LARGE_SAMPLE_SIZE, affordable_rows)
    x = _standardize_rows(state.positions[:, :row_count])
    gradients = state.buffers.gradients[:, :row_count]
    residuals = _standardize_rows(gradients)[np.argsort(-np.abs(gradients).sum(axis=1))[:_MAX_PRODUCT_OUTPUTS]]

    scored_sets: list[_ScoredSet] = []
    pair_features = np.sort(np.argsort(-z_scores)[:_MAX_PAIR_FEATURES])
    pair_x = x if len(pair_features) == feature_count else x[pair_features]
    for residual in residuals:
        pairs = _find_correlated_pairs(pair_x, residual, len(pair_features) ** 2 / 2)
        scored_sets += [(z, tuple(int(pair_features[k]) for k in pair)) for z, pair in pairs]
    if max_order <= 2:
        return scored_sets

    # A product's features correlate with the squared residual, even where they are uncorrelated with its sign.
    variance_scores = np.square(x) @ _standardize_rows(np.square(residuals).sum(axis=0, keepdims=True))[0]
    ranking = np.argsort(-variance_scores - _MAIN_EFFECT_RANKING_WEIGHT * z_scores.clip(0))
    triple_features = np.sort(ranking[:_MAX_TRIPLE_FEATURES])
    triple_x = x[triple_features, : max(_MIN_SAMPLE_SIZE, int(_MAX_TRIPLE_WORK / len(triple_features) ** 3))]
    for j in range(len(triple_features) - 2):
        weighted_residual = triple_x[j] * residuals[0, : triple_x.shape[1]]
        pairs = _find_correlated_pairs(triple_x[j + 1 :], weighted_residual, len(triple_features) ** 3 / 6)
        scored_sets += [(z, tuple(int(triple_features[j + 1 + k]) for k in (-1, *pair))) for z, pair in pairs]
    return scored_sets


def _standardize_rows(matrix: Array) -> Array:
    """Return each row of `matrix` with zero mean and unit variance. NaN is imputed with the mean."""
    means = matrix.mean(axis=1, keepdims=True)
    centered = matrix - means
    for j in np.flatnonzero(np.isnan(means)):
        is_observed = ~np.isnan(matrix[j])
        centered[j] = np.where(is_observed, matrix[j] - matrix[j, is_observed].sum() / max(1, is_observed.sum()), 0)
    centered /= np.sqrt(np.einsum("jr,jr->j", centered, centered) / matrix.shape[1])[:, None] + np.float32(1e-12)
    return np.asarray(centered)


def _find_correlated_pairs(x: Array, residual: Array, test_count: float) -> list[_ScoredSet]:
    """Return the pairs of rows of the standardized `x` whose product correlates significantly with `residual`.

    The threshold is corrected for `test_count` simultaneous tests.
    """
    weighted = x * residual
    product_sums = np.abs(weighted @ x.T)
    z_threshold = math.sqrt(2 * math.log(test_count)) + _PRODUCT_Z_MARGIN
    first, second = np.nonzero(product_sums > z_threshold * math.sqrt(len(residual)))
    is_upper_triangle = first < second
    first, second = first[is_upper_triangle], second[is_upper_triangle]
    if not len(first):
        return []
    top_pairs = np.argsort(-product_sums[first, second])[: SETTINGS.max_screened_sets]
    first, second = first[top_pairs], second[top_pairs]
    # These few are tested again with their own standard error, which is larger for correlated features.
    z_scores = product_sums[first, second] / np.sqrt(np.square(weighted[first] * x[second]).sum(axis=1))
    return [
        (z, (i, j))
        for z, i, j in zip(z_scores.tolist(), first.tolist(), second.tolist(), strict=True)
        if z > z_threshold
    ]


def detect_jumps(state: SmoothTrainingState, feature_scales: Sequence[FeatureScale], columns: Sequence[int]) -> Array:
    """Return an axis of two adjacent nodes for each jump of the gradient along one of `columns`."""
    row_count = min(state.train_row_count, _MAX_JUMP_ROWS)
    is_large = row_count > _LARGE_SAMPLE_SIZE
    max_bin_bits = _MAX_JUMP_BIN_BITS + 1 if is_large else _MAX_JUMP_BIN_BITS
    bin_count = 1 << int(np.clip(np.log2(row_count / _ROWS_PER_JUMP_BIN), _MIN_JUMP_BIN_BITS, max_bin_bits))
    columns = [
        j
        for j in columns
        if not feature_scales[j].category_count and feature_scales[j].distinct_count >= _MIN_JUMP_DISTINCT_VALUES
    ]
    if not columns or row_count < _MIN_JUMP_ROWS:
        return np.empty(0, AXIS_DTYPE)

    axes = build_uniform_axes(columns, feature_scales, bin_count + 1)
    gradients = state.buffers.gradients
    hessians = state.buffers.hessians
    if len(gradients) > _MAX_JUMP_OUTPUTS:
        magnitudes = np.abs(gradients[:, : min(row_count, _OUTPUT_RANKING_ROWS)]).sum(axis=1)
        outputs = np.argsort(-magnitudes)[:_MAX_JUMP_OUTPUTS]
        gradients = gradients[outputs, :row_count]
        hessians = hessians[outputs, :row_count]
    sums_by_feature = compute_cell_sums(state.positions, row_count, axes[:, None], gradients, hessians)
    # The slice drops the missing-value node.
    jump_sizes, z_scores, is_persistent = _measure_jumps(
        np.array([sums[:, : bin_count + 1] for sums in sums_by_feature])
    )

    jump_axes = []
    for k, column in enumerate(columns):
        axis_size = 2 + feature_scales[column].has_missing
        jump_bins = _select_jump_bins(jump_sizes[k], z_scores[k], is_persistent[k], is_large)
        jump_axes += [(column, axis_size, jump_bin / bin_count, bin_count, 1) for jump_bin in jump_bins]
    return np.array(jump_axes, AXIS_DTYPE)


def _measure_jumps(node_sums: Array) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Estimate the jump in every bin, with wide windows (1/8 of the range) and narrow ones (1/32).

    Args:
        node_sums: From `compute_cell_sums`, shape (feature_count, output_count, bin_count + 1, 4).

    Returns:
        The wide-window contrasts, shape (feature_count, output_count, bin_count); the largest z-score over the outputs
        and window widths, shape (feature_count, bin_count); and whether the contrast persists in the narrow windows.
    """
    bin_count = node_sums.shape[2] - 1
    sums = np.moveaxis(node_sums, -1, 0)[[GRADIENT_SUM, HESSIAN_SUM, SQUARED_GRADIENT_SUM]]
    padding = bin_count >> 2  # two wide windows
    cumulative_sums = np.zeros((*sums.shape[:-1], bin_count + 2 * padding + 2))
    cumulative_sums[..., padding + 1 : padding + bin_count + 2] = sums
    np.cumsum(cumulative_sums, axis=-1, out=cumulative_sums)
    contrasts = []
    z_scores = []
    for width in (bin_count >> 3, bin_count >> 5):
        gradient_sums, hessian_sums, squared_sums = cumulative_sums[..., width:] - cumulative_sums[..., :-width]
        weights = hessian_sums + _WINDOW_SMOOTHING
        means = gradient_sums / weights
        variances = _WINDOW_VARIANCE_FACTOR * (squared_sums + _WINDOW_SMOOTHING) / np.square(weights)
        # Two windows on each side, with coefficients (1, -3, 3, -1), so that a linear or quadratic trend cancels.
        far_left, left, right, far_right = (
            np.s_[..., padding + 1 + k * width : padding + 1 + k * width + bin_count] for k in range(-2, 2)
        )
        contrast = 3 * (means[right] - means[left]) - (means[far_right] - means[far_left])
        variance = 9 * (variances[left] + variances[right]) + variances[far_left] + variances[far_right]
        contrasts.append(contrast)
        z_scores.append((np.abs(contrast) / np.sqrt(variance)).max(axis=1))
    # The contrast of a steep slope shrinks with the windows; that of a jump does not.
    wide, narrow = contrasts
    is_persistent = (wide * narrow).sum(axis=1) > SETTINGS.jump_sharpness * np.square(wide).sum(axis=1)
    return wide, np.maximum(*z_scores), is_persistent


def _select_jump_bins(
    jump_sizes: FloatArray, z_scores: FloatArray, is_persistent: BoolArray, is_large: bool
) -> list[int]:
    """Return the bins of one feature's jumps, from its entries in the results of `_measure_jumps`."""
    if z_scores.max() < SETTINGS.jump_z_threshold:
        return []
    min_height = SETTINGS.jump_z_threshold if is_large else _SIDE_LOBE_RATIO * float(z_scores.max())
    peaks = _find_peaks(z_scores, min_height)
    if not peaks:
        return []
    strongest_output = np.abs(jump_sizes[:, peaks]).sum(axis=1).argmax()
    is_upward = jump_sizes[strongest_output, peaks] > 0
    # In a small table, several similar jumps up and down are a rough curve, which fine partitions fit better.
    if not is_large and len(peaks) >= _MIN_OSCILLATION_PEAKS and is_upward.any() and not is_upward.all():
        return []
    return [peak for peak in peaks if is_persistent[peak] and z_scores[peak] >= SETTINGS.jump_z_threshold]


def _find_peaks(heights: FloatArray, min_height: float) -> list[int]:
    """Return the indices of up to `SETTINGS.max_jumps` peaks, highest first, by non-maximum suppression."""
    heights = heights.copy()
    bin_count = len(heights)
    peaks: list[int] = []
    while heights.max() >= min_height and len(peaks) < SETTINGS.max_jumps:
        peak = int(heights.argmax())
        peaks.append(peak)
        distances = np.abs(np.arange(bin_count) - peak)
        # A jump causes weaker side lobes as far as two wide windows extend.
        is_side_lobe = (distances <= bin_count >> 2) & (heights < _SIDE_LOBE_RATIO * heights[peak])
        heights[(distances <= bin_count >> 4) | is_side_lobe] = 0
    return peaks
