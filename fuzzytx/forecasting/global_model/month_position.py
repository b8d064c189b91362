"""Withholds the position in the month from the boosted models, unless its effect recurs from month to month.

The rows of many series on one date share that date's noise, so a booster takes a few unusual dates for strong evidence.
Here each month is one observation: the contrast between a window of days and the rest of that month. Yuen's test of the
trimmed mean contrast needs most months to agree, and a few unusual ones can neither create an effect nor hide one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
lazy from scipy.special import stdtr

from fuzzytx.core.arrays import Array, BoolArray, FloatArray
from fuzzytx.forecasting.global_model.baseline import SeasonalBaseline
from fuzzytx.forecasting.global_model.block import EPSILON, SeasonalPeriods, SeriesBlock, compute_nanmean
from fuzzytx.forecasting.global_model.constants import SETTINGS
from fuzzytx.forecasting.global_model.training import sample_series_indices
from fuzzytx.forecasting.smoothing import compute_masked_quantile
from fuzzytx.timeseries.covariates import CALENDAR_GROUP
from fuzzytx.timeseries.panel import Panel

_SIGNIFICANCE_LEVEL = 0.05
"""The probability that the features are retained without an effect, over all the windows and series."""
_TRIMMED_FRACTION = 0.2
"""Fraction of the months that is trimmed at each end. More tolerates more unusual months, with less power."""
_WINDOW_DAYS = (1, 3, 7, 15)
"""The widths of the windows: one date, a date that moves to a working day, a week, and half a month."""
_MAX_MONTH_DAYS = 31
_MAX_TESTED_MONTHS = 60
"""Number of final months that are tested. Older ones cost time, and have little weight in the models."""
_FIXED_DATE_MONTHS = 24
"""From this many months of daily steps the features are retained, since they also identify dates that recur yearly."""


def screen_month_position(panel: Panel, periods: Sequence[float]) -> tuple[Panel, bool]:
    """Test the effect of the position in the month.

    Returns:
        The panel to train on, in which the unsupported features are constant; and whether the effect is significant.
    """
    exogenous = panel.exogenous
    assert exogenous is not None
    # For steps from a day to half a month, the first numeric features count the days from each end of the month.
    feature_indices = [
        index
        for index, column in enumerate(exogenous.columns)
        if column.group == CALENDAR_GROUP and not column.category_count
    ][:2]
    if len(feature_indices) < 2 or exogenous.steps_per_day > 1:
        return panel, False
    days, days_to_end = exogenous.calendar_values[feature_indices]
    day_differences = np.diff(days)
    step_days = int(compute_masked_quantile(day_differences[:, None], day_differences[:, None] > 0, 0.5)[0])
    month_steps = len(days) / (1 + (day_differences < 0).sum())

    recent_panel = panel.take_last(int(_MAX_TESTED_MONTHS * month_steps))
    deviations = _compute_deviations_by_tick(recent_panel, SeasonalPeriods.from_periods(periods, exogenous), len(days))
    contrasts = _compute_monthly_contrasts(deviations, days, _build_windows(days, days_to_end, step_days))
    p_values = _compute_trimmed_p_values(contrasts).min(axis=0) * contrasts.shape[1]
    # The mean of the series has half of the significance level, and the individual series share the other half.
    series_p_value = p_values[1:].min(initial=1) * max(1, len(p_values) - 1)
    is_significant = bool(2 * min(p_values[0], series_p_value) < _SIGNIFICANCE_LEVEL)
    if is_significant or (step_days == 1 and panel.lengths.max() >= _FIXED_DATE_MONTHS * month_steps):
        return panel, is_significant
    calendar_values = exogenous.calendar_values.copy()
    calendar_values[feature_indices] = 0
    return replace(panel, exogenous=replace(exogenous, calendar_values=calendar_values)), False


def _compute_deviations_by_tick(panel: Panel, seasonal_periods: SeasonalPeriods, tick_count: int) -> FloatArray:
    """Return the scaled deviations from the baseline, shape (tick_count, column_count), with NaN where unobserved.

    The first column is the mean of the series. Each series follows, if they are few enough to have their own effects.
    """
    block = SeriesBlock.from_panel(panel.take(sample_series_indices(panel)))
    baseline = SeasonalBaseline.from_values(block.values, block.is_nonnegative, seasonal_periods)
    step_indices, series_indices = np.nonzero(~np.isnan(block.values))
    ticks = block.ticks[step_indices, series_indices]
    deviations = ((block.values - baseline.compute_expected_values()) / baseline.scale)[step_indices, series_indices]
    counts = np.bincount(ticks, minlength=tick_count)
    means = np.bincount(ticks, deviations, tick_count) / np.where(counts, counts, np.nan)
    if not 1 < len(panel) <= SETTINGS.max_series_categories:
        return means[:, None]
    series_deviations = np.full((tick_count, block.values.shape[1]), np.nan)
    series_deviations[ticks, series_indices] = deviations
    return np.column_stack([means, series_deviations])


def _build_windows(days: Array, days_to_end: Array, step_days: int) -> BoolArray:
    """Return whether each tick is in each window of the month, shape (window_count, tick_count). `days` start at 0."""
    windows = []
    for width in sorted({max(width, step_days) for width in _WINDOW_DAYS}):
        windows += [(days - start) % _MAX_MONTH_DAYS < width for start in range(0, _MAX_MONTH_DAYS, (width + 1) // 2)]
        if width < days_to_end.max():
            windows.append(days_to_end <= width)
    # The last step that starts in each month.
    windows.append(np.append(np.diff(days) < 0, False))
    return np.array(windows)


def _compute_monthly_contrasts(deviations: FloatArray, days: Array, windows: BoolArray) -> FloatArray:
    """Return the mean inside each window minus that outside it, shape (month_count, window_count, column_count)."""
    contrasts = []
    for ticks in np.split(np.arange(len(days)), np.flatnonzero(np.diff(days) < 0) + 1):
        weights = np.array([windows[:, ticks], ~windows[:, ticks]], float)
        counts = weights @ ~np.isnan(deviations[ticks])
        inside, outside = weights @ np.nan_to_num(deviations[ticks]) / np.where(counts, counts, np.nan)
        contrasts.append(inside - outside)
    return np.array(contrasts)


def _compute_trimmed_p_values(samples: FloatArray) -> FloatArray:
    """Return the two-sided p-value of Yuen's test that the trimmed mean along the first axis is 0. NaN is skipped."""
    sorted_samples = np.sort(samples, axis=0)
    counts = (~np.isnan(samples)).sum(axis=0)
    trimmed_counts = (_TRIMMED_FRACTION * counts).astype(int)
    retained_counts = counts - 2 * trimmed_counts
    low, high = np.take_along_axis(sorted_samples, np.array([trimmed_counts, counts - 1 - trimmed_counts]), axis=0)
    winsorized = sorted_samples.clip(low, high)
    trimmed_sums = np.nansum(winsorized, axis=0) - trimmed_counts * (low + high)
    squared_deviations = np.nansum(np.square(winsorized - compute_nanmean(winsorized)), axis=0)
    degrees_of_freedom = (retained_counts - 1).clip(1)
    sum_deviation = np.sqrt(squared_deviations * retained_counts / degrees_of_freedom) + EPSILON
    p_values = 2 * stdtr(degrees_of_freedom, -np.abs(trimmed_sums) / sum_deviation)
    return np.where(retained_counts > 1, p_values, 1)
