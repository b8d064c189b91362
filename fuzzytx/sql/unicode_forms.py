"""The Unicode normalization of `io.text_normalization`, in SQL.

SQLite has no function for it. So it is a sequence of `replace` calls, limited to the characters that can make a text
equal to one of a column's keys.
"""

import functools
import itertools
import unicodedata
from collections.abc import Iterable, Mapping

from fuzzytx.io.text_normalization import normalize_width
from fuzzytx.sql.syntax import ExpressionGraph, format_literal

# Deeper calls overflow the parser stack of SQLite before 3.46, and shallower ones need more CTEs.
_MAX_NESTED_CALLS = 16
# Korean keys can have thousands of distinct syllables, which are too many to compose one by one.
_HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)


@functools.cache
def _list_width_variants() -> dict[str, str]:
    """Map each full-width or half-width character, and each special space, to its normal form."""
    characters = map(chr, range(0x80, 0x10000))
    return {character: normal for character in characters if (normal := normalize_width(character)) != character}


def build_replacements(keys: Iterable[str]) -> dict[str, str]:
    """Return the substitutions, in order, that turn any width variant of one of `keys` into that key."""
    characters = set("".join(keys))
    alphabet = {" ", *characters, *unicodedata.normalize("NFD", "".join(characters))}
    # A model of an earlier format can have variants in its keys.
    widths = {
        variant: normal
        for variant, normal in _list_width_variants().items()
        if alphabet.issuperset(normal) and variant not in characters
    }
    # Half-width katakana has its voicing mark as a separate character.
    compositions = {
        decomposed: character
        for character in sorted(characters)
        if len(decomposed := unicodedata.normalize("NFD", character)) > 1 and ord(character) not in _HANGUL_SYLLABLES
    }
    return widths | dict(sorted(compositions.items(), key=lambda item: -len(item[0])))


def apply_replacements(text: str, replacements: Mapping[str, str]) -> str:
    """Return the Python string `text` after `replacements`, as `normalize_text` gives it."""
    for old, new in () if text.isascii() else replacements.items():
        text = text.replace(old, new)
    return text


def normalize_text(graph: ExpressionGraph, text: str, replacements: Mapping[str, str]) -> str:
    """Return the trimmed expression `text` after `replacements`, or NULL if only spaces remain."""
    # ASCII text needs none, and skips them as NULL.
    replaced = f"CASE WHEN {graph.dialect.is_non_ascii_template.format(text)} THEN {text} END"
    for batch in itertools.batched(replacements.items(), _MAX_NESTED_CALLS, strict=False):
        for old, new in batch:
            replaced = f"replace({replaced}, {format_literal(old)}, {format_literal(new)})"
        replaced = graph.add_expression(replaced)
    return graph.add_expression(f"nullif(coalesce(trim({replaced}), {text}), '')")
