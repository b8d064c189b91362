"""Encoding of a table's columns as numeric features, identically in training and prediction.

A column gives one input field, a date column may add calendar fields, and a text column gives scores and a word count.
The features are the input fields and any derived features, unless PCA replaces the numeric ones by components.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, BoolArray, FloatArray
from fuzzytx.data.features import Features
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io import frames
from fuzzytx.io.names import match_column
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.io.parsing.unit_inference import check_same_unit
from fuzzytx.preprocessing.categories import POOLED_CATEGORY, encode_categories, is_anonymous, to_category_key
from fuzzytx.preprocessing.derived import CombinationScore, DerivedFeature, distribute_derived_values
from fuzzytx.preprocessing.input_diagnostics import MAX_UNSEEN_EXAMPLES, InputDiagnostics
from fuzzytx.preprocessing.ordinal_scale import OFF_SCALE_RANK, UNSEEN_RANK, OrdinalScale
from fuzzytx.preprocessing.pca import PcaProjection
from fuzzytx.preprocessing.text.corpus import hash_texts
from fuzzytx.preprocessing.text.text_model import TextModel
from fuzzytx.preprocessing.text.tokenizer import to_text_cells
from fuzzytx.timeseries.frequency import DAY

FieldType = Literal[
    "number", "category", "ordinal", "off scale", "time", "day of year", "weekday", "hour",
    "text", "text score", "words", "derived", "unused",
]  # fmt: skip
TEXT_FIELD_TYPES = ("text", "text score", "words")
ON_SCALE_CATEGORY = "(on the scale)"
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


@dataclass(frozen=True)
class InputField:
    """A column, or one calendar field of a date column.

    Attributes:
        column: The name of the source column.
        field_type: What is extracted from it. A "time" is wall-clock days since 1970. An "unused" column is not
            read, and is encoded as zeros. An "ordinal" is a numeric rank on `scale`, and "off scale" is a categorical
            field of the same column for the values that have no rank. A "text" is a hash of the cell, which training
            replaces by each "text score" and the count of "words". The `column` of a "derived" feature is its formula.
        categories: The labels of a categorical field, in code order. A numeric field has none.
        timezone: The time zone that timestamps with a UTC offset are converted to.
        scale: The levels of a column that is an ordered scale.
        class_name: The class that a text score is for, if there are three or more.
    """

    column: str
    field_type: FieldType = "number"
    categories: tuple[str, ...] = ()
    timezone: str | None = None
    scale: OrdinalScale | None = None
    class_name: str = ""

    @property
    def name(self) -> str:
        """The name in reports, such as "date (weekday)" for a calendar field."""
        if self.field_type in ("number", "category", "ordinal", "time", "derived", "unused"):
            return self.column
        class_text = f" for {self.class_name}" if self.class_name else ""
        return f"{self.column} ({self.field_type}{class_text})"

    @property
    def column_type(self) -> ColumnType:
        """The type that the column is parsed as. Categories stay verbatim, since they may be copied to the output."""
        if self.field_type in ("number", "derived", "unused"):
            return "number"
        return "typed" if self.field_type in ("category", *TEXT_FIELD_TYPES) or self.scale else "date"

    @property
    def input_only_column_type(self) -> ColumnType:
        """The type that the column is parsed as if it is not copied to the output, so that text can be trimmed."""
        return "text" if self.categories or self.column_type == "typed" else self.column_type

    @property
    def unseen_code(self) -> int:
        """The code that a predictor gets for an unseen category: the pooled category's, or else the category count."""
        return len(self.categories) - (self.categories[-1:] == (POOLED_CATEGORY,))

    def encode(self, column: pd.Series[Any]) -> Array:
        """Return the field's numeric values for a parsed `column`, with NaN for missing ones."""
        if self.field_type == "category":
            return encode_categories(column, self.categories)
        if self.field_type == "text":
            return hash_texts(to_text_cells(column))
        if self.scale:
            return self.scale.encode_off_scale_codes(column) if self.categories else self.scale.encode_ranks(column)
        if not column.count():
            return np.full(len(column), np.nan)
        actual_type = get_column_type(column)
        if actual_type != self.column_type:
            raise FuzzytxError(
                f"column {self.column!r} held {self.column_type}s in training; got {actual_type} values."
            )
        if self.column_type == "number":
            return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(float, na_value=np.nan)
        if self.timezone and column.dt.tz:
            column = column.dt.tz_convert(self.timezone)
        timestamps = column.dt.tz_localize(None).to_numpy("M8[us]")
        days = np.where(np.isnat(timestamps), np.nan, timestamps.view(np.int64) / DAY)
        if self.field_type == "day of year":
            return np.asarray((timestamps.astype("M8[D]") - timestamps.astype("M8[Y]")) / np.timedelta64(1, "D") + 1)
        if self.field_type == "weekday":
            # 1970-01-01 was a Thursday.
            return np.asarray((np.floor(days) + 3) % 7)
        return days if self.field_type == "time" else (days % 1 * 24).round(6)

    def decode(self, values: FloatArray) -> Array:
        """Convert encoded `values` back to numbers, timestamps, levels or category labels. NaN stays missing."""
        if self.categories:
            codes = np.nan_to_num(values, nan=len(self.categories)).astype(int)
            return np.asarray(np.array([*self.categories, None], object)[codes])
        if self.scale:
            return self.scale.decode_ranks(values)
        return np.round(values * 86_400).astype("M8[s]") if self.field_type == "time" else values


