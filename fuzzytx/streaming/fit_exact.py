"""The `exact` method of `mfad`: one grid, from the merged sums of all the files."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.features import FeatureBounds, Features, hash_rows
from fuzzytx.data.target import Target
from fuzzytx.events import log_warning
from fuzzytx.grid import search
from fuzzytx.grid.grid_model import GridSpec
from fuzzytx.grid.sufficient_statistics import (
    SAMPLE_ROW_COUNT,
    GridAccumulator,
    GridStatistics,
    StreamedGridFit,
    fit_streamed_grid,
    refit_on_all_rows,
)
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.model_selection.entities import encode_entities
from fuzzytx.model_selection.folds import DEFAULT_FOLD_COUNT, ValidationOptions, make_folds, randomize_hashes
from fuzzytx.preprocessing import targets
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.rating_scale import add_scale_bounds, resolve_prediction_bounds
from fuzzytx.result.result import Result
from fuzzytx.streaming.anonymization import anonymize_by_sums
from fuzzytx.streaming.grid_task import GridTask
from fuzzytx.streaming.incremental import (
    FileFingerprint,
    IncrementalModel,
    IncrementalState,
    compute_sketch_size,
    shrink_sketches,
)
from fuzzytx.tabular import diagnostics, effect_charts, grid_methods, regression_report
from fuzzytx.tabular.fit_result import Evaluation, FitResult

_CLASS_COUNT = 0  # This method supports only regression.


class _BoundsMismatchError(Exception):
    """A pass observed other ranges or missing values than the Parquet footers declared."""

    def __init__(self, observed_bounds: FeatureBounds, row_count: int) -> None:
        super().__init__(observed_bounds, row_count)
        self.observed_bounds = observed_bounds
        self.row_count = row_count


def fit_exact_grid(task: GridTask, validation: ValidationOptions) -> Result:
    """Fit the grid that the `grid` method of `dependency` would fit in memory, and return its report."""
    job = task.job
    spec = task.spec
    fingerprints: list[FileFingerprint] = []

    def run_pass(accumulator: GridAccumulator) -> GridStatistics:
        """Return the merged statistics of all the files, and replace `fingerprints` with theirs."""
        total = GridStatistics()
        fingerprints.clear()
        names_by_content: dict[tuple[int, int], str] = {}
        for file, fingerprint, statistics in job.iter_file_statistics(accumulator, compute_sketch_size(len(job.files))):
            fingerprints.append(fingerprint)
            first_name = names_by_content.setdefault((fingerprint.row_count, fingerprint.row_digest), file.name)
            duplicate_file_count = len(fingerprints) - len(names_by_content)
            if first_name != file.name and duplicate_file_count == 1:
                log_warning(f"{file.name} holds the same rows as {first_name}, and both are counted.")
            total += statistics
        targets.check_target_row_count(total.row_count, job.block_reader.target_name)
        if total.bounds and not np.array_equal(total.bounds, accumulator.spec.bounds, equal_nan=True):
            raise _BoundsMismatchError(total.bounds, total.row_count)
        return total

    if task.entity_key:
        fit, spec = _fit_grouped_grid(task, run_pass, validation)
    else:
        try:
            fit = fit_streamed_grid(run_pass, job.row_count, spec, task.fixed_node_counts, _CLASS_COUNT, validation)
        except _BoundsMismatchError as mismatch:
            spec = dataclasses.replace(spec, bounds=mismatch.observed_bounds)
            row_count = mismatch.row_count
            fit = fit_streamed_grid(run_pass, row_count, spec, task.fixed_node_counts, _CLASS_COUNT, validation)

    grid_fit = fit.grid_fit
    encoding = Encoding(job.block_reader.inputs, spec.bounds.low, spec.bounds.high, has_missing=spec.bounds.has_missing)
    encoding = anonymize_by_sums(encoding, grid_fit.sums)
    fit_result = grid_methods.build_grid_result(grid_fit.model, grid_fit.node_counts, encoding, (), fit.x)
    groups = fit.folds.groups if task.entity_key else None
    task.inspect_sample(fit_result, grid_fit.model, encoding, np.vstack([fit.x, fit.target.values]), groups)
    target = add_scale_bounds(fit.target)
    fit_result.evaluation = Evaluation.from_out_of_fold(target, fit.folds, grid_fit.out_of_fold)
    fit_result.tables = grid_methods.build_search_tables(grid_fit)
    fit_result.in_sample = target.values, grid_fit.model.predict(fit.x)[0].clip(*target.prediction_bounds)
    state = IncrementalState(grid_fit.sums, shrink_sketches(fingerprints), fit.row_count, task.target_range)
    summary = task.build_summary(fit.row_count)
    return build_exact_report(
        fit_result, summary, encoding, job.parsing_metadata, state, sample=fit.x, min_score=task.min_score
    )


def _fit_grouped_grid(
    task: GridTask, run_pass: Callable[[GridAccumulator], GridStatistics], validation: ValidationOptions
) -> tuple[StreamedGridFit, GridSpec]:
    """Select and score the grid on a sample with grouped folds, and then accumulate all the rows on it.

    The folds do not train on the rows outside the sample, since those include rows of their held-out entities.

    Returns:
        The fit, and the grid with the observed bounds.
    """
    max_hash = np.uint64(min(2**64 - 1, 2**64 * SAMPLE_ROW_COUNT // task.job.row_count))
    samples = []
    block_bounds = []
    row_count = 0
    for rows, bounds in task.job.iter_rows(task.entity_key, "Drawing a sample"):
        samples.append(rows[:, randomize_hashes(hash_rows(rows), validation.seed) <= max_hash])
        block_bounds.append(bounds)
        row_count += rows.shape[1]
    spec = dataclasses.replace(task.spec, bounds=functools.reduce(operator.or_, block_bounds))
    sample = np.hstack(samples)
    sample = sample.take(np.argsort(hash_rows(sample), kind="stable"), axis=1)
    x = sample[:-2]
    target = Target.from_values(sample[-2])
    features = Features(list(x), spec.category_counts)
    fold_count = validation.fold_count or DEFAULT_FOLD_COUNT
    folds = make_folds(features, target, fold_count, validation.seed, encode_entities([sample[-1]]))
    grid_fit = search.fit_grid(x, target, folds, spec, task.fixed_node_counts)
    grid_fit = refit_on_all_rows(grid_fit, run_pass, spec, _CLASS_COUNT)
    return StreamedGridFit(grid_fit, x, target, folds, row_count), spec


def build_exact_report(
    fit_result: FitResult,
    data_summary: dict[str, Any],
    encoding: Encoding,
    parsing_metadata: ParsingMetadata,
    state: IncrementalState,
    *,
    sample: FloatArray,
    min_score: float | None,
) -> Result:
    """Return the result of a fit or an update, with an `IncrementalModel`.

    Args:
        fit_result: The grid and its evaluation.
        data_summary: The summary entries that describe the data, including `target`.
        encoding: The model's inputs.
        parsing_metadata: The number and date formats of the files.
        state: The sums and the fingerprints to store in the model.
        sample: The features for the diagnostics and the charts, shape (feature_count, sample_size).
        min_score: The held-out R² below which the result is not `ok`.
    """
    assert fit_result.predictor is not None
    assert fit_result.evaluation is not None
    target_name = data_summary["target"]
    diagnostics.add_sample_diagnostics(fit_result, encoding, sample)
    data_summary = data_summary | {
        "target_range": list(state.target_range),
        "rows": state.row_count,
        "target_mean": state.target_mean,
    }
    summary = regression_report.build_regression_summary(fit_result, "exact", data_summary)
    model = IncrementalModel(
        command="mfad",
        method="exact",
        target=target_name,
        summary=dict(summary),
        encoding=encoding,
        predictor=fit_result.predictor,
        labels=(),
        drivers=fit_result.drivers,
        incremental_state=state,
        parsing_metadata=parsing_metadata,
        prediction_bounds=resolve_prediction_bounds(fit_result.evaluation.target, state.target_range),
        **fit_result.get_diagnostic_fields(),
    )
    result = regression_report.build_regression_report("mfad", fit_result, summary, encoding, model, min_score)
    result.charts = lambda: effect_charts.build_effect_charts(fit_result, encoding, target_name, (), sample)
    return result
