"""Selection of non-redundant rules among many candidates, and computation of their measures on all rows."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.rule_mining.conditions import compute_memberships
from fuzzytx.rule_mining.constants import SETTINGS
from fuzzytx.rule_mining.decision_list import select_rule_order
from fuzzytx.rule_mining.rule import (
    Rule,
    compute_confidence,
    compute_firing_strengths,
    match_rules,
    standardize_outputs,
)
from fuzzytx.rule_mining.significance import MIN_RULE_ROWS, CandidateEvaluation, CandidateRule

# Rows per task. Larger blocks have less overhead, but each holds a (candidate_count, block size) matrix.
_BLOCK_ROWS = 2000
# A pivot below this fraction of the rule's mass means that the selected rules already span it.
_PIVOT_TOLERANCE = 1e-6
# A rise from 98% to 99.8% has a lift of 1.02, which reads as negligible although the other class falls tenfold.
_MIN_INFORMATIVE_LIFT = 1.1


def select_diverse_rules(
    candidates: Sequence[CandidateRule], x: FloatArray, y: FloatArray, max_rules: int
) -> list[CandidateRule]:
    """Select up to `max_rules` candidates greedily by effect × √coverage, and skip near-duplicates.

    This is forward selection: each selected rule is projected out of the target, and the score counts mostly the
    residual effect. `x` has the shape (column_count, row_count), and `y` (output_count, row_count).
    """
    if not candidates or not max_rules:
        return []
    gram, mass, target_products = _compute_inner_products(candidates, x, y)
    is_similar = _mark_similar_pairs(candidates, gram)
    gram -= np.outer(mass, mass) / x.shape[1]  # Centers the firing strengths.
    output_indices, signs = np.array([(candidate.output_index, candidate.sign) for candidate in candidates]).T
    similarity_keys = list(map(_get_similarity_key, candidates))
    candidate_indices = np.arange(len(candidates))
    is_available = mass > 0
    total_effects = signs * target_products[candidate_indices, output_indices]
    selected: list[CandidateRule] = []
    while is_available.any() and len(selected) < max_rules:
        residual_effects = np.clip(signs * target_products[candidate_indices, output_indices], 0, total_effects.clip(0))
        scores = (residual_effects + SETTINGS.total_effect_weight * total_effects) / np.sqrt(mass + 1e-9)
        k = int(np.where(is_available, scores, -np.inf).argmax())
        selected.append(candidates[k])
        is_available &= ~is_similar[k] & np.array([key != similarity_keys[k] for key in similarity_keys])
        if gram[k, k] > _PIVOT_TOLERANCE * mass[k]:
            target_products = target_products - np.outer(gram[k], target_products[k]) / gram[k, k]
            gram = gram - np.outer(gram[k], gram[k]) / gram[k, k]
    return selected


def _get_similarity_key(candidate: CandidateRule) -> object:
    """Return a key that is equal for candidates that differ only in their bounds."""
    antecedent_key = frozenset(condition.similarity_key for condition in candidate.conditions)
    return antecedent_key, candidate.output_index, candidate.sign


def _compute_inner_products(
    candidates: Sequence[CandidateRule], x: FloatArray, y: FloatArray
) -> tuple[FloatArray, ...]:
    """Return the inner products of the firing strengths with each other, with 1, and with the standardized targets."""
    z = standardize_outputs(y)
    antecedents = [candidate.conditions for candidate in candidates]

    def sum_block(block: slice) -> list[FloatArray]:
        a = compute_firing_strengths(antecedents, x[:, block]).astype(np.float32)
        return [a @ a.T, a.sum(axis=1), a @ z[:, block].T.astype(np.float32)]

    block_sums = parallel.map_in_threads(sum_block, parallel.split_into_slices(x.shape[1], _BLOCK_ROWS))
    return tuple(np.sum(parts, axis=0, dtype=float) for parts in zip(*block_sums, strict=True))


def _mark_similar_pairs(candidates: Sequence[CandidateRule], gram: Array) -> BoolArray:
    """Return a mask of the pairs of candidates that have the same sign and cover nearly the same rows."""
    signs = np.array([candidate.sign for candidate in candidates])
    cosines = gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal()) + 1e-30)
    return np.asarray((cosines > SETTINGS.max_similarity) & (signs[:, None] == signs))


def select_predictive_rules(
    candidates: Sequence[CandidateRule], x: FloatArray, y: FloatArray, max_rules: int, fill_with_diverse: bool = True
) -> tuple[list[CandidateRule], IntArray]:
    """Select the candidates that predict best as a decision list.

    Args:
        candidates: The rules to select from.
        x: Features, shape (column_count, row_count).
        y: Targets, shape (output_count, row_count).
        max_rules: Maximum number of selected rules.
        fill_with_diverse: Whether to fill up to `max_rules` with rules that are informative but not predictive.

    Returns:
        The selected rules, strongest first, and the indices of those in the decision list, by priority.
    """
    if not candidates:
        return [], np.empty(0, int)
    strongest = select_diverse_rules(candidates, x, y, min(max_rules, SETTINGS.mandatory_rule_count))
    matches = match_rules([candidate.conditions for candidate in candidates], x)
    indicators = matches.astype(np.float32)
    is_similar = _mark_similar_pairs(candidates, indicators @ indicators.T)
    directions = np.array([candidate.sign * np.eye(len(y))[candidate.output_index] for candidate in candidates])
    outputs = y
    if len(y) == 2:
        # Two class indicators reduce to the first, which a rule about the second class decreases.
        outputs = y[:1]
        directions = directions[:, :1] - directions[:, 1:]
    ordered_indices = select_rule_order(
        matches,
        outputs,
        directions,
        is_similar,
        max_rules=min(max_rules, SETTINGS.max_list_length),
        initial_indices=[candidates.index(candidate) for candidate in strongest],
    )
    ordered_rules = [candidates[k] for k in ordered_indices]

    used_keys = set(map(_get_similarity_key, ordered_rules))
    dissimilar_indices = np.flatnonzero(~is_similar[ordered_indices].any(axis=0)).tolist()
    remaining = [candidates[k] for k in dissimilar_indices if _get_similarity_key(candidates[k]) not in used_keys]
    extra_rules = select_diverse_rules(remaining, x, y, max_rules - len(ordered_rules)) if fill_with_diverse else []
    selected = ordered_rules + extra_rules
    is_unassigned = ~matches[ordered_indices].any(axis=0)
    for candidate in extra_rules:
        # An extra rule is appended to the decision list if its effect keeps its sign on the unassigned rows.
        is_captured = matches[candidates.index(candidate)] & is_unassigned
        if is_captured.sum() < MIN_RULE_ROWS:
            continue
        effect = y[candidate.output_index, is_captured].mean() - y[candidate.output_index].mean()
        if candidate.sign * effect > 0:
            ordered_rules.append(candidate)
            is_unassigned &= ~is_captured
    ranked = select_diverse_rules(selected, x, y, max_rules)
    ranked += [candidate for candidate in selected if candidate not in ranked]
    return ranked, np.array([ranked.index(candidate) for candidate in ordered_rules], int)


def measure_rules(evaluations: Sequence[CandidateEvaluation], features: Features, target: Target) -> list[Rule]:
    """Compute the measures of the evaluated candidates on all rows.

    The confidence (24) needs an inverse transform, and therefore a grid. A rule's grid partitions each of its columns
    into the condition and its complement, so it has 2 ** len(conditions) cells, of which cell 0 is the rule.
    Any weights of `target` must have a mean of 1.
    """
    candidates = [evaluation.candidate for evaluation in evaluations]
    # A numeric target is centered to limit cancellation in the sums of squares.
    offsets = target.compute_mean() * (not target.class_count)

    def sum_block(block: slice) -> list[FloatArray]:
        """Return a vector per candidate: five totals, then Σ A and Σ Ay per cell, then Σ A₀AᵢAⱼ per pair of cells."""
        x = features.get_block(block)
        y = target.take_rows(block).to_output_matrix() - offsets[:, None]
        weights = np.ones(x.shape[1]) if target.weights is None else target.weights[block]
        vectors = []
        for candidate in candidates:
            cells = np.ones((1, x.shape[1]))
            for a in compute_memberships(candidate.conditions, x):
                cells = np.concatenate([cells * a, cells * (1 - a)])
            values = y[candidate.output_index]
            (is_match,) = match_rules([candidate.conditions], x)
            weighted_cells = cells * weights
            totals = [(cells[0] > 0) @ weights, weighted_cells[0] @ values**2, is_match.sum()]
            totals += [is_match @ weights, is_match @ (weights * values)]
            cell_products = (cells * weighted_cells[0]) @ cells.T
            vectors.append(np.concatenate([totals, cells @ weights, weighted_cells @ values, cell_products.ravel()]))
        return vectors

    rules = []
    sums_by_candidate = zip(*parallel.map_in_threads(sum_block, features.split_into_blocks()), strict=True)
    for evaluation, block_sums in zip(evaluations, sums_by_candidate, strict=True):
        conditions, output_index, _ = evaluation.candidate
        cell_count = 1 << len(conditions)
        totals, mass, weighted_sums, cell_products = np.split(
            np.sum(block_sums, axis=0), [5, 5 + cell_count, 5 + 2 * cell_count]
        )
        support_count, sum_squares, match_count, match_weight, match_sum = totals
        components = weighted_sums / (mass + 1e-300)
        deviations = components - components[0]
        fit_sum_squares = np.array(deviations @ cell_products.reshape(cell_count, cell_count) @ deviations)
        target_sum_squares = np.array(sum_squares - components[0] * weighted_sums[0])
        rule = Rule(
            conditions=conditions,
            output_index=output_index,
            component=float(components[0] + offsets[output_index]),
            support=float(support_count / features.row_count),
            confidence=float(compute_confidence(fit_sum_squares, target_sum_squares, sum_squares)),
            coverage=float(mass[0] / features.row_count),
            holdout_mean=evaluation.holdout_mean,
            row_count=int(match_count),
            mean=float(match_sum / (match_weight or 1) + offsets[output_index]),
        )
        rules.append(rule)
    return [_orient_binary_rule(rule, target) for rule in rules] if target.class_count == 2 else rules


def _orient_binary_rule(rule: Rule, target: Target) -> Rule:
    """Return `rule` in terms of the other class, if its own class is so frequent that its lift hides its effect."""
    overall_share = np.average(target.values == rule.output_index, weights=target.weights)
    if overall_share <= 0.5 or rule.mean >= _MIN_INFORMATIVE_LIFT * overall_share:
        return rule
    return dataclasses.replace(
        rule,
        output_index=1 - rule.output_index,
        component=1 - rule.component,
        holdout_mean=1 - rule.holdout_mean,
        mean=1 - rule.mean,
    )
