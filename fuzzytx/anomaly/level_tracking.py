"""Forecasts of each step after a fit, from levels that are updated with the steps before it.

An anomalous value does not update the levels, so that an ongoing incident keeps failing until it is accepted as the
new level. `residuals` defines scores and two-sided arrays.
"""

from typing import NamedTuple

import numpy as np

from fuzzytx.anomaly.constants import SETTINGS
from fuzzytx.anomaly.reference_statistics import ReferenceStatistics
from fuzzytx.anomaly.residuals import SIDE_SIGNS
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray

# The widest average, in steps, of the adaptive level. Wider is less noisy, but lags a shift too small to be flagged.
_MAX_ADAPTIVE_WIDTH = 9
# The width of the level that scales a multiplicative seasonality. Narrower would count a step's noise twice.
_SEASONAL_LEVEL_WIDTH = 27
# A level shift is this many long-run standard deviations. A smaller one may be an ordinary move of the level.
_MIN_SHIFT_Z = 6
# A level shift is withheld for at least this many steps, so that one outlier does not become the level.
_MIN_WITHHELD_STEPS = 2
# A step that is expected below this fraction of the level is too quiet to show that a shift has ended.
_QUIET_STEP_FRACTION = 0.5
# A drifting value must leave the range of this many last steps. Fewer would flag a level that has stopped moving.
RECENT_RANGE_STEPS = 24

# The rows of the array of levels.
_ADAPTIVE, _RECENT, _SMOOTH, _LONG_RUN, _SEASONAL = range(5)
# Whether each of them follows the slope of the local forecaster, and an accepted shift.
_FOLLOWS_SLOPE = np.array([[1], [0], [1], [0], [1]])


class StepForecasts(NamedTuple):
    """The forecasts of each step. The last two axes of each attribute are (steps, series).

    Attributes:
        levels: The adaptive level, which follows the local forecaster; the recent one; a smooth one, so that the
            return from a short excursion is no anomaly; the long-run one; and the one that scales the seasonality.
        seasonal: The seasonality at the current level.
        recent_range: Two-sided. The minimum and the maximum of the values just before the step.
    """

    levels: FloatArray
    seasonal: FloatArray
    recent_range: FloatArray

    @property
    def trend(self) -> FloatArray:
        """The adaptive level."""
        return np.asarray(self.levels[_ADAPTIVE])

    @property
    def forecast_min_max(self) -> FloatArray:
        """Two-sided. The lowest and the highest of the forecasts from the adaptive, recent and smooth levels."""
        return np.sort(self.levels[:_LONG_RUN], axis=0)[[0, -1]] + self.seasonal

    @property
    def long_run_forecast(self) -> FloatArray:
        """The forecast from the long-run level."""
        return np.asarray(self.levels[_LONG_RUN] + self.seasonal)

    def extrapolate_levels(self, step: int, reference: ReferenceStatistics) -> StepForecasts:
        """Return the forecasts of all the steps of `reference` from `step` on, with no update of the levels."""
        baseline = reference.baseline[step:]
        levels = self.levels[:, step, None] + _FOLLOWS_SLOPE[:, None] * (baseline - baseline[0])
        seasonal = reference.seasonal[step:] + reference.seasonal_slope[step:] * (levels[_SEASONAL] - baseline)
        return StepForecasts(levels, seasonal, self.recent_range[:, step, None])


