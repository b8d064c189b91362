"""Rules about one column, from a table to a report: by the default search, or from the cells of the paper's grid."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import IntArray
from fuzzytx.core.partition import Basis
from fuzzytx.events import log_warning
from fuzzytx.grid.grid_model import expand_node_counts
from fuzzytx.inspection.performance import build_performance_reference
from fuzzytx.io import names
from fuzzytx.preprocessing.categories import ANONYMOUS_CATEGORY
from fuzzytx.preprocessing.column_selection import is_code_column
from fuzzytx.preprocessing.column_types import report_code_columns
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.training_data import ColumnRoles, TrainingData, prepare_training_data, validate_table
from fuzzytx.result.result import Result
from fuzzytx.rule_mining import grid_rules, search_data
from fuzzytx.rule_mining.decision_list import fit_decision_list, predict_leave_one_out
from fuzzytx.rule_mining.report import build_rules_report
from fuzzytx.rule_mining.rule import Rule
from fuzzytx.rule_mining.rules_model import RulesModel
from fuzzytx.rule_mining.search import SearchConstraints, mine_rules
from fuzzytx.rule_mining.token_screening import add_token_features
from fuzzytx.tabular.grid_methods import build_grid_spec

# A searched condition selects a column, a threshold and a rank in the list, which all flatter the training scores.
_SELECTIONS_PER_CONDITION = 3


def mine_rules_by_search(
    table: pd.DataFrame, roles: ColumnRoles, constraints: SearchConstraints, context: Sequence[float] | None, seed: int
) -> Result:
    """Search some rows for rules, and report those that the other rows confirm."""
    data = _prepare_data(table, dataclasses.replace(roles, learn_features=True))
    data, search_rows, tokens = add_token_features(data, search_data.split_search_rows(data, seed))
    rules, order, best_rejected, is_miss_significant = mine_rules(
        data.features, search_data.scale_target(data.target), search_rows, constraints
    )
    model = _add_decision_list(search_data.build_rules_model(data, "auto", rules, context, tokens), rules, order, data)
    best_rejected = best_rejected and search_data.unscale_rule(best_rejected, data.target.error_scale)
    return build_rules_report(data, model, best_rejected, (constraints.min_support, 0.0), not is_miss_significant)


def mine_rules_by_grid(
    table: pd.DataFrame,
    roles: ColumnRoles,
    *,
    node_counts: Sequence[int] | None,
    basis: Basis,
    min_support: float | None,
    min_confidence: float,
    top: int | None,
    context: Sequence[float] | None,
) -> Result:
    """Report the `top` cells of one grid that reach `min_support` and `min_confidence`, as a rule each."""
    data = _prepare_data(table, dataclasses.replace(roles.adjust_for_grid(node_counts), detect_entities=False))
    spec = build_grid_spec(data, basis, 0)
    thresholds = (grid_rules.DEFAULT_MIN_SUPPORT if min_support is None else min_support, min_confidence)
    node_counts = expand_node_counts(spec, node_counts) or [grid_rules.DEFAULT_NODE_COUNT] * len(spec.category_counts)
    rules, best_rejected, empty_cell_count = grid_rules.mine_grid_rules(
        data.features.get_block(), search_data.scale_target(data.target), spec, node_counts, *thresholds
    )
    rules = [rule for rule in rules if not _has_anonymous_category(rule, data.encoding)]
    data.summary["empty_cells"] = empty_cell_count
    if empty_cell_count:
        log_warning(
            f"the grid is not dense: no row is in {empty_cell_count:,} of its cells, so no rule is about those."
        )
    model = _add_decision_list(
        search_data.build_rules_model(data, "grid", rules[:top], context), rules[:top], None, data
    )
    best_rejected = best_rejected and search_data.unscale_rule(best_rejected, data.target.error_scale)
    return build_rules_report(data, model, best_rejected, thresholds)


def _add_decision_list(
    model: RulesModel, rules: Sequence[Rule], order: IntArray | None, data: TrainingData
) -> RulesModel:
    """Return `model` with the decision list of the scaled `rules`, and its performance on `data`."""
    decision_list = fit_decision_list(rules, order, data.features, data.target)
    predictions = predict_leave_one_out(rules, decision_list, data.features, data.target)
    reference = build_performance_reference(data.target, predictions, data.groups, data.positive_index)
    if reference and decision_list.order is not None:
        condition_count = sum(len(rules[k].conditions) for k in decision_list.order)
        reference = reference.inflate_errors(_SELECTIONS_PER_CONDITION * condition_count)
    return dataclasses.replace(model, decision_list=decision_list, performance_reference=reference)


def _has_anonymous_category(rule: Rule, encoding: Encoding) -> bool:
    """Return whether `rule` is about a category with a single training row, which it would disclose and never match."""
    return any(
        encoding.inputs[condition.column_index].decode(np.array([condition.typical_value]))[0] == ANONYMOUS_CATEGORY
        for condition in rule.conditions
        if encoding.inputs[condition.column_index].categories
    )


def _prepare_data(table: pd.DataFrame, roles: ColumnRoles) -> TrainingData:
    """Return the training data. A target of codes is classes, because "store number is high" is not a usable rule."""
    table = validate_table(table)
    requested_types = roles.match_requested_types(list(table.columns))
    target_name = names.find_column(roles.target, list(table.columns))
    has_codes = target_name in requested_types.categorical
    if roles.detect_codes and target_name and not has_codes and is_code_column(table[target_name]):
        report_code_columns([target_name])
        has_codes = True
    return prepare_training_data(table, roles, "class" if has_codes else "either")
