"""The test of whether a saved model fits the rows of an update far worse than it has fitted held-out rows.

The sums of a grid cannot be taken apart again, so one batch in the wrong unit would corrupt the model permanently.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import bdtrc, chdtri

from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray
from fuzzytx.result.glossary import GlossaryEntry

# The RMSE ratio that is "far worse". Seasons and gradual drift, which updates exist to follow, stay below it.
_MAX_ERROR_RATIO = 3
# Such a ratio must also be this improbable for rows of the same source, since a nightly job is tested every night.
_SIGNIFICANCE_LEVEL = 0.001
# The held-out RMSE is replaced by its upper confidence bound at this level, which matters if few rows estimated it.
_REFERENCE_SIGNIFICANCE_LEVEL = 0.01
# Errors below this fraction of the target's range are rounding, so their ratios mean nothing.
_RELATIVE_ERROR_FLOOR = 1e-6

_RMSE_KEY = "rmse_holdout_cumulative"
_ROW_COUNT_KEY = "holdout_rows_cumulative"
GLOSSARY = {
    _RMSE_KEY: GlossaryEntry("Held-out error over the fit and all updates (RMSE)", "results"),
    _ROW_COUNT_KEY: GlossaryEntry("Rows held out over the fit and all updates", "results"),
}


class HeldOutError(NamedTuple):
    """The RMSE of a model on `row_count` rows that it had not been trained on."""

    rmse: float
    row_count: int

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any]) -> HeldOutError:
        """Return the error over a model's fit and all its updates, or else the last one that `summary` records."""
        rmse = summary.get(_RMSE_KEY, summary.get("rmse_holdout"))
        if rmse is None or not math.isfinite(rmse):
            return cls(0, 0)
        return cls(rmse, summary.get(_ROW_COUNT_KEY, summary.get("holdout_rows", 0)))

    @classmethod
    def from_residuals(cls, residuals: FloatArray) -> HeldOutError:
        """Return the error of `residuals`, which may be empty."""
        return cls(metrics.rmse(residuals, np.zeros_like(residuals)) if len(residuals) else 0, len(residuals))

    def merge(self, other: HeldOutError) -> HeldOutError:
        """Return the error on the rows of both."""
        row_count = self.row_count + other.row_count
        terms = (error.rmse * math.sqrt(error.row_count / max(1, row_count)) for error in (self, other))
        return HeldOutError(math.hypot(*terms), row_count)

    def to_summary(self) -> dict[str, Any]:
        """Return the entries that `from_summary` prefers."""
        return {_RMSE_KEY: self.rmse, _ROW_COUNT_KEY: self.row_count}


def is_far_worse(residuals: FloatArray, reference: HeldOutError, target_range: tuple[float, float]) -> bool:
    """Return whether the RMSE of `residuals` is several times that of `reference`, and significantly so.

    The test assumes no distribution, because sales and claims have heavy tails. By Markov's inequality, a row of the
    same source has |residual| >= e with probability at most (rmse / e)², so the number of such rows is at most
    binomial. It is tested at every observed e, which detects a shift of all the rows as well as a few absurd values.
    """
    if not (reference.row_count and len(residuals)):
        return False
    low, high = target_range
    rmse = max(reference.rmse, _RELATIVE_ERROR_FLOOR * high - _RELATIVE_ERROR_FLOOR * low)
    if HeldOutError.from_residuals(residuals).rmse <= _MAX_ERROR_RATIO * rmse:
        return False
    chi_square_quantile = chdtri(reference.row_count, 1 - _REFERENCE_SIGNIFICANCE_LEVEL)
    rmse_bound = rmse * math.sqrt(reference.row_count / chi_square_quantile)
    descending_errors = np.sort(np.abs(residuals))[::-1]
    tail_probabilities = np.square(rmse_bound / np.maximum(descending_errors, rmse_bound))
    p_values = bdtrc(np.arange(len(residuals)), len(residuals), tail_probabilities)
    return bool(p_values.min() < _SIGNIFICANCE_LEVEL)
