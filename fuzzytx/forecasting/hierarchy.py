"""Hierarchical forecasting: builds a total for each prefix of the key columns, fits each level, and reconciles them.

A total is forecast as a series in its own right. Its history is the sum of its children after imputation, and its
covariates are the weighted means of theirs.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.events import log_warning, suppress_warnings
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.forecasting import smoothing
from fuzzytx.forecasting.exogenous.covariates import fill_baseline_values
from fuzzytx.forecasting.future_covariates import NO_COVARIATES, FutureCovariates
from fuzzytx.forecasting.output_limits import check_output_size
from fuzzytx.forecasting.pipeline import SeriesFitResult
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.reconciliation import HierarchyLevel, find_group_starts, reconcile_levels
from fuzzytx.forecasting.reconciliation_offsets import TOTAL_KEY
from fuzzytx.forecasting.series_model import format_keys
from fuzzytx.messages import format_count, format_list
from fuzzytx.timeseries.closed_periods import OPEN
from fuzzytx.timeseries.covariates import ExogenousColumn
from fuzzytx.timeseries.panel import Panel

# A series that ends more steps than this, and than the horizon, before the origin is discontinued. With fewer, a
# series whose data is merely late would be forecast as 0.
_MAX_END_LAG = 12
# A total is missing unless this fraction of its magnitude is observed; less would train it on imputed values.
_MIN_OBSERVED_FRACTION = 0.5


def plan_totals(prepared: PreparedSeries) -> dict[int, IntArray]:
    """Return the series that the totals must leave out, since they are sums of others, each with its parts."""
    keys = prepared.series.keys
    if any(TOTAL_KEY in format_keys(column) for _, column in keys.items()):
        raise FuzzytxError(
            f"the table already has the key {TOTAL_KEY!r}, so those rows would be counted twice.", "remove those rows."
        )
    parts_by_total = prepared.redundant_totals
    if parts_by_total:
        labels = [repr(" / ".join(map(str, keys.iloc[total]))) for total in sorted(parts_by_total)]
        log_warning(f"not added into {TOTAL_KEY}, as the sum of other series: {format_list(labels)}.")
    return parts_by_total


def fit_hierarchy(
    prepared: PreparedSeries,
    fit_level: Callable[[PreparedSeries], SeriesFitResult],
    horizon: int,
    parts_by_total: Mapping[int, IntArray] | None,
) -> list[HierarchyLevel]:
    """Fit the series and each level of totals, and return the levels from the bottom up.

    Series of different measures are never summed. The levels are reconciled over `horizon` steps.

    Args:
        prepared: The bottom-level series.
        fit_level: Fits the series of one level.
        horizon: The number of steps to reconcile.
        parts_by_total: The result of `plan_totals`, or None to fit no totals.
    """
    keys = prepared.series.keys
    levels = [HierarchyLevel(prepared, fit_level(prepared), np.arange(len(keys)))]
    if parts_by_total is None:
        return levels
    is_summed = ~np.isin(np.arange(len(keys)), list(parts_by_total))
    is_discontinued = _flag_discontinued_series(prepared, horizon)
    if is_discontinued.any():
        series_count = format_count(int(is_discontinued.sum()), "series")
        log_warning(f"the plan and its totals have zero for {series_count} that stopped long ago.")
    # The measure key, if any, is the first key column, and is never summed over.
    min_key_count = 1 if prepared.measure_key else 0
    if len(keys.columns) > min_key_count + 1 and keys.iloc[:, :-1].isna().any(axis=None):
        log_warning("some series have an empty key, and share a total of their own.")
    history = _ImputedHistory.from_level(levels[0], is_discontinued).select_series(is_summed)
    with suppress_warnings():
        for key_count in reversed(range(min_key_count, len(keys.columns))):
            group_indices = np.full(len(keys), -1)
            group_indices[is_summed] = _group_by_key_prefix(keys[is_summed], key_count)
            totals = _build_totals(prepared, history, group_indices, key_count)
            levels.append(HierarchyLevel(totals, fit_level(totals), group_indices))
    check_output_size(levels, horizon)
    return reconcile_levels(levels, horizon, is_discontinued, parts_by_total)


def _group_by_key_prefix(keys: pd.DataFrame, key_count: int) -> IntArray:
    """Return a group index for each series. Consecutive series that agree on the first `key_count` keys share one."""
    prefixes = np.array([format_keys(keys.iloc[:, j]) for j in range(key_count)]).reshape(key_count, len(keys))
    return np.append(0, (prefixes[:, 1:] != prefixes[:, :-1]).any(axis=0).cumsum())


def _flag_discontinued_series(prepared: PreparedSeries, horizon: int) -> BoolArray:
    """Return a mask of the non-empty series that end long before their forecast origin."""
    series = prepared.series
    return np.asarray((series.count_steps_to_origin() > max(horizon, _MAX_END_LAG)) & (series.panel.lengths > 0))


class _ImputedHistory(NamedTuple):
    """Every step of every bottom-level series up to the origin, as parallel arrays.

    Missing values are interpolated, or 0 at a closed step. A series that ends early, unless it is discontinued, is
    extended with its forecasts.

    Attributes:
        series_indices: The series of each step.
        origin_lags: The number of steps to the origin.
        values: The observed or imputed value.
        is_observed: Whether the value is observed.
        panel_indices: The step's index in the panel's values, or -1 after the series' end.
    """

    series_indices: IntArray
    origin_lags: IntArray
    values: FloatArray
    is_observed: BoolArray
    panel_indices: IntArray

    @classmethod
    def from_level(cls, level: HierarchyLevel, is_discontinued: BoolArray) -> _ImputedHistory:
        """Build the history of the bottom `level`."""
        panel = level.prepared.series.panel
        model = level.fit_result.model
        end_lags = level.prepared.series.count_steps_to_origin()
        extension_lengths = end_lags.clip(0) * ~is_discontinued * (panel.lengths > 0)
        lengths = panel.lengths + extension_lengths
        series_indices = np.arange(len(panel)).repeat(lengths)
        # Step 0 is a series' last value.
        steps = np.arange(len(series_indices)) + 1 - (lengths.cumsum() - extension_lengths)[series_indices]
        is_extension = steps > 0
        panel_indices = np.where(is_extension, -1, panel.ends[series_indices] - 1 + steps)
        values = np.where(is_extension, np.nan, _interpolate_panel(panel)[panel_indices])
        if is_extension.any():
            values[is_extension] = model.forecast_unreconciled(series_indices[is_extension], steps[is_extension])[0]
        is_observed = ~is_extension & ~np.isnan(panel.values[panel_indices])
        values[~is_observed & (model.get_closed_states(series_indices, steps) != OPEN)] = 0
        return cls(series_indices, end_lags[series_indices] - steps, np.nan_to_num(values), is_observed, panel_indices)

    def select_series(self, is_selected: BoolArray) -> _ImputedHistory:
        """Return the steps of the series that are marked `is_selected`."""
        step_mask = is_selected[self.series_indices]
        return (
            self
            if is_selected.all()
            else self._replace(**{name: array[step_mask] for name, array in self._asdict().items()})
        )


def _interpolate_panel(panel: Panel) -> FloatArray:
    """Return a copy of `panel.values` with the missing values of each series interpolated."""
    values = panel.values.copy()
    incomplete_panel = panel.take(np.flatnonzero(panel.count_observations() < panel.lengths))
    for series_indices in incomplete_panel.iter_length_groups():
        group = incomplete_panel.take(series_indices)
        block = group.to_block()
        indices = group.get_last_indices(len(block))
        values[indices[indices >= 0]] = smoothing.interpolate_missing(block, ~np.isnan(block))[indices >= 0]
    return values


def _build_totals(
    prepared: PreparedSeries, history: _ImputedHistory, group_indices: IntArray, key_count: int
) -> PreparedSeries:
    """Sum the bottom-level series by `group_indices`, keeping the first `key_count` keys."""
    series = prepared.series
    first_children = find_group_starts(group_indices)
    total_count = len(first_children)
    step_groups = group_indices[history.series_indices]
    lengths = np.zeros(total_count, int)
    np.maximum.at(lengths, step_groups, history.origin_lags + 1)
    ends = lengths.cumsum()
    total_indices = ends[step_groups] - 1 - history.origin_lags
    magnitudes = np.abs(history.values)
    # The extra element is the panel's trailing sentinel.
    sums, total_magnitudes, observed_magnitudes, observed_counts = (
        np.bincount(total_indices, weights, ends[-1] + 1)
        for weights in (history.values, magnitudes, magnitudes * history.is_observed, history.is_observed)
    )
    is_reliable = (observed_counts > 0) & (observed_magnitudes >= total_magnitudes * _MIN_OBSERVED_FRACTION)
    panel = Panel(np.where(is_reliable, sums, np.nan), ends - lengths, ends)

    keys = series.keys.iloc[first_children].reset_index(drop=True)
    keys[list(keys.columns[key_count:])] = TOTAL_KEY
    origins = series.compute_origins()[first_children]
    closed_periods = series.closed_periods
    if closed_periods.weekly_states.size:
        # A total is open whenever any child is.
        weekly_states = np.minimum.reduceat(closed_periods.weekly_states, first_children)
        closed_periods = dataclasses.replace(closed_periods, weekly_states=weekly_states)
    totals = dataclasses.replace(
        series,
        panel=panel,
        keys=keys,
        last_times=origins,
        fixed_origins=origins,
        last_active_times=origins,
        anchor_days=series.anchor_days[first_children],
        is_irregular=np.zeros(total_count, bool),
        missing_counts=np.zeros(total_count, int),
        closed_periods=closed_periods,
    ).link_totals(group_indices)
    exogenous = series.panel.exogenous
    if exogenous is None or series.panel.calendar_offsets is None:
        return dataclasses.replace(prepared, series=totals)

    covariates, past_values = _aggregate_covariates(prepared, history, group_indices, total_indices, len(panel.values))
    covariate_columns: list[ExogenousColumn] = []
    if covariates.inputs:
        imputed_covariates, _, covariate_columns = fill_baseline_values(covariates, past_values, totals)
        # A total's baseline stays the weighted mean of its children's.
        covariates = dataclasses.replace(imputed_covariates, baseline_values=covariates.baseline_values)
    calendar_columns = exogenous.columns[: len(exogenous.calendar_values)]
    exogenous = dataclasses.replace(
        exogenous, columns=(*calendar_columns, *covariate_columns), covariate_values=past_values
    )
    # All the series share one origin, so any non-empty one gives the calendar index that follows it.
    calendar_ends = series.panel.ends + series.panel.calendar_offsets + series.count_steps_to_origin()
    calendar_end = calendar_ends[series.panel.lengths > 0][0]
    panel = dataclasses.replace(panel, exogenous=exogenous, calendar_offsets=calendar_end - ends)
    return dataclasses.replace(prepared, series=dataclasses.replace(totals, panel=panel), covariates=covariates)


def _aggregate_covariates(
    prepared: PreparedSeries, history: _ImputedHistory, group_indices: IntArray, total_indices: IntArray, size: int
) -> tuple[FutureCovariates, Array]:
    """Average the children's covariates, weighting each child by its mean absolute value.

    A binary covariate on which the children disagree becomes the weighted fraction that is 1, whether it is a number
    or one of two labels. One with more labels on which they disagree is dropped.

    Args:
        prepared: The bottom-level series.
        history: Their imputed history.
        group_indices: The total of each series, or -1.
        total_indices: For each step of `history`, its index in the values of the totals' panel.
        size: The number of values in that panel.

    Returns:
        The totals' covariates, and their past values with shape (covariates, size).
    """
    covariates = prepared.covariates
    panel = prepared.series.panel
    assert panel.exogenous is not None
    if not covariates.inputs:
        return NO_COVARIATES, np.empty((0, size), np.float32)
    series_count = len(group_indices)
    total_count = int(group_indices.max()) + 1
    children = np.flatnonzero(group_indices >= 0)
    # The tiny term gives equal weights to children that are all zero.
    weights = np.bincount(history.series_indices, np.abs(history.values), series_count) / panel.lengths.clip(1) + 1e-30
    end_lags = prepared.series.count_steps_to_origin()
    horizon = covariates.future_values.shape[1] - int(end_lags.max())
    steps = end_lags.clip(0)[children, None] + np.arange(1, horizon + 1)
    child_future_values = covariates.get_future_values(children[:, None], steps)
    future_indices = (np.arange(horizon) * total_count + group_indices[children, None]).ravel()
    aggregated = []
    for field, binary_pair, child_baselines, child_past, child_future in zip(
        covariates.inputs,
        covariates.binary_values,
        covariates.baseline_values,
        panel.exogenous.covariate_values,
        child_future_values,
        strict=True,
    ):
        past, is_past_uniform = _compute_weighted_means(
            child_past[history.panel_indices], total_indices, weights[history.series_indices], size
        )
        future, is_future_uniform = _compute_weighted_means(
            child_future.ravel(), future_indices, weights[children].repeat(horizon), horizon * total_count
        )
        is_uniform = is_past_uniform and is_future_uniform
        if len(field.categories) > 2 and not is_uniform:
            continue
        baselines = _compute_weighted_means(
            child_baselines[children], group_indices[children], weights[children], total_count
        )[0]
        is_coded = is_uniform and bool(binary_pair or field.categories)
        if is_coded:
            # A weighted mean of equal codes can carry a rounding error.
            past = past.round()
            future = future.round()
            baselines = baselines.round()
        aggregated.append(
            (field, binary_pair if is_coded else (), future.reshape(horizon, total_count), past, baselines)
        )
    if not aggregated:
        return NO_COVARIATES, np.empty((0, size), np.float32)
    inputs, binary_values, future_values, past_values, baseline_values = zip(*aggregated, strict=True)
    total_covariates = FutureCovariates(inputs, binary_values, np.array(future_values), np.array(baseline_values))
    return total_covariates, np.array(past_values)


def _compute_weighted_means(values: Array, indices: IntArray, weights: FloatArray, size: int) -> tuple[Array, bool]:
    """Return the weighted mean of the non-missing `values` at each index, and whether all equal their mean."""
    is_observed = ~np.isnan(values)
    weight_sums = np.bincount(indices[is_observed], weights[is_observed], size)
    weighted_sums = np.bincount(indices[is_observed], (values * weights)[is_observed], size)
    means = (weighted_sums / np.where(weight_sums, weight_sums, np.nan)).astype(np.float32)
    return means, np.allclose(means[indices[is_observed]], values[is_observed])


def concatenate_level_tables(tables: list[pd.DataFrame], key_count: int) -> pd.DataFrame:
    """Concatenate one table per level. With totals, the first `key_count` columns become text, to hold TOTAL_KEY."""
    if len(tables) == 1:
        return tables[0]
    text_tables = [
        table.assign(**{name: format_keys(table[name]) for name in table.columns[:key_count]}) for table in tables
    ]
    return pd.concat(text_tables, ignore_index=True)
