"""Fits the local forecaster: seasonal patterns, then a level and slopes at several resolutions.

Series of similar length are fitted together, as the columns of one block. First the pattern of each period is removed
(seasonality.py). Isolated spikes in the adjusted series are then masked, and the patterns are refitted without them.
Last, the adjusted series and its block means over 3, 9, 27, ... steps each get a level and slopes (level.py), which
local_forecaster.py blends.
"""

from collections.abc import Sequence

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.constants import SETTINGS
from fuzzytx.forecasting.local.level import MAX_TREND_STEPS, RECENCY_WEIGHTS, TrendState, fit_trend_state
from fuzzytx.forecasting.local.local_forecaster import RESOLUTIONS, LocalForecaster
from fuzzytx.forecasting.local.seasonality import MIN_CYCLE_COUNT, SeasonalPattern, fit_seasonal_pattern
from fuzzytx.forecasting.outlier_masking import mask_outliers
from fuzzytx.forecasting.smoothing import (
    compute_masked_quantile,
    compute_running_median,
    estimate_trend_cycle,
    interpolate_missing,
    normalize_series,
)
from fuzzytx.timeseries.panel import Panel

MIN_VALUES_FOR_SLOPE = 4
"""A series with fewer observations gives no reliable slope, and is forecast at its last value."""

_MIN_HISTORY_STEPS = 2000
"""The history limit for short periods. Older values cost time and have almost no weight."""
_HISTORY_CYCLE_COUNT = 12
"""The history limit in cycles of the longest period. More give a less noisy pattern, at a proportional cost."""
_TREND_WIDTH_DIVISOR = 3
"""The refined trend of a long period spans a third of it. Narrower lags less, and absorbs more of the pattern."""
_MAX_FULL_TREND_WIDTH = 24
"""Up to this many steps, the refined trend spans a whole period, since a narrower window would be noisy."""
_MIN_TREND_WIDTH = 3
"""The narrowest centered window that smooths."""
_DIFFERENCE_QUANTILE = 0.75
"""The quantile of the absolute first differences that is their scale. Higher is inflated by the spikes."""
_MAX_UNCHANGED_FRACTION = 0.4
"""If a larger fraction of the first differences is zero, the nonzero ones are signal and not spikes."""
_MIN_SPIKE_OBSERVATIONS = 9
"""With fewer observations, the scale of the differences is too noisy to detect spikes."""
_MAX_INFLATION_CYCLES = 5
"""A pattern averages only nearby cycles, so its in-sample bias stops falling at this cycle count."""

# The rows of a `TrendState` that is stored as an array.
_LEVEL = 0
_SLOPE = 1
_DAMPED_SLOPE = 2
_VARIANCE = 3


def compute_history_length(periods: Sequence[float]) -> int:
    """Return the number of final steps of a series on which its forecast depends."""
    return int(max(_MIN_HISTORY_STEPS, _HISTORY_CYCLE_COUNT * max(periods, default=0)))


