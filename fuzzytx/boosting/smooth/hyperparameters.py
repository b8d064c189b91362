"""The booster's configuration, and the hyperparameters that are derived from it and from the size of the table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.smooth.candidate_sampling import LARGE_TABLE_NODE_COUNTS, NODE_COUNTS, TermConstraints
from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.boosting.smooth.terms import MAX_ORDER
from fuzzytx.boosting.tree_constants import SETTINGS as TREE_SETTINGS
from fuzzytx.core.arrays import IntArray
from fuzzytx.model_selection.folds import MAX_CROSS_VALIDATION_ROWS

_CLASSES_PER_WORK_UNIT = 3  # in the round budget, this many classes count as one regression output

# Cells per term. More resolve finer structure, fit more noise and use more of the CPU cache.
_MIN_ROWS_PER_CELL = 20  # for a term that exceeds `SETTINGS.max_cells`
_LARGE_TABLE_MAX_CELLS = 20_000
_MAX_CELLS_PER_ROW = 1.5  # the bound on a small table
_CLASS_COUNT_EXPONENT = 1.8  # above 1, since a cell has a value per class, and each class has fewer rows in it

# Candidates per round. More find better terms, and cost little next to a round on all the rows of a large table.
_SMALL_TABLE_CANDIDATES = 3
_LARGE_TABLE_CANDIDATE_RANGE = (6, 16)
_ROWS_PER_CANDIDATE = 40_000

# Rows on which a candidate's gain is estimated. More select the term more reliably, and take longer.
_GAIN_SAMPLE_DIVISOR = 12
_GAIN_SAMPLE_RANGE = (1400, 24_000)


@dataclass(frozen=True)
class BoosterConfig:
    """What the caller asks the booster to fit.

    Attributes:
        seed: The random seed.
        max_order: The maximum number of features in a term or tree. None means `MAX_ORDER` for terms, any for trees.
        feature_sets: If given, fit exactly one term on each set, with a node at each knot of the features' scales.
        feature_scales: Scales that are already fitted.
        use_fast_mode: Run few rounds at a high learning rate, which is accurate enough to rank many targets.
        round_budget: If given, the maximum round count. Screening is then limited to pairs, no drivers are ranked,
            and the first fold's model is returned too.
        first_ridge_feature: The ridge initialization uses the features from this index on.
        use_trees: Whether to try oblivious trees after the smooth terms.
        monotonic_constraints: Per feature, 1 for a non-decreasing score, -1 for a non-increasing one, or 0.
        feature_orders: How many features each one counts as for `max_order`, if not all as one. Trees use only those
            that count as one.
        duplicate_fraction: The fraction of the original rows that have a duplicate, as new rows then may too.
    """

    seed: int = 0
    max_order: int | None = None
    feature_sets: Sequence[Sequence[int]] | None = None
    feature_scales: Sequence[FeatureScale] | None = None
    use_fast_mode: bool = False
    round_budget: int | None = None
    first_ridge_feature: int = 0
    use_trees: bool = False
    monotonic_constraints: IntArray | None = None
    feature_orders: IntArray | None = None
    duplicate_fraction: float = 0


@dataclass(frozen=True, kw_only=True)
class ResolvedHyperparameters:
    """The hyperparameters of each fold's smooth learner.

    Attributes:
        max_rounds: The maximum number of boosting rounds.
        learning_rate: The fraction of the line search's step that a round takes.
        candidates_per_round: The number of candidate terms that a round samples.
        gain_sample_size: The number of rows on which a candidate's gain is estimated.
        max_components: The maximum number of components that one learner stores.
        term_constraints: The limits on a single term.
        early_stopping_steps: Full steps (rounds × learning rate) to run after the best round.
        first_ridge_feature: The ridge initialization uses the features from this index on.
        use_full_screening: Whether to screen for jumps and triples, as well as for single features and pairs.
        use_cancellation_penalty: Whether to penalize main effects that cancel. Those of a series' lags may cancel.
        shrinks_significant_effects: Whether `ridge_shrinkage` also applies to the significant features.
        use_row_parallelism: Whether the only learner divides the rows of each round among the threads.
        monotonic_constraints: As in `BoosterConfig`.
    """

    max_rounds: int
    learning_rate: float
    candidates_per_round: int
    gain_sample_size: int
    max_components: int
    term_constraints: TermConstraints
    early_stopping_steps: float
    first_ridge_feature: int
    use_full_screening: bool
    use_cancellation_penalty: bool
    shrinks_significant_effects: bool
    use_row_parallelism: bool
    monotonic_constraints: IntArray | None

    @classmethod
    def from_config(
        cls, config: BoosterConfig, row_count: int, learner_count: int, class_count: int
    ) -> ResolvedHyperparameters:
        """Spend about the same work on any medium-sized table: more rows get fewer rounds at a higher learning rate.

        Args:
            config: The caller's configuration.
            row_count: The number of rows in the table.
            learner_count: The number of learners that share the budget, one per fold.
            class_count: The number of classes, or 0 for regression.
        """
        is_large = row_count > MAX_CROSS_VALIDATION_ROWS
        use_trees = config.use_trees and row_count >= TREE_SETTINGS.min_rows

        work_per_round = row_count * learner_count * max(1, class_count / _CLASSES_PER_WORK_UNIT)
        round_limit = SETTINGS.min_rounds if config.use_fast_mode else SETTINGS.max_rounds
        affordable_rounds = int(np.clip(SETTINGS.row_round_budget / work_per_round, SETTINGS.min_rounds, round_limit))
        budget_rounds = config.round_budget or affordable_rounds
        smooth_rounds = min(budget_rounds, SETTINGS.max_rounds_before_trees) if use_trees else budget_rounds
        max_rounds = min(smooth_rounds, max(SETTINGS.min_rounds, row_count))
        learning_rate = min(
            SETTINGS.max_multiclass_learning_rate if class_count > 2 else 1.0,
            SETTINGS.learning_rate * SETTINGS.max_rounds / (budget_rounds * smooth_rounds) ** 0.5,
        )
        early_stopping_steps = SETTINGS.early_stopping_steps
        candidates_per_round = _SMALL_TABLE_CANDIDATES
        if is_large or config.use_fast_mode:
            candidates_per_round = int(np.clip(row_count / _ROWS_PER_CANDIDATE, *_LARGE_TABLE_CANDIDATE_RANGE))

        if config.monotonic_constraints is not None:
            candidates_per_round = max(candidates_per_round, SETTINGS.min_monotonic_candidates)
            learning_rate /= SETTINGS.monotonic_round_multiplier
            max_rounds = int(max_rounds * SETTINGS.monotonic_round_multiplier)
        elif config.round_budget is not None:
            learning_rate = SETTINGS.fixed_budget_learning_rate
            early_stopping_steps = SETTINGS.fixed_budget_early_stopping_steps

        return cls(
            max_rounds=max_rounds,
            learning_rate=learning_rate,
            candidates_per_round=candidates_per_round,
            gain_sample_size=int(np.clip(row_count / _GAIN_SAMPLE_DIVISOR, *_GAIN_SAMPLE_RANGE)),
            max_components=SETTINGS.max_components // learner_count,
            term_constraints=TermConstraints(
                node_counts=LARGE_TABLE_NODE_COUNTS if is_large else NODE_COUNTS,
                max_cells=_compute_max_cells(row_count, class_count),
                max_order=config.max_order or MAX_ORDER,
                feature_sets=config.feature_sets,
                feature_orders=config.feature_orders,
            ),
            early_stopping_steps=early_stopping_steps,
            first_ridge_feature=config.first_ridge_feature,
            use_full_screening=config.round_budget is None and config.feature_sets is None,
            use_cancellation_penalty=config.round_budget is None,
            shrinks_significant_effects=config.round_budget is not None or row_count > SETTINGS.max_unshrunk_rows,
            use_row_parallelism=is_large and learner_count == 1 and not config.use_fast_mode,
            monotonic_constraints=config.monotonic_constraints,
        )


def _compute_max_cells(row_count: int, class_count: int) -> int:
    """Return the maximum number of cells in one term."""
    max_cells = max(SETTINGS.max_cells, min(row_count / _MIN_ROWS_PER_CELL, _LARGE_TABLE_MAX_CELLS))
    if class_count > 2:
        max_cells /= class_count**_CLASS_COUNT_EXPONENT
    return int(min(_MAX_CELLS_PER_ROW * row_count, max_cells))
