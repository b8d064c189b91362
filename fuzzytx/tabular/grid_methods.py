"""The table methods that fit one transform on all the inputs: `grid`, and the papers' `fad` and `mfc`."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.core.partition import Basis
from fuzzytx.events import log_warning
from fuzzytx.grid import fad, mfc, search
from fuzzytx.grid.grid_model import GridModel, GridSpec, accumulate_fold_sums, expand_node_counts, predict_out_of_fold
from fuzzytx.grid.sufficient_statistics import GridAccumulator, GridStatistics, fit_streamed_grid
from fuzzytx.messages import format_option
from fuzzytx.model_selection.folds import ValidationOptions
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.tabular.fit_options import FitOptions
from fuzzytx.tabular.fit_result import Evaluation, FitResult
from fuzzytx.tabular.model_tables import build_grid_components_table

_BLOCK_ROW_COUNT = 65_536  # Bounds the temporary arrays of one accumulation.
_TASK_ROW_COUNT = 4 * _BLOCK_ROW_COUNT  # Several blocks per thread task, because each task allocates a grid of sums.
_MAX_INTEGER_CELLS = 1e18  # A larger cell count does not fit in an int64 column.


def build_grid_spec(data: TrainingData, basis: Basis, degree: int | None) -> GridSpec:
    """Return the uniform partitions of the inputs, apart from their node counts."""
    return GridSpec(data.features.bounds, data.features.category_counts, basis, degree or 0)


def fit_grid(data: TrainingData, options: FitOptions) -> FitResult:
    """Fit one transform, with the node counts that are given or else chosen by cross-validation."""
    features = data.features
    target = data.target
    spec = build_grid_spec(data, options.basis or "triangle", options.degree)
    node_counts = expand_node_counts(spec, options.node_counts)
    if data.groups is None and data.times is None and not options.scores:
        # Accumulating by blocks needs no copy of the table, but holds out only a sample of the rows.
        streamed = fit_streamed_grid(
            functools.partial(_accumulate_statistics, data),
            features.row_count,
            spec,
            node_counts,
            target.class_count,
            options.validation,
        )
        grid_fit = streamed.grid_fit
        evaluation = Evaluation.from_out_of_fold(streamed.target, streamed.folds, grid_fit.out_of_fold)
        evaluation = dataclasses.replace(evaluation, row_indices=None)
    else:
        folds = data.split_folds(options.validation)
        grid_fit = search.fit_grid(features.get_block(), target, folds, spec, node_counts)
        evaluation = Evaluation.from_out_of_fold(target, folds, grid_fit.out_of_fold)
    result = build_grid_result(grid_fit.model, grid_fit.node_counts, data.encoding, data.labels, data.sample_features())
    result.evaluation = evaluation
    result.tables = build_search_tables(grid_fit)
    if not target.class_count:
        predictions = grid_fit.model.predict(features.get_block())[0]
        result.in_sample = (target.values, predictions.clip(*target.prediction_bounds))
    return result


def _accumulate_statistics(data: TrainingData, accumulator: GridAccumulator) -> GridStatistics:
    columns = (*data.features.columns, data.target.values)

    def iter_blocks(task: slice) -> Iterator[list[Array]]:
        for rows in parallel.split_into_slices(task.stop - task.start, _BLOCK_ROW_COUNT):
            yield [column[task][rows] for column in columns]

    tasks = parallel.split_into_slices(data.features.row_count, _TASK_ROW_COUNT)
    return functools.reduce(operator.add, parallel.iter_in_threads(lambda task: accumulator(iter_blocks(task)), tasks))


def fit_fad(data: TrainingData, options: FitOptions) -> FitResult:
    """Run the paper's attribute dependency search, and cross-validate the grid that it ends on."""
    x = data.features.get_block()
    y = data.target.values
    spec = build_grid_spec(data, options.basis or "cosine", options.degree)
    alpha = fad.DEFAULT_ALPHA if options.alpha is None else options.alpha
    fit = fad.fit_fad(x, y, spec, alpha, expand_node_counts(spec, options.node_counts))
    result = FitResult()
    if fit.model is not None:
        node_counts = spec.get_effective_node_counts(fit.node_counts)
        result = build_grid_result(fit.model, node_counts, data.encoding, (), data.sample_features())
        folds = data.split_folds(options.validation)
        fold_sums = accumulate_fold_sums(x, y, folds, fit.model.transform.partitions, spec.degree)
        out_of_fold = predict_out_of_fold(x, data.target, folds, fold_sums, spec.category_counts)
        result.evaluation = Evaluation.from_out_of_fold(data.target, folds, out_of_fold)
        result.in_sample = (y, fit.model.predict(x)[0])
    result.summary["alpha"] = alpha
    return _add_paper_search(result, fit.failure, fit.steps)


