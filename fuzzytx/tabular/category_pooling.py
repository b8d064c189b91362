"""Merging of a column's single-row categories into one, whose effect then applies to unseen categories.

Their names are not stored, so separate effects could never be used again. The pooled effect is what rare values share.
"""

import dataclasses

import numpy as np

from fuzzytx.data.features import Features
from fuzzytx.preprocessing.categories import POOLED_CATEGORY, is_anonymous
from fuzzytx.preprocessing.training_data import TrainingData

# With fewer rows the pooled effect is mostly noise, and the column's mean effect is the better guess.
_MIN_POOLED_ROWS = 20


def pool_single_row_categories(data: TrainingData) -> TrainingData:
    """Return `data` with the anonymous categories of each column merged into a last one, if they are many."""
    encoding = data.encoding
    if encoding.projection is not None:
        return data
    inputs = list(encoding.inputs)
    columns = list(data.features.columns)
    high = encoding.high.copy()
    for j, field in enumerate(encoding.inputs):
        named_categories = [category for category in field.categories if not is_anonymous(category)]
        if not named_categories or len(field.categories) - len(named_categories) < _MIN_POOLED_ROWS:
            continue
        is_named = ~np.array([is_anonymous(category) for category in field.categories])
        high[j] = pooled_code = len(named_categories)
        # The last entry is for missing values.
        new_codes = np.append(np.where(is_named, is_named.cumsum() - 1, pooled_code), np.nan)
        columns[j] = new_codes[np.nan_to_num(columns[j], nan=-1).astype(int)]
        inputs[j] = dataclasses.replace(field, categories=(*named_categories, POOLED_CATEGORY))
    if inputs == list(encoding.inputs):
        return data
    return dataclasses.replace(
        data,
        encoding=dataclasses.replace(encoding, inputs=tuple(inputs), high=high),
        features=Features(
            columns,
            [len(field.categories) for field in inputs],
            are_rows_independent=data.features.are_rows_independent,
        ),
    )
