"""The steps of the default method that extend its training data: text scores before a fit, derived features after one.

Each takes the folds of the booster, and gives every row values that do not depend on its own target.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuzzytx.boosting.smooth_fit import SmoothFit
from fuzzytx.core.arrays import Array
from fuzzytx.data.features import FeatureBounds, Features
from fuzzytx.feature_learning import combination_scores
from fuzzytx.feature_learning.combination_scores import CombinationFit
from fuzzytx.feature_learning.formula_screening import MAX_SCREENED_ROWS, select_formulas
from fuzzytx.feature_learning.residuals import Residuals
from fuzzytx.feature_learning.sparse_ridge import RidgeTarget
from fuzzytx.feature_learning.text_scores import fit_text_models
from fuzzytx.model_selection.folds import Folds
from fuzzytx.preprocessing.column_selection import report_excluded_columns
from fuzzytx.preprocessing.derived import DerivedFeature, Formula
from fuzzytx.preprocessing.encoding import Encoding, InputField, list_text_fields
from fuzzytx.preprocessing.training_data import TrainingData

# The fraction of the loss that formulas must explain. Lower thresholds spend a second smooth stage on smaller gains.
_MIN_FORMULA_GAIN = 0.006
# If the interactions explain this fraction of the main effects' loss, formulas are tried in their place. They must then
# explain this share of what the interactions do, or else this fraction of that loss.
_MIN_INTERACTION_GAIN = 0.1
_MIN_INTERACTION_SHARE = 0.4
_SUFFICIENT_FORMULA_GAIN = 0.06
_UNRELATED_LEVELS_REASON = "counts by level that do not predict the target"
_UNRELATED_TEXT_REASON = "text whose words do not predict the target"


class _Column(NamedTuple):
    """A feature's values and number of categories, and its index in the data that is extended, if it has one."""

    values: Array
    category_count: int = 0
    source_index: int | None = None


def add_text_scores(data: TrainingData, folds: Folds) -> TrainingData:
    """Return `data` with each text column's scores and word count in place of its hashes, if they predict at all."""
    if not data.corpora:
        return data
    encoding = data.encoding
    target = RidgeTarget.from_target(data.fit_target, data.positive_index)
    fits = fit_text_models(encoding.inputs, data.features, data.corpora, target, folds)
    fit_by_column = {fit.model.column: fit for fit in fits}
    fields: list[InputField] = []
    columns: list[_Column] = []
    excluded_columns = {}
    for j, (field, values) in enumerate(zip(encoding.inputs, data.features.columns, strict=True)):
        if field.field_type != "text":
            fields.append(field)
            columns.append(_Column(values, len(field.categories), j))
        elif fit := fit_by_column.get(field.column):
            fields += list_text_fields(field.column, [str(data.labels[k]) for k in target.classes])
            columns += map(_Column, fit.features)
        elif len(encoding.feature_indices_by_column[field.column]) == 1:
            has_levels = data.corpora[field.column].has_level_counts
            excluded_columns[field.column] = _UNRELATED_LEVELS_REASON if has_levels else _UNRELATED_TEXT_REASON
            fields.append(InputField(field.column, "unused"))
            columns.append(_Column(np.zeros(len(values))))
    report_excluded_columns(excluded_columns, has_usable_columns=True)
    extended = _replace_features(data, columns)
    low, high, has_missing = extended.features.bounds
    text_models = tuple(fit.model for fit in fits)
    input_names = [field.name for field in fields if field.field_type not in ("unused", "words", "text score")]
    summary: dict[str, Any] = data.summary | {"inputs": list(dict.fromkeys([*input_names, *fit_by_column]))}
    if excluded_columns:
        summary["left_out"] = data.summary.get("left_out", {}) | excluded_columns
    if fits:
        summary["text"] = list(fit_by_column)
    encoding = dataclasses.replace(
        encoding, inputs=tuple(fields), low=low, high=high, has_missing=has_missing, text_models=text_models
    )
    return dataclasses.replace(extended, encoding=encoding, summary=summary, corpora={})


def add_derived_features(data: TrainingData, first_fit: SmoothFit) -> TrainingData:
    """Return `data` with the derived features that explain the residuals of `first_fit`, or itself if none does."""
    features = data.features
    out_of_fold = first_fit.predict_out_of_fold()
    residuals = Residuals.from_predictions(first_fit.target, out_of_fold, first_fit.validation_indices, first_fit.folds)
    combinations = _find_combinations(data, first_fit, residuals)
    formulas = _find_formulas(data, first_fit, residuals)
    derived: tuple[DerivedFeature, ...] = (*combinations.features, *formulas)
    if not derived:
        return data
    derived_values = [*combinations.values, *(formula.compute_values(features.columns) for formula in formulas)]
    input_columns = map(_Column, features.columns, features.category_counts, range(len(features.columns)), strict=True)
    extended = _replace_features(data, [*input_columns, *map(_Column, derived_values)])
    return dataclasses.replace(extended, encoding=dataclasses.replace(data.encoding, derived=derived))


