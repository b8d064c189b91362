"""Tuned settings of the rule search, each with its trade-off."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RuleMiningSettings:
    """Settings of the search. Effects are in standard deviations of the target, so none depends on its unit."""

    # Condition generation
    max_discrete_values: int = 12
    """A numeric column with at most this many distinct values gets crisp conditions on those values."""
    max_categories: int = 40
    """Number of most frequent categories that get a condition. Rarer ones seldom have enough rows for a rule."""
    ramp_fraction: float = 0.06
    """Fraction of rows on each side of a bound over which membership changes. Wider is more stable but less precise."""
    max_change_points: int = 6
    """Bounds per column at the largest mean shifts of the target, in addition to those at fixed quantiles."""
    change_point_min_z: float = 4.5
    """Minimum z-score of such a shift. The maximum over many positions reaches about 3 under the null hypothesis."""
    max_conditions: int = 1200
    """Above this count, only the conditions with the largest marginal effects remain, which bounds each step's cost."""

    # Tokens of text
    max_tokens: int = 30
    """Tokens per column that one half of the rows searches. More add weaker rules, and a feature each for all rows."""
    token_min_z: float = 3
    """Minimum z-score of a token on those rows. Lower lets more of the many noise tokens displace true rules."""

    # Beam search
    max_search_rows: int = 12_000
    """More rows detect smaller effects, which are seldom among the best rules, at a proportional cost in time."""
    screening_rows: int = 4000
    """Sample size of a cheap preliminary test that each condition improves its rule."""
    max_classes: int = 8
    """Number of classes that get rules: those best explained by one condition. The cost is linear in this count."""
    beam_width: int = 120
    """Number of rules extended by another condition. A wider beam finds more pure interactions, more slowly."""
    shortlist_size: int = 150
    """Number of rules of each length that are tested. More cost time, and fewer can miss a rule."""
    max_children: int = 12
    """Maximum number of extensions of one rule, so that a strong rule does not fill the beam."""
    search_min_z: float = 2.5
    """Minimum z-score of a new condition's improvement on the search rows. Lower admits more noise to the beam."""
    search_support_ratio: float = 0.5
    """The search prunes at this fraction of `min_support`, because it only estimates the support on all rows."""
    candidates_per_rule: int = 3
    """Candidates tested per requested rule. More replace those that fail, but tighten the multiplicity correction."""
    extra_candidates: int = 10
    """Candidates tested in addition to those, so that a small `max_rules` still has alternatives."""

    # Holdout tests
    max_holdout_rows: int = 40_000
    """Maximum number of rows that test a rule. At this size the standard error is far below any useful effect."""
    familywise_error_rate: float = 0.02
    """Maximum probability that any reported rule has no effect. Lower also rejects more true rules."""
    false_discovery_rate: float = 0.02
    """Expected fraction of the accepted conjunctions that have a useless condition. Lower favors shorter rules."""
    min_effect: float = 0.1
    """Smallest shift of the mean that is not negligible, in mean absolute deviations of the target.

    That is 0.08 standard deviations of a normal target, 5 points of a balanced class, or a lift of 1.2 of a rare one.
    """
    min_improvement_fraction: float = 0.15
    """Fraction of a rule's effect that each condition must contribute; below it, the subrule is equivalent."""
    improvement_min_z: float = 2.3
    """Minimum z-score of each condition's improvement, before any correction. Higher favors shorter rules."""

    # Selection
    max_similarity: float = 0.8
    """Two rules whose memberships have a greater cosine similarity are duplicates."""
    max_cross_target_similarity: float = 0.5
    """The same limit without a target, for rules about linked columns. It is lower, as there are more candidates."""
    total_effect_weight: float = 0.2
    """Weight of a rule's total effect, relative to its residual effect. At 0, diversity outranks strength."""
    mandatory_rule_count: int = 2
    """Number of strongest rules that are reported whether or not they improve the predictions."""
    exchange_passes: int = 2
    """Number of passes that exchange each rule for its best replacement. Each costs as much as building the list."""
    prior_row_count: float = 10
    """Pseudo-rows at the overall mean added to each rule during selection, which shrinks the means of small groups."""
    min_gain: float = 10
    """Minimum reduction in squared error, in units of the residual variance, for a rule to enter the decision list."""
    ordering_rows: int = 5000
    """Search rows on which jointly predictive candidates are selected, to be tested along with the strongest."""
    max_list_length: int = 30
    """The cost of ordering is quadratic in this length. Further rules are appended, strongest first."""

    # Baskets
    min_basket_count: int = 3
    """Minimum number of search baskets that contain an itemset. Two co-occurrences are common under independence."""
    basket_min_z: float = 3.7
    """Minimum z-score of an item's improvement there. Millions of pairs are scored, and many reach 3 as noise."""
    max_bundle_candidates: int = 12
    """Maximum number of candidates among items that always co-occur, which would otherwise fill the list."""
    max_basket_size: int = 500
    """Larger baskets count only in the measures: they carry little evidence on a pair, and their cost is quadratic."""


SETTINGS = RuleMiningSettings()
