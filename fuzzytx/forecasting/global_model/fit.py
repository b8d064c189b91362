"""Trains the global model on all the series, and validates it at rolling origins.

Every model is the mean of a few folds. Fold 0 holds out the end of the history, so its models are not trained on that.
They forecast from many origins in the holdout, which gives the blend weight and the reported scores. The ratios that
divide their training values, and their tree round counts, come from the whole history; a backtest refits everything.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.data.target import Target
from fuzzytx.forecasting.global_model.blending import validate_blend
from fuzzytx.forecasting.global_model.block import SeasonalPeriods, SeriesBlock
from fuzzytx.forecasting.global_model.boosted_effects import EffectFeatureBuilder, fit_effect_model
from fuzzytx.forecasting.global_model.constants import SETTINGS
from fuzzytx.forecasting.global_model.direct import DirectForecaster, fit_direct_forecaster
from fuzzytx.forecasting.global_model.effects.fit import EffectRegressionResult
from fuzzytx.forecasting.global_model.error_scale import fit_error_scale_model
from fuzzytx.forecasting.global_model.global_forecaster import GlobalModel, clean_history
from fuzzytx.forecasting.global_model.lag_features import LagFeatureBuilder
from fuzzytx.forecasting.global_model.multiplicative_effects import (
    Adjustments,
    MultiplicativeFitResult,
    PooledEffects,
    fit_multiplicative_effects,
)
from fuzzytx.forecasting.global_model.novel_effects import flag_novel_ticks, mask_novel_forecasts
from fuzzytx.forecasting.global_model.training import (
    TimeFoldModels,
    TimeSplit,
    compute_loss_scales,
    compute_sample_weights,
    count_fold_rows,
    sample_recent_values,
    sample_series_indices,
)
from fuzzytx.forecasting.local.fit import compute_history_length
from fuzzytx.forecasting.rolling_origin import RollingOriginForecasts
from fuzzytx.timeseries.covariates import CALENDAR_GROUP, ExogenousColumn
from fuzzytx.timeseries.panel import Panel

_MIN_STEP_COUNT = 12
"""The longest series needs this many steps to be split into folds."""
_MIN_ROWS_PER_FOLD = 1
"""Early stopping needs a validation row in each fold. With so few, it leaves mostly the regression."""
_MIN_POOLED_SERIES = 3
"""From this many series, pooling can estimate a yearly seasonality that no single series shows."""
_POOLED_PERIOD_THRESHOLD = 4
"""With that many series, the longest period must exceed this. A shorter pattern is easy for the local forecaster."""
_UNPOOLED_PERIOD_THRESHOLD = 24
"""With fewer series there is little to pool, so the longest period must exceed this."""
_MIN_HOLDOUT_HORIZONS = 1.5
"""Minimum length of the holdout, in horizons, so that it contains several origins with a complete forecast."""
_MIN_HOLDOUT_STEPS = 4
"""Minimum length of the holdout in steps, for the same reason at a horizon of 1."""
_MAX_HOLDOUT_DIVISOR = 3
"""The holdout is at most a third of the history, so that fold 0 has enough to train on."""
_MIN_HOLDOUT_VALUES = 75_000
"""The holdout model's regression is slow and only validates the final one, so it gets a sample of this many values."""
_MIN_HOLDOUT_SERIES = 60
"""That sample has at least this many series, from which the variance between them is estimated."""
_MAX_FITTED_SHARE = 0.3
"""Cap on the degrees of freedom per value, near 1 of which the inflation of the errors is unbounded."""
_MAX_RUN_CYCLES = 3
"""A run of one fold covers the horizon, up to this many cycles. Longer runs leak less, but are fewer."""
_MIN_RUN_COUNT = 12
"""Minimum number of runs in the history, so that every fold gets some."""
_MAX_ROWS_PER_VALUE = 4
"""Mean number of training rows that share one target value, at different horizons. More are mostly redundant."""
_MAX_WARMUP_DIVISOR = 4
"""An origin needs a level window of history, but at most a quarter of the block, so that short series give rows."""


class GlobalFitResult(NamedTuple):
    """A trained global model with its validation results.

    Attributes:
        model: The final model.
        rolling_forecasts: The forecasts of the fold 0 models from origins in their holdout.
        calibration_forecasts: The same, without the actual values that an effect unknown to those models changed.
        standardized_errors: The direct model's out-of-fold errors, divided by their predicted scales.
        error_steps: The horizon of each of those errors.
        regression_result: The effect regression of the final model.
    """

    model: GlobalModel
    rolling_forecasts: RollingOriginForecasts
    calibration_forecasts: RollingOriginForecasts
    standardized_errors: FloatArray
    error_steps: IntArray
    regression_result: EffectRegressionResult


