"""Detects an abrupt level shift near the end of a series, and moves the earlier history to the new level.

The models would otherwise fit the shift as a calendar effect, and forecast a return to the previous level.
"""

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.forecasting.global_model.block import (
    EPSILON,
    MovingAverages,
    SeasonalPeriods,
    compute_nanmean,
    compute_phase_means,
    repeat_profile,
)
from fuzzytx.forecasting.global_model.constants import SETTINGS

_MIN_STEPS_AFTER_SHIFT = 4
"""Fewer steps at a new level could be outliers. More would delay the detection."""
_MIN_SEASONAL_INDEX = 0.1
"""A phase with a lower seasonal index is nearly always closed, and gives no information about the level."""
_MIN_RELATIVE_SHIFT = 1e-6
"""Keeps rounding error in a constant series from being detected as a shift."""
_SEASONAL_SHIFT_DIVISOR = 3
"""A shift is seasonal if over a third of it occurred a year earlier too. A larger divisor rejects more real shifts."""


def remove_level_shifts(values: FloatArray, seasonal_periods: SeasonalPeriods) -> FloatArray:
    """Return the block `values` without any level shift in its last baseline window that is not seasonal."""
    baseline_window = seasonal_periods.baseline_window
    cycle_length = seasonal_periods.cycle_length
    window_length = 2 * baseline_window
    if len(values) < window_length:
        return values
    scale = np.nan_to_num(compute_nanmean(np.abs(values[-window_length:]))) + EPSILON
    recent = values[-window_length:] / scale
    if cycle_length > 1:
        reference = recent[:baseline_window]
        reference_mean = compute_nanmean(reference)
        profile = compute_phase_means(reference, cycle_length) / (np.abs(reference_mean) + 1e-9)
        seasonal_indices = repeat_profile(profile * np.sign(reference_mean), window_length)
        recent = recent / np.where(seasonal_indices > _MIN_SEASONAL_INDEX, seasonal_indices, np.nan)

    # A segment shorter than a cycle could be part of the seasonal pattern.
    candidate_lengths = np.arange(max(_MIN_STEPS_AFTER_SHIFT, cycle_length), baseline_window + 1)
    steps_after, old_level, new_level, variance = _find_change_points(recent, candidate_lengths)
    shift = new_level - old_level
    has_shift = np.abs(shift) > SETTINGS.level_shift_threshold * np.sqrt(variance.clip(0)) + _MIN_RELATIVE_SHIFT

    year_length = round(seasonal_periods.steps_per_year)
    if has_shift.any() and year_length > 1:
        series_indices = np.arange(values.shape[1])
        last_steps = np.full(len(series_indices), len(values) - 1 - year_length)
        means = MovingAverages(values / scale)
        last_year_after = means.compute_trailing(last_steps, steps_after, series_indices)
        last_year_before = means.compute_trailing(last_steps - steps_after, baseline_window, series_indices)
        is_seasonal = (last_year_after - last_year_before) * np.sign(shift) > np.abs(shift) / _SEASONAL_SHIFT_DIVISOR
        has_shift &= ~is_seasonal
    if not has_shift.any():
        return values

    is_before_shift = has_shift & (np.arange(len(values), 0, -1)[:, None] > steps_after)
    is_multiplicative = (new_level > 0) & (old_level > 0)
    level_ratio = new_level / np.where(is_multiplicative, old_level, 1)
    shifted = np.where(is_multiplicative, values * level_ratio, values + shift * scale)
    return np.where(is_before_shift, shifted, values)


def _find_change_points(
    values: FloatArray, candidate_lengths: IntArray
) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
    """Fit two constant segments to each series by least squares, the second of one of `candidate_lengths`.

    Returns:
        For each series: the length of the second segment, the means of the first and the second, and the residual
        variance, which is infinite if no candidate has observations in both segments.
    """
    step_count, series_count = values.shape
    series_indices = np.arange(series_count)
    lengths = candidate_lengths[:, None]
    means = MovingAverages(values)
    new_levels = means.compute_trailing(np.full_like(lengths, step_count - 1), lengths, series_indices)
    old_levels = means.compute_trailing(step_count - 1 - lengths, step_count, series_indices)
    squares = MovingAverages(np.square(values))
    mean_square = squares.compute_trailing(np.full(1, step_count - 1), step_count, series_indices)
    explained = (lengths * np.square(new_levels) + (step_count - lengths) * np.square(old_levels)) / step_count
    variances = np.nan_to_num(mean_square - explained, nan=np.inf)
    best = variances.argmin(axis=0)
    return (
        candidate_lengths[best],
        old_levels[best, series_indices],
        new_levels[best, series_indices],
        variances[best, series_indices],
    )
