"""The `grid` method on a stream of blocks, in bounded memory.

A pass accumulates the sums of all the rows, and a sample of bounded size on which the node counts are selected and the
model is scored. A row is sampled by its hash, so the result does not depend on how the rows are ordered or split into
blocks. A random sample is used instead only if most rows repeat by coincidence.
"""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fuzzytx.core import Sums, accumulate
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.core.grid import Grid
from fuzzytx.core.jit.compiler import kernel
from fuzzytx.core.transform import accumulate_batches
from fuzzytx.data.features import FeatureBounds, Features, hash_rows, scan_columns
from fuzzytx.data.target import Target
from fuzzytx.grid import search
from fuzzytx.grid.grid_model import GridModel, GridSpec, encode_outputs
from fuzzytx.grid.overlap import sample_block_hashes
from fuzzytx.grid.search import GridFit
from fuzzytx.losses import get_default_loss
from fuzzytx.model_selection.duplicates import find_duplicate_rows
from fuzzytx.model_selection.folds import DEFAULT_FOLD_COUNT, Folds, ValidationOptions, make_folds

# The expected sample size: trades the variance of the scores against the time of the node search.
SAMPLE_ROW_COUNT = 50_000
# A block's hash sample is capped at this multiple of its expected size, so that one frequent row cannot dominate it.
_SAMPLE_CAPACITY_FACTOR = 4
# Added to that cap, so that sampling noise does not truncate the sample of a small block.
_SAMPLE_CAPACITY_MARGIN = 20
# More than one coincidental repeat in this many rows selects the random sample, which depends on the row order.
_ROWS_PER_COINCIDENTAL_REPEAT = 10
# After a subtraction, a cell with less than this fraction of its mass holds only rounding error.
_RELATIVE_MASS_TOLERANCE = 1e-11

InlierRanges = Sequence[tuple[int, float, float]]
"""The (feature index, lowest inlier, highest inlier) of each feature that has outliers."""


@dataclass(frozen=True)
class GridStatistics:
    """The mergeable statistics of some rows. `a + b` gives those of the rows of both.

    Each array of a sample has the shape (feature_count + 1, row_count), with the target last.

    Attributes:
        row_count: The number of rows that have a target.
        sums: Their sums, or None if none were requested.
        hash_samples: Each block's rows that were sampled by hash.
        random_samples: Each block's rows that were sampled at random, for a table whose rows mostly repeat.
        bounds: The observed bounds of the features.
        out_of_range_count: The number of rows outside the ranges of the partitions.
        row_digest: An order-independent hash of the rows, before winsorization.
        sketch_samples: Each block's output of `sample_block_hashes`.
    """

    row_count: int = 0
    sums: Sums | None = None
    hash_samples: list[FloatArray] = field(default_factory=list)
    random_samples: list[FloatArray] = field(default_factory=list)
    bounds: FeatureBounds | None = None
    out_of_range_count: int = 0
    row_digest: int = 0
    sketch_samples: list[tuple[Array, Array]] = field(default_factory=list)

    def __add__(self, other: GridStatistics) -> GridStatistics:
        if not self.row_count or not other.row_count:
            return self if self.row_count else other
        return GridStatistics(
            row_count=self.row_count + other.row_count,
            sums=self.sums + other.sums if self.sums and other.sums else None,
            hash_samples=self.hash_samples + other.hash_samples,
            random_samples=self.random_samples + other.random_samples,
            bounds=self.bounds | other.bounds if self.bounds and other.bounds else self.bounds or other.bounds,
            out_of_range_count=self.out_of_range_count + other.out_of_range_count,
            row_digest=(self.row_digest + other.row_digest) % (1 << 64),
            sketch_samples=self.sketch_samples + other.sketch_samples,
        )

    def build_sample(self, category_counts: Sequence[int], class_count: int) -> FloatArray:
        """Return the sample, sorted by row hash so that its order does not depend on that of the input.

        The hash sample, which includes every duplicate of its rows, is preferred. The random sample replaces it if its
        target is constant or if rows repeat by coincidence.

        Args:
            category_counts: Each feature's number of categories, or 0 if it is numeric.
            class_count: The number of classes, or 0 for regression.
        """
        sample = np.hstack(self.hash_samples or self.random_samples)
        if self.random_samples and (
            len(np.unique(sample[-1])) < 2 or self._has_coincidental_repeats(category_counts, class_count)
        ):
            sample = np.hstack(self.random_samples)
        return np.ascontiguousarray(sample[:, np.argsort(hash_rows(sample), kind="stable")])

    def _has_coincidental_repeats(self, category_counts: Sequence[int], class_count: int) -> bool:
        """Return whether many equal rows of the random sample are independent observations, and not duplicates."""
        sample = np.hstack(self.random_samples)
        features = Features(list(sample[:-1]), category_counts)
        groups = find_duplicate_rows(features, Target.from_values(sample[-1], class_count)).groups
        distinct_row_count = len(np.unique(hash_rows(sample)))
        return bool(len(np.unique(groups)) > distinct_row_count + sample.shape[1] / _ROWS_PER_COINCIDENTAL_REPEAT)


