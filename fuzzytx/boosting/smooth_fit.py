"""The cross-validated smooth stage of a boosted model, with the scaling of its target and features."""

from collections.abc import Sequence

import numpy as np

from fuzzytx.boosting.smooth.feature_scaling import fit_feature_scales
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig, ResolvedHyperparameters
from fuzzytx.boosting.smooth_stage import SmoothStage, TrainValidationSplit
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.losses import TargetScaling
from fuzzytx.model_selection.folds import Folds


class SmoothFit:
    """The smooth stage, cross-validated. A caller can inspect its errors before `complete_fit` adds the trees."""

    def __init__(self, features: Features, target: Target, folds: Folds, config: BoosterConfig) -> None:
        self.features = features
        self.target = target
        self.folds = folds
        self.config = config
        self.rng = np.random.default_rng(config.seed)
        self.scaling = target.loss.compute_target_scaling(target.values, target.weights)
        self.scaled_target = standardize_target(target, self.scaling)
        self.feature_scales = tuple(config.feature_scales or fit_feature_scales(features, self.rng))
        splits = [
            TrainValidationSplit(folds.get_train_mask(fold), folds.get_test_indices(fold))
            for fold in range(folds.fold_count)
        ]
        self.stage = self.build_stage(splits)
        self.selected = self.stage.fit()
        self.fold_results = self.stage.build_fold_results()

    def build_stage(self, splits: Sequence[TrainValidationSplit]) -> SmoothStage:
        """Return an untrained smooth stage on `splits`."""
        hyperparameters = ResolvedHyperparameters.from_config(
            self.config, self.features.row_count, self.folds.fold_count, self.target.class_count
        )
        return SmoothStage(self.features, self.scaled_target, self.feature_scales, hyperparameters, self.rng, splits)

    def convert_scores(self, scores: FloatArray) -> FloatArray:
        """Convert standardized `scores` to predicted values or class probabilities."""
        # In float32, a probability would round to 1 from a log-odds of 17.
        return self.scaling.center + self.scaling.scale * self.target.loss.apply_inverse_link(scores.astype(float))

    @property
    def validation_indices(self) -> IntArray:
        """The indices of the held-out rows, in the order of `predict_out_of_fold`."""
        return np.concatenate([result.validation_indices for result in self.fold_results])

    def predict_out_of_fold(self, main_effects_only: bool = False) -> FloatArray:
        """Return the predictions for the held-out rows: those of the whole stage, or of its initial ridge fit."""
        if main_effects_only:
            return self.convert_scores(np.hstack(self.stage.get_initial_validation_scores()))
        return self.convert_scores(np.hstack([result.validation_scores for result in self.fold_results]))

    def compute_out_of_fold_loss(self, main_effects_only: bool = False) -> float:
        """Return the mean loss of `predict_out_of_fold`."""
        return self.target.take_rows(self.validation_indices).compute_mean_loss(
            self.predict_out_of_fold(main_effects_only)
        )

    def count_feature_terms(self) -> FloatArray:
        """Return the number of terms that contain each feature, summed over the folds."""
        axes = np.concatenate([result.terms.axes for result in self.fold_results])
        return np.bincount(axes["column"][axes["size"] > 1], minlength=len(self.feature_scales)).astype(float)


def standardize_target(target: Target, scaling: TargetScaling) -> Target:
    """Return the target with values (y - center) / scale, and weights whose mean is `scaling.mean_weight`."""
    is_identity = (scaling.center, scaling.scale) == (0, 1)
    values = target.values if is_identity else (target.values - scaling.center) / scaling.scale
    if target.weights is None:
        weights = None if scaling.mean_weight == 1 else np.full(len(values), scaling.mean_weight)
        return Target(values, target.loss, weights)
    return Target(values, target.loss, target.weights * (scaling.mean_weight / target.weights.mean()))
