"""Novák's evaluative linguistic expressions: the atoms small, medium and big, each modified by a hedge.

A value's horizon for an atom is a piecewise-linear function of its position in a context. A hedge maps that horizon to
a membership degree, through a piecewise-quadratic S-curve.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fuzzytx.core.arrays import FloatArray

HEDGES = {
    "extremely": (0.77, 0.9, 0.99),
    "significantly": (0.71, 0.85, 0.962),
    "very": (0.66, 0.79, 0.915),
    "": (0.45, 0.68, 0.851),
    "more or less": (0.43, 0.6, 0.727),
    "roughly": (0.4, 0.52, 0.619),
    "quite roughly": (0.3, 0.42, 0.528),
    "very roughly": (0.1, 0.2, 0.421),
}
"""The breakpoints (a, b, c) of each hedge, narrowest first. The curve is 0 up to a, inflects at b and is 1 from c."""

# These hedges do not apply to "medium".
_NARROWING_HEDGES = ("extremely", "significantly", "very")
# Degrees that agree to this many decimals are tied, so that rounding error does not select the expression.
_DEGREE_DECIMALS = 12


class LinguisticContext(NamedTuple):
    """The values that are fully small, fully medium and fully big."""

    low: float
    middle: float
    high: float


def compute_horizons(x: ArrayLike, context: LinguisticContext) -> dict[str, FloatArray]:
    """Return the horizon of `x`, in [0, 1], for each atom."""
    low, middle, high = context
    distance_below = (middle - np.asarray(x, float)) / (middle - low)
    distance_above = (np.asarray(x, float) - middle) / (high - middle)
    return {
        "small": distance_below.clip(0, 1),
        "medium": (1 - np.maximum(distance_below, distance_above)).clip(0, 1),
        "big": distance_above.clip(0, 1),
    }


def compute_expression_degrees(x: ArrayLike, context: LinguisticContext) -> dict[str, FloatArray]:
    """Return the membership degree of `x` in each of the 21 expressions, such as "very small"."""
    degrees = {}
    for hedge, (a, b, c) in HEDGES.items():
        for atom, horizon in compute_horizons(x, context).items():
            if atom != "medium" or hedge not in _NARROWING_HEDGES:
                t = horizon.clip(a, c)
                convex_branch = (t - a) ** 2 / ((b - a) * (c - a))
                concave_branch = 1 - (c - t) ** 2 / ((c - b) * (c - a))
                degrees[f"{hedge} {atom}".strip()] = np.where(t < b, convex_branch, concave_branch)
    return degrees


def find_best_expression(x: float, context: LinguisticContext) -> str:
    """Return the expression of highest degree at `x`. Ties go to the narrowest hedge, and then the larger horizon."""
    horizons = compute_horizons(x, context)
    hedge_order = list(HEDGES)

    def get_sort_key(item: tuple[str, FloatArray]) -> tuple[float, int, float]:
        expression, degree = item
        hedge, _, atom = expression.rpartition(" ")
        return round(float(degree), _DEGREE_DECIMALS), -hedge_order.index(hedge), float(horizons[atom])

    return max(compute_expression_degrees(x, context).items(), key=get_sort_key)[0]
