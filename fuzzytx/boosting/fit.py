"""Fit a boosted model: train one model per fold, early-stop each on the other folds, average and quantize them."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.oblivious_trees.tree_ensemble import ObliviousTreeEnsemble
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.boosting.smooth.term_merging import merge_identical_terms, merge_nested_terms
from fuzzytx.boosting.smooth.terms import SmoothTerms, round_to_step
from fuzzytx.boosting.smooth_fit import SmoothFit
from fuzzytx.boosting.smooth_stage import SelectedHyperparameters, SmoothStage, TrainValidationSplit
from fuzzytx.boosting.term_importance import Driver, rank_drivers
from fuzzytx.boosting.tree_constants import SETTINGS as TREE_SETTINGS
from fuzzytx.boosting.tree_stage import BlendWeights, TreeStage
from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import Folds, OutOfFoldPredictions

_MIN_RELATIVE_ERROR = 1e-4  # keeps the step positive, and the file small, for an almost exact fit
_REFERENCE_TERM_COUNT = 64  # above this the step shrinks as 1/√term_count, since independent rounding errors add up
_ROUNDING_SAMPLE_ROWS = 5000  # more rows measure the bias of rounding more precisely, and take longer to predict
_MAX_SUM_IN_STEPS = 2**22  # sums of this many steps are exact in float32, whose significand has 24 bits


@dataclass(frozen=True, kw_only=True)
class BoostingResult:
    """A fitted model with its predictions and diagnostics.

    Attributes:
        model: The final model.
        out_of_fold: The predictions for each fold's held-out rows, by a model that was not trained on them.
        predictions: The in-sample predictions for all rows, shape (1, row_count); None for classification.
        drivers: The significant effects, most important first; empty if `BoosterConfig.round_budget` is set.
        round_count: The selected smooth rounds plus the selected tree rounds.
        fold_models: Each fold's model; empty if `round_budget` is set.
        first_fold_model: The model of fold 0 alone, only if `round_budget` is set.
    """

    model: BoostedModel
    out_of_fold: OutOfFoldPredictions
    predictions: FloatArray | None
    drivers: list[Driver]
    round_count: int
    fold_models: Sequence[BoostedModel] = ()
    first_fold_model: BoostedModel | None = None


class _FittedStages(NamedTuple):
    """The smooth stage, the tree stage if it ran, and what validation selected for each."""

    smooth: SmoothStage
    selected: SelectedHyperparameters
    trees: TreeStage | None = None
    blend: BlendWeights = BlendWeights()


def fit_boosted_model(features: Features, target: Target, folds: Folds, config: BoosterConfig) -> BoostingResult:
    """Fit a boosted model, and predict each fold's held-out rows with a model that was not trained on them."""
    return complete_fit(SmoothFit(features, target, folds, config))


