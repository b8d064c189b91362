"""Smoothers and statistics along the time axis, vectorized over a block of shape (step_count, series_count)."""

import functools

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray

_TILE_STEPS = 32
"""Rows per matrix product in a banded convolution. Larger tiles make fewer calls, and multiply more zeros."""
_MIN_RELATIVE_RANGE = 1e-5
"""A series whose range is a smaller fraction of its magnitude is centered, so that its variation is not lost."""


def evaluate_basic_function(distances: FloatArray | IntArray, width: float | FloatArray) -> FloatArray:
    """Return A(j) = max(0, 1 - |j|/w)², for `distances` j and `width` w, both in steps."""
    return np.asarray(np.square(np.maximum(0, 1 - np.abs(distances) / width)))


def sum_weighted_neighbors(values: FloatArray, width: float) -> FloatArray:
    """Return Σ A(j)·values[t + j] over j ≠ 0 along the first axis, in time linear in its length."""
    step_count = len(values)
    radius = int(np.ceil(width)) - 1
    matrix = values.reshape(step_count, -1)
    band = _build_band_matrix(width)
    sums = np.empty_like(matrix)
    for start in range(0, step_count, _TILE_STEPS):
        stop = min(step_count, start + _TILE_STEPS)
        source_start = max(0, start - radius)
        source_stop = min(step_count, start + _TILE_STEPS + radius)
        weights = band[: stop - start, source_start - start + radius : source_stop - start + radius]
        np.matmul(weights, matrix[source_start:source_stop], out=sums[start:stop])
    return sums.reshape(values.shape)


@functools.lru_cache(maxsize=64)
def _build_band_matrix(width: float) -> FloatArray:
    """Return the leave-one-out weights of one tile, shape (_TILE_STEPS, _TILE_STEPS + 2·radius)."""
    radius = int(np.ceil(width)) - 1
    distances = np.arange(-radius, _TILE_STEPS + radius) - np.arange(_TILE_STEPS)[:, None]
    return np.where(distances == 0, 0, evaluate_basic_function(distances, width))


