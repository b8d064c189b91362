"""A table model or a rules model as one SELECT statement.

The query encodes the columns that the model uses, and materializes one row of features per source row. Each of those
is streamed through a cross join with the smooth terms and the trees, and the components of its active cells are summed.
Memory therefore grows with the rows plus the model, never with their product.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.exceptions import UsageError
from fuzzytx.io.names import prefix_conflicting_names
from fuzzytx.messages import format_option
from fuzzytx.models.base import Model, PredictOptions
from fuzzytx.options.related import AsOf
from fuzzytx.predictor import ScoringFormula
from fuzzytx.related.model import RelatedModel
from fuzzytx.rule_mining.rules_model import RulesModel
from fuzzytx.sql.decision_list import build_rule_number, build_rule_outputs, build_word_columns
from fuzzytx.sql.dialects import Dialect
from fuzzytx.sql.encoding import build_feature_ctes
from fuzzytx.sql.identifiers import check_distinct_names, check_name_lengths
from fuzzytx.sql.oblivious_trees import SplitInputs, build_split_inputs, build_tree_ctes
from fuzzytx.sql.related_levels import replace_level_inputs
from fuzzytx.sql.related_tables import JOINED_TABLE, ROW_NUMBER_COLUMN, build_related_ctes
from fuzzytx.sql.smooth_terms import build_position_columns, build_smooth_term_ctes, list_used_features
from fuzzytx.sql.syntax import format_literal, format_sum, quote_identifier
from fuzzytx.tabular.table_model import TableModel


class _Source(NamedTuple):
    """The rows to score.

    Attributes:
        table: The quoted name of their table or CTE.
        passthrough_names: The columns that are copied to the output.
        ctes: The CTEs that define `table`, if any.
        order_column: The column that gives the order of the output, if that of `table` does not.
    """

    table: str
    passthrough_names: Sequence[str]
    ctes: dict[str, str]
    order_column: str | None = None


def build_prediction_query(
    model: Model,
    table_name: str,
    passthrough_names: Sequence[str],
    dialect: Dialect,
    as_of: AsOf = None,
    cutoff: float | None = None,
) -> str:
    """Return a query for the `passthrough_names` columns, `prediction` and any class probabilities, in row order.

    `table_name` is unquoted, and may be qualified with dots. `as_of` is the cutoff of any related tables, and `cutoff`
    the probability from which the positive class is predicted.
    """
    model.validate_options(PredictOptions(cutoff=cutoff))
    table_path = table_name.split(".")
    source = _Source(".".join(map(quote_identifier, table_path)), passthrough_names, {})
    if isinstance(model, RelatedModel):
        main_names = [*passthrough_names, *model.get_required_columns([])]
        related_ctes = build_related_ctes(model, table_path, main_names, as_of, dialect)
        source = _Source(JOINED_TABLE, passthrough_names, related_ctes, ROW_NUMBER_COLUMN)
        model = replace_level_inputs(model)
    elif as_of is not None:
        raise UsageError(f"the model was trained without related tables, so it cannot use {format_option('as_of')}.")
    if isinstance(model, RulesModel):
        return _build_rules_query(model, source, dialect)
    if not isinstance(model, TableModel):
        raise _make_unsupported_model_error()
    if cutoff is not None:
        model = dataclasses.replace(model, cutoff=cutoff)
    features = model.encoding.features
    predictor = model.predictor.extend_to_unseen_values(range(len(features)))
    formula = predictor.to_formula()
    if formula is None:
        raise _make_unsupported_model_error()
    tree_ensemble = predictor.tree_ensemble if isinstance(predictor, BoostedModel) else None

    feature_indices = set(list_used_features(formula))
    if tree_ensemble:
        feature_indices.update(j for mapper in tree_ensemble.bin_mappers for j in mapper.columns)
    ctes, carried_aliases = _read_source_table(model, source, feature_indices, dialect)
    if model.exposure_column:
        carried_aliases.append("exposure")
    split_inputs = build_split_inputs(tree_ensemble) if tree_ensemble else SplitInputs({}, {}, "")
    expressions = build_position_columns(formula) | split_inputs.columns
    row_columns = ["r", *carried_aliases, *(f"{expression} AS {alias}" for alias, expression in expressions.items())]
    ctes |= split_inputs.ctes
    ctes["fx_rows AS MATERIALIZED"] = "SELECT " + ",\n".join(row_columns) + f"\nFROM fx_features{split_inputs.joins}"

    sum_tables = []
    if len(formula.terms):
        ctes |= build_smooth_term_ctes(formula, [bool(feature.categories) for feature in features], dialect)
        sum_tables.append("fx_smooth_sums")
    if tree_ensemble:
        ctes |= build_tree_ctes(tree_ensemble, dialect)
        sum_tables.append("fx_cut_sums")
    scores = [f"{score} AS s{k}" for k, score in enumerate(_build_scores(formula, sum_tables))]
    joins = "".join(f" LEFT JOIN {table} ON {table}.r = fx_rows.r" for table in sum_tables)
    score_columns = ", ".join(["fx_rows.r AS r", *carried_aliases, *scores])
    ctes["fx_scores AS"] = f"SELECT {score_columns}\nFROM fx_rows{joins}{dialect.optimization_fence}"

    responses = predictor.build_inverse_link_sql([f"s{k}" for k in range(len(scores))])
    predictions = _build_class_outputs(model, responses) if model.labels else [_build_prediction(model, responses[0])]
    prediction_names = ["prediction", *(f"p_{label}" for label in model.labels)]
    return _assemble_query(ctes, source, dict(zip(prediction_names, predictions, strict=True)), dialect)


def _build_rules_query(model: RulesModel, source: _Source, dialect: Dialect) -> str:
    """Return the query of a decision list, which also has the column `rule_number`."""
    decision_list = model.decision_list
    if decision_list is None or decision_list.order is None:
        raise _make_unsupported_model_error()
    order = decision_list.order.tolist()
    input_indices = {model.get_input_index(condition) for k in order for condition in model.rules[k].conditions}
    ctes, carried_aliases = _read_source_table(model, source, input_indices, dialect)
    words = build_word_columns(model, input_indices, dialect)
    ctes["fx_words AS"] = f"SELECT {', '.join(['*', *words])}\nFROM fx_features{dialect.optimization_fence}"
    columns = ", ".join(["r", *carried_aliases, f"{build_rule_number(model, order, dialect)} AS n"])
    ctes["fx_scores AS"] = f"SELECT {columns}\nFROM fx_words{dialect.optimization_fence}"
    return _assemble_query(ctes, source, build_rule_outputs(model, decision_list, "fx_scores.n"), dialect)


def _read_source_table(
    model: TableModel | RulesModel, source: _Source, feature_indices: Set[int], dialect: Dialect
) -> tuple[dict[str, str], list[str]]:
    """Return the CTEs up to `fx_features`, and its aliases to carry: k0, k1, ..., and any `source_row`."""
    _check_source_names(model, dialect)
    carried_columns = {f"k{k}": name for k, name in enumerate(source.passthrough_names)}
    if source.order_column:
        carried_columns["source_row"] = source.order_column
    feature_ctes = build_feature_ctes(model, source.table, carried_columns, feature_indices, dialect)
    return source.ctes | feature_ctes, list(carried_columns)


def _assemble_query(ctes: Mapping[str, str], source: _Source, outputs: Mapping[str, str], dialect: Dialect) -> str:
    """Return the SELECT of the passthrough columns and of `outputs`, by their names, from the CTE `fx_scores`."""
    expressions = [*(f"k{k}" for k in range(len(source.passthrough_names))), *outputs.values()]
    output_names = _list_output_names(list(outputs), source.passthrough_names, dialect)
    output_columns = [
        f"{expression} AS {quote_identifier(name)}" for expression, name in zip(expressions, output_names, strict=True)
    ]
    with_clause = ",\n".join(f"{header} (\n{query}\n)" for header, query in ctes.items())
    order_alias = "source_row" if source.order_column else "r"
    final_select = f"SELECT {', '.join(output_columns)}\nFROM fx_scores ORDER BY fx_scores.{order_alias}"
    return f"SELECT * FROM (\nWITH {with_clause}\n{final_select}\n) AS predictions\n"


def _make_unsupported_model_error() -> UsageError:
    return UsageError(
        "SQL export supports only the models of `dependency` and `classify`, of `mfad` except with "
        f"{format_option('method', 'subsets')}, and of `rules` except with {format_option('method', 'grid')}.",
        "use `predict`.",
    )


def _list_output_names(
    prediction_names: Sequence[str], passthrough_names: Sequence[str], dialect: Dialect
) -> list[str]:
    """Return the column names that `predict` gives, or raise if the database cannot."""
    prediction_names = prefix_conflicting_names(prediction_names, passthrough_names)
    check_name_lengths(prediction_names, dialect)
    output_names = [*passthrough_names, *prediction_names]
    check_distinct_names(output_names, output_names, dialect)
    return output_names


def _check_source_names(model: TableModel | RulesModel, dialect: Dialect) -> None:
    """Raise if the database could resolve a column that the model reads to another column of the training table."""
    exposure_column = model.exposure_column if isinstance(model, TableModel) else None
    used_names = [*model.encoding.column_types, *filter(None, [exposure_column])]
    check_distinct_names(used_names, [*used_names, *model.encoding.unused_columns, model.target], dialect)


def _build_scores(formula: ScoringFormula, sum_tables: Sequence[str]) -> list[str]:
    """Return each output's raw score from `sum_tables`, which have its summed value followed by any summed slopes."""
    regressors = ["1"]
    if formula.coordinate_frame is not None:
        for j, (low, high, center, scale) in enumerate(formula.coordinate_frame.T.tolist()):
            lower, upper = format_literal(low), format_literal(high)
            clamped = f"CASE WHEN p{j} < {lower} THEN {lower} WHEN p{j} > {upper} THEN {upper} ELSE p{j} END"
            regressors.append(f"coalesce(({clamped} - {format_literal(center)}) * {format_literal(scale)}, 0)")
    scores = []
    for k, intercept in enumerate(formula.intercept.tolist()):
        products = [
            f"coalesce({table}.s{k * len(regressors) + i}, 0) * {regressor}"
            for table in sum_tables
            for i, regressor in enumerate(regressors)
        ]
        total = format_sum(products or ["0"])
        score = f"{format_literal(intercept)} + {format_literal(float(formula.scale))} * {total}"
        scores.append(f"CAST({score} AS DOUBLE PRECISION)")
    return scores


