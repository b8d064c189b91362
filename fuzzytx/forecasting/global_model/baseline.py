"""The baseline that effects are measured against: a wide centered moving average plus a seasonal profile."""

from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.forecasting.global_model.block import (
    EPSILON,
    MovingAverages,
    SeasonalPeriods,
    compute_nanmean,
    compute_phase_means,
    repeat_profile,
)

SCALE_FLOOR_FRACTION = 0.1
"""Fraction of the long-run mean that is added to a level, so that a level near zero gives no huge ratios."""
PHASE_SCALING_FRACTION = 0.9
"""How far a scale follows the seasonal profile. Below 1, it stays positive at a phase where the series is zero."""
_DEVIATIONS_PER_SCALE = 3
"""The scale of a signed series, in mean absolute deviations. Larger gives it a larger share of a pooled effect."""
_PROFILE_SHRINKAGE = 2
"""A profile whose variance is at most this multiple of its sampling variance is shrunk to zero."""


def compute_phase_factors(profile: FloatArray, is_nonnegative: BoolArray) -> FloatArray:
    """Return the multiplier of an effect at each phase: rain reduces sales by more at noon than at night."""
    return np.asarray(1 + PHASE_SCALING_FRACTION * profile.clip(-1) * is_nonnegative)


class SeasonalBaseline(NamedTuple):
    """The expected value of each series without effects: `level + scale · profile`.

    Attributes:
        level: The centered moving average, shape (step_count, series_count).
        scale: Of the same shape. It follows the level of a non-negative series, and is the dispersion of any other.
        profile: The mean scaled deviation from the level at each phase, shape (cycle_length, series_count).
    """

    level: FloatArray
    scale: FloatArray
    profile: FloatArray

    @classmethod
    def from_values(
        cls, values: FloatArray, is_nonnegative: BoolArray, seasonal_periods: SeasonalPeriods
    ) -> SeasonalBaseline:
        """Fit the baseline of the block `values`."""
        cycle_length = seasonal_periods.cycle_length
        mean = np.nan_to_num(compute_nanmean(values))
        level = MovingAverages(values).compute_centered(seasonal_periods.baseline_window)
        level = np.where(np.isnan(level), mean, level)
        mean_deviation = np.nan_to_num(compute_nanmean(np.abs(values - level)))
        proportional_scale = np.abs(level) + SCALE_FLOOR_FRACTION * np.abs(mean)
        scale = np.where(is_nonnegative, proportional_scale, _DEVIATIONS_PER_SCALE * mean_deviation) + EPSILON
        deviations = (values - level) / scale
        profile = np.nan_to_num(compute_phase_means(deviations, cycle_length))

        # Shrink a profile that sampling noise could explain, such as the weekdays on which promotions fell.
        profile_variance = profile.var(axis=0)
        observation_counts = (~np.isnan(deviations)).sum(axis=0).clip(1)
        residual_variance = (np.nan_to_num(compute_nanmean(np.square(deviations))) - profile_variance).clip(0)
        noise_threshold = _PROFILE_SHRINKAGE * (residual_variance * cycle_length / observation_counts)
        shrinkage = 1 - noise_threshold / np.maximum(profile_variance, noise_threshold + EPSILON)
        return cls(level, scale, profile * shrinkage)

    def compute_expected_values(self) -> FloatArray:
        """Return the baseline at every step, shape (step_count, series_count)."""
        return np.asarray(self.level + self.scale * repeat_profile(self.profile, len(self.level)))
