"""From a table and its column roles to the arrays of a comparison."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.comparison.column_screening import find_class_determinants, find_group_determinants, find_target_parts
from fuzzytx.comparison.row_selection import RowGroup, select_groups
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.io import frames, names
from fuzzytx.messages import format_count, format_option, suggest_choice
from fuzzytx.preprocessing import targets
from fuzzytx.preprocessing.categories import Label, normalize_case, to_category_key
from fuzzytx.preprocessing.column_selection import format_exclusion_reasons
from fuzzytx.preprocessing.encoding import TEXT_FIELD_TYPES, InputField, get_column_type
from fuzzytx.preprocessing.entity_groups import describe_entity
from fuzzytx.preprocessing.training_data import (
    ColumnRoles,
    TrainingData,
    encode_groups,
    parse_input_columns,
    prepare_training_data,
    validate_table,
)

MIN_GROUP_ROWS = 10
"""With fewer rows in a group, the variance of its mean is too uncertain for an interval."""

# Rows on which the columns are screened. More would not change which of them determine the groups or the target.
_SCREENING_ROW_COUNT = 5000
_PART_REASON = "part of the target"


@dataclass(frozen=True, kw_only=True)
class ComparisonData:
    """The rows of both groups that have a target.

    Attributes:
        y: The target; for classes, 1 in the positive class and otherwise 0.
        is_current: Whether each row is in the current group, and not in the baseline.
        fields: The inputs that may be credited. There may be none.
        features: Their values.
        clusters: A code from 0 per row, if rows with the same code are not independent.
        part_means: For each column that is part of the target, its mean in the baseline and in the current group.
        summary: The names of the columns and groups, and what was left out.
    """

    y: FloatArray
    is_current: BoolArray
    fields: list[InputField]
    features: Features
    clusters: IntArray | None
    part_means: dict[str, tuple[float, float]]
    summary: dict[str, Any]

    def take_rows(self, rows: IntArray) -> ComparisonData:
        """Return the rows at some indices."""
        return dataclasses.replace(
            self,
            y=self.y[rows],
            is_current=self.is_current[rows],
            features=self.features.take_rows(rows),
            clusters=None if self.clusters is None else np.unique(self.clusters[rows], return_inverse=True)[1],
        )


def sample_both_groups(is_current: BoolArray, max_row_count: int, seed: int) -> IntArray:
    """Return the indices of at most `max_row_count` rows in random order, with at most half of that from each group."""
    rng = np.random.default_rng(seed)
    if len(is_current) <= max_row_count:
        return rng.permutation(len(is_current))
    samples = [rng.permutation(np.flatnonzero(mask))[: max_row_count // 2] for mask in (~is_current, is_current)]
    return rng.permutation(np.concatenate(samples))


def prepare_comparison_data(
    table: pd.DataFrame, roles: ColumnRoles, by: str, baseline: object, current: object
) -> ComparisonData:
    """Select the two groups by the column `by`, and encode the target and the inputs of their rows."""
    table = validate_table(table)
    indexed_table = frames.insert_index_columns(table)
    available = list(indexed_table.columns)
    target_name, by = (names.match_column(name, available) for name in (roles.target, by))
    input_names = names.match_columns(roles.inputs, available)
    if by in [target_name, *input_names]:
        role = "the target" if by == target_name else "an input"
        raise UsageError(f"{by!r} is {format_option('by')}, so it cannot be {role} too.")
    groups = select_groups(parse_input_columns(indexed_table, [by], roles.categorical)[by], baseline, current)
    is_selected = groups[0].row_mask | groups[1].row_mask
    requested_types = roles.match_requested_types(available)
    target_column = indexed_table[target_name][is_selected]
    if roles.positive is None and (scale := requested_types.find_scale(target_column)):
        target_column = pd.Series(scale.encode_target(target_column), name=target_name)
    y, positive = _encode_target(target_column, roles.positive)
    is_current = groups[1].row_mask[is_selected]
    for group, mask in zip(groups, (~is_current, is_current), strict=True):
        _check_group_size(group, int(np.isfinite(y[mask]).sum()), target_name, by)

    # The flag of the group is passed as an input, so that a table with no other column has one.
    selected_table = table[is_selected].assign(**{target_name: y, by: is_current.astype(np.int8)})
    roles = dataclasses.replace(
        roles,
        inputs=[*input_names, by] if input_names else None,
        ignore=[name for name in names.match_columns(roles.ignore, available) if name != by],
        categorical=[name for name in requested_types.categorical if name != target_name],
        ordinal={name: levels for name, levels in requested_types.ordinal.items() if name not in (target_name, by)},
        group=[name for name in names.match_columns(roles.group, available) if name != by],
        positive=None,
    )
    data = prepare_training_data(selected_table, roles, "number")
    summary = {"target": target_name, "positive": positive, "by": by}
    summary |= {"baseline": groups[0].label, "current": groups[1].label}
    if data.row_indices is not None:
        is_current = is_current[data.row_indices]
    return _select_creditable_inputs(data, is_current, summary, screens_parts=not input_names)


def _check_group_size(group: RowGroup, row_count: int, target_name: str, by: str) -> None:
    if row_count < MIN_GROUP_ROWS:
        raise FuzzytxError(
            f"too few rows: the group {group.label!r} of {by!r} has {format_count(row_count, 'row')} "
            f"with a value for {target_name!r}; at least {MIN_GROUP_ROWS} are required.",
            "compare larger groups or longer periods, in a table with one row per record and not per total.",
        )


def _encode_target(column: pd.Series[Any], positive: Label | None) -> tuple[FloatArray, Label | None]:
    """Return the numbers of `column`, or an indicator of its positive class with that class's label."""
    column = targets.parse_as_numbers(column) if positive is None else column
    if positive is None and get_column_type(column) == "number":
        values = column.to_numpy(float, na_value=np.nan)
        return values, 1 if np.array_equal(np.unique(values[~np.isnan(values)]), [0, 1]) else None
    codes, labels = targets.encode_target(column, "class")
    if len(labels) == 2:
        index = targets.resolve_positive_class(positive, labels, Target.from_values(codes[codes >= 0], 2))
    elif positive is None:
        raise UsageError(
            f"the target {str(column.name)!r} must hold numbers or two classes; got {len(labels):,} classes.",
            f"name the class whose rate to compare with {format_option('positive', ...)}.",
        )
    else:
        keys = [normalize_case(to_category_key(label)) for label in labels]
        if (key := normalize_case(to_category_key(positive))) not in keys:
            raise UsageError(
                f"{format_option('positive')} must be a class of {str(column.name)!r}; got {positive!r}.",
                suggest_choice(str(positive), map(str, labels)),
            )
        index = keys.index(key)
    assert index is not None
    return np.where(codes < 0, np.nan, codes == index), labels[index]


