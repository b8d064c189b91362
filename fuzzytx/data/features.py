"""The numeric input columns of a tabular method, with their bounds and row hashes.

The columns are not copied. They are converted to float64 one cache-sized block at a time.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.core.jit.compiler import kernel, subroutine

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ divided by the golden ratio: the odd multiplier of Fibonacci hashing."""

# Array elements per block: few enough to stay in the CPU cache.
_BLOCK_ELEMENTS = 1 << 18
# With fewer rows per block, the per-column Python overhead would outweigh the better cache use.
_MIN_BLOCK_ROWS = 2048
# Every bit of an int64 except the sign.
_MAGNITUDE_MASK = (1 << 63) - 1
_HALF_WORD_BITS = np.uint64(32)


class FeatureBounds(NamedTuple):
    """Each column's minimum, its maximum, and whether it has missing values. `|` merges those of two sets of rows."""

    low: FloatArray
    high: FloatArray
    has_missing: BoolArray

    def __or__(self, other: FeatureBounds) -> FeatureBounds:
        return FeatureBounds(
            np.fmin(self.low, other.low), np.fmax(self.high, other.high), self.has_missing | other.has_missing
        )

    def drop_target(self) -> FeatureBounds:
        """Return the bounds without those of the last column, which is the target."""
        return FeatureBounds(self.low[:-1], self.high[:-1], self.has_missing[:-1])


@dataclass(frozen=True)
class Features:
    """The input columns of a table.

    Attributes:
        columns: One array of any numeric dtype per feature. Categories are coded from 0, and NaN is a missing value.
        category_counts: The number of categories of each feature; 0 for a numeric feature.
        population_bounds: If the rows are a sample, the bounds of the whole data set.
        are_rows_independent: Whether a key proves that equal rows are separate observations, and not duplicates.
    """

    columns: Sequence[Array]
    category_counts: Sequence[int]
    population_bounds: FeatureBounds | None = None
    are_rows_independent: bool = False

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.columns[0])

    def get_block(self, rows: slice | IntArray = slice(None)) -> FloatArray:
        """Return a float64 copy of the selected `rows`, shape (columns, rows), with infinities replaced by NaN."""
        block = np.array([column[rows] for column in self.columns], float)
        is_infinite = np.isinf(block)
        if is_infinite.any():
            block[is_infinite] = np.nan
        return block

    def split_into_blocks(self) -> list[slice]:
        """Split the rows into slices that stay in the CPU cache."""
        return parallel.split_into_slices(self.row_count, max(_MIN_BLOCK_ROWS, _BLOCK_ELEMENTS // len(self.columns)))

    def map_blocks(self, function: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Apply `function` to each block in parallel, and concatenate the results to shape (outputs, rows)."""
        return np.hstack(parallel.map_in_threads(lambda rows: function(self.get_block(rows)), self.split_into_blocks()))

    def select_columns(self, column_indices: Sequence[int]) -> Features:
        """Return the features at `column_indices`, without `population_bounds`."""
        return Features([self.columns[j] for j in column_indices], [self.category_counts[j] for j in column_indices])

    def take_rows(self, rows: IntArray | BoolArray | slice) -> Features:
        """Return the features of the selected `rows`."""
        return replace(self, columns=[column[rows] for column in self.columns])

    @property
    def bounds(self) -> FeatureBounds:
        """The `population_bounds` if they are set, and otherwise the bounds of these rows."""
        return self.population_bounds or self._bounds_and_hashes[0]

    @property
    def row_hashes(self) -> Array:
        """A uint64 hash of each row."""
        return self._bounds_and_hashes[1]

    @cached_property
    def has_unique_rows(self) -> bool:
        """Whether no two rows have the same hash."""
        sorted_hashes = np.sort(self.row_hashes)
        return not (sorted_hashes[1:] == sorted_hashes[:-1]).any()

    @cached_property
    def _bounds_and_hashes(self) -> tuple[FeatureBounds, Array]:
        hashes = np.empty(self.row_count, np.uint64)

        def scan_block(rows: slice) -> FeatureBounds:
            _, block_hashes, bounds = scan_columns([column[rows] for column in self.columns])
            hashes[rows] = block_hashes
            return bounds

        block_bounds = parallel.map_in_threads(scan_block, self.split_into_blocks())
        return functools.reduce(operator.or_, block_bounds), hashes


def scan_columns(columns: Sequence[Array] | Array) -> tuple[FloatArray, Array, FeatureBounds]:
    """Copy, hash and bound `columns`, one array per column, in a single pass.

    Returns:
        A float64 block of shape (columns, rows) with infinities replaced by NaN; a uniformly distributed uint64 hash
        of each row; and the bounds of the columns.
    """
    block = np.empty((len(columns), len(columns[0])))
    hashes = np.empty(block.shape[1], np.uint64)
    extreme_bits = np.empty((len(block), 2), np.int64)
    for column_index, column in enumerate(columns):
        bits = np.ascontiguousarray(column, float).view(np.int64)
        # Always read-only, because a writable array would compile a second specialization of the kernel.
        bits.flags.writeable = False
        _scan_column(bits, column_index, block.view(np.int64), hashes, extreme_bits)
    low, high = extreme_bits.view(float).T
    # As integers, NaN and the infinities sort beyond every finite value, so they appear among the extremes.
    has_missing = ~(np.isfinite(low) & np.isfinite(high))
    if has_missing.any():
        incomplete_columns = block[has_missing]
        incomplete_columns = np.where(np.isinf(incomplete_columns), np.nan, incomplete_columns)
        block[has_missing] = incomplete_columns
        low[has_missing] = np.fmin.reduce(incomplete_columns, axis=1, initial=np.nan)
        high[has_missing] = np.fmax.reduce(incomplete_columns, axis=1, initial=np.nan)
    return block, hashes, FeatureBounds(low, high, has_missing)


def hash_rows(block: FloatArray) -> Array:
    """Return a uint64 hash of each row of `block`, shape (columns, rows)."""
    return scan_columns(block)[1]


@kernel
def _scan_column(bits: Array, column_index: int, block: Array, hashes: Array, extreme_bits: Array) -> None:
    """Copy one column's float64 `bits` to `block`, mix them into `hashes`, and record their minimum and maximum."""
    # With the magnitude bits of negative values flipped, floats sort as integers, whose minimum and maximum vectorize.
    low, high = _MAGNITUDE_MASK, ~_MAGNITUDE_MASK
    for i in range(len(bits)):
        block[column_index, i] = bits[i]
        key = bits[i] ^ (_MAGNITUDE_MASK if bits[i] < 0 else 0)
        low = key if key < low else low
        high = key if key > high else high
        hashes[i] = _hash_bits((hashes[i] if column_index else np.uint64(0)) + np.uint64(bits[i]))
    extreme_bits[column_index, 0] = low ^ (_MAGNITUDE_MASK if low < 0 else 0)
    extreme_bits[column_index, 1] = high ^ (_MAGNITUDE_MASK if high < 0 else 0)
    # After the last column, one more round finalizes the hashes.
    for i in range(len(bits) if column_index == len(block) - 1 else 0):
        hashes[i] = _hash_bits(hashes[i] + HASH_MULTIPLIER)


@subroutine
def _hash_bits(bits: np.uint64) -> np.uint64:
    # Round numbers differ only in their high bits, which a multiplication without the xorshift would overflow away.
    return (bits ^ (bits >> _HALF_WORD_BITS)) * HASH_MULTIPLIER + _HALF_WORD_BITS
