"""Text of rule conditions and statistics, in the units of the input data."""

import math

import numpy as np

from fuzzytx.core.arrays import FloatArray
from fuzzytx.io.parsing.scalars import format_number, is_year_range
from fuzzytx.preprocessing.encoding import InputField
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale
from fuzzytx.rule_mining.conditions import Condition, round_to_ranks, round_within_tolerance
from fuzzytx.rule_mining.tokens import TokenFeature

# Each divisor turns a length into a rounding tolerance. A larger one prints more digits, which are harder to read.
_TYPICAL_VALUE_DIVISOR = 10  # of a set's half-width
_GRID_BOUND_DIVISOR = 30  # of a set's half-width
_SEARCH_BOUND_DIVISOR = 1000  # of the ramp
_MEAN_DIFFERENCE_DIVISOR = 2.5  # of the difference between two means
# That difference is clipped to the context's width over these, so that means get neither too many digits nor too few.
_FINE_CONTEXT_DIVISOR, _COARSE_CONTEXT_DIVISOR = 100, 8
# Means that need more decimals are printed by significant digits instead, to avoid a long run of zeros.
_MAX_FIXED_DECIMALS = 6
# A ramp narrower than this fraction of the half-width identifies a grid's pulse basis.
_PULSE_RAMP_FRACTION = 1e-5
# A time condition with a larger half-width, in days, omits the time of day, which would be spurious precision.
_MAX_TIME_OF_DAY_HALF_WIDTH = 5
# If the smallest positive value takes more characters, "over 0" is more readable than "at least" that value.
_MAX_BOUND_LENGTH = 6


def format_value(value: float, separator_threshold: float) -> str:
    """Format a number with at most 12 significant digits, and thousands separators from `separator_threshold` up."""
    value += 0.0  # Adding zero normalizes -0.0.
    return f"{value:,.12g}" if abs(value) >= separator_threshold else f"{value:.12g}"


def format_percentage(fraction: float) -> str:
    """Format a fraction as a percentage, with one decimal if it is near, but not at, 0 or 1."""
    decimals = 0 if 0.095 < fraction < 0.99 or round(fraction, 4) in (0, 1) else 1
    return f"{fraction:.{decimals}%}"


def format_ratio(ratio: float) -> str:
    """Format a ratio with enough decimals to distinguish it from 1 and from 0."""
    decimals = 0 if ratio >= 20 else 1 if ratio >= 1.5 else 2
    return f"{abs(ratio):,.{decimals}f}"


def format_means(
    mean: float, overall_mean: float, context: FloatArray, extra_digits: int, separator_threshold: float
) -> tuple[str, str]:
    """Format two means with the digits that distinguish them, plus `extra_digits`.

    `context` holds the target's small, medium and big values, whose range limits the precision.
    """
    width = context[2] - context[0]
    difference = np.clip(abs(mean - overall_mean), width / _FINE_CONTEXT_DIVISOR, width / _COARSE_CONTEXT_DIVISOR)
    decimals = extra_digits - math.floor(math.log10(difference / _MEAN_DIFFERENCE_DIVISOR))

    def format_mean(value: float) -> str:
        is_year = is_year_range(context[0], context[2])
        if 0 < decimals <= _MAX_FIXED_DECIMALS:
            return f"{value:.{decimals}f}" if is_year else f"{value:,.{decimals}f}"
        return format_value(round(value, decimals), math.inf if is_year else separator_threshold)

    return format_mean(mean), format_mean(overall_mean)


def quote_if(text: str, is_quoted: bool) -> str:
    """Return a name or a label, in backticks if `is_quoted`, as it is in a headline."""
    return f"`{text}`" if is_quoted else text


def format_condition(
    condition: Condition,
    field: InputField,
    training_range: FloatArray,
    *,
    omit_crisp_label: bool,
    quote_names: bool,
    separator_threshold: float,
) -> str:
    """Format a condition, such as `bmi is high (about 34, over 30)`.

    Args:
        condition: The condition to format.
        field: The input that it is on.
        training_range: The minimum and the maximum of that input in training.
        omit_crisp_label: Whether a crisp condition shows only its bounds. A column with a few integer values may hold
            codes, for which "low" and "high" have no meaning.
        quote_names: Whether the column and a category are in backticks.
        separator_threshold: The magnitude from which numbers other than years have thousands separators.
    """
    if condition.low is None and condition.high is None:
        description = (
            field.scale.describe_unranked_rows() if field.field_type == "ordinal" and field.scale else "missing"
        )
    elif field.categories:
        description = quote_if(field.categories[int(condition.typical_value)], quote_names)
    elif field.scale:
        description = _describe_rank_set(condition, field.scale, quote_names)
    else:
        threshold = math.inf if is_year_range(*training_range) else separator_threshold
        description = _describe_numeric_set(condition, field, training_range, omit_crisp_label, threshold)
    return f"{quote_if(get_input_name(field), quote_names)} is {description}"


