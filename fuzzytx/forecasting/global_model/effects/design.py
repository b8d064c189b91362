"""The terms of the effect regression, and the coefficients and state of each series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.global_model.block import (
    SeasonalPeriods,
    SeriesBlock,
    compute_nanmean,
)
from fuzzytx.forecasting.global_model.effects.covariate_terms import CategoryTerms, ResponseCurve
from fuzzytx.forecasting.global_model.effects.event_terms import Derivatives, EventTerms
from fuzzytx.forecasting.global_model.effects.term_selection import (
    assign_columns,
    build_event_terms,
    compute_quiet_effects,
)
from fuzzytx.forecasting.smoothing import compute_masked_quantile
from fuzzytx.timeseries.covariates import BASELINE_STEPS, EventCoverage, ExogenousColumn

MAX_CATEGORY_COLUMNS = 60
"""The most frequent categories of a covariate get a coefficient each, and the rest share one, to bound the cost."""


class EffectInputs(NamedTuple):
    """The inputs of some (series, step) pairs, flat.

    Attributes:
        series_indices: The series of each pair.
        features: The values of each covariate, by its index among the exogenous columns.
        coverage: The holidays and events within each step.
    """

    series_indices: IntArray
    features: Mapping[int, Array]
    coverage: EventCoverage

    def select_rows(self, rows: IntArray) -> EffectInputs:
        """Return the inputs of some of the pairs."""
        features = {index: values[rows] for index, values in self.features.items()}
        return EffectInputs(self.series_indices[rows], features, self.coverage.select_steps(rows))


@dataclass(frozen=True, eq=False)
class SeriesEffects:
    """The coefficients of each series, and its state that the terms depend on. The last axis is the series.

    Attributes:
        coefficients: Shape (column_count, series_count).
        variances: Their posterior variances, of the same shape.
        recent_regressors: The mean regressors of the last steps, of the same shape.
        additive_scales: The unit of the effects on a signed series; 0 if they are logarithms of ratios.
        quiet_effects: The log ratio of each quiet weekday to the median one, and 0 for the others.
        centers: The center of each response curve, shape (curve_count, series_count).
        references: The value of each curve's covariate that has no effect, which is its recent median.
    """

    coefficients: FloatArray
    variances: FloatArray
    recent_regressors: FloatArray
    additive_scales: FloatArray
    quiet_effects: FloatArray
    centers: FloatArray
    references: FloatArray

    def select_series(self, series: slice) -> SeriesEffects:
        """Return the effects on some of the series."""
        return SeriesEffects(**{name: values[..., series] for name, values in vars(self).items()})


@dataclass(frozen=True, eq=False)
class EffectDesign:
    """The terms that all the series share.

    Attributes:
        column_count: The number of coefficients.
        events: The holidays and events, if any has a history.
        categories: The binary and categorical covariates.
        curves: The numeric covariates.
    """

    column_count: int
    events: EventTerms | None
    categories: tuple[CategoryTerms, ...]
    curves: tuple[ResponseCurve, ...]

    @classmethod
    def from_history(
        cls, block: SeriesBlock, columns: Sequence[ExogenousColumn], seasonal_periods: SeasonalPeriods
    ) -> EffectDesign:
        """Give a coefficient to each holiday, event, category and number that occurs where `block` has a value."""
        observed_mask = ~np.isnan(block.values)
        events, column_count = build_event_terms(block, seasonal_periods)
        categories = []
        curves = []
        for index in range(len(block.calendar_values), len(columns)):
            history = np.where(observed_mask, block.get_exogenous_column(index), np.nan)
            category_count = columns[index].category_count
            if category_count:
                counts = np.bincount(history[history >= 0].astype(int), minlength=category_count)
                baseline_code = columns[index].baseline_code
                baseline_code = int(counts.argmax()) if baseline_code is None else baseline_code
                counts[baseline_code] = 0
                code_columns = assign_columns(counts, column_count, MAX_CATEGORY_COLUMNS)
                categories.append(CategoryTerms(index, baseline_code, code_columns))
                column_count = max(column_count, int(code_columns.max()) + 1)
            elif curve := ResponseCurve.from_history(index, column_count, history, bool(block.is_nonnegative.any())):
                curves.append(curve)
                column_count += len(curve.columns)
        return cls(column_count, events, tuple(categories), tuple(curves))

    @property
    def is_modifier(self) -> BoolArray:
        """Whether each coefficient only modifies others: a bend of a curve, a day off in lieu, or the overlap."""
        is_modifier = np.zeros(self.column_count + 1, bool)
        for curve in self.curves:
            is_modifier[curve.columns[1:]] = True
        if self.events is not None:
            is_modifier[self.events.columns[1::2]] = True
            is_modifier[self.events.overlap_column] = True
        return is_modifier[:-1]

    @property
    def parent_columns(self) -> IntArray:
        """For each coefficient of a day off in lieu, that of its holiday, which it adds to; otherwise -1."""
        parent_columns = np.full(self.column_count + 1, -1)
        if self.events is not None:
            parent_columns[self.events.columns] = self.events.parent_columns
        return parent_columns[:-1]

    @property
    def shrinkage_groups(self) -> IntArray:
        """A label for each coefficient. The bends of one curve share theirs, and are shrunk together."""
        labels = np.arange(self.column_count)
        for curve in self.curves:
            labels[curve.columns[1:]] = curve.columns[-1]
        return labels

    def initialize_effects(self, block: SeriesBlock) -> SeriesEffects:
        """Return the state of each series of `block`, with coefficients of zero."""
        series_count = block.values.shape[1]
        centers, references = np.zeros((2, len(self.curves), series_count))
        for curve_index, curve in enumerate(self.curves):
            history = block.get_exogenous_column(curve.feature_index).astype(float)
            centers[curve_index] = curve.compute_centers(history)
            recent = history[-BASELINE_STEPS:]
            median = compute_masked_quantile(recent, ~np.isnan(recent), 0.5)
            references[curve_index] = np.where(np.isnan(recent).all(axis=0), compute_nanmean(history), median)
        magnitudes = np.nan_to_num(compute_nanmean(np.abs(block.values)))
        coefficients = np.zeros((self.column_count, series_count))
        return SeriesEffects(
            coefficients=coefficients,
            variances=coefficients,
            recent_regressors=coefficients,
            additive_scales=np.where(block.is_nonnegative, 0, magnitudes),
            quiet_effects=compute_quiet_effects(block),
            centers=centers,
            references=references,
        )

    def gather_inputs(self, block: SeriesBlock, step_indices: IntArray, series_indices: IntArray) -> EffectInputs:
        """Return the inputs at each (step, series) pair of `block`."""
        feature_indices = [terms.feature_index for terms in self.categories] + [
            curve.feature_index for curve in self.curves
        ]
        features = {index: block.get_exogenous_column(index)[step_indices, series_indices] for index in feature_indices}
        ticks = block.ticks[step_indices, series_indices]
        return EffectInputs(series_indices, features, block.event_coverage.select_steps(ticks))

    def compute_curve_regressors(
        self, curve_index: int, values: Array, series_indices: IntArray, effects: SeriesEffects
    ) -> FloatArray:
        """Return the regressors of one curve at `values`. They are 0 at the reference and at a missing value."""
        curve = self.curves[curve_index]
        centers = effects.centers[curve_index]
        reference_basis = curve.compute_basis(effects.references[curve_index], centers)
        regressors = curve.compute_basis(values, centers[series_indices]) - reference_basis[:, series_indices]
        return np.where(np.isnan(regressors), 0, regressors)

    def linearize(
        self, inputs: EffectInputs, effects: SeriesEffects, previous: Linearization | None = None
    ) -> Linearization:
        """Return the effect of `inputs` on the linear predictor, and its derivatives by the coefficients.

        `previous` is a result for the same inputs at other coefficients, whose curve regressors are reused.
        """
        series_indices = inputs.series_indices
        coefficients = np.pad(effects.coefficients, [(0, 1), (0, 0)])
        indicator_effects: FloatArray = np.zeros(len(series_indices))
        derivatives: list[Derivatives] = []
        if self.events is not None:
            indicator_effects, derivatives = self.events.linearize(
                inputs.coverage, series_indices, coefficients, effects.quiet_effects, effects.additive_scales == 0
            )
        for terms in self.categories:
            columns = terms.get_columns(inputs.features[terms.feature_index])
            indicator_effects += coefficients[columns, series_indices]
            rows = np.flatnonzero(columns >= 0)
            derivatives.append(Derivatives(rows, columns[rows], 1.0))
        curve_effects = np.zeros(len(series_indices))
        curve_regressors = []
        for curve_index, curve in enumerate(self.curves):
            if previous is None:
                values = inputs.features[curve.feature_index]
                regressors = self.compute_curve_regressors(curve_index, values, series_indices, effects)
            else:
                regressors = previous.curve_regressors[curve_index][1]
            curve_effects += (coefficients[curve.columns][:, series_indices] * regressors).sum(axis=0)
            curve_regressors.append((curve.first_column, regressors))
        return Linearization(indicator_effects, curve_effects, derivatives, curve_regressors)


class Linearization(NamedTuple):
    """The effect at some steps, and its derivatives.

    Attributes:
        indicator_effects: The part that is due to holidays, events and categories.
        curve_effects: The part that is due to numeric covariates.
        derivatives: The derivatives of `indicator_effects`.
        curve_regressors: The first column of each curve, and its regressors with the steps along the last axis.
    """

    indicator_effects: FloatArray
    curve_effects: FloatArray
    derivatives: list[Derivatives]
    curve_regressors: list[tuple[int, FloatArray]]

    @property
    def total_effects(self) -> FloatArray:
        """The whole effect at each step."""
        return self.indicator_effects + self.curve_effects

    def multiply_jacobian(self, coefficients: FloatArray, series_indices: IntArray) -> FloatArray:
        """Return the product of each step's derivatives and the `coefficients` of its series, a column each."""
        products = np.zeros(len(series_indices))
        for rows, columns, values in self.derivatives:
            products[rows] += (
                np.where(np.greater_equal(columns, 0), values, 0) * coefficients[columns, series_indices[rows]]
            )
        for first_column, regressors in self.curve_regressors:
            products += (regressors * coefficients[first_column : first_column + len(regressors), series_indices]).sum(
                axis=0
            )
        return products

    def add_jacobian(self, jacobian: FloatArray) -> None:
        """Add the derivatives to `jacobian`, shape (step_count, column_count), in place."""
        for rows, columns, values in self.derivatives:
            jacobian[rows, columns] += np.where(np.greater_equal(columns, 0), values, 0)
        for first_column, regressors in self.curve_regressors:
            jacobian[:, first_column : first_column + len(regressors)] += regressors.T
