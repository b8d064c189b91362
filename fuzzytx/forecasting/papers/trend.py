"""The survey's trend method (section 4.1): an F-transform over time whose components are extrapolated.

An extension predicts each further component from the previous three. The forecast is the inverse transform of the
extended components, plus the mean residual of the last three cycles at the same phase.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy from sklearn.neural_network import MLPRegressor

from fuzzytx.core import Partition, Transform, accumulate
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.core.partition import Basis
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.forecasting.forecaster import ComponentResiduals, list_time_components
from fuzzytx.grid.coarsening import build_filled_transform
from fuzzytx.messages import format_install_hint, format_option

ExtensionMethod = Literal["linear", "relations", "neural"]

_EXTENSION_ORDER = 3
"""Number of previous components that predict the next, as in the paper."""
MIN_TREND_NODES = _EXTENSION_ORDER + 1
"""Enough components for one training example of the extension."""
_MIN_NODES_TO_DROP_EDGES = _EXTENSION_ORDER + 4
"""Enough components for two training examples without the two edge components."""
_MAX_TRAINING_COMPONENTS = 2000
"""Number of latest components that select the spacing and train the extension, so that a long series is fast."""
_SPACING_MULTIPLES = (1, 2, 3, 4, 6, 8, 12, 16)
"""The candidate node spacings, in periods. Whole periods keep the seasonality out of the trend."""
_VALIDATION_DIVISOR = 6
"""The last sixth of the series selects the spacing. A larger part leaves fewer components for training."""
_MAX_VALIDATION_CYCLES = 24
"""Cap on the validation set, in periods, so that a long series is not scored on very distant forecasts."""
_ERROR_WINDOW_COUNT = 20
"""Number of latest training examples that give the extension's error. More are less noisy, and less current."""
_DIVERGENCE_LIMIT = 100
"""Bound on an extrapolated component, relative to the fitted ones, so that an unstable extension cannot overflow."""
_IRLS_ITERATION_COUNT = 60
"""Iterations of reweighted least squares. More converge closer to the least absolute error, and cost time."""
_COARSE_RELATION_NODES = 3
"""Fuzzy sets per input of the relation when examples are few, so that most cells have data."""
_FINE_RELATION_NODES = 5
"""Fuzzy sets per input of the relation otherwise, for a finer fit."""
_MIN_EXAMPLES_FOR_FINE_RELATION = 30
"""Slightly more than one example per cell of the fine relation."""
_HIDDEN_UNIT_COUNT = 4
"""Width of the network's hidden layer. It is small because a series gives few examples."""
_NETWORK_L2_REGULARIZATION = 1.0
"""Higher shrinks the network toward a constant change; lower overfits the few examples."""
_MAX_NETWORK_ITERATIONS = 100
"""L-BFGS iterations. A network is trained for each candidate spacing, so more are costly."""


@dataclass(frozen=True, eq=False)
class LinearExtension:
    """F(k) = α · (F(k - 3), F(k - 2), F(k - 1)), where the `alphas` α minimize the absolute error (31)."""

    alphas: FloatArray

    def predict_next(self, last_components: FloatArray) -> float:
        """Return the component that follows the three `last_components`."""
        return float(self.alphas @ last_components)


@dataclass(frozen=True, eq=False)
class FuzzyRelationExtension:
    """Fuzzy `rules`, one per cell, from the last two differences of the components to the next difference."""

    rules: Transform

    def predict_next(self, last_components: FloatArray) -> float:
        """Return the component that follows the three `last_components`."""
        return float(last_components[-1] + self.rules.inverse(np.diff(last_components)[None])[0])


@dataclass(frozen=True, eq=False)
class NeuralExtension:
    """A multilayer perceptron from the last two differences of the components to the next difference.

    Differences are divided by `scale`. The last row of each weight array is the bias.
    """

    hidden_weights: FloatArray
    output_weights: FloatArray
    scale: float

    def predict_next(self, last_components: FloatArray) -> float:
        """Return the component that follows the three `last_components`."""
        activations = np.tanh(np.append(np.diff(last_components) / self.scale, 1) @ self.hidden_weights)
        return float(last_components[-1] + self.scale * (np.append(activations, 1) @ self.output_weights))


type _Extension = LinearExtension | FuzzyRelationExtension | NeuralExtension


