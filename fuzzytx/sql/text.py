"""SQL that tokenizes text columns and computes their scores, as `TextModel` does in Python.

It needs regular expressions and `unnest`, which DuckDB and PostgreSQL have and SQLite lacks.
"""

import functools
from collections.abc import Sequence

import pyarrow as pa

from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option
from fuzzytx.preprocessing.text import tokenizer
from fuzzytx.preprocessing.text.text_model import TextModel
from fuzzytx.sql.dialects import Dialect
from fuzzytx.sql.syntax import format_literal, format_values_clause

# No character from here on has a case or a width variant.
_CASED_CODE_LIMIT = 0x1F000
# The characters that the patterns treat specially. Others matter only if a token has them.
_PATTERN_CHARACTERS = range(0x530)


def check_text_support(column_names: Sequence[str], dialect: Dialect) -> None:
    """Raise `UsageError` if `dialect` cannot tokenize the columns `column_names`."""
    if column_names and dialect.normalize_template is None:
        raise UsageError(
            f"SQLite cannot split text into words, which the model needs for {', '.join(map(repr, column_names))}.",
            f"use DuckDB or PostgreSQL, or fit the model again with {format_option('ignore', column_names)}.",
        )


@functools.cache
def _list_case_variants() -> dict[str, str]:
    """Map each character that `tokenizer.fold_case` changes, other than by composition, to its result."""
    characters = [chr(code) for code in range(1, _CASED_CODE_LIMIT) if not 0xD800 <= code <= 0xDFFF]
    folded = tokenizer.fold_case(pa.array(characters)).to_pylist()
    return {old: new for old, new in zip(characters, folded, strict=True) if old != new and len(new) == 1}


def format_words(text: str, words: Sequence[str], dialect: Dialect) -> str:
    """Return SQL for the words of the expression `text`, between spaces.

    A database's own `lower` depends on its locale, so the case is folded by a table. It covers the characters of
    `words`, which are those that the caller looks for, and of the tokenizer's patterns.
    """
    assert dialect.normalize_template is not None
    alphabet = {*"".join(words), *map(chr, _PATTERN_CHARACTERS)}
    variants = {old: new for old, new in _list_case_variants().items() if new in alphabet}
    ascii_variants = {old: new for old, new in variants.items() if old.isascii()}

    def translate(source: str, mapping: dict[str, str]) -> str:
        return f"translate({source}, {format_literal(''.join(mapping))}, {format_literal(''.join(mapping.values()))})"

    general = translate(dialect.normalize_template.format(text), variants)
    is_non_ascii = dialect.is_non_ascii_template.format(text)
    expression = f"CASE WHEN {is_non_ascii} THEN {general} ELSE {translate(text, ascii_variants)} END"
    for pattern, replacement in tokenizer.REPLACEMENTS:
        expression = f"regexp_replace({expression}, {format_literal(pattern)}, {format_literal(replacement)}, 'g')"
    return expression


def build_token_count_ctes(model: TextModel, name: str, source: str, text: str, dialect: Dialect) -> dict[str, str]:
    """Return the CTEs up to `{name}_counts(r, token, occurrences, word_count)` for the column `text` of `source`."""
    words = format_words(text, model.vocabulary.words, dialect)
    return {
        f"{name}_words AS MATERIALIZED": (
            "SELECT r, word, word || ' ' || lead(word) OVER (PARTITION BY r ORDER BY word_index) AS pair\n"
            f"FROM {source} CROSS JOIN LATERAL unnest(string_to_array({words}, ' '))\n"
            "  WITH ORDINALITY AS fx_split(word, word_index)\nWHERE word <> ''"
        ),
        f"{name}_counts AS": (
            f"SELECT r, word AS token, count(*) AS occurrences, count(*) AS word_count\n"
            f"FROM {name}_words GROUP BY r, word\n"
            f"UNION ALL SELECT r, pair, count(*), 0 FROM {name}_words WHERE pair IS NOT NULL GROUP BY r, pair"
        ),
    }


def build_text_score_ctes(model: TextModel, name: str) -> dict[str, str]:
    """Return the CTEs from `{name}_counts` to `{name}(r, v0, v1, ...)`, the result of `model.compute_features`.

    A row without words is absent.
    """
    output_indices = range(model.weights.shape[1])
    rows = [
        (token, idf, *weights)
        for token, idf, weights in zip(
            model.vocabulary.tokens.to_pylist(), model.idf.tolist(), model.weights.tolist(), strict=True
        )
    ]
    header = f"{name}_tokens(token, idf, {', '.join(f'w{k}' for k in output_indices)}) AS MATERIALIZED"
    value = "((1 + ln(greatest(CAST(occurrences AS DOUBLE PRECISION), 1))) * CAST(idf AS DOUBLE PRECISION))"
    scores = [
        f"coalesce(sum({value} * CAST(w{k} AS DOUBLE PRECISION)) / sqrt(sum({value} * {value})), 0) AS v{k}"
        for k in output_indices
    ]
    return {
        # VALUES needs a row, and no token is empty.
        header: format_values_clause(rows or [("", 1.0, *[0.0] * len(output_indices))]),
        f"{name} AS": (
            f"SELECT r, {', '.join(scores)}, CAST(sum(word_count) AS DOUBLE PRECISION) AS v{len(scores)}\n"
            f"FROM {name}_counts LEFT JOIN {name}_tokens ON {name}_tokens.token = {name}_counts.token GROUP BY r"
        ),
    }
