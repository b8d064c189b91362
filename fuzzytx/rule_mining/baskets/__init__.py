"""Market-basket association rules over order lines.

Modules:
    cooccurrence: A sparse index of baskets and items, and co-occurrence counts.
    associations: Candidate search and holdout tests.
    report: Encoding of the order lines, and the `Result`.
"""