@dataclass(frozen=True)
class GridAccumulator:
    """A picklable function that reduces blocks to `GridStatistics`, on one thread.

    A block is a sequence of columns, with the target last. Rows with a missing target are skipped.

    Attributes:
        spec: The grid, apart from its node counts.
        node_counts: The node counts to accumulate sums on, or None for no sums.
        sample_fraction: The fraction of the rows to sample.
        class_count: The number of classes, or 0 for regression.
        seed: The seed of both samples.
        inlier_ranges: The ranges to which features are winsorized.
        sketch_fraction: The fraction of the row hashes to keep for overlap detection.
    """

    spec: GridSpec
    node_counts: Sequence[int] | None
    sample_fraction: float
    class_count: int
    seed: int
    inlier_ranges: InlierRanges = ()
    sketch_fraction: float = 0

    def __call__(self, blocks: Iterable[Sequence[Array]]) -> GridStatistics:
        statistics = GridStatistics()
        grid_bounds = self.spec.bounds

        def iter_batches() -> Iterator[tuple[FloatArray, FloatArray, None]]:
            """Yield each block as unweighted (x, y), and add everything but its sums to `statistics`."""
            nonlocal statistics
            rng: np.random.Generator | None = None
            for columns in blocks:
                block, raw_hashes, hashes, bounds = prepare_block(columns, self.inlier_ranges)
                if not len(hashes):
                    continue
                x, y = block[:-1], block[-1]
                sample_indices, digest = self._select_sample_indices(hashes)
                # Seeded by the first block's content, so that each file draws different random numbers.
                rng = rng or np.random.default_rng([self.seed, digest])
                hash_samples, random_samples = self._sample_block(block, sample_indices, rng)
                sketch_samples = []
                if self.sketch_fraction:
                    sketch_samples.append(sample_block_hashes(raw_hashes, y, self.sketch_fraction))
                statistics += GridStatistics(
                    row_count=len(hashes),
                    hash_samples=hash_samples,
                    random_samples=random_samples,
                    bounds=bounds,
                    out_of_range_count=_count_out_of_range_rows(x, bounds, grid_bounds),
                    row_digest=digest if raw_hashes is hashes else int(raw_hashes.sum()),
                    sketch_samples=sketch_samples,
                )
                # A missing value that has no cell shows in `statistics.bounds`, and the caller repeats the pass.
                if not (bounds.has_missing & ~grid_bounds.has_missing).any():
                    yield x.T, encode_outputs(Target(y, get_default_loss(self.class_count))), None

        if self.node_counts is None:
            deque(iter_batches(), maxlen=0)
            return statistics
        grid = Grid(self.spec.build_partitions(self.node_counts))
        output_shape = (self.class_count,) if self.class_count else ()
        sums = accumulate_batches(iter_batches(), grid, output_shape, self.spec.degree)
        return dataclasses.replace(statistics, sums=sums)

    @cached_property
    def _hash_offset(self) -> np.uint64:
        """A random offset, added to each hash modulo 2^64, which makes the hash sample depend on `seed`."""
        return np.random.default_rng(self.seed).integers(1 << 64, dtype=np.uint64)

    def _select_sample_indices(self, hashes: Array) -> tuple[IntArray, Any]:
        """Return the indices of a block's hash sample, and the sum of all its `hashes` modulo 2^64."""
        capacity = int(_SAMPLE_CAPACITY_FACTOR * self.sample_fraction * len(hashes)) + _SAMPLE_CAPACITY_MARGIN
        indices = np.empty(capacity, np.int64)
        # A fraction of 1 would overflow. It maps to 0, and `_sample_block` then takes the whole block.
        threshold = np.uint64(self.sample_fraction % 1 * 2.0**64)
        selected_count, digest = _select_by_hash(hashes, self._hash_offset, threshold, indices)
        return indices[:selected_count], digest

    def _sample_block(
        self, block: FloatArray, hash_indices: IntArray, rng: np.random.Generator
    ) -> tuple[list[FloatArray], list[FloatArray]]:
        """Return the hash sample and the random sample of `block`, each as a list of one array or none."""
        if not 0 < self.sample_fraction < 1:
            return [block] if self.sample_fraction else [], []
        row_count = block.shape[1]
        sample_size = rng.binomial(row_count, self.sample_fraction)
        random_indices = rng.choice(row_count, sample_size, replace=False, shuffle=False)
        return (
            [block.take(hash_indices, axis=1)] if len(hash_indices) else [],
            [block.take(random_indices, axis=1)] if len(random_indices) else [],
        )


