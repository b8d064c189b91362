"""Gradient boosting of oblivious trees, for discontinuous and high-order interactions that smooth terms miss.

An oblivious tree applies the same split at every node of a level. A split is a crisp partition in two, so a tree of
depth 7 is an F-transform on 128 crisp cells, its leaves, of which each row is in exactly one.

- `binning` converts numeric features to bins by value, and categorical ones by count and by target encoding.
- `learner` trains one fold's trees, and `kernels` holds its compiled split search and leaf updates.
- `tree_ensemble` is the fitted sum of trees: prediction, Shapley values and descriptions.
- `functional_anova` decomposes the trees into main effects and pure interactions.

`fuzzytx.boosting.tree_stage` starts the learners from the smooth fit, and blends their trees with it.
"""
