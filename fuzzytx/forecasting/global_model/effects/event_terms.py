"""The effect of the holidays and events within a step, as a function of the coefficients.

Effects add up on the scale of the linear predictor, with two exceptions on steps of up to a day. Of several holidays on
one day only the strongest counts. And a holiday that lowers a series does not lower a weekday that is already quiet a
second time, except by the share that the overlap coefficient estimates.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.timeseries.covariates import EventCoverage


class Derivatives(NamedTuple):
    """Entries of a Jacobian: the effect at `rows` has the derivative `values` with respect to coefficients `columns`.

    No row occurs twice. The column -1 stands for no coefficient.
    """

    rows: IntArray
    columns: IntArray | int
    values: FloatArray | float


@dataclass(frozen=True, eq=False)
class EventTerms:
    """The coefficients of the terms of an `EventCoverage`. Each array has one entry per term.

    Attributes:
        columns: The index of the term's coefficient, or -1 if it has none.
        parent_columns: For a day off in lieu, the coefficient of its holiday, which its own adds to; otherwise -1.
        is_holiday: Whether the term is a holiday.
        has_regular_day: Whether it is a holiday whose effect was measured on a weekday that is not quiet.
        overlap_column: The coefficient that is 1 if a holiday and a quiet weekday multiply, and 0 if the lower applies.
    """

    columns: IntArray
    parent_columns: IntArray
    is_holiday: BoolArray
    has_regular_day: BoolArray
    overlap_column: int

    def linearize(
        self,
        coverage: EventCoverage,
        series_indices: IntArray,
        coefficients: FloatArray,
        quiet_effects: FloatArray,
        is_multiplicative: BoolArray,
    ) -> tuple[FloatArray, list[Derivatives]]:
        """Return the effect at each step, and its derivatives.

        Args:
            coverage: The events within each step, flat.
            series_indices: The series of each step.
            coefficients: Shape (column_count + 1, series_count), with a last row of zeros for the column -1.
            quiet_effects: The effect of each weekday that is quiet, and 0 for the others; shape (7, series_count).
            is_multiplicative: Whether the effects on each series are logarithms of ratios.
        """
        effects = np.zeros(len(series_indices))
        if not len(coverage.term_indices):
            return effects, []
        rows = np.flatnonzero((coverage.term_indices[0] >= 0)[coverage.pattern_indices])
        patterns = coverage.pattern_indices[rows]
        series_indices = series_indices[rows]
        # The following arrays have shape (slot_count, len(rows)).
        terms = coverage.term_indices[:, patterns]
        columns = np.where(terms >= 0, self.columns[terms], -1)
        parent_columns = np.where(terms >= 0, self.parent_columns[terms], -1)
        full_effects = coefficients[columns, series_indices] + coefficients[parent_columns, series_indices]
        slot_effects, slopes = _scale_by_fractions(
            full_effects, coverage.fractions[:, patterns], is_multiplicative[series_indices]
        )

        weekdays = coverage.weekdays[patterns]
        is_exclusive = (terms >= 0) & self.is_holiday[terms] & (weekdays >= 0)
        strongest_slots = np.where(is_exclusive, np.abs(slot_effects), -1).argmax(axis=0)
        is_counted = ~is_exclusive | (np.arange(len(terms))[:, None] == strongest_slots)
        slot_effects *= is_counted
        slopes *= is_counted

        weekday_effects = quiet_effects[weekdays, series_indices]
        has_overlap = is_exclusive & self.has_regular_day[terms] & (slot_effects < 0) & (weekday_effects < 0)
        overlaps = np.where(has_overlap, np.maximum(slot_effects, weekday_effects), 0).sum(axis=0)
        multiplied_shares = coefficients[self.overlap_column, series_indices]
        slopes *= np.where(has_overlap & (slot_effects > weekday_effects), multiplied_shares, 1)
        effects[rows] = slot_effects.sum(axis=0) - (1 - multiplied_shares) * overlaps

        derivatives = [Derivatives(rows, self.overlap_column, overlaps)]
        for slot_columns in (columns, parent_columns):
            derivatives += [Derivatives(rows, *slot) for slot in zip(slot_columns, slopes, strict=True)]
        return effects, derivatives


def _scale_by_fractions(
    full_effects: FloatArray, fractions: FloatArray, is_multiplicative: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the effect of an event that covers `fractions` of a step, and its derivative by the full effect.

    A step that is half closed has half of its volume, so ratios are averaged, and not their logarithms.
    """
    covered_ratios = fractions * np.exp(np.where(is_multiplicative, full_effects, 0))
    ratios = (1 - fractions) + covered_ratios
    return np.where(is_multiplicative, np.log(ratios), fractions * full_effects), covered_ratios / ratios
