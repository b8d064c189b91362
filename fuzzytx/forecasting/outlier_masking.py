"""Masks transient anomalies as missing values, so that no model is fitted to them.

Single values such as bulk orders and write-offs are detected in extreme_values.py. This module adds recent closures at
zero, and shocks, which are runs of values far outside the adjacent cycles that then end, such as a lockdown.
"""

from collections.abc import Sequence

import numpy as np

from fuzzytx.core.arrays import FloatArray
from fuzzytx.forecasting.constants import SETTINGS
from fuzzytx.forecasting.extreme_values import mask_extreme_values, mask_write_offs
from fuzzytx.forecasting.smoothing import compute_masked_quantile

_MIN_STEP_COUNT = 20
"""A shorter block has too few values to tell a closure from ordinary variation."""
_CLOSURE_CYCLE_COUNT = 8
"""Earlier closures are not masked, since they no longer bias the level and may recur next year."""
_CLOSURE_REFERENCE_STEPS = 400
"""Number of final steps that give the distribution of a series. More cost time, and are less relevant."""
_MAX_CLOSURE_PERIOD = 31
"""Closures are masked only if the shortest period is at most this many steps, as for a week of days."""
_QUARTERLY_AND_MONTHLY_PERIODS = (4, 12)
"""A whole quarter or month at zero is not a brief closure."""
_LOW_QUANTILE = 0.05
"""The quantile of the positive values that represents the low end of a series."""
_MIN_LOW_TO_MEDIAN_RATIO = 0.3
"""A series whose low end is under this fraction of its median can reach zero without a closure."""
_MAX_PHASE_ZERO_FRACTION = 0.15
"""Zeros that are at least this frequent at a phase are part of the seasonal pattern."""
_PERMANENT_CLOSURE_STEPS = 3
"""This many final zeros may be a permanent closure, and are not masked."""

_MIN_SHOCK_CYCLE_COUNT = 3
"""A value needs two other cycles to be compared with."""
_WORKING_WEEK_PERIODS = (5, 6)
"""The periods of a week of business days."""
_DIFFERENCE_QUANTILE = 0.7
"""The quantile of the absolute seasonal differences that is their scale. Higher is inflated by the shock itself."""
_RANGE_MARGIN = 2
"""A shock is at least this many ranges outside the adjacent cycles, so that a volatile phase is not masked."""
_RECOVERY_STEPS = 3
"""Number of final steps that must be inliers for a shock in the last cycle to have ended."""


def mask_outliers(values: FloatArray, periods: Sequence[float]) -> FloatArray:
    """Return the block `values` with NaN at write-offs, extreme values, recent closures and shocks."""
    period = round(periods[0]) if periods else 1
    values = mask_extreme_values(mask_write_offs(values), period)
    if len(values) >= _MIN_STEP_COUNT:
        values = _mask_closures(values, period)
    return _mask_shocks(values, periods)


def _mask_closures(values: FloatArray, period: int) -> FloatArray:
    """Mask recent short runs of zeros in a series that is otherwise far from zero at that phase."""
    if period > _MAX_CLOSURE_PERIOD or period in _QUARTERLY_AND_MONTHLY_PERIODS:
        return values
    recent = values[-min(_CLOSURE_CYCLE_COUNT * period, _CLOSURE_REFERENCE_STEPS) :]
    candidate_indices = np.flatnonzero((recent == 0).any(axis=0))
    if not len(candidate_indices):
        return values

    reference = values[-_CLOSURE_REFERENCE_STEPS:, candidate_indices]
    is_positive = reference > 0
    low_quantile = compute_masked_quantile(reference, is_positive, _LOW_QUANTILE)
    median = compute_masked_quantile(reference, is_positive, 0.5)
    min_positive = reference.min(axis=0, where=is_positive, initial=np.inf)
    is_far_from_zero = low_quantile > np.maximum(_MIN_LOW_TO_MEDIAN_RATIO * median, min_positive)

    phase_indicators = np.arange(-len(reference), 0) % period == np.arange(period)[:, None]
    zero_counts = phase_indicators @ (reference == 0).astype(float)
    observation_counts = phase_indicators @ (~np.isnan(reference)).astype(float)
    zero_fractions = zero_counts / observation_counts.clip(1)
    is_rarely_zero = zero_fractions[np.arange(-len(recent), 0) % period] < _MAX_PHASE_ZERO_FRACTION

    is_zero = recent[:, candidate_indices] == 0
    is_closure = is_zero & is_rarely_zero & is_far_from_zero
    is_closure &= ~is_zero[-_PERMANENT_CLOSURE_STEPS:].all(axis=0)
    values = values.copy()
    values[-len(recent) :, candidate_indices] = np.where(is_closure, np.nan, recent[:, candidate_indices])
    return values


def _mask_shocks(values: FloatArray, periods: Sequence[float]) -> FloatArray:
    """Mask runs of values far outside the range of the same phase in the two cycles on each side.

    The cycle is the longest period, so neither a yearly peak nor a lasting level shift is a shock.
    """
    if not periods or len(values) < _MIN_SHOCK_CYCLE_COUNT * periods[-1]:
        return values
    # Compared with the adjacent weeks, Christmas would be classified as a shock.
    if periods[-1] % 7 == 0 or periods[-1] in _WORKING_WEEK_PERIODS:
        return values
    shortest_period = round(periods[0])
    lag = shortest_period * round(periods[-1] / shortest_period)
    differences = np.abs(values[lag:] - values[:-lag])
    difference_scale = compute_masked_quantile(differences, ~np.isnan(differences), _DIFFERENCE_QUANTILE)

    low, high = np.full((2, *values.shape), np.nan)
    neighbor_counts = np.zeros(values.shape, np.int8)
    for shift in (lag, 2 * lag):
        later = slice(shift, None)
        earlier = slice(-shift)
        for target, source in [(later, earlier), (earlier, later)]:
            low[target] = np.fmin(low[target], values[source])
            high[target] = np.fmax(high[target], values[source])
            neighbor_counts[target] += ~np.isnan(values[source])
    margin = np.maximum(SETTINGS.shock_threshold * difference_scale, _RANGE_MARGIN * (high - low))
    is_shock = (neighbor_counts > 1) & (difference_scale > 0) & ((values < low - margin) | (values > high + margin))
    # An isolated value may be a movable holiday, which the effect models should learn.
    padded = np.pad(is_shock, [(1, 1), (0, 0)])
    is_shock &= padded[:-2] | padded[2:]
    is_shock[-lag:] &= ~is_shock[-_RECOVERY_STEPS:].any(axis=0)
    return np.where(is_shock, np.nan, values)