def _find_combinations(data: TrainingData, first_fit: SmoothFit, residuals: Residuals) -> CombinationFit:
    """Return the sparse term on the identifier columns, or an empty one unless it explains the `residuals`."""
    indices = combination_scores.find_identifier_columns(data.features)
    if indices and first_fit.config.max_order is None:
        target = RidgeTarget.from_target(first_fit.target, data.positive_index, combination_scores.MAX_OUTPUTS)
        output_names = [str(data.labels[k]) for k in target.classes] or [""]
        fit = combination_scores.fit_combination_scores(data.features, indices, target, first_fit.folds, output_names)
        if combination_scores.is_improvement(fit, residuals):
            return fit
    return CombinationFit([], [])


def _find_formulas(data: TrainingData, first_fit: SmoothFit, out_of_fold_residuals: Residuals) -> list[Formula]:
    """Screen the formulas on what the main effects leave if that is much, or else on what the whole fit leaves."""
    target, folds = first_fit.target, first_fit.folds
    screen = functools.partial(
        select_formulas,
        data.encoding.inputs,
        data.features,
        _rank_operands(data, first_fit),
        target.values,
        max_order=first_fit.config.max_order,
    )
    if folds.fold_count == 1:
        # No fold can be left out in turn, so the formulas are selected on the training rows.
        rows = np.random.default_rng(0).permutation(np.flatnonzero(folds.get_train_mask(0)))[:MAX_SCREENED_ROWS]
        predictions = first_fit.convert_scores(first_fit.stage.average_scores(1)[:, rows])
        return screen(Residuals.from_predictions(target, predictions, rows, folds), min_gain=_MIN_FORMULA_GAIN)
    main_effects_loss = first_fit.compute_out_of_fold_loss(main_effects_only=True)
    interaction_gain = 1 - first_fit.compute_out_of_fold_loss() / (main_effects_loss or 1)
    if interaction_gain > _MIN_INTERACTION_GAIN:
        # Interactions that approximate a formula leave no trace of it in their residuals, although it fits better.
        predictions = first_fit.predict_out_of_fold(main_effects_only=True)
        residuals = Residuals.from_predictions(target, predictions, first_fit.validation_indices, folds)
        min_gain = min(_SUFFICIENT_FORMULA_GAIN, _MIN_INTERACTION_SHARE * interaction_gain)
        if formulas := screen(residuals, min_gain=min_gain):
            return formulas
    return screen(out_of_fold_residuals, min_gain=_MIN_FORMULA_GAIN)


def _rank_operands(data: TrainingData, first_fit: SmoothFit) -> list[int]:
    """Return the inputs without a monotonic constraint, by the number of terms that they are part of."""
    importances = first_fit.count_feature_terms()
    constraints = data.monotonic_constraints
    indices = [j for j in range(len(data.features.columns)) if constraints is None or not constraints[j]]
    return sorted(indices, key=lambda j: -importances[j])


def _replace_features(data: TrainingData, columns: Sequence[_Column]) -> TrainingData:
    """Return `data` with the features `columns`. Those that it has keep their bounds and monotonic constraints."""
    features = Features([column.values for column in columns], [column.category_count for column in columns])
    is_new = np.array([column.source_index is None for column in columns])
    source_indices = [column.source_index or 0 for column in columns]
    if population_bounds := data.features.population_bounds:
        merged = (
            np.where(is_new, new, old[source_indices])
            for new, old in zip(features.bounds, population_bounds, strict=True)
        )
        features = dataclasses.replace(features, population_bounds=FeatureBounds(*merged))
    constraints = data.monotonic_constraints
    if constraints is not None:
        constraints = np.where(is_new, 0, constraints[source_indices])
    return dataclasses.replace(data, features=features, monotonic_constraints=constraints)


def compute_model_features(encoding: Encoding, data: TrainingData) -> Features:
    """Return the features that a fitted `encoding` gives the rows of `data`, which has no learned features."""
    if encoding is data.encoding:
        return data.features
    values = dict(zip(data.encoding.features, data.features.columns, strict=True))
    for model in encoding.text_models:
        cells = data.corpora[model.column].find_cells(values[InputField(model.column, "text")])
        values |= zip(encoding.get_text_fields(model.column), model.compute_features(cells), strict=True)
    zeros = np.zeros(data.features.row_count)
    columns = [zeros if field.field_type == "unused" else values[field] for field in encoding.inputs]
    return encoding.compute_features(Features(columns, [len(field.categories) for field in encoding.inputs]))
