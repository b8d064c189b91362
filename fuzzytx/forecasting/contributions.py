"""The decomposition of forecasts into a baseline and the contribution of each input."""

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.forecasting.step_model import StepModel
from fuzzytx.timeseries.calendar_events import EVENTS_GROUP, HOLIDAYS_GROUP
from fuzzytx.timeseries.covariates import CALENDAR_GROUP, FutureFeatures

# A covariate with one of these names gets a trailing underscore in its contribution column.
_RESERVED_CONTRIBUTION_NAMES = ("baseline", CALENDAR_GROUP, HOLIDAYS_GROUP, EVENTS_GROUP, "totals")


def compute_contributions(
    model: StepModel,
    series_indices: IntArray,
    steps: IntArray,
    forecasts: FloatArray,
    covariate_values: Array | None = None,
) -> dict[str, FloatArray]:
    """Decompose `forecasts` into additive `contribution_*` columns, by sequential ablation.

    After the reconciliation offset is removed, the covariates, and then the events and holidays, are reset to their
    baselines one at a time. Each contributes the resulting drop in the forecast. What remains above the series'
    level and trend (`baseline`) is attributed to the calendar.

    Args:
        model: The model that made the forecasts.
        series_indices: The series of each forecast.
        steps: The step of each forecast.
        forecasts: The reconciled forecasts.
        covariate_values: The covariates that they were made with; by default, the model's stored future values.
    """
    features = model.build_future_features(series_indices, steps, covariate_values)
    contributions = {}
    if model.reconciliation is not None:
        # Adding 0 * forecasts propagates their NaNs.
        contributions["totals"] = model.reconciliation.get_adjustments(series_indices, steps)[0] + 0 * forecasts
    base_forecasts = forecasts - contributions.get("totals", 0)
    remainder = base_forecasts
    if features.exogenous_values is not None and model.calendar is not None:
        exogenous_values = features.exogenous_values.copy()
        features = features._replace(exogenous_values=exogenous_values)
        calendar_feature_count = len(exogenous_values) - len(model.covariates.inputs)
        times = model.compute_times(series_indices, steps)

        def predict_with(scenario: FutureFeatures) -> FloatArray:
            return model.forecast_from_features(series_indices, steps, scenario)[0]

        # A forecast that was overridden, as at a closed step, does not depend on the features.
        uses_features = np.isclose(base_forecasts, predict_with(features), rtol=1e-9, atol=0)

        def record_ablation(name: str) -> None:
            nonlocal remainder
            ablated = np.where(uses_features, predict_with(features), remainder)
            contributions[name] = remainder - ablated
            remainder = ablated

        for j, field in reversed(list(enumerate(model.covariates.inputs))):
            exogenous_values[calendar_feature_count + j] = model.covariates.baseline_values[j, series_indices]
            record_ablation(f"{field.column}_" if field.column in _RESERVED_CONTRIBUTION_NAMES else field.column)
        for group_index, events in reversed(list(enumerate(model.calendar.event_groups))):
            calendar = model.calendar.limit_event_groups(group_index)
            columns, calendar_values = calendar.build_features(times)
            # Far from every event, the distance to the nearest only tells the time, which belongs to the calendar.
            code_rows = [
                j for j, column in enumerate(columns) if column.group == events.group and column.category_count
            ]
            is_near = exogenous_values[code_rows].any(axis=0) | (not code_rows)
            group_rows = [j for j, column in enumerate(columns) if column.group == events.group]
            exogenous_values[group_rows] = np.where(is_near, calendar_values[group_rows], exogenous_values[group_rows])
            features = features._replace(event_coverage=calendar.compute_event_coverage(times))
            record_ablation(events.group)
    baseline = np.where(np.isnan(base_forecasts), np.nan, model.forecast_baseline(series_indices, steps))
    if model.reconciliation is not None:
        baseline = baseline * ~model.reconciliation.is_discontinued[series_indices]
    contributions |= {CALENDAR_GROUP: remainder - baseline, "baseline": baseline}
    return {f"contribution_{name}": values for name, values in reversed(contributions.items())}
