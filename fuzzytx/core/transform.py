"""The direct and inverse F-transform, in any dimension, at degrees 0 and 1.

`accumulate` reduces rows to additive sufficient statistics (`Sums`), `Sums.transform` solves them for the components
(`Transform`), and `Transform.inverse` evaluates those at new rows. `direct` combines the first two steps.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fuzzytx import limits
from fuzzytx.core import parallel
from fuzzytx.core.arrays import FloatArray
from fuzzytx.core.grid import Grid
from fuzzytx.core.partition import Partition
from fuzzytx.exceptions import UsageError

# A direction with less variance, in squared node spacings, gets no slope: the estimate would amplify rounding error.
_MIN_SLOPE_VARIANCE = 1e-8
# Each task allocates and adds a full grid of sums: more rows per cell amortize that, but leave fewer parallel tasks.
_TASK_ROWS_PER_CELL = 8


@dataclass(frozen=True, eq=False)
class Transform:
    """The components of an F-transform.

    Attributes:
        partitions: One partition per input.
        components: An array of the grid's shape, with one more dimension if there are several outputs. An empty cell
            holds NaN. At degree 1, a component is the value of its cell's plane at the node.
        mass: Σ w·A of each cell.
        slopes: At degree 1, the slope per unit of each input, shape (*components.shape, inputs). Otherwise None.
    """

    partitions: tuple[Partition, ...]
    components: FloatArray
    mass: FloatArray
    slopes: FloatArray | None = None

    def __post_init__(self) -> None:
        grid_shape = self.grid.shape
        components_shape = self.components.shape
        input_count = len(grid_shape)
        if components_shape[:input_count] != grid_shape or len(components_shape) > input_count + 1:
            raise UsageError(f"components of shape {components_shape} do not fit a grid of shape {grid_shape}.")
        if self.mass.shape != grid_shape:
            raise UsageError(f"mass must have the grid's shape {grid_shape}; got {self.mass.shape}.")
        slopes_shape = (*components_shape, input_count)
        if self.slopes is not None and self.slopes.shape != slopes_shape:
            raise UsageError(f"slopes must have shape {slopes_shape}; got {self.slopes.shape}.")

    @cached_property
    def grid(self) -> Grid:
        """The tensor product of the partitions."""
        return Grid(self.partitions)

    def inverse(self, x: ArrayLike) -> FloatArray:
        """Return Σ F_k·A_k(x), shape (rows,) or (rows, outputs); NaN for a row with membership in an empty cell.

        `x` has shape (rows, inputs), or (rows,) for one input.
        """
        rows = _validate_inputs(x, len(self.partitions))
        tables, plane_shape, has_empty_cells = self._packed_planes
        gathered = self.grid.gather_components(rows, tables)
        coefficients = gathered[:, : math.prod(plane_shape)].reshape(len(rows), *plane_shape)
        values = coefficients[..., 0]
        if self.slopes is not None:
            values = values + np.einsum("rkd,rd->rk", coefficients[..., 1:], self.grid.compute_plane_coordinates(rows))
        if has_empty_cells:
            values[gathered[:, -1] > 0] = np.nan
        return values.reshape(len(rows), *self.components.shape[len(self.partitions) :])

    def with_mean(self, axis: int, as_node: bool = False) -> Transform:
        """Return a copy whose cell for missing values along `axis` holds the mass-weighted mean along that axis.

        Args:
            axis: The index of a partition.
            as_node: Also append a node, 1 past the last, that holds the mean. An existing cell for missing values then
                keeps its components.
        """
        partition = self.partitions[axis]
        marginal_mass = np.moveaxis(self.mass, axis, 0).reshape(self.mass.shape[axis], -1).sum(axis=1)
        node_count = len(partition.nodes)
        mean_index = partition.size
        if as_node:
            # Index `node_count` is the existing cell for missing values or, if there is none, the mean.
            source_indices = [*range(node_count), mean_index, node_count]
            nodes = np.append(partition.nodes, partition.nodes[-1] + 1)
        else:
            source_indices = [*range(node_count), mean_index]
            nodes = partition.nodes

        def append_mean(array: FloatArray, weights: FloatArray) -> FloatArray:
            mean = np.expand_dims(np.tensordot(array, weights, (axis, 0)), axis)
            return np.concatenate([array, mean], axis).take(source_indices, axis)

        partitions = list(self.partitions)
        partitions[axis] = dataclasses.replace(partition, nodes=nodes, missing=True)
        mean_weights = marginal_mass / marginal_mass.sum()
        slopes = None
        if self.slopes is not None:
            slopes = append_mean(self.slopes, mean_weights)
            np.moveaxis(slopes, axis, 0)[node_count:, ..., axis] = 0
        components = append_mean(self.components, mean_weights)
        return Transform(tuple(partitions), components, append_mean(self.mass, 0 * marginal_mass), slopes)

    @cached_property
    def _packed_planes(self) -> tuple[FloatArray, tuple[int, ...], bool]:
        """The tables to gather, the shape of one cell's planes, and whether any cell is empty.

        There is one table per plane coefficient and, if any cell is empty, a last one that indicates those cells.
        """
        planes = self.compute_planes()
        is_empty = np.isnan(planes).any(axis=(1, 2))
        has_empty_cells = bool(is_empty.any())
        coefficients = np.nan_to_num(planes).reshape(len(planes), -1).T
        tables = np.vstack([coefficients, is_empty] if has_empty_cells else [coefficients])
        return np.ascontiguousarray(tables, float).reshape(-1, *self.grid.shape), planes.shape[1:], has_empty_cells

    def compute_planes(self) -> FloatArray:
        """Return each cell's intercept and any slopes in plane coordinates, shape (cells, outputs, 1 + slopes)."""
        values = self.components.reshape(self.mass.size, -1, 1)
        if self.slopes is None:
            return values
        spacings_per_unit = self.grid.coordinate_frame[3]
        slopes_per_unit = self.slopes.reshape(self.mass.size, -1, len(spacings_per_unit))
        slopes = slopes_per_unit / np.where(spacings_per_unit, spacings_per_unit, np.inf)
        node_coordinates = self.grid.compute_plane_coordinates(self.grid.get_cell_nodes())[:, None]
        return np.concatenate([values - (slopes * node_coordinates).sum(axis=2, keepdims=True), slopes], axis=2)


