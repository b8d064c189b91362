"""The second training stage: oblivious trees boosted from each fold's smooth fit, and blended with that fit.

The validation loss selects both the number of tree rounds, which may be 0, and the blend weight.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx import events
from fuzzytx.boosting.early_stopping import ValidationSets, select_best_iterations
from fuzzytx.boosting.fold_result import FoldResult, FoldTrees
from fuzzytx.boosting.oblivious_trees import binning
from fuzzytx.boosting.oblivious_trees.binning import BinMapper
from fuzzytx.boosting.oblivious_trees.learner import BinnedFeatures, TreeConstraints, TreeLearner
from fuzzytx.boosting.oblivious_trees.tree_ensemble import ObliviousTreeEnsemble
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.boosting.smooth_stage import WarmStart
from fuzzytx.boosting.tree_constants import SETTINGS
from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import MAX_FOLD_ENSEMBLE_ROWS, randomize_hashes

_REFERENCE_ROW_COUNT = 512  # rows stored to center the effects; more are more precise, and enlarge the model file
_RECURRENCE_SAMPLE_ROWS = 1000  # training rows per fold that estimate the loss of a recurring row
_MIN_BATCH_ROUNDS = 8  # rounds between checkpoints, each of which costs a validation pass per blend weight
_ROUND_GROWTH = 0.2  # the relative growth per checkpoint; a larger one locates the best round less precisely


class BlendWeights(NamedTuple):
    """The blend: score = baseline + smooth_weight · smooth fit + tree_weight · (the first `tree_rounds` trees)."""

    tree_rounds: int = 0
    tree_weight: float = 0
    smooth_weight: float = 1


class TreeStage:
    """Trains one `TreeLearner` per fold.

    Args:
        features: The training table.
        target: Its standardized target.
        warm_starts: Each fold's smooth fit.
        groups: A code per row, or None. Rows with the same code are dependent, and share a cross-fitting fold.
        config: Supplies `max_order`, the monotonic constraints and the fraction of duplicates.
        depth: The number of splits per tree.
        rng: The source of randomness for binning and for the learners.
    """

    def __init__(
        self,
        features: Features,
        target: Target,
        warm_starts: Sequence[WarmStart],
        groups: IntArray | None,
        config: BoosterConfig,
        *,
        depth: int,
        rng: np.random.Generator,
    ) -> None:
        self._warm_starts = warm_starts
        # On a very large table the smooth fit has not overfitted, and refitting most of it would be slow.
        self._warm_start_fraction = 1.0 if features.row_count > MAX_FOLD_ENSEMBLE_ROWS else SETTINGS.warm_start_fraction
        self._bin_mappers, binned_by_fold = _bin_folds(features, target, warm_starts, groups, config, rng)
        constraints = TreeConstraints(
            max_depth=depth,
            max_order=config.max_order or len(features.columns),
            monotonic_constraints=config.monotonic_constraints,
        )
        self._learners: list[TreeLearner] = []
        # `binned_by_fold` is empty if no feature can be split.
        for warm_start, binned, fold_rng in zip(warm_starts, binned_by_fold, rng.spawn(len(warm_starts)), strict=False):
            learner = TreeLearner(
                binned,
                target.take_rows(warm_start.row_order),
                warm_start.train_row_count,
                self._compute_initial_scores(warm_start),
                constraints,
                fold_rng,
            )
            learner.initialize_sampling_weights(warm_start.feature_usage)
            self._learners.append(learner)
        self._initial_validation_scores = [learner.validation_scores.copy() for learner in self._learners]
        # The trees' contribution to the validation scores, indexed by round count and then by fold.
        self._tree_scores = {0: [np.zeros_like(scores) for scores in self._initial_validation_scores]}
        self._blends = [BlendWeights()]
        self._blend_losses: list[FloatArray] = []
        self._recurrence_rate = SETTINGS.recurrence_probability * config.duplicate_fraction
        self._train_targets = [
            target.take_rows(warm_start.row_order[: min(warm_start.train_row_count, _RECURRENCE_SAMPLE_ROWS)])
            for warm_start in warm_starts
        ]
        self._min_validation_loss = np.inf
        self._max_loss_ratio = 1 + SETTINGS.max_recurrence_cost / np.sqrt(features.row_count)
        leaf_values_per_round = (len(warm_starts) * target.loss.output_count) << constraints.max_depth
        max_rounds = min(SETTINGS.max_rounds, SETTINGS.max_leaf_values // leaf_values_per_round)
        self._max_rounds = max_rounds if self._bin_mappers else 0

    def fit(self, validation_sets: ValidationSets) -> BlendWeights:
        """Boost until the validation loss of the best blend stops improving, and return the blend to use."""
        self._blend_losses.append(self._compute_blend_losses(validation_sets, BlendWeights()))
        # Without a floor, the loss on separable classes would keep falling by large fractions of almost nothing.
        loss_floor = SETTINGS.loss_floor * validation_sets.baseline_losses
        stopping_rounds = SETTINGS.early_stopping_rounds if self._warm_start_fraction < 1 else _MIN_BATCH_ROUNDS
        completed_rounds = 0
        best_round = 0
        with events.track_progress("Fitting cuts", self._max_rounds) as advance_progress:
            while completed_rounds < min(
                self._max_rounds, best_round + max(stopping_rounds, _ROUND_GROWTH * best_round - 1)
            ):
                batch_rounds = max(_MIN_BATCH_ROUNDS, int(_ROUND_GROWTH * completed_rounds))
                batch_rounds = min(self._max_rounds - completed_rounds, batch_rounds)
                advance_progress(batch_rounds)
                self.run_rounds(batch_rounds)
                completed_rounds += batch_rounds
                self._record_checkpoint(validation_sets, completed_rounds, loss_floor)
                # Blend 0 is excluded: the trees continue while they improve, even if the smooth fit is still better.
                best_round = self._blends[1 + select_best_iterations(self._blend_losses[1:]).overall].tree_rounds
        best_blend = self._blends[select_best_iterations(self._blend_losses).overall]
        # The average of several learners tolerates more rounds than any one of them.
        extra_rounds = int(_ROUND_GROWTH * best_blend.tree_rounds) if len(self._learners) > 1 else 0
        return best_blend._replace(tree_rounds=min(completed_rounds, best_blend.tree_rounds + extra_rounds))

    def _record_checkpoint(
        self, validation_sets: ValidationSets, completed_rounds: int, loss_floor: FloatArray
    ) -> None:
        """Record the trees' validation scores, and the penalized validation loss of each blend weight."""
        self._tree_scores[completed_rounds] = [
            learner.validation_scores - initial_scores
            for learner, initial_scores in zip(self._learners, self._initial_validation_scores, strict=True)
        ]
        complexity_penalty = SETTINGS.min_relative_gain + SETTINGS.round_penalty * completed_rounds
        for weight in SETTINGS.blend_weights:
            blend = BlendWeights(completed_rounds, weight, 1 - weight * (1 - self._warm_start_fraction))
            losses = self._compute_blend_losses(validation_sets, blend)
            self._blends.append(blend)
            self._blend_losses.append(losses * (1 + complexity_penalty) + complexity_penalty * loss_floor)

    def run_rounds(self, round_count: int) -> None:
        """Add `round_count` trees to every learner."""
        for learner in self._learners:
            learner.launch_rounds(round_count)
        for learner in self._learners:
            learner.wait_for_rounds()

    def add_to_fold_results(self, results: Sequence[FoldResult], validation_sets: ValidationSets) -> list[FoldResult]:
        """Return the smooth stage's `results` with the trees added, in the blend that is best on the other folds."""
        if not self._learners:
            return list(results)
        overall, leave_one_out = select_best_iterations(self._blend_losses)
        blended_results = []
        for fold, (result, learner) in enumerate(zip(results, self._learners, strict=True)):
            set_blends = [self._blends[index] for index in validation_sets.get_fold_iterations(fold, leave_one_out)]
            validation_scores = validation_sets.combine_scores(
                [self._blend_validation_scores(fold, result.validation_scores, blend) for blend in set_blends]
            )
            blend = set_blends[0] if len(set_blends) == 1 else self._blends[overall]
            if blend.tree_rounds:
                result = self._attach_trees(result, learner, self._warm_starts[fold], blend)
            blended_results.append(result._replace(validation_scores=validation_scores))
        return blended_results

    def _attach_trees(
        self, result: FoldResult, learner: TreeLearner, warm_start: WarmStart, blend: BlendWeights
    ) -> FoldResult:
        """Return `result` with the terms, trees and training scores of `blend`."""
        terms = dataclasses.replace(result.terms, components=result.terms.components * np.float32(blend.smooth_weight))
        trees = learner.get_trees(blend.tree_rounds)
        bins = learner.binned_features.bins
        reference_indices = np.linspace(0, learner.train_row_count - 1, _REFERENCE_ROW_COUNT).astype(int)
        ensemble = ObliviousTreeEnsemble(
            bin_mappers=self._select_fold_mappers(learner),
            split_features=trees.split_features,
            thresholds=trees.thresholds,
            leaf_values=trees.leaf_values * np.float32(blend.tree_weight),
            reference_bins=bins[:, reference_indices],
        )
        train_scores = result.train_scores
        sample_size = train_scores.shape[1]
        if sample_size:
            tree_scores = ensemble.compute_scores(bins[:, :sample_size])
            train_scores = _blend_scores(warm_start, train_scores, blend, tree_scores)
        fold_trees = FoldTrees(ensemble, trees.gains, bins[:, learner.train_row_count :])
        intercept = blend.smooth_weight * result.intercept + (1 - blend.smooth_weight) * warm_start.baseline_scores
        return result._replace(terms=terms, intercept=intercept, trees=fold_trees, train_scores=train_scores)

    def average_trees(
        self, blend: BlendWeights, features: Features, fold_slice: slice = slice(None)
    ) -> ObliviousTreeEnsemble:
        """Return the weighted average of the trees of the folds in `fold_slice`. `features` is the training table."""
        learners = self._learners[fold_slice]
        fold_trees = [learner.get_trees(blend.tree_rounds) for learner in learners]
        reference_rows = features.get_block(
            np.random.default_rng(0).integers(features.row_count, size=_REFERENCE_ROW_COUNT)
        )
        split_features = [
            learner.binned_features.global_indices[trees.split_features]
            for learner, trees in zip(learners, fold_trees, strict=True)
        ]
        fold_weight = np.float32(blend.tree_weight / len(fold_trees))
        return ObliviousTreeEnsemble(
            bin_mappers=self._bin_mappers,
            split_features=np.concatenate(split_features),
            thresholds=np.concatenate([trees.thresholds for trees in fold_trees]),
            leaf_values=np.concatenate([trees.leaf_values for trees in fold_trees]) * fold_weight,
            reference_bins=np.concatenate([mapper.assign_bins(reference_rows) for mapper in self._bin_mappers]),
        ).drop_unused_features()

    def _select_fold_mappers(self, learner: TreeLearner) -> tuple[BinMapper, ...]:
        """Return the bin mappers restricted to the binned features of one learner's fold."""
        offsets = np.cumsum([0, *map(len, self._bin_mappers)])
        indices = learner.binned_features.global_indices
        return tuple(
            mapper.select_encodings(indices[(indices >= offset) & (indices < offset + len(mapper))] - offset)
            for mapper, offset in zip(self._bin_mappers, offsets, strict=False)
        )

    def _blend_validation_scores(self, fold: int, smooth_scores: FloatArray, blend: BlendWeights) -> FloatArray:
        if not blend.tree_rounds:
            return smooth_scores
        tree_scores = blend.tree_weight * self._tree_scores[blend.tree_rounds][fold]
        return _blend_scores(self._warm_starts[fold], smooth_scores, blend, tree_scores)

    def _compute_blend_losses(self, validation_sets: ValidationSets, blend: BlendWeights) -> FloatArray:
        """Return the loss of `blend` on each validation set."""
        losses = []
        for fold, warm_start in enumerate(self._warm_starts):
            scores = self._blend_validation_scores(fold, warm_start.scores[:, warm_start.train_row_count :], blend)
            losses.append(validation_sets.compute_losses(fold, scores))
        validation_losses = np.ravel(losses)
        if not (self._recurrence_rate and self._learners):
            return validation_losses
        self._min_validation_loss = min(self._min_validation_loss, validation_losses.sum())
        if validation_losses.sum() > self._max_loss_ratio * self._min_validation_loss:
            return validation_losses
        recurring_losses = self._compute_mean_train_loss(blend) * validation_sets.weight_sums
        return (1 - self._recurrence_rate) * validation_losses + self._recurrence_rate * recurring_losses

    def _compute_mean_train_loss(self, blend: BlendWeights) -> float:
        """Return the mean loss of `blend`, with all the current trees, on a sample of each fold's training rows."""
        losses = []
        for learner, warm_start, target in zip(self._learners, self._warm_starts, self._train_targets, strict=False):
            rows = slice(len(target.values))
            smooth_scores = warm_start.scores[:, rows]
            tree_scores = learner.gradients.scores[:, rows] - self._compute_initial_scores(warm_start, rows)
            scores = _blend_scores(warm_start, smooth_scores, blend, blend.tree_weight * tree_scores)
            losses.append(target.compute_mean_loss(target.loss.apply_inverse_link(scores)))
        return float(np.mean(losses))

    def _compute_initial_scores(self, warm_start: WarmStart, rows: slice = slice(None)) -> FloatArray:
        """Return the scores that the trees start from: a fraction of the way from the baseline to the smooth fit."""
        baseline = warm_start.baseline_scores[:, None]
        return np.asarray(baseline + self._warm_start_fraction * (warm_start.scores[:, rows] - baseline))


