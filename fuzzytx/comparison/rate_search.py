"""The search for segments whose rate changed: forward selection by a score test, and backward by a Wald test.

With g = 1 in the current group and 0 in the baseline, the model is

    y = Σ mix terms + (g - ½) · scale(x) · (δ₀ + Σ δₛ · [x in segment s]).

The scale is 1 for a change by an amount, or the row's expected value for a change by a percentage. Centering g makes
the mix terms describe the average of the two groups, as in Kitagawa's decomposition.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from fuzzytx.comparison.estimates import NEGLIGIBLE_ERROR, Estimate, SamplingDesign
from fuzzytx.comparison.least_squares import LinearFit
from fuzzytx.comparison.segments import BinnedField, Condition, Segment
from fuzzytx.core import parallel
from fuzzytx.core.arrays import FloatArray, IntArray

# More segments make a report too long to read, and each costs a pass over the rows.
_MAX_SEGMENT_COUNT = 8
_MAX_STEP_COUNT = 12
# Each group needs this many rows in a segment, and as many outside it, for the normal approximation.
_MIN_SEGMENT_ROWS = 5
# The search ends at a segment whose χ² is below this share of the first one's. In a large table such a remnant, as of a
# threshold between two bin edges, is significant but immaterial.
_MIN_RELATIVE_GAIN = 0.02
# The share of the significance level for segments of two conditions. Those of one get the rest.
_PAIR_LEVEL_SHARE = 0.2
# A change with a larger p-value counts as none.
_NO_CHANGE_LEVEL = 0.01


@dataclass(frozen=True, eq=False)
class RateModel:
    """A fit whose last regressors are the rate of all rows and then, for each segment, its indicator and its rate.

    Attributes:
        segments: For each segment, the Bonferroni factor of the search that found it.
    """

    fit: LinearFit
    segments: dict[Segment, float]

    def get_rate_index(self, segment: Segment) -> int:
        """Return the index of the regressor of a segment's rate. That of its indicator is one less."""
        index = list(self.segments).index(segment) + 1 if segment.conditions else 0
        return len(self.fit.regressors) - 1 - 2 * (len(self.segments) - index)

    def compute_rate_values(self) -> FloatArray:
        """Return the sum of the rate terms for each row."""
        indices = [self.get_rate_index(segment) for segment in (Segment(), *self.segments)]
        return self.fit.combine_regressors(self.fit.coefficients * np.isin(np.arange(len(self.fit.moments)), indices))

    def rank_parsimony(self) -> tuple[int, float]:
        """Return a sort key that prefers fewer segments, and then a smaller sum of squared residuals."""
        return len(self.segments), float(self.fit.residuals @ self.fit.residuals)


class _Candidate(NamedTuple):
    """A segment, with the logarithm of its p-value after the Bonferroni correction by `test_count`."""

    log_p_value: float
    chi_squared: float
    test_count: float
    segment: Segment


