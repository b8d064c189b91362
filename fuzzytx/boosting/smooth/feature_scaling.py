"""Map each feature to the positions on which terms put their uniformly spaced nodes.

A numeric feature's position is a weighted mean of its rank scale and its min-max scale, so that the nodes follow the
density of the data while distances are partly preserved. A categorical feature's position is its code.
"""

from dataclasses import dataclass

import numpy as np

from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.core import kernels
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.data.features import Features

_SAMPLE_SIZE = 20_000  # rows that estimate the ranks; more take longer to sort
_REFERENCE_QUANTILE_COUNT = 256  # more center the effects more precisely, and enlarge the model file


@dataclass(frozen=True, eq=False)
class FeatureScale:
    """A piecewise-linear map from a feature's values to positions.

    Attributes:
        knots: Strictly increasing values, in the feature's own units.
        positions: The position of each knot: in [0, 1] for a numeric feature, the code for a categorical one.
        reference_positions: Evenly spaced quantiles of the training positions, with NaN for the missing fraction.
        category_count: The number of categories, or 0 for a numeric feature.
        distinct_count: The number of distinct non-missing values in the sample that the scale was fitted on.
        has_missing: Whether the training data had missing values.
    """

    knots: FloatArray
    positions: FloatArray
    reference_positions: FloatArray
    category_count: int
    distinct_count: int
    has_missing: bool

    def __post_init__(self) -> None:
        if not (self.knots.ndim == 1 and len(self.knots) and self.knots.shape == self.positions.shape):
            raise ValueError(
                "knots and positions must be non-empty 1-D arrays of equal length; "
                f"got shapes {self.knots.shape} and {self.positions.shape}"
            )
        if not (self.reference_positions.ndim == 1 and len(self.reference_positions)):
            raise ValueError(
                f"reference_positions must be a non-empty 1-D array; got shape {self.reference_positions.shape}"
            )
        if not (np.diff(self.knots) > 0).all():
            raise ValueError(f"knots must be strictly increasing; got a difference of {np.diff(self.knots).min()}")

    def transform_values(self, values: FloatArray, out: Array) -> None:
        """Write the positions of `values`, which are in the feature's own units, to `out`."""
        if self.category_count:
            out[:] = values
        else:
            kernels.interpolate_linear(values, self.knots, self.positions, out)

    def invert_positions(self, positions: FloatArray) -> FloatArray:
        """Convert `positions` back to the feature's own units."""
        return positions if self.category_count else np.interp(positions, self.positions, self.knots)


def fit_feature_scales(features: Features, rng: np.random.Generator) -> list[FeatureScale]:
    """Fit one scale per feature, on a random sample of the rows if the table is large."""
    row_count = features.row_count
    rows = np.sort(rng.integers(row_count, size=_SAMPLE_SIZE)) if row_count > _SAMPLE_SIZE else slice(None)
    sample = features.get_block(rows)
    sample.sort(axis=1)
    quantile_ranks = (np.arange(_REFERENCE_QUANTILE_COUNT) + 0.5) * sample.shape[1] / _REFERENCE_QUANTILE_COUNT
    quantile_indices = quantile_ranks.astype(int)
    scales = []
    for values, category_count, low, high, has_missing in zip(
        sample, features.category_counts, *features.bounds, strict=True
    ):
        if category_count:
            knots = positions = np.array([0.0, category_count])
            reference_positions = values[quantile_indices]
            distinct_count = category_count
        else:
            knots, positions, distinct_count = _fit_knots(values, low, high)
            reference_positions = np.interp(values[quantile_indices], knots, positions)
        scales.append(
            FeatureScale(knots, positions, reference_positions, category_count, distinct_count, bool(has_missing))
        )
    return scales


def _fit_knots(sorted_values: FloatArray, low: float, high: float) -> tuple[FloatArray, FloatArray, int]:
    """Return a numeric feature's knots, positions and distinct count, from a sample and the full table's bounds."""
    observed = np.nan_to_num(np.concatenate([[low], sorted_values[~np.isnan(sorted_values)], [high]]))
    run_starts = np.flatnonzero(np.concatenate([[True], observed[1:] != observed[:-1]]))
    distinct_values = observed[run_starts]
    # Twice the midrank of each run of ties; the factor cancels in the normalization.
    ranks = run_starts + np.append(run_starts[1:], len(observed))
    rank_weight = SETTINGS.rank_weight
    positions = rank_weight * _normalize_range(ranks) + (1 - rank_weight) * _normalize_range(distinct_values)
    is_knot = np.ones(len(distinct_values), bool)
    if len(distinct_values) > SETTINGS.knot_count:
        is_knot[1:-1] = np.diff((positions * (SETTINGS.knot_count - 1)).astype(int))[:-1] > 0
        # A frequent value or an outlier leaves a wide interval between positions, and both its ends need a knot.
        is_knot[:-1] |= np.diff(positions) > 1 / SETTINGS.knot_count
    return distinct_values[is_knot], positions[is_knot], len(distinct_values)


def _normalize_range(sorted_values: Array) -> FloatArray:
    """Map sorted values linearly to [0, 1]. They are halved first, so that the differences cannot overflow."""
    half_range = sorted_values[-1] / 2 - sorted_values[0] / 2
    return np.asarray((sorted_values / 2 - sorted_values[0] / 2) / (half_range or 1))
