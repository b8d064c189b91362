"""The training pipeline of table models: prepare the data, fit a registered method, add diagnostics, and report.

`dependency`, `classify`, the estimators and `mfad` with the boosted method all run it.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import pandas as pd

from fuzzytx.exceptions import UsageError
from fuzzytx.io import writer
from fuzzytx.messages import format_option
from fuzzytx.preprocessing.training_data import ColumnRoles, TrainingData, prepare_training_data
from fuzzytx.result.result import Result
from fuzzytx.tabular.boosted_method import fit_boosted
from fuzzytx.tabular.category_pooling import pool_single_row_categories
from fuzzytx.tabular.classification_report import build_classification_report
from fuzzytx.tabular.diagnostics import add_training_diagnostics
from fuzzytx.tabular.fit_options import FitOptions
from fuzzytx.tabular.fit_result import FitResult
from fuzzytx.tabular.gates import enforce_classification_gates
from fuzzytx.tabular.grid_methods import fit_fad, fit_grid, fit_mfc
from fuzzytx.tabular.out_of_fold_table import build_out_of_fold_table
from fuzzytx.tabular.regression_report import build_in_memory_regression_report
from fuzzytx.tabular.table_model import TableModel


class TableMethod(NamedTuple):
    """A method's fit function, and whether it needs its inputs prepared for one uniform grid."""

    fit: Callable[[TrainingData, FitOptions], FitResult]
    is_grid: bool


TABLE_METHODS = {
    "auto": TableMethod(fit_boosted, is_grid=False),
    "boosted": TableMethod(fit_boosted, is_grid=False),  # The name that `auto` has in `mfad`.
    "grid": TableMethod(fit_grid, is_grid=True),
    "fad": TableMethod(fit_fad, is_grid=True),
    "mfc": TableMethod(fit_mfc, is_grid=True),
}
"""The method registry. Which methods a command offers, and their options, are declared in options/table_commands.py."""


def train_on_table(
    command: str, table: pd.DataFrame, target_type: Literal["number", "class"], roles: ColumnRoles, options: FitOptions
) -> Result:
    """Run the whole pipeline for `command` on a table that holds the target."""
    scores_path = None if isinstance(options.scores, bool) else options.scores
    if scores_path:
        writer.infer_output_format(scores_path)  # A bad extension must fail before the fit.
    if TABLE_METHODS[options.method].is_grid:
        roles = roles.adjust_for_grid(options.node_counts)
    data = prepare_training_data(table, enable_feature_learning(roles, options), target_type)
    result, fit = train_model(command, data, options)
    if options.scores and fit.evaluation is not None and isinstance(result.model, TableModel):
        result.scores = functools.partial(build_out_of_fold_table, table, result.model, data, fit.evaluation)
        if scores_path:
            writer.write_table(result.scores(), scores_path)
    return result


def enable_feature_learning(roles: ColumnRoles, options: FitOptions) -> ColumnRoles:
    """Return `roles` with `learn_features` set if the method can learn them: a grid, a scorecard and PCA cannot."""
    if TABLE_METHODS[options.method].is_grid:
        return roles
    conflicting_option = "max_terms" if options.max_terms else "pca" if roles.pca else None
    if conflicting_option and roles.text:
        raise UsageError(f"{format_option('text')} cannot be used with {format_option(conflicting_option)}.")
    return dataclasses.replace(roles, learn_features=not conflicting_option)


def train_model(
    command: str, data: TrainingData, options: FitOptions, fit_first: Callable[[], FitResult] | None = None
) -> tuple[Result, FitResult]:
    """Fit `options.method` to `data`, and return the report of `command` with the fit behind it.

    `fit_first` replaces the method for the main fit, as when `data` is a sample of a larger table. The refit for the
    out-of-time score still uses the method.
    """
    if options.min_auc is not None and data.positive_index is None:
        raise UsageError(
            f"{format_option('min_auc')} needs a target of two classes; it has {len(data.labels) or 'numbers'}.",
            f"use {format_option('min_score', ...)}.",
        )

    # A scorecard's table has no line for unseen values, and `fit_first` encodes other rows with the original codes.
    if not TABLE_METHODS[options.method].is_grid and options.max_terms is None and fit_first is None:
        data = pool_single_row_categories(data)

    def fit_method(rows: TrainingData) -> FitResult:
        return TABLE_METHODS[options.method].fit(rows, options)

    fit = add_training_diagnostics(fit_first() if fit_first else fit_method(data), data, fit_method)
    data = fit.learned_data or data
    if not data.labels:
        return build_in_memory_regression_report(fit, data, options.method, options.min_score, command), fit
    result = build_classification_report(fit, data, options.method, command)
    return enforce_classification_gates(result, fit.evaluation, options.min_score, options.min_auc), fit
