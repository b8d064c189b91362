"""Removes the effects of covariates, holidays and closures before a check, and restores them in its result."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.anomaly.detection_result import DetectionResult
from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.forecasting.global_model.effect_removal import estimate_historical_effects
from fuzzytx.forecasting.global_model.multiplicative_effects import CLOSURE_RATIO
from fuzzytx.timeseries.panel import Panel

# Tolerance at a closed step, as a fraction of the trend. Less is a few incidental sales; more means that it was open.
_CLOSED_STEP_TOLERANCE = 1 / 3


class ExogenousEffects(NamedTuple):
    """The terms in `value = (adjusted + offset) · factor`, aligned with `Panel.values`."""

    factors: FloatArray
    offsets: FloatArray

    @classmethod
    def estimate(cls, panel: Panel, periods: Sequence[float], holdout_steps: int) -> ExogenousEffects:
        """Estimate the effects at every step of `panel`, without the values of its last `holdout_steps`."""
        return cls(*estimate_historical_effects(panel, periods, holdout_steps))

    @property
    def is_closed(self) -> BoolArray:
        """Whether nearly nothing is expected at a step."""
        return self.factors < CLOSURE_RATIO

    def with_closures(self, is_closed: BoolArray) -> ExogenousEffects:
        """Return a copy in which nothing is expected where `is_closed`."""
        return self._replace(factors=np.where(is_closed, 0, self.factors))

    def remove_from(self, panel: Panel) -> Panel:
        """Return `panel` without the effects, and with NaN at the closed steps. A zero stays zero."""
        adjusted = panel.values / np.where(self.is_closed, np.nan, self.factors) - self.offsets * (panel.values != 0)
        return dataclasses.replace(panel, values=adjusted)

    def restore(self, result: DetectionResult, panel: Panel) -> DetectionResult:
        """Convert a `result` for the adjusted values to one for `panel`. The effects count as seasonality."""
        decomposition = result.decomposition
        is_closed = self.is_closed
        expected = (result.expected + self.offsets) * self.factors
        seasonal = (decomposition.trend + decomposition.seasonal + self.offsets) * self.factors - decomposition.trend
        # A closed step is masked in the fit, so it is tested against a fixed tolerance instead.
        tolerance = np.abs(result.level) * _CLOSED_STEP_TOLERANCE
        is_anomaly = np.where(is_closed, np.abs(panel.values - expected) > tolerance, decomposition.is_anomaly)
        low = np.where(is_closed, expected - tolerance, (result.low + self.offsets) * self.factors)
        high = np.where(is_closed, expected + tolerance, (result.high + self.offsets) * self.factors)
        if not (panel.values < 0).any():
            low = low.clip(0)
        decomposition = decomposition._replace(seasonal=seasonal, is_anomaly=is_anomaly)
        return result._replace(decomposition=decomposition, expected=expected, low=low, high=high)
