"""Hash partitioning of the rows of many files into uniform shards, and the temporary file that stores them.

Each row has a hash fraction in [0, 1), derived from its values. Duplicate rows therefore share a shard, and sorting the
files moves no row to another one. If rows repeat by coincidence, as with a few categorical columns, the row's position
is hashed instead. If the rows belong to entities, only the entity's key is hashed, so that its rows share a shard.
"""

import itertools
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fuzzytx import events
from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.features import FeatureBounds, hash_rows, scan_columns
from fuzzytx.io.dataset import DatasetFile
from fuzzytx.model_selection.folds import randomize_hashes
from fuzzytx.streaming.blocks import BlockReader, can_read_concurrently
from fuzzytx.streaming.entity_keys import EntityKey

# A position is the split's index above this many bits of row index, so it is unique without a count of earlier splits.
_ROW_INDEX_BITS = 40
# The precision of a float64, so that a hash fraction is exact and never rounds up to 1.
_FRACTION_BITS = 53


class HashedBlock(NamedTuple):
    """The rows of a block that have a target and a non-zero weight.

    Attributes:
        values: Shape (column_count, row_count), with the target last.
        hash_fractions: Each row's pseudo-random number in [0, 1).
        bounds: The bounds of every column, including the target.
        missing_target_count: The number of rows dropped for a missing target.
        zero_weight_count: The number of other rows dropped for a weight of 0.
        texts: The Arrow cells of each column of free text, whose hashes are in `values`.
    """

    values: FloatArray
    hash_fractions: FloatArray
    bounds: FeatureBounds
    missing_target_count: int
    zero_weight_count: int
    texts: dict[str, Any]


@dataclass(frozen=True)
class RowPartitioner:
    """Reads scanned files, and assigns each row its hash fraction.

    Attributes:
        files: The files to read.
        block_reader: The columns to read.
        row_count: The approximate number of rows.
        seed: The seed of the hash.
        has_weights: Whether the last column before the target is a sample weight.
        use_positions: Whether to hash each row's position instead of its values, which separates equal rows.
        entity_key: The key to hash instead of the whole row, unless it is missing.
    """

    files: Sequence[DatasetFile]
    block_reader: BlockReader
    row_count: int
    seed: int
    has_weights: bool
    use_positions: bool = False
    entity_key: EntityKey | None = None

    def map_blocks[Output](self, function: Callable[[HashedBlock], Output], progress_label: str) -> Iterator[Output]:
        """Yield `function(block)` for each block in order.

        `function` may run on any thread. Its outputs are buffered for a whole split, so they should be small.
        """
        splits = [split for file in self.files if not file.is_empty for split in file.split_by_row_groups()]

        def map_split(split_index: int) -> Iterator[tuple[int, Output]]:
            position = split_index << _ROW_INDEX_BITS
            for columns, keys, texts in self.block_reader.iter_keyed_blocks(splits[split_index], self.entity_key):
                yield len(columns[0]), function(self._hash_block(columns, keys, texts, position))
                position += len(columns[0])

        split_indices = range(len(splits))
        split_outputs: Iterator[Iterable[tuple[int, Output]]]
        if can_read_concurrently(splits):
            split_outputs = parallel.iter_in_threads(lambda index: list(map_split(index)), split_indices)
        else:
            split_outputs = map(map_split, split_indices)
        with events.track_progress(progress_label, self.row_count, "rows") as advance:
            for row_count, output in itertools.chain.from_iterable(split_outputs):
                advance(row_count)
                yield output

    def _hash_block(
        self, columns: Sequence[Array], keys: FloatArray | None, texts: dict[str, Any], first_position: int
    ) -> HashedBlock:
        """Drop the rows with a missing target or a weight of 0, and compute the hash fractions of the others."""
        values, hashes, bounds = scan_columns(columns)
        if bounds.has_missing[-1]:
            values, hashes, bounds = scan_columns(values[:, ~np.isnan(values[-1])])
        labeled_count = len(hashes)
        if self.has_weights and bounds.low[-2] == 0:
            values, hashes, bounds = scan_columns(values[:, values[-2] != 0])
        if self.use_positions:
            hashes = np.arange(first_position, first_position + len(hashes), dtype=np.uint64)
        if len(hashes) < len(columns[0]):
            is_kept = np.isfinite(columns[-1]) & (columns[-2] != 0 if self.has_weights else True)
            keys = None if keys is None else keys[is_kept]
            texts = {name: cells.filter(is_kept) for name, cells in texts.items()}
        if keys is not None:
            hashes = np.where(np.isnan(keys), hashes, hash_rows(keys[None]))
        high_bits = randomize_hashes(hashes, self.seed) >> np.uint64(64 - _FRACTION_BITS)
        return HashedBlock(
            values=values,
            hash_fractions=high_bits.view(np.int64) / 2.0**_FRACTION_BITS,
            bounds=bounds,
            missing_target_count=len(columns[0]) - labeled_count,
            zero_weight_count=labeled_count - len(hashes),
            texts=texts,
        )


