"""The parts of the gap. Each regressor accounts for its coefficient times the gap in its own mean."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fuzzytx.comparison.estimates import Estimate, SamplingDesign
from fuzzytx.comparison.rate_search import RateModel
from fuzzytx.comparison.segments import BinnedField, Condition, Segment
from fuzzytx.core.arrays import FloatArray

type Effect = Literal["mix", "rate", "volume"]

# A column with a smaller share of all the parts' magnitudes is counted among the other columns, even if significant.
_MIN_NAMED_SHARE = 0.01
# The level at which a column is named once the mix of the unnamed ones together is significant.
_FOLLOW_UP_LEVEL = 0.05
# Of a segment and its complement, which explain a mix equally, this favors the one that grew.
_GROWTH_PREFERENCE = 1 + 1e-6


class GapPart(NamedTuple):
    """One part of the gap.

    Attributes:
        effect: Its kind.
        segment: For a rate, the rows whose rate changed. For a mix, the segment whose share matters most to it. It has
            no conditions for the volume, for the rate of all rows, and for the mix of the columns that are not named.
        estimate: Its size.
        is_significant: Whether it passed its test.
    """

    effect: Effect
    segment: Segment
    estimate: Estimate
    is_significant: bool


@dataclass(frozen=True, kw_only=True)
class Decomposition:
    """The gap between two means or sums, and its parts, which add up to it.

    Attributes:
        values: The baseline's and the current group's mean or sum.
        difference: The second minus the first.
        parts: The parts.
        total_rate: The sum of the rates, which is the gap at an equal mix and volume.
        is_gap_significant: Whether the means differ significantly.
    """

    values: tuple[float, float]
    difference: Estimate
    parts: list[GapPart]
    total_rate: GapPart
    is_gap_significant: bool

    @property
    def has_finding(self) -> bool:
        """Whether the gap or any part of it is significant."""
        return self.is_gap_significant or any(part.is_significant for part in self.parts)


class PartEstimator:
    """Estimates the parts of the gap in the mean of `model.fit.y`.

    Args:
        model: The fitted model.
        mix_columns: For each mix regressor after the intercept, the columns that share it.
        design: The groups and clusters.
    """

    def __init__(self, model: RateModel, mix_columns: Sequence[Sequence[str]], design: SamplingDesign) -> None:
        self._model = model
        self._design = design
        self._regressor_gaps = np.array([design.contrast @ regressor for regressor in model.fit.regressors])
        owners = dict(enumerate(mix_columns, 1))
        owners |= {model.get_rate_index(segment) - 1: segment.column_names for segment in model.segments}
        self._column_shares: dict[str, FloatArray] = {}
        for index, column_names in owners.items():
            for name in column_names:
                self._column_shares.setdefault(name, self._select_regressors())[index] += 1 / len(column_names)

    def _select_regressors(self, *indices: int) -> FloatArray:
        return np.isin(np.arange(len(self._regressor_gaps)), indices).astype(float)

    def _estimate_part(self, shares: FloatArray, *, is_remainder: bool = False) -> Estimate:
        """Estimate the gap in a sum of `shares` of the terms or, with `is_remainder`, in the target less that sum."""
        fit = self._model.fit
        values = fit.combine_regressors(shares * fit.coefficients)
        influences = fit.compute_influences(shares * self._regressor_gaps)
        if is_remainder:
            return self._design.estimate_gap(fit.y - values, -influences)
        return self._design.estimate_gap(values, influences)

    def _sum_column_shares(self, names: Sequence[str]) -> FloatArray:
        return sum((self._column_shares[name] for name in names), self._select_regressors())

    def list_mix_parts(self, binned_fields: Sequence[BinnedField], significance_level: float) -> list[GapPart]:
        """Return the mix of each column that is significant among all inputs, and then that of the others together."""
        fit = self._model.fit
        column_count = len({binned_field.field.column for binned_field in binned_fields})
        estimates = {name: self._estimate_part(shares) for name, shares in self._column_shares.items()}
        total_size = max(
            sum(abs(estimate.value) for estimate in estimates.values()), abs(self._design.contrast @ fit.y)
        )
        material_names = [name for name in estimates if abs(estimates[name].value) >= _MIN_NAMED_SHARE * total_size]

        def split_columns(level: float) -> tuple[list[str], list[GapPart]]:
            """Return the columns that pass at `level`, and the part of the others if there are any."""
            names = [name for name in material_names if estimates[name].p_value * column_count <= level]
            if len(names) == len(estimates):
                return names, []
            estimate = self._estimate_part(self._sum_column_shares([name for name in estimates if name not in names]))
            return names, [GapPart("mix", Segment(), estimate, estimate.p_value <= significance_level)]

        names, other_parts = split_columns(significance_level)
        if other_parts and other_parts[0].is_significant:
            # Some other column is then known to matter, so naming it no longer adds to the risk of a false finding.
            names, other_parts = split_columns(_FOLLOW_UP_LEVEL)
        parts = []
        for name in names:
            effects = fit.combine_regressors(self._column_shares[name] * fit.coefficients)
            column_fields = [binned_field for binned_field in binned_fields if binned_field.field.column == name]
            segment = _find_main_segment(column_fields, effects * math.copysign(1, estimates[name].value), self._design)
            parts.append(GapPart("mix", segment, estimates[name], is_significant=True))
        return parts + other_parts

    def list_rate_parts(self, significance_level: float) -> list[GapPart]:
        """Return the rate of each segment, and then the remainder as the rate of all rows."""
        indices = [self._model.get_rate_index(segment) for segment in self._model.segments]
        parts = [
            GapPart("rate", segment, self._estimate_part(self._select_regressors(index)), is_significant=True)
            for segment, index in zip(self._model.segments, indices, strict=True)
        ]
        return [*parts, self.estimate_remaining_rate(significance_level, indices)]

    def estimate_remaining_rate(self, significance_level: float, excluded_indices: Sequence[int] = ()) -> GapPart:
        """Return the gap less the mix, and less the rate regressors at `excluded_indices`."""
        shares = self._sum_column_shares(list(self._column_shares)) + self._select_regressors(*excluded_indices)
        estimate = self._estimate_part(shares, is_remainder=True)
        return GapPart("rate", Segment(), estimate, estimate.p_value <= significance_level)


def _find_main_segment(binned_fields: Sequence[BinnedField], effects: FloatArray, design: SamplingDesign) -> Segment:
    """Return the segment with the largest (change of share) × (mean of `effects` inside - mean outside)."""
    best_scores = {}
    for binned_field in binned_fields:
        ranges = binned_field.simple_ranges
        counts, share_changes, sums = (
            ranges.sum_bins(binned_field.sum_by_bin(weights)) for weights in (None, design.contrast, effects)
        )
        other_counts = len(effects) - counts
        scores = share_changes * (sums / counts.clip(1) - (effects.sum() - sums) / other_counts.clip(1))
        scores *= np.where(share_changes > 0, _GROWTH_PREFERENCE, 1)
        best = int(np.where((counts > 0) & (other_counts > 0), scores, -np.inf).argmax())
        best_scores[Condition(binned_field, frozenset(range(ranges.starts[best], ranges.stops[best])))] = scores[best]
    return Segment((max(best_scores, key=best_scores.__getitem__),))


def convert_to_sums(
    means: Decomposition, y: FloatArray, unit: float, design: SamplingDesign, significance_level: float
) -> Decomposition:
    """Return the decomposition of the gap in the sums: Δ(nȳ) = Δn · mean(ȳ) + mean(n) · Δȳ.

    The row counts are Poisson variables, unless they are equal, which is taken to be by design. `unit` is the
    standard deviation of `y`.
    """
    baseline_count, current_count = design.row_counts
    mean_count = (baseline_count + current_count) / 2
    values = (float(y[~design.is_current].sum()), float(y[design.is_current].sum()))

    def scale_part(part: GapPart) -> GapPart:
        return part._replace(estimate=part.estimate.rescale(mean_count))

    count_influences = np.where(design.is_current, 1.0, -1.0) * (baseline_count != current_count)
    count_change = design.build_estimate(current_count - baseline_count, count_influences)
    mean_value = sum(means.values) / 2
    volume_size = count_change.value * mean_value
    group_means = np.where(design.is_current, *means.values[::-1])
    deviations = (y - group_means) / unit
    volume_influences = (
        count_influences * (mean_value / unit) + count_change.value / 2 * abs(design.contrast) * deviations
    )
    volume = design.build_estimate(volume_size / unit, volume_influences).rescale(unit)
    if baseline_count == current_count:
        volume = volume._replace(standard_error=0.0)
    sum_influences = volume_influences + mean_count * design.contrast * deviations
    return Decomposition(
        values=values,
        difference=design.build_estimate(0, sum_influences).rescale(unit)._replace(value=values[1] - values[0]),
        parts=[
            GapPart("volume", Segment(), volume, count_change.p_value <= significance_level),
            *map(scale_part, means.parts),
        ],
        total_rate=scale_part(means.total_rate),
        is_gap_significant=means.is_gap_significant,
    )
