"""The default table method: gradient boosting of F-transforms on one to four features, then of oblivious trees.

One model is trained per cross-validation fold, and the fold models are averaged.

Training:

- `fit` is the entry point, and runs the two stages.
- `smooth_fit` cross-validates the first stage, whose residuals a caller can use to add features.
- `smooth_stage` trains the `smooth` learners of all folds: a ridge initialization, then boosting rounds.
- `tree_stage` continues from each fold's smooth fit with `oblivious_trees`, and blends the two stages.
- `early_stopping` selects each fold's iteration by the *other* folds' loss, so its out-of-fold score is unbiased.
- `constants` and `tree_constants` hold the tuned constants of the two stages.

Results:

- `boosted_model` is the fitted model: prediction, effects, Shapley values and export.
- `fold_result` holds one fold's model and its out-of-fold scores.
- `term_importance` ranks the main effects and interactions that reduce the out-of-fold error.

Variants:

- `scorecard` fits a model of a few small terms, on nodes from `scorecard_nodes`.
- `shard_refit` updates a fitted model on further shards of a table that is larger than memory.
"""
