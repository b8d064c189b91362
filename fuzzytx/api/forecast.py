"""`forecast`: the next steps of one series or many."""

import functools
import math
from collections.abc import Sequence

import pandas as pd

from fuzzytx.api.decorator import implement_command
from fuzzytx.core import parallel
from fuzzytx.core.partition import Basis
from fuzzytx.exceptions import UsageError
from fuzzytx.forecasting.exogenous.options import ExogenousOptions, TableSource
from fuzzytx.forecasting.forecaster import Fitter, Forecaster
from fuzzytx.forecasting.hierarchy import fit_hierarchy, plan_totals
from fuzzytx.forecasting.methods import FORECAST_METHODS, MethodOptions
from fuzzytx.forecasting.papers.trend import ExtensionMethod
from fuzzytx.forecasting.pipeline import ForecastMethod, ForecastOptions, SeriesFitResult, fit_series_model
from fuzzytx.forecasting.preparation import OptionalNumbers, PreparedSeries, SeriesColumnRoles, prepare_series
from fuzzytx.forecasting.reconciliation import HierarchyLevel
from fuzzytx.forecasting.reports.backtest import run_backtest
from fuzzytx.forecasting.reports.maps import attach_zone_maps
from fuzzytx.forecasting.reports.report import ReportOptions, build_forecast_report
from fuzzytx.forecasting.unused_inputs import mark_unused_inputs, reject_unused_inputs
from fuzzytx.io.atomic import StrPath
from fuzzytx.io.zones import read_zones
from fuzzytx.messages import format_option
from fuzzytx.options.command import build_from_options
from fuzzytx.options.option import ColumnNames, NodeCounts
from fuzzytx.options.series_commands import FORECAST
from fuzzytx.result.result import Result
from fuzzytx.streaming.cluster import WorkerPool, connect_to_cluster
from fuzzytx.timeseries.indexed_rows import ResampleOptions
from fuzzytx.timeseries.panel import Panel

_TASKS_PER_THREAD = 4  # Several, so that uneven tasks balance out.
_MAX_TASK_VALUES = 2_000_000  # Bounds the size of one task's message.


@implement_command(FORECAST)
def forecast(
    table: pd.DataFrame,
    target: ColumnNames = None,
    horizon: int | None = None,
    *,
    time: ColumnNames = None,
    by: ColumnNames = None,
    step: str | None = None,
    aggregate: str | None = None,
    timezone: str | None = None,
    wide: bool = False,
    known: ColumnNames = None,
    future: TableSource | None = None,
    holidays: str | None = None,
    events: TableSource | None = None,
    exclude: str | Sequence[str] | None = None,
    explain: bool = False,
    totals: bool = False,
    cumulative: bool = False,
    method: str = "auto",
    period: OptionalNumbers = None,
    fit: ExtensionMethod | None = None,
    lags: int | None = None,
    nodes: NodeCounts = None,
    basis: Basis | None = None,
    degree: int | None = None,
    level: OptionalNumbers = None,
    min: float | None = None,
    max: float | None = None,
    backtest: int | None = None,
    zones: StrPath | None = None,
    zone_key: str | None = None,
    scheduler: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """Forecast `target` for `horizon` steps after the last value of each series, with prediction intervals.

    An option that starts with a method's name is for that method only. `future` and `events` take DataFrames too.

    Args:
        table: The rows of one series or many, such as `read_table` returns.
    """
    fitter = FORECAST_METHODS[method](build_from_options(MethodOptions, locals()))
    assert horizon is not None
    options = ForecastOptions.from_keywords(horizon, level, min, max)
    resample_options = ResampleOptions(step, aggregate, timezone)
    if totals and aggregate and not resample_options.is_summed:
        raise UsageError(
            f"{format_option('totals', True)} adds the series up, but {format_option('aggregate', aggregate)} "
            "gives values that do not add up.",
            f"pass {format_option('aggregate', 'sum')}; or omit {format_option('totals', True)}, and omit "
            f"{format_option('by')} too for the {aggregate} of all the rows.",
        )
    areas = read_zones(zones, zone_key, by)
    with connect_to_cluster(scheduler) as workers:

        def wrap_fitter(local_fitter: Fitter) -> Fitter:
            return functools.partial(_fit_on_workers, workers, local_fitter) if workers else local_fitter

        def fit_levels(bottom_level: PreparedSeries, in_backtest: bool) -> list[HierarchyLevel]:
            def fit_level(prepared: PreparedSeries) -> SeriesFitResult:
                # The bounds apply to a single series, and not to a total.
                level_options = options if prepared is bottom_level else options._replace(bounds=(-math.inf, math.inf))
                forecast_method = ForecastMethod(method, fitter, None, wrap_fitter)
                return fit_series_model(
                    "forecast", forecast_method, prepared, prepared.series.panel, level_options, in_backtest
                )

            return fit_hierarchy(bottom_level, fit_level, horizon, parts_by_total)

        prepared = prepare_series(
            table,
            SeriesColumnRoles(target, time, by, wide, use_common_origin=totals),
            resample_options,
            period,
            ExogenousOptions(known, future, holidays, events, exclude, method == "auto"),
            horizon,
        )
        # Decided once, so that every origin of a backtest has the same totals.
        parts_by_total = plan_totals(prepared) if totals else None
        levels = fit_levels(prepared, in_backtest=False)
        reject_unused_inputs(prepared, levels[0].fit_result.model, horizon)
        backtests = []
        # The maps show errors too, which need one origin.
        if origin_count := backtest or (1 if areas else 0):
            refit = functools.partial(fit_levels, in_backtest=True)
            backtests = run_backtest(prepared, refit, horizon, origin_count, cumulative)
        result = build_forecast_report(levels, backtests, ReportOptions(horizon, explain, cumulative))
        mark_unused_inputs(result.tables["forecast"], prepared, levels[0].fit_result.model, horizon)
    return attach_zone_maps(result, areas, prepared.series, horizon) if areas else result


def _fit_on_workers(workers: WorkerPool, fitter: Fitter, panel: Panel, periods: Sequence[float]) -> Forecaster:
    """Fit consecutive slices of the series on a cluster, and concatenate the forecasters in order."""
    task_count = max(_TASKS_PER_THREAD * workers.thread_count, int(panel.lengths.sum()) // _MAX_TASK_VALUES)
    slices = parallel.split_into_slices(len(panel), math.ceil(len(panel) / task_count))
    panels = (panel.take(series_slice).to_compact() for series_slice in slices)
    forecasters = list(workers.stream(functools.partial(fitter, periods=periods), panels))  # type: ignore[call-arg]
    return forecasters[0].concatenate(forecasters)
