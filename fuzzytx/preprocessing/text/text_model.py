"""The fitted sparse linear term of a text column. Each token is a crisp set, and its weight is its component."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import sparse

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.preprocessing.text.tokenizer import Words, split_words
from fuzzytx.preprocessing.text.vocabulary import Vocabulary

# The bytes of text that are tokenized together. More use more memory; fewer repeat the vocabulary's lookup tables.
_BLOCK_BYTES = 4_000_000


class TokenEffect(NamedTuple):
    """A row of the table `tokens`: the change in one output's target where a token occurs, and its row count.

    `variance` is the variance of the standardized target that the token explains, by which the tokens are ranked.
    """

    token: str
    output_index: int
    effect: float
    row_count: int
    variance: float


def compute_tfidf(counts: sparse.csr_array, idf: Array) -> sparse.csr_array:
    """Return (1 + ln count) · idf for each entry of `counts`, with each row scaled to length 1."""
    values = (1 + np.log(counts.data.clip(1).astype(idf.dtype))) * idf[counts.indices]
    weighted = sparse.csr_array((values, counts.indices, counts.indptr), shape=counts.shape)
    norms = np.sqrt(weighted.power(2).sum(axis=1))
    weighted.data /= np.repeat(norms, np.diff(counts.indptr))
    return weighted


@dataclass(frozen=True, eq=False)
class TextModel:
    """Maps a text to one score per output, which is its TF-IDF vector times the `weights`, and to its word count.

    Attributes:
        column: The name of the source column.
        vocabulary: The tokens.
        idf: Each token's inverse document frequency, shape (token_count,).
        means: Each token's mean TF-IDF value in training, of the same shape.
        weights: Shape (token_count, output_count).
        output_classes: For a target of three or more classes, the class of each output; otherwise empty.
        effects: The tokens with a significant effect.
        has_level_counts: Whether a cell maps levels to their counts, and is not a text.
    """

    column: str
    vocabulary: Vocabulary
    idf: Array
    means: Array
    weights: Array
    output_classes: tuple[int, ...]
    effects: tuple[TokenEffect, ...]
    has_level_counts: bool

    def __post_init__(self) -> None:
        if not len(self.vocabulary) == len(self.idf) == len(self.means) == len(self.weights):
            raise ValueError(
                f"idf, means and weights must have one entry per token, {len(self.vocabulary)}; "
                f"got {len(self.idf)}, {len(self.means)} and {len(self.weights)}"
            )

    def compute_features(self, cells: Any) -> FloatArray:
        """Return the scores and then the word count of each cell, shape (output_count + 1, cell_count).

        `cells` comes from `to_text_cells`. A text without words is missing, and has NaN.
        """

        def compute_block(block: Any) -> FloatArray:
            words = split_words(block)
            scores = self.vectorize(words) @ self.weights.astype(float)
            word_counts = np.diff(words.offsets)
            return np.where(word_counts > 0, np.vstack([scores.T, word_counts]), np.nan)

        return np.hstack(parallel.map_in_threads(compute_block, split_cells(cells)))

    def vectorize(self, words: Words) -> sparse.csr_array:
        """Return the TF-IDF vector of each text, shape (text_count, token_count)."""
        return compute_tfidf(self.vocabulary.count_tokens(words), self.idf.astype(float))


def split_cells(cells: Any) -> list[Any]:
    """Return consecutive slices of `cells` that have about `_BLOCK_BYTES` at most."""
    max_rows = max(1, len(cells) * _BLOCK_BYTES // max(1, cells.nbytes))
    return [cells[rows] for rows in parallel.split_into_slices(len(cells), max_rows)]
