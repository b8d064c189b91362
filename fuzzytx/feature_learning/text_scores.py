"""One ridge regression on the tokens of all the text columns, whose out-of-fold scores become features of the booster.

The other inputs take part as indicators of their levels or bins, so that tokens earn only what those do not explain.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import compute_score_z
from fuzzytx.feature_learning.sparse_ridge import CrossFitting, RidgeTarget, build_indicator_block, cross_fit_ridge
from fuzzytx.feature_learning.token_effects import find_token_effects
from fuzzytx.model_selection.folds import Folds
from fuzzytx.preprocessing.encoding import InputField
from fuzzytx.preprocessing.text.corpus import Corpus
from fuzzytx.preprocessing.text.text_model import TextModel, compute_tfidf
from fuzzytx.preprocessing.text.vocabulary import Vocabulary, count_token_rows

# The other inputs only have to absorb their main effects. A text has length 1, and each of them this value.
_INDICATOR_BIN_COUNT = 12
_INDICATOR_VALUE = 0.5
# Folds train on each other's rows, so on noise the z-score has a standard deviation of up to √2. This passes about 1%.
_MIN_Z_SCORE = 3.2


class TextFit(NamedTuple):
    """A column's model, and the cross-fitted result of its `compute_features` for the training rows."""

    model: TextModel
    features: FloatArray


class _VectorizedColumn(NamedTuple):
    """A text column's tokens, their row counts in the whole table, and each row's TF-IDF vector and word count."""

    vocabulary: Vocabulary
    idf: Array
    token_row_counts: FloatArray
    vectors: sparse.csr_array
    word_counts: IntArray


def fit_text_models(
    fields: Sequence[InputField], features: Features, corpora: Mapping[str, Corpus], target: RidgeTarget, folds: Folds
) -> list[TextFit]:
    """Return the fit of each column of `corpora` whose tokens or length significantly predict held-out rows.

    `features` holds the values of `fields`, which for a field of type "text" are hashes.
    """
    hashes = {field.column: x for field, x in zip(fields, features.columns, strict=True) if field.field_type == "text"}
    columns = {name: _vectorize_column(corpora[name], row_hashes) for name, row_hashes in hashes.items()}
    blocks = []
    for column in columns.values():
        blocks += [column.vectors, _build_bin_indicators(column.word_counts.astype(float), 0)]
    other_blocks = [
        _build_bin_indicators(features.select_columns([j]).get_block()[0], len(field.categories))
        for j, field in enumerate(fields)
        if field.column not in columns
    ]
    if other_blocks:
        blocks.append(sparse.hstack(other_blocks, format="csr"))
    fits = cross_fit_ridge(blocks, target, CrossFitting.from_folds(folds))
    residuals = target.values - sum(fit.scores for fit in fits)

    def is_significant(scores: Array) -> bool:
        direction, partial_residuals = (
            (values - np.average(values, axis=0, weights=target.weights)).T.astype(float)
            for values in (scores, residuals + scores)
        )
        return compute_score_z(direction, partial_residuals, target.weights, folds.groups) > _MIN_Z_SCORE

    text_fits = []
    for (name, column), (weights, scores), length_fit in zip(columns.items(), fits[::2], fits[1::2], strict=False):
        vocabulary, idf = column.vocabulary, column.idf
        # A word that is added to a text also lengthens it, so the tokens are tested together with the length.
        column_scores = scores + length_fit.scores
        has_token_signal = is_significant(scores)
        if not (has_token_signal or is_significant(column_scores)):
            continue
        effects = find_token_effects(
            vocabulary.tokens, column.token_row_counts, column.vectors, residuals + column_scores, target, folds.groups
        )
        if not (has_token_signal or effects):
            vocabulary, idf = Vocabulary((), np.empty(0, int)), idf[:0]
        model = TextModel(
            column=name,
            vocabulary=vocabulary,
            idf=idf,
            means=column.vectors.mean(axis=0)[: len(idf)].astype(np.float32),
            weights=weights[: len(idf)],
            output_classes=target.classes,
            effects=effects,
            has_level_counts=corpora[name].has_level_counts,
        )
        values = np.vstack([scores.T * bool(vocabulary), column.word_counts])
        text_fits.append(TextFit(model, np.where(column.word_counts > 0, values, np.nan)))
    return text_fits


def _vectorize_column(corpus: Corpus, row_hashes: Array) -> _VectorizedColumn:
    text_indices = corpus.find_texts(row_hashes)
    row_counts = np.bincount(text_indices, minlength=len(corpus.hashes))
    vocabulary, counts = Vocabulary.fit(corpus.words, row_counts)
    idf = (1 + np.log((len(text_indices) + 1) / (count_token_rows(counts, row_counts) + 1))).astype(np.float32)
    return _VectorizedColumn(
        vocabulary=vocabulary,
        idf=idf,
        token_row_counts=count_token_rows(counts, corpus.row_counts),
        vectors=compute_tfidf(counts, idf)[text_indices],
        word_counts=np.diff(corpus.words.offsets)[text_indices],
    )


def _build_bin_indicators(values: FloatArray, category_count: int) -> sparse.csr_array:
    """Return the indicators of the categories or of the quantile bins of `values`. Missing values have their own."""
    is_missing = np.isnan(values)
    code_count = category_count
    if not category_count:
        ranks = np.arange(1, _INDICATOR_BIN_COUNT) * np.count_nonzero(~is_missing) // _INDICATOR_BIN_COUNT
        edges = np.unique(np.sort(values)[ranks])
        values = np.searchsorted(edges, values).astype(float)
        code_count = len(edges) + 1
    return build_indicator_block(np.where(is_missing, code_count, values).astype(int), code_count + 1, _INDICATOR_VALUE)
