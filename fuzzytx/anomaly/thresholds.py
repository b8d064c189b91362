"""The expected range of a checked step, and the test of a window's mean score.

A score is a standardized forecast error, and a tail score is a score divided by the scale of its series' tail. A
two-sided array has the lower side first. `fuzzytx.anomaly.residuals` computes them.
"""

from collections.abc import Sequence

import numpy as np

from fuzzytx.anomaly.constants import SETTINGS
from fuzzytx.anomaly.level_tracking import StepForecasts
from fuzzytx.anomaly.quantiles import compute_t_quantile
from fuzzytx.anomaly.reference_statistics import ReferenceStatistics
from fuzzytx.anomaly.residuals import SIDE_SIGNS, compute_window_means
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray

# With fewer past windows, the standard deviation of their means is too uncertain to test a window against.
_MIN_PAST_WINDOW_COUNT = 3
# The floor on the degrees of freedom of Student's t. With fewer, the range would be too wide to flag anything.
_MIN_DEGREES_OF_FREEDOM = 2
# A value counts as a past peak after this many steps, so that it does not mask the rest of its own excursion.
_PEAK_LAG = 2


def estimate_max_score_quantile(tail_scores: Sequence[FloatArray], is_intermittent: Sequence[BoolArray]) -> FloatArray:
    """Estimate the 1 - `SETTINGS.past_alarm_rate` quantile of each past step's maximum tail score over all series.

    Args:
        tail_scores: `ResidualStatistics.tail_scores` of each group of series.
        is_intermittent: For each group, the mask of its intermittent series, which are a separate stratum.

    Returns:
        Shape (2 sides, 2 strata), regular series first, with a margin for a small number of steps.
    """
    step_count = max(scores.shape[1] for scores in tail_scores)
    step_maxima = np.zeros((2, 2, step_count))
    for scores, strata in zip(tail_scores, is_intermittent, strict=True):
        # The groups are aligned at their last step. `maxima` is a view, so this updates `step_maxima`.
        for stratum, maxima in enumerate(step_maxima[..., -scores.shape[1] :].swapaxes(0, 1)):
            np.fmax(maxima, np.fmax.reduce(scores[..., strata == stratum], axis=2, initial=0), out=maxima)
    descending_maxima = -np.sort(-step_maxima, axis=2)
    # At least the largest of several maxima is skipped, since it may be a past anomaly.
    rank = min(step_count - 1, max(1, int(SETTINGS.past_alarm_rate * step_count)))
    return np.asarray(descending_maxima[..., rank] * (1 + SETTINGS.small_sample_window_count / step_count))


def _compute_t_threshold(z_threshold: float, sample_sizes: IntArray) -> FloatArray:
    """Widen `z_threshold` for a standard deviation from `sample_sizes` scores, by Student's t distribution."""
    degrees_of_freedom = np.maximum(sample_sizes * SETTINGS.robust_std_efficiency, _MIN_DEGREES_OF_FREEDOM)
    return compute_t_quantile(z_threshold, degrees_of_freedom)


def _update_peaks(peaks: FloatArray, next_larger_peaks: FloatArray, values: FloatArray) -> FloatArray:
    """Return, at each step, the peak of a given rank after the largest of the earlier `values` joins the history.

    `values` has shape (2, steps, series), and larger is more extreme on both sides.
    """
    earlier = np.pad(values, [(0, 0), (_PEAK_LAG, 0), (0, 0)], constant_values=np.nan)[:, :-_PEAK_LAG]
    return np.asarray(np.fmax(peaks, np.minimum(next_larger_peaks, np.fmax.accumulate(earlier, axis=1))))


