"""Robust decomposition of series into trend, seasonality and remainder.

A first fit marks candidate outliers. The noise is then estimated from out-of-fold errors, the candidates beyond the
z threshold become anomalies, and the final fit excludes them. A block is an array of shape (steps, series).
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.constants import SETTINGS
from fuzzytx.forecasting.local.fit import compute_history_length, detect_spikes, remove_seasonality
from fuzzytx.forecasting.smoothing import compute_masked_quantile, estimate_trend_cycle, normalize_series
from fuzzytx.timeseries.panel import Panel

# Trend window, in steps, of a series without significant seasonality. Wider is smoother, but lags level changes.
_NONSEASONAL_TREND_WIDTH = 9
# A seasonal series uses the fewest whole periods that span this many steps, so that a short period is still smoothed.
_MIN_SEASONAL_TREND_WIDTH = 7
# In-sample z-score of a candidate outlier. It is below the default threshold because a fit shrinks its own residuals.
_CANDIDATE_Z = 2.5
# Minimum observations in a chunk of a long series: enough for any seasonal pattern, and few enough for the CPU cache.
_MIN_CHUNK_SIZE = 50_000

# Candidate exponents of the noise model: constant, Poisson-like and proportional standard deviation.
_NOISE_POWERS = np.array([0, 0.5, 1])
# Log-likelihood gain needed to prefer a nonzero exponent. Lower would select one by chance.
_NOISE_POWER_PENALTY = 2
# Levels are floored at this fraction of the mean level, so that the noise does not vanish where the fit nears zero.
_LEVEL_FLOOR_FRACTION = 0.1
# Errors are winsorized at this multiple of this quantile, so that outliers cannot decide the exponent.
_ERROR_CAP_MULTIPLE = 3
_ERROR_CAP_QUANTILE = 0.9
# The median and the 0.85 quantile of |z| for a standard normal z.
_HALF_NORMAL_MEDIAN = 0.6745
_HALF_NORMAL_Q85 = 1.44
# Minimum noise relative to the mean level, so that rounding error in an exact fit is not anomalous.
_MIN_RELATIVE_NOISE = 1e-9
# Integers are event counts if their noise exceeds this fraction of Poisson's. Lower would widen steady series' ranges.
_MIN_POISSON_STD_RATIO = 0.6

# One of this many folds is held out at a time. Fewer give more errors per fit, from a fit on less data.
_FOLD_COUNT = 6
# Folds that are evaluated, at one fit each. Above `_LONG_SERIES_STEPS` steps, one fold has enough errors.
_EVALUATED_FOLD_COUNT = 3
_LONG_SERIES_STEPS = 3000
# With fewer out-of-fold errors the noise estimate is unreliable, and no anomaly is reported.
_MIN_OUT_OF_FOLD_COUNT = 4


class NoiseModel(NamedTuple):
    """Each series' robust standard deviation at a fitted value f: `scale · max(sign · f, level_floor)^power`.

    Every attribute has shape (series,).

    Attributes:
        poisson_indicator: 1 for a series of event counts, whose variance is at least its mean, and otherwise 0.
        sign: -1 for a mostly negative series, which is treated like its negation, and otherwise 1.
    """

    scale: FloatArray
    level_floor: FloatArray
    power: FloatArray
    poisson_indicator: FloatArray
    sign: FloatArray

    def predict_std(self, predictions: FloatArray) -> FloatArray:
        """Return the standard deviation at `predictions`, whose last axis is the series."""
        levels = np.maximum(self.sign * predictions, self.level_floor)
        return np.asarray(np.maximum(self.scale * levels**self.power, self.poisson_indicator * np.sqrt(levels)))

    def mark_outliers(self, errors: FloatArray, predictions: FloatArray, z_threshold: float) -> BoolArray:
        """Mark the `errors` beyond `z_threshold` standard deviations.

        Counts are right-skewed, so their upper limit gets the Cornish-Fisher term for Poisson, (z² - 1) / 6.
        """
        skew_correction = self.poisson_indicator * (self.sign * errors > 0) * (np.square(z_threshold) - 1) / 6
        return np.asarray(np.abs(errors) > z_threshold * self.predict_std(predictions) + skew_correction)


class SeriesDecomposition(NamedTuple):
    """Components and anomaly flags aligned with `Panel.values`, and the noise model of each series."""

    trend: FloatArray
    seasonal: FloatArray
    is_anomaly: BoolArray
    noise: NoiseModel


def fit_noise_model(errors: FloatArray, predictions: FloatArray, is_observed: BoolArray) -> NoiseModel:
    """Model a block of `errors` as constant, Poisson-like or proportional to `predictions`, by Laplace likelihood."""
    sign = np.where(predictions.sum(axis=0, where=is_observed) < 0, -1.0, 1.0)
    levels = sign * predictions
    observed_counts = is_observed.sum(axis=0).clip(1)
    absolute_errors = np.where(is_observed, np.abs(errors), 0)
    mean_level = np.abs(levels).sum(axis=0, where=is_observed) / observed_counts + 1e-300
    level_floor = _LEVEL_FLOOR_FRACTION * mean_level
    relative_levels = np.where(is_observed, np.maximum(levels, level_floor) / mean_level, 1)
    error_cap = _ERROR_CAP_MULTIPLE * compute_masked_quantile(absolute_errors, is_observed, _ERROR_CAP_QUANTILE)
    winsorized_errors = np.minimum(absolute_errors, error_cap)
    penalized_losses = [
        observed_counts * np.log((winsorized_errors / relative_levels**power).sum(axis=0) / mean_level + 1e-30)
        + power * np.log(relative_levels).sum(axis=0)
        + (_NOISE_POWER_PENALTY if power else 0)
        for power in _NOISE_POWERS
    ]
    has_one_sign = levels.min(axis=0, where=is_observed, initial=np.inf) > -level_floor
    power = _NOISE_POWERS[np.argmin(penalized_losses, axis=0)] * has_one_sign
    scaled_errors = absolute_errors / relative_levels**power
    # The median error is 0 for a series that is mostly exact or mostly zero, which would flag all its other values.
    std = np.maximum(
        compute_masked_quantile(scaled_errors, is_observed, 0.5) / _HALF_NORMAL_MEDIAN,
        compute_masked_quantile(scaled_errors, is_observed, 0.85) / _HALF_NORMAL_Q85,
    )
    scale = np.maximum(std, _MIN_RELATIVE_NOISE * mean_level) / mean_level**power
    return NoiseModel(scale, level_floor, power, np.zeros(len(std)), sign)


def decompose_panel(panel: Panel, periods: Sequence[float], z_threshold: float) -> SeriesDecomposition:
    """Decompose every series of `panel`.

    A remainder beyond `z_threshold` standard deviations is an anomaly, and is excluded from the fit. A very long series
    is decomposed in overlapping chunks, and gets the noise model of its last chunk.
    """
    value_count = len(panel.values)
    result = SeriesDecomposition(
        trend=np.full(value_count, np.nan),
        seasonal=np.full(value_count, np.nan),
        is_anomaly=np.zeros(value_count, bool),
        noise=NoiseModel(*np.ones((len(NoiseModel._fields), len(panel)))),
    )
    series_indices, starts, ends = _split_into_chunks(panel, max(_MIN_CHUNK_SIZE, compute_history_length(periods)))
    # A fit is least accurate at its boundaries, so each chunk overlaps its neighbours.
    overlap = int(max([_NONSEASONAL_TREND_WIDTH, *periods]))
    parent_series = panel.take(series_indices)
    chunks = dataclasses.replace(
        parent_series,
        starts=np.maximum(parent_series.starts, starts - overlap),
        ends=np.minimum(parent_series.ends, ends + overlap),
    )

    def decompose_chunks(chunk_indices: IntArray) -> None:
        group = chunks.take(chunk_indices)
        values = group.to_block()
        panel_indices = group.get_last_indices(len(values))
        trend, predictions, is_anomaly, noise = _decompose_block(values, ~np.isnan(values), periods, z_threshold)
        is_in_chunk = (panel_indices >= starts[chunk_indices]) & (panel_indices < ends[chunk_indices])
        output_indices = panel_indices[is_in_chunk]
        result.trend[output_indices] = trend[is_in_chunk]
        result.seasonal[output_indices] = (predictions - trend)[is_in_chunk]
        result.is_anomaly[output_indices] = is_anomaly[is_in_chunk]
        is_last_chunk = ends[chunk_indices] == parent_series.ends[chunk_indices]
        for output, parameter in zip(result.noise, noise, strict=True):
            output[series_indices[chunk_indices[is_last_chunk]]] = parameter[is_last_chunk]

    parallel.map_in_threads(decompose_chunks, chunks.iter_length_groups())
    return result


def _split_into_chunks(panel: Panel, min_chunk_size: int) -> IntArray:
    """Split long series into chunks of at least `min_chunk_size` observations.

    Returns:
        Shape (3, chunks): each chunk's series index, and its start and end in `panel.values`.
    """
    chunk_counts = panel.count_observations() // min_chunk_size
    chunks = [np.array([np.arange(len(panel)), panel.starts, panel.ends])[:, chunk_counts < 2]]
    for k in np.flatnonzero(chunk_counts >= 2).tolist():
        observed_indices = panel.starts[k] + np.flatnonzero(~np.isnan(panel.get_series(k)))
        boundaries = observed_indices[np.arange(1, chunk_counts[k]) * len(observed_indices) // chunk_counts[k]]
        starts = [panel.starts[k], *boundaries]
        ends = [*boundaries, panel.ends[k]]
        chunks.append(np.array([np.full(chunk_counts[k], k), starts, ends]))
    return np.hstack(chunks)


class _BlockFit(NamedTuple):
    """One fit of a block. `predictions` is the trend with the seasonal patterns applied."""

    trend: FloatArray
    predictions: FloatArray
    seasonally_adjusted: FloatArray


def _fit_block(values: FloatArray, is_training: BoolArray, periods: Sequence[float]) -> _BlockFit:
    """Fit the seasonal patterns and the trend to the `values` where `is_training`."""
    adjusted, patterns = remove_seasonality(values, is_training, periods)
    widths = np.full(values.shape[1], float(_NONSEASONAL_TREND_WIDTH))
    for period, pattern in zip(periods, patterns, strict=True):
        widths[pattern.z_score >= SETTINGS.min_seasonal_z_score] = period * np.ceil(_MIN_SEASONAL_TREND_WIDTH / period)
    trend = np.empty_like(adjusted)
    first_steps = is_training.argmax(axis=0)
    for width in np.unique(widths):
        has_width = widths == width
        trend[:, has_width] = estimate_trend_cycle(adjusted[:, has_width], first_steps[has_width], width)
    predictions = trend
    for pattern in patterns[::-1]:
        predictions = predictions * (1 + pattern.multiplicative[: len(trend)]) + pattern.additive[: len(trend)]
    return _BlockFit(trend, predictions, adjusted)


def _decompose_block(
    values: FloatArray, is_observed: BoolArray, periods: Sequence[float], z_threshold: float
) -> tuple[FloatArray, FloatArray, BoolArray, NoiseModel]:
    """Return a block's trend, its trend plus seasonality, its anomaly mask and its noise model."""
    normalized, center, scale = normalize_series(values, is_observed)
    centered = values - center
    is_candidate = _mark_candidate_outliers(normalized, is_observed, periods, z_threshold)

    # In-sample residuals are biased toward zero. Candidates are held out, so they are compared with held-out errors.
    step_folds = np.random.default_rng(0).integers(_FOLD_COUNT, size=len(values))[::-1, None]
    out_of_fold_errors = np.zeros_like(normalized)
    has_error = np.zeros_like(is_observed)
    for fold in range(1 if len(values) > _LONG_SERIES_STEPS else _EVALUATED_FOLD_COUNT):
        is_held_out = is_observed & (step_folds == fold)
        fold_predictions = _fit_block(normalized, is_observed & ~is_candidate & ~is_held_out, periods).predictions
        out_of_fold_errors = np.where(is_held_out, normalized - fold_predictions, out_of_fold_errors)
        has_error |= is_held_out
    noise = fit_noise_model(out_of_fold_errors * scale, fold_predictions * scale, has_error)

    is_integer = ((noise.sign * centered >= 0) & (centered % 1 == 0)).all(axis=0, where=is_observed) & (center == 0)
    mean = np.abs(centered).sum(axis=0, where=is_observed) / is_observed.sum(axis=0).clip(1)
    is_count = is_integer & (noise.predict_std(noise.sign * mean) > _MIN_POISSON_STD_RATIO * np.sqrt(mean))
    noise = noise._replace(poisson_indicator=is_count.astype(float))

    predictions = _fit_block(normalized, is_observed & ~is_candidate, periods).predictions * scale
    is_anomaly = is_candidate & noise.mark_outliers(centered - predictions, predictions, z_threshold)
    is_anomaly &= has_error.sum(axis=0) >= _MIN_OUT_OF_FOLD_COUNT
    final_fit = _fit_block(normalized, is_observed & ~is_anomaly, periods)
    predictions = final_fit.predictions * scale
    is_anomaly &= noise.mark_outliers(centered - predictions, predictions, z_threshold)
    return center + final_fit.trend * scale, center + predictions, is_anomaly, noise


def _mark_candidate_outliers(
    values: FloatArray, is_observed: BoolArray, periods: Sequence[float], z_threshold: float
) -> BoolArray:
    """Mark a block's isolated spikes, and its large residuals from a fit that excludes those."""
    _, predictions, adjusted = _fit_block(values, is_observed, periods)
    is_spike = detect_spikes(values, adjusted, is_observed)
    if is_spike.any():
        predictions = _fit_block(values, is_observed & ~is_spike, periods).predictions
    errors = values - predictions
    std = fit_noise_model(errors, predictions, is_observed).predict_std(predictions)
    return np.asarray(is_spike | (is_observed & (np.abs(errors) > min(_CANDIDATE_Z, z_threshold) * std)))
