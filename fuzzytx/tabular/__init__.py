"""Regression and classification on tables: fitting, diagnostics, the fitted model and its reports.

A fitting method returns a `FitResult`. Diagnostics are added to it, and a report module converts it to a `Result` with
a `TableModel`. A column is a column of the input table, and a feature is a model input derived from one; a date column
has several features. Feature matrices have the shape (feature_count, row_count).

Modules:
    pipeline, fit_options: The training pipeline, with the method registry, and its options.
    boosted_method, row_aggregation, grid_methods: The fitting methods.
    category_pooling: One category for the values that have a single row.
    fit_result: `FitResult`, and the `Evaluation` of its out-of-fold predictions.
    diagnostics: What every fit gets: `column_importance`, `interval_calibration`, `out_of_time` and drift histograms.
    column_significance, effect_direction, near_copies: Each column's significance, direction and collinear group.
    marginal_effects: The test of single columns that `found` also accepts.
    leakage, gates: The target leakage notice, and the minimum-score gates.
    table_model, pruning: The fitted model and its predictions, and the removal of its unused columns.
    reasons, drift_report, scoring: Reason codes, the drift table and the scores of new predictions.
    regression_report, classification_report, binary_metrics, headlines, driver_summary: Summaries and headlines.
    model_tables, scorecard_table, out_of_fold_table, effect_charts, probability_effects: Tables and charts.
    column_ranking: Ranking of all columns by predictability, when there is no target.
"""