@kernel
def _select_by_hash(hashes: Array, offset: np.uint64, threshold: np.uint64, indices: Array) -> tuple[int, Any]:
    """Write each i with `hashes[i] + offset < threshold` into `indices`, until that is full.

    Returns:
        The number of indices written, and the sum of all the `hashes` modulo 2^64.
    """
    selected_count = 0
    digest = np.uint64(0)
    for i in range(len(hashes)):
        digest += hashes[i]
        if hashes[i] + offset < threshold and selected_count < len(indices):
            indices[selected_count] = i
            selected_count += 1
    return selected_count, digest


def prepare_block(
    columns: Sequence[Array], inlier_ranges: InlierRanges
) -> tuple[FloatArray, Array, Array, FeatureBounds]:
    """Stack `columns`, drop the rows whose target is missing, and winsorize the features to `inlier_ranges`.

    Returns:
        The block, shape (feature_count + 1, row_count); its row hashes before and after winsorization, which are the
        same object if no value was clipped; and the bounds of its features.
    """
    block, raw_hashes, bounds = scan_columns(columns)
    if bounds.has_missing[-1]:
        block, raw_hashes, bounds = scan_columns(block[:, ~np.isnan(block[-1])])
    hashes = raw_hashes
    if any(bounds.low[j] < low or bounds.high[j] > high for j, low, high in inlier_ranges):
        for j, low, high in inlier_ranges:
            block[j].clip(low, high, out=block[j])
        block, hashes, bounds = scan_columns(block)
    return block, raw_hashes, hashes, bounds.drop_target()


def _count_out_of_range_rows(x: FloatArray, x_bounds: FeatureBounds, grid_bounds: FeatureBounds) -> int:
    """Count the rows of `x` outside `grid_bounds`. Its `x_bounds` usually show that there are none, without a scan."""
    if not ((x_bounds.low < grid_bounds.low).any() or (x_bounds.high > grid_bounds.high).any()):
        return 0
    return int(((x < grid_bounds.low[:, None]) | (x > grid_bounds.high[:, None])).any(axis=0).sum())


