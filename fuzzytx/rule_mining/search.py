"""The default rule-mining method: generate candidates on one half of the rows, and test them on the other half.

The candidates that pass the holdout tests are then selected, ordered and measured on all rows.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.rule_mining.beam_search import search_candidates
from fuzzytx.rule_mining.conditions import generate_conditions
from fuzzytx.rule_mining.constants import SETTINGS
from fuzzytx.rule_mining.rule import Rule, match_rules, standardize_outputs
from fuzzytx.rule_mining.screening import select_associated_columns
from fuzzytx.rule_mining.selection import measure_rules, select_diverse_rules, select_predictive_rules
from fuzzytx.rule_mining.significance import (
    MIN_RULE_ROWS,
    CandidateEvaluation,
    CandidateRule,
    compute_fdr_threshold,
    compute_test_weights,
    mark_significant,
    score_candidates,
)

# Longer rules capture higher-order interactions, but are harder to read and slower to search.
DEFAULT_MAX_ORDER = 3
# Minimum fraction of the search rows in a condition. Lower admits rarer sets, which enlarge the search.
_MIN_CONDITION_FRACTION = 0.004


class SearchSplit(NamedTuple):
    """The assignment of rows to the search and the holdout tests.

    Attributes:
        half_indices: A sample of each half in random order, with one row of each set of duplicates.
        search_indices: The rows of each half that are searched. Weighted rows are resampled in proportion.
        sample_indices: A sample of all rows, duplicates included; None if there are no duplicates.
        winsorized_target: The target with its outliers clipped, so that they do not dominate the tests.
        groups: The code of each row's group, if the rows are grouped. No group is in both halves.
        excluded_features: The features that each half must not search, because the other half selected them.
    """

    half_indices: list[IntArray]
    search_indices: list[IntArray]
    sample_indices: IntArray | None
    winsorized_target: Target
    groups: IntArray | None
    excluded_features: Sequence[Sequence[int]] = ((), ())


class SearchConstraints(NamedTuple):
    """The user's limits on the mined rules.

    Attributes:
        max_rules: Maximum number of rules.
        max_order: Maximum number of conditions in a rule.
        min_support: Minimum fraction of rows with a nonzero firing strength.
        is_predictive: Whether the rules will be applied as one model, so that joint accuracy matters too.
        max_columns: If it is set, only this many columns are searched: those most associated with the target.
    """

    max_rules: int
    max_order: int
    min_support: float
    is_predictive: bool = True
    max_columns: int | None = None

    @property
    def max_candidates(self) -> int:
        """The number of strongest candidates to test. It exceeds `max_rules`, because some fail."""
        return SETTINGS.candidates_per_rule * self.max_rules + SETTINGS.extra_candidates


class EvaluatedCandidates(NamedTuple):
    """Holdout evaluations by decreasing z-score, with a sample `x` of both halves and its winsorized targets `y`."""

    evaluations: list[CandidateEvaluation]
    x: FloatArray
    y: FloatArray


class MiningResult(NamedTuple):
    """The outcome of a search.

    Attributes:
        rules: The accepted rules, strongest first.
        order: Their indices by priority.
        nearest_miss: The best rejected rule, if none was accepted.
        is_miss_significant: Whether that rule passed the holdout tests, and so lacks only support.
    """

    rules: list[Rule]
    order: IntArray | None
    nearest_miss: Rule | None = None
    is_miss_significant: bool = False


def mine_rules(features: Features, target: Target, split: SearchSplit, constraints: SearchConstraints) -> MiningResult:
    """Return the best rules that pass the holdout tests."""
    evaluations, x, y = evaluate_candidates(features, target, split, constraints)
    accepted = _filter_significant(evaluations)
    if constraints.min_support:
        rules = measure_rules(list(accepted.values()), features, target)
        accepted = {
            candidate: evaluation
            for (candidate, evaluation), rule in zip(accepted.items(), rules, strict=True)
            if rule.support >= constraints.min_support
        }
        if rules and not accepted:
            return MiningResult(
                [], np.empty(0, int), max(rules, key=lambda rule: rule.support), is_miss_significant=True
            )
    selected, order = select_predictive_rules(list(accepted), x, y, constraints.max_rules)
    if selected or not evaluations:
        rules = measure_rules([accepted[candidate] for candidate in selected], features, target)
        return MiningResult(rules, order)
    return MiningResult([], order, nearest_miss=measure_rules(evaluations[:1], features, target)[0])


def _filter_significant(evaluations: Sequence[CandidateEvaluation]) -> dict[CandidateRule, CandidateEvaluation]:
    """Return the first evaluation of each candidate that differs from the overall mean and improves on its subrules.

    The second test controls only the false discovery rate. Familywise control would also reject the true but weaker
    conditions that make a small table's decision list accurate.
    """
    z_scores = [evaluation.z_score for evaluation in evaluations]
    is_significant = mark_significant(z_scores, [evaluation.test_weight for evaluation in evaluations])
    significant = list(itertools.compress(evaluations, is_significant))
    min_improvement_z = compute_fdr_threshold(
        [evaluation.improvement_z_score for evaluation in significant if len(evaluation.candidate.conditions) > 1]
    )
    accepted: dict[CandidateRule, CandidateEvaluation] = {}
    for evaluation in significant:
        if evaluation.improvement_z_score >= max(min_improvement_z, SETTINGS.improvement_min_z):
            accepted.setdefault(evaluation.candidate, evaluation)
    return accepted


def evaluate_candidates(
    features: Features, target: Target, split: SearchSplit, constraints: SearchConstraints
) -> EvaluatedCandidates:
    """Generate candidates on one half of the rows, and test them on the other half."""
    half_indices = split.half_indices
    half_x = [features.get_block(indices) for indices in half_indices]
    half_targets = [split.winsorized_target.take_rows(indices) for indices in half_indices]
    search_x = [features.get_block(indices) for indices in split.search_indices]
    search_y = [split.winsorized_target.take_rows(indices).to_output_matrix() for indices in split.search_indices]
    if not all(map(len, half_indices)):
        search_halves = []
    elif len(half_indices[0]) < SETTINGS.max_search_rows:
        # A small table is searched twice, with the roles of the halves swapped.
        search_halves = [0, 1]
    else:
        search_halves = [0]

    evaluations = []
    for half in search_halves:
        candidates = _generate_candidates(
            search_x[half],
            search_y[half],
            features.category_counts,
            bool(target.class_count),
            constraints,
            split.excluded_features[half],
        )
        if not candidates:
            continue
        holdout = 1 - half
        # The reported holdout mean is of the original target, whereas the tests use the winsorized one.
        raw_y = target.take_rows(half_indices[holdout]).to_output_matrix()
        matches = match_rules([candidate.conditions for candidate in candidates], half_x[holdout])
        groups = None if split.groups is None else split.groups[half_indices[holdout]]
        weights = half_targets[holdout].weights
        holdout_y = half_targets[holdout].to_output_matrix()
        holdout_evaluations = score_candidates(candidates, half_x[holdout], holdout_y, groups, weights)
        test_weights = compute_test_weights(len(candidates)).tolist()
        for evaluation, is_match, test_weight in zip(holdout_evaluations, matches, test_weights, strict=True):
            shares = is_match if weights is None else is_match * weights
            holdout_mean = metrics.divide_or_nan(shares @ raw_y[evaluation.candidate.output_index], shares.sum())
            evaluations.append(evaluation._replace(holdout_mean=holdout_mean, test_weight=test_weight))
    if split.sample_indices is not None:
        sample_target = split.winsorized_target.take_rows(split.sample_indices)
        evaluations = _retest_with_duplicates(evaluations, features.get_block(split.sample_indices), sample_target)
    evaluations.sort(key=lambda evaluation: -evaluation.min_z_score)
    return EvaluatedCandidates(evaluations, np.hstack(search_x), np.hstack(search_y))


def _retest_with_duplicates(
    evaluations: Sequence[CandidateEvaluation], x: FloatArray, target: Target
) -> list[CandidateEvaluation]:
    """Lower the z-scores of `evaluations` to those on rows `x` and `target`, which include the duplicates.

    Equal rows may be copies or independent observations, and a rule must hold either way. Removing independent ones
    thins the frequent combinations of values most, which creates associations between independent columns.
    """
    candidates = [evaluation.candidate for evaluation in evaluations]
    retests = score_candidates(candidates, x, target.to_output_matrix(), weights=target.weights)
    return [
        evaluation._replace(
            z_score=min(evaluation.z_score, retest.z_score),
            improvement_z_score=min(evaluation.improvement_z_score, retest.improvement_z_score),
        )
        for evaluation, retest in zip(evaluations, retests, strict=True)
    ]


def _generate_candidates(
    x: FloatArray,
    y: FloatArray,
    category_counts: Sequence[int],
    is_classification: bool,
    constraints: SearchConstraints,
    excluded_features: Sequence[int],
) -> list[CandidateRule]:
    """Return the candidates to test: strong and diverse ones and, if the rules form a model, predictive ones."""
    min_rows = max(MIN_RULE_ROWS, _MIN_CONDITION_FRACTION * x.shape[1])
    z = standardize_outputs(y)
    if len(z) == 2:
        z = z[:1]  # The second of two class indicators is redundant.
    sample = slice(SETTINGS.screening_rows)
    column_indices = select_associated_columns(
        x[:, sample], z[:, sample], np.array(category_counts), constraints.max_columns or len(x)
    )
    conditions = [
        condition
        for j in column_indices.tolist()
        if j not in excluded_features
        for condition in generate_conditions(j, x[j], z, category_counts[j], min_rows)
    ]
    if not conditions:
        return []
    pool = search_candidates(conditions, x, y, is_classification, constraints.max_order, constraints.min_support)
    candidates = select_diverse_rules(pool, x, y, constraints.max_candidates)
    if constraints.is_predictive:
        candidates = list(dict.fromkeys([*candidates, *_find_predictive_candidates(pool, x, y, constraints)]))
    return candidates


def _find_predictive_candidates(
    pool: Sequence[CandidateRule], x: FloatArray, y: FloatArray, constraints: SearchConstraints
) -> list[CandidateRule]:
    """Return candidates that predict well jointly, and the conjunctions of pairs of them that improve on both.

    In a decision list, the rows that match two rules can need a third rule for their intersection.
    """
    x, y = x[:, : SETTINGS.ordering_rows], y[:, : SETTINGS.ordering_rows]
    # Select half as many again as requested, because some fail the holdout tests.
    max_rules = min(constraints.max_rules + constraints.max_rules // 2, SETTINGS.max_list_length)
    selected, _ = select_predictive_rules(pool, x, y, max_rules, fill_with_diverse=False)
    conjunctions: dict[CandidateRule, None] = {}
    for first, second in itertools.combinations(selected, 2):
        conditions = sorted({*first.conditions, *second.conditions}, key=lambda condition: condition.column_index)
        has_same_consequent = (first.output_index, first.sign) == (second.output_index, second.sign)
        has_distinct_columns = len({condition.column_index for condition in conditions}) == len(conditions)
        if has_same_consequent and has_distinct_columns and len(conditions) <= constraints.max_order:
            conjunctions[first._replace(conditions=tuple(conditions))] = None
    improving_conjunctions = [
        evaluation.candidate
        for evaluation in score_candidates(list(conjunctions), x, y)
        if evaluation.improvement_z_score > SETTINGS.improvement_min_z
    ]
    return [*selected, *improving_conjunctions]
