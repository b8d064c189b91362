"""Prediction of a label from the other rows that share one key, as of the country from the city.

Counts establish such a dependency from a few rows per key, and for any number of classes.
"""

from dataclasses import dataclass

import numpy as np

from fuzzytx.cell_errors.label_calibration import LabelPrediction
from fuzzytx.core.arrays import FloatArray, IntArray

# The rows' worth of the classes' overall shares that is added to each key's counts. The best of these is selected.
_PRIOR_WEIGHTS = (0.3, 1, 3, 10, 30)


@dataclass(frozen=True, eq=False)
class LookupTable:
    """The counts of the classes for each value of a key.

    Attributes:
        keys: The sorted, distinct keys.
        pairs: The sorted, distinct values of key index × class count + class.
        pair_counts: The rows of each pair.
        key_counts: The rows of each key, and a last 0 for unknown keys.
        modal_classes: The most frequent class of each key, and last that of all rows.
        class_shares: The overall share of each class.
        prior_weight: One of `_PRIOR_WEIGHTS`.
        log_loss: The leave-one-out log loss.
    """

    keys: FloatArray
    pairs: IntArray
    pair_counts: IntArray
    key_counts: IntArray
    modal_classes: IntArray
    class_shares: FloatArray
    prior_weight: float
    log_loss: float

    @classmethod
    def fit(cls, key_values: FloatArray, classes: IntArray, class_shares: FloatArray) -> LookupTable:
        """Count `classes` by `key_values`, in which NaN is a key of its own."""
        keys, key_indices, key_counts = np.unique(key_values, return_inverse=True, return_counts=True)
        class_count = len(class_shares)
        pairs, pair_counts = np.unique(key_indices * class_count + classes, return_counts=True)
        pair_keys, pair_classes = np.divmod(pairs, class_count)
        order = np.lexsort([class_shares[pair_classes], pair_counts])
        modal_classes = np.full(len(keys) + 1, class_shares.argmax())
        # Of repeated indices, the last assignment holds.
        modal_classes[pair_keys[order]] = pair_classes[order]
        weights = np.array(_PRIOR_WEIGHTS)[:, None]
        probabilities = (pair_counts - 1 + weights * class_shares[pair_classes]) / (key_counts[pair_keys] - 1 + weights)
        losses = -np.log(probabilities) @ pair_counts / len(classes)
        best = int(losses.argmin())
        return cls(
            keys,
            pairs,
            pair_counts,
            np.append(key_counts, 0),
            modal_classes,
            class_shares,
            _PRIOR_WEIGHTS[best],
            losses[best],
        )

    def _find_keys(self, key_values: FloatArray) -> IntArray:
        """Return each value's index in `keys`, or `len(keys)`."""
        indices = np.searchsorted(self.keys, key_values).clip(max=len(self.keys) - 1)
        is_found = (self.keys[indices] == key_values) | (np.isnan(self.keys[indices]) & np.isnan(key_values))
        return np.where(is_found, indices, len(self.keys))

    def predict(
        self, key_values: FloatArray, classes: IntArray, counted_keys: FloatArray, counted_classes: IntArray
    ) -> LabelPrediction:
        """Predict rows without their own counts.

        Args:
            key_values: The rows' keys.
            classes: Their classes.
            counted_keys: The keys with which the rows were counted in `fit`.
            counted_classes: The classes with which they were, or -1 if they were not.
        """
        key_indices = self._find_keys(key_values)
        is_counted = (counted_classes >= 0) & (self._find_keys(counted_keys) == key_indices)
        totals = self.key_counts[key_indices] - is_counted + self.prior_weight

        def compute_probabilities(candidates: IntArray) -> FloatArray:
            pairs = key_indices * len(self.class_shares) + candidates
            indices = np.searchsorted(self.pairs, pairs).clip(max=len(self.pairs) - 1)
            counts = self.pair_counts[indices] * (self.pairs[indices] == pairs)
            counts = counts - (is_counted & (counted_classes == candidates))
            return np.asarray((counts + self.prior_weight * self.class_shares[candidates]) / totals)

        top_classes = self.modal_classes[key_indices]
        return LabelPrediction(top_classes, compute_probabilities(top_classes), compute_probabilities(classes))
