"""Regularly spaced series with their keys, times and forecast origins: the result of resampling a table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, BoolArray, IntArray
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.timeseries.closed_periods import ClosedPeriods
from fuzzytx.timeseries.frequency import Frequency, round_half_up
from fuzzytx.timeseries.indexed_rows import IndexedTable, SeriesRows
from fuzzytx.timeseries.panel import Panel
from fuzzytx.timeseries.summed_rows import SummedRows


class SourceRows(NamedTuple):
    """The location of each input row that was not dropped.

    Attributes:
        row_indices: The row's position in the input table.
        series_indices: The row's series.
        steps: The row's step relative to the last value of its series; positive for a future row.
    """

    row_indices: IntArray
    series_indices: IntArray
    steps: IntArray


@dataclass(frozen=True)
class RegularSeries:
    """A set of series on one frequency. Each runs from its first observed value to its last.

    Attributes:
        panel: The values.
        frequency: The step between values.
        keys: The key columns, with one row per series.
        time_name: The name of the time column in outputs.
        time_columns: The input columns that hold the time; empty for row order.
        last_times: The encoded time of each series' last value.
        anchor_days: Each series' day of the month, for a monthly frequency.
        is_irregular: Whether each series has off-grid times.
        missing_counts: Each series' number of steps with no value, excluding those that are closed or that DST skips.
        closed_periods: The hours and weekdays at which each series is closed.
        rows: The rows of the table, sorted by series and time, after any requested aggregation.
        row_panel_indices: The index of each of `rows` in `panel.values`, or -1 if it lies outside its series.
        parsing_metadata: How the time columns were parsed.
        last_active_times: In an event log, the last event of a series that has been inactive for significantly long;
            otherwise equal to `last_times`.
        is_resampled: Whether the times were truncated to a specified step.
        indexed_table: The rows before aggregation.
        fixed_origins: Each series' forecast origin, or None to let `compute_origins` choose it.
        summed_rows: The rows at their own times, if they were summed into months or into a partly covered step.
        total_indices: If the series are totals, the total of each series of the input table, or -1 if it is in none.
    """

    panel: Panel
    frequency: Frequency
    keys: pd.DataFrame
    time_name: str
    time_columns: tuple[str, ...]
    last_times: Array
    anchor_days: IntArray
    is_irregular: BoolArray
    missing_counts: IntArray
    closed_periods: ClosedPeriods
    rows: SeriesRows
    row_panel_indices: IntArray
    parsing_metadata: ParsingMetadata
    last_active_times: Array
    is_resampled: bool
    indexed_table: IndexedTable
    fixed_origins: Array | None = None
    summed_rows: SummedRows | None = None
    total_indices: IntArray | None = None

    @cached_property
    def source_rows(self) -> SourceRows:
        """The series and the step of each input row."""
        rows = self.indexed_table.rows
        indexer = self.indexed_table.source_rows
        steps = round_half_up(self.frequency.count_steps(self.last_times[rows.series_indices], rows.times))
        row_indices = np.arange(len(steps))[indexer] if isinstance(indexer, slice) else indexer
        return SourceRows(row_indices, rows.series_indices, steps)

    @property
    def parent_indices(self) -> IntArray:
        """For each series of the input table, its own index or that of its total; -1 if it is in no total."""
        return np.arange(len(self.keys)) if self.total_indices is None else self.total_indices

    def link_totals(self, total_indices: IntArray) -> RegularSeries:
        """Return these totals with the summed rows and closed holidays of their children. See `total_indices`."""
        is_child = total_indices >= 0
        closed_periods = self.closed_periods
        if closed_periods.holiday_days.size:
            # A total is open whenever any child is.
            first_children = np.flatnonzero(np.diff(total_indices[is_child], prepend=-1))
            holiday_states = np.minimum.reduceat(closed_periods.holiday_states[is_child], first_children)
            closed_periods = replace(closed_periods, holiday_states=holiday_states)
        summed_rows = self.summed_rows
        if summed_rows is not None and not is_child.all():
            summed_rows = summed_rows._replace(rows=summed_rows.rows.take(is_child[summed_rows.rows.series_indices]))
        return replace(self, closed_periods=closed_periods, summed_rows=summed_rows, total_indices=total_indices)

    def compute_all_times(self) -> Array:
        """Return the time of every step, ordered by series and then by time."""
        series_indices = np.repeat(np.arange(len(self.panel)), self.panel.lengths)
        return self.compute_times(series_indices, self.panel.get_all_indices() - self.panel.ends[series_indices] + 1)

    def compute_times(self, series_indices: IntArray, steps: IntArray) -> Array:
        """Return the times `steps` after the last value of each series. The two arrays broadcast together."""
        return self.frequency.add_steps(self.last_times[series_indices], steps, self.anchor_days[series_indices])

    def compute_origins(self) -> Array:
        """Return each series' forecast origin: its last time, or a later one at which a majority of the series end."""
        if self.fixed_origins is not None:
            return self.fixed_origins
        earliest_end = np.full_like(self.last_times, self.last_times.min())
        end_steps = np.rint(self.frequency.count_steps(earliest_end, self.last_times)).astype(np.int64)
        unique_end_steps, series_counts = np.unique(end_steps[self.panel.lengths > 0], return_counts=True)
        if series_counts.max() <= series_counts.sum() / 2:
            return self.last_times
        lags = (unique_end_steps[series_counts.argmax()] - end_steps).clip(0)
        return np.where(lags > 0, self.compute_times(np.arange(len(end_steps)), lags), self.last_times)

    def count_steps_to_origin(self) -> IntArray:
        """Return the number of steps from each series' last value to its forecast origin."""
        return round_half_up(self.frequency.count_steps(self.last_times, self.compute_origins()))

    def with_common_origin(self) -> RegularSeries:
        """Return a copy in which every origin is the last step at which any series has a value."""
        latest_end = np.full_like(self.last_times, self.last_times[self.panel.lengths > 0].max())
        lags = round_half_up(self.frequency.count_steps(self.last_times, latest_end))
        origins = np.where(lags, self.compute_times(np.arange(len(lags)), lags), self.last_times)
        return replace(self, fixed_origins=origins)

    def compute_forecast_times(
        self, series_indices: IntArray, horizon: int
    ) -> tuple[Array, BoolArray | None, IntArray]:
        """Return the `horizon` steps that follow the origin of each of `series_indices`.

        Returns:
            Three arrays of shape (series, horizon): the encoded times; a mask of the first occurrences of an hour that
            DST repeats, or None if DST does not apply; and the steps relative to each series' last value.
        """
        origins = self.compute_origins()[series_indices, None]
        horizon_steps = np.arange(1, horizon + 1)
        times, is_first_occurrence = self.frequency.add_elapsed_steps(
            origins, horizon_steps, self.anchor_days[series_indices, None]
        )
        if is_first_occurrence is None:
            return times, None, self.count_steps_to_origin()[series_indices, None].clip(0) + horizon_steps
        steps = np.rint(self.frequency.count_steps(self.last_times[series_indices, None], times)).astype(int).clip(1)
        return times, is_first_occurrence, steps
