"""The `subsets` method of `mfad`: the rows are partitioned into subsets on disk, and each is fitted in memory."""

import dataclasses
import functools
import operator
import tempfile
from collections.abc import Sequence
from typing import IO

import numpy as np
import pandas as pd

from fuzzytx import events
from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.target import Target
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.grid.subsets import SubsetEnsemble, SubsetFit, combine_subset_fits, fit_subset, partition_rows
from fuzzytx.grid.sufficient_statistics import SAMPLE_ROW_COUNT
from fuzzytx.io import names
from fuzzytx.messages import format_count, format_option
from fuzzytx.model_selection.entities import encode_entities
from fuzzytx.preprocessing import targets
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.rating_scale import add_scale_bounds, resolve_prediction_bounds
from fuzzytx.result.result import Result
from fuzzytx.streaming.anonymization import anonymize_by_counts
from fuzzytx.streaming.cluster import map_tasks
from fuzzytx.streaming.grid_task import GridTask
from fuzzytx.tabular import diagnostics, effect_charts, grid_methods, model_tables, regression_report
from fuzzytx.tabular.fit_result import Evaluation, FitResult
from fuzzytx.tabular.table_model import TableModel

# The expected number of rows behind the in-sample metrics: trades their precision against memory and time.
_IN_SAMPLE_ROW_COUNT = 200_000


class _SubsetSpool:
    """The rows of a job, partitioned into subsets of equal size in a temporary file.

    Attributes:
        bounds: The observed bounds of the features.
        row_count: The number of rows that have a target.
        target_mean: The mean target of all the rows.
    """

    def __init__(self, task: GridTask, subset_count: int, seed: int, spool_file: IO[bytes]) -> None:
        self._file = spool_file
        feature_count = len(task.spec.category_counts)
        self._column_count = feature_count + 1 + (task.entity_key is not None)
        # For each subset, the byte offset and the byte length of its rows from each block.
        self._extents: list[list[tuple[int, int]]] = [[] for _ in range(subset_count)]
        row_count = 0
        target_sum = 0.0
        block_bounds = []
        for block, bounds in task.job.iter_rows(task.entity_key, "Partitioning the rows"):
            self._write_block(block, partition_rows(row_count, block.shape[1], subset_count, seed))
            row_count += block.shape[1]
            target_sum += float(block[feature_count].sum())
            block_bounds.append(bounds)
        self.row_count = row_count
        self.bounds = functools.reduce(operator.or_, block_bounds)
        self.target_mean = target_sum / row_count

    def load_subset(self, subset_index: int) -> FloatArray:
        """Return a subset's rows, in the layout of `StreamingJob.iter_rows`."""
        blocks = []
        for offset, byte_count in self._extents[subset_index]:
            self._file.seek(offset)
            blocks.append(np.frombuffer(self._file.read(byte_count)).reshape(self._column_count, -1))
        return np.hstack(blocks)

    def _write_block(self, block: FloatArray, indices_by_subset: Sequence[IntArray]) -> None:
        for extents, row_indices in zip(self._extents, indices_by_subset, strict=True):
            offset = self._file.tell()
            byte_count = self._file.write(block.take(row_indices, axis=1).tobytes())
            extents.append((offset, byte_count))


def fit_subset_ensemble(task: GridTask, subset_count: int, alpha: float, seed: int) -> Result:
    """Fit the paper's MFAD on `subset_count` subsets with the determinacy threshold `alpha`, and return its report."""
    job = task.job
    with tempfile.TemporaryFile() as spool_file:
        spool = _SubsetSpool(task, subset_count, seed, spool_file)
        min_row_count = subset_count * targets.MIN_TARGET_ROWS
        if spool.row_count < min_row_count:
            raise FuzzytxError(
                f"{format_option('subsets', subset_count)} requires at least {min_row_count:,} rows; "
                f"got {spool.row_count:,}.",
                f"decrease {format_option('subsets')}.",
            )
        spec = dataclasses.replace(task.spec, bounds=spool.bounds)
        max_holdout_count = SAMPLE_ROW_COUNT // subset_count
        fit_rows = functools.partial(fit_subset, spec, alpha, task.fixed_node_counts, max_holdout_count, seed)
        subset_indices = range(subset_count)
        fits = []
        with events.track_progress("Fitting subsets", subset_count, "subsets") as advance:
            for fit in map_tasks(job.workers, fit_rows, map(spool.load_subset, subset_indices)):
                fits.append(fit)
                advance(1)
        # The paper's metrics are in-sample, so they are computed on a uniform sample of every subset.
        rng = np.random.default_rng(seed)
        sample_fraction = _IN_SAMPLE_ROW_COUNT / spool.row_count
        sample = np.hstack(
            [rows[:, rng.random(rows.shape[1]) < sample_fraction] for rows in map(spool.load_subset, subset_indices)]
        )

    target_name = job.block_reader.target_name
    encoding = Encoding(job.block_reader.inputs, spec.bounds.low, spec.bounds.high, has_missing=spec.bounds.has_missing)
    encoding = anonymize_by_counts(encoding, task.key_counts)
    sample, groups = _split_groups(sample, len(encoding.inputs))
    fit_result = _build_fit_result(fits, sample, encoding)
    if isinstance(fit_result.predictor, SubsetEnsemble):
        task.inspect_sample(fit_result, fit_result.predictor.grids[0], encoding, sample, groups)
    diagnostics.add_sample_diagnostics(fit_result, encoding, sample[:-1])
    fit_result.summary |= {"subsets": subset_count, "alpha": alpha}
    data_summary = task.build_summary(spool.row_count) | {"rows": spool.row_count, "target_mean": spool.target_mean}
    summary = regression_report.build_regression_summary(fit_result, "subsets", data_summary)
    model = None
    if fit_result.predictor is not None:
        model = TableModel(
            command="mfad",
            method="subsets",
            target=target_name,
            summary=dict(summary),
            encoding=encoding,
            predictor=fit_result.predictor,
            labels=(),
            drivers=fit_result.drivers,
            parsing_metadata=job.parsing_metadata,
            prediction_bounds=resolve_prediction_bounds(add_scale_bounds(Target(sample[-1])), task.target_range),
            **fit_result.get_diagnostic_fields(),
        )
    result = regression_report.build_regression_report("mfad", fit_result, summary, encoding, model, task.min_score)
    result.charts = lambda: effect_charts.build_effect_charts(fit_result, encoding, target_name, (), sample[:-1])
    return result


