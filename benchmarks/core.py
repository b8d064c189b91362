"""The direct and inverse F-transforms, compared with NumPy, KDEpy and SciPy."""

import functools
import itertools

import numpy as np
from KDEpy.binning import linear_binning
from scipy.ndimage import map_coordinates

from benchmarks.measurement import measure_seconds, print_header, print_row, run_benchmarks, time_call
from fuzzytx.core import Partition, direct, parallel
from fuzzytx.core.arrays import FloatArray

_ROW_COUNT = 2_000_000
# The temporary arrays of this many rows fit in the CPU cache.
_BLOCK_ROW_COUNT = 32_768
# A peer that takes longer is timed only once.
_MAX_REPEATED_SECONDS = 2
# fuzzytx takes milliseconds, so its minimum needs more runs than a peer's.
_REPEAT_COUNT = 15


def transform_with_bincount(x: FloatArray, y: FloatArray, node_count: int) -> FloatArray:
    """Return the flattened components of the direct transform on [0, 1] with triangular basis functions."""
    input_count = x.shape[1]
    cell_count = node_count**input_count
    weighted_sums = np.zeros(cell_count)
    membership_sums = np.zeros(cell_count)
    strides = node_count ** np.arange(input_count)[::-1]
    for start in range(0, len(x), _BLOCK_ROW_COUNT):
        block = slice(start, start + _BLOCK_ROW_COUNT)
        positions = x[block].T * (node_count - 1)
        lower_nodes = np.minimum(positions.astype(np.intp), node_count - 2)
        fractions = positions - lower_nodes
        memberships = (1 - fractions, fractions)
        base_cells = strides @ lower_nodes
        for corner in itertools.product((0, 1), repeat=input_count):
            weights = memberships[corner[0]][0]
            for j in range(1, input_count):
                weights = weights * memberships[corner[j]][j]
            cells = base_cells + strides @ corner
            weighted_sums += np.bincount(cells, weights * y[block], cell_count)
            membership_sums += np.bincount(cells, weights, cell_count)
    return weighted_sums / membership_sums


def transform_with_kdepy(x: FloatArray, y: FloatArray, node_count: int) -> FloatArray:
    """Return the same as two linear binnings. KDEpy normalizes weights to sum to 1, and requires x < 1."""
    grid = np.array(list(itertools.product(np.linspace(0, 1, node_count), repeat=x.shape[1])))
    return np.asarray(linear_binning(x, grid, y) * y.mean() / linear_binning(x, grid))


def _compare_grid(input_count: int, node_count: int) -> list[float]:
    rng = np.random.default_rng(0)
    x = rng.random((_ROW_COUNT, input_count))
    y = 1 + rng.random(_ROW_COUNT)
    run_direct = functools.partial(direct, x, y, [Partition.uniform(0, 1, node_count, "triangle")] * input_count)
    transform = run_direct()
    peer_seconds = []
    for peer in (transform_with_bincount, transform_with_kdepy):
        run_peer = functools.partial(peer, x, y, node_count)
        components, seconds, _ = time_call(run_peer)
        np.testing.assert_allclose(components, transform.components.ravel(), rtol=1e-6)
        peer_seconds.append(seconds if seconds > _MAX_REPEATED_SECONDS else measure_seconds(run_peer))

    def invert_with_scipy() -> FloatArray:
        return map_coordinates(transform.components, x.T * (node_count - 1), order=1, mode="nearest")

    np.testing.assert_allclose(invert_with_scipy(), transform.inverse(x))
    direct_seconds = measure_seconds(run_direct, _REPEAT_COUNT)
    inverse_seconds = measure_seconds(lambda: transform.inverse(x), _REPEAT_COUNT)
    with parallel.limit_threads(1):
        single_thread_seconds = measure_seconds(run_direct, _REPEAT_COUNT)
    return [
        direct_seconds / _ROW_COUNT * 1e9,
        *(seconds / direct_seconds for seconds in peer_seconds),
        single_thread_seconds / direct_seconds,
        inverse_seconds / _ROW_COUNT * 1e9,
        measure_seconds(invert_with_scipy) / inverse_seconds,
    ]


def compare_transforms() -> None:
    print_header(
        f"The transform, {_ROW_COUNT:,} rows",
        "Inputs × nodes",
        "Direct, ns per row",
        "× bincount",
        "× KDEpy",
        "× one thread",
        "Inverse, ns per row",
        "× SciPy",
    )
    for input_count, node_count in [(1, 100), (2, 30), (3, 10), (5, 5)]:
        print_row(f"{input_count} × {node_count}", *_compare_grid(input_count, node_count))


if __name__ == "__main__":
    run_benchmarks(compare_transforms)
