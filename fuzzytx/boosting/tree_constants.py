"""Tuned constants of the oblivious tree stage, each with its trade-off. benchmarks/ablate.py measures their effect."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TreeBoostingSettings:
    """The tuned constants. The target is scaled to unit variance for training, so none depends on its unit."""

    min_rows: int = 1000
    """Fewer rows hardly fill the leaves of a tree, and on a noisy target the smooth terms alone are as accurate."""

    # Deep trees on a small table. They pay if the target has little noise, or if the rows recur.
    min_deep_rows: int = 200
    """With fewer rows, the validation loss is too noisy to select among the blends."""
    min_deep_smooth_rounds: int = 150
    """The selected smooth rounds that indicate fine structure. A lower count spends the time on noisy targets too."""
    min_deep_duplicate_fraction: float = 0.05
    """With fewer duplicated rows, a closer fit to them gains too little."""
    min_rows_per_deep_leaf: int = 8
    """Replaces `min_rows_per_leaf`. Smaller leaves are no more accurate."""
    max_deep_depth: int = 6
    """With leaves that small, a further level doubles the size of the model, and helps only recurring rows."""

    # Binning and target encoding
    max_in_sample_categories: int = 12
    """Up to this many categories, each has enough rows that its target encoding needs no cross-fitting."""
    target_encoding_prior_weight: float = 2.0
    """A category's mean target is shrunk toward the global mean with this weight, in rows."""
    max_encoded_classes: int = 4
    """The most frequent classes that get a target encoding. Each adds a binned feature per categorical feature."""
    high_cardinality_threshold: int = 32
    """Features with more categories have too many combinations for a smooth term, so their pairs are encoded."""
    max_paired_features: int = 5
    """The high-cardinality features that are paired. The number of pairs grows quadratically."""
    max_pair_cardinality: int = 50_000
    """The distinct values that a pair may have. Each is stored in the model."""

    # One boosting round
    max_depth: int = 7
    """Splits per tree, at most 8. Deeper trees fit deep interactions in fewer rounds, with fewer rows per leaf."""
    min_rows_per_leaf: int = 64
    """Bounds the mean leaf size, and so the depth on a small table: the search costs time per leaf, however empty."""
    split_sample_size: int = 30_000
    """Rows in the split search. With fewer, the last splits of a tree are mostly selected by noise."""
    feature_fraction: float = 0.6
    """The fraction of the binned features sampled per tree. A smaller one is faster and diversifies the trees."""
    min_sampled_features: int = 7
    """With fewer, a tree on a narrow table could not represent a deep interaction."""
    max_sampled_features: int = 28
    """Bounds the time per round on a wide table."""
    exploration: float = 0.2
    """A binned feature's sampling weight is its recent split count, relative to the mean, plus this."""
    gain_noise_std: float = 0.03
    """Log-normal noise on each feature's gain, so that near ties are broken differently in different rounds."""
    learning_rate: float = 0.25
    """A lower rate is hardly more accurate, and proportionally slower."""
    l2_regularization: float = 5.0
    """Added to a leaf's Hessian sum, so that a leaf with few rows gets a small value."""
    multiclass_l2_regularization: float = 1.0
    """The same for each of three or more classes, whose Hessians are smaller."""

    # Warm start, blending and early stopping
    warm_start_fraction: float = 0.4
    """The fraction of the smooth fit to start from. At 1, the trees would have only that fit's noise to work on."""
    blend_weights: tuple[float, ...] = (0.3, 0.6, 0.9, 1.2, 1.5)
    """Candidate weights of the fit with trees against the smooth fit. Weights above 1 compensate for shrinkage.

    None may give the smooth terms a negative weight, which would reverse a monotonic constraint.
    """
    min_relative_gain: float = 0.001
    """The relative loss reduction that the trees need to justify a larger model."""
    round_penalty: float = 5e-5
    """The additional relative loss reduction required per round."""
    loss_floor: float = 0.1
    """The fraction of the baseline loss that is added to the loss to which those two are relative."""
    recurrence_probability: float = 0.5
    """The prior probability that a table's duplicates recur in new rows, and are not an accident of its export."""
    max_recurrence_cost: float = 1.0
    """A closer fit to recurring rows may raise the held-out loss by this / √rows: about its relative standard error."""
    early_stopping_rounds: int = 16
    """Rounds to run after the best one; at least a fifth more rounds are always run."""
    max_rounds: int = 2500
    """Bounds the training time on a table whose validation loss keeps falling."""
    max_leaf_values: int = 12_000_000
    """Bounds the training memory and the size of the model file."""
    quantization_tolerance: float = 0.01
    """The total rounding error of all the trees, as a fraction of the model's error."""

    def get_leaf_l2(self, output_count: int) -> float:
        """Return the regularization of the leaf values of a loss with `output_count` scores per row."""
        return self.l2_regularization if output_count == 1 else self.multiclass_l2_regularization

    def compute_depth(self, row_count: int, smooth_round_count: int, duplicate_fraction: float) -> int:
        """Return the tree depth for a table of `row_count` rows, or 0 if trees are not worth trying."""
        has_duplicates = duplicate_fraction >= self.min_deep_duplicate_fraction
        is_deep = has_duplicates or smooth_round_count >= self.min_deep_smooth_rounds
        if row_count < (self.min_deep_rows if is_deep else self.min_rows):
            return 0
        depth = min(self.max_depth, (row_count // self.min_rows_per_leaf).bit_length() - 1)
        if not is_deep:
            return depth
        max_depth = self.max_depth if has_duplicates else self.max_deep_depth
        return max(depth, min(max_depth, (row_count // self.min_rows_per_deep_leaf).bit_length() - 1))


SETTINGS = TreeBoostingSettings()
