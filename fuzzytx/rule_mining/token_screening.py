"""Selection of the tokens that a search may use, among all those of the text columns.

Each half of the rows screens the tokens for its own search. The other half, which confirms a rule, thus has no part
in choosing its tokens, and its tests need no correction for the size of the vocabulary.
"""

import dataclasses

import numpy as np
lazy from scipy import sparse

from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.preprocessing.text.corpus import Corpus
from fuzzytx.preprocessing.text.vocabulary import Vocabulary
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.rule_mining.constants import SETTINGS
from fuzzytx.rule_mining.rule import standardize_outputs
from fuzzytx.rule_mining.search import SearchSplit
from fuzzytx.rule_mining.significance import MIN_RULE_ROWS
from fuzzytx.rule_mining.tokens import TokenFeature, find_tokens

# Of two tokens in the same rows, the one that reads better wins by this factor: a word, or a pair of Han characters.
_READABILITY_FACTOR = 1.05
# The tokens that are compared for duplicates, as a multiple of those selected. The cost is quadratic in it.
_SHORTLIST_FACTOR = 5


def add_token_features(data: TrainingData, split: SearchSplit) -> tuple[TrainingData, SearchSplit, list[TokenFeature]]:
    """Return `data` with a feature for each screened token, `split` with each half's own features, and the tokens.

    The hashes of the texts are replaced by zeros, on which there is no condition.
    """
    columns = list(data.features.columns)
    tokens: list[TokenFeature] = []
    excluded_features: list[list[int]] = [[], []]
    for j, field in enumerate(data.encoding.inputs):
        if field.field_type != "text":
            continue
        corpus = data.corpora[field.column]
        text_indices = corpus.find_texts(columns[j])
        words_by_half = _screen_corpus(corpus, text_indices, split)
        column_tokens = [TokenFeature(j, words) for words in sorted({(), *words_by_half[0], *words_by_half[1]})]
        for excluded, half_words in zip(excluded_features, words_by_half, strict=True):
            excluded += [
                k for k, token in enumerate(column_tokens, len(columns)) if token.words not in [(), *half_words]
            ]
        tokens += column_tokens
        columns += [values[text_indices] for values in find_tokens(column_tokens, corpus.words)]
        columns[j] = np.zeros(len(text_indices), np.int8)
    if not tokens:
        return data, split, tokens
    features = Features(columns, [*data.features.category_counts, *[2] * len(tokens)])
    return dataclasses.replace(data, features=features), split._replace(excluded_features=excluded_features), tokens


def _screen_corpus(corpus: Corpus, text_indices: IntArray, split: SearchSplit) -> list[list[tuple[str, ...]]]:
    """Return the words of the tokens that each half selects. `text_indices` has each row's text in `corpus`."""
    vocabulary, counts = Vocabulary.fit(corpus.words, corpus.row_counts)
    words_by_half: list[list[tuple[str, ...]]] = []
    for rows in split.search_indices:
        if len(rows) < 2 * MIN_RULE_ROWS or not len(vocabulary):
            words_by_half.append([])
            continue
        indicators = (counts[text_indices[rows]] > 0).astype(float).tocsc()
        z = standardize_outputs(split.winsorized_target.take_rows(rows).to_output_matrix())
        words_by_half.append([_get_words(vocabulary, k) for k in _select_tokens(vocabulary, indicators, z)])
    return words_by_half


def _get_words(vocabulary: Vocabulary, token_index: int) -> tuple[str, ...]:
    word_count = len(vocabulary.words)
    indices = (
        [token_index] if token_index < word_count else divmod(vocabulary.pairs[token_index - word_count], word_count)
    )
    return tuple(vocabulary.words[index] for index in indices)


def _select_tokens(vocabulary: Vocabulary, indicators: sparse.csc_array, z: FloatArray) -> list[int]:
    """Return the indices of the tokens with the largest effects on the outputs `z`, without near-duplicates.

    `indicators` has the shape (row_count, token_count), and `z` the shape (output_count, row_count).
    """
    row_count = indicators.shape[0]
    masses = np.asarray(indicators.sum(axis=0))
    sums = indicators.T @ z.T
    scores = np.abs(sums).max(axis=1) / np.sqrt((masses * (1 - masses / row_count)).clip(1))
    is_eligible = (np.minimum(masses, row_count - masses) >= MIN_RULE_ROWS) & (scores >= SETTINGS.token_min_z)
    word_count = len(vocabulary.words)
    for k in (np.flatnonzero(is_eligible[word_count:]) + word_count).tolist():
        word_indices = list(divmod(vocabulary.pairs[k - word_count], word_count))
        is_distinct = _differs_from_words(masses[k], sums[k], masses[word_indices], sums[word_indices])
        if " " in TokenFeature(0, _get_words(vocabulary, k)).text:
            scores[k] /= _READABILITY_FACTOR
        else:
            # In an unspaced script, a character that seldom occurs outside a pair is a part of that word.
            is_distinct |= masses[k] > SETTINGS.max_similarity**2 * masses[word_indices]
            scores[k] *= _READABILITY_FACTOR
        is_eligible[k] = is_distinct.all()
    shortlist = np.flatnonzero(is_eligible)
    shortlist = shortlist[np.argsort(-scores[shortlist], kind="stable")[: _SHORTLIST_FACTOR * SETTINGS.max_tokens]]
    overlaps = (indicators[:, shortlist].T @ indicators[:, shortlist]).toarray()
    is_similar = overlaps > SETTINGS.max_similarity * np.sqrt(np.outer(masses[shortlist], masses[shortlist]))
    selected: list[int] = []
    for k in range(len(shortlist)):
        if not is_similar[k, selected].any():
            selected.append(k)
    return list(shortlist[selected[: SETTINGS.max_tokens]].tolist())


def _differs_from_words(mass: float, sums: FloatArray, word_masses: FloatArray, word_sums: FloatArray) -> BoolArray:
    """Return whether a pair's mean differs from that of each of its words, as "not good" does and "a leak" does not.

    A mass is a row count, and sums are those of the standardized outputs over these rows.
    """
    differences = np.abs(sums / mass - word_sums / word_masses[:, None]).max(axis=1)
    is_large = differences > SETTINGS.min_improvement_fraction * np.abs(sums / mass).max()
    # The pair's rows are a sample of its word's, without replacement.
    standard_errors = np.sqrt((1 - mass / word_masses) / mass)
    return np.asarray(is_large & (differences > SETTINGS.token_min_z * standard_errors))
