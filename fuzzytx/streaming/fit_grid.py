"""What the two grid methods of `mfad` share: choosing the inputs on a sample, and scanning their ranges."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.events import log_warning, suppress_warnings
from fuzzytx.grid.fad import DEFAULT_ALPHA
from fuzzytx.grid.grid_model import GridSpec, expand_node_counts
from fuzzytx.grid.subsets import DEFAULT_SUBSET_COUNT
from fuzzytx.io import names
from fuzzytx.io.dataset import DatasetFile
from fuzzytx.messages import format_count, format_list, format_option
from fuzzytx.preprocessing import outliers, targets
from fuzzytx.preprocessing.encoding import get_column_type
from fuzzytx.preprocessing.entity_groups import find_entity_groups
from fuzzytx.preprocessing.training_data import ColumnRoles, prepare_training_data
from fuzzytx.result.result import Result
from fuzzytx.streaming import column_statistics
from fuzzytx.streaming.blocks import BlockReader, StreamingJob
from fuzzytx.streaming.cluster import WorkerPool
from fuzzytx.streaming.column_statistics import ScanRequest
from fuzzytx.streaming.entity_detection import find_dataset_entity, report_entity
from fuzzytx.streaming.fit_exact import fit_exact_grid
from fuzzytx.streaming.fit_subsets import fit_subset_ensemble
from fuzzytx.streaming.grid_task import GridTask
from fuzzytx.tabular.boosted_method import fit_boosted
from fuzzytx.tabular.fit_options import FitOptions
from fuzzytx.tabular.regression_report import build_regression_summary

# A grid's cells grow exponentially with its inputs, so a driver is added only within these bounds.
_MAX_INPUT_COUNT = 4
_MIN_DRIVER_IMPORTANCE = 0.02
_MAX_COARSEST_CELLS = 100_000
_COARSEST_NODE_COUNT = 3
# The headline recommends the boosted method only if it is better by both margins, so that noise does not trigger it.
_MAX_BOOSTED_ERROR_RATIO = 0.9
_MIN_BOOSTED_R2_GAIN = 0.02


def fit_grid_model(
    files: Sequence[DatasetFile],
    roles: ColumnRoles,
    candidates: Sequence[str],
    workers: WorkerPool | None,
    options: FitOptions,
    subset_count: int | None,
) -> Result:
    """Fit the method `exact` or `subsets`, on all the `candidates` if the user named them, else on the strongest."""
    target_name = roles.target
    summary: dict[str, Any] = {"target": target_name, "files": len(files)}
    input_names = list(candidates)
    boosted_r2 = math.nan
    is_sample_grouped = False
    if not roles.inputs:
        request = ScanRequest([*candidates, target_name], seed=options.seed)
        statistics = column_statistics.scan_columns(files, request, workers)
        targets.check_target_row_count(statistics.row_count, target_name)
        sample = statistics.to_sample_frame()
        drivers, boosted_r2, is_sample_grouped = _select_drivers(sample, target_name, options.seed)
        input_names = [name for name in candidates if name in drivers]
        # A node count for each input follows the order of the file.
        if len(options.node_counts or []) <= 1:
            input_names.sort(key=names.to_natural_sort_key)
        summary["inputs_chosen_on_rows"] = len(sample)
        log_warning(
            f"chose the inputs {format_list(input_names)} by a driver search on a sample of "
            f"{format_count(len(sample), 'row')}; {format_option('inputs')} names others."
        )
    task = _build_grid_task(files, input_names, summary, workers, options)
    if options.method == "exact":
        result = fit_exact_grid(task, options.validation)
        # The sample lacks the ignored columns, so its score is optimistic if one of those is the key.
        return result if task.entity_key and not is_sample_grouped else _recommend_boosted_method(result, boosted_r2)
    alpha = DEFAULT_ALPHA if options.alpha is None else options.alpha
    return fit_subset_ensemble(task, subset_count or DEFAULT_SUBSET_COUNT, alpha, options.seed)


def _build_grid_task(
    files: Sequence[DatasetFile],
    input_names: list[str],
    summary: dict[str, Any],
    workers: WorkerPool | None,
    options: FitOptions,
) -> GridTask:
    target_name = summary["target"]
    columns = [*input_names, target_name]
    statistics = column_statistics.read_footer_statistics(files, columns) or column_statistics.scan_with_inlier_ranges(
        files, ScanRequest(columns), workers
    )
    parsing_metadata = column_statistics.merge_parsing_metadata(files)
    summary = summary | targets.report_missing_targets(statistics.missing_target_count, target_name)
    summary |= {"inputs": input_names} | parsing_metadata.to_summary()
    targets.check_target_row_count(statistics.row_count, target_name)
    targets.check_target_varies(statistics.extremes[-1], target_name)
    summary["target_range"] = list(statistics.target_range)
    fields, bounds = statistics.build_inputs()
    job = StreamingJob(
        files,
        BlockReader(fields, target_name),
        statistics.row_count,
        statistics.inlier_ranges,
        workers,
        parsing_metadata,
    )
    entity_key = find_dataset_entity(files, job.block_reader, job.row_count)
    if entity_key:
        summary |= report_entity(entity_key)
    basis = options.basis or ("triangle" if options.method == "exact" else "cosine")
    spec = GridSpec(bounds, [len(field.categories) for field in fields], basis, options.degree or 0)
    node_counts = expand_node_counts(spec, options.node_counts)
    return GridTask(
        job=job,
        spec=spec,
        fixed_node_counts=node_counts,
        target_range=statistics.target_range,
        summary=summary,
        min_score=options.min_score,
        key_counts=statistics.key_counts,
        entity_key=entity_key,
        has_checked_sentinels="inputs_chosen_on_rows" in summary,
    )


def _select_drivers(sample: pd.DataFrame, target_name: str, seed: int) -> tuple[list[str], float, bool]:
    """Boost on `sample`, and return its strongest drivers' columns, its out-of-fold R², and whether it has groups."""
    # A grid is flat beyond its last date, where tomorrow's rows will lie.
    date_columns = [name for name, column in sample.items() if get_column_type(column) == "date"]
    if date_columns and len(date_columns) < sample.shape[1] - 1:
        log_warning(
            f"left out of the search for inputs: {format_list(date_columns)}: dates, which later rows will lie beyond."
        )
        sample = sample.drop(columns=date_columns)
    y = sample[target_name].to_numpy(float)
    inliers = y[~outliers.mark_outliers(y)]
    sample = sample.assign(**{target_name: y.clip(inliers.min(), inliers.max())})
    roles = ColumnRoles(target_name, use_calendar_features=False, detect_entities=False)
    data = prepare_training_data(sample, roles, "number")
    unused_columns = sample.drop(columns=[*data.encoding.column_types, target_name])
    if entity := find_entity_groups(data.encoding.inputs, data.features, unused_columns, data.fit_target):
        data = dataclasses.replace(data, groups=entity.groups)
    with suppress_warnings():  # The fit of the grid reports the leakage of its own inputs.
        fit = fit_boosted(data, FitOptions(seed=seed))
    category_counts = data.features.category_counts
    selected: set[int] = set()
    for columns, importance in fit.drivers:
        extended = selected.union(columns)
        cell_count = math.prod(category_counts[j] or _COARSEST_NODE_COUNT for j in extended)
        is_affordable = len(extended) <= _MAX_INPUT_COUNT and cell_count < _MAX_COARSEST_CELLS
        if not selected or (is_affordable and importance >= _MIN_DRIVER_IMPORTANCE):
            selected = extended
    # With no driver, any input shows that nothing is found, so take the one with the fewest categories.
    indices = selected or {int(np.argmin(category_counts))}
    r2 = build_regression_summary(fit, "auto", data.summary)["r2_holdout"]
    return [data.encoding.inputs[j].column for j in indices], r2, entity is not None


def _recommend_boosted_method(result: Result, boosted_r2: float) -> Result:
    """Extend the headline if the boosted fit that chose the inputs, whose R² is `boosted_r2`, was clearly better."""
    r2 = result.summary["r2_holdout"]
    if 1 - boosted_r2 < _MAX_BOOSTED_ERROR_RATIO * (1 - r2) and boosted_r2 > max(r2, 0) + _MIN_BOOSTED_R2_GAIN:
        result.summary["r2_boosted"] = boosted_r2
        result.headline += (
            f" {format_option('method', 'boosted')} would do better: on a sample of "
            f"{result.summary['inputs_chosen_on_rows']:,} rows it explained {boosted_r2:.1%}."
        )
    return result
