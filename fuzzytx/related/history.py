"""The rows of a related table that precede a cutoff of their entity. Nothing else is parsed, typed or aggregated."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx import limits
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.exceptions import FileError, FuzzytxError
from fuzzytx.related.aggregates import EventTime
from fuzzytx.related.keys import UNMATCHED, KeyIndex, to_trimmed_text
from fuzzytx.related.sources import BLOCK_ROW_COUNT, RawBlock, RelatedSource
from fuzzytx.related.times import Cutoffs, TimeReader, check_time_types, to_ticks

# A history of up to this size is kept for the next pass, which then neither reads the files nor matches the keys.
_MAX_CACHE_BYTES = 1 << 27


class Snapshots:
    """The distinct pairs of an entity and a cutoff among the main rows, sorted by both. Each gets its own aggregates.

    Attributes:
        cutoffs: The cutoff of each snapshot.
        row_snapshots: The snapshot of each main row. The rows with no key share the last one, which has no history.
        last_cutoffs: The latest cutoff of each entity, followed by -inf for `UNMATCHED`.
        snapshot_counts: The number of snapshots of each entity.
    """

    def __init__(self, keys: KeyIndex, row_cutoffs: FloatArray) -> None:
        has_key = keys.entity_codes != UNMATCHED
        distinct_cutoffs, cutoff_codes = np.unique(np.broadcast_to(row_cutoffs, has_key.shape), return_inverse=True)
        radix = max(1, len(distinct_cutoffs))
        pair_codes = keys.entity_codes.astype(np.int64) * radix + cutoff_codes
        distinct_pairs, pair_indices = np.unique(pair_codes[has_key], return_inverse=True)
        self.cutoffs: FloatArray = np.append(distinct_cutoffs[distinct_pairs % radix], -np.inf)
        self.row_snapshots: IntArray = np.full(len(has_key), len(distinct_pairs))
        self.row_snapshots[has_key] = pair_indices
        self.snapshot_counts: IntArray = np.bincount(distinct_pairs // radix, minlength=keys.entity_count)
        self._ends = np.cumsum(self.snapshot_counts)
        self.last_cutoffs: FloatArray = np.append(self.cutoffs[self._ends - 1], -np.inf)

    def __len__(self) -> int:
        return len(self.cutoffs)

    def iter_pairs(self, entities: IntArray, times: FloatArray) -> Iterator[tuple[IntArray | slice, IntArray]]:
        """Yield, in batches, the indices of history rows and of the snapshots whose cutoffs they precede."""
        if len(self) == len(self.snapshot_counts) + 1:
            yield slice(None), entities
            return
        counts = self.snapshot_counts[entities]
        pair_ends = np.cumsum(counts)
        boundaries = np.searchsorted(pair_ends, np.arange(BLOCK_ROW_COUNT, counts.sum(), BLOCK_ROW_COUNT))
        for start, stop in itertools.pairwise(np.unique([0, *boundaries, len(entities)])):
            rows = np.repeat(np.arange(start, stop), counts[start:stop])
            pair_indices = np.arange(pair_ends[stop - 1] - len(rows), pair_ends[stop - 1])
            snapshots = self._ends[entities[rows]] - (pair_ends[rows] - pair_indices)
            is_past = times[rows] < self.cutoffs[snapshots]
            yield rows[is_past], snapshots[is_past]


class HistoryBlock(NamedTuple):
    """Unparsed rows, with the entity code and the time of each. A table without times has 0."""

    raw: RawBlock
    entities: IntArray
    times: FloatArray

    def take_rows(self, indices: IntArray) -> HistoryBlock:
        """Return the rows at the sorted, distinct `indices`."""
        return HistoryBlock(self.raw.take_rows(indices), self.entities[indices], self.times[indices])


@dataclass
class MatchCounts:
    """How the keys of one pass matched.

    Attributes:
        is_matched: Whether each entity has any related row.
        has_history: Whether it has one before its last cutoff.
        keyed_count: The related rows that have a key.
        matched_count: Those whose key is in the main table.
        past_count: Those of them that precede a cutoff.
        late_count: Those of them whose time is at or after every cutoff of their entity.
        pair_count: The pairs of such a row and a snapshot of its entity.
        unmatched_example: A related key that is not in the main table.
    """

    is_matched: BoolArray
    has_history: BoolArray
    keyed_count: int = 0
    matched_count: int = 0
    past_count: int = 0
    late_count: int = 0
    pair_count: int = 0
    unmatched_example: str | None = None


class TimedSource(NamedTuple):
    """A related table with its key column and, if it has one, its event time and the reader of that."""

    source: RelatedSource
    key: str
    time: EventTime | None = None
    time_reader: TimeReader | None = None


def resolve_table_cutoffs(tables: Mapping[str, TimedSource], cutoffs: Cutoffs) -> dict[str, FloatArray]:
    """Return the cutoffs in the ticks of each table. `latest` is the same for all tables with one type of time."""
    latest_by_type: dict[bool, float] = {}
    for source, _, time, reader in tables.values():
        if time and reader:
            check_time_types(cutoffs, time, source.label)
            if cutoffs.values is None:
                latest = reader.compute_latest(time, source)
                latest_by_type[time.is_date] = max(latest, latest_by_type.get(time.is_date, latest))

    def convert_cutoffs(time: EventTime | None) -> FloatArray:
        if time is None:
            return np.ones(1)
        if cutoffs.values is None:
            return np.array([latest_by_type[time.is_date]])
        return to_ticks(cutoffs.values, time.timezone)

    return {name: convert_cutoffs(table.time) for name, table in tables.items()}


class History:
    """The rows of `table` that precede a cutoff of their entity, as blocks of `column_names`. It can be iterated again.

    Attributes:
        snapshots: The entities and their cutoffs.
        counts: The counts of the last complete pass.
    """

    def __init__(self, table: TimedSource, keys: KeyIndex, cutoffs: FloatArray, column_names: Sequence[str]) -> None:
        self.table = table
        self.keys = keys
        self.snapshots = Snapshots(keys, cutoffs)
        self.counts = self._create_counts()
        self._column_names = column_names
        self._cache: list[HistoryBlock] | None = None

    def _create_counts(self) -> MatchCounts:
        return MatchCounts(np.zeros(self.keys.entity_count, bool), np.zeros(self.keys.entity_count, bool))

    def __iter__(self) -> Iterator[HistoryBlock]:
        if self._cache is not None:
            yield from self._cache
            return
        source, key, time, _ = self.table
        read_names = list(dict.fromkeys([key, *([time.column] if time else []), *self._column_names]))
        counts = self._create_counts()
        cache = []
        byte_count = 0
        for raw in source.iter_blocks(read_names):
            block = self._select_past_rows(raw, counts)
            if not len(block.entities):
                continue
            byte_count += 3 * block.times.nbytes + sum(cells.nbytes for cells in block.raw.cells.values())
            cache.append(block)
            if byte_count > _MAX_CACHE_BYTES:
                cache.clear()
            yield block
        self.counts = counts
        self._cache = cache if byte_count <= _MAX_CACHE_BYTES else None

    def iter_raw_blocks(self) -> Iterator[RawBlock]:
        """Yield the cells of each block."""
        return (block.raw for block in self)

    def _select_past_rows(self, raw: RawBlock, counts: MatchCounts) -> HistoryBlock:
        source, key, time, time_reader = self.table
        try:
            entities = self.keys.match_keys(raw.cells[key])
        except FuzzytxError as error:
            raise FileError(f"{source.label}: {error.message}", error.hint) from error
        times = time_reader.read_ticks(raw, time) if time and time_reader else np.zeros(len(entities))
        past_indices = np.flatnonzero(times < self.snapshots.last_cutoffs[entities])
        cells = {name: raw.cells[name] for name in self._column_names}
        block = HistoryBlock(RawBlock(cells, raw.row_indices), entities, times).take_rows(past_indices)

        is_matched = entities != UNMATCHED
        unmatched_keys = to_trimmed_text(raw.cells[key].take(np.flatnonzero(~is_matched)[:1]))
        counts.is_matched[entities[is_matched]] = True
        counts.has_history[block.entities] = True
        counts.keyed_count += len(entities) - raw.cells[key].null_count
        counts.matched_count += int(is_matched.sum())
        counts.past_count += len(past_indices)
        counts.late_count += int((is_matched & ~np.isnan(times)).sum()) - len(past_indices)
        counts.pair_count += int(self.snapshots.snapshot_counts[block.entities].sum())
        counts.unmatched_example = counts.unmatched_example or next(filter(None, unmatched_keys.to_pylist()), None)
        limits.RELATED_PAIRS.check(counts.pair_count, f"{source.label} has at least ")
        return block
