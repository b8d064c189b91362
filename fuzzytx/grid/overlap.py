"""Detection of rows that two files share, from a small sketch of each file's row hashes.

A sketch keeps the hashes below a threshold, so two files sample the same rows, whatever their positions. Row hashes
reveal an overlap in any order, unless equal rows are common by coincidence. Hashes of shingles, which are windows of
consecutive rows, reveal an overlap in the same order even then.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.core.jit.compiler import kernel
from fuzzytx.data.features import hash_rows

# Must divide 64. A longer shingle matches less often by coincidence, but misses shorter overlaps.
_SHINGLE_LENGTH = 16
# A shingle with a nearly constant target, as in a sorted file or among products with no sales, recurs by coincidence.
_MIN_TARGET_CHANGES = _SHINGLE_LENGTH // 4
# Shingles sampled per sampled row: an overlap in the same order is detected from fewer samples.
_SHINGLE_SAMPLING_RATIO = 0.25
# Zeroing the low 20 bits makes a stored sketch compress better, at the cost of more hash collisions.
_HASH_MASK = np.uint64(2**64 - 2**20)
# A block's sample below this size takes too little memory to be worth sorting.
_MIN_DEDUPLICATION_SIZE = 256
# More permutations resolve a smaller match probability, and take more time.
_PERMUTATION_COUNT = 8
# A floor on the null probability, so that an underestimate cannot make a few matches significant.
_MIN_MATCH_PROBABILITY = 1e-4
# A cap on the estimate from within-file repeats, so that a nearly total overlap is still detected.
_MAX_REPEAT_PROBABILITY = 0.5
# Rows are not independent, so the observed odds of a match must be far above those under the null hypothesis.
_MIN_ODDS_RATIO = 50
# The natural log of the odds against coincidence that counts as an overlap: trades false alarms against misses.
LOG_ODDS_THRESHOLD = 9


@dataclass(frozen=True, eq=False)
class HashSample:
    """The hashes that fall in the lowest `fraction` of the 64-bit range.

    Attributes:
        fraction: The sampling rate.
        unique_hashes: Those that occur exactly once, sorted.
        repeated_hashes: Those that occur more than once, sorted and listed once.
    """

    fraction: float
    unique_hashes: Array
    repeated_hashes: Array

    @classmethod
    def from_blocks(cls, fraction: float, block_hashes: Sequence[Array]) -> HashSample:
        """Merge the hashes that were sampled from each block at the rate `fraction`."""
        hashes, counts = np.unique(np.concatenate([np.empty(0, np.uint64), *block_hashes]), return_counts=True)
        return cls(fraction, hashes[counts == 1], hashes[counts > 1])

    def shrink(self, max_fraction: float) -> HashSample:
        """Return this sample at a rate of at most `max_fraction`."""
        if max_fraction >= self.fraction:
            return self
        return HashSample(
            max_fraction,
            _truncate_hashes(self.unique_hashes, max_fraction),
            _truncate_hashes(self.repeated_hashes, max_fraction),
        )

    def contains_hashes(self, hashes: Array) -> Array:
        """Return a boolean mask of the `hashes` that are in this sample, whether unique or repeated."""
        return np.isin(hashes, np.append(self.unique_hashes, self.repeated_hashes))


@dataclass(frozen=True, eq=False)
class FileSketch:
    """A sample of a file's row hashes, and a sample of its shingle hashes."""

    row_hashes: HashSample
    shingle_hashes: HashSample

    @classmethod
    def from_blocks(cls, fraction: float, block_samples: Sequence[tuple[Array, Array]]) -> FileSketch:
        """Merge the outputs of `sample_block_hashes` at the rate `fraction`."""
        return cls(
            HashSample.from_blocks(fraction, [row_hashes for row_hashes, _ in block_samples]),
            HashSample.from_blocks(_get_shingle_fraction(fraction), [shingles for _, shingles in block_samples]),
        )

    def shrink(self, max_fraction: float) -> FileSketch:
        """Return the sketch of at most `max_fraction` of the rows."""
        return FileSketch(
            self.row_hashes.shrink(max_fraction), self.shingle_hashes.shrink(_get_shingle_fraction(max_fraction))
        )

    @property
    def has_unique_hashes(self) -> bool:
        """Whether any sampled row or shingle occurs only once, and can therefore identify the file."""
        return len(self.row_hashes.unique_hashes) + len(self.shingle_hashes.unique_hashes) > 0


