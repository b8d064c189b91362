"""Tuned constants of the smooth boosting stage, each with its trade-off. benchmarks/ablate.py measures their effect."""

from dataclasses import dataclass

_NO_BOUND = 1e30  # finite, because the kernels are compiled without support for infinities


@dataclass(frozen=True)
class SmoothBoostingSettings:
    """The tuned constants. The target is scaled to unit variance for training, so none depends on its unit."""

    # Feature scaling
    rank_weight: float = 0.6
    """Weight of the rank scale, which gives dense regions more nodes, against min-max, which keeps lines straight."""
    knot_count: int = 33
    """Knots of a feature's scale. More follow the ranks more closely, and lengthen the model file and the SQL."""

    # Training budget
    max_rounds: int = 900
    """On a small table, more rounds at a lower learning rate are slightly more accurate, and proportionally slower."""
    min_rounds: int = 120
    """On a large table, fewer rounds cannot reach every relevant feature."""
    max_rounds_before_trees: int = 200
    """Trees find what late rounds would, and sooner. A higher learning rate makes up half of the reduction."""
    row_round_budget: float = 5e7
    """Rows × rounds to spend on a medium-sized table, which keeps the training time about constant."""
    learning_rate: float = 0.13
    """The learning rate at `max_rounds`. It is inversely proportional to the round count."""
    max_multiclass_learning_rate: float = 0.6
    """With three or more classes a step can be twice too long, since the diagonal Hessian ignores their coupling."""
    fixed_budget_learning_rate: float = 0.16
    """The learning rate when `round_budget` is set, as for time series, whose rows are far from independent."""
    fixed_budget_early_stopping_steps: float = 10.0
    """`early_stopping_steps` in that case. There are few validation periods, so their loss is noisy."""
    max_cells: int = 6000
    """Cells per term. Finer terms fit more noise and overflow the CPU cache. Large tables get up to 20,000."""
    max_components: int = 4_000_000
    """Bounds the training memory and the size of the model file."""

    # Ridge initialization
    ridge_penalties: tuple[float, ...] = (30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
    """The regularization path, followed from the strongest penalty until the validation loss rises."""
    effect_penalty: float = 0.01
    """The penalty on the variance of each feature's effect, as a fraction of the penalty on its coefficients."""
    ridge_shrinkage: float = 0.85
    """The fraction of the ridge fit to start from. Below 1, boosting can refit the same effects in other forms."""
    max_unshrunk_rows: int = 2000
    """Up to this size, a significant feature's slope or category effects start from the whole ridge fit.

    With so few rows, early stopping ends boosting before it restores what `ridge_shrinkage` removed.
    """
    hinge_basis_scale: float = 0.3
    """The amplitude of a hinge basis function relative to the linear one. A larger one is penalized less."""
    category_basis_scale: float = 0.6
    """The same for a category's indicator."""
    cancellation_penalty: float = 0.15
    """The relative loss reduction required per unit of excess cancellation between the features' effects."""
    max_cancellation_penalty: float = 0.2
    """A fit that reduces the loss by more is always accepted, since its cancellation is then real."""
    unpenalized_log_odds_range: float = 16.0
    """A classifier's fit is penalized if one of its terms spans more log-odds than this.

    The coarse basis can imitate a sharp class boundary only by a steep slope, which continues to extreme scores beyond
    the boundary. Those rows have no gradient, so boosting would not correct them.
    """
    saturation_exponent: float = 0.4
    """The loss is multiplied by the excess ratio to this power. Lower suits classes that are exactly separable."""
    max_ridge_work: float = 4e6
    """Rows × features × outputs above which boosting finds the main effects more cheaply than the ridge fit."""

    # Candidate sampling
    random_candidate_probability: float = 0.2
    """Candidates drawn from scratch (exploration). The others mutate a previously selected term (exploitation)."""
    random_order_probabilities: tuple[float, float] = (0.08, 0.27)
    """The probabilities that a random candidate has one and two features. The others have three."""
    mutation_probabilities: tuple[float, float, float] = (0.38, 0.22, 0.04)
    """The probabilities that a mutation adds, swaps and drops a feature. The others change one axis's nodes."""
    feature_reuse_probability: float = 0.25
    """How often a new feature comes from a selected term, since interactions are mostly among relevant features."""
    recency_exponent: float = 0.7
    """Below 1, recent terms are mutated more often than early ones, whose gradient is already fitted."""
    jump_axis_probability: float = 0.3
    """The prior probability of sampling a jump axis for a feature that has one. Selection counts update it."""
    max_priority_probability: float = 0.9
    """The maximum fraction of draws reserved for features with an effect. The rest can find a pure interaction."""
    refinement_count: int = 2
    """Local search iterations around the best candidate, used where rounds are expensive."""

    # Interaction and jump detection
    max_screened_sets: int = 24
    """Feature sets that screening passes to the sampler. With more, each is sampled less often."""
    max_jumps: int = 10
    """Jumps to detect per feature. Each adds an axis to sample, and a basis function to the ridge fit."""
    jump_z_threshold: float = 4.5
    """The z-score that a jump needs. A feature has about 1,000 candidate locations, so noise reaches about 4."""
    jump_sharpness: float = 0.7
    """The fraction of a jump that must remain when the windows shrink. A steep slope loses more."""
    jump_search_count: int = 2
    """How many times the ridge fit is repeated with new jumps. A large jump can mask a smaller one."""

    # Monotonic constraints. No later term can undo an overshoot, so each term is selected more carefully.
    min_monotonic_candidates: int = 10
    """The minimum number of candidates per round."""
    monotonic_round_multiplier: float = 2.5
    """Multiplies the round count and divides the learning rate."""
    warm_up_rounds: int = 60
    """Rounds that are run and discarded, so that the interactions are known before any main effect is fitted."""

    # Scorecards
    scorecard_max_nodes: tuple[int, int] = (7, 9)
    """Maximum nodes per feature: where an interaction would otherwise exceed `scorecard_max_cells`, and elsewhere."""
    scorecard_variance_tolerance: float = 0.001
    """The fraction of the model's variance that the interpolation error must exceed to justify another node."""
    scorecard_max_cells: int = 54
    """A larger interaction table is too long to read."""
    scorecard_point_fraction: float = 0.01
    """A point is a power of ten below this fraction of the target's standard deviation, or of a unit of log-odds."""

    # One boosting round
    gain_l2: float = 3.0
    """Added to a cell's Hessian sum in a candidate's gain, so that sparse cells do not dominate."""
    gain_noise_weight: float = 1.0
    """The weight of the noise correction Σ (gA)² in a cell's gain. Without it, fine grids would win on noise."""
    component_l2: float = 0.3
    """Added to a cell's Hessian sum in its component. The learning rate does most of the shrinkage."""
    line_search_l2: float = 0.8
    """Shortens the step of a term that has large components in sparse cells."""
    line_search_noise_weight: float = 1.0
    """Discounts the slope that noise alone would explain, which matters when the learning rate is near 1."""
    max_step_size: float = 6.0
    """A transform smooths, so the line search lengthens the step; this bounds it where the loss is nearly flat."""
    max_log_odds_change: float = 3.0
    """The most that one term or tree changes a class score.

    Confidently misclassified rows have a gradient but almost no curvature, so an unbounded Newton step overshoots,
    misclassifies their neighbors, and diverges. A lower bound needs more rounds to separate the classes.
    """

    # Refitting on the shards of a table that is larger than memory
    refit_learning_rates: tuple[float, float] = (1.0, 0.5)
    """A shard's learning rate for the smooth terms, and for the trees."""
    refit_step_sizes: tuple[float, ...] = (0, 0.25, 0.5, 0.75, 1, 1.25)
    """The multiples of the shards' mean update among which the validation loss selects."""

    # Early stopping
    early_stopping_steps: float = 5.0
    """Full steps (rounds × learning rate) to run after the best round; at least 30% more rounds are always run."""
    term_penalty: float = 2e-5
    """The relative loss reduction required per term, which keeps the model small and prediction fast."""
    max_term_penalty: float = 4e-7
    """The upper bound of that penalty as a fraction of the baseline loss. The lower bound is a twentieth of it."""
    quantization_tolerance: float = 2.0**-9
    """Components are rounded to this fraction of the model's error, which makes its file several times smaller."""

    def get_max_score_change(self, class_count: int) -> float:
        """Return the bound on one round's change of a score. Regression, with `class_count` 0, needs none."""
        return self.max_log_odds_change if class_count else _NO_BOUND


SETTINGS = SmoothBoostingSettings()
