"""Outages: runs of zeros, or of values at a fraction of the usual, that are too long to be noise.

The test uses no fitted model, and a step's outcome depends only on the steps up to it. The evidence of a run is minus
the log of its probability, at the rate at which such values occurred before. A block is an array of shape
(steps, series), a phase is a position in a seasonal cycle, and a baseline is a step's usual value.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import log_ndtr

from fuzzytx.anomaly.constants import SETTINGS
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.smoothing import compute_masked_quantile
from fuzzytx.timeseries.panel import Panel

# The usual value of a phase is its median over this many cycles, which is robust to two cycles of outage.
_BASELINE_CYCLE_COUNT = 5
# The usual values are rescaled by their median ratio at these lags, so that a gradual decline is no outage.
_LEVEL_LAGS = range(3, 16, 3)
# An outage is also low against this many earlier cycles, so that the end of a campaign or a peak season is not one.
_LONG_RUN_CYCLE_COUNT = 26
# An outage ends when its cumulative excess over the recovery limit reaches this fraction of the mean usual value.
_RECOVERY_EXCESS_FRACTION = 0.3
# Below this rate of earlier low values, a low value is withheld from the level before its run is significant.
_MAX_SUSPECT_RATE = 0.05
# The rate of values below this fraction of the usual, to this power, approximates the probability of zero in
# negative binomial counts. A higher power flags a first zero in noisier series.
_NEAR_ZERO_RATIO = 0.15
_ZERO_RATE_EXPONENT = 2.5
# A series with a larger fraction of values of the other sign has no meaningful ratios.
_MAX_OPPOSITE_SIGN_FRACTION = 0.02


class SeasonalPeriods(NamedTuple):
    """Periods in steps: those with enough cycles to be `fitted`, and the `longest` of the calendar, or else 0."""

    fitted: Sequence[float]
    longest: float


class Outages(NamedTuple):
    """Arrays aligned with `Panel.values`, or with a block.

    Attributes:
        baselines: At a low step of an outage that is significant by then, the usual magnitude; otherwise NaN.
        is_suspect: Whether the step is low, in a series that rarely is.
        is_masked: Whether the step should be withheld from a fit on all the steps: it is in a significant outage that
            has not become the new level, or in a last run of suspect steps.
    """

    baselines: FloatArray
    is_suspect: BoolArray
    is_masked: BoolArray


class _Run(NamedTuple):
    """A significant run. The attributes index a block: it is significant from `alarm_step` until before `stop`."""

    series_index: int
    start: int
    alarm_step: int
    stop: int


def select_cycle_length(periods: Sequence[float]) -> int:
    """Return the longest integer period, or else the shortest period rounded, or 1 if there is none."""
    return round(max((period for period in periods if period % 1 == 0), default=min(periods, default=1)))


def detect_outages(panel: Panel, periods: SeasonalPeriods, z_threshold: float) -> Outages:
    """Find the runs of `panel` whose probability is below the upper-tail probability of `z_threshold`."""
    result = Outages(np.full(len(panel.values), np.nan), *np.zeros((2, len(panel.values)), bool))
    for series_indices in panel.iter_length_groups():
        group = panel.take(series_indices)
        values = group.to_block()
        panel_indices = group.get_last_indices(len(values))
        is_in_series = panel_indices >= 0
        for output, block in zip(result, _detect_in_block(values, periods, -log_ndtr(-z_threshold)), strict=True):
            output[panel_indices[is_in_series]] = block[is_in_series]
    return result


def _detect_in_block(values: FloatArray, seasonal_periods: SeasonalPeriods, min_evidence: float) -> Outages:
    periods, year_length = seasonal_periods
    cycle_length = select_cycle_length(periods)
    # A negative series, such as costs, is negated. The zeros before a launch become NaN.
    signs = np.sign(np.nancumsum(values, axis=0))
    values = values * np.where(signs, signs, np.nan)
    is_observed = ~np.isnan(values)
    baselines = _estimate_baselines(values, cycle_length)
    has_one_sign = np.cumsum(values < 0, axis=0) <= _MAX_OPPOSITE_SIGN_FRACTION * np.cumsum(is_observed, axis=0) + 1
    is_active = is_observed & (baselines > 0) & has_one_sign
    result = Outages(np.full(values.shape, np.nan), *np.zeros((2, *values.shape), bool))
    active_counts = _count_earlier(is_active)
    for ratio in SETTINGS.outage_ratios:
        is_low = is_active & (values <= ratio * baselines)
        if not is_low.any():
            continue
        low_rates = _estimate_prior_rates(is_low, is_active, periods)
        # Less the pseudo-count, which alone would exceed the limit in a short series.
        is_rare = low_rates - 1 / (active_counts + 1) < _MAX_SUSPECT_RATE
        result.is_suspect[is_low & is_rare & (active_counts >= SETTINGS.min_history_count)] = True
        for run in _iter_significant_runs(is_low, is_active, low_rates, min_evidence):
            series_values = values[:, run.series_index]
            if not _is_precedented(series_values, run, cycle_length, year_length):
                _record_partial_outage(result, series_values, run, baselines[run.start, run.series_index], cycle_length)

    is_zero = values == 0
    if is_zero.any():
        zero_rates = np.minimum(
            _estimate_prior_rates(is_zero, is_observed, periods),
            _extrapolate_first_zero_rates(values, baselines, is_active, periods),
        )
        for run in _iter_significant_runs(is_zero, is_observed, zero_rates, min_evidence):
            series_values = values[:, run.series_index]
            if not _is_precedented(series_values, run, cycle_length, year_length):
                alarm_steps = run.alarm_step + np.flatnonzero(series_values[run.alarm_step : run.stop] == 0)
                result.baselines[alarm_steps, run.series_index] = np.nanmean(series_values[: run.start])
                result.is_masked[run.start : run.stop, run.series_index] = True

    is_in_last_run = np.logical_and.accumulate((result.is_suspect | ~is_active)[::-1], axis=0)[::-1]
    result.is_masked[result.is_suspect & is_in_last_run] = True
    return result


def _record_partial_outage(
    result: Outages, values: FloatArray, run: _Run, first_baseline: float, cycle_length: int
) -> None:
    """Extend `run` of one series' `values` until they recover or become the new level, and record it in `result`."""
    max_duration = max(SETTINGS.min_outage_steps, SETTINGS.outage_cycle_count * cycle_length)
    baselines = _project_baselines(values[: run.start], first_baseline, cycle_length, max_duration + 1)
    run_values = values[run.start : run.start + len(baselines)]
    limits = _compute_recovery_limits(run_values, baselines)
    duration = _count_steps_to_recovery(run_values, limits)
    offsets = np.arange(min(duration, max_duration))
    offsets = offsets[values[run.start + offsets] < limits[offsets]]
    alarm_offsets = offsets[run.start + offsets >= run.alarm_step]
    result.baselines[run.start + alarm_offsets, run.series_index] = baselines[alarm_offsets]
    if duration <= max_duration:
        result.is_masked[run.start + offsets, run.series_index] = True


