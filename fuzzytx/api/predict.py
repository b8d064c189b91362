"""`predict`: apply a saved model to new rows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fuzzytx.api.decorator import implement_command
from fuzzytx.api.related_tables import write_requested_tables
from fuzzytx.events import log_warning
from fuzzytx.exceptions import UsageError
from fuzzytx.forecasting.unused_actuals import count_unused_actuals, describe_unused_actuals, find_actual_columns
from fuzzytx.io import frames, names
from fuzzytx.io.atomic import StrPath
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing.arrow_types import to_arrow_array, to_arrow_table
from fuzzytx.io.reader import TableReader
from fuzzytx.messages import format_list, format_option
from fuzzytx.models.base import Model, PredictOptions, convert_to_frame, join_aggregates, normalize_interval_levels
from fuzzytx.models.loading import resolve_model
from fuzzytx.monitoring.monitor import MonitoringOptions, PerformanceMonitor
from fuzzytx.monitoring.scored_rows import ScoredRows
from fuzzytx.options.command import build_from_options
from fuzzytx.options.model_commands import PREDICT
from fuzzytx.options.option import ColumnNames
from fuzzytx.options.related import AsOf, RelatedOptions, RelatedTables
from fuzzytx.preprocessing.input_diagnostics import InputDiagnostics
from fuzzytx.preprocessing.training_data import validate_table
from fuzzytx.result.layouts import DRIFT_LAYOUT, PERFORMANCE_LAYOUT
from fuzzytx.result.result import Result, TableLayout
from fuzzytx.tabular.scoring import PredictionScore, get_target_read_type, parse_actuals
lazy from fuzzytx.monitoring.outcomes import fill_outcomes, join_outcomes
lazy from fuzzytx.related.matching import parse_key
lazy from fuzzytx.related.report import build_features_table

_PREVIEW_ROW_COUNT = 20  # The rows of a stream that are kept for the reports.
_MAX_DRIFT_NOTICES = 5  # The table `drift` has the rest.

type _ChunkOutput = tuple[Any, PredictionScore, ScoredRows | None, InputDiagnostics, int]
"""A chunk's output rows, score, scored rows and diagnostics, and its count of actuals that a series model ignores."""


class _ScoringColumns(NamedTuple):
    """The table's names of the model's target and weight, where it has them."""

    target: str | None
    weight: str | None


@implement_command(PREDICT)
def predict(
    model: Model | StrPath,
    table: pd.DataFrame,
    *,
    related: RelatedTables = None,
    key: ColumnNames = None,
    as_of: AsOf = None,
    related_time: ColumnNames = None,
    features: StrPath | bool | None = None,
    outcomes: pd.DataFrame | StrPath | None = None,
    explain: bool = False,
    reasons: int | None = None,
    level: float | Sequence[float] | None = None,
    cutoff: float | None = None,
    fail_on_drift: bool = False,
    fail_on_degradation: bool = False,
    min_score: float | None = None,
    min_auc: float | None = None,
    jobs: int | None = None,
) -> Result:
    """Return every row of `table` with its prediction, how its columns have drifted, and any scores against training.

    Args:
        model: A model, the path of its file, or a fitted estimator or result that holds one.
        table: Rows with the model's columns, in any form that `Model.predict` takes. A target is scored.
    """
    keywords = locals()
    return write_requested_tables(
        keywords, lambda: _predict_table(resolve_model(model), validate_table(convert_to_frame(table)), keywords)
    )


def _predict_table(model: Model, table: pd.DataFrame, keywords: Mapping[str, Any]) -> Result:
    options = _build_options(model, keywords)
    related_options = build_from_options(RelatedOptions, keywords)
    rows = frames.insert_index_columns(table)
    key, key_names = _resolve_key(model, list(rows.columns), keywords)
    monitor = PerformanceMonitor(
        model, build_from_options(MonitoringOptions, keywords), options, list(rows.columns), key
    )
    aggregates = model.compute_aggregates(rows, related_options)
    predictions, diagnostics = model.predict_frame(join_aggregates(rows, aggregates), monitor.predict_options)
    join_names = list(model.get_join_columns(list(rows.columns), related_options)) if aggregates else []
    column_names = list(table.columns)
    target, weight = scoring_columns = _find_scoring_columns(model, column_names, keywords)
    actuals = None if target is None else parse_actuals(model, table, target)
    if keywords.get("outcomes") is not None and key:
        actuals = fill_outcomes(
            join_outcomes(model, keywords["outcomes"], rows[key], key_names, ReadOptions()), actuals
        )
    weights = None
    if weight is not None:
        parsed_weights = frames.parse_columns(table[[weight]], {weight: "number"}, model.parsing_metadata)
        weights = parsed_weights[weight].to_numpy(float, na_value=np.nan)
    group_cells = [to_arrow_array(rows[name]) for name in monitor.group_columns]
    monitor.add_rows(monitor.select_scored_rows(predictions, actuals, weights, group_cells))
    predictions = monitor.drop_internal_columns(predictions)
    new_columns = {name: predictions[name].array for name in predictions.columns}
    tables = {"predictions": frames.append_columns(table, new_columns).set_axis(table.index)}
    result = Result(
        "predict", "", {}, tables, layouts=_build_layouts(model, column_names, [*join_names, *scoring_columns])
    )
    if related_options.features:
        result.features = lambda: build_features_table(rows[join_names], aggregates)
    score = PredictionScore.from_predictions(model, predictions, actuals, weights)
    _finalize_result(
        result,
        model,
        score,
        diagnostics,
        options,
        column_names,
        weight=weight,
        has_outcomes=keywords.get("outcomes") is not None,
    )
    monitor.add_report(result)
    _report_unused_actuals(result, model, count_unused_actuals(model, table, predictions))
    return result