def _build_prediction(model: TableModel, response: str) -> str:
    """Return a regression model's prediction: `response`, clipped to its bounds, times any exposure."""
    low, high = model.prediction_bounds
    cases = [
        f"WHEN {response} {operator} {format_literal(float(bound))} THEN {format_literal(float(bound))}"
        for operator, bound in [("<", low), (">", high)]
        if math.isfinite(bound)
    ]
    prediction = f"CASE {' '.join(cases)} ELSE {response} END" if cases else response
    return f"{prediction} * exposure" if model.exposure_column else prediction


def _build_class_outputs(model: TableModel, odds: Sequence[str]) -> list[str]:
    """Return the predicted label and each class's probability, from the unnormalized probabilities `odds`."""
    labels = model.labels
    probabilities = [f"{class_odds} / {format_sum(odds)}" for class_odds in odds]
    if model.cutoff is None:
        # The argmax. A class need only be compared with the later ones, since the earlier ones have lost.
        conditions = [" AND ".join(f"{odds[k]} >= {other}" for other in odds[k + 1 :]) for k in range(len(labels) - 1)]
        cases = [f"WHEN {condition} THEN {format_literal(labels[k])}" for k, condition in enumerate(conditions)]
        default_label = labels[-1]
    else:
        is_positive = f"{probabilities[model.positive_index]} >= {format_literal(float(model.cutoff))}"
        cases = [f"WHEN {is_positive} THEN {format_literal(labels[model.positive_index])}"]
        default_label = labels[1 - model.positive_index]
    return ["\n  ".join(["CASE", *cases, f"ELSE {format_literal(default_label)} END"]), *probabilities]
