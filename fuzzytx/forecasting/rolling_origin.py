"""Rolling-origin evaluation: forecasts from past origins, each fitted only on the values before its origin.

An origin is a pair of a series index and an offset, which is the number of steps before the end of that series.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray, generate_golden_ratio_sequence
from fuzzytx.forecasting.forecaster import Fitter
from fuzzytx.timeseries.covariates import FutureFeatures
from fuzzytx.timeseries.panel import Panel

MIN_TRAINING_VALUES = 3
"""An origin with fewer observations before it is dropped, since its errors would not be representative."""
_MAX_ORIGINS_PER_SERIES = 40
"""More origins in one series overlap heavily, so they cost time and add little information."""
_MAX_OFFSET_DIVISOR = 3
"""An origin lies in the last third of its series, so that its training window resembles the full history."""


class RollingOriginForecasts(NamedTuple):
    """Forecasts from past origins. The 2-D fields have shape (horizon, origin_count), the others (origin_count,).

    Attributes:
        series_indices: The series of each origin.
        actual: The observed values; NaN where missing or after the end of the series.
        forecast: The point forecasts.
        error_scale: The forecaster's estimate of the scale of each error.
        naive_forecast: The seasonal naive forecasts.
        mase_scale: The mean absolute error of the seasonal naive forecast in each origin's training window.
        origin_offsets: The number of steps from each origin to the end of its series.
    """

    series_indices: IntArray
    actual: FloatArray
    forecast: FloatArray
    error_scale: FloatArray
    naive_forecast: FloatArray
    mase_scale: FloatArray
    origin_offsets: IntArray

    def select_origins(self, origin_mask: BoolArray) -> RollingOriginForecasts:
        """Return the forecasts of the origins at which `origin_mask` is True."""
        return RollingOriginForecasts._make(field[..., origin_mask] for field in self)

    def map_series_indices(self, index_map: IntArray) -> RollingOriginForecasts:
        """Return a copy in which series i is renumbered to `index_map[i]`."""
        return self._replace(series_indices=index_map[self.series_indices])


def concatenate_rolling_forecasts(parts: Sequence[RollingOriginForecasts]) -> RollingOriginForecasts:
    """Concatenate the origins of `parts`, padding shorter horizons with NaN."""
    horizon = max(len(part.actual) for part in parts)

    def pad_to_horizon(field: Array) -> Array:
        return field if field.ndim == 1 else np.pad(field, [(0, horizon - len(field)), (0, 0)], constant_values=np.nan)

    return RollingOriginForecasts._make(
        np.concatenate([pad_to_horizon(field) for field in fields], axis=-1) for fields in zip(*parts, strict=True)
    )


def rescale_forecasts(
    rolling_forecasts: RollingOriginForecasts, panel: Panel, periods: Sequence[float], factors: FloatArray
) -> RollingOriginForecasts:
    """Convert forecasts of `panel.values / factors` to forecasts of `panel`, with the naive forecasts of `panel`."""
    if not len(rolling_forecasts.series_indices):
        return rolling_forecasts
    windows = panel.take(rolling_forecasts.series_indices).drop_last(rolling_forecasts.origin_offsets)
    steps = np.arange(1, len(rolling_forecasts.actual) + 1)[:, None]
    step_factors = factors.take(windows.ends + steps - 1, mode="clip")
    naive_forecast, mase_scale = forecast_seasonal_naive(windows, periods, steps)
    return rolling_forecasts._replace(
        actual=rolling_forecasts.actual * step_factors,
        forecast=rolling_forecasts.forecast * step_factors,
        error_scale=rolling_forecasts.error_scale * step_factors,
        naive_forecast=naive_forecast,
        mase_scale=mase_scale,
    )


def forecast_from_origins(
    fitter: Fitter,
    panel: Panel,
    periods: Sequence[float],
    series_indices: IntArray,
    origin_offsets: IntArray,
    horizon: int,
) -> RollingOriginForecasts:
    """Fit `fitter` to the training window of each origin, and forecast `horizon` steps from it.

    `series_indices` and `origin_offsets` have one entry per origin, as `select_recent_origins` returns them.
    """
    windows, rolling_forecasts, future = build_training_windows(panel, periods, series_indices, origin_offsets, horizon)
    if not len(windows):
        return rolling_forecasts
    steps = np.arange(1, horizon + 1)[:, None]
    forecast, error_scale = fitter(windows, periods).predict(np.arange(len(windows)), steps, future)
    return rolling_forecasts._replace(forecast=forecast, error_scale=error_scale)


def build_training_windows(
    panel: Panel, periods: Sequence[float], series_indices: IntArray, origin_offsets: IntArray, horizon: int
) -> tuple[Panel, RollingOriginForecasts, FutureFeatures]:
    """Split the series at each origin that has at least `MIN_TRAINING_VALUES` observations before it.

    Returns:
        A panel with one training window per origin; the rolling forecasts, with `forecast` and `error_scale` still
        NaN; and the features of the `horizon` steps after each origin.
    """
    windows = panel.take(series_indices).drop_last(origin_offsets)
    usable_origins = np.flatnonzero(windows.count_observations() >= MIN_TRAINING_VALUES)
    windows = windows.take(usable_origins)
    series_indices = series_indices[usable_origins]
    origin_offsets = origin_offsets[usable_origins]

    steps = np.arange(1, horizon + 1)[:, None]
    value_indices = np.where(steps <= origin_offsets, windows.ends + steps - 1, -1)
    placeholder = np.full(value_indices.shape, np.nan)
    if len(series_indices):
        naive_forecast, mase_scale = forecast_seasonal_naive(windows, periods, steps)
        future = windows.get_future_features(value_indices)
    else:
        naive_forecast = placeholder
        mase_scale = np.empty(0)
        future = FutureFeatures()
    rolling_forecasts = RollingOriginForecasts(
        series_indices=series_indices,
        actual=np.where(value_indices >= 0, panel.values[value_indices], np.nan),
        forecast=placeholder,
        error_scale=placeholder,
        naive_forecast=naive_forecast,
        mase_scale=mase_scale,
        origin_offsets=origin_offsets,
    )
    return windows, rolling_forecasts, future


def forecast_seasonal_naive(panel: Panel, periods: Sequence[float], steps: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the seasonal naive forecasts at the horizons `steps`, and the MASE scale of each series.

    The lag is the shortest period, or 1 for a series no longer than that. A missing value is replaced by the latest
    one at the same phase, or else by the last observation.
    """
    # A few windows of a large panel should not cost a pass over all its values.
    if panel.lengths.sum() < len(panel.values):
        panel = panel.to_compact()
    values = panel.values
    period = int(periods[0]) if periods else 1
    lags = np.where(panel.lengths > period, period, 1)
    source_indices = panel.ends - lags + (steps - 1) % lags
    while (needs_earlier_cycle := np.isnan(values[source_indices]) & (source_indices >= panel.starts + lags)).any():
        source_indices -= needs_earlier_cycle * lags
    last_observed_indices = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))[panel.ends - 1]
    forecast = np.where(np.isnan(values[source_indices]), values[last_observed_indices], values[source_indices])
    return forecast, _compute_mase_scale(panel, lags)


