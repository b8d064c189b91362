"""Hierarchical reconciliation: adjusts the base forecasts so that the series sum to their totals.

1. Bottom-up, each total becomes a weighted mean of its base forecast and the sum of its children.
2. Top-down, the difference between a total and that sum is allocated in proportion to the children's magnitudes.
3. The bottom level is clipped to its bounds, and the totals are summed again from it.
4. A total's prediction interval is narrowed to at most the sum of its children's widths.
"""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.exogenous.covariate_selection import flag_varying_series
from fuzzytx.forecasting.pipeline import SeriesFitResult
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.reconciliation_offsets import ReconciliationOffsets

# The weight of a total's base forecast. It is below half because the children's sum rests on far more values.
_BASE_FORECAST_WEIGHT = 0.3
# Widths are compared at one fixed level, in percent, so that requesting a level changes no other interval.
_REFERENCE_INTERVAL_LEVEL = 80


class HierarchyLevel(NamedTuple):
    """One level of a hierarchy: the table's series (the bottom level), or their totals over the trailing keys.

    Attributes:
        prepared: The series of this level.
        fit_result: Their model.
        group_indices: For each bottom-level series, the series of this level that contains it, or -1 if it is
            itself a sum of others. Apart from those, the indices are non-decreasing.
    """

    prepared: PreparedSeries
    fit_result: SeriesFitResult
    group_indices: IntArray


def reconcile_levels(
    levels: list[HierarchyLevel], horizon: int, is_discontinued: BoolArray, parts_by_total: Mapping[int, IntArray]
) -> list[HierarchyLevel]:
    """Return `levels`, bottom first, with reconciliation offsets for `horizon` steps in their models.

    The bottom-level series marked `is_discontinued` are forecast as 0, and those in `parts_by_total` as the sum of
    their parts. The bottom model also receives the models of the totals.
    """
    steps, base_forecasts, base_widths = zip(
        *(_compute_base_forecasts(level, horizon) for level in levels), strict=True
    )
    # parent_indices[k] maps each series of level k to its total in level k + 1.
    parent_indices = [
        upper.group_indices[find_group_starts(lower.group_indices)] for lower, upper in itertools.pairwise(levels)
    ]

    forecasts = [base_forecasts[0] * ~is_discontinued[:, None]]
    for k, parents in enumerate(parent_indices):
        weights = _compute_base_weights(forecasts[k], levels[k].fit_result.model.is_intermittent, parents)
        if _lacks_varying_covariate(levels[0], levels[k + 1]):
            # The base forecast would dilute that covariate's effect.
            weights = np.zeros_like(weights)
        forecasts.append(weights * base_forecasts[k + 1] + (1 - weights) * sum_by_group(forecasts[k], parents))

    for k, parents in reversed(list(enumerate(parent_indices))):
        # An amount that is already booked is certain, so it takes no share of the difference.
        model = levels[k].fit_result.model
        shares = np.abs(forecasts[k] - model.get_booked_amounts(np.arange(len(steps[k]))[:, None], steps[k]))
        magnitudes = sum_by_group(shares, parents)
        differences = forecasts[k + 1] - sum_by_group(forecasts[k], parents)
        relative_differences = differences / np.where(magnitudes, magnitudes, 1)
        forecasts[k] = forecasts[k] + shares * relative_differences[parents]

    # Bounds, and children that are all zero, can leave a difference unallocated, so the totals are summed again.
    bottom_model = levels[0].fit_result.model
    clipped_forecasts = forecasts[0].clip(*bottom_model.compute_bounds(np.arange(len(steps[0]))[:, None], steps[0]))
    forecasts[0] = np.where((base_forecasts[0] == 0) | is_discontinued[:, None], 0, clipped_forecasts)
    for total, parts in reversed(list(parts_by_total.items())):
        forecasts[0][total] = forecasts[0][parts].sum(axis=0)
    for k, parents in enumerate(parent_indices):
        forecasts[k + 1] = sum_by_group(forecasts[k], parents)

    models = []
    widths = base_widths[0] * ~is_discontinued[:, None]
    for k, level in enumerate(levels):
        scale_factors = np.ones_like(base_widths[k])
        if k:
            # Even with perfectly correlated errors, a total's interval is no wider than the sum of its children's.
            max_widths = sum_by_group(widths, parent_indices[k - 1])
            np.divide(max_widths, base_widths[k], out=scale_factors, where=max_widths < base_widths[k])
            widths = base_widths[k] * scale_factors
        offsets = ReconciliationOffsets.from_steps(
            steps[k],
            forecasts[k] - base_forecasts[k],
            scale_factors,
            np.zeros(len(forecasts[k]), bool) if k else is_discontinued,
        )
        models.append(dataclasses.replace(level.fit_result.model, reconciliation=offsets))
    models[0] = dataclasses.replace(models[0], total_models=tuple(models[1:]))
    return [
        level._replace(fit_result=dataclasses.replace(level.fit_result, model=model))
        for level, model in zip(levels, models, strict=True)
    ]


def _compute_base_forecasts(level: HierarchyLevel, horizon: int) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return the steps, unreconciled forecasts and interval widths of `level`, shape (series, horizon); NaN as 0."""
    series = level.prepared.series
    series_indices = np.arange(len(series.keys))
    steps = series.compute_forecast_times(series_indices, horizon)[2]
    model = dataclasses.replace(level.fit_result.model, interval_levels=(_REFERENCE_INTERVAL_LEVEL,))
    forecasts, low, high = model.forecast_with_intervals(series_indices[:, None], steps).values()
    return steps, np.nan_to_num(forecasts), np.nan_to_num(high - low)


def _compute_base_weights(
    child_forecasts: FloatArray, is_intermittent: BoolArray, parent_indices: IntArray
) -> FloatArray:
    """Return the weight of each total's base forecast, shape (totals, 1).

    An intermittent series shows too little trend or seasonality for a sum of such series to capture either, so their
    share of the total goes entirely to the base forecast.
    """
    magnitudes = np.abs(child_forecasts).sum(axis=1, keepdims=True)
    intermittent_magnitudes = sum_by_group(magnitudes * is_intermittent[:, None], parent_indices)
    # The tiny term avoids 0 / 0.
    intermittent_share = intermittent_magnitudes / (sum_by_group(magnitudes, parent_indices) + 1e-300)
    return _BASE_FORECAST_WEIGHT + (1 - _BASE_FORECAST_WEIGHT) * intermittent_share


def _lacks_varying_covariate(bottom: HierarchyLevel, upper: HierarchyLevel) -> bool:
    """Return whether the totals lack a covariate that varies within the series, such as promotion labels."""
    covariates = bottom.fit_result.model.covariates
    series = bottom.prepared.series
    exogenous = series.panel.exogenous
    return exogenous is not None and any(
        flag_varying_series(series, exogenous.covariate_values[j], covariates.future_values[j].T).any()
        for j, field in enumerate(covariates.inputs)
        if field.column not in upper.fit_result.model.covariates.column_types
    )


def find_group_starts(group_indices: IntArray) -> IntArray:
    """Return the first index of each group. `group_indices` is as for `sum_by_group`."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(group_indices), prepend=-1))


def sum_by_group(values: FloatArray, group_indices: IntArray) -> FloatArray:
    """Sum the rows of `values` by group. `group_indices` is non-decreasing from 0, but for -1 in the rows to omit."""
    if (is_omitted := group_indices < 0).any():
        values = values[~is_omitted]
        group_indices = group_indices[~is_omitted]
    return np.asarray(np.add.reduceat(values, find_group_starts(group_indices)))