def fit_local_forecaster(panel: Panel, periods: Sequence[float]) -> LocalForecaster:
    """Fit every series of `panel`, each of which has an observation. `periods` are in steps, in ascending order."""
    panel = panel.take_last(compute_history_length(periods))
    series_count = len(panel)
    max_length = int(panel.lengths.max())
    resolution_count = max(1, int((max_length >= RESOLUTIONS * SETTINGS.min_block_count).sum()))
    forecaster = LocalForecaster(
        periods=tuple(periods),
        trend_states=np.full((len(TrendState._fields), resolution_count, series_count), np.nan),
        seasonal_patterns=tuple(np.zeros((2, int(period), series_count)) for period in periods),
        seasonal_z_scores=np.zeros((len(periods), series_count)),
        bounds=np.zeros((2, series_count)),
        error_inflation=np.zeros((2, series_count)),
    )

    def fit_block(series_indices: IntArray) -> None:
        """Fill the columns `series_indices` of the arrays of `forecaster`. Threads write disjoint columns."""
        values = mask_outliers(panel.take(series_indices).to_block(), periods)
        forecaster.bounds[:, series_indices] = compute_sign_bounds(values)
        observed_mask = ~np.isnan(values)
        values, center, scale = normalize_series(values, observed_mask)
        adjusted, patterns = remove_seasonality(values, observed_mask, periods)

        spike_mask = detect_spikes(values, adjusted, observed_mask)
        refit_indices = np.flatnonzero(spike_mask.any(axis=0))
        if len(refit_indices):
            observed_mask &= ~spike_mask
            adjusted[:, refit_indices], refitted_patterns = remove_seasonality(
                values[:, refit_indices], observed_mask[:, refit_indices], periods
            )
            for pattern, refitted_pattern in zip(patterns, refitted_patterns, strict=True):
                for field, refitted_field in zip(pattern, refitted_pattern, strict=True):
                    field[..., refit_indices] = refitted_field

        next_cycle = slice(len(values), None)
        for period_index, pattern in enumerate(patterns):
            forecaster.seasonal_patterns[period_index][..., series_indices] = (
                pattern.multiplicative[next_cycle],
                pattern.additive[next_cycle] * scale,
            )
            forecaster.seasonal_z_scores[period_index, series_indices] = pattern.z_score
        error_inflation = _estimate_error_inflation(adjusted, observed_mask, periods)
        forecaster.error_inflation[:, series_indices] = error_inflation
        states = _fit_resolutions(adjusted, observed_mask, periods[0] if periods else 1)
        _floor_coarse_variances(states, error_inflation[1])
        for resolution_index, (level, slope, damped_slope, variance) in enumerate(states):
            forecaster.trend_states[:, resolution_index, series_indices] = TrendState(
                center + level * scale, slope * scale, damped_slope * scale, variance * scale**2
            )

    parallel.map_in_threads(fit_block, panel.iter_length_groups())
    return forecaster


def compute_sign_bounds(values: FloatArray) -> FloatArray:
    """Return bounds, shape (2, series_count), that prevent a series from crossing zero if it never has."""
    has_negative = (values < 0).any(axis=0)
    has_positive = (values > 0).any(axis=0)
    return np.array([np.where(has_negative, -np.inf, 0), np.where(has_positive | ~has_negative, np.inf, 0)])


def remove_seasonality(
    values: FloatArray, observed_mask: BoolArray, periods: Sequence[float]
) -> tuple[FloatArray, list[SeasonalPattern]]:
    """Fit and remove the pattern of each period in turn, the shortest first.

    Returns:
        The seasonally adjusted block, with its missing values interpolated, and the pattern of each period.
    """
    adjusted = interpolate_missing(values, observed_mask)
    first_steps = observed_mask.argmax(axis=0)
    patterns = []
    for period in periods:
        if len(values) < MIN_CYCLE_COUNT * int(period):
            zeros = np.zeros((len(values) + int(period), values.shape[1]))
            patterns.append(SeasonalPattern(zeros, zeros.copy(), zeros[0].copy()))
            continue
        # If a multiple of this period is fitted too, it models the variation between cycles.
        multiples = [other for other in periods if other > period and other % period == 0]
        is_stable = len(values) - first_steps >= MIN_CYCLE_COUNT * min(multiples, default=np.inf)
        # Removing a preliminary pattern lets the trend be narrower than the period, and more accurate at its ends.
        trend = estimate_trend_cycle(adjusted, first_steps, period)
        preliminary = fit_seasonal_pattern(adjusted, observed_mask, trend, period, np.ones_like(is_stable))
        trend_width = max(period / _TREND_WIDTH_DIVISOR, min(period, _MAX_FULL_TREND_WIDTH), _MIN_TREND_WIDTH)
        trend = estimate_trend_cycle(preliminary.remove_from(adjusted, observed_mask), first_steps, trend_width)
        pattern = fit_seasonal_pattern(adjusted, observed_mask, trend, period, is_stable)
        patterns.append(pattern._replace(z_score=preliminary.z_score))
        adjusted = pattern.remove_from(adjusted, observed_mask)
    return adjusted, patterns


