"""Seasonal decomposition and anomaly detection: the implementation of `seasonal`.

With `check_last`, each of the last steps (the check window) is compared with a forecast from the steps before it.
Without it, an anomaly is an outlier in the remainder of the decomposition.

Modules:
    detection: The entry point. Decomposes or checks each series.
    detection_result: Its outcome for each value.
    exogenous_effects: Removes and restores the effects of covariates, holidays and closures.
    decomposition: Robust decomposition into trend, seasonality and remainder, and the noise model.
    tssf_decomposition: The same components by the paper's TSSF method.
    window_check: Checks the steps of the window, one refit at a time.
    refit_schedule: The steps at which the model is refitted.
    level_tracking: The forecasts of the steps between two refits.
    outages: Runs of zeros, or of values at a fraction of the usual.
    closed_phases, incidents: Closed weekdays and hours, rare zeros and recent level shifts, which the fit masks.
    residuals: Standardized forecast errors and their statistics.
    reference_statistics: The forecasts and error statistics that a check window is compared with.
    quantiles: Normal, Student's t and Poisson quantiles at a z threshold.
    thresholds: The expected range of each checked step, and the test of the window's mean score.
    cross_series: The test of the mean of all series.
    freshness: The check window, its missing values, and the age of each series.
    constants: The tuned settings of the check.
    decomposition_table: The output rows and their statuses.
    seasonal_profiles: The mean seasonal effect by hour, weekday or month.
    charts, headline, report: The charts, the headline and the `Result`.
"""
