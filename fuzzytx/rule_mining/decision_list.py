"""Application of rules to rows: each row is assigned one rule, and the prediction is the mean of that rule's group.

The group mean differs from the rule's mean, because other rules take some of its rows. The default method's rules form
a decision list, in which a row is assigned the first rule that it matches. The rules and their order are selected
jointly to minimize the squared error. Grid rules have no order, and the highest firing strength decides.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.rule_mining.conditions import Condition
from fuzzytx.rule_mining.constants import SETTINGS
from fuzzytx.rule_mining.rule import Rule, compute_firing_strengths, match_rules

# Size of a block's (rule_count, row_count) matrix, which bounds the memory per thread.
_MAX_BLOCK_ELEMENTS = 2_000_000
# Smaller blocks are dominated by per-task overhead, and larger ones leave threads idle.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 64, 16_384


@dataclass(frozen=True, eq=False)
class DecisionList:
    """The order of the rules, and the training statistics of each rule's group. Group 0 is the rows with no rule.

    Attributes:
        order: Indices of the applied rules, by priority. If None, a row gets the rule with the highest firing strength.
        means: Mean of each output per group, shape (1 + rule_count, output_count).
        row_counts: Number of training rows per group, shape (1 + rule_count,).
    """

    order: IntArray | None
    means: FloatArray
    row_counts: IntArray


def assign_rule_numbers(
    antecedents: Sequence[tuple[Condition, ...]], order: IntArray | None, x: FloatArray
) -> IntArray:
    """Return the 1-based number of the rule assigned to each row of `x`, or 0 for none."""
    if order is None:
        # `argmax` returns the first maximum, so the row of zeros wins only where no rule fires.
        strengths = np.vstack([np.zeros((1, x.shape[1])), compute_firing_strengths(antecedents, x)])
        return np.asarray(strengths.argmax(axis=0))
    return np.asarray(np.append(order + 1, 0)[_find_first_matches(match_rules(antecedents, x)[order])])


def split_row_blocks(row_count: int, rule_count: int) -> list[slice]:
    """Split rows into blocks whose firing strengths for `rule_count` rules take bounded memory."""
    block_rows = max(_MIN_BLOCK_ROWS, min(_MAX_BLOCK_ROWS, _MAX_BLOCK_ELEMENTS // (1 + rule_count)))
    return parallel.split_into_slices(row_count, block_rows)


def _find_first_matches(matches: BoolArray) -> IntArray:
    """Return the index of the first rule that each row matches, or `len(matches)` if it matches none."""
    return np.asarray(np.vstack([matches, np.ones((1, matches.shape[1]), bool)]).argmax(axis=0))


def _assign_all_rows(rules: Sequence[Rule], order: IntArray | None, features: Features) -> IntArray:
    antecedents = [rule.conditions for rule in rules]

    def assign_block(block: slice) -> IntArray:
        return assign_rule_numbers(antecedents, order, features.get_block(block))

    return np.concatenate(parallel.map_in_threads(assign_block, split_row_blocks(features.row_count, len(rules))))


def predict_leave_one_out(
    rules: Sequence[Rule], decision_list: DecisionList, features: Features, target: Target
) -> FloatArray:
    """Return the mean of the other rows of each training row's group, shape (output_count, row_count).

    A row that is alone in its group gets the overall mean.
    """
    rule_numbers = _assign_all_rows(rules, decision_list.order, features)
    weights = np.ones(len(rule_numbers)) if target.weights is None else target.weights
    other_weights = np.bincount(rule_numbers, weights)[rule_numbers] - weights
    has_others = other_weights > 0
    means = decision_list.means[rule_numbers].T
    y = target.to_output_matrix()
    predictions = means + (means - y) * (weights / np.where(has_others, other_weights, 1))
    return np.where(has_others, predictions, np.average(y, 1, weights)[:, None]).clip(y.min(), y.max())


def fit_decision_list(
    rules: Sequence[Rule], order: IntArray | None, features: Features, target: Target
) -> DecisionList:
    """Compute the statistics of each rule's group.

    A rule is removed from `order` if its group mean and its component lie on opposite sides of the overall mean. The
    components of `rules` are in units of `target.error_scale`.
    """
    rule_numbers = _assign_all_rows(rules, order, features)
    y = target.to_output_matrix()
    row_counts = np.bincount(rule_numbers, minlength=len(rules) + 1)
    weighted_y = y if target.weights is None else y * target.weights
    sums = np.array([np.bincount(rule_numbers, output, len(row_counts)) for output in weighted_y]).T
    group_weights = np.bincount(rule_numbers, target.weights, len(row_counts))
    overall_means = np.average(y, 1, target.weights)
    means = np.where(row_counts[:, None], sums / np.where(row_counts, group_weights, 1)[:, None], overall_means)
    if order is not None:
        for k in order[::-1]:
            rule = rules[k]
            overall_mean = overall_means[rule.output_index]
            is_group_above = means[k + 1, rule.output_index] > overall_mean
            is_rule_above = rule.component > overall_mean / target.error_scale
            if is_group_above != is_rule_above:
                return fit_decision_list(rules, order[order != k], features, target)
    return DecisionList(order, means, row_counts)


def select_rule_order(
    matches: BoolArray,
    y: FloatArray,
    directions: FloatArray,
    is_similar: BoolArray,
    max_rules: int,
    initial_indices: Sequence[int],
) -> list[int]:
    """Return the indices of the rules in a decision list that fits `y`, by priority.

    Rules are inserted greedily at the position of highest gain, while the gain is at least `SETTINGS.min_gain`. Each
    rule is then removed in turn, and the best rule is inserted instead.

    Args:
        matches: Mask of the rows that match each rule, shape (rule_count, row_count).
        y: Targets, shape (output_count, row_count).
        directions: Sign of each rule's effect on each output, shape (rule_count, output_count).
        is_similar: Mask of the pairs of rules that exclude each other, shape (rule_count, rule_count).
        max_rules: Maximum length of the list.
        initial_indices: Rules that are inserted first. They can be moved, but not exchanged for others.
    """
    indicators = matches.astype(np.float32)
    z = (y - y.mean(axis=1, keepdims=True)) / (y.std() or 1)
    row_statistics = np.vstack([np.ones(y.shape[1]), z]).T.astype(np.float32)

    def insert_best_rule(order: list[int], is_eligible: BoolArray) -> list[int]:
        is_eligible = is_eligible & ~is_similar[order].any(axis=0)
        if not is_eligible.any():
            return order
        group_indices = _find_first_matches(matches[order])
        gains = _compute_insertion_gains(indicators, row_statistics, directions, group_indices, order)
        gains[~is_eligible] = -np.inf
        if gains.max() < SETTINGS.min_gain:
            return order
        rule_index, position = np.unravel_index(gains.argmax(), gains.shape)
        return [*order[:position], int(rule_index), *order[position:]]

    order: list[int] = []
    all_rules = np.ones(len(matches), bool)
    for rule_index in initial_indices:
        order = insert_best_rule(order, np.arange(len(matches)) == rule_index)
    for _ in range(max_rules - len(order)):
        order = insert_best_rule(order, all_rules)
    for _ in range(SETTINGS.exchange_passes):
        previous_order = order
        for rule_index in previous_order:
            is_eligible = np.arange(len(matches)) == rule_index if rule_index in initial_indices else all_rules
            order = insert_best_rule([k for k in order if k != rule_index], is_eligible)
        if order == previous_order:
            break
    return order


def _compute_insertion_gains(
    indicators: Array, row_statistics: Array, directions: FloatArray, group_indices: IntArray, order: list[int]
) -> FloatArray:
    """Return the reduction in squared error from inserting each rule at each position, in residual variances.

    An inserted rule captures its matching rows from the groups at and after its position.

    Args:
        indicators: 1 where a row matches a rule, shape (rule_count, row_count).
        row_statistics: A 1 and the centered targets of each row, shape (row_count, 1 + output_count).
        directions: Sign of each rule's effect on each output, shape (rule_count, output_count).
        group_indices: Position in `order` of each row's current rule, or `len(order)` for none.
        order: The current decision list.

    Returns:
        The gains, shape (rule_count, len(order) + 1).
    """
    row_count = len(group_indices)
    group_count = len(order) + 1
    group_directions = np.vstack([directions[order], np.zeros(directions.shape[1])])
    statistics_by_group = np.zeros((row_count, group_count, row_statistics.shape[1]), np.float32)
    statistics_by_group[np.arange(row_count), group_indices] = row_statistics
    captured_sums = indicators @ statistics_by_group.reshape(row_count, -1)
    captured_sums = captured_sums.reshape(len(indicators), group_count, -1).astype(float)
    group_sums = statistics_by_group.sum(axis=0, dtype=float)

    current_scores = _score_groups(group_sums, group_directions)
    total_sum_squares = float(np.square(row_statistics[:, 1:]).sum(dtype=float))
    residual_sum_squares = max(total_sum_squares - float(current_scores.sum()), 1e-9 * total_sum_squares, 1e-300)
    residual_variance = residual_sum_squares / row_statistics[:, 1:].size
    inserted_scores = _score_groups(_compute_suffix_sums(captured_sums), directions[:, None])
    score_changes = _compute_suffix_sums(_score_groups(group_sums - captured_sums, group_directions) - current_scores)
    return np.asarray((inserted_scores + score_changes) / residual_variance)


def _score_groups(sums: FloatArray, directions: FloatArray) -> FloatArray:
    """Return each group's explained sum of squares, (Σ z)² / (n + prior_row_count), from `sums` of (n, Σ z).

    A group whose mean contradicts its rule's direction scores 0: its mean only reflects which rows the earlier rules
    removed, so the rule would not explain the prediction.
    """
    is_consistent = (sums[..., 1:] * directions).sum(axis=-1) >= 0
    squared_sums = np.square(sums[..., 1:]).sum(axis=-1)
    return np.asarray(is_consistent * squared_sums / (sums[..., 0].clip(0) + SETTINGS.prior_row_count))


def _compute_suffix_sums(values: FloatArray) -> FloatArray:
    """Return the sum from each index to the end of axis 1."""
    return np.flip(np.flip(values, axis=1).cumsum(axis=1), axis=1)