def detect_spikes(values: FloatArray, adjusted: FloatArray, observed_mask: BoolArray) -> BoolArray:
    """Return a mask of the isolated values that are far from the running median.

    `adjusted` is the block `values` as `remove_seasonality` returns it. The last two values may start a level shift,
    so they have a higher threshold, and are not spikes if both exceed it.
    """
    differences = np.abs(np.diff(adjusted, axis=0, prepend=adjusted[:1]))
    difference_scale = compute_masked_quantile(differences, observed_mask, _DIFFERENCE_QUANTILE)
    thresholds = np.full((len(adjusted), 1), SETTINGS.spike_threshold)
    thresholds[-2:] = SETTINGS.final_spike_threshold
    is_spike = observed_mask & (np.abs(adjusted - compute_running_median(adjusted)) > thresholds * difference_scale)
    is_spike[-2:] &= ~is_spike[-2:].all(axis=0)
    # In intermittent demand most steps do not change, and the rare ones that do are the signal.
    unchanged_counts = (np.abs(np.diff(values, axis=0)) < 1e-9).sum(axis=0)
    pair_counts = (observed_mask[1:] & observed_mask[:-1]).sum(axis=0)
    is_mostly_constant = unchanged_counts > _MAX_UNCHANGED_FRACTION * pair_counts
    has_enough_values = observed_mask.sum(axis=0) >= _MIN_SPIKE_OBSERVATIONS
    return np.asarray(is_spike & ~is_mostly_constant & (difference_scale > 1e-9) & has_enough_values)


def _estimate_error_inflation(adjusted: FloatArray, observed_mask: BoolArray, periods: Sequence[float]) -> FloatArray:
    """Return rows a and b, shape (2, series_count), such that the error scale at horizon h is multiplied by a·h^b.

    The factor a corrects for the noise that an in-sample seasonal fit absorbs. The exponent b follows from the lag-1
    autocorrelation of the first differences, which is 0 for a random walk, whose errors accumulate, and -1/2 for white
    noise around a level, whose errors do not.
    """
    recent_mask = observed_mask[-MAX_TREND_STEPS:]
    pair_mask = recent_mask[1:] & recent_mask[:-1]
    pair_counts = pair_mask.sum(axis=0)
    differences = np.diff(adjusted[-MAX_TREND_STEPS:], axis=0) * pair_mask
    differences = (differences - differences.sum(axis=0) / pair_counts.clip(1)) * pair_mask
    # The signed square root limits the influence of outliers.
    differences = np.sign(differences) * np.sqrt(np.abs(differences))
    autocorrelation = (differences[1:] * differences[:-1]).sum(axis=0) / (np.square(differences).sum(axis=0) + 1e-30)
    # The sample autocorrelation of n values has a bias of about -1/n.
    autocorrelation = autocorrelation + 1 / pair_counts.clip(1)
    autocorrelation = autocorrelation * pair_counts / (pair_counts + SETTINGS.prior_difference_count)

    cycle_counts = observed_mask.sum(axis=0) / periods[0] if periods else np.zeros(len(pair_counts))
    absorbed_fraction = SETTINGS.seasonal_variance_inflation / cycle_counts.clip(1, _MAX_INFLATION_CYCLES)
    variance_inflation = np.where(cycle_counts >= MIN_CYCLE_COUNT, 1 + absorbed_fraction, 1)
    return np.array([np.sqrt(variance_inflation), np.interp(autocorrelation, *SETTINGS.autocorrelation_growth_curve)])


