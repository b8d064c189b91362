"""Historical forecast errors of each series, standardized and summarized.

A score is an error divided by the series' noise at the expected level. For a non-negative series, a negative error is
measured between square roots, so that a drop to zero scores high even if the series is strongly right-skewed.

A block is an array of shape (steps, series). A two-sided array has a leading axis of length 2, lower side first;
multiplying it by `SIDE_SIGNS` makes larger mean more extreme on both sides.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from fuzzytx.anomaly.constants import SETTINGS
from fuzzytx.anomaly.decomposition import NoiseModel
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.smoothing import compute_masked_quantile, interpolate_missing

SIDE_SIGNS = np.array([-1, 1])[:, None, None]

# The mean of fewer scores adds little to the test of single values.
_MIN_WINDOW_SCORE_COUNT = 3
# The 0.75 quantile of |z| for a standard normal z.
_HALF_NORMAL_Q75 = 1.15
# The second largest of n normal scores is near the quantile 1 - 1.6 / n (its plotting position).
_SECOND_LARGEST_RANK = 1.6
# The floor on that n. A smaller one would bring the quantile near 0, and inflate the tail estimate.
_MIN_TAIL_SAMPLE_SIZE = 20
# Keeps the scale of an exactly predicted series positive.
_SCALE_EPSILON = 1e-9


class ResidualScaler(NamedTuple):
    """Converts between the values of a block and their scores. `is_nonnegative` has shape (series,)."""

    noise: NoiseModel
    is_nonnegative: BoolArray

    @classmethod
    def from_noise_model(cls, noise: NoiseModel, values: FloatArray) -> ResidualScaler:
        """Return the scaler for a block of `values` that is already multiplied by `noise.sign`."""
        mean_magnitude = np.nanmean(np.abs(values), axis=0)
        mean_magnitude = np.where(mean_magnitude, mean_magnitude, 1)
        # An all-zero fit has no usable noise estimate, so the mean magnitude is its constant scale.
        is_zero_fit = noise.level_floor < 1e-15 * mean_magnitude
        unsigned_noise = noise._replace(
            scale=np.where(is_zero_fit, mean_magnitude, noise.scale),
            power=noise.power * ~is_zero_fit,
            sign=np.ones(len(noise.sign)),
        )
        return cls(unsigned_noise, np.asarray(~(values < 0).any(axis=0)))

    def to_scores(self, values: FloatArray, expected: FloatArray) -> FloatArray:
        """Return the standardized errors of `values`, positive above `expected`."""
        root_differences = np.sign(values) * np.sqrt(np.abs(values)) - np.sqrt(expected.clip(0))
        root_errors = _compute_root_scale(expected) * root_differences
        errors = values - expected
        errors = np.where(self.is_nonnegative & (values < expected), np.minimum(root_errors, errors), errors)
        return np.asarray(errors / self.noise.predict_std(expected))

    def to_values(self, scores: FloatArray, expected: FloatArray) -> FloatArray:
        """Invert `to_scores`. A non-negative series is clipped at zero."""
        errors = scores * self.noise.predict_std(expected)
        # Only negative errors use the roots. A large positive one would overflow where `expected` is near zero.
        root_errors = errors.clip(max=0) / _compute_root_scale(expected)
        from_roots = np.square((np.sqrt(expected.clip(0)) + root_errors).clip(0))
        values = expected + errors
        return np.where(self.is_nonnegative & (scores < 0), np.maximum(from_roots, values), values)


def _compute_root_scale(expected: FloatArray) -> FloatArray:
    """Return dy / d(sqrt y) at `expected`, which converts a difference of square roots to the units of y."""
    return np.asarray(2 * np.sqrt(expected.clip(1e-300)))


def forecast_levels(adjusted: FloatArray, window_size: int) -> tuple[FloatArray, FloatArray, IntArray]:
    """Forecast each step of a seasonally adjusted block by the moving average before the step's window.

    The windows are aligned with the end of the block, and one more follows it. This is a cheap substitute for refitting
    the forecaster at every rolling origin.

    Returns:
        The forecasts at each series' best averaging width, and at the largest, each (steps + `window_size`, series);
        and the best widths, shape (series,).
    """
    step_count, series_count = adjusted.shape
    is_observed = ~np.isnan(adjusted)
    interpolated = interpolate_missing(adjusted, is_observed)
    first_steps = is_observed.argmax(axis=0)
    # Centering limits the rounding error of the cumulative sums.
    center = interpolated[-1]
    centered = np.where(np.arange(step_count)[:, None] < first_steps, 0, interpolated - center)
    cumulative_sums = np.vstack([0 * center, np.cumsum(centered, 0)])
    steps = np.arange(step_count + window_size)
    origins = (steps - (steps - step_count) % window_size).clip(0)
    best_levels = np.full((len(steps), series_count), np.nan)
    best_widths = np.ones(series_count, int)
    min_error = np.full(series_count, np.inf)
    for width in SETTINGS.level_widths:
        counts = np.minimum(width, origins[:, None] - first_steps)
        sums = cumulative_sums[origins] - cumulative_sums[(origins - width).clip(0)]
        levels = center + sums / np.where(counts > 0, counts, np.nan)
        error = np.nansum(np.abs(adjusted - levels[:step_count]), axis=0)
        best_levels = np.where(error <= min_error, levels, best_levels)
        best_widths[error <= min_error] = width
        min_error = np.minimum(error, min_error)
    return best_levels, levels, best_widths


def estimate_robust_std(errors: FloatArray) -> FloatArray:
    """Estimate each series' standard deviation from the 0.75 quantile of a block's absolute `errors`."""
    return compute_masked_quantile(np.abs(errors), ~np.isnan(errors), 0.75) / _HALF_NORMAL_Q75


def compute_window_means(scores: FloatArray) -> FloatArray:
    """Average `scores`, shape (windows, steps, series), over the steps. A window with too few scores gives NaN."""
    counts = (~np.isnan(scores)).sum(axis=1)
    has_enough = counts >= max(_MIN_WINDOW_SCORE_COUNT, scores.shape[1] / 2)
    return np.asarray(np.nansum(scores, axis=1) / np.where(has_enough, counts, np.nan))


def find_largest_peaks(values: FloatArray) -> FloatArray:
    """Return the magnitudes of a block's three largest peaks on each side of 0, descending, shape (3, 2, series).

    One excursion is one peak. Missing peaks are 0.
    """
    segment_size = max(1, len(values) // SETTINGS.peak_segment_count)
    padded = np.pad(np.nan_to_num(SIDE_SIGNS * values), [(0, 0), (-len(values) % segment_size, 0), (0, 0)])
    maxima = np.pad(padded.reshape(2, -1, segment_size, values.shape[1]).max(axis=2), [(0, 0), (2, 2), (0, 0)])
    is_peak = (maxima[:, 1:-1] >= maxima[:, :-2]) & (maxima[:, 1:-1] > maxima[:, 2:])
    return np.asarray(-np.sort(-np.where(is_peak, maxima[:, 1:-1], 0), axis=1)[:, :3].swapaxes(0, 1))


class ResidualStatistics(NamedTuple):
    """The distribution of each series' historical scores.

    Attributes:
        sample_sizes: Shape (series,). The number of recent scores that `std` is estimated from.
        std: Shape (series,). Their robust standard deviation.
        largest_peaks: Shape (2, series). The largest peak on each side.
        second_peaks: Shape (2, series). The second largest peak on each side.
        tail_scales: Shape (2, series). `std`, or on a heavy-tailed side the larger one that `second_peaks` implies.
        tail_scores: Shape (2, steps, series). Each score over the tail scale that the third largest peak implies,
            which is the scale that the series would have had without one of its two largest peaks.
    """

    sample_sizes: IntArray
    std: FloatArray
    largest_peaks: FloatArray
    second_peaks: FloatArray
    tail_scales: FloatArray
    tail_scores: FloatArray

    @classmethod
    def from_scores(cls, scores: FloatArray) -> ResidualStatistics:
        """Summarize a block of `scores`, in which missing ones are NaN."""
        is_observed = ~np.isnan(scores)
        peaks = find_largest_peaks(scores)
        is_recent = is_observed & (np.cumsum(is_observed[::-1], axis=0)[::-1] <= SETTINGS.recent_error_count)
        std = estimate_robust_std(np.where(is_recent, scores, np.nan))
        tail_probability = _SECOND_LARGEST_RANK / np.maximum(is_observed.sum(axis=0), _MIN_TAIL_SAMPLE_SIZE)
        normal_second_peak = ndtri(1 - tail_probability)
        tail_scales, leave_one_out_scales = np.maximum(std, peaks[1:] / normal_second_peak) + _SCALE_EPSILON
        return cls(
            sample_sizes=is_recent.sum(axis=0),
            std=std + _SCALE_EPSILON,
            largest_peaks=peaks[0],
            second_peaks=peaks[1],
            tail_scales=tail_scales,
            tail_scores=SIDE_SIGNS * scores / leave_one_out_scales[:, None],
        )
