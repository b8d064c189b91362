"""The default table method: the booster, with its exposure, its winsorized target and its out-of-fold evaluation."""

import dataclasses
import functools

import numpy as np

from fuzzytx.boosting.fit import BoostingResult, complete_fit
from fuzzytx.boosting.scorecard import fit_scorecard
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.boosting.smooth_fit import SmoothFit
from fuzzytx.core import metrics
from fuzzytx.model_selection.folds import DEFAULT_FOLD_COUNT, MAX_FOLD_ENSEMBLE_ROWS, Folds
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.tabular.fit_options import FitOptions
from fuzzytx.tabular.fit_result import Evaluation, FitResult
from fuzzytx.tabular.leakage import find_training_leaks
from fuzzytx.tabular.learned_features import add_derived_features, add_text_scores
from fuzzytx.tabular.model_tables import build_boosted_components_table
from fuzzytx.tabular.row_aggregation import aggregate_rows

_MAX_EXTENDED_LOSS_RATIO = 0.997  # Derived features that gain less would only complicate the explanation.
_TREE_EXPLANATION_COST = 0.25  # The time of one tree's Shapley values, relative to one smooth term's.


def fit_boosted(data: TrainingData, options: FitOptions) -> FitResult:
    """Fit a boosted sum of transforms or, with `options.max_terms`, a scorecard."""
    # Past this size the order of the rows matters little, and sorting them would cost time and a copy of the table.
    if data.times is None and data.features.row_count <= MAX_FOLD_ENSEMBLE_ROWS:
        aggregated, aggregated_indices, duplicate_fraction = aggregate_rows(data)
        result, boosting = _fit_and_evaluate(aggregated, options, duplicate_fraction)
        assert result.evaluation is not None
        result.evaluation = result.evaluation.map_to_rows(aggregated_indices, data.target)
        if learned := result.learned_data:
            result.learned_data = data.replace_features(learned, learned.features.take_rows(aggregated_indices))
    else:
        result, boosting = _fit_and_evaluate(data, options)
    data = result.learned_data or data
    result.summary["near_copies"] = find_training_leaks(data, result.drivers)
    result.build_components = functools.partial(
        build_boosted_components_table, boosting.model, data.encoding, data.labels, data.features
    )
    return result


def _fit_and_evaluate(
    data: TrainingData, options: FitOptions, duplicate_fraction: float = 0
) -> tuple[FitResult, BoostingResult]:
    target = data.fit_target
    config = BoosterConfig(options.seed, options.max_order, duplicate_fraction=duplicate_fraction)
    validation = options.validation
    original_data = data
    if options.max_terms is None:
        if validation.fold_count is None and data.features.row_count <= MAX_FOLD_ENSEMBLE_ROWS:
            validation = validation._replace(fold_count=DEFAULT_FOLD_COUNT)
        folds = data.split_folds(validation)
        data, boosting = _fit_with_learned_features(data, folds, dataclasses.replace(config, use_trees=True))
    else:
        folds = data.split_folds(validation)
        config = dataclasses.replace(config, monotonic_constraints=data.monotonic_constraints)
        boosting = fit_scorecard(data.features, target, folds, config, options.max_terms)
    evaluation = Evaluation.from_out_of_fold(target, folds, boosting.out_of_fold)
    # A derived feature was selected for its effect, which a test on the same rows would only confirm.
    screened_count = len(data.features.columns) - len(data.encoding.derived)
    fit_scale_evaluation = dataclasses.replace(
        evaluation, screened_features=data.features.select_columns(range(screened_count))
    )
    drivers = tuple((driver.columns, driver.importance) for driver in boosting.drivers)
    smooth_term_count = len(boosting.model.terms)
    tree_count = len(boosting.model.tree_ensemble or ())
    summary = {"terms": smooth_term_count + tree_count, "rounds": boosting.round_count, "near_copies": []}
    if data.inlier_range:
        summary["r2_holdout_capped"] = metrics.r2(
            evaluation.target.values, evaluation.predictions[0], evaluation.target.weights
        )
        boosting = _restore_winsorized_mean(boosting, data, folds)
        evaluation = Evaluation.from_out_of_fold(data.target, folds, boosting.out_of_fold)
    if data.exposure is not None:
        evaluation = evaluation.multiply_by_exposure(data.exposure, data.target)
    in_sample = None
    # The booster's predictions for cross-fitted features are not those of the final model for the training rows.
    if boosting.predictions is not None and not data.encoding.has_sparse_terms:
        predictions = boosting.predictions[0].clip(*target.prediction_bounds)
        in_sample = (data.target.values, predictions if data.exposure is None else predictions * data.exposure)
    result = FitResult(
        predictor=boosting.model,
        evaluation=evaluation,
        in_sample=in_sample,
        in_sample_weights=data.target.weights,
        drivers=drivers if fit_scale_evaluation.is_significant else (),
        summary=summary,
        explanation_cost=1 + (smooth_term_count + tree_count * _TREE_EXPLANATION_COST) * target.loss.output_count,
        is_scorecard=options.max_terms is not None and data.encoding.projection is None,
        fold_predictors=boosting.fold_models,
        fit_scale_evaluation=fit_scale_evaluation,
        learned_data=None if data is original_data else data,
    )
    return result, boosting


def _fit_with_learned_features(
    data: TrainingData, folds: Folds, config: BoosterConfig
) -> tuple[TrainingData, BoostingResult]:
    """Fit the booster with any text scores, and with the derived features that its smooth stage is missing."""

    def fit_smooth_stage(extended: TrainingData) -> SmoothFit:
        feature_orders = None
        if config.max_order and (derived := extended.encoding.derived):
            feature_orders = np.array([1] * len(extended.encoding.inputs) + [len(entry.operands) for entry in derived])
        constrained = dataclasses.replace(
            config, monotonic_constraints=extended.monotonic_constraints, feature_orders=feature_orders
        )
        return SmoothFit(extended.features, extended.fit_target, folds, constrained)

    data = add_text_scores(data, folds)
    smooth_fit = fit_smooth_stage(data)
    if data.learn_features and (extended_data := add_derived_features(data, smooth_fit)) is not data:
        extended_fit = fit_smooth_stage(extended_data)
        if extended_fit.compute_out_of_fold_loss() < _MAX_EXTENDED_LOSS_RATIO * smooth_fit.compute_out_of_fold_loss():
            data, smooth_fit = extended_data, extended_fit
    return data, complete_fit(smooth_fit)


def _restore_winsorized_mean(boosting: BoostingResult, data: TrainingData, folds: Folds) -> BoostingResult:
    """Add the mean of what winsorizing removed to every prediction, so that the predictions sum to the true total."""
    assert boosting.predictions is not None
    excess = data.target.with_values(data.target.values - data.fit_target.values)
    fold_means = np.array(
        [excess.take_rows(folds.get_train_mask(fold)).compute_mean()[0] for fold in range(folds.fold_count)]
    )
    out_of_fold = boosting.out_of_fold
    row_offsets = fold_means[folds.fold_indices[out_of_fold.row_indices]]
    return dataclasses.replace(
        boosting,
        model=dataclasses.replace(boosting.model, intercept=boosting.model.intercept + excess.compute_mean()),
        out_of_fold=out_of_fold._replace(predictions=out_of_fold.predictions + row_offsets),
        predictions=boosting.predictions + excess.compute_mean(),
    )