def normalize_series(values: FloatArray, observed_mask: BoolArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return `(values - center) / scale`, and the `center` and `scale` of each series.

    The center is 0 unless the series is nearly constant. The scale has the sign of the value of largest magnitude, so
    that costs recorded as negative numbers are fitted as a non-negative series.
    """
    low = values.min(axis=0, where=observed_mask, initial=np.inf)
    high = values.max(axis=0, where=observed_mask, initial=-np.inf)
    low, high = np.where(observed_mask.any(axis=0), [low, high], 0)
    magnitude = np.maximum(high, -low)
    sign = np.where(high >= -low, 1, -1)
    center = np.where(high - low < _MIN_RELATIVE_RANGE * magnitude, sign * magnitude, 0)
    scale = np.where(center, high - low, magnitude)
    scale = sign * np.where(scale, scale, np.where(magnitude, magnitude, 1))
    return (values - center) / scale, center, scale


def interpolate_missing(values: FloatArray, observed_mask: BoolArray) -> FloatArray:
    """Fill missing values by linear interpolation, and with a constant before the first and after the last value."""
    first_steps = observed_mask.argmax(axis=0)
    has_observations = observed_mask.any(axis=0)
    first_values = np.where(has_observations, values[first_steps, np.arange(len(first_steps))], 0)
    imputed = np.where(observed_mask, values, first_values)
    incomplete_indices = np.flatnonzero(has_observations & (observed_mask.sum(axis=0) < len(values) - first_steps))
    if len(incomplete_indices):
        # With both ends of each series fixed, no segment spans two series, so one `np.interp` call fills them all.
        rows = imputed.T[incomplete_indices]
        is_fixed = observed_mask.T[incomplete_indices]
        rows[:, -1] = rows[np.arange(len(rows)), -1 - is_fixed[:, ::-1].argmax(axis=1)]
        is_fixed[:, [0, -1]] = True
        missing_indices = np.flatnonzero(~is_fixed)
        fixed_indices = np.flatnonzero(is_fixed)
        rows.put(missing_indices, np.interp(missing_indices, fixed_indices, rows.take(fixed_indices)))
        imputed[:, incomplete_indices] = rows.T
    return imputed


def estimate_trend_cycle(imputed: FloatArray, first_steps: IntArray, period: float) -> FloatArray:
    """Return the centered moving average over one period, extrapolated at both ends along the local slope.

    This is the block-pulse transform of width `period`.

    Args:
        imputed: A block without missing values.
        first_steps: The row at which each series starts.
        period: The window width in steps. It may be fractional.
    """
    step_count = len(imputed)
    series_indices = np.arange(imputed.shape[1])
    radius = min(int(period // 2), (step_count - 1) // 2)
    width = min(period, 2 * radius + 1)
    window_count = step_count - 2 * radius
    cumulative_sums = np.cumsum(imputed, axis=0)
    window_sums = cumulative_sums[2 * radius :] - cumulative_sums[:window_count] + imputed[:window_count]
    # The two outer steps have fractional weights, so that the weights sum to `width`.
    means = (window_sums - (2 * radius + 1 - width) / 2 * (imputed[2 * radius :] + imputed[:window_count])) / width

    first_window = np.minimum(first_steps, window_count - 1)
    last_window = window_count - 1
    slope_span = np.minimum(last_window - first_window, 2 * radius + 1)
    initial_change = means[first_window + slope_span, series_indices] - means[first_window, series_indices]
    final_change = means[last_window] - means[last_window - slope_span, series_indices]
    initial_slope = initial_change / np.maximum(slope_span, 1)
    final_slope = final_change / np.maximum(slope_span, 1)
    windows = np.arange(step_count)[:, None] - radius
    clipped_windows = np.clip(windows, first_window, last_window)
    slopes = np.where(windows < first_window, initial_slope, final_slope)
    return np.asarray(means[clipped_windows, series_indices] + (windows - clipped_windows) * slopes)


def compute_running_median(imputed: FloatArray) -> FloatArray:
    """Return the centered median of five steps. The two steps at each end use the nearest complete window."""
    if len(imputed) < 5:
        return np.broadcast_to(np.median(imputed, axis=0), imputed.shape)
    # A selection network: the median of five is the median of `c` and the two middle values of the other four.
    a, b, c, d, e = (imputed[k : len(imputed) - 4 + k] for k in range(5))
    larger_minimum = np.maximum(np.minimum(a, b), np.minimum(d, e))
    smaller_maximum = np.minimum(np.maximum(a, b), np.maximum(d, e))
    medians = np.maximum(
        np.minimum(larger_minimum, smaller_maximum), np.minimum(np.maximum(larger_minimum, smaller_maximum), c)
    )
    return np.concatenate([medians[:1], medians[:1], medians, medians[-1:], medians[-1:]])


def compute_masked_quantile(values: FloatArray, mask: BoolArray, probability: float) -> FloatArray:
    """Return the `probability` quantile (0 to 1) of each series where `mask` is True, or 0 if it never is."""
    sorted_values = np.sort(np.where(mask, values, np.inf).T, axis=1)
    counts = mask.sum(axis=0)
    ranks = (probability * counts).astype(int).clip(max=counts - 1)
    return np.where(counts, sorted_values[np.arange(len(counts)), ranks], 0)


def compute_inverse_error_weights(
    errors: FloatArray, power: float | FloatArray, priors: FloatArray | float = 1
) -> FloatArray:
    """Return weights proportional to prior × (min error / error)^power along the first axis. Zero errors tie."""
    errors = errors + 1e-20
    weights = priors * (errors.min(axis=0) / errors) ** power
    return np.asarray(weights / weights.sum(axis=0))