@dataclass(frozen=True, eq=False)
class Sums:
    """The sufficient statistics of a direct transform. Those of two sets of rows on the same partitions can be added.

    Attributes:
        partitions: One partition per input.
        moments: Shape (moments, *grid shape): first Σ w·y·A for each output, and last Σ w·A. At degree 1, Σ w·y·z·A,
            Σ w·z·A and Σ w·z·z·A (upper triangle) come between them, where z is the plane coordinates.
        outputs: The shape of one row's y; () for a scalar.
        degree: 0 for a constant in each cell, or 1 for a plane.
    """

    partitions: tuple[Partition, ...]
    moments: FloatArray
    outputs: tuple[int, ...]
    degree: int = 0

    def __add__(self, other: Sums) -> Sums:
        is_compatible = (
            self.moments.shape == other.moments.shape
            and self.outputs == other.outputs
            and self.degree == other.degree
            and all(map(_are_partitions_equal, self.partitions, other.partitions, strict=True))
        )
        if not is_compatible:
            raise UsageError("only sums with the same partitions, degree and outputs can be added.")
        return Sums(self.partitions, self.moments + other.moments, self.outputs, self.degree)

    @property
    def mass(self) -> FloatArray:
        """Σ w·A of each cell."""
        return np.asarray(self.moments[-1])

    @property
    def empty_cells(self) -> int:
        """The number of cells with zero mass.

        Cells for missing values are not counted. On an axis with a single node, their mass is added to that node's.
        """
        single_node_axes = tuple(j for j, partition in enumerate(self.partitions) if len(partition.nodes) == 1)
        mass = self.mass.sum(axis=single_node_axes, keepdims=True)
        return int((mass[tuple(slice(len(partition.nodes)) for partition in self.partitions)] <= 0).sum())

    @property
    def dense(self) -> bool:
        """Whether the rows are sufficiently dense with respect to the partitions: no cell is empty."""
        return self.empty_cells == 0

    def transform(self) -> Transform:
        """Return F_k = Σ w·y·A_k / Σ w·A_k or, at degree 1, each cell's weighted least-squares plane."""
        mass = self.mass
        output_count = math.prod(self.outputs)
        input_count = len(self.partitions)
        # NaN for an empty cell, because a zero would bias the predictions of neighboring cells toward zero.
        means = np.divide(self.moments[:-1], mass, out=np.full_like(self.moments[:-1], np.nan), where=mass > 0)
        means = means.reshape(len(means), -1).T
        components_shape = mass.shape + self.outputs
        if not self.degree:
            return Transform(self.partitions, means.reshape(components_shape), mass)
        moment_counts = [output_count, output_count * input_count, input_count]
        mean_y, mean_yz, mean_z, upper_triangle = np.split(means, np.cumsum(moment_counts), axis=1)
        mean_zz = np.empty((len(mean_z), input_count, input_count))
        i, j = np.triu_indices(input_count)
        mean_zz[:, i, j] = mean_zz[:, j, i] = upper_triangle
        # slopes = Cov(y, z)·Cov(z, z)⁺, by eigendecomposition, so that degenerate directions get a slope of zero.
        variances, eigenvectors = np.linalg.eigh(np.nan_to_num(mean_zz - mean_z[:, :, None] * mean_z[:, None]))
        covariances = mean_yz.reshape(-1, output_count, input_count) - mean_y[:, :, None] * mean_z[:, None]
        usable_variances = np.where(variances > _MIN_SLOPE_VARIANCE, variances, np.inf)
        slopes = ((covariances @ eigenvectors) / usable_variances[:, None]) @ eigenvectors.swapaxes(1, 2)
        grid = Grid(self.partitions)
        node_offsets = grid.compute_plane_coordinates(grid.get_cell_nodes()) - mean_z
        components = mean_y + (slopes * node_offsets[:, None]).sum(axis=2)
        slopes_per_unit = (slopes * grid.coordinate_frame[3]).reshape(*components_shape, input_count)
        return Transform(self.partitions, components.reshape(components_shape), mass, slopes_per_unit)


