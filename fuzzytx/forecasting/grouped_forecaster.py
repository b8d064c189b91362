"""A composite forecaster that dispatches each series to the forecaster of its group."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.forecasting.forecaster import Forecaster
from fuzzytx.model_selection.duplicates import rank_within_groups
from fuzzytx.timeseries.covariates import NO_FUTURE_FEATURES, FutureFeatures


@dataclass(frozen=True, eq=False)
class GroupedForecaster:
    """A `Forecaster` over disjoint groups of series.

    Attributes:
        forecasters: One per group. Each holds the series of its group in panel order.
        group_indices: The index into `forecasters` of each series, shape (series_count,).
    """

    forecasters: tuple[Forecaster, ...]
    group_indices: IntArray
    series_forecasters = ()

    @cached_property
    def _indices_within_group(self) -> IntArray:
        """The index of each series in the forecaster of its group."""
        return rank_within_groups(self.group_indices)

    def _merge_group_arrays(self, group_arrays: Sequence[FloatArray]) -> FloatArray:
        """Interleave the columns of one array per group into panel order, padding missing rows with zeros."""
        merged = np.zeros((max(map(len, group_arrays)), len(self.group_indices)))
        for group, array in enumerate(group_arrays):
            merged[: len(array), self.group_indices == group] = array
        return merged

    @cached_property
    def bounds(self) -> FloatArray:
        """The lower and upper bound of the forecasts of each series."""
        return self._merge_group_arrays([forecaster.bounds for forecaster in self.forecasters])

    @property
    def seasonal_z_scores(self) -> FloatArray:
        """The significance of each period in each series."""
        return self._merge_group_arrays([forecaster.seasonal_z_scores for forecaster in self.forecasters])

    def predict(
        self, series_indices: IntArray, steps: IntArray, future: FutureFeatures = NO_FUTURE_FEATURES
    ) -> tuple[FloatArray, FloatArray]:
        """Return the forecast and the error scale of each (series, horizon) pair."""
        series_indices, steps = np.broadcast_arrays(series_indices, steps)
        forecast, error_scale = np.empty((2, *series_indices.shape))
        for group, forecaster in enumerate(self.forecasters):
            in_group = self.group_indices[series_indices] == group
            forecast[in_group], error_scale[in_group] = forecaster.predict(
                self._indices_within_group[series_indices[in_group]], steps[in_group], future.select_steps(in_group)
            )
        return forecast, error_scale

    def predict_baseline(self, series_indices: IntArray, steps: IntArray) -> FloatArray:
        """Return the forecast from the level and slope only, without seasonality or exogenous effects."""
        groups = self.group_indices[series_indices]
        indices_within_group = self._indices_within_group[series_indices]
        # A series of another group is evaluated at index 0, which is always valid, and its result is zeroed.
        return np.asarray(
            sum(
                forecaster.predict_baseline(indices_within_group * (groups == group), steps) * (groups == group)
                for group, forecaster in enumerate(self.forecasters)
            )
        )

    def list_components(self, observation_counts: IntArray) -> tuple[IntArray, dict[str, Array]]:
        """List the components of every group, sorted by series."""
        index_arrays = []
        tables = []
        for group, forecaster in enumerate(self.forecasters):
            group_series = np.flatnonzero(self.group_indices == group)
            indices_within_group, table = forecaster.list_components(observation_counts[group_series])
            index_arrays.append(group_series[indices_within_group])
            tables.append(table)
        series_indices = np.concatenate(index_arrays)
        order = np.argsort(series_indices, kind="stable")
        columns = {name: np.concatenate([table[name] for table in tables])[order] for name in tables[0]}
        return series_indices[order], columns

    @classmethod
    def concatenate(cls, forecasters: Sequence[Self]) -> Self:
        """Combine the forecasters of several panels into one for all their series, in order."""
        forecasters_by_group = zip(*(forecaster.forecasters for forecaster in forecasters), strict=True)
        return cls(
            tuple(members[0].concatenate(members) for members in forecasters_by_group),
            np.concatenate([forecaster.group_indices for forecaster in forecasters]),
        )