def _estimate_baselines(values: FloatArray, cycle_length: int) -> FloatArray:
    """Return a robust forecast of each step of a block from the steps before it."""
    if cycle_length == 1:
        return _compute_lagged_median(values, _LEVEL_LAGS)
    lags = range(cycle_length, _BASELINE_CYCLE_COUNT * cycle_length + 1, cycle_length)
    phase_medians = _compute_lagged_median(values, lags)
    level_ratios = _compute_lagged_median(values / np.where(phase_medians > 0, phase_medians, np.nan), _LEVEL_LAGS)
    return np.asarray(phase_medians * np.nan_to_num(level_ratios, nan=1))


def _project_baselines(history: FloatArray, first_value: float, cycle_length: int, step_count: int) -> FloatArray:
    """Repeat the median cycle at the end of one series' `history` over `step_count` steps.

    It is scaled down if `first_value` is below it, but not up, since a short peak may have raised `first_value`.
    """
    if cycle_length == 1:
        return np.full(step_count, first_value)
    recent = history[-_BASELINE_CYCLE_COUNT * cycle_length :]
    cycles = np.pad(recent, (-len(recent) % cycle_length, 0), constant_values=np.nan).reshape(-1, cycle_length)
    medians = compute_masked_quantile(cycles, ~np.isnan(cycles), 0.5)
    medians = np.where(np.isnan(cycles).all(axis=0), np.nan, medians)
    return np.resize(medians * min(first_value / medians[0], 1), step_count)


