"""The forecasting methods of Di Martino and Sessa's survey. Numbers in parentheses refer to its equations.

Modules:
    trend: A transform over time whose components are extrapolated (section 4.1).
    lags: A multi-dimensional transform on lagged values (section 4.2).
    tssf: A polynomial trend plus one transform per season (section 4.3).
    per_series: Adapts any of these single-series methods to a panel.
"""