def _fit_resolutions(adjusted: FloatArray, observed_mask: BoolArray, period: float) -> list[Array]:
    """Fit the trend of `adjusted`, and then of its block means over 3, 9, 27, ... steps, which serve longer horizons.

    Returns:
        One `TrendState` per resolution, as an array of shape (4, series_count). It is NaN for a series that is too
        short for that resolution.
    """
    lengths = len(observed_mask) - observed_mask.argmax(axis=0)
    states: list[Array] = []
    for block_size in RESOLUTIONS.tolist():
        min_length = block_size * SETTINGS.min_block_count
        if block_size > 1 and min_length > lengths.max():
            break
        state = _fit_block_means(adjusted, observed_mask, lengths, period, block_size)
        if block_size == 1:
            _correct_short_series(state, adjusted, observed_mask, lengths, period)
        elif block_size >= SETTINGS.min_level_shift_resolution:
            finer_level = _extrapolate_to_last_step(states[-1], block_size // 3)
            variance = np.minimum(state[_VARIANCE], block_size * states[0][_VARIANCE])
            state = _correct_for_level_shift(state, block_size, finer_level, variance)
        states.append(np.where((block_size == 1) | (min_length <= lengths), state, np.nan))
    return states


def _floor_coarse_variances(states: Sequence[Array], growth_powers: FloatArray) -> None:
    """Raise, in place, the variances of the coarse `states`, so that the error scale does not fall with the horizon.

    A block mean averages out the noise of a single step, which a forecast of that step still has. `growth_powers` are
    the exponents b of `_estimate_error_inflation`, which the forecast applies afterwards.
    """
    for block_size, state in zip(RESOLUTIONS[1:], states[1:], strict=False):
        floor = SETTINGS.min_coarse_variance_fraction * states[0][_VARIANCE] / block_size ** (2 * growth_powers)
        state[_VARIANCE] = np.maximum(state[_VARIANCE], floor)


def _fit_block_means(
    adjusted: FloatArray, observed_mask: BoolArray, lengths: IntArray, period: float, block_size: int
) -> FloatArray:
    """Return the trend state, shape (4, series_count), of the means of `adjusted` over `block_size` steps."""
    block_count = min(MAX_TREND_STEPS, len(adjusted) // block_size)
    blocks, block_mask = (
        array[len(array) - block_count * block_size :].reshape(block_count, block_size, -1)
        for array in (adjusted, observed_mask)
    )
    is_complete = np.arange(block_count, 0, -1)[:, None] * block_size <= lengths
    # The mean of the end of a block is another candidate level. Its lag is negative: it leads the block's center.
    finer_levels = [
        (blocks[:, -width:].mean(axis=1), (width - block_size) / (2 * block_size))
        for width in sorted({1, block_size // 9, block_size // 3} - {0, block_size})
    ]
    is_observed = is_complete & block_mask.any(axis=1)
    state = np.array(fit_trend_state(blocks.mean(axis=1), is_observed, period / block_size, finer_levels))
    weights = is_complete * RECENCY_WEIGHTS[-block_count:, None]
    weighted_variance = (blocks.var(axis=1) * weights).sum(axis=0)
    state[_VARIANCE] += SETTINGS.within_block_variance_fraction * weighted_variance / (weights.sum(axis=0) + 1e-12)
    return state


def _correct_short_series(
    state: FloatArray, adjusted: FloatArray, observed_mask: BoolArray, lengths: IntArray, period: float
) -> None:
    """Replace, in place, the finest `state` of the series that are too short for it by a level without slope."""
    # With under two cycles the seasonality is not removed, and the last value may be a seasonal peak.
    lag = int(period)
    short_indices = np.flatnonzero((lengths > period) & (lengths < MIN_CYCLE_COUNT * lag))
    if len(short_indices):
        last_cycle = adjusted[-lag:, short_indices]
        pair_mask = observed_mask[:-lag, short_indices]
        squared_differences = np.square(adjusted[lag:, short_indices] - adjusted[:-lag, short_indices])
        is_seasonal = squared_differences.sum(axis=0, where=pair_mask) < last_cycle.var(axis=0) * pair_mask.sum(axis=0)
        flat_state = [last_cycle.mean(axis=0), *np.zeros((2, len(short_indices))), state[_VARIANCE, short_indices]]
        state[:, short_indices] = np.where(is_seasonal, flat_state, state[:, short_indices])
    # A few observations determine no slope, and underestimate the variance.
    has_few_values = observed_mask.sum(axis=0) < MIN_VALUES_FOR_SLOPE
    state[_LEVEL, has_few_values] = adjusted[-1, has_few_values]
    state[_SLOPE, has_few_values] = 0
    state[_DAMPED_SLOPE, has_few_values] = 0
    state[_VARIANCE, has_few_values] += SETTINGS.fallback_error_scale**2


def _extrapolate_to_last_step(state: FloatArray, block_size: int) -> FloatArray:
    """Return the level at the last step, from that of `state`, which is at the center of the last block."""
    return np.asarray(state[_LEVEL] + (state[_SLOPE] + state[_DAMPED_SLOPE]) * (block_size - 1) / (2 * block_size))


def _correct_for_level_shift(
    state: FloatArray, block_size: int, finer_level: FloatArray, variance: FloatArray
) -> FloatArray:
    """Shrink `state` toward `finer_level` with no slope, where the two levels differ by much more than sqrt(variance).

    Long block means lag behind a level shift, and would otherwise revert the forecast to the previous level.
    """
    discrepancy = _extrapolate_to_last_step(state, block_size) - finer_level
    weight = 1 / (1 + np.square(np.square(discrepancy / SETTINGS.level_shift_threshold) / (variance + 1e-20)))
    level, slope, damped_slope, state_variance = state
    return np.array(
        [finer_level + weight * (level - finer_level), weight * slope, weight * damped_slope, state_variance]
    )
