"""The rolling-origin forecasts that missed an effect which first occurs in the holdout, such as a recent campaign.

The final model knows that effect, so their errors say nothing about its intervals. They still count in the scores.
"""

import numpy as np

from fuzzytx.core.arrays import BoolArray
from fuzzytx.forecasting.global_model.block import EPSILON, SeasonalPeriods, SeriesBlock, compute_nanmean
from fuzzytx.forecasting.global_model.multiplicative_effects import Adjustments
from fuzzytx.forecasting.rolling_origin import RollingOriginForecasts
from fuzzytx.timeseries.panel import Panel

_MIN_NOVEL_CHANGE = 0.1
"""The relative change in an effect that the holdout models miss, from which it distorts their errors."""


def flag_novel_ticks(block: SeriesBlock, final: Adjustments, holdout: Adjustments) -> BoolArray:
    """Return whether an effect starts or ends at each tick that the `final` adjustments have and `holdout` lacks."""
    magnitudes = np.nan_to_num(compute_nanmean(np.abs(block.values))) + EPSILON
    differences = (final.ratios - holdout.ratios) / (np.maximum(final.ratios, holdout.ratios) + EPSILON)
    differences += (final.offsets - holdout.offsets) / magnitudes
    is_observed = ~np.isnan(block.values[1:])
    ticks = block.ticks[1:][is_observed]
    tick_count = block.calendar_values.shape[1]
    # The sum is signed, so that the sampling errors of the coefficients of individual series cancel.
    change_sums = np.bincount(ticks, np.diff(differences, axis=0)[is_observed], tick_count)
    return np.asarray(np.abs(change_sums) > _MIN_NOVEL_CHANGE * np.bincount(ticks, minlength=tick_count))


def mask_novel_forecasts(
    forecasts: RollingOriginForecasts, panel: Panel, is_novel: BoolArray, seasonal_periods: SeasonalPeriods
) -> RollingOriginForecasts:
    """Return `forecasts` without the actual values from a novel tick on, if that is after or just before the origin."""
    assert panel.calendar_offsets is not None
    origin_ticks = (panel.ends - 1 + panel.calendar_offsets)[forecasts.series_indices] - forecasts.origin_offsets
    target_ticks = origin_ticks + np.arange(1, len(forecasts.actual) + 1)[:, None]
    novel_counts = np.cumsum(is_novel)
    first_ticks = origin_ticks - seasonal_periods.level_window
    is_affected = novel_counts.take(target_ticks, mode="clip") > novel_counts.take(first_ticks, mode="clip")
    return forecasts._replace(actual=np.where(is_affected, np.nan, forecasts.actual))
