"""The survey's multi-dimensional method (section 4.2): an autoregressive F-transform, applied recursively."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fuzzytx.core import Partition, Transform, accumulate
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.core.partition import Basis
from fuzzytx.grid.coarsening import build_filled_transform

DEFAULT_LAG_COUNT = 6
"""More lags capture longer dynamics, but the cell count grows exponentially with them."""

_CANDIDATE_NODE_COUNTS = (2, 3, 4, 5, 7, 9, 13)
"""The node counts per lag that are searched. Each candidate costs one fit."""
_MAX_SUM_COUNT = 200_000
"""Maximum number of accumulated sums in a candidate grid, which bounds the time and memory of the search."""
_MAX_SEARCH_ROWS = 10_000
"""Number of latest rows on which the node count is selected. More cost time in every candidate."""
_MIN_EXTRA_ROWS = 6
"""Number of complete rows, beyond the lag count, that leaves some for training and some for validation."""
_VALIDATION_DIVISOR = 5
"""The last fifth of the rows is the validation set. A larger set leaves fewer rows for training."""
_VALIDATION_ORIGIN_COUNT = 100
"""Approximate number of validation origins. More reduce the variance of the selection, and cost time."""
_VALIDATION_HORIZON = 6
"""Steps forecast from each validation origin. More than one exposes a grid whose recursion is unstable."""
_EXTRAPOLATION_MARGIN = 0.25
"""Forecasts may exceed the training range by this fraction of it. Larger follows a trend further, but can diverge."""


@dataclass(frozen=True, eq=False)
class LagForecaster:
    """A `SingleSeriesForecaster` that predicts y(t) from y(t - 1), ..., y(t - k).

    Attributes:
        transform: The F-transform on the k lags.
        last_values: The last k values of the series, the latest first.
        error_scale: The one-step RMSE on the validation set.
    """

    transform: Transform
    last_values: FloatArray
    error_scale: float

    def predict(self, steps: IntArray, _seasons: IntArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the forecasts and error scales at the horizons `steps`."""
        forecasts = _forecast_recursively(self.transform, self.last_values[None], int(steps.max()))
        return forecasts[steps - 1, 0], self.error_scale * np.sqrt(steps)

    def list_components(self) -> list[dict[str, Any]]:
        """Return the components table, with one row per cell of the grid."""
        transform = self.transform
        node_columns = {f"lag_{lag}": nodes for lag, nodes in enumerate(transform.grid.get_cell_nodes().T, 1)}
        slopes = np.empty(0) if transform.slopes is None else transform.slopes.reshape(-1, len(node_columns)).T
        slope_columns = {f"slope_{name}": slope for name, slope in zip(node_columns, slopes, strict=False)}
        components = transform.components.ravel()
        return [{**node_columns, "component": components, **slope_columns, "weight": transform.mass.ravel()}]

    def get_hyperparameters(self) -> dict[str, dict[str, float]]:
        """Return the lag count, node count, degree and number of empty cells of the grid."""
        mass = self.transform.mass
        degree = int(self.transform.slopes is not None)
        empty_cell_count = int((mass <= 0).sum())
        return {"grids": {"lags": mass.ndim, "nodes": len(mass), "degree": degree, "empty_cells": empty_cell_count}}

    def compute_residuals(self, _values: FloatArray) -> None:
        """Return None, because the method defines no residuals."""


def _forecast_recursively(transform: Transform, lagged_values: FloatArray, horizon: int) -> FloatArray:
    """Forecast from each row of `lagged_values` (the latest value first); the shape is (horizon, row_count)."""
    low, high = transform.partitions[0].nodes[[0, -1]]
    margin = (high - low) * _EXTRAPOLATION_MARGIN
    forecasts = np.empty((horizon, len(lagged_values)))
    for step in range(horizon):
        # The plane of a cell with few rows can be steep, and the recursion would amplify its errors.
        forecasts[step] = transform.inverse(lagged_values).clip(low - margin, high + margin)
        lagged_values = np.column_stack([forecasts[step], lagged_values[:, :-1]])
    return forecasts


def fit_lag_forecaster(
    values: FloatArray, lag_count: int, basis: Basis, node_counts: Sequence[int] | None, degree: int
) -> LagForecaster | None:
    """Fit one series, or return None if it is too short.

    Args:
        values: The series, with NaN at missing values.
        lag_count: The number of past values that are inputs.
        basis: The shape of the basic functions.
        node_counts: One count for all the lags, or one per lag. If None, the count that best forecasts the last fifth
            of the latest rows is selected.
        degree: 0 for constant components, or 1 for a plane in each cell.
    """
    if len(values) < 2 * lag_count + _MIN_EXTRA_ROWS:
        return None
    # Each row is y(t), y(t - 1), ..., y(t - k).
    windows = sliding_window_view(values, lag_count + 1)[:, ::-1]
    complete_rows = np.flatnonzero(~np.isnan(windows).any(axis=1))
    if len(complete_rows) < lag_count + _MIN_EXTRA_ROWS:
        return None

    def fit_transform(row_indices: IntArray, grid_shape: Sequence[int]) -> Transform:
        rows = windows[row_indices]
        low, high = float(rows.min()), float(rows.max())
        partitions = [Partition.uniform(low, high, node_count, basis) for node_count in grid_shape]
        return build_filled_transform(accumulate(rows[:, 1:], rows[:, 0], partitions, degree=degree), [0] * lag_count)

    search_rows = complete_rows[-_MAX_SEARCH_ROWS:]
    training_rows, validation_rows = np.split(search_rows, [-max(2, len(search_rows) // _VALIDATION_DIVISOR)])
    origins = validation_rows[:: max(1, len(validation_rows) // _VALIDATION_ORIGIN_COUNT)]
    padded_targets = np.append(windows[:, 0], np.full(_VALIDATION_HORIZON, np.nan))
    actual = padded_targets[origins + np.arange(_VALIDATION_HORIZON)[:, None]]
    if node_counts is None:
        grid_shapes = _list_candidate_shapes(lag_count, degree)
    else:
        grid_shapes = [tuple(node_counts) * (lag_count // len(node_counts))]
    squared_errors = {}
    for shape in grid_shapes:
        forecasts = _forecast_recursively(
            fit_transform(training_rows, shape), windows[origins, 1:], _VALIDATION_HORIZON
        )
        squared_errors[shape] = np.square(forecasts - actual)
    best_shape = min(squared_errors, key=lambda shape: float(np.nanmean(squared_errors[shape])))

    observed_steps = np.flatnonzero(~np.isnan(values))
    last_steps = np.arange(len(values) - 1, len(values) - 1 - lag_count, -1)
    return LagForecaster(
        transform=fit_transform(complete_rows, best_shape),
        last_values=np.interp(last_steps, observed_steps, values[observed_steps]),
        error_scale=float(squared_errors[best_shape][0].mean()) ** 0.5,
    )


def _list_candidate_shapes(lag_count: int, degree: int) -> list[tuple[int, ...]]:
    """Return the grid shapes of at most `_MAX_SUM_COUNT` sums. The smallest shape is always included."""
    sums_per_cell = 1 + degree * lag_count * (lag_count + 5) // 2
    return [
        (node_count,) * lag_count
        for node_count in _CANDIDATE_NODE_COUNTS
        if node_count == _CANDIDATE_NODE_COUNTS[0] or node_count**lag_count * sums_per_cell <= _MAX_SUM_COUNT
    ]