def list_text_fields(column: str, class_names: Sequence[str]) -> list[InputField]:
    """Return the fields of `TextModel.compute_features`. `class_names` is empty if there is a single score."""
    scores = [InputField(column, "text score", class_name=name) for name in class_names or [""]]
    return [*scores, InputField(column, "words")]


def get_column_type(column: pd.Series[Any]) -> str:
    """Return "number", "date" or "text" from the dtype of `column`."""
    if pd.api.types.is_any_real_numeric_dtype(column):
        return "number"
    return "date" if pd.api.types.is_datetime64_any_dtype(column) else "text"


@dataclass(frozen=True, eq=False)
class Encoding:
    """The fitted mapping from columns to features.

    Attributes:
        inputs: The input fields.
        low: Shape (inputs,). The minimum of each in training.
        high: Shape (inputs,). The maximum of each in training.
        projection: The PCA projection of the numeric inputs, if any.
        has_missing: Shape (inputs,). Whether each had missing values in training, or None if that is unknown.
        target_scale: The levels of a numeric target that is the rank on an ordered scale.
        text_models: The model of each column that has text scores.
        derived: The features that are computed from several inputs, and follow them.
    """

    inputs: tuple[InputField, ...]
    low: FloatArray
    high: FloatArray
    projection: PcaProjection | None = None
    has_missing: BoolArray | None = None
    target_scale: OrdinalScale | None = None
    text_models: tuple[TextModel, ...] = ()
    derived: tuple[DerivedFeature, ...] = ()

    @property
    def column_types(self) -> dict[str, ColumnType]:
        """The type of each required column, by its name."""
        return {field.column: field.column_type for field in self.inputs if field.field_type != "unused"}

    @cached_property
    def unused_columns(self) -> frozenset[str]:
        """The columns that were inputs in training, but that the model does not read."""
        return frozenset(field.column for field in self.inputs if field.field_type == "unused")

    @cached_property
    def features(self) -> tuple[InputField, ...]:
        """The model's features: the inputs and derived features, or principal components and categorical inputs."""
        if self.projection is None:
            input_names = [field.name for field in self.inputs]
            return (
                *self.inputs,
                *(InputField(feature.format_name(input_names), "derived") for feature in self.derived),
            )
        components = [InputField(f"PC{k}") for k in range(1, len(self.projection.loadings) + 1)]
        return (*components, *(field for field in self.inputs if field.categories))

    @cached_property
    def feature_indices_by_column(self) -> dict[str, list[int]]:
        """The indices of each column's own features. A date, a scale or a text can have several."""
        indices: dict[str, list[int]] = {}
        for j, feature in enumerate(self.features):
            if feature.field_type != "derived":
                indices.setdefault(feature.column, []).append(j)
        return indices

    @property
    def has_sparse_terms(self) -> bool:
        """Whether any feature is a sum of fitted weights, and so is cross-fitted in training."""
        return bool(self.text_models) or any(isinstance(feature, CombinationScore) for feature in self.derived)

    def get_text_fields(self, column: str) -> list[InputField]:
        """Return the fields that the text model of `column` computes."""
        return [field for field in self.inputs if field.column == column and field.field_type in TEXT_FIELD_TYPES]

    def add_operands(self, feature_indices: Iterable[int]) -> set[int]:
        """Return `feature_indices` together with the inputs of those that are derived features."""
        operands = dict(enumerate((feature.operands for feature in self.derived), len(self.inputs)))
        return {j for index in feature_indices for j in (index, *operands.get(index, ()))}

    def replace_by_operands(self, feature_indices: Iterable[int]) -> tuple[int, ...]:
        """Return the sorted `feature_indices`, with its inputs in place of each derived feature."""
        return tuple(j for j in sorted(self.add_operands(feature_indices)) if self.features[j].field_type != "derived")

    def sum_by_column(self, values: FloatArray, x: FloatArray) -> FloatArray:
        """Sum the contributions `values` of the features `x` by column, from (features, ...) to (columns, ...)."""
        if self.derived:
            values = distribute_derived_values(self.derived, values, x)
        if len(self.feature_indices_by_column) == len(values):
            return values
        return np.array([values[indices].sum(axis=0) for indices in self.feature_indices_by_column.values()])

    def parse_columns(self, frame: pd.DataFrame, training_metadata: ParsingMetadata) -> pd.DataFrame:
        """Select the required columns of `frame` by name, and parse them by the rules in `training_metadata`."""
        available_names = list(frame.columns)
        exact_names = set(available_names)
        required_names = list(self.column_types)
        source_names = [name if name in exact_names else match_column(name, available_names) for name in required_names]
        if source_names != required_names or len(required_names) < len(available_names):
            metadata = ParsingMetadata.from_attrs(frame).align_to_columns(required_names)
            frame = metadata.attach_to(frame[source_names].set_axis(required_names, axis=1))
        frame = frames.parse_columns(frame, self.column_types, training_metadata)
        applied_metadata = ParsingMetadata.from_attrs(frame)
        for name, unit in applied_metadata.units.items():
            if self.column_types.get(name) == "number":
                check_same_unit(name, training_metadata.units.get(name), unit)
        percentage_names = applied_metadata.percentage_maxima.keys()
        self._reject_new_percentages(percentage_names - training_metadata.percentage_maxima.keys())
        if self.unused_columns:
            zeros = pd.DataFrame(np.float32(0), index=frame.index, columns=list(self.unused_columns))
            frame = pd.concat([frame, zeros], axis=1)
        return frame

    def _reject_new_percentages(self, column_names: Set[str]) -> None:
        """Raise if one of `column_names`, which now have percent signs, was within [-1, 1] in training."""
        for field, low, high in zip(self.inputs, self.low, self.high, strict=True):
            if field.column in column_names and max(high, -low) <= 1:
                raise FuzzytxError(
                    f"column {field.column!r} held fractions in training; got percent signs, and 12% is parsed as 12.",
                    "save it as fractions.",
                )

    def encode_inputs(self, frame: pd.DataFrame) -> tuple[Features, InputDiagnostics]:
        """Return the encoded inputs of a `frame` from `parse_columns`, before any projection, and their diagnostics."""
        text_values: dict[InputField, Array] = {}
        for model in self.text_models:
            features = model.compute_features(to_text_cells(frame[model.column]))
            text_values |= zip(self.get_text_fields(model.column), features, strict=True)
        inputs = encode_features(self.inputs, frame, text_values)
        return inputs, self._compute_diagnostics(frame, inputs)

    @cached_property
    def _anonymized_columns(self) -> frozenset[str]:
        return frozenset(field.column for field in self.inputs if any(map(is_anonymous, field.categories)))

    @cached_property
    def _text_columns(self) -> frozenset[str]:
        """The columns with text scores. A new value of one is scored by its words, and is not reported as unseen."""
        return frozenset(model.column for model in self.text_models)

    def _compute_diagnostics(self, frame: pd.DataFrame, inputs: Features) -> InputDiagnostics:
        missing_in_training = frozenset(
            field.column for j, field in enumerate(self.inputs) if self.has_missing is None or self.has_missing[j]
        )
        diagnostics = InputDiagnostics(
            len(frame), columns_missing_in_training=missing_in_training, anonymized_columns=self._anonymized_columns
        )
        for field, values, low, high in zip(
            self.inputs, inputs.columns, self.low.tolist(), self.high.tolist(), strict=True
        ):
            if field.field_type == "number" and high > low:
                # The limits are float64, so that comparing them with float32 values cannot overflow.
                is_extreme = (values < np.float64(2 * low - high)) | (values > np.float64(2 * high - low))
                if is_extreme.any():
                    diagnostics.extreme_counts[field.column] += int(np.isfinite(values[is_extreme]).sum())
            is_missing = np.isnan(values) if field.scale else ~np.isfinite(values)
            if field.field_type != "off scale" and (missing_count := int(np.count_nonzero(is_missing))):
                diagnostics.missing_counts[field.column] = missing_count
            if field.field_type in ("category", "ordinal") and field.column not in self._text_columns:
                unseen_rows = np.flatnonzero(values == (UNSEEN_RANK if field.scale else len(field.categories)))
                if len(unseen_rows):
                    examples = frame[field.column].iloc[unseen_rows].unique()[:MAX_UNSEEN_EXAMPLES]
                    diagnostics.unseen_counts[field.column] = len(unseen_rows)
                    diagnostics.unseen_examples[field.column] = list(map(to_category_key, examples))
        return diagnostics

    def compute_features(self, inputs: Features) -> Features:
        """Return the model's features for the encoded `inputs`."""
        if self.derived:
            derived_columns = [feature.compute_values(inputs.columns) for feature in self.derived]
            return Features([*inputs.columns, *derived_columns], [len(field.categories) for field in self.features])
        if self.projection is None:
            return inputs
        categorical = inputs.select_columns([j for j, count in enumerate(inputs.category_counts) if count])
        numeric = inputs.select_columns([j for j, count in enumerate(inputs.category_counts) if not count])
        components = self.projection.transform(numeric)
        return Features([*components, *categorical.columns], [0] * len(components) + list(categorical.category_counts))

    def compute_row_statuses(self, x: FloatArray, inputs: Features) -> tuple[Array, list[str]]:
        """Describe the missing, unseen and out-of-range inputs of each row of `x`, shape (inputs, rows).

        `x` is the block of `inputs`, which still tell a scale's missing, off-scale and unseen values apart.

        Returns:
            A status code per row, and the text of each code. Code 0 is "ok".
        """
        # Rows to predict are expected to be later than the training rows, and so to fall on other days of the year.
        field_types = np.array([field.field_type for field in self.inputs])
        low = np.where(field_types == "day of year", -np.inf, self.low)
        high = np.where(np.isin(field_types, ("time", "day of year")), np.inf, self.high)
        flags = np.concatenate([np.isnan(x), (x < low[:, None]) | (x > high[:, None])])
        for j in np.flatnonzero(field_types == "ordinal").tolist():
            is_unseen = inputs.columns[j] == UNSEEN_RANK
            flags[j] &= ~is_unseen & (inputs.columns[j] != OFF_SCALE_RANK)
            # A level that no training row had is unseen too.
            flags[len(x) + j] |= is_unseen
        flags[np.flatnonzero(field_types == "off scale")] = False
        flags[[len(x) + j for j, field in enumerate(self.inputs) if field.column in self._text_columns]] = False
        active_flags = np.flatnonzero(flags.any(axis=1))
        flagged_rows = np.flatnonzero(flags.any(axis=0))
        codes = np.zeros(x.shape[1], np.int32)
        texts = ["ok"]
        if len(flagged_rows):
            # Each row's flags are packed into one value, so that each distinct pattern is formatted only once.
            packed = np.ascontiguousarray(np.packbits(flags[active_flags][:, flagged_rows], axis=0).T)
            patterns = packed.view(f"V{packed.shape[1]}").ravel()
            _, first_indices, pattern_indices = np.unique(patterns, return_index=True, return_inverse=True)
            codes[flagged_rows] = pattern_indices + 1
            for row in flagged_rows[first_indices]:
                texts.append(self._format_status(active_flags[flags[active_flags, row]].tolist()))
        return codes, texts

    def _format_status(self, flag_indices: Sequence[int]) -> str:
        """Format one row's flags. Input j is missing at flag j, and out of range at flag `len(inputs) + j`."""
        # Each inner dict is an ordered set.
        columns_by_status: dict[str, dict[str, None]] = {}
        for flag_index in flag_indices:
            field = self.inputs[flag_index % len(self.inputs)]
            if flag_index < len(self.inputs):
                status = "missing"
            else:
                status = "unseen category" if field.categories or field.scale else "clamped to range"
            columns_by_status.setdefault(status, {})[field.column] = None
        return "; ".join(f"{status}: {', '.join(columns)}" for status, columns in columns_by_status.items())


def encode_features(
    fields: Sequence[InputField], columns: Any, known_values: Mapping[InputField, Array] | None = None
) -> Features:
    """Encode `fields` from `columns`, a mapping from names to parsed columns, unless they have `known_values`."""
    known_values = known_values or {}
    values = [known_values[field] if field in known_values else field.encode(columns[field.column]) for field in fields]
    return Features(values, [len(field.categories) for field in fields])
