"""Detection of near copies: pairs of columns of which each nearly determines the other."""

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.data.features import hash_rows

# Lambda is not estimated from fewer rows outside the most frequent value, because they can agree by chance.
_MIN_INFORMATIVE_ROWS = 10
# A screen on this many pairs of rows spares most pairs of columns a contingency table.
_SCREENING_PAIR_COUNT = 300
# The agreement beyond chance that passes the screen. A near copy has about 1, and an unrelated column about 0.
_MIN_SCREENING_AGREEMENT = 0.5


def find_near_copies(values: FloatArray, is_categorical: BoolArray, min_association: float) -> BoolArray:
    """Return a symmetric matrix that marks the pairs of near copies, with a false diagonal.

    Two numeric columns are near copies if their rank correlation reaches `min_association`. Two columns of any type are
    if Goodman and Kruskal's lambda reaches it in both directions, as when one recodes the other.

    Args:
        values: The columns' numbers or category codes, with NaN where missing; shape (column_count, row_count).
        is_categorical: Shape (column_count,).
        min_association: The threshold, in (0, 1].
    """
    ranks = pd.DataFrame(values.T).rank()
    unit_vectors = (ranks - ranks.mean()).fillna(0).to_numpy().T
    unit_vectors = unit_vectors / (np.linalg.norm(unit_vectors, axis=1, keepdims=True) + 1e-30)
    is_correlated = np.abs(unit_vectors @ unit_vectors.T) >= min_association
    is_copy = np.triu(is_correlated & ~is_categorical & ~is_categorical[:, None], 1)

    codes = np.array([pd.factorize(column, use_na_sentinel=False)[0] for column in values])
    may_determine = _screen_dependencies(codes)
    # In duplicates, and in a sample with replacement, any measurement determines all the others.
    # Two columns alone cannot show whether whole rows repeat, so their integers count as codes.
    may_be_codes = is_categorical | ((len(values) == 2) & ~(np.nan_to_num(values) % 1).any(axis=1))
    distinct_rows = np.unique(hash_rows(codes.astype(float)), return_index=True)[1]
    for i, j in np.argwhere(np.triu(may_determine & may_determine.T & ~is_copy, 1)).tolist():
        a, b = codes[[i, j]][:, slice(None) if may_be_codes[[i, j]].any() else distinct_rows]
        is_copy[i, j] = min(_compute_lambda(a, b), _compute_lambda(b, a)) >= min_association
    return np.asarray(is_copy | is_copy.T)


def _screen_dependencies(codes: IntArray) -> BoolArray:
    """Return at [i, j] whether rows that agree in column i mostly agree in column j too."""
    value_counts = [np.bincount(column_codes) for column_codes in codes]
    expected_agreements = np.array([np.square(counts / counts.sum()).sum() for counts in value_counts])
    min_agreements = expected_agreements + _MIN_SCREENING_AGREEMENT * (1 - expected_agreements)
    may_determine = np.zeros((len(codes), len(codes)), bool)
    for i, (column_codes, counts) in enumerate(zip(codes, value_counts, strict=True)):
        # The most frequent value is skipped, since sparse columns agree on it whether or not they are related.
        rows = np.flatnonzero((column_codes != counts.argmax()) & (counts[column_codes] > 1))
        rows = rows[np.argsort(column_codes[rows], kind="stable")]
        pair_starts = np.flatnonzero(np.diff(column_codes[rows]) == 0)
        if len(pair_starts):
            pair_starts = pair_starts[:: 1 + len(pair_starts) // _SCREENING_PAIR_COUNT]
            agreements = (codes[:, rows[pair_starts]] == codes[:, rows[pair_starts + 1]]).mean(axis=1)
            may_determine[i] = agreements >= min_agreements
    return may_determine


def _compute_lambda(x_codes: IntArray, y_codes: IntArray) -> float:
    """Return Goodman and Kruskal's lambda: the proportional reduction in error when `x_codes` predicts `y_codes`.

    One row of each value of x is not counted, since it would only predict itself.
    """
    x_counts = np.bincount(x_codes)
    is_repeated = x_counts[x_codes] > 1
    if not is_repeated.any():
        return 0.0
    y_count = int(y_codes.max()) + 1
    cells, cell_counts = np.unique(x_codes * y_count + y_codes, return_counts=True)
    mode_counts = np.zeros(len(x_counts), int)
    np.maximum.at(mode_counts, cells // y_count, cell_counts)
    error_rate = (len(x_codes) - mode_counts.sum()) / (len(x_codes) - len(x_counts))
    baseline_error_count = is_repeated.sum() - np.bincount(y_codes[is_repeated]).max()
    if baseline_error_count < _MIN_INFORMATIVE_ROWS:
        return 0.0
    return float(1 - error_rate / (baseline_error_count / is_repeated.sum()))
