"""A sparse, robust linear relation between a column and other numbers.

Unlike a boosted model, it reproduces a sum or a product exactly, and extrapolates it to the largest rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzytx.core.arrays import FloatArray

# The terms are selected on values clipped to these quantiles, so that wrong cells have no leverage.
_CLIPPING_QUANTILES = (0.03, 0.97)
_MAX_TERM_COUNT = 16
_MIN_ROWS_PER_TERM = 8
# The squared t statistic that a term needs. A needless term would pass its own column's errors on to this one.
_MIN_F_STATISTIC = 20
# Each refit keeps the rows within this many median absolute residuals: about 4 standard deviations.
_INLIER_RESIDUAL_RATIO = 6
_REFIT_COUNT = 4
_COLLINEARITY_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class LinearRelation:
    """y = intercept + Σ coefficient · (x[field] - center) / spread, in which a missing x is its center."""

    field_indices: list[int]
    centers: FloatArray
    spreads: FloatArray
    coefficients: FloatArray
    intercept: float

    @classmethod
    def fit(cls, x: FloatArray, candidate_indices: Sequence[int], y: FloatArray) -> LinearRelation:
        """Fit `y` on a few of the fields `candidate_indices` of `x`, shape (fields, rows)."""
        indices = np.array([j for j in candidate_indices if not np.isnan(x[j]).all()], int)
        variables = np.vstack([x[indices], y])
        low, centers, high = np.nanquantile(variables, [_CLIPPING_QUANTILES[0], 0.5, _CLIPPING_QUANTILES[1]], axis=1)
        spreads = np.where(high > low, high - low, 1)
        standardized = _standardize(variables, centers, spreads)
        clipped = standardized.clip(((low - centers) / spreads)[:, None], ((high - centers) / spreads)[:, None])
        terms = _select_terms(clipped)
        ones = np.ones(len(y))
        weights = np.linalg.lstsq(np.vstack([clipped[terms], ones]).T, clipped[-1])[0]
        design = np.vstack([standardized[terms], ones]).T
        for _ in range(_REFIT_COUNT):
            errors = np.abs(standardized[-1] - design @ weights)
            is_inlier = errors <= _INLIER_RESIDUAL_RATIO * np.median(errors)
            weights = np.linalg.lstsq(design[is_inlier], standardized[-1, is_inlier])[0]
        weights = weights * spreads[-1]
        return cls(indices[terms].tolist(), centers[terms], spreads[terms], weights[:-1], centers[-1] + weights[-1])

    def predict(self, x: FloatArray) -> FloatArray:
        """Return y for `x`, shape (fields, rows)."""
        return self.intercept + self.coefficients @ _standardize(x[self.field_indices], self.centers, self.spreads)


def _standardize(x: FloatArray, centers: FloatArray, spreads: FloatArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return np.nan_to_num((x - centers[:, None]) / spreads[:, None], posinf=0, neginf=0)


def _select_terms(variables: FloatArray) -> list[int]:
    """Return the indices of the `variables` that forward selection picks to predict the last one."""
    row_count = variables.shape[1]
    centered = variables - variables.mean(axis=1, keepdims=True)
    covariance = centered @ centered.T
    min_variances = _COLLINEARITY_TOLERANCE * np.diag(covariance)
    terms: list[int] = []
    while len(terms) < min(_MAX_TERM_COUNT, row_count // _MIN_ROWS_PER_TERM, len(variables) - 1):
        variances = np.diag(covariance)
        is_usable = variances > min_variances
        gains = np.where(is_usable, covariance[-1] ** 2 / np.where(is_usable, variances, 1), 0)[:-1]
        best = int(gains.argmax())
        if not is_usable[-1] or gains[best] * (row_count - len(terms) - 2) <= _MIN_F_STATISTIC * (
            variances[-1] - gains[best]
        ):
            break
        terms.append(best)
        covariance = covariance - np.outer(covariance[best], covariance[best]) / variances[best]
    return terms
