"""Screening of the columns of a wide table by their marginal association with the target."""

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray

# Quantile bins per numeric column. More detect narrower effects, but dilute broad ones over more degrees of freedom.
_BIN_COUNT = 8
# Rows from which the bin edges are estimated. Approximate quantiles are enough, and sorting dominates the cost.
_QUANTILE_SAMPLE_ROWS = 256


def select_associated_columns(x: FloatArray, z: FloatArray, category_counts: IntArray, max_columns: int) -> IntArray:
    """Return the sorted indices of the `max_columns` columns with the most significant one-way analysis of variance.

    Args:
        x: Features of rows in random order, shape (column_count, row_count).
        z: Standardized targets, shape (output_count, row_count).
        category_counts: Each column's number of categories, or 0 if it is numeric.
        max_columns: The number of columns to select.
    """
    if len(x) <= max_columns:
        return np.arange(len(x))
    # Each column has an extra bin for missing values.
    bin_counts = np.where(category_counts, category_counts, _BIN_COUNT) + 1
    offsets = bin_counts.cumsum() - bin_counts
    bins = np.where(category_counts[:, None], x, _compute_quantile_bins(x))
    keys = (np.where(np.isnan(x), 0, bins + 1).astype(int) + offsets[:, None]).ravel()
    row_counts = np.bincount(keys, minlength=bin_counts.sum())
    sums = np.array([np.bincount(keys, np.tile(output, len(x)), len(row_counts)) for output in z])
    chi_squares = np.add.reduceat(np.square(sums) / row_counts.clip(1), offsets, axis=1).max(axis=0)
    degrees_of_freedom = (np.add.reduceat(row_counts > 0, offsets, dtype=int) - 1).clip(1)
    # The difference of roots is approximately normal, which makes columns with different bin counts comparable.
    scores = np.sqrt(chi_squares) - np.sqrt(degrees_of_freedom)
    return np.sort(np.argsort(-scores, kind="stable")[:max_columns])


def _compute_quantile_bins(x: FloatArray) -> IntArray:
    """Return the bin of each value of `x`, from 0. A column's minimum never shares a bin with its maximum."""
    sample = np.sort(x[:, :_QUANTILE_SAMPLE_ROWS], axis=1)  # NaN sorts last.
    value_counts = np.count_nonzero(~np.isnan(sample), axis=1, keepdims=True)
    edges = np.take_along_axis(sample, value_counts * np.arange(1, _BIN_COUNT) // _BIN_COUNT, axis=1)
    # No value exceeds an edge at the maximum, so such an edge moves just below it.
    maxima = np.fmax.reduce(x, axis=1, keepdims=True)
    edges = np.minimum(edges, np.nextafter(maxima, -np.inf))
    bins = np.zeros(x.shape, np.int8)
    for edge in edges.T:
        bins += x > edge[:, None]
    return bins
