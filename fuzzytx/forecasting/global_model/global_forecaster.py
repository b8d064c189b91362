"""The global forecaster: the models that all the series share, and the state of each series.

A forecast is `(blend + offset) × ratio`, where the offset and the ratio are the regression effects and the pooled
yearly seasonality (multiplicative_effects.py). The blend combines two forecasts of the series without them: the local
forecast plus the boosted effects (boosted_effects.py), and the direct forecast (direct.py).
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.forecasting.global_model.block import SeasonalPeriods, SeriesBlock, compute_nanmean
from fuzzytx.forecasting.global_model.boosted_effects import (
    EffectFeatureBuilder,
    SeriesScaling,
    predict_future_effects,
    scale_covariates,
)
from fuzzytx.forecasting.global_model.direct import DirectForecaster
from fuzzytx.forecasting.global_model.effects.design import EffectInputs
from fuzzytx.forecasting.global_model.error_scale import predict_error_scale
from fuzzytx.forecasting.global_model.lag_features import LagFeatureBuilder, LagFeatures
from fuzzytx.forecasting.global_model.level_shifts import remove_level_shifts
from fuzzytx.forecasting.global_model.multiplicative_effects import (
    MultiplicativeEffects,
    PooledEffects,
    fit_multiplicative_effects,
)
from fuzzytx.forecasting.local.fit import (
    MIN_VALUES_FOR_SLOPE,
    compute_history_length,
    compute_sign_bounds,
    fit_local_forecaster,
)
from fuzzytx.forecasting.local.local_forecaster import LocalForecaster
from fuzzytx.forecasting.outlier_masking import mask_outliers
from fuzzytx.timeseries.covariates import NO_FUTURE_FEATURES, EventCoverage, ExogenousColumn, FutureFeatures
from fuzzytx.timeseries.panel import Panel

_MAX_BLOCK_VALUES = 100_000
"""Number of values that one thread fits at once. Larger blocks have less overhead, and use more memory."""
_MAX_BATCH_FORECASTS = 20_000
"""Number of forecasts that one thread computes at once, with the same trade-off."""
_MIN_HISTORY_YEARS = 1.2
"""Minimum history that is fitted, so that the seasonal loading of a series covers a whole year."""
_MIN_ADJUSTED_FRACTION = 0.05
"""Subtracting effects leaves at least this fraction of a positive value, so that its seasonality can be a ratio."""
_MIN_SEASONAL_RANGE = 0.05
"""Pooled seasonal indices with a smaller range are too weak to be reported as seasonality."""
_MIN_SEASONAL_LOADING = 0.5
"""A series with a higher loading is reported as having the pooled seasonality."""
_MEAN_ABSOLUTE_DEVIATION = 0.8
"""Converts a normal standard deviation to a mean absolute error, which is what an error scale estimates."""
_EXTRAPOLATED_ERROR_POWER = 0.35
"""Beyond the trained horizon, the error scale grows as the horizon to this power. A random walk has 0.5."""


@dataclass(frozen=True, eq=False)
class GlobalModel:
    """The trained parameters that all the series share.

    Attributes:
        columns: The exogenous columns: the calendar features, and then the covariates.
        numeric_indices: The indices in `columns` of the numeric covariates.
        is_relative: Whether each numeric covariate is divided by its mean in each series. Only a positive one can be.
        seasonal_periods: The periods and window lengths.
        pooled_effects: The yearly seasonality and the prior of the regression.
        effect_model: The boosted additive effects.
        direct_forecaster: The direct multi-horizon model.
        error_scale_model: The boosted model of the error scale.
        direct_weight: The weight of the direct forecast in the blend.
    """

    columns: tuple[ExogenousColumn, ...]
    numeric_indices: tuple[int, ...]
    is_relative: tuple[bool, ...]
    seasonal_periods: SeasonalPeriods
    pooled_effects: PooledEffects
    effect_model: BoostedModel
    direct_forecaster: DirectForecaster
    error_scale_model: BoostedModel
    direct_weight: float = 0.5

    def select_local_periods(self, periods: Sequence[float]) -> list[float]:
        """Return the `periods` that the local forecaster fits: all but a year that is too long to be a lag."""
        if self.seasonal_periods.yearly_lag:
            return list(periods)
        return [period for period in periods if period != self.seasonal_periods.steps_per_year]

    def fit_forecaster(self, panel: Panel, periods: Sequence[float]) -> GlobalForecaster:
        """Fit the state of each series of `panel`, with the shared parameters fixed. This method is a `Fitter`."""
        periods = self.select_local_periods(periods)
        history_length = max(
            compute_history_length(periods),
            self.seasonal_periods.lookback_length,
            int(_MIN_HISTORY_YEARS * self.seasonal_periods.steps_per_year),
        )
        panel = panel.take_last(history_length)
        series_slices = parallel.split_into_slices(len(panel), max(1, _MAX_BLOCK_VALUES // int(panel.lengths.max())))
        return GlobalForecaster.concatenate(
            parallel.map_in_threads(lambda batch: self._fit_block(panel.take(batch), periods), series_slices)
        )

    def _fit_block(self, panel: Panel, periods: Sequence[float]) -> GlobalForecaster:
        """Fit the state of the series of `panel` as one block."""
        assert panel.series_codes is not None
        seasonal_periods = self.seasonal_periods
        block = SeriesBlock.from_panel(panel)
        _, multiplicative_effects, adjusted, *_ = fit_multiplicative_effects(
            block, self.columns, seasonal_periods, self.pooled_effects
        )
        # A series that was observed only during closures has no adjusted value, and keeps its raw values.
        is_all_missing = np.isnan(adjusted).all(axis=0)
        adjusted = clean_history(adjusted, periods, seasonal_periods, self.numeric_indices)
        adjusted = np.where(is_all_missing, block.values, adjusted)

        history_length = compute_history_length(periods)
        recent_block = dataclasses.replace(
            block, values=adjusted[-history_length:], covariate_values=block.covariate_values[:, -history_length:]
        )
        builder = EffectFeatureBuilder(recent_block, self.numeric_indices, seasonal_periods, self.is_relative)
        effects = builder.predict_effects(self.effect_model, panel.series_codes)
        local_forecaster = _fit_without_effects(recent_block.values, effects, block.is_nonnegative, periods)

        covariate_window = seasonal_periods.baseline_window
        recent_covariates = np.reshape(
            [_take_last_rows(covariate, covariate_window) for covariate in builder.scaled_covariates],
            (-1, covariate_window, len(panel)),
        )
        event_masks = [
            recent_block.get_exogenous_column(index) != column.baseline_code
            for index, column in enumerate(self.columns)
            if column.baseline_code is not None
        ]
        is_missing_or_event = np.any([np.isnan(recent_block.values), *event_masks], axis=0)
        recent_history = RecentHistory(
            values=_take_last_rows(adjusted, seasonal_periods.lookback_length),
            covariates=recent_covariates.astype(np.float32),
            end_ticks=block.end_ticks,
            is_nonnegative=block.is_nonnegative,
            series_codes=panel.series_codes,
            baseline_effects=np.nan_to_num(compute_nanmean(np.where(is_missing_or_event, np.nan, effects))),
        )
        return GlobalForecaster(
            model=self,
            local_forecaster=local_forecaster,
            multiplicative_effects=multiplicative_effects,
            scaling=builder.scaling,
            recent_history=recent_history,
            bounds=compute_sign_bounds(block.values),
        )


def _fit_without_effects(
    values: FloatArray, effects: FloatArray, is_nonnegative: BoolArray, periods: Sequence[float]
) -> LocalForecaster:
    """Fit the local forecaster to the block `values - effects`. It is unbounded, as bounds apply after the effects."""
    step_count, series_count = values.shape
    adjusted = (values - effects).T
    is_positive = is_nonnegative[:, None] & (values.T > 0)
    adjusted = np.where(is_positive, np.maximum(adjusted, _MIN_ADJUSTED_FRACTION * values.T), adjusted)
    ends = step_count * np.arange(1, series_count + 1)
    starts = ends - step_count + (~np.isnan(adjusted)).argmax(axis=1)
    forecaster = fit_local_forecaster(Panel(adjusted.ravel(), starts, ends), periods)
    return dataclasses.replace(forecaster, bounds=np.full((2, series_count), [[-np.inf], [np.inf]]))


def clean_history(
    values: FloatArray, periods: Sequence[float], seasonal_periods: SeasonalPeriods, numeric_indices: Sequence[int]
) -> FloatArray:
    """Mask the outliers of the block `values`, and remove recent level shifts unless a covariate may explain them."""
    values = mask_outliers(values, periods)
    return values if numeric_indices else remove_level_shifts(values, seasonal_periods)


def _take_last_rows(values: Array, row_count: int) -> Array:
    """Return the last `row_count` rows of `values`, padded with NaN at the start if it has fewer."""
    return np.concatenate([np.full((max(0, row_count - len(values)), values.shape[1]), np.nan), values[-row_count:]])


@dataclass(frozen=True, eq=False)
class RecentHistory:
    """The end of each series, from which the lag features are built at prediction time.

    Attributes:
        values: The last values without their multiplicative effects, shape (lookback_length, series_count).
        covariates: The last scaled numeric covariates, shape (numeric_count, baseline_window, series_count).
        end_ticks: The tick of the last step of each series.
        is_nonnegative: Whether each series is never negative.
        series_codes: The category code of each series.
        baseline_effects: The mean boosted effect at the steps without an event, which is part of the baseline.
    """

    values: FloatArray
    covariates: Array
    end_ticks: IntArray
    is_nonnegative: BoolArray
    series_codes: IntArray
    baseline_effects: FloatArray


class MemberForecasts(NamedTuple):
    """The two forecasts that are blended, and their error scale, each times the multiplicative effects."""

    local_with_effects: FloatArray
    direct: FloatArray
    error_scale: FloatArray


@dataclass(frozen=True, eq=False)
class GlobalForecaster:
    """A `Forecaster` that applies a `GlobalModel` to a panel. The last axis of every per-series array is the series.

    Attributes:
        model: The shared parameters.
        local_forecaster: Forecasts each series without its multiplicative and additive effects.
        multiplicative_effects: The seasonal loading and the regression coefficients of each series.
        scaling: Converts between the units of each series and those of the effect model.
        recent_history: The inputs of the lag features.
        bounds: The lower and upper bounds of the forecasts, shape (2, series_count).
    """

    model: GlobalModel
    local_forecaster: LocalForecaster
    multiplicative_effects: MultiplicativeEffects
    scaling: SeriesScaling
    recent_history: RecentHistory
    bounds: FloatArray
    series_forecasters = ()

    @cached_property
    def _has_recent_values(self) -> BoolArray:
        """Whether each series has a value in its last baseline window."""
        recent_values = self.recent_history.values[-self.model.seasonal_periods.baseline_window :]
        return np.asarray(~np.isnan(recent_values).all(axis=0))

    @property
    def seasonal_z_scores(self) -> FloatArray:
        """The significance of each period in each series; infinite where a series follows the pooled seasonality."""
        z_scores = self.local_forecaster.seasonal_z_scores.copy()
        periods = self.local_forecaster.periods
        steps_per_year = self.model.seasonal_periods.steps_per_year
        if steps_per_year in periods and np.ptp(self.model.pooled_effects.seasonal_indices) > _MIN_SEASONAL_RANGE:
            is_seasonal = self.multiplicative_effects.seasonal_loadings > _MIN_SEASONAL_LOADING
            z_scores[periods.index(steps_per_year), is_seasonal] = np.inf
        return z_scores

    def predict(
        self, series_indices: IntArray, steps: IntArray, future: FutureFeatures = NO_FUTURE_FEATURES
    ) -> tuple[FloatArray, FloatArray]:
        """Return the forecast and the error scale of each (series, horizon) pair."""
        local, direct, error_scale = self.predict_members(series_indices, steps, future)
        relative_horizon = steps / self.model.direct_forecaster.max_horizon
        # The weight of the direct model falls linearly to 0 between its trained horizon and twice that.
        weight = self.model.direct_weight * np.clip(2 - relative_horizon, 0, 1)
        forecast = local + weight * (direct - local)
        error_growth = np.maximum(1, relative_horizon) ** _EXTRAPOLATED_ERROR_POWER
        return forecast.clip(*self.bounds[:, series_indices]), error_scale * error_growth

    def predict_members(self, series_indices: IntArray, steps: IntArray, future: FutureFeatures) -> MemberForecasts:
        """Return the forecasts of each (series, horizon) pair before they are blended."""
        assert future.exogenous_values is not None and future.event_coverage is not None
        shape = np.broadcast_shapes(series_indices.shape, steps.shape)
        series_indices = np.broadcast_to(series_indices, shape).ravel()
        steps = np.broadcast_to(steps, shape).ravel()
        forecast_count = len(series_indices)
        exogenous_values = future.exogenous_values.reshape(len(future.exogenous_values), forecast_count)
        coverage = dataclasses.replace(
            future.event_coverage, pattern_indices=future.event_coverage.pattern_indices.ravel()
        )
        # Sorting by series lets each batch index the history of only a few series.
        order = np.argsort(series_indices, kind="stable")
        members = np.empty((len(MemberForecasts._fields), forecast_count))

        def fill_batch(batch: slice) -> None:
            rows = order[batch]
            members[:, rows] = self._predict_batch(
                series_indices[rows], steps[rows], exogenous_values[:, rows], coverage.select_steps(rows)
            )

        batches = parallel.split_into_slices(forecast_count, _MAX_BATCH_FORECASTS) if forecast_count else []
        parallel.map_in_threads(fill_batch, batches)
        return MemberForecasts(*members.reshape(len(members), *shape))

    def _predict_batch(
        self, series_indices: IntArray, steps: IntArray, exogenous_values: Array, coverage: EventCoverage
    ) -> FloatArray:
        """Return the fields of `MemberForecasts` for a flat batch, shape (3, forecast_count)."""
        model = self.model
        exogenous = scale_covariates(exogenous_values, model.numeric_indices, self.scaling, series_indices)
        series_codes = self.recent_history.series_codes[series_indices]
        local, local_error_scale = self.local_forecaster.predict(series_indices, steps)
        local = local + predict_future_effects(
            model.effect_model,
            exogenous,
            model.numeric_indices,
            self.scaling,
            series_indices=series_indices,
            steps=steps,
            series_codes=series_codes,
        )

        features, observation_counts = self._build_lag_features(series_indices, steps, exogenous)
        exogenous = np.vstack([exogenous, series_codes])
        direct = model.direct_forecaster.predict(features, exogenous)
        # After a long closure the lags are missing, and with them the direct model's seasonality.
        direct = np.where(np.isnan(direct) | ~self._has_recent_values[series_indices], local, direct)
        error_scale = predict_error_scale(model.error_scale_model, features, direct, exogenous)
        # A few observations underestimate the noise, for which the local error scale has an allowance.
        has_few_values = observation_counts < MIN_VALUES_FOR_SLOPE
        error_scale = np.where(has_few_values, np.fmax(error_scale, local_error_scale), error_scale)

        members = MemberForecasts(local, direct, np.nan_to_num(error_scale))
        inputs = EffectInputs(series_indices, dict(enumerate(exogenous_values)), coverage)
        return self._apply_effects(members, steps, inputs)

    def _apply_effects(self, members: MemberForecasts, steps: IntArray, inputs: EffectInputs) -> FloatArray:
        """Return `members` with the seasonality and the regression effects, and with the uncertainty of the latter."""
        effects = self.multiplicative_effects
        pooled_effects = self.model.pooled_effects
        series_indices = inputs.series_indices
        (ratios, offsets, _), standard_errors = effects.predict_adjustments(pooled_effects.prior.design, inputs)
        ticks = self.recent_history.end_ticks[series_indices] + steps
        ratios = ratios * effects.compute_seasonal_ratios(
            pooled_effects, self.model.seasonal_periods.steps_per_year, ticks, series_indices
        )
        low, high = self.bounds[:, series_indices]
        local = (members.local_with_effects + offsets).clip(low, high)
        direct = (members.direct + offsets).clip(low, high)
        additive_scales = effects.regression.additive_scales[series_indices]
        effect_errors = standard_errors * np.where(additive_scales > 0, additive_scales, local)
        error_scale = np.hypot(members.error_scale, _MEAN_ABSOLUTE_DEVIATION * effect_errors)
        return np.asarray(np.array([local, direct, error_scale]) * ratios)

    def _build_lag_features(
        self, series_indices: IntArray, steps: IntArray, scaled_exogenous: Array
    ) -> tuple[LagFeatures, IntArray]:
        """Return the lag features of each forecast, and the number of observations in its recent history."""
        history = self.recent_history
        unique_indices, batch_indices = np.unique(series_indices, return_inverse=True)
        values = history.values[:, unique_indices]
        covariates = [_take_last_rows(covariate[:, unique_indices], len(values)) for covariate in history.covariates]
        is_nonnegative = history.is_nonnegative[unique_indices]
        builder = LagFeatureBuilder(values, covariates, is_nonnegative, self.model.seasonal_periods)
        origins = np.full(len(steps), len(values) - 1)
        future_covariates = scaled_exogenous[list(self.model.numeric_indices)]
        features = builder.build_features(origins, batch_indices, steps, future_covariates)
        return features, (~np.isnan(values)).sum(axis=0)[batch_indices]

    def predict_baseline(self, series_indices: IntArray, steps: IntArray) -> FloatArray:
        """Return the forecast from the level and slope only, without seasonality or exogenous effects."""
        baseline = self.local_forecaster.predict_baseline(series_indices, steps)
        baseline = np.asarray(baseline + self.recent_history.baseline_effects[series_indices])
        return baseline.clip(*self.bounds[:, series_indices])

    def list_components(self, observation_counts: IntArray) -> tuple[IntArray, dict[str, Array]]:
        """List the level, the slope and the seasonal patterns of each series without its effects."""
        return self.local_forecaster.list_components(observation_counts)

    @classmethod
    def concatenate(cls, forecasters: Sequence[Self]) -> Self:
        """Combine the forecasters of several panels, which share one model, into one for all their series."""
        return cls(
            model=forecasters[0].model,
            local_forecaster=LocalForecaster.concatenate([forecaster.local_forecaster for forecaster in forecasters]),
            multiplicative_effects=_concatenate_series(
                [forecaster.multiplicative_effects for forecaster in forecasters]
            ),
            scaling=_concatenate_series([forecaster.scaling for forecaster in forecasters]),
            recent_history=_concatenate_series([forecaster.recent_history for forecaster in forecasters]),
            bounds=_concatenate_series([forecaster.bounds for forecaster in forecasters]),
        )


def _concatenate_series(parts: Sequence[Any]) -> Any:
    """Concatenate arrays along their last axis, recursing into the fields of dataclasses and the items of tuples."""
    first = parts[0]
    if hasattr(first, "__dict__"):
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return type(first)(*map(_concatenate_series, fields))
    if isinstance(first, tuple):
        return tuple(map(_concatenate_series, zip(*parts, strict=True)))
    return np.concatenate(parts, axis=-1)
