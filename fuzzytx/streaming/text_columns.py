"""Detection of the text columns of many files, from a bounded sketch of each column's distinct values."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx import limits
from fuzzytx.core.arrays import FloatArray
from fuzzytx.preprocessing.text.corpus import hash_texts
from fuzzytx.preprocessing.text.detection import TextColumn, detect_text_column
from fuzzytx.streaming.blocks import convert_to_series, get_column_type

# The size of a sketch. Detection compares fractions with thresholds, so more texts would only cost memory.
_MAX_SKETCH_TEXTS = 10_000
_MAX_SKETCH_BYTES = 4_000_000
# The total length of a column's category keys, which bounds the memory of a scan of long documents.
_MAX_KEY_CHARACTERS = 50_000_000


@dataclass(frozen=True, eq=False)
class TextSketch:
    """The distinct values of a column that have the lowest hashes: a uniform sample that ignores the row order.

    Attributes:
        hashes: The hashes, in increasing order.
        cells: The values, as an Arrow array of strings.
        total_bytes: The size of the column's cells in all the rows.
    """

    hashes: FloatArray
    cells: Any
    total_bytes: int

    @classmethod
    def from_array(cls, array: Any) -> Self:
        """Return the sketch of a parsed Arrow array. That of numbers or dates is empty."""
        cells = (array if get_column_type(array) == "text" else pa.nulls(0)).drop_null().cast(pa.large_string())
        distinct = cells.unique()
        return cls._from_lowest_hashes(hash_texts(distinct), distinct, pc.sum(pc.binary_length(cells)).as_py() or 0)

    @classmethod
    def _from_lowest_hashes(cls, hashes: FloatArray, cells: Any, total_bytes: int) -> Self:
        indices = np.unique(hashes, return_index=True)[1][:_MAX_SKETCH_TEXTS]
        sizes = pc.binary_length(cells).to_numpy()[indices]
        # The text that crosses the limit is kept, which makes the merge associative.
        indices = indices[sizes.cumsum() - sizes < _MAX_SKETCH_BYTES]
        return cls(hashes[indices], cells.take(indices), total_bytes)

    def __add__(self, other: Self) -> Self:
        return self._from_lowest_hashes(
            np.append(self.hashes, other.hashes),
            pa.concat_arrays([self.cells, other.cells]),
            self.total_bytes + other.total_bytes,
        )

    def detect_text(self, key_counts: Counter[str]) -> TextColumn | None:
        """Return `detect_text_column` of the sketch. `key_counts` has the whole column's row count by category key."""
        if not len(self.cells):
            return None
        distinct_fraction = len(key_counts) / key_counts.total() if are_keys_complete(key_counts) else 1
        return detect_text_column(convert_to_series(self.cells), distinct_fraction)


def are_keys_complete(key_counts: Counter[str]) -> bool:
    """Return whether `key_counts` is within the limits beyond which a scan with sketches stops collecting keys."""
    return len(key_counts) <= limits.CATEGORIES.maximum and sum(map(len, key_counts)) <= _MAX_KEY_CHARACTERS
