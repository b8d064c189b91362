"""One fold's model and its out-of-fold scores, which the training stages pass to evaluation and term importance."""

from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.oblivious_trees.tree_ensemble import ObliviousTreeEnsemble
from fuzzytx.boosting.smooth.terms import SmoothTerms
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.target import Target


class FoldTrees(NamedTuple):
    """One fold's oblivious trees.

    Attributes:
        ensemble: The trees.
        split_gains: The training gain of each split, shape (tree_count, depth).
        validation_bins: The bins of the fold's held-out rows, shape (binned_feature_count, row_count).
    """

    ensemble: ObliviousTreeEnsemble
    split_gains: FloatArray
    validation_bins: Array


class FoldResult(NamedTuple):
    """One fold's model, evaluated on its held-out rows.

    Attributes:
        terms: The smooth terms.
        intercept: Shape (output_count,).
        term_gains: The training loss that each term removed; infinite for the ridge initialization's terms.
        validation_indices: The indices of the held-out rows in the table.
        validation_positions: Their scaled feature values, shape (feature_count, row_count).
        validation_scores: Their scores, shape (output_count, row_count).
        validation_target: Their target.
        train_scores: For classification, the scores of a sample of the training rows; for regression, empty.
        train_target: The target of that sample.
        trees: The fold's trees, if any were selected.
    """

    terms: SmoothTerms
    intercept: FloatArray
    term_gains: FloatArray
    validation_indices: IntArray
    validation_positions: Array
    validation_scores: FloatArray
    validation_target: Target
    train_scores: FloatArray
    train_target: Target
    trees: FoldTrees | None = None

    def compute_training_error_rate(self) -> float:
        """Return the weighted misclassification rate on the training sample, or 0 for regression."""
        scores = self.train_scores
        predicted_classes = scores[0] > 0 if len(scores) == 1 else scores.argmax(axis=0)
        is_misclassified = predicted_classes != self.train_target.values
        return float(np.average(is_misclassified, weights=self.train_target.weights)) if scores.size else 0.0
