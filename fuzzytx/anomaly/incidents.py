"""Isolated zeros and sudden level shifts in the history.

They are masked before fitting, so that the check does not learn an ongoing incident as the baseline. A block is an
array of shape (steps, series), and a phase is a position in the seasonal cycle.
"""

from collections.abc import Sequence

import numpy as np

from fuzzytx.anomaly.constants import SETTINGS
from fuzzytx.anomaly.residuals import estimate_robust_std
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.smoothing import compute_masked_quantile

# The fewest cycles whose median by phase is robust to one faulty cycle.
_MIN_CYCLE_COUNT = 3
# A few runs of zeros are rare only below this rate of starting one, since a short series cannot have many.
_MAX_RARE_OUTAGE_RATE = 0.1
# A shift can stay masked for this many steps even if the cycle is shorter. Longer delays accepting a new level.
_MIN_SHIFT_DURATION_LIMIT = 7
# A shift is measured against this many earlier cycles, and at least this many steps. More are steadier, but staler.
_REFERENCE_CYCLE_COUNT = 8
_MIN_REFERENCE_STEPS = 24
# The quantile of earlier absolute deviations that a shift is compared with. The maximum would follow a single outlier.
_REFERENCE_QUANTILE = 0.95


def mark_incidents(values: FloatArray, periods: Sequence[float]) -> BoolArray:
    """Mark a block's rare zeros, and any level shift that began recently and is still ongoing."""
    cycle_length = _select_usable_cycle(periods, len(values))
    is_rare_zero = _mark_rare_zeros(values, cycle_length)
    return is_rare_zero | _mark_level_shift(np.where(is_rare_zero, np.nan, values), cycle_length)


def compute_max_shift_duration(step_counts: IntArray, periods: Sequence[float]) -> IntArray:
    """Return the number of steps after which a level shift is the baseline, for series of `step_counts` steps."""
    cycle_length = _select_usable_cycle(periods, int(step_counts.max()))
    limit = max(cycle_length, _MIN_SHIFT_DURATION_LIMIT)
    return np.asarray(np.minimum(SETTINGS.max_shift_history_fraction * step_counts, limit), int)


def _select_usable_cycle(periods: Sequence[float], step_count: int) -> int:
    """Return the longest integer period of which `step_count` steps have enough cycles, or 1."""
    return max(
        (round(period) for period in periods if period % 1 == 0 and _MIN_CYCLE_COUNT * period <= step_count), default=1
    )


def _compute_phase_medians(values: FloatArray, cycle_length: int, step_count: int) -> FloatArray:
    """Return a block's median at each phase, tiled from its first step to shape (`step_count`, series)."""
    padded = np.pad(values, [(0, -len(values) % cycle_length), (0, 0)], constant_values=np.nan)
    cycles = padded.reshape(-1, cycle_length * values.shape[1])
    is_observed = ~np.isnan(cycles)
    medians = np.where(is_observed.any(axis=0), compute_masked_quantile(cycles, is_observed, 0.5), np.nan)
    return medians.reshape(cycle_length, -1)[np.arange(step_count) % cycle_length]


def _mark_rare_zeros(values: FloatArray, cycle_length: int) -> BoolArray:
    """Mark runs of zeros at normally nonzero phases, if such runs are rare."""
    is_zero = values == 0
    if not is_zero.any():
        return np.zeros(values.shape, bool)
    step_count, series_count = values.shape
    is_observed = ~np.isnan(values)
    is_active_phase = (_compute_phase_medians(np.abs(values), cycle_length, step_count) > 0) & is_observed
    # The zeros of one run share the number of nonzero values before them. The offset makes that unique across series.
    run_ids: IntArray = np.cumsum(~is_zero & is_observed, axis=0) + (step_count + 1) * np.arange(series_count)
    run_lengths = np.bincount(run_ids[is_zero & is_active_phase], minlength=(step_count + 1) * series_count)
    run_counts = np.count_nonzero(run_lengths.reshape(series_count, -1), axis=1)
    # Laplace-smoothed, so that the rate is never 0.
    outage_rate = (run_counts + 1) / (run_counts + (is_active_phase & ~is_zero).sum(axis=0) + 2)
    is_rare = (run_counts <= SETTINGS.max_rare_outage_count) & (outage_rate < _MAX_RARE_OUTAGE_RATE)
    return np.asarray(is_zero & is_active_phase & is_rare)


def _mark_level_shift(values: FloatArray, cycle_length: int) -> BoolArray:
    """Mark the last steps if they deviate to one side of the earlier cycles, far more than the preceding steps did."""
    step_count, series_count = values.shape
    max_duration = int(compute_max_shift_duration(np.array(step_count), [cycle_length]))
    is_shifted = np.zeros(values.shape, bool)
    if not max_duration:
        return is_shifted
    recent = values[-max_duration - max(_REFERENCE_CYCLE_COUNT * cycle_length, _MIN_REFERENCE_STEPS) :]
    deviations = recent - _compute_phase_medians(recent[:-max_duration], cycle_length, len(recent))
    # Orient each series so that its last deviation is positive.
    deviations *= np.sign(deviations[-1])
    is_observed = ~np.isnan(deviations)
    steps = np.arange(len(recent))[:, None]

    # The change point maximizes the CUSUM statistic, sum / sqrt(n), over the last n deviations.
    cusum = np.nancumsum(deviations[::-1], axis=0)[: max_duration + 1] / np.sqrt(steps[: max_duration + 1] + 1)
    onset_lags = cusum.argmax(axis=0)
    is_after_onset = steps >= len(recent) - 1 - onset_lags
    reference = compute_masked_quantile(np.abs(deviations), is_observed & ~is_after_onset, _REFERENCE_QUANTILE)
    shift_size = compute_masked_quantile(deviations, is_observed & is_after_onset, 0.5)
    is_large = (shift_size > SETTINGS.min_shift_ratio * reference) & (reference > 0)

    # The jump may be at the change point or one step before it.
    reversed_differences = np.flip(np.diff(deviations, axis=0), axis=0)
    onset_jumps = reversed_differences[onset_lags + np.arange(2)[:, None], np.arange(series_count)]
    deseasonalized = values - _compute_phase_medians(values, cycle_length, step_count)
    difference_std = estimate_robust_std(np.diff(deseasonalized, axis=0))
    is_gradual = (onset_jumps <= SETTINGS.min_shift_onset_z * difference_std).all(axis=0)

    is_recent = onset_lags < max_duration
    is_ongoing = deviations[-1] > reference
    is_shifted[-len(recent) :] = is_after_onset & is_large & ~is_gradual & is_recent & is_ongoing
    return is_shifted
