"""The refit of a boosted model on the rows outside its sample, in threads or on a Dask cluster.

Each process reads the files once, and partitions those rows into shards in its own temporary file. A task is then a
model and a shard index, and its result is an update to that model. No row is transferred, and any worker can run any
task. The summary and the progress display call a shard a subset.
"""

import dataclasses
import functools
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from fuzzytx import events
from fuzzytx.boosting.shard_refit import EncodedShard, ShardRefitter, ShardUpdate
from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, IntArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.text.corpus import Corpus
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.streaming.cluster import WorkerPool
from fuzzytx.streaming.sample_encoding import BlockDecoder
from fuzzytx.streaming.sharding import HashedBlock, RowPartitioner, ShardSpool
from fuzzytx.tabular.learned_features import compute_model_features

# Rows × features per shard: trades each thread's memory against the variance of a shard's update.
SHARD_CELLS = 20_000_000
# Rows per shard: the minimum bounds that variance on a wide table, and the maximum that memory on a narrow one.
_MIN_SHARD_ROWS, _MAX_SHARD_ROWS = 2000, 1_000_000
# `ShardSpool` sorts the shard indices as uint16.
_MAX_SHARD_COUNT = 60_000
# Each stage starts from the previous one's model, but all threads must wait for it to finish.
_MAX_STAGE_COUNT = 3
# Fewer shards would give a noisier mean update, and leave threads idle.
_MIN_SHARDS_PER_STAGE = 4


class _SpooledShards(NamedTuple):
    """One process's copy of the shards. `clipped_sum` is Σ weight × (y - clipped y) over all their rows."""

    spool: ShardSpool
    clipped_sum: float


# Keyed by `RemainingShards.cache_key`. It is global because each task gets its own unpickled `RemainingShards`.
_spool_cache: dict[str, _SpooledShards] = {}
_spool_cache_lock = threading.Lock()


@dataclass(frozen=True)
class FeatureMapper:
    """Adds the fitted text scores and derived features to the inputs of a block.

    Attributes:
        template: The sample without its rows and texts, so that it can be sent to a worker.
        encoding: The encoding of the fitted model.
    """

    template: TrainingData
    encoding: Encoding

    @classmethod
    def from_sample(cls, sample: TrainingData, encoding: Encoding) -> Self:
        """Return the mapper from the features of `sample` to those of `encoding`."""
        return cls(dataclasses.replace(sample.take(np.empty(0, int)), corpora={}), encoding)

    def compute_features(self, x: Sequence[Array], texts: Mapping[str, Any]) -> Sequence[Array]:
        """Return the model's features for the decoded inputs `x`, and the Arrow cells of their text columns."""
        corpora = {model.column: Corpus.from_cells(texts[model.column])[0] for model in self.encoding.text_models}
        features = Features(x, self.template.features.category_counts)
        rows = dataclasses.replace(self.template, features=features, corpora=corpora)
        return compute_model_features(self.encoding, rows).columns


