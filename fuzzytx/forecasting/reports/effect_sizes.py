"""The size of each holiday's, event's and covariate's effect over the history, with its interval and significance."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import FloatArray
from fuzzytx.forecasting.extreme_values import mask_panel_write_offs
from fuzzytx.forecasting.future_covariates import FutureCovariates
from fuzzytx.forecasting.global_model.block import SeriesBlock, compute_nanmean
from fuzzytx.forecasting.global_model.effects import contrasts
from fuzzytx.forecasting.global_model.effects.design import EffectDesign
from fuzzytx.forecasting.global_model.effects.event_terms import EventTerms
from fuzzytx.forecasting.global_model.effects.fit import EffectRegressionResult, fit_effect_regression
from fuzzytx.forecasting.global_model.effects.inference import Contrast, EffectEstimate, EffectInference
from fuzzytx.forecasting.global_model.fit import sample_training_block
from fuzzytx.forecasting.smoothing import compute_masked_quantile
from fuzzytx.io.parsing.scalars import format_grouped_number, format_number
from fuzzytx.timeseries.calendar_events import HOLIDAYS_GROUP
from fuzzytx.timeseries.panel import Panel

# The probability that any effect is significant on data without one. The claim is 5%; the rest allows for heavy tails.
_FAMILY_ERROR_RATE = 0.03
# The quantiles of a covariate at which its response curve is estimated.
_CURVE_QUANTILES = np.array([0.01, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.99])
# A number that is 0 at this quantile, such as a spend or a discount, has its total against 0; any other, its median.
_ZERO_QUANTILE = 0.05
# If the usual values of a covariate differ by more than this factor between series, its changes are stated in percent.
_MAX_ABSOLUTE_SPREAD = 2


class EffectSize(NamedTuple):
    """One comparison of the target under two values of an input.

    Attributes:
        input_name: A covariate, or the group of the holidays or the events.
        is_covariate: Whether the input is a covariate.
        value: The name of the holiday or event, or the value of the covariate.
        baseline: The value of the covariate that `value` is compared with, if it is not implied.
        estimate: The effect.
        total: The units that the input added over the history. For a number, that is against 0 or its median.
        is_significant: Whether the effect passes a test that allows for the number of comparisons.
    """

    input_name: str
    is_covariate: bool
    value: str
    baseline: str
    estimate: EffectEstimate
    total: float
    is_significant: bool


class CovariateResponse(NamedTuple):
    """The effect of a numeric covariate at several values, against its recent median in each series.

    Attributes:
        input_name: The covariate.
        values: The values, which are multiples of that median if `is_relative`.
        is_relative: Whether the series have too different values for one axis.
        estimates: The effect at each of `values`.
    """

    input_name: str
    values: FloatArray
    is_relative: bool
    estimates: list[EffectEstimate]


class _Comparison(NamedTuple):
    """An `EffectSize` before it is estimated. `curve_value` is set for a point of a response curve."""

    input_name: str
    is_covariate: bool
    value: str
    baseline: str
    contrast: Contrast
    total: float
    curve_value: float | None = None
    is_relative: bool = False


def estimate_effect_sizes(
    panel: Panel, periods: Sequence[float], covariates: FutureCovariates, result: EffectRegressionResult | None
) -> tuple[list[EffectSize], list[CovariateResponse]]:
    """Return the effects on the sum of the series of `panel`, and the response to each significant number.

    `result` is the forecaster's regression, which is continued in place. It is None if the forecaster has none on
    exactly these series, as when it fits regular and intermittent series separately.
    """
    panel = mask_panel_write_offs(panel)
    assert panel.exogenous is not None
    block, sampled_indices, seasonal_periods = sample_training_block(panel, periods)
    if result is None:
        design = EffectDesign.from_history(block, panel.exogenous.columns, seasonal_periods)
        result = fit_effect_regression(block, design, seasonal_periods)
    if result.regression is None:
        return [], []
    inference = EffectInference(result.regression, result.effects)
    marker_columns = contrasts.find_holiday_markers(inference, seasonal_periods.cycle_length)
    comparisons = [
        *_list_category_comparisons(inference, block, covariates, marker_columns),
        *_list_curve_comparisons(inference, block, covariates),
        *_list_event_comparisons(inference, block, marker_columns),
    ]
    comparisons = [comparison for comparison in comparisons if comparison.contrast.step_counts.any()]
    if not comparisons:
        return [], []
    estimates = inference.estimate_effects([comparison.contrast for comparison in comparisons])
    volume, sampled_volume = (
        np.nansum(np.abs(panel.values[part.get_all_indices()])) for part in (panel, panel.take(sampled_indices))
    )
    return _test_effects(list(zip(comparisons, estimates, strict=True)), volume / sampled_volume)


def _test_effects(
    results: Sequence[tuple[_Comparison, EffectEstimate]], total_multiplier: float
) -> tuple[list[EffectSize], list[CovariateResponse]]:
    """Test the estimates. The error rate is divided among the inputs, and then among the comparisons of each."""
    results_by_input: dict[tuple[str, bool], list[tuple[_Comparison, EffectEstimate]]] = {}
    for comparison, estimate in results:
        results_by_input.setdefault((comparison.input_name, comparison.is_covariate), []).append((comparison, estimate))
    sizes = []
    responses = []
    for (input_name, _), input_results in results_by_input.items():
        rows = [result for result in input_results if result[0].curve_value is None]
        points = [result for result in input_results if result[0].curve_value is not None]
        error_rate = _FAMILY_ERROR_RATE / len(results_by_input) / (2 if points else 1)
        significance = [estimate.p_value < error_rate / len(rows) for _, estimate in rows]
        significant_points = [result for result in points if result[1].p_value < error_rate / len(points)]
        if significant_points and not any(significance):
            # A response can be flat at the recent value and steep elsewhere, as that to temperature is in spring.
            rows.append(max(significant_points, key=lambda result: abs(result[1].differences[0])))
            significance.append(True)
        for (comparison, estimate), is_significant in zip(rows, significance, strict=True):
            total = np.nan if np.isnan(estimate.p_value) else comparison.total * total_multiplier
            sizes.append(EffectSize(*comparison[:4], estimate, total, is_significant))
        if points and any(significance):
            values = np.array([comparison.curve_value for comparison, _ in points])
            estimates = [estimate for _, estimate in points]
            responses.append(CovariateResponse(input_name, values, points[0][0].is_relative, estimates))
    return sizes, responses


def _list_event_comparisons(
    inference: EffectInference, block: SeriesBlock, marker_columns: list[int]
) -> Iterator[_Comparison]:
    """Compare each holiday and event with its absence."""
    events = inference.regression.design.events
    if events is None:
        return
    own_columns = events.columns[::2]
    own_terms = block.event_coverage.terms[::2]
    for columns in _group_coinciding_events(events, block):
        terms = [own_terms[index] for index in np.flatnonzero(np.isin(own_columns, columns))]
        name = " and ".join(term.name for term in terms) if len(terms) == len(columns) else f"{len(terms)} others"
        effect = contrasts.remove_event(inference, columns, marker_columns if terms[0].group == HOLIDAYS_GROUP else [])
        yield _Comparison(terms[0].group, False, name, "", effect.build_contrast(), effect.total)


def _group_coinciding_events(events: EventTerms, block: SeriesBlock) -> list[list[int]]:
    """Group the coefficients of the events that always share their steps, since only their sum can be estimated."""
    coverage = block.event_coverage
    patterns = np.unique(coverage.pattern_indices[block.ticks[~np.isnan(block.values)]])
    term_indices = coverage.term_indices[:, patterns]
    step_columns = np.where(term_indices >= 0, events.columns[term_indices], -1)
    own_columns = events.columns[::2]
    groups: dict[tuple[object, ...], list[int]] = {}
    for column in np.unique(own_columns[own_columns >= 0]).tolist():
        is_holiday = events.is_holiday[events.columns == column][0]
        fractions = (coverage.fractions[:, patterns] * (step_columns == column)).sum(axis=0)
        # The holidays of one day do not add up.
        is_exclusive = is_holiday and (coverage.weekdays >= 0).all()
        groups.setdefault((column,) if is_exclusive else (is_holiday, fractions.tobytes()), []).append(column)
    return list(groups.values())


def _list_category_comparisons(
    inference: EffectInference, block: SeriesBlock, covariates: FutureCovariates, marker_columns: list[int]
) -> Iterator[_Comparison]:
    """Compare each category of each covariate with its baseline category."""
    for index, terms in enumerate(inference.regression.design.categories):
        covariate_index = terms.feature_index - len(block.calendar_values)
        field = covariates.inputs[covariate_index]
        labels = [*map(format_number, covariates.binary_values[covariate_index])] or field.categories
        for column in np.unique(terms.columns[terms.columns >= 0]).tolist():
            codes = np.flatnonzero(terms.columns == column)
            label = str(labels[codes[0]]) if len(codes) == 1 else f"{len(codes)} others"
            effect = contrasts.remove_category(inference, index, column, column in marker_columns)
            contrast = effect.build_contrast()
            yield _Comparison(field.column, True, label, str(labels[terms.baseline_code]), contrast, effect.total)


def _list_curve_comparisons(
    inference: EffectInference, block: SeriesBlock, covariates: FutureCovariates
) -> Iterator[_Comparison]:
    """Compare values of each number with its recent median in each series, or with the lower of only two values."""
    design = inference.regression.design
    effects = inference.effects
    series_indices = np.arange(block.values.shape[1])
    for index, curve in enumerate(design.curves):
        name = covariates.inputs[curve.feature_index - len(block.calendar_values)].column
        history = block.get_exogenous_column(curve.feature_index).astype(float)
        history[np.isnan(block.values)] = np.nan
        references = effects.references[index]
        low, high = np.nanmin(history), np.nanmax(history)
        if ((history > low) & (history < high)).any():
            low_values, medians = (
                compute_masked_quantile(history, ~np.isnan(history), q) for q in (_ZERO_QUANTILE, 0.5)
            )
            held_values = np.where(low_values == 0, 0, medians)
            is_relative = curve.is_relative and np.nanmax(references) > _MAX_ABSOLUTE_SPREAD * np.nanmin(references)
            scenarios = _list_curve_scenarios(history, references, bool(is_relative))
        else:
            held_values = references = np.full(len(references), low)
            is_relative = False
            scenarios = [_CurveScenario(format_number(high), format_number(low), np.full(len(references), high))]
        total = contrasts.hold_covariate(inference, index, held_values).total
        reference_effect = contrasts.hold_covariate(inference, index, references)
        reference_regressors = design.compute_curve_regressors(index, references, series_indices, effects)
        for label, baseline, values, curve_value in scenarios:
            regressors = design.compute_curve_regressors(index, values, series_indices, effects)
            directions = np.zeros(inference.steps.shape)
            directions[curve.columns] = regressors - reference_regressors
            contrast = reference_effect.build_contrast(directions)
            yield _Comparison(name, True, label, baseline, contrast, total, curve_value, bool(is_relative))


class _CurveScenario(NamedTuple):
    """The labels of a comparison, the value of the covariate in each series, and its position on the response curve."""

    label: str
    baseline: str
    values: FloatArray
    curve_value: float | None = None


def _list_curve_scenarios(history: FloatArray, references: FloatArray, is_relative: bool) -> list[_CurveScenario]:
    """Move a covariate from `references` by about a standard deviation, and then along its range."""
    units = references if is_relative else np.ones(len(references))
    history = history / units
    curve_values = np.unique(np.nanquantile(history, _CURVE_QUANTILES, method="nearest"))
    if len(curve_values) > 1:
        history = history.clip(curve_values[0], curve_values[-1])
    standard_deviation = np.sqrt(np.nanmean(np.square(history - compute_nanmean(history))))
    # One significant digit makes a readable increment.
    increment = float(f"{standard_deviation:.1g}")
    if increment and not np.nan_to_num(history % 1).any():
        increment = max(1.0, increment)
    # A list price that is only ever cut has no history above its median.
    is_raised = np.nanmedian(references / units) + increment / 2 <= np.nanmax(history)
    label = f"{100 * increment:g}%" if is_relative else format_grouped_number(increment)
    is_shared = np.nanmin(references) == np.nanmax(references)
    baseline = format_grouped_number(float(np.nanmax(references))) if is_shared else "its recent median"
    label += " higher" if is_raised else " lower"
    scenarios = [
        _CurveScenario(label, baseline if is_shared else "", references + (1 if is_raised else -1) * increment * units)
    ]
    for value in curve_values.tolist():
        if is_relative:
            label = f"{abs(value - 1):.0%} {'higher' if value > 1 else 'lower'}"
            scenarios.append(_CurveScenario(label, "", value * units, value))
        else:
            scenarios.append(_CurveScenario(format_grouped_number(value), baseline, value * units, value))
    return scenarios
