"""Preparation of a table for analyses in which each column is the target in turn, and the others are its inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import IntArray
from fuzzytx.events import suppress_warnings
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.names import match_columns, to_natural_sort_key
from fuzzytx.preprocessing import column_selection, training_data
from fuzzytx.preprocessing.encoding import InputField, encode_features
from fuzzytx.preprocessing.entity_groups import detect_entity_groups
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale
from fuzzytx.preprocessing.targets import MIN_TARGET_ROWS

# A column with more categories is only an input. Each class of a target adds to the cost of its fit.
_MAX_TARGET_CLASS_COUNT = 30
# With fewer rows, too few are left to validate on.
_MIN_ROW_COUNT = 2 * MIN_TARGET_ROWS


class UsableColumns(NamedTuple):
    """The usable columns of a table, and a sample of its rows.

    Attributes:
        table: All rows of those columns, parsed.
        sample_indices: The sorted indices of the sampled rows.
        groups: The group index of each sampled row, if there are group columns or an entity is detected.
        exclusion_reasons: The reason for each excluded column, by its name.
        scales: The scale of each column that has one, by its name.
        entity_columns: The key columns of a detected entity.
    """

    table: pd.DataFrame
    sample_indices: IntArray
    groups: IntArray | None
    exclusion_reasons: dict[str, str]
    scales: dict[str, OrdinalScale]
    entity_columns: Sequence[str] = ()

    def summarize_entity(self) -> dict[str, list[str]]:
        """Return the summary entry `grouped_by` if an entity is detected."""
        return {"grouped_by": list(self.entity_columns)} if self.entity_columns else {}

    def build_input_fields(self, row_indices: IntArray | slice) -> list[InputField]:
        """Return the input fields of all columns, with the categories that occur in `row_indices`.

        A scale has no off-scale field, which would reveal a part of it when it is the target.
        """
        sample = self.table.iloc[row_indices]
        return [
            field
            for name in sample.columns
            for field in training_data.build_column_fields(sample[name], self.scales.get(name), name not in self.scales)
        ]


def select_columns_and_sample(
    table: pd.DataFrame, roles: training_data.ColumnRoles, max_row_count: int, seed: int
) -> UsableColumns:
    """Select the usable columns of `table`, and a random sample of at most `max_row_count` rows."""
    table = training_data.validate_table(table)
    group_names = match_columns(roles.group, list(table.columns))
    names = training_data.select_candidate_columns(list(table.columns), roles.inputs, roles.ignore, group_names)
    requested_types = roles.match_requested_types(list(table.columns))
    requested_types.check_columns_are_used(names, roles.target)
    columns = training_data.parse_input_columns(table, names, requested_types.column_names)
    exclusion_reasons: dict[str, str] = {}
    if not roles.inputs:
        names, exclusion_reasons = column_selection.select_usable_columns(columns, names)
    row_count = len(table)
    if len(names) < 2 or row_count < _MIN_ROW_COUNT:
        raise FuzzytxError(
            f"to relate the columns to each other, at least 2 usable columns and {_MIN_ROW_COUNT} rows are required; "
            f"got {len(names)} and {row_count}."
        )
    sample_indices = np.sort(
        np.random.default_rng(seed).choice(row_count, min(row_count, max_row_count), replace=False)
    )
    columns = columns[sorted(names, key=to_natural_sort_key)]
    scales = {name: scale for name in names if (scale := requested_types.find_scale(columns[name]))}
    columns_by_name = {name: columns[name] for name in columns.columns}
    for name, column in training_data.convert_code_columns(columns_by_name, roles, list(table.columns)).items():
        columns[name] = column
    usable = UsableColumns(columns, sample_indices, None, exclusion_reasons, scales)
    if group_names:
        return usable._replace(groups=training_data.encode_groups(table[group_names].iloc[sample_indices]))
    if not roles.detect_entities:
        return usable
    with suppress_warnings():  # The caller builds the fields again.
        fields = usable.build_input_fields(sample_indices)
    features = encode_features(fields, usable.table.iloc[sample_indices])
    entity = detect_entity_groups(fields, features, table.drop(columns=names).iloc[sample_indices], None)
    return usable._replace(groups=entity.groups, entity_columns=entity.column_names) if entity else usable


def find_unsupported_targets(fields: list[InputField]) -> dict[str, str]:
    """Return the reason for each column of `fields` that cannot be a target, by the column's name."""
    return {
        field.column: "dates" if field.column_type == "date" else f"over {_MAX_TARGET_CLASS_COUNT} categories"
        for field in fields
        if field.column_type == "date" or len(field.categories) > _MAX_TARGET_CLASS_COUNT
    }