class EffectFitResult(NamedTuple):
    """The multiplicative and additive effects, with the sample of series that they were fitted on.

    Attributes:
        raw_block: The sampled series, as observed.
        builder: Holds the same series without their multiplicative effects, outliers and level shifts.
        series_codes: The code of each sampled series.
        split: The cross-validation folds.
        seasonal_periods: The periods and window lengths.
        is_relative: Whether each numeric covariate is divided by its mean in each series.
        multiplicative: The regression effects and the yearly seasonality.
        effect_models: The boosted models of the additive effects.
    """

    raw_block: SeriesBlock
    builder: EffectFeatureBuilder
    series_codes: IntArray
    split: TimeSplit
    seasonal_periods: SeasonalPeriods
    is_relative: tuple[bool, ...]
    multiplicative: MultiplicativeFitResult
    effect_models: TimeFoldModels


class _DirectTrainingRows(NamedTuple):
    """The step and series of the target of each training row, and its distance in steps from the origin."""

    step_indices: IntArray
    series_indices: IntArray
    horizons: IntArray


def assign_series_codes(panel: Panel) -> Panel:
    """Return `panel` with a distinct code per series, or with 0 for all if they are too many to be categories."""
    if len(panel) <= SETTINGS.max_series_categories:
        return dataclasses.replace(panel, series_codes=np.arange(len(panel)))
    return dataclasses.replace(panel, series_codes=np.zeros(len(panel), int))


def has_exogenous_inputs(panel: Panel) -> bool:
    """Whether the user supplied covariates, holidays or events."""
    return panel.exogenous is not None and any(column.group != CALENDAR_GROUP for column in panel.exogenous.columns)


def should_try_global_model(panel: Panel, periods: Sequence[float], horizon: int) -> bool:
    """Whether `panel` has exogenous inputs, or enough seasonal data, to justify the training time."""
    if panel.exogenous is None or panel.lengths.max() < _MIN_STEP_COUNT:
        return False
    if has_exogenous_inputs(panel):
        return True
    longest_period = max([*periods, panel.exogenous.steps_per_year])
    if len(panel) >= _MIN_POOLED_SERIES:
        is_seasonal = longest_period > _POOLED_PERIOD_THRESHOLD
    else:
        is_seasonal = bool(periods) and longest_period > _UNPOOLED_PERIOD_THRESHOLD
    min_value_count = max(SETTINGS.min_value_count, SETTINGS.min_history_horizons * horizon)
    return bool(is_seasonal and panel.lengths.sum() >= min_value_count)


def sample_training_block(panel: Panel, periods: Sequence[float]) -> tuple[SeriesBlock, IntArray, SeasonalPeriods]:
    """Return the recent history of evenly spaced series, within the training budget; their indices; and the periods."""
    exogenous = panel.exogenous
    assert exogenous is not None
    history_length = min(compute_history_length([*periods, exogenous.steps_per_year]), SETTINGS.max_history_length)
    recent_panel = panel.take_last(history_length)
    sampled_indices = sample_series_indices(recent_panel)
    block = SeriesBlock.from_panel(recent_panel.take(sampled_indices))
    return block, sampled_indices, SeasonalPeriods.from_periods(periods, exogenous)


def fit_effects(panel: Panel, periods: Sequence[float], horizon: int) -> EffectFitResult | None:
    """Fit the multiplicative and the additive effects, or return None if a fold has too few values."""
    exogenous = panel.exogenous
    assert exogenous is not None and panel.series_codes is not None
    columns = exogenous.columns
    raw_block, sampled_indices, seasonal_periods = sample_training_block(panel, periods)
    series_codes = panel.series_codes[sampled_indices]

    multiplicative = fit_multiplicative_effects(raw_block, columns, seasonal_periods)
    adjusted = multiplicative.adjusted_values
    covariate_indices = range(len(exogenous.calendar_values), len(columns))
    numeric_indices = tuple(index for index in covariate_indices if not columns[index].category_count)
    block = raw_block.with_values(clean_history(adjusted, periods, seasonal_periods, numeric_indices))
    is_relative = tuple(
        len(sampled_indices) > 1 and not (block.get_exogenous_column(index) <= 0).any() for index in numeric_indices
    )
    split = _build_time_split(raw_block.with_values(adjusted), seasonal_periods, horizon)
    if not _has_enough_rows(split.assign_folds(block.ticks[~np.isnan(block.values)])):
        return None
    builder = EffectFeatureBuilder(block, numeric_indices, seasonal_periods, is_relative)
    return EffectFitResult(
        raw_block=raw_block,
        builder=builder,
        series_codes=series_codes,
        split=split,
        seasonal_periods=seasonal_periods,
        is_relative=is_relative,
        multiplicative=multiplicative,
        effect_models=fit_effect_model(builder, columns, series_codes, split, seasonal_periods),
    )


