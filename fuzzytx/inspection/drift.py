"""Drift detection: whether a column differs from training significantly, and by enough to move the predictions.

Training stores a reference histogram of each column, with the column's mean contribution to the scores in each bin.
New rows are counted in the same bins, and compared by likelihood-ratio tests. The last two bins are always those of
unseen categories and of missing values. Shifts and contributions are in units of the score scale: the mean
absolute deviation of the scores from their mean.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.core import kernels, metrics
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray

UNSEEN_BIN = -2
MISSING_BIN = -1

# The bin edges of a numeric column: the deciles, and the 1% tails to detect values beyond the training range.
_EDGE_PROBABILITIES = np.array([0.01, *np.arange(1, 10) / 10, 0.99])
# A numeric value with a higher frequency gets a separate bin, so that a change in that point mass is not diluted.
_POINT_MASS_FREQUENCY = 0.05
# The categories that get a separate bin; the rest share bin 0. More bins locate a change better, but add noisy tests.
_MAX_CATEGORY_BINS = 30
_MIN_CATEGORY_ROWS = 10
# An upper bound on the probability that a run on rows from the training distribution flags any column.
_FALSE_ALARM_PROBABILITY = 0.005
# The smallest shift that is reported: a lower one flags changes that are significant but barely move a prediction.
_MIN_SHIFT = 0.1
# An exposure's mean must change by this factor: less than a change of unit, and more than that from scoring whole years
# after training on partial years.
_MIN_EXPOSURE_RATIO = 3
# Makes 0·log(0) evaluate to 0, and is too small to change the term of a nonzero count.
_MIN_COUNT = 1e-9


class DriftMeasurement(NamedTuple):
    """The comparison of one column's new rows with its reference histogram.

    Attributes:
        bin_mask: The set of bins whose fraction of the rows changed most significantly.
        reference_fraction: The fraction of the training rows in those bins.
        current_fraction: The fraction of the new rows in those bins.
        shift: The mean distance by which the change moves a score, in units of the score scale.
        is_significant: Whether sampling noise cannot explain the change.
        min_shift: The smallest `shift` that counts as drift.
    """

    bin_mask: BoolArray
    reference_fraction: float
    current_fraction: float
    shift: float
    is_significant: bool
    min_shift: float = _MIN_SHIFT

    @property
    def has_drifted(self) -> bool:
        """Whether the change is significant, and `shift` is at least `min_shift`."""
        return self.is_significant and self.shift >= self.min_shift


@dataclass(frozen=True, eq=False)
class ReferenceHistogram:
    """The training distribution of one column.

    Attributes:
        binning: For a numeric column, the increasing bin edges, as floats. For a categorical column, the bin index of
            each category, as integers.
        counts: The number of training rows in each bin.
        mean_contributions: The column's mean contribution to each output, shape (outputs, bins).
        residual_contribution: The mean absolute contribution that `mean_contributions` does not account for.
        mean: The mean of the column's finite training values.
    """

    binning: Array
    counts: FloatArray
    mean_contributions: FloatArray
    residual_contribution: float
    mean: float

    def count_values(self, values: Array) -> FloatArray:
        """Return additive statistics of `values`: the count in each bin, and last the sum of the finite values.

        The sum is rescaled so that it cannot overflow. The other methods take this array as `statistics`.
        """
        bin_count = len(self.counts)
        counts = np.bincount(_assign_bins(self.binning, values, bin_count), minlength=bin_count)
        return np.append(counts, (values[np.isfinite(values)] / self._sum_scale).sum(dtype=float))

    def compute_mean(self, statistics: FloatArray) -> float:
        """Return the mean of the non-missing values that `statistics` summarizes."""
        present_count = statistics[:-1][:MISSING_BIN].sum()
        return metrics.divide_or_nan(statistics[-1], present_count) * self._sum_scale

    @property
    def _sum_scale(self) -> float:
        return max(1.0, metrics.compute_safe_scale(self.binning))

    def measure_drift(self, statistics: FloatArray, column_count: int) -> DriftMeasurement:
        """Compare `statistics` with the training rows, correcting the test for `column_count` tested columns."""
        reference_counts = self.counts.copy()
        current_counts = statistics[:-1].copy()
        is_numeric = self.binning.dtype.kind == "f"
        # The reference count of unseen categories is only estimated from rare ones, so a lower rate is not drift.
        if not is_numeric and (
            current_counts[UNSEEN_BIN] * reference_counts.sum() < reference_counts[UNSEEN_BIN] * current_counts.sum()
        ):
            for counts in (reference_counts, current_counts):
                counts[0] += counts[UNSEEN_BIN]
                counts[UNSEEN_BIN] = 0
        # Each row of `bin_sets` is one test: a single bin or, for a numeric column, a range of bins from the lowest.
        bin_sets = np.eye(len(reference_counts), dtype=bool)
        if is_numeric:
            cumulative_sets = np.tri(*bin_sets.shape, dtype=bool)[: UNSEEN_BIN - 1]
            bin_sets = np.vstack([bin_sets[UNSEEN_BIN:], cumulative_sets, bin_sets[:UNSEEN_BIN]])
        log_likelihood_ratios = _compute_log_likelihood_ratios(
            bin_sets @ reference_counts,
            float(reference_counts.sum()),
            bin_sets @ current_counts,
            float(current_counts.sum()),
        )
        reference_fractions = reference_counts / reference_counts.sum()
        current_fractions = current_counts / max(1, float(current_counts.sum()))
        fraction_changes = current_fractions - reference_fractions
        shift = 0.0
        if current_counts.any():
            shift = sum(
                _compute_earth_movers_distance(contributions, fraction_changes)
                for contributions in self.mean_contributions
            )
            shift += self.residual_contribution * np.abs(fraction_changes).sum()
        # A two-sided Chernoff bound, with a union bound over the tests of all the columns.
        critical_value = math.log(2 * len(bin_sets) * column_count / _FALSE_ALARM_PROBABILITY)
        bin_mask = bin_sets[log_likelihood_ratios.argmax()]
        return DriftMeasurement(
            bin_mask=bin_mask,
            reference_fraction=float(reference_fractions @ bin_mask),
            current_fraction=float(current_fractions @ bin_mask),
            shift=float(shift),
            is_significant=bool(log_likelihood_ratios.max() > critical_value),
        )

    def measure_exposure_drift(self, statistics: FloatArray, column_count: int) -> DriftMeasurement:
        """Like `measure_drift`, for a column that multiplies the prediction.

        The shift is the ratio of the larger mean to the smaller, minus 1. It is infinite if a mean is not positive, or
        if the fraction of missing values reaches `_MIN_SHIFT`.
        """
        means = [self.mean, self.compute_mean(statistics)]
        missing_fraction = statistics[:-1][MISSING_BIN] / max(1, statistics[:-1].sum())
        mean_ratio = max(means) / min(means) if min(means) > 0 and missing_fraction < _MIN_SHIFT else math.inf
        measurement = self.measure_drift(statistics, column_count)
        return measurement._replace(shift=mean_ratio - 1, min_shift=_MIN_EXPOSURE_RATIO - 1)


def build_reference_histogram(
    values: FloatArray,
    category_count: int,
    explained_values: FloatArray,
    contributions: FloatArray,
    compare_values: bool,
) -> ReferenceHistogram:
    """Return the reference histogram of one column.

    Args:
        values: The column's training values.
        category_count: The number of categories, or 0 for a numeric column.
        explained_values: The column's values in the rows for which contributions were computed.
        contributions: Its contributions to the scores of those rows, shape (outputs, explained rows).
        compare_values: If false, the values share one bin, so that only missingness is compared.
    """
    finite_values = values[np.isfinite(values)]
    binning: Array = np.empty(0)
    rare_row_count = 0
    if category_count:
        category_row_counts = np.bincount(finite_values.astype(int), minlength=category_count)[:category_count]
        rare_row_count = int(category_row_counts[category_row_counts <= 2].sum())
        binning = np.zeros(category_count, int)
        if compare_values:
            frequent_count = min(_MAX_CATEGORY_BINS, int((category_row_counts >= _MIN_CATEGORY_ROWS).sum()))
            frequent_codes = np.argsort(-category_row_counts, kind="stable")[:frequent_count]
            binning[frequent_codes] = 1 + np.arange(len(frequent_codes))
    elif compare_values and len(finite_values):
        edges = np.unique(metrics.compute_quantiles(finite_values, _EDGE_PROBABILITIES))
        point_masses = edges[[np.mean(finite_values == edge) > _POINT_MASS_FREQUENCY for edge in edges]]
        binning = np.union1d(edges, np.nextafter(point_masses, np.inf))
    value_bin_count = int(binning.max() if category_count else len(binning)) + 1
    bin_count = value_bin_count + 2
    counts = np.bincount(_assign_bins(binning, values, bin_count), minlength=bin_count).astype(float)
    if category_count:
        # A category with one training row is unseen too. By Good-Turing, new rows of the categories with at most one
        # row are expected as often as the training rows of those with at most two.
        counts[0] -= rare_row_count
        counts[UNSEEN_BIN] += rare_row_count
    explained_bins = _assign_bins(binning, explained_values, bin_count)
    explained_counts = np.bincount(explained_bins, minlength=bin_count)
    contribution_sums = np.array([np.bincount(explained_bins, output, bin_count) for output in contributions])
    mean_contributions = contribution_sums / explained_counts.clip(1)
    nonempty_bins = np.flatnonzero(explained_counts[:UNSEEN_BIN])
    if not category_count and len(nonempty_bins):
        mean_contributions[:, :UNSEEN_BIN] = [
            np.interp(np.arange(value_bin_count), nonempty_bins, output[nonempty_bins]) for output in mean_contributions
        ]
    safe_scale = metrics.compute_safe_scale(finite_values)
    return ReferenceHistogram(
        binning=binning,
        counts=counts,
        mean_contributions=mean_contributions,
        residual_contribution=float(np.abs(contributions - mean_contributions[:, explained_bins]).sum(axis=0).mean()),
        mean=safe_scale * metrics.divide_or_nan((finite_values / safe_scale).sum(), len(finite_values)),
    )


def _assign_bins(binning: Array, values: Array, bin_count: int) -> IntArray:
    """Return the bin index of each of `values`, in [0, `bin_count`)."""
    if binning.dtype.kind == "f":
        return np.where(np.isfinite(values), kernels.bin_values(binning, values), bin_count + MISSING_BIN)
    # An unseen category has the code len(binning), and `fmin` maps NaN to the next one.
    bins_by_code = np.append(binning, [bin_count + UNSEEN_BIN, bin_count + MISSING_BIN])
    return bins_by_code.take(np.fmin(values, len(binning) + 1).astype(int))


def _compute_log_likelihood_ratios(
    reference_counts: FloatArray, reference_total: float, current_counts: FloatArray, current_total: float
) -> FloatArray:
    """Return, for each pair of counts, the log-likelihood ratio of separate binomial proportions to a shared one."""
    observed = np.array(
        [[reference_counts, reference_total - reference_counts], [current_counts, current_total - current_counts]]
    )
    expected = observed.sum(axis=0) * observed.sum(axis=1, keepdims=True) / (reference_total + current_total)
    return np.asarray((observed * np.log(observed.clip(_MIN_COUNT) / expected.clip(_MIN_COUNT))).sum(axis=(0, 1)))


def _compute_earth_movers_distance(contributions: FloatArray, fraction_changes: FloatArray) -> float:
    """Return the distance between two distributions of per-bin `contributions` that differ by `fraction_changes`."""
    order = np.argsort(contributions)
    return float(np.abs(np.cumsum(fraction_changes[order])[:-1]) @ np.diff(contributions[order]))
