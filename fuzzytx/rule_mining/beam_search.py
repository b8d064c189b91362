"""Generation of candidate rules by beam search.

Each step extends every rule in the beam by every condition. A firing strength is a product of memberships, so the
sums for all extensions are one matrix product per block of rows. A rule's score is its mean standardized target times
the square root of its mass, where the mass is the sum of its firing strengths.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.rule_mining.conditions import Condition, compute_memberships
from fuzzytx.rule_mining.constants import SETTINGS
from fuzzytx.rule_mining.rule import standardize_outputs
from fuzzytx.rule_mining.significance import MIN_RULE_ROWS, CandidateRule, score_candidates

# A numeric target is winsorized at this z-score, so that one outlier cannot make a rule of every set that contains it.
_MAX_ABS_Z = 6
# Rows per task. Larger blocks have less overhead, but fit the CPU cache less well.
_BLOCK_ROWS = 1024
# Extensions sorted per shortlist entry. A larger pool sorts more slowly; a smaller one can run out after deduplication.
_POOL_SIZE_FACTOR = 40


class _Extension(NamedTuple):
    """A shortlisted rule. `output_position` indexes the searched outputs, which can be a subset of the classes."""

    condition_indices: list[int]
    output_position: int
    sign: int


def search_candidates(
    conditions: Sequence[Condition],
    x: FloatArray,
    y: FloatArray,
    is_classification: bool,
    max_order: int,
    min_support: float,
) -> list[CandidateRule]:
    """Return the best conjunctions of `conditions` in which every condition improves the rule.

    Args:
        conditions: The conditions to combine. A rule has at most one per column.
        x: Features, shape (column_count, row_count).
        y: Targets, shape (output_count, row_count).
        is_classification: Whether `y` holds class indicators.
        max_order: Maximum number of conditions in a rule.
        min_support: Minimum support, as a fraction of the rows.
    """
    row_count = x.shape[1]
    z = standardize_outputs(y).astype(np.float32)
    if not is_classification:
        z = z.clip(-_MAX_ABS_Z, _MAX_ABS_Z)
        z = z - z.mean()
    blocks = parallel.split_into_slices(row_count, _BLOCK_ROWS)
    if len(conditions) > SETTINGS.max_conditions:
        conditions = _select_strongest_conditions(conditions, x, z, blocks)
    block_memberships = parallel.map_in_threads(
        lambda block: compute_memberships(conditions, x[:, block]).astype(np.float32), blocks
    )
    is_multiclass = len(y) > 2
    output_indices = (
        _select_classes(block_memberships, z, blocks, y.mean(axis=1)) if is_multiclass else np.zeros(1, int)
    )
    z = z[output_indices]
    column_indices = np.array([condition.column_index for condition in conditions])
    similarity_keys = [condition.similarity_key for condition in conditions]
    min_mass = max(MIN_RULE_ROWS, SETTINGS.search_support_ratio * min_support * row_count)

    def sum_extensions(beam: IntArray, block_index: int) -> Array:
        """Return Σ a and Σ az over one block for each extension of each parent. The last column is the parent's."""
        memberships = block_memberships[block_index]
        parents = memberships[beam].prod(axis=1)
        weighted = np.concatenate([parents[None], parents * z[:, None, blocks[block_index]]])
        extension_sums = weighted.reshape(-1, weighted.shape[2]) @ memberships.T
        return np.concatenate([extension_sums, weighted.sum(axis=2).reshape(-1, 1)], axis=1)

    # Each row of the beam holds one rule's condition indices. It starts with the empty rule.
    beam = np.empty((1, 0), int)
    candidates = []
    for order in range(1, max_order + 1):
        block_sums = parallel.map_in_threads(functools.partial(sum_extensions, beam), range(len(blocks)))
        sums = np.sum(block_sums, axis=0, dtype=float).reshape(1 + len(z), len(beam), -1)
        mass = sums[0, :, :-1]
        parent_mass = sums[0, :, -1:]
        means = sums[1:, :, :-1] / (mass + 1e-9)
        parent_means = sums[1:, :, -1:] / (parent_mass + 1e-9)
        signs = np.ones(means.shape) if is_multiclass else np.sign(means)
        improvements = signs * (means - parent_means)
        is_new_column = (column_indices[beam][:, :, None] != column_indices).all(axis=1)
        # An extension samples its parent's rows without replacement, hence the finite population correction.
        min_squared_z = SETTINGS.search_min_z**2 * (1 - mass / (parent_mass + 1e-9)) if order > 1 else 0
        is_significant = improvements**2 * mass > min_squared_z
        is_large = improvements > SETTINGS.min_improvement_fraction * np.abs(means)
        is_eligible = is_new_column & (mass >= min_mass) & is_significant & is_large
        scores = np.where(is_eligible, signs * means * np.sqrt(mass), 0)
        shortlist = _select_extensions(scores, signs, beam, similarity_keys)
        for condition_indices, output_position, sign in shortlist:
            antecedent = tuple(conditions[j] for j in condition_indices)
            output_index = int(output_indices[output_position])
            if len(y) == 2 and sign < 0:
                # With two classes, a decrease in one is reported as an increase in the other.
                candidates.append(CandidateRule(antecedent, 1 - output_index, 1))
            else:
                candidates.append(CandidateRule(antecedent, output_index, sign))
        parents = [extension.condition_indices for extension in shortlist[: SETTINGS.beam_width]]
        beam = np.array(parents, int).reshape(-1, order)
        if not len(beam):
            break
    return _screen_candidates(candidates, x, y)


