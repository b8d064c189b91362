"""Calibration of a table model's prediction intervals on its out-of-fold residuals."""

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.target import Target
from fuzzytx.inspection.drift import MISSING_BIN, UNSEEN_BIN
from fuzzytx.inspection.exposure_variance import ExposureVariance, fit_exposure_variance
from fuzzytx.inspection.prediction_intervals import (
    MAX_CALIBRATION_ROWS,
    MissingFeatureUncertainty,
    fit_interval_model,
    sample_calibration_rows,
)
from fuzzytx.predictor import Predictor
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.tabular.fit_result import Evaluation, FitResult

# More rows show differing rates among rarer events. Each takes about 1 kB while the variance function is fitted.
_MAX_VARIANCE_ROWS = 200_000


def add_interval_model(
    fit_result: FitResult,
    encoding: Encoding,
    contribution_stds: FloatArray,
    data: TrainingData | None = None,
) -> None:
    """Fit prediction intervals to the out-of-fold errors of a regression, unless `fit_result` already has them.

    Without the training `data`, the width of an interval depends only on the prediction.
    """
    evaluation = fit_result.evaluation
    predictor = fit_result.predictor
    if (
        evaluation is None
        or predictor is None
        or evaluation.target.class_count
        or fit_result.interval_model is not None
    ):
        return
    indices = sample_calibration_rows(evaluation.target)
    indices = indices[np.isfinite(evaluation.predictions[0, indices])]
    y = evaluation.target.values[indices]
    predictions = evaluation.predictions[0, indices]
    calibration_features = None
    calibration_exposure = None
    exposure_variance = None
    if data is not None and evaluation.row_indices is not None:
        row_indices = evaluation.row_indices[indices]
        calibration_features = data.features.take_rows(row_indices)
        if data.exposure is not None:
            calibration_exposure = data.exposure[row_indices]
            exposure_variance = _fit_variance_function(predictor, evaluation, data, row_indices)
    ranked_features = [
        j
        for entry in fit_result.importances
        if entry.importance
        for j in encoding.feature_indices_by_column[entry.column]
    ]
    uncertainty = _build_missing_feature_uncertainty(
        fit_result, encoding, contribution_stds, is_relative=predictor.is_multiplicative
    )
    fit_result.interval_model = fit_interval_model(
        y,
        predictions,
        calibration_features,
        ranked_features,
        uncertainty,
        # Kish's effective sample size, with the number of times that each row was drawn as its weight.
        effective_fraction=len(indices) / float(np.square(np.bincount(indices)).sum()),
        exposure=calibration_exposure,
        exposure_variance=exposure_variance,
    )


def _fit_variance_function(
    predictor: Predictor, evaluation: Evaluation, data: TrainingData, calibration_indices: IntArray
) -> ExposureVariance:
    """Fit the variance of a total to the rows of `data` at `calibration_indices`, and to more if events are rare."""
    assert data.exposure is not None
    row_indices = np.concatenate([calibration_indices, _sample_additional_rows(data.target, calibration_indices)])
    exposure = data.exposure[row_indices]
    in_sample_predictions = data.features.take_rows(row_indices).map_blocks(predictor.predict)[0] * exposure
    out_of_fold = np.full(len(data.exposure), np.nan)
    out_of_fold[evaluation.row_indices] = evaluation.predictions[0]
    # A row that was never held out has a negligible leverage in a table of this size.
    predictions = np.where(np.isfinite(out_of_fold[row_indices]), out_of_fold[row_indices], in_sample_predictions)
    return fit_exposure_variance(
        data.target.values[row_indices],
        predictions,
        in_sample_predictions[: len(calibration_indices)],
        exposure,
        evaluation.target.loss,
    )


def _sample_additional_rows(target: Target, calibration_indices: IntArray) -> IntArray:
    """Return the indices of enough other rows of a large table to make up for the calibration rows without an event."""
    row_count = len(target.values)
    if row_count <= MAX_CALIBRATION_ROWS:
        return np.empty(0, int)
    nonzero_fraction = max(1, int(np.count_nonzero(target.values))) / row_count
    sample_size = int(min(MAX_CALIBRATION_ROWS / nonzero_fraction, _MAX_VARIANCE_ROWS)) - len(calibration_indices)
    other_indices = np.delete(np.arange(row_count), calibration_indices)
    return other_indices[sample_calibration_rows(target.take_rows(other_indices), sample_size)]


def _build_missing_feature_uncertainty(
    fit_result: FitResult, encoding: Encoding, contribution_stds: FloatArray, is_relative: bool
) -> MissingFeatureUncertainty:
    """Return the extra uncertainty for missing values and unseen categories that the training rows did not have."""
    feature_count = len(encoding.features)
    feature_stds = np.zeros(feature_count)
    has_missing = np.zeros(feature_count, bool)
    category_counts = np.full(feature_count, np.inf)
    for (j, *_), std, histogram in zip(
        encoding.feature_indices_by_column.values(), contribution_stds, fit_result.reference_histograms, strict=True
    ):
        feature_stds[j] = std
        has_missing[j] = histogram.counts[MISSING_BIN] > 0
        # If some categories occur only once, the out-of-fold errors already include those of unseen categories.
        if encoding.features[j].categories and not histogram.counts[UNSEEN_BIN]:
            category_counts[j] = len(encoding.features[j].categories)
    return MissingFeatureUncertainty(feature_stds, has_missing, category_counts, is_relative)
