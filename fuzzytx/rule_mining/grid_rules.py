"""The survey's rule extraction: one rule per cell of a single F-transform, filtered by support and confidence.

Numbers in parentheses are the survey's equation numbers.
"""

import numpy as np

from fuzzytx.core import Partition, accumulate, direct
from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.target import Target
from fuzzytx.grid.grid_model import GridSpec
from fuzzytx.rule_mining.conditions import Condition, make_category_condition, make_missing_condition
from fuzzytx.rule_mining.rule import Rule, compute_confidence

# Gives the labels low, medium and high. More nodes give narrower rules with less support.
DEFAULT_NODE_COUNT = 3
# A lower threshold lists more cells, each with fewer rows.
DEFAULT_MIN_SUPPORT = 0.05
# A smaller increase in a class's proportion is negligible, and the rule describes the majority class instead.
_MIN_CLASS_EFFECT = 0.02
# A pulse has no ramp, but a condition needs a positive one: this fraction of half the node spacing.
_PULSE_RAMP_FRACTION = 1e-6
# A value within this many node spacings of a node is on it, up to rounding error.
_NODE_TOLERANCE = 1e-11
# A measure that equals its threshold up to this relative rounding error passes.
_THRESHOLD_TOLERANCE = 1e-12
_LABELS_BY_NODE_COUNT = {
    2: ["low", "high"],
    3: ["low", "medium", "high"],
    4: ["low", "fairly low", "fairly high", "high"],
    5: ["very low", "low", "medium", "high", "very high"],
}


def mine_grid_rules(
    x: FloatArray,
    target: Target,
    grid_spec: GridSpec,
    node_counts: list[int],
    min_support: float,
    min_confidence: float,
) -> tuple[list[Rule], Rule, int]:
    """Extract a rule from each non-empty cell that reaches both thresholds.

    Args:
        x: Features, shape (column_count, row_count).
        target: The target of those rows.
        grid_spec: The ranges and the basis of the partitions.
        node_counts: Number of nodes per column.
        min_support: Minimum support (22), as a fraction of the rows.
        min_confidence: Minimum confidence (24).

    Returns:
        The rules by decreasing effect × √coverage, the rule closest to passing, and the number of empty cells.
    """
    partitions = grid_spec.build_partitions(node_counts)
    outputs = target.to_output_matrix()
    overall_means = outputs.mean(axis=1)
    y = (outputs - overall_means[:, None]).T
    sums = accumulate(x.T, y, partitions)
    transform = sums.transform()
    empty_cell_count = sums.empty_cells
    cell_count = transform.mass.size
    predictions = transform.inverse(x.T)
    moments = direct(x.T, np.hstack([y**2, predictions, predictions**2]), partitions).components
    moments = moments.reshape(cell_count, 3, -1)
    components = transform.components.reshape(cell_count, -1)
    cell_indices = np.flatnonzero(transform.mass.ravel() > 0)

    # A cell describes the class whose proportion it raises most, or its majority class if every increase is negligible.
    output_effects = components[cell_indices]
    output_indices = np.where(
        output_effects.max(axis=1) > _MIN_CLASS_EFFECT,
        output_effects.argmax(axis=1),
        (output_effects + overall_means).argmax(axis=1),
    )
    effects = components[cell_indices, output_indices]
    mean_squared_targets, mean_predictions, mean_squared_predictions = moments[cell_indices, :, output_indices].T
    confidences = compute_confidence(
        mean_squared_predictions - 2 * effects * mean_predictions + effects**2,
        mean_squared_targets - effects**2,
        float(y.var()),
    )
    supports = _count_supporting_rows(x, partitions).ravel()[cell_indices] / x.shape[1]
    coverages = transform.mass.ravel()[cell_indices] / x.shape[1]
    conditions_by_column = [
        _build_node_conditions(j, partition, is_categorical=bool(category_count))
        for j, (partition, category_count) in enumerate(zip(partitions, grid_spec.category_counts, strict=True))
    ]

    def build_rule(k: int) -> Rule:
        node_indices = np.unravel_index(cell_indices[k], transform.mass.shape)
        return Rule(
            tuple(conditions[i] for conditions, i in zip(conditions_by_column, node_indices, strict=True)),
            int(output_indices[k]),
            component=float(effects[k] + overall_means[output_indices[k]]),
            support=float(supports[k]),
            confidence=float(confidences[k]),
            coverage=float(coverages[k]),
        )

    support_ratios = supports / (min_support or 1e-300)
    confidence_ratios = np.nan_to_num(confidences) / min_confidence if min_confidence else np.inf
    threshold_ratios = np.minimum(support_ratios, confidence_ratios)
    order = np.argsort(-np.abs(effects) * np.sqrt(coverages), kind="stable")
    rules = [build_rule(k) for k in order[threshold_ratios[order] >= 1 - _THRESHOLD_TOLERANCE]]
    return rules, build_rule(int(threshold_ratios.argmax())), empty_cell_count


def _count_supporting_rows(x: FloatArray, partitions: list[Partition]) -> FloatArray:
    """Count the rows with a nonzero membership in each cell (22).

    A value between two nodes is moved to their midpoint, where both memberships are 1/2, and its row's weight is
    doubled. The direct transform's sums then count the row once in each cell that it supports.
    """
    snapped_x = x.copy()
    weights = np.ones(x.shape[1])
    for values, partition in zip(snapped_x, partitions, strict=True):
        nodes = partition.nodes
        if partition.basis != "pulse" and len(nodes) > 1:
            spacing = nodes[1] - nodes[0]
            positions = (values - nodes[0]) / spacing
            is_between = np.abs(positions - np.rint(positions)) > _NODE_TOLERANCE
            values[is_between] = nodes[0] + (np.floor(positions[is_between]) + 0.5) * spacing
            weights[is_between] *= 2
    return np.asarray(np.rint(accumulate(snapped_x.T, weights, partitions).moments[0]))


def _build_node_conditions(column_index: int, partition: Partition, is_categorical: bool) -> list[Condition]:
    """Return a condition for each node of a uniform partition, followed by one for missing values."""
    nodes = partition.nodes.tolist()
    if is_categorical:
        conditions = [make_category_condition(column_index, node) for node in nodes]
    else:
        half_spacing = (nodes[1] - nodes[0]) / 2 if len(nodes) > 1 else 1
        ramp = half_spacing * (_PULSE_RAMP_FRACTION if partition.basis == "pulse" else 1)
        labels = _LABELS_BY_NODE_COUNT.get(len(nodes), [""] * len(nodes))
        conditions = [
            Condition(
                column_index=column_index,
                label=labels[k],
                typical_value=node,
                # A single node keeps its lower bound, since a condition with no bounds denotes missing values.
                low=node - half_spacing if k or len(nodes) == 1 else None,
                low_ramp=ramp,
                high=node + half_spacing if k < len(nodes) - 1 else None,
                high_ramp=ramp,
                is_cosine=partition.basis == "cosine",
            )
            for k, node in enumerate(nodes)
        ]
    return [*conditions, make_missing_condition(column_index)]
