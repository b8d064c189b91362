"""The effects of holidays, events and covariates, estimated together with the level of each series.

The model of a non-negative series is `log E[y] = level + seasonality + effect`, and that of any other is the same
without the logarithm. The level is a random walk, so an effect that lasts is not absorbed by it: what identifies such
an effect is the change at its start and at its end.

Modules:
    event_terms, covariate_terms: The effect of each input as a function of the coefficients, and its derivatives.
    term_selection: Which holidays, events and categories get a coefficient.
    design: All the terms, and the state of each series that they need.
    level_filter: Generalized least squares under a random walk plus noise.
    seasonal_terms: The seasonality and the trend, which are fitted beside the effects.
    regression: The normal equations of a batch of series, linearized at the current coefficients.
    pooling: Empirical Bayes across the series, and the shrinkage of insignificant coefficients.
    fit: The Gauss-Newton iteration.
    contrasts, inference, ratio_estimate: Effect sizes for reports, and their confidence intervals.
"""
