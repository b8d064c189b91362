"""Removal of what no rule uses from a rules model, so that it holds no other value of the training table."""

import dataclasses

import numpy as np

from fuzzytx.preprocessing.anonymization import mark_columns_unused
from fuzzytx.preprocessing.encoding import InputField
from fuzzytx.rule_mining.conditions import Condition
from fuzzytx.rule_mining.rules_model import RulesModel


def prune_model(model: RulesModel) -> RulesModel:
    """Return `model` without the tokens and the columns that no rule uses, which `predict` then does not require."""
    model = _prune_whole_texts(_prune_tokens(model))
    used_columns = {model.get_field(condition).column for rule in model.rules for condition in rule.conditions}
    unused_columns = {field.column for field in model.encoding.inputs} - used_columns
    unused_percentages = model.parsing_metadata.percentage_maxima.keys() - {*used_columns, model.target}
    return dataclasses.replace(
        model,
        encoding=mark_columns_unused(model.encoding, unused_columns),
        parsing_metadata=model.parsing_metadata.without_cell_values(unused_percentages),
    )


def _list_used_features(model: RulesModel) -> list[int]:
    return sorted({condition.column_index for rule in model.rules for condition in rule.conditions})


def _prune_tokens(model: RulesModel) -> RulesModel:
    input_count = len(model.encoding.inputs)
    token_features = [j for j in _list_used_features(model) if j >= input_count]
    new_indices = {j: new_index for new_index, j in enumerate(token_features, input_count)}

    def renumber(condition: Condition) -> Condition:
        j = condition.column_index
        return dataclasses.replace(condition, column_index=new_indices.get(j, j))

    return dataclasses.replace(
        model,
        rules=tuple(
            dataclasses.replace(rule, conditions=tuple(map(renumber, rule.conditions))) for rule in model.rules
        ),
        tokens=tuple(model.tokens[j - input_count] for j in token_features),
    )


def _prune_whole_texts(model: RulesModel) -> RulesModel:
    """Return `model` without the categories of a text column whose rules use only its tokens."""
    encoding = model.encoding
    used_features = _list_used_features(model)
    text_columns = {field.column for field in encoding.inputs if field.field_type == "text"}
    is_pruned = [field.column in text_columns and j not in used_features for j, field in enumerate(encoding.inputs)]
    inputs = tuple(
        InputField(field.column, "text") if is_pruned[j] else field for j, field in enumerate(encoding.inputs)
    )
    # A text is encoded as a hash, which has no range.
    low, high = np.where(is_pruned, -np.inf, encoding.low), np.where(is_pruned, np.inf, encoding.high)
    return dataclasses.replace(model, encoding=dataclasses.replace(encoding, inputs=inputs, low=low, high=high))
