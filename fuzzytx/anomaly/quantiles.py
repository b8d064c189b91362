"""Quantiles of the normal, Student's t and Poisson distributions at the tail probability of a z threshold."""

import numpy as np
lazy from scipy.special import gdtrib, ndtr, ndtri, pdtrik, stdtrit

from fuzzytx.core.arrays import FloatArray

# SciPy's t quantile fails for far smaller probabilities, and they underflow from z = 38. This one is that of z = 21.3.
_MIN_TAIL_PROBABILITY = 1e-100
# Above this rate the normal limit is within 0.2% of the half-width at z = 4. SciPy's search slows, and fails by 1e12.
_MAX_EXACT_POISSON_RATE = 1e5


def apply_bonferroni_correction(z_threshold: float, test_count: int) -> float:
    """Return the z-score whose upper-tail probability is that of `z_threshold` divided by `test_count`."""
    tail_probability = max(ndtr(-z_threshold) / test_count, _MIN_TAIL_PROBABILITY)
    return max(float(-ndtri(tail_probability)), z_threshold)


def compute_t_quantile(z_threshold: float, degrees_of_freedom: FloatArray) -> FloatArray:
    """Return the quantile of Student's t with the upper-tail probability of `z_threshold`, and at least that."""
    tail_probability = max(ndtr(-z_threshold), _MIN_TAIL_PROBABILITY)
    return np.asarray(np.maximum(-stdtrit(degrees_of_freedom, tail_probability), z_threshold))


def compute_poisson_bounds(z_threshold: float, lower_rates: FloatArray, upper_rates: FloatArray) -> FloatArray:
    """Return the lower bounds at `lower_rates` and the upper bounds at `upper_rates`, stacked. A NaN rate gives NaN.

    With p the upper-tail probability of `z_threshold`, a count k is below its lower bound if P(X <= k) < p, and above
    its upper bound if P(X >= k) < p. The bounds are continuous in the rate.
    """
    tail_probability = max(ndtr(-z_threshold), _MIN_TAIL_PROBABILITY)
    rates = np.stack([lower_rates, upper_rates])
    is_large = rates > _MAX_EXACT_POISSON_RATE
    exact_rates = np.where(is_large, np.nan, rates)
    # P(X >= k) is the gamma distribution function with shape k. Inverting it avoids the rounding of 1 - p.
    exact_bounds = [pdtrik(tail_probability, exact_rates[0]), gdtrib(1, tail_probability, exact_rates[1])]
    half_widths = z_threshold * np.sqrt(rates)
    normal_bounds = [(rates[0] - half_widths[0]).clip(0), rates[1] + half_widths[1]]
    return np.where(is_large, normal_bounds, exact_bounds)
