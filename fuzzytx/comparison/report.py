"""The `Result` of a comparison: its tables, its summary and its waterfall chart."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.comparison.comparison_data import ComparisonData
from fuzzytx.comparison.decomposition import Decomposition, GapPart
from fuzzytx.comparison.estimates import SamplingDesign
from fuzzytx.comparison.headline import build_headline, describe_measure
from fuzzytx.result.charts import Chart, WaterfallChart
from fuzzytx.result.glossary import GlossaryEntry
from fuzzytx.result.result import Result, TableLayout

_ALL_ROWS = "all rows"
_OTHER_COLUMNS = "other columns"
_EFFECT_ORDER = ("volume", "mix", "rate")
_LAYOUTS = {
    "contributions": TableLayout(
        row_limit="all",
        high_priority_columns=("effect", "segment", "contribution"),
        title="Parts of the gap",
        note="They add up to the difference. A mix is a change in the distribution of a column, at equal rates; its "
        "segment is the one that matters most to it. A rate is a change within a segment, beyond that of all rows.",
    ),
    "segments": TableLayout(
        row_limit="all",
        percent_columns=("baseline_share", "current_share"),
        title="The named segments",
        note="Each segment's share of the rows of a group, and the plain mean of the target there.",
    ),
    "parts": TableLayout(
        mixed_unit_columns=("baseline_mean", "current_mean"),
        title="Columns that make up the target",
        note="They are not credited, because they would only restate the gap.",
    ),
}
_GLOSSARY = {
    "target": GlossaryEntry("Column compared"),
    "by": GlossaryEntry("Column that defines the groups"),
    "baseline_value": GlossaryEntry("Value in the baseline", "results"),
    "current_value": GlossaryEntry("Value in the current group", "results"),
    "difference": GlossaryEntry("Difference", "results"),
    "lo_95": GlossaryEntry("Its 95% interval, from", "results"),
    "hi_95": GlossaryEntry("Its 95% interval, to", "results"),
    "p_value": GlossaryEntry("Its p-value", "results"),
    "volume": GlossaryEntry("From the number of rows (volume)", "results"),
    "mix": GlossaryEntry("From the mix of all columns", "results"),
    "rate": GlossaryEntry("From all changes of rate", "results"),
    "found": GlossaryEntry("The gap or a part of it is significant"),
    "grouped_by": GlossaryEntry("Columns whose equal rows count as one observation"),
}


def build_comparison_report(data: ComparisonData, decomposition: Decomposition, aggregate: str) -> Result:
    """Return the result of `compare`. `aggregate` is "mean" or "sum"."""
    design = SamplingDesign(data.is_current, data.clusters)
    parts = sorted(
        decomposition.parts,
        key=lambda part: (_EFFECT_ORDER.index(part.effect), not part.segment.conditions, -abs(part.estimate.value)),
    )
    difference = decomposition.difference
    summary = {
        "found": decomposition.has_finding,
        "aggregate": aggregate,
        "baseline_value": decomposition.values[0],
        "current_value": decomposition.values[1],
        "difference": difference.value,
        "lo_95": difference.interval[0],
        "hi_95": difference.interval[1],
        "p_value": difference.p_value,
        **{
            effect: math.fsum(part.estimate.value for part in parts if part.effect == effect)
            for effect in _EFFECT_ORDER
            if effect != "volume" or aggregate == "sum"
        },
        "rows": len(data.y),
        "baseline_rows": design.row_counts[0],
        "current_rows": design.row_counts[1],
        **data.summary,
    }
    contributions = pd.DataFrame(
        [[*_get_part_names(part), part.estimate.value, *part.estimate.interval, part.is_significant] for part in parts],
        columns=["column", "effect", "segment", "contribution", "lo_95", "hi_95", "significant"],
    )
    tables = {"contributions": contributions, "segments": _build_segment_table(parts, data, design)}
    if data.part_means:
        tables["parts"] = pd.DataFrame(
            [(name, *means) for name, means in data.part_means.items()],
            columns=["column", "baseline_mean", "current_mean"],
        )
    return Result(
        command="compare",
        headline=build_headline(decomposition, design, summary),
        summary=summary,
        tables=tables,
        charts=lambda: [_build_waterfall(contributions, summary)],
        layouts=_LAYOUTS,
        headline_keys=("found", "aggregate", "target", "positive", "by", "baseline", "current", "rows"),
        title=f"Why {summary['target']} differs between {summary['baseline']} and {summary['current']}",
        glossary=_GLOSSARY,
        results_heading="The gap",
    )


def _get_part_names(part: GapPart) -> tuple[str, str, str]:
    """Return a part's `column`, `effect` and `segment`."""
    if part.segment.conditions:
        return " + ".join(part.segment.column_names), part.effect, " + ".join(part.segment.labels)
    return "", part.effect, _OTHER_COLUMNS if part.effect == "mix" else _ALL_ROWS


def _build_segment_table(parts: Sequence[GapPart], data: ComparisonData, design: SamplingDesign) -> pd.DataFrame:
    rows = {}
    for part in parts:
        if part.segment.conditions:
            column, _, label = _get_part_names(part)
            mask = part.segment.compute_mask(len(data.y))
            shares = design.compute_means(mask)
            sums = design.compute_means(data.y * mask)
            means = [total / share if share else math.nan for total, share in zip(sums, shares, strict=True)]
            rows[column, label] = [column, label, *shares, *means]
    columns = ["column", "segment", "baseline_share", "current_share", "baseline_mean", "current_mean"]
    return pd.DataFrame(list(rows.values()), columns=columns)


def _label_bar(column: str, effect: str, segment: str) -> str:
    if effect == "volume":
        return effect
    if effect == "rate" and column:
        return f"rate: {column}, {segment}"
    return f"{effect}: {column or segment}"


def _build_waterfall(contributions: pd.DataFrame, summary: dict[str, Any]) -> Chart:
    labels = [_label_bar(*names) for names in contributions[["column", "effect", "segment"]].to_numpy()]
    return WaterfallChart(
        title="From the baseline to the current group",
        value_label=describe_measure(summary).replace("`", ""),
        start_label=summary["baseline"],
        start_value=summary["baseline_value"],
        end_label=summary["current"],
        labels=labels,
        changes=contributions["contribution"].to_numpy(),
        intervals=np.array([contributions["lo_95"], contributions["hi_95"]]),
        is_significant=contributions["significant"].to_numpy(),
        note="Each bar starts where the one above it ends. A line is the 95% interval of a bar's end, given its start. "
        "Gray bars are not significant.",
    )