@dataclass(frozen=True)
class StreamedGridFit:
    """A grid fitted to all the rows, with the sample that it was scored on.

    Attributes:
        grid_fit: The model and sums of all the rows, and the out-of-fold predictions of the sample.
        x: The sample's features, shape (feature_count, sample_size).
        target: The sample's target.
        folds: The sample's cross-validation splits.
        row_count: The exact number of all the rows.
    """

    grid_fit: GridFit
    x: FloatArray
    target: Target
    folds: Folds
    row_count: int


def fit_streamed_grid(
    run_pass: Callable[[GridAccumulator], GridStatistics],
    row_count: int,
    spec: GridSpec,
    fixed_node_counts: Sequence[int] | None,
    class_count: int,
    validation: ValidationOptions,
) -> StreamedGridFit:
    """Fit a grid in one pass over the rows, or in two if its node counts are searched and its partitions do not nest.

    Args:
        run_pass: Applies an accumulator to every block, and returns the merged statistics.
        row_count: The approximate number of rows, which sets the sampling rate.
        spec: The grid, apart from its node counts.
        fixed_node_counts: A node count per feature, or None to search.
        class_count: The number of classes, or 0 for regression.
        validation: The fold count and the seed.
    """
    sample_fraction = min(1.0, SAMPLE_ROW_COUNT / row_count)
    seed = validation.seed
    first_pass_node_counts = None
    if sample_fraction < 1:
        if fixed_node_counts is not None:
            first_pass_node_counts = fixed_node_counts
        elif spec.basis == "triangle" and not spec.degree:
            first_pass_node_counts = search.get_finest_node_counts(spec)
    statistics = run_pass(GridAccumulator(spec, first_pass_node_counts, sample_fraction, class_count, seed))

    sample = statistics.build_sample(spec.category_counts, class_count)
    x = sample[:-1]
    target = Target.from_values(sample[-1].astype(int) if class_count else sample[-1], class_count)
    fold_count = validation.fold_count or DEFAULT_FOLD_COUNT
    folds = make_folds(Features(list(x), spec.category_counts), target, fold_count, seed)
    unsampled_sums = None if statistics.sums is None else _subtract_sample(statistics.sums, x, target)
    grid_fit = search.fit_grid(x, target, folds, spec, fixed_node_counts, unsampled_sums)

    if sample_fraction < 1 and unsampled_sums is None:
        # These partitions do not nest, so the sample alone selected the node counts, and the sums need a second pass.
        grid_fit = refit_on_all_rows(grid_fit, run_pass, spec, class_count)
    return StreamedGridFit(grid_fit, x, target, folds, statistics.row_count)


def refit_on_all_rows(
    grid_fit: GridFit, run_pass: Callable[[GridAccumulator], GridStatistics], spec: GridSpec, class_count: int
) -> GridFit:
    """Return a sample's `grid_fit` with the sums and the model of all the rows, which takes one pass."""
    node_counts = [max(2, count) for count in grid_fit.node_counts]
    sums = run_pass(GridAccumulator(spec, node_counts, sample_fraction=0, class_count=class_count, seed=0)).sums
    assert sums is not None
    return dataclasses.replace(grid_fit, sums=sums, model=GridModel.from_sums(sums, spec.category_counts, class_count))


def _subtract_sample(sums: Sums, x: FloatArray, target: Target) -> Sums:
    """Return `sums` without the contribution of the sampled rows `x`."""
    sample_sums = accumulate(x.T, encode_outputs(target), sums.partitions, degree=sums.degree)
    moments = sums.moments - sample_sums.moments
    # A cell that has only sampled rows must become exactly empty.
    moments[:, moments[-1] < _RELATIVE_MASS_TOLERANCE * sums.mass] = 0
    return dataclasses.replace(sums, moments=moments)
