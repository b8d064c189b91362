"""Series whose values are sums over a step.

Modules:
    exposure: The weighted number of days in a month or quarter, by which its forecast is multiplied.
    exposure_selection: Tests which days the sums of each series follow.
    partial_step: The forecast of a partly covered last step: what is booked, plus a forecast of the remainder.
    step_splits: Splits that step, and earlier ones, at the time of its last row.
"""