def _compute_mase_scale(panel: Panel, lags: IntArray) -> FloatArray:
    """Return the mean absolute difference of each series at its entry of `lags`, or NaN if it has no difference."""
    mase_scale = np.full(len(panel), np.nan)
    for lag in np.unique(lags).tolist():
        differences = np.abs(panel.values[lag:] - panel.values[:-lag])
        series_indices = np.flatnonzero(lags == lag)
        series_indices = series_indices[np.argsort(panel.starts[series_indices], kind="stable")]
        # Each series is summed separately: a cumulative sum would lose a small series after a large one to rounding.
        segment_bounds = np.column_stack([panel.starts[series_indices], panel.ends[series_indices] - lag]).ravel()
        sums, counts = (
            np.add.reduceat(np.append(terms, 0), segment_bounds)[::2]
            for terms in (np.nan_to_num(differences), 1.0 - np.isnan(differences))
        )
        mase_scale[series_indices] = sums / np.where(counts, counts, np.nan)
    return mase_scale


def select_holdout_origins(max_offsets: IntArray, horizon: int, origin_budget: int) -> tuple[IntArray, IntArray]:
    """Select up to `origin_budget` origins in the last `max_offsets[i]` steps of each series i.

    Returns:
        The series index and the offset of each origin.
    """
    usable_indices = np.flatnonzero(max_offsets > 0)
    if not len(usable_indices):
        return usable_indices, usable_indices
    series_indices = usable_indices[np.arange(origin_budget) * len(usable_indices) // origin_budget]
    fractions = generate_golden_ratio_sequence(origin_budget)
    return _interpolate_origins(series_indices, max_offsets[series_indices], fractions, horizon)


def select_recent_origins(panel: Panel, horizon: int, origin_budget: int) -> tuple[IntArray, IntArray]:
    """Select about `origin_budget` origins near the ends of the series, for forecasts of `horizon` steps.

    Returns:
        The series index and the offset of each origin.
    """
    usable_indices = np.flatnonzero(panel.lengths > MIN_TRAINING_VALUES)
    usable_count = len(usable_indices)
    if not usable_count:
        return usable_indices, usable_indices
    origins_per_series = int(np.clip(origin_budget // usable_count, 1, _MAX_ORIGINS_PER_SERIES))
    sampled_indices = usable_indices[np.linspace(0, usable_count - 1, min(usable_count, origin_budget)).astype(int)]
    series_indices = np.repeat(sampled_indices, origins_per_series)
    max_offsets = np.minimum(
        panel.lengths[series_indices] // _MAX_OFFSET_DIVISOR, horizon + max(2 * horizon, origins_per_series)
    )
    # The origins are staggered across series, so that one common shock does not determine every interval.
    sample_positions, ranks = np.divmod(np.arange(len(series_indices)), origins_per_series)
    jitter = generate_golden_ratio_sequence(len(series_indices))[sample_positions]
    return _interpolate_origins(series_indices, max_offsets, (ranks + jitter) / origins_per_series, horizon)


def _interpolate_origins(
    series_indices: IntArray, max_offsets: IntArray, fractions: FloatArray, horizon: int
) -> tuple[IntArray, IntArray]:
    """Map `fractions` in [0, 1) to offsets up to `max_offsets`, and return the distinct origins in sorted order."""
    # The offsets start at `horizon` where the range allows it, so that every step of the forecast is evaluated.
    min_offsets = np.minimum(horizon, (max_offsets + 1) // 2)
    offsets = min_offsets + ((max_offsets - min_offsets + 1) * fractions).astype(int)
    origins = np.unique(np.column_stack([series_indices, offsets]), axis=0)
    return origins[:, 0], origins[:, 1]
