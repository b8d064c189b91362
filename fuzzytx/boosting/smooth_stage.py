"""The first training stage: one smooth learner per fold, run in lockstep so that the folds can early-stop each other.

The learners start from a ridge fit of the main effects, and are then boosted from checkpoint to checkpoint.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx import events, limits
from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.early_stopping import EarlyStopping, ValidationSets, select_best_iterations
from fuzzytx.boosting.fold_result import FoldResult
from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.boosting.smooth.hyperparameters import ResolvedHyperparameters
from fuzzytx.boosting.smooth.learner import SmoothLearner
from fuzzytx.boosting.smooth.ridge import RidgeInitializer, has_ridge_features
from fuzzytx.boosting.smooth.terms import SmoothTerms
from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import MAX_CROSS_VALIDATION_ROWS

# Up to both of these sizes, a ridge fit is too short for threads to help.
_MAX_SERIAL_RIDGE_WORK = 60_000  # rows × features × outputs
_MAX_SERIAL_RIDGE_FEATURES = 24

_STRONG_PENALTY_COUNT = 3  # up to this far on the ridge path, one penalty that does not help does not end the search
_WARM_UP_BATCH_ROUNDS = 10  # the sampler learns only between batches, and each batch costs a Python call
_TRAIN_ERROR_SAMPLE_SIZE = 5000  # enough rows to estimate a learner's training error rate
_SHUFFLE_BUCKET_COUNT = 128  # more buckets are closer to a full shuffle, and slower to copy


class TrainValidationSplit(NamedTuple):
    """The rows that one learner trains on, and those that it holds out."""

    train_mask: BoolArray
    validation_indices: IntArray


class SelectedHyperparameters(NamedTuple):
    """What validation selected: how many of `SETTINGS.ridge_penalties` to go through, and the boosting rounds."""

    ridge_path_length: int
    round_count: int


class WarmStart(NamedTuple):
    """One fold's smooth fit, from which the tree stage continues.

    Attributes:
        row_order: The table's row indices: `train_row_count` training rows, then the held-out rows.
        train_row_count: The number of training rows.
        baseline_scores: The scores of the best constant model, shape (output_count,).
        scores: The smooth fit's scores in `row_order`, shape (output_count, row_count).
        feature_usage: The number of smooth terms that contain each feature.
    """

    row_order: IntArray
    train_row_count: int
    baseline_scores: FloatArray
    scores: FloatArray
    feature_usage: FloatArray


class _CheckpointScores(NamedTuple):
    """A learner's scores at one checkpoint: for all its held-out rows, and for a sample of its training rows."""

    validation_scores: FloatArray
    train_scores: FloatArray


