"""The stored result of hierarchical reconciliation: the adjustments that make forecasts sum to their totals."""

from dataclasses import dataclass

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray

TOTAL_KEY = "(all)"
"""A total's value in each key column that it sums over."""


@dataclass(frozen=True, eq=False)
class ReconciliationOffsets:
    """The adjustments to the forecasts of one hierarchy level, over the reconciled horizon.

    Attributes:
        first_steps: Each series' first reconciled step, counted from its last value.
        offsets: Added to the forecasts; shape (series, steps), starting at `first_steps`.
        error_scale_factors: Multiply the error scales; same shape.
        is_discontinued: Marks the series that are forecast as 0, with zero-width intervals.
    """

    first_steps: IntArray
    offsets: FloatArray
    error_scale_factors: FloatArray
    is_discontinued: BoolArray

    @classmethod
    def from_steps(
        cls, steps: IntArray, offsets: FloatArray, error_scale_factors: FloatArray, is_discontinued: BoolArray
    ) -> ReconciliationOffsets:
        """Store `offsets` and `error_scale_factors` at `steps`, which may skip. All have shape (series, horizon)."""
        step_indices = steps - steps[:, :1]
        shape = len(steps), step_indices.max() + 1
        dense_offsets = np.zeros(shape)
        dense_factors = np.ones(shape)
        np.put_along_axis(dense_offsets, step_indices, np.nan_to_num(offsets) * ~is_discontinued[:, None], axis=1)
        np.put_along_axis(dense_factors, step_indices, error_scale_factors, axis=1)
        return cls(steps[:, 0], dense_offsets, dense_factors, is_discontinued)

    def is_reconciled(self, series_indices: IntArray, steps: IntArray) -> BoolArray:
        """Return a mask of the (series, step) pairs within the reconciled horizon."""
        first_steps = self.first_steps[series_indices]
        return np.asarray((steps >= first_steps) & (steps < first_steps + self.offsets.shape[1]))

    def get_adjustments(self, series_indices: IntArray, steps: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the offset and the error scale factor of each (series, step) pair; 0 and 1 outside the horizon."""
        step_indices = (steps - self.first_steps[series_indices]).clip(0, self.offsets.shape[1] - 1)
        is_reconciled = self.is_reconciled(series_indices, steps)
        return (
            self.offsets[series_indices, step_indices] * is_reconciled,
            np.where(is_reconciled, self.error_scale_factors[series_indices, step_indices], 1),
        )
