"""Detection of the columns of free text or tags. It does not look at the target."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fuzzytx import limits
from fuzzytx.core.arrays import FloatArray
from fuzzytx.preprocessing.text.corpus import Corpus
from fuzzytx.preprocessing.text.tokenizer import EMAIL_PATTERN, UNSPACED_CHARACTERS, has_level_counts, to_text_cells
from fuzzytx.preprocessing.text.vocabulary import MIN_TOKEN_ROWS

# With fewer distinct values, each has enough rows as a category. Lists of tags need fewer, since new rows combine them.
_MIN_DISTINCT_TEXTS = 33
_MIN_DISTINCT_TAG_LISTS = 8
# The fraction of the distinct values that must have several words, or several tags.
_MIN_PHRASE_FRACTION = 0.25
_MIN_TAG_LIST_FRACTION = 0.5
# Codes such as "AB-12" have neither pattern, and stay categories or identifiers.
_PHRASE_PATTERN = rf"\S[\s,;|]+\S|[{UNSPACED_CHARACTERS}]{{2}}|\pL{{3}}[/+]\pL{{3}}"
_TAG_LIST_PATTERN = r"\S\s*[,;|]\s*\S"
# A column that mostly holds e-mail addresses is a list of contacts, unless this many words remain beside them.
_MIN_EMAIL_FRACTION = 0.2
_MIN_WORDS_BESIDE_EMAIL = 3
# Short values that repeat, such as job titles, are also a category, whose levels can interact with other columns.
_MAX_CATEGORY_DISTINCT_FRACTION = 0.6
_MAX_CATEGORY_WORDS = 8
# So are a few long values that repeat often, such as the answers in a survey. More would enlarge the model file.
_MAX_LONG_CATEGORIES = 200
_MAX_LONG_CATEGORY_DISTINCT_FRACTION = 0.1
# A list as text is never a category: a database spells it differently, with the same words.
_LIST_PATTERN = r"(?s)^\[.*\]$"


class TextColumn(NamedTuple):
    """A column's distinct texts, each row's hash, and whether the column is a category too."""

    corpus: Corpus
    row_hashes: FloatArray
    is_category: bool = False


def build_text_column(column: pd.Series[Any]) -> TextColumn:
    """Return `column` as text, whatever it holds."""
    return TextColumn(*Corpus.from_cells(to_text_cells(column)))


def detect_text_column(column: pd.Series[Any], distinct_fraction: float | None = None) -> TextColumn | None:
    """Return a parsed `column` as text if its values are phrases or lists that share words, and otherwise None.

    If `column` is a sample of the distinct values, `distinct_fraction` is the whole column's distinct values per row.
    """
    if has_level_counts(column):
        return build_text_column(column)
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if not pd.api.types.is_string_dtype(values.dtype) or getattr(column.dtype, "ordered", False):
        return None
    distinct_texts = to_text_cells(pd.Series(column.unique())).drop_null()
    if not _has_several_words(distinct_texts):
        return None
    text = build_text_column(column)
    words = text.corpus.words
    mean_word_count = len(words.indices) / len(distinct_texts)
    if (
        mean_word_count < _MIN_WORDS_BESIDE_EMAIL
        and _match_fraction(distinct_texts, f"(?i){EMAIL_PATTERN}") >= _MIN_EMAIL_FRACTION
    ):
        return None
    # A word that every value has once is a prefix, as in "Customer 123", and distinguishes none.
    occurrence_counts = np.bincount(words.indices, minlength=len(words.distinct))
    is_shared = (occurrence_counts >= MIN_TOKEN_ROWS) & (occurrence_counts != len(distinct_texts))
    if not is_shared.any():
        return None
    if _match_fraction(distinct_texts, _LIST_PATTERN) == 1:
        return text
    if mean_word_count <= _MAX_CATEGORY_WORDS:
        max_count, max_fraction = limits.CATEGORIES.maximum, _MAX_CATEGORY_DISTINCT_FRACTION
    else:
        max_count, max_fraction = _MAX_LONG_CATEGORIES, _MAX_LONG_CATEGORY_DISTINCT_FRACTION
    distinct_fraction = distinct_fraction or len(distinct_texts) / column.count()
    return text._replace(is_category=len(distinct_texts) <= max_count and distinct_fraction <= max_fraction)


def _has_several_words(distinct_texts: Any) -> bool:
    if len(distinct_texts) >= _MIN_DISTINCT_TEXTS:
        return _match_fraction(distinct_texts, _PHRASE_PATTERN) >= _MIN_PHRASE_FRACTION
    return (
        len(distinct_texts) >= _MIN_DISTINCT_TAG_LISTS
        and _match_fraction(distinct_texts, _TAG_LIST_PATTERN) >= _MIN_TAG_LIST_FRACTION
    )


def _match_fraction(texts: Any, pattern: str) -> float:
    """Return the fraction of the Arrow strings `texts` that contain `pattern`."""
    return float(pc.mean(pc.match_substring_regex(texts, pattern)).as_py())
