"""Masks single extreme values, such as a bulk order or a write-off, as missing values.

Each test compares a value with the most extreme of the other values, and not with their typical dispersion. A second
value of similar size therefore keeps both: it indicates a level shift, a recurring peak or lumpy demand.
"""

from dataclasses import replace

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.forecasting.constants import SETTINGS
from fuzzytx.forecasting.smoothing import compute_masked_quantile, compute_running_median, interpolate_missing
from fuzzytx.timeseries.panel import Panel

_MIN_OTHER_COUNT = 5
"""Minimum number of other values for one to be extreme. If fewer are nonzero, the ratio rises in proportion."""
_MIN_NONZERO_COUNT = 2
"""Minimum number of those values that are nonzero. A single one may be the partial first step of a launch."""
_MAX_WRITE_OFF_FRACTION = 0.02
"""A series with more than one value of the opposite sign, and more than this fraction, is a signed series."""
_LOW_QUANTILE = 0.25
"""A series whose running median is under this quantile is near its low end, and may cross zero by itself."""
_RECENT_CYCLE_COUNT = 8
"""Number of final cycles that determine the level and the seasonal lags."""
_MIN_RECENT_STEPS = 60
"""Minimum length of that window. Shorter has too few values for their maximum to be reliable."""
_RELIABLE_RECENT_COUNT = 10
"""With fewer other nonzero values in that window, their largest deviation is often small, so the ratios rise."""
_MIN_RELATIVE_DEVIATION = 0.75
"""A deviation under this fraction of the median may be a lasting step, as in a price or a stock level."""
_FINAL_STEP_COUNT = 3
"""A peak in this many final steps would dominate the level, so it has a lower ratio, even if it may be seasonal."""


def mask_panel_write_offs(panel: Panel) -> Panel:
    """Return `panel` with NaN at the values that `mask_write_offs` masks."""
    if not (panel.values < 0).any():
        return panel
    values = panel.values.copy()
    for series_indices in panel.iter_length_groups():
        group = panel.take(series_indices)
        block = mask_write_offs(group.to_block())
        value_indices = group.get_last_indices(len(block))
        values[value_indices[np.isnan(block) & (value_indices >= 0)]] = np.nan
    return replace(panel, values=values)


def mask_write_offs(values: FloatArray) -> FloatArray:
    """Mask the rare values of the opposite sign in the block `values`, unless their series approaches zero there."""
    positive_counts = (values > 0).sum(axis=0)
    negative_counts = (values < 0).sum(axis=0)
    opposite_counts = np.minimum(positive_counts, negative_counts)
    max_counts = np.maximum(1, _MAX_WRITE_OFF_FRACTION * (positive_counts + negative_counts))
    indices = np.flatnonzero((opposite_counts > 0) & (opposite_counts <= max_counts) & _has_enough_values(values))
    if not len(indices):
        return values

    amounts = values[:, indices] * np.sign(positive_counts - negative_counts)[indices]
    is_opposite = amounts < 0
    is_amount = amounts >= 0
    minimum, low_quantile, median = (
        compute_masked_quantile(amounts, is_amount, probability) for probability in (0, _LOW_QUANTILE, 0.5)
    )
    running_median = compute_running_median(interpolate_missing(amounts, ~np.isnan(amounts)))
    is_gradual = (running_median < low_quantile) & (minimum - amounts < median - minimum)
    is_gradual[1:] |= is_opposite[:-1]
    crosses_zero = (is_opposite & is_gradual).any(axis=0)
    values = values.copy()
    values[:, indices] = np.where(is_opposite & ~crosses_zero, np.nan, values[:, indices])
    return values


def mask_extreme_values(values: FloatArray, period: int) -> FloatArray:
    """Mask the value of each series that is far beyond all its others, and that far beyond its other recent ones.

    Args:
        values: A block, shape (step_count, series_count).
        period: The shortest seasonal period in steps, or 1 if there is none.
    """
    magnitudes = np.abs(np.nan_to_num(values))
    other_counts = (np.count_nonzero(magnitudes, axis=0) - 1).clip(1, _MIN_OTHER_COUNT)
    ratios = SETTINGS.extreme_value_ratio * _MIN_OTHER_COUNT / other_counts
    values = np.where(_flag_dominant_values(magnitudes, ratios) & _has_enough_values(values), np.nan, values)
    recent = values[-max(_MIN_RECENT_STEPS, _RECENT_CYCLE_COUNT * period) :]
    recent[_flag_recent_extremes(recent, period)] = np.nan
    return values


def _has_enough_values(values: FloatArray) -> BoolArray:
    """Return whether each series has enough values, and enough nonzero ones, to compare one with the others."""
    observation_counts = (~np.isnan(values)).sum(axis=0)
    return np.asarray((observation_counts > _MIN_OTHER_COUNT) & ((np.abs(values) > 0).sum(axis=0) > _MIN_NONZERO_COUNT))


def _flag_recent_extremes(recent: FloatArray, period: int) -> BoolArray:
    """Flag the value of each series whose deviation from the nonzero median is far above every other deviation."""
    is_nonzero = np.abs(recent) > 0
    median = compute_masked_quantile(recent, is_nonzero, 0.5)
    deviations = np.where(is_nonzero, np.abs(recent - median), 0)
    other_counts = is_nonzero.sum(axis=0) - 1
    ratio_factors = _RELIABLE_RECENT_COUNT / other_counts.clip(1, _RELIABLE_RECENT_COUNT)
    is_extreme = _flag_dominant_values(deviations, SETTINGS.recent_extreme_ratio * ratio_factors)
    # A final value that follows the second largest deviation continues a rise, and does not get the lower ratio.
    follows_rise = np.zeros_like(is_nonzero)
    follows_rise[1:] = deviations[:-1] >= np.where(deviations < deviations.max(axis=0), deviations, 0).max(axis=0)
    is_final_extreme = _flag_dominant_values(deviations, SETTINGS.final_extreme_ratio * ratio_factors) & ~follows_rise
    is_extreme[-_FINAL_STEP_COUNT:] |= is_final_extreme[-_FINAL_STEP_COUNT:]
    is_extreme &= (deviations > _MIN_RELATIVE_DEVIATION * np.abs(median)) & (other_counts >= _MIN_OTHER_COUNT)

    # A peak at a phase that only one cycle has observed may recur in the next cycle.
    observed_mask = ~np.isnan(recent)
    spans_cycle = observed_mask[: max(0, len(recent) - period + 1)].any(axis=0)
    may_be_seasonal = observed_mask & spans_cycle
    may_be_seasonal[period:] &= ~observed_mask[:-period]
    may_be_seasonal[:-period] &= ~observed_mask[period:]
    may_be_seasonal[-_FINAL_STEP_COUNT:] = False
    return np.asarray(is_extreme & ~may_be_seasonal)


def _flag_dominant_values(magnitudes: FloatArray, ratio: float | FloatArray) -> BoolArray:
    """Flag the entry of each column of `magnitudes` that exceeds `ratio` times every other entry, if there is one."""
    is_large = magnitudes >= magnitudes.max(axis=0) / ratio
    return np.asarray(is_large & (is_large.sum(axis=0) == 1))
