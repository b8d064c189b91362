"""The abstract base class of the table, rule and series models, and the validation of `predict`'s arguments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.core import parallel
from fuzzytx.exceptions import UsageError
from fuzzytx.inspection.performance import PerformanceReference
from fuzzytx.io import atomic, frames
from fuzzytx.io.arrow_stream import import_arrow_stream
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.messages import format_option
from fuzzytx.options.related import RelatedOptions
from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.input_diagnostics import InputDiagnostics
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale
from fuzzytx.serialization import archive


class PredictOptions(NamedTuple):
    """The outputs requested in addition to the predictions.

    Every field but the last is the keyword of the same name of `fuzzytx.predict`. `collect_drift_counts` is internal:
    it makes a model that has reference histograms count the rows for `build_drift_table`.
    """

    explain: bool = False
    reasons: int | None = None
    level: tuple[float, ...] = ()
    cutoff: float | None = None
    fail_on_drift: bool = False
    collect_drift_counts: bool = False


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """A fitted model.

    Attributes:
        command: The command that fitted the model.
        method: The method that it used.
        target: The name of the target column.
        summary: The summary of the training run.
        parsing_metadata: How the training table's values were formatted.
        supported_options: The names of the `PredictOptions` fields that this class supports.
    """

    command: str
    method: str
    target: str
    summary: dict[str, Any]
    parsing_metadata: ParsingMetadata = field(default_factory=ParsingMetadata, kw_only=True)
    supported_options: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def get_required_columns(self, available_columns: Sequence[str], /) -> dict[str, ColumnType | None]:
        """Return the columns that `predict` needs from a table with `available_columns`, each with its type or None."""

    @abstractmethod
    def predict_frame(self, rows: pd.DataFrame, options: PredictOptions, /) -> tuple[pd.DataFrame, InputDiagnostics]:
        """Return the predictions for `rows`, and diagnostics of the input values that training did not have.

        The column names of `rows` must already be normalized.
        """

    @abstractmethod
    def build_description_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that `show` prints, the main one first."""

    def predict(
        self,
        rows: pd.DataFrame,
        explain: bool = False,
        jobs: int | None = None,
        *,
        reasons: int | None = None,
        level: float | Sequence[float] | None = None,
        cutoff: float | None = None,
    ) -> pd.DataFrame:
        """Return `prediction`, `status` and the model's other output columns, with the index of `rows`.

        Args:
            rows: A pandas, Polars or Arrow table, a dictionary of columns or of one row, or a list of rows.
                Columns are matched by name.
            explain: Add each column's contribution to each prediction. Not supported by rule models.
            jobs: The number of threads. Default: all cores. The result does not depend on it.
            reasons: Describe this many of each row's largest contributions in words. For tabular models.
            level: Add `lo_<level>` and `hi_<level>`, a prediction interval with this coverage in percent. For tabular
                regression models.
            cutoff: In binary classification, the probability from which the positive class is predicted. Default: the
                more probable class.
        """
        options = PredictOptions(explain, reasons, normalize_interval_levels(level), cutoff)
        self.validate_options(options)
        with parallel.limit_threads(jobs):
            frame = frames.insert_index_columns(frames.normalize_column_names(convert_to_frame(rows)))
            predictions, diagnostics = self.predict_frame(frame, options)
        diagnostics.log_warnings()
        return predictions

    def get_join_columns(
        self, available_columns: Sequence[str], options: RelatedOptions, /
    ) -> dict[str, ColumnType | None]:
        """Return those of `available_columns` that `compute_aggregates` reads, each with its type or None."""
        return {}

    def compute_aggregates(self, rows: pd.DataFrame, options: RelatedOptions, /) -> dict[str, Any]:
        """Return the columns from related tables that `predict_frame` needs beside those of `rows`, by name."""
        if options.has_tables:
            raise UsageError(
                f"the model was trained without related tables, so it cannot use {format_option('related')}.",
                "omit that option.",
            )
        return {}

    def validate_options(self, options: PredictOptions, /) -> None:
        """Raise UsageError if `options` sets a field that is not in `supported_options`."""
        supported_names = (*self.supported_options, "collect_drift_counts")
        for name, value in options._asdict().items():
            if value != PredictOptions._field_defaults[name] and name not in supported_names:
                raise UsageError(f"a model of `{self.command}` cannot use {format_option(name)}.", "omit that option.")

    def get_class_labels(self) -> tuple[Label, ...]:
        """Return the class labels, or an empty tuple if the model predicts numbers."""
        return ()

    def get_target_scale(self) -> OrdinalScale | None:
        """Return the ordered scale whose ranks the model predicts, if there is one."""
        return None

    def build_drift_table(self, diagnostics: InputDiagnostics, /) -> pd.DataFrame | None:
        """Return each column's drift since training, or None if the model cannot measure it.

        `diagnostics` must come from a prediction with `collect_drift_counts`.
        """
        return None

    @property
    def supports_monitoring(self) -> bool:
        """Whether `predict` can compare the model's performance on new rows with that of training."""
        return False

    def get_performance_reference(self) -> PerformanceReference | None:
        """Return the metrics of training with their standard errors. Model files of formats 1 and 2 have none."""
        return None

    def has_prediction_intervals(self) -> bool:
        """Return whether `predict` takes the option `level`."""
        return False

    def get_weight_column(self) -> str | None:
        """Return the name of the column of training weights, if there was one."""
        return None

    def get_positive_class(self) -> Label | None:
        """Return the positive class, if the model is a probabilistic binary classifier."""
        return None

    def get_key_output_columns(self) -> list[str]:
        """Return the output columns of `predict` that a report shows first, including ones that were not requested."""
        return []

    def get_scoring_instructions(self) -> str:
        """Return how to compute a prediction by hand from `build_description_tables`, or "" if that is impractical."""
        return ""

    def check_consistency(self) -> None:
        """Predict one row of missing values, so that a model file with inconsistent parts fails when it is loaded."""
        self.predict_frame(pd.DataFrame({name: [None] for name in self.get_required_columns([])}), PredictOptions())

    def save(self, path: atomic.StrPath) -> None:
        """Write the model to a file, atomically.

        Args:
            path: The file to write. An existing file is replaced only after the new one is complete.
        """
        with atomic.open_atomic(path) as stream:
            archive.write_model(self, stream)


