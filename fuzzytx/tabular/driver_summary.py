"""The headline sentence that names the main drivers."""

from collections.abc import Collection, Sequence

from fuzzytx.tabular.table_model import ColumnImportance

# A headline names at most this many drivers, each with at least this importance, so that it stays short.
_MAX_NAMED_DRIVERS = 3
_MIN_NAMED_IMPORTANCE = 0.05


def describe_main_drivers(importances: Sequence[ColumnImportance], insignificant_columns: Collection[str]) -> str:
    """Return a sentence that names the most important significant columns, or "". A collinear group is one driver."""
    groups: dict[str, list[ColumnImportance]] = {}
    for entry in importances:
        if entry.column not in insignificant_columns:
            groups.setdefault(entry.group or entry.column, []).append(entry)
    ranked_groups = sorted(
        ((sum(entry.importance for entry in group), group) for group in groups.values()), reverse=True
    )
    texts = [
        f"{_format_group(group)} ({importance:.0%})"
        for importance, group in ranked_groups[:_MAX_NAMED_DRIVERS]
        if importance >= _MIN_NAMED_IMPORTANCE
    ]
    if len(texts) < 2:
        return f" The main driver is {texts[0]}." if texts else ""
    return f" The main drivers are {', '.join(texts[:-1])} and {texts[-1]}."


def _format_group(group: Sequence[ColumnImportance]) -> str:
    """Name a group of collinear columns after its most important member."""
    first_name, *other_names = (f"`{entry.column}`" for entry in group)
    if len(other_names) < 2:
        return f"{first_name} with its near copy {other_names[0]}" if other_names else first_name
    return f"{first_name} with its {len(other_names)} near copies"