def _has_enough_rows(fold_indices: IntArray) -> bool:
    """Whether every fold has at least `_MIN_ROWS_PER_FOLD` validation rows."""
    return bool((count_fold_rows(fold_indices) >= _MIN_ROWS_PER_FOLD).all())


def fit_global_model(panel: Panel, periods: Sequence[float], horizon: int) -> GlobalFitResult | None:
    """Train and validate the global model for up to `horizon` steps, or return None if a fold has too few values."""
    if panel.exogenous is None:
        return None
    effects = fit_effects(panel, periods, horizon)
    if effects is None:
        return None
    columns = panel.exogenous.columns
    block = effects.builder.block
    rows = _sample_direct_rows(block, effects.seasonal_periods, horizon)
    fold_indices = effects.split.assign_folds(block.ticks[rows.step_indices, rows.series_indices])
    if not _has_enough_rows(fold_indices):
        return None
    direct_forecaster, holdout_forecaster, error_scale_model, holdout_scale_model, standardized_errors = (
        _fit_direct_models(effects, columns, rows, fold_indices)
    )
    model = GlobalModel(
        columns=columns,
        numeric_indices=tuple(effects.builder.numeric_indices),
        is_relative=effects.is_relative,
        seasonal_periods=effects.seasonal_periods,
        pooled_effects=effects.multiplicative.pooled_effects,
        effect_model=effects.effect_models.final_model,
        direct_forecaster=direct_forecaster,
        error_scale_model=error_scale_model,
    )

    cutoff_tick = effects.split.cutoff_tick
    holdout_pooled_effects, is_novel = _fit_holdout_effects(effects, columns)
    holdout_model = dataclasses.replace(
        model,
        pooled_effects=holdout_pooled_effects,
        effect_model=effects.effect_models.holdout_model,
        direct_forecaster=holdout_forecaster,
        error_scale_model=holdout_scale_model,
    )
    direct_weight, rolling_forecasts = validate_blend(holdout_model, panel, periods, cutoff_tick, horizon)
    return GlobalFitResult(
        model=dataclasses.replace(model, direct_weight=direct_weight),
        rolling_forecasts=rolling_forecasts,
        calibration_forecasts=mask_novel_forecasts(rolling_forecasts, panel, is_novel, effects.seasonal_periods),
        standardized_errors=standardized_errors * _compute_error_inflation(effects),
        error_steps=rows.horizons,
        regression_result=effects.multiplicative.regression_result,
    )


