"""Rank the main effects and interactions by variance, keeping those that are significant out-of-fold.

Each fold's model is decomposed by functional ANOVA, and the effects are evaluated on that fold's held-out rows. An
effect is a driver if it passes the test of `effect_significance` there. Its importance is its fraction of the summed
variance of all the effects.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.effect_significance import compute_effect_z_score, compute_z_threshold, index_groups
from fuzzytx.boosting.fold_result import FoldResult, FoldTrees
from fuzzytx.boosting.oblivious_trees.functional_anova import rank_feature_sets
from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.boosting.smooth.functional_anova import AnovaDecomposition, decode_feature_set, encode_feature_set
from fuzzytx.boosting.smooth.terms import SmoothTerms
from fuzzytx.core import parallel
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.target import Target
from fuzzytx.predictor import ColumnIndices

# Held-out rows on which the effects are tested, over all the folds. More detect weaker effects, and take longer.
_MIN_SAMPLE_SIZE = 5000
_MAX_SAMPLE_SIZE = 40_000
_SAMPLE_SIZE_TIMES_R2 = 2000  # a weaker model gets more rows, so that an effect of 1% of it has a z-score above 4
_MAX_EFFECT_VALUES = 20_000_000  # effects × outputs × rows, which bounds the memory for many classes
_MAX_SERIAL_COMPONENTS = 100_000  # a smaller model without trees is decomposed too quickly for threads to help

# Candidate effects. Each one that is tested costs a pass over the sample.
_MAX_SMOOTH_CANDIDATES = 2000
_MAX_MAIN_EFFECTS = 200
_MAX_INTERACTIONS = 40
_NEGLIGIBLE_GAIN_FRACTION = 0.002  # terms that together gained less are not decomposed, which saves time

# Significance. Higher thresholds report fewer spurious effects, and miss more weak ones.
_MIN_IMPORTANCE = 0.001
# The probability that any null main effect passes, and that any null interaction of one order does. In total, under 5%.
_MAIN_EFFECT_SIGNIFICANCE_LEVEL = 0.03
_INTERACTION_SIGNIFICANCE_LEVEL = 0.003
_MAX_CANCELLING_CORRELATION = -0.3  # effects with a lower correlation are tested net of each other
_MIN_REDUNDANT_CORRELATION = 0.6  # effects with a higher correlation can substitute for each other


class Driver(NamedTuple):
    """A significant main effect or pure interaction: its feature indices, and its fraction of the variance."""

    columns: ColumnIndices
    importance: float


def rank_drivers(
    fold_results: Sequence[FoldResult], feature_scales: Sequence[FeatureScale], groups: IntArray | None
) -> list[Driver]:
    """Return the effects that are significant on the held-out rows, most important first.

    `groups` has a code for each row of the table. Rows with the same code count as one observation.
    """
    first_result = fold_results[0]
    use_threads = len(first_result.terms.components) > _MAX_SERIAL_COMPONENTS or first_result.trees is not None
    decompositions = parallel.map_in_threads(
        lambda result: AnovaDecomposition(_drop_negligible_terms(result), feature_scales), fold_results, use_threads
    )
    feature_sets = _select_candidate_sets(decompositions, [result.trees for result in fold_results if result.trees])
    if not feature_sets:
        return []
    set_keys = np.array([encode_feature_set(columns) for columns in feature_sets])
    output_count = len(first_result.validation_scores)
    sample_size = min(_compute_sample_size(fold_results), _MAX_EFFECT_VALUES // (len(feature_sets) * output_count))
    sample = slice(sample_size // len(fold_results) + 1)

    def evaluate_fold(fold: int) -> FloatArray:
        """Return the effects and, last, the remainder of the scores: shape (sets + 1, output_count, row_count)."""
        result = fold_results[fold]
        positions = np.ascontiguousarray(result.validation_positions[:, sample])
        effects = decompositions[fold].evaluate_effects(positions, set_keys)
        if result.trees:
            effects += result.trees.ensemble.compute_effects(result.trees.validation_bins[:, sample], feature_sets)
        effects = np.concatenate([effects, [result.validation_scores[:, sample] - effects.sum(axis=0)]])
        if output_count > 1:
            # The softmax ignores a shift that is common to all classes.
            effects -= effects.mean(axis=1, keepdims=True)
        return np.asarray(effects - effects.mean(axis=2, keepdims=True))

    effects = np.concatenate(parallel.map_in_threads(evaluate_fold, range(len(fold_results)), use_threads), axis=2)
    target, scores = _concatenate_validation_rows(fold_results, sample)
    group_indices = index_groups(groups, np.concatenate([result.validation_indices[sample] for result in fold_results]))
    weights = 1 if target.weights is None else target.weights
    sums_of_squares = (np.square(effects) * weights).sum(axis=(1, 2), dtype=float)
    importances = sums_of_squares[:-1] / (sums_of_squares.sum() or 1)
    ranking = np.argsort(-importances, kind="stable")[: np.count_nonzero(importances >= _MIN_IMPORTANCE)]
    drivers = []
    for k, (net_effect, removed_scores) in zip(ranking, _adjust_for_correlation(effects[ranking]), strict=True):
        null_predictions = target.loss.apply_inverse_link(scores - removed_scores)
        z_score = compute_effect_z_score(net_effect, null_predictions, target, group_indices)
        if z_score > _compute_z_threshold(len(feature_sets[k]), len(feature_scales)):
            drivers.append(Driver(feature_sets[k], float(importances[k])))
    return drivers


def _concatenate_validation_rows(fold_results: Sequence[FoldResult], rows: slice) -> tuple[Target, FloatArray]:
    """Return the target and the scores of the same `rows` of each fold's held-out rows."""
    targets = [result.validation_target.take_rows(rows) for result in fold_results]
    weights = [target.weights for target in targets if target.weights is not None]
    values = np.concatenate([target.values for target in targets])
    scores = np.hstack([result.validation_scores[:, rows] for result in fold_results])
    return Target(values, targets[0].loss, np.concatenate(weights) if weights else None), scores


