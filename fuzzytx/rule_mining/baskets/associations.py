"""Mining of association rules between items.

As for other rules, candidates are generated on one half of the baskets and tested on the other half, and each item of
an antecedent must improve the rule. A large basket is more likely to contain any item, so an item's confidence is
compared with its expected frequency in baskets of that size, and not only with its overall frequency.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.model_selection.duplicates import rank_within_groups
from fuzzytx.rule_mining.baskets.cooccurrence import BasketIndex, Itemset
from fuzzytx.rule_mining.constants import SETTINGS
from fuzzytx.rule_mining.search import SearchConstraints
from fuzzytx.rule_mining.significance import mark_significant

# Added to both basket sizes in a ratio, so that two sets of baskets with no other items compare as equal.
_SIZE_SMOOTHING = 0.1
# The search prunes at this fraction of `min_confidence`, because one half only estimates the confidence.
_SEARCH_CONFIDENCE_RATIO = 0.8
# Itemsets per criterion in the beam. Sparse counts are cheap, so it is wider than the beam for fuzzy conditions.
_BEAM_WIDTH = 2 * SETTINGS.beam_width


class Association(NamedTuple):
    """An association rule, with its measures over all baskets and its confidence on the holdout half."""

    antecedent: Itemset
    consequent: int
    basket_count: int  # baskets that contain both the antecedent and the consequent
    support: float
    confidence: float
    lift: float
    holdout_confidence: float

    @property
    def strength(self) -> float:
        """Effect × √coverage, with the effect in standard deviations of the consequent's indicator."""
        frequency = self.confidence / self.lift
        coverage = self.support / self.confidence
        return float((self.confidence - frequency) * np.sqrt(coverage / (frequency * (1 - frequency))))


class _CandidateAssociation(NamedTuple):
    """An untested rule."""

    antecedent: Itemset
    consequent: int


class _AssociationEvaluation(NamedTuple):
    """The test results of a candidate on the holdout half."""

    candidate: _CandidateAssociation
    z_score: float
    improves_on_subrules: bool
    confidence: float


def mine_associations(
    index: BasketIndex, halves: IntArray, constraints: SearchConstraints, min_confidence: float
) -> list[Association]:
    """Return the strongest rules that pass the holdout tests. `halves` has 0 or 1 for each basket."""
    half_masks = [(halves == half) & (index.basket_sizes <= SETTINGS.max_basket_size) for half in (0, 1)]
    if not all(mask.any() for mask in half_masks):
        return []
    find_baskets = functools.cache(index.find_baskets)

    def evaluate_half(half: int) -> list[_AssociationEvaluation]:
        candidates = _search_candidates(index, half_masks[half], constraints, min_confidence)
        return _evaluate_candidates(candidates, index, half_masks[1 - half], find_baskets)

    evaluations = list(itertools.chain(*parallel.map_in_threads(evaluate_half, (0, 1))))
    evaluations.sort(key=lambda evaluation: -evaluation.z_score)
    is_significant = mark_significant([evaluation.z_score for evaluation in evaluations])
    rules: dict[_CandidateAssociation, Association] = {}
    for evaluation in itertools.compress(evaluations, is_significant):
        antecedent, consequent = evaluation.candidate
        joint_count = len(find_baskets(_add_item(antecedent, consequent)))
        confidence = joint_count / len(find_baskets(antecedent))
        frequency = len(find_baskets((consequent,))) / len(halves)
        support = joint_count / len(halves)
        if evaluation.improves_on_subrules and support >= constraints.min_support and confidence >= min_confidence:
            rule = Association(
                antecedent=antecedent,
                consequent=consequent,
                basket_count=joint_count,
                support=support,
                confidence=confidence,
                lift=confidence / frequency,
                holdout_confidence=evaluation.confidence,
            )
            rules.setdefault(evaluation.candidate, rule)
    ranked_rules = sorted(rules.values(), key=lambda rule: (-rule.strength, rule.antecedent, rule.consequent))
    return ranked_rules[: constraints.max_rules]


def _add_item(itemset: Itemset, item: int) -> Itemset:
    return tuple(sorted((*itemset, item)))


def _adjust_for_basket_size(frequency: Array, size: Array, reference_size: Array | float) -> FloatArray:
    """Return an item's expected frequency in baskets of `size`, from its `frequency` in baskets of `reference_size`.

    Both sizes are mean numbers of other items. Treating those as independent draws gives
    1 - (1 - frequency) ** (size / reference_size). The result is never below `frequency`.
    """
    size_ratio = (size + _SIZE_SMOOTHING) / (reference_size + _SIZE_SMOOTHING)
    return np.asarray(1 - (1 - frequency) ** np.maximum(1, size_ratio))