class SmoothStage:
    """Trains one `SmoothLearner` per split. Call `fit` before any other method.

    Attributes:
        validation_sets: The splits' held-out rows. Those of a single split form two sets.
    """

    def __init__(
        self,
        features: Features,
        target: Target,
        feature_scales: Sequence[FeatureScale],
        hyperparameters: ResolvedHyperparameters,
        rng: np.random.Generator,
        splits: Sequence[TrainValidationSplit],
    ) -> None:
        limits.FOLD_CELLS.check(features.row_count * len(feature_scales) * len(splits))
        self._target = target
        self._feature_scales = feature_scales
        self._hyperparameters = hyperparameters
        self._validation_indices = [rng.permutation(split.validation_indices) for split in splits]
        self._row_orders = [
            np.concatenate([_shuffle_rows(split.train_mask, rng), validation_indices])
            for split, validation_indices in zip(splits, self._validation_indices, strict=True)
        ]
        shared_positions = _compute_positions(features, feature_scales, None) if len(splits) > 1 else None
        self._learners: list[SmoothLearner] = []
        for row_order, validation_indices, learner_rng in zip(
            self._row_orders, self._validation_indices, rng.spawn(len(splits)), strict=True
        ):
            if shared_positions is None:
                positions = _compute_positions(features, feature_scales, row_order)
            else:
                positions = shared_positions.take(row_order, axis=1)
            train_row_count = len(row_order) - len(validation_indices)
            self._learners.append(
                SmoothLearner(
                    positions,
                    target.take_rows(row_order),
                    train_row_count,
                    feature_scales,
                    hyperparameters,
                    learner_rng,
                )
            )
        self.validation_sets = ValidationSets(
            [target.take_rows(indices) for indices in self._validation_indices],
            [learner.validation_scores for learner in self._learners],
        )
        self._checkpoint_scores: list[list[_CheckpointScores]] = []  # indexed by checkpoint, then by fold
        self._best_scores: list[FloatArray] = []

    def fit(self, fixed: SelectedHyperparameters | None = None) -> SelectedHyperparameters:
        """Initialize and boost every learner, and return what validation selected.

        Args:
            fixed: The result of another stage's `fit`, to use instead of the validation loss.
        """
        hyperparameters = self._hyperparameters
        if hyperparameters.monotonic_constraints is not None:
            self._run_warm_up()
        ridge_path_length = 0
        if self._should_fit_ridge():
            ridge_path_length = self._fit_ridge_paths(fixed)
            # Jumps stand out once the smooth main effects are removed, and are best fitted jointly with them.
            for _ in range(SETTINGS.jump_search_count if hyperparameters.use_full_screening else 0):
                if sum(learner.detect_new_jumps() for learner in self._learners) <= len(self._learners) / 2:
                    break
                ridge_path_length = self._fit_ridge_paths(fixed)
        self._early_stopping = EarlyStopping(
            hyperparameters,
            self.validation_sets.baseline_losses,
            len(self._learners),
            fixed.round_count if fixed else None,
        )
        self._run_boosting()
        return SelectedHyperparameters(ridge_path_length, self._early_stopping.best_round)

    def _should_fit_ridge(self) -> bool:
        row_count = self._target.values.size
        work = row_count * len(self._feature_scales) * max(1, self._target.class_count)
        return (
            (row_count <= MAX_CROSS_VALIDATION_ROWS or work <= SETTINGS.max_ridge_work)
            and self._hyperparameters.term_constraints.feature_sets is None
            and has_ridge_features(self._feature_scales[self._hyperparameters.first_ridge_feature :])
        )

    def _run_warm_up(self) -> None:
        """Run and discard some rounds, keeping only what the candidate samplers learn from them."""
        for stop_round in range(0, SETTINGS.warm_up_rounds + 1, _WARM_UP_BATCH_ROUNDS):
            for learner in self._learners:
                learner.launch_rounds(stop_round)
            for learner in self._learners:
                learner.wait_for_rounds()
        for learner in self._learners:
            learner.reset_to_baseline()

    def _fit_ridge_paths(self, fixed: SelectedHyperparameters | None) -> int:
        """Initialize each learner with the ridge fit that is best on the other folds, and return the overall best.

        A single learner uses the overall best, although its own holdout takes part in that selection. There are only a
        few penalties to select from, so the bias is small.
        """
        first_learner = self._learners[0]
        use_threads = (
            first_learner.positions.size * len(first_learner.intercept) > _MAX_SERIAL_RIDGE_WORK
            or len(self._feature_scales) > _MAX_SERIAL_RIDGE_FEATURES
        )
        initializers = parallel.map_in_threads(
            lambda learner: RidgeInitializer(learner, self._feature_scales, self._hyperparameters),
            self._learners,
            use_threads,
        )
        paths = [initializer.iter_path() for initializer in initializers]
        losses = [self.validation_sets.baseline_losses]
        max_path_length = fixed.ridge_path_length if fixed else len(SETTINGS.ridge_penalties)
        while len(losses) <= max_path_length and (fixed or _is_ridge_path_improving(losses)):
            parallel.map_in_threads(next, paths, use_threads)
            penalized_losses = [
                np.multiply(self._compute_validation_losses(fold), initializer.compute_loss_multiplier())
                for fold, initializer in enumerate(initializers)
            ]
            losses.append(np.ravel(penalized_losses))
        overall, leave_one_out = (fixed.ridge_path_length, []) if fixed else select_best_iterations(losses)
        for fold, initializer in enumerate(initializers):
            initializer.initialize_learner(leave_one_out[fold] if len(initializers) > 1 else overall)
        return overall

    def _run_boosting(self) -> None:
        """Run rounds from checkpoint to checkpoint until early stopping ends them."""
        early_stopping = self._early_stopping
        completed_rounds = 0
        with events.track_progress("Fitting", self._hyperparameters.max_rounds) as advance_progress:
            while True:
                next_checkpoint = early_stopping.compute_next_checkpoint(completed_rounds)
                can_stop = early_stopping.can_stop(completed_rounds)
                losses = []
                checkpoint_scores = []
                all_row_scores = []
                # Each learner is relaunched as soon as it is evaluated, so that no core waits for the slowest.
                for fold, learner in enumerate(self._learners):
                    learner.wait_for_rounds()
                    losses.append(self._compute_validation_losses(fold))
                    checkpoint_scores.append(self._copy_checkpoint_scores(learner))
                    all_row_scores.append(learner.buffers.scores.copy())
                    if not can_stop:
                        learner.launch_rounds(next_checkpoint)
                self._checkpoint_scores.append(checkpoint_scores)
                if early_stopping.record_losses(completed_rounds, np.ravel(losses)):
                    self._best_scores = all_row_scores
                if can_stop:
                    if early_stopping.should_stop(completed_rounds):
                        return
                    for learner in self._learners:
                        learner.launch_rounds(next_checkpoint)
                advance_progress(next_checkpoint - completed_rounds)
                completed_rounds = next_checkpoint

    def build_fold_results(self) -> list[FoldResult]:
        """Return each fold's terms and out-of-fold scores, at the checkpoint that is best on the other folds."""
        overall, leave_one_out = select_best_iterations(self._early_stopping.losses)
        results = []
        for fold, learner in enumerate(self._learners):
            set_checkpoints = self.validation_sets.get_fold_iterations(fold, leave_one_out)
            validation_scores = self.validation_sets.combine_scores(
                [self._checkpoint_scores[checkpoint][fold].validation_scores for checkpoint in set_checkpoints]
            )
            checkpoint = set_checkpoints[0] if len(set_checkpoints) == 1 else overall
            train_scores = self._checkpoint_scores[checkpoint][fold].train_scores
            terms, term_gains = learner.get_terms(self._early_stopping.checkpoints[checkpoint])
            results.append(
                FoldResult(
                    terms=terms,
                    intercept=learner.intercept,
                    term_gains=term_gains,
                    validation_indices=self._validation_indices[fold],
                    validation_positions=learner.positions[:, learner.train_row_count :],
                    validation_scores=validation_scores,
                    validation_target=self.validation_sets.targets[fold],
                    train_scores=train_scores,
                    train_target=self._target.take_rows(self._row_orders[fold][: train_scores.shape[1]]),
                )
            )
        return results

    def get_initial_validation_scores(self) -> list[FloatArray]:
        """Return each fold's held-out scores before boosting, which are those of the ridge fit of the main effects."""
        return [scores.validation_scores for scores in self._checkpoint_scores[0]]

    def build_warm_starts(self) -> list[WarmStart]:
        """Return each learner's fit at the overall best round."""
        warm_starts = []
        for learner, row_order, scores in zip(self._learners, self._row_orders, self._best_scores, strict=True):
            terms, _ = learner.get_terms(self._early_stopping.best_round)
            term_features = terms.axes["column"][terms.axes["size"] > 1]
            feature_usage = np.bincount(term_features, minlength=len(self._feature_scales)).astype(float)
            warm_starts.append(
                WarmStart(row_order, learner.train_row_count, learner.baseline_scores, scores, feature_usage)
            )
        return warm_starts

    def average_terms(self, weight: float, fold_slice: slice = slice(None)) -> tuple[SmoothTerms, FloatArray]:
        """Return the terms and intercept of baseline + weight · (fit - baseline), averaged over `fold_slice`.

        If the slice selects one of several folds, that fold stops at the round that is best on the other folds, so that
        it can be evaluated on its own held-out rows.
        """
        learners = self._learners[fold_slice]
        early_stopping = self._early_stopping
        round_count = early_stopping.best_round
        if len(learners) == 1 < len(self._learners):
            checkpoint = select_best_iterations(early_stopping.losses).leave_one_out[fold_slice][0]
            round_count = early_stopping.checkpoints[checkpoint]
        terms = SmoothTerms.concatenate([learner.get_terms(round_count)[0] for learner in learners])
        intercept = np.mean(
            [weight * learner.intercept + (1 - weight) * learner.baseline_scores for learner in learners], axis=0
        )
        return dataclasses.replace(terms, components=terms.components * np.float32(weight / len(learners))), intercept

    def average_scores(self, weight: float) -> FloatArray:
        """Return the scores of `average_terms(weight)` in the table's row order, shape (output_count, row_count)."""
        mean_scores = np.zeros_like(self._best_scores[0])
        for learner, scores, row_order in zip(self._learners, self._best_scores, self._row_orders, strict=True):
            weighted_scores = weight * scores + (1 - weight) * learner.baseline_scores[:, None]
            mean_scores[:, row_order] += weighted_scores / len(self._learners)
        return mean_scores

    def _compute_validation_losses(self, fold: int) -> list[float]:
        """Return the current loss of each validation set of `fold`."""
        return self.validation_sets.compute_losses(fold, self._learners[fold].validation_scores)

    def _copy_checkpoint_scores(self, learner: SmoothLearner) -> _CheckpointScores:
        sample_size = min(learner.train_row_count, _TRAIN_ERROR_SAMPLE_SIZE) if self._target.class_count else 0
        return _CheckpointScores(learner.validation_scores.copy(), learner.buffers.scores[:, :sample_size].copy())


