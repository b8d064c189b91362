"""The `update` option of `mfad`: addition of new files to the sums of a saved `exact` model.

No row may be counted twice. A file with the path, size and modification time of an earlier one is skipped without being
read, a file with the same rows as an earlier one is skipped after reading, and a partial overlap is an error.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzytx.core import Partition, Sums
from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.core.partition import Basis
from fuzzytx.data.features import FeatureBounds, Features
from fuzzytx.data.target import Target
from fuzzytx.events import log_warning
from fuzzytx.exceptions import FileError, UsageError
from fuzzytx.grid import overlap
from fuzzytx.grid.grid_model import GridModel, GridSpec
from fuzzytx.grid.sufficient_statistics import SAMPLE_ROW_COUNT, GridAccumulator, GridStatistics
from fuzzytx.io import names
from fuzzytx.io.atomic import StrPath
from fuzzytx.io.dataset import DatasetFile
from fuzzytx.io.parsing.scalars import format_grouped_number
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.messages import format_count, format_list, format_option
from fuzzytx.model_selection.duplicates import find_duplicate_rows
from fuzzytx.models.base import Model
from fuzzytx.models.loading import resolve_model
from fuzzytx.preprocessing import targets
from fuzzytx.preprocessing.categories import ANONYMOUS_CATEGORY, build_category_index, is_anonymous
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.training_data import ColumnRoles
from fuzzytx.result import layouts
from fuzzytx.result.result import Result
from fuzzytx.streaming.anonymization import anonymize_by_sums, restore_category_names
from fuzzytx.streaming.blocks import BlockReader, StreamingJob
from fuzzytx.streaming.cluster import WorkerPool
from fuzzytx.streaming.column_statistics import (
    ColumnStatistics,
    ScanRequest,
    merge_parsing_metadata,
    scan_with_inlier_ranges,
)
from fuzzytx.streaming.fit_exact import build_exact_report
from fuzzytx.streaming.incremental import FileFingerprint, IncrementalModel, IncrementalState, shrink_sketches
from fuzzytx.streaming.update_gate import GLOSSARY, HeldOutError, is_far_worse
from fuzzytx.tabular import grid_methods, model_tables
from fuzzytx.tabular.column_significance import MAX_TESTED_ROWS, find_significant_grid_features
from fuzzytx.tabular.fit_result import Evaluation

# A larger fraction of duplicates among the new rows suggests that an upstream job wrote them twice.
_MAX_DUPLICATE_FRACTION = 0.1
# Row hashes of a new file that are compared. It exceeds the stored size to match smaller files, and costs memory.
_COMPARISON_SKETCH_SIZE = 1 << 20
# With a smaller fraction of new rows, their sample is so far below its intended size that a second pass is justified.
_MIN_NEW_ROW_FRACTION = 0.5
# The summary entries that describe the new rows, and so remain true if those are rejected.
_NEW_ROW_SUMMARY_KEYS = (
    "files_skipped",
    "rows_without_target",
    "rows_outside_range",
    "r2_holdout",
    "rmse_holdout",
    "baseline_rmse",
    "validation",
    "holdout_rows",
)


def update_model(
    saved_model: Model | StrPath,
    files: Sequence[DatasetFile],
    roles: ColumnRoles,
    workers: WorkerPool | None,
    *,
    all_new: bool,
    force: bool,
    min_score: float | None,
    seed: int,
) -> Result:
    """Score a saved model on the rows of `files` that it lacks, and return a result with those rows added to it.

    If the result is not `ok`, no row is added, and its model is the saved one.

    Args:
        saved_model: A model of the `exact` method, or its path. It is not modified.
        files: The files to add. Those that the model already has are skipped.
        roles: The target and the inputs, which must be the model's if they are specified.
        workers: The Dask cluster, or None to read in this process.
        all_new: Whether to add a file without comparing its rows with those of earlier files.
        force: Whether to add rows that the saved model fits far worse than its held-out rows.
        min_score: The R² of the saved model on the new rows below which the result is not `ok`.
        seed: The seed of the sample that is scored.
    """
    model = _load_incremental_model(saved_model, files, roles)
    state = model.incremental_state
    stat_hashes = {fingerprint.stat_hash for fingerprint in state.fingerprints} - {""}
    candidate_files = [file for file in files if file.compute_fingerprints()[0] not in stat_hashes]
    input_types: dict[str, ColumnType] = {field.column: field.input_only_column_type for field in model.encoding.inputs}
    request = ScanRequest([*input_types, model.target], input_types | {model.target: "number"}, model.parsing_metadata)
    column_statistics = scan_with_inlier_ranges(candidate_files, request, workers, state.target_range)
    missing_target_count = column_statistics.missing_target_count

    encoding, spec, old_sums = _extend_grid(model, column_statistics)
    node_counts = [max(2, len(partition.nodes)) for partition in old_sums.partitions]
    job = StreamingJob(
        files=candidate_files,
        block_reader=BlockReader(encoding.inputs, model.target),
        row_count=column_statistics.row_count,
        inlier_ranges=(),
        workers=workers,
        parsing_metadata=model.parsing_metadata | merge_parsing_metadata(candidate_files),
    )
    accumulator = GridAccumulator(spec, node_counts, sample_fraction=0, class_count=0, seed=seed)
    fingerprints, added, duplicate_file_count = _accumulate_new_files(job, accumulator, state.fingerprints, all_new)
    skipped_count = len(files) - len(candidate_files) + duplicate_file_count
    if skipped_count:
        log_warning(f"{format_count(skipped_count, 'file')} already in the model, and not counted again.")
    summary: dict[str, Any] = {"target": model.target, "inputs": list(input_types), "files_skipped": skipped_count}
    summary |= job.parsing_metadata.to_summary()
    summary |= targets.report_missing_targets(missing_target_count, model.target)
    summary |= {"rows_added": added.row_count, "rows_outside_range": added.out_of_range_count}
    old_grid = GridModel.from_sums(old_sums, spec.category_counts)

    if added.sums is None or not added.row_count:
        headline = "No new rows: the model is as it was."
        if missing_target_count:
            headline = f"No new row has a value for `{model.target}`, so none can be scored or added."
        state = dataclasses.replace(state, fingerprints=shrink_sketches(fingerprints))
        return Result(
            command="mfad",
            headline=headline,
            summary=model.summary | summary,
            tables={"drivers": model_tables.build_drivers_table(model.drivers, model.encoding)},
            model=dataclasses.replace(model, incremental_state=state),
            ok=min_score is None or not missing_target_count,
            components=lambda: model_tables.build_grid_components_table(
                old_grid, anonymize_by_sums(encoding, old_sums)
            ),
            layouts=layouts.DRIVER_LAYOUTS,
        )

    if added.out_of_range_count:
        log_warning(
            f"{format_count(added.out_of_range_count, 'row')} outside the saved ranges, "
            "and counted at their edges; fit again to widen them."
        )
    sample = added.build_sample(spec.category_counts, class_count=0)
    x, y = sample[:-1], sample[-1]
    new_sums = old_sums + added.sums
    encoding = anonymize_by_sums(encoding, new_sums)
    new_grid = GridModel.from_sums(new_sums, spec.category_counts)
    features = Features(list(x), new_grid.category_counts)
    _warn_about_duplicate_rows(features, Target(y))
    fit_result = grid_methods.build_grid_result(new_grid, spec.get_effective_node_counts(node_counts), encoding, (), x)
    # Fewer new rows would test the columns with less power than the saved model's rows did.
    if added.row_count >= min(state.row_count, MAX_TESTED_ROWS):
        fit_result.retain_drivers(find_significant_grid_features(new_grid, features, Target.from_values(y)))
    else:
        fit_result.retain_drivers({j for feature_indices, _ in model.drivers for j in feature_indices})
    predictions = old_grid.predict(x).clip(*model.prediction_bounds)
    target = dataclasses.replace(Target.from_values(y), scale_bounds=model.prediction_bounds)
    fit_result.evaluation = Evaluation.from_holdout(target, predictions, state.target_mean, "the new rows")
    residuals = (y - predictions[0])[_mark_rows_in_saved_cells(model, x)]
    reference_error = HeldOutError.from_summary(model.summary)
    new_error = HeldOutError.from_residuals(residuals)
    summary |= reference_error.merge(new_error).to_summary()
    # A few new rows would estimate the errors and the feature distributions worse than the original training rows did.
    fit_result.interval_model = model.interval_model
    saved_category_counts = [len(field.categories) for field in model.encoding.inputs]
    has_same_categories = list(spec.category_counts) == saved_category_counts
    fit_result.reference_histograms = model.reference_histograms if has_same_categories else ()
    fit_result.in_sample = y, new_grid.predict(x)[0]
    # This skips the default test against the baseline, which a small batch would fail.
    fit_result.is_paper_method = True
    _warn_about_new_categories(model.encoding, encoding)

    target_endpoints = (*column_statistics.target_range, *state.target_range)
    new_state = IncrementalState(
        sums=new_sums,
        fingerprints=shrink_sketches(fingerprints),
        row_count=state.row_count + added.row_count,
        target_range=(min(target_endpoints), max(target_endpoints)),
    )
    summary["files"] = sum(fingerprint.row_count > 0 for fingerprint in fingerprints)
    result = build_exact_report(
        fit_result, summary, encoding, job.parsing_metadata, new_state, sample=x, min_score=min_score
    )
    result.glossary = {**result.glossary, **GLOSSARY}
    if not force and is_far_worse(residuals, reference_error, state.target_range):
        result.ok = False
        result.headline = (
            f"The model fits the new rows far worse than earlier ones: its error (RMSE) in `{model.target}` is "
            f"{format_grouped_number(new_error.rmse)}, against {format_grouped_number(reference_error.rmse)} on "
            "held-out rows. No row was added."
        )
        result.hint = (
            "check the units and the missing-value markers of the new files; "
            f"if the rows are correct, pass {format_option('force', True)}."
        )
    if result.ok:
        result.headline = (
            f"Added {format_count(added.row_count, 'row')}, for {new_state.row_count:,} in all. {result.headline}"
        )
    else:
        _restore_saved_model(result, model)
    return result


def _mark_rows_in_saved_cells(model: IncrementalModel, x: FloatArray) -> BoolArray:
    """Return a mask of the rows of `x` without a new category or a first missing value.

    The others get cells of their own, so they cannot corrupt the saved ones, and `model` is not expected to fit them.
    """
    mask = np.ones(x.shape[1], bool)
    for values, field, partition in zip(x, model.encoding.inputs, model.incremental_state.sums.partitions, strict=True):
        if field.categories:
            mask &= ~(values >= len(field.categories))
        if not partition.missing:
            mask &= ~np.isnan(values)
    return mask


def _restore_saved_model(result: Result, model: IncrementalModel) -> None:
    """Make the `result` of a rejected update describe the saved `model`, with its scores on the rejected rows."""
    assert isinstance(model.predictor, GridModel)
    grid = model.predictor
    saved_summary = {key: value for key, value in model.summary.items() if key in result.summary}
    rejected_summary = {key: result.summary[key] for key in _NEW_ROW_SUMMARY_KEYS if key in result.summary}
    result.summary = saved_summary | rejected_summary | {"found": False, "rows_added": 0}
    result.model = model
    result.tables = {
        "drivers": model_tables.build_drivers_table(model.drivers, model.encoding),
        "columns": model_tables.build_columns_table(model.importances),
    }
    result.components = lambda: model_tables.build_grid_components_table(grid, model.encoding)
    result.charts = list


def _load_incremental_model(
    saved_model: Model | StrPath, files: Sequence[DatasetFile], roles: ColumnRoles
) -> IncrementalModel:
    """Return the saved model. Raise `UsageError` if it cannot be updated, or if `roles` names other columns."""
    model = resolve_model(saved_model)
    if not isinstance(model, IncrementalModel):
        raise UsageError(
            f"{format_option('update')} requires a model from `mfad` with {format_option('method', 'exact')}; "
            f"got one from `{model.command}` with {format_option('method', model.method)}."
        )
    input_names = [field.column for field in model.encoding.inputs]
    if (roles.target and not names.find_column(roles.target, [model.target])) or (
        roles.inputs and set(names.match_columns(roles.inputs, files[0].get_column_names())) != set(input_names)
    ):
        raise UsageError(
            f"the columns must match the saved model, whose target is {model.target} and whose inputs are "
            f"{format_list(input_names)}.",
            f"omit {format_option('target')} and {format_option('inputs')}.",
        )
    return model


def _extend_grid(model: IncrementalModel, statistics: ColumnStatistics) -> tuple[Encoding, GridSpec, Sums]:
    """Return the model's encoding, grid and sums, with empty cells for the new categories and missing values."""
    sums = model.incremental_state.sums
    moments = sums.moments
    inputs = []
    partitions = []
    for j, (saved_field, old_partition) in enumerate(zip(model.encoding.inputs, sums.partitions, strict=True)):
        field = restore_category_names(saved_field, statistics.categories[j])
        new_categories = sorted(statistics.categories[j].keys() - {"", *build_category_index(field.categories)})
        has_missing = old_partition.missing or bool(statistics.has_missing[j])
        if new_categories and sums.degree:
            raise UsageError(
                f"column {field.column!r} has new categories, which cannot be added to a model with "
                f"{format_option('degree', 1)}.",
                "refit the model on all the files.",
            )
        categories = (*field.categories, *new_categories)
        if field.categories:
            partition = Partition.crisp(len(categories), has_missing)
        else:
            partition = dataclasses.replace(old_partition, missing=has_missing)
        inputs.append(dataclasses.replace(field, categories=categories))
        partitions.append(partition)
        # The new cells follow the old nodes, so that a cell for missing values stays last.
        new_cell_count = partition.size - old_partition.size
        moments = np.insert(moments, [len(old_partition.nodes)] * new_cell_count, 0, axis=j + 1)
    low, high = np.array([partition.nodes[[0, -1]] for partition in partitions]).T
    bounds = FeatureBounds(low, high, np.array([partition.missing for partition in partitions]))
    basis: Basis = next(
        (partition.basis for partition, field in zip(partitions, inputs, strict=True) if not field.categories),
        "triangle",
    )
    return (
        Encoding(tuple(inputs), low, high, has_missing=bounds.has_missing),
        GridSpec(bounds, [len(field.categories) for field in inputs], basis, sums.degree),
        dataclasses.replace(sums, partitions=tuple(partitions), moments=moments),
    )


