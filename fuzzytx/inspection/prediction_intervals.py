"""Prediction intervals for regression, calibrated on out-of-fold errors.

A small boosted model predicts the scale of a row's error from its prediction and the most important features.
Quantiles of the errors, divided by that scale, are then estimated within groups of rows with similar predictions. An
interval can therefore be asymmetric, and has its nominal coverage for both small and large predictions.

With an exposure, the errors are first divided by the standard deviation that it implies. Beyond the totals that
were calibrated, their empirical distribution gives way to a parametric one with that standard deviation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.fit import fit_boosted_model
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.inspection.error_quantiles import QUANTILE_PROBABILITIES, fit_error_quantiles
from fuzzytx.inspection.exposure_variance import ExposureVariance
from fuzzytx.model_selection.folds import Folds, randomize_hashes

# More calibration rows make the tail quantiles more precise, and the scale model slower to fit.
MAX_CALIBRATION_ROWS = 20_000
# With fewer rows the scale is constant, because a model of it would mostly fit noise.
_MIN_SCALE_MODEL_ROWS = 1500
# The capacity of the scale model: more captures finer heteroscedasticity, but costs time and risks overfitting.
_SCALE_MODEL_FEATURE_COUNT = 8
_SCALE_MODEL_ROUNDS = 40
_SCALE_MODEL_MAX_ORDER = 2
# One calibration row in this many is held out for the scale model's early stopping, instead of training it.
_SCALE_MODEL_HOLDOUT_MODULUS = 4
# The floor of the predicted √|error|, relative to its mean, so that an underestimate cannot collapse an interval.
_MIN_RELATIVE_ROOT_ERROR = 0.2


class MissingFeatureUncertainty(NamedTuple):
    """The additional uncertainty from a missing value or an unseen category that the training rows never had.

    Attributes:
        contribution_stds: The standard deviation of each feature's contribution.
        has_missing: Whether each feature had missing values in training. If so, a missing value adds no uncertainty.
        category_counts: A category code from this count up adds uncertainty; infinity if no code of the feature does.
        is_relative: Whether `contribution_stds` are fractions of the prediction.
    """

    contribution_stds: FloatArray
    has_missing: BoolArray
    category_counts: FloatArray
    is_relative: bool

    def compute_std(self, x: FloatArray) -> FloatArray:
        """Return the standard deviation of each row's unknown contributions, for `x` of shape (columns, rows)."""
        is_unknown = (np.isnan(x) & ~self.has_missing[:, None]) | (x >= self.category_counts[:, None])
        return np.asarray(np.hypot.reduce(self.contribution_stds[:, None] * is_unknown, axis=0))