def _compute_z_scores(joint_counts: Array, antecedent_counts: Array, expected: Array) -> FloatArray:
    """Return the signed root of the binomial deviance of each confidence from its `expected` frequency.

    The counts get a continuity correction. The normal approximation would make two rare items that co-occur twice
    highly significant.
    """
    observed = ((joint_counts - 0.5) / np.maximum(antecedent_counts, 1)).clip(1e-12)
    expected = expected.clip(1e-12, 1 - 1e-12)
    divergence = observed * np.log(observed / expected) + (1 - observed) * np.log((1 - observed) / (1 - expected))
    return np.asarray(np.sign(observed - expected) * np.sqrt(2 * antecedent_counts * divergence.clip(0)))


def _mark_improvements(joint_counts: Array, antecedent_counts: Array, expected: Array, min_z: float) -> BoolArray:
    """Return a mask of the confidences that exceed their `expected` frequency both substantially and significantly."""
    confidences = joint_counts / np.maximum(antecedent_counts, 1)
    standard_errors = np.sqrt(expected * (1 - expected) / np.maximum(antecedent_counts, 1))
    # A normal test at half the threshold is a cheap prefilter, which avoids most of the logarithms.
    min_differences = np.maximum(
        SETTINGS.min_improvement_fraction * confidences * (1 - confidences), min_z / 2 * standard_errors
    )
    mask = confidences - expected > min_differences
    mask[mask] = _compute_z_scores(joint_counts[mask], antecedent_counts[mask], expected[mask]) > min_z
    return np.asarray(mask)


def _search_candidates(
    index: BasketIndex, basket_mask: BoolArray, constraints: SearchConstraints, min_confidence: float
) -> list[_CandidateAssociation]:
    """Grow antecedents by one item per step, from a beam of the strongest and the most frequent itemsets."""
    item_counts = index.count_items(basket_mask)
    basket_count = int(basket_mask.sum())
    min_count = max(SETTINGS.min_basket_count, SETTINGS.search_support_ratio * constraints.min_support * basket_count)
    beam: list[Itemset] = [(item,) for item in np.flatnonzero(item_counts >= min_count).tolist()]
    candidates: list[_CandidateAssociation] = []
    for order in range(1, constraints.max_order + 1):
        if not beam:
            break
        cooccurrences = index.count_cooccurrences(beam, basket_mask, min_count)
        beam_items = np.array(beam)
        parent_indices, items = np.divmod(cooccurrences.keys, index.item_count)
        is_new_item = (beam_items[parent_indices] != items[:, None]).all(axis=1)

        # These arrays have one entry per extension, which is a parent in the beam plus one new item.
        parent_indices = parent_indices[is_new_item]
        items = items[is_new_item]
        joint_counts = cooccurrences.counts[is_new_item]
        parent_counts = cooccurrences.basket_counts[parent_indices]
        sizes = cooccurrences.mean_other_items[parent_indices]
        frequencies = item_counts[items] / basket_count
        confidences = joint_counts / parent_counts
        expected = _adjust_for_basket_size(frequencies, sizes, item_counts.sum() / basket_count)

        selected = np.flatnonzero(_mark_improvements(joint_counts, parent_counts, expected, SETTINGS.basket_min_z))
        if order > 1 and len(selected):
            subrule_confidences = _compute_subrule_confidences(
                index, basket_mask, beam_items[parent_indices[selected]], items[selected], sizes[selected]
            )
            expected[selected] = np.maximum(expected[selected], subrule_confidences)
            is_improvement = _mark_improvements(
                joint_counts[selected], parent_counts[selected], expected[selected], SETTINGS.basket_min_z
            )
            selected = selected[is_improvement]
        scores = (confidences - expected) * np.sqrt(parent_counts / (frequencies * (1 - frequencies) + 1e-12))
        selected = selected[np.argsort(-scores[selected], kind="stable")]

        # The extensions that differ only by exchanging items of one bundle are equivalent, and share a quota.
        antecedent_bundles = np.sort(index.bundle_indices[beam_items[parent_indices[selected]]], axis=1)
        rule_bundles = np.column_stack([antecedent_bundles, index.bundle_indices[items[selected]]])
        equivalence_classes = np.unique(rule_bundles, axis=0, return_inverse=True)[1].ravel()
        selected = selected[rank_within_groups(equivalence_classes) < SETTINGS.max_bundle_candidates]

        shortlist = selected[confidences[selected] >= _SEARCH_CONFIDENCE_RATIO * min_confidence]
        shortlist = shortlist[: constraints.max_candidates]
        # Any item of an associated itemset can be the consequent.
        for itemset in dict.fromkeys(_add_item(beam[parent_indices[k]], int(items[k])) for k in shortlist):
            candidates += [
                _CandidateAssociation(itemset[:i] + itemset[i + 1 :], item) for i, item in enumerate(itemset)
            ]
        next_parents = [*selected[:_BEAM_WIDTH], *np.argsort(-joint_counts, kind="stable")[:_BEAM_WIDTH]]
        beam = list(dict.fromkeys(_add_item(beam[parent_indices[k]], int(items[k])) for k in next_parents))
    return candidates


