"""Normalization and integer encoding of categories and class labels.

A value's key is its canonical text. Two values are the same category if their keys are equal, so that a model still
matches its categories after a file format or a database has changed their type.
"""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.events import log_warning
from fuzzytx.io.parsing.numbers import MISSING_MARKERS
from fuzzytx.io.parsing.scalars import to_json_value
from fuzzytx.io.text_normalization import normalize_text
from fuzzytx.messages import format_list

Label = str | int | float | bool

ANONYMOUS_CATEGORY = "(single row)"
"""Replaces the name of a category that had one training row. No value is encoded as it."""

POOLED_CATEGORY = f"{ANONYMOUS_CATEGORY} pooled"
"""The last category of a field whose anonymous categories were merged. Unseen values are predicted as it."""

_BOOLEAN_BY_DIGIT = {"1": "true", "0": "false"}
# The (true, false) pairs that a database may load as booleans, and the pairs that it then writes.
_BOOLEAN_OUTPUT_PAIRS = ("true", "false"), ("1", "0")
_BOOLEAN_INPUT_PAIRS = *_BOOLEAN_OUTPUT_PAIRS, ("yes", "no"), ("t", "f"), ("y", "n")
# One entry per categorical column. With more columns than this, their lookups are rebuilt for every block.
_LOOKUP_CACHE_SIZE = 64