def join_aggregates(rows: pd.DataFrame, aggregates: Mapping[str, Any]) -> pd.DataFrame:
    """Return `rows` with `aggregates` as further columns, which replace any of the same names. Nothing is copied."""
    if not aggregates:
        return rows
    columns = {name: column.array for name, column in rows.items()} | dict(aggregates)
    joined = pd.DataFrame(columns, index=rows.index, copy=False)
    joined.attrs = rows.attrs
    return joined


def normalize_interval_levels(level: float | Sequence[float] | None) -> tuple[float, ...]:
    """Return the keyword `level` as a tuple of floats, which is empty for None."""
    return () if level is None else tuple(map(float, np.atleast_1d(level)))


def convert_to_frame(rows: object) -> pd.DataFrame:
    """Return `rows` as a DataFrame. It may be an Arrow stream, a mapping of columns or of one row, or row mappings."""
    rows = import_arrow_stream(rows)
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, Mapping | pd.Series):
        values_by_name = dict(rows.items())
        columns = [value for value in values_by_name.values() if pd.api.types.is_list_like(value)]
        if len(set(map(len, columns))) <= 1:
            return pd.DataFrame(values_by_name if columns else [values_by_name])
    if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
        return pd.DataFrame(rows)
    raise UsageError(
        "the rows must be a DataFrame, a dictionary of columns of equal length, or a list of dictionaries; "
        f"got {type(rows).__name__}.",
        "read a file with read_table.",
    )
