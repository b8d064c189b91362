"""The covariates, holidays and events whose effects the history is too short, or too unlike the plan, to show.

If it is too short in every series, the forecast is refused. Otherwise `status` marks the rows, so that a new product
or a new label stops no run.
"""

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import BoolArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.forecasting.exogenous.covariate_selection import flag_varying_series
from fuzzytx.forecasting.global_model.fit import has_exogenous_inputs
from fuzzytx.forecasting.grouped_forecaster import GroupedForecaster
from fuzzytx.forecasting.local.local_forecaster import LocalForecaster
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.series_model import SeriesModel
from fuzzytx.messages import format_count, format_list, format_option
from fuzzytx.timeseries.frequency import DAY

_UNUSED_INPUT_STATUS = "too short for effects"


def warn_unused_inputs(prepared: PreparedSeries, model: SeriesModel) -> None:
    """Warn if `prepared` has covariates, holidays or events, and `model` uses none."""
    if model.calendar is None and has_exogenous_inputs(prepared.series.panel):
        log_warning(
            "the history is too short to learn effects from, so known columns, holidays and events are not used."
        )


def reject_unused_inputs(prepared: PreparedSeries, model: SeriesModel, horizon: int) -> None:
    """Raise FuzzytxError if `model` ignores a covariate that varies, or a holiday or event within `horizon` steps.

    Warn if it ignores only inputs that cannot change those steps.
    """
    if model.calendar is not None:
        return
    problem = f"the history of {format_count(int(prepared.series.panel.lengths.max()), 'step')} is too short to learn"
    if columns := [repr(name) for name, mask in _flag_varying_covariates(prepared).items() if mask.any()]:
        raise FuzzytxError(
            f"{problem} the effect of {format_list(columns)}.",
            "supply a longer history or more series; or, for a forecast without that effect, remove the future rows, "
            f"and omit {format_option('known')} and {format_option('future')}.",
        )
    if groups := _list_event_groups_ahead(prepared, horizon):
        raise FuzzytxError(
            f"{problem} the effect of the {' and '.join(groups)} ahead.",
            f"supply a longer history or more series, or omit {' and '.join(map(format_option, groups))}.",
        )
    warn_unused_inputs(prepared, model)


def mark_unused_inputs(table: pd.DataFrame, prepared: PreparedSeries, model: SeriesModel, horizon: int) -> None:
    """Set the status of the forecasts that ignore some input or do not know its effect, in place in `table`."""
    _mark_short_series(table, prepared, model, horizon)
    if model.covariates.inputs:
        series_indices = np.arange(len(prepared.series.keys))
        steps = prepared.series.compute_forecast_times(series_indices, horizon)[2]
        future_values = model.covariates.get_future_values(series_indices[:, None], steps)
        for status, mask in model.covariates.flag_unknown_values(future_values).items():
            _replace_ok_status(table, np.flatnonzero(mask), status)


def _replace_ok_status(table: pd.DataFrame, row_indices: IntArray, status: str) -> None:
    """Set `status` in those of `row_indices` of the `forecast` table that have no other."""
    # The series come before any totals, and `status` is the last column, whatever its name.
    statuses = table.iloc[row_indices, -1]
    table.iloc[row_indices, -1] = statuses.mask(statuses == "ok", status).to_numpy()


def _mark_short_series(table: pd.DataFrame, prepared: PreparedSeries, model: SeriesModel, horizon: int) -> None:
    """Set the status of the series that ignore inputs which others use."""
    forecaster = model.forecaster
    if model.calendar is None or not isinstance(forecaster, GroupedForecaster):
        return
    is_local_group = np.array([isinstance(group, LocalForecaster) for group in forecaster.forecasters])
    is_marked = is_local_group[forecaster.group_indices][model.forecaster_indices] & (model.forecaster_indices >= 0)
    if is_marked.any() and not _list_event_groups_ahead(prepared, horizon):
        is_marked &= np.any(list(_flag_varying_covariates(prepared).values()), axis=0)
    if not is_marked.any():
        return
    _replace_ok_status(table, np.flatnonzero(is_marked.repeat(horizon)), _UNUSED_INPUT_STATUS)
    log_warning(
        f"known columns, holidays and events are not used for {format_count(int(is_marked.sum()), 'series')} "
        "with too short a history; see the column `status`."
    )


def _flag_varying_covariates(prepared: PreparedSeries) -> dict[str, BoolArray]:
    """Return, for each covariate, a mask of the series in which it varies."""
    exogenous = prepared.series.panel.exogenous
    covariates = prepared.covariates
    if exogenous is None:
        return {}
    return {
        field.column: flag_varying_series(prepared.series, exogenous.covariate_values[j], covariates.future_values[j].T)
        for j, field in enumerate(covariates.inputs)
    }


def _list_event_groups_ahead(prepared: PreparedSeries, horizon: int) -> list[str]:
    """Return those of "holidays" and "events" that have a day within `horizon` steps."""
    if prepared.calendar is None or not prepared.calendar.event_groups:
        return []
    series = prepared.series
    series_indices = np.flatnonzero(series.panel.lengths > 0)[:, None]
    steps = series.count_steps_to_origin()[series_indices].clip(0) + np.array([1, horizon + 1])
    times = series.compute_times(series_indices, steps)
    return [
        events.group
        for events in prepared.calendar.event_groups
        if ((events.days >= times.min() // DAY) & (events.days * DAY < times.max())).any()
    ]
