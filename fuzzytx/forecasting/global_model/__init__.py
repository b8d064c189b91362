"""The global forecaster: models trained across all the series, on calendar features, covariates and lags.

A tick is an index on the time axis that all the series share.

Modules:
    fit: Trains the models.
    blending: Selects the weight of the direct forecast by rolling-origin validation.
    novel_effects: Keeps the effects that first occur in the holdout out of the calibration of the intervals.
    global_forecaster: The trained `GlobalModel`, and the `GlobalForecaster` that applies it to a panel.
    multiplicative_effects: Removes and restores the regression effects and the yearly seasonality.
    effects/: The regression on holidays, events and covariates.
    yearly_seasonality: The yearly seasonality that the series share.
    boosted_effects: Additive effects of the calendar and the covariates.
    lag_features, direct: The features at a forecast origin, and the direct multi-horizon forecaster on them.
    error_scale: The model of the magnitude of each forecast error.
    effect_removal: The effects in the history of a panel, for anomaly detection.
    baseline, level_shifts: The level and seasonal profile that effects are relative to, and level shift removal.
    block: End-aligned series, their window lengths and their moving averages.
    training: Time-based folds, row sampling, sample weights and the call to the booster.
    constants: Hyperparameters.
"""
