"""Estimates the exogenous effects in the history of a panel, so that a holiday is not reported as an anomaly."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import FloatArray
from fuzzytx.forecasting.global_model.block import SeriesBlock
from fuzzytx.forecasting.global_model.boosted_effects import EffectFeatureBuilder
from fuzzytx.forecasting.global_model.fit import assign_series_codes, fit_effects, has_exogenous_inputs
from fuzzytx.forecasting.global_model.multiplicative_effects import fit_multiplicative_effects
from fuzzytx.timeseries.panel import Panel

_MAX_BLOCK_VALUES = 200_000
"""Number of values that are processed at once. Larger blocks have less overhead, and use more memory."""


def estimate_historical_effects(
    panel: Panel, periods: Sequence[float], holdout_steps: int
) -> tuple[FloatArray, FloatArray]:
    """Estimate the effects at every step, from models trained without the last `holdout_steps` of each series.

    Returns:
        The ratios and the additive effects in `value = (adjusted + additive_effect) · ratio`, both aligned with
        `panel.values`. They are 1 and 0 if the panel has no exogenous inputs, or too little data.
    """
    ratios = np.ones(len(panel.values))
    additive_effects = np.zeros(len(panel.values))
    panel = assign_series_codes(panel.take(np.flatnonzero(panel.drop_last(holdout_steps).count_observations())))
    if not len(panel) or not has_exogenous_inputs(panel):
        return ratios, additive_effects
    effects = fit_effects(panel.drop_last(holdout_steps), periods, horizon=1)
    if effects is None:
        return ratios, additive_effects

    assert panel.exogenous is not None
    columns = panel.exogenous.columns
    # The yearly seasonality stays in the series, for the caller's decomposition to fit.
    pooled_effects = dataclasses.replace(effects.multiplicative.pooled_effects, seasonal_indices=np.ones(1))
    series_per_block = max(1, _MAX_BLOCK_VALUES // int(panel.lengths.max()))
    for series_slice in parallel.split_into_slices(len(panel), series_per_block):
        batch = panel.take(series_slice)
        assert batch.series_codes is not None
        block = SeriesBlock.from_panel(batch)
        value_indices = batch.get_last_indices(int(batch.lengths.max()))
        is_in_series = value_indices >= 0
        is_holdout = np.arange(len(value_indices), 0, -1)[:, None] <= holdout_steps
        training_block = block.with_values(np.where(is_holdout, np.nan, block.values))
        _, _, adjusted, adjustments, _ = fit_multiplicative_effects(
            training_block, columns, effects.seasonal_periods, pooled_effects
        )
        builder = EffectFeatureBuilder(
            block.with_values(adjusted), effects.builder.numeric_indices, effects.seasonal_periods, effects.is_relative
        )
        block_effects = builder.predict_effects(effects.effect_models.final_model, batch.series_codes, is_in_series)
        ratios[value_indices[is_in_series]] = adjustments.ratios[is_in_series]
        additive_effects[value_indices[is_in_series]] = (block_effects + adjustments.offsets)[is_in_series]
    return ratios, additive_effects
