"""`rules`: IF-THEN rules about one column or any, or about what goes together in baskets."""

import functools
import math
from collections.abc import Sequence

import pandas as pd

from fuzzytx.api.decorator import implement_command
from fuzzytx.api.related_tables import train_with_any_related
from fuzzytx.core.partition import Basis
from fuzzytx.exceptions import UsageError
from fuzzytx.io.atomic import StrPath
from fuzzytx.messages import format_list, format_option
from fuzzytx.options.command import build_from_options
from fuzzytx.options.option import ColumnLevels, ColumnNames, NodeCounts, to_node_counts
from fuzzytx.options.related import AsOf, RelatedTables
from fuzzytx.options.table_commands import RULES
from fuzzytx.preprocessing.training_data import ColumnRoles
from fuzzytx.result.result import Result
from fuzzytx.rule_mining.all_targets import mine_all_targets
from fuzzytx.rule_mining.baskets.report import mine_basket_rules
from fuzzytx.rule_mining.pipeline import mine_rules_by_grid, mine_rules_by_search
from fuzzytx.rule_mining.search import DEFAULT_MAX_ORDER, SearchConstraints

_DEFAULT_TOP = 10  # About as many rules as a reader takes in.
_DEFAULT_BASKET_TOP = 100  # Basket rules are looked up by product, so more of them are useful.
_MAX_SEARCH_TOP = 1000  # Bounds the time of the selection, which compares each rule with all earlier ones.


@implement_command(RULES)
def rules(
    table: pd.DataFrame,
    target: str | None = None,
    *,
    basket: ColumnNames = None,
    item: str | None = None,
    inputs: ColumnNames = None,
    ignore: ColumnNames = None,
    categorical: ColumnNames = None,
    ordinal: ColumnLevels = None,
    text: ColumnNames = None,
    weight: str | None = None,
    related: RelatedTables = None,
    key: ColumnNames = None,
    as_of: AsOf = None,
    related_time: ColumnNames = None,
    features: StrPath | bool | None = None,
    method: str = "auto",
    top: int | None = None,
    max_order: int | None = None,
    nodes: NodeCounts = None,
    basis: Basis | None = None,
    min_support: float | None = None,
    min_confidence: float | None = None,
    context: Sequence[float] | None = None,
    group: ColumnNames = None,
    seed: int = 0,
    jobs: int | None = None,
) -> Result:
    """Find conditions under which the mean of `target`, or the share of one of its classes, is unusual.

    An option that starts with a method's name is for that method only.

    Args:
        table: The rows, such as `read_table` returns.
    """
    keywords = locals()
    roles = build_from_options(ColumnRoles, keywords | {"target": "" if target is None else target})
    if context is not None and not (len(context) == 3 and -math.inf < context[0] < context[1] < context[2] < math.inf):
        raise UsageError(f"{format_option('context')} must be three increasing numbers; got {format_list(context)}.")
    default_top = _DEFAULT_BASKET_TOP if basket else _DEFAULT_TOP
    constraints = SearchConstraints(top or default_top, max_order or DEFAULT_MAX_ORDER, min_support or 0)
    if basket and item is not None:
        # A grid rule's confidence can exceed 1, so the declaration has no upper bound.
        if min_confidence is not None and min_confidence > 1:
            raise UsageError(
                f"{format_option('min_confidence')} must be in [0, 1] for baskets; got {min_confidence:g}."
            )
        return mine_basket_rules(table, basket, item, constraints, min_confidence or 0, seed)
    if method == "grid":
        mine_grid = functools.partial(
            mine_rules_by_grid,
            node_counts=to_node_counts(nodes),
            basis=basis or "cosine",
            min_support=min_support,
            min_confidence=min_confidence or 0,
            top=top,
            context=context,
        )
        return train_with_any_related(table, roles, keywords, mine_grid)
    if min_confidence is not None:
        alternatives = f"{format_option('basket')} or {format_option('method', 'grid')}"
        raise UsageError(f"{format_option('min_confidence')} requires {alternatives}.")
    if top is not None and top > _MAX_SEARCH_TOP:
        raise UsageError(f"{format_option('top')} must be in [1, {_MAX_SEARCH_TOP}]; got {top}.")
    if target is None:
        return mine_all_targets(table, roles, constraints, seed)
    search_rules = functools.partial(mine_rules_by_search, constraints=constraints, context=context, seed=seed)
    return train_with_any_related(table, roles, keywords, search_rules)
