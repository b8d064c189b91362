"""The effects that are removed from a series before it is forecast: those of the regression, and a yearly seasonality.

A non-negative series is `adjusted · ratio`, and any other is `adjusted + offset`. The regression (effects/) can
estimate an effect from a single Christmas or a single change of price, which boosting cannot do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.global_model.block import SeasonalPeriods, SeriesBlock
from fuzzytx.forecasting.global_model.effects.design import EffectDesign, EffectInputs, Linearization, SeriesEffects
from fuzzytx.forecasting.global_model.effects.fit import EffectPrior, EffectRegressionResult, fit_effect_regression
from fuzzytx.forecasting.global_model.yearly_seasonality import compute_yearly_phases, fit_yearly_seasonality
from fuzzytx.timeseries.covariates import ExogenousColumn

CLOSURE_RATIO = 0.1
"""Dividing by a smaller ratio would mostly amplify noise, so the value is treated as missing."""


@dataclass(frozen=True, eq=False)
class PooledEffects:
    """The effects that all the series share.

    Attributes:
        seasonal_indices: The ratio at each phase of the year; `[1]` if there is no pooled seasonality.
        prior: The terms of the regression, and the distribution of its coefficients.
    """

    seasonal_indices: FloatArray
    prior: EffectPrior


class Adjustments(NamedTuple):
    """The regression effects in `value = (adjusted + offsets) · ratios`.

    Attributes:
        ratios: 1 for a signed series.
        offsets: 0 for a non-negative series.
        is_closed: Whether a holiday, an event or a category leaves almost nothing of the value.
    """

    ratios: FloatArray
    offsets: FloatArray
    is_closed: BoolArray

    @classmethod
    def from_linearization(cls, linearization: Linearization, additive_scales: FloatArray) -> Adjustments:
        """Convert effects on the linear predictor, whose series have `additive_scales`."""
        effects = linearization.total_effects
        is_multiplicative = additive_scales == 0
        return cls(
            ratios=np.exp(effects * is_multiplicative),
            offsets=effects * additive_scales,
            is_closed=is_multiplicative & (linearization.indicator_effects < np.log(CLOSURE_RATIO)),
        )


@dataclass(frozen=True, eq=False)
class MultiplicativeEffects:
    """The effects on each series.

    Attributes:
        seasonal_loadings: The exponent of the pooled seasonal indices in each series, shape (series_count,).
        regression: The coefficients of the holidays, events and covariates.
    """

    seasonal_loadings: FloatArray
    regression: SeriesEffects

    def compute_seasonal_ratios(
        self, pooled_effects: PooledEffects, steps_per_year: float, ticks: IntArray, series_indices: IntArray
    ) -> FloatArray:
        """Return the seasonal ratio of each (tick, series) pair."""
        phases = compute_yearly_phases(ticks, steps_per_year, len(pooled_effects.seasonal_indices))
        return np.asarray(pooled_effects.seasonal_indices[phases] ** self.seasonal_loadings[series_indices])

    def predict_adjustments(self, design: EffectDesign, inputs: EffectInputs) -> tuple[Adjustments, FloatArray]:
        """Return the effects of future `inputs`, and the standard error of their change since the origin.

        The standard error is on the scale of the linear predictor.
        """
        effects = self.regression
        series_indices = inputs.series_indices
        linearization = design.linearize(inputs, effects)
        regressor_changes = -effects.recent_regressors.T[series_indices]
        linearization.add_jacobian(regressor_changes)
        variances = np.vecdot(np.square(regressor_changes), effects.variances.T[series_indices])
        return Adjustments.from_linearization(linearization, effects.additive_scales[series_indices]), np.sqrt(
            variances
        )


class MultiplicativeFitResult(NamedTuple):
    """The multiplicative effects on a block.

    Attributes:
        pooled_effects: What the series share.
        series_effects: The effects on each series.
        adjusted_values: The values without those effects, with NaN during closures.
        adjustments: The regression effects at every step.
        regression_result: The regression, for inference.
    """

    pooled_effects: PooledEffects
    series_effects: MultiplicativeEffects
    adjusted_values: FloatArray
    adjustments: Adjustments
    regression_result: EffectRegressionResult


def compute_adjustments(block: SeriesBlock, design: EffectDesign, effects: SeriesEffects) -> Adjustments:
    """Return the regression effects at every step of `block`, in its shape."""
    shape = block.values.shape
    if not design.column_count:
        return Adjustments(np.ones(shape), np.zeros(shape), np.zeros(shape, bool))
    step_indices, series_indices = np.indices(shape).reshape(2, -1)
    linearization = design.linearize(design.gather_inputs(block, step_indices, series_indices), effects)
    adjustments = Adjustments.from_linearization(linearization, effects.additive_scales[series_indices])
    return Adjustments._make(field.reshape(shape) for field in adjustments)


def fit_multiplicative_effects(
    block: SeriesBlock,
    columns: Sequence[ExogenousColumn],
    seasonal_periods: SeasonalPeriods,
    pooled_effects: PooledEffects | None = None,
) -> MultiplicativeFitResult:
    """Fit the regression, and then the yearly seasonality. `pooled_effects` are estimated from `block` if None."""
    prior = pooled_effects.prior if pooled_effects else None
    design = prior.design if prior else EffectDesign.from_history(block, columns, seasonal_periods)
    result = fit_effect_regression(block, design, seasonal_periods, prior)
    adjustments = compute_adjustments(block, design, result.effects)
    values = block.values / np.where(adjustments.is_closed, np.nan, adjustments.ratios) - adjustments.offsets

    seasonal_indices, loadings = fit_yearly_seasonality(
        block.with_values(values), seasonal_periods, pooled_effects.seasonal_indices if pooled_effects else None
    )
    pooled_effects = pooled_effects or PooledEffects(seasonal_indices, result.prior)
    effects = MultiplicativeEffects(loadings, result.effects)
    if len(seasonal_indices) > 1:
        values = values / effects.compute_seasonal_ratios(
            pooled_effects, seasonal_periods.steps_per_year, block.ticks, np.arange(values.shape[1])
        )
    return MultiplicativeFitResult(pooled_effects, effects, values, adjustments, result)