@dataclass(frozen=True, eq=False)
class IntervalModel:
    """The conditional error distribution of a regression model.

    Attributes:
        scale_model: Predicts √|error| relative to its mean, from the features at `feature_indices` and the prediction.
            The error scale is the square of its output, or 1 if it is None.
        feature_indices: The features that `scale_model` uses.
        prediction_knots: The increasing predictions between which the next two arrays are interpolated.
        error_quantiles: The quantiles of error / error scale at `QUANTILE_PROBABILITIES`, shape (knots, quantiles).
        zero_fractions: The fraction of the targets that are zero at each knot; all 0 if any target is negative.
        is_integer: Whether all the targets are integers. If so, the bounds of an interval are integers too, unless it
            must be extended to contain the prediction.
        missing_feature_uncertainty: Widens the intervals of rows with unknown feature values.
        exposure_variance: Multiplies the error scale by a standard deviation. None without an exposure, and in a model
            of format 2.
    """

    scale_model: BoostedModel | None
    feature_indices: tuple[int, ...]
    prediction_knots: FloatArray
    error_quantiles: FloatArray
    zero_fractions: FloatArray
    is_integer: bool
    missing_feature_uncertainty: MissingFeatureUncertainty
    exposure_variance: ExposureVariance | None

    def predict_intervals(
        self, x: FloatArray, predictions: FloatArray, level: float, exposure: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper bounds of each row's prediction interval.

        Args:
            x: The features, shape (columns, rows).
            predictions: The point predictions, shape (rows,).
            level: The nominal coverage, in percent.
            exposure: Each row's exposure, or ones if the model has none.
        """
        tail_probability = (1 - level / 100) / 2
        scales = _predict_error_scales(self.scale_model, np.vstack([x[list(self.feature_indices)], predictions]))
        uncertainty = self.missing_feature_uncertainty
        extra_half_widths = (
            NormalDist().inv_cdf(1 - tail_probability)
            * uncertainty.compute_std(x)
            * (predictions if uncertainty.is_relative else exposure)
        )
        zero_fractions = np.interp(predictions, self.prediction_knots, self.zero_fractions)
        variance = self.exposure_variance
        if variance is not None:
            scales = scales * variance.compute_std(predictions, exposure)
            weights = variance.compute_extrapolation_weights(predictions)
            zero_fractions += weights * (variance.compute_zero_probabilities(predictions, exposure) - zero_fractions)

        def compute_bound(probability: float, sign: int) -> FloatArray:
            """Return the conditional quantile, widened in quadrature by `extra_half_widths` on the side of `sign`."""
            knot_quantiles = [np.interp(probability, QUANTILE_PROBABILITIES, row) for row in self.error_quantiles]
            bound = predictions + scales * np.interp(predictions, self.prediction_knots, knot_quantiles)
            if variance is not None:
                z_score = NormalDist().inv_cdf(probability)
                bound += weights * (variance.compute_quantiles(predictions, exposure, z_score) - bound)
            widened_bound = predictions + sign * np.hypot(bound - predictions, extra_half_widths)
            return np.asarray(np.where(extra_half_widths > 0, widened_bound, bound))

        low = compute_bound(tail_probability, -1)
        high = compute_bound(1 - tail_probability, 1)
        one_sided_high = compute_bound(level / 100, 1)
        if variance is not None and self.is_integer:
            # A continuity correction: near zero, rounding a parametric quantile down loses much of the coverage.
            one_sided_high += weights / 2
        # If zeros fill the lower tail, no target can fall below the interval, so the upper tail may be twice as large.
        starts_at_zero = zero_fractions > tail_probability
        low = np.where(starts_at_zero, 0, low)
        high = np.where(starts_at_zero, one_sided_high, high)
        if self.is_integer:
            low = np.ceil(low) + 0  # adding 0 turns -0.0 into 0.0
            high = np.floor(high)
        return np.minimum(low, predictions), np.maximum(high, predictions)


def sample_calibration_rows(target: Target, max_row_count: int = MAX_CALIBRATION_ROWS) -> IntArray:
    """Return the indices of the held-out rows to calibrate on.

    Weighted rows are drawn by systematic sampling in proportion to their weights, so an index can repeat.
    """
    row_count = len(target.values)
    if target.weights is None:
        return np.random.default_rng(0).permutation(row_count)[:max_row_count]
    sample_size = min(row_count, max_row_count)
    positions = (np.arange(sample_size) + 0.5) / sample_size * target.weights.sum()
    return np.asarray(np.searchsorted(np.cumsum(target.weights), positions))


def fit_interval_model(
    y: FloatArray,
    predictions: FloatArray,
    features: Features | None,
    ranked_feature_indices: Sequence[int],
    missing_feature_uncertainty: MissingFeatureUncertainty,
    *,
    effective_fraction: float = 1,
    exposure: FloatArray | None = None,
    exposure_variance: ExposureVariance | None = None,
) -> IntervalModel:
    """Calibrate prediction intervals on held-out rows.

    Args:
        y: The target values, shape (rows,).
        predictions: Their out-of-fold predictions.
        features: The features of the same rows, or None to fit no scale model.
        ranked_feature_indices: Feature indices, the most important first.
        missing_feature_uncertainty: Stored in the result.
        effective_fraction: The effective sample size divided by the row count; below 1 if rows are repeated.
        exposure: The exposure of each row, if the model has one.
        exposure_variance: The variance function that was fitted to these rows, if `exposure` is set.
    """
    errors = y - predictions
    if exposure is not None and exposure_variance is not None and errors.any():
        errors = errors / exposure_variance.compute_std(predictions, exposure)
    scale_model = None
    feature_indices: tuple[int, ...] = ()
    if features is not None and len(y) >= _MIN_SCALE_MODEL_ROWS and errors.any():
        feature_indices = tuple(ranked_feature_indices[:_SCALE_MODEL_FEATURE_COUNT])
        top_features = features.select_columns(feature_indices)
        scale_features = Features([*top_features.columns, predictions], [*top_features.category_counts, 0])
        scale_model = _fit_scale_model(scale_features, errors)
        if scale_model is not None:
            errors = errors / _predict_error_scales(scale_model, scale_features.get_block())
    fit_trend = scale_model is None and exposure is None
    quantiles = fit_error_quantiles(y, predictions, errors, effective_fraction, fit_trend)
    return IntervalModel(
        scale_model=scale_model,
        feature_indices=feature_indices,
        prediction_knots=quantiles.prediction_knots,
        error_quantiles=quantiles.error_quantiles,
        zero_fractions=quantiles.zero_fractions,
        is_integer=not (y % 1).any(),
        missing_feature_uncertainty=missing_feature_uncertainty,
        exposure_variance=exposure_variance,
    )


def _fit_scale_model(features: Features, errors: FloatArray) -> BoostedModel | None:
    """Boost √|errors|, relative to its mean, on `features`. Return None if the training or test set would be empty."""
    root_errors = np.sqrt(np.abs(errors))
    target = Target(root_errors / root_errors.mean())
    # Split by hash, so that a row that was sampled twice stays on one side.
    remainders = randomize_hashes(features.row_hashes, 0) % np.uint64(_SCALE_MODEL_HOLDOUT_MODULUS)
    folds = Folds(np.where(remainders, -1, 0), 1)
    if not 0 < len(folds.get_test_indices(0)) < len(errors):
        return None
    config = BoosterConfig(max_order=_SCALE_MODEL_MAX_ORDER, round_budget=_SCALE_MODEL_ROUNDS)
    return fit_boosted_model(features, target, folds, config).model


def _predict_error_scales(scale_model: BoostedModel | None, x: FloatArray) -> FloatArray:
    """Return the relative error scale of each row of `x`, shape (columns, rows); 1 without a `scale_model`."""
    if scale_model is None:
        return np.ones(x.shape[1])
    return np.square(scale_model.compute_score_float32(x).clip(_MIN_RELATIVE_ROOT_ERROR))