def _compute_sample_size(fold_results: Sequence[FoldResult]) -> int:
    """Return the number of held-out rows to test on, from the model's out-of-fold R²."""
    target, scores = _concatenate_validation_rows(fold_results, slice(_MAX_SAMPLE_SIZE // len(fold_results)))
    outputs = target.to_output_matrix()
    residual_variance = (outputs - target.loss.apply_inverse_link(scores)).var(axis=1).sum()
    r2 = 1 - residual_variance / (outputs.var(axis=1).sum() or 1)
    return int(np.clip(_SAMPLE_SIZE_TIMES_R2 / max(r2, 1e-9), _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))


def _adjust_for_correlation(effects: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
    """For each of the centered `effects`, most important first, yield the effect to test and the scores to remove.

    Correlated features can get opposite effects by chance, and each then seems needed to cancel the other. So an effect
    is tested net of its regression on the opposed ones. They can also share one real effect, so that none seems needed.
    So the less important effects that agree with it are removed from the null model too.
    """
    if not len(effects):
        return
    vectors = effects.reshape(len(effects), -1)
    gram = (vectors @ vectors.T).astype(float)
    norms = np.sqrt(gram.diagonal())
    for k, effect in enumerate(effects):
        opposed = np.flatnonzero(gram[k] < _MAX_CANCELLING_CORRELATION * norms[k] * norms)
        coefficients = np.linalg.lstsq(gram[np.ix_(opposed, opposed)], gram[opposed, k])[0]
        redundant = k + 1 + np.flatnonzero((gram[k] > _MIN_REDUNDANT_CORRELATION * norms[k] * norms)[k + 1 :])
        yield effect - np.tensordot(coefficients, effects[opposed], 1), effect + effects[redundant].sum(axis=0)


def _compute_z_threshold(order: int, feature_count: int) -> float:
    """Return the z-score that an effect of `order` features needs. Every set that could have been fitted is a test."""
    significance_level = _MAIN_EFFECT_SIGNIFICANCE_LEVEL if order == 1 else _INTERACTION_SIGNIFICANCE_LEVEL
    return compute_z_threshold(significance_level, math.comb(feature_count, order))


def _select_candidate_sets(
    decompositions: Sequence[AnovaDecomposition], fold_trees: Sequence[FoldTrees]
) -> list[ColumnIndices]:
    """Return the feature sets with the largest estimated effects, alternating between smooth terms and trees."""
    piece_keys = np.concatenate([decomposition.piece_keys for decomposition in decompositions])
    set_keys, set_indices = np.unique(piece_keys, return_inverse=True)
    piece_magnitudes = np.concatenate([decomposition.compute_piece_rms() for decomposition in decompositions])
    magnitudes = np.bincount(set_indices, piece_magnitudes)
    ranked_keys = set_keys[np.argsort(-magnitudes, kind="stable")][:_MAX_SMOOTH_CANDIDATES]
    smooth_sets = [decode_feature_set(key) for key in ranked_keys.tolist()]
    tree_sets = []
    if fold_trees:
        tree_sets = rank_feature_sets(
            np.concatenate([trees.ensemble.split_columns for trees in fold_trees]),
            np.concatenate([trees.split_gains for trees in fold_trees]),
        )
    interleaved = itertools.chain(*itertools.zip_longest(smooth_sets, tree_sets))
    # The filter drops both the padding of `zip_longest` and the empty set, which is the constant.
    feature_sets = list(dict.fromkeys(filter(None, interleaved)))
    main_effects = [columns for columns in feature_sets if len(columns) == 1]
    interactions = [columns for columns in feature_sets if len(columns) > 1]
    return main_effects[:_MAX_MAIN_EFFECTS] + interactions[:_MAX_INTERACTIONS]


def _drop_negligible_terms(result: FoldResult) -> SmoothTerms:
    """Return the fold's terms without the many late ones whose total training gain is negligible."""
    gains = result.term_gains
    ascending = np.argsort(gains)
    finite_gains = np.where(np.isfinite(gains), gains, 0)
    is_negligible = np.cumsum(finite_gains[ascending]) <= _NEGLIGIBLE_GAIN_FRACTION * finite_gains.sum()
    is_negligible &= np.isfinite(gains[ascending])
    return result.terms.select_terms(np.isin(np.arange(len(gains)), ascending[~is_negligible]))
