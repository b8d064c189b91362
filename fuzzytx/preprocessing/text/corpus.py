"""The distinct texts of a training column. A row refers to its text by a hash, which is a numeric feature."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fuzzytx import limits
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.io.hashing import hash_strings, to_float_hashes
from fuzzytx.preprocessing.text.tokenizer import Words, split_words


def hash_texts(cells: Any) -> FloatArray:
    """Return a hash of each of the `cells` of `to_text_cells`, or NaN for a missing one."""
    if pa.types.is_map(cells.type):
        words = split_words(cells)
        assert words.counts is not None
        entry_hashes = hash_strings(words.distinct)[words.indices] * (pd.util.hash_array(words.counts) | np.uint64(1))
        hashes = np.diff(np.append(np.uint64(0), entry_hashes.cumsum())[words.offsets])
    else:
        encoded = cells.fill_null("").dictionary_encode()
        hashes = hash_strings(encoded.dictionary)[encoded.indices.to_numpy()]
    return np.where(cells.is_null().to_numpy(zero_copy_only=False), np.nan, to_float_hashes(hashes))


@dataclass(frozen=True, eq=False)
class Corpus:
    """The distinct texts of a column, sorted by their hashes. A missing text is last.

    Attributes:
        hashes: The result of `hash_texts` for each text.
        cells: The texts, as an Arrow array.
        row_counts: The number of rows that hold each text.
    """

    hashes: FloatArray
    cells: Any
    row_counts: IntArray

    @classmethod
    def from_cells(cls, cells: Any) -> tuple[Self, FloatArray]:
        """Return the corpus of the `cells` of `to_text_cells`, and the hash of each."""
        row_hashes = hash_texts(cells)
        hashes, first_indices, row_counts = np.unique(row_hashes, return_index=True, return_counts=True)
        return cls(hashes, cells.take(first_indices), row_counts), row_hashes

    @cached_property
    def words(self) -> Words:
        """The words of the texts."""
        if not self.has_level_counts:
            limits.TEXT_BYTES.check(self.cells.nbytes)
        words = split_words(self.cells)
        # Arrow would otherwise keep its copies of the texts, which the NumPy arrays that follow cannot reuse.
        pa.default_memory_pool().release_unused()
        return words

    @property
    def has_level_counts(self) -> bool:
        """Whether the cells are counts by level, and not texts."""
        return bool(pa.types.is_map(self.cells.type))

    def find_texts(self, row_hashes: Array) -> IntArray:
        """Return the index of the text that has each of `row_hashes`."""
        return np.searchsorted(self.hashes, row_hashes)

    def find_cells(self, row_hashes: Array) -> Any:
        """Return the cell that has each of `row_hashes`."""
        return self.cells.take(self.find_texts(row_hashes))