class RateSearch:
    """A search under one scale.

    Args:
        mix_fit: The regression on the mix terms.
        binned_fields: The inputs.
        design: The groups and clusters.
        propensities: Each row's estimated probability of being in the current group.
        scale: Each row's multiplier of the rates.
    """

    def __init__(
        self,
        mix_fit: LinearFit,
        binned_fields: Sequence[BinnedField],
        design: SamplingDesign,
        propensities: FloatArray,
        scale: FloatArray,
    ) -> None:
        self._binned_fields = binned_fields
        self._design = design
        self._scale = scale
        self._rate_regressor = (design.is_current - 0.5) * scale
        self._instrument = (design.is_current - propensities) * scale
        self._base_model = RateModel(mix_fit.add_regressors([self._rate_regressor]), {})

    def find_segments(self, significance_level: float) -> RateModel:
        """Return the model with the segments that are significant, after a correction for the whole search."""
        model = self._base_model
        visited: set[frozenset[Segment]] = {frozenset()}
        min_chi_squared = 0.0
        for _ in range(_MAX_STEP_COUNT):
            candidate = self._find_best_candidate(model)
            if (
                candidate is None
                or candidate.log_p_value > math.log(significance_level)
                or candidate.chi_squared < min_chi_squared
                or candidate.segment in model.segments
            ):
                break
            min_chi_squared = max(min_chi_squared, _MIN_RELATIVE_GAIN * candidate.chi_squared)
            model = self._add_segment(model, candidate.segment, candidate.test_count)
            model = self._remove_weak_segments(self._replace_by_complements(model), significance_level)
            if frozenset(model.segments) in visited or len(model.segments) == _MAX_SEGMENT_COUNT:
                break
            visited.add(frozenset(model.segments))
        return model

    def _add_segment(self, model: RateModel, segment: Segment, test_count: float) -> RateModel:
        mask = segment.compute_mask(len(self._scale))
        fit = model.fit.add_regressors([self._scale * mask, self._rate_regressor * mask])
        return RateModel(fit, model.segments | {segment: test_count})

    def _remove_segment(self, model: RateModel, segment: Segment) -> RateModel:
        index = model.get_rate_index(segment)
        fit = model.fit.select_regressors([k for k in range(len(model.fit.regressors)) if k not in (index - 1, index)])
        return RateModel(fit, {other: count for other, count in model.segments.items() if other != segment})

    def _estimate_rate(self, model: RateModel, *segments: Segment) -> Estimate:
        """Estimate the sum of the coefficients of the rates of `segments`."""
        contrast = np.zeros(len(model.fit.regressors))
        contrast[[model.get_rate_index(segment) for segment in segments]] = 1
        value = float(contrast @ model.fit.coefficients)
        return self._design.build_estimate(value, model.fit.compute_influences(contrast))

    def _remove_weak_segments(self, model: RateModel, significance_level: float) -> RateModel:
        while model.segments:
            p_values = {
                segment: self._estimate_rate(model, segment).p_value * test_count
                for segment, test_count in model.segments.items()
            }
            weakest = max(p_values, key=p_values.__getitem__)
            if p_values[weakest] <= significance_level:
                break
            model = self._remove_segment(model, weakest)
        return model

    def _replace_by_complements(self, model: RateModel) -> RateModel:
        """Replace a segment by the rest of its parent, wherever that leaves the parent a smaller change.

        "All rows fell, but desktop rose back" fits as well as "mobile fell", and only the second is what happened.
        """
        for segment in list(model.segments):
            *parent_conditions, (binned_field, _) = segment.conditions
            parent = Segment(tuple(parent_conditions))
            if parent.conditions and parent not in model.segments:
                continue
            sibling_bins = [
                other.conditions[-1].bins
                for other in model.segments
                if other.conditions[:-1] == parent.conditions and other.conditions[-1].binned_field is binned_field
            ]
            covered_bins = frozenset().union(*sibling_bins)
            other_bins = frozenset(np.flatnonzero(binned_field.sum_by_bin(None)).tolist()) - covered_bins
            parent_rate, segment_rate = model.fit.coefficients[
                [model.get_rate_index(parent), model.get_rate_index(segment)]
            ]
            are_disjoint = len(covered_bins) == sum(map(len, sibling_bins))
            if not (are_disjoint and other_bins and abs(parent_rate + segment_rate) < abs(parent_rate)):
                continue
            is_range = not binned_field.field.categories and max(other_bins) - min(other_bins) < len(other_bins)
            # A negation is harder to read, and is used only if the excepted rows show no change at all.
            if (
                len(other_bins) == 1
                or is_range
                or self._estimate_rate(model, parent, segment).p_value > _NO_CHANGE_LEVEL
            ):
                replacement = Segment((*parent_conditions, Condition(binned_field, other_bins)))
                model = self._add_segment(self._remove_segment(model, segment), replacement, model.segments[segment])
        return model

    def _find_best_candidate(self, model: RateModel) -> _Candidate | None:
        """Return the most significant single condition, among all rows or within a segment of one condition."""
        parents = [segment for segment in model.segments if len(segment.conditions) == 1]
        candidates = self._score_conditions(model, Segment(), 1 / (1 - _PAIR_LEVEL_SHARE))
        for parent in parents:
            candidates += self._score_conditions(model, parent, len(parents) / _PAIR_LEVEL_SHARE)
        return min(candidates, key=lambda candidate: candidate.log_p_value, default=None)

    def _score_conditions(self, model: RateModel, parent: Segment, search_count: float) -> list[_Candidate]:
        """Return each input's best condition within `parent`. The p-values allow for `search_count` such searches."""
        rows: IntArray | slice = (
            np.flatnonzero(parent.compute_mask(len(self._scale))) if parent.conditions else slice(None)
        )
        instrument = self._instrument[rows]
        residuals = model.fit.residuals[rows]
        scores = instrument * residuals
        row_statistics = [None, self._design.is_current[rows], scores, scores**2, instrument**2, residuals**2]

        def score_field(binned_field: BinnedField) -> _Candidate:
            ranges = binned_field.all_ranges
            bin_sums = np.array([binned_field.sum_by_bin(weights, rows) for weights in row_statistics])
            inside = ranges.sum_bins(bin_sums)
            z_scores = _compute_z_scores(inside, bin_sums.sum(axis=1, keepdims=True) - inside)
            test_counts = ranges.test_counts * len(self._binned_fields) * search_count
            log_p_values = log_ndtr(-z_scores) + np.log(2 * test_counts)
            best = int(log_p_values.argmin())
            condition = Condition(binned_field, frozenset(range(ranges.starts[best], ranges.stops[best])))
            segment = Segment((*parent.conditions, condition))
            return _Candidate(float(log_p_values[best]), float(z_scores[best] ** 2), float(test_counts[best]), segment)

        parent_fields = [condition.binned_field for condition in parent.conditions]
        return parallel.map_in_threads(
            score_field, [field for field in self._binned_fields if field not in parent_fields]
        )


def _compute_z_scores(inside: FloatArray, outside: FloatArray) -> FloatArray:
    """Return |z| for a difference between the rate changes inside and outside each range, or 0 if a side is too small.

    Both arguments have the shape (6, ranges), and hold the sums of 1, g, ur, (ur)², u² and r², where r is the residual
    and u the instrument.
    """
    counts, current_counts, scores, squared_scores, informations, squared_residuals = np.stack([inside, outside], 1)
    is_testable = (np.minimum(current_counts, counts - current_counts) >= _MIN_SEGMENT_ROWS).all(axis=0)
    # The robust variance alone is too small where one group has no rare event by chance.
    variances = np.maximum(
        squared_scores, informations * (squared_residuals / counts.clip(1)).clip(NEGLIGIBLE_ERROR**2)
    )
    differences = scores[0] * informations[1] - scores[1] * informations[0]
    difference_variances = variances[0] * informations[1] ** 2 + variances[1] * informations[0] ** 2
    is_testable &= difference_variances > 0
    return np.where(is_testable, np.abs(differences) / np.sqrt(np.where(is_testable, difference_variances, 1)), 0)
