"""The effects of covariates, holidays and events in a report: the table `effects`, its sentences and its charts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx.forecasting.pipeline import SeriesFitResult
from fuzzytx.forecasting.preparation import PreparedSeries
from fuzzytx.forecasting.reports.charts import get_measure_name, group_series_by_measure
from fuzzytx.forecasting.reports.effect_sizes import CovariateResponse, EffectSize, estimate_effect_sizes
from fuzzytx.forecasting.reports.headline import format_measure_suffix
from fuzzytx.io.parsing.scalars import format_grouped_number
from fuzzytx.messages import format_list
from fuzzytx.result.charts import FORECAST_COLOR_INDEX, BarChart, Chart, IntervalBand, LineChart, LineSeries
from fuzzytx.timeseries.calendar_events import HOLIDAYS_GROUP

# How many effects fit in the headline, and how many of them are reserved for holidays.
_MAX_HEADLINE_EFFECTS = 4
_RESERVED_HOLIDAY_EFFECTS = 1
# More bars are too thin to read.
_MAX_CHART_EFFECTS = 15
# A smaller relative change gets a decimal, so that it does not read as 0%.
_MIN_WHOLE_PERCENT_CHANGE = 0.03


class EffectReport(NamedTuple):
    """The table `effects`, or None if there is no effect to state; its headline sentences; and its charts."""

    table: pd.DataFrame | None
    sentences: str
    charts: list[Chart]


def build_effect_report(prepared: PreparedSeries, fit_result: SeriesFitResult) -> EffectReport:
    """Estimate and describe the effects on the sum of the series. Each measure is evaluated separately."""
    model = fit_result.model
    if model.calendar is None or not (model.covariates.inputs or model.calendar.event_groups):
        return EffectReport(None, "", [])
    total_indices = list(prepared.redundant_totals)
    has_sums = prepared.resample_options.aggregate in ("sum", "count")
    tables = []
    sentences = ""
    charts: list[Chart] = []
    for series_indices in group_series_by_measure(prepared):
        panel_indices = model.forecaster_indices[np.setdiff1d(series_indices, total_indices)]
        panel_indices = panel_indices[panel_indices >= 0]
        panel = fit_result.panel.take(panel_indices)
        if not len(panel):
            continue
        regression_result = fit_result.regression_results.get(tuple(panel_indices.tolist()))
        sizes, responses = estimate_effect_sizes(
            panel, fit_result.candidate_periods, model.covariates, regression_result
        )
        # In monthly data, most holidays are indistinguishable from their month, which is not worth a row each.
        sizes = [size for size in sizes if not (_is_holiday(size) and np.isnan(size.estimate.p_value))]
        if not sizes:
            continue
        sizes.sort(key=lambda size: (not size.is_significant, -np.nan_to_num(abs(size.estimate.differences[0]))))
        measure_name = get_measure_name(prepared, series_indices[0])
        scope = format_measure_suffix(prepared, series_indices[0]) + (" over all series" if len(panel) > 1 else "")
        sentences += _describe_effects(sizes, scope, has_sums)
        table = _build_effect_table(sizes)
        tables.append(table.assign(target=measure_name)[["target", *table.columns]] if prepared.measure_key else table)
        charts += _build_size_charts(sizes, measure_name)
        charts += [_build_response_chart(response, measure_name) for response in responses]
    return EffectReport(pd.concat(tables, ignore_index=True) if tables else None, sentences, charts)


def _is_holiday(size: EffectSize) -> bool:
    return size.input_name == HOLIDAYS_GROUP and not size.is_covariate


def _has_relative_changes(sizes: Sequence[EffectSize]) -> bool:
    """Whether every effect that could be estimated is a change relative to a positive baseline."""
    return not any(np.isnan(size.estimate.changes[0]) and not np.isnan(size.estimate.p_value) for size in sizes)


def _build_effect_table(sizes: Sequence[EffectSize]) -> pd.DataFrame:
    """Return one row for each of `sizes`. Without relative changes, the differences have intervals too."""
    changes = np.transpose([size.estimate.changes for size in sizes])
    differences = np.transpose([size.estimate.differences for size in sizes])
    columns = {
        "effect": [size.input_name for size in sizes],
        "when": [_format_condition(size) for size in sizes],
        **dict(zip(("change", "lo_95", "hi_95"), changes, strict=True)),
        "difference": differences[0],
    }
    if not _has_relative_changes(sizes):
        columns |= {"difference_lo_95": differences[1], "difference_hi_95": differences[2]}
    columns |= {"total": [size.total for size in sizes], "significant": [size.is_significant for size in sizes]}
    return pd.DataFrame(columns)


def _is_increment(size: EffectSize) -> bool:
    return size.is_covariate and size.value.endswith((" higher", " lower"))


def _format_condition(size: EffectSize) -> str:
    """Return the value of the column `when`, such as "1, against 0" or "0.5 higher"."""
    return f"{size.value}, against {size.baseline}" if size.baseline and not _is_increment(size) else size.value


def _format_label(size: EffectSize) -> str:
    """Return the name of the comparison, such as "`price` 0.5 higher" or "'Christmas Day'"."""
    if not size.is_covariate:
        return repr(size.value)
    if (size.value.lower(), size.baseline.lower()) in (("1", "0"), ("true", "false"), ("yes", "no")):
        return f"`{size.input_name}`"
    if size.baseline and _is_increment(size):
        return f"`{size.input_name}` {size.value} than {size.baseline}"
    if size.baseline:
        return f"`{size.input_name}` at {size.value} against {size.baseline}"
    return f"`{size.input_name}` {size.value}"


def _format_bounds(size: EffectSize) -> list[str]:
    """Return the signed effect and the bounds of its interval, in percent if they are relative."""
    changes = size.estimate.changes
    if np.isnan(changes[0]):
        return [_format_signed_number(difference) for difference in size.estimate.differences]
    decimal_count = int(min(map(abs, changes)) < _MIN_WHOLE_PERCENT_CHANGE)
    return [f"{change:+.{decimal_count}%}" for change in changes]


def _format_signed_number(value: float) -> str:
    return ("+" if value > 0 else "") + format_grouped_number(value)


def _describe_effects(sizes: Sequence[EffectSize], scope: str, has_sums: bool) -> str:
    """Return sentences, with a leading space, that name the significant effects and the inputs without one.

    Args:
        sizes: The effects, largest first.
        scope: Names the measure and the series, with a leading space, or is empty.
        has_sums: Whether the values are sums, so that the total of an event has a meaning.
    """
    significant_holidays = [size for size in sizes if size.is_significant and _is_holiday(size)]
    significant_others = [size for size in sizes if size.is_significant and not _is_holiday(size)]
    other_count = _MAX_HEADLINE_EFFECTS - min(_RESERVED_HOLIDAY_EFFECTS, len(significant_holidays))
    phrases = []
    for size in [*significant_others[:other_count], *significant_holidays][:_MAX_HEADLINE_EFFECTS]:
        effect, low, high = _format_bounds(size)
        is_event = not size.is_covariate and not _is_holiday(size)
        total = f", {_format_signed_number(size.total)} in total" if is_event and has_sums else ""
        phrases.append(f"{_format_label(size)} {effect} ({low} to {high}){total}")
    sentences = f" Effects{scope}, with 95% intervals: {'; '.join(phrases)}." if phrases else ""

    sizes_by_name: dict[str, list[EffectSize]] = {}
    for size in sizes:
        name = (
            f"`{size.input_name}`" if size.is_covariate else "the holidays" if _is_holiday(size) else repr(size.value)
        )
        sizes_by_name.setdefault(name, []).append(size)
    insignificant_names: list[str] = []
    borderline_names: list[str] = []
    unidentified_names = []
    for name, input_sizes in sizes_by_name.items():
        if all(np.isnan(size.estimate.p_value) for size in input_sizes):
            unidentified_names.append(name)
        elif not any(size.is_significant for size in input_sizes):
            has_interval = len(input_sizes) == 1 and _format_label(input_sizes[0]) == name
            excludes_zero = np.prod(input_sizes[0].estimate.differences[1:]) > 0
            names = borderline_names if has_interval and excludes_zero else insignificant_names
            names.append(name + " ({1} to {2})".format(*_format_bounds(input_sizes[0])) * has_interval)
    if borderline_names:
        sentences += f" Suggestive, but short of the test for an effect{scope}: {format_list(borderline_names)}."
    if insignificant_names:
        sentences += f" No significant effect{scope}: {format_list(insignificant_names)}."
    if unidentified_names:
        name_list = format_list(unidentified_names)
        sentences += f" The history cannot separate {name_list} from the level, the season or other inputs."
    return sentences


def _build_size_charts(sizes: Sequence[EffectSize], measure_name: str) -> list[Chart]:
    """Return a bar chart of the significant effects, if there are any."""
    charted_sizes = [size for size in sizes if size.is_significant][:_MAX_CHART_EFFECTS]
    if not charted_sizes:
        return []
    is_relative = _has_relative_changes(charted_sizes)
    bounds = np.array([size.estimate.changes if is_relative else size.estimate.differences for size in charted_sizes])
    chart = BarChart(
        title=f"Significant effects on {measure_name}",
        value_label="change" if is_relative else "difference per step",
        labels=[_format_label(size).replace("`", "") if size.is_covariate else size.value for size in charted_sizes],
        values={"effect": bounds[:, 0]},
        intervals=bounds[:, 1:].T,
        is_proportion=is_relative,
        note="Each effect is estimated with the level, the season and the other inputs. Whiskers are 95% intervals.",
    )
    return [chart]


def _build_response_chart(response: CovariateResponse, measure_name: str) -> Chart:
    """Return the response curve of a numeric covariate, with its 95% band."""
    bounds = 100 * np.array([estimate.changes for estimate in response.estimates])
    is_relative = not np.isnan(bounds).all()
    if not is_relative:
        bounds = np.array([estimate.differences for estimate in response.estimates])
    # At the recent median itself there is nothing to estimate: the change is 0 by definition.
    effects, low, high = np.nan_to_num(bounds).T
    values = 100 * response.values if response.is_relative else response.values
    name = response.input_name
    return LineChart(
        title=f"Response of {measure_name} to {name}",
        x_label=f"{name}, in % of its recent median" if response.is_relative else name,
        y_label=f"change in {measure_name}{', in %' if is_relative else ''}",
        lines=[LineSeries("estimate", values, effects, color_index=FORECAST_COLOR_INDEX)],
        bands=[IntervalBand("95% interval", values, low, high)],
        note=f"The change from the recent median of {name}, with everything else equal.",
    )
