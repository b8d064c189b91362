"""Monitoring in `predict`: a model's performance on rows with outcomes, against its performance in training.

Modules:
    outcomes: The join of outcomes that arrived later.
    scored_rows: The rows that have an outcome, and a sample of them in bounded memory.
    degradation: The test of each metric against training.
    monitor: The options, the table `performance`, the headline and the gates.
"""