class ShardSpool:
    """Shards in one temporary file.

    Each block is written as a segment of records, sorted by shard. A record holds one row of several arrays, each of
    shape (width, row_count) and with its own dtype. Threads write segments in any order; the order in which they are
    registered defines that of a shard's rows, so the result is deterministic.
    """

    def __init__(self, shard_count: int) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        self._shard_count = shard_count
        self._segment_offsets: list[IntArray] = []
        self._record_dtype = np.dtype([])

    def write_segment(self, arrays: Sequence[Array], shard_indices: IntArray) -> IntArray:
        """Append the rows of `arrays`, except those whose shard index is -1. This method is thread-safe.

        Returns:
            The byte offsets of the shards' boundaries, shape (shard_count + 1,), to pass to `register_segment`.
        """
        self._record_dtype = np.dtype([(str(k), array.dtype, (len(array),)) for k, array in enumerate(arrays)])
        record_size = self._record_dtype.itemsize
        records = np.empty(len(shard_indices), self._record_dtype)
        for k, array in enumerate(arrays):
            records[str(k)] = array.T
        # As uint16, -1 sorts last, where the slice drops it.
        order = np.argsort(shard_indices.astype(np.uint16), kind="stable")[: np.count_nonzero(shard_indices >= 0)]
        sorted_bytes = records.view(np.uint8).reshape(len(records), record_size).take(order, axis=0)
        with self._lock:
            segment_start = self._file.seek(0, os.SEEK_END)
            self._file.write(sorted_bytes.ravel().data)
        shard_ends = np.bincount(shard_indices[order], minlength=self._shard_count).cumsum()
        return np.asarray(segment_start + record_size * np.append(0, shard_ends))

    def register_segment(self, offsets: IntArray) -> None:
        """Append the rows of a written segment to their shards."""
        self._segment_offsets.append(offsets)

    def load_shard(self, shard_index: int) -> list[Array]:
        """Return the arrays of one shard, each of shape (width, row_count)."""
        byte_ranges = [offsets[shard_index : shard_index + 2].tolist() for offsets in self._segment_offsets]
        row_count = sum(stop - start for start, stop in byte_ranges) // self._record_dtype.itemsize
        field_dtypes = [self._record_dtype[name] for name in self._record_dtype.names or ()]
        arrays = [np.empty((*dtype.shape, row_count), dtype.base) for dtype in field_dtypes]
        row_offset = 0
        for start, stop in byte_ranges:
            with self._lock:
                self._file.seek(start)
                records = np.frombuffer(self._file.read(stop - start), self._record_dtype)
            for k, array in enumerate(arrays):
                array[:, row_offset : row_offset + len(records)] = records[str(k)].T
            row_offset += len(records)
        return arrays

    def close(self) -> None:
        """Close the temporary file, which deletes it."""
        self._file.close()
