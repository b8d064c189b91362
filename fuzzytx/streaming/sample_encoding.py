"""Conversion of a streamed sample to the `TrainingData` that a table in memory would give.

The features and the classes are derived from the sample, but the bounds, the row count and the target mean are those of
all the rows. The resulting `BlockDecoder` applies the same conversion to the rows outside the sample.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.data.features import FeatureBounds, Features
from fuzzytx.data.target import Target
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io import frames
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.messages import format_count
from fuzzytx.preprocessing import categories, column_selection, outliers, targets
from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.encoding import Encoding, InputField
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale
from fuzzytx.preprocessing.sentinel_values import warn_about_input_sentinels
from fuzzytx.preprocessing.text.corpus import Corpus
from fuzzytx.preprocessing.training_data import ColumnRoles, TrainingData, assemble_training_data
from fuzzytx.preprocessing.training_target import TrainingTarget
from fuzzytx.streaming.blocks import BlockReader
from fuzzytx.streaming.sharding import HashedBlock
from fuzzytx.timeseries.frequency import DAY


@dataclass(frozen=True)
class BlockDecoder:
    """Converts a block, as `BlockReader` reads it, to the booster's features, target and weights.

    Attributes:
        inputs: The field of each feature.
        source_indices: The block column that each feature is derived from.
        has_weights: Whether the last column before the target is a sample weight.
        class_lookup: For a text target, the class index of each category code. For a numeric target of two classes,
            its two sorted values. None for regression.
        is_text_target: Whether the target column holds category codes.
        scale_lookups: For each feature of an ordered scale, by its index, its value for each category code.
    """

    inputs: tuple[InputField, ...]
    source_indices: tuple[int, ...]
    has_weights: bool
    class_lookup: Array | None = None
    is_text_target: bool = False
    scale_lookups: Mapping[int, Array] = dataclasses.field(default_factory=dict)

    def decode_block(self, values: FloatArray) -> tuple[list[Array], Array, FloatArray | None]:
        """Return the feature columns, the target and the weights of `values`, shape (column_count, row_count)."""
        x = [
            field.encode(_to_datetimes(values[j])) if _is_calendar_field(field) else values[j]
            for field, j in zip(self.inputs, self.source_indices, strict=True)
        ]
        for j, lookup in self.scale_lookups.items():
            x[j] = np.append(lookup, np.nan)[np.nan_to_num(x[j], nan=-1).astype(int)]
        y = values[-1]
        if self.class_lookup is not None:
            y = self.class_lookup[y.astype(int)] if self.is_text_target else np.searchsorted(self.class_lookup, y)
        return x, y, values[-2] if self.has_weights else None


@dataclass(frozen=True, kw_only=True, eq=False)
class PopulationStatistics:
    """Mergeable statistics of all the rows that have a target and a non-zero weight, sampled or not.

    Attributes:
        row_count: The number of those rows.
        missing_target_count: The number of rows dropped for a missing target.
        zero_weight_count: The number of other rows dropped for a weight of 0.
        weight_sum: Σ weight.
        weighted_target_sum: Σ weight × target.
        bounds: The bounds of every column, with the target last.
        target_extremes: The output of `outliers.find_extreme_values` for the target.
        target_values: The distinct target values, which are no longer collected once there are more than two.
    """

    row_count: int
    missing_target_count: int
    zero_weight_count: int
    weight_sum: float
    weighted_target_sum: float
    bounds: FeatureBounds
    target_extremes: FloatArray
    target_values: frozenset[float]

    @classmethod
    def from_block(cls, block: HashedBlock, has_weights: bool) -> PopulationStatistics:
        """Compute the statistics of one block."""
        y = block.values[-1]
        low, high = block.bounds.low[-1], block.bounds.high[-1]
        # One value besides the minimum and the maximum proves that the target is not binary.
        target_values = [low, high, *y[(y != low) & (y != high)][:1]] if len(y) else []
        return cls(
            row_count=len(y),
            missing_target_count=block.missing_target_count,
            zero_weight_count=block.zero_weight_count,
            weight_sum=float(block.values[-2].sum() if has_weights else len(y)),
            weighted_target_sum=float(block.values[-2] @ y if has_weights else y.sum()),
            bounds=block.bounds,
            target_extremes=outliers.find_extreme_values(y),
            target_values=frozenset(target_values),
        )

    def merge(self, other: PopulationStatistics) -> PopulationStatistics:
        """Return the statistics of the rows of both."""
        if self.row_count and other.row_count:
            bounds = self.bounds | other.bounds
        else:
            bounds = self.bounds if self.row_count else other.bounds
        target_values = self.target_values
        if len(target_values) <= 2:
            target_values |= other.target_values
        return PopulationStatistics(
            row_count=self.row_count + other.row_count,
            missing_target_count=self.missing_target_count + other.missing_target_count,
            zero_weight_count=self.zero_weight_count + other.zero_weight_count,
            weight_sum=self.weight_sum + other.weight_sum,
            weighted_target_sum=self.weighted_target_sum + other.weighted_target_sum,
            bounds=bounds,
            target_extremes=outliers.find_extreme_values(np.append(self.target_extremes, other.target_extremes)),
            target_values=target_values,
        )


class RawSample(NamedTuple):
    """A sample, and the `population` statistics of all the rows.

    Attributes:
        values: Shape (column_count, sample_size), with the target last.
        hash_fractions: Each sampled row's, in increasing order.
        corpora: The sampled texts of each column of free text, whose hashes are in `values`.
    """

    values: FloatArray
    hash_fractions: FloatArray
    population: PopulationStatistics
    corpora: Mapping[str, Corpus]


def encode_sample(
    sample: RawSample,
    block_reader: BlockReader,
    roles: ColumnRoles,
    excluded_columns: dict[str, str],
    summary: dict[str, Any],
    parsing_metadata: ParsingMetadata,
    *,
    scale_fields: Mapping[str, Sequence[InputField]],
    target_scale: OrdinalScale | None,
) -> tuple[TrainingData, BlockDecoder]:
    """Validate and encode `sample`.

    Args:
        sample: The sampled rows.
        block_reader: The reader that produced them.
        roles: The column roles.
        excluded_columns: The reason for each column excluded so far. It is extended in place.
        summary: The first entries of the result's summary. It is extended in place.
        parsing_metadata: How the files were written.
        scale_fields: The fields of each input that is an ordered scale, which `block_reader` reads as categories.
        target_scale: The scale that orders the classes, if there is one.

    Returns:
        The training data, and the decoder that encodes other blocks in the same way.
    """
    target_name = block_reader.target_name
    population = sample.population
    has_weights = roles.weight is not None
    if roles.weight is not None:
        _validate_weights(roles.weight, population)
        summary |= _report_weights(roles.weight, population)
    targets.check_target_row_count(sample.values.shape[1], target_name)

    source_fields = block_reader.inputs[:-1] if has_weights else block_reader.inputs
    inputs, source_indices = _select_inputs(
        sample, source_fields, scale_fields, None if roles.inputs else excluded_columns
    )
    class_lookup, labels = _infer_classes(population, block_reader)
    if target_scale and class_lookup is not None:
        class_lookup, labels = target_scale.sort_classes(class_lookup, labels)
    scale_lookups = {
        j: field.encode(pd.Series(source_fields[source_index].categories))
        for j, (field, source_index) in enumerate(zip(inputs, source_indices, strict=True))
        if field.scale
    }
    decoder = BlockDecoder(
        inputs, source_indices, has_weights, class_lookup, bool(block_reader.target_categories), scale_lookups
    )
    x, y, weights = decoder.decode_block(sample.values)

    low = population.bounds.low[list(source_indices)]
    high = population.bounds.high[list(source_indices)]
    has_missing = population.bounds.has_missing[list(source_indices)]
    for j, field in enumerate(inputs):
        # The population's bounds are those of the date, and not of a field derived from it.
        if _is_calendar_field(field):
            low[j], high[j] = np.nanmin(x[j]), np.nanmax(x[j])
    for j, lookup in scale_lookups.items():
        is_finite = np.isfinite(lookup)
        low[j], high[j] = lookup[is_finite].min(), lookup[is_finite].max()
        has_missing[j] |= not is_finite.all()
    features = Features(x, [len(field.categories) for field in inputs], FeatureBounds(low, high, has_missing))
    target = Target.from_values(y, len(labels), None if weights is None else weights / weights.mean())

    if not labels:
        targets.check_target_varies(np.array([population.bounds.low[-1], population.bounds.high[-1]]), target_name)
        summary["target_mean"] = population.weighted_target_sum / population.weight_sum
    inlier_range = None
    if not labels:
        is_complete = features.row_count == population.row_count
        target_values = y if is_complete else outliers.merge_sample_with_extremes(y, population.target_extremes)
        inlier_range = outliers.find_inlier_range(target_values, target_name, is_target=True)
    training_target = TrainingTarget(
        name=target_name,
        target=target,
        labels=labels,
        row_mask=np.ones(features.row_count, bool),
        summary=summary,
        inlier_range=inlier_range,
    )
    encoding = Encoding(inputs, low, high, has_missing=has_missing)
    input_summary = {"left_out": excluded_columns, "rows": population.row_count}
    warn_about_input_sentinels(inputs, features, population.row_count)
    training_data = assemble_training_data(features, encoding, training_target, roles, parsing_metadata, input_summary)
    corpora = {field.column: sample.corpora[field.column] for field in inputs if field.field_type == "text"}
    return dataclasses.replace(training_data, corpora=corpora), decoder


def _is_calendar_field(field: InputField) -> bool:
    """Return whether `field` is derived from a date, as its month is, and is not the time itself."""
    return field.column_type == "date" and field.field_type != "time"


def _to_datetimes(days: FloatArray) -> pd.Series[Any]:
    """Convert fractional days since the Unix epoch to datetimes."""
    return pd.Series(np.rint(days * DAY).astype("m8[us]") + np.datetime64(0, "us"))


def _select_inputs(
    sample: RawSample,
    source_fields: Sequence[InputField],
    scale_fields: Mapping[str, Sequence[InputField]],
    excluded_columns: dict[str, str] | None,
) -> tuple[tuple[InputField, ...], tuple[int, ...]]:
    """Return the model's inputs, including the calendar fields of dates, and each one's index in `source_fields`.

    Uninformative columns are added to `excluded_columns` instead, unless that is None.
    """
    selected = []
    for j, source in enumerate(source_fields):
        if excluded_columns is not None and source.field_type != "text":
            column = pd.Series(sample.values[j], name=source.column, copy=False)
            reason = column_selection.find_exclusion_reason(column)
            # Dates and categories are numeric codes here, so the other reasons do not apply to them.
            if reason and (source.field_type == "number" or reason in ("empty", "constant")):
                excluded_columns[source.column] = reason
                continue
        if source.column_type == "date":
            datetimes = _to_datetimes(sample.values[j]).rename(source.column)
            fields = column_selection.build_input_fields(datetimes, use_calendar_fields=True)
            selected += [(dataclasses.replace(field, timezone=source.timezone), j) for field in fields]
        else:
            selected += [(field, j) for field in scale_fields.get(source.column, [source])]
    column_selection.report_excluded_columns(excluded_columns or {}, bool(selected))
    inputs, source_indices = zip(*selected, strict=True)
    return inputs, source_indices


def _infer_classes(
    population: PopulationStatistics, block_reader: BlockReader
) -> tuple[Array | None, tuple[Label, ...]]:
    """Return `BlockDecoder.class_lookup` and the class labels, or (None, ()) for regression.

    The task is classification if the target is text, or has exactly two values.
    """
    if keys := block_reader.target_categories:
        text_labels = pd.Series(keys, name=block_reader.target_name)
        parsed_labels = frames.parse_columns(text_labels.to_frame(), quiet=True)[block_reader.target_name]
        is_lossless = (
            parsed_labels.count() == len(parsed_labels)
            and tuple(map(categories.to_category_key, parsed_labels.tolist())) == keys
        )
        return targets.encode_target(parsed_labels if is_lossless else text_labels, "class")
    if len(population.target_values) != 2:
        return None, ()
    values = np.array(sorted(population.target_values))
    labels = values if (values % 1).any() else values.astype(int)
    return values, tuple(labels.tolist())


def _validate_weights(weight_name: str, population: PopulationStatistics) -> None:
    """Raise `FuzzytxError` unless the weights are finite, non-negative and not all zero."""
    min_weight = population.bounds.low[-2]
    if not population.row_count:
        problem = "is zero in every row"
    elif population.bounds.has_missing[-2]:
        problem = "has missing or infinite values"
    elif min_weight < 0:
        problem = f"must be non-negative; got min={min_weight:g}"
    else:
        return
    raise FuzzytxError(f"the weight column {weight_name!r} {problem}.", "give each row a finite weight of at least 0.")


def _report_weights(weight_name: str, population: PopulationStatistics) -> dict[str, Any]:
    """Warn about the rows that were dropped for a weight of 0, and return the summary entries of the weights."""
    summary: dict[str, Any] = {"weight": weight_name}
    if population.zero_weight_count:
        log_warning(f"{format_count(population.zero_weight_count, 'row')} with 0 as the weight left out.")
        summary["rows_without_weight"] = population.zero_weight_count
    return summary
