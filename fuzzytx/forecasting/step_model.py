"""The numerical part of a series model: the forecast and the intervals of a (series index, step) pair.

Step 1 follows the series' last value. The arrays of series indices and of steps broadcast together.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.forecaster import Forecaster
from fuzzytx.forecasting.future_covariates import NO_COVARIATES, FutureCovariates
from fuzzytx.forecasting.intervals import IntervalCalibration
from fuzzytx.forecasting.reconciliation_offsets import ReconciliationOffsets
from fuzzytx.forecasting.sums.exposure import StepExposure
from fuzzytx.forecasting.sums.partial_step import PartialStep
from fuzzytx.models.base import Model
from fuzzytx.timeseries.calendar import Calendar
from fuzzytx.timeseries.closed_periods import NO_CLOSED_PERIODS, USUALLY_CLOSED, ClosedPeriods
from fuzzytx.timeseries.covariates import FutureFeatures
from fuzzytx.timeseries.frequency import Frequency

CalendarUnit = Literal["quarter", "month", "week", "weekday", "hour"]


def compute_calendar_seasons(frequency: Frequency, times: Array, unit: CalendarUnit) -> IntArray:
    """Return the zero-based quarter, month, ISO week, weekday or hour of encoded `times`, in the same shape."""
    timestamps = frequency.to_display_times(times.ravel())
    if unit == "week":
        seasons = timestamps.isocalendar()["week"]
    else:
        seasons = getattr(timestamps, "day_of_week" if unit == "weekday" else unit)
    first_season = 1 if unit in ("quarter", "month", "week") else 0
    return np.asarray(seasons - first_season, int).reshape(times.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class StepModel(Model):
    """A forecaster, with the keys and times of its series, and what is needed to adjust and bound its forecasts.

    Attributes:
        key_columns: The columns that identify a series.
        key_values: For each key column, its value in each series.
        time_name: The name of the time column in outputs.
        time_columns: The training columns that held the time; empty for row order.
        frequency: The step between values.
        last_times: The encoded time of each series' last value.
        anchor_days: Each series' day of the month, for a monthly frequency.
        observation_counts: Each series' number of non-missing values.
        forecaster_indices: Each series' index in `forecaster`, or -1 if it has no values.
        forecaster: Produces the point forecasts and their error scales.
        calibrations: Convert error scales to interval half-widths.
        calibration_indices: Each series' index in `calibrations`; odd for an intermittent series.
        interval_levels: The coverage of each prediction interval, in percent.
        bounds: The user's minimum and maximum of forecasts and intervals.
        season_unit: The calendar unit of the forecaster's seasons, if it uses one.
        closed_periods: The hours, weekdays and holidays at which each series is closed.
        calendar: Generates the calendar features; None if the forecaster uses no exogenous features.
        covariates: The known-future covariates.
        reconciliation: The adjustments that make the series and their totals coherent.
        is_resampled: Whether a time maps to the step that contains it, instead of the nearest step.
        exposure: Multiplies the forecaster's forecasts of months or quarters, if any series follows its days.
        partial_step: The booked amount and the remainder of a partly covered last step, if there is one.
    """

    key_columns: tuple[str, ...]
    key_values: tuple[tuple[str, ...], ...]
    time_name: str
    time_columns: tuple[str, ...]
    frequency: Frequency
    last_times: Array
    anchor_days: IntArray
    observation_counts: IntArray
    forecaster_indices: IntArray
    forecaster: Forecaster
    calibrations: tuple[IntervalCalibration, ...]
    calibration_indices: IntArray
    interval_levels: tuple[float, ...]
    bounds: tuple[float, float]
    season_unit: CalendarUnit | None = None
    closed_periods: ClosedPeriods = NO_CLOSED_PERIODS
    calendar: Calendar | None = None
    covariates: FutureCovariates = NO_COVARIATES
    reconciliation: ReconciliationOffsets | None = None
    is_resampled: bool = False
    exposure: StepExposure | None = None
    partial_step: PartialStep | None = None

    @property
    def is_intermittent(self) -> BoolArray:
        """Whether each series is often zero."""
        return np.asarray(self.calibration_indices % 2 == 1)

    @property
    def _closed_value(self) -> float:
        """The forecast of a closed step."""
        return 0.0 if self.closed_periods.is_summed else np.nan

    def compute_times(self, series_indices: IntArray, steps: IntArray) -> Array:
        """Return the encoded time of each (series, step) pair."""
        return self.frequency.add_steps(self.last_times[series_indices], steps, self.anchor_days[series_indices])

    def get_closed_states(self, series_indices: IntArray, steps: IntArray) -> IntArray:
        """Return OPEN, USUALLY_CLOSED or ALWAYS_CLOSED for each (series, step) pair."""
        # With no closed periods only the shape of the times matters.
        times = self.compute_times(series_indices, steps) if self.closed_periods.has_closed_steps else steps
        return self.closed_periods.get_states(series_indices, times)

    def build_future_features(
        self, series_indices: IntArray, steps: IntArray, covariate_values: Array | None = None
    ) -> FutureFeatures:
        """Return the features of each (series, step) pair. `covariate_values` defaults to the stored future values."""
        if not self.season_unit and self.calendar is None:
            return FutureFeatures()
        times = self.compute_times(series_indices, steps)
        seasons = compute_calendar_seasons(self.frequency, times, self.season_unit) if self.season_unit else None
        if self.calendar is None:
            return FutureFeatures(seasons)
        exogenous_values = self.calendar.build_features(times)[1]
        if self.covariates.inputs:
            if covariate_values is None:
                covariate_values = self.covariates.get_future_values(series_indices, steps)
            exogenous_values = np.concatenate([exogenous_values, covariate_values])
        return FutureFeatures(seasons, exogenous_values, self.calendar.compute_event_coverage(times))

    def get_booked_amounts(self, series_indices: IntArray, steps: IntArray) -> FloatArray | float:
        """Return the amount that is already booked in each (series, step) pair; 0 outside a partly covered step."""
        if self.partial_step is None:
            return 0.0
        return self.partial_step.booked_amounts[series_indices] * self.partial_step.flag_steps(series_indices, steps)

    def compute_bounds(self, series_indices: IntArray, steps: IntArray) -> FloatArray:
        """Return the lower and upper bounds of the pairs. A series' sign bounds the part that is not yet booked."""
        sign_bounds = self.forecaster.bounds[:, self.forecaster_indices[series_indices]]
        return np.asarray((sign_bounds + self.get_booked_amounts(series_indices, steps)).clip(*self.bounds))

    def compute_half_widths(
        self, series_indices: IntArray, steps: IntArray, error_scales: FloatArray, level: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper half-widths of the intervals at `level` percent, by each series' calibration."""
        calibration_masks = [self.calibration_indices[series_indices] == k for k in range(len(self.calibrations))]
        half_widths = [calibration.compute_half_widths(error_scales, steps, level) for calibration in self.calibrations]
        lower_widths, upper_widths = (np.select(calibration_masks, side) for side in zip(*half_widths, strict=True))
        return lower_widths, upper_widths

    def forecast_from_features(
        self, series_indices: IntArray, steps: IntArray, features: FutureFeatures
    ) -> tuple[FloatArray, FloatArray]:
        """Return the forecasts and error scales of whole steps, with their exposure and any booked amount."""
        forecaster_indices = self.forecaster_indices[series_indices].clip(0)
        forecasts, error_scales = self.forecaster.predict(forecaster_indices, steps, features)
        if self.exposure is not None:
            exposures = self.exposure.compute_exposures(series_indices, self.compute_times(series_indices, steps))
            forecasts = forecasts * exposures
            error_scales = error_scales * exposures
        if self.partial_step is not None:
            forecasts = self.partial_step.adjust_forecasts(series_indices, steps, forecasts)
            forecasts = forecasts.clip(*self.compute_bounds(series_indices, steps))
            error_scales = self.partial_step.adjust_error_scales(series_indices, steps, error_scales)
        return forecasts.clip(*self.bounds), error_scales

    def forecast_baseline(self, series_indices: IntArray, steps: IntArray) -> FloatArray:
        """Return the forecasts from the level and slope only, with any booked amount."""
        baseline = self.forecaster.predict_baseline(self.forecaster_indices[series_indices].clip(0), steps)
        if self.partial_step is None:
            return baseline
        return self.partial_step.adjust_forecasts(series_indices, steps, baseline)

    def forecast_unreconciled(
        self, series_indices: IntArray, steps: IntArray, covariate_values: Array | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the base forecasts, clipped to `bounds`, and their error scales. Both are 0 if discontinued."""
        features = self.build_future_features(series_indices, steps, covariate_values)
        forecasts, error_scales = self.forecast_from_features(series_indices, steps, features)
        forecasts = np.where(self.forecaster_indices[series_indices] >= 0, forecasts, np.nan)
        is_active = self.reconciliation is None or ~self.reconciliation.is_discontinued[series_indices]
        return forecasts * is_active, error_scales * is_active

    def forecast_with_intervals(
        self,
        series_indices: IntArray,
        steps: IntArray,
        min_closed_state: int = USUALLY_CLOSED,
        covariate_values: Array | None = None,
    ) -> dict[str, FloatArray]:
        """Return the reconciled `forecast`, then `lo_<level>` and `hi_<level>` for each interval level.

        A step whose state is at least `min_closed_state` gets NaN, or 0 if the values are sums.
        """
        forecasts, error_scales = self.forecast_unreconciled(series_indices, steps, covariate_values)
        if self.reconciliation is not None:
            offsets, scale_factors = self.reconciliation.get_adjustments(series_indices, steps)
            forecasts = forecasts + offsets
            error_scales = error_scales * scale_factors
        low, high = self.compute_bounds(series_indices, steps)
        remainders = forecasts - self.get_booked_amounts(series_indices, steps)
        is_intermittent = self.is_intermittent[series_indices]
        columns = {"forecast": forecasts}
        for level in self.interval_levels:
            lower_widths, upper_widths = self.compute_half_widths(series_indices, steps, error_scales, level)
            # An intermittent series has no values between zero and half its mean, so such a bound drops to zero.
            reaches_zero = is_intermittent & (lower_widths > remainders / 2)
            lower_widths = np.where(reaches_zero, np.maximum(lower_widths, remainders), lower_widths)
            columns[f"lo_{level:g}"] = np.minimum((forecasts - lower_widths).clip(low, self.bounds[1]), forecasts)
            columns[f"hi_{level:g}"] = np.maximum((forecasts + upper_widths).clip(self.bounds[0], high), forecasts)
        if self.closed_periods.has_closed_steps:
            is_closed = self.get_closed_states(series_indices, steps) >= min_closed_state
            columns = {name: np.where(is_closed, self._closed_value, values) for name, values in columns.items()}
        return columns
