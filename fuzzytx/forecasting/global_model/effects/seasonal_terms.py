"""The nuisance terms of the effect regression: a mean for each phase of a cycle, a trend, and yearly harmonics.

Arrays have shape (series_count, day_count, steps_per_day), and columns add a last axis.
"""

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.core.jit.compiler import kernel
from fuzzytx.forecasting.global_model.block import MAX_COARSE_STEPS_PER_YEAR, SeasonalPeriods, SeriesBlock

# The history that a series needs for each yearly harmonic. With less, the harmonics cost more power than they save.
_MIN_YEARS_BY_HARMONIC = (0.5, 1.5, 1.5)


def select_cycle_length(seasonal_periods: SeasonalPeriods, step_count: int) -> int:
    """Return the period whose phases each get their own mean: a week, or a year of months that has recurred."""
    steps_per_year = seasonal_periods.steps_per_year
    if 1 < steps_per_year <= MAX_COARSE_STEPS_PER_YEAR and step_count >= 2 * steps_per_year:
        return round(steps_per_year)
    return seasonal_periods.cycle_length


def arrange_by_day(block: SeriesBlock, seasonal_periods: SeasonalPeriods) -> tuple[IntArray, IntArray]:
    """Return the row of `block` at each (series, day, step of the day), even outside it, and each day's tick."""
    step_count = len(block.values)
    steps_per_day = round(seasonal_periods.steps_per_day)
    # For steps under a day, the first calendar feature is the hour.
    first_midnight = int(block.calendar_values[0, :steps_per_day].argmin()) if steps_per_day > 1 else 0
    first_days, offsets = np.divmod(block.end_ticks - (step_count - 1) - first_midnight, steps_per_day)
    day_count = -(-(step_count + int(offsets.max())) // steps_per_day)
    step_indices = np.arange(day_count * steps_per_day).reshape(day_count, steps_per_day) - offsets[:, None, None]
    return step_indices, first_days[:, None] + np.arange(day_count)


def build_nuisance_regressors(
    day_ticks: IntArray, day_counts: IntArray, seasonal_periods: SeasonalPeriods
) -> FloatArray:
    """Return a linear trend and yearly harmonics, along a new last axis, for series with `day_counts` observed days."""
    day_count = day_ticks.shape[1]
    ticks = np.arange(day_ticks.min(), day_ticks.max() + 1)
    regressors = [(ticks - ticks[0]) / day_count]
    min_day_counts = [0.0]
    days_per_year = seasonal_periods.steps_per_year / round(seasonal_periods.steps_per_day)
    for harmonic, min_years in enumerate(_MIN_YEARS_BY_HARMONIC, 1):
        if MAX_COARSE_STEPS_PER_YEAR < days_per_year <= day_count / min_years:
            angles = 2 * np.pi * harmonic / days_per_year * ticks
            regressors += [np.sin(angles), np.cos(angles)]
            min_day_counts += [min_years * days_per_year] * 2
    is_fitted = day_counts[:, None, None] >= min_day_counts
    return np.asarray(np.column_stack(regressors)[day_ticks - ticks[0]] * is_fitted)


def split_into_cycles(values: FloatArray, cycle_length: int) -> FloatArray:
    """Return `values`, padded with zeros, with shape (series_count, cycle_count, cycle_length)."""
    values = values.reshape(len(values), -1)
    return np.pad(values, [(0, 0), (0, -values.shape[1] % cycle_length)]).reshape(len(values), -1, cycle_length)


def compute_phase_means(values: FloatArray, weights: FloatArray, cycle_length: int) -> FloatArray:
    """Return the weighted mean of `values` at the phase of each step, in the same shape."""
    deviations = values[..., None].copy()
    remove_phase_means(deviations, weights, cycle_length)
    return values - deviations[..., 0]


def remove_phase_means(columns: FloatArray, weights: FloatArray, cycle_length: int) -> None:
    """Subtract from each of the contiguous `columns` its weighted mean at each phase of each series, in place."""
    series_count = len(columns)
    column_count = columns.shape[-1]
    step_columns = columns.reshape(series_count, -1, column_count)
    _remove_phase_means(step_columns, weights.reshape(series_count, -1), cycle_length, np.empty(column_count))


@kernel
def _remove_phase_means(columns: FloatArray, weights: FloatArray, cycle_length: int, means: FloatArray) -> None:
    """`means` is a workspace."""
    for series in range(columns.shape[0]):
        for phase in range(cycle_length):
            weight_sum = 0.0
            for column in range(len(means)):
                means[column] = 0
            for step in range(phase, columns.shape[1], cycle_length):
                weight_sum += weights[series, step]
                for column in range(len(means)):
                    means[column] += weights[series, step] * columns[series, step, column]
            inverse_weight = 1 / weight_sum if weight_sum > 0 else 0.0
            for step in range(phase, columns.shape[1], cycle_length):
                for column in range(len(means)):
                    columns[series, step, column] -= means[column] * inverse_weight
