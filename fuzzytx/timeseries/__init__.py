"""Conversion of a table into regularly spaced time series. This package opens no files.

From a table to a panel, in order:
    wide_format: Melts a table that has one column per time.
    time_columns: Detects and parses the time columns.
    frequency_inference: Infers a `Frequency` from timestamps, or parses the `step` option.
    boundaries: Detects outlying timestamps and partly covered first and last steps.
    daylight_saving: Finds the hours that a time zone skips or repeats.
    indexed_rows: Assigns each row a series and a time, and sorts the rows.
    closed_periods: Detects the hours and weekdays at which a series is always closed.
    resampling: Aggregates the rows to one value per step, and builds `RegularSeries`.
    summed_rows, day_types: The rows behind summed steps, and the weights of their weekdays.
    closed_holidays: Detects the holidays on which a series is always closed.

Data structures:
    frequency: The step between observations, and time arithmetic.
    panel: Many series in one flat array.
    regular_series: A panel with its keys, times and forecast origins.
    covariates: Containers for exogenous features.
    calendar: The calendar features of any times.
    calendar_events, public_holidays, event_coverage: Named days, their source, and their share of each step.
"""