def track_levels(
    reference: ReferenceStatistics,
    values: FloatArray,
    is_withheld: BoolArray,
    shift_durations: IntArray,
    max_shift_durations: IntArray,
    z_threshold: float,
) -> StepForecasts:
    """Forecast each step after the history of `reference` from the steps before it.

    Args:
        reference: The fit, whose forecasts cover the steps.
        values: Shape (`RECENT_RANGE_STEPS` + steps, series). The end of the history, and then the steps.
        is_withheld: Shape (steps, series). The steps that never update the levels, such as those of an outage.
        shift_durations: Shape (series,). The number of last steps of the history that were withheld from the fit.
        max_shift_durations: Shape (series,). The number of steps after which a level shift is accepted.
        z_threshold: The score from which a value is withheld.
    """
    step_count, series_count = is_withheld.shape
    widths = np.empty((len(_FOLLOWS_SLOPE), series_count))
    widths[_ADAPTIVE] = np.minimum(reference.level_width, _MAX_ADAPTIVE_WIDTH)
    widths[_RECENT] = reference.level_width
    widths[_SMOOTH] = _MAX_ADAPTIVE_WIDTH
    widths[_LONG_RUN] = max(SETTINGS.level_widths)
    widths[_SEASONAL] = _SEASONAL_LEVEL_WIDTH
    # Exponential smoothing with the variance of a moving average of that width.
    smoothing_weights = 2 / (widths + 1)
    levels = np.tile(reference.baseline[0], (len(widths), 1))
    levels[_RECENT] = reference.recent_level
    levels[_LONG_RUN] = reference.long_run_level
    slopes = np.diff(reference.baseline, axis=0, append=reference.baseline[-1:])
    score_limits = z_threshold * reference.step_statistics.std
    max_shift_durations = np.maximum(max_shift_durations, _MIN_WITHHELD_STEPS)
    level_history = np.empty((len(levels), step_count, series_count))
    seasonal_history = np.empty((step_count, series_count))
    # The errors and the seasonal factors of the withheld steps of the current run, summed.
    error_sums, factor_sums = np.zeros((2, series_count))

    for step, observed in enumerate(values[RECENT_RANGE_STEPS:]):
        seasonal_slope = reference.seasonal_slope[step]
        seasonal = reference.seasonal[step] + seasonal_slope * (levels[_SEASONAL] - reference.baseline[step])
        level_history[:, step] = levels
        seasonal_history[step] = seasonal
        errors = observed - seasonal - levels
        scores = reference.scaler.to_scores(observed, levels[:_SEASONAL] + seasonal)
        is_outlier = (SIDE_SIGNS * scores[:_LONG_RUN] > score_limits).all(axis=1).any(axis=0)
        is_shift = is_outlier & (np.abs(scores[_LONG_RUN]) > _MIN_SHIFT_Z * reference.long_run_std)
        is_missing = np.isnan(observed)
        is_skipped = is_withheld[step] | is_shift | (is_outlier & (shift_durations == 0))
        is_quiet = is_missing | (seasonal < -_QUIET_STEP_FRACTION * np.abs(levels[_ADAPTIVE]))
        is_in_run = is_skipped | (is_quiet & (shift_durations > 0))
        shift_durations = (shift_durations + 1) * is_in_run
        error_sums = (error_sums + np.where(is_skipped & ~is_missing, errors[_ADAPTIVE], 0)) * is_in_run
        factor_sums = (factor_sums + (is_skipped & ~is_missing) * (1 + seasonal_slope)) * is_in_run

        levels += np.where(is_skipped | is_missing, 0, smoothing_weights * errors)
        levels += _FOLLOWS_SLOPE * slopes[step]
        is_accepted = is_shift & ~is_withheld[step] & (shift_durations >= max_shift_durations)
        if is_accepted.any():
            shift = np.divide(
                error_sums, factor_sums, out=np.zeros(series_count), where=is_accepted & (factor_sums > 0)
            )
            levels += _FOLLOWS_SLOPE * shift
            shift_durations, error_sums, factor_sums = (
                array * ~is_accepted for array in (shift_durations, error_sums, factor_sums)
            )

    windows = np.lib.stride_tricks.sliding_window_view(SIDE_SIGNS * values[:-1], RECENT_RANGE_STEPS, axis=1)
    return StepForecasts(level_history, seasonal_history, SIDE_SIGNS * np.fmax.reduce(windows, axis=3))
