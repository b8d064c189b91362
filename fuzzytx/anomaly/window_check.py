"""Checks each step of the window against a forecast from the steps before it, and the window as a whole.

The model is fitted at the steps of `refit_schedule`, and `level_tracking` updates its level in between. So the outcome
of a step does not depend on the size of the window, nor on later steps. Only the test of the window's mean score does.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.anomaly import thresholds
from fuzzytx.anomaly.closed_phases import mark_closed_phases
from fuzzytx.anomaly.constants import SETTINGS
from fuzzytx.anomaly.decomposition import NoiseModel, SeriesDecomposition, decompose_panel
from fuzzytx.anomaly.detection_result import DetectionResult
from fuzzytx.anomaly.exogenous_effects import ExogenousEffects
from fuzzytx.anomaly.incidents import compute_max_shift_duration, mark_incidents
from fuzzytx.anomaly.level_tracking import RECENT_RANGE_STEPS, track_levels
from fuzzytx.anomaly.outages import Outages, SeasonalPeriods, detect_outages, select_cycle_length
from fuzzytx.anomaly.quantiles import apply_bonferroni_correction
from fuzzytx.anomaly.reference_statistics import ReferenceStatistics, compute_reference_statistics
from fuzzytx.anomaly.refit_schedule import Refit, WindowPosition, iter_refits
from fuzzytx.core import parallel
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.local.fit import compute_history_length
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.timeseries.panel import Panel

# Effects are pooled over the refitted series and this many of the longest, so that a young series can borrow them.
_DONOR_SERIES_COUNT = 30


class _FitInput(NamedTuple):
    """The series of one refit, without their exogenous effects.

    Attributes:
        series: All their steps.
        history: Their steps before the refit, with NaN at outages and other incidents.
    """

    series: Panel
    history: Panel
    periods: SeasonalPeriods
    effects: ExogenousEffects


def check_window(
    panel: Panel, position: WindowPosition, prepared: PreparedSeries, z_threshold: float
) -> tuple[DetectionResult, Panel]:
    """Test the steps of the window, whose trend and seasonality are forecast from the steps before the window.

    `prepared` supplies the seasonal periods.
    `z_threshold` applies to a single series. It is raised for several, to keep the family-wise false positive rate.

    Returns:
        The result, and `panel` without its covariate and holiday effects. In the latter, the outages before the window
        are replaced by fitted values, so that a recovery in one series is no level shift in the mean of all series.
    """
    value_count = len(panel.values)
    no_noise_model = NoiseModel(*np.empty((len(NoiseModel._fields), 0)))
    trend, seasonal = np.full((2, value_count), np.nan)
    result = DetectionResult.from_decomposition(
        SeriesDecomposition(trend, seasonal, np.zeros(value_count, bool), no_noise_model)
    )
    adjusted_values = panel.values.copy()
    is_before_window = np.zeros(value_count, bool)
    is_before_window[position.truncate(panel, position.size).get_all_indices()] = True
    # A period that is detected in the values would make the schedule depend on the window.
    shortest_period = min(prepared.specified_periods or [1])
    # Each fit overwrites the history of the later ones, and can leave their anomalies out of its window's mean score.
    for refit in iter_refits(panel, position, shortest_period):
        corrected_z = apply_bonferroni_correction(z_threshold, max(refit.tested_count, 1))
        fitted_periods = prepared.select_periods(position.truncate(panel, refit.lookback))
        periods = SeasonalPeriods(fitted_periods, max(prepared.specified_periods or [0]))
        effects = _estimate_effects(panel, position, refit, periods, corrected_z)
        cohort = panel.take(refit.series_indices)
        cohort_position = position._replace(end_offsets=position.end_offsets[refit.series_indices])
        fit_input = _mask_history(cohort, cohort_position, refit.lookback, periods, effects, corrected_z)
        outages = detect_outages(cohort_position.truncate(fit_input.series, refit.next_lookbacks), periods, corrected_z)
        fit_result = _check_refit(
            fit_input,
            outages,
            cohort_position,
            refit,
            result.decomposition.is_anomaly,
            z_threshold,
            corrected_z=corrected_z,
        )
        imputed_values = _impute_values(
            effects.remove_from(panel).values, outages.is_masked & is_before_window, fit_result.decomposition
        )
        fit_result = fit_input.effects.restore(fit_result, panel)

        needed_indices = np.flatnonzero(refit.is_needed)
        indices = cohort_position.truncate(cohort, refit.next_lookbacks).take(needed_indices).get_all_indices()
        for output, source in [
            (result.decomposition.is_anomaly, fit_result.decomposition.is_anomaly),
            (result.expected, fit_result.expected),
            (result.level, fit_result.level),
            (result.low, fit_result.low),
            (result.high, fit_result.high),
            (result.is_outage, fit_result.is_outage),
            (adjusted_values, imputed_values),
        ]:
            output[indices] = source[indices]
        indices = cohort.take(needed_indices).get_all_indices()
        indices = indices[~np.isnan(fit_result.decomposition.trend[indices])]
        result.decomposition.trend[indices] = fit_result.decomposition.trend[indices]
        result.decomposition.seasonal[indices] = fit_result.decomposition.seasonal[indices]
        result.is_window_anomaly[indices] = fit_result.is_window_anomaly[indices]
    result.decomposition.is_anomaly[result.is_window_anomaly] = True
    return result, dataclasses.replace(panel, values=adjusted_values)


def _estimate_effects(
    panel: Panel, position: WindowPosition, refit: Refit, periods: SeasonalPeriods, z_threshold: float
) -> ExogenousEffects:
    """Estimate the covariate and holiday effects from the steps before `refit`, without any ongoing outage."""
    history = position.truncate(panel, refit.lookback)
    donor_indices = np.argsort(-history.lengths, kind="stable")[:_DONOR_SERIES_COUNT]
    series_indices = np.union1d(refit.series_indices, donor_indices)
    values = panel.values
    if panel.exogenous is not None and panel.exogenous.columns:
        history = history.take(series_indices)
        is_masked = detect_outages(history, periods, z_threshold).is_masked
        # An outage that has ended may be the closure on a holiday, which is to be learned.
        ongoing = _take_last(history, _count_last_masked_steps(history, is_masked))
        values = values.copy()
        values[ongoing.get_all_indices()] = np.nan
    pooled = dataclasses.replace(panel.take(series_indices), values=values)
    return ExogenousEffects.estimate(pooled, periods.fitted, refit.lookback)


def _count_last_masked_steps(panel: Panel, is_masked: BoolArray) -> IntArray:
    """Return the number of steps after each series' last value that is not masked."""
    indices = np.where(is_masked | np.isnan(panel.values), -1, np.arange(len(panel.values)))
    return np.asarray((panel.ends - 1 - np.maximum.accumulate(indices)[panel.ends - 1]).clip(0, panel.lengths))


