"""A panel: many regularly spaced series stored as slices of one flat array, with NaN for a missing value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.timeseries.covariates import ExogenousFeatures, FutureFeatures

# The number of values in a block of series: a larger block amortizes NumPy's overhead but leaves the CPU cache.
_MAX_BLOCK_SIZE = 40_000
# A group takes series down to half its longest, less this many steps, so that short series do not form tiny groups.
_GROUP_LENGTH_MARGIN = 10


@dataclass(frozen=True, eq=False)
class Panel:
    """Series k is `values[starts[k]:ends[k]]`. Series may overlap, so truncating one copies no values.

    Attributes:
        values: The values of all the series.
        starts: Each series' first index in `values`.
        ends: Each series' end index in `values`, exclusive.
        seasons: The calendar season of each value, for the methods that use one.
        exogenous: The calendar features and covariates.
        calendar_offsets: For each series, the offset from an index in `values` to the index of the same step in
            `exogenous.calendar_values`.
        series_codes: Each series' category code, for a global model.
    """

    values: FloatArray
    starts: IntArray
    ends: IntArray
    seasons: IntArray | None = None
    exogenous: ExogenousFeatures | None = None
    calendar_offsets: IntArray | None = None
    series_codes: IntArray | None = None

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> IntArray:
        """The number of steps in each series, including those with a missing value."""
        return self.ends - self.starts

    def get_series(self, series_index: int) -> FloatArray:
        """Return a view of one series' values."""
        return self.values[self.starts[series_index] : self.ends[series_index]]

    def take(self, series_indices: IntArray | slice) -> Panel:
        """Return the selected series, sharing `values`."""
        return replace(
            self,
            starts=self.starts[series_indices],
            ends=self.ends[series_indices],
            calendar_offsets=None if self.calendar_offsets is None else self.calendar_offsets[series_indices],
            series_codes=None if self.series_codes is None else self.series_codes[series_indices],
        )

    def drop_last(self, step_count: IntArray | int) -> Panel:
        """Return the series without their last `step_count` steps."""
        return replace(self, ends=np.maximum(self.starts, self.ends - step_count))

    def take_last(self, step_count: int) -> Panel:
        """Return the last `step_count` steps of each series."""
        return replace(self, starts=np.maximum(self.starts, self.ends - step_count))

    def get_all_indices(self) -> IntArray:
        """Return the index in `values` of every step, ordered by series and then by time."""
        return np.arange(self.lengths.sum()) + np.repeat(self.ends - np.cumsum(self.lengths), self.lengths)

    def to_compact(self) -> Panel:
        """Return a copy whose `values` holds exactly these series, contiguously."""
        ends = np.cumsum(self.lengths)
        indices = self.get_all_indices()
        exogenous = self.exogenous
        if exogenous is not None:
            exogenous = replace(exogenous, covariate_values=exogenous.covariate_values.take(indices, axis=1))
        return Panel(
            values=self.values[indices],
            starts=ends - self.lengths,
            ends=ends,
            seasons=None if self.seasons is None else self.seasons[indices],
            exogenous=exogenous,
            calendar_offsets=None if self.calendar_offsets is None else self.calendar_offsets + self.ends - ends,
            series_codes=self.series_codes,
        )

    def get_future_features(self, indices: IntArray) -> FutureFeatures:
        """Return the seasons and exogenous features at `indices` into `values`, which has shape (steps, series)."""
        seasons = None if self.seasons is None else self.seasons[indices]
        if self.exogenous is None or self.calendar_offsets is None:
            return FutureFeatures(seasons)
        ticks = (indices + self.calendar_offsets).clip(0, self.exogenous.calendar_values.shape[1] - 1)
        calendar_values = self.exogenous.calendar_values.take(ticks, axis=1)
        covariate_values = self.exogenous.covariate_values.take(indices, axis=1)
        event_coverage = self.exogenous.event_coverage.select_steps(ticks)
        return FutureFeatures(seasons, np.concatenate([calendar_values, covariate_values]), event_coverage)

    def count_observations(self) -> IntArray:
        """Return the number of non-missing values in each series."""
        cumulative_counts = np.concatenate([[0], np.cumsum(~np.isnan(self.values))])
        return np.asarray(cumulative_counts[self.ends] - cumulative_counts[self.starts])

    def get_last_indices(self, step_count: int) -> IntArray:
        """Return the indices of each series' last steps, shape (step_count, series), with -1 before its start."""
        indices = self.ends - np.arange(step_count, 0, -1)[:, None]
        return np.where(indices >= self.starts, indices, -1)

    def to_block(self, step_count: int | None = None) -> FloatArray:
        """Return the last steps as a dense array of shape (step_count, series), with NaN before a series' start.

        `step_count` defaults to the length of the longest series.
        """
        indices = self.get_last_indices(max(1, int(self.lengths.max())) if step_count is None else step_count)
        return np.where(indices >= 0, self.values[indices], np.nan)

    def iter_length_groups(self) -> Iterator[IntArray]:
        """Yield series indices in groups of similar length, longest first, whose blocks fit in the CPU cache."""
        order = np.argsort(-self.lengths, kind="stable")
        negated_lengths = -self.lengths[order]
        start = 0
        while start < len(order):
            max_length = max(1, -int(negated_lengths[start]))
            min_length = max_length // 2 - _GROUP_LENGTH_MARGIN
            similar_stop = int(np.searchsorted(negated_lengths, -min_length, side="right"))
            stop = min(similar_stop, start + max(1, _MAX_BLOCK_SIZE // max_length))
            yield order[start:stop]
            start = stop
