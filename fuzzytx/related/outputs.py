"""The columns `status` and `reason_*` of a prediction, restated for the aggregates among its inputs."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.related.aggregates import RelatedTable
from fuzzytx.related.wording import AggregateFormatter

_MISSING_PREFIX = "missing: "


def drop_missing_statuses(statuses: pd.Series[Any], aggregate_names: Collection[str]) -> pd.Series[Any]:
    """Return `statuses` without any note that an aggregate is missing, which only means that there was no such row."""

    def clean_clause(clause: str) -> str:
        if not clause.startswith(_MISSING_PREFIX):
            return clause
        names = [name for name in clause.removeprefix(_MISSING_PREFIX).split(", ") if name not in aggregate_names]
        return _MISSING_PREFIX + ", ".join(names) if names else ""

    codes, texts = pd.factorize(statuses)
    cleaned_texts = ["; ".join(filter(None, map(clean_clause, text.split("; ")))) or "ok" for text in texts]
    return pd.Series(cleaned_texts, dtype=statuses.dtype).take(codes).set_axis(statuses.index)


def rewrite_reasons(reasons: pd.Series[Any], rows: pd.DataFrame, tables: Sequence[RelatedTable]) -> pd.Series[Any]:
    """Return `reasons` with `orders.recency is 94 (+0.8)` as `no order in 94 days (+0.8)`."""
    texts = reasons.to_numpy(object, copy=True)
    input_names = reasons.str.replace(r"(?s) .*", "", regex=True)
    row_indices_by_name = pd.Series(np.arange(len(reasons))).groupby(input_names.to_numpy()).indices
    for table in tables:
        formatter = AggregateFormatter(table)
        for entry in table.aggregates:
            row_indices = row_indices_by_name.get(entry.name)
            if row_indices is None:
                continue
            if entry.statistic == "levels":
                phrases = reasons.iloc[row_indices].str.removeprefix(f"{entry.name} ")
                for pattern, replacement in formatter.list_level_replacements(entry):
                    phrases = phrases.str.replace(pattern, replacement, regex=True)
                texts[row_indices] = phrases
                continue
            values, value_indices = np.unique(rows[entry.name].to_numpy(float)[row_indices], return_inverse=True)
            value_phrases = np.array([formatter.describe_value(entry, value) for value in values.tolist()], object)
            contributions = reasons.iloc[row_indices].str.replace(r"(?s)^.* \(", " (", regex=True)
            texts[row_indices] = value_phrases[value_indices] + contributions.to_numpy(object)
    return pd.Series(texts, reasons.index, reasons.dtype)
