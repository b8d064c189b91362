"""The contrasts of a fitted regression: where each input acted, and how many units it added over the history."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.global_model.effects.design import EffectInputs, SeriesEffects
from fuzzytx.forecasting.global_model.effects.inference import Contrast, EffectInference
from fuzzytx.forecasting.global_model.effects.regression import BatchRegression

# A flag marks the holidays if it is set on this share of them, and on at most the complement of other steps nearby.
_MIN_MARKED_SHARE = 0.7
# With fewer holiday steps, a frequent promotion could coincide with them all.
_MIN_MARKED_STEPS = 5

_ScenarioBuilder = Callable[[BatchRegression, slice], "_Scenario"]


class _Scenario(NamedTuple):
    """A counterfactual history of a batch, which differs from the actual one at `rows` of its flat inputs.

    Attributes:
        rows: The steps that differ.
        inputs: Their counterfactual inputs.
        effects: The counterfactual coefficients.
        fractions: The part of each of those steps that differs.
    """

    rows: IntArray
    inputs: EffectInputs
    effects: SeriesEffects
    fractions: FloatArray


class HistoricalEffect(NamedTuple):
    """The difference between the fitted history and a counterfactual one.

    Attributes:
        total: The units that were added, over all the series.
        baseline_sums: The counterfactual sum of each series over the affected steps, weighted by their fractions.
        step_counts: The sum of those fractions in each series.
        fraction: The weighted median of the fractions.
        direction: The difference in the regressors, if it is the same at every step.
    """

    total: float
    baseline_sums: FloatArray
    step_counts: FloatArray
    fraction: float
    direction: FloatArray | None = None

    def build_contrast(self, directions: FloatArray | None = None) -> Contrast:
        """Return the contrast that changes the regressors of the affected steps by `directions`, or by `direction`."""
        if directions is None:
            assert self.direction is not None
            directions = self.direction[:, None].repeat(len(self.step_counts), axis=1)
        return Contrast(directions, self.baseline_sums, self.step_counts, self.fraction)


def find_holiday_markers(inference: EffectInference, cycle_length: int) -> list[int]:
    """Return the coefficients of the categories that come with the holidays, such as those of a column `holiday`.

    A holiday never occurs without them, so its effect is the sum of theirs and its own.
    """
    design = inference.regression.design
    marked_counts, control_counts = np.zeros((2, design.column_count + 1))
    holiday_count = 0
    for batch in inference.regression.batches:
        rows = _find_observed_rows(batch, _flag_holidays(inference, batch))
        holiday_count += len(rows)
        for terms in design.categories:
            columns = terms.get_columns(batch.inputs.features[terms.feature_index])
            np.add.at(marked_counts, columns[rows], 1)
            np.add.at(control_counts, columns[(rows - cycle_length).clip(0)], 1)
    if holiday_count < _MIN_MARKED_STEPS * inference.steps.shape[1]:
        return []
    is_marker = marked_counts >= _MIN_MARKED_SHARE * holiday_count
    is_marker &= control_counts <= (1 - _MIN_MARKED_SHARE) * holiday_count
    return np.flatnonzero(is_marker[:-1]).tolist()


def _flag_holidays(inference: EffectInference, batch: BatchRegression) -> BoolArray:
    """Return whether each step of `batch` contains a holiday."""
    events = inference.regression.design.events
    coverage = batch.inputs.coverage
    if events is None:
        return np.zeros(len(coverage.pattern_indices), bool)
    return np.asarray(np.append(events.is_holiday, False)[coverage.term_indices].any(axis=0)[coverage.pattern_indices])


def remove_event(
    inference: EffectInference, event_columns: Sequence[int], marker_columns: Sequence[int]
) -> HistoricalEffect:
    """Return the effect of the events with `event_columns`, with their days off in lieu and `marker_columns`."""
    design = inference.regression.design
    events = design.events
    assert events is not None
    # The last entry is for an unused slot.
    is_selected = np.append(
        np.isin(events.columns, event_columns) | np.isin(events.parent_columns, event_columns), False
    )
    columns = np.append(events.columns[is_selected[:-1]], marker_columns).astype(int)
    marked_counts = np.zeros(design.column_count + 1)

    def build_scenario(batch: BatchRegression, _series: slice) -> _Scenario:
        coverage = batch.inputs.coverage
        pattern_fractions = (coverage.fractions * is_selected[coverage.term_indices]).max(axis=0)
        rows = _find_observed_rows(batch, (pattern_fractions > 0)[coverage.pattern_indices])
        fractions = pattern_fractions[coverage.pattern_indices[rows]]
        for terms in design.categories:
            np.add.at(marked_counts, terms.get_columns(batch.inputs.features[terms.feature_index][rows]), fractions)
        return _Scenario(rows, batch.inputs.select_rows(rows), _clear_coefficients(batch, columns), fractions)

    effect = _compare_with_scenario(inference, build_scenario, columns)
    direction = np.zeros(design.column_count)
    direction[event_columns] = 1
    direction[marker_columns] = marked_counts[marker_columns] >= effect.step_counts.sum() / 2
    return effect._replace(direction=direction)


def remove_category(inference: EffectInference, covariate_index: int, column: int, is_marker: bool) -> HistoricalEffect:
    """Return the effect of the category with the coefficient `column`; if `is_marker`, outside the holidays only."""
    design = inference.regression.design
    terms = design.categories[covariate_index]

    def build_scenario(batch: BatchRegression, _series: slice) -> _Scenario:
        mask = terms.get_columns(batch.inputs.features[terms.feature_index]) == column
        rows = _find_observed_rows(batch, mask & ~_flag_holidays(inference, batch) if is_marker else mask)
        return _Scenario(rows, batch.inputs.select_rows(rows), _clear_coefficients(batch, [column]), np.ones(len(rows)))

    effect = _compare_with_scenario(inference, build_scenario, [column])
    return effect._replace(direction=1.0 * (np.arange(design.column_count) == column))


def hold_covariate(inference: EffectInference, curve_index: int, values: FloatArray) -> HistoricalEffect:
    """Return the effect of the covariate of a curve, against holding it at one of `values` in each series."""
    curve = inference.regression.design.curves[curve_index]

    def build_scenario(batch: BatchRegression, series: slice) -> _Scenario:
        rows = _find_observed_rows(batch, ~np.isnan(batch.inputs.features[curve.feature_index]))
        inputs = batch.inputs.select_rows(rows)
        features = {**inputs.features, curve.feature_index: values[series][inputs.series_indices]}
        return _Scenario(rows, inputs._replace(features=features), batch.effects, np.ones(len(rows)))

    return _compare_with_scenario(inference, build_scenario, None)


def _find_observed_rows(batch: BatchRegression, mask: BoolArray) -> IntArray:
    return np.flatnonzero(mask & batch.is_observed.ravel())


def _clear_coefficients(batch: BatchRegression, columns: Sequence[int] | IntArray) -> SeriesEffects:
    is_cleared = np.isin(np.arange(len(batch.effects.coefficients)), columns)
    return dataclasses.replace(batch.effects, coefficients=batch.effects.coefficients * ~is_cleared[:, None])


def _compare_with_scenario(
    inference: EffectInference, build_scenario: _ScenarioBuilder, cleared_columns: Sequence[int] | IntArray | None
) -> HistoricalEffect:
    """Subtract the fitted values of a scenario from those of the history, both at the unshrunk coefficients."""
    regression = inference.regression
    scenario_steps = inference.steps.copy()
    if cleared_columns is not None:
        scenario_steps[np.isin(np.arange(len(scenario_steps)), cleared_columns)] = 0
    total = 0.0
    baseline_sums, step_counts = np.zeros((2, inference.steps.shape[1]))
    fractions = []
    for batch, series, fitted in zip(
        regression.batches, regression.series_slices, inference.fitted_values, strict=True
    ):
        scenario = build_scenario(batch, series)
        linearization = regression.design.linearize(scenario.inputs, scenario.effects)
        baselines, counterfactual = batch.predict_rows(scenario.rows, linearization, scenario_steps[:, series])
        total += float((fitted[scenario.rows] - counterfactual).sum())
        series_indices = scenario.inputs.series_indices
        baseline_sums[series] = np.bincount(series_indices, baselines * scenario.fractions, len(batch.units))
        step_counts[series] = np.bincount(series_indices, scenario.fractions, len(batch.units))
        fractions.append(scenario.fractions)
    all_fractions = np.concatenate(fractions)
    if not len(all_fractions):
        return HistoricalEffect(total, baseline_sums, step_counts, 1.0)
    fraction = np.quantile(all_fractions, 0.5, weights=all_fractions, method="inverted_cdf")
    return HistoricalEffect(total, baseline_sums, step_counts, float(fraction))
