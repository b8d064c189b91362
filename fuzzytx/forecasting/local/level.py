"""Estimates the level and slope of a seasonally adjusted series from its last one-sided components.

A candidate level is a one-sided component: a weighted mean of the last steps, extrapolated along a slope by its mean
lag. Ten kernel widths and three slopes give thirty candidates. Each forecasts every past step from the steps before
it, and they are blended by those one-step errors. No parameter is optimized, so a block costs a few matrix products.

The subscripts of `np.einsum` are w for width, t for time, s for series, m for time constant and k for slope.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.constants import SETTINGS
from fuzzytx.forecasting.smoothing import evaluate_basic_function

MAX_TREND_STEPS = 128
"""Number of final steps that are fitted at each resolution. The cost grows with its square."""
_VARIANCE_KERNEL_WIDTH = 60
"""Kernel width of the error variance, in steps. Narrower tracks changing volatility; wider is less noisy."""
RECENCY_WEIGHTS = evaluate_basic_function(np.arange(1 - MAX_TREND_STEPS, 1), _VARIANCE_KERNEL_WIDTH)
"""The weight of each of the last `MAX_TREND_STEPS` steps in the error variance."""

_MIN_DECAY_DEVIATION = 0.3
"""Relative distance from the least-squares line above which a declining series is treated as exponential decay."""
_REFERENCE_WIDTH_INDEX = 3
"""Index in `level_widths` of the level that errors are proportional to. Narrower is noisier; wider lags more."""
_LEVEL_RATIO_BOUNDS = (0.2, 5)
"""Bounds on the ratio of the current to a past level, so that a level near zero cannot dominate the variance."""
_EPSILON = 1e-20


class TrendState(NamedTuple):
    """The trend of each series. The forecast at horizon h is level + slope·h + damped_slope·(φ + ... + φ^h).

    φ is the damping factor, and `variance` is that of the one-step error.
    """

    level: FloatArray
    slope: FloatArray
    damped_slope: FloatArray
    variance: FloatArray


@functools.lru_cache(maxsize=32)
def _build_one_sided_kernels(widths: tuple[float, ...]) -> FloatArray:
    """Return A(t - i) for i <= t and 0 otherwise, indexed by (width, t, i)."""
    lags = np.arange(MAX_TREND_STEPS)[:, None] - np.arange(MAX_TREND_STEPS)
    return np.asarray(evaluate_basic_function(lags, np.array(widths)[:, None, None]) * (lags >= 0))


def fit_trend_state(
    imputed: FloatArray, observed_mask: BoolArray, period: float, finer_levels: Sequence[tuple[FloatArray, float]]
) -> TrendState:
    """Blend levels of several widths under three slopes, by their one-step errors.

    Args:
        imputed: A block without missing values, of at most `MAX_TREND_STEPS` rows.
        observed_mask: True where `imputed` was observed.
        period: The shortest seasonal period, in rows of `imputed`.
        finer_levels: Additional candidate levels, each a pair of a block like `imputed` and its mean lag in rows.
    """
    step_count = len(imputed)
    started_mask = np.logical_or.accumulate(observed_mask, axis=0).astype(float)
    time = np.arange(1 - step_count, 1.0)[:, None]
    ages = np.cumsum(started_mask, axis=0).astype(int)
    # Values and levels are relative to the last value.
    y = (imputed - imputed[-1]) * started_mask

    # The sum and the mean lag of a kernel depend only on the age of the series, so they are looked up by it.
    kernels = _build_one_sided_kernels(SETTINGS.level_widths)[:, :step_count, :step_count]
    kernel_sums = kernels.sum(axis=2)
    kernel_lags = time.T - (kernels @ time)[..., 0] / kernel_sums
    lags = np.concatenate([*(np.full((1, step_count), lag) for _, lag in finer_levels), kernel_lags])
    lags = lags.take(ages - 1, axis=1)
    levels = np.concatenate(
        [*([level - imputed[-1]] for level, _ in finer_levels), kernels @ y / kernel_sums.take(ages - 1, axis=1)]
    )

    # A forecast from a single value is scored only if the series has no other.
    scored_mask = observed_mask[1:] * (ages[:-1] >= np.minimum(2, ages[-1] - 1))
    loss_weights = scored_mask * np.exp(time[1:] / np.reshape(SETTINGS.error_time_constants, (-1, 1, 1)))
    effective_counts = loss_weights.sum(axis=1)
    level_errors = y[1:] - levels[:, :-1]
    least_squares_slope, recent_slope = _compute_running_slopes(y, started_mask, time, period)
    least_squares_slope *= _compute_decay_factors(imputed, started_mask, ages, least_squares_slope)

    final_levels = []
    slope_losses = []
    squared_errors = []
    for slope in (np.zeros_like(y), least_squares_slope, recent_slope):
        errors = level_errors - slope[:-1] * (lags[:, :-1] + 1)
        losses = np.einsum("wts,mts->wms", np.square(errors), loss_weights)
        level_exponents = np.reshape(SETTINGS.level_loss_exponents, (-1, 1)) * effective_counts
        level_weights = _compute_candidate_weights(losses, level_exponents)
        final_levels.append((level_weights * (levels[:, -1] + slope[-1] * lags[:, -1])).sum(axis=0))
        slope_losses.append(np.einsum("ws,wms->ms", level_weights, losses))
        squared_errors.append(np.square(np.einsum("ws,wts->ts", level_weights, errors)))
    slope_weights = _compute_candidate_weights(
        np.array(slope_losses),
        SETTINGS.base_slope_exponent + np.reshape(SETTINGS.slope_loss_exponents, (-1, 1)) * effective_counts,
        np.reshape(SETTINGS.slope_priors, (-1, 1)),
    )

    # The errors of a positive series grow with its level, so each is rescaled to the current level.
    reference_level = np.abs(levels[len(finer_levels) + _REFERENCE_WIDTH_INDEX] + imputed[-1]) + _EPSILON
    level_ratios = (reference_level[-1] / reference_level[1:]).clip(*_LEVEL_RATIO_BOUNDS)
    error_rescaling = level_ratios ** (SETTINGS.heteroscedasticity_power * (imputed.min(axis=0) > 0))
    error_weights = scored_mask * RECENCY_WEIGHTS[MAX_TREND_STEPS - step_count + 1 :, None]
    weighted_squares = np.einsum("ks,kts,ts->s", slope_weights, squared_errors, error_weights * error_rescaling**2)
    return TrendState(
        level=imputed[-1] + (slope_weights * final_levels).sum(axis=0),
        slope=slope_weights[1] * least_squares_slope[-1],
        damped_slope=slope_weights[2] * recent_slope[-1],
        variance=weighted_squares / (error_weights.sum(axis=0) + _EPSILON),
    )


def _compute_decay_factors(
    imputed: FloatArray, started_mask: FloatArray, ages: IntArray, slope: FloatArray
) -> FloatArray:
    """Return factors in [0, 1] that flatten the least-squares `slope` of a series in exponential decay.

    A positive series that has fallen to a fraction of its mean, and not linearly, declines in proportion to its level.
    """
    running_mean = np.cumsum(imputed * started_mask, axis=0) / ages.clip(1) + _EPSILON
    is_nonlinear = np.abs(running_mean + slope * (ages - 1) / 2 - imputed) > _MIN_DECAY_DEVIATION * imputed
    is_decaying = (slope < 0) & (imputed.min(axis=0) > 0) & is_nonlinear
    return np.where(is_decaying, (2 * imputed / running_mean).clip(0, 1), 1)


def _compute_candidate_weights(losses: FloatArray, exponents: FloatArray, priors: FloatArray | float = 1) -> FloatArray:
    """Return weights proportional to prior × Π loss^(-exponent), over the time constants. Zero losses tie.

    `losses` has shape (candidate_count, time_constant_count, series_count).
    """
    log_weights = -(np.log(losses + _EPSILON) * exponents).sum(axis=1)
    weights = priors * np.exp(log_weights - log_weights.max(axis=0))
    return np.asarray(weights / weights.sum(axis=0))


def _compute_running_slopes(
    y: FloatArray, started_mask: FloatArray, time: FloatArray, period: float
) -> tuple[FloatArray, FloatArray]:
    """Return the least-squares slope and the recent slope at each step, both from the steps up to it.

    The recent slope is the one-sided component of the first differences.
    """
    count, sum_t, sum_tt, sum_y, sum_ty = np.cumsum(
        [started_mask, started_mask * time, started_mask * time**2, y, y * time], axis=1
    )
    least_squares_slope = (count * sum_ty - sum_t * sum_y) / np.maximum(count * sum_tt - sum_t * sum_t, 1)

    differences = np.diff(y, axis=0, prepend=0)
    difference_mask = np.concatenate([0 * started_mask[:1], started_mask[:-1]])
    width = max(SETTINGS.min_recent_slope_steps, SETTINGS.min_recent_slope_cycles * period)
    kernel = _build_one_sided_kernels((width,))[0, : len(y), : len(y)]
    recent_slope = kernel @ (differences * difference_mask) / (kernel @ difference_mask + _EPSILON)
    return least_squares_slope, recent_slope
