"""The forecast of a partly covered last step: the booked amount, plus a forecast of the remainder.

Earlier steps are split at the same position. They give the fraction q of a step that remains, with p = 1 - q, and the
variance s² that noise within a step adds to its sum. The rest of the error variance of the step's ordinary forecast F
is u², the uncertainty of its level, which the booked amount B reduces:

    w = u² / (u² + s²/p)
    remainder = q·((1 - w)·F + w·B/p), with variance q·s² + q²·(1 - w)·u²

Both are averaged over a heavy-tailed prior on u², so that a step that is running far from F follows its own rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.sums.step_splits import StepSplits

# With fewer non-zero earlier steps, a pattern within the step cannot be told from noise.
_MIN_REFERENCE_COUNT = 3
# u² is a difference of two noisy variances, so it is at least this fraction of their larger one.
_MIN_LEVEL_VARIANCE_FRACTION = 0.2
# The level's error has heavy tails: a mixture of normals with these multiples of u², and these probabilities.
_LEVEL_VARIANCE_MULTIPLES = np.array([[1], [10], [100], [1000], [10_000]])
_LEVEL_VARIANCE_PROBABILITIES = np.array([[0.85], [0.12], [0.025], [0.004], [0.001]])
# The noise grows with the level to this power: between that of counts (0.5) and of relative errors (1).
_NOISE_POWER = 0.75
# Guards divisions by a variance or a fraction of 0.
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class PartialStep:
    """The partly covered step of each series. Its remainder is `intercepts + slopes * F`, so it follows covariates.

    Attributes:
        steps: The step, counted from the series' last value; 0 if the series has none.
        booked_amounts: The sum of its rows so far.
        intercepts: The part of the remainder that the booked amount predicts.
        slopes: The part of the ordinary forecast in the remainder.
        error_scales: The error scale of the remainder.
    """

    steps: IntArray
    booked_amounts: FloatArray
    intercepts: FloatArray
    slopes: FloatArray
    error_scales: FloatArray

    def flag_steps(self, series_indices: IntArray, steps: IntArray) -> BoolArray:
        """Return a mask of the (series, step) pairs that are partly covered."""
        return np.asarray((steps == self.steps[series_indices]) & (steps > 0))

    def adjust_forecasts(self, series_indices: IntArray, steps: IntArray, forecasts: FloatArray) -> FloatArray:
        """Replace the ordinary `forecasts` of the partial steps by their booked amounts plus their remainders."""
        remainders = self.intercepts[series_indices] + self.slopes[series_indices] * forecasts
        is_partial = self.flag_steps(series_indices, steps)
        return np.where(is_partial, self.booked_amounts[series_indices] + remainders, forecasts)

    def adjust_error_scales(self, series_indices: IntArray, steps: IntArray, error_scales: FloatArray) -> FloatArray:
        """Replace the ordinary `error_scales` of the partial steps by those of their remainders."""
        return np.where(self.flag_steps(series_indices, steps), self.error_scales[series_indices], error_scales)


class _ReferenceFit(NamedTuple):
    """What the earlier steps show. Each field has one entry per series.

    Attributes:
        remaining_fractions: q of the partial step.
        noise_variances: s² at `levels`.
        levels: The mean magnitude of the earlier sums.
        degrees_of_freedom: Those of s².
    """

    remaining_fractions: FloatArray
    noise_variances: FloatArray
    levels: FloatArray
    degrees_of_freedom: Array


def fit_partial_step(splits: StepSplits, forecasts: FloatArray, deviations: FloatArray) -> PartialStep:
    """Combine `splits` with the ordinary `forecasts` of the partial steps and their standard `deviations`.

    The result's `error_scales` are standard deviations too.
    """
    remaining, noise_variances, levels, degrees_of_freedom = _fit_reference_steps(splits)
    covered = np.maximum(1 - remaining, 1e-9)
    run_rates = splits.typical_amounts / covered
    step_variances = np.square(deviations)
    # Without a reference step, all the error of F is taken for noise.
    has_noise_estimate = degrees_of_freedom > 0
    noise_variances = np.where(has_noise_estimate, noise_variances, step_variances)
    # The offset keeps the ratio near 1 in a series whose sums are no larger than their noise.
    offsets = np.sqrt(noise_variances) + _TINY
    current_levels = np.abs(splits.typical_amounts + remaining * forecasts)
    level_ratios = np.where(has_noise_estimate & (noise_variances > 0), current_levels + offsets, levels + offsets)
    noise_variances = noise_variances * (level_ratios / (levels + offsets)) ** (2 * _NOISE_POWER)

    level_variances = np.maximum(
        step_variances - noise_variances, _MIN_LEVEL_VARIANCE_FRACTION * np.maximum(step_variances, noise_variances)
    )
    # The next step may lack the pattern of the earlier ones, which matters where that pattern makes p nearly 0.
    fraction_errors = (remaining - splits.calendar_fractions[0]) / (degrees_of_freedom + 1)
    run_rate_variances = noise_variances / covered + np.square(run_rates * fraction_errors / covered)
    weights, posterior_variances = _update_level(run_rates - forecasts, level_variances, run_rate_variances)
    variances = remaining * noise_variances + np.square(remaining) * posterior_variances
    # q and s² are estimates. This is close to the variance ratio of Student's t to the normal at the 80% interval.
    variances *= 1 + has_noise_estimate * (2.5 / degrees_of_freedom.clip(1) + 2 / degrees_of_freedom.clip(1) ** 3)
    return PartialStep(
        steps=splits.steps,
        booked_amounts=splits.booked_amounts,
        intercepts=remaining * weights * run_rates,
        slopes=remaining * (1 - weights),
        error_scales=np.sqrt(variances),
    )


def _update_level(
    surprises: FloatArray, level_variances: FloatArray, noise_variances: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return w and the posterior variance of the level, given `surprises` = B/p - F and the variances of B/p."""
    prior_variances = _LEVEL_VARIANCE_MULTIPLES * level_variances
    # The floor lets a series that has never varied follow its booked amount.
    total_variances = np.maximum(prior_variances + noise_variances, 1e-12 * np.square(surprises)) + _TINY
    log_likelihoods = -(np.square(surprises) / total_variances + np.log(total_variances)) / 2
    probabilities = _LEVEL_VARIANCE_PROBABILITIES * np.exp(log_likelihoods - log_likelihoods.max(axis=0))
    probabilities /= probabilities.sum(axis=0)
    component_weights = 1 - noise_variances / total_variances
    weights = (probabilities * component_weights).sum(axis=0)
    variances = component_weights * noise_variances + np.square((component_weights - weights) * surprises)
    return weights, (probabilities * variances).sum(axis=0)