def compute_expected_range(
    reference: ReferenceStatistics,
    forecasts: StepForecasts,
    observed: FloatArray,
    z_threshold: float,
    panel_thresholds: FloatArray,
) -> FloatArray:
    """Return the lower and the upper bound of each step, shape (2, steps, series).

    A step's bounds depend only on the earlier steps of `observed`, shape (steps, series), which is NaN in an outage.
    The range is the widest of four, so a value outside it meets all of these criteria:

    - Significant: beyond the t threshold from both the local and the moving-average forecast. Or beyond it from the
      long-run forecast, beyond `SETTINGS.drift_z_fraction` of it from those two, and outside `recent_range`.
    - Novel: with an error above `SETTINGS.peak_error_margin` times the second largest or, for a value beyond the third
      most extreme, `SETTINGS.record_error_margin` times.
      Under `use_collapse_rule`, a significant drop below `SETTINGS.collapse_ratio` times the forecast qualifies too.
    - Rare across the panel: its tail score is beyond `panel_thresholds`, shape (2, series).
    - For event counts, outside the Poisson range. For other series its bounds are NaN, and suppress nothing.
    """
    statistics = reference.step_statistics
    t_threshold = _compute_t_threshold(z_threshold, statistics.sample_sizes)

    # Every limit below is multiplied by `SIDE_SIGNS`, so that the maximum is the wider one on both sides.
    def to_limits(scores: FloatArray, expected: FloatArray = forecasts.forecast_min_max) -> FloatArray:
        return np.asarray(SIDE_SIGNS * reference.scaler.to_values(SIDE_SIGNS * scores, expected))

    long_run_threshold = _compute_t_threshold(z_threshold, reference.long_run_sample_sizes)
    long_run_limits = to_limits(long_run_threshold * reference.long_run_std, forecasts.long_run_forecast)
    # Once all the recent values are beyond it, the series has settled at a new level.
    is_settled = SIDE_SIGNS * forecasts.recent_range[::-1] > long_run_limits
    drift_z_fractions = np.where(is_settled, SETTINGS.settled_drift_z_fraction, SETTINGS.drift_z_fraction)
    drift_limits = np.fmax.reduce(
        np.broadcast_arrays(
            long_run_limits,
            to_limits(drift_z_fractions * t_threshold * statistics.std),
            SIDE_SIGNS * forecasts.recent_range,
        )
    )
    significance_limits = np.minimum(to_limits(t_threshold * statistics.std), drift_limits)
    scores = SIDE_SIGNS * reference.scaler.to_scores(observed, forecasts.forecast_min_max)
    second_peaks = _update_peaks(statistics.second_peaks[:, None], statistics.largest_peaks[:, None], scores)
    second_extremes, third_extremes = SIDE_SIGNS * reference.historical_ranges
    record_limits = np.maximum(
        _update_peaks(third_extremes, second_extremes, SIDE_SIGNS * observed),
        to_limits(SETTINGS.record_error_margin * second_peaks),
    )
    novelty_limits = np.minimum(to_limits(SETTINGS.peak_error_margin * second_peaks), record_limits)
    collapse_limit = np.maximum(
        to_limits(SETTINGS.collapse_z_margin * t_threshold * statistics.std)[0],
        -SETTINGS.collapse_ratio * forecasts.forecast_min_max[0],
    )
    np.minimum(novelty_limits[0], collapse_limit, out=novelty_limits[0], where=reference.use_collapse_rule)
    panel_limits = to_limits((panel_thresholds * statistics.tail_scales)[:, None])
    rates = np.maximum(forecasts.forecast_min_max, reference.poisson.min_rate)
    poisson_limits = SIDE_SIGNS * reference.poisson.compute_bounds(rates, z_threshold)
    return np.asarray(SIDE_SIGNS * np.fmax.reduce([significance_limits, novelty_limits, panel_limits, poisson_limits]))


def mark_window_anomalies(
    observed: FloatArray,
    forecast_min_max: FloatArray,
    reference: ReferenceStatistics,
    z_threshold: float,
    panel_thresholds: FloatArray,
) -> BoolArray:
    """Mark the steps that contribute to an anomalous mean score over the window, such as a day at half the volume.

    `observed` has shape (steps, series), `forecast_min_max` (2, steps, series), and `panel_thresholds` (2, series).
    """
    statistics = reference.window_statistics
    scores = SIDE_SIGNS * reference.scaler.to_scores(observed, forecast_min_max)
    limits = np.maximum(
        SETTINGS.window_peak_error_margin * statistics.second_peaks, panel_thresholds * statistics.tail_scales
    )
    limits = np.maximum(limits, _compute_t_threshold(z_threshold, statistics.sample_sizes) * statistics.std)
    rates = np.maximum(forecast_min_max, reference.poisson.min_rate)
    total_bounds = reference.poisson.compute_bounds(
        rates.sum(axis=1, where=~np.isnan(observed), keepdims=True), z_threshold
    )
    is_in_poisson_range = (SIDE_SIGNS * (np.nansum(observed, axis=0) - total_bounds) <= 0)[:, 0]
    has_enough_windows = statistics.sample_sizes >= _MIN_PAST_WINDOW_COUNT
    is_anomalous = (compute_window_means(scores) > limits) & has_enough_windows & ~is_in_poisson_range
    # A step contributes if its score is beyond half the limit for the mean.
    return np.asarray((is_anomalous[:, None] & (scores > limits[:, None] / 2)).any(axis=0))
