"""The tokens to report, by forward selection with a significance test.

A ridge spreads an effect over all the tokens that go with it, such as "leak" and "a leak", and shrinks it. So the
reported effects come from a least-squares regression on the presence of the selected tokens.
"""

from typing import Any

import numpy as np
lazy from scipy import sparse

from fuzzytx.boosting.effect_significance import compute_z_threshold
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.feature_learning.residuals import compute_design_effect
from fuzzytx.feature_learning.sparse_ridge import RidgeTarget
from fuzzytx.preprocessing.text.text_model import TokenEffect
from fuzzytx.preprocessing.text.tokenizer import format_token

_SIGNIFICANCE_LEVEL = 0.02  # The probability that any token without an effect is reported for a column.
_MAX_TOKENS = 20  # Per column. Each of many classes still gets `_MIN_TOKENS_PER_OUTPUT`.
_MIN_TOKENS_PER_OUTPUT = 3
_CANDIDATES_PER_TOKEN = 8  # The tokens with the strongest marginal effects that are tried, per reported one.
_MAX_ROWS = 50_000  # More rows confirm rarer tokens, at a linear cost.
_MIN_NEW_VARIANCE = 1e-3  # A token with a smaller fraction of its variance left is a combination of selected ones.


def find_token_effects(
    tokens: Any,
    token_row_counts: FloatArray,
    vectors: sparse.csr_array,
    residuals: Array,
    target: RidgeTarget,
    groups: IntArray | None,
) -> tuple[TokenEffect, ...]:
    """Return the significant tokens of one column.

    Args:
        tokens: An Arrow array of the tokens.
        token_row_counts: The number of rows that contain each.
        vectors: The rows' TF-IDF vectors, of which only the nonzero pattern is read.
        residuals: The outputs of `target` minus the out-of-fold scores of all other columns.
        target: Supplies the weights and the units.
        groups: One code per row. Rows with the same code are not independent.
    """
    rows = slice(None, None, -(-len(residuals) // _MAX_ROWS))
    presence = (vectors[rows] != 0).astype(np.float32)
    weights = target.weights[rows].astype(float)
    if groups is not None:
        # Each group counts once. A few large ones would otherwise leave too few independent observations.
        _, group_indices, group_sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
        weights /= group_sizes[group_indices]
    centered = residuals[rows] - np.average(residuals[rows], axis=0, weights=weights)
    output_count = centered.shape[1]
    max_tokens = max(_MIN_TOKENS_PER_OUTPUT, _MAX_TOKENS // output_count)
    threshold = compute_z_threshold(_SIGNIFICANCE_LEVEL / 2, max(1, len(tokens)) * output_count)
    token_weights = presence.T @ weights
    variances = token_weights * (1 - token_weights / weights.sum())
    marginal_gains = (presence.T @ (weights[:, None] * centered)) ** 2 / (variances[:, None] + 1)
    effects = []
    for output_index, y in enumerate(centered.T):
        candidates = np.argsort(-marginal_gains[:, output_index], kind="stable")[: _CANDIDATES_PER_TOKEN * max_tokens]
        # A tie goes to the first: a pair of characters that is a word, then a word, and last a pair of words.
        names = [format_token(token) for token in tokens.take(candidates).to_pylist()]
        candidates = candidates[
            np.lexsort(np.array([candidates, [-len(name) for name in names], [" " in name for name in names]]))
        ]
        design_effect = compute_design_effect((weights * y)[None], None if groups is None else groups[rows])
        selected, coefficients = _select_forward(
            presence[:, candidates].astype(float), y, weights, threshold * design_effect**0.5, max_tokens
        )
        for index, coefficient in zip(candidates[selected].tolist(), coefficients.tolist(), strict=True):
            token = format_token(tokens[index].as_py())
            variance = float(coefficient**2 * variances[index] / weights.sum())
            row_count = int(token_row_counts[index])
            effects.append(TokenEffect(token, output_index, coefficient * target.scale, row_count, variance))
    return tuple(effects)


def _select_forward(
    presence: sparse.csr_array, y: FloatArray, weights: FloatArray, threshold: float, max_count: int
) -> tuple[list[int], FloatArray]:
    """Return the columns of `presence` that pass a z-score of `threshold` given the earlier ones, and their effects."""
    transposed = presence.T.tocsr()
    means = transposed @ weights / weights.sum()
    gram = (transposed @ presence.multiply(weights[:, None])).toarray() - weights.sum() * np.outer(means, means)
    moments = transposed @ (weights * y)
    selected: list[int] = []
    coefficients = np.empty(0)
    residuals = y
    while len(selected) < max_count:
        projections = np.linalg.solve(gram[np.ix_(selected, selected)], gram[selected])
        new_variances = gram.diagonal() - (gram[selected] * projections).sum(axis=0)
        is_new = new_variances > _MIN_NEW_VARIANCE * gram.diagonal() + 1e-9
        scores = moments - coefficients @ gram[selected]
        # The larger of the pooled variance and that of the token's own rows, so that k rows give at most about √k.
        squares = (weights * residuals) ** 2
        robust_variances = (transposed @ squares) * (1 - 2 * means) + means**2 * squares.sum()
        variances = np.maximum(robust_variances, gram.diagonal() * squares.sum() / weights.sum())
        is_eligible = is_new & (scores**2 * gram.diagonal() > threshold**2 * variances * new_variances)
        if not is_eligible.any():
            break
        selected.append(int(np.argmax(np.where(is_eligible, scores**2 / np.where(is_new, new_variances, 1), 0))))
        coefficients = np.linalg.solve(gram[np.ix_(selected, selected)], moments[selected])
        residuals = y - (presence[:, selected] @ coefficients - means[selected] @ coefficients)
    return selected, coefficients
