"""The weekdays, hours or months at which a series is zero because it is closed.

Their exact zeros would distort the noise model of the open steps, so they are masked in the fit. A phase is a position
in the seasonal cycle.
"""

import numpy as np

from fuzzytx.core.arrays import BoolArray
from fuzzytx.timeseries.panel import Panel

# A phase is judged by this many last cycles. Fewer notice a new closing day sooner, but close quiet phases at random.
_RECENT_CYCLE_COUNT = 8
# The fewest zeros that show a closure.
_MIN_ZERO_COUNT = 3
# A closed phase may have been open in this fraction of those cycles, such as on one Sunday.
_MAX_OPEN_FRACTION = 0.15
# With a larger fraction of zeros at the other phases, a phase may be all zeros at random.
_MAX_OPEN_ZERO_FRACTION = 0.05


def mark_closed_phases(panel: Panel, history: Panel, cycle_length: int) -> BoolArray:
    """Mark the zeros of `history` at its closed phases, and all the later steps of `panel` at those phases.

    The series of `history` are prefixes of those of `panel`. The result is aligned with `panel.values`.
    """
    is_closed = np.zeros(len(panel.values), bool)
    if cycle_length == 1 or not (history.values == 0).any():
        return is_closed
    # The last observation is the reference, since a masked outage may fill the last cycles.
    observed_indices = np.where(np.isnan(history.values), -1, np.arange(len(history.values)))
    ends = np.maximum(np.maximum.accumulate(observed_indices)[history.ends - 1] + 1, history.starts)
    recent = history.drop_last(history.ends - ends)
    cycle_count = min(_RECENT_CYCLE_COUNT, int(recent.lengths.max()) // cycle_length + 1)
    cycles = recent.to_block(cycle_count * cycle_length).reshape(cycle_count, cycle_length, -1)
    # Shape (phases, series).
    zero_counts = (cycles == 0).sum(axis=0)
    observed_counts = (~np.isnan(cycles)).sum(axis=0)
    is_mostly_zero = zero_counts >= (1 - _MAX_OPEN_FRACTION) * observed_counts
    open_zero_counts = zero_counts.sum(axis=0, where=~is_mostly_zero)
    is_regular = open_zero_counts < _MAX_OPEN_ZERO_FRACTION * observed_counts.sum(axis=0, where=~is_mostly_zero)
    is_closed_phase = is_mostly_zero & (zero_counts >= _MIN_ZERO_COUNT) & is_regular

    indices = panel.get_all_indices()
    series_indices = np.repeat(np.arange(len(panel)), panel.lengths)
    is_at_closed_phase = is_closed_phase[(indices - ends[series_indices]) % cycle_length, series_indices]
    is_closed[indices] = is_at_closed_phase & ((panel.values[indices] == 0) | (indices >= history.ends[series_indices]))
    return is_closed
