"""The rule record, its evaluation on rows, and the measures of the survey's section 3.2.

Numbers in parentheses are the survey's equation numbers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray
from fuzzytx.rule_mining.conditions import Condition, compute_memberships

# Offset from a membership of 1/2, so that rounding error does not decide the side of a value exactly on a bound.
_BOUND_TOLERANCE = 1e-9
# Relative size below which a difference of sums of squares is rounding error.
_CANCELLATION_TOLERANCE = 1e-13


@dataclass(frozen=True)
class Rule:
    """A conjunction of conditions, with the measures of one output under it.

    Attributes:
        conditions: The antecedent.
        output_index: The output that the rule describes: 0 for a numeric target, or the index of a class.
        component: Mean of the output, weighted by firing strength.
        support: Fraction of rows with a nonzero firing strength (22).
        confidence: The survey's confidence (24).
        coverage: Mean firing strength.
        holdout_mean: Mean of the output over the matching holdout rows; NaN for a grid rule.
        row_count: Number of rows within the bounds; None for a grid rule.
        mean: Mean of the output over those rows, whatever their firing strengths; NaN for a grid rule.
    """

    conditions: tuple[Condition, ...]
    output_index: int
    component: float
    support: float
    confidence: float
    coverage: float
    holdout_mean: float = math.nan
    row_count: int | None = None
    mean: float = math.nan


def compute_firing_strengths(antecedents: Sequence[Sequence[Condition]], x: FloatArray) -> FloatArray:
    """Return the product of each antecedent's memberships (21), shape (rule_count, row_count)."""
    return _multiply_conditions(antecedents, x, compute_memberships)


def match_rules(antecedents: Sequence[Sequence[Condition]], x: FloatArray) -> BoolArray:
    """Return a mask of the rows within the bounds of each antecedent, shape (rule_count, row_count).

    The bounds of a two-sided condition are inclusive, and the bound of a one-sided condition is exclusive.
    """
    return _multiply_conditions(antecedents, x, _match_conditions)


def get_match_threshold(condition: Condition) -> float:
    """Return the membership that a row must exceed to be within the bounds of `condition`."""
    return 0.5 + (_BOUND_TOLERANCE if None in (condition.low, condition.high) else -_BOUND_TOLERANCE)


def _match_conditions(conditions: Sequence[Condition], x: FloatArray) -> BoolArray:
    thresholds = list(map(get_match_threshold, conditions))
    return compute_memberships(conditions, x) > np.array(thresholds)[:, None]


def _multiply_conditions(
    antecedents: Sequence[Sequence[Condition]],
    x: FloatArray,
    evaluate_conditions: Callable[[Sequence[Condition], FloatArray], Array],
) -> Array:
    """Evaluate each distinct condition once, and return the product over each antecedent."""
    unique_conditions = list(dict.fromkeys(condition for antecedent in antecedents for condition in antecedent))
    index_by_condition = {condition: k for k, condition in enumerate(unique_conditions)}
    factors = evaluate_conditions(unique_conditions, x)
    products = np.empty((len(antecedents), x.shape[1]), factors.dtype)
    for product, antecedent in zip(products, antecedents, strict=True):
        product[:] = factors[index_by_condition[antecedent[0]]]
        for condition in antecedent[1:]:
            product *= factors[index_by_condition[condition]]
    return products


def compute_confidence(fit_sum_squares: FloatArray, target_sum_squares: FloatArray, scale: float) -> FloatArray:
    """Return the confidence (24), sqrt(Σ (f - F)²A / Σ (y - F)²A), or NaN where the denominator is zero.

    f is the inverse transform, F the rule's component and A its firing strength. A sum that is rounding error
    relative to `scale` counts as zero.
    """
    numerator, denominator = (
        np.where(sums > _CANCELLATION_TOLERANCE * scale, sums, 0) for sums in (fit_sum_squares, target_sum_squares)
    )
    return np.asarray(np.sqrt(numerator / np.where(denominator > 0, denominator, np.nan)))


def standardize_outputs(y: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Scale each output of `y`, shape (output_count, row_count), to zero mean and unit standard deviation."""
    deviations = y - np.average(y, 1, weights, keepdims=True)
    return np.asarray(deviations / (np.sqrt(np.average(np.square(deviations), 1, weights, keepdims=True)) + 1e-300))
