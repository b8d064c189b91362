"""The steps at which the model of each series is refitted.

A checked step is judged by the last fit before it. The schedule depends only on the step's number and on the count of
the series' earlier values, never on the check window, so a step gets the same fit in every window that contains it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fuzzytx.anomaly.constants import SETTINGS
from fuzzytx.core.arrays import BoolArray, IntArray
from fuzzytx.timeseries.panel import Panel

# The interval between fits is at most the count of values over this. Larger keeps a fit fresher, and needs more fits.
_HISTORY_DIVISOR = 8
# It is also at most this many of the shortest cycles, or this many steps if that is more.
_MAX_INTERVAL_CYCLES = 4
_MIN_INTERVAL_LIMIT = 32


class WindowPosition(NamedTuple):
    """Where the check window lies.

    Attributes:
        size: The number of steps in it.
        end_offsets: Shape (series,). The number of steps from each series' last value to the window's last step.
        last_step: The number of that step.
    """

    size: int
    end_offsets: IntArray
    last_step: int

    def truncate(self, panel: Panel, lookback: IntArray | int) -> Panel:
        """Return `panel` without the steps that lie within `lookback` steps of the window's end."""
        return panel.drop_last((lookback - self.end_offsets).clip(0))


class Refit(NamedTuple):
    """One fit of the series that are due for one. A lookback is a number of steps before the end of the window.

    Attributes:
        lookback: The lookback at which the fitted history ends.
        series_indices: The series that are fitted.
        next_lookbacks: For each of them, the lookback of its next fit, or 0.
        is_needed: For each of them, whether this fit is the last before the window, or a later one.
        tested_count: The number of series in the whole panel that have enough history to be tested.
    """

    lookback: int
    series_indices: IntArray
    next_lookbacks: IntArray
    is_needed: BoolArray
    tested_count: int


def iter_refits(panel: Panel, position: WindowPosition, shortest_period: float) -> Iterator[Refit]:
    """Yield the fits that the window needs, the latest first."""
    max_interval = max(_MIN_INTERVAL_LIMIT, int(_MAX_INTERVAL_CYCLES * shortest_period))
    cumulative_counts = np.concatenate([[0], np.cumsum(~np.isnan(panel.values))])
    next_lookbacks = np.zeros(len(panel), int)
    lookback = 0
    while (is_needed := next_lookbacks < position.size).any():
        lookback += 1
        counts = cumulative_counts[position.truncate(panel, lookback).ends] - cumulative_counts[panel.starts]
        # The intervals are powers of two, so that series of different ages share their fits.
        intervals = 2 ** np.log2((counts // _HISTORY_DIVISOR).clip(1, max_interval)).astype(int)
        is_due = (position.last_step + 1 - lookback) % intervals == 0
        is_testable = counts >= SETTINGS.min_history_count
        # A series that is too short to test is fitted once, for the components of its history.
        is_fitted = is_due & (counts > 0) & (is_testable | (lookback >= position.size))
        if (is_fitted & is_needed).any():
            indices = np.flatnonzero(is_fitted)
            yield Refit(lookback, indices, next_lookbacks[indices], is_needed[indices], int(is_testable.sum()))
        next_lookbacks[is_due] = lookback
