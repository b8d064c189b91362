"""Exact counts of the distinct values of each snapshot, in bounded memory."""

import itertools
import tempfile
from typing import IO

import numpy as np
from numpy.typing import NDArray

from fuzzytx.core.arrays import FloatArray, IntArray

type _Keys = NDArray[np.uint64]

# Pairs that a counter holds before it writes them to a temporary file: 16 MB, and a table may have dozens of counters.
_MAX_BUFFERED_PAIRS = 1 << 21
# The file is read back in this many ranges of snapshots, one at a time.
_RANGE_COUNT = 256


class DistinctCounter:
    """Counts distinct pairs of a snapshot and a value's hash, each packed into 64 bits.

    With a million snapshots, 44 bits of a hash remain, so that 1,000 values of one collide with a probability of 3e-8.
    """

    def __init__(self, snapshot_count: int) -> None:
        self._snapshot_count = snapshot_count
        self._snapshot_bits = np.uint64(snapshot_count.bit_length())
        self._hash_bits = np.uint64(64) - self._snapshot_bits
        self._buffers: list[_Keys] = []
        self._file: IO[bytes] | None = None
        self._run_offsets: list[IntArray] = []  # For each sorted run in the file, where each range starts.

    def add_pairs(self, snapshots: IntArray, hashes: _Keys) -> None:
        """Add the value with each of `hashes` to the corresponding one of `snapshots`."""
        keys = (snapshots.astype(np.uint64) << self._hash_bits) | (hashes >> self._snapshot_bits)
        self._buffers.append(_sort_distinct([keys]))
        if sum(map(len, self._buffers)) > _MAX_BUFFERED_PAIRS:
            self._write_run()

    def _write_run(self) -> None:
        keys = _sort_distinct(self._buffers)
        self._buffers = []
        # `count_values` closes the file, and the system deletes it however the process ends.
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        range_starts = np.linspace(0, self._snapshot_count, _RANGE_COUNT + 1).astype(np.uint64) << self._hash_bits
        self._run_offsets.append(self._file.tell() + keys.itemsize * np.searchsorted(keys, range_starts))
        self._file.write(keys.data)

    def count_values(self) -> FloatArray:
        """Return the number of distinct values of each snapshot. The counter cannot be used afterwards."""
        counts = np.zeros(self._snapshot_count)
        if self._file is None:
            self._add_counts(counts, self._buffers)
            return counts
        self._write_run()
        with self._file as file:
            for starts, stops in itertools.pairwise(np.array(self._run_offsets).T):
                parts = []
                for start, stop in zip(starts, stops, strict=True):
                    file.seek(start)
                    parts.append(np.frombuffer(file.read(stop - start), np.uint64))
                self._add_counts(counts, parts)
        return counts

    def _add_counts(self, counts: FloatArray, parts: list[_Keys]) -> None:
        np.add.at(counts, (_sort_distinct(parts) >> self._hash_bits).astype(np.intp), 1.0)


def _sort_distinct(parts: list[_Keys]) -> _Keys:
    # `np.unique` hashes first, which is several times slower on these keys.
    keys = np.concatenate([np.empty(0, np.uint64), *parts])
    keys.sort()
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return keys[is_first]
