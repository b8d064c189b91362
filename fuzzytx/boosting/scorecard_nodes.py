"""Select a scorecard feature's nodes: a few round values at which linear interpolation best fits its main effect."""

import math

import numpy as np

from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.core.arrays import FloatArray

_CANDIDATE_INTERVAL_COUNT = 24  # more intervals locate a node more precisely, at a value with more digits
_MAX_SIGNIFICANT_DIGITS = 15  # the decimal precision of float64


def generate_candidate_nodes(scale: FeatureScale) -> FloatArray:
    """Return sorted round values that span a feature's training range, the outer ones at or just inside its bounds."""
    if scale.distinct_count <= _CANDIDATE_INTERVAL_COUNT // 2:
        return scale.knots
    low, high = scale.knots[0], scale.knots[-1]
    # The odd entries bound the interval from which each candidate is taken.
    values = scale.invert_positions(np.linspace(0, 1, 2 * _CANDIDATE_INTERVAL_COUNT + 1))
    interior = [_find_roundest_number(*bounds) for bounds in zip(values[1:-2:2], values[3::2], strict=True)]
    return np.unique([_find_roundest_number(low, values[1]), *interior, _find_roundest_number(values[-2], high)])


def select_nodes(
    scale: FeatureScale, candidates: FloatArray, effect_curves: FloatArray, max_nodes: int, variance_tolerance: float
) -> FeatureScale:
    """Return a scale whose knots are a greedy selection of `candidates`, at evenly spaced positions.

    The two outer candidates are always selected, and so is the middle one, for interactions. Each further node is the
    candidate that most reduces the variance of the linear interpolation error.

    Args:
        scale: The feature's original scale.
        candidates: The sorted candidate nodes, in the feature's own units.
        effect_curves: The feature's main effect at `candidates`, shape (output_count, candidate_count).
        max_nodes: The maximum number of knots.
        variance_tolerance: No node is added once the error variance is at most this.
    """

    def compute_error_variance(indices: list[int]) -> float:
        indices = sorted(indices)
        interpolated = [np.interp(candidates, candidates[indices], curve[indices]) for curve in effect_curves]
        return float((effect_curves - interpolated).var(axis=1).sum())

    selected = list({0, len(candidates) // 2, len(candidates) - 1})
    while len(selected) < min(max_nodes, len(candidates)) and compute_error_variance(selected) > variance_tolerance:
        remaining = sorted(set(range(len(candidates))) - set(selected))
        selected.append(min(remaining, key=lambda index: compute_error_variance([*selected, index])))
    knots = candidates[sorted(selected)]
    positions = np.linspace(0, 1, len(knots))
    return FeatureScale(
        knots=knots,
        positions=positions,
        reference_positions=np.interp(scale.invert_positions(scale.reference_positions), knots, positions),
        category_count=0,
        distinct_count=len(knots),
        has_missing=scale.has_missing,
    )


def _find_roundest_number(low: float, high: float) -> float:
    """Return the number in [low, high] with the fewest significant digits. A final 5 counts as half a digit."""
    if not 0 < high - low < math.inf:
        return low if math.isfinite(low) else high
    if low <= 0 <= high:
        return 0.0
    midpoint = low / 2 + high / 2
    max_exponent = math.ceil(math.log10(max(high, -low)))
    for exponent in range(max_exponent, max_exponent - _MAX_SIGNIFICANT_DIGITS, -1):
        for multiplier in (1, 0.5):
            step = multiplier * 10.0**exponent
            if not step:  # underflow
                continue
            number = float(f"{round(midpoint / step) * step:.{_MAX_SIGNIFICANT_DIGITS}g}")
            if low <= number <= high:
                return number
    return low