def _screen_candidates(candidates: Sequence[CandidateRule], x: FloatArray, y: FloatArray) -> list[CandidateRule]:
    """Return the candidates that improve on all their subrules in a sample. The beam compares only with the parent."""
    sample_size = SETTINGS.screening_rows
    # A z-score grows with the square root of the sample size, so the threshold is scaled to the sample.
    min_z = SETTINGS.search_min_z * min(1, (sample_size / x.shape[1]) ** 0.5)
    evaluations = score_candidates(candidates, x[:, :sample_size], y[:, :sample_size])
    return [evaluation.candidate for evaluation in evaluations if evaluation.improvement_z_score > min_z]


def _select_classes(
    block_memberships: Sequence[Array], z: Array, blocks: Sequence[slice], class_proportions: FloatArray
) -> IntArray:
    """Return the indices of the classes for which a single condition explains the most variance."""
    sums = np.sum([a @ z[:, block].T for a, block in zip(block_memberships, blocks, strict=True)], axis=0)
    mass = np.sum([a.sum(axis=1) for a in block_memberships], axis=0)
    best_gains = (np.square(sums.clip(0)) / (mass[:, None] + 1)).max(axis=0)
    # Multiplying by p(1 - p) undoes the standardization, which would favor rare classes.
    explained_variances = best_gains * class_proportions * (1 - class_proportions)
    return np.argsort(-explained_variances, kind="stable")[: SETTINGS.max_classes]


def _select_strongest_conditions(
    conditions: Sequence[Condition], x: FloatArray, z: Array, blocks: Sequence[slice]
) -> list[Condition]:
    """Return the conditions with the largest marginal effect on any output, in their original order."""
    row_statistics = np.vstack([z, np.ones_like(z[:1])])

    def sum_block(block: slice) -> Array:
        return np.asarray(compute_memberships(conditions, x[:, block]) @ row_statistics[:, block].T)

    sums = np.sum(parallel.map_in_threads(sum_block, blocks), axis=0)
    scores = np.abs(sums[:, :-1]).max(axis=1) / np.sqrt(sums[:, -1] + 1)
    return [conditions[k] for k in np.sort(np.argsort(-scores)[: SETTINGS.max_conditions])]


def _select_extensions(
    scores: Array, signs: Array, beam: IntArray, similarity_keys: Sequence[object]
) -> list[_Extension]:
    """Return the best distinct extensions, best first.

    `scores` and `signs` have the shape (output_count, len(beam), condition_count).
    """
    pool_size = _POOL_SIZE_FACTOR * SETTINGS.shortlist_size
    pool = np.argpartition(-scores.ravel(), min(scores.size - 1, pool_size))[:pool_size]
    pool = pool[np.argsort(-scores.ravel()[pool], kind="stable")]
    extensions: dict[object, _Extension] = {}
    child_counts = Counter[object]()
    for output_position, parent_index, k in zip(*np.unravel_index(pool, scores.shape), strict=True):
        if scores[output_position, parent_index, k] <= 0 or len(extensions) == SETTINGS.shortlist_size:
            break
        condition_indices = sorted([*beam[parent_index].tolist(), int(k)])
        sign = int(signs[output_position, parent_index, k])
        parent_key = frozenset(similarity_keys[j] for j in beam[parent_index])
        # Single conditions are not merged across bounds, because a steep effect takes several bounds to approximate.
        antecedent_key = (
            frozenset(similarity_keys[j] for j in condition_indices) if parent_key else condition_indices[0]
        )
        key = antecedent_key, output_position, sign
        if key not in extensions and (not parent_key or child_counts[parent_key] < SETTINGS.max_children):
            extensions[key] = _Extension(condition_indices, int(output_position), sign)
            child_counts[parent_key] += 1
    return list(extensions.values())
