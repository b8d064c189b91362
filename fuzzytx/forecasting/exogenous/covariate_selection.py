"""Selection of the covariates: a column with future values is used, or refused, or shown to be uninformative."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, BoolArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.forecasting.exogenous.future_table import FutureTable
from fuzzytx.forecasting.future_covariates import FutureCovariates
from fuzzytx.io import names
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.messages import format_count, format_list, format_option
from fuzzytx.preprocessing.column_selection import find_exclusion_reason
from fuzzytx.timeseries.closed_periods import OPEN
from fuzzytx.timeseries.indexed_rows import format_series_suffix
from fuzzytx.timeseries.regular_series import RegularSeries

# Text that is filled in on fewer of the past steps may be notes, whose blanks ahead are no omission.
_MIN_FILLED_FRACTION = 0.5
# Such text marks events if the target differs this much on its steps. Autocorrelation makes a lower z-score common.
_MIN_EVENT_Z_SCORE = 4
# A step is idle if its target was zero or missing in this many last cycles. Fewer would take chance for a schedule.
_IDLE_CYCLE_COUNT = 4
# Zero is far below a series' values if the gap is this fraction of their range. Discounts and rainfall come closer.
_MIN_ZERO_GAP = 0.25
# A multiple of the target leaves less than this fraction of the target's log variance in their ratio.
_MAX_RATIO_VARIANCE = 0.5


def list_candidate_columns(
    series: RegularSeries, table: pd.DataFrame, column_names: Sequence[str], future_table: FutureTable | None
) -> list[str]:
    """Return those of `column_names` that have a future value, and are neither identifiers nor free text."""
    future_indices = np.empty(0, int)
    if (series.row_panel_indices < 0).any():
        future_indices = series.source_rows.row_indices[series.source_rows.steps > 0]
    future_rows = pd.DataFrame() if future_table is None else future_table.rows
    candidates = []
    for name in column_names:
        future_name = names.find_column(name, list(future_rows.columns))
        is_in_future_table = future_name is not None and future_rows[future_name].count() > 0
        reason: str | None = "empty"
        if is_in_future_table or table[name].iloc[future_indices].count():
            reason = find_exclusion_reason(table[name])
        # A column that is constant in the history may change in the `future` table.
        if reason is None or (reason == "constant" and is_in_future_table):
            candidates.append(name)
        elif future_name is not None and is_in_future_table:
            log_warning(f"{format_option('future')}: column {name!r} is not used: in the history it is {reason}.")
    return candidates


def select_covariates(
    series: RegularSeries,
    covariates: FutureCovariates,
    past_values: Array,
    forecast_steps: IntArray,
    is_planned: BoolArray,
    is_named: bool,
) -> list[int]:
    """Return the indices of the covariates to use.

    Args:
        series: The series.
        covariates: The candidates, with their future values and history ranges.
        past_values: Their history, shape (covariates, len(series.panel.values)).
        forecast_steps: The steps of the horizon, shape (series, horizon).
        is_planned: Marks the candidates that have a value in the `future` table, or after the end of every series.
        is_named: Whether the user named the candidates, so that each is used or refused.

    Raises:
        FuzzytxError: A covariate lacks a value in the horizon, or holds a placeholder throughout it.
    """
    horizon = _Horizon(series, forecast_steps)
    has_history = series.panel.lengths > 0
    ends_early = series.compute_origins() > series.last_times
    future_values = covariates.get_future_values(np.arange(len(series.panel))[:, None], forecast_steps)
    selected = []
    unused_columns = []
    is_imputed = np.zeros(len(series.panel), bool)
    for j, (field, past, future) in enumerate(zip(covariates.inputs, past_values, future_values, strict=True)):
        is_missing = horizon.flag_missing_values(past, future)
        has_future = ~np.isnan(future).all(axis=1)
        # A series that stopped early needs no plan, but one that it has must cover a horizon from its last value.
        is_exempt = (ends_early & ~has_future)[:, None] | (forecast_steps > forecast_steps.shape[1])
        is_omitted = is_missing & ~is_exempt
        if not is_named:
            if not is_planned[j] and has_future[has_history].mean() <= 0.5:
                continue
            if _is_uninformative(series, past, future, bool(field.categories), is_partial=bool(is_omitted.any())):
                unused_columns.append(field.column)
                continue
        if is_omitted.any():
            raise _build_missing_value_error(horizon, field.column, is_omitted, is_named)
        if not is_named and not field.categories and not covariates.binary_values[j]:
            _reject_placeholder(horizon, field.column, past, future, covariates.history_ranges[j])
        selected.append(j)
        is_imputed |= is_missing.any(axis=1)
    if unused_columns:
        log_warning(
            f"not used, since the history shows no effect of their future values: {format_list(unused_columns)}."
        )
    if is_imputed.any():
        log_warning(
            f"{format_count(int(is_imputed.sum()), 'series')} stopped early and lacks known values ahead; "
            "its ordinary ones stand in."
        )
    return selected


@dataclass(frozen=True, eq=False)
class _Horizon:
    """The steps to forecast. `steps` and the masks have shape (series, horizon)."""

    series: RegularSeries
    steps: IntArray

    @cached_property
    def times(self) -> Array:
        """The encoded time of each step."""
        return self.series.compute_times(np.arange(len(self.steps))[:, None], self.steps)

    @cached_property
    def is_open(self) -> BoolArray:
        """Marks the steps that get a forecast from the model."""
        states = self.series.closed_periods.get_states(np.arange(len(self.steps))[:, None], self.times)
        return np.asarray((states == OPEN) & (self.series.panel.lengths > 0)[:, None])

    def flag_missing_values(self, past: Array, future: Array) -> BoolArray:
        """Return a mask of the open steps at which a covariate is blank, unless it is usually blank and idle there."""
        is_missing = np.isnan(future) & self.is_open
        if is_missing.any():
            is_missing &= ~self.flag_recurring(np.isnan(past) & (np.nan_to_num(self.series.panel.values) == 0))
        return np.asarray(is_missing)

    def flag_recurring(self, past_mask: BoolArray) -> BoolArray:
        """Return whether `past_mask`, aligned with the panel's values, held at each step's phase in the last cycles."""
        panel = self.series.panel
        periods = [] if self.series.frequency.unit == "number" else self.series.frequency.periods
        is_recurring = np.zeros(self.steps.shape, bool)
        for period in (int(period) for period in periods if period % 1 == 0):
            last_cycle_indices = panel.ends[:, None] - period + (self.steps - 1) % period
            indices = last_cycle_indices - period * np.arange(_IDLE_CYCLE_COUNT)[:, None, None]
            is_recurring |= ((indices >= panel.starts[:, None]) & past_mask[indices.clip(0)]).all(axis=0)
        return is_recurring


def _build_missing_value_error(horizon: _Horizon, column: str, is_omitted: BoolArray, is_named: bool) -> FuzzytxError:
    series = horizon.series
    series_index, step_index = np.argwhere(is_omitted)[0]
    remedies = [f"supply it for every forecast step, in rows with no target or in {format_option('future')}"]
    if not is_omitted[:, 0].any():
        remedies.append(f"set {format_option('horizon', int(is_omitted.any(axis=0).argmax()))}")
    if not is_named:
        remedies.append("clear it in all the future rows, to forecast without it")
    return FuzzytxError(
        f"the known column {column!r} has no value at "
        f"{series.frequency.format_time(horizon.times[series_index, step_index])}"
        f"{format_series_suffix(series.keys, series_index)}.",
        f"{'; or '.join(remedies)}.",
    )


def _build_history_frame(series: RegularSeries, past: Array) -> pd.DataFrame:
    """Return the columns `series`, `target` and `covariate`, for each step that has a target value."""
    panel = series.panel
    indices = panel.get_all_indices()
    columns = {
        "series": np.arange(len(panel)).repeat(panel.lengths),
        "target": panel.values[indices],
        "covariate": past[indices].astype(float),
    }
    return pd.DataFrame(columns).dropna(subset="target")


def _is_uninformative(series: RegularSeries, past: Array, future: Array, is_text: bool, is_partial: bool) -> bool:
    """Return whether a column has no history, or holds notes or a fixed attribute of each series."""
    if np.isnan(past).all():
        return True
    has_only_new_labels = is_text and not any((past == code).any() for code in np.unique(future[~np.isnan(future)]))
    if not is_partial and not has_only_new_labels:
        return False
    history = _build_history_frame(series, past)
    is_filled = history["covariate"].notna()
    is_sparse = is_filled.mean() < _MIN_FILLED_FRACTION
    if has_only_new_labels and not np.isnan(future).all():
        return is_partial or is_sparse or history["covariate"].nunique() == 1
    if is_sparse:
        targets = history.groupby("series")["target"]
        z_scores = ((history["target"] - targets.transform("mean")) / targets.transform("std"))[is_filled].dropna()
        return is_text and abs(z_scores.sum()) <= _MIN_EVENT_Z_SCORE * np.sqrt(len(z_scores))
    return not flag_varying_series(series, past, future).any()


def flag_varying_series(series: RegularSeries, past: Array, future: Array) -> BoolArray:
    """Return a mask of the series in which a covariate has more than one value. `future` has shape (series, steps)."""
    ranges = _compute_series_ranges(_build_history_frame(series, past)).reindex(range(len(future)))
    values = np.column_stack([ranges, future])
    return np.asarray(np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1))


def _compute_series_ranges(history: pd.DataFrame) -> pd.DataFrame:
    return history.groupby("series")["covariate"].agg(["min", "max"])


def _reject_placeholder(
    horizon: _Horizon, column: str, past: Array, future: Array, history_range: tuple[float, float]
) -> None:
    """Raise FuzzytxError if a numeric column repeats one implausible value, as a formula on a blank target does."""
    is_supplied = ~np.isnan(future) & horizon.is_open
    values = future[is_supplied]
    low, high = history_range
    if not len(values) or (values != values[0]).any() or low == high:
        return
    value = float(values[0])
    if value and is_supplied.any(axis=0).sum() < 2:
        return
    series = horizon.series
    history = _build_history_frame(series, past)
    is_idle = horizon.flag_recurring(np.nan_to_num(series.panel.values) == 0)
    if max(low - value, value - high) > high - low or _is_beyond_zero(history, value):
        reason = f"far outside its history of {format_number(low)} to {format_number(high)}"
    elif value == 0 and not is_idle[is_supplied].all() and _is_multiple_of_target(history):
        reason = "and its history is proportional to the target"
    else:
        return
    series_index, step_index = np.argwhere(is_supplied)[0]
    raise FuzzytxError(
        f"column {column!r} is {format_number(value)} at every forecast step, from "
        f"{series.frequency.format_time(horizon.times[series_index, step_index])}"
        f"{format_series_suffix(series.keys, series_index)}, {reason}.",
        f"if that is a formula or a placeholder, clear it in the future rows; if it is the plan, list {column!r} in "
        f"{format_option('known')}.",
    )


def _is_beyond_zero(history: pd.DataFrame, value: float) -> bool:
    """Return whether most series keep well to one side of zero, and `value` is zero or on the other side."""
    low, high = _compute_series_ranges(history).dropna().to_numpy().T
    min_gap = _MIN_ZERO_GAP * (high - low)
    is_beyond = ((low > min_gap) & (value <= 0)) | ((-high > min_gap) & (value >= 0))
    return bool(2 * is_beyond.sum() > len(is_beyond))


def _is_multiple_of_target(history: pd.DataFrame) -> bool:
    """Return whether the covariate is about proportional to the target in each series, as revenue is to units.

    A schedule such as opening hours is too, but has far fewer distinct values than the target.
    """
    history = history.dropna()
    is_zero = history[["target", "covariate"]] == 0
    if (is_zero["target"] & ~is_zero["covariate"]).any():
        return False
    history = history[~is_zero.any(axis=1)]
    if 2 * history["covariate"].nunique() < history["target"].nunique():
        return False
    logs = pd.DataFrame({"target": history["target"], "ratio": history["covariate"] / history["target"]})
    variances = logs.abs().transform(np.log).groupby(history["series"]).var().sum()
    return bool(variances["ratio"] < _MAX_RATIO_VARIANCE * variances["target"])
