"""TSSF (survey, section 4.3): a polynomial trend, plus one F-transform over time for each season.

Time is in steps, with 0 at the last value of the series.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from fuzzytx.core import Partition, Transform, accumulate, metrics
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.core.partition import Basis
from fuzzytx.forecasting.forecaster import list_time_components
from fuzzytx.grid.coarsening import build_filled_transform
from fuzzytx.grid.refinement import MAX_NODES

DEFAULT_MADMEAN_THRESHOLD = 0.3
"""Lower adds more nodes to each season, which fits the history more closely and its noise too."""

_MAX_TREND_DEGREE = 3
"""The highest degree that is searched. Higher polynomials extrapolate unstably."""
_MAX_SEARCH_ROWS = 50_000
"""A sample of this size selects the degree of the trend as well as all the rows do."""
_VALIDATION_DIVISOR = 5
"""The last fifth of the observations selects the degree. A larger part leaves fewer for training."""
_MIN_OBSERVATION_COUNT = 6
"""Fewer observations leave too few to fit a trend and to validate it."""
_INITIAL_NODE_COUNT = 3
"""The node count at which refinement starts, as in the paper."""


class TssfOptions(NamedTuple):
    """The user's options for TSSF.

    Attributes:
        threshold: Nodes are added to a season until its MADMEAN is below this.
        trend_degree: The degree of the polynomial trend, or None to select it by validation.
        basis: The shape of the basic functions.
        degree: 0 for constant components, or 1 for linear ones.
        nodes: The node count of every season, or None to select it by `threshold`.
    """

    threshold: float = DEFAULT_MADMEAN_THRESHOLD
    trend_degree: int | None = None
    basis: Basis = "cosine"
    degree: int = 0
    nodes: int | None = None


@dataclass(frozen=True, eq=False)
class TssfSeason:
    """The fit of one season.

    Attributes:
        season_index: The zero-based number of the season.
        row_count: The number of its observations.
        transform: The transform of its detrended values over time.
        madmean: The MADMEAN of that transform, relative to the detrended values.
        observed_madmean: The MADMEAN of the same errors, relative to the observed values.
        mean: The mean detrended value. This average seasonal variation is the baseline.
    """

    season_index: int
    row_count: int
    transform: Transform
    madmean: float
    observed_madmean: float
    mean: float


@dataclass(frozen=True, eq=False)
class TssfForecaster:
    """A `SingleSeriesForecaster` that adds a seasonal transform to a polynomial trend.

    Attributes:
        trend_coefficients: Legendre coefficients, with the times from -`series_length` to 0 mapped to [-1, 1].
        series_length: The number of steps in the training series.
        period: The seasonal period in steps.
        seasons: The fit of each season that has observations.
        error_scale: The RMSE of the trend plus the mean of each season.
    """

    trend_coefficients: FloatArray
    series_length: int
    period: int
    seasons: tuple[TssfSeason, ...]
    error_scale: float

    def evaluate_trend(self, times: IntArray) -> FloatArray:
        """Return the polynomial trend at `times`."""
        return _evaluate_polynomial(self.trend_coefficients, times, self.series_length)

    def evaluate_seasonality(
        self, times: IntArray, seasons: IntArray | None, use_season_means: bool = False
    ) -> FloatArray:
        """Return the seasonal term at `times`: the inverse transform of each one's season.

        After the last observation of a season, this is its last component.

        Args:
            times: The times to evaluate.
            seasons: The season index of each of `times`, or None to use its phase in the period.
            use_season_means: Whether to return the mean of each season instead of its inverse transform.
        """
        season_indices = (times + self.series_length - 1) % self.period if seasons is None else seasons
        values = np.zeros(len(times))
        order = np.argsort(season_indices, kind="stable")
        for season in self.seasons:
            start, stop = np.searchsorted(season_indices, [season.season_index, season.season_index + 1], sorter=order)
            rows = order[start:stop]
            if len(rows):
                values[rows] = season.mean if use_season_means else season.transform.inverse(times[rows])
        return values

    def predict(self, steps: IntArray, seasons: IntArray | None) -> tuple[FloatArray, FloatArray]:
        """Return the forecasts (38) and error scales at the horizons `steps`."""
        forecast = self.evaluate_trend(steps) + self.evaluate_seasonality(steps, seasons)
        return forecast, np.full(len(steps), self.error_scale)

    def list_components(self) -> list[dict[str, Any]]:
        """Return the components table of each season."""
        return [list_time_components(f"season {season.season_index + 1}", season.transform) for season in self.seasons]

    def get_hyperparameters(self) -> dict[str, dict[str, float]]:
        """Return no table, because node counts are selected per season and not per series."""
        return {}

    def compute_residuals(self, _values: FloatArray) -> None:
        """Return None, because the method defines no residuals."""


def _fit_polynomial(times: IntArray, y: FloatArray, degree: int, series_length: int) -> FloatArray:
    """Return the least-squares Legendre coefficients of `y` over `times`."""
    return np.asarray(legendre.legfit(1 + 2 * times / series_length, y, degree))


def _evaluate_polynomial(coefficients: FloatArray, times: IntArray, series_length: int) -> FloatArray:
    """Evaluate at `times` the `coefficients` that `_fit_polynomial` returns."""
    return np.asarray(legendre.legval(1 + 2 * times / series_length, coefficients))


def fit_tssf(values: FloatArray, period: int, seasons: IntArray | None, options: TssfOptions) -> TssfForecaster | None:
    """Fit one series, or return None if it is too short.

    `seasons` is the season index of each step. If it is None, the season of a step is its phase in `period`.
    """
    series_length = len(values)
    observed_steps = np.flatnonzero(~np.isnan(values))
    y = values[observed_steps]
    times = observed_steps - series_length + 1
    season_indices = observed_steps % period if seasons is None else seasons[observed_steps]
    season_count = int(np.count_nonzero(np.bincount(season_indices)))
    trend_degree = options.trend_degree
    if len(y) < max(_MIN_OBSERVATION_COUNT, (trend_degree or 0) + 2, 2 * season_count):
        return None
    if trend_degree is None:
        trend_degree = _select_trend_degree(y, times, season_indices, series_length)
    trend_coefficients = _fit_polynomial(times, y, trend_degree, series_length)
    detrended = y - _evaluate_polynomial(trend_coefficients, times, series_length)

    fitted_seasons = []
    order = np.argsort(season_indices, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(season_indices[order])) + 1):
        transform = _fit_season_transform(times[rows], detrended[rows], options)
        errors = transform.inverse(times[rows]) - detrended[rows]
        fitted_seasons.append(
            TssfSeason(
                season_index=int(season_indices[rows[0]]),
                row_count=len(rows),
                transform=transform,
                madmean=metrics.madmean(detrended[rows], detrended[rows] + errors),
                observed_madmean=metrics.madmean(y[rows], y[rows] + errors),
                mean=float(detrended[rows].mean()),
            )
        )
    residuals = detrended - _compute_season_means(detrended, season_indices)[season_indices]
    error_scale = float(np.sqrt(np.mean(np.square(residuals))))
    return TssfForecaster(trend_coefficients, series_length, period, tuple(fitted_seasons), error_scale)


def _compute_season_means(values: FloatArray, season_indices: IntArray, min_length: int = 0) -> FloatArray:
    """Return the mean of `values` in each of at least `min_length` seasons; 0 for a season without values."""
    counts = np.bincount(season_indices, minlength=min_length)
    return np.asarray(np.bincount(season_indices, values, min_length) / counts.clip(1))


def _select_trend_degree(y: FloatArray, times: IntArray, season_indices: IntArray, series_length: int) -> int:
    """Return the degree whose trend, plus the season means, has the lowest MAE on the last fifth of `y`."""
    if len(y) > _MAX_SEARCH_ROWS:
        sample_mask = np.random.default_rng(0).random(len(y)) < _MAX_SEARCH_ROWS / len(y)
        y = y[sample_mask]
        times = times[sample_mask]
        season_indices = season_indices[sample_mask]
    training_count = len(y) - max(1, len(y) // _VALIDATION_DIVISOR)
    training = slice(training_count)
    validation = slice(training_count, None)
    errors = []
    for degree in range(min(_MAX_TREND_DEGREE, training_count - 2) + 1):
        coefficients = _fit_polynomial(times[training], y[training], degree, series_length)
        detrended = y - _evaluate_polynomial(coefficients, times, series_length)
        means = _compute_season_means(detrended[training], season_indices[training], int(season_indices.max()) + 1)
        errors.append(np.abs(detrended[validation] - means[season_indices[validation]]).mean())
    return int(np.argmin(errors))


def _fit_season_transform(times: IntArray, detrended: FloatArray, options: TssfOptions) -> Transform:
    """Add nodes until MADMEAN is below `options.threshold`, or until the data are no longer sufficiently dense."""
    node_counts = range(_INITIAL_NODE_COUNT, MAX_NODES + 1) if options.nodes is None else [options.nodes]
    transform = None
    for node_count in node_counts:
        partition = Partition.uniform(times[0], times[-1], node_count, options.basis)
        sums = accumulate(times, detrended, [partition], degree=options.degree)
        if not sums.dense and transform is not None:
            break
        transform = build_filled_transform(sums, [0])
        # The negated comparison also stops at a MADMEAN of NaN.
        if not sums.dense or not metrics.madmean(detrended, transform.inverse(times)) >= options.threshold:
            break
    assert transform is not None
    return transform