def to_category_key(value: object) -> str:
    """Return the canonical text of `value`, independent of its type, surrounding whitespace and Unicode form."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str):
        value = to_json_value(value)
        value = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    value = normalize_text(value)
    return value.lower() if value in ("True", "TRUE", "False", "FALSE") else value


def is_anonymous(category: str) -> bool:
    """Return whether `category` is `ANONYMOUS_CATEGORY`, with or without a hash of its name after it."""
    return category.startswith(ANONYMOUS_CATEGORY)


def list_categories(column: pd.Series[Any]) -> tuple[str, ...]:
    """Return the sorted, distinct keys of the values in `column`."""
    return sort_categories({to_category_key(value) for value in pd.Series(column.unique()).dropna().tolist()})


def sort_categories(keys: Set[str]) -> tuple[str, ...]:
    """Sort `keys`, without the empty one. In a boolean column, "1" and "0" are merged into "true" and "false"."""
    if keys <= {"", "true", "false", "1", "0"} and keys & {"true", "false"}:
        keys = {_BOOLEAN_BY_DIGIT.get(key, key) for key in keys}
    return tuple(sorted(keys - {""}))


def build_category_index(categories: Sequence[str]) -> dict[str, int]:
    """Map each category to its code, and likewise the forms in which programs save it: "true" for Yes, "1.0" for 1."""
    codes = {category: code for code, category in enumerate(categories) if not is_anonymous(category)}
    lowercase_keys = {key.lower() for key in codes}
    for input_pair in _BOOLEAN_INPUT_PAIRS:
        if lowercase_keys <= set(input_pair):
            codes_by_position = {input_pair.index(key.lower()): code for key, code in codes.items()}
            aliases = {pair[k]: code for pair in _BOOLEAN_OUTPUT_PAIRS for k, code in codes_by_position.items()}
            codes = aliases | codes
    stripped_codes = {key.removesuffix(".0"): code for key, code in codes.items()}
    integer_codes = {key: code for key, code in stripped_codes.items() if key.lstrip("-").isdecimal()}
    return {f"{key}.0": code for key, code in integer_codes.items()} | integer_codes | codes


def encode_categories(column: pd.Series[Any], categories: Sequence[str], ignore_case: bool = False) -> FloatArray:
    """Return each value's index in `categories` as float32: NaN if it is missing, and `len(categories)` if unseen.

    With `ignore_case`, the values go through `normalize_case`, which `categories` must already have done.
    """
    unique_indices, unique_values = pd.factorize(column)
    lookup = _get_code_lookup(tuple(categories))

    def encode_value(value: object) -> float:
        key = to_category_key(value)
        return lookup.get(normalize_case(key) if ignore_case else key, len(categories))

    # Most values equal their key, and skip the normalization.
    codes = [
        lookup[value] if isinstance(value, str) and value in lookup else encode_value(value)
        for value in unique_values.tolist()
    ]
    return np.array([*codes, np.nan], np.float32)[unique_indices]


@functools.lru_cache(maxsize=_LOOKUP_CACHE_SIZE)
def _get_code_lookup(categories: tuple[str, ...]) -> Mapping[str, float]:
    """Return `build_category_index`, with NaN for the empty key. It is cached for the blocks of a large file."""
    return {**build_category_index(categories), "": np.nan}


def normalize_case(key: str) -> str:
    """Case-fold `key`, unless it is a one-letter code, whose case may be significant."""
    return key.casefold() if len(key) > 1 else key


def normalize_case_and_zeros(key: str) -> str:
    """Apply `normalize_case`, and strip the leading zeros of a key of digits."""
    return normalize_case(key.lstrip("0") if key.isdecimal() else key)


def find_affirmative_label(labels: Sequence[Label]) -> int | None:
    """Return the index of yes, true or 1 if `labels` are such a label and its opposite, and otherwise None."""
    keys = [to_category_key(label).lower().removesuffix(".0") for label in labels]
    for affirmative, negative in _BOOLEAN_INPUT_PAIRS:
        if sorted(keys) == sorted([affirmative, negative]):
            return keys.index(affirmative)
    return None


def find_missing_labels(keys: Set[str]) -> Set[str]:
    """Return those of the distinct `keys` of a target that mean a missing value.

    Among labels in general, `NA` may be a class, such as a region. Beside only yes and no, it cannot be.
    """
    markers = {key for key in keys if key.lower() in MISSING_MARKERS}
    other_keys = {key.lower() for key in keys - markers}
    return markers if find_affirmative_label(list(other_keys)) is not None else keys & {""}


def encode_class_labels(column: pd.Series[Any]) -> tuple[IntArray, tuple[Label, ...]]:
    """Return each row's class index, or -1 if it is missing, and the sorted labels.

    Labels that differ only in case are one class, named by its most frequent spelling. See also
    `find_missing_labels`.
    """
    unique_indices, unique_values = pd.factorize(column)
    counts = np.bincount(unique_indices[unique_indices >= 0], minlength=len(unique_values)).tolist()
    labels = [to_json_value(value.strip() if isinstance(value, str) else value) for value in unique_values.tolist()]
    keys = ["" if label is None else normalize_case(to_category_key(label)) for label in labels]
    if missing_keys := find_missing_labels(set(keys)) - {""}:
        keys = ["" if key in missing_keys else key for key in keys]
        # The markers kept the reader from parsing 1 and 0 as numbers.
        labels = [int(key) if key.isdecimal() else label for key, label in zip(keys, labels, strict=True)]
    spellings_by_key: dict[str, Counter[Label]] = {}
    for key, label, count in zip(keys, labels, counts, strict=True):
        if key:
            spellings_by_key.setdefault(key, Counter())[label] += count
    for spellings in spellings_by_key.values():
        if len(set(map(to_category_key, spellings))) > 1:
            variants = format_list(map(repr, spellings))
            log_warning(f"column {column.name!r}: {variants} differ only in case, and count as one class.")
    label_by_key = {key: max(spellings, key=spellings.__getitem__) for key, spellings in spellings_by_key.items()}
    sorted_keys = sorted(label_by_key, key=lambda key: (isinstance(label_by_key[key], str), label_by_key[key]))
    index_by_key = {key: index for index, key in enumerate(sorted_keys)}
    class_indices = np.array([*(index_by_key.get(key, -1) for key in keys), -1])[unique_indices]
    return class_indices, tuple(label_by_key[key] for key in sorted_keys)