def predict_stream(
    model: Model, reader: TableReader, keywords: Mapping[str, Any], read_options: ReadOptions | None = None
) -> Result:
    """Return a result whose `stream` predicts a file in batches, with each input cell as it was typed.

    `keywords` are the validated options of `predict`. The summary, the first rows and the other tables are filled in
    once the stream has been read to its end. `read_options` apply to a file of outcomes.
    """
    options = _build_options(model, keywords)
    related_options = build_from_options(RelatedOptions, keywords)
    monitoring_options = build_from_options(MonitoringOptions, keywords)
    key, key_names = _resolve_key(model, reader.column_names, keywords)
    monitor = PerformanceMonitor(model, monitoring_options, options, reader.column_names, key)
    # The related tables and the outcomes are read once, for all the rows, so the keys and cutoffs are read first.
    join_columns = model.get_join_columns(reader.column_names, related_options)
    if key:
        join_columns.setdefault(key, "typed")
    join_rows = pd.DataFrame()
    if join_columns:
        join_rows = reader.select_columns(list(join_columns), join_columns, model.parsing_metadata).read()
    aggregates = model.compute_aggregates(join_rows, related_options)
    outcomes = None
    if keywords.get("outcomes") is not None and key:
        outcomes = join_outcomes(model, keywords["outcomes"], join_rows[key], key_names, read_options or ReadOptions())
    required_columns = join_columns | model.get_required_columns(reader.column_names)
    column_types = {reader.match_column(name): column_type for name, column_type in required_columns.items()}
    target, weight = scoring_columns = _find_scoring_columns(model, reader.column_names, keywords)
    if target is not None:
        column_types.setdefault(target, get_target_read_type(model))
    if weight is not None:
        column_types[weight] = "number"
    for name in find_actual_columns(model, reader.column_names):
        column_types.setdefault(name, "number")
    reader.select_columns(list(column_types), column_types, model.parsing_metadata)

    def predict_chunk(parsed: Any, raw_columns: dict[str, Any], start: int = 0) -> _ChunkOutput:
        rows = (model.parsing_metadata | reader.parsing_metadata).attach_to(frames.to_frame(parsed))
        chunk_aggregates = {name: values[start : start + len(rows)] for name, values in aggregates.items()}
        predictions, diagnostics = model.predict_frame(join_aggregates(rows, chunk_aggregates), monitor.predict_options)
        actuals = None if target is None else rows[target]
        if outcomes is not None:
            actuals = fill_outcomes(outcomes.iloc[start : start + len(rows)], actuals)
        weights = None if weight is None else rows[weight].to_numpy(float, na_value=np.nan)
        group_cells = [raw_columns[name] for name in monitor.group_columns]
        scored_rows = monitor.select_scored_rows(predictions, actuals, weights, group_cells)
        predictions = monitor.drop_internal_columns(predictions)
        batch = pa.table(
            [*raw_columns.values(), *to_arrow_table(predictions).columns],
            [*raw_columns, *names.prefix_conflicting_names(list(predictions.columns), list(raw_columns))],
        )
        score = PredictionScore.from_predictions(model, predictions, actuals, weights)
        return batch, score, scored_rows, diagnostics, count_unused_actuals(model, rows, predictions)

    def iter_chunk_outputs() -> Iterator[_ChunkOutput]:
        if not aggregates and outcomes is None:
            yield from reader.map_chunks(predict_chunk, include_raw=True)
            return
        # A chunk's first row is known only once the earlier chunks are parsed.
        start = 0
        for parsed, raw_columns in reader.map_chunks(lambda *chunk: chunk, include_raw=True):
            yield predict_chunk(parsed, raw_columns, start)
            start += len(parsed)

    def iter_batches() -> Iterator[Any]:
        total_score = None
        total_diagnostics = None
        total_unused_count = 0
        monitor.clear_rows()
        for batch, score, scored_rows, diagnostics, unused_count in iter_chunk_outputs():
            monitor.add_rows(scored_rows)
            total_unused_count += unused_count
            if total_score is None:
                result.tables["predictions"] = frames.to_frame(batch.slice(0, _PREVIEW_ROW_COUNT))
            total_score = score if total_score is None else total_score + score
            total_diagnostics = diagnostics if total_diagnostics is None else total_diagnostics + diagnostics
            yield batch
        assert total_score is not None and total_diagnostics is not None
        _finalize_result(
            result,
            model,
            total_score,
            total_diagnostics,
            options,
            reader.column_names,
            weight=weight,
            has_outcomes=outcomes is not None,
        )
        monitor.add_report(result)
        _report_unused_actuals(result, model, total_unused_count)

    result = Result(
        command="predict",
        headline="",
        summary={},
        tables={"predictions": pd.DataFrame()},
        stream=iter_batches,
        must_finish_stream=options.fail_on_drift or bool(monitoring_options.list_gates()),
        layouts=_build_layouts(model, reader.column_names, [*join_columns, *scoring_columns]),
        features=(lambda: build_features_table(join_rows, aggregates)) if related_options.features else None,
    )
    reader.ensure_scanned()
    return result


