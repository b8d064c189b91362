"""The seasonal pattern of one period: an F-transform across cycles, on a periodic partition of the phase.

The detrended block is reshaped to (cycle_count, phase_count, series_count), which is "cps" in `np.einsum`. A candidate
pattern is a weighted mean of each phase over a few cycles or many and, for a long period, also over adjacent phases.
Each candidate is scored by leave-one-cycle-out cross-validation, shrunk by its regression slope there, and weighted by
its inverse error. This is done in multiplicative and in additive form, and the two are blended in the same way.
"""

import functools
from typing import NamedTuple

import numpy as np

from fuzzytx.core import Partition, Transform
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.constants import SETTINGS
from fuzzytx.forecasting.smoothing import compute_inverse_error_weights, interpolate_missing, sum_weighted_neighbors

MIN_CYCLE_COUNT = 2
"""Leave-one-cycle-out validation needs two cycles."""

_MIN_OBSERVED_CYCLES = 1.2
"""A series needs more observations than this many periods, so that enough phases are observed twice."""
_MAX_ZERO_FRACTION = 0.3
"""The multiplicative form tolerates a smaller fraction of zeros, as on closed days, but not intermittent demand."""
_MIN_MULTIPLICATIVE_TERM = -0.95
"""Removing a pattern divides by 1 + this term, so the bound limits the amplification of noise to 20 times."""
_REFERENCE_SAMPLE_SIZE = 100
"""Above this many observations, the exponents of the inverse-error weights grow as the square root of the count."""
_MIN_PHASES_PER_NODE = 1.9
"""A partition with fewer phases per node hardly smooths, and is not worth its cost."""


class SeasonalPattern(NamedTuple):
    """The seasonal terms in `series = adjusted · (1 + multiplicative) + additive`.

    Attributes:
        multiplicative: Shape (step_count + int(period), series_count): the fitted steps, and then the next cycle.
        additive: Of the same shape.
        z_score: By how many standard errors the pattern predicts a held-out cycle better than no pattern does; shape
            (series_count,).
    """

    multiplicative: FloatArray
    additive: FloatArray
    z_score: FloatArray

    def remove_from(self, values: FloatArray, observed_mask: BoolArray) -> FloatArray:
        """Return the block `values` without this pattern, with its missing values interpolated again."""
        adjusted = (values - self.additive[: len(values)]) / (1 + self.multiplicative[: len(values)])
        return interpolate_missing(adjusted, observed_mask)


def fit_seasonal_pattern(
    values: FloatArray, observed_mask: BoolArray, trend: FloatArray, period: float, is_stable: BoolArray
) -> SeasonalPattern:
    """Fit the pattern of the block `values` around `trend`. It is zero for a series of under two cycles.

    A series for which `is_stable` is True uses only the widest kernel, so its pattern hardly varies between cycles.
    """
    step_count, series_count = values.shape
    observation_counts = observed_mask.sum(axis=0)
    lengths = step_count - observed_mask.argmax(axis=0)
    is_long_enough = (lengths >= MIN_CYCLE_COUNT * int(period)) & (observation_counts > _MIN_OBSERVED_CYCLES * period)
    is_nonnegative = ~(observed_mask & ((values < 0) | (trend <= 1e-9))).any(axis=0)
    zero_counts = (observed_mask & (values == 0)).sum(axis=0)
    can_be_multiplicative = is_nonnegative & (zero_counts < _MAX_ZERO_FRACTION * observation_counts)

    step_indices, cell_indices = _build_cycle_indices(step_count, period)
    mask = (observed_mask[step_indices] & (step_indices >= 0)[..., None]).astype(float)
    # After a long gap, a narrow kernel would have no values from which to give the pattern of the next cycle.
    is_stable = is_stable | ~mask[-MIN_CYCLE_COUNT:].any(axis=(0, 1))
    detrended = np.where(observed_mask, values - trend, 0)[step_indices] * mask
    additive, additive_error, z_score = _blend_candidate_patterns(detrended, mask, None, period, is_stable)
    multiplicative = np.zeros_like(additive)
    multiplicative_weight = np.zeros(series_count)
    if can_be_multiplicative.any():
        scales = np.where(can_be_multiplicative & observed_mask, trend, 1)[step_indices]
        multiplicative, multiplicative_error, multiplicative_z_score = _blend_candidate_patterns(
            detrended / scales, mask, scales, period, is_stable
        )
        form_weights = compute_inverse_error_weights(
            np.array([multiplicative_error, additive_error]),
            power=SETTINGS.form_power * _compute_sample_size_factor(mask),
            priors=np.array([[SETTINGS.multiplicative_prior], [1 - SETTINGS.multiplicative_prior]]),
        )
        multiplicative_weight = can_be_multiplicative * form_weights[0]
        z_score = np.where(multiplicative_weight > 0.5, multiplicative_z_score, z_score)

    def expand_to_steps(pattern: FloatArray, weight: FloatArray) -> FloatArray:
        return np.asarray((pattern * (is_long_enough * weight)).reshape(-1, series_count)[cell_indices])

    return SeasonalPattern(
        multiplicative=np.maximum(expand_to_steps(multiplicative, multiplicative_weight), _MIN_MULTIPLICATIVE_TERM),
        additive=expand_to_steps(additive, 1 - multiplicative_weight),
        z_score=np.where(is_long_enough, z_score, 0),
    )


