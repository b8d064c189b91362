"""The direction of a numeric column's effect: "up", "down" or "mixed"."""

from collections.abc import Sequence

import numpy as np

from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray
from fuzzytx.predictor import Predictor

# Quantile bins of the contributions. More bins resolve smaller reversals, but have noisier means.
_BIN_COUNT = 8
# Fraction of the bin means' total variation that must be in one direction. Higher reports more columns as "mixed".
_MIN_MONOTONIC_FRACTION = 0.85
# Fraction of its contributions' variance that a column's value must explain; the remainder is due to interactions.
_MIN_MAIN_EFFECT_FRACTION = 0.25

# The effect curve is evaluated at evenly spaced ranks, and at geometrically spaced ones in each tail.
_CURVE_BODY_POINTS = 17
_CURVE_TAIL_POINTS = 6
# The curve ends this many rows from each extreme, since fewer rows do not establish an effect.
_MIN_TAIL_ROWS = 10
# A reversal is clear if it exceeds this fraction of the curve's range, by this many standard errors. Both are generous,
# because every pair of points is compared, and a smooth fit overshoots beside a jump.
_MIN_REVERSAL_FRACTION = 0.04
_REVERSAL_STANDARD_ERRORS = 3
# Without several folds there is no standard error, and a larger reversal is required instead.
_MIN_UNTESTED_REVERSAL_FRACTION = 0.25


def infer_trend(values: FloatArray, contributions: FloatArray) -> str:
    """Return the direction of a column's mean contribution over the bulk of its `values`.

    `contributions` has the shape (output_count, row_count). A multiclass model has no single direction.
    """
    is_present = ~np.isnan(values)
    if len(contributions) > 1 or not is_present.any():
        return "mixed"
    row_contributions = contributions[0, is_present]
    _, value_indices, value_counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    midranks = value_counts.cumsum() - (value_counts - 1) / 2
    bin_indices = np.unique(midranks * _BIN_COUNT // (is_present.sum() + 1), return_inverse=True)[1][value_indices]
    if len(value_counts) <= _BIN_COUNT or not bin_indices.any():
        # Ties make the quantile bins too coarse, so the rows are binned by distinct value.
        bin_indices = value_indices.clip(max=_BIN_COUNT)
    bin_means = np.bincount(bin_indices, row_contributions) / np.bincount(bin_indices)
    differences = np.diff(bin_means)
    rising_fraction = differences.clip(0).sum() / (np.abs(differences).sum() or np.inf)
    # Finer bins in the tails, so that a main effect that is confined to few rows is not taken for an interaction.
    fine_indices = np.searchsorted(_select_curve_points(values), values[is_present])
    fine_means = np.bincount(fine_indices, row_contributions) / np.bincount(fine_indices)
    is_mostly_interaction = fine_means[fine_indices].var() <= _MIN_MAIN_EFFECT_FRACTION * row_contributions.var()
    is_nonmonotonic = 1 - _MIN_MONOTONIC_FRACTION < rising_fraction < _MIN_MONOTONIC_FRACTION
    if is_mostly_interaction or is_nonmonotonic or not differences.any():
        return "mixed"
    return "up" if rising_fraction >= _MIN_MONOTONIC_FRACTION else "down"


def has_clear_reversal(
    feature_index: int, predictor: Predictor, fold_predictors: Sequence[Predictor], sample: FloatArray
) -> bool:
    """Return whether a feature's effect curve clearly both rises and falls, even over a small fraction of the rows.

    `sample` holds training rows, shape (feature_count, row_count). The predictors must have a single output.
    """
    grid = _select_curve_points(sample[feature_index])
    x = np.zeros((len(sample), len(grid)))
    x[feature_index] = grid

    def compute_changes(model: Predictor) -> FloatArray:
        """Return the change in the effect between every two points of `grid`, from the lower to the higher."""
        curve = model.compute_effect((feature_index,), x, sample)[0]
        return np.asarray(np.triu(curve - curve[:, None]))

    changes = compute_changes(predictor)
    curve_range = np.abs(changes).max()
    reversal = min(changes.max(), -changes.min())
    if len(fold_predictors) < 2:
        return bool(reversal > _MIN_UNTESTED_REVERSAL_FRACTION * curve_range)
    if reversal <= _MIN_REVERSAL_FRACTION * curve_range:
        return False
    # The jackknife standard error: each fold's model omits one of the equal parts of the rows.
    scale = metrics.compute_safe_scale(changes)
    fold_changes = np.array([compute_changes(model) for model in fold_predictors]) / scale
    margins = _REVERSAL_STANDARD_ERRORS * scale * np.sqrt((len(fold_predictors) - 1) * fold_changes.var(axis=0))
    return bool(min((changes - margins).max(), (-changes - margins).max()) > _MIN_REVERSAL_FRACTION * curve_range)


def _select_curve_points(values: FloatArray) -> FloatArray:
    """Return the distinct values, in ascending order, at which an effect curve is evaluated."""
    sorted_values = np.sort(values[~np.isnan(values)])
    last_rank = len(sorted_values) - 1
    tail_rank = min(_MIN_TAIL_ROWS, last_rank // 2)
    body_ranks = np.linspace(tail_rank, last_rank - tail_rank, _CURVE_BODY_POINTS)
    tail_ranks = np.geomspace(tail_rank + 1, body_ranks[1] + 1, _CURVE_TAIL_POINTS) - 1
    return np.unique(sorted_values[np.concatenate([tail_ranks, body_ranks, last_rank - tail_ranks]).astype(int)])
