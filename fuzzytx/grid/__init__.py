"""Models that are a single F-transform on the full tensor-product grid of their inputs.

Modules:
    grid_model: The grid specification, the fitted `GridModel`, and its out-of-fold predictions.
    coarsening: Restriction of sums to fewer nodes, and imputation of empty cells from coarser grids.
    search: The `grid` method, which selects the node counts by cross-validation.
    sufficient_statistics: The `grid` method on a stream of blocks, in bounded memory.
    overlap: Detection of rows that two files share, from samples of their row hashes.
    refinement: The node schedule and the density tests that FAD and MFC share.
    fad: FAD, the attribute dependency algorithm.
    mfc: MFC, the F-transform classifier.
    subsets: MFAD, an ensemble of FAD fits on random subsets of the rows.

Equation numbers refer to the papers cited in docs/methods.md.
"""
