"""Adapts a single-series method to the `Forecaster` protocol, with the local forecaster as its fallback."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.forecasting.forecaster import Forecaster, SingleSeriesForecaster
from fuzzytx.forecasting.local.fit import fit_local_forecaster
from fuzzytx.timeseries.covariates import NO_FUTURE_FEATURES, FutureFeatures
from fuzzytx.timeseries.panel import Panel

SingleSeriesFitter = Callable[[FloatArray, Sequence[float], IntArray | None], SingleSeriesForecaster | None]
"""Fits one series from its values, the periods and the calendar season of each step. None if it is too short."""


@dataclass(frozen=True, eq=False)
class PerSeriesForecaster:
    """A `Forecaster` that delegates each series to its own `SingleSeriesForecaster`.

    Attributes:
        series_forecasters: One per series; None for a series that is too short for the method.
        fallback: Forecasts those short series, and gives the bounds, z-scores and baseline of every series.
    """

    series_forecasters: tuple[SingleSeriesForecaster | None, ...]
    fallback: Forecaster

    @property
    def bounds(self) -> FloatArray:
        """The lower and upper bound of the forecasts of each series."""
        return self.fallback.bounds

    @property
    def seasonal_z_scores(self) -> FloatArray:
        """The significance of each period in each series."""
        return self.fallback.seasonal_z_scores

    def predict(
        self, series_indices: IntArray, steps: IntArray, future: FutureFeatures = NO_FUTURE_FEATURES
    ) -> tuple[FloatArray, FloatArray]:
        """Return the forecast and the error scale of each (series, horizon) pair."""
        forecast, error_scale = (array.reshape(-1) for array in self.fallback.predict(series_indices, steps))
        shape = np.broadcast_shapes(series_indices.shape, steps.shape)
        series_indices = np.broadcast_to(series_indices, shape).ravel()
        steps = np.broadcast_to(steps, shape).ravel()
        order = np.argsort(series_indices, kind="stable")
        rows_by_series = np.split(order, np.flatnonzero(np.diff(series_indices[order])) + 1) if len(order) else []
        for rows in rows_by_series:
            forecaster = self.series_forecasters[series_indices[rows[0]]]
            if forecaster is not None:
                seasons = None if future.seasons is None else future.seasons.ravel()[rows]
                forecast[rows], error_scale[rows] = forecaster.predict(steps[rows], seasons)
        return forecast.clip(*self.bounds[:, series_indices]).reshape(shape), error_scale.reshape(shape)

    def predict_baseline(self, series_indices: IntArray, steps: IntArray) -> FloatArray:
        """Return the fallback's forecast from the level and slope only, without seasonality."""
        return self.fallback.predict_baseline(series_indices, steps)

    def list_components(self, observation_counts: IntArray) -> tuple[IntArray, dict[str, Array]]:
        """List the components of `series_forecasters`, or those of the fallback if every series uses it."""
        table_series_indices = []
        tables = []
        for series_index, forecaster in enumerate(self.series_forecasters):
            if forecaster is not None:
                for table in forecaster.list_components():
                    table_series_indices.append(series_index)
                    tables.append(table)
        if not tables:
            return self.fallback.list_components(observation_counts)
        row_counts = [len(table["component"]) for table in tables]
        columns = {}
        for name in dict.fromkeys(name for table in tables for name in table):
            chunks = [
                np.broadcast_to(table.get(name, np.nan), row_count)
                for table, row_count in zip(tables, row_counts, strict=True)
            ]
            columns[name] = np.concatenate(chunks)
        return np.repeat(table_series_indices, row_counts), columns

    @classmethod
    def concatenate(cls, forecasters: Sequence[Self]) -> Self:
        """Combine the forecasters of several panels into one for all their series, in order."""
        series_forecasters = tuple(member for forecaster in forecasters for member in forecaster.series_forecasters)
        fallbacks = [forecaster.fallback for forecaster in forecasters]
        return cls(series_forecasters, fallbacks[0].concatenate(fallbacks))


def fit_per_series(fit_series: SingleSeriesFitter, panel: Panel, periods: Sequence[float]) -> PerSeriesForecaster:
    """Fit each series of `panel` with `fit_series`, and all of them with the local forecaster as the fallback."""
    series_forecasters = []
    for start, end, observation_count in zip(
        panel.starts.tolist(), panel.ends.tolist(), panel.count_observations(), strict=True
    ):
        seasons = None if panel.seasons is None else panel.seasons[start:end]
        series_forecasters.append(fit_series(panel.values[start:end], periods, seasons) if observation_count else None)
    return PerSeriesForecaster(tuple(series_forecasters), fit_local_forecaster(panel, periods))
