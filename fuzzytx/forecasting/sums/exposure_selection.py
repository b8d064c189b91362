"""Selection of the days that each series of months or quarters follows, if any.

The relative change of a series between steps is regressed on the change in the log of the step's length, and in its
fraction of days of each type. The evidence has two independent parts, each with its own residual variance:

- the deviations from the mean change of each season, which no seasonal pattern can imitate;
- those means, which are few, and which a seasonal pattern makes noisy.

A candidate is accepted if its likelihood ratio statistic exceeds its threshold, and the largest excess wins. The
candidates are the length alone, a five-day and a six-day week, a weight for every weekday and, where the sums were made
from daily rows, the weights that those rows show.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.sums.exposure import StepExposure
from fuzzytx.timeseries.day_types import estimate_day_weights, has_weekday_resolution
from fuzzytx.timeseries.frequency import to_epoch_months
from fuzzytx.timeseries.panel import Panel
from fuzzytx.timeseries.regular_series import RegularSeries

MAX_STEP_MONTHS = 3
"""Longer steps get no exposure, since their working days differ by about 1%."""
# Older sums add little evidence, and may follow other opening days.
_HISTORY_MONTHS = 180
# Daily rows determine the weights much sooner, so their window is shorter.
_DAILY_HISTORY_MONTHS = 36
# Differencing white noise concentrates it at the frequencies of the working days, and inflates the statistic by this.
_DIFFERENCING_INFLATION = 1.5
# The threshold is this, plus the next for each coefficient: about the 99.9% quantile of chi-squared.
_BASE_THRESHOLD = 8.5
_COEFFICIENT_THRESHOLD = 2.3
# A series that follows its weekdays is more often a sum than a mean, so ignoring the length needs this much more.
_MEAN_THRESHOLD = 3
# Weights from daily rows are evidence themselves, so they hold unless the sums contradict them by this much.
_DAILY_THRESHOLD = -6
# A regression with fewer degrees of freedom for each coefficient is not attempted.
_MIN_DOF_PER_COEFFICIENT = 5
# A deviation is clipped to this multiple of the median one, so that a shock neither hides nor imitates an effect.
_MAX_DEVIATION_RATIO = 6
# Bounds the relative error of the linear model, and keeps the logarithm of a perfect fit finite.
_MIN_RESIDUAL_VARIANCE = 1e-6
# The second pass weights the parts by their residual variances; a third changes little.
_REWEIGHTING_ITERATIONS = 2
# The prior precision of a coefficient. A weekend without sales is 1.4, so this shrinks only undetermined ones.
_RIDGE = 1.0

# The columns of a Gram matrix: the series, the length, and then the day types.
_SERIES = 0
_LENGTH = 1
_DAY_TYPES = slice(2, None)


class _Evidence(NamedTuple):
    """The sufficient statistics of the two parts of the evidence.

    Attributes:
        grams: The mean products of the columns, shape (2, series, columns, columns).
        degrees_of_freedom: Shape (2, series).
    """

    grams: FloatArray
    degrees_of_freedom: FloatArray

    def compute_variances(self, combinations: FloatArray) -> FloatArray:
        """Return the variance, shape (2, series), of `combinations` of the columns, shape (series, columns)."""
        products = (self.grams @ combinations[:, :, None])[..., 0]
        return np.asarray((products * combinations).sum(axis=2) + _MIN_RESIDUAL_VARIANCE)


def select_exposure(series: RegularSeries, panel: Panel, holiday_days: IntArray) -> StepExposure | None:
    """Return the exposure of `series`, judged by the values in `panel`, or None if no series follows its days."""
    frequency = series.frequency
    if frequency.unit != "month" or frequency.step > MAX_STEP_MONTHS:
        return None
    exposure = StepExposure(
        frequency=frequency,
        month_offset=_infer_month_offset(series),
        holiday_days=holiday_days,
        day_weights=np.ones((len(panel), 14 if len(holiday_days) else 7)),
        follows_length=np.zeros(len(panel), bool),
    )
    daily_weights = _estimate_weights_from_rows(series, exposure)
    season_count = 12 // int(frequency.step)
    panel = panel.take_last(_HISTORY_MONTHS // int(frequency.step))
    for series_indices in panel.iter_length_groups():
        group = panel.take(series_indices)
        # One step more than whole years gives whole years of changes.
        values = group.to_block(season_count * (int(group.lengths.max()) // season_count + 1) + 1)
        times = series.compute_times(series_indices, np.arange(1 - len(values), 1)[:, None])
        day_counts, rows = exposure.count_days(times)
        lengths = day_counts.sum(axis=1, keepdims=True)
        regressors = np.hstack([np.log(lengths), day_counts / lengths])
        evidence = _collect_evidence(values, regressors[rows], season_count)
        group_weights = None if daily_weights is None else daily_weights[series_indices]
        day_effects, exposure.follows_length[series_indices] = _select_candidates(evidence, group_weights)
        mean_effects = day_effects @ regressors[:, 1:].mean(axis=0)
        exposure.day_weights[series_indices] += day_effects - mean_effects[:, None]
    return exposure if exposure.follows_length.any() or (exposure.day_weights != 1).any() else None


def _infer_month_offset(series: RegularSeries) -> int:
    """Return `StepExposure.month_offset`. A step is dated by its last month if its date is late, or ends a quarter."""
    step = int(series.frequency.step)
    month = series.frequency.to_nominal_months(series.last_times.max(keepdims=True))[0]
    return step - 1 if np.median(series.anchor_days) > 15 or month % step == step - 1 else 0


def _estimate_weights_from_rows(series: RegularSeries, exposure: StepExposure) -> FloatArray | None:
    """Return the day weights of the rows that were summed into the last steps, or None if they are not daily."""
    if series.summed_rows is None or not has_weekday_resolution(series.summed_rows.rows.times):
        return None
    rows = series.summed_rows.rows
    rows = rows._replace(series_indices=series.parent_indices[rows.series_indices])
    step_count = _DAILY_HISTORY_MONTHS // int(series.frequency.step)
    times = series.compute_times(np.arange(len(series.panel)), np.arange(1 - step_count, 1)[:, None])
    day_counts, count_rows = exposure.count_days(times)
    is_observed = ~np.isnan(series.panel.to_block(step_count))
    covered_counts = np.column_stack([(counts[count_rows] * is_observed).sum(axis=0) for counts in day_counts.T])
    month_offsets = to_epoch_months(rows.times) - to_epoch_months(times[0])[rows.series_indices]
    # The appended step is never observed, and stands for every row outside the window.
    row_steps = (month_offsets // int(series.frequency.step)).clip(-1, step_count)
    is_fitted = np.pad(is_observed, [(0, 1), (0, 0)])[row_steps, rows.series_indices]
    return estimate_day_weights(rows.take(is_fitted), covered_counts, exposure.holiday_days)


def _collect_evidence(values: FloatArray, regressors: FloatArray, season_count: int) -> _Evidence:
    """Summarize `values`, shape (steps, series), and their `regressors`, shape (steps, series, regressors)."""
    is_valid = values[1:] * values[:-1] > 0
    changes = np.log(np.where(is_valid, values[1:], 1) / np.where(is_valid, values[:-1], 1))
    columns = np.dstack([changes, np.diff(regressors, axis=0) * is_valid[..., None]])
    # Shape (years, seasons, series, columns).
    columns = columns.reshape(-1, season_count, *columns.shape[1:])
    is_valid = is_valid.reshape(*columns.shape[:3], 1)
    year_counts = is_valid.sum(axis=0)
    season_means = columns.sum(axis=0) / year_counts.clip(1)
    deviations = ((columns - season_means) * is_valid).reshape(-1, *columns.shape[2:])

    magnitudes = np.sort(np.abs(deviations[..., _SERIES]), axis=0)[::-1]
    median_ranks = (year_counts * (year_counts > 1)).sum(axis=0).T // 2
    limits = _MAX_DEVIATION_RATIO * np.take_along_axis(magnitudes, median_ranks, axis=0)
    deviations[..., _SERIES] = deviations[..., _SERIES].clip(-limits, limits)

    season_counts = (year_counts > 0).sum(axis=0)
    # Subtracting the mean change removes a trend.
    season_means = (season_means - season_means.sum(axis=0) / season_counts.clip(1)) * (year_counts > 0)
    degrees_of_freedom = np.array([year_counts.sum(axis=0) - season_counts, season_counts - 1])[..., 0].clip(0)
    grams = np.array([part.transpose(1, 2, 0) @ part.transpose(1, 0, 2) for part in (deviations, season_means)])
    return _Evidence(grams / degrees_of_freedom.clip(1)[..., None, None], degrees_of_freedom)


def _select_candidates(evidence: _Evidence, daily_weights: FloatArray | None) -> tuple[FloatArray, BoolArray]:
    """Return each series' coefficients of the day types, and whether it follows the length; zeros if none passes."""
    series_count, column_count = evidence.grams.shape[1:3]
    null_combinations = np.tile(np.eye(column_count)[_SERIES], (series_count, 1))
    null_variances = evidence.compute_variances(null_combinations)
    best_combinations = null_combinations.copy()
    best_scores = np.zeros(series_count)
    for combinations, coefficient_count, threshold in _iter_candidates(evidence, null_combinations, daily_weights):
        log_ratios = np.log(null_variances / evidence.compute_variances(combinations))
        statistics = ((evidence.degrees_of_freedom - coefficient_count).clip(0) * log_ratios).sum(axis=0)
        scores = statistics / _DIFFERENCING_INFLATION - threshold
        is_testable = evidence.degrees_of_freedom.sum(axis=0) >= _MIN_DOF_PER_COEFFICIENT * coefficient_count
        is_better = is_testable & (scores > best_scores)
        best_scores[is_better] = scores[is_better]
        best_combinations[is_better] = combinations[is_better]
    return -best_combinations[:, _DAY_TYPES], best_combinations[:, _LENGTH] != 0