def accumulate(
    x: ArrayLike, y: ArrayLike, partitions: Sequence[Partition], weights: ArrayLike | None = None, degree: int = 0
) -> Sums:
    """Return the sufficient statistics of the direct F-transform of `y` at the rows `x`.

    Args:
        x: The inputs, shape (rows,) or (rows, inputs).
        y: The values, shape (rows,) or (rows, outputs).
        partitions: One partition per input.
        weights: The row weights, shape (rows,). Default: 1.
        degree: 0 for a constant in each cell, or 1 for a plane.
    """
    grid = Grid(partitions)
    rows = _validate_inputs(x, len(partitions))
    values = np.asarray(y, float)
    row_weights = None if weights is None else np.asarray(weights, float)
    row_count = len(rows)
    if values.shape[:1] != (row_count,) or values.ndim > 2:
        raise UsageError(
            f"y must have one entry per row of x: shape ({row_count},) or ({row_count}, outputs); got {values.shape}."
        )
    if row_weights is not None and row_weights.shape != (row_count,):
        raise UsageError(f"weights must have one entry per row of x: shape ({row_count},); got {row_weights.shape}.")

    def accumulate_task(task: slice) -> Sums:
        grid.check_missing_values(rows[task])
        batch = rows[task], values[task], None if row_weights is None else row_weights[task]
        return accumulate_batches([batch], grid, values.shape[1:], degree, is_weighted=row_weights is not None)

    tasks = grid.split_into_tasks(row_count, _TASK_ROWS_PER_CELL)
    return functools.reduce(operator.add, parallel.iter_in_threads(accumulate_task, tasks))


