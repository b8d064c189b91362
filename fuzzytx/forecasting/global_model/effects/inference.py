"""Confidence intervals for effects that are averaged over the series of a panel.

Series share their dates, and with them the weather and the news, so a hundred series are not a hundred independent
observations of one holiday. Two things allow for that. The level of every series is taken to be at least as variable as
that of their mean. And the variance of an estimate is at least that of its placebos, which are the same weighted sum of
the residuals of all the series, shifted in time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from fuzzytx.core import parallel
from fuzzytx.core.arrays import FloatArray
from fuzzytx.forecasting.global_model.block import EPSILON
from fuzzytx.forecasting.global_model.effects import level_filter, pooling
from fuzzytx.forecasting.global_model.effects.design import SeriesEffects
from fuzzytx.forecasting.global_model.effects.fit import PanelRegression
from fuzzytx.forecasting.global_model.effects.ratio_estimate import RatioEstimate
from fuzzytx.forecasting.global_model.effects.regression import WhitenedColumns

# An effect is stated as a ratio if the baselines add up to this fraction of their magnitudes, so they are positive.
_MIN_POSITIVE_BASELINE_FRACTION = 0.9
# An effect is not identified if the flat prior, and not the data, accounts for this share of its variance.
_MAX_PRIOR_VARIANCE_SHARE = 0.25


class Contrast(NamedTuple):
    """A change of one input, and the steps that it applies to.

    Attributes:
        directions: The change of the regressors in each series, shape (column_count, series_count).
        baseline_sums: The sum of each series' fitted values without the change, over those steps.
        step_counts: The number of those steps in each series.
        fraction: The part of a step that the change covers.
    """

    directions: FloatArray
    baseline_sums: FloatArray
    step_counts: FloatArray
    fraction: float = 1.0


class EffectEstimate(NamedTuple):
    """The effect of a `Contrast`, summed over the series. Every field is NaN if the data do not identify it.

    Attributes:
        changes: The relative change, and the bounds of its 95% interval; NaN unless the baseline is positive.
        differences: The mean change per step and series, and the bounds of its 95% interval.
        p_value: Of the hypothesis that there is no effect.
    """

    changes: tuple[float, float, float]
    differences: tuple[float, float, float]
    p_value: float


class EffectInference:
    """The fitted regression of a panel, expanded once more without shrinking its main effects.

    Attributes:
        regression: The regression, at the shrunk coefficients. Those are stable where a count is often zero.
        effects: Those coefficients, and the state of each series.
        steps: The unshrunk coefficients less the shrunk ones, shape (column_count, series_count).
        fitted_values: For each batch, the fitted value of each step at the unshrunk coefficients, flat.
    """

    def __init__(self, regression: PanelRegression, effects: SeriesEffects) -> None:
        self.regression = regression
        self.effects = effects
        regression.update(effects.coefficients)
        _select_common_signal_ratios(regression)
        equations = regression.build_normal_equations()
        self._degrees_of_freedom = equations.degrees_of_freedom
        self._likelihood = pooling.PooledLikelihood.from_equations(
            equations, pooling.estimate_between_variances(equations)
        )
        design = regression.design
        prior_precisions = self._likelihood.select_prior_precisions(design.shrinkage_groups, design.is_modifier)
        means, self._mean_covariance = self._likelihood.estimate_means(prior_precisions)
        self._is_flat = ~design.is_modifier
        self.steps = self._likelihood.compute_series_coefficients(means) - regression.coefficients
        self.fitted_values = [
            batch.predict_rows(slice(None), batch.linearization, self.steps[:, series])[1]
            for batch, series in zip(regression.batches, regression.series_slices, strict=True)
        ]

    def estimate_effects(self, contrasts: Sequence[Contrast]) -> list[EffectEstimate]:
        """Return the effect of each of `contrasts`."""
        coefficients = self.regression.coefficients
        additive_scales = self.regression.additive_scales
        is_multiplicative = additive_scales == 0
        # The following arrays have shape (contrast_count, series_count).
        directions = np.array([contrast.directions for contrast in contrasts])
        baseline_sums = np.array([contrast.baseline_sums for contrast in contrasts])
        step_counts = np.array([contrast.step_counts for contrast in contrasts])
        predictors = (directions * coefficients).sum(axis=1)
        ratios = np.exp(predictors * is_multiplicative)
        slopes = np.where(is_multiplicative, baseline_sums * ratios, step_counts * additive_scales)
        current_sums = np.where(is_multiplicative, slopes - baseline_sums, slopes * predictors).sum(axis=1)
        gradients = directions * slopes[:, None]
        effect_sums = current_sums + (gradients * self.steps).sum(axis=(1, 2))
        standard_errors = self._compute_standard_errors(gradients.transpose(2, 1, 0))
        return [
            self._build_estimate(contrast, *sums)
            for contrast, *sums in zip(contrasts, effect_sums, current_sums, standard_errors, strict=True)
        ]

    def _compute_standard_errors(self, gradients: FloatArray) -> FloatArray:
        """Return the standard error of each sum Σ gradientᵀ·β, given shape (series_count, column_count, sum_count)."""
        likelihood = self._likelihood
        own_weights = likelihood.covariances @ gradients
        mean_gradients = (likelihood.mean_loadings.mT @ gradients).sum(axis=0)
        mean_weights = self._mean_covariance @ mean_gradients
        variances = (gradients * own_weights).sum(axis=(0, 1)) + (mean_gradients * mean_weights).sum(axis=0)
        prior_variances = pooling.FLAT_PRECISION * np.square(mean_weights[self._is_flat]).sum(axis=0)

        # The error of each sum is the product of these weights and the errors of the scores.
        score_weights = own_weights + likelihood.mean_loadings @ mean_weights
        batch_sums = parallel.map_in_threads(
            lambda pair: _sum_influences(pair[0].whiten_columns(), score_weights[pair[1]], self.steps[:, pair[1]]),
            zip(self.regression.batches, self.regression.series_slices, strict=True),
        )
        day_count = max(len(sums.placebos) for sums in batch_sums)
        placebos = sum(np.pad(sums.placebos, [(0, day_count - len(sums.placebos)), (0, 0)]) for sums in batch_sums)
        robust_variances = np.maximum(
            np.square(placebos).mean(axis=0), sum(sums.sandwich_variances for sums in batch_sums)
        )
        excess_variances = (robust_variances - sum(sums.model_variances for sums in batch_sums)).clip(0)
        is_identified = prior_variances < _MAX_PRIOR_VARIANCE_SHARE * variances
        return np.sqrt(np.where(is_identified, variances + excess_variances, np.nan))

    def _build_estimate(
        self, contrast: Contrast, effect_sum: float, current_sum: float, standard_error: float
    ) -> EffectEstimate:
        """Return the interval of `effect_sum`, which was linearized at `current_sum`."""
        degrees_of_freedom = max(1.0, float(self._degrees_of_freedom[contrast.step_counts > 0].max(initial=0)))
        critical_value = float(stdtrit(degrees_of_freedom, 0.975))
        baseline_sum = float(contrast.baseline_sums.sum())
        if self.regression.additive_scales.any():
            t_statistic = effect_sum / standard_error
            sums = effect_sum + critical_value * standard_error * np.array([0, -1, 1])
        else:
            poisson_shares = np.concatenate([batch.poisson_shares.ravel() for batch in self.regression.batches])
            ratio = RatioEstimate(
                value=max(0.0, 1 + effect_sum / baseline_sum),
                linearized_value=1 + current_sum / baseline_sum,
                standard_error=standard_error / baseline_sum,
                poisson_share=float(np.average(poisson_shares, weights=contrast.baseline_sums)),
            )
            t_statistic = ratio.compute_t_statistic()
            sums = baseline_sum * (np.array([ratio.value, *ratio.compute_bounds(critical_value)]) - 1)
        if not np.isfinite(sums).all():
            return EffectEstimate((np.nan,) * 3, (np.nan,) * 3, np.nan)
        sums *= contrast.fraction
        is_positive = baseline_sum > _MIN_POSITIVE_BASELINE_FRACTION * np.abs(contrast.baseline_sums).sum()
        return EffectEstimate(
            changes=tuple(sums / (baseline_sum if is_positive else np.nan)),
            differences=tuple(sums / contrast.step_counts.sum()),
            p_value=float(2 * stdtr(degrees_of_freedom, -abs(t_statistic))),
        )


class _InfluenceSums(NamedTuple):
    """One batch's part of three variances of each estimate, which is the last axis.

    Attributes:
        model_variances: If the whitened errors are independent and of unit variance.
        sandwich_variances: If each has the variance of its residual.
        placebos: The error of the estimate if the residuals are shifted by each number of days.
    """

    model_variances: FloatArray
    sandwich_variances: FloatArray
    placebos: FloatArray


def _sum_influences(whitened: WhitenedColumns, score_weights: FloatArray, steps: FloatArray) -> _InfluenceSums:
    """Return the variances of the estimates with `score_weights`, from the residuals after the coefficient `steps`."""
    columns = whitened.to_array()
    residuals = columns[..., :1] - columns[..., 1:] @ steps.T[:, None, :, None]
    influences = columns[..., 1:] @ score_weights[:, None]
    spectra = (np.fft.rfft(influences, axis=1).conj() * np.fft.rfft(residuals, axis=1)).sum(axis=(0, 2))
    return _InfluenceSums(
        model_variances=np.square(influences).sum(axis=(0, 1, 2)),
        sandwich_variances=np.square(influences * residuals).sum(axis=(0, 1, 2)),
        placebos=np.fft.irfft(spectra, columns.shape[1], axis=0),
    )


def _select_common_signal_ratios(regression: PanelRegression) -> None:
    """Estimate the signal ratio of each series, and raise it to that of their mean, in which a shared drift shows."""
    batches = regression.batches
    first_tick = min(int(batch.day_ticks.min()) for batch in batches)
    tick_count = max(int(batch.day_ticks.max()) for batch in batches) - first_tick + 1
    weight_sums = np.zeros(tick_count)
    column_sums = None
    phase_count = 0.0
    for batch in batches:
        daily_columns = batch.build_daily_columns()
        phase_counts = batch.count_daily_phases()
        batch.signal_ratios = level_filter.select_signal_ratios(daily_columns, batch.day_weights, phase_counts)
        if column_sums is None:
            column_sums = np.zeros((tick_count, daily_columns.shape[2]))
        phase_count = max(phase_count, float(phase_counts.max()))
        for ticks, columns, weights in zip(batch.day_ticks - first_tick, daily_columns, batch.day_weights, strict=True):
            days = slice(ticks[0], ticks[-1] + 1)
            column_sums[days] += columns * weights[:, None]
            weight_sums[days] += weights
    if regression.series_slices[-1].stop == 1 or column_sums is None or not weight_sums.any():
        return
    mean_columns = column_sums / (weight_sums[:, None] + EPSILON)
    mean_weights = weight_sums / weight_sums.max()
    common_ratio = level_filter.select_signal_ratios(mean_columns[None], mean_weights[None], np.array([phase_count]))
    for batch in batches:
        batch.signal_ratios = np.maximum(batch.signal_ratios, common_ratio)