def get_input_name(field: InputField) -> str:
    """Return the name of `field` in a rule. A condition on a scale or a text is clear from the column's name."""
    return field.column if field.column_type == "typed" else field.name


def describe_token_condition(condition: Condition, token: TokenFeature) -> str:
    """Return the text after the column's name for a condition on the feature `token`, such as "contains 'leak'"."""
    if not token.words:
        return "is not empty" if condition.typical_value else "is empty"
    return f"{'contains' if condition.typical_value else 'does not contain'} '{token.text}'"


def _describe_rank_set(condition: Condition, scale: OrdinalScale, quote_names: bool) -> str:
    """Return the text after "is" for a bounded condition on an ordered scale, such as "at least Agree"."""
    low, high = round_to_ranks(condition)
    first_rank, last_rank = low or 1, high or len(scale.levels)
    if first_rank > last_rank:
        # A grid with more nodes than levels has sets that lie between two of them.
        return f"about {scale.decode_ranks(np.array([condition.typical_value]))[0]}"
    first, last = (quote_if(level, quote_names) for level in scale.decode_ranks(np.array([first_rank, last_rank])))
    if first_rank == last_rank:
        return first
    if low is None or high is None:
        return f"at most {last}" if low is None else f"at least {first}"
    return f"from {first} to {last}"


def _describe_numeric_set(
    condition: Condition,
    field: InputField,
    training_range: FloatArray,
    omit_crisp_label: bool,
    separator_threshold: float,
) -> str:
    """Return the text after "is" for a bounded condition on numbers or times."""
    low, high = condition.low, condition.high
    half_width = min(abs(bound - condition.typical_value) for bound in (low, high) if bound is not None)

    def format_point(value: float, tolerance: float) -> str:
        if field.field_type == "time":
            time = np.floor(value) if half_width > _MAX_TIME_OF_DAY_HALF_WIDTH else value
            return format_number(field.decode(np.array([time]))[0])
        return format_value(round_within_tolerance(value, tolerance), separator_threshold)

    if condition.is_crisp:
        # A crisp bound lies between two values, and the text names the one inside the set.
        low = None if low is None else low + condition.low_ramp
        high = None if high is None else high - condition.high_ramp
    bound_tolerance, typical_tolerance = _compute_tolerances(condition, half_width)
    low_text = None if low is None else format_point(low, bound_tolerance)
    high_text = None if high is None else format_point(high, bound_tolerance)
    typical_text = format_point(condition.typical_value, typical_tolerance)

    if condition.is_crisp:
        minimum_text, maximum_text = (format_point(value, 0) for value in training_range)
        if low_text == high_text or (low_text, high_text) in [(None, minimum_text), (maximum_text, None)]:
            return f"{low_text or high_text}"
    if field.field_type == "time":
        if low_text and high_text:
            return f"from {low_text} to {high_text}"
        return f"after {low_text}" if low_text else f"before {high_text}"

    if low_text and high_text:
        bounds_text = f"{low_text} to {high_text}"
    elif condition.is_crisp:
        bounds_text = f"at least {low_text}" if low_text else f"at most {high_text}"
    else:
        bounds_text = f"over {low_text}" if low_text else f"under {high_text}"
    if omit_crisp_label and condition.is_crisp:
        is_bounded_by_zero = condition.low == condition.low_ramp
        if low_text and not high_text and is_bounded_by_zero and len(low_text) > _MAX_BOUND_LENGTH:
            return "over 0"
        return bounds_text
    if not condition.label:
        return f"about {typical_text} ({bounds_text})"
    if typical_text in (low_text, high_text):
        return f"{condition.label} ({bounds_text})"
    return f"{condition.label} (about {typical_text}, {bounds_text})"


def _compute_tolerances(condition: Condition, half_width: float) -> tuple[float, float]:
    """Return the rounding tolerances of a condition's bounds and of its typical value."""
    if condition.is_crisp:
        return 0.0, 0.0
    # The search rounds its bounds itself, whereas a grid's bounds are arbitrary midpoints of its nodes.
    ramp = max(condition.low_ramp, condition.high_ramp)
    is_grid_set = condition.is_cosine or ramp >= half_width or ramp < _PULSE_RAMP_FRACTION * half_width
    bound_tolerance = half_width / _GRID_BOUND_DIVISOR if is_grid_set else ramp / _SEARCH_BOUND_DIVISOR
    return bound_tolerance, half_width / (_GRID_BOUND_DIVISOR if condition.is_cosine else _TYPICAL_VALUE_DIVISOR)