@dataclass(frozen=True, kw_only=True)
class RemainingShards:
    """A picklable description of the shards of the rows outside the sample.

    Attributes:
        partitioner: The source of the rows and their hash fractions.
        decoder: The conversion of a block to inputs, target and weights.
        feature_mapper: The conversion of those inputs to the model's features.
        sample_fraction: The hash fractions from this value to 1 are divided equally among the shards.
        target_bounds: The range to which the target is clipped.
        weight_scale: The divisor of the sample weights.
        shard_count: The number of shards.
        cache_key: The identity of these shards in every process.
    """

    partitioner: RowPartitioner
    decoder: BlockDecoder
    feature_mapper: FeatureMapper
    sample_fraction: float
    target_bounds: tuple[float, float]
    weight_scale: float
    shard_count: int
    cache_key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def compute_update(self, refitter: ShardRefitter, shard_index: int) -> tuple[ShardUpdate, float]:
        """Return one shard's update to the model, and the `clipped_sum` of all the shards."""
        spool, clipped_sum = self.ensure_spooled(refitter)
        return refitter.compute_update(EncodedShard(*spool.load_shard(shard_index))), clipped_sum

    def ensure_spooled(self, refitter: ShardRefitter) -> _SpooledShards:
        """Return this process's copy of the shards, which the first call writes."""
        with _spool_cache_lock:
            if self.cache_key not in _spool_cache:
                spool = ShardSpool(self.shard_count)
                clipped_sum = 0.0
                write_block = functools.partial(self._write_block, spool, refitter)
                for offsets, block_clipped_sum in self.partitioner.map_blocks(write_block, "Partitioning the rows"):
                    spool.register_segment(offsets)
                    clipped_sum += block_clipped_sum
                _spool_cache[self.cache_key] = _SpooledShards(spool, clipped_sum)
            return _spool_cache[self.cache_key]

    def release_spool(self) -> None:
        """Delete this process's copy of the shards."""
        if spooled_shards := _spool_cache.pop(self.cache_key, None):
            spooled_shards.spool.close()

    def _write_block(self, spool: ShardSpool, refitter: ShardRefitter, block: HashedBlock) -> tuple[IntArray, float]:
        """Write the rows of `block` that are outside the sample, and return their offsets and their clipped sum."""
        x, y, weights = self.decoder.decode_block(block.values)
        features = self.feature_mapper.compute_features(x, block.texts)
        clipped_y = y.clip(*self.target_bounds)
        if weights is not None:
            weights = weights / self.weight_scale
        # The rows of the sample have a negative position, and get the index -1.
        positions = (block.hash_fractions - self.sample_fraction) / (1 - self.sample_fraction)
        shard_indices = np.floor(positions * self.shard_count).astype(int)
        shard_indices = np.where(shard_indices < 0, -1, shard_indices.clip(max=self.shard_count - 1))
        clipped_amounts = (y - clipped_y) * (shard_indices >= 0) * (1 if weights is None else weights)
        offsets = spool.write_segment(refitter.encode_shard(features, clipped_y, weights), shard_indices)
        return offsets, float(clipped_amounts.sum())


def compute_shard_count(row_count: float, feature_count: int) -> int:
    """Return the number of shards, at least 2, into which to partition `row_count` rows."""
    rows_per_shard = np.clip(SHARD_CELLS // feature_count, _MIN_SHARD_ROWS, _MAX_SHARD_ROWS)
    return int(np.clip(np.ceil(row_count / rows_per_shard), 2, _MAX_SHARD_COUNT))


def refit_on_shards(
    shards: RemainingShards,
    refitter: ShardRefitter,
    validation_features: Features,
    validation_target: Target,
    workers: WorkerPool | None,
) -> tuple[ShardRefitter, float]:
    """Refit a model on `shards`, in a few sequential stages.

    The shards of one stage compute their updates in parallel, from the same model. The mean update is then applied,
    with the step size that is best on the validation rows.

    Returns:
        The refitter with the final model, and Σ weight × (y - clipped y) over the shards.
    """
    stage_count = int(np.clip(shards.shard_count // _MIN_SHARDS_PER_STAGE, 1, _MAX_STAGE_COUNT))
    clipped_sum = 0.0
    try:
        if not workers:
            # Spooled before the tasks start, so that reading has all the threads and its own progress display.
            shards.ensure_spooled(refitter)
        with events.track_progress("Fitting subsets", shards.shard_count, "subsets") as advance:

            def unpack_output(output: tuple[ShardUpdate, float]) -> ShardUpdate:
                nonlocal clipped_sum
                update, clipped_sum = output
                advance(1)
                return update

            map_shards = workers.stream if workers else parallel.iter_in_threads
            for shard_indices in np.array_split(np.arange(shards.shard_count), stage_count):
                outputs = map_shards(functools.partial(shards.compute_update, refitter), shard_indices.tolist())
                refitter = refitter.apply_updates(map(unpack_output, outputs), validation_features, validation_target)
    finally:
        shards.release_spool()
        if workers:
            workers.run_on_all_workers(shards.release_spool)
    return refitter, clipped_sum