def _blend_scores(
    warm_start: WarmStart, smooth_scores: FloatArray, blend: BlendWeights, tree_scores: FloatArray
) -> FloatArray:
    """Return the blended scores. `smooth_scores` includes the baseline, and `tree_scores` is already weighted."""
    baseline_part = ((1 - blend.smooth_weight) * warm_start.baseline_scores[:, None]).astype(np.float32)
    return np.asarray(blend.smooth_weight * smooth_scores + baseline_part + tree_scores)


def _bin_folds(
    features: Features,
    target: Target,
    warm_starts: Sequence[WarmStart],
    groups: IntArray | None,
    config: BoosterConfig,
    rng: np.random.Generator,
) -> tuple[tuple[BinMapper, ...], list[BinnedFeatures]]:
    """Bin the table for each fold.

    The folds share the numeric bins and the count encodings. Each fold fits its own target encodings on its training
    rows, so that they do not leak the target of its held-out rows.

    Returns:
        The bin mappers with the encodings of all folds, and each fold's binned rows in its `row_order`.
    """
    numeric_mappers = binning.fit_numeric_mappers(features, rng)
    if config.feature_orders is not None:
        numeric_mappers = [mapper for mapper in numeric_mappers if config.feature_orders[mapper.columns[0]] == 1]
    count_encodings = binning.fit_count_encodings(features, target.weights, use_pairs=config.max_order != 1)
    numeric_bins = parallel.map_in_threads(lambda mapper: mapper.assign_bins(features.columns)[0], numeric_mappers)
    group_codes = (np.arange(features.row_count) if groups is None else groups).astype(np.int64).view(np.uint64)
    encoding_targets = binning.build_encoding_targets(target)

    def bin_fold(fold: int) -> tuple[Array, list[Array]]:
        """Return the fold's bins, and each categorical mapper's lookup tables for the fold's target encodings."""
        row_order = warm_starts[fold].row_order
        train_row_count = warm_starts[fold].train_row_count
        train_indices = row_order[:train_row_count]
        feature_bins = [bins.take(row_order) for bins in numeric_bins]
        if not count_encodings:
            return np.array(feature_bins), []
        hashes = randomize_hashes(group_codes[train_indices], fold)
        cross_fit_folds = (hashes % np.uint64(binning.CROSS_FIT_FOLD_COUNT)).astype(np.int64)
        train_weights = None if target.weights is None else target.weights[train_indices]
        train_targets = encoding_targets[:, train_indices]
        lookup_tables = []
        for mapper, table_codes in count_encodings:
            codes = table_codes.take(row_order)
            key_count = len(mapper.keys)
            # The count encoding of two keys already separates them.
            encodings = [
                binning.bin_target_encoding(codes[:train_row_count], key_count, y, train_weights, cross_fit_folds)
                for y in (train_targets if key_count > 2 else ())
            ]
            feature_bins.append(mapper.bins[0].take(codes))
            feature_bins += [
                np.append(train_bins, key_bins.take(codes[train_row_count:])) for key_bins, train_bins in encodings
            ]
            lookup_tables.append(np.array([key_bins for key_bins, _ in encodings], np.uint8).reshape(-1, key_count + 1))
        return np.array(feature_bins), lookup_tables

    fold_count = len(warm_starts)
    binned_folds = parallel.map_in_threads(bin_fold, range(fold_count)) if numeric_mappers or count_encodings else []
    categorical_mappers = [
        dataclasses.replace(mapper, bins=np.concatenate([mapper.bins, *(tables[j] for _, tables in binned_folds)]))
        for j, (mapper, _) in enumerate(count_encodings)
    ]
    mappers: tuple[BinMapper, ...] = (*numeric_mappers, *categorical_mappers)
    return mappers, [
        _index_fold_features(bins, mappers, fold, fold_count) for fold, (bins, _) in enumerate(binned_folds)
    ]


def _index_fold_features(bins: Array, mappers: Sequence[BinMapper], fold: int, fold_count: int) -> BinnedFeatures:
    """Attach to each row of a fold's `bins` its source features and its index among the binned features of all folds.

    A mapper's encoding 0 is shared by the folds; the target encodings of each fold follow in turn.
    """
    columns = []
    global_indices = []
    offset = 0
    for mapper in mappers:
        encodings_per_fold = (len(mapper) - 1) // fold_count
        for encoding in (0, *range(1 + fold * encodings_per_fold, 1 + (fold + 1) * encodings_per_fold)):
            columns.append(mapper.columns)
            global_indices.append(offset + encoding)
        offset += len(mapper)
    return BinnedFeatures(bins, columns, np.array(global_indices))
