"""The tensor product of partitions: splits rows into blocks, and passes them to the scatter and gather kernels."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from fuzzytx import limits
from fuzzytx.core import kernels, parallel
from fuzzytx.core.arrays import FloatArray
from fuzzytx.core.jit.intrinsics import GRADIENT_SUM, MEMBERSHIP_SUM
from fuzzytx.core.partition import BASIS_CODES, Partition
from fuzzytx.exceptions import UsageError

# The size of a thread's task, in rows and in rows × corners: larger tasks amortize dispatch, but balance the load less.
_TASK_ROWS = 1 << 18
_TASK_CORNERS = 1 << 21
# Array elements per block: few enough to stay in the CPU cache.
_BLOCK_ELEMENTS = 262_144
# With fewer rows per block, the overhead of the Python calls would outweigh the better cache use.
_MIN_BLOCK_ROWS = 1024
_UNIT_WEIGHTS = np.empty((0, 0))


class Grid:
    """The product of one partition per input. Inputs `x` have shape (rows, inputs).

    Attributes:
        partitions: The partition of each input.
        shape: The number of cells along each axis.
    """

    def __init__(self, partitions: Sequence[Partition]) -> None:
        if not partitions:
            raise UsageError("partitions must contain at least one partition; got none.")
        self.partitions = tuple(partitions)
        self.shape = tuple(partition.size for partition in partitions)
        self._corner_count = math.prod(partition.support_size for partition in partitions)
        self._padded_shape = tuple(len(partition.padded_cell_indices) for partition in partitions)
        limits.CELLS.check(math.prod(self._padded_shape))
        limits.CORNERS.check(self._corner_count)
        self._axes = np.array(
            [partition.build_axis_record(j) for j, partition in enumerate(partitions)], kernels.AXIS_DTYPE
        )
        self._axes_without_missing_cell = [j for j, partition in enumerate(partitions) if not partition.missing]
        self._bases = np.array([BASIS_CODES[partition.basis] for partition in partitions])

    def scatter_blocks(self, blocks: Iterable[tuple[FloatArray, FloatArray]], output_count: int) -> FloatArray:
        """Return Σ v·A for each output and then Σ A, shape (output_count + 1, *shape), computed on this thread.

        Each block is a pair of rows `x`, which must pass `check_missing_values`, and their values v, of shape
        (output_count, rows).
        """
        accumulator = kernels.allocate_cell_sums(output_count * math.prod(self._padded_shape), float)
        workspace = kernels.allocate_workspace(self._corner_count, float)
        for x, values in blocks:
            rows = kernels.RowWindow(self._to_kernel_layout(x), 0, len(x))
            weighted_values = (kernels.as_kernel_array(values), _UNIT_WEIGHTS)
            kernels.scatter_rows(rows, self._axes, self._bases, weighted_values, accumulator, workspace)
        statistics = kernels.reduce_cell_sums(accumulator).reshape(output_count, *self._padded_shape, -1)
        sums = np.concatenate([statistics[..., GRADIENT_SUM], statistics[:1, ..., MEMBERSHIP_SUM]])
        for j, partition in enumerate(self.partitions, 1):
            if len(partition.padded_cell_indices) != partition.size:
                unpadded_sums = np.zeros((*sums.shape[:j], partition.size, *sums.shape[j + 1 :]))
                np.add.at(np.moveaxis(unpadded_sums, j, 0), partition.padded_cell_indices, np.moveaxis(sums, j, 0))
                sums = unpadded_sums
        return sums

    def gather_components(self, x: FloatArray, components: FloatArray) -> FloatArray:
        """Return Σ F·A at the rows `x`, shape (rows, outputs), for `components` of shape (outputs, *shape)."""
        output_count = len(components)
        for j, partition in enumerate(self.partitions, 1):
            if len(partition.padded_cell_indices) != partition.size:
                components = components.take(partition.padded_cell_indices, axis=j)
        flat_components = kernels.as_kernel_array(components).ravel()
        if self.partitions[-1].support_size > 2:
            # With a B-spline on the last axis, the kernel reads one element past the components.
            flat_components = np.append(flat_components, 0)
        records = np.array([(len(self.shape), 0, 0)], kernels.GRID_DTYPE)
        grids = kernels.PackedGrids(records, self._axes[None], flat_components, output_count)
        values = np.empty((output_count, len(x)))

        def run_task(task: slice) -> None:
            workspace = kernels.allocate_workspace(self._corner_count, float)
            for block in self.split_into_blocks(task, output_count):
                self.check_missing_values(x[block])
                row_count = block.stop - block.start
                block_values = np.zeros((output_count, row_count))
                rows = kernels.RowWindow(self._to_kernel_layout(x[block]), 0, row_count)
                kernels.gather_components(rows, grids, self._bases, block_values, workspace)
                values[:, block] = block_values

        parallel.map_in_threads(run_task, self.split_into_tasks(len(x), rows_per_cell=0))
        return values.T

    def check_missing_values(self, x: FloatArray) -> None:
        """Raise UsageError if `x` has NaN in a column whose partition has no cell for missing values."""
        if x.size and np.isnan(x.min()):
            for j in self._axes_without_missing_cell:
                if np.isnan(x[:, j]).any():
                    raise UsageError(f"column {j} of x contains NaN, and its partition has no cell for missing values.")

    def compute_plane_coordinates(self, x: FloatArray) -> FloatArray:
        """Return the coordinates z in which degree-1 components are fitted: centered, in mean node spacings.

        They are 0 for a missing value and along a periodic axis, so that neither gets a slope.
        """
        low, high, center, spacings_per_unit = self.coordinate_frame
        return np.asarray(np.nan_to_num((np.clip(x, low, high) - center) * spacings_per_unit, copy=False))

    @cached_property
    def coordinate_frame(self) -> FloatArray:
        """Each axis's lowest node, highest node, center, and node spacings per input unit; shape (4, inputs)."""
        low, high = np.array([(partition.nodes[0], partition.nodes[-1]) for partition in self.partitions]).T
        spacing_counts = [len(partition.nodes) - 1 if partition.period is None else 0 for partition in self.partitions]
        return np.array([low, high, (low + high) / 2, spacing_counts / np.where(high > low, high - low, 1)])

    def get_cell_nodes(self) -> FloatArray:
        """Return the node of every cell, shape (cells, inputs). NaN marks a cell for missing values."""
        axis_nodes = [np.append(partition.nodes, np.nan)[: partition.size] for partition in self.partitions]
        return np.stack(np.meshgrid(*axis_nodes, indexing="ij"), axis=-1).reshape(-1, len(axis_nodes))

    def split_into_tasks(self, row_count: int, rows_per_cell: int) -> list[slice]:
        """Split `row_count` rows into tasks for the thread pool.

        A task may grow to `rows_per_cell` rows per cell of the grid, to amortize work that it does on every cell.
        """
        cell_count = math.prod(self._padded_shape)
        max_rows = max(_TASK_ROWS, _TASK_CORNERS // self._corner_count, rows_per_cell * cell_count)
        return parallel.split_into_slices(row_count, max_rows)

    def split_into_blocks(self, task: slice, output_count: int) -> list[slice]:
        """Split `task` into blocks that stay in the CPU cache with `output_count` values per row."""
        block_rows = max(_MIN_BLOCK_ROWS, _BLOCK_ELEMENTS // (len(self.shape) + output_count))
        return [slice(start, min(start + block_rows, task.stop)) for start in range(task.start, task.stop, block_rows)]

    def _to_kernel_layout(self, x: FloatArray) -> FloatArray:
        """Return `x` as a C-contiguous array of shape (inputs, rows), mapped to each partition's uniform axis."""
        if all(partition.has_identity_mapping for partition in self.partitions):
            # This avoids a copy for a single column, which already has the kernels' layout.
            columns = kernels.as_kernel_array(x.T)
        else:
            columns = np.array(x.T, float, order="C")
        for values, partition in zip(columns, self.partitions, strict=True):
            partition.map_to_uniform_axis(values)
        return columns
