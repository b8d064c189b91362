"""The saved model of a command that ran with related tables: their aggregates, around the command's own model."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import pandas as pd

from fuzzytx.core import parallel
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FuzzytxError, UsageError
from fuzzytx.inspection.performance import PerformanceReference
from fuzzytx.io import frames, names
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.messages import format_list, format_option
from fuzzytx.models.base import Model, PredictOptions, convert_to_frame, join_aggregates
from fuzzytx.options.related import LATEST, AsOf, RelatedOptions, RelatedTables
from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.input_diagnostics import InputDiagnostics
from fuzzytx.related import report
from fuzzytx.related.aggregates import RelatedTable
from fuzzytx.related.history import resolve_table_cutoffs
from fuzzytx.related.keys import KeyIndex
from fuzzytx.related.matching import list_time_names, parse_key
from fuzzytx.related.outputs import drop_missing_statuses, rewrite_reasons
from fuzzytx.related.sources import RelatedSource, open_sources
from fuzzytx.related.table_scoring import compute_table_aggregates, open_trained_source
from fuzzytx.related.times import Cutoffs, format_time, resolve_cutoffs


@dataclass(frozen=True, eq=False)
class RelatedModel(Model):
    """A model whose inputs include aggregates of related tables.

    Attributes:
        inner: The model of the main table joined with the aggregates.
        tables: Every related table of training, with only the aggregates that `inner` uses.
        key: The main table's key column.
        ignores_zeros: Whether the keys 007 and 7.0 match 7.
        cutoff_column: The main table's column of cutoffs, if training had one.
    """

    inner: Model
    tables: tuple[RelatedTable, ...]
    key: str
    ignores_zeros: bool
    cutoff_column: str | None

    @classmethod
    def from_inner(
        cls, inner: Model, tables: Sequence[RelatedTable], keys: KeyIndex, cutoffs: Cutoffs, summary: Mapping[str, Any]
    ) -> RelatedModel:
        """Wrap a fitted model. `summary` has the entries to add to its own."""
        used_names = inner.get_required_columns([])
        return cls(
            inner.command,
            inner.method,
            inner.target,
            inner.summary | dict(summary),
            inner=inner,
            tables=tuple(table.select_aggregates(used_names) for table in tables),
            key=keys.column_name,
            ignores_zeros=keys.ignores_zeros,
            cutoff_column=cutoffs.column,
            parsing_metadata=inner.parsing_metadata | cutoffs.parsing_metadata,
        )

    @cached_property
    def aggregate_names(self) -> frozenset[str]:
        """The names of the aggregates that the model uses."""
        return frozenset(entry.name for table in self.tables for entry in table.aggregates)

    @property
    def has_dates(self) -> bool:
        """Whether every event time is a date, as the cutoffs then are."""
        return {table.time.is_date for table in self.tables if table.time} == {True}

    def check_has_times(self) -> None:
        """Raise `UsageError` if no related table has times, so that a cutoff cannot apply."""
        if not any(table.time for table in self.tables):
            raise UsageError(f"{format_option('as_of')} cannot apply: no related table had times in training.")

    def list_read_tables(self, is_latest: bool) -> list[RelatedTable]:
        """Return the tables with aggregates and, if the cutoff `is_latest`, any others whose times decide it."""
        needs_latest = is_latest and any(table.time and table.aggregates for table in self.tables)
        return [table for table in self.tables if table.aggregates or (needs_latest and table.time)]

    @override
    def predict(
        self,
        rows: pd.DataFrame,
        explain: bool = False,
        jobs: int | None = None,
        *,
        reasons: int | None = None,
        level: float | Sequence[float] | None = None,
        cutoff: float | None = None,
        related: RelatedTables = None,
        as_of: AsOf = None,
    ) -> pd.DataFrame:
        """Return `Model.predict` of `rows` with their aggregates. It describes the other arguments.

        Args:
            related: The related tables by name, as DataFrames or paths.
            as_of: Only related rows before this time count: a column of `rows`, a date, a number, or "latest".
                Default: the column of training, or else "latest".
        """
        rows = frames.insert_index_columns(frames.normalize_column_names(convert_to_frame(rows)))
        with parallel.limit_threads(jobs):
            aggregates = self.compute_aggregates(rows, RelatedOptions(related=related, as_of=as_of))
        joined = join_aggregates(rows, aggregates)
        return super().predict(joined, explain, jobs, reasons=reasons, level=level, cutoff=cutoff)

    @override
    def get_required_columns(self, available_columns: Sequence[str]) -> dict[str, ColumnType | None]:
        required_columns = self.inner.get_required_columns(available_columns)
        return {name: column_type for name, column_type in required_columns.items() if name not in self.aggregate_names}

    def _choose_as_of(self, available_columns: Sequence[str], options: RelatedOptions) -> AsOf:
        if options.as_of is not None:
            return options.as_of
        return (self.cutoff_column and names.find_column(self.cutoff_column, available_columns)) or None

    @override
    def get_join_columns(
        self, available_columns: Sequence[str], options: RelatedOptions
    ) -> dict[str, ColumnType | None]:
        columns: dict[str, ColumnType | None] = {parse_key(options.key or self.key, available_columns)[0]: "typed"}
        as_of = self._choose_as_of(available_columns, options)
        if isinstance(as_of, str) and (name := names.find_column(as_of, available_columns)):
            columns[name] = "date" if self.has_dates else None
        return columns

    @override
    def compute_aggregates(self, rows: pd.DataFrame, options: RelatedOptions) -> dict[str, Any]:
        main_columns = list(rows.columns)
        as_of = self._choose_as_of(main_columns, options)
        cutoffs = resolve_cutoffs(as_of, rows, self.parsing_metadata, self.has_dates)
        if cutoffs.values is not None:
            self.check_has_times()
        tables = self.list_read_tables(is_latest=cutoffs.values is None)
        sources = open_sources(options.related) if options.has_tables else {}
        self._check_table_names(sources, tables)
        if not tables:
            return {}
        key, related_key_names = parse_key(options.key or self.key, main_columns)
        keys = KeyIndex(rows[key], self.ignores_zeros)
        time_names = list_time_names(options.related_time, sources)
        timed_sources = {
            table.name: open_trained_source(
                table, sources[table.name], related_key_names if options.key else [], time_names, cutoffs
            )
            for table in tables
        }
        table_cutoffs = resolve_table_cutoffs(timed_sources, cutoffs)
        for table in tables:
            if table.time and as_of is None and self.cutoff_column and table_cutoffs[table.name][0] > -float("inf"):
                latest = format_time(table_cutoffs[table.name][0], table.time.is_date)
                log_warning(f"there is no column {self.cutoff_column!r}, so the cutoff is {LATEST}: {latest}.")
                break
        aggregates: dict[str, Any] = {}
        for table in tables:
            if table.aggregates:
                aggregates |= compute_table_aggregates(
                    table, timed_sources[table.name], keys, table_cutoffs[table.name]
                )
        return aggregates

    def _check_table_names(self, sources: Mapping[str, RelatedSource], read_tables: Sequence[RelatedTable]) -> None:
        trained_names = [table.name for table in self.tables]
        if missing_names := [table.name for table in read_tables if table.name not in sources]:
            passed_names = f"; got {format_list(map(repr, sources))}" if sources else ""
            raise FuzzytxError(
                f"the model needs the related table {format_list(map(repr, missing_names))}{passed_names}.",
                f"pass it under that name with {format_option('related', f'{missing_names[0]}=FILE')}.",
            )
        if unknown_names := [name for name in sources if name not in trained_names]:
            raise UsageError(
                f"the model was not trained with the related table {format_list(map(repr, unknown_names))}.",
                f"its tables are {format_list(trained_names)}.",
            )

    @override
    def predict_frame(self, rows: pd.DataFrame, options: PredictOptions) -> tuple[pd.DataFrame, InputDiagnostics]:
        """Predict `rows`, which include the columns of `compute_aggregates`."""
        predictions, diagnostics = self.inner.predict_frame(rows, options)
        predictions["status"] = drop_missing_statuses(predictions["status"], self.aggregate_names)
        for rank in range(1, (options.reasons or 0) + 1):
            if (name := f"reason_{rank}") in predictions:
                predictions[name] = rewrite_reasons(predictions[name], rows, self.tables)
        # An aggregate is missing for an entity with no related rows, which is no fault of the table.
        missing_counts = Counter(
            {name: count for name, count in diagnostics.missing_counts.items() if name not in self.aggregate_names}
        )
        return predictions, dataclasses.replace(diagnostics, missing_counts=missing_counts)

    @override
    def build_description_tables(self) -> dict[str, pd.DataFrame]:
        tables = self.inner.build_description_tables()
        return tables | report.build_related_tables(self.tables, tables.get("columns"))

    @override
    def check_consistency(self) -> None:
        self.inner.check_consistency()
        report.build_related_tables(self.tables, None)

    @override
    def validate_options(self, options: PredictOptions) -> None:
        self.inner.validate_options(options)

    @override
    def get_class_labels(self) -> tuple[Label, ...]:
        return self.inner.get_class_labels()

    @override
    def build_drift_table(self, diagnostics: InputDiagnostics) -> pd.DataFrame | None:
        return self.inner.build_drift_table(diagnostics)

    @property
    @override
    def supports_monitoring(self) -> bool:
        return self.inner.supports_monitoring

    @override
    def get_performance_reference(self) -> PerformanceReference | None:
        return self.inner.get_performance_reference()

    @override
    def has_prediction_intervals(self) -> bool:
        return self.inner.has_prediction_intervals()

    @override
    def get_weight_column(self) -> str | None:
        return self.inner.get_weight_column()

    @override
    def get_positive_class(self) -> Label | None:
        return self.inner.get_positive_class()

    @override
    def get_key_output_columns(self) -> list[str]:
        return [self.key, *self.inner.get_key_output_columns()]

    @override
    def get_scoring_instructions(self) -> str:
        return self.inner.get_scoring_instructions()
