"""Removal of the names of single-row categories from the models of `mfad`, by the row counts of all the files."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from fuzzytx.core.transform import Sums
from fuzzytx.preprocessing.anonymization import anonymize_field
from fuzzytx.preprocessing.categories import ANONYMOUS_CATEGORY, build_category_index, is_anonymous
from fuzzytx.preprocessing.encoding import Encoding, InputField

# 64 bits, so that a new category is not mistaken for an earlier one.
_HASH_LENGTH = 16


def anonymize_by_counts(encoding: Encoding, key_counts: Mapping[str, Mapping[str, int]]) -> Encoding:
    """Anonymize the single-row categories of `encoding`. `key_counts` has each column's row count by category key."""

    def anonymize_input(field: InputField) -> InputField:
        codes = build_category_index(field.categories)
        row_counts = np.zeros(len(field.categories), int)
        for key, row_count in key_counts[field.column].items():
            if key in codes:
                row_counts[codes[key]] += row_count
        return anonymize_field(field, row_counts, encoding)

    inputs = tuple(anonymize_input(field) if field.field_type == "category" else field for field in encoding.inputs)
    return dataclasses.replace(encoding, inputs=inputs)


def anonymize_by_sums(encoding: Encoding, sums: Sums) -> Encoding:
    """Replace the name of each single-row category of an updatable grid by a hash, by which an update can find it."""
    masses = sums.transform().mass
    inputs = list(encoding.inputs)
    for j, field in enumerate(inputs):
        # A row's memberships sum to 1, so the masses along a crisp axis are its row counts.
        row_counts = masses.sum(axis=tuple(axis for axis in range(masses.ndim) if axis != j)).round()
        categories = tuple(
            category if row_count > 1 or is_anonymous(category) else _hash_category(category)
            for category, row_count in zip(field.categories, row_counts, strict=False)
        )
        inputs[j] = dataclasses.replace(field, categories=categories)
    return dataclasses.replace(encoding, inputs=tuple(inputs))


def restore_category_names(field: InputField, keys: Iterable[str]) -> InputField:
    """Return `field` with the names of those of its hashed categories that are among the `keys` of new rows."""
    names = {_hash_category(key): key for key in keys}
    return dataclasses.replace(field, categories=tuple(names.get(category, category) for category in field.categories))


def _hash_category(category: str) -> str:
    digest = hashlib.sha256(category.encode(errors="replace")).hexdigest()
    return f"{ANONYMOUS_CATEGORY} {digest[:_HASH_LENGTH]}"
