"""The check of a forecast's size against the limits, before its arrays are allocated."""

from collections.abc import Sequence

from fuzzytx import limits
from fuzzytx.forecasting.reconciliation import HierarchyLevel

# The time, the forecast, the method and the status.
_FIXED_COLUMN_COUNT = 4
# At most: the baseline, the calendar, holidays, events and totals.
_FIXED_CONTRIBUTION_COUNT = 5


def check_output_size(
    levels: Sequence[HierarchyLevel], horizon: int, origin_count: int = 0, explain: bool = False
) -> None:
    """Raise FuzzytxError if the forecasts of all `levels` and of `origin_count` backtest origins are too large."""
    model = levels[0].fit_result.model
    forecast_count = sum(len(level.prepared.series.keys) for level in levels) * horizon * (1 + origin_count)
    column_count = _FIXED_COLUMN_COUNT + len(model.key_columns) + 2 * len(model.interval_levels)
    if explain:
        column_count += _FIXED_CONTRIBUTION_COUNT + len(model.covariates.inputs)
    limits.FORECASTS.check(forecast_count)
    limits.FORECAST_CELLS.check(forecast_count * column_count)
