"""Error scales for series with too few values to estimate one, borrowed from the longer series of their group.

The longer series give the error scale relative to the magnitude, and its growth with the horizon. That is a prior,
which the one or two differences of a short series update.
"""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from fuzzytx.forecasting.constants import SETTINGS
from fuzzytx.forecasting.forecaster import Forecaster
from fuzzytx.forecasting.global_model.block import compute_nanmean
from fuzzytx.forecasting.global_model.global_forecaster import GlobalForecaster
from fuzzytx.forecasting.intervals import IntervalCalibration
from fuzzytx.forecasting.local.fit import MIN_VALUES_FOR_SLOPE
from fuzzytx.forecasting.local.level import TrendState
from fuzzytx.forecasting.local.local_forecaster import LocalForecaster
from fuzzytx.forecasting.rolling_origin import RollingOriginForecasts
from fuzzytx.timeseries.panel import Panel

_MAGNITUDE_STEPS = 24
"""Number of final steps whose mean absolute value is the magnitude of a series. More lag behind a trend."""
_LAST_VALUE_VARIANCE_RATIO = 2
"""A short series is forecast at its last value, whose noise adds to that of the future value."""
_PRIOR_DIFFERENCE_COUNT = 4
"""Weight of the borrowed variance, in differences. Higher assumes that the series are more alike."""
_CONFLICT_RATIO = 6
"""An own variance of this multiple of the borrowed one halves that weight, as the series is unlike the others."""
_REFERENCE_LEVEL = 80
"""The coverage, in percent, at which a standard deviation is converted to the error scale of a calibration."""


def borrow_error_scales(
    forecaster: Forecaster, panel: Panel, rolling_forecasts: RollingOriginForecasts, calibration: IntervalCalibration
) -> Forecaster:
    """Return `forecaster` with borrowed error scales for the series with under `MIN_VALUES_FOR_SLOPE` values.

    Args:
        forecaster: The local or the global forecaster of `panel`. The latter uses its local one for such a series.
        panel: The series of one group.
        rolling_forecasts: The forecasts from past origins of the longer series.
        calibration: The calibration of the group.
    """
    short_indices = np.flatnonzero(panel.count_observations() < MIN_VALUES_FOR_SLOPE)
    if not len(short_indices):
        return forecaster
    if isinstance(forecaster, GlobalForecaster):
        local_forecaster = borrow_error_scales(forecaster.local_forecaster, panel, rolling_forecasts, calibration)
        assert isinstance(local_forecaster, LocalForecaster)
        return replace(forecaster, local_forecaster=local_forecaster)
    assert isinstance(forecaster, LocalForecaster)

    recent = panel.to_block(_MAGNITUDE_STEPS)
    magnitudes = np.nan_to_num(compute_nanmean(np.abs(recent)))
    donor_magnitudes = magnitudes[rolling_forecasts.series_indices]
    is_donor = (donor_magnitudes > 0) & (rolling_forecasts.error_scale > 0).all(axis=0)
    if not is_donor.any():
        return forecaster
    relative_scales = np.median(rolling_forecasts.error_scale[:, is_donor] / donor_magnitudes[is_donor], axis=1)
    growth_power = max(0, np.log(relative_scales[-1] / relative_scales[0]) / np.log(max(2, len(relative_scales))))
    short_magnitudes = np.where(magnitudes > 0, magnitudes, np.median(donor_magnitudes[is_donor]))[short_indices]
    borrowed_variance = _LAST_VALUE_VARIANCE_RATIO * np.square(relative_scales[0] * short_magnitudes)

    half_width = np.mean(calibration.compute_half_widths(np.ones(1), np.ones(1, int), _REFERENCE_LEVEL))
    scale_per_deviation = NormalDist().inv_cdf(0.5 + _REFERENCE_LEVEL / 200) / half_width
    squared_differences = np.square(scale_per_deviation * np.diff(recent[:, short_indices], axis=0))
    difference_counts = (~np.isnan(squared_differences)).sum(axis=0)
    own_variance = np.nan_to_num(compute_nanmean(squared_differences))
    prior_counts = _PRIOR_DIFFERENCE_COUNT / (1 + np.square(own_variance / borrowed_variance / _CONFLICT_RATIO))
    variance = (prior_counts * borrowed_variance + difference_counts * own_variance) / (
        prior_counts + difference_counts
    )

    trend_states = forecaster.trend_states.copy()
    trend_states[TrendState._fields.index("variance"), 0, short_indices] = variance
    error_inflation = forecaster.error_inflation.copy()
    error_inflation[0, short_indices] = 1
    error_inflation[1, short_indices] = growth_power - SETTINGS.variance_growth_power / 2
    return replace(forecaster, trend_states=trend_states, error_inflation=error_inflation)
