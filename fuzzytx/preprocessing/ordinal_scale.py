"""An ordered text scale, such as "Disagree" to "Agree", and the conversion of its values to ranks."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.preprocessing.categories import Label, encode_categories, to_category_key

# Neither is finite, so both are missing values to a predictor, but a row's status tells them apart.
OFF_SCALE_RANK = -math.inf
UNSEEN_RANK = math.inf

# A node that is this close to a rank differs from it by rounding error.
_RANK_TOLERANCE = 0.005


@dataclass(frozen=True)
class OrdinalScale:
    """The levels of a scale, and the other values that its column had in training. All are category keys.

    Attributes:
        levels: The names of the ranks 1, 2, ...
        aliases: Other spellings of the levels, each with its rank.
        off_scale_values: The values that have no rank, such as "Don't know", if they had several training rows.
    """

    levels: tuple[str, ...]
    aliases: tuple[tuple[str, int], ...] = ()
    off_scale_values: tuple[str, ...] = ()

    @property
    def ranks_by_key(self) -> dict[str, float]:
        """The rank of each known value, which is `OFF_SCALE_RANK` for the last ones, the `off_scale_values`."""
        ranks: dict[str, float] = {level: rank for rank, level in enumerate(self.levels, 1)}
        return ranks | dict(self.aliases) | dict.fromkeys(self.off_scale_values, OFF_SCALE_RANK)

    @property
    def off_scale_codes_by_key(self) -> dict[str, float]:
        """0 for each value that has a rank, and 1, 2, ... for the `off_scale_values`."""
        codes = {key: float(code) for code, key in enumerate(self.off_scale_values, 1)}
        return dict.fromkeys(self.ranks_by_key, 0.0) | codes

    def encode_ranks(self, column: pd.Series[Any]) -> FloatArray:
        """Return each value's rank, `OFF_SCALE_RANK` or `UNSEEN_RANK`; NaN if it is missing."""
        return _look_up_values(column, self.ranks_by_key, UNSEEN_RANK)

    def encode_off_scale_codes(self, column: pd.Series[Any]) -> FloatArray:
        """Return each value's entry in `off_scale_codes_by_key`; NaN if it is missing or unseen."""
        return _look_up_values(column, self.off_scale_codes_by_key, math.nan)

    def encode_target(self, column: pd.Series[Any]) -> FloatArray:
        """Return each value's rank as float64, or NaN if it has none."""
        ranks = self.encode_ranks(column).astype(float)
        return np.where(np.isfinite(ranks), ranks, np.nan)

    def decode_ranks(self, ranks: FloatArray) -> Array:
        """Return the level of each rank, or None for NaN. A quarter of the way to the next level is "Agree + 0.25"."""

        def format_rank(rank: float) -> str:
            lower_rank = math.floor(rank + _RANK_TOLERANCE)
            level = self.levels[lower_rank - 1]
            return level if rank - lower_rank < _RANK_TOLERANCE else f"{level} + {rank - lower_rank:.2g}"

        clipped_ranks = np.clip(ranks, 1, len(self.levels)).tolist()
        return np.array([None if math.isnan(rank) else format_rank(rank) for rank in clipped_ranks], object)

    def sort_classes(self, class_codes: IntArray, labels: Sequence[Label]) -> tuple[IntArray, tuple[Label, ...]]:
        """Return `labels` by rank, those without one last, and `class_codes` recoded to match. -1 stays missing."""
        order = np.argsort(self.encode_target(pd.Series(labels, dtype=object)), kind="stable")
        return np.append(np.argsort(order), -1)[class_codes], tuple(labels[index] for index in order)

    def describe_unranked_rows(self) -> str:
        """Return a name for the rows that have no rank, such as "missing or Don't know"."""
        return " or ".join(["missing", *self.off_scale_values])


def _look_up_values(column: pd.Series[Any], values_by_key: Mapping[str, float], unseen_value: float) -> FloatArray:
    codes = encode_categories(column, list(values_by_key))
    values = np.array([*values_by_key.values(), unseen_value, np.nan], np.float32)
    return np.asarray(values[np.nan_to_num(codes, nan=-1).astype(int)])


def count_category_keys(column: pd.Series[Any]) -> Counter[str]:
    """Return the number of rows of each category key in `column`, with missing values under the empty key."""
    key_counts = Counter({"": int(column.isna().sum())})
    for value, count in column.value_counts(sort=False).items():
        key_counts[to_category_key(value)] += count
    return +key_counts