def _compute_subrule_confidences(
    index: BasketIndex, basket_mask: BoolArray, antecedents: IntArray, consequents: IntArray, sizes: FloatArray
) -> FloatArray:
    """Return each rule's highest size-adjusted confidence with one item removed from its antecedent.

    `antecedents` has the shape (rule_count, order), and `sizes` has each antecedent's mean number of other items.
    """
    order = antecedents.shape[1]
    subsets = np.concatenate([np.delete(antecedents, j, axis=1) for j in range(order)])
    unique_subsets, subset_indices = np.unique(subsets, axis=0, return_inverse=True)
    subset_indices = subset_indices.reshape(order, -1)
    itemsets = list(map(tuple, unique_subsets.tolist()))
    cooccurrences = index.count_cooccurrences(itemsets, basket_mask, SETTINGS.min_basket_count)
    pair_indices = np.searchsorted(cooccurrences.keys, subset_indices * index.item_count + consequents)
    confidences = cooccurrences.counts[pair_indices] / cooccurrences.basket_counts[subset_indices]
    adjusted = _adjust_for_basket_size(confidences, sizes, cooccurrences.mean_other_items[subset_indices])
    return np.asarray(adjusted.max(axis=0))


def _evaluate_candidates(
    candidates: Sequence[_CandidateAssociation],
    index: BasketIndex,
    basket_mask: BoolArray,
    find_baskets: Callable[[Itemset], IntArray],
) -> list[_AssociationEvaluation]:
    """Test each candidate on the baskets in `basket_mask`, against every proper subset of its antecedent.

    The empty subset gives the consequent's overall frequency, and the z-score is relative to that.
    """

    @functools.cache
    def measure_itemset(itemset: Itemset) -> tuple[int, float]:
        """Return the number of baskets that contain `itemset`, and their mean number of other items."""
        if itemset:
            basket_codes = find_baskets(itemset)
            basket_codes = basket_codes[basket_mask[basket_codes]]
        else:
            basket_codes = np.flatnonzero(basket_mask)
        return len(basket_codes), index.basket_sizes[basket_codes].sum() / max(1, len(basket_codes)) - len(itemset)

    def compare_with_subrule(subset: Itemset, antecedent: Itemset, consequent: int) -> tuple[float, ...]:
        """Return the rule's joint and antecedent counts, the subrule's confidence, and the basket size under each.

        Both sizes exclude the items of the rule.
        """
        antecedent_count, size = measure_itemset(antecedent)
        subset_count, subset_size = measure_itemset(subset)
        frequencies = [
            measure_itemset(_add_item(subset, item))[0] / max(1, subset_count)
            for item in (consequent, *antecedent)
            if item not in subset
        ]
        joint_count, _ = measure_itemset(_add_item(antecedent, consequent))
        confidence = joint_count / max(1, antecedent_count)
        return joint_count, antecedent_count, frequencies[0], size - confidence, subset_size - sum(frequencies)

    if not candidates:
        return []
    subsets_by_candidate = [
        [subset for length in range(len(antecedent)) for subset in itertools.combinations(antecedent, length)]
        for antecedent, _ in candidates
    ]
    comparisons = [
        compare_with_subrule(subset, *candidate)
        for candidate, subsets in zip(candidates, subsets_by_candidate, strict=True)
        for subset in subsets
    ]
    joint_counts, antecedent_counts, subrule_confidences, sizes, subrule_sizes = np.array(comparisons).T
    expected = _adjust_for_basket_size(subrule_confidences, sizes, subrule_sizes)
    # Each candidate's first comparison is with the empty subset.
    offsets = np.cumsum([0, *map(len, subsets_by_candidate[:-1])])
    is_improvement = _mark_improvements(joint_counts, antecedent_counts, expected, SETTINGS.improvement_min_z)
    improves_on_subrules = np.logical_and.reduceat(is_improvement, offsets).tolist()
    z_scores = _compute_z_scores(joint_counts, antecedent_counts, expected)[offsets].tolist()
    confidences = (joint_counts / antecedent_counts.clip(1))[offsets].tolist()
    return list(map(_AssociationEvaluation, candidates, z_scores, improves_on_subrules, confidences, strict=True))
