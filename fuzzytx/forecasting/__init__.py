"""Forecasting of evenly spaced time series.

Forecasters:
    forecaster: The `Forecaster` and `SingleSeriesForecaster` protocols.
    local/: The default per-series method: seasonal patterns, level and slope.
    global_model/: Models trained across series, on calendar features, covariates and lags.
    papers/: The survey's `trend`, `lags` and `tssf` methods.
    method_selection: The `auto` method, which chooses the local or the global forecaster for each group of series.
    grouped_forecaster: Dispatches each series to the forecaster of its group.
    smoothing, outlier_masking, period_detection, constants: Shared numerical routines and hyperparameters.

Evaluation and prediction intervals:
    rolling_origin: Forecasts from past origins, and the seasonal naive baseline.
    intervals, cumulative_intervals: Prediction intervals of single steps and of cumulative sums.

From a table to a report:
    preparation, measures, exogenous/: Build the series, their calendar features and their covariates.
    methods: The registry of methods.
    pipeline: Fits a method and calibrates its intervals.
    sums/: The working days of a month, and the booked amount of a partly covered step.
    series_model, step_model, future_covariates: The saved model, its numerical part, and its future inputs.
    contributions: The part of a forecast that is due to each input.
    hierarchy, reconciliation, reconciliation_offsets: Aggregate series and their reconciliation.
    reports/: Tables, charts and backtests.

Conventions:
    A block is an array of shape (step_count, series_count) whose series all end on the last row. It holds NaN at
    missing values and before the start of a series; `observed_mask` is True everywhere else.
    `periods` are seasonal periods in steps, in ascending order.
    An error scale is a forecaster's estimate of the magnitude of a forecast error, in the units of the series.
"""
