"""The fitted state of the local forecaster, and the forecast that is computed from it.

Each resolution has its own level and slopes, and so its own forecast. In the blend, a resolution has its peak weight
at a horizon of about one of its blocks: tomorrow is forecast from the last few days, and next year from means over
months. The seasonal patterns are then reapplied, the longest period first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.forecasting.constants import SETTINGS
from fuzzytx.timeseries.covariates import NO_FUTURE_FEATURES, FutureFeatures

RESOLUTIONS = 3 ** np.arange(9)
"""The block size of each resolution, in steps. A smaller ratio would blend more smoothly, and need more fits."""


@dataclass(frozen=True, eq=False)
class LocalForecaster:
    """A `Forecaster` with an independent state for each series.

    Attributes:
        periods: The seasonal periods, in ascending order.
        trend_states: The fields of `TrendState`, shape (4, resolution_count, series_count). NaN at a resolution that a
            series is too short for.
        seasonal_patterns: For each period, the multiplicative and the additive term of the next cycle, shape
            (2, int(period), series_count).
        seasonal_z_scores: The significance of each pattern, shape (period_count, series_count).
        bounds: The lower and upper bounds, shape (2, series_count). A series that never crossed zero is bounded by it.
        error_inflation: Rows a and b, shape (2, series_count). The error scale at horizon h is multiplied by a·h^b.
    """

    periods: tuple[float, ...]
    trend_states: FloatArray
    seasonal_patterns: tuple[FloatArray, ...]
    seasonal_z_scores: FloatArray
    bounds: FloatArray
    error_inflation: FloatArray
    series_forecasters = ()

    def predict(
        self, series_indices: IntArray, steps: IntArray, future: FutureFeatures = NO_FUTURE_FEATURES
    ) -> tuple[FloatArray, FloatArray]:
        """Return the forecast and the error scale of each (series, horizon) pair. `future` is ignored."""
        forecast, error_scale = self._blend_resolutions(series_indices, steps)
        error_scale *= self.error_inflation[0, series_indices] * steps ** self.error_inflation[1, series_indices]
        for period, pattern in zip(self.periods[::-1], self.seasonal_patterns[::-1], strict=True):
            phases = np.minimum(np.rint((steps - 1) % period), pattern.shape[1] - 1).astype(int)
            multiplicative, additive = pattern[:, phases, series_indices]
            forecast = forecast * (1 + multiplicative) + additive
            error_scale = error_scale * (1 + multiplicative)
        return forecast.clip(*self.bounds[:, series_indices]), error_scale

    def _blend_resolutions(self, series_indices: IntArray, steps: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the seasonally adjusted forecast and its standard deviation, as weighted means over resolutions."""
        shape = np.broadcast_shapes(series_indices.shape, steps.shape)
        change_sum, variance_sum, forecast_weight_sum, variance_weight_sum = np.zeros((4, *shape))
        finest_level = self.trend_states[0, 0, series_indices]
        for block_size, state in zip(RESOLUTIONS, self.trend_states.swapaxes(0, 1), strict=False):
            level, slope, damped_slope, one_step_variance = np.nan_to_num(state[:, series_indices])
            is_fitted = ~np.isnan(state[0, series_indices])
            # Both weights are Gaussian in the logarithm of the horizon.
            forecast_weight, variance_weight = (
                is_fitted * np.exp(-np.square(np.log(steps / (peak_horizon * block_size)) / log_width) / 2)
                for peak_horizon, log_width in (SETTINGS.forecast_weight_kernel, SETTINGS.variance_weight_kernel)
            )
            # The level is at the center of the last block.
            horizon_in_blocks = (steps + (block_size - 1) / 2) / block_size
            damping_exponent = (block_size / self.periods[0]) ** SETTINGS.damping_power if self.periods else 1
            damping = SETTINGS.damping**damping_exponent
            damped_horizon = damping * (1 - damping**horizon_in_blocks) / (1 - damping)
            change = level - finest_level + slope * horizon_in_blocks + damped_slope * damped_horizon
            noise_variance = one_step_variance * (steps / block_size) ** SETTINGS.variance_growth_power
            slope_variance = SETTINGS.slope_variance_fraction * np.square((slope + damped_slope) * horizon_in_blocks)
            change_sum += forecast_weight * change
            variance_sum += variance_weight * (noise_variance + slope_variance)
            forecast_weight_sum += forecast_weight
            variance_weight_sum += variance_weight
        return finest_level + change_sum / forecast_weight_sum, np.sqrt(variance_sum / variance_weight_sum)

    def predict_baseline(self, series_indices: IntArray, steps: IntArray) -> FloatArray:
        """Return the forecast from the level and slope only, without seasonality."""
        nonseasonal = replace(self, seasonal_patterns=tuple(0 * pattern for pattern in self.seasonal_patterns))
        return nonseasonal.predict(series_indices, steps)[0]

    @classmethod
    def concatenate(cls, forecasters: Sequence[Self]) -> Self:
        """Combine the forecasters of several panels into one for all their series, in order."""
        states = [forecaster.trend_states for forecaster in forecasters]
        resolution_count = max(state.shape[1] for state in states)
        padded_states = [
            np.pad(state, [(0, 0), (0, resolution_count - state.shape[1]), (0, 0)], constant_values=np.nan)
            for state in states
        ]
        patterns_by_period = zip(*(forecaster.seasonal_patterns for forecaster in forecasters), strict=True)
        return cls(
            periods=forecasters[0].periods,
            trend_states=np.concatenate(padded_states, axis=-1),
            seasonal_patterns=tuple(np.concatenate(patterns, axis=-1) for patterns in patterns_by_period),
            seasonal_z_scores=np.hstack([forecaster.seasonal_z_scores for forecaster in forecasters]),
            bounds=np.hstack([forecaster.bounds for forecaster in forecasters]),
            error_inflation=np.hstack([forecaster.error_inflation for forecaster in forecasters]),
        )

    def list_components(self, observation_counts: IntArray) -> tuple[IntArray, dict[str, Array]]:
        """List the level, the slope per step, and the effect of each pattern at that level over its next cycle.

        The weight of a component is the number of observations behind it, from `observation_counts`.
        """
        level, slope, damped_slope = self.trend_states[:3, 0]
        series_count = len(level)
        part_names = ["level", "slope"]
        steps = [0, 0]
        components = [level[None], (slope + damped_slope)[None]]
        weights = [observation_counts[None]] * 2
        for period, (multiplicative, additive) in zip(self.periods, self.seasonal_patterns, strict=True):
            if multiplicative.any() or additive.any():
                part_names += [f"season of {period:g}"] * len(multiplicative)
                steps += range(1, len(multiplicative) + 1)
                components.append(level * multiplicative + additive)
                weights.append(np.broadcast_to(observation_counts / period, multiplicative.shape))
        columns = {
            "part": np.tile(np.array(part_names, object), series_count),
            "steps": np.tile(steps, series_count),
            "component": np.concatenate(components).T.ravel(),
            "weight": np.concatenate(weights).T.ravel(),
        }
        return np.repeat(np.arange(series_count), len(part_names)), columns