def _is_ridge_path_improving(losses: Sequence[FloatArray]) -> bool:
    """Return whether the latest fit on the ridge path is the best so far. `losses[0]` is the baseline."""
    # The first penalties are so strong that one that does not help is no reason to stop.
    tolerance = 1 if len(losses) <= _STRONG_PENALTY_COUNT else 0
    return select_best_iterations(losses).overall >= len(losses) - 1 - tolerance


def _shuffle_rows(mask: BoolArray, rng: np.random.Generator) -> IntArray:
    """Return the indices where `mask` is true, ordered so that any contiguous range is a representative sample."""
    indices = np.flatnonzero(mask)
    if len(indices) <= MAX_CROSS_VALIDATION_ROWS:
        return rng.permutation(indices)
    # Random buckets that keep the row order within each are many times faster to copy than a full shuffle.
    buckets = rng.integers(_SHUFFLE_BUCKET_COUNT, size=len(indices), dtype=np.uint8)
    return np.asarray(indices[np.argsort(buckets, kind="stable")])


def _compute_positions(features: Features, feature_scales: Sequence[FeatureScale], row_order: IntArray | None) -> Array:
    """Return the scaled features, shape (feature_count, row_count), with the rows in `row_order` if it is not None."""
    positions = np.empty((len(feature_scales), features.row_count), np.float32)
    inverse_order = np.arange(features.row_count)
    if row_order is not None:
        inverse_order[row_order] = inverse_order.copy()

    def fill_block(rows: slice) -> None:
        buffer = np.empty(rows.stop - rows.start, np.float32)
        for scale, values, feature_positions in zip(feature_scales, features.get_block(rows), positions, strict=True):
            scale.transform_values(values, buffer)
            feature_positions[rows if row_order is None else inverse_order[rows]] = buffer

    parallel.map_in_threads(fill_block, features.split_into_blocks())
    return positions
