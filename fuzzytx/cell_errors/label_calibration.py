"""P-values of labels that are not the predicted one, from a model's probabilities.

The statistic is the ratio r = P(another label | row) / P(another label), so a label that is merely rare is not
discordant. A model that was fitted to some wrong labels is never more certain than their share. So r is raised to a
power that is fitted together with that share: about 1 if exceptions grow rarer as the model grows more certain, and
large if they occur regardless.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray

SUSPECT_LOG_RATIO = math.log(0.04)
"""Labels with a smaller log-ratio are left out when a model is fitted again, so as not to dilute its certainty."""

MIN_PROBABILITY = 1e-12
"""Keeps logarithms finite."""

# The grids of the power, and of the share of the labels that are drawn at random.
_POWERS = (0.5, 0.65, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 6)
_ERROR_SHARES = np.array([0, 1e-4, 3e-4, 1e-3, 2e-3, 4e-3, 7e-3, 0.01, 0.015, 0.02, 0.03])
# If errors improve the log-likelihood by this much, ratios under `SUSPECT_LOG_RATIO` may get an extra power. A label
# can be certain in some rows and not in others, as the season is in most months.
_MIN_ERROR_EVIDENCE = 8
_EXTRA_POWERS = (0, 0.5, 1, 2, 4)
_BIN_WIDTH = 0.2  # In logarithms of probabilities.
_MAX_EXCEPTION_PROBABILITY = 0.99  # Binning can round a probability up to 1.
# The largest power within this log-likelihood of the best is used, since an exact dependency fits many equally.
_LIKELIHOOD_TOLERANCE = 0.25
# A p-value is at least this fraction of its ratio, since few rows say little about the most certain ones.
_MIN_P_VALUE_FRACTION = 0.1


class LabelPrediction(NamedTuple):
    """For each row: the most probable class, its probability, and the probability of the row's own class."""

    top_classes: IntArray
    top_probabilities: FloatArray
    observed_probabilities: FloatArray

    def mark_exceptions(self, classes: IntArray) -> BoolArray:
        """Mark the rows whose class is present, and is not the most probable one."""
        return np.asarray((classes >= 0) & (classes != self.top_classes))

    def compute_log_ratios(self, class_shares: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the overall log-probability of any class but the top one, and log r, which is at most 0."""
        overall = np.log1p(-class_shares[self.top_classes])
        return overall, np.minimum(np.log((1 - self.top_probabilities).clip(MIN_PROBABILITY)) - overall, 0)


@dataclass(frozen=True, eq=False)
class LabelCalibration:
    """The calibration of one model's predictions.

    Attributes:
        class_shares: The overall share of each class.
        powers: The power of r, and the extra power of its part under `SUSPECT_LOG_RATIO`.
        log_ratios: The sorted, sharpened log-ratios of the calibration rows.
        log_p: For each, the expected share of the rows that are exceptions with a ratio as small.
    """

    class_shares: FloatArray
    powers: tuple[float, float]
    log_ratios: FloatArray
    log_p: FloatArray

    @classmethod
    def fit(cls, classes: IntArray, prediction: LabelPrediction, class_shares: FloatArray) -> LabelCalibration:
        """Calibrate out-of-fold predictions of `classes`, in which -1 marks a row to skip."""
        overall, log_ratios = (values[classes >= 0] for values in prediction.compute_log_ratios(class_shares))
        powers = _fit_powers(overall, log_ratios, prediction.mark_exceptions(classes)[classes >= 0])
        sharpened = _sharpen_ratios(log_ratios, *powers)
        order = np.argsort(sharpened)
        log_p = np.logaddexp.accumulate((overall + sharpened)[order]) - math.log(len(order))
        return cls(class_shares, powers, sharpened[order], log_p)

    def score_labels(self, classes: IntArray, prediction: LabelPrediction) -> tuple[FloatArray, FloatArray]:
        """Return each label's log p-value and its negative log-likelihood. Both are 0 where `classes` is -1."""
        is_exception = prediction.mark_exceptions(classes)
        log_probabilities = np.log(prediction.observed_probabilities)
        log_ratios = prediction.compute_log_ratios(self.class_shares)[1]
        sharpening = (_sharpen_ratios(log_ratios, *self.powers) - log_ratios) * is_exception
        # Of several other classes, the row's own can be far less probable than they are together.
        class_log_ratios = log_probabilities - np.log(self.class_shares[classes])
        statistics = np.minimum(log_ratios + sharpening, class_log_ratios * min(1, self.powers[0]))
        indices = np.searchsorted(self.log_ratios, statistics, side="right")
        log_p = np.maximum(np.append(-np.inf, self.log_p)[indices], statistics + math.log(_MIN_P_VALUE_FRACTION))
        return np.minimum(log_p, 0) * is_exception, -(log_probabilities + sharpening) * (classes >= 0)


def _sharpen_ratios(log_ratios: FloatArray, power: FloatArray | float, extra_power: FloatArray | float) -> FloatArray:
    return np.asarray(power * log_ratios + extra_power * np.minimum(log_ratios - SUSPECT_LOG_RATIO, 0))


def _fit_powers(overall: FloatArray, log_ratios: FloatArray, is_exception: BoolArray) -> tuple[float, float]:
    """Fit P(exception | row) = P(exception) · ((1 - error share) · sharpened r + error share) by maximum likelihood."""
    is_used = log_ratios < 0
    # The real and the imaginary part make each pair one sortable value.
    pairs = ((overall + 1j * log_ratios)[is_used] / _BIN_WIDTH).round() * _BIN_WIDTH
    bins, bin_indices, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    exception_counts = np.bincount(bin_indices, is_exception[is_used], len(bins))
    powers = np.array(list(itertools.product(_POWERS, _EXTRA_POWERS)))
    ratios = np.exp(_sharpen_ratios(bins.imag, powers[:, :1], powers[:, 1:]))[:, None]
    shares = _ERROR_SHARES[:, None]
    probabilities = np.exp(bins.real) * ((1 - shares) * ratios + shares)
    probabilities = probabilities.clip(MIN_PROBABILITY, _MAX_EXCEPTION_PROBABILITY)
    likelihoods = np.log(probabilities) @ exception_counts + np.log1p(-probabilities) @ (counts - exception_counts)
    has_errors = likelihoods.max() - likelihoods[:, 0].max() >= _MIN_ERROR_EVIDENCE
    profile = np.where(has_errors | (powers[:, 1] == 0), likelihoods.max(axis=1), -np.inf)
    power, extra_power = max(powers[profile >= profile.max() - _LIKELIHOOD_TOLERANCE].tolist(), key=sum)
    return power, extra_power
