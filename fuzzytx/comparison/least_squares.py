"""Ordinary least squares on a changing set of regressors, from their cached inner products."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.blas import daxpy

from fuzzytx.core.arrays import FloatArray

# Added to the diagonal of the normalized Gram matrix. A redundant regressor then gets a huge standard error.
_RIDGE = 1e-10


@dataclass(frozen=True, eq=False)
class LinearFit:
    """The regression of `y` on `regressors`, each of shape (rows,).

    Attributes:
        gram: The regressors' inner products with each other.
        moments: Their inner products with `y`.
    """

    y: FloatArray
    regressors: tuple[FloatArray, ...]
    gram: FloatArray
    moments: FloatArray

    @classmethod
    def from_intercept(cls, y: FloatArray) -> LinearFit:
        """Return the regression of `y` on a constant."""
        return cls(y, (), np.empty((0, 0)), np.empty(0)).add_regressors([np.ones(len(y))])

    def add_regressors(self, new_regressors: Sequence[FloatArray]) -> LinearFit:
        """Return the fit with `new_regressors` appended."""
        regressors = (*self.regressors, *new_regressors)
        gram = np.pad(self.gram, (0, len(new_regressors)))
        for i in range(len(self.regressors), len(regressors)):
            gram[i, : i + 1] = gram[: i + 1, i] = [regressors[i] @ other for other in regressors[: i + 1]]
        moments = np.append(self.moments, [regressor @ self.y for regressor in new_regressors])
        return LinearFit(self.y, regressors, gram, moments)

    def select_regressors(self, indices: Sequence[int]) -> LinearFit:
        """Return the fit on the regressors at `indices`."""
        regressors = tuple(self.regressors[index] for index in indices)
        return LinearFit(self.y, regressors, self.gram[np.ix_(indices, indices)], self.moments[list(indices)])

    @cached_property
    def inverse_gram(self) -> FloatArray:
        """(XᵀX)⁻¹."""
        norms = np.sqrt(np.diag(self.gram))
        norms[norms == 0] = 1
        scales = np.outer(norms, norms)
        return np.asarray(np.linalg.inv(self.gram / scales + _RIDGE * np.eye(len(norms))) / scales)

    @cached_property
    def coefficients(self) -> FloatArray:
        """One per regressor."""
        return self.inverse_gram @ self.moments

    @cached_property
    def residuals(self) -> FloatArray:
        """Shape (rows,)."""
        return self.y - self.combine_regressors(self.coefficients)

    @property
    def degrees_of_freedom(self) -> int:
        """The rows less the regressors, and at least 1."""
        return max(1, len(self.y) - len(self.regressors))

    def combine_regressors(self, weights: FloatArray) -> FloatArray:
        """Return the sum of the regressors, each times its weight."""
        total = np.zeros(len(self.y))
        for index in np.flatnonzero(weights):
            total = daxpy(np.asarray(self.regressors[index], np.float64), total, a=weights[index])
        return total

    def compute_influences(self, contrast: FloatArray) -> FloatArray:
        """Return each row's influence on `contrast` · coefficients. Their sum of squares is its HC1 variance."""
        correction = np.sqrt(len(self.y) / self.degrees_of_freedom)
        return self.combine_regressors(correction * self.inverse_gram @ contrast) * self.residuals
