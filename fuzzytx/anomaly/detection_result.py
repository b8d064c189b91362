"""The outcome of anomaly detection, for each value of a panel."""

from typing import NamedTuple

import numpy as np

from fuzzytx.anomaly.decomposition import SeriesDecomposition
from fuzzytx.core.arrays import BoolArray, FloatArray


class DetectionResult(NamedTuple):
    """A decomposition and the outcome of the check. The arrays are aligned with `Panel.values`.

    Attributes:
        expected: The trend plus the seasonality or, for a checked step, its forecast from the steps before it.
        level: `expected` without the seasonality.
        low: The lower bound of the expected range, or NaN for a value that was not tested.
        high: The upper bound, likewise.
        is_window_anomaly: Whether a value within its range is an anomaly because of its window's mean score.
        is_cross_series_anomaly: Whether a value within its range is an anomaly because of the mean of all series.
        is_outage: Whether a value is an anomaly because it continues an outage.
    """

    decomposition: SeriesDecomposition
    expected: FloatArray
    level: FloatArray
    low: FloatArray
    high: FloatArray
    is_window_anomaly: BoolArray
    is_cross_series_anomaly: BoolArray
    is_outage: BoolArray

    @property
    def reference_values(self) -> FloatArray:
        """What each value was compared with: `expected` or, for a window anomaly, the forecast of the whole window."""
        return np.where(self.is_window_anomaly, self.decomposition.trend + self.decomposition.seasonal, self.expected)

    @classmethod
    def from_decomposition(cls, decomposition: SeriesDecomposition) -> DetectionResult:
        """Return a result in which no value has an expected range."""
        value_count = len(decomposition.trend)
        low, high = np.full((2, value_count), np.nan)
        expected = decomposition.trend + decomposition.seasonal
        return cls(decomposition, expected, decomposition.trend.copy(), low, high, *np.zeros((3, value_count), bool))