def _compute_sample_size_factor(mask: FloatArray) -> FloatArray:
    """Return how much more significant a ratio of errors is than on `_REFERENCE_SAMPLE_SIZE` values; at least 1."""
    return np.asarray(np.sqrt(np.maximum(1, mask.sum(axis=(0, 1)) / _REFERENCE_SAMPLE_SIZE)))


@functools.lru_cache(maxsize=8)
def _build_cycle_indices(step_count: int, period: float) -> tuple[IntArray, IntArray]:
    """Map between steps and (cycle, phase) cells. The last cycle ends at the last step.

    Returns:
        The step of each cell, shape (cycle_count, phase_count), with -1 before the first step; and the flat cell index
        of each step, followed by those of the next cycle, which repeats the last.
    """
    phase_count = int(period)
    cycle_count = int(np.ceil(step_count / period))
    cycle_starts = step_count - np.rint(np.arange(cycle_count, 0, -1) * period).astype(int)
    step_indices = cycle_starts[:, None] + np.arange(phase_count)
    cycles = np.searchsorted(cycle_starts, np.arange(step_count), side="right") - 1
    # With a fractional period, the extra step of a longer cycle shares the last phase.
    cell_indices = cycles * phase_count + np.minimum(np.arange(step_count) - cycle_starts[cycles], phase_count - 1)
    next_cycle_cells = (cycle_count - 1) * phase_count + np.arange(phase_count)
    return step_indices.clip(-1), np.concatenate([cell_indices, next_cycle_cells])


