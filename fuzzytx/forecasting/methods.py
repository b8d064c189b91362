"""The registry of `forecast` methods. Each entry builds a `Fitter` from the options of its method."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fuzzytx.core.arrays import FloatArray
from fuzzytx.core.partition import Basis
from fuzzytx.exceptions import UsageError
from fuzzytx.forecasting.forecaster import Fitter, SingleSeriesForecaster
from fuzzytx.forecasting.local.fit import fit_local_forecaster
from fuzzytx.forecasting.papers.lags import DEFAULT_LAG_COUNT, fit_lag_forecaster
from fuzzytx.forecasting.papers.per_series import fit_per_series
from fuzzytx.forecasting.papers.trend import MIN_TREND_NODES, ExtensionMethod, fit_trend_forecaster
from fuzzytx.messages import format_count, format_option
from fuzzytx.options.option import NodeCounts, to_node_counts


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """The validated options of the same names, which options/series_commands.py declares."""

    fit: ExtensionMethod | None
    lags: int | None
    nodes: NodeCounts
    basis: Basis | None
    degree: int | None
    seed: int


def _build_trend_fitter(options: MethodOptions) -> Fitter:
    node_counts = _validate_node_counts(options.nodes, 1)
    node_count = node_counts[0] if node_counts else None
    if node_count is not None and node_count < MIN_TREND_NODES:
        raise UsageError(f"{format_option('nodes')} must be at least {MIN_TREND_NODES} for trend; got {node_count}.")

    def fit_series(values: FloatArray, periods: Sequence[float], _seasons: object) -> SingleSeriesForecaster | None:
        return fit_trend_forecaster(
            values, periods, options.fit or "linear", options.basis or "cosine", node_count, options.seed
        )

    return functools.partial(fit_per_series, fit_series)


def _build_lags_fitter(options: MethodOptions) -> Fitter:
    lag_count = options.lags or DEFAULT_LAG_COUNT
    node_counts = _validate_node_counts(options.nodes, lag_count)

    def fit_series(values: FloatArray, _periods: object, _seasons: object) -> SingleSeriesForecaster | None:
        return fit_lag_forecaster(values, lag_count, options.basis or "cosine", node_counts, options.degree or 0)

    return functools.partial(fit_per_series, fit_series)


def _validate_node_counts(nodes: NodeCounts, input_count: int) -> list[int] | None:
    node_counts = to_node_counts(nodes)
    if node_counts is not None and len(node_counts) not in (1, input_count):
        raise UsageError(
            f"{format_option('nodes')} has {len(node_counts)} numbers for {format_count(input_count, 'input')}."
        )
    return node_counts


FORECAST_METHODS: dict[str, Callable[[MethodOptions], Fitter]] = {
    # The pipeline adds the global model to the local forecaster where that helps.
    "auto": lambda _options: fit_local_forecaster,
    "trend": _build_trend_fitter,
    "lags": _build_lags_fitter,
}
