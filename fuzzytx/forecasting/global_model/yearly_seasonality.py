"""A multiplicative yearly seasonality that the non-negative series share, each to its own degree."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.forecasting.global_model.block import (
    EPSILON,
    MAX_COARSE_STEPS_PER_YEAR,
    MovingAverages,
    SeasonalPeriods,
    SeriesBlock,
    compute_nanmean,
)
from fuzzytx.forecasting.smoothing import compute_masked_quantile

_SHRINKAGE_THRESHOLD = 2
"""A pooled profile with at most this squared z-score is shrunk to zero. Higher drops weak but real seasonality."""
_MAX_PHASE_COUNT = 122
"""Maximum number of phases in a year, about three days each. More resolve sharper peaks, with more noise."""
_MIN_SEASONAL_SERIES = 3
"""Minimum number of series for a pooled seasonality, whose standard error comes from their dispersion."""
_MIN_OBSERVED_YEARS = 0.9
"""A series needs this many years of observations for its yearly mean to be free of seasonality."""
_MAX_RELATIVE_DEVIATION = 10
"""Cap on a deviation from the yearly mean, so that one outlier cannot determine a seasonal index."""
_MIN_SEASONAL_VARIANCE = 0.05
"""Added to the variance of a series before it is inverted, so that a flat series cannot dominate the seasonality."""
_MAX_ONE_OFF_YEARS = 0.08
"""A peak or dip of up to this length, a month, counts only if it recurs. A longer one is part of the season."""
_MIN_ONE_OFF_RATIO = 4
"""A one-off is this many times the median departure. Smaller ones are noise, which the mean of the years reduces."""
_MAX_SHIFT_YEARS = 0.018
"""A peak recurs if another year has it within this time, about a week, by which weekday-bound dates move."""
_MIN_RECURRING_FRACTION = 0.3
"""It recurs if it has this fraction of its size there. Higher would drop peaks whose size varies."""
_MIN_SEASONAL_INDEX = 0.2
"""Floor on a seasonal index, so that dividing by it does not amplify noise."""
_PRIOR_LOADING_YEARS = 0.3
"""Weight, in years of data, of the prior that a series follows the pooled seasonality with a loading of 1."""
_MAX_LOADING = 1.5
"""Cap on a loading. It is an exponent, so a large one would exaggerate the seasonal peaks."""


def compute_yearly_phases(ticks: IntArray, steps_per_year: float, phase_count: int) -> IntArray:
    """Return which of `phase_count` equal parts of the year contains the midpoint of each tick."""
    return np.asarray(((ticks + 0.5) / (steps_per_year or 1) % 1 * phase_count).astype(int))


def fit_yearly_seasonality(
    block: SeriesBlock, seasonal_periods: SeasonalPeriods, seasonal_indices: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return the pooled `seasonal_indices`, which are estimated if they are None, and each series' loading."""
    values = block.values
    series_count = values.shape[1]
    steps_per_year = seasonal_periods.steps_per_year
    is_eligible = block.is_nonnegative & ((~np.isnan(values)).sum(axis=0) >= _MIN_OBSERVED_YEARS * steps_per_year)
    if seasonal_indices is None:
        phase_count = min(int(steps_per_year), _MAX_PHASE_COUNT)
        has_seasonality = int(is_eligible.sum()) >= _MIN_SEASONAL_SERIES
    else:
        phase_count = len(seasonal_indices)
        has_seasonality = phase_count >= 2
    if steps_per_year < 2 or not has_seasonality:
        return np.ones(1), np.zeros(series_count)

    if seasonal_periods.cycle_length > 1:
        cycle_means = MovingAverages(values).compute_centered(seasonal_periods.cycle_length)
        values = np.where(np.isnan(values), np.nan, cycle_means)
    level = MovingAverages(values).compute_centered(round(steps_per_year))
    deviations = np.where(is_eligible & (level > 0), values / (level + EPSILON) - 1, np.nan)
    deviations = deviations.clip(max=_MAX_RELATIVE_DEVIATION)
    observed_mask = ~np.isnan(deviations)
    phases = compute_yearly_phases(block.ticks, steps_per_year, phase_count)
    cells = (phases * series_count + np.arange(series_count))[observed_mask]
    counts, sums = (
        np.bincount(cells, terms, phase_count * series_count).reshape(phase_count, -1)
        for terms in (None, deviations[observed_mask])
    )
    profiles = sums / counts.clip(1)
    if seasonal_indices is None:
        series_weights = 1 / (np.nan_to_num(compute_nanmean(np.square(deviations))) + _MIN_SEASONAL_VARIANCE)
        one_off_profile: FloatArray = np.zeros(phase_count)
        if steps_per_year > MAX_COARSE_STEPS_PER_YEAR:
            yearly_cells = ((block.ticks + 0.5) / steps_per_year * phase_count).astype(int)
            one_off_profile = _estimate_one_off_profile(deviations, yearly_cells, series_weights, phase_count)
        seasonal_indices = _pool_seasonal_profiles(profiles - one_off_profile[:, None], counts, series_weights)

    # A loading is the regression slope of a series' profile on the pooled one, shrunk toward 1.
    pooled_profile = (seasonal_indices - 1)[:, None]
    prior = _PRIOR_LOADING_YEARS * steps_per_year * np.mean(np.square(pooled_profile)) + EPSILON
    cross_products = (counts * pooled_profile * profiles).sum(axis=0)
    loadings = (cross_products + prior) / ((counts * pooled_profile**2).sum(axis=0) + prior)
    if not np.ptp(seasonal_indices):
        seasonal_indices = np.ones(1)
    return seasonal_indices, loadings.clip(0, _MAX_LOADING) * block.is_nonnegative


