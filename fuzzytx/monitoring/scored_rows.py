"""The rows that have both a prediction and an outcome, and a uniform sample of them in bounded memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.io.hashing import hash_strings
from fuzzytx.related.keys import to_trimmed_text

# More rows would hardly narrow a comparison whose other side is the training score.
MAX_SAMPLE_ROWS = 200_000
_NO_GROUP = -1


class ScoredRows(NamedTuple):
    """Arrays with the rows on their last axis.

    Attributes:
        actuals: The numbers, or the class indices.
        predictions: The values or the class probabilities, shape (output_count, row_count).
        is_covered: Whether each prediction interval holds the actual value, shape (level_count, row_count).
        weights: The positive weights.
        group_hashes: The output of `hash_groups`.
    """

    actuals: FloatArray
    predictions: FloatArray
    is_covered: BoolArray
    weights: FloatArray
    group_hashes: IntArray

    def take_rows(self, selector: Array) -> ScoredRows:
        """Return the rows that a mask or indices select."""
        return ScoredRows._make(array[..., selector] for array in self)

    def get_groups(self) -> IntArray:
        """Return a code for each row's group. A row with no group is one by itself."""
        return np.where(self.group_hashes == _NO_GROUP, -1 - np.arange(len(self.actuals)), self.group_hashes)


def hash_groups(columns: Sequence[Any], row_count: int) -> IntArray:
    """Return a hash of each row's values in the Arrow `columns`, or `_NO_GROUP` if it has none."""
    if not columns:
        return np.full(row_count, _NO_GROUP)
    texts = [to_trimmed_text(cells).fill_null("") for cells in columns]
    joined = pc.binary_join_element_wise(*texts, "\0")
    hashes = (hash_strings(joined) >> 1).astype(np.int64)
    return np.where(joined == "\0" * (len(texts) - 1), _NO_GROUP, hashes)


class RowReservoir:
    """A uniform sample of up to `MAX_SAMPLE_ROWS` rows, which does not depend on how they are split into batches."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._batches: list[ScoredRows] = []
        self._priorities: list[FloatArray] = []

    def add_rows(self, rows: ScoredRows) -> None:
        """Add the next batch."""
        self._batches.append(rows)
        self._priorities.append(self._rng.random(len(rows.actuals)))
        if sum(map(len, self._priorities)) > 2 * MAX_SAMPLE_ROWS:
            self._merge_batches()

    def get_sample(self) -> ScoredRows | None:
        """Return the sample in the order of the rows, or None if there is no row."""
        if not any(map(len, self._priorities)):
            return None
        self._merge_batches()
        return self._batches[0]

    def _merge_batches(self) -> None:
        priorities = np.concatenate(self._priorities)
        indices = np.sort(np.argpartition(priorities, min(len(priorities) - 1, MAX_SAMPLE_ROWS))[:MAX_SAMPLE_ROWS])
        rows = ScoredRows._make(np.concatenate(arrays, axis=-1) for arrays in zip(*self._batches, strict=True))
        self._batches = [rows.take_rows(indices)]
        self._priorities = [priorities[indices]]