def _fit_reference_steps(splits: StepSplits) -> _ReferenceFit:
    """Estimate q and s². The calendar's fractions are corrected for a pattern such as billing at the month's end."""
    magnitudes = splits.covered_magnitudes + splits.remaining_magnitudes
    calendar_fractions = splits.calendar_fractions[1:]
    # A step that the cutoff does not divide says nothing about how steps divide.
    is_informative = (magnitudes > 0) & (calendar_fractions > 0) & (calendar_fractions < 1)
    informative_counts = is_informative.sum(axis=0)
    is_corrected = informative_counts >= _MIN_REFERENCE_COUNT
    degrees_of_freedom = informative_counts - is_corrected
    step_counts = splits.is_reference.sum(axis=0).clip(1)
    covered_ratios, remaining_ratios = (
        (observed * is_informative).sum(axis=0) / ((fractions * magnitudes * is_informative).sum(axis=0) + _TINY)
        for observed, fractions in (
            (splits.covered_magnitudes, 1 - calendar_fractions),
            (splits.remaining_magnitudes, calendar_fractions),
        )
    )
    remaining_weights = splits.calendar_fractions * remaining_ratios
    corrected = remaining_weights / (remaining_weights + (1 - splits.calendar_fractions) * covered_ratios + _TINY)

    corrected = np.where(is_corrected, corrected, splits.calendar_fractions)

    def sum_squared_errors(fractions: FloatArray) -> FloatArray:
        return np.asarray(np.square(splits.remaining_sums - fractions[1:] * splits.sums).sum(0, where=is_informative))

    # The correction is shrunk by 1 - 1/F, with F its ratio of explained to residual variance.
    residual_sums = sum_squared_errors(corrected)
    explained_sums = (sum_squared_errors(splits.calendar_fractions) - residual_sums).clip(0)
    residual_variances = residual_sums / degrees_of_freedom.clip(1)
    shrinkage = (explained_sums - residual_variances).clip(0) / (explained_sums + _TINY)
    fractions = splits.calendar_fractions + shrinkage * (corrected - splits.calendar_fractions)

    spreads = (fractions[1:] * (1 - fractions[1:])).sum(axis=0, where=splits.is_reference)
    total_squares = residual_variances * informative_counts
    noise_variances = np.where(spreads > 1e-9, total_squares / spreads.clip(1e-9), 0)
    return _ReferenceFit(
        fractions[0], noise_variances, np.abs(splits.sums).sum(axis=0) / step_counts, degrees_of_freedom
    )
