"""Features that are learned from the target for the booster, without using the rows on which they are scored.

- `sparse_ridge` cross-fits a ridge regression on a sparse matrix.
- `text_scores` applies it to the tokens of text columns, and `token_effects` finds the tokens to report.
- `combination_scores` applies it to the levels of identifier columns, and to their pairs and triples.
- `formula_candidates` lists the ratios, products, differences and distances of the inputs.
- `formula_screening` selects among them by the `residuals` of a first fit.
"""
