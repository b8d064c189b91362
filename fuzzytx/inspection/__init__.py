"""Explanation, uncertainty and monitoring of fitted tabular models.

- `contributions`: Shapley values, converted to the units of the prediction or to log-odds.
- `prediction_intervals`: intervals calibrated on out-of-fold errors.
- `error_quantiles`, `exposure_variance`: how those errors depend on the prediction, and on an exposure.
- `drift`: tests of new rows against each column's training histogram.
"""
