"""Gradient boosting of smooth terms: F-transforms with triangular basic functions on one to four features.

- `terms` is the packed representation of a sum of terms, with its direct and inverse transforms.
- `feature_scaling` maps each feature to positions in [0, 1], so that uniformly spaced nodes follow the data.
- `hyperparameters` resolves the caller's configuration into a training budget, by the size of the table.
- `learner` trains one fold's model, and `kernels` holds its compiled boosting rounds.
- `ridge` initializes a learner with a joint fit of the main effects.
- `candidate_sampling` draws the candidate terms from which each round selects one.
- `interaction_detection` screens the gradient for features, interactions and jumps that sampling would miss.
- `term_merging` merges terms whose partitions nest.
- `functional_anova` decomposes terms into main effects and pure interactions.
"""
