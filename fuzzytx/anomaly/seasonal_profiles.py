"""Seasonal profiles: the mean seasonal component at each phase of a cycle, such as the hour, weekday or month."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.anomaly.decomposition_table import DecompositionTable
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.forecasting.preparation import PreparedSeries, format_period
from fuzzytx.forecasting.reports.charts import get_measure_name, group_series_by_measure
from fuzzytx.io.frames import append_columns
from fuzzytx.result.charts import BarChart, Chart, LineChart, LineSeries
from fuzzytx.timeseries.frequency import Frequency, round_half_up

# A profile with more phases than the months of a year is drawn as a line, since the bars would be too thin.
_MAX_BAR_COUNT = 12
# The steps of a longer non-calendar period are binned. More phases give more detail, and noisier means.
_MAX_PHASE_COUNT = 60
# The phases of different cycles are nearly orthogonal, so each pass removes most of the remaining error.
_BACKFITTING_PASSES = 3
_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]


class SeasonalProfile(NamedTuple):
    """The profile of one seasonal period.

    Attributes:
        cycle_name: The period in words, such as "weekly".
        phase_unit: What a phase is, such as "weekday".
        phase_labels: The label of each phase that has data.
        effects: Shape (series, phases). The mean effect of this cycle, centered on each series' mean over the phases.
    """

    cycle_name: str
    phase_unit: str
    phase_labels: Sequence[str]
    effects: FloatArray


def compute_seasonal_profiles(
    prepared: PreparedSeries, table: DecompositionTable, periods: Sequence[float]
) -> list[SeasonalProfile]:
    """Return the profile of each of the ascending `periods`, from the rows that have a remainder."""
    rows = table.rows.take(table.has_remainder)
    series_count = len(prepared.series.keys)
    cycles = []
    bin_indices = []
    for period in periods:
        cycle_name = format_period(period, prepared)
        phase_unit, labels, phases = _assign_phases(prepared.series.frequency, cycle_name, period, rows.times)
        cycles.append((cycle_name, phase_unit, labels))
        bin_indices.append(rows.series_indices * len(labels) + phases)
    bin_counts = [series_count * len(labels) for _, _, labels in cycles]
    bin_effects = _backfit_effects(table.seasonal[table.has_remainder], bin_indices, bin_counts)
    profiles = []
    for (cycle_name, phase_unit, labels), cycle_effects in zip(cycles, bin_effects, strict=True):
        means = pd.DataFrame(cycle_effects.reshape(series_count, -1))
        effects = means.sub(means.mean(axis=1), axis=0).dropna(axis=1, how="all")
        observed_labels = np.array(labels)[effects.columns].tolist()
        profiles.append(SeasonalProfile(cycle_name, phase_unit, observed_labels, effects.to_numpy()))
    return profiles


def _backfit_effects(
    seasonal: FloatArray, bin_indices: Sequence[IntArray], bin_counts: Sequence[int]
) -> list[FloatArray]:
    """Fit `seasonal` as a sum of one effect per cycle, and return each cycle's effect by bin; NaN for an empty bin.

    A plain mean by bin would include the other cycles, unless each bin had all their phases equally often. A pattern
    that two cycles could both represent goes to the earlier one.
    """
    row_counts = [np.bincount(indices, minlength=count) for indices, count in zip(bin_indices, bin_counts, strict=True)]
    effects = [np.where(counts, 0.0, np.nan) for counts in row_counts]
    residuals = seasonal.copy()
    for _ in range(_BACKFITTING_PASSES if len(effects) > 1 else 1):
        for indices, counts, cycle_effects in zip(bin_indices, row_counts, effects, strict=True):
            updates = np.bincount(indices, residuals, len(counts)) / counts.clip(1)
            cycle_effects += updates
            residuals -= updates[indices]
    return effects


def _assign_phases(
    frequency: Frequency, cycle_name: str, period: float, times: IntArray
) -> tuple[str, list[str], IntArray]:
    """Return the unit of a cycle's phases, their labels, and the phase index of each of `times`."""
    if frequency.unit != "number" and cycle_name in ("hourly", "daily", "weekly", "yearly"):
        timestamps = frequency.to_display_times(times)
        if cycle_name == "hourly":
            return "minute", [f":{minute:02}" for minute in range(60)], timestamps.minute.to_numpy()
        if cycle_name == "daily":
            return "hour", [f"{hour:02}:00" for hour in range(24)], timestamps.hour.to_numpy()
        if cycle_name == "weekly":
            return "weekday", _WEEKDAYS, timestamps.day_of_week.to_numpy()
        if frequency.unit == "month" and frequency.step == 3:
            return "quarter", ["Q1", "Q2", "Q3", "Q4"], timestamps.quarter.to_numpy() - 1
        return "month", _MONTHS, timestamps.month.to_numpy() - 1
    steps = round_half_up(frequency.count_steps(np.full_like(times, times.min()), times))
    bin_width = int(np.ceil(period / _MAX_PHASE_COUNT))
    labels = [str(step + 1) for step in range(0, int(np.ceil(period)), bin_width)]
    return "step", labels, (steps % period // bin_width).astype(int)


def build_profile_table(prepared: PreparedSeries, profiles: Sequence[SeasonalProfile]) -> pd.DataFrame:
    """Return the `profiles` table: one row per series, cycle and observed phase."""
    keys = prepared.series.keys
    cycle_names = [profile.cycle_name for profile in profiles for _ in profile.phase_labels]
    labels = [label for profile in profiles for label in profile.phase_labels]
    effects = np.hstack([profile.effects for profile in profiles]).ravel()
    columns = {"cycle": np.tile(cycle_names, len(keys)), "at": np.tile(labels, len(keys)), "effect": effects}
    table = append_columns(keys.iloc[np.arange(len(keys)).repeat(len(labels))], columns)
    return table[~np.isnan(effects)].reset_index(drop=True)


def build_profile_charts(prepared: PreparedSeries, profiles: Sequence[SeasonalProfile]) -> list[Chart]:
    """Return one chart per measure and cycle, averaged over the series of that measure."""
    charts: list[Chart] = []
    for series_indices in group_series_by_measure(prepared):
        measure = get_measure_name(prepared, series_indices[0])
        for cycle_name, phase_unit, labels, effects in profiles:
            measure_effects = effects[series_indices]
            mean_effects = pd.DataFrame(measure_effects).mean().to_numpy()
            title = f"{measure} by {phase_unit}, in the cycle that repeats {cycle_name}"
            note = "How far above or below its average the season puts each."
            if len(measure_effects) > 1:
                note += f" This is the mean of {len(measure_effects):,} series."
            if len(labels) <= _MAX_BAR_COUNT:
                charts.append(BarChart(title, measure, labels, {"": mean_effects}, note=note))
            else:
                # The leading number of a label such as ":30", "08:00" or "17".
                x = np.array([int(label.strip(":").partition(":")[0]) for label in labels])
                charts.append(LineChart(title, phase_unit, measure, [LineSeries("", x, mean_effects)], note=note))
    return charts