def _compute_lagged_median(values: FloatArray, lags: range) -> FloatArray:
    """Return, at each step of a block, the median of the values `lags` steps earlier, or NaN if there is none."""
    lagged = np.full((*values.shape, len(lags)), np.nan)
    for lag_index, lag in enumerate(lags):
        lagged[lag:, :, lag_index] = values[:-lag]
    # NaN is sorted last.
    lagged.sort(axis=2)
    ranks = (~np.isnan(lagged)).sum(axis=2, keepdims=True) // 2
    return np.take_along_axis(lagged, ranks, axis=2)[..., 0]


def _count_earlier(mask: BoolArray, cycle_length: int = 1) -> FloatArray:
    """Return, at each step of a block, the number of earlier steps of the same phase at which `mask` is true."""
    cycles = np.pad(mask, [(0, -len(mask) % cycle_length), (0, 0)]).reshape(-1, cycle_length, mask.shape[1])
    return np.asarray(np.cumsum(cycles, axis=0, dtype=float).reshape(-1, mask.shape[1])[: len(mask)] - mask)


def _estimate_prior_rates(is_event: BoolArray, is_eligible: BoolArray, periods: Sequence[float]) -> FloatArray:
    """Return each step's probability of an event: the highest of the rate before its run and those of its phases."""
    non_event_counts = _count_earlier(is_eligible & ~is_event)
    event_counts = _count_earlier(is_event)
    counts_before_run = np.maximum.accumulate(np.where(is_eligible & ~is_event, event_counts, 0), axis=0)
    # The pseudo-count keeps the rate above 0.
    rates = (counts_before_run + 1) / (counts_before_run + non_event_counts + 1)
    for period in {round(min(periods, default=1)), select_cycle_length(periods)} - {1}:
        rates = np.maximum(rates, _count_earlier(is_event, period) / _count_earlier(is_eligible, period).clip(1))
    return np.asarray(rates)


def _extrapolate_first_zero_rates(
    values: FloatArray, baselines: FloatArray, is_active: BoolArray, periods: Sequence[float]
) -> FloatArray:
    """Return the probability of a series' first zero at an active step, from its rate of values near zero; else 1."""
    rates = _estimate_prior_rates(is_active & (values <= _NEAR_ZERO_RATIO * baselines), is_active, periods)
    # Integers may be event counts, which are zero at least as often as a Poisson variable.
    is_integer = np.cumsum(values % 1 > 0, axis=0) == 0
    rates = np.fmax(rates**_ZERO_RATE_EXPONENT, is_integer * np.exp(-np.abs(baselines)))
    return np.where(is_active & (_count_earlier(is_active & (values == 0)) == 0), rates, 1)


