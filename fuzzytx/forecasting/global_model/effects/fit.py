"""Fits the effect regression by Gauss-Newton iteration, pooled across the series or under a given prior."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import FloatArray
from fuzzytx.forecasting.global_model.block import EPSILON, SeasonalPeriods, SeriesBlock
from fuzzytx.forecasting.global_model.effects import pooling
from fuzzytx.forecasting.global_model.effects.design import EffectDesign, SeriesEffects
from fuzzytx.forecasting.global_model.effects.pooling import PooledLikelihood
from fuzzytx.forecasting.global_model.effects.regression import BatchRegression, NormalEquations

# The first iteration is a regression on logarithms. The second removes its bias, and the third that of shrinking.
_MIN_ITERATION_COUNT = 3
# More are needed only where an outlier has put the first estimate far off.
_MAX_ITERATION_COUNT = 7
# The iteration has converged when no coefficient's mean step over the series is above this many standard errors.
_MAX_FINAL_STEP = 2.0
# The size of one batch's Jacobian. Larger batches have less overhead, and leave the CPU cache.
_MAX_BATCH_ENTRIES = 1_000_000
# Bounds the change of a log ratio in one iteration, where the expansion of the logarithm no longer holds.
_MAX_STEP = 2.0
# Below this log ratio, shrinkage has no part in a step, and the first iteration's estimate is least reliable.
_DEEP_LOG_RATIO = -1.0
# One step divides a ratio by at most 20.
_MIN_RELATIVE_STEP = -0.95
# An event with a larger variance is confounded with the season, which already forecasts it.
_MAX_EVENT_VARIANCE = 0.25
# The level at the origin rests on about this many steps, so their regressors are the ones that it is confounded with.
_RECENT_STEP_COUNT = 7


@dataclass(frozen=True, eq=False)
class EffectPrior:
    """What the series of a panel share: the terms, and the distribution of each coefficient.

    Attributes:
        design: The terms.
        means: The mean of each coefficient, shrunk toward zero by its significance.
        mean_variances: The posterior variance of each mean given the others, since collinear errors cancel in a sum.
        between_variances: The variance of each coefficient between the series.
    """

    design: EffectDesign
    means: FloatArray
    mean_variances: FloatArray
    between_variances: FloatArray


class _Estimates(NamedTuple):
    """The result of the iteration.

    Attributes:
        prior: The given or the estimated prior.
        coefficients: Shape (column_count, series_count).
        variances: Their posterior variances, of the same shape.
        parameter_count: See `EffectRegressionResult`.
    """

    prior: EffectPrior
    coefficients: FloatArray
    variances: FloatArray
    parameter_count: float


class PanelRegression:
    """The regressions of all the series of a block, in batches.

    Attributes:
        design: The terms.
        series_slices: The series of each batch.
        batches: The state of each batch.
    """

    def __init__(
        self, block: SeriesBlock, design: EffectDesign, seasonal_periods: SeasonalPeriods, effects: SeriesEffects
    ) -> None:
        self.design = design
        step_count, series_count = block.values.shape
        batch_size = max(1, _MAX_BATCH_ENTRIES // (step_count * (1 + design.column_count)))
        self.series_slices = parallel.split_into_slices(series_count, batch_size)
        self.batches = parallel.map_in_threads(
            lambda series: BatchRegression(
                block.select_series(series), design, seasonal_periods, effects.select_series(series)
            ),
            self.series_slices,
        )

    @property
    def coefficients(self) -> FloatArray:
        """The current coefficients, shape (column_count, series_count)."""
        return np.hstack([batch.effects.coefficients for batch in self.batches])

    @property
    def additive_scales(self) -> FloatArray:
        """The unit of the effects on each signed series; 0 for a series whose effects are logarithms of ratios."""
        return np.concatenate([batch.effects.additive_scales for batch in self.batches])

    def build_normal_equations(self) -> NormalEquations:
        """Return the quadratic expansion of the likelihood of every series at the current coefficients."""
        parts = parallel.map_in_threads(BatchRegression.build_normal_equations, self.batches)
        return NormalEquations._make(map(np.concatenate, zip(*parts, strict=True)))

    def update(self, coefficients: FloatArray) -> None:
        """Move every batch to `coefficients`."""
        parallel.map_in_threads(
            lambda pair: pair[0].update(coefficients[:, pair[1]]), zip(self.batches, self.series_slices, strict=True)
        )

    def estimate_design_effect(self) -> float:
        """Return the factor by which the noise that series share on a date inflates the variance of a pooled mean."""
        ticks = np.concatenate([batch.day_ticks.ravel() for batch in self.batches])
        scores = np.concatenate([batch.compute_daily_scores().ravel() for batch in self.batches])
        daily_sums = np.bincount(ticks - ticks.min(), scores)
        return max(1.0, float(np.square(daily_sums).sum() / (np.square(scores).sum() + EPSILON)))

    def fit(self, prior: EffectPrior | None = None) -> _Estimates:
        """Iterate under `prior`, or estimate it too if it is None.

        The batches are left at the coefficients of the iteration before.
        """
        coefficients = self.coefficients
        for iteration in range(_MAX_ITERATION_COUNT):
            if iteration:
                self.update(coefficients)
            if iteration == 1:
                parallel.map_in_threads(BatchRegression.estimate_signal_ratios, self.batches)
            equations = self.build_normal_equations()
            if prior is None:
                current_prior, likelihood = _estimate_prior(self.design, equations, is_first_iteration=not iteration)
            else:
                current_prior = prior
                likelihood = PooledLikelihood.from_equations(equations, prior.between_variances)
            estimates = likelihood.compute_series_coefficients(current_prior.means)
            previous_coefficients = coefficients
            coefficients = self._limit_step(coefficients, estimates) if iteration else estimates
            if self.design.events is not None:
                overlap_shares = coefficients[self.design.events.overlap_column]
                overlap_shares.clip(-1, 1, out=overlap_shares)
            squared_steps = np.square(coefficients - previous_coefficients).T * np.linalg.diagonal(equations.precisions)
            if iteration + 1 >= _MIN_ITERATION_COUNT and (squared_steps.mean(axis=0) < _MAX_FINAL_STEP**2).all():
                break
        parameter_count = float((likelihood.covariances * equations.precisions).sum())
        if prior is None:
            design_effect = self.estimate_design_effect()
            parameter_count += design_effect * float(likelihood.precision.diagonal() @ current_prior.mean_variances)
            current_prior = _widen_event_variances(current_prior, equations, design_effect)
        mean_variances = np.square(likelihood.mean_loadings) @ current_prior.mean_variances
        variances = (np.linalg.diagonal(likelihood.covariances) + mean_variances).T
        return _Estimates(current_prior, coefficients, variances, parameter_count)

    def _limit_step(self, coefficients: FloatArray, estimates: FloatArray) -> FloatArray:
        """Return `estimates`, corrected where the step to them is too long for the expansion of the logarithm."""
        parent_columns = self.design.parent_columns

        def get_parent_values(values: FloatArray) -> FloatArray:
            return np.where(parent_columns[:, None] >= 0, values[parent_columns], 0)

        log_ratios = coefficients + get_parent_values(coefficients)
        steps = estimates + get_parent_values(estimates) - log_ratios
        # The step is the relative error of the ratio, so this is exact, and reaches a closure in two iterations.
        exact_steps = np.log1p(steps.clip(_MIN_RELATIVE_STEP))
        limited_steps = np.where(log_ratios < _DEEP_LOG_RATIO, exact_steps, steps.clip(-_MAX_STEP, _MAX_STEP))
        log_ratios = log_ratios + np.where(self.additive_scales == 0, limited_steps, steps)
        return np.asarray(log_ratios - get_parent_values(log_ratios))


class EffectRegressionResult(NamedTuple):
    """A fitted effect regression.

    Attributes:
        prior: What the series share.
        effects: The effects on each series.
        parameter_count: The degrees of freedom that the fit used. A shrunk coefficient counts in part, and a shared
            one by the design effect, since it absorbs the shared noise in every series.
        regression: The state of the last iteration, from which inference continues; None if the prior determines all
            the coefficients.
    """

    prior: EffectPrior
    effects: SeriesEffects
    parameter_count: float
    regression: PanelRegression | None


def _estimate_prior(
    design: EffectDesign, equations: NormalEquations, is_first_iteration: bool
) -> tuple[EffectPrior, PooledLikelihood]:
    """Estimate the distribution of the coefficients. The first iteration has the main effects only, unshrunk."""
    between_variances = pooling.estimate_between_variances(equations)
    if is_first_iteration:
        between_variances *= ~design.is_modifier
    likelihood = PooledLikelihood.from_equations(equations, between_variances)
    if is_first_iteration:
        prior_precisions = np.where(design.is_modifier, pooling.ZERO_PRECISION, 1.0)
    else:
        prior_precisions = likelihood.select_prior_precisions(
            design.shrinkage_groups, np.ones(design.column_count, bool)
        )
    means, _ = likelihood.estimate_means(prior_precisions)
    mean_variances = 1 / (likelihood.precision.diagonal() + prior_precisions)
    return EffectPrior(design, means, mean_variances, between_variances), likelihood


def _widen_event_variances(prior: EffectPrior, equations: NormalEquations, design_effect: float) -> EffectPrior:
    """Give each event the variance of its unshrunk mean, times `design_effect`.

    An event that was shrunk to zero is no more certain for it, and the series share the noise of its few dates.
    """
    design = prior.design
    if design.events is None:
        return prior
    event_variances = design_effect / (equations.precisions.sum(axis=0).diagonal() + pooling.FLAT_PRECISION)
    is_event = (np.arange(design.column_count) < design.events.overlap_column) & ~design.is_modifier
    is_measured = is_event & (event_variances < _MAX_EVENT_VARIANCE)
    mean_variances = np.where(is_measured, np.maximum(prior.mean_variances, event_variances), prior.mean_variances)
    return dataclasses.replace(prior, mean_variances=mean_variances)


def fit_effect_regression(
    block: SeriesBlock, design: EffectDesign, seasonal_periods: SeasonalPeriods, prior: EffectPrior | None = None
) -> EffectRegressionResult:
    """Fit the effects on each series under `prior`, which is estimated from `block` if it is None."""
    effects = design.initialize_effects(block)
    regression = None
    parameter_count = 0.0
    coefficients: FloatArray
    variances: FloatArray
    if prior is None and not design.column_count:
        prior = EffectPrior(design, np.empty(0), np.empty(0), np.empty(0))
    if prior is not None and not prior.between_variances.any():
        coefficients = effects.coefficients + prior.means[:, None]
        variances = effects.variances + prior.mean_variances[:, None]
    else:
        regression = PanelRegression(block, design, seasonal_periods, effects)
        prior, coefficients, variances, parameter_count = regression.fit(prior)
    effects = dataclasses.replace(effects, coefficients=coefficients, variances=variances)
    effects = dataclasses.replace(effects, recent_regressors=_average_recent_regressors(block, design, effects))
    return EffectRegressionResult(prior, effects, parameter_count, regression)


def _average_recent_regressors(block: SeriesBlock, design: EffectDesign, effects: SeriesEffects) -> FloatArray:
    """Return the mean Jacobian of the last steps of each series, shape (column_count, series_count)."""
    step_indices, series_indices = np.indices(block.values[-_RECENT_STEP_COUNT:].shape)
    step_indices += max(0, len(block.values) - _RECENT_STEP_COUNT)
    inputs = design.gather_inputs(block, step_indices.ravel(), series_indices.ravel())
    jacobian = np.zeros((step_indices.size, design.column_count))
    if design.column_count:
        design.linearize(inputs, effects).add_jacobian(jacobian)
    return np.asarray(jacobian.reshape(*step_indices.shape, design.column_count).mean(axis=0).T)
