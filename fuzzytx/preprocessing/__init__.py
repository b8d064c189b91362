"""Conversion of a DataFrame to the feature and target arrays that a method trains on.

Modules:
    training_data: The entry point. Assigns column roles and builds `TrainingData`.
    training_target: The rows that count, with their target, weights and loss.
    anonymization: Removes personal data from an encoding.
    all_targets: The columns and the row sample for analyses in which each column is the target in turn.
    column_selection: Excludes uninformative columns, and expands the others into input fields.
    encoding: Encodes input fields as numbers, identically in training and prediction.
    categories: Normalizes and encodes categories and class labels.
    targets: Encodes and validates the target.
    weights: Validates weights, exposures and the loss.
    outliers: Detects a few isolated extreme values.
    pca: Principal component projection.
    monotonic_constraints: The required direction of each feature's effect.
    input_diagnostics: Counts of unseen, out-of-range and missing values at prediction time.
"""