def _select_creditable_inputs(
    data: TrainingData, is_current: BoolArray, summary: dict[str, Any], *, screens_parts: bool
) -> ComparisonData:
    """Leave out free text, the inputs that determine the groups and, with `screens_parts`, the target's parts."""
    y = np.asarray(data.target.values, float)
    by = summary["by"]
    text_names = [field.column for field in data.encoding.features if field.field_type in TEXT_FIELD_TYPES]
    indices = [j for j, field in enumerate(data.encoding.features) if field.column not in (by, *text_names)]
    fields = [data.encoding.features[j] for j in indices]
    rows = sample_both_groups(is_current, _SCREENING_ROW_COUNT, 0)
    x = data.features.get_block(rows)[indices]
    determining_names = find_group_determinants(fields, x, is_current[rows])
    reasons = dict.fromkeys(determining_names, f"nearly determines {by!r}") | dict.fromkeys(text_names, "free text")
    part_names = []
    if screens_parts and summary["positive"] is None:
        part_names = find_target_parts(fields, x, y[rows])
    elif screens_parts:
        part_names = find_class_determinants(fields, x, y[rows] > 0)
    # Without another column, the parts are the only explanation that there is.
    if all(field.column in (*reasons, *part_names) for field in fields):
        part_names = []
    reasons |= dict.fromkeys(part_names, _PART_REASON)
    if reasons:
        hint = f" Name a part in {format_option('inputs')} to credit it." if part_names else ""
        log_warning(f"not credited with the gap: {format_exclusion_reasons(reasons)}.{hint}")
    part_means = {
        field.column: _compute_group_means(data.features.select_columns([j]).get_block()[0], is_current)
        for j, field in zip(indices, fields, strict=True)
        if field.column in part_names and field.field_type == "number"
    }
    data = _group_by_nested_entity(data, is_current, determining_names)
    indices = [j for j, field in zip(indices, fields, strict=True) if field.column not in reasons]
    fields = [data.encoding.features[j] for j in indices]
    summary = summary | {
        "rows_without_target": data.summary["rows_without_target"],
        "inputs": list(dict.fromkeys(field.column for field in fields)),
        "left_out": data.summary.get("left_out", {}) | reasons,
        "grouped_by": data.summary.get("grouped_by", []),
    }
    return ComparisonData(
        y=y,
        is_current=is_current,
        fields=fields,
        features=data.features.select_columns(indices),
        clusters=None if data.groups is None else np.unique(data.groups, return_inverse=True)[1],
        part_means=part_means,
        summary=summary,
    )


def _group_by_nested_entity(data: TrainingData, is_current: BoolArray, determining_names: list[str]) -> TrainingData:
    """Group the rows by a categorical column with many values in each group and none in both, such as the customer.

    The groups were then assigned by that column, so its values are the observations, and not the rows.
    """
    if data.groups is not None:
        return data
    candidates = []
    for j, field in enumerate(data.encoding.features):
        if field.field_type == "category" and field.column in determining_names:
            codes = encode_groups(pd.DataFrame({field.column: data.features.columns[j]}))
            count = min(len(np.unique(codes[mask])) for mask in (~is_current, is_current))
            if count >= MIN_GROUP_ROWS:
                candidates.append((count, field.column, codes))
    if not candidates:
        return data
    _, name, codes = min(candidates, key=lambda candidate: candidate[:2])
    log_warning(f"{describe_entity([name])}, so they count as one observation in the tests and intervals.")
    return dataclasses.replace(data, groups=codes, summary=data.summary | {"grouped_by": [name]})


def _compute_group_means(values: FloatArray, is_current: BoolArray) -> tuple[float, float]:
    return float(pd.Series(values[~is_current]).mean()), float(pd.Series(values[is_current]).mean())
