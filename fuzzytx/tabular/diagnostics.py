"""Diagnostics that are added to the `FitResult` of every method.

They are the column importances, the reference histograms for drift detection, the prediction interval model, and an
out-of-time score if a date column drives the model.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fuzzytx.core.arrays import FloatArray
from fuzzytx.grid.grid_model import GridModel
from fuzzytx.inspection.drift import build_reference_histogram
from fuzzytx.inspection.prediction_intervals import sample_calibration_rows
from fuzzytx.preprocessing.encoding import Encoding, InputField
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.tabular.column_importance import compute_centered_contributions, compute_column_importances
from fuzzytx.tabular.column_significance import estimate_signal_fraction, find_significant_grid_features
from fuzzytx.tabular.fit_result import FitResult
from fuzzytx.tabular.interval_calibration import add_interval_model
from fuzzytx.tabular.leakage import find_training_leaks
from fuzzytx.tabular.out_of_time import validate_out_of_time

# Sample size of the reference histograms. More rows detect smaller drift, at a linear cost.
_MAX_HISTOGRAM_ROWS = 20_000
# Rows times `explanation_cost` spent on Shapley values, so that they take a small fraction of the fit time.
_EXPLANATION_BUDGET = 600_000
# Fewer rows make the importances noisy, and more cost time for little precision.
_MIN_EXPLAINED_ROWS, _MAX_EXPLAINED_ROWS = 600, 4000


def add_training_diagnostics(
    fit_result: FitResult, training_data: TrainingData, refit: Callable[[TrainingData], FitResult]
) -> FitResult:
    """Add all diagnostics to `fit_result` in place, and return it. `refit` fits the same method to a subset of rows."""
    original_data = training_data
    training_data = fit_result.learned_data or training_data
    features = training_data.features
    sample_size = min(features.row_count, _MAX_HISTOGRAM_ROWS)
    sample_indices = np.sort(np.random.default_rng(0).choice(features.row_count, sample_size, replace=False))
    sample = features.get_block(sample_indices)
    if training_data.target.weights is None:
        weighted_sample = sample
    else:
        weighted_sample = features.get_block(sample_calibration_rows(training_data.target))
    fit_result.positive_index = training_data.positive_index
    if isinstance(fit_result.predictor, GridModel):
        fit_result.retain_drivers(
            find_significant_grid_features(
                fit_result.predictor, features, training_data.fit_target, training_data.groups, training_data.times
            )
        )
        fit_result.summary["near_copies"] = find_training_leaks(training_data, fit_result.drivers)
    contribution_stds = _add_importances_and_histograms(
        fit_result, training_data.encoding, sample, weighted_sample, training_data
    )
    add_interval_model(fit_result, training_data.encoding, contribution_stds, training_data)
    exposure = training_data.exposure
    if exposure is not None:
        # The exposure is not a feature, so its histogram gets a placeholder contribution of zero.
        histogram = build_reference_histogram(exposure, 0, exposure[:1], np.zeros((1, 1)), compare_values=True)
        fit_result.reference_histograms += (histogram,)
    if training_data.times is None and fit_result.is_successful:
        fit_result.summary |= validate_out_of_time(fit_result, original_data, refit)
    return fit_result


def add_sample_diagnostics(fit_result: FitResult, encoding: Encoding, sample: FloatArray) -> None:
    """Add diagnostics in place from a `sample` of the training rows, shape (feature_count, row_count)."""
    sample = sample[:, np.random.default_rng(0).permutation(sample.shape[1])[:_MAX_HISTOGRAM_ROWS]]
    contribution_stds = _add_importances_and_histograms(fit_result, encoding, sample, sample, None)
    add_interval_model(fit_result, encoding, contribution_stds)


def _add_importances_and_histograms(
    fit_result: FitResult,
    encoding: Encoding,
    sample: FloatArray,
    weighted_sample: FloatArray,
    training_data: TrainingData | None,
) -> FloatArray:
    """Set the importances and reference histograms, and return the standard deviation of each column's contributions.

    `sample` is drawn uniformly, and `weighted_sample` in proportion to any sample weights. Without `training_data`,
    no column's importance is discounted as noise.
    """
    if fit_result.predictor is None:
        return np.zeros(len(encoding.feature_indices_by_column))
    row_count = int(
        np.clip(_EXPLANATION_BUDGET / fit_result.explanation_cost, _MIN_EXPLAINED_ROWS, _MAX_EXPLAINED_ROWS)
    )
    x = weighted_sample[:, np.sort(np.random.default_rng(0).permutation(weighted_sample.shape[1])[:row_count])]
    contributions, scale = compute_centered_contributions(fit_result.predictor, encoding, x, fit_result.positive_index)

    def estimate_fraction(feature_indices: Sequence[int]) -> float:
        if training_data is None:
            return 1.0
        # A fold's model has only its part of the terms, so the same budget explains more rows.
        max_row_count = row_count * len(fit_result.fold_predictors)
        return estimate_signal_fraction(feature_indices, fit_result, training_data, max_row_count)

    if fit_result.is_successful or fit_result.drivers:
        fit_result.importances, fit_result.insignificant_columns = compute_column_importances(
            fit_result, encoding, contributions, x, sample=sample, estimate_signal_fraction=estimate_fraction
        )
    if not fit_result.reference_histograms:
        primary_features = [indices[0] for indices in encoding.feature_indices_by_column.values()]
        fit_result.reference_histograms = tuple(
            build_reference_histogram(
                _mark_pooled_as_unseen(sample[j], encoding.features[j]),
                len(encoding.features[j].categories),
                _mark_pooled_as_unseen(x[j], encoding.features[j]),
                column_contributions,
                # Future dates always differ from the training dates, so only their missing rate is compared.
                compare_values=encoding.features[j].column_type != "date",
            )
            for j, column_contributions in zip(primary_features, contributions, strict=True)
        )
    return np.asarray(scale * contributions.std(axis=(1, 2)))


def _mark_pooled_as_unseen(values: FloatArray, field: InputField) -> FloatArray:
    """Return `values` with the code that new rows have for any pooled category, which is the category count."""
    return np.where(values == field.unseen_code, len(field.categories), values) if field.categories else values
