"""The test of the mean of all series, which shows a small change that most of them share."""

from collections.abc import Callable, Sequence

import numpy as np

from fuzzytx.anomaly.detection_result import DetectionResult
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.forecasting.local.fit import compute_history_length
from fuzzytx.forecasting.smoothing import compute_masked_quantile, interpolate_missing
from fuzzytx.timeseries.panel import Panel

# The mean of fewer series adds little to testing each of them.
_MIN_AGGREGATED_SERIES_COUNT = 3
# A series joins that mean only if more than this fraction is observed. Lower lets interpolated gaps distort the mean.
_MIN_OBSERVED_FRACTION = 0.9


def mark_cross_series_anomalies(
    result: DetectionResult,
    panel: Panel,
    adjusted: Panel,
    periods: Sequence[float],
    window_lengths: IntArray,
    check_mean: Callable[[Panel], DetectionResult],
) -> None:
    """Flag in `result`, in place, the series that moved with their mean at the steps where that is an anomaly.

    Args:
        result: The outcome of checking each series of `panel`.
        panel: The series.
        adjusted: The series without their covariate and holiday effects.
        periods: The seasonal periods, in steps.
        window_lengths: Shape (series,). The number of last steps that are checked.
        check_mean: Checks the longest of those windows in a panel of one series.
    """
    decomposition = result.decomposition
    max_window_length = int(window_lengths.max(initial=1))
    # A series with an anomaly could move the mean by itself.
    has_anomaly = decomposition.is_anomaly[panel.get_last_indices(max_window_length)].any(axis=0)
    eligible_indices = np.flatnonzero((window_lengths == max_window_length) & ~has_anomaly)
    eligible = adjusted.take(eligible_indices).take_last(compute_history_length(periods))
    if len(eligible) < _MIN_AGGREGATED_SERIES_COUNT:
        return
    mean_series = _compute_cross_series_mean(eligible, max_window_length)
    if not len(mean_series):
        return

    # The values of a panel end with a NaN sentinel, which index -1 refers to.
    mean_panel = Panel(np.append(mean_series, np.nan), np.zeros(1, int), np.array([len(mean_series)]))
    mean_result = check_mean(mean_panel)
    mean_decomposition = mean_result.decomposition
    mean_errors = mean_series - mean_result.reference_values[:-1]
    # Shape (steps, 1): the sign of the mean's error where it is an anomaly, and otherwise 0.
    anomaly_signs = (np.sign(mean_errors) * mean_decomposition.is_anomaly[:-1])[-max_window_length:, None]
    value_indices = eligible.get_last_indices(max_window_length)
    expected = result.expected[value_indices]
    errors = panel.values[value_indices] - expected
    relative_errors = anomaly_signs * errors / np.where(expected, np.abs(expected), np.nan)
    # Flag the series that moved in the mean's direction by more than half the median of those that did.
    median_error = compute_masked_quantile(relative_errors.T, relative_errors.T > 0, 0.5)[:, None]
    flagged_indices = value_indices[(relative_errors > median_error / 2) & ~decomposition.is_anomaly[value_indices]]
    decomposition.is_anomaly[flagged_indices] = True
    result.is_cross_series_anomaly[flagged_indices] = True


def _compute_cross_series_mean(panel: Panel, max_window_length: int) -> FloatArray:
    """Average the nearly complete, non-negative series, each divided by its historical mean.

    Returns:
        One value per step of the median series length, or an empty array if too few series qualify.
    """
    step_count = int(np.median(panel.lengths))
    if step_count <= max_window_length:
        return np.empty(0)
    sums = np.zeros(step_count)
    series_count = 0
    for series_indices in panel.iter_length_groups():
        values = panel.take(series_indices).to_block(step_count)
        is_observed = ~np.isnan(values)
        means = np.nansum(values[:-max_window_length], axis=0) / is_observed[:-max_window_length].sum(axis=0).clip(1)
        is_complete = (is_observed.mean(axis=0) > _MIN_OBSERVED_FRACTION) & is_observed[-max_window_length:].all(axis=0)
        is_included = is_complete & ~(values < 0).any(axis=0) & (means > 0)
        sums += (interpolate_missing(values, is_observed)[:, is_included] / means[is_included]).sum(axis=1)
        series_count += is_included.sum()
    return sums / series_count if series_count >= _MIN_AGGREGATED_SERIES_COUNT else np.empty(0)
