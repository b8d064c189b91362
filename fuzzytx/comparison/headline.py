"""The headline of a comparison."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fuzzytx.comparison.decomposition import Decomposition, GapPart
from fuzzytx.comparison.estimates import SamplingDesign
from fuzzytx.io.parsing.scalars import format_grouped_number

# Further parts are left to the table, so that the headline stays within three lines.
_MAX_NAMED_PARTS = 3
# The values get up to this many significant digits, if they would otherwise look equal.
_DIGIT_RANGE = (3, 10)


def describe_measure(summary: Mapping[str, Any]) -> str:
    """Return what is compared, such as "mean `price`" or "rate of `churn` = `yes`"."""
    is_sum = summary["aggregate"] == "sum"
    if summary["positive"] is None:
        return f"{'total' if is_sum else 'mean'} `{summary['target']}`"
    return f"{'count' if is_sum else 'rate'} of `{summary['target']}` = `{summary['positive']}`"


def build_headline(decomposition: Decomposition, design: SamplingDesign, summary: Mapping[str, Any]) -> str:
    """State the two values and the gap, and then its largest significant parts, or that it is chance."""
    is_percentage = summary["positive"] is not None and summary["aggregate"] == "mean"
    factor = 100 if is_percentage else 1

    def format_change(value: float, unit: str = " points" if is_percentage else "") -> str:
        return f"{'+' if value > 0 else ''}{format_grouped_number(factor * value)}{unit}"

    difference = decomposition.difference
    baseline_text, current_text = (
        text + "%" * is_percentage for text in _format_distinct_values(*(factor * np.array(decomposition.values)))
    )
    low, high = (format_change(bound, "") for bound in difference.interval)
    opening = (
        f"The {describe_measure(summary)} is {current_text} where `{summary['by']}` is `{summary['current']}`, "
        f"against {baseline_text} for `{summary['baseline']}`: {format_change(difference.value)}"
    )
    if not decomposition.has_finding:
        return f"{opening}, which is no more than chance (p = {difference.p_value:.2g})."
    sentences = [f"{opening} (95% interval {low} to {high})."]
    parts = sorted(
        (part for part in decomposition.parts if part.is_significant), key=lambda part: -abs(part.estimate.value)
    )
    clauses = [f"{format_change(part.estimate.value)} from {_describe_part(part, design)}" for part in parts]
    if not clauses:
        sentences.append("No single part of it is significant.")
    else:
        introduction = "Its largest parts" if len(clauses) > _MAX_NAMED_PARTS else "Beyond chance"
        sentences.append(f"{introduction}: {'; '.join(clauses[:_MAX_NAMED_PARTS])}.")
    rate = decomposition.total_rate
    mix = sum(part.estimate.value for part in decomposition.parts if part.effect == "mix")
    has_named_mix = any(part.effect == "mix" for part in parts)
    if rate.is_significant and has_named_mix and rate.estimate.value * (rate.estimate.value + mix) < 0:
        sentences.append(
            f"The mix reverses the change of rate, which is {format_change(rate.estimate.value)} (Simpson's paradox)."
        )
    return " ".join(sentences)


def _format_distinct_values(first: float, second: float) -> tuple[str, str]:
    for digit_count in range(_DIGIT_RANGE[0], _DIGIT_RANGE[1] + 1):
        texts = format_grouped_number(float(first), digit_count), format_grouped_number(float(second), digit_count)
        if texts[0] != texts[1] or first == second:
            break
    return texts


def _describe_part(part: GapPart, design: SamplingDesign) -> str:
    segment = part.segment
    if part.effect == "volume":
        return f"volume ({design.row_counts[0]:,} to {design.row_counts[1]:,} rows)"
    if not segment.conditions:
        return "the rate of all rows" if part.effect == "rate" else "the mix of the other columns together"
    if part.effect == "rate":
        conditions = (
            f"`{name}` is `{label}`" for name, label in zip(segment.column_names, segment.labels, strict=True)
        )
        return f"the rate where {' and '.join(conditions)}"
    shares = design.compute_means(segment.compute_mask(len(design.is_current)))
    baseline_share, current_share = _format_distinct_values(100 * shares[0], 100 * shares[1])
    share_change = f"`{segment.labels[0]}`: {baseline_share}% to {current_share}% of the rows"
    return f"the mix of `{segment.column_names[0]}` ({share_change})"
