"""Hyperparameters of the global forecaster."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GlobalForecasterSettings:
    """Tuned hyperparameters. The sample sizes bound the training cost, so that it does not grow with the data."""

    min_value_count: int = 400
    """With fewer values in total, and no covariate or holiday, there is too little data to train on."""
    min_history_horizons: int = 20
    """With fewer horizons of history, the direct model has too few independent origins, and its weight is reduced."""
    max_value_count: int = 400_000
    """Above this many values, the models are trained on an evenly spaced sample of the series."""
    max_history_length: int = 40_000
    """Maximum number of steps of one series that are used for training. Older steps cost time and matter less."""
    max_series_categories: int = 64
    """Up to this many series, the series code is a categorical feature, so each series can have its own effects."""
    effect_row_count: int = 6000
    """Training rows of the effect model. More are slightly more accurate, and proportionally slower."""
    direct_row_count: int = 9000
    """Training rows of the direct model, with the same trade-off."""
    error_scale_row_count: int = 4000
    """Training rows of the error scale model, with the same trade-off."""
    max_effect_rounds: int = 120
    """Boosting rounds of the effect model. The learning rate is fixed, so fewer are faster and may underfit."""
    max_direct_rounds: int = 400
    """Boosting rounds of the direct model, with the same trade-off."""
    max_error_scale_rounds: int = 60
    """Boosting rounds of the error scale model, whose target depends on fewer features."""
    linear_shrinkage: float = 0.6
    """Fraction of the linear fit that the direct model starts from. Boosting adds the rest where it generalizes."""
    max_order: int = 3
    """Maximum number of features in a term. Higher orders fit rare interactions, which seldom recur."""
    fold_count: int = 3
    """Number of fold models that are averaged. Each is early-stopped on the validation rows of the others."""
    time_partition_count: int = 5
    """Partitions of the earlier history, two of which are validation sets. More give larger training sets."""
    holdout_fraction: float = 0.12
    """Fraction of the history, at its end, that fold 0 holds out. The rolling origins lie in it."""
    recency_power: float = 1.5
    """Above 1, recent rows are sampled more often, since old behavior is less relevant."""
    rolling_origin_value_budget: int = 30_000
    """Total length of the training windows of the rolling origins. More origins cost proportionally more."""
    prior_origin_count: float = 30
    """Number of origins at which the optimal blend weight and the prior of 0.5 count equally."""
    blend_weight_standard_error: float = 0.04
    """Standard error at which the optimal blend weight counts as much as the prior, however few its origins."""
    max_error_ratio: float = 0.97
    """With only calendar features, the global error must be below this fraction of the local one, to offset risk."""
    level_shift_threshold: float = 6.0
    """Minimum level shift, in standard deviations around the two levels. A linear trend reaches about 3.5."""
    level_power: float = 0.7
    """The direct model's scale is level^p · noise^(1 - p). At 1 effects are proportional; at 0 errors are uniform."""


SETTINGS = GlobalForecasterSettings()
