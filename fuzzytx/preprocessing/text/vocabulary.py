"""The tokens of a text column, and their counts in each text. A token is a word, or a pair of consecutive words."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy import sparse

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.preprocessing.text.tokenizer import Words, flag_personal_data

MIN_TOKEN_ROWS = 3
"""A rarer token is never stored: it may identify a person, and its effect cannot be validated."""

# The most frequent tokens that a column keeps. More enlarge the model file and the SQL, and are too rare to matter.
_MAX_TOKENS = 60_000


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The tokens of one column.

    Attributes:
        words: The single words. They are the first tokens.
        pairs: The other tokens, each as first · len(words) + second, in increasing order.
    """

    words: tuple[str, ...]
    pairs: IntArray

    def __len__(self) -> int:
        return len(self.words) + len(self.pairs)

    @classmethod
    def fit(cls, words: Words, row_counts: Array) -> tuple[Self, sparse.csr_array]:
        """Select the tokens in at least `MIN_TOKEN_ROWS` rows, and return them with the result of `count_tokens`.

        `row_counts` has the number of rows that hold each text.
        """
        word_counts = _count_occurrences(words.indices, words.offsets, len(words.distinct), words.counts)
        word_rows = count_token_rows(word_counts, row_counts)
        is_frequent = word_rows >= MIN_TOKEN_ROWS
        if words.counts is not None:
            # Levels do not pass through the tokenizer, which removes personal data.
            is_frequent &= ~flag_personal_data(words.distinct, allow_codes=True)
        # In alphabetical order, so that the tokens do not depend on the order of the rows.
        word_indices = np.flatnonzero(is_frequent)
        word_indices = word_indices[pc.sort_indices(words.distinct.take(word_indices)).to_numpy()]
        word_indices = word_indices[_select_most_frequent(word_rows[word_indices], _MAX_TOKENS)]
        frequent_words = tuple(words.distinct.take(word_indices).to_pylist())
        unigrams = cls(frequent_words, np.empty(0, int))
        pair_keys = unigrams._compute_pair_keys(words, unigrams._find_words(words))
        distinct_keys, key_indices = np.unique(pair_keys, return_inverse=True)
        key_indices = np.where(pair_keys < 0, -1, key_indices.astype(np.int32))
        pair_counts = _count_occurrences(key_indices, words.offsets, len(distinct_keys))
        pair_rows = count_token_rows(pair_counts, row_counts)
        pair_indices = np.flatnonzero(pair_rows >= MIN_TOKEN_ROWS)
        pair_indices = pair_indices[_select_most_frequent(pair_rows[pair_indices], _MAX_TOKENS - len(word_indices))]
        counts = sparse.hstack([word_counts[:, word_indices], pair_counts[:, pair_indices]], format="csr")
        return cls(frequent_words, distinct_keys[pair_indices]), counts

    def count_tokens(self, words: Words) -> sparse.csr_array:
        """Return the occurrences of each token in each text, shape (text_count, token_count)."""
        word_indices = self._find_words(words)
        pair_indices = pc.index_in(self._compute_pair_keys(words, word_indices), pa.array(self.pairs, pa.int64()))
        blocks = [
            _count_occurrences(word_indices, words.offsets, len(self.words), words.counts),
            _count_occurrences(pair_indices.fill_null(-1).to_numpy(), words.offsets, len(self.pairs)),
        ]
        return sparse.hstack(blocks, format="csr")

    @cached_property
    def tokens(self) -> Any:
        """An Arrow array of all the tokens. A pair has a space between its words."""
        words = self._word_array
        first, second = np.divmod(self.pairs, max(1, len(words)))
        pairs = pc.binary_join_element_wise(words.take(first), words.take(second), pa.scalar(" ", words.type))
        return pa.concat_arrays([words, pairs])

    @cached_property
    def _word_array(self) -> Any:
        return pa.array(self.words, pa.large_string())

    def _find_words(self, words: Words) -> IntArray:
        """Return the index in `self.words` of each word of each text, or -1."""
        return np.asarray(pc.index_in(words.distinct, self._word_array).fill_null(-1).to_numpy()[words.indices])

    def _compute_pair_keys(self, words: Words, word_indices: IntArray) -> IntArray:
        """Return the key of the pair that each word starts, or -1 if it ends its text or either word is unknown."""
        keys = np.full(len(word_indices), -1)
        if words.counts is None and len(keys):
            first, second = word_indices[:-1], word_indices[1:]
            keys[:-1] = np.where((first >= 0) & (second >= 0), first.astype(np.int64) * len(self.words) + second, -1)
            keys[words.offsets[1:] - 1] = -1
        return keys


def count_token_rows(counts: sparse.csr_array, row_counts: Array) -> FloatArray:
    """Return the number of rows that contain each token. `row_counts` has the rows of each text of `counts`."""
    presence = sparse.csr_array((np.ones_like(counts.data), counts.indices, counts.indptr), shape=counts.shape)
    return np.asarray(presence.T @ row_counts.astype(np.float32), float)


def _count_occurrences(
    indices: IntArray, offsets: IntArray, token_count: int, counts: Array | None = None
) -> sparse.csr_array:
    """Return the matrix of the token `indices` of each text, without the entries of -1."""
    is_token = indices >= 0
    values = np.ones(np.count_nonzero(is_token), np.float32) if counts is None else counts[is_token].astype(np.float32)
    token_offsets = np.append(0, is_token.cumsum(dtype=np.int32)).astype(np.int32)[offsets]
    matrix = sparse.csr_array((values, indices[is_token], token_offsets), shape=(len(offsets) - 1, token_count))
    matrix.sum_duplicates()
    return matrix


def _select_most_frequent(row_counts: FloatArray, max_count: int) -> IntArray:
    """Return the sorted indices of the `max_count` largest `row_counts`."""
    return np.sort(np.argsort(-row_counts, kind="stable")[:max_count])