def _estimate_one_off_profile(
    deviations: FloatArray, cells: IntArray, series_weights: FloatArray, phase_count: int
) -> FloatArray:
    """Return the part of the pooled profile that is due to brief peaks and dips which do not recur between the years.

    However many series share such a week, it is one observation. It is a large departure of the mean of the series
    from its running median, at a time of the year at which no other year has a similar one.

    Args:
        deviations: The relative deviation of each value from its yearly mean, shape (step_count, series_count).
        cells: `year · phase_count + phase` of each value.
        series_weights: The weight of each series.
        phase_count: The number of phases in a year.
    """
    cell_count = (int(cells.max()) // phase_count + 1) * phase_count
    weights = ~np.isnan(deviations) * series_weights
    weight_sums, sums = (
        np.bincount(cells.ravel(), terms.ravel(), cell_count)
        for terms in (weights, weights * np.nan_to_num(deviations))
    )
    means = sums / np.where(weight_sums > 0, weight_sums, np.nan)
    windows = _build_centered_windows(means, round(_MAX_ONE_OFF_YEARS * phase_count))
    departures = means - compute_masked_quantile(windows, ~np.isnan(windows), 0.5)
    sizes = np.abs(departures)
    is_large = sizes > _MIN_ONE_OFF_RATIO * compute_masked_quantile(sizes[:, None], ~np.isnan(sizes[:, None]), 0.5)

    neighbors = _build_centered_windows(departures, math.ceil(_MAX_SHIFT_YEARS * phase_count))
    is_compared = np.zeros(cell_count, bool)
    is_recurring = np.zeros(cell_count, bool)
    for shift in range(phase_count, cell_count, phase_count):
        is_compared |= ~np.isnan(np.roll(departures, shift))
        is_recurring |= (np.roll(neighbors, shift, axis=1) * departures > _MIN_RECURRING_FRACTION * sizes**2).any(
            axis=0
        )
    one_offs = departures * (is_large & is_compared & ~is_recurring)
    return np.nan_to_num(compute_nanmean(one_offs.reshape(-1, phase_count)))


def _build_centered_windows(values: FloatArray, radius: int) -> FloatArray:
    """Return the `values` within `radius` of each, shape (2·radius + 1, len(values)), with NaN beyond the ends."""
    return sliding_window_view(np.pad(values, radius, constant_values=np.nan), 2 * radius + 1).T


def _pool_seasonal_profiles(profiles: FloatArray, counts: Array, series_weights: FloatArray) -> FloatArray:
    """Return the seasonal indices: 1 plus the weighted mean of the series' profiles, shrunk by its standard error.

    Args:
        profiles: The mean relative deviation from the yearly mean at each phase, shape (phase_count, series_count).
        counts: The number of observations in each of those means.
        series_weights: The weight of each series.
    """
    weights = np.sqrt(counts) * series_weights
    weights /= weights.sum(axis=1, keepdims=True) + EPSILON
    mean_profile = (weights * profiles).sum(axis=1)
    variance = np.square(weights * (profiles - mean_profile[:, None])).sum(axis=1).mean()
    shrinkage = max(0, 1 - _SHRINKAGE_THRESHOLD * variance / (np.mean(np.square(mean_profile)) + EPSILON))
    return np.asarray(1 + mean_profile * shrinkage).clip(_MIN_SEASONAL_INDEX)
