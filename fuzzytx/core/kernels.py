"""Compiled inner loops of the F-transform on fuzzy partitions.

`locate_rows` computes the cells and memberships of a block of rows, `scatter_rows` adds rows to per-cell sums (the
direct transform), and `gather_components` evaluates Σ F·A (the inverse transform).

Rows are the last dimension of every array, so that the loops over a block of rows vectorize. A grid is an array of
`AXIS_DTYPE` records, and its cells are numbered in C order (the first axis varies slowest). A corner is one of the
cells in which a row can have nonzero membership. The kernels compute in the precision of their arguments.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fuzzytx.core.arrays import Array
from fuzzytx.core.jit.compiler import kernel, subroutine
from fuzzytx.core.jit.intrinsics import LANE_COUNT, SIDE_BYTES, gather_vector, scatter_block

AXIS_DTYPE = np.dtype([("column", "i8"), ("size", "i8"), ("origin", "f8"), ("scale", "f8"), ("top", "f8")])
"""One axis of a grid. A value x has the position (x - origin) * scale, clipped to [0, top]; NaN is on the last node."""

GRID_DTYPE = np.dtype([("order", "i8"), ("start", "i8"), ("slot", "i8")])
"""One grid of a sum: its axis count, the index of its first component, and the first output that it adds to."""

TRIANGLE, COSINE, PULSE, BSPLINE = range(4)

# Rows per interpolation call: few enough to stay in the CPU cache, and enough to amortize the call.
_INTERPOLATION_BLOCK_ROWS = 16_384
# Knots per step of the coarse search: a larger stride means fewer branches, but more comparisons per value.
_KNOT_SEARCH_STRIDE = 64
# A position this close to a node, in node spacings, is on it: above rounding error, and below any real distance.
_SNAP_TOLERANCE = 1e-11
# Rows per workspace block. Neither is a power of two, which would map every corner's row to the same cache set.
_BLOCK_ROWS = 264
_SHORT_BLOCK_ROWS = 72
# Above this corner count, only the short block keeps the memberships in the CPU cache.
_MAX_FULL_BLOCK_CORNERS = 32
# The Taylor coefficients of sin(πt/2)/t in t², highest power first.
_SINE_COEFFICIENTS = tuple(
    (-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10, -1, -1)
)


class RowWindow(NamedTuple):
    """The rows in [`start`, `stop`) of an array `x` of shape (columns, rows)."""

    x: Array
    start: int
    stop: int


class PackedGrids(NamedTuple):
    """A sum of grids, packed into flat arrays.

    Attributes:
        records: One `GRID_DTYPE` record per grid.
        axes: `AXIS_DTYPE` records, shape (grids, maximum axis count).
        components: The concatenated components. Within a grid, all the cells of one output precede those of the next.
        output_count: The number of outputs of each grid.
    """

    records: Array
    axes: Array
    components: Array
    output_count: int


class KernelWorkspace(NamedTuple):
    """Preallocated arrays for one block of rows, filled by `locate_rows`. Each thread needs a separate workspace.

    Attributes:
        cells: The index of each row's first corner, shape (block rows,).
        corner_offsets: The index of each corner relative to the first, shape (corners,).
        memberships: The product of the memberships along all axes but the last, shape (corners, block rows).
        fractions: The fraction of each corner's membership that belongs to the next cell along the last axis, shape
            (block rows,).
        buffer: Temporary storage for the current axis, and then for the gathered values, shape (4, block rows).
    """

    cells: Array
    corner_offsets: Array
    memberships: Array
    fractions: Array
    buffer: Array


def allocate_workspace(corner_count: int, dtype: DTypeLike) -> KernelWorkspace:
    """Return a workspace for rows with up to `corner_count` corners, sized to stay in the CPU cache."""
    corner_count = max(corner_count, 4)
    block_rows = _BLOCK_ROWS if corner_count <= _MAX_FULL_BLOCK_CORNERS else _SHORT_BLOCK_ROWS
    return KernelWorkspace(
        cells=np.zeros(block_rows, np.uint32),
        corner_offsets=np.zeros(corner_count, np.uint32),
        memberships=np.zeros((corner_count, block_rows), dtype),
        fractions=np.zeros(block_rows, dtype),
        buffer=np.zeros((4, block_rows), dtype),
    )


def allocate_cell_sums(cell_count: int, dtype: DTypeLike) -> Array:
    """Return a zeroed, aligned, flat accumulator for `scatter_rows`, laid out as (cell_count + 1, 2, statistics).

    Each cell has separate sums for the rows on either side of its node along the last axis. A row therefore updates
    two cells with one vector operation that never partially overlaps another, which would stall store forwarding.
    """
    item_size = np.dtype(dtype).itemsize
    storage = np.zeros((cell_count + 2) * 2 * SIDE_BYTES // item_size, dtype)
    padding_bytes = (SIDE_BYTES - storage.ctypes.data) % (2 * SIDE_BYTES)
    return storage[padding_bytes // item_size : (padding_bytes - 2 * SIDE_BYTES) // item_size]


def reduce_cell_sums(sums: Array) -> Array:
    """Add the two sides of each cell in an accumulator from `allocate_cell_sums`; return shape (cells, statistics)."""
    statistic_count = SIDE_BYTES // sums.itemsize
    side_totals = np.asarray(sums[: -2 * statistic_count] + sums[statistic_count:-statistic_count])
    return side_totals.reshape(-1, 2 * statistic_count)[:, :statistic_count]


@subroutine
def _apply_basis(basis: int, buffer: Array, row_count: int) -> None:
    """Convert the fractional positions in `buffer[1]` to the transfer ratios of `basis`.

    Afterward, `buffer[k]` is the fraction of the membership reaching node k - 1 that passes on to node k. For
    `TRIANGLE`, that is the fractional position itself.
    """
    if basis == COSINE:
        for i in range(row_count):
            # sin²(πt/2) by its Taylor series around the nearer node, because a call to `cos` would not vectorize.
            t = buffer[1, i]
            distance = t if t < 0.5 else 1 - t
            series = 0.0
            for coefficient in _SINE_COEFFICIENTS:
                series = series * (distance * distance) + coefficient
            squared_sine = series * distance * series * distance
            buffer[1, i] = squared_sine if t < 0.5 else 1 - squared_sine
    elif basis == PULSE:
        for i in range(row_count):
            buffer[1, i] = 1.0 if buffer[1, i] >= 0.5 - _SNAP_TOLERANCE else 0.0
    elif basis == BSPLINE:
        for i in range(row_count):
            t = buffer[1, i]
            first_weight = (1 - t) ** 3 / 6
            third_weight = 2 / 3 - (1 - t) ** 2 * (1 + t) / 2
            fourth_weight = t**3 / 6
            buffer[1, i] = 1 - first_weight
            buffer[2, i] = (third_weight + fourth_weight) / (1 - first_weight)
            buffer[3, i] = fourth_weight / (third_weight + fourth_weight)


@subroutine
def locate_rows(
    x: Array, start: int, row_count: int, axes: Array, bases: Array | None, workspace: KernelWorkspace
) -> int:
    """Fill `workspace` with the cells and memberships of a block of rows, and return the corner count per row.

    Args:
        x: The inputs, shape (columns, rows).
        start: The index of the block's first row.
        row_count: The number of rows in the block.
        axes: The grid's `AXIS_DTYPE` records.
        bases: One basis code per axis. None means `TRIANGLE`, and prunes the other bases at compile time.
        workspace: The destination.
    """
    cells, corner_offsets, memberships, fractions, buffer = workspace
    float_type = buffer.dtype.type
    # `gather_vector` reads whole vectors, so the padding rows after the last one need a valid cell index too.
    for i in range((row_count + LANE_COUNT - 1) & -LANE_COUNT):
        cells[i] = 0
        memberships[0, i] = 1
    corner_count = 1
    stride = 1
    axis_index = len(axes)
    while axis_index:
        axis_index -= 1
        axis = axes[axis_index]
        support_size = 2
        if bases is not None and bases[axis_index] == BSPLINE:
            support_size = 4
        column = axis["column"]
        origin = float_type(axis["origin"])
        scale = float_type(axis["scale"])
        max_position = float_type(axis["top"])
        max_first_node = float_type(axis["size"] - support_size)
        for i in range(row_count):
            position = (x[column, np.uintp(start + i)] - origin) * scale
            position = float_type(0) if position < float_type(0) else position
            position = max_position if position > max_position else position
            position = position if position == position else max_first_node + float_type(1)
            node = np.int32(position if position < max_first_node else max_first_node)
            cells[i] += np.uint32(node) * np.uint32(stride)
            fraction = position - float_type(node)
            if bases is not None:
                # Rounding error must not give a row that lies on a node a nonzero membership in the next cell.
                fraction = 0.0 if fraction < _SNAP_TOLERANCE else 1.0 if fraction > 1 - _SNAP_TOLERANCE else fraction
            buffer[1, i] = fraction
        if bases is not None:
            _apply_basis(bases[axis_index], buffer, row_count)
        if stride == 1:
            for i in range(row_count):
                fractions[i] = buffer[1, i] if support_size == 2 else float_type(0)
            support_size = 1 if support_size == 2 else support_size
        # Each new corner takes its fraction of the preceding corner's membership, and leaves it the remainder.
        for corner in range(corner_count * (support_size - 1)):
            next_corner = corner + corner_count
            corner_offsets[next_corner] = corner_offsets[corner] + stride
            ratio_index = 1 if bases is None else next_corner // corner_count
            for i in range(row_count):
                membership = memberships[corner, i]
                memberships[next_corner, i] = membership * buffer[ratio_index, i]
                memberships[corner, i] = membership * (float_type(1) - buffer[ratio_index, i])
        corner_count *= support_size
        stride *= axis["size"]
    return corner_count


@kernel
def scatter_rows(
    rows: RowWindow,
    axes: Array,
    bases: Array | None,
    values: tuple[Array, Array],
    sums: Array,
    workspace: KernelWorkspace,
) -> None:
    """Add Σ gA and Σ A of `rows` to each cell of `sums` and, in float32, also Σ hA and Σ (gA)².

    Args:
        rows: The rows to add.
        axes: The grid's `AXIS_DTYPE` records.
        bases: One basis code per axis, or None for `TRIANGLE`.
        values: The pair (g, h), each of shape (outputs, rows). An h of shape (0, 0) stands for all ones.
        sums: An accumulator from `allocate_cell_sums`, with all the cells of one output before those of the next.
        workspace: This thread's workspace.
    """
    x, start, stop = rows
    g, h = values
    cells = workspace.cells
    cell_count = 1
    for j in range(len(axes)):
        cell_count *= axes[j]["size"]
    while start < stop:
        row_count = len(cells) if len(cells) < stop - start else stop - start
        corner_count = locate_rows(x, start, row_count, axes, bases, workspace)
        for output in range(len(g)):
            block = slice(start, start + row_count)
            scatter_block(sums, output * cell_count, workspace, corner_count, (g[output, block], h[output, block]))
        start += row_count


@kernel
def gather_components(
    rows: RowWindow, grids: PackedGrids, bases: Array | None, out: Array, workspace: KernelWorkspace
) -> None:
    """Add Σ F·A of each grid at `rows` to that grid's outputs in `out`, shape (outputs of all the grids, rows).

    If a grid's last axis is a B-spline, the kernel reads one element past its components, so that element must exist.
    """
    x, start, stop = rows
    records, all_axes, components, output_count = grids
    block_rows = len(workspace.cells)
    for grid_index in range(len(records)):
        grid = records[grid_index]
        axes = all_axes[grid_index][: grid["order"]]
        cell_count = 1
        for j in range(len(axes)):
            cell_count *= axes[j]["size"]
        block_start = start
        while block_start < stop:
            row_count = block_rows if block_rows < stop - block_start else stop - block_start
            corner_count = locate_rows(x, block_start, row_count, axes, bases, workspace)
            for output in range(output_count):
                for vector in range((row_count + LANE_COUNT - 1) // LANE_COUNT):
                    gather_vector(
                        components, grid["start"] + output * cell_count, workspace, vector * LANE_COUNT, corner_count
                    )
                out_index = grid["slot"] + output
                for i in range(row_count):
                    out[out_index, np.uintp(block_start + i)] += workspace.buffer[0, i]
            block_start += row_count


@kernel
def _interpolate_block(values: Array, knots: Array, knot_values: Array, slopes: Array, out: Array) -> None:
    low, high = knots[0], knots[len(knots) - 1]
    for i in range(len(values)):
        value = values[i]
        value = low if value < low else value
        value = high if value > high else value
        search_start = 0
        while search_start + _KNOT_SEARCH_STRIDE < len(slopes) and knots[search_start + _KNOT_SEARCH_STRIDE] <= value:
            search_start += _KNOT_SEARCH_STRIDE
        search_stop = (
            search_start + _KNOT_SEARCH_STRIDE if search_start + _KNOT_SEARCH_STRIDE < len(slopes) else len(slopes)
        )
        # Counting vectorizes; a binary search would mispredict a branch at every step and take five times as long.
        left_knot = search_start
        for k in range(search_start + 1, search_stop):
            left_knot += knots[np.uintp(k)] <= value
        segment = np.uintp(left_knot)
        out[i] = knot_values[segment] + (value - knots[segment]) * slopes[segment]


def interpolate_linear(values: Array, knots: Array, knot_values: Array, out: Array) -> None:
    """Write to `out` the linear interpolant of (`knots`, `knot_values`) at `values`; constant beyond the end knots."""
    slopes = np.diff(knot_values) / np.diff(knots) if len(knots) > 1 else np.zeros(1)
    for start in range(0, len(values), _INTERPOLATION_BLOCK_ROWS):
        block = slice(start, start + _INTERPOLATION_BLOCK_ROWS)
        _interpolate_block(as_kernel_array(values[block]), knots, knot_values, slopes, out[block])


def bin_values(edges: Array, values: Array) -> Array:
    """Return the number of `edges` <= each value, as uint8; 0 for NaN. `edges` has up to 255 increasing numbers."""
    bins = np.zeros(len(values), np.uint8)
    buffer = np.empty(min(len(values), _INTERPOLATION_BLOCK_ROWS), np.float32)
    # A step function is an interpolant with zero slopes, so this needs no additional kernel.
    knots = np.append(np.nextafter(edges[:1], -np.inf), edges)
    knot_bins = np.arange(len(edges) + 1.0)
    for start in range(0, len(values) if len(edges) else 0, _INTERPOLATION_BLOCK_ROWS):
        block = as_kernel_array(values[start : start + _INTERPOLATION_BLOCK_ROWS])
        _interpolate_block(block, knots, knot_bins, 0 * knot_bins, buffer[: len(block)])
        bins[start : start + _INTERPOLATION_BLOCK_ROWS] = np.fmax(buffer[: len(block)], 0)
    return bins


def as_kernel_array(array: Array) -> Array:
    """Return `array` as C-contiguous, writable float64, because any other array type would recompile the kernels."""
    flags = array.flags
    if flags.c_contiguous and flags.writeable and array.dtype == float:
        return array
    return np.array(array, float, order="C")
