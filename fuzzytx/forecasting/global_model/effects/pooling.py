"""Empirical Bayes across series: each series' coefficients are normal around shared means, with a variance each.

A series with little data then takes the shared mean, and one with much keeps its own estimate.
"""

from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.global_model.effects.regression import NormalEquations

FLAT_PRECISION = 1e-2
"""The precision of a prior that says nothing. It keeps a coefficient finite that the data do not identify."""
ZERO_PRECISION = 1e12
"""The precision of a prior that holds a coefficient at zero."""
# A mean with a squared z-score z² is multiplied by 1 - this/z², or 0. Higher drops weak but real effects.
_SHRINKAGE_THRESHOLD = 2
# Unless some coefficient differs this clearly between the series, they share all, which saves a regression for each.
_MIN_HETEROGENEITY_Z_SCORE = 3
# The prior precisions converge geometrically, and one that has not is near the threshold, where it matters little.
_SHRINKAGE_ITERATION_COUNT = 20


class PooledLikelihood(NamedTuple):
    """The likelihood of the shared means m, with the deviations of the series integrated out.

    Attributes:
        precision: Shape (column_count, column_count).
        scores: Shape (column_count,).
        covariances: The posterior covariance of each series' coefficients, given m.
        mean_loadings: The derivatives of each series' posterior mean by m, of the same shape.
        own_terms: That posterior mean at m = 0, shape (series_count, column_count).
    """

    precision: FloatArray
    scores: FloatArray
    covariances: FloatArray
    mean_loadings: FloatArray
    own_terms: FloatArray

    @classmethod
    def from_equations(cls, equations: NormalEquations, between_variances: FloatArray) -> PooledLikelihood:
        """Combine the series, whose coefficients have `between_variances` around the means."""
        precisions, scores, _ = equations
        identity = np.eye(len(between_variances))
        mean_loadings = np.linalg.inv(identity + between_variances[:, None] * precisions)
        covariances = mean_loadings * between_variances
        precision = (precisions @ mean_loadings).sum(axis=0)
        return cls(
            precision=(precision + precision.T) / 2,
            scores=np.vecmat(scores, mean_loadings).sum(axis=0),
            covariances=covariances,
            mean_loadings=mean_loadings,
            own_terms=np.matvec(covariances, scores),
        )

    def estimate_means(self, prior_precisions: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the posterior means and their covariance, under independent priors around zero."""
        covariance = np.linalg.inv(self.precision + np.diag(prior_precisions))
        return covariance @ self.scores, covariance

    def compute_series_coefficients(self, means: FloatArray) -> FloatArray:
        """Return the posterior mean of each series, shape (column_count, series_count)."""
        return np.asarray(self.own_terms + self.mean_loadings @ means).T

    def select_prior_precisions(self, groups: IntArray, is_shrunk: BoolArray) -> FloatArray:
        """Return priors that shrink each insignificant mean to zero, by automatic relevance determination.

        Of two correlated regressors, one then takes over the effect that the other loses.

        Args:
            groups: A label for each coefficient. Those with the same label share a prior.
            is_shrunk: Whether each coefficient is shrunk at all. The others get a flat prior.
        """
        prior_precisions = np.full(len(groups), FLAT_PRECISION)
        for _ in range(_SHRINKAGE_ITERATION_COUNT):
            means, covariance = self.estimate_means(prior_precisions)
            # The share of each coefficient that the data determine, as opposed to the prior.
            determined_shares = (covariance * self.precision).sum(axis=1).clip(1 / ZERO_PRECISION)
            shares, squares = (np.bincount(groups, terms)[groups] for terms in (determined_shares, np.square(means)))
            precisions = _SHRINKAGE_THRESHOLD * shares / np.maximum(squares, shares / ZERO_PRECISION)
            prior_precisions = np.where(is_shrunk, precisions.clip(FLAT_PRECISION), FLAT_PRECISION)
        return prior_precisions


def estimate_between_variances(equations: NormalEquations) -> FloatArray:
    """Return the variance of each coefficient between the series, by the moments of DerSimonian and Laird."""
    precisions, scores, _ = equations
    total_precision = precisions.sum(axis=0)
    means = np.linalg.solve(total_precision + FLAT_PRECISION * np.eye(len(total_precision)), scores.sum(axis=0))
    weights = np.linalg.diagonal(precisions)
    has_data = weights > FLAT_PRECISION
    weights = np.where(has_data, weights, 0)
    statistics = (np.square(scores - precisions @ means) / np.where(has_data, weights, np.inf)).sum(axis=0)
    series_counts = has_data.sum(axis=0)
    weight_sums = weights.sum(axis=0).clip(FLAT_PRECISION)
    divisors = (weight_sums - np.square(weights).sum(axis=0) / weight_sums).clip(FLAT_PRECISION)
    variances = ((statistics - (series_counts - 1)) / divisors).clip(0, 1 / FLAT_PRECISION)
    # The statistic is chi-squared if the series do not differ.
    degrees_of_freedom = (series_counts - 1).clip(1)
    is_heterogeneous = statistics > degrees_of_freedom + _MIN_HETEROGENEITY_Z_SCORE * np.sqrt(2 * degrees_of_freedom)
    return np.where((series_counts > 1) & is_heterogeneous.any(), variances, 0)
