"""Detects the seasonal periods of series that have no calendar.

Peaks of the autocorrelation function are the candidates. A candidate is accepted if its seasonal pattern predicts
held-out cycles; it is then removed from the series, and the search is repeated.
"""

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.forecasting.local.fit import remove_seasonality
from fuzzytx.forecasting.smoothing import estimate_trend_cycle, normalize_series
from fuzzytx.timeseries.panel import Panel

_MAX_SERIES_COUNT = 200
"""Size of the sample of series. More give a less noisy autocorrelation, and cost proportionally more."""
_MAX_STEP_COUNT = 20_000
"""Number of final steps that are used. It bounds the cost, and the longest period that can be detected."""
_MAX_VALUE_COUNT = 200_000
"""Bound on series × steps, so that fewer series are sampled if they are long."""
_MIN_OBSERVATION_COUNT = 8
"""A series with fewer observations has no usable autocorrelation."""
_MAX_PERIOD_COUNT = 2
"""Each further period costs another search, and risks a false detection."""
_PEAKS_PER_DETRENDING = 4
"""Number of candidates from each of the two detrending methods. Each candidate costs one seasonal fit."""
_MIN_Z_SCORE = 4.0
"""The z-score that a period needs in a single series. Lower accepts more spurious periods."""
_MAX_THRESHOLD_REDUCTION = 2
"""The mean z-score of many series is less noisy, so `_MIN_Z_SCORE` is divided by series_count^(1/4), up to this."""
_UNRELATED_PERIOD_PENALTY = 2
"""Divides the z-score of a second period that is not a multiple of the first, which is rare."""
_MIN_DIVISOR_SCORE_RATIO = 0.35
"""A divisor of the best lag is preferred if it has this fraction of its score. Higher returns more multiples."""
_MIN_PEAK_STANDARD_ERRORS = 1.5
"""Minimum autocorrelation of a peak, in units of 1/sqrt(n). It is lenient, because candidates are validated later."""
_MAX_EXACT_PEAK_LAG = 12
"""Above this lag, noise can displace the peak of a smooth wave."""
_PEAK_TOLERANCE = 2
"""Number of lags on each side of such a peak that are also candidates."""


def detect_periods(panel: Panel) -> list[float]:
    """Return, in ascending order, the autocorrelation peaks whose seasonal patterns predict held-out cycles."""
    observation_counts = panel.count_observations()
    min_count = max(_MIN_OBSERVATION_COUNT, np.median(observation_counts) / 2)
    usable_indices = np.flatnonzero(observation_counts >= min_count)
    if not len(usable_indices):
        return []
    step_count = min(_MAX_STEP_COUNT, int(panel.lengths[usable_indices].max()))
    sample_size = min(_MAX_SERIES_COUNT, _MAX_VALUE_COUNT // step_count)
    stride = -(-len(usable_indices) // sample_size)
    values = panel.take(usable_indices[::stride]).to_block(step_count)
    observed_mask = ~np.isnan(values)
    values = normalize_series(values, observed_mask)[0]
    min_score = _MIN_Z_SCORE / min(_MAX_THRESHOLD_REDUCTION, values.shape[1] ** 0.25)

    periods: list[float] = []
    while len(periods) < _MAX_PERIOD_COUNT:
        adjusted = remove_seasonality(values, observed_mask, sorted(periods))[0]
        scores = {
            lag: _score_candidate_period(adjusted, observed_mask, lag, periods)
            for lag in _find_autocorrelation_peaks(adjusted, observed_mask)
            if all(period % lag for period in periods)
        }
        best_lag = max(scores, key=scores.__getitem__, default=0)
        if not best_lag or scores[best_lag] < min_score:
            break
        # A multiple of a period fits at least as well as the period; what it adds is found in the next iteration.
        min_divisor_score = _MIN_DIVISOR_SCORE_RATIO * scores[best_lag]
        periods.append(min(lag for lag, score in scores.items() if best_lag % lag == 0 and score >= min_divisor_score))
    return sorted(periods)


def _score_candidate_period(
    adjusted: FloatArray, observed_mask: BoolArray, lag: int, accepted_periods: list[float]
) -> float:
    """Return the mean z-score of the seasonal pattern of period `lag`, divided by a penalty."""
    _, (pattern,) = remove_seasonality(adjusted, observed_mask, [lag])
    # A long period has few cycles to be validated on.
    penalty = 1 + 2 * lag / len(adjusted)
    if any(lag % period for period in accepted_periods):
        penalty *= _UNRELATED_PERIOD_PENALTY
    return float(np.mean(pattern.z_score)) / penalty


def _find_autocorrelation_peaks(imputed: FloatArray, observed_mask: BoolArray) -> list[int]:
    """Return the lags of the highest autocorrelation peaks of the differenced block and of the detrended block."""
    step_count = len(imputed)
    trend = estimate_trend_cycle(imputed, observed_mask.argmax(axis=0), max(3, step_count // 4))
    highest_peaks: list[list[int]] = []
    for detrended in (np.diff(imputed, axis=0, prepend=imputed[:1]), imputed - trend):
        centered = (detrended - detrended.mean(axis=0, where=observed_mask)) * observed_mask
        # By the Wiener-Khinchin theorem, the mean normalized spectrum gives the mean autocorrelation of the series.
        spectrum = np.abs(np.fft.rfft(centered, 2 * step_count, axis=0)) ** 2
        mean_spectrum = (spectrum / (spectrum.sum(axis=0) + 1e-300)).mean(axis=1)
        correlations = np.fft.irfft(mean_spectrum)[: step_count // 2 + 1]
        min_correlation = correlations[0] * _MIN_PEAK_STANDARD_ERRORS / np.sqrt(observed_mask.sum())
        interior = correlations[2:-1]
        is_peak = (interior > correlations[1:-2]) & (interior >= correlations[3:]) & (interior > min_correlation)
        lags = np.flatnonzero(is_peak) + 2
        highest_peaks.append(lags[np.argsort(-correlations[lags], kind="stable")][:_PEAKS_PER_DETRENDING].tolist())
    differenced_lags, detrended_lags = highest_peaks
    peak_lags = differenced_lags + detrended_lags
    # Noise can displace the peak of a smooth wave; the seasonal fit, which spans its multiples, finds the exact lag.
    inexact_lags = [lag for lag in detrended_lags if lag > _MAX_EXACT_PEAK_LAG]
    if inexact_lags:
        shortest_lag = min(inexact_lags)
        peak_lags += range(shortest_lag - _PEAK_TOLERANCE, shortest_lag + _PEAK_TOLERANCE + 1)
    return sorted(set(peak_lags))
