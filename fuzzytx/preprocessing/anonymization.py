"""Removal of personal data from an encoding: the names of single-row categories, and the values of unused columns."""

import dataclasses
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.data.features import Features
from fuzzytx.preprocessing.categories import ANONYMOUS_CATEGORY
from fuzzytx.preprocessing.encoding import Encoding, InputField
from fuzzytx.preprocessing.text.tokenizer import flag_personal_data
from fuzzytx.preprocessing.text.vocabulary import MIN_TOKEN_ROWS


def anonymize_single_row_categories(
    encoding: Encoding, features: Features, repeat_counts: FloatArray | None = None
) -> Encoding:
    """Return `encoding` without the name of any category that has under two rows in `features`, which it encoded.

    `repeat_counts` are any frequency weights of the rows.
    """
    codes_by_field = dict(zip(encoding.features, features.columns, strict=True))
    inputs = tuple(
        anonymize_field(field, _count_codes(codes_by_field[field], len(field.categories), repeat_counts), encoding)
        if field.field_type == "category"
        else field
        for field in encoding.inputs
    )
    return dataclasses.replace(encoding, inputs=inputs)


def _count_codes(codes: Array, category_count: int, repeat_counts: FloatArray | None) -> Array:
    # Missing values are counted in a last bin, which is dropped.
    return np.bincount(np.nan_to_num(codes, nan=category_count).astype(int), repeat_counts, category_count + 1)[:-1]


def anonymize_field(field: InputField, row_counts: Array, encoding: Encoding) -> InputField:
    """Return a categorical `field` without the names of the categories that have under two of the `row_counts`.

    Such a name may identify a person. The category keeps its code, so the fit is unchanged, but no value matches it.
    A prediction then treats its value as unseen, exactly as the out-of-fold score did.
    """
    if InputField(field.column, "text") in encoding.inputs:
        # A category of a text column is a whole text, which gets the protection of a token.
        row_counts = np.where(
            flag_personal_data(pa.array(field.categories)) | (row_counts < MIN_TOKEN_ROWS), 0, row_counts
        )
    categories = tuple(
        category if row_count > 1 else ANONYMOUS_CATEGORY
        for category, row_count in zip(field.categories, row_counts, strict=True)
    )
    return dataclasses.replace(field, categories=categories)


def mark_columns_unused(encoding: Encoding, column_names: Collection[str]) -> Encoding:
    """Return `encoding` with only the names of `column_names`. It no longer reads those columns."""
    is_unused = np.array([field.column in column_names for field in encoding.inputs])
    return dataclasses.replace(
        encoding,
        inputs=tuple(
            InputField(field.column, "unused") if field.column in column_names else field for field in encoding.inputs
        ),
        low=np.where(is_unused, np.nan, encoding.low),
        high=np.where(is_unused, np.nan, encoding.high),
        has_missing=None if encoding.has_missing is None else encoding.has_missing & ~is_unused,
        text_models=tuple(model for model in encoding.text_models if model.column not in column_names),
    )