def _iter_significant_runs(
    is_event: BoolArray, is_eligible: BoolArray, rates: FloatArray, min_evidence: float
) -> Iterator[_Run]:
    """Yield the runs of events that reach `min_evidence`. An ineligible step neither extends nor ends a run.

    Events may cluster, so after more than `SETTINGS.max_rare_outage_count` runs, a run must also outweigh the others.
    """
    is_break = is_eligible & ~is_event
    cumulative_evidence = np.cumsum(np.where(is_event, -np.log(rates), 0), axis=0)
    evidence = cumulative_evidence - np.maximum.accumulate(np.where(is_break, cumulative_evidence, 0), axis=0)
    rare_count = SETTINGS.max_rare_outage_count
    margin = SETTINGS.peak_error_margin
    for series_index in np.flatnonzero((evidence >= min_evidence).any(axis=0)).tolist():
        series_evidence = evidence[:, series_index]
        run_bounds = np.flatnonzero(np.diff(series_evidence > 0, prepend=False, append=False)).reshape(-1, 2)
        largest_evidence = [0.0] * (rare_count + 1)
        for start, stop in run_bounds[series_evidence[run_bounds[:, 1] - 1] >= min_evidence / margin].tolist():
            threshold = max(min_evidence, margin * largest_evidence[0])
            alarm_step = start + int(np.searchsorted(series_evidence[start:stop], threshold))
            if alarm_step < stop:
                yield _Run(series_index, start, alarm_step, stop)
            largest_evidence = sorted([*largest_evidence, series_evidence[stop - 1]])[1:]


def _is_precedented(values: FloatArray, run: _Run, cycle_length: int, year_length: float) -> bool:
    """Return whether the steps of `run` up to its alarm are usual in the long run, or were as low a year before."""
    start = run.start
    steps = start + np.flatnonzero(~np.isnan(values[start : run.alarm_step + 1]))

    def is_within_range(earlier_steps: IntArray, quantile: float) -> bool:
        """Compare the run with a quantile over the rows of `earlier_steps`, shape (references, steps)."""
        earlier = np.where((earlier_steps >= 0) & (earlier_steps < start), values[earlier_steps.clip(0)], np.nan)
        is_paired = ~np.isnan(earlier)
        earlier_sums = np.nansum(earlier, axis=1)
        run_sums = (is_paired * values[steps]).sum(axis=1)
        excess = (run_sums - SETTINGS.recovery_ratio * earlier_sums)[is_paired.any(axis=1)]
        return bool(len(excess) and np.quantile(excess, quantile) >= 0)

    lags = cycle_length * np.arange(1, max(_LONG_RUN_CYCLE_COUNT, SETTINGS.recent_error_count // cycle_length) + 1)
    if values[steps].any() and is_within_range(steps - lags[:, None], 0.5):
        return True
    if round(year_length) <= cycle_length:
        return False
    # The dates of a yearly closure, such as school holidays, may move by a cycle.
    lags = cycle_length * (round(year_length / cycle_length) + np.arange(-1, 2))
    return is_within_range(steps - lags[:, None], 1)


def _compute_recovery_limits(values: FloatArray, baselines: FloatArray) -> FloatArray:
    """Return, for each of `baselines`, the midpoint between it and the outage's level over the earlier `values`.

    So after a deep outage, a value that is only slightly below its baseline counts as recovered.
    """
    padded = np.pad(values, (0, len(baselines) - len(values)), constant_values=np.nan)
    pairs = np.stack([padded, baselines])
    value_sums, baseline_sums = np.cumsum(np.where(np.isnan(pairs).any(axis=0), 0, pairs), axis=1)[:, :-1]
    level_ratios = np.divide(value_sums, baseline_sums, out=np.ones(len(value_sums)), where=baseline_sums > 0)
    midpoint_ratios = (1 + np.append(1, level_ratios)) / 2
    return np.asarray(baselines * midpoint_ratios.clip(max(SETTINGS.outage_ratios), SETTINGS.recovery_ratio))


def _count_steps_to_recovery(values: FloatArray, limits: FloatArray) -> int:
    """Return the number of `values` before their cumulative excess over `limits` shows a recovery, or all of them."""
    cumulative_excess = np.nancumsum(values - limits[: len(values)])
    excess = cumulative_excess - np.minimum.accumulate(cumulative_excess)
    is_recovered = excess > _RECOVERY_EXCESS_FRACTION * np.nanmean(limits)
    return int(is_recovered.argmax()) if is_recovered.any() else len(values)
