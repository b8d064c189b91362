"""The entry point for basket rules: it encodes a table of order lines, mines it, and builds the `Result`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import IntArray
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.io import frames, names
from fuzzytx.messages import format_count, format_option
from fuzzytx.options.option import ColumnNames
from fuzzytx.preprocessing.categories import to_category_key
from fuzzytx.preprocessing.column_selection import warn_similar_categories
from fuzzytx.preprocessing.training_data import validate_table
from fuzzytx.result.charts import BarChart, Chart
from fuzzytx.result.result import Result, TableLayout
from fuzzytx.rule_mining.baskets.associations import Association, mine_associations
from fuzzytx.rule_mining.baskets.cooccurrence import BasketIndex
from fuzzytx.rule_mining.constants import SETTINGS
from fuzzytx.rule_mining.formatting import format_percentage, format_ratio
from fuzzytx.rule_mining.report import describe_confirmation
from fuzzytx.rule_mining.search import SearchConstraints

_COLUMNS = ["if_items", "then_item", "baskets", "support", "confidence", "lift", "holdout_confidence"]
_LAYOUT = TableLayout(
    is_primary=True,
    high_priority_columns=("then_item", "baskets", "confidence", "lift"),
    percent_columns=("confidence", "holdout_confidence"),
    note="Of the baskets with the if items, the confidence is the share that hold the then item too. The lift is "
    "that as a multiple of its share of all baskets. The support is the share of all baskets that hold both.",
)
# Each rule has two bars, so more rules make the chart too tall to read.
_MAX_CHARTED_RULES = 15


def mine_basket_rules(
    table: pd.DataFrame,
    basket: ColumnNames,
    item: str,
    constraints: SearchConstraints,
    min_confidence: float,
    seed: int,
) -> Result:
    """Mine association rules between items.

    Args:
        table: One row per order line.
        basket: The columns that jointly identify an order.
        item: The column that identifies the product.
        constraints: Limits on the number, the length and the support of the rules.
        min_confidence: Minimum confidence of a rule.
        seed: Seed of the split of the baskets into two halves.
    """
    table = frames.insert_index_columns(validate_table(table))
    key_columns = names.match_columns(basket, list(table.columns))
    item_column = names.match_column(item, list(table.columns))
    if item_column in key_columns:
        raise UsageError(
            f"{format_option('basket')} and {format_option('item')} must name different columns; "
            f"got {item_column!r} for both."
        )
    item_codes, item_labels = _encode_column(table[item_column])
    codes_by_key = [_encode_column(table[name], return_labels=False)[0] for name in key_columns]
    is_complete = np.min([item_codes, *codes_by_key], axis=0, initial=0) >= 0
    if not is_complete.any():
        raise FuzzytxError(f"no line has both a basket key and an item in column {item_column!r}.")
    if incomplete_count := int((~is_complete).sum()):
        log_warning(f"{format_count(incomplete_count, 'line')} with no basket or no item left out.")
    basket_codes = np.zeros(int(is_complete.sum()), np.int64)
    for key_codes in codes_by_key:
        basket_codes = pd.factorize(basket_codes * (key_codes.max() + 1) + key_codes[is_complete], sort=True)[0]
    index = BasketIndex(basket_codes, item_codes[is_complete])
    if oversized_count := int((index.basket_sizes > SETTINGS.max_basket_size).sum()):
        log_warning(
            f"counted in the measures, but not searched: {format_count(oversized_count, 'basket')} "
            f"of over {SETTINGS.max_basket_size} items."
        )
    halves = np.random.default_rng(seed).permutation(len(index.basket_sizes)) % 2
    rules = mine_associations(index, halves, constraints, min_confidence)
    if len(rules) == constraints.max_rules:
        log_warning(f"only the strongest {len(rules):,} rules are listed; {format_option('top')} lists more.")
    warn_similar_categories(item_column, item_labels)
    summary = {
        "method": "auto",
        "rows": len(basket_codes),
        "baskets": len(halves),
        "items": len(item_labels),
        "rules": len(rules),
    }
    return _build_report(
        rules,
        item_labels,
        summary,
        has_only_singletons=bool(index.basket_sizes.max() < 2),
        has_thresholds=bool(constraints.min_support or min_confidence),
    )


def _encode_column(column: pd.Series[Any], return_labels: bool = True) -> tuple[IntArray, list[str]]:
    """Return a column's codes, with -1 for missing values, and its labels in sorted order.

    Without `return_labels`, a column of numbers or dates is coded by value and has no labels, which is faster.
    """
    is_numeric_or_date = column.dtype.kind in "iufM"
    codes, unique_values = pd.factorize(column, sort=is_numeric_or_date)
    if is_numeric_or_date and not return_labels:
        return codes, []
    texts = pd.Series([to_category_key(value) or None for value in unique_values.tolist()], dtype="str")
    label_codes, labels = pd.factorize(texts, sort=True)
    return np.append(label_codes, -1)[codes], labels.tolist()


def _build_report(
    rules: Sequence[Association],
    item_labels: Sequence[str],
    summary: dict[str, Any],
    has_only_singletons: bool,
    has_thresholds: bool,
) -> Result:
    """Build the result. If there are no `rules`, the last two arguments select the explanation."""
    records = [
        (
            " + ".join(item_labels[item] for item in rule.antecedent),
            item_labels[rule.consequent],
            rule.basket_count,
            rule.support,
            rule.confidence,
            rule.lift,
            rule.holdout_confidence,
        )
        for rule in rules
    ]
    table = pd.DataFrame(records, columns=_COLUMNS)
    baskets_text = format_count(summary["baskets"], "basket")
    if rules:
        strongest = rules[0]
        antecedent_text = " and ".join(f"`{item_labels[item]}`" for item in strongest.antecedent)
        antecedent_count = round(strongest.basket_count / strongest.confidence)
        headline = (
            f"{format_count(len(rules), 'rule')} from {baskets_text}, {describe_confirmation(len(rules), 'baskets')}. "
            f"The strongest: of the {antecedent_count:,} baskets with {antecedent_text}, "
            f"{format_percentage(strongest.confidence)} also contain `{item_labels[strongest.consequent]}`, "
            f"a lift of {format_ratio(strongest.lift)}."
        )
    elif has_only_singletons:
        headline = (
            f"No rule: none of the {baskets_text} contains two items. "
            f"{format_option('basket')} must name the order on each of its lines."
        )
    elif has_thresholds:
        headline = (
            f"No rule in {baskets_text} reaches the minimum support and confidence. "
            f"Lower {format_option('min_support')} or {format_option('min_confidence')}, or leave them out."
        )
    else:
        headline = f"No association between items is significant in {baskets_text}."
    if not rules:
        log_warning(headline[0].lower() + headline[1:])
    return Result(
        command="rules",
        headline=headline,
        summary=summary,
        tables={"rules": table},
        charts=lambda: _build_charts(table) if rules else [],
        layouts={"rules": _LAYOUT},
        title="What goes together",
    )


def _build_charts(table: pd.DataFrame) -> list[Chart]:
    """Return a bar chart that compares each rule's confidence with its consequent's overall frequency."""
    top_rules = table.head(_MAX_CHARTED_RULES)
    frequencies = {
        "with the first": top_rules["confidence"].to_numpy(),
        "of all baskets": (top_rules["confidence"] / top_rules["lift"]).to_numpy(),
    }
    labels = [
        f"{antecedent} → {consequent}"
        for antecedent, consequent in zip(top_rules["if_items"], top_rules["then_item"], strict=True)
    ]
    return [
        BarChart("How often the second item is bought", "share of baskets", labels, frequencies, is_proportion=True)
    ]