def fit_mfc(data: TrainingData, options: FitOptions) -> FitResult:
    """Run the paper's classifier, which refines its grid until CV1 and CV2 are under their ceilings."""
    spec = build_grid_spec(data, options.basis or "cosine", options.degree)
    alpha = mfc.DEFAULT_ALPHA if options.alpha is None else options.alpha
    beta = mfc.DEFAULT_BETA if options.beta is None else options.beta
    for keyword, ceiling in {"alpha": alpha, "beta": beta}.items():
        if ceiling < 1:
            log_warning(
                f"{format_option(keyword)} is in percent here, "
                f"so {ceiling:g} means {ceiling:g}%, not {100 * ceiling:g}%."
            )
    fit = mfc.fit_mfc(
        data.features.get_block(),
        data.target,
        spec,
        expand_node_counts(spec, options.node_counts),
        mfc.ErrorThresholds(alpha, beta),
        # MFC holds out every row whatever the table's size, and has its own default fold count.
        ValidationOptions(options.folds, options.seed),
        groups=data.groups,
    )
    result = FitResult(summary={"cv1_averaged": math.nan, "cv2_averaged": math.nan})
    if fit.model and fit.folds and fit.out_of_fold and (step := fit.selected_step):
        node_counts = spec.get_effective_node_counts(fit.node_counts)
        result = build_grid_result(fit.model, node_counts, data.encoding, (), data.sample_features())
        result.evaluation = Evaluation.from_out_of_fold(data.target, fit.folds, fit.out_of_fold)
        result.summary |= {"cv1_averaged": step.cv1_averaged, "cv2_averaged": step.cv2_averaged}
        if not fit.failure and step.cv2 >= beta:
            log_warning(
                "the paper's test is passed, but on rows that no model saw, "
                f"cv2 is {step.cv2:.2f}%, which misses β = {beta:g}%."
            )
    result.summary |= {"alpha": alpha, "beta": beta}
    return _add_paper_search(result, fit.failure, fit.steps)


def _add_paper_search(result: FitResult, failure_reason: str | None, steps: Sequence[Any]) -> FitResult:
    """Record the outcome and the table `steps` of a paper's search. The fields of a step name the columns."""
    table = pd.DataFrame(steps).astype({"empty_cells": "Int64"})
    result.tables = {"steps": table.astype({"cells": int}) if table["cells"].max() < _MAX_INTEGER_CELLS else table}
    result.is_paper_method = True
    result.failure_reason = failure_reason
    return result


def build_search_tables(fit: search.GridFit) -> dict[str, pd.DataFrame]:
    """Return the table `search` of the node counts that were compared, if there were several."""
    rows = [(",".join(map(str, node_counts)), loss) for node_counts, loss in fit.candidate_losses.items()]
    return {"search": pd.DataFrame(rows, columns=["nodes", "held_out_loss"])} if len(rows) > 1 else {}


def build_grid_result(
    model: GridModel, node_counts: Sequence[int], encoding: Encoding, labels: Sequence[Any], sample: FloatArray
) -> FitResult:
    """Return the result of a one-transform model, with importances measured on `sample`, shape (features, rows)."""
    importances = model.compute_importances(sample)
    # A categorical input's partition is crisp, so the basis is read from the first numeric one.
    partition = model.transform.partitions[max(range(len(node_counts)), key=lambda j: not model.category_counts[j])]
    degree = int(model.transform.slopes is not None)
    return FitResult(
        predictor=model,
        drivers=tuple(((int(j),), float(importances[j])) for j in np.argsort(-importances, kind="stable")),
        summary={"nodes": list(node_counts), "basis": partition.basis, "degree": degree},
        build_components=functools.partial(build_grid_components_table, model, encoding, labels),
    )
