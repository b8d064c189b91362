"""The forecasts and the historical error statistics that a check window is compared with.

`residuals` defines scores, blocks and two-sided arrays.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fuzzytx.anomaly import residuals
from fuzzytx.anomaly.constants import SETTINGS
from fuzzytx.anomaly.decomposition import NoiseModel, SeriesDecomposition
from fuzzytx.anomaly.quantiles import compute_poisson_bounds
from fuzzytx.anomaly.residuals import SIDE_SIGNS, ResidualScaler, ResidualStatistics
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.local.fit import fit_local_forecaster
from fuzzytx.forecasting.method_selection import INTERMITTENT_ZERO_FRACTION
from fuzzytx.forecasting.smoothing import compute_masked_quantile
from fuzzytx.timeseries.panel import Panel

# A past drop counts as a collapse only beyond this many standard deviations, so that noise cannot disable the rule.
_MIN_PAST_COLLAPSE_Z = 6
# In-sample residuals are inflated by at most the inverse of this, since a nearly exact fit would give a huge factor.
_MIN_IN_SAMPLE_STD_RATIO = 1 / 3
# The first scores come from too few values and are dropped, but at most one in this many of a short series.
_WARM_UP_DIVISOR = 6
# Integers are event counts if their variance is at least their mean over this. Larger widens steady series' ranges.
_MAX_UNDERDISPERSION = 3
# The rule of three: after n steps with no event, the 95% upper bound on the rate is 3 / n.
_UNOBSERVED_EVENT_BOUND = 3


class PoissonModel(NamedTuple):
    """Event counts as `batch_size` times a Poisson variable. Both attributes have shape (series,).

    Attributes:
        min_rate: The floor on the expected value per step, or NaN for a series that is not a count.
        batch_size: The units per event. It differs from 1 only for an intermittent series.
    """

    min_rate: FloatArray
    batch_size: FloatArray

    def compute_bounds(self, rates: FloatArray, z_threshold: float) -> FloatArray:
        """Return the lower bound at `rates[0]` and the upper bound at `rates[1]`, shape (2, steps, series)."""
        return np.asarray(self.batch_size * compute_poisson_bounds(z_threshold, *(rates / self.batch_size)))


class ReferenceStatistics(NamedTuple):
    """What the check window of a group of series is compared with. All values are multiplied by `sign`.

    Attributes:
        sign: Shape (series,). -1 for a mostly negative series, such as costs, and otherwise 1.
        baseline: Shape (steps, series). The local forecaster's predictions without their seasonality.
        seasonal: Shape (steps, series). Their seasonality.
        seasonal_slope: Shape (steps, series). The change in `seasonal` per unit of `baseline`.
        recent_level: Shape (series,). The moving average of the seasonally adjusted history, at its best width.
        level_width: Shape (series,). That width, in steps.
        long_run_level: Shape (series,). The widest moving average.
        long_run_std: Shape (series,). The standard deviation of the historical scores against that average.
        long_run_sample_sizes: Shape (series,). The number of those scores.
        historical_ranges: Shape (2, 2, 1, series). The second, and the third, lowest trough and highest peak.
        step_statistics: Statistics of the historical scores of forecasts one step ahead.
        window_statistics: Statistics of the mean scores of historical windows, each forecast from its start.
        is_intermittent: Shape (series,). Whether a series is often zero.
        use_collapse_rule: Shape (series,). Whether a series is non-negative and rarely collapses.
    """

    sign: FloatArray
    baseline: FloatArray
    seasonal: FloatArray
    seasonal_slope: FloatArray
    recent_level: FloatArray
    level_width: IntArray
    long_run_level: FloatArray
    long_run_std: FloatArray
    long_run_sample_sizes: IntArray
    historical_ranges: FloatArray
    scaler: ResidualScaler
    step_statistics: ResidualStatistics
    window_statistics: ResidualStatistics
    poisson: PoissonModel
    is_intermittent: BoolArray
    use_collapse_rule: BoolArray


def compute_reference_statistics(
    history: Panel,
    decomposition: SeriesDecomposition,
    noise: NoiseModel,
    periods: Sequence[float],
    horizon: int,
    window_size: int,
) -> ReferenceStatistics:
    """Forecast the `horizon` steps after `history`, and summarize the errors of similar forecasts in the past.

    Args:
        history: A group of series, up to a refit step.
        decomposition: Components aligned with `history.values`.
        noise: The noise model of the series in the group.
        periods: The seasonal periods, in steps.
        horizon: The number of steps to forecast.
        window_size: The number of steps in the check window.
    """
    panel_indices = history.get_last_indices(int(history.lengths.max()))
    series_indices = np.arange(len(history))
    values = noise.sign * history.to_block()
    trend = noise.sign * decomposition.trend[panel_indices]
    seasonal = noise.sign * decomposition.seasonal[panel_indices]
    predictions = trend + seasonal
    inliers = np.where(decomposition.is_anomaly[panel_indices], np.nan, values)
    is_observed = ~np.isnan(values)
    observed_counts = is_observed.sum(axis=0)

    ends = (series_indices + 1) * len(values)
    forecaster = fit_local_forecaster(Panel(inliers.T.ravel(), ends - history.lengths, ends), periods)
    horizons = np.arange(1, horizon + 1)[:, None]
    expected = forecaster.predict(series_indices, horizons)[0]
    baseline = forecaster.predict_baseline(series_indices, horizons)
    multiplicative_patterns = tuple(pattern * [[[1]], [[0]]] for pattern in forecaster.seasonal_patterns)
    scaled_baseline = replace(forecaster, seasonal_patterns=multiplicative_patterns).predict(series_indices, horizons)[
        0
    ]

    scaler = ResidualScaler.from_noise_model(noise, values)
    # The seasonality was fitted on these values, so their remainders are inflated to the out-of-sample noise level.
    remainder = inliers - trend - seasonal
    in_sample_std_ratio = residuals.estimate_robust_std(remainder / scaler.noise.predict_std(predictions))
    inflated = values + (1 / in_sample_std_ratio.clip(_MIN_IN_SAMPLE_STD_RATIO, 1) - 1) * np.nan_to_num(remainder)
    inflated = np.where(scaler.is_nonnegative, inflated.clip(0), inflated)

    warm_up_counts = np.minimum(SETTINGS.min_history_count, observed_counts // _WARM_UP_DIVISOR)
    inflated[np.cumsum(is_observed, axis=0) <= warm_up_counts] = np.nan
    recent_levels, long_run_levels, level_widths = residuals.forecast_levels(inliers - seasonal, 1)
    scores = scaler.to_scores(inflated, recent_levels[:-1] + seasonal)
    step_statistics = ResidualStatistics.from_scores(scores)
    window_scores = scores
    if window_size > 1:
        window_levels = residuals.forecast_levels(inliers - seasonal, window_size)[0]
        window_scores = scaler.to_scores(inflated, window_levels[:-window_size] + seasonal)
    padded_scores = np.pad(window_scores, [(-len(scores) % window_size, 0), (0, 0)], constant_values=np.nan)
    window_means = residuals.compute_window_means(padded_scores.reshape(-1, window_size, len(history)))
    long_run_scores = scaler.to_scores(inflated, long_run_levels[:-1] + seasonal)

    median = compute_masked_quantile(values, is_observed, 0.5)
    value_peaks = residuals.find_largest_peaks(values - median)
    is_intermittent = (values == 0).sum(axis=0) > INTERMITTENT_ZERO_FRACTION * observed_counts
    is_significant_drop = scores < -_MIN_PAST_COLLAPSE_Z * step_statistics.std
    collapse_counts = ((values < SETTINGS.collapse_ratio * predictions) & is_significant_drop).sum(axis=0)
    return ReferenceStatistics(
        sign=noise.sign,
        baseline=baseline,
        seasonal=expected - baseline,
        seasonal_slope=(scaled_baseline - baseline) / np.where(baseline, baseline, 1),
        recent_level=recent_levels[-1],
        level_width=level_widths,
        long_run_level=long_run_levels[-1],
        long_run_std=residuals.estimate_robust_std(long_run_scores),
        long_run_sample_sizes=(~np.isnan(long_run_scores)).sum(axis=0),
        historical_ranges=median + SIDE_SIGNS * value_peaks[1:, :, None],
        scaler=scaler,
        step_statistics=step_statistics,
        window_statistics=ResidualStatistics.from_scores(window_means),
        poisson=_fit_poisson_model(values, predictions, is_intermittent),
        is_intermittent=is_intermittent,
        use_collapse_rule=scaler.is_nonnegative & (collapse_counts < SETTINGS.max_collapse_rate * observed_counts),
    )


def _fit_poisson_model(values: FloatArray, predictions: FloatArray, is_intermittent: BoolArray) -> PoissonModel:
    """Model as event counts the non-negative series that are intermittent, or integer and not underdispersed."""
    squared_error = np.nan_to_num(np.square(values - predictions)).sum(axis=0)
    total = np.nansum(values, axis=0)
    observed_counts = (~np.isnan(values)).sum(axis=0)
    is_integer = ~(values % 1 > 0).any(axis=0)
    is_count = np.where(is_integer, squared_error >= total / _MAX_UNDERDISPERSION, is_intermittent)
    is_count &= ~(values < 0).any(axis=0)
    # Intermittent demand may arrive in batches, and may resume after a long run of zeros.
    mean_nonzero_value = total / (values > 0).sum(axis=0).clip(1)
    dispersion_index = squared_error / np.where(total > 0, total, 1)
    batch_size = np.where(is_intermittent, np.minimum(mean_nonzero_value, dispersion_index), 1)
    batch_size = batch_size.clip(np.where(is_integer, 1, np.finfo(float).tiny))
    return PoissonModel(np.where(is_count, _UNOBSERVED_EVENT_BOUND * batch_size / observed_counts, np.nan), batch_size)
