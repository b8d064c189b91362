"""The additive effects of calendar features and covariates, boosted across all the series.

The target is the deviation of a value from the baseline of its series, divided by the effect scale. The local
forecaster is then fitted to the series minus the effects, and the future effects are added to its forecast.

The features are the exogenous columns, the deviation of each numeric covariate from its moving average, the seasonal
profile and the series code.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.data.target import Target
from fuzzytx.forecasting.global_model.baseline import SeasonalBaseline, compute_phase_factors
from fuzzytx.forecasting.global_model.block import (
    MovingAverages,
    SeasonalPeriods,
    SeriesBlock,
    compute_nanmean,
    repeat_profile,
)
from fuzzytx.forecasting.global_model.constants import SETTINGS
from fuzzytx.forecasting.global_model.training import (
    TimeFoldModels,
    TimeSplit,
    compute_loss_scales,
    compute_sample_weights,
    fit_on_time_folds,
    sample_recent_values,
)
from fuzzytx.timeseries.covariates import ExogenousColumn


@dataclass(frozen=True, eq=False)
class SeriesScaling:
    """The state at the end of each series that converts between its units and those of the effect model.

    Attributes:
        effect_scale: The multiplier of a predicted effect at each phase, shape (cycle_length, series_count).
        seasonal_profile: The profile of the baseline, of the same shape.
        covariate_scales: The divisor of each numeric covariate, which lets series of different magnitudes share its
            effect; shape (numeric_count, series_count).
        recent_covariate_means: The last moving average of each scaled covariate, of the same shape.
    """

    effect_scale: FloatArray
    seasonal_profile: FloatArray
    covariate_scales: FloatArray
    recent_covariate_means: FloatArray


class EffectFeatureBuilder:
    """Builds the features of the effect model for the history of a block.

    Attributes:
        block: The series, without their multiplicative effects.
        numeric_indices: The indices of the numeric covariates among the exogenous columns.
        baseline: The baseline of `block`.
        scaled_covariates: Each numeric covariate in the shape of the block; divided by its mean in each series if its
            entry of `is_relative` is True.
        effect_scale: The multiplier of a predicted effect at each value.
        scaling: The state that is needed to predict future effects.
    """

    def __init__(
        self,
        block: SeriesBlock,
        numeric_indices: Sequence[int],
        seasonal_periods: SeasonalPeriods,
        is_relative: Sequence[bool],
    ) -> None:
        self.block = block
        self.numeric_indices = numeric_indices
        self.baseline = SeasonalBaseline.from_values(block.values, block.is_nonnegative, seasonal_periods)

        shape = (len(numeric_indices), block.values.shape[1])
        covariates = [block.get_exogenous_column(index) for index in numeric_indices]
        means = np.nan_to_num([compute_nanmean(covariate) for covariate in covariates]).reshape(shape)
        covariate_scales = np.where(np.reshape(is_relative, (-1, 1)).astype(bool) & (means > 0), means, 1)
        self.scaled_covariates = [
            covariate / scale for covariate, scale in zip(covariates, covariate_scales, strict=True)
        ]
        self._covariate_means = [
            MovingAverages(covariate).compute_centered(seasonal_periods.baseline_window)
            for covariate in self.scaled_covariates
        ]

        phase_factors = compute_phase_factors(self.baseline.profile, block.is_nonnegative)
        self.effect_scale = self.baseline.scale * repeat_profile(phase_factors, len(block.values))
        self.scaling = SeriesScaling(
            effect_scale=self.baseline.scale[-1] * phase_factors,
            seasonal_profile=self.baseline.profile,
            covariate_scales=covariate_scales,
            recent_covariate_means=np.nan_to_num([mean[-1] for mean in self._covariate_means]).reshape(shape),
        )

    def gather_scaled_exogenous(self, step_indices: IntArray, series_indices: IntArray) -> Array:
        """Return the exogenous columns at each (step, series) pair, as `scale_covariates` returns them."""
        exogenous_values = self.block.gather_exogenous_values(step_indices, series_indices)
        return scale_covariates(exogenous_values, self.numeric_indices, self.scaling, series_indices)

    def build_features(self, step_indices: IntArray, series_indices: IntArray, series_codes: IntArray) -> Array:
        """Return the features of each (step, series) pair. `series_codes` has one entry per series of the block."""
        phases = (step_indices - len(self.block.values)) % len(self.baseline.profile)
        return _stack_features(
            self.gather_scaled_exogenous(step_indices, series_indices),
            self.numeric_indices,
            [mean[step_indices, series_indices] for mean in self._covariate_means],
            self.baseline.profile[phases, series_indices],
            series_codes[series_indices],
        )

    def predict_effects(self, model: BoostedModel, series_codes: IntArray, mask: BoolArray | None = None) -> FloatArray:
        """Return the effect where `mask` is True (by default, at each observed value), and 0 elsewhere."""
        step_indices, series_indices = np.nonzero(~np.isnan(self.block.values) if mask is None else mask)
        effects = np.zeros(self.block.values.shape)
        if len(model.terms):
            features = self.build_features(step_indices, series_indices, series_codes)
            effects[step_indices, series_indices] = model.compute_score_float32(features)
        return np.asarray(effects * self.effect_scale)


def scale_covariates(
    exogenous_values: Array, numeric_indices: Sequence[int], scaling: SeriesScaling, series_indices: IntArray
) -> Array:
    """Return `exogenous_values` as float32, with each numeric covariate divided by the scale of its row's series.

    The shape is (column_count, row_count), and `series_indices` has one entry per row.
    """
    scaled = exogenous_values.astype(np.float32)
    numeric = list(numeric_indices)
    scaled[numeric] = exogenous_values[numeric] / scaling.covariate_scales[:, series_indices]
    return scaled


def _stack_features(
    scaled_exogenous: Array,
    numeric_indices: Sequence[int],
    covariate_means: Sequence[Array],
    profile: FloatArray,
    series_codes: IntArray,
) -> Array:
    """Return the feature matrix of the effect model, shape (feature_count, row_count)."""
    deviations = [scaled_exogenous[index] - mean for index, mean in zip(numeric_indices, covariate_means, strict=True)]
    return np.vstack([scaled_exogenous, *deviations, profile, series_codes], dtype=np.float32)


def predict_future_effects(
    model: BoostedModel,
    scaled_exogenous: Array,
    numeric_indices: Sequence[int],
    scaling: SeriesScaling,
    *,
    series_indices: IntArray,
    steps: IntArray,
    series_codes: IntArray,
) -> FloatArray:
    """Return the effect of each future row of `scaled_exogenous`, in the units of its series.

    `series_indices`, the horizons `steps` and `series_codes` have one entry per row.
    """
    if not len(model.terms):
        return np.zeros(len(series_indices))
    phases = (steps - 1) % len(scaling.seasonal_profile)
    features = _stack_features(
        scaled_exogenous,
        numeric_indices,
        list(scaling.recent_covariate_means[:, series_indices]),
        scaling.seasonal_profile[phases, series_indices],
        series_codes,
    )
    return np.asarray(model.compute_score_float32(features) * scaling.effect_scale[phases, series_indices])


def fit_effect_model(
    builder: EffectFeatureBuilder,
    columns: Sequence[ExogenousColumn],
    series_codes: IntArray,
    split: TimeSplit,
    seasonal_periods: SeasonalPeriods,
) -> TimeFoldModels:
    """Boost the effect model on at most `SETTINGS.effect_row_count` values of `builder.block`."""
    block = builder.block
    observed_mask = ~np.isnan(block.values)
    if observed_mask.sum() > SETTINGS.effect_row_count:
        rng = np.random.default_rng(0)
        step_indices, series_indices = sample_recent_values(observed_mask, SETTINGS.effect_row_count, rng)
    else:
        step_indices, series_indices = np.nonzero(observed_mask)
    target_scale = builder.effect_scale[step_indices, series_indices]
    y = (block.values - builder.baseline.compute_expected_values())[step_indices, series_indices] / target_scale
    weights = compute_sample_weights(target_scale, compute_loss_scales(block, seasonal_periods)[series_indices])
    category_counts = [
        *(column.category_count for column in columns),
        *[0] * len(builder.numeric_indices),  # covariate deviations
        0,  # seasonal profile
        int(series_codes.max()) + 1,
    ]
    return fit_on_time_folds(
        builder.build_features(step_indices, series_indices, series_codes),
        category_counts,
        Target(y, weights=weights),
        split.assign_folds(block.ticks[step_indices, series_indices]),
        BoosterConfig(round_budget=SETTINGS.max_effect_rounds),
    )