@functools.lru_cache(maxsize=32)
def _build_phase_transforms(phase_count: int, node_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the matrices of the direct and the inverse transform on a periodic partition of the phases.

    The direct matrix holds the memberships, shape (node_count, phase_count). The inverse one, shape (phase_count,
    node_count), gives the least-squares fit, which undoes the attenuation of the direct transform.
    """
    partition = Partition.periodic(phase_count, node_count, "triangle")
    memberships = Transform((partition,), np.eye(node_count), np.ones(node_count)).inverse(np.arange(phase_count))
    inverse_matrix = memberships @ np.linalg.solve(memberships.T @ memberships, np.diag(memberships.sum(axis=0)))
    return memberships.T.copy(), inverse_matrix


def _blend_candidate_patterns(
    values: FloatArray, mask: FloatArray, scales: FloatArray | None, period: float, is_stable: BoolArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Blend transforms of `values` at several widths and node counts, by their leave-one-cycle-out errors.

    Args:
        values: The detrended values, shape (cycle_count, phase_count, series_count); 0 where missing.
        mask: 1 where `values` is observed, and 0 elsewhere.
        scales: The trend by which `values` were divided, so that errors are in the original units; None if additive.
        period: The period in steps.
        is_stable: True for each series that uses only the widest kernel.

    Returns:
        The pattern, in the shape of `values`; and its squared error and its z-score, one per series.
    """
    cycle_count, phase_count, series_count = values.shape
    is_long_period = period > SETTINGS.max_short_period
    coarse_node_counts = []
    if is_long_period and cycle_count < SETTINGS.coarse_phase_cycle_limit:
        max_node_count = phase_count / _MIN_PHASES_PER_NODE
        coarse_node_counts = [count for count in SETTINGS.phase_node_counts if count <= max_node_count]
    weights = mask if scales is None else mask * np.square(scales)
    weighted_values = weights * values
    null_error = np.einsum("cps,cps->s", weighted_values, values)
    power = SETTINGS.width_power * _compute_sample_size_factor(mask)

    # The blend is a running sum, so that a long series never holds all its candidates in memory. The weights are
    # relative to the lowest error so far, and the sums are rescaled whenever that falls.
    pattern = np.zeros_like(values)
    weight_sum = np.zeros(series_count)
    error_sum = np.zeros(series_count)
    best_error = null_error + 1e-20
    for node_count in [None, *coarse_node_counts]:
        widths = SETTINGS.long_cycle_widths if is_long_period else SETTINGS.cycle_widths
        if node_count is None:
            inverse_matrix = None
            sums = np.stack([values, mask], axis=1)
        else:
            direct_matrix, inverse_matrix = _build_phase_transforms(phase_count, node_count)
            sums = np.stack([_multiply_cycles(direct_matrix, array) for array in (values, mask)], axis=1)
            # Coarse partitions suit noisy series, whose pattern the narrowest kernel could not track anyway.
            widths = widths[1:]
        for width in widths[-1:] if is_stable.all() else widths[::-1]:
            smoothed_sums = sum_weighted_neighbors(sums, width)
            held_out_pattern = _compute_centered_pattern(smoothed_sums, inverse_matrix)
            cross_product = np.einsum("cps,cps->s", weighted_values, held_out_pattern)
            squared_norm = np.einsum("cps,cps,cps->s", weights, held_out_pattern, held_out_pattern)
            slope = np.clip(cross_product / (squared_norm + 1e-20), 0, 1)
            error = np.maximum(null_error - 2 * slope * cross_product + slope**2 * squared_norm, 0) + 1e-20
            error = np.where(is_stable & (width < widths[-1]), np.inf, error)

            new_best_error = np.minimum(best_error, error)
            rescaling = (new_best_error / best_error) ** power
            weight = (new_best_error / error) ** power
            # The final pattern includes each cycle's own values.
            smoothed_sums += sums
            coefficient = weight * slope**SETTINGS.shrinkage_power
            pattern = pattern * rescaling + _compute_centered_pattern(smoothed_sums, inverse_matrix) * coefficient
            weight_sum = weight_sum * rescaling + weight
            error_sum = error_sum * rescaling + np.minimum(error, null_error) * weight
            best_error = new_best_error
    pattern /= weight_sum

    effective_count = _estimate_effective_sample_size((values - pattern) * mask, mask)
    z_score = np.sqrt(effective_count * np.maximum(null_error / best_error - 1, 0))
    return pattern, error_sum / weight_sum, z_score


def _estimate_effective_sample_size(residuals: FloatArray, mask: FloatArray) -> FloatArray:
    """Return n/2 · (1 - ρ²)/(1 + ρ²) for each series, where ρ is the lag-1 autocorrelation of `residuals`.

    The count n is halved because cross-validation uses each pair of cycles twice.
    """
    observation_counts = mask.sum(axis=(0, 1)).clip(1)
    lagged_product = np.einsum("cps,cps->s", residuals[:, 1:], residuals[:, :-1])
    squared_correlation = np.square(lagged_product / (np.einsum("cps,cps->s", residuals, residuals) + 1e-20))
    return np.asarray(observation_counts / 2 * (1 - squared_correlation) / (1 + squared_correlation))


def _compute_centered_pattern(sums: FloatArray, inverse_matrix: FloatArray | None) -> FloatArray:
    """Return the pattern whose components are `sums[:, 0] / sums[:, 1]`, centered to a mean of 0 in each cycle."""
    node_count = sums.shape[2]
    components = sums[:, 0] / (sums[:, 1] + 1e-12)
    components -= _multiply_cycles(np.full((1, node_count), 1 / node_count), components)
    return components if inverse_matrix is None else _multiply_cycles(inverse_matrix, components)


def _multiply_cycles(matrix: FloatArray, values: FloatArray) -> FloatArray:
    """Return `matrix @ values[c]` for each cycle c. A single series takes one matrix product, not one per cycle."""
    return np.asarray(matrix @ values if values.shape[2] > 1 else (values[..., 0] @ matrix.T)[..., None])
