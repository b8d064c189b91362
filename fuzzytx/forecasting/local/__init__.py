"""The local forecaster, which fits each series independently of the others.

Modules:
    fit: Fits a panel: masks outliers, removes seasonality, and fits the trend at each resolution.
    seasonality: The seasonal pattern of one period.
    level: The level and slopes of a seasonally adjusted series at one resolution.
    local_forecaster: The fitted state, and the forecast that is computed from it.
"""
