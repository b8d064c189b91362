"""Fit a scorecard: a model of a few terms, with few nodes at round values, that is small enough to read in full.

An unconstrained model selects the feature sets and the nodes. One term per set is then boosted, and its components are
rounded to integer points.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.fit import BoostingResult, fit_boosted_model
from fuzzytx.boosting.scorecard_nodes import generate_candidate_nodes, select_nodes
from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.boosting.smooth.terms import SmoothTerms, compute_node_probabilities
from fuzzytx.boosting.term_importance import Driver
from fuzzytx.core.arrays import BoolArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import Folds, OutOfFoldPredictions, make_folds

_VARIANCE_SAMPLE_SIZE = 2000  # rows that estimate the variance of the scores, which only sets a tolerance


def fit_scorecard(
    features: Features, target: Target, folds: Folds, config: BoosterConfig, max_terms: int
) -> BoostingResult:
    """Fit a scorecard of at most `max_terms` terms.

    The validation is nested: each fold is predicted by a scorecard whose structure was selected without its rows.
    """

    def fit_with_structure_from(selection_mask: BoolArray) -> BoostingResult:
        unconstrained = _fit_unconstrained_model(features, target, folds.groups, selection_mask, config)
        return _fit_selected_terms(features, target, folds, config, unconstrained, max_terms=max_terms)

    if folds.fold_count == 1:
        return fit_with_structure_from(folds.get_train_mask(0))
    row_indices = []
    predictions = []
    training_error_rates = []
    for fold in range(folds.fold_count):
        out_of_fold = fit_with_structure_from(folds.get_train_mask(fold)).out_of_fold
        is_in_fold = folds.fold_indices[out_of_fold.row_indices] == fold
        row_indices.append(out_of_fold.row_indices[is_in_fold])
        predictions.append(out_of_fold.predictions[:, is_in_fold])
        training_error_rates.append(out_of_fold.training_error_rates[fold])
    return dataclasses.replace(
        fit_with_structure_from(np.ones(features.row_count, bool)),
        out_of_fold=OutOfFoldPredictions(np.concatenate(row_indices), np.hstack(predictions), training_error_rates),
    )


def _fit_selected_terms(
    features: Features,
    target: Target,
    folds: Folds,
    config: BoosterConfig,
    unconstrained: BoostingResult,
    *,
    max_terms: int,
) -> BoostingResult:
    """Fit a scorecard with the feature sets and the nodes that best approximate the `unconstrained` model."""
    sample = features.get_block(slice(None, None, 1 + features.row_count // _VARIANCE_SAMPLE_SIZE))
    sample_scores = unconstrained.model.compute_scores(sample) / unconstrained.model.score_scale
    variance_tolerance = SETTINGS.scorecard_variance_tolerance * sample_scores.var(axis=1).sum()
    get_coarse_scale = functools.cache(functools.partial(_fit_coarse_scale, unconstrained.model, variance_tolerance))
    reduced_max_nodes, max_nodes = SETTINGS.scorecard_max_nodes

    def is_within_cell_limit(columns: Sequence[int], node_limit: int) -> bool:
        if len(columns) == 1:
            return True
        cell_count = math.prod(get_coarse_scale(j, node_limit).distinct_count for j in columns)
        return cell_count <= SETTINGS.scorecard_max_cells

    drivers = [driver for driver in unconstrained.drivers if is_within_cell_limit(driver.columns, reduced_max_nodes)]
    feature_sets = _select_feature_sets(drivers, max_terms)
    if not feature_sets:
        first_varying_feature = int(np.argmax(features.bounds.high > features.bounds.low))
        feature_sets = [[first_varying_feature]]
    reduced_features = {j for columns in feature_sets if not is_within_cell_limit(columns, max_nodes) for j in columns}
    used_features = set().union(*feature_sets)
    feature_scales = [
        get_coarse_scale(j, reduced_max_nodes if j in reduced_features else max_nodes) if j in used_features else scale
        for j, scale in enumerate(unconstrained.model.feature_scales)
    ]

    scorecard_config = dataclasses.replace(config, feature_sets=feature_sets, feature_scales=feature_scales)
    result = fit_boosted_model(features, target, folds, scorecard_config)
    score_unit = 1.0 if target.class_count else result.model.score_scale
    point_value = 10.0 ** math.floor(math.log10(SETTINGS.scorecard_point_fraction * score_unit))
    model = _round_to_points(result.model, point_value)
    predictions = None if target.class_count else features.map_blocks(model.predict)
    return dataclasses.replace(result, model=model, predictions=predictions)


def _fit_unconstrained_model(
    features: Features, target: Target, groups: IntArray | None, train_mask: BoolArray, config: BoosterConfig
) -> BoostingResult:
    """Fit a full model, with its own inner folds, on the rows of `train_mask`."""
    inner_features = features.take_rows(train_mask)
    inner_target = target.take_rows(train_mask)
    inner_groups = None if groups is None else groups[train_mask]
    inner_folds = make_folds(inner_features, inner_target, None, config.seed, inner_groups)
    # A feature with a monotonic constraint would lose its effect to any correlated feature without one.
    inner_config = dataclasses.replace(config, monotonic_constraints=None, use_trees=True)
    return fit_boosted_model(inner_features, inner_target, inner_folds, inner_config)


def _select_feature_sets(drivers: Sequence[Driver], max_terms: int) -> list[list[int]]:
    """Greedily select the feature sets that cover the most importance. A term covers the effects of all its subsets."""
    uncovered = {frozenset(columns): importance for columns, importance in drivers}

    def sum_covered_importance(columns: frozenset[int]) -> float:
        return sum(importance for subset, importance in uncovered.items() if subset <= columns)

    selected_sets: list[frozenset[int]] = []
    while uncovered and len(selected_sets) < max_terms:
        best_set = max(uncovered, key=sum_covered_importance)
        selected_sets.append(best_set)
        uncovered = {columns: importance for columns, importance in uncovered.items() if not columns <= best_set}
    return [sorted(columns) for columns in selected_sets]


def _fit_coarse_scale(model: BoostedModel, variance_tolerance: float, feature: int, max_nodes: int) -> FeatureScale:
    """Return a scale for `feature` whose knots, at most `max_nodes`, approximate its main effect in `model`."""
    scale = model.feature_scales[feature]
    if scale.category_count:
        return scale
    candidates = generate_candidate_nodes(scale)
    x = np.zeros((len(model.feature_scales), len(candidates)))
    x[feature] = candidates
    effect_curves = model.compute_effects(x, [(feature,)])[0] / model.score_scale
    return select_nodes(scale, candidates, effect_curves, max_nodes, variance_tolerance)


def _round_to_points(model: BoostedModel, point_value: float) -> BoostedModel:
    """Center each term on the training rows, round to multiples of `point_value`, and drop the all-zero terms."""
    terms = model.terms
    point_tables = []
    intercept_points = model.intercept / point_value
    for term, order in enumerate(terms.orders):
        table = terms.get_components(term).astype(float) * (model.score_scale / point_value)
        mean = table
        for probabilities in compute_node_probabilities(terms.axes[term, :order], model.feature_scales)[::-1]:
            mean = mean @ probabilities
        point_tables.append(np.rint(table.reshape(len(mean), -1) - mean[:, None]).astype(np.float32))
        intercept_points = intercept_points + mean
    is_nonzero = np.array([table.any() for table in point_tables], bool)
    return dataclasses.replace(
        model,
        terms=SmoothTerms.from_tables(terms.axes, point_tables, terms.output_count).select_terms(is_nonzero),
        intercept=np.rint(intercept_points) * point_value,
        score_scale=point_value,
        quantization_step=1.0,
    )
