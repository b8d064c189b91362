"""The fitted table model, which predicts a number or a class for each row.

It parses and encodes the input columns, and runs its predictor on blocks of rows in parallel. On request, it adds
prediction intervals, contributions, reason codes and the histogram counts for drift detection.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fuzzytx.core import parallel
from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.features import Features
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.inspection.contributions import compute_classification_contributions, compute_regression_contributions
from fuzzytx.inspection.drift import ReferenceHistogram
from fuzzytx.inspection.performance import PerformanceReference
from fuzzytx.inspection.prediction_intervals import IntervalModel
from fuzzytx.io.frames import TEXT_DTYPE
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.messages import format_option
from fuzzytx.models.base import Model, PredictOptions
from fuzzytx.options.model_commands import PREDICT
from fuzzytx.predictor import ColumnIndices, Predictor
from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.encoding import Encoding, InputField
from fuzzytx.preprocessing.input_diagnostics import InputDiagnostics
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale
from fuzzytx.tabular import drift_report, model_tables, scorecard_table
from fuzzytx.tabular.learned_tables import build_learned_tables
from fuzzytx.tabular.reasons import build_reason_codes
from fuzzytx.tabular.text_reasons import describe_text_columns

# Smaller blocks are dominated by per-task overhead, and larger ones fit the CPU cache less well.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 512, 16_384
# Number of feature values or contributions in a block, which bounds the memory per thread for wide tables.
_MAX_BLOCK_ELEMENTS = 4_000_000


class ColumnImportance(NamedTuple):
    """A row of the table `columns`.

    Attributes:
        column: The column's name.
        importance: Its fraction of the total absolute contribution.
        direction: "up", "down" or "mixed"; empty for a categorical or unused column.
        group: The names of the collinear columns that include it; empty if there are none.
    """

    column: str
    importance: float
    direction: str
    group: str


class _BlockPredictions(NamedTuple):
    """The outputs for one block of rows, which are on the last axis of each array."""

    predictions: FloatArray  # (output_count, row_count)
    interval_bounds: FloatArray  # (2 * level_count, row_count): the lower and the upper bound of each level
    statuses: Any  # an Arrow string array
    contributions: FloatArray  # (column_count + 1, row_count) with the intercept last, or (0, row_count)


@dataclass(frozen=True, eq=False)
class TableModel(Model):
    """A regression or classification model of a table.

    Attributes:
        encoding: The mapping from input columns to features.
        predictor: The fitted function of the features.
        labels: The class labels; empty for a numeric target.
        drivers: The feature indices and the importance of each main effect or interaction.
        prediction_bounds: The range that predictions are clipped to: the target's rating scale, or else its sign.
        importances: The columns by decreasing importance.
        positive_index: For a binary target, the index of the positive class.
        is_scorecard: Whether the model is described as a table of points.
        exposure_column: The column that multiplies the predictions, if any.
        weight_column: The column that held the sample weights, if any.
        interval_model: The prediction interval model of a regression.
        reference_histograms: One histogram per column, followed by one for any exposure.
        cutoff: The default probability threshold for the positive class.
        performance_reference: The held-out metrics of training.
    """

    encoding: Encoding
    predictor: Predictor
    labels: tuple[Label, ...]
    drivers: tuple[tuple[ColumnIndices, float], ...]
    prediction_bounds: tuple[float, float] = field(default=(-np.inf, np.inf), kw_only=True)
    importances: tuple[ColumnImportance, ...] = field(default=(), kw_only=True)
    positive_index: int = field(default=1, kw_only=True)
    is_scorecard: bool = field(default=False, kw_only=True)
    exposure_column: str | None = field(default=None, kw_only=True)
    weight_column: str | None = field(default=None, kw_only=True)
    interval_model: IntervalModel | None = field(default=None, kw_only=True)
    reference_histograms: tuple[ReferenceHistogram, ...] = field(default=(), kw_only=True)
    cutoff: float | None = field(default=None, kw_only=True)
    performance_reference: PerformanceReference | None = field(default=None, kw_only=True)

    def get_required_columns(self, available_columns: Sequence[str]) -> dict[str, ColumnType | None]:
        return dict(self._input_encoding.column_types)

    def validate_options(self, options: PredictOptions) -> None:
        """Raise `UsageError` if an option is out of range, or does not apply to this model."""
        PREDICT.validate(options._asdict())
        if options.cutoff is not None and len(self.labels) != 2:
            model_type = f"a model with {len(self.labels)} classes" if self.labels else "a regression model"
            raise UsageError(f"{format_option('cutoff')} requires a model with two classes; got {model_type}.")
        if options.level and self.labels:
            raise UsageError(
                f"{format_option('level')} requires a regression model; got a classifier.",
                "the `p_` columns give the probability of each class.",
            )
        if (options.level and self.interval_model is None) or (options.fail_on_drift and not self.reference_histograms):
            raise UsageError(
                f"this model is too old to support {format_option('level')} and {format_option('fail_on_drift')}.",
                "refit it with this version.",
            )

    def predict_frame(self, rows: pd.DataFrame, options: PredictOptions) -> tuple[pd.DataFrame, InputDiagnostics]:
        parsed_rows = self._input_encoding.parse_columns(rows, self.parsing_metadata)
        inputs, diagnostics = self._input_encoding.encode_inputs(parsed_rows)
        self._validate_exposure(inputs)
        blocks = parallel.map_in_threads(
            lambda block: self._predict_block(inputs, block, options), self._split_row_blocks(inputs, options)
        )
        predictions = np.hstack([block.predictions for block in blocks])
        columns = self.build_prediction_columns(predictions, options.cutoff)
        bound_names = [f"{side}_{level:g}" for level in options.level for side in ("lo", "hi")]
        columns |= dict(zip(bound_names, np.hstack([block.interval_bounds for block in blocks]), strict=True))
        columns["status"] = _to_pandas_strings(pa.chunked_array([block.statuses for block in blocks]))
        contributions = np.hstack([block.contributions for block in blocks])
        if options.reasons:
            reason_inputs = self._get_reason_inputs(parsed_rows, inputs)
            phrases = describe_text_columns(self.encoding, parsed_rows, contributions, predictions.argmax(axis=0))
            reason_codes = build_reason_codes(contributions[:-1], reason_inputs, options.reasons, phrases)
            columns |= {f"reason_{rank}": _to_pandas_strings(texts) for rank, texts in enumerate(reason_codes, 1)}
        if options.explain:
            # An input column named "intercept" gets a suffix, to avoid a collision with the model's intercept.
            names = ["intercept_" if name == "intercept" else name for name in self.encoding.feature_indices_by_column]
            columns |= dict(zip((f"contribution_{name}" for name in [*names, "intercept"]), contributions, strict=True))
        if options.collect_drift_counts and self.reference_histograms:
            diagnostics = dataclasses.replace(diagnostics, drift_histograms=self._count_histogram_bins(inputs))
        return pd.DataFrame(columns, index=rows.index, copy=False), diagnostics

    def build_prediction_columns(self, predictions: FloatArray, cutoff: float | None = None) -> dict[str, Any]:
        """Return the column `prediction` and any class probabilities.

        `predictions` has the shape (output_count, row_count). If `cutoff` is None, the model's default applies; if
        that is None too, the most probable class is predicted.
        """
        if not self.labels:
            return {"prediction": predictions[0]}
        if cutoff is None:
            cutoff = self.cutoff
        if cutoff is None:
            class_indices = predictions.argmax(axis=0)
        else:
            is_positive = predictions[self.positive_index] >= cutoff
            class_indices = np.where(is_positive, self.positive_index, 1 - self.positive_index)
        probabilities = {f"p_{label}": values for label, values in zip(self.labels, predictions, strict=True)}
        return {"prediction": pd.Series(self.labels).array.take(class_indices), **probabilities}

    @cached_property
    def _input_encoding(self) -> Encoding:
        """The encoding of all columns that are read: the predictor's inputs, followed by any exposure."""
        encoding = self.encoding
        if self.exposure_column is None:
            return encoding
        return Encoding(
            (*encoding.inputs, InputField(self.exposure_column)),
            np.append(encoding.low, 0),
            np.append(encoding.high, np.inf),
            text_models=encoding.text_models,
            has_missing=None if encoding.has_missing is None else np.append(encoding.has_missing, False),
        )

    def _validate_exposure(self, inputs: Features) -> None:
        if not self.exposure_column:
            return
        exposure = inputs.columns[-1]
        negative_values = exposure[exposure < 0]
        if len(negative_values):
            raise FuzzytxError(
                f"the exposure {self.exposure_column!r} must be non-negative; got {negative_values[0]:g}.",
                "correct the negative values, or leave them empty to get no prediction for those rows.",
            )

    def _split_row_blocks(self, inputs: Features, options: PredictOptions) -> list[slice]:
        """Split the rows into blocks of bounded memory, with at least one block per thread if there are enough rows."""
        elements_per_row = len(inputs.columns)
        if options.explain or options.reasons:
            elements_per_row *= max(1, len(self.labels))
        rows_per_thread = -(-inputs.row_count // parallel.get_thread_count())
        block_rows = min(_MAX_BLOCK_ROWS, _MAX_BLOCK_ELEMENTS // elements_per_row, rows_per_thread)
        return parallel.split_into_slices(inputs.row_count, max(_MIN_BLOCK_ROWS, block_rows))

    def _compute_features(self, inputs: Features) -> Features:
        """Return the predictor's features: `inputs` without any exposure, and with any derived or projected ones."""
        return self.encoding.compute_features(inputs.select_columns(range(len(self.encoding.inputs))))

    def _predict_block(self, inputs: Features, block: slice, options: PredictOptions) -> _BlockPredictions:
        x = inputs.get_block(block)
        row_count = x.shape[1]
        status_codes, status_texts = self._input_encoding.compute_row_statuses(x, inputs.take_rows(block))
        statuses = pa.array(status_texts, pa.large_string()).take(status_codes)
        exposure = x[-1] if self.exposure_column else np.ones(row_count)
        needs_contributions = options.explain or options.reasons
        contribution_count = len(self.encoding.feature_indices_by_column) + 1 if needs_contributions else 0
        contributions = np.empty((contribution_count, row_count))
        if not x.size:
            return _BlockPredictions(
                np.empty((len(self.labels) or 1, 0)), np.empty((2 * len(options.level), 0)), statuses, contributions
            )
        x = x[: len(self.encoding.inputs)]
        for values, input_field in zip(x, self.encoding.inputs, strict=True):
            if input_field.categories:
                np.minimum(values, input_field.unseen_code, out=values)
        if self.encoding.projection is not None or self.encoding.derived:
            x = self._compute_features(Features(list(x), inputs.category_counts)).get_block()
        # The first status text is always "ok", so a single text means that no row is flagged. An off-scale value is
        # missing, but is not flagged only if training had it, and the predictor then accepts missing values already.
        # An undefined formula and a new value of a text column are not flagged either.
        is_ordinary = len(status_texts) == 1 and not (self.encoding.derived or self.encoding.text_models)
        predictor = self.predictor if is_ordinary else self._get_extended_predictor(x)
        predictions = predictor.predict(x).clip(*self.prediction_bounds)
        if needs_contributions:
            contributions = self._compute_contributions(predictor, x, predictions) * exposure
        predictions = predictions * exposure
        intervals = []
        if self.interval_model:
            intervals = [
                self.interval_model.predict_intervals(x, predictions[0], level, exposure) for level in options.level
            ]
        # The sign makes the bounds 0 for an exposure of 0, and NaN for a missing one.
        interval_bounds = np.array(intervals).reshape(-1, row_count).clip(*self.prediction_bounds) * np.sign(exposure)
        return _BlockPredictions(predictions, interval_bounds, statuses, contributions)

    def _compute_contributions(self, predictor: Predictor, x: FloatArray, predictions: FloatArray) -> FloatArray:
        """Return the contributions of the columns and of the intercept, shape (column_count + 1, row_count).

        A binary model explains its positive class, and a multiclass model each row's most probable class.
        """
        shapley_values = predictor.compute_shapley_values(x)
        shapley_values = shapley_values._replace(values=self.encoding.sum_by_column(shapley_values.values, x))
        if not self.labels:
            return compute_regression_contributions(predictor, shapley_values, predictions)
        class_indices = (
            np.full(x.shape[1], self.positive_index) if len(self.labels) == 2 else predictions.argmax(axis=0)
        )
        return compute_classification_contributions(predictor, shapley_values, predictions, class_indices)

    def _get_reason_inputs(self, parsed_rows: pd.DataFrame, inputs: Features) -> dict[str, pd.Series[Any]]:
        """Return the values of each column that has a contribution, including principal components."""
        values_by_feature = dict(zip(self.encoding.features, self._compute_features(inputs).columns, strict=True))
        principal_components = {
            feature.column: pd.Series(values_by_feature[feature])
            for feature in values_by_feature.keys() - set(self.encoding.inputs)
            if feature.field_type != "derived"
        }
        return {
            name: principal_components[name] if name in principal_components else parsed_rows[name]
            for name in self.encoding.feature_indices_by_column
        }

    def _count_histogram_bins(self, inputs: Features) -> tuple[FloatArray, ...]:
        """Count `inputs` in the bins of each reference histogram."""
        feature_values = self._compute_features(inputs).columns
        column_values = [feature_values[indices[0]] for indices in self.encoding.feature_indices_by_column.values()]
        # The last input has a separate histogram only if it is an exposure; otherwise `zip` drops it.
        column_values.append(inputs.columns[-1])
        return tuple(
            histogram.count_values(values)
            for histogram, values in zip(self.reference_histograms, column_values, strict=False)
        )

    def _get_extended_predictor(self, x: FloatArray) -> Predictor:
        """Return a predictor that accepts the missing values and unseen categories in `x`."""
        code_limits = np.array([len(feature.categories) or np.inf for feature in self.encoding.features])
        # NaN fails the comparison, so this finds missing values as well as unseen codes.
        required_features = frozenset(np.flatnonzero(~(x < code_limits[:, None]).all(axis=1)).tolist())
        extended_features, predictor = self._extended_predictor_cache[0]
        if not required_features <= extended_features:
            extended_features |= required_features
            predictor = self.predictor.extend_to_unseen_values(sorted(extended_features))
            self._extended_predictor_cache[0] = extended_features, predictor
        return predictor

    @cached_property
    def _extended_predictor_cache(self) -> list[tuple[frozenset[int], Predictor]]:
        """A mutable slot in the frozen model for the latest extended predictor and the features that it covers."""
        return [(frozenset(), self.predictor)]

    def get_target_scale(self) -> OrdinalScale | None:
        return self.encoding.target_scale

    def get_class_labels(self) -> tuple[Label, ...]:
        return self.labels

    def build_drift_table(self, diagnostics: InputDiagnostics) -> pd.DataFrame | None:
        if not self.reference_histograms:
            return None
        return drift_report.build_drift_table(
            self.encoding, self.exposure_column, self.reference_histograms, diagnostics.drift_histograms
        )

    @property
    def supports_monitoring(self) -> bool:
        return True

    def get_performance_reference(self) -> PerformanceReference | None:
        return self.performance_reference

    def has_prediction_intervals(self) -> bool:
        return self.interval_model is not None

    def get_weight_column(self) -> str | None:
        return self.weight_column

    def get_positive_class(self) -> Label | None:
        return self.labels[self.positive_index] if len(self.labels) == 2 else None

    def get_key_output_columns(self) -> list[str]:
        probability_columns = [f"p_{self.labels[self.positive_index]}"] if len(self.labels) == 2 else []
        contribution_columns = [f"contribution_{entry.column}" for entry in self.importances]
        return [*probability_columns, "reason_1", "reason_2", "reason_3", *contribution_columns]

    def get_scoring_instructions(self) -> str:
        if not self.is_scorecard:
            return ""
        link_text = scorecard_table.describe_inverse_link(
            self.target, self.labels, self.positive_index, self.predictor.is_multiplicative, self.exposure_column
        )
        if not self.predictor.is_multiplicative:
            sides = zip(("below", "above"), self.prediction_bounds, strict=True)
            if limits := [f"{side} {bound:g}" for side, bound in sides if np.isfinite(bound)]:
                link_text += f" It never goes {' or '.join(limits)}."
        return f"{scorecard_table.SCORING_INSTRUCTIONS} {link_text}"

    def build_description_tables(self) -> dict[str, pd.DataFrame]:
        tables = {"terms": model_tables.build_terms_table(self.predictor, self.encoding)}
        if self.is_scorecard:
            tables["scorecard"] = scorecard_table.build_scorecard_table(
                self.predictor, self.encoding, self.labels, self.positive_index
            )
        tables["columns"] = model_tables.build_columns_table(self.importances)
        tables["drivers"] = model_tables.build_drivers_table(self.drivers, self.encoding)
        tables |= build_learned_tables(self.encoding, self.drivers, self.labels)
        tables["inputs"] = model_tables.build_inputs_table(self.encoding)
        return tables


def _to_pandas_strings(texts: Any) -> Any:
    """Wrap an Arrow string array as a pandas array of the library's text dtype."""
    return pd.arrays.ArrowStringArray(texts).astype(TEXT_DTYPE)