@dataclass(frozen=True, eq=False)
class TrendForecaster:
    """A `SingleSeriesForecaster` that extrapolates the components of a transform over time.

    Attributes:
        transform: The transform. Its last node is at the last step, which is time 0.
        spacing: The distance between nodes, in steps.
        extension: Predicts the next component.
        seasonal_residuals: The mean recent residual at each phase of a cycle, starting at step 1.
        error_scale: The combined RMSE of the extension and of `seasonal_residuals`.
    """

    transform: Transform
    spacing: float
    extension: _Extension
    seasonal_residuals: FloatArray
    error_scale: float

    def predict(self, steps: IntArray, _seasons: IntArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the forecasts and error scales at the horizons `steps`."""
        # The last basic function has data on one side only, so its component is predicted too.
        fitted_components = self.transform.components[:-1]
        limit = _DIVERGENCE_LIMIT * (np.ptp(fitted_components) + np.abs(fitted_components).max())
        components = fitted_components[-_EXTENSION_ORDER:].tolist()
        for _ in range(int(steps.max() / self.spacing) + 3):
            next_component = self.extension.predict_next(np.array(components[-_EXTENSION_ORDER:]))
            components.append(float(np.clip(next_component, -limit, limit)))
        nodes = self.spacing * (np.arange(len(components), dtype=float) - _EXTENSION_ORDER)
        partition = Partition(nodes, self.transform.partitions[0].basis)
        trend = Transform((partition,), np.array(components), np.ones(len(components))).inverse(steps)
        forecast = trend + self.seasonal_residuals[(steps - 1) % len(self.seasonal_residuals)]
        return forecast, self.error_scale * np.sqrt(1 + steps / self.spacing)

    def list_components(self) -> list[dict[str, Any]]:
        """Return the components table of the transform over time."""
        return [list_time_components("trend", self.transform)]

    def get_hyperparameters(self) -> dict[str, dict[str, float]]:
        """Return the node spacing and the node count."""
        return {"trends": {"spacing": self.spacing, "nodes": len(self.transform.mass)}}

    def compute_residuals(self, values: FloatArray) -> ComponentResiduals:
        """Return the residuals (30) of the training `values`, sorted by node."""
        nodes = self.transform.partitions[0].nodes
        steps = np.arange(1 - len(values), 1)
        # A step is covered by the two nodes around it, or by one node if it coincides with it.
        positions = np.round((steps - nodes[0]) / self.spacing, 9)
        is_between_nodes = positions % 1 > 0
        node_indices = np.concatenate([np.ceil(positions[is_between_nodes]), np.floor(positions)]).astype(int)
        order = np.argsort(node_indices, kind="stable")
        node_indices = node_indices[order]
        steps = np.concatenate([steps[is_between_nodes], steps])[order]
        components = self.transform.components[node_indices]
        node_steps = np.rint(nodes[node_indices]).astype(int)
        return ComponentResiduals(steps, node_steps, components, values[steps - 1] - components)


def fit_trend_forecaster(
    values: FloatArray,
    periods: Sequence[float],
    extension_method: ExtensionMethod,
    basis: Basis,
    node_count: int | None,
    seed: int,
) -> TrendForecaster | None:
    """Fit one series, or return None if it is too short.

    Args:
        values: The series, with NaN at missing values.
        periods: The seasonal periods. Only the shortest is used.
        extension_method: How the next component is predicted from the previous three.
        basis: The shape of the basic functions.
        node_count: The number of nodes that span the series evenly, as in the paper. If None, the spacing is the
            whole number of periods that best forecasts the end of the series.
        seed: The random seed of the neural extension.
    """
    period = round(periods[0]) if periods else 1
    if node_count is not None:
        if node_count > len(values):
            return None
        partition = Partition.uniform(1 - len(values), 0, node_count, basis)
        return _fit_on_partition(values, partition, period if periods else None, extension_method, seed)

    def fit_with_spacing(training_values: FloatArray, spacing: int) -> TrendForecaster | None:
        if len(training_values) <= (_MIN_NODES_TO_DROP_EDGES - 1) * spacing:
            return None
        # The first node is at or before the first value, so that every value is covered.
        interval_count = math.ceil((len(training_values) - 1) / spacing)
        partition = Partition.uniform(-spacing * interval_count, 0, interval_count + 1, basis)
        return _fit_on_partition(training_values, partition, spacing if periods else None, extension_method, seed)

    holdout_length = max(period, min(len(values) // _VALIDATION_DIVISOR, _MAX_VALIDATION_CYCLES * period))
    errors_by_spacing = {}
    for spacing in (period * multiple for multiple in _SPACING_MULTIPLES if period * multiple > 1):
        candidate = fit_with_spacing(values[:-holdout_length][-_MAX_TRAINING_COMPONENTS * spacing - 1 :], spacing)
        if candidate is not None:
            forecast, _ = candidate.predict(np.arange(1, holdout_length + 1))
            errors_by_spacing[spacing] = float(np.nanmean(np.abs(forecast - values[-holdout_length:])))
    return fit_with_spacing(values, min(errors_by_spacing, key=errors_by_spacing.__getitem__, default=max(2, period)))


def _fit_on_partition(
    values: FloatArray, partition: Partition, cycle_length: int | None, extension_method: ExtensionMethod, seed: int
) -> TrendForecaster | None:
    """Fit on a `partition` whose last node is at time 0, or return None if it has more nodes than observations.

    The seasonal residuals repeat every `cycle_length` steps, and are zero if that is None.
    """
    times = np.arange(1 - len(values), 1)
    observed_mask = ~np.isnan(values)
    node_count = len(partition.nodes)
    if observed_mask.sum() < node_count:
        return None
    transform = build_filled_transform(accumulate(times[observed_mask], values[observed_mask], [partition]), [0])
    components = transform.components
    if node_count >= _MIN_NODES_TO_DROP_EDGES:
        # A component whose basic function extends beyond the data lags behind the trend.
        first_interior_index = 2 if partition.nodes[0] < times[0] else 1
        components = components[first_interior_index:-1]
    windows = sliding_window_view(components[-_MAX_TRAINING_COMPONENTS:], _EXTENSION_ORDER + 1)
    extension = _fit_extension(windows, extension_method, seed)

    spacing = -float(partition.nodes[0]) / (node_count - 1)
    residuals = _split_interior_cycles(values - transform.inverse(times), cycle_length or 1, spacing)
    recent_residuals = residuals[-_EXTENSION_ORDER:] if cycle_length else np.zeros((1, 1))
    seasonal_residuals = np.nansum(recent_residuals, axis=0) / (~np.isnan(recent_residuals)).sum(axis=0).clip(1)
    extension_errors = [extension.predict_next(window[:-1]) - window[-1] for window in windows[-_ERROR_WINDOW_COUNT:]]
    residual_variance = np.mean(np.square(np.nan_to_num(residuals - seasonal_residuals)))
    return TrendForecaster(
        transform=transform,
        spacing=int(spacing) if spacing.is_integer() else spacing,
        extension=extension,
        seasonal_residuals=seasonal_residuals,
        error_scale=float(np.sqrt(np.mean(np.square(extension_errors)) + residual_variance)),
    )


def _split_interior_cycles(residuals: FloatArray, cycle_length: int, spacing: float) -> FloatArray:
    """Reshape `residuals` to one row per cycle, without the cycles under the edge components if any others remain."""
    cycles = np.append(np.full(-len(residuals) % cycle_length, np.nan), residuals).reshape(-1, cycle_length)
    edge_cycle_count = math.ceil(spacing / cycle_length)
    return cycles[edge_cycle_count + 1 : -edge_cycle_count] if len(cycles) > 2 * edge_cycle_count + 1 else cycles


def _fit_extension(windows: FloatArray, extension_method: ExtensionMethod, seed: int) -> _Extension:
    """Fit an extension to `windows`, whose rows are four consecutive components: three inputs and the target."""
    match extension_method:
        case "neural":
            return _fit_neural_extension(windows, seed)
        case "linear":
            return _fit_linear_extension(windows)
        case _:
            return _fit_relation_extension(windows)


def _fit_linear_extension(windows: FloatArray) -> LinearExtension:
    """Minimize the absolute error by iteratively reweighted least squares."""
    scaled_windows = windows / (np.abs(windows).max() or 1)
    x = scaled_windows[:, :-1]
    y = scaled_windows[:, -1]
    weights = np.ones(len(windows))
    for _ in range(_IRLS_ITERATION_COUNT):
        alphas = np.linalg.lstsq(x * weights[:, None], y * weights, rcond=1e-10)[0]
        weights = 1 / np.sqrt(np.maximum(np.abs(x @ alphas - y), 1e-9))
    return LinearExtension(alphas)


def _fit_relation_extension(windows: FloatArray) -> FuzzyRelationExtension:
    """Fit an F-transform from the first two differences of each window to the third."""
    differences = np.diff(windows, axis=1)
    node_count = _COARSE_RELATION_NODES if len(windows) < _MIN_EXAMPLES_FOR_FINE_RELATION else _FINE_RELATION_NODES
    partition = Partition.uniform(float(differences.min()), float(differences.max()), node_count, "triangle")
    input_count = _EXTENSION_ORDER - 1
    sums = accumulate(differences[:, :-1], differences[:, -1], [partition] * input_count)
    return FuzzyRelationExtension(build_filled_transform(sums, [0] * input_count))


def _fit_neural_extension(windows: FloatArray, seed: int) -> NeuralExtension:
    """Train a multilayer perceptron from the first two differences of each window to the third."""
    try:
        network = MLPRegressor(
            hidden_layer_sizes=(_HIDDEN_UNIT_COUNT,),
            activation="tanh",
            solver="lbfgs",
            alpha=_NETWORK_L2_REGULARIZATION,
            max_iter=_MAX_NETWORK_ITERATIONS,
            random_state=seed,
        )
    except ImportError:
        message = f"{format_option('fit', 'neural')} requires scikit-learn, which is not installed."
        raise FuzzytxError(message, format_install_hint("sklearn")) from None
    differences = np.diff(windows, axis=1)
    scale = float(np.abs(differences).mean())
    differences = differences / (scale or 1)
    # The iteration limit is deliberate, so a convergence warning is not actionable.
    with warnings.catch_warnings(action="ignore"):
        network.fit(differences[:, :-1], differences[:, -1])
    hidden_weights, output_weights = (
        np.vstack(layer) for layer in zip(network.coefs_, network.intercepts_, strict=True)
    )
    # If the components are constant, the output weights are zeroed so that the forecast is exactly constant.
    return NeuralExtension(hidden_weights, output_weights[:, 0] * bool(scale), scale or 1.0)
