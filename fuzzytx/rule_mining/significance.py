"""Significance tests of candidate rules on holdout rows.

A candidate must differ from the overall mean by a non-negligible amount, and improve on each of its subrules, which are
the rules made of a proper subset of its conditions. Both tests are corrected for the number of candidates.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.rule_mining.clustering import Clustering
from fuzzytx.rule_mining.conditions import Condition
from fuzzytx.rule_mining.constants import SETTINGS
from fuzzytx.rule_mining.rule import compute_firing_strengths, standardize_outputs

# Minimum number of rows in a rule. Fewer allow narrower rules, but the normal approximation degrades.
MIN_RULE_ROWS = 8
# The same for the sum of a rule's firing strengths in the holdout rows, divided by its design effect. Without it, a
# single entity of a rare class has a significant z-score.
_MIN_EFFECTIVE_MASS = MIN_RULE_ROWS / 2
# Rows per task. Larger blocks have less overhead, but each holds a (rule_count, block size) matrix.
_BLOCK_ROWS = 4000


class CandidateRule(NamedTuple):
    """An untested rule: its conditions, the output that they shift, and the sign of the shift (+1 or -1)."""

    conditions: tuple[Condition, ...]
    output_index: int
    sign: int


class CandidateEvaluation(NamedTuple):
    """The test results of a candidate.

    Attributes:
        candidate: The tested rule.
        z_score: Its shift from the overall mean, in standard errors; positive if it has the candidate's sign.
            It is -inf if the shift is negligible.
        improvement_z_score: Its least improvement on a subrule, in standard errors. It is -inf if one is negligible,
            and inf if there is no subrule.
        holdout_mean: Mean of the output over the matching holdout rows.
        test_weight: Its relative share of the significance level, which must not depend on the holdout rows.
    """

    candidate: CandidateRule
    z_score: float
    improvement_z_score: float
    holdout_mean: float = math.nan
    test_weight: float = 1

    @property
    def min_z_score(self) -> float:
        """The statistic of the intersection-union test that the rule passes all its comparisons."""
        return min(self.z_score, self.improvement_z_score)


def score_candidates(
    candidates: Sequence[CandidateRule],
    x: FloatArray,
    y: FloatArray,
    groups: IntArray | None = None,
    weights: FloatArray | None = None,
) -> list[CandidateEvaluation]:
    """Test each candidate against the overall mean and against each of its subrules.

    With firing strengths a and a standardized output z, a rule's mean is m = Σ az / Σ a, and its z-score is
    Σ az / sqrt(variance · Σ (a - mean(a))²). Against a subrule with firing strengths b, the statistic is the
    contrast Σ (a - rb)z, where r = Σ a / Σ b. Row weights multiply a, b and mean(a).

    Args:
        candidates: The rules to test.
        x: Features, shape (column_count, row_count).
        y: Targets, shape (output_count, row_count).
        groups: A code per row. If it is set, the standard errors allow for correlation within a group.
        weights: The row weights, or None for equal ones.
    """
    antecedents = dict.fromkeys(
        antecedent for candidate in candidates for antecedent in [*_list_subrules(candidate), candidate.conditions]
    )
    index_by_antecedent = {antecedent: k for k, antecedent in enumerate(antecedents)}
    if not index_by_antecedent:
        return []
    z = standardize_outputs(y, weights)
    w = np.ones(x.shape[1]) if weights is None else weights / weights.mean()
    pairs = [
        (index_by_antecedent[candidate.conditions], index_by_antecedent[subrule])
        for candidate in candidates
        for subrule in _list_subrules(candidate)
    ]

    def sum_block(block: slice) -> list[FloatArray]:
        """Return Σ a·(1, z, z²), Σ a²·(1, z, z²) and Σ aw per antecedent, and Σ ab per pair of rule and subrule."""
        a = compute_firing_strengths(list(antecedents), x[:, block]) * w[block]
        powers = np.vstack([np.ones_like(z[:1, block]), z[:, block], z[:, block] ** 2]).T
        return [a @ powers, np.square(a) @ powers, a @ w[block], np.array([a[k] @ a[j] for k, j in pairs])]

    row_count = x.shape[1]
    block_sums = parallel.map_in_threads(sum_block, parallel.split_into_slices(row_count, _BLOCK_ROWS))
    sums, squared_sums, weight_products, overlaps = (np.sum(parts, axis=0) for parts in zip(*block_sums, strict=True))
    overlap_by_pair = dict(zip(pairs, overlaps, strict=True))
    min_effects = SETTINGS.min_effect * np.abs(z) @ w / row_count
    squared_weight_sum = w @ w
    clustering = None if groups is None else Clustering.fit(groups, z)
    evaluations = []
    for candidate in candidates:
        k = index_by_antecedent[candidate.conditions]
        first_moment = 1 + candidate.output_index
        second_moment = first_moment + len(y)
        mass = sums[k, 0]
        mean = sums[k, first_moment] / (mass + 1e-300)
        # Kish's effective sample size, which is `mass` if the weights are equal.
        effective_mass = mass * (mass / (weight_products[k] + 1e-300))
        if effective_mass < _MIN_EFFECTIVE_MASS or abs(mean) <= min_effects[candidate.output_index]:
            evaluations.append(CandidateEvaluation(candidate, -math.inf, -math.inf))
            continue
        squared_mass = squared_sums[k, 0]
        variance = (squared_sums[k, second_moment] - 2 * mean * squared_sums[k, first_moment]) / squared_mass + mean**2
        # Floor the within-rule variance at the overall one, so that an underestimate cannot inflate the z-score.
        variance = max(1, variance)
        coverage = mass / row_count
        sum_squares = squared_mass - 2 * coverage * weight_products[k] + coverage**2 * squared_weight_sum
        z_score = candidate.sign * mean * mass / math.sqrt(variance * max(sum_squares, 1e-9))
        z_scores = [z_score]
        for subrule in _list_subrules(candidate):
            j = index_by_antecedent[subrule]
            mass_ratio = mass / sums[j, 0]
            subrule_mean = sums[j, first_moment] / sums[j, 0]
            subrule_variance = sums[j, second_moment] / sums[j, 0] - subrule_mean**2
            improvement = candidate.sign * (mean - subrule_mean)
            contrast_sum_squares = (
                squared_mass - 2 * mass_ratio * overlap_by_pair[k, j] + mass_ratio**2 * squared_sums[j, 0]
            )
            standard_error = math.sqrt(max(subrule_variance * contrast_sum_squares, 1e-18))
            is_large = improvement > SETTINGS.min_improvement_fraction * abs(mean)
            z_scores.append(improvement * mass / standard_error if is_large else -math.inf)
        if clustering is not None:
            design_effects = clustering.compute_design_effects(
                _compute_contrasts(candidate, x, w), candidate.output_index
            )
            if effective_mass / design_effects[0] < _MIN_EFFECTIVE_MASS:
                evaluations.append(CandidateEvaluation(candidate, -math.inf, -math.inf))
                continue
            z_scores = (z_scores / np.sqrt(design_effects)).tolist()
        evaluations.append(CandidateEvaluation(candidate, z_scores[0], min(z_scores[1:], default=math.inf)))
    return evaluations


def _compute_contrasts(candidate: CandidateRule, x: FloatArray, weights: FloatArray) -> FloatArray:
    """Return a - rb for the empty rule and then each subrule, shape (1 + subrule_count, row_count)."""
    strengths = compute_firing_strengths([candidate.conditions, *_list_subrules(candidate)], x) * weights
    references = np.vstack([weights, strengths[1:]])
    return np.asarray(strengths[0] - strengths[0].sum() / references.sum(axis=1, keepdims=True) * references)


def compute_test_weights(candidate_count: int) -> FloatArray:
    """Return the test weight of each of a search's candidates, which are ranked best first. Their mean is 1.

    Half of the weight falls as 1 / rank, because a true rule tends to rank first. The other half is uniform.
    """
    reciprocal_ranks = 1 / np.arange(1, candidate_count + 1)
    return np.asarray((1 + reciprocal_ranks / reciprocal_ranks.mean()) / 2)


def mark_significant(z_scores: Sequence[float], weights: Sequence[float] | None = None) -> BoolArray:
    """Return a mask of the one-sided `z_scores` that are significant under Holm's procedure, with optional `weights`.

    The probability of any false discovery is at most `SETTINGS.familywise_error_rate`, even beside true ones.
    """
    p_values = _compute_p_values(z_scores)
    test_weights = np.ones(len(p_values)) if weights is None else np.array(weights)
    order = np.argsort(p_values / test_weights, kind="stable")
    remaining_weights = test_weights[order][::-1].cumsum()[::-1]
    adjusted_p_values = np.empty(len(p_values))
    adjusted_p_values[order] = np.maximum.accumulate((p_values / test_weights)[order] * remaining_weights)
    return adjusted_p_values <= SETTINGS.familywise_error_rate


def compute_fdr_threshold(z_scores: Sequence[float]) -> float:
    """Return the least of the one-sided `z_scores` that the Benjamini-Hochberg procedure accepts, or inf."""
    sorted_z_scores = sorted(z_scores, reverse=True)
    max_p_values = SETTINGS.false_discovery_rate * np.arange(1, len(z_scores) + 1) / max(1, len(z_scores))
    return min(
        itertools.compress(sorted_z_scores, _compute_p_values(sorted_z_scores) <= max_p_values), default=math.inf
    )


def _compute_p_values(z_scores: Sequence[float]) -> FloatArray:
    return np.array([math.erfc(z_score / math.sqrt(2)) / 2 for z_score in z_scores])


def _list_subrules(candidate: CandidateRule) -> list[tuple[Condition, ...]]:
    """Return the non-empty proper subsets of a candidate's conditions."""
    sizes = range(1, len(candidate.conditions))
    return [subrule for size in sizes for subrule in itertools.combinations(candidate.conditions, size)]