def accumulate_batches(
    batches: Iterable[tuple[FloatArray, FloatArray, FloatArray | None]],
    grid: Grid,
    output_shape: tuple[int, ...],
    degree: int,
    is_weighted: bool = False,
) -> Sums:
    """Return the sufficient statistics of rows that arrive in batches. The per-cell work is done once in total.

    Args:
        batches: Tuples (x, y, weights or None). Each x must pass `Grid.check_missing_values`.
        grid: The product of the partitions.
        output_shape: The shape of one row's y.
        degree: 0 for a constant in each cell, or 1 for a plane.
        is_weighted: Whether the batches have weights.
    """
    if degree not in (0, 1):
        raise UsageError(f"degree must be 0 or 1; got {degree}.")
    output_count = math.prod(output_shape)
    input_count = len(grid.shape)
    i, j = np.triu_indices(input_count)
    plane_moment_count = output_count * input_count + input_count + len(i)
    moment_count = output_count + degree * plane_moment_count + is_weighted
    limits.CELLS.check(math.prod(grid.shape) * max(1, moment_count // 2))

    def iter_blocks() -> Iterator[tuple[FloatArray, FloatArray]]:
        for x, y, weights in batches:
            for block in grid.split_into_blocks(slice(0, len(x)), moment_count):
                values = y[block].reshape(-1, output_count).T
                if degree:
                    z = grid.compute_plane_coordinates(x[block]).T
                    yz = (values[:, None] * z).reshape(output_count * input_count, -1)
                    values = np.vstack([values, yz, z, z[i] * z[j]])
                if weights is not None:
                    values = np.vstack([values * weights[block], weights[block]])
                yield x[block], values

    moments = grid.scatter_blocks(iter_blocks(), moment_count)
    # With weights, the mass is Σ w·A, so the trailing unweighted Σ A is dropped.
    return Sums(grid.partitions, moments[:-1] if is_weighted else moments, output_shape, degree)


def direct(
    x: ArrayLike, y: ArrayLike, partitions: Sequence[Partition], weights: ArrayLike | None = None, degree: int = 0
) -> Transform:
    """Return the direct F-transform of `y` at the rows `x`.

    Args:
        x: The inputs, shape (rows,) or (rows, inputs).
        y: The values, shape (rows,) or (rows, outputs).
        partitions: One partition per input.
        weights: The row weights, shape (rows,). Default: 1.
        degree: 0 for a constant in each cell, or 1 for a plane.

    >>> direct([0, 1, 2], [0, 10, 40], [Partition.uniform(0, 2, 2, "triangle")]).components.round(2)
    array([ 3.33, 30.  ])
    """
    return accumulate(x, y, partitions, weights, degree).transform()


def continuous(
    function: Callable[..., ArrayLike], partitions: Sequence[Partition], degree: int = 0, points: int = 8
) -> Transform:
    """Return the continuous F-transform, F_k = ∫ f·A_k / ∫ A_k, by Gauss-Legendre quadrature.

    Args:
        function: The function f, which takes one array per input.
        partitions: One partition per input.
        degree: 0 for a constant in each cell, or 1 for a plane.
        points: The number of quadrature points on each half of each interval between nodes.
    """
    standard_points, standard_weights = np.polynomial.legendre.leggauss(points)
    axis_points = []
    axis_weights = []
    for partition in partitions:
        knots = np.append(partition.nodes, [partition.nodes[0] + partition.period] if partition.period else [])
        edges = np.union1d(knots, (knots[1:] + knots[:-1]) / 2)
        half_widths = np.diff(edges)[:, None] / 2
        axis_points.append((edges[:-1, None] + half_widths * (standard_points + 1)).ravel())
        axis_weights.append((half_widths * standard_weights).ravel())
    limits.CELLS.check(math.prod(map(len, axis_points)))
    columns = [mesh.ravel() for mesh in np.meshgrid(*axis_points, indexing="ij")]
    weights = np.prod([mesh.ravel() for mesh in np.meshgrid(*axis_weights, indexing="ij")], axis=0)
    return direct(np.column_stack(columns), function(*columns), partitions, weights, degree)


def _are_partitions_equal(left: Partition, right: Partition) -> bool:
    """Return whether two partitions have the same nodes, basis and period."""
    return left is right or (
        np.array_equal(left.nodes, right.nodes) and left.basis == right.basis and left.period == right.period
    )


def _validate_inputs(x: ArrayLike, input_count: int) -> FloatArray:
    """Return `x` as float64 of shape (rows, input_count), or raise UsageError."""
    rows = np.asarray(x, float)
    if rows.ndim == 1:
        rows = rows[:, None]
    if rows.ndim != 2 or rows.shape[1] != input_count:
        raise UsageError(f"x must have shape (rows, {input_count}), one column per partition; got {rows.shape}.")
    return rows