def _get_shingle_fraction(row_fraction: float) -> float:
    """Return the sampling rate of shingles. A file whose rows are all sampled keeps all its shingles too."""
    return row_fraction if row_fraction >= 1 else row_fraction * _SHINGLE_SAMPLING_RATIO


def _compute_hash_threshold(fraction: float) -> np.uint64:
    """Return the value below which `fraction` of all 64-bit hashes lie."""
    return np.uint64(min(int(fraction * 2.0**64), 2**64 - 1))


def _truncate_hashes(sorted_hashes: Array, fraction: float) -> Array:
    """Return the `sorted_hashes` that lie in the lowest `fraction` of the 64-bit range."""
    return sorted_hashes[: np.searchsorted(sorted_hashes, _compute_hash_threshold(fraction))]


def sample_block_hashes(hashes: Array, y: Array, fraction: float) -> tuple[Array, Array]:
    """Return the sampled row hashes and shingle hashes of one block.

    Args:
        hashes: The hash of each row, in file order.
        y: The target of each row, in the same order.
        fraction: The sampling rate of the rows.
    """
    row_buffer, shingle_buffer = np.empty((2, len(hashes)), np.uint64)
    row_threshold = _compute_hash_threshold(fraction)
    shingle_threshold = _compute_hash_threshold(_get_shingle_fraction(fraction))
    row_count, shingle_count = _select_hashes(hashes, y, row_threshold, shingle_threshold, row_buffer, shingle_buffer)
    return (
        _limit_repeats(row_buffer[:row_count] & _HASH_MASK),
        _limit_repeats(shingle_buffer[:shingle_count] & _HASH_MASK),
    )


def _limit_repeats(hashes: Array) -> Array:
    """Keep at most two occurrences of each hash, so that one frequent row cannot inflate the sample."""
    if len(hashes) < _MIN_DEDUPLICATION_SIZE:
        return hashes
    sorted_hashes = np.sort(hashes)
    return np.concatenate([sorted_hashes[:2], sorted_hashes[2:][sorted_hashes[2:] != sorted_hashes[:-2]]])