def _build_options(model: Model, keywords: Mapping[str, Any]) -> PredictOptions:
    """Return the options among `keywords`, after checking that `model` supports them."""
    options = PredictOptions(**{name: keywords[name] for name in PredictOptions._fields if name in keywords})
    options = options._replace(level=normalize_interval_levels(keywords["level"]), collect_drift_counts=True)
    model.validate_options(options)
    return options


def _resolve_key(
    model: Model, column_names: Sequence[str], keywords: Mapping[str, Any]
) -> tuple[str | None, list[str]]:
    """Return the table's key column, if anything is joined by it, and the names to look for in the outcomes."""
    related_options = build_from_options(RelatedOptions, keywords)
    if key := related_options.key or next(iter(model.get_join_columns(column_names, related_options)), None):
        return parse_key(key, column_names)
    if keywords.get("outcomes") is not None:
        raise UsageError(
            f"{format_option('outcomes')} requires {format_option('key')}.", "name the column that joins them."
        )
    return None, []


def _find_scoring_columns(model: Model, column_names: Sequence[str], keywords: Mapping[str, Any]) -> _ScoringColumns:
    target = names.find_column(model.target, column_names)
    weight = model.get_weight_column()
    is_scored = target is not None or keywords.get("outcomes") is not None
    return _ScoringColumns(target, names.find_column(weight, column_names) if is_scored and weight else None)


def _finalize_result(
    result: Result,
    model: Model,
    score: PredictionScore,
    diagnostics: InputDiagnostics,
    options: PredictOptions,
    column_names: Sequence[str],
    *,
    weight: str | None,
    has_outcomes: bool,
) -> None:
    """Fill in what is known only once every row is predicted. `column_names` are those of the user's table."""
    diagnostics.log_warnings()
    (status_column,) = names.prefix_conflicting_names(["status"], column_names)
    result.headline, result.summary = score.build_report(model, status_column, has_outcomes)
    result.title = f"Predictions of {model.target}"
    if weight:
        result.headline += f" Rows count by their `{weight}`."
        result.summary["weight"] = weight
    if (options.explain or options.reasons) and (positive := model.get_positive_class()) is not None:
        result.headline += f" A contribution above 0 raises the probability of `{positive}`."
    drift = model.build_drift_table(diagnostics)
    if drift is None:
        return
    drifted = drift[drift["drifted"]]
    result.tables["drift"] = drift
    result.summary["drifted"] = drifted["column"].tolist()
    for name, change in drifted[["column", "change"]].head(_MAX_DRIFT_NOTICES).itertuples(index=False):
        log_warning(f"column {name!r} has drifted since training: {change}.")
    if len(drifted):
        result.headline += f" Drifted since training: {format_list(f'`{name}`' for name in drifted['column'])}."
        result.ok = not options.fail_on_drift


def _report_unused_actuals(result: Result, model: Model, row_count: int) -> None:
    """Warn, and say in the headline, that a series model does not forecast from `row_count` newer actual values."""
    if row_count:
        message = describe_unused_actuals(model, row_count)
        log_warning(message)
        result.headline += f" {message[0].upper()}{message[1:]}"


def _build_layouts(
    model: Model, column_names: Sequence[str], used_names: Sequence[str | None]
) -> dict[str, TableLayout]:
    """Return the layouts. `used_names` are the columns that are read beside the model's inputs."""
    read_names = [*model.get_required_columns(column_names), *filter(None, used_names)]
    read_columns = {names.find_column(name, column_names) for name in read_names}
    predictions_layout = TableLayout(
        private_columns=tuple(name for name in column_names if name not in read_columns),
        high_priority_columns=("prediction", *model.get_key_output_columns()),
        low_priority_columns=tuple(column_names),
        default_values={"status": "ok"},
    )
    return {"predictions": predictions_layout, "drift": DRIFT_LAYOUT, "performance": PERFORMANCE_LAYOUT}