def _split_groups(rows: FloatArray, feature_count: int) -> tuple[FloatArray, IntArray | None]:
    """Return the features and the target of `rows`, and their group codes if an entity key follows the target."""
    return (rows[:-1], encode_entities([rows[-1]])) if len(rows) > feature_count + 1 else (rows, None)


def _build_fit_result(fits: Sequence[SubsetFit], sample: FloatArray, encoding: Encoding) -> FitResult:
    """Combine `fits` into an ensemble, and evaluate it on their hold-outs and on the training rows in `sample`."""
    fit_result = FitResult()
    weights: FloatArray = np.zeros(len(fits))
    target_mean = float(sample[-1].mean())
    if combination := combine_subset_fits(fits):
        model, validation_model, weights = combination
        holdout_rows = np.hstack([fit.holdout_rows for fit in fits])
        if not holdout_rows.size:
            raise FuzzytxError(
                "no row can be held out, because the groups are too few.", f"change {format_option('seed')}."
            )
        holdout_rows, groups = _split_groups(holdout_rows, len(encoding.inputs))
        x, y = holdout_rows[:-1], holdout_rows[-1]
        first_grid = model.grids[0]
        node_counts = [len(partition.nodes) for partition in first_grid.partitions]
        fit_result = grid_methods.build_grid_result(first_grid, node_counts, encoding, (), x)
        predictions = validation_model.predict(x)
        fit_result.is_paper_method = True
        # Determinacy is in-sample, so small subsets of pure noise pass the paper's test.
        if not metrics.rmse(y, predictions[0]) < metrics.rmse(y, np.full(len(y), target_mean)):
            fit_result.failure_reason = "the subsets pass the paper's test, but on held-out rows the mean does better"
        evaluation = Evaluation.from_holdout(Target.from_values(y), predictions, target_mean, "one hold-out")
        fit_result.evaluation = dataclasses.replace(evaluation, groups=groups)
        fit_result.predictor = model
        fit_result.in_sample = sample[-1], model.predict(sample[:-1])[0]
        fit_result.build_components = lambda: _build_components_table(model, encoding, weights)
        # Each subset has its own node count, which the `subsets` table lists.
        del fit_result.summary["nodes"]
    failures = [fit.fad_fit.failure for fit in fits if fit.fad_fit.failure]
    if len(failures) == len(fits):
        fit_result.failure_reason = f"in the first of {format_count(len(fits), 'subset')}, {failures[0]}"
    elif failures:
        events.log_warning(f"{len(failures)} of the {len(fits)} subsets found no dependency, and have no weight.")
    fit_result.tables = {"subsets": _build_subsets_table(fits, weights)}
    return fit_result


def _build_subsets_table(fits: Sequence[SubsetFit], weights: FloatArray) -> pd.DataFrame:
    """Return the `subsets` table, with one row per subset."""
    return pd.DataFrame(
        {
            "subset": range(1, len(fits) + 1),
            "rows": [fit.row_count for fit in fits],
            "nodes": [max(fit.fad_fit.node_counts, default=None) for fit in fits],
            "determinacy": [fit.determinacy for fit in fits],
            "determinacy_adjusted": [fit.adjusted_determinacy for fit in fits],
            "weight": weights,
            "found": [not fit.fad_fit.failure for fit in fits],
            "reason": [fit.fad_fit.failure for fit in fits],
        }
    )


def _build_components_table(model: SubsetEnsemble, encoding: Encoding, weights: FloatArray) -> pd.DataFrame:
    """Return the components of every grid, with a first column that numbers their subsets from 1."""
    tables = [model_tables.build_grid_components_table(grid, encoding) for grid in model.grids]
    subset_column = names.prefix_conflicting_names(["subset"], list(tables[0].columns))[0]
    subset_numbers = (np.flatnonzero(weights) + 1).tolist()
    table = pd.concat(tables, keys=subset_numbers, names=[subset_column, None])
    return table.reset_index(subset_column).reset_index(drop=True)
