"""The effect of one covariate: a coefficient for each category, or a response curve for a number."""

from dataclasses import dataclass

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.forecasting.global_model.block import compute_nanmean
from fuzzytx.timeseries.covariates import EXTRAPOLATION_MARGIN

# The quantiles at which a response curve can bend. More follow a sharper bend, with more noise.
_NODE_QUANTILES = (0.1, 0.35, 0.65, 0.9)
# A covariate that stays above this fraction of its mean in each series, as a price does, enters as a logarithm.
_MIN_LOGARITHMIC_RATIO = 0.2
# Any other positive one does unless that makes it more skewed by this much, as it does a humidity near 0.
_MAX_ADDED_SKEWNESS = 0.5
# A power law continues to this multiple beyond the history. It also bounds the logarithm of a future value of 0.
_MAX_EXTRAPOLATION_FACTOR = 10


@dataclass(frozen=True, eq=False)
class CategoryTerms:
    """The coefficients of a binary or categorical covariate.

    Attributes:
        feature_index: Its index among the exogenous columns.
        baseline_code: The code that the others are compared with.
        columns: The coefficient of each code, or -1 for the baseline and for a code that has no history.
    """

    feature_index: int
    baseline_code: int
    columns: IntArray

    def get_columns(self, codes: Array) -> IntArray:
        """Return the coefficient of each of `codes`; -1 for a missing or unseen code."""
        is_valid = (codes >= 0) & (codes < len(self.columns))
        return np.where(is_valid, self.columns[np.where(is_valid, codes, 0).astype(int)], -1)


@dataclass(frozen=True, eq=False)
class ResponseCurve:
    """The response to a numeric covariate: a slope, plus an inverse F-transform of the departures from it.

    Attributes:
        feature_index: Its index among the exogenous columns.
        first_column: The coefficient of the slope. Those of the inner nodes follow it.
        is_logarithmic: Whether the covariate enters as a logarithm, so that the slope is an elasticity.
        is_relative: Whether the logarithm is centered in each series, so that series of different magnitudes share it.
        nodes: The nodes of a triangular partition of the transformed covariate, from its minimum to its maximum.
        scale: The standard deviation of the transformed covariate, which is the unit of the slope.
    """

    feature_index: int
    first_column: int
    is_logarithmic: bool
    is_relative: bool
    nodes: FloatArray
    scale: float

    @classmethod
    def from_history(
        cls, feature_index: int, first_column: int, values: Array, allow_logarithm: bool
    ) -> ResponseCurve | None:
        """Build the curve of a covariate with the history `values`, a block; None if it is constant or missing."""
        values = values.astype(float)
        observed_mask = ~np.isnan(values)
        if not observed_mask.any():
            return None
        is_logarithmic = allow_logarithm and not (values <= 0).any() and _is_logarithm_suitable(values)
        if is_logarithmic:
            values = np.log(values)
        is_relative = is_logarithmic and values.shape[1] > 1
        sample = (values - is_relative * compute_nanmean(values))[observed_mask]
        nodes = np.unique(np.quantile(sample, [0, *_NODE_QUANTILES, 1], method="nearest"))
        if np.ptp(nodes) <= 1e-9 * np.abs(values[observed_mask]).max():
            return None
        return cls(feature_index, first_column, is_logarithmic, is_relative, nodes, float(sample.std()))

    @property
    def columns(self) -> IntArray:
        """The coefficients of the slope and of the inner nodes."""
        return self.first_column + np.arange(len(self.nodes) - 1)

    def compute_centers(self, values: Array) -> FloatArray:
        """Return what `compute_basis` subtracts in each series of the block `values`."""
        if not self.is_relative:
            return np.zeros(values.shape[1])
        return compute_nanmean(np.log(np.where(values > 0, values, np.nan).astype(float)))

    def compute_basis(self, values: Array, centers: FloatArray) -> FloatArray:
        """Return the regressors of `values`, shape (len(columns), *values.shape). They are NaN for a missing value."""
        positions = values.astype(float)
        if self.is_logarithmic:
            positions = np.log(np.maximum(positions, np.finfo(float).tiny)) - centers
            margin = np.log(_MAX_EXTRAPOLATION_FACTOR)
        else:
            margin = EXTRAPOLATION_MARGIN * np.ptp(self.nodes)
        positions = positions.clip(self.nodes[0] - margin, self.nodes[-1] + margin)
        memberships = [np.interp(positions, self.nodes, peak) for peak in np.eye(len(self.nodes))[1:-1]]
        return np.array([positions / self.scale, *memberships])


def _is_logarithm_suitable(values: FloatArray) -> bool:
    """Whether the positive block `values`, relative to each series' mean, avoids 0 or is symmetric in logarithms."""
    relative_values = (values / compute_nanmean(values))[~np.isnan(values)]
    if relative_values.min() > _MIN_LOGARITHMIC_RATIO:
        return True
    added_skewness = abs(_compute_skewness(np.log(relative_values))) - abs(_compute_skewness(relative_values))
    return added_skewness < _MAX_ADDED_SKEWNESS


def _compute_skewness(values: FloatArray) -> float:
    deviations = values - values.mean()
    squares = np.square(deviations)
    return float(np.mean(squares * deviations) / (squares.mean() ** 1.5 + 1e-30))
