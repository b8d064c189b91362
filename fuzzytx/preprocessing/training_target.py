"""The target side of the training data: which rows count, their target, their weights and the loss."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, BoolArray, FloatArray
from fuzzytx.data.target import Target
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.messages import format_count
from fuzzytx.preprocessing import targets
from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.column_types import RequestedTypes
from fuzzytx.preprocessing.encoding import get_column_type
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale, count_category_keys
from fuzzytx.preprocessing.outliers import find_inlier_range
from fuzzytx.preprocessing.scale_detection import warn_off_scale_values
from fuzzytx.preprocessing.weights import (
    check_target_in_loss_domain,
    check_zero_exposure_rows,
    parse_weight_column,
    resolve_regression_loss,
)


@dataclass(frozen=True, kw_only=True)
class TrainingTarget:
    """A parsed target. `row_mask` marks the table's rows that are kept, and the other arrays hold only those.

    `scale` is set if the numbers are its ranks. The other fields are as in `TrainingData`.
    """

    name: str
    target: Target
    labels: tuple[Label, ...]
    row_mask: BoolArray
    summary: dict[str, Any]
    exposure: FloatArray | None = None
    inlier_range: tuple[float, float] | None = None
    has_frequency_weights: bool = False
    scale: OrdinalScale | None = None

    @property
    def row_selector(self) -> BoolArray | slice:
        """An index for the kept rows, which makes no copy if all are kept."""
        return slice(None) if self.row_mask.all() else self.row_mask


def parse_training_target(
    table: pd.DataFrame,
    name: str,
    target_type: str,
    weight_columns: Mapping[str, str],
    loss: str | None,
    requested_types: RequestedTypes,
) -> TrainingTarget:
    """Parse the column `name` as `target_type`, and reject a target that has too few rows or does not vary.

    `weight_columns` maps the roles "weight" and "exposure", where they are used, to their columns in `table`.
    """
    values, labels, scale = encode_scale_or_target(table[name], target_type, requested_types)
    weighting = {role: table[column] for role, column in weight_columns.items()}
    parsed = build_training_target(name, values, labels, weighting, loss, scale=scale, check_row_count=True)
    kept_values = parsed.target.values
    if not labels:
        targets.check_target_varies(kept_values if parsed.exposure is None else kept_values / parsed.exposure, name)
    elif not np.ptp(kept_values):
        raise FuzzytxError(f"the rows with a nonzero weight hold only one class of {name!r}.")
    return parsed


def encode_scale_or_target(
    column: pd.Series[Any], target_type: str, requested_types: RequestedTypes
) -> tuple[Array, tuple[Label, ...], OrdinalScale | None]:
    """Return `targets.encode_target` with the classes in the order of any scale, or the ranks and their scale."""
    name = str(column.name)
    scale = requested_types.find_scale(column)
    if scale and target_type == "number" and (name in requested_types.ordinal or is_ranked_target(column)):
        return encode_scale_target(column, scale), (), scale
    values, labels = targets.encode_target(column, "class" if name in requested_types.ordinal else target_type)
    if scale and labels:
        values, labels = scale.sort_classes(values, labels)
    return values, labels, None


def is_ranked_target(column: pd.Series[Any]) -> bool:
    """Return whether a numeric target must come from ranks. An ordered Categorical of numbers has its own values."""
    return get_column_type(targets.parse_as_numbers(column)) == "text"


def encode_scale_target(column: pd.Series[Any], scale: OrdinalScale) -> FloatArray:
    """Return the ranks of a target on `scale`, and warn of the values that have none."""
    warn_off_scale_values(str(column.name), scale, count_category_keys(column), "counted as missing")
    return scale.encode_target(column)


def build_training_target(
    name: str,
    values: Array,
    labels: tuple[Label, ...],
    weighting: Mapping[str, pd.Series[Any]],
    loss: str | None,
    *,
    scale: OrdinalScale | None = None,
    check_row_count: bool = False,
    has_frequency_weights: bool = False,
) -> TrainingTarget:
    """Drop the rows with no target or a zero weight or exposure, and attach the weights and the loss.

    Args:
        name: The target's name in messages.
        values: Numbers, with NaN for a missing one; or class codes, with -1.
        labels: The class labels, or none for numbers.
        weighting: The columns of the roles "weight" and "exposure", where they are used.
        loss: The name of a regression loss, or None for the default.
        scale: The scale whose ranks `values` are, if there is one.
        check_row_count: Whether to reject fewer rows than the commands need.
        has_frequency_weights: Whether the weights are repeat counts. Otherwise they are scaled to a mean of 1.
    """
    row_mask = values >= 0 if labels else np.isfinite(values)
    targets.warn_infinite_values(values, name)
    summary: dict[str, Any] = {"target": name} | targets.report_missing_targets(int((~row_mask).sum()), name)
    if scale:
        summary["target_levels"] = list(scale.levels)
    summary |= {role: column.name for role, column in weighting.items()}
    amounts = {}
    for role, column in weighting.items():
        amounts[role] = parse_weight_column(column, role, row_mask)
        if role == "exposure":
            check_zero_exposure_rows(values, amounts[role], name, row_mask)
        if zero_count := int((row_mask & (amounts[role] == 0)).sum()):
            log_warning(f"{format_count(zero_count, 'row')} with 0 as the {role} left out.")
            row_mask = row_mask & (amounts[role] != 0)
            summary[f"rows_without_{role}"] = zero_count
    if check_row_count:
        targets.check_target_row_count(int(row_mask.sum()), name)
    rows = slice(None) if row_mask.all() else row_mask
    weights = amounts["weight"][rows] if "weight" in amounts else None
    if weights is not None and not has_frequency_weights:
        weights = weights / weights.max()  # The sum of the raw weights might overflow.
        weights /= weights.mean()
    target = Target.from_values(values[rows], len(labels), weights)
    exposure = amounts["exposure"][rows] if "exposure" in amounts else None
    inlier_range = None
    if not labels:
        loss_name, loss_function = resolve_regression_loss(loss, exposure is not None)
        check_target_in_loss_domain(values, name, loss_name, row_mask)
        target = dataclasses.replace(target, loss=loss_function)
        if scale and exposure is None:
            target = dataclasses.replace(target, scale_bounds=(1.0, float(len(scale.levels))))
        summary["target_mean"] = float(target.compute_mean()[0])
        if not loss_function.is_quadratic:
            summary["loss"] = loss_name
        elif exposure is None and scale is None:
            inlier_range = find_inlier_range(target.values, name, is_target=True)
    return TrainingTarget(
        name=name,
        target=target,
        labels=labels,
        row_mask=row_mask,
        summary=summary,
        exposure=exposure,
        inlier_range=inlier_range,
        has_frequency_weights=has_frequency_weights,
        scale=scale,
    )