def _fit_holdout_effects(
    effects: EffectFitResult, columns: Sequence[ExogenousColumn]
) -> tuple[PooledEffects, BoolArray]:
    """Return the pooled effects of the history before the holdout, and a mask of the ticks at which they miss one."""
    series_count = len(effects.series_codes)
    stride = min(effects.raw_block.values.size // _MIN_HOLDOUT_VALUES, series_count // _MIN_HOLDOUT_SERIES)
    has_regression = effects.multiplicative.regression_result.regression is not None
    series = slice(0, series_count, max(1, stride) if has_regression else 1)
    block = effects.raw_block.select_series(series)
    block_before_cutoff = block.with_values(np.where(block.ticks > effects.split.cutoff_tick, np.nan, block.values))
    holdout = fit_multiplicative_effects(block_before_cutoff, columns, effects.seasonal_periods)
    final_adjustments = Adjustments._make(field[:, series] for field in effects.multiplicative.adjustments)
    return holdout.pooled_effects, flag_novel_ticks(block, final_adjustments, holdout.adjustments)


def _compute_error_inflation(effects: EffectFitResult) -> float:
    """Return sqrt((n + p) / (n - p)), since every fold's values were adjusted by p coefficients fitted on all n."""
    value_count = float((~np.isnan(effects.raw_block.values)).sum())
    share = min(effects.multiplicative.regression_result.parameter_count / value_count, _MAX_FITTED_SHARE)
    return float(np.sqrt((1 + share) / (1 - share)))


def _build_time_split(block: SeriesBlock, seasonal_periods: SeasonalPeriods, horizon: int) -> TimeSplit:
    """Return folds whose holdout ends at the median last value of the series, which is before any final closure."""
    step_count = len(block.values)
    holdout_length = max(SETTINGS.holdout_fraction * step_count, _MIN_HOLDOUT_HORIZONS * horizon, _MIN_HOLDOUT_STEPS)
    holdout_length = min(holdout_length, step_count / _MAX_HOLDOUT_DIVISOR)
    last_ticks = block.end_ticks - (~np.isnan(block.values[::-1])).argmax(axis=0)
    median_end_tick = int(np.quantile(last_ticks, 0.5, method="higher"))
    cycle_length = seasonal_periods.cycle_length
    run_length = max(cycle_length, min(horizon, _MAX_RUN_CYCLES * cycle_length))
    return TimeSplit(median_end_tick - int(holdout_length), max(1, min(run_length, step_count // _MIN_RUN_COUNT)))


def _sample_direct_rows(block: SeriesBlock, seasonal_periods: SeasonalPeriods, horizon: int) -> _DirectTrainingRows:
    """Sample observed target values, each with a uniform random horizon whose origin lies within its series."""
    rng = np.random.default_rng(1)
    observed_mask = ~np.isnan(block.values)
    warmup_steps = min(seasonal_periods.level_window, len(observed_mask) // _MAX_WARMUP_DIVISOR)
    ages = np.cumsum(np.logical_or.accumulate(observed_mask, axis=0), axis=0) - warmup_steps
    candidate_mask = observed_mask & (ages > 1)
    if not candidate_mask.any():
        return _DirectTrainingRows(np.empty(0, int), np.empty(0, int), np.empty(0, int))
    row_count = min(SETTINGS.direct_row_count, int(candidate_mask.sum()) * min(horizon, _MAX_ROWS_PER_VALUE))
    step_indices, series_indices = sample_recent_values(candidate_mask, row_count, rng)
    max_horizons = np.minimum(horizon, ages[step_indices, series_indices] - 1)
    return _DirectTrainingRows(step_indices, series_indices, 1 + (rng.random(row_count) * max_horizons).astype(int))


def _fit_direct_models(
    effects: EffectFitResult, columns: Sequence[ExogenousColumn], rows: _DirectTrainingRows, fold_indices: IntArray
) -> tuple[DirectForecaster, DirectForecaster, BoostedModel, BoostedModel, FloatArray]:
    """Fit the direct forecaster and the model of its error scale.

    Returns:
        The final forecaster and that of fold 0; the same two error scale models; and the standardized errors.
    """
    builder = effects.builder
    block = builder.block
    step_indices, series_indices, horizons = rows
    exogenous = builder.gather_scaled_exogenous(step_indices, series_indices)
    features = LagFeatureBuilder(
        block.values, builder.scaled_covariates, block.is_nonnegative, effects.seasonal_periods
    ).build_features(step_indices - horizons, series_indices, horizons, exogenous[list(builder.numeric_indices)])
    actual = block.values[step_indices, series_indices]

    # An origin after a long run of missing values has no level. Its row gets a target of 0 and the minimum weight.
    has_no_level = np.isnan(features.level + features.scale)
    features = features._replace(
        level=np.where(has_no_level, actual, features.level),
        scale=np.where(has_no_level, 1, features.scale),
        noise=np.where(has_no_level, 1, features.noise),
    )
    loss_scales = compute_loss_scales(block, effects.seasonal_periods)[series_indices]
    weights = compute_sample_weights(features.scale, np.where(has_no_level, 0, loss_scales))

    exogenous = np.vstack([exogenous, effects.series_codes[series_indices]])
    category_counts = [*(column.category_count for column in columns), int(effects.series_codes.max()) + 1]
    final_forecaster, holdout_forecaster, forecast = fit_direct_forecaster(
        features, exogenous, category_counts, Target(actual, weights=weights), fold_indices
    )
    errors = actual - np.where(block.is_nonnegative[series_indices], forecast.clip(0), forecast)
    final_scale, holdout_scale, z_scores = fit_error_scale_model(
        features, forecast, exogenous, category_counts, errors, fold_indices
    )
    return final_forecaster, holdout_forecaster, final_scale, holdout_scale, np.where(has_no_level, np.nan, z_scores)
