"""The tables, headline and charts of a forecast.

Modules:
    report: Assembles the `Result` of `forecast`.
    headline: The sentences of its headline.
    tables: The forecast arrays and the `forecast` table, with each series' status.
    backtest: Refits at past origins, and scores the forecasts.
    covariate_effects: The effect size of each covariate, holiday and event.
    paper_details: The hyperparameters and residuals of the papers' methods.
    charts: Line charts of series and their forecasts.
    backtest_charts: Line charts of a backtest.
    maps: Choropleth maps and GeoJSON of forecasts by zone.
"""