def _accumulate_new_files(
    job: StreamingJob, accumulator: GridAccumulator, saved_fingerprints: Sequence[FileFingerprint], all_new: bool
) -> tuple[list[FileFingerprint], GridStatistics, int]:
    """Accumulate the files of `job`, except those with the same rows as an earlier file.

    Returns:
        `saved_fingerprints` followed by those of the job's files, the statistics of the new rows, and the number of
        non-empty files that were skipped.
    """
    accumulator = dataclasses.replace(accumulator, sample_fraction=min(1.0, SAMPLE_ROW_COUNT / max(1, job.row_count)))
    fingerprints = list(saved_fingerprints)
    total = GridStatistics()
    new_files = []
    duplicate_file_count = 0
    for file, fingerprint, statistics in job.iter_file_statistics(accumulator, _COMPARISON_SKETCH_SIZE):
        candidates = [] if all_new else [old for old in fingerprints if not fingerprint.is_disjoint_in_time(old)]
        if any(
            (old.row_count, old.row_digest) == (fingerprint.row_count, fingerprint.row_digest) for old in candidates
        ):
            # Its stat hash is recorded with no rows, so that the next update skips the file without reading it.
            fingerprints.append(FileFingerprint(fingerprint.stat_hash, prefix_hash="", row_count=0, row_digest=0))
            if fingerprint.row_count:
                duplicate_file_count += 1
            continue
        _check_no_overlap(file, fingerprint, statistics, candidates)
        total += statistics
        new_files.append(file)
        fingerprints += shrink_sketches([fingerprint])
    if accumulator.sample_fraction < 1 and 0 < total.row_count < job.row_count * _MIN_NEW_ROW_FRACTION:
        # The sampling rate was set for all the rows, and most of them were skipped.
        new_job = dataclasses.replace(job, files=new_files, row_count=total.row_count)
        _, total, _ = _accumulate_new_files(new_job, accumulator, (), all_new=True)
    return fingerprints, total, duplicate_file_count


