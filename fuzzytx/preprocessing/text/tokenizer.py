"""Splitting of texts into lowercase words, in any script.

The patterns list code points instead of Unicode categories, so that they mean the same in Arrow, DuckDB and PostgreSQL,
whatever the locale. E-mail addresses and long numbers are removed first, so that no model can store one.
"""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.core.arrays import Array, IntArray
from fuzzytx.io.parsing.arrow_types import normalize_array, to_arrow_array

# Thai, Lao, Myanmar, Khmer, kana and Han, which have no spaces between words. Pairs of characters then act as words.
UNSPACED_CHARACTERS = (
    "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003134f"
)
# Marks that carry meaning by themselves, currency signs and emoji.
_SYMBOLS = "!?$%\u00a3\u00a5\u20a0-\u20bf\u2600-\u27bf\U0001f300-\U0001faff"
# Control characters, special spaces and punctuation. The ASCII space is left out, since replacing it changes nothing.
# NUL is an escape of the pattern, because SQL cannot hold it.
_SEPARATORS = (
    '\\x00-\x1f"&-*,-/:-@\\[-`{-\u00a2\u00a4\u00a6-\u00a9\u00ab-\u00b1\u00b4\u00b6-\u00b8\u00bb\u00bf\u00d7\u00f7'
    "\u060c\u061b\u061f\u06d4\u0964\u0965\u2000-\u209f\u2190-\u25ff\u27c0-\u2bff\u3000-\u3004\u3008-\u3020\u30fb"
    "\ufe00-\ufe6f\ufeff\uff5f-\uff65\ufffd"
)
_ADDRESS_CHARACTERS = "a-z0-9\u00df-\u024f\u0370-\u052f"
# Scripts that may have no space before an address, of which only the last few characters are taken as its name.
_OTHER_ADDRESS_CHARACTERS = "\u0530-\u1fff\u3041-\ud7a3"
# A letter, and so no separator. It keeps a negation such as "didn't" in one word.
_WORD_APOSTROPHE = "\u02bc"
_SPACES = " \u00a0\u2009\u202f"
# What may stand between the digits of one number. A comma may not, since it separates the codes of a list.
_DIGIT_SEPARATOR = f"[{_SPACES}.]|[{_SPACES}]?[/\u2010-\u2015\u2212-][{_SPACES}]?"
_DIGITS = "0-9\u0660-\u0669\u06f0-\u06f9\u0966-\u096f"


def _build_number_pattern(min_digits: int) -> str:
    """Return the pattern of at least `min_digits` digits in any grouping, as in a phone, card or account number."""
    return f"[{_DIGITS}](?:[)]?(?:{_DIGIT_SEPARATOR})?[(]?[{_DIGITS}]){{{min_digits - 1},}}"


EMAIL_PATTERN = (
    f"[{_ADDRESS_CHARACTERS}._%+'-]+@[{_ADDRESS_CHARACTERS}.-]+"
    f"|[{_OTHER_ADDRESS_CHARACTERS}]{{1,8}}@[{_ADDRESS_CHARACTERS}-]+[.][{_ADDRESS_CHARACTERS}.-]+"
)
LONG_NUMBER_PATTERN = _build_number_pattern(6)  # Years and most postcodes are shorter.
_SYMBOL_PATTERN = f"([{_SYMBOLS}{UNSPACED_CHARACTERS}])"

REPLACEMENTS = (
    (EMAIL_PATTERN, " "),
    (LONG_NUMBER_PATTERN, " "),
    (_SYMBOL_PATTERN, r" \1 "),
    ("n['\u2019]t", f"n{_WORD_APOSTROPHE}t"),
    (f"[{_SEPARATORS}]+", " "),
    # These two are separators except at the end of a word, so that "c", "c++" and "c#" differ.
    ("(?:^| )[+#]+|[+#]+([^ +#])", r" \1"),
)
"""The regular expressions and their replacements that turn a case-folded text into words between spaces."""

FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
"""The `str.translate` table of the full-width forms of ASCII."""

_UNSPACED_REGEX = re.compile(f"[{UNSPACED_CHARACTERS}]")


class Words(NamedTuple):
    """The words of some texts, in order. Those of text i are `distinct[indices[offsets[i] : offsets[i + 1]]]`.

    Attributes:
        distinct: An Arrow array of the distinct words.
        indices: The index in `distinct` of each word.
        offsets: Shape (text_count + 1,).
        counts: For a column of counts by level, the count of each word. Such words have no order, and form no pairs.
    """

    distinct: Any
    indices: IntArray
    offsets: IntArray
    counts: Array | None = None


def has_level_counts(column: pd.Series[Any]) -> bool:
    """Return whether each cell of `column` is an Arrow map from levels to their counts."""
    return isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_map(column.dtype.pyarrow_dtype)


def to_text_cells(column: pd.Series[Any]) -> Any:
    """Return `column` as one Arrow array of strings, or of maps if it has counts by level."""
    cells = pa.array(column.array) if has_level_counts(column) else to_arrow_array(column)
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    return cells if pa.types.is_map(cells.type) else normalize_array(cells).cast(pa.large_string())


def fold_case(texts: Any) -> Any:
    """Return the Arrow strings `texts` in NFC and lowercase, with ASCII for its full-width forms."""
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.utf8_normalize(texts, "NFC")
        has_full_width = pc.match_substring_regex(texts, "[\uff01-\uff5e]").fill_null(False)
        narrowed = [text.translate(FULL_WIDTH_TO_ASCII) for text in texts.filter(has_full_width).to_pylist()]
        texts = pc.replace_with_mask(texts, has_full_width, pa.array(narrowed, texts.type))
    return pc.utf8_lower(texts)


def split_words(cells: Any) -> Words:
    """Return the words of the `cells` of `to_text_cells`. A missing cell has none."""
    if pa.types.is_map(cells.type):
        return _split_level_counts(cells)
    texts = fold_case(cells.fill_null(""))
    for pattern, replacement in REPLACEMENTS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    word_lists = pc.ascii_split_whitespace(texts)
    words = word_lists.flatten()
    # A space at either end of a text gives an empty word.
    is_word = pc.not_equal(words, "")
    encoded = words.filter(is_word).dictionary_encode()
    word_totals = np.append(0, is_word.to_numpy(zero_copy_only=False).cumsum())
    return Words(encoded.dictionary, encoded.indices.to_numpy(), word_totals[word_lists.offsets.to_numpy()])


def _split_level_counts(cells: Any) -> Words:
    entries = cells.cast(pa.list_(pa.struct({"key": pa.large_string(), "value": pa.float64()})))
    levels, counts = entries.flatten().flatten()
    encoded = levels.dictionary_encode()
    offsets = np.append(0, entries.value_lengths().fill_null(0).to_numpy().cumsum())
    return Words(encoded.dictionary, encoded.indices.to_numpy(), offsets, counts.to_numpy())


def flag_personal_data(texts: Any, allow_codes: bool = False) -> Array:
    """Return a mask of the Arrow strings `texts` that contain an e-mail address or a long number.

    With `allow_codes`, a number must have at least nine digits, so that most product codes pass.
    """
    number_pattern = _build_number_pattern(9) if allow_codes else LONG_NUMBER_PATTERN
    matches = pc.match_substring_regex(fold_case(texts), f"{EMAIL_PATTERN}|{number_pattern}")
    return np.asarray(matches.to_numpy(zero_copy_only=False))


def format_token(token: str) -> str:
    """Return `token` as it occurs in a text: a pair of characters of an unspaced script loses its space."""
    token = token.replace(_WORD_APOSTROPHE, "'")
    return token.replace(" ", "") if len(token) == 3 and len(_UNSPACED_REGEX.findall(token)) == 2 else token
