"""The features of the direct model, computed from the history of a series up to a forecast origin.

The lag features are trailing means over several widths, the same phase in earlier cycles, and the same dates one year
earlier. Each is a deviation from the level at the origin, divided by a scale, so that series of different magnitudes
can share one model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.global_model.baseline import PHASE_SCALING_FRACTION, SCALE_FLOOR_FRACTION
from fuzzytx.forecasting.global_model.block import (
    EPSILON,
    MAX_YEARLY_PHASES,
    SUBANNUAL_CYCLE_COUNT,
    YEARLY_CYCLE_COUNT,
    MovingAverages,
    SeasonalPeriods,
    compute_nanmean,
)
from fuzzytx.forecasting.global_model.constants import SETTINGS

MAX_SCALED_DEVIATION = 30
"""Lag features and targets are winsorized at this many scales, so that one outlier cannot distort the linear fit."""
SERIES_STATISTIC_COUNT = 3
"""Number of leading rows of `LagFeatures.statistics` that describe the series and not its covariates."""

_RECENT_CYCLE_COUNT = 3
"""Number of cycles in the medium same-phase mean, between the noisy last cycle and the slow longest mean."""
_MAX_SHORT_YEAR = 12
"""A year of at most this many steps is averaged over `SUBANNUAL_CYCLE_COUNT` cycles, since they span few steps."""
_SHORT_PERIOD_LIMIT = 50
"""A period below this is the lag of the noise estimate, and may set the scale. A longer one spans too much drift."""
_MIN_NOISE_WINDOW = 6
"""Minimum window of the recent noise estimate. Shorter adapts sooner, with more variance."""
_FALLBACK_NOISE_FRACTION = 0.2
"""The noise, as a fraction of the magnitude, of a series that has no difference to estimate it from."""
_MIN_NOISE_FRACTION = 1e-4
"""Floor on the noise, as a fraction of the magnitude, so that a constant series has a positive scale."""
_MAX_TREND_WINDOWS = 2
"""The trend feature is extrapolated over at most this many level windows. Further would amplify its noise."""
_MAX_SCALED_SEASONAL_DEVIATION = 10
"""The scale is raised to keep a seasonal deviation within this many scales, well inside `MAX_SCALED_DEVIATION`."""
_MAX_GROWTH = 2
"""Bound on the level ratio that rescales a past deviation, so that a past level near zero cannot inflate it."""


class LagFeatures(NamedTuple):
    """The inputs of the direct model for a batch of forecasts. The last axis of every array has one entry per forecast.

    Attributes:
        level: The trailing mean at the origin.
        scale: The unit of `lags` and of the target.
        noise: The mean absolute difference of the series at the origin.
        steps: The horizon.
        lags: The scaled deviations from `level`, shape (lag_count, forecast_count); NaN where unavailable.
        statistics: The relative noise, the recent change in noise and the fraction of zeros; and then, for each numeric
            covariate, its deviations from its trailing mean and from its last value at the same phase.
    """

    level: FloatArray
    scale: FloatArray
    noise: FloatArray
    steps: IntArray
    lags: FloatArray
    statistics: Array


class LagFeatureBuilder:
    """Builds `LagFeatures` at any origin of a block, in constant time per forecast."""

    def __init__(
        self,
        values: FloatArray,
        scaled_covariates: Sequence[Array],
        is_nonnegative: BoolArray,
        seasonal_periods: SeasonalPeriods,
    ) -> None:
        """Index `values` and the numeric `scaled_covariates`, each of shape (step_count, series_count)."""
        self._values = values
        self._covariates = scaled_covariates
        self._is_nonnegative = is_nonnegative
        self._seasonal_periods = seasonal_periods
        self._periods = list(seasonal_periods.subannual_periods)
        if 1 < seasonal_periods.steps_per_year < MAX_YEARLY_PHASES:
            self._periods.append(round(seasonal_periods.steps_per_year))
        lag = self._periods[0] if self._periods and self._periods[0] < _SHORT_PERIOD_LIMIT else 1
        self._difference_lag = lag
        differences = np.full(values.shape, np.nan)
        differences[lag:] = np.abs(values[lag:] - values[:-lag])
        self._value_means = MovingAverages(values)
        self._difference_means = MovingAverages(differences)
        self._zero_fractions = MovingAverages(np.where(np.isnan(values), np.nan, values == 0))
        self._covariate_means = [MovingAverages(covariate) for covariate in scaled_covariates]

    def build_features(
        self, origins: IntArray, series_indices: IntArray, steps: IntArray, future_covariates: Array
    ) -> LagFeatures:
        """Return the features of a batch of forecasts.

        Args:
            origins: The row of the last value that each forecast may use.
            series_indices: The series of each forecast.
            steps: The horizon of each forecast.
            future_covariates: The scaled numeric covariates at the forecast steps, shape (numeric_count,
                forecast_count).
        """
        seasonal_periods = self._seasonal_periods
        cycle_length = seasonal_periods.cycle_length
        level_window = seasonal_periods.level_window
        long_window = seasonal_periods.long_window

        def compute_mean(width: int, offset: IntArray | int = 0) -> FloatArray:
            return self._value_means.compute_trailing(origins - offset, width, series_indices)

        long_run_mean = compute_mean(long_window)
        level = _fill_missing(compute_mean(level_window), long_run_mean)
        magnitude = np.abs(level) + SCALE_FLOOR_FRACTION * np.abs(long_run_mean)
        recent_noise, long_run_noise = (
            self._difference_means.compute_trailing(origins, width, series_indices)
            for width in (max(_MIN_NOISE_WINDOW, 2 * level_window), long_window)
        )
        noise = (_fill_missing(recent_noise, long_run_noise) + long_run_noise) / 2
        noise = _fill_missing(noise, _FALLBACK_NOISE_FRACTION * magnitude) + _MIN_NOISE_FRACTION * magnitude + EPSILON

        widths = [1, 2, max(3, level_window // 3), 2 * level_window, max(4 * level_window, cycle_length), long_window]
        lags: list[FloatArray] = [compute_mean(width) - level for width in dict.fromkeys(widths)]
        level_change = level - compute_mean(level_window, level_window)
        lags.append(level_change * np.minimum(steps / level_window, _MAX_TREND_WINDOWS))
        seasonal_deviation: FloatArray = np.zeros(len(steps))
        for period in self._periods:
            seasonal_lags, mean_deviation = self._build_seasonal_lags(origins, series_indices, steps, period, level)
            lags += seasonal_lags
            if period < _SHORT_PERIOD_LIMIT or period in seasonal_periods.subannual_periods:
                seasonal_deviation = np.nan_to_num(mean_deviation)
        if seasonal_periods.yearly_lag >= MAX_YEARLY_PHASES:
            # A whole number of cycles keeps the weekday. A window that would pass the origin is moved out of range.
            yearly_lag = cycle_length * round(seasonal_periods.steps_per_year / cycle_length)
            offsets = np.where(steps + level_window // 2 <= yearly_lag, yearly_lag - steps, len(self._values))
            past_level = compute_mean(level_window, yearly_lag)
            lags += [
                self._rescale_deviations(compute_mean(width, offsets - width // 2), past_level, level, series_indices)
                for width in (1, level_window)
            ]

        power = SETTINGS.level_power * self._is_nonnegative[series_indices]
        phase_magnitude = magnitude + PHASE_SCALING_FRACTION * np.maximum(seasonal_deviation, -np.abs(level)) + EPSILON
        scale = phase_magnitude**power * noise ** (1 - power)
        # A nearly noiseless seasonal pattern would otherwise be too many scales from its level.
        scale = np.maximum(scale, np.abs(seasonal_deviation) / _MAX_SCALED_SEASONAL_DEVIATION)

        statistics = [
            np.log(noise / (magnitude + noise)),
            recent_noise / noise,
            self._zero_fractions.compute_trailing(origins, long_window, series_indices),
            *self._build_covariate_deviations(origins, series_indices, steps, future_covariates),
        ]
        scaled_lags = (np.array(lags) / scale).clip(-MAX_SCALED_DEVIATION, MAX_SCALED_DEVIATION)
        return LagFeatures(level, scale, noise, steps, scaled_lags, np.array(statistics))

    def _build_covariate_deviations(
        self, origins: IntArray, series_indices: IntArray, steps: IntArray, future_covariates: Array
    ) -> list[Array]:
        """Return each future covariate minus its trailing mean, and minus its last value at the same phase."""
        same_phase_steps = origins + steps - self._difference_lag * -(-steps // self._difference_lag)
        deviations = []
        for future, past, means in zip(future_covariates, self._covariates, self._covariate_means, strict=True):
            trailing_mean = means.compute_trailing(origins, self._seasonal_periods.level_window, series_indices)
            deviations += [future - trailing_mean, future - _gather_values(past, same_phase_steps, series_indices)]
        return deviations

    def _build_seasonal_lags(
        self, origins: IntArray, series_indices: IntArray, steps: IntArray, period: int, level: FloatArray
    ) -> tuple[list[FloatArray], FloatArray]:
        """Return the unscaled lag features of `period`, and the one that is the long-run seasonal deviation.

        The features are the values at the phase of the forecast step in the last few cycles, and the seasonally
        adjusted residual of the value at the origin.
        """
        level_window = self._seasonal_periods.level_window
        is_short_period = period <= _MAX_SHORT_YEAR or period in self._seasonal_periods.subannual_periods
        cycles = np.arange(SUBANNUAL_CYCLE_COUNT if is_short_period else YEARLY_CYCLE_COUNT)[:, None]
        seasonal_lags = period * (-(-steps // period) + cycles)
        values = _gather_values(self._values, origins + steps - seasonal_lags, series_indices)
        past_levels = self._value_means.compute_trailing(origins - seasonal_lags, level_window, series_indices)
        raw_deviations = values - past_levels
        deviations = self._rescale_deviations(values, values - raw_deviations, level, series_indices)
        mean_deviations = [
            compute_nanmean(deviations[:cycle_count]) for cycle_count in (1, _RECENT_CYCLE_COUNT, SUBANNUAL_CYCLE_COUNT)
        ]

        # The residual at the origin reveals a change sooner than a trailing mean can.
        past_origins = origins - period * (1 + cycles[:_RECENT_CYCLE_COUNT])
        origin_phase_deviations = self._rescale_deviations(
            _gather_values(self._values, past_origins, series_indices),
            self._value_means.compute_trailing(past_origins, level_window, series_indices),
            level,
            series_indices,
        )
        origin_deviation = _gather_values(self._values, origins, series_indices) - level
        features = [
            values[0] - level,
            compute_nanmean(values[:_RECENT_CYCLE_COUNT]) - level,
            *mean_deviations,
            origin_deviation - compute_nanmean(origin_phase_deviations),
        ]
        return features, mean_deviations[-1]

    def _rescale_deviations(
        self, past_values: FloatArray, past_level: FloatArray, level: FloatArray, series_indices: IntArray
    ) -> FloatArray:
        """Return `past_values - past_level`, multiplied by `level / past_level` for a non-negative series."""
        growth = np.clip(level, past_level / _MAX_GROWTH, _MAX_GROWTH * past_level) / (past_level + EPSILON)
        is_proportional = self._is_nonnegative[series_indices] & (past_level > 0)
        return np.asarray((past_values - past_level) * np.where(is_proportional, growth, 1))


def _gather_values(values: Array, step_indices: IntArray, series_indices: IntArray) -> FloatArray:
    """Return `values[step_indices, series_indices]`, with NaN where a step index is negative."""
    return np.where(step_indices >= 0, values.take(step_indices.clip(0) * values.shape[1] + series_indices), np.nan)


def _fill_missing(values: FloatArray, fallback: FloatArray) -> FloatArray:
    """Return `values`, with `fallback` where they are NaN."""
    return np.where(np.isnan(values), fallback, values)