def complete_fit(smooth_fit: SmoothFit) -> BoostingResult:
    """Add any trees to `smooth_fit`, and average its folds."""
    features, target, folds, config = smooth_fit.features, smooth_fit.target, smooth_fit.folds, smooth_fit.config
    scaling, scaled_target, feature_scales = smooth_fit.scaling, smooth_fit.scaled_target, smooth_fit.feature_scales
    loss = target.loss
    depth = TREE_SETTINGS.compute_depth(features.row_count, smooth_fit.selected.round_count, config.duplicate_fraction)

    def start_trees(smooth: SmoothStage) -> TreeStage:
        warm_starts = smooth.build_warm_starts()
        return TreeStage(features, scaled_target, warm_starts, folds.groups, config, depth=depth, rng=smooth_fit.rng)

    stages = _FittedStages(smooth_fit.stage, smooth_fit.selected)
    fold_results = smooth_fit.fold_results
    if config.use_trees and depth:
        trees = start_trees(stages.smooth)
        stages = stages._replace(trees=trees, blend=trees.fit(stages.smooth.validation_sets))
        fold_results = trees.add_to_fold_results(fold_results, stages.smooth.validation_sets)
    # Refit on all rows: time-ordered folds never train on the latest ones, and a scorecard needs one grid per term.
    if folds.is_time_ordered or config.feature_sets is not None:
        smooth = smooth_fit.build_stage([TrainValidationSplit(np.ones(features.row_count, bool), np.empty(0, int))])
        stages = stages._replace(smooth=smooth, selected=smooth.fit(stages.selected), trees=None)
        if stages.blend.tree_rounds:
            trees = start_trees(smooth)
            trees.run_rounds(stages.blend.tree_rounds)
            stages = stages._replace(trees=trees)

    validation_indices = np.concatenate([result.validation_indices for result in fold_results])
    # In float32, a probability would round to 1 from a log-odds of 17.
    scaled_predictions = loss.apply_inverse_link(
        np.hstack([result.validation_scores for result in fold_results], dtype=float)
    )
    relative_error = 1.0
    if not (target.class_count or loss.is_multiplicative):
        validation_loss = scaled_target.take_rows(validation_indices).compute_mean_loss(scaled_predictions)
        relative_error = min(1.0, validation_loss**0.5)

    def build_model(fold_slice: slice, postprocess_terms: Callable[[SmoothTerms], SmoothTerms]) -> BoostedModel:
        """Return the average of the models of the folds in `fold_slice`."""
        terms, intercept = stages.smooth.average_terms(stages.blend.smooth_weight, fold_slice)
        ensemble = None
        if stages.trees and stages.blend.tree_rounds:
            ensemble = stages.trees.average_trees(stages.blend, features, fold_slice)
        return BoostedModel(
            feature_scales=feature_scales,
            terms=postprocess_terms(terms),
            intercept=scaling.score_offset + scaling.score_scale * intercept,
            score_scale=scaling.score_scale,
            loss=loss,
            tree_ensemble=ensemble and _quantize_trees(ensemble, relative_error),
        )

    merge_terms = merge_nested_terms if config.feature_sets is None else merge_identical_terms
    model = build_model(slice(None), lambda terms: merge_terms(terms).make_monotonic(config.monotonic_constraints))
    model = quantize_model(model, relative_error)
    out_of_fold = OutOfFoldPredictions(
        validation_indices,
        scaling.center + scaling.scale * scaled_predictions,
        [result.compute_training_error_rate() for result in fold_results],
    )
    predictions = None
    if not target.class_count:
        scores = _compute_in_sample_scores(stages, model.tree_ensemble, features)
        predictions = loss.apply_inverse_link(scaling.score_offset + scaling.score_scale * scores)
        if loss.is_multiplicative:
            # Averaging the folds' log scores gives a geometric mean, which slightly underestimates the mean.
            bias_correction = float(target.compute_mean()[0] / np.average(predictions[0], weights=target.weights))
            # Rounding the components also shifts the total, by about the same factor in any rows.
            rows = slice(_ROUNDING_SAMPLE_ROWS)
            weights = target.take_rows(rows).weights
            rounded_mean = np.average(model.predict(features.get_block(rows))[0], weights=weights)
            rounding_correction = np.average(predictions[0, rows], weights=weights) / rounded_mean
            model = dataclasses.replace(
                model, intercept=model.intercept + np.log(bias_correction * rounding_correction)
            )
            predictions = predictions * bias_correction

    result = BoostingResult(
        model=model,
        out_of_fold=out_of_fold,
        predictions=predictions,
        drivers=[],
        round_count=stages.selected.round_count + stages.blend.tree_rounds,
    )
    if config.round_budget:
        return dataclasses.replace(result, first_fold_model=build_model(slice(1), lambda terms: terms))
    fold_models = [
        BoostedModel(
            feature_scales=feature_scales,
            terms=fold_result.terms,
            intercept=scaling.score_offset + scaling.score_scale * fold_result.intercept,
            score_scale=model.score_scale,
            loss=loss,
            tree_ensemble=fold_result.trees.ensemble if fold_result.trees else None,
        )
        for fold_result in fold_results
    ]
    drivers = rank_drivers(fold_results, feature_scales, folds.groups)
    return dataclasses.replace(result, drivers=drivers, fold_models=fold_models)


def _compute_in_sample_scores(
    stages: _FittedStages, ensemble: ObliviousTreeEnsemble | None, features: Features
) -> FloatArray:
    """Return the averaged model's standardized scores for the training rows, shape (output_count, row_count)."""
    scores = stages.smooth.average_scores(stages.blend.smooth_weight).astype(float)
    # The trees are evaluated again, because their training scores used cross-fitted target encodings.
    if ensemble:
        scores += features.map_blocks(lambda x: ensemble.compute_scores(ensemble.assign_bins(x)))
    return scores


def quantize_model(model: BoostedModel, relative_error: float) -> BoostedModel:
    """Round the model so that the total rounding error is far below its prediction error.

    Args:
        model: The model to round.
        relative_error: The prediction error, in units of `model.score_scale`.
    """
    tolerance = max(relative_error, _MIN_RELATIVE_ERROR) * SETTINGS.quantization_tolerance
    step = _round_down_to_power_of_two(tolerance / np.sqrt(max(1, len(model.terms) / _REFERENCE_TERM_COUNT)))
    return dataclasses.replace(
        model.quantize_terms(step),
        tree_ensemble=model.tree_ensemble and _quantize_trees(model.tree_ensemble, relative_error),
    )


def _quantize_trees(ensemble: ObliviousTreeEnsemble, relative_error: float) -> ObliviousTreeEnsemble:
    """Round the leaf values, so that their sums are exact in float32 in any order of summation."""
    # One rounding error has a variance of step² / 12.
    tolerance = relative_error * TREE_SETTINGS.quantization_tolerance / np.sqrt(len(ensemble) / 12)
    max_abs_sum = float(np.abs(ensemble.leaf_values).max(axis=2).sum(axis=0).max())
    step = _round_down_to_power_of_two(max(tolerance, max_abs_sum / _MAX_SUM_IN_STEPS, 1e-30))
    return dataclasses.replace(ensemble, leaf_values=round_to_step(ensemble.leaf_values, step))


def _round_down_to_power_of_two(value: float) -> float:
    return float(2.0 ** np.floor(np.log2(value)))
