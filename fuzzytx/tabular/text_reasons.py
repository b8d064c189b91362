"""The wording of a text column's reason, such as "contains 'leak'" or "lacks 'leak'".

A score is linear, so token t adds weight · (value - mean value) to it. The phrase names the largest such terms that
have the sign of the column's contribution. A token that most texts have therefore counts where it is absent.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy import sparse

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.text.text_model import TextModel, split_cells
from fuzzytx.preprocessing.text.tokenizer import format_token, split_words, to_text_cells

# The tokens that one phrase quotes, and the fraction of the first one's term that a later one needs.
_MAX_QUOTED_TOKENS = 2
_MIN_TERM_FRACTION = 0.4
# The tokens with the largest mean terms that are checked for their absence. A text rarely has them all.
_ABSENCE_CANDIDATE_COUNT = 3


def describe_text_columns(
    encoding: Encoding, rows: pd.DataFrame, contributions: FloatArray, class_indices: IntArray
) -> dict[str, Any]:
    """Return, for each text column, an Arrow string per row that names the tokens behind its contribution.

    `contributions` starts with those of the columns of `encoding`, and `class_indices` has each row's explained class.
    """
    column_names = list(encoding.feature_indices_by_column)
    phrases = {}
    for model in encoding.text_models:
        signs = np.sign(np.nan_to_num(contributions[column_names.index(model.column)]))
        is_explained = class_indices[:, None] == np.array(model.output_classes or [-1])
        if model.output_classes:
            signs *= is_explained.any(axis=1)  # A rare class has no score, and so no tokens.
        output_indices = is_explained.argmax(axis=1)
        blocks = split_cells(to_text_cells(rows[model.column]))
        starts = np.cumsum([0, *map(len, blocks)])
        phrases[model.column] = pa.concat_arrays(
            [
                _describe_block(model, block, output_indices[start:stop], signs[start:stop])
                for block, start, stop in zip(blocks, starts, starts[1:], strict=False)
            ]
        )
    return phrases


def _describe_block(model: TextModel, cells: Any, output_indices: IntArray, signs: FloatArray) -> Any:
    words = split_words(cells)
    word_counts = np.diff(words.offsets)
    vectors = model.vectorize(words)
    rows = np.repeat(np.arange(len(signs)), np.diff(vectors.indptr))
    weights = model.weights[vectors.indices, output_indices[rows]]
    terms = (vectors.data - model.means[vectors.indices]) * weights * signs[rows]
    order = np.lexsort((-terms, rows))
    terms, tokens = terms[order], vectors.indices[order]
    largest_terms = np.zeros(len(signs))
    largest_terms[rows] = terms[vectors.indptr[rows]]
    first_entries = vectors.indptr[rows]
    is_quoted = terms > (_MIN_TERM_FRACTION * largest_terms).clip(0)[rows]
    # A token that shares a word with the first would only repeat it, as in "'new york' and 'york'".
    is_quoted &= (np.arange(len(rows)) == first_entries) | ~_flag_shared_words(model, tokens, tokens[first_entries])
    earlier_counts = is_quoted.cumsum() - is_quoted
    is_quoted &= earlier_counts - earlier_counts[first_entries] < _MAX_QUOTED_TOKENS
    offsets = np.append(0, np.bincount(rows[is_quoted], minlength=len(signs)).cumsum())
    present_names = pc.binary_join(pa.ListArray.from_arrays(offsets, _quote_tokens(model, tokens[is_quoted])), " and ")
    absent_tokens, absent_terms = _find_absent_tokens(model, vectors, output_indices, signs)
    is_lacking = absent_terms > largest_terms.clip(0)
    absent_names = _quote_tokens(model, pa.array(absent_tokens, mask=~is_lacking))
    cases = [
        (_flag_blank_cells(cells), "is missing"),
        (word_counts == 0, "has no words"),
        (is_lacking, pc.binary_join_element_wise("lacks", absent_names, " ")),
        (largest_terms > 0, pc.binary_join_element_wise("contains", present_names, " ")),
        (word_counts == 1, "has 1 word"),
    ]
    phrases = pc.binary_join_element_wise("has", pa.array(word_counts).cast(pa.string()), "words", " ")
    for condition, phrase in reversed(cases):
        phrases = pc.if_else(condition, phrase, phrases)
    return phrases.cast(pa.large_string())


def _flag_blank_cells(cells: Any) -> Any:
    if pa.types.is_map(cells.type):
        return cells.is_null()
    return pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True)


def _flag_shared_words(model: TextModel, tokens: IntArray, other_tokens: IntArray) -> Array:
    """Return a mask of the `tokens` that have a word of the corresponding one of `other_tokens`."""
    word_count = len(model.vocabulary.words)
    # The first and the last word of each token, shape (2, token_count).
    word_indices = np.hstack([np.tile(np.arange(word_count), (2, 1)), np.divmod(model.vocabulary.pairs, word_count)])
    return np.asarray((word_indices[:, None, tokens] == word_indices[:, other_tokens]).any(axis=(0, 1)))


def _find_absent_tokens(
    model: TextModel, vectors: sparse.csr_array, output_indices: IntArray, signs: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Return, for each text, the absent token with the largest term in the direction of its sign, and that term."""
    tokens = np.zeros(len(signs), int)
    terms = np.zeros(len(signs))
    for output_index, sign in np.unique(np.column_stack([output_indices, signs]).astype(int), axis=0).tolist():
        rows = np.flatnonzero((output_indices == output_index) & (signs == sign))
        token_terms = -sign * model.means * model.weights[:, output_index]
        # The largest is last, and so overwrites the others.
        for token in np.argsort(token_terms, kind="stable")[-_ABSENCE_CANDIDATE_COUNT:].tolist():
            absent_rows = rows[vectors[:, [token]].toarray()[rows, 0] == 0]
            tokens[absent_rows], terms[absent_rows] = token, token_terms[token]
    return tokens, terms


def _quote_tokens(model: TextModel, token_indices: Array | Any) -> Any:
    encoded = model.vocabulary.tokens.take(token_indices).dictionary_encode()
    names = [repr(format_token(token)) for token in encoded.dictionary.to_pylist()]
    return pa.array(names, pa.string()).take(encoded.indices)