@kernel
def _select_hashes(
    hashes: Array,
    y: Array,
    row_threshold: np.uint64,
    shingle_threshold: np.uint64,
    row_buffer: Array,
    shingle_buffer: Array,
) -> tuple[int, int]:
    """Write the row and shingle hashes up to their thresholds into the buffers, and return the two counts."""
    rolling_hash = np.uint64(0)
    row_count = 0
    shingle_count = 0
    for i in range(len(hashes)):
        # After _SHINGLE_LENGTH shifts, no bit of a row's hash remains in the rolling hash.
        rolling_hash = (rolling_hash << np.uint64(64 // _SHINGLE_LENGTH)) + hashes[i]
        if hashes[i] <= row_threshold:
            row_buffer[row_count] = hashes[i]
            row_count += 1
        if rolling_hash <= shingle_threshold and i >= _SHINGLE_LENGTH - 1:
            change_count = 0
            for j in range(i - _SHINGLE_LENGTH + 1, i):
                change_count += y[j] != y[j + 1]
            if change_count >= _MIN_TARGET_CHANGES:
                shingle_buffer[shingle_count] = rolling_hash
                shingle_count += 1
    return row_count, shingle_count


@dataclass(frozen=True, eq=False)
class NullMatchModel:
    """The null hypothesis that a new file's rows equal those of another file only by coincidence.

    The same feature values may recur in every file, as a daily list of stores does, so only the target is treated as
    random.

    Attributes:
        equal_target_probability: The probability that two rows of the new file have the same target.
        permuted_hashes: The sorted hashes of its rows with their targets permuted. If another file has none of them,
            not even the feature values recur.
    """

    equal_target_probability: float
    permuted_hashes: Array

    @classmethod
    def from_sample(cls, sample: FloatArray) -> NullMatchModel:
        """Estimate the model from `sample`, shape (feature_count + 1, row_count), with the target last."""
        x, y = sample[:-1], sample[-1]
        value_counts = np.unique(y, return_counts=True)[1]
        pair_count = int(value_counts.sum() * (value_counts.sum() - 1))
        equal_target_probability = float(value_counts @ (value_counts - 1)) / max(1, pair_count)
        rng = np.random.default_rng(0)
        permuted_hashes = [hash_rows(np.vstack([x, rng.permutation(y)])) for _ in range(_PERMUTATION_COUNT)]
        return cls(equal_target_probability, np.sort(np.concatenate(permuted_hashes)) & _HASH_MASK)

    def estimate_match_probability(self, old: HashSample, size_ratio: float) -> float:
        """Return the probability that a row of the smaller file matches one of the larger file by coincidence.

        Args:
            old: The row hashes of the old file.
            size_ratio: The new file's row count divided by the old file's.
        """
        probes = _truncate_hashes(self.permuted_hashes, old.fraction)
        match_count = np.count_nonzero(old.contains_hashes(probes))
        return min(self.equal_target_probability, max(1, size_ratio) * (match_count + 1) / max(1, len(probes)))


def has_significant_overlap(old: FileSketch, new: FileSketch, match_probability: float) -> bool:
    """Return whether two files share more rows or shingles than a `match_probability` per row explains."""
    row_matches = _MatchStatistics(old.row_hashes, new.row_hashes)
    if row_matches.is_significant(match_probability):
        return True
    shingle_probability = (row_matches.match_fraction * row_matches.unique_fraction) ** _SHINGLE_LENGTH
    return _MatchStatistics(old.shingle_hashes, new.shingle_hashes).is_significant(shingle_probability)


def compute_superset_log_odds(new: FileSketch, old: FileSketch, size_ratio: float) -> float | None:
    """Return the log odds against the new file containing every sampled row of the old one by coincidence.

    This detects a file that was appended to, even if most rows repeat by coincidence.

    Args:
        new: The sketch of the new file.
        old: The sketch of the old file.
        size_ratio: The new file's row count divided by the old file's.

    Returns:
        -log P(coincidence), or None if the new file lacks a sampled row of the old one.
    """
    old_rows = old.row_hashes.shrink(new.row_hashes.fraction)
    new_rows = new.row_hashes.shrink(old.row_hashes.fraction)
    if not new_rows.contains_hashes(old_rows.unique_hashes).all():
        return None
    if not np.isin(old_rows.repeated_hashes, new_rows.repeated_hashes).all():
        return None
    # The Good-Turing estimate of the expected count of a row that was seen once is 2 · N₂ / N₁.
    expected_count = 2 * (len(old_rows.repeated_hashes) + 1) / max(1, len(old_rows.unique_hashes))
    return -len(old_rows.unique_hashes) * math.log(-math.expm1(-size_ratio * expected_count))


class _MatchStatistics:
    """The intersection of two samples' unique hashes, at the lower of their sampling rates.

    Attributes:
        trial_count: The size of the smaller set of unique hashes.
        match_count: How many of those are in the larger set.
        match_fraction: `match_count / trial_count`.
        unique_fraction: The fraction of both samples' distinct hashes that are unique within their file.
    """

    def __init__(self, old: HashSample, new: HashSample) -> None:
        old, new = old.shrink(new.fraction), new.shrink(old.fraction)
        smaller, larger = sorted([old.unique_hashes, new.unique_hashes], key=len)
        self.trial_count = len(smaller)
        self.match_count = int(np.count_nonzero(larger.take(np.searchsorted(larger, smaller), mode="clip") == smaller))
        self.match_fraction = self.match_count / max(1, self.trial_count)
        unique_count = len(smaller) + len(larger)
        repeated_count = len(old.repeated_hashes) + len(new.repeated_hashes)
        self.unique_fraction = unique_count / max(1, unique_count + repeated_count)
        # The rate of repeats within the files estimates the rate of coincidental matches between them.
        pair_count = (len(smaller) ** 2 + len(larger) ** 2) / 2
        self._repeat_probability = -math.expm1(-repeated_count * len(larger) / max(1, pair_count))

    def is_significant(self, match_probability: float) -> bool:
        """Return whether a binomial likelihood-ratio test rejects coincidence as the cause of the matches.

        The null probability is the larger of `match_probability` and the estimate from repeats within the files.
        """
        repeat_probability = min(self._repeat_probability, _MAX_REPEAT_PROBABILITY)
        expected = max(match_probability, repeat_probability, _MIN_MATCH_PROBABILITY)
        observed = self.match_fraction
        if expected >= 1 or observed * (1 - expected) <= _MIN_ODDS_RATIO * expected * (1 - observed):
            return False
        match_term = self.match_count * math.log(observed / expected)
        # The floor avoids log(0) when every hash matches.
        mismatch_term = (self.trial_count - self.match_count) * math.log(max(1 - observed, 1e-300) / (1 - expected))
        return match_term + mismatch_term > LOG_ODDS_THRESHOLD
