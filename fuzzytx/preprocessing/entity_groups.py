"""Grouping of a table's rows by an entity that `model_selection.entities` detects, if the user names no group."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.events import log_warning
from fuzzytx.messages import format_list, format_option
from fuzzytx.model_selection import entities
from fuzzytx.model_selection.duplicates import find_duplicate_rows
from fuzzytx.preprocessing.encoding import InputField

# A price that is constant per product and a label that is constant per customer differ only in the column's name.
_IDENTIFIER_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid|key)$|^id[\W_])|[a-z]I[Dd]$"
    r"|(?i:^(?:customer|client|user|member|account|patient|subject|participant|person|employee|student|household)"
    r"[\W_]?(?:id|name|no\.?|nr\.?|number|code|ref)?$)"
)


class EntityGroups(NamedTuple):
    """The columns that identify the entity, and each row's group code."""

    column_names: list[str]
    groups: IntArray


def detect_entity_groups(
    fields: Sequence[InputField], features: Features, unused_columns: pd.DataFrame, target: Target | None
) -> EntityGroups | None:
    """Return the result of `find_entity_groups`, and log a notice if there are groups."""
    entity = find_entity_groups(fields, features, unused_columns, target)
    if entity:
        log_warning(
            f"{describe_entity(entity.column_names)}, so they are held out together "
            f"({entity.groups.max() + 1:,} groups), and the scores apply to new groups. "
            f"Use {format_option('group')} to group by other columns."
        )
    return entity


def describe_entity(key_names: Sequence[str]) -> str:
    """Return the first clause of a notice about the entity that `key_names` identify."""
    return f"rows with the same {format_list(map(repr, key_names))} are not independent"


def find_entity_groups(
    fields: Sequence[InputField],
    features: Features,
    unused_columns: pd.DataFrame,
    target: Target | None,
    population_row_count: int | None = None,
) -> EntityGroups | None:
    """Return the groups of rows that must share a fold, or None if the rows are independent.

    Args:
        fields: The input fields.
        features: Their values.
        unused_columns: The columns that are not inputs, for the same rows.
        target: The target, or None if each input is the target in turn.
        population_row_count: The size of the whole table, if the rows are only a part of it.
    """
    if features.row_count < 2 * entities.MIN_ENTITY_COUNT:
        return None
    rows = entities.sample_rows(features, population_row_count or features.row_count)
    if not features.has_unique_rows:
        # Duplicates already share a fold, and would make every column look like a key.
        sample_target = Target(np.zeros(len(rows))) if target is None else target.take_rows(rows)
        duplicates = find_duplicate_rows(features.take_rows(rows), sample_target)
        rows = rows[np.unique(duplicates.groups, return_index=True)[1]]
    # A date's first field is its time, which determines its calendar fields.
    feature_indices = {field.column: j for j, field in reversed(list(enumerate(fields)))}

    def get_key_values(name: str, row_indices: IntArray | slice) -> FloatArray:
        if name in feature_indices and fields[feature_indices[name]].field_type == "text":
            return _encode_unused_column(pd.Series(features.columns[feature_indices[name]][row_indices]))
        if name in feature_indices:
            return features.select_columns([feature_indices[name]]).get_block(row_indices).ravel()
        return _encode_unused_column(unused_columns[name].iloc[row_indices])

    roles = {name: _get_role(fields[j]) for name, j in feature_indices.items()}
    names = sorted([*feature_indices, *unused_columns.columns])
    columns = [
        entities.KeyColumn(
            name, get_key_values(name, rows), roles.get(name, "unused"), bool(_IDENTIFIER_NAME.search(name))
        )
        for name in names
    ]
    if target is None:
        key_names = entities.find_entity_key_without_target(columns)
    else:
        key_names = entities.find_entity_key(columns, target.take_rows(rows))
    if not key_names:
        return None
    groups = entities.encode_entities([get_key_values(name, slice(None)) for name in key_names])
    return EntityGroups(key_names, groups)


def _get_role(field: InputField) -> Literal["number", "category", "date"]:
    if field.column_type == "date":
        return "date"
    return "category" if field.categories or field.field_type == "text" else "number"


def _encode_unused_column(column: pd.Series[Any]) -> FloatArray:
    """Return a code per value, with NaN for a blank. Measurements and nested values are not keys, and are all NaN."""
    no_keys = np.full(len(column), np.nan)
    if pd.api.types.is_float_dtype(column):
        numbers = column.to_numpy(float, na_value=np.nan)
        if (np.floor(numbers) < numbers).any():
            return no_keys
    try:
        codes, values = pd.factorize(column)
    except TypeError, NotImplementedError:
        return no_keys
    blank_codes = np.flatnonzero(values.astype(object) == "")
    return np.where((codes < 0) | np.isin(codes, blank_codes), np.nan, codes)
