"""Ranking metrics of a binary classifier: ROC AUC, average precision and cumulative gains."""

from typing import NamedTuple

import numpy as np

from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.core.metrics import divide_or_nan

# Avoids 0/0 where the top-ranked rows have zero weight, and is too small to change any other precision.
_MIN_CUMULATIVE_WEIGHT = 1e-300


class ScoreRanking(NamedTuple):
    """The total weight of the positive and of the negative rows at each distinct score, in descending score order."""

    positive_weights: FloatArray
    negative_weights: FloatArray

    @classmethod
    def from_scores(cls, scores: FloatArray, is_positive: BoolArray, weights: FloatArray | None = None) -> ScoreRanking:
        """Rank rows by `scores`. Every argument has shape (rows,), and `weights` defaults to 1."""
        ranks = np.unique(-scores, return_inverse=True)[1]
        weights = np.ones(len(scores)) if weights is None else weights
        return cls(
            positive_weights=np.bincount(ranks, weights * is_positive).astype(float),
            negative_weights=np.bincount(ranks, weights * ~is_positive).astype(float),
        )

    def compute_auc(self) -> float:
        """Return the probability that a positive row ranks above a negative one, counting a tie as one half."""
        positives_above = np.cumsum(self.positive_weights) - self.positive_weights / 2
        pair_weight = self.positive_weights.sum() * self.negative_weights.sum()
        return divide_or_nan(float(positives_above @ self.negative_weights), pair_weight)

    def compute_average_precision(self) -> float:
        """Return the mean, over the positive rows, of the precision among the rows that rank at least as high."""
        cumulative_weights = np.cumsum(self.positive_weights + self.negative_weights)
        precisions = np.cumsum(self.positive_weights) / cumulative_weights.clip(_MIN_CUMULATIVE_WEIGHT)
        return divide_or_nan(float(precisions @ self.positive_weights), self.positive_weights.sum())

    def compute_capture_rates(self, top_fractions: FloatArray) -> FloatArray:
        """Return the recall within each of the `top_fractions` of all the rows. Ties are split proportionally."""
        cumulative_weights = np.append(0, np.cumsum(self.positive_weights + self.negative_weights))
        cumulative_positives = np.append(0, np.cumsum(self.positive_weights))
        captured = np.interp(top_fractions * cumulative_weights[-1], cumulative_weights, cumulative_positives)
        return np.asarray(captured / (cumulative_positives[-1] or np.nan))