def _iter_candidates(
    evidence: _Evidence, null_combinations: FloatArray, daily_weights: FloatArray | None
) -> Iterator[tuple[FloatArray, int, float]]:
    """Yield each candidate's residual as a combination of the columns, its number of coefficients and its threshold."""
    per_day_combinations = null_combinations.copy()
    per_day_combinations[:, _LENGTH] = -1
    yield per_day_combinations, 0, _BASE_THRESHOLD
    if daily_weights is not None:
        combinations = per_day_combinations.copy()
        combinations[:, _DAY_TYPES] = -daily_weights
        yield combinations, 0, _DAILY_THRESHOLD
    for basis in _build_bases(null_combinations[0, _DAY_TYPES].size):
        threshold = _BASE_THRESHOLD + _COEFFICIENT_THRESHOLD * len(basis)
        yield _fit_basis(evidence, per_day_combinations, basis), len(basis), threshold
        yield _fit_basis(evidence, null_combinations, basis), len(basis), threshold + _MEAN_THRESHOLD


def _build_bases(type_count: int) -> list[FloatArray]:
    """Return the regressors of each candidate, as indicators of day types with shape (regressors, types)."""
    types = np.arange(type_count)
    # Sunday is the reference of the weekdays.
    weekdays = types % 7 == np.arange(6)[:, None]
    bases = [[types < 5], [types < 6], weekdays]
    if type_count > 7:
        # A business may work on the holidays, or on some of them.
        is_working_holiday = (types >= 7) & (types < 12)
        bases += [[types % 7 < 5], [types % 7 < 5, is_working_holiday], [*weekdays, is_working_holiday]]
    return [np.array(basis, float) for basis in bases]


def _fit_basis(evidence: _Evidence, responses: FloatArray, basis: FloatArray) -> FloatArray:
    """Return the residual of `responses` on `basis`, weighting each part of the evidence by its precision."""
    basis = np.pad(basis, [(0, 0), (_DAY_TYPES.start, 0)])
    cross_products = basis @ evidence.grams
    normal_matrices = cross_products @ basis.T
    right_sides = cross_products @ responses[:, :, None]
    residuals = responses
    for _ in range(_REWEIGHTING_ITERATIONS):
        weights = (evidence.degrees_of_freedom / evidence.compute_variances(residuals))[..., None, None]
        normal_matrix = (weights * normal_matrices).sum(axis=0) + _RIDGE * np.eye(len(basis))
        residuals = responses - np.linalg.solve(normal_matrix, (weights * right_sides).sum(axis=0))[..., 0] @ basis
    return residuals
