"""The quasi-likelihood regression of a batch of series on their effects, with the level and the seasonality absorbed.

Steps are arranged by day, in arrays of shape (series_count, day_count, steps_per_day). A step that is longer than a day
counts as one. The daily means follow a random walk plus noise, and the deviations from them are a separate noise. A
random walk from hour to hour would instead measure a holiday by the change at midnight, when little happens.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.global_model.block import (
    EPSILON,
    SeasonalPeriods,
    SeriesBlock,
    compute_nanmean,
)
from fuzzytx.forecasting.global_model.effects import level_filter, seasonal_terms
from fuzzytx.forecasting.global_model.effects.design import EffectDesign, Linearization, SeriesEffects

# The ratio before it is estimated. The coefficients are unbiased at any ratio, so it only needs to be moderate.
_INITIAL_SIGNAL_RATIO = 0.01
# Bounds on `poisson_shares`, which grow with the noise of a series: noisy ones are mostly small counts.
_POISSON_SHARE_BOUNDS = (0.02, 4.0)
# The first iteration takes log(y + offset). These bound the offset over the mean, which grows with the noise too.
_LOG_OFFSET_BOUNDS = (0.005, 1.0)
# A residual is winsorized at this many standard deviations, so that a bulk order on a holiday is no effect.
_MAX_STANDARD_RESIDUAL = 4.0
_WINSORIZING_PASS_COUNT = 4
# Bounds the change of a log baseline in one iteration, where the expansion of the logarithm no longer holds.
_MAX_BASELINE_STEP = 1.0
# Bounds the log ratio of a fitted value to the mean of its series, which keeps the working residuals finite.
_MAX_LOG_MEAN = 15.0
# Floor on the relative noise variance, so that a noiseless series has finite precision.
_MIN_NOISE_VARIANCE = 1e-6
# With fewer residual degrees of freedom, the noise is taken to be the whole variance of the series.
_MIN_DEGREES_OF_FREEDOM = 3
# Cap on the autocorrelation within a day, which inflates the variance of those deviations.
_MAX_AUTOCORRELATION = 0.9


class NormalEquations(NamedTuple):
    """The likelihood of each series' coefficients β, as `exp(scoresᵀβ - βᵀ·precisions·β / 2)`.

    Attributes:
        precisions: Shape (series_count, column_count, column_count).
        scores: Shape (series_count, column_count).
        degrees_of_freedom: Those of each series' noise variance.
    """

    precisions: FloatArray
    scores: FloatArray
    degrees_of_freedom: FloatArray


class WhitenedColumns(NamedTuple):
    """The response and the regressors, along the last axis, transformed so that their errors are uncorrelated.

    Attributes:
        innovations: Those of the daily means, shape (series_count, day_count, 1 + column_count).
        nuisance_innovations: Those of the trend and the yearly harmonics.
        projection: The coefficients of `innovations` on `nuisance_innovations`.
        variances: The variance of each series' innovations.
        within_days: The standardized deviations from the daily means, by step; none unless a day has several.
        gram: The cross-products of the result of `to_array`.
        degrees_of_freedom: Those of `variances`.
    """

    innovations: FloatArray
    nuisance_innovations: FloatArray
    projection: FloatArray
    variances: FloatArray
    within_days: FloatArray
    gram: FloatArray
    degrees_of_freedom: FloatArray

    def to_array(self) -> FloatArray:
        """Return the columns with errors of unit variance, shape (series_count, day_count, values of a day, ·)."""
        series_count, day_count, column_count = self.innovations.shape
        between_days = self.innovations - self.nuisance_innovations @ self.projection
        between_days /= np.sqrt(self.variances)[:, None, None]
        within_days = self.within_days.reshape(series_count, day_count, -1, column_count)
        return np.concatenate([between_days[:, :, None], within_days], axis=2)


class BatchRegression:
    """The state of the iteratively reweighted least squares of one batch of series.

    Attributes:
        effects: The current coefficients.
        inputs: The inputs at every step, flat.
        units: The divisor of each series, which makes its values of order 1.
        is_observed: Whether each step has a value that is fitted.
        day_ticks: The index of each day on a time axis that all the series share, shape (series_count, day_count).
        poisson_shares: For each series, c in a variance that is proportional to mean² + c·mean, in `units`.
        signal_ratios: The variance of a step of each series' level, relative to that of its noise.
        baselines: The linear predictor without the effects.
        linearization: The effects at the current coefficients.
    """

    def __init__(
        self, block: SeriesBlock, design: EffectDesign, seasonal_periods: SeasonalPeriods, effects: SeriesEffects
    ) -> None:
        self._design = design
        self.effects = effects
        step_count, series_count = block.values.shape
        self._cycle_length = seasonal_terms.select_cycle_length(seasonal_periods, step_count)
        step_indices, self.day_ticks = seasonal_terms.arrange_by_day(block, seasonal_periods)
        is_in_block = (step_indices >= 0) & (step_indices < step_count)
        step_indices = step_indices.clip(0, step_count - 1)
        series_indices = np.broadcast_to(np.arange(series_count)[:, None, None], step_indices.shape)
        self.inputs = design.gather_inputs(block, step_indices.ravel(), series_indices.ravel())
        self.linearization = design.linearize(self.inputs, self.effects)

        self.units = np.nan_to_num(compute_nanmean(np.abs(block.values)))
        self._is_logarithmic = block.is_nonnegative[:, None, None]
        values = block.values / (self.units + EPSILON)
        lag = min(self._cycle_length, step_count - 1) or 1
        # The mean absolute difference of two normal values is 2σ/√π.
        noise = np.nan_to_num(compute_nanmean(np.abs(values[lag:] - values[:-lag])))[:, None, None]
        relative_variances = np.pi / 4 * np.square(noise)
        # Within a day, steps are weighted by their volume, so that an effect is that on the daily total.
        min_poisson_share = 1 if step_indices.shape[2] > 1 else _POISSON_SHARE_BOUNDS[0]
        self.poisson_shares = (2 * relative_variances).clip(min_poisson_share, _POISSON_SHARE_BOUNDS[1])

        values = np.where(is_in_block, values[step_indices, series_indices], np.nan)
        self.is_observed = ~np.isnan(values)
        self._values = np.nan_to_num(values)
        phase_means = seasonal_terms.compute_phase_means(
            np.abs(self._values), 1.0 * self.is_observed, self._cycle_length
        )
        # A phase that is always zero, such as a closed weekday, has no logarithm and says nothing of any effect.
        self.is_observed &= phase_means > 0
        day_counts = self.is_observed.any(axis=2).sum(axis=1)
        self._nuisance_regressors = seasonal_terms.build_nuisance_regressors(
            self.day_ticks, day_counts, seasonal_periods
        )
        self.signal_ratios = np.full(series_count, _INITIAL_SIGNAL_RATIO)
        self.baselines: FloatArray | None = None
        self._weights = self._compute_weights(phase_means)
        offset_values = np.abs(self._values) + relative_variances.clip(*_LOG_OFFSET_BOUNDS)
        self._response = np.where(self._is_logarithmic, np.log(offset_values), self._values)

    def _compute_weights(self, means: FloatArray) -> FloatArray:
        """Return the precision of the working response at each step."""
        return np.where(self._is_logarithmic, means / (means + self.poisson_shares), 1) * self.is_observed

    def update(self, coefficients: FloatArray) -> None:
        """Move to `coefficients`, shape (column_count, series_count), and expand the likelihood there."""
        previous_effects = self.linearization.total_effects.reshape(self._values.shape)
        self.effects = dataclasses.replace(self.effects, coefficients=coefficients)
        self.linearization = self._design.linearize(self.inputs, self.effects, self.linearization)
        effects = self.linearization.total_effects.reshape(self._values.shape)
        baselines = self._fit_baselines(self._response + previous_effects - effects)
        if self.baselines is None:
            # The mean of logarithms is not the logarithm of the mean.
            fitted = _compute_means(baselines + effects, self._is_logarithmic)
            fitted_sums = (fitted * self.is_observed).sum(axis=(1, 2), keepdims=True)
            sums = self._values.sum(axis=(1, 2), keepdims=True)
            baselines += np.log(np.where(self._is_logarithmic & (sums > 0), sums / (fitted_sums + EPSILON), 1))
        else:
            max_steps = np.where(self._is_logarithmic, _MAX_BASELINE_STEP, np.inf)
            baselines = baselines.clip(self.baselines - max_steps, self.baselines + max_steps)
        self.baselines = baselines

        means = _compute_means(baselines + effects, self._is_logarithmic)
        self._weights = self._compute_weights(np.abs(means))
        residuals = (self._values - means) / np.where(self._is_logarithmic, means, 1) * self.is_observed
        self._response = baselines + self._winsorize(residuals, effects)

    def _winsorize(self, residuals: FloatArray, effects: FloatArray) -> FloatArray:
        """Clip the extreme `residuals`. No value between the fitted one and that without `effects` is extreme."""
        counts = self.is_observed.sum(axis=(1, 2), keepdims=True).clip(1)
        # The residual of a value that shows no effect.
        null_residuals = np.where(self._is_logarithmic, np.expm1(-effects.clip(-_MAX_LOG_MEAN, 0)), -effects)
        clipped = residuals
        for _ in range(_WINSORIZING_PASS_COUNT):
            variances = (self._weights * np.square(clipped)).sum(axis=(1, 2), keepdims=True) / counts
            limits = _MAX_STANDARD_RESIDUAL * np.sqrt((variances + _MIN_NOISE_VARIANCE) / (self._weights + 1e-30))
            clipped = residuals.clip(-limits, limits)
        # A relative residual is at least -1, which a closure needs, so it has no floor.
        floors = np.where(self._is_logarithmic, -np.inf, np.minimum(null_residuals, 0) - limits)
        return np.asarray(residuals.clip(floors, np.maximum(null_residuals, 0) + limits))

    @property
    def day_weights(self) -> FloatArray:
        """The precision of each daily mean, shape (series_count, day_count)."""
        return np.asarray(self._weights.mean(axis=2))

    def _compute_daily_means(self, columns: FloatArray) -> FloatArray:
        """Return the weighted mean of each of `columns` over each day."""
        steps_per_day = columns.shape[2]
        if steps_per_day == 1:
            return columns[:, :, 0]
        return np.asarray(np.vecmat(self._weights, columns) / (steps_per_day * self.day_weights + EPSILON)[..., None])

    def _build_nuisance_columns(self) -> FloatArray:
        """Return the trend and the yearly harmonics of each day, without their phase means."""
        nuisance = self._nuisance_regressors.copy()
        seasonal_terms.remove_phase_means(
            nuisance, self.day_weights, max(1, self._cycle_length // self._weights.shape[2])
        )
        return nuisance

    def _filter_columns(self, daily_columns: FloatArray) -> FloatArray:
        """Return the innovations of `daily_columns` at the current weights and signal ratios."""
        return level_filter.compute_innovations(daily_columns, self.day_weights, self.signal_ratios)[0]

    def _fit_baselines(self, response: FloatArray) -> FloatArray:
        """Return the sum of the seasonality, the trend and the smoothed level of `response`."""
        phase_means = seasonal_terms.compute_phase_means(response, self._weights, self._cycle_length)
        daily_means = self._compute_daily_means((response - phase_means)[..., None])
        nuisance = self._build_nuisance_columns()
        innovations = self._filter_columns(np.concatenate([daily_means, nuisance], axis=2))
        trend = np.matvec(
            nuisance, level_filter.solve_least_squares(level_filter.compute_gram(innovations)).coefficients
        )
        levels = level_filter.smooth_levels(daily_means[..., 0] - trend, self.day_weights, self.signal_ratios)
        return np.asarray(phase_means + (trend + levels)[..., None])

    def _build_columns(self) -> FloatArray:
        """Return the response and the Jacobian at each step along the last axis, without their phase means."""
        columns = np.zeros((self._response.size, 1 + self._design.column_count))
        columns[:, 0] = self._response.ravel()
        self.linearization.add_jacobian(columns[:, 1:])
        columns = columns.reshape(*self._response.shape, -1)
        seasonal_terms.remove_phase_means(columns, self._weights, self._cycle_length)
        return columns

    def compute_daily_scores(self) -> FloatArray:
        """Return each day's mean residual over its variance, which is the day's part of an effect's score."""
        assert self.baselines is not None
        weights = self.day_weights
        residuals = self._compute_daily_means((self._response - self.baselines)[..., None])[..., 0]
        variances = np.vecdot(weights, np.square(residuals)) / (weights > 0).sum(axis=1).clip(1)
        return np.asarray(weights * residuals / (variances[:, None] + _MIN_NOISE_VARIANCE))

    def count_daily_phases(self) -> FloatArray:
        """Return the number of phase means that were removed from the daily means of each series."""
        day_cycle_length = max(1, self._cycle_length // self._weights.shape[2])
        phase_weights = seasonal_terms.split_into_cycles(self.day_weights, day_cycle_length).sum(axis=1)
        return np.asarray((phase_weights > 0).sum(axis=1), float)

    def build_daily_columns(self) -> FloatArray:
        """Return the daily response, followed by all the regressors."""
        return np.concatenate(
            [self._compute_daily_means(self._build_columns()), self._build_nuisance_columns()], axis=2
        )

    def estimate_signal_ratios(self) -> None:
        """Estimate `signal_ratios` with the current effects as one regressor, which is quicker than a column each."""
        columns = np.stack([self._response, self.linearization.total_effects.reshape(self._response.shape)], axis=3)
        seasonal_terms.remove_phase_means(columns, self._weights, self._cycle_length)
        columns = np.concatenate([self._compute_daily_means(columns), self._build_nuisance_columns()], axis=2)
        self.signal_ratios = level_filter.select_signal_ratios(columns, self.day_weights, self.count_daily_phases())

    def whiten_columns(self) -> WhitenedColumns:
        """Return the response and the Jacobian with uncorrelated errors."""
        columns = self._build_columns()
        daily_means = self._compute_daily_means(columns)
        innovations = self._filter_columns(daily_means)
        nuisance = self._filter_columns(self._build_nuisance_columns())
        nuisance_inverse = level_filter.invert_gram(level_filter.compute_gram(nuisance))
        cross_products = nuisance.mT @ innovations
        projection = nuisance_inverse @ cross_products
        gram = level_filter.compute_gram(innovations) - cross_products.mT @ projection
        day_counts = (self.day_weights > 0).sum(axis=1)
        free_counts = day_counts - self.count_daily_phases() - level_filter.compute_ranks(nuisance_inverse)
        variances, degrees_of_freedom = _estimate_noise_variances(gram, free_counts)
        within_days = self._whiten_within_days(columns, daily_means, day_counts)
        gram = gram / variances[:, None, None] + level_filter.compute_gram(within_days)
        return WhitenedColumns(innovations, nuisance, projection, variances, within_days, gram, degrees_of_freedom)

    def _whiten_within_days(self, columns: FloatArray, daily_means: FloatArray, day_counts: IntArray) -> FloatArray:
        """Return the standardized deviations of `columns`, which are overwritten, from their daily means."""
        if columns.shape[2] == 1:
            return columns[:, :0, 0]
        columns -= daily_means[:, :, None]
        columns *= np.sqrt(self._weights)[..., None]
        deviations = columns.reshape(len(columns), -1, columns.shape[3])
        free_counts = self.is_observed.sum(axis=(1, 2)) - day_counts - self._cycle_length
        variances, _ = _estimate_noise_variances(level_filter.compute_gram(deviations), free_counts)
        response = deviations[..., 0]
        autocorrelations = np.vecdot(response[:, 1:], response[:, :-1]) / (np.vecdot(response, response) + EPSILON)
        autocorrelations = autocorrelations.clip(0, _MAX_AUTOCORRELATION)
        deviations /= np.sqrt(variances * (1 + autocorrelations) / (1 - autocorrelations))[:, None, None]
        return deviations

    def build_normal_equations(self) -> NormalEquations:
        """Return the quadratic expansion of the likelihood at the current coefficients."""
        whitened = self.whiten_columns()
        precisions = whitened.gram[:, 1:, 1:]
        scores = whitened.gram[:, 1:, 0] + np.matvec(precisions, self.effects.coefficients.T)
        return NormalEquations(precisions, scores, whitened.degrees_of_freedom)

    def predict_rows(
        self, rows: IntArray | slice, linearization: Linearization, steps: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the fitted values at `rows` under their effects in `linearization`, in the units of each series.

        Returns:
            Those values, and their linear extrapolation to the coefficients plus `steps`.
        """
        assert self.baselines is not None
        series_indices = self.inputs.series_indices[rows]
        predictor = self.baselines.ravel()[rows] + linearization.total_effects
        is_logarithmic = self._is_logarithmic.ravel()[series_indices]
        means = _compute_means(predictor, is_logarithmic)
        changes = linearization.multiply_jacobian(steps, series_indices) * np.where(is_logarithmic, means, 1)
        units = self.units[series_indices]
        return means * units, (means + changes) * units


def _compute_means(predictor: FloatArray, is_logarithmic: BoolArray) -> FloatArray:
    """Return the fitted values of a linear predictor."""
    return np.where(is_logarithmic, np.exp(predictor.clip(-_MAX_LOG_MEAN, _MAX_LOG_MEAN)), predictor)


def _estimate_noise_variances(gram: FloatArray, free_counts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the residual variance of column 0 on the others, and its degrees of freedom, from `free_counts` values."""
    fit = level_filter.solve_least_squares(gram)
    degrees_of_freedom = free_counts - fit.ranks
    variances = np.where(
        degrees_of_freedom >= _MIN_DEGREES_OF_FREEDOM,
        fit.residual_sums / degrees_of_freedom.clip(1),
        np.where(free_counts >= _MIN_DEGREES_OF_FREEDOM, gram[:, 0, 0] / free_counts.clip(1), np.inf),
    )
    return variances + _MIN_NOISE_VARIANCE, degrees_of_freedom.clip(0)