def _take_last(panel: Panel, step_counts: IntArray) -> Panel:
    """Return the last `step_counts`, shape (series,), steps of each series."""
    return dataclasses.replace(panel, starts=np.maximum(panel.starts, panel.ends - step_counts))


def _mask_values(panel: Panel, is_masked: BoolArray) -> Panel:
    return dataclasses.replace(panel, values=np.where(is_masked, np.nan, panel.values))


def _impute_values(values: FloatArray, is_masked: BoolArray, decomposition: SeriesDecomposition) -> FloatArray:
    """Return `values` with the fit of `decomposition` where `is_masked`, unless that fit is NaN or negative."""
    fitted_values = decomposition.trend + decomposition.seasonal
    return np.where(is_masked & (fitted_values >= 0), fitted_values, values)


def _mask_history(
    panel: Panel,
    position: WindowPosition,
    lookback: int,
    periods: SeasonalPeriods,
    effects: ExogenousEffects,
    z_threshold: float,
) -> _FitInput:
    """Remove `effects` from `panel`, and mask the outages, closed phases and incidents before `lookback`."""
    history = position.truncate(effects.remove_from(panel), lookback)
    history = _mask_values(history, detect_outages(history, periods, z_threshold).is_masked)
    is_closed = mark_closed_phases(panel, history, select_cycle_length(periods.fitted))
    history = _mask_values(history, is_closed)
    is_incident = np.zeros(len(history.values), bool)
    for series_indices in history.iter_length_groups():
        group = history.take(series_indices)
        values = group.to_block()
        is_incident[group.get_last_indices(len(values))[mark_incidents(values, periods.fitted)]] = True
    effects = effects.with_closures(is_closed)
    return _FitInput(effects.remove_from(panel), _mask_values(history, is_incident), periods, effects)


