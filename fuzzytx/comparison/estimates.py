"""Estimates with standard errors, from each row's influence on them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray

NEGLIGIBLE_ERROR = 1e-6
"""A smaller standard error, in standard deviations of the target, is rounding error and makes nothing significant."""


class Estimate(NamedTuple):
    """A value with a Student's t distribution."""

    value: float
    standard_error: float
    degrees_of_freedom: float

    @property
    def p_value(self) -> float:
        """The two-sided p-value of the hypothesis that it is 0."""
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval."""
        half_width = float(stdtrit(self.degrees_of_freedom, 0.975)) * self.standard_error
        return self.value - half_width, self.value + half_width

    def rescale(self, factor: float) -> Estimate:
        """Return the estimate in a unit that is `factor` times smaller."""
        return self._replace(value=self.value * factor, standard_error=self.standard_error * factor)


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """Which rows are in the current group, and which share a cluster and so are not independent."""

    is_current: BoolArray
    clusters: IntArray | None

    @cached_property
    def row_counts(self) -> tuple[int, int]:
        """The rows of the baseline and of the current group."""
        current_count = int(self.is_current.sum())
        return len(self.is_current) - current_count, current_count

    @cached_property
    def contrast(self) -> FloatArray:
        """The weights whose inner product with a column is its current mean minus its baseline mean."""
        return np.where(self.is_current, 1 / self.row_counts[1], -1 / self.row_counts[0])

    @cached_property
    def _degrees_of_freedom(self) -> int:
        """The independent units of the smaller group, less one."""
        if self.clusters is None:
            return min(self.row_counts) - 1
        cluster_counts = [len(np.unique(self.clusters[mask])) for mask in (~self.is_current, self.is_current)]
        return max(1, min(cluster_counts) - 1)

    def compute_means(self, values: FloatArray | BoolArray) -> tuple[float, float]:
        """Return the mean of `values` in the baseline and in the current group."""
        baseline_mean, current_mean = np.bincount(self.is_current, values, 2) / self.row_counts
        return float(baseline_mean), float(current_mean)

    def build_estimate(self, value: float, influences: FloatArray, min_variance: float = 0) -> Estimate:
        """Return `value` with the cluster-robust standard error of its `influences`, one per row."""
        if self.clusters is not None:
            influences = np.bincount(self.clusters, influences)
        variance = float(influences @ influences) * (1 + 1 / self._degrees_of_freedom)
        standard_error = max(math.sqrt(max(variance, min_variance)), NEGLIGIBLE_ERROR)
        return Estimate(value, standard_error, self._degrees_of_freedom)

    def estimate_gap(self, values: FloatArray, other_influences: FloatArray | float = 0) -> Estimate:
        """Estimate the current mean of `values` minus their baseline mean.

        `other_influences` are those that act through `values` themselves, if these are fitted.
        """
        baseline_mean, current_mean = self.compute_means(values)
        deviations = values - np.where(self.is_current, current_mean, baseline_mean)
        influences = self.contrast * deviations + other_influences
        min_variance = 0.0
        if self.clusters is None:
            # A small group that happens to lack the rare large values would underestimate its own variance.
            min_variance = float(deviations @ deviations) / len(values) * sum(1 / count for count in self.row_counts)
        return self.build_estimate(current_mean - baseline_mean, influences, min_variance)
