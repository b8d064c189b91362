"""Shared training routines of the global models: time-based folds, row sampling, sample weights and boosting."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.fit import fit_boosted_model
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.forecasting.global_model.block import (
    EPSILON,
    MAX_COARSE_STEPS_PER_YEAR,
    SeasonalPeriods,
    SeriesBlock,
    compute_nanmean,
)
from fuzzytx.forecasting.global_model.constants import SETTINGS
from fuzzytx.model_selection.folds import Folds
from fuzzytx.timeseries.panel import Panel

_MIN_RELATIVE_WEIGHT = 1e-3
"""Floor on a sample weight, relative to the median, so that no fold has a total weight of zero."""
_MAX_RELATIVE_WEIGHT = 10
"""Cap on a sample weight, relative to the median, so that a few nearly noiseless series cannot dominate the loss."""


class TimeSplit(NamedTuple):
    """Blocked cross-validation folds over time.

    Fold 0 is the ticks after `cutoff_tick`. The earlier ticks are assigned round-robin to the other folds, in runs of
    `run_length`. The index `SETTINGS.fold_count` marks the rows that are only trained on.
    """

    cutoff_tick: int
    run_length: int

    def assign_folds(self, ticks: IntArray) -> IntArray:
        """Return the fold index of each of `ticks`."""
        partition_indices = (self.cutoff_tick - ticks) // self.run_length % SETTINGS.time_partition_count
        return np.where(ticks > self.cutoff_tick, 0, np.minimum(1 + partition_indices, SETTINGS.fold_count))


class TimeFoldModels(NamedTuple):
    """The result of boosting on a `TimeSplit`.

    Attributes:
        final_model: The mean of the fold models.
        holdout_model: The model of fold 0, which was not trained on the ticks after the cutoff.
        out_of_fold: The out-of-fold prediction of each row; for a row in no fold, that of `final_model`.
    """

    final_model: BoostedModel
    holdout_model: BoostedModel
    out_of_fold: FloatArray


def sample_series_indices(panel: Panel) -> IntArray:
    """Return the indices of as many evenly spaced series as fit in `SETTINGS.max_value_count`."""
    sample_size = min(len(panel), max(1, SETTINGS.max_value_count // int(panel.lengths.max())))
    return np.linspace(0, len(panel) - 1, sample_size).round().astype(int)


def sample_recent_values(
    candidate_mask: Array, sample_size: int, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Return the step and series indices of a stratified sample of `candidate_mask`, biased toward recent steps.

    A value may be sampled more than once.
    """
    flat_indices = np.flatnonzero(candidate_mask)
    uniform_quantiles = (np.arange(sample_size) + rng.random(sample_size)) / sample_size
    ranks = (uniform_quantiles ** (1 / SETTINGS.recency_power) * len(flat_indices)).astype(int)
    step_indices, series_indices = np.divmod(flat_indices[ranks], candidate_mask.shape[1])
    return step_indices, series_indices


def compute_loss_scales(block: SeriesBlock, seasonal_periods: SeasonalPeriods) -> FloatArray:
    """Return the RMS difference of each series over its shortest period. Training errors are measured in this unit."""
    is_seasonal_lag = seasonal_periods.subannual_periods or seasonal_periods.steps_per_year <= MAX_COARSE_STEPS_PER_YEAR
    lag = min(seasonal_periods.level_window if is_seasonal_lag else 1, len(block.values) - 1) or 1
    differences = np.abs(block.values[lag:] - block.values[:-lag])
    # Dividing by the mean before squaring avoids overflow and underflow.
    mean_difference = np.nan_to_num(compute_nanmean(differences)) + EPSILON
    relative_mean_square = np.nan_to_num(compute_nanmean(np.square(differences / mean_difference)))
    return np.asarray(mean_difference * np.sqrt(relative_mean_square))


def compute_sample_weights(target_scales: FloatArray, loss_scales: FloatArray) -> FloatArray:
    """Return weights proportional to (target_scales / loss_scales)², which convert squared errors between the units.

    A constant series, whose loss scale is 0, gets the minimum weight.
    """
    weights = np.square(target_scales * (loss_scales > 1e-9 * target_scales) / (loss_scales + EPSILON))
    median_weight = np.median(weights[weights > 0]) if weights.any() else 1
    return np.asarray((weights / median_weight).clip(_MIN_RELATIVE_WEIGHT, _MAX_RELATIVE_WEIGHT))


def count_fold_rows(fold_indices: IntArray) -> IntArray:
    """Return the number of validation rows in each fold, shape (fold_count,)."""
    return np.bincount(fold_indices, minlength=SETTINGS.fold_count)[: SETTINGS.fold_count]


def fit_on_time_folds(
    x: Array, category_counts: Sequence[int], target: Target, fold_indices: IntArray, config: BoosterConfig
) -> TimeFoldModels:
    """Boost one model per non-empty fold.

    Args:
        x: The features, shape (feature_count, row_count).
        category_counts: The number of categories of each feature; 0 for a numeric one.
        target: The target and its sample weights.
        fold_indices: The fold of each row, as `TimeSplit.assign_folds` returns it.
        config: The booster's configuration. Its `max_order` is replaced by that of `SETTINGS`.
    """
    nonempty_folds = np.flatnonzero(count_fold_rows(fold_indices))
    fold_renumbering = np.full(SETTINGS.fold_count + 1, -1)
    fold_renumbering[nonempty_folds] = range(len(nonempty_folds))
    folds = Folds(fold_renumbering[fold_indices], len(nonempty_folds))
    config = dataclasses.replace(config, max_order=SETTINGS.max_order)
    result = fit_boosted_model(Features(list(x), category_counts), target, folds, config)
    assert result.first_fold_model is not None and result.predictions is not None
    out_of_fold = result.predictions[0].copy()
    out_of_fold[result.out_of_fold.row_indices] = result.out_of_fold.predictions[0]
    return TimeFoldModels(result.model, result.first_fold_model, out_of_fold)
