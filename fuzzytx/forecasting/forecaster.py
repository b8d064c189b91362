"""The protocols that every forecasting method implements."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

from fuzzytx.core import Transform
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.timeseries.covariates import NO_FUTURE_FEATURES, FutureFeatures
from fuzzytx.timeseries.panel import Panel


class ComponentResiduals(NamedTuple):
    """The residual of each value against each component whose basic function covers it, one entry per pair.

    Attributes:
        steps: The time of the value, in steps, with 0 at the last value of the series.
        nodes: The time of the component's node, on the same axis.
        components: The value of the component.
        residuals: The observed value minus the component.
    """

    steps: IntArray
    nodes: IntArray
    components: FloatArray
    residuals: FloatArray


class SingleSeriesForecaster(Protocol):
    """One of the papers' methods, fitted to a single series."""

    def predict(self, steps: IntArray, seasons: IntArray | None) -> tuple[FloatArray, FloatArray]:
        """Return the forecasts and error scales at the horizons `steps`, whose calendar seasons are `seasons`."""

    def list_components(self) -> list[dict[str, Any]]:
        """Return the columns of the components table, one dictionary per transform."""

    def get_hyperparameters(self) -> dict[str, dict[str, float]]:
        """Return the selected hyperparameters, as `{table name: {column name: value}}`."""

    def compute_residuals(self, values: FloatArray) -> ComponentResiduals | None:
        """Return the residuals of the training `values`, or None if the method defines none."""


class Forecaster(Protocol):
    """A method fitted to a panel. A series is identified by its index in that panel."""

    @property
    def bounds(self) -> FloatArray:
        """The lower and upper bound of the forecasts of each series, shape (2, series_count)."""

    @property
    def seasonal_z_scores(self) -> FloatArray:
        """The significance of each period in each series, in standard errors; shape (period_count, series_count)."""

    @property
    def series_forecasters(self) -> Sequence[SingleSeriesForecaster | None]:
        """The forecaster of each series, or None where a fallback is used. Empty if the series are fitted jointly."""

    def predict(
        self, series_indices: IntArray, steps: IntArray, future: FutureFeatures = NO_FUTURE_FEATURES
    ) -> tuple[FloatArray, FloatArray]:
        """Forecast each (series, horizon) pair.

        Args:
            series_indices: The series of each pair. It broadcasts with `steps`.
            steps: The horizon of each pair. Step 1 follows the last value.
            future: The calendar season and the exogenous features of each pair, for a method that uses them.

        Returns:
            The forecasts and their error scales, both of the broadcast shape.
        """

    def predict_baseline(self, series_indices: IntArray, steps: IntArray) -> FloatArray:
        """Return the forecast from the level and slope only, without seasonality or exogenous effects."""

    def list_components(self, observation_counts: IntArray) -> tuple[IntArray, dict[str, Array]]:
        """Return the series index of each component, and the columns of the components table.

        `observation_counts` has one entry per series. The column `steps` is the time of a node, with 0 at the last
        value of its series.
        """

    @classmethod
    def concatenate(cls, forecasters: Sequence[Self]) -> Self:
        """Combine the forecasters of several panels into one for all their series, in order."""


Fitter = Callable[[Panel, Sequence[float]], Forecaster]
"""Fits a forecaster to a panel and its seasonal periods."""


def list_time_components(part_name: str, transform: Transform) -> dict[str, Any]:
    """Return the components table of a `transform` whose only input is time, with `part_name` in column `part`."""
    slope_column = {} if transform.slopes is None else {"slope": transform.slopes[:, 0]}
    node_steps = transform.partitions[0].nodes.round().astype(int)
    return {
        "part": part_name,
        "steps": node_steps,
        "component": transform.components,
        **slope_column,
        "weight": transform.mass,
    }