def _check_no_overlap(
    file: DatasetFile, new: FileFingerprint, statistics: GridStatistics, candidates: Sequence[FileFingerprint]
) -> None:
    """Raise `FileError` if `file`, whose fingerprint is `new`, shares rows with any of `candidates`."""
    assert new.sketch is not None
    if not (candidates and new.row_count):
        return
    # A small file may have no sampled row. Its estimated match probability is then 0, and the test uses its floor.
    sample = np.hstack(statistics.random_samples or statistics.hash_samples or [np.empty((1, 0))])
    null_model = overlap.NullMatchModel.from_sample(sample)
    for old in candidates:
        if old.sketch and old.sketch.has_unique_hashes:
            size_ratio = new.row_count / old.row_count
            match_probability = null_model.estimate_match_probability(old.sketch.row_hashes, size_ratio)
            has_overlap = overlap.has_significant_overlap(old.sketch, new.sketch, match_probability)
            if not has_overlap and new.row_count > old.row_count:
                log_odds = overlap.compute_superset_log_odds(new.sketch, old.sketch, size_ratio)
                has_overlap = log_odds is not None and log_odds > overlap.LOG_ODDS_THRESHOLD
        else:
            # No row identifies the old file, so only its path and its first lines can be compared.
            has_overlap = bool(new.prefix_hash) and new.prefix_hash == old.prefix_hash
        if has_overlap:
            raise FileError(
                f"{file.name}: shares rows with a file of {format_count(old.row_count, 'row')} that is already in the "
                "model, so they would count twice.",
                "pass only the new rows, or refit on the corrected files; "
                f"if all the rows are new, pass {format_option('all_new', True)}.",
            )


def _warn_about_duplicate_rows(features: Features, target: Target) -> None:
    """Warn if many rows in the sample of the new rows are duplicates of each other."""
    row_count = len(target.values)
    duplicate_count = find_duplicate_rows(features, target).duplicate_count
    if duplicate_count > _MAX_DUPLICATE_FRACTION * row_count:
        log_warning(
            f"about {duplicate_count / row_count:.0%} of the new rows are copies of other new rows, "
            "and all are counted."
        )


def _warn_about_new_categories(old_encoding: Encoding, new_encoding: Encoding) -> None:
    """Warn about each input to which `new_encoding` appends categories."""
    for old_field, new_field in zip(old_encoding.inputs, new_encoding.inputs, strict=True):
        appended = new_field.categories[len(old_field.categories) :]
        if new_categories := [ANONYMOUS_CATEGORY if is_anonymous(category) else category for category in appended]:
            log_warning(f"column {new_field.column!r} has new categories: {format_list(map(repr, new_categories))}.")
