"""Construction of the exogenous features of a set of series from the user's options and tables.

Modules:
    options: The options, and the reader for the `future` and `events` tables.
    calendar: Masks excluded time ranges, builds the calendar, and attaches all the features to the panel.
    event_table, future_table: Interpret the `events` and `future` tables.
    step_dating: Decides whether a week is dated by its first or its last day.
    covariates: Selects the known-future covariates, and aligns their past and future values with the series.
"""