def _check_refit(
    fit_input: _FitInput,
    outages: Outages,
    position: WindowPosition,
    refit: Refit,
    is_later_anomaly: BoolArray,
    z_threshold: float,
    *,
    corrected_z: float,
) -> DetectionResult:
    """Decompose the history of one refit, and test the steps up to the next. The result is on the adjusted scale."""
    series, history, (periods, _), _ = fit_input
    # The steps of an ongoing incident are not history, however many they are.
    masked_counts = _count_last_masked_steps(history, np.zeros(len(history.values), bool))
    decomposition = decompose_panel(history, periods, z_threshold)
    result = DetectionResult.from_decomposition(decomposition)
    recent_history = _take_last(history, compute_history_length(periods) + masked_counts)
    has_history = recent_history.count_observations() >= SETTINGS.min_history_count
    tested_indices = np.flatnonzero(has_history & (series.ends > history.ends))
    if not len(tested_indices):
        return result
    groups = [tested_indices[group] for group in recent_history.take(tested_indices).iter_length_groups()]
    # Only the last fit before the window tests the window as a whole.
    window_start = refit.lookback - position.size
    window_size = position.size if window_start >= 0 else 1

    def compute_group_reference(series_indices: IntArray) -> ReferenceStatistics:
        noise = NoiseModel._make(parameter[series_indices] for parameter in decomposition.noise)
        group = recent_history.take(series_indices)
        return compute_reference_statistics(group, decomposition, noise, periods, refit.lookback, window_size)

    references = parallel.map_in_threads(compute_group_reference, groups)

    def compute_panel_thresholds(tail_scores: Sequence[FloatArray]) -> FloatArray:
        """Return the tail scores that are rare across the panel, widened by the same factor as `z_threshold`.

        The shape is (2 sides, 2 strata: regular and intermittent series). They are 0 for a single series.
        """
        quantiles = thresholds.estimate_max_score_quantile(tail_scores, [item.is_intermittent for item in references])
        cap = SETTINGS.max_widening * corrected_z if len(tested_indices) > 1 else 0.0
        return np.asarray(np.minimum(corrected_z / z_threshold * quantiles, cap))

    step_thresholds = compute_panel_thresholds([item.step_statistics.tail_scores for item in references])
    window_thresholds = compute_panel_thresholds([item.window_statistics.tail_scores for item in references])
    for series_indices, reference in zip(groups, references, strict=True):
        group = series.take(series_indices)
        steps = np.arange(-RECENT_RANGE_STEPS, refit.lookback)[:, None]
        indices = history.ends[series_indices] + steps
        indices[(indices < group.starts) | (indices >= group.ends)] = -1
        # The sign is -1 for a mostly negative series, which is tested negated.
        values = reference.sign * series.values[indices]
        observed, indices = values[RECENT_RANGE_STEPS:], indices[RECENT_RANGE_STEPS:]
        segment_lengths = refit.lookback - refit.next_lookbacks[series_indices]
        step_count = int(segment_lengths.max())
        segment_indices = np.where(np.arange(step_count)[:, None] < segment_lengths, indices[:step_count], -1)
        baselines = outages.baselines[segment_indices]
        is_outage = ~np.isnan(baselines)
        forecasts = track_levels(
            reference,
            values[: RECENT_RANGE_STEPS + step_count],
            is_outage | outages.is_suspect[segment_indices],
            masked_counts[series_indices],
            compute_max_shift_duration(history.lengths[series_indices], periods),
            z_threshold,
        )
        strata = reference.is_intermittent.astype(int)
        bounds = thresholds.compute_expected_range(
            reference,
            forecasts,
            np.where(is_outage, np.nan, observed[:step_count]),
            corrected_z,
            step_thresholds[:, strata],
        )
        is_anomaly = (observed[:step_count] < bounds[0]) | (observed[:step_count] > bounds[1]) | is_outage
        low, high = np.sort(reference.sign * bounds, axis=0)
        expected = np.maximum(
            forecasts.trend + forecasts.seasonal, np.where(reference.scaler.is_nonnegative, 0, -np.inf)
        )
        # An outage that became significant only after the fit may have been learned by it.
        expected = np.where(
            is_outage & (SETTINGS.recovery_ratio * expected <= observed[:step_count]), baselines, expected
        )
        is_in_segment = segment_indices >= 0
        for output, block in [
            (result.level, reference.sign * forecasts.trend),
            (decomposition.trend, reference.sign * forecasts.trend),
            (decomposition.seasonal, reference.sign * forecasts.seasonal),
            (decomposition.is_anomaly, is_anomaly),
            (result.expected, reference.sign * expected),
            (result.low, low),
            (result.high, high),
            (result.is_outage, is_outage),
        ]:
            output[segment_indices[is_in_segment]] = block[is_in_segment]

        if not 0 <= window_start < step_count:
            continue
        window_indices = indices[window_start:]
        is_in_window = window_indices >= 0
        held_out = forecasts.extrapolate_levels(window_start, reference)
        is_excluded = is_later_anomaly[window_indices] | decomposition.is_anomaly[window_indices]
        is_window_anomaly = thresholds.mark_window_anomalies(
            np.where(is_excluded, np.nan, observed[window_start:]),
            held_out.forecast_min_max,
            reference,
            corrected_z,
            window_thresholds[:, strata],
        )
        for output, block in [
            (decomposition.trend, reference.sign * held_out.trend),
            (decomposition.seasonal, reference.sign * held_out.seasonal),
            (result.is_window_anomaly, is_window_anomaly),
        ]:
            output[window_indices[is_in_window]] = block[is_in_window]
    return result
