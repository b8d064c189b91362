"""The design effect of grouped rows: the factor by which correlation within groups inflates a contrast's variance.

It depends on the contrast. A condition on an attribute of the customer has one observation per customer, whereas a
condition that varies between a customer's orders has one per order.
"""

from dataclasses import dataclass

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Clustering:
    """A model in which any two rows of a group are equally correlated.

    Attributes:
        group_indices: The 0-based group of each row.
        correlations: The intraclass correlation of each output, shape (output_count,).
    """

    group_indices: IntArray
    correlations: FloatArray

    @classmethod
    def fit(cls, groups: IntArray, z: FloatArray) -> Clustering:
        """Estimate the correlations of standardized outputs `z` as 1 minus their pooled within-group variance."""
        _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        residuals = [output - (np.bincount(group_indices, output) / sizes)[group_indices] for output in z]
        within_variances = np.square(residuals).sum(axis=1) / max(1, len(groups) - len(sizes))
        return cls(group_indices, (1 - within_variances).clip(0))

    def compute_design_effects(self, contrasts: FloatArray, output_index: int) -> FloatArray:
        """Return 1 - ρ + ρ Σ_g (Σ_{i in g} c_i)² / Σ c_i², and at least 1, for each row c of `contrasts`."""
        group_sums = np.array([np.bincount(self.group_indices, contrast) for contrast in contrasts])
        ratios = np.square(group_sums).sum(axis=1) / (np.square(contrasts).sum(axis=1) + 1e-300)
        return np.asarray(1 + self.correlations[output_index] * (ratios - 1).clip(0))
