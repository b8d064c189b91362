"""The tables `tokens` and `derived`, which describe the learned features of a model, and the charts of its tokens."""

from collections.abc import Sequence

import pandas as pd

from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.result.charts import BarChart

_MAX_CHART_TOKENS = 15  # More bars are hard to tell apart.


def build_learned_tables(
    encoding: Encoding, drivers: Sequence[tuple[Sequence[int], float]], labels: Sequence[Label]
) -> dict[str, pd.DataFrame]:
    """Return those of the tables `tokens` and `derived` that have rows."""
    tables = {"tokens": _build_tokens_table(encoding, labels), "derived": _build_derived_table(encoding, drivers)}
    return {name: table for name, table in tables.items() if len(table)}


def _build_tokens_table(encoding: Encoding, labels: Sequence[Label]) -> pd.DataFrame:
    """Return the significant tokens, by decreasing explained variance. Of many classes, each has its own."""
    records = [
        {"column": model.column, "token": entry.token, "effect": entry.effect, "rows": entry.row_count}
        | ({"class": labels[model.output_classes[entry.output_index]]} if model.output_classes else {})
        for model in encoding.text_models
        for entry in model.effects
    ]
    variances = [entry.variance for model in encoding.text_models for entry in model.effects]
    return pd.DataFrame(
        [record for _, record in sorted(zip(variances, records, strict=True), key=lambda pair: -pair[0])]
    )


def _build_derived_table(encoding: Encoding, drivers: Sequence[tuple[Sequence[int], float]]) -> pd.DataFrame:
    """Return each significant derived feature with its share of the variance. An interaction is split equally."""
    records = [
        (encoding.features[j].name, importance / len(feature_indices))
        for feature_indices, importance in drivers
        for j in feature_indices
        if j >= len(encoding.inputs) and encoding.derived
    ]
    totals = pd.DataFrame(records, columns=["feature", "importance"]).groupby("feature", as_index=False).sum()
    return totals.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def build_token_chart(
    encoding: Encoding, column: str, target_name: str, labels: Sequence[Label], positive_index: int | None
) -> BarChart | None:
    """Return a bar chart of the strongest tokens of `column`, or None if it has none."""
    tokens = _build_tokens_table(encoding, labels)
    if tokens.empty or column not in set(tokens["column"]):
        return None
    tokens = tokens[tokens["column"] == column].head(_MAX_CHART_TOKENS).sort_values("effect", ascending=False)
    names = tokens["token"].tolist()
    value_label = f"change in {target_name}"
    if positive_index is not None:
        value_label = f"change in the probability of {labels[positive_index]}"
    elif labels:
        names = [f"{token} ({label})" for token, label in zip(names, tokens["class"], strict=True)]
        value_label = "change in the probability of the class"
    note = "What a row gains or loses by containing each, with the other columns and listed tokens held equal."
    return BarChart(f"Tokens of {column}", value_label, names, {"": tokens["effect"].to_numpy()}, note=note)
