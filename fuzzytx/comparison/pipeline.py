"""The steps of a comparison: fit the mix, search for changes of rate, and split the gap."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.comparison.comparison_data import ComparisonData, sample_both_groups
from fuzzytx.comparison.decomposition import Decomposition, GapPart, PartEstimator, convert_to_sums
from fuzzytx.comparison.estimates import SamplingDesign
from fuzzytx.comparison.least_squares import LinearFit
from fuzzytx.comparison.mix_terms import compute_contribution_terms, compute_imbalance_terms, select_contribution_terms
from fuzzytx.comparison.rate_search import RateModel, RateSearch
from fuzzytx.comparison.segments import BinnedField
from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.preprocessing.outliers import mark_outliers

GAP_SIGNIFICANCE_LEVEL = 0.02
"""The level of the test of the gap. If it passes, the parts are tested at this level too."""

# The level for the parts of a gap that is not significant, and that of the search for segments, whose Bonferroni
# correction is conservative. With the gap's own level, false findings stay under 5%.
_OFFSETTING_PART_LEVEL = 0.004
_SEGMENT_LEVEL = 0.015
# Rows that the booster is fitted on. Its errors are corrected on all rows, so more would only cost time.
_MAX_SAMPLE_ROWS = 30_000


class _GapModel(NamedTuple):
    """A fitted model, with the columns of its mix regressors, and the inputs that its segments refer to."""

    rates: RateModel
    mix_columns: list[Sequence[str]]
    binned_fields: list[BinnedField]


def decompose_gap(data: ComparisonData, *, is_sum: bool, seed: int) -> Decomposition:
    """Split the gap between the two groups' means or, with `is_sum`, their sums."""
    design = SamplingDesign(data.is_current, data.clusters)
    safe_scale = metrics.compute_safe_scale(data.y)
    unit = safe_scale * float((data.y / safe_scale).std())
    scaled_y = data.y / unit
    # Only a target of one sign can change by a percentage.
    center = float(scaled_y.mean())
    offset = center if scaled_y.min() >= 0 or scaled_y.max() <= 0 else None
    standardized = dataclasses.replace(data, y=scaled_y - center)
    gap = design.estimate_gap(standardized.y)
    is_gap_significant = gap.p_value <= GAP_SIGNIFICANCE_LEVEL
    level = GAP_SIGNIFICANCE_LEVEL if is_gap_significant else _OFFSETTING_PART_LEVEL

    # A model of both groups credits a change of rate to any column that differs between them. So the rates are first
    # estimated on the sample, and the booster is fitted again without them.
    sample_rows = np.sort(sample_both_groups(data.is_current, _MAX_SAMPLE_ROWS, seed))
    sample = standardized.take_rows(sample_rows)
    first_model = _fit_gap_model(sample, np.arange(len(sample_rows)), sample.y, offset, seed)
    neutral_y = sample.y - first_model.rates.compute_rate_values()
    model = _fit_gap_model(standardized, sample_rows, neutral_y, offset, seed)

    def restore_unit(part: GapPart) -> GapPart:
        return part._replace(estimate=part.estimate.rescale(unit))

    estimator = PartEstimator(model.rates, model.mix_columns, design)
    parts = [*estimator.list_mix_parts(model.binned_fields, level), *estimator.list_rate_parts(level)]
    baseline_mean, current_mean = (float(data.y[mask].mean()) for mask in (~data.is_current, data.is_current))
    means = Decomposition(
        values=(baseline_mean, current_mean),
        difference=gap.rescale(unit)._replace(value=current_mean - baseline_mean),
        parts=list(map(restore_unit, parts)),
        total_rate=restore_unit(estimator.estimate_remaining_rate(level)),
        is_gap_significant=is_gap_significant,
    )
    return convert_to_sums(means, data.y, unit, design, level) if is_sum else means


def _fit_gap_model(
    data: ComparisonData, sample_rows: IntArray, booster_y: FloatArray, offset: float | None, seed: int
) -> _GapModel:
    """Fit the mix and the rates of `data`, whose target is standardized.

    Args:
        data: The rows.
        sample_rows: The rows that the booster is fitted on.
        booster_y: Their target for the booster.
        offset: What centering subtracted from the target, or None if the rates cannot be proportional to it.
        seed: The random seed.
    """
    design = SamplingDesign(data.is_current, data.clusters)
    binned_fields = [
        BinnedField.from_values(field, data.features.select_columns([j]).get_block()[0])
        for j, field in enumerate(data.fields)
    ]
    inliers = booster_y[~mark_outliers(booster_y)]
    contribution_terms = compute_contribution_terms(
        data, sample_rows, booster_y.clip(inliers.min(), inliers.max()), seed
    )
    imbalance_terms = compute_imbalance_terms(binned_fields, data.is_current)
    propensities = sum((term.values for term in imbalance_terms), np.full(len(data.y), data.is_current.mean()))
    mix_fit = LinearFit.from_intercept(data.y).add_regressors([term.values for term in imbalance_terms])
    contribution_terms = select_contribution_terms(mix_fit.add_regressors([data.is_current - 0.5]), contribution_terms)
    mix_fit = mix_fit.add_regressors([term.values for term in contribution_terms])
    mix_columns = [term.column_names for term in (*imbalance_terms, *contribution_terms)]

    rates = RateSearch(mix_fit, binned_fields, design, propensities, np.ones(len(data.y))).find_segments(_SEGMENT_LEVEL)
    if rates.segments and offset:
        # A uniform change by a percentage is larger wherever the target is, which must not make those rows a segment.
        expected = data.y - rates.fit.residuals - rates.compute_rate_values()
        scale = (1 + expected / offset).clip(0)
        proportional_rates = RateSearch(mix_fit, binned_fields, design, propensities, scale).find_segments(
            _SEGMENT_LEVEL
        )
        rates = min(rates, proportional_rates, key=RateModel.rank_parsimony)
    return _GapModel(rates, mix_columns, binned_fields)
