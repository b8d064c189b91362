"""SIMD scatter and gather operations in LLVM IR. The compiler cannot vectorize them, because they address indirectly.

Both read a `kernels.KernelWorkspace` that `kernels.locate_rows` has filled. In this module, `builder` is an llvmlite
`IRBuilder`, and the `_emit_*` functions append instructions to it and return the resulting IR value.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANE_COUNT = 8
"""The number of rows that `gather_vector` evaluates at once."""

SIDE_BYTES = 16
"""The size of the statistics of one side of a cell: two float64 values, or four float32 values."""

GRADIENT_SUM, MEMBERSHIP_SUM, HESSIAN_SUM, SQUARED_GRADIENT_SUM = range(4)
"""The indices of a cell's statistics: Σ gA, Σ A and, in float32 only, Σ hA and Σ (gA)²."""


def _emit_multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """Emit left · right + addend, which LLVM may fuse into one instruction."""
    return builder.fadd(builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])


def _emit_shuffle(builder: Any, left: Any, right: Any, lane_indices: Sequence[int]) -> Any:
    """Emit the vector of the lanes at `lane_indices` in the concatenation of `left` and `right`."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lane_indices)), list(lane_indices))
    return builder.shuffle_vector(left, right, mask)


def _emit_broadcast(builder: Any, value: Any, lane_count: int) -> Any:
    """Emit a vector with `value` in each of `lane_count` lanes."""
    single_lane = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, ir.IntType(32)(0))
    return _emit_shuffle(builder, single_lane, single_lane, [0] * lane_count)


def _emit_vector_pointer(builder: Any, data: Any, index: Any, vector_type: Any) -> Any:
    """Emit the address of `data[index]`, as a pointer to `vector_type`."""
    return builder.bitcast(builder.gep(data, [index]), vector_type.as_pointer())


def _unpack_workspace(context: Any, builder: Any, workspace_type: Any, workspace: Any) -> list[Any]:
    """Return Numba's array structure for each field of `workspace`."""
    return [
        context.make_array(array_type)(context, builder, builder.extract_value(workspace, j))
        for j, array_type in enumerate(workspace_type)
    ]


def _emit_load(builder: Any, data: Any, index: Any) -> Any:
    """Emit `data[index]`."""
    return builder.load(builder.gep(data, [index]))


def _emit_index_load(builder: Any, indices: Any, position: Any) -> Any:
    """Emit `indices[position]`, zero-extended to the type of `position`."""
    return builder.zext(_emit_load(builder, indices.data, position), position.type)


def _emit_row_coefficients(builder: Any, fraction: Any, g: Any, h: Any, statistic_count: int) -> tuple[Any, Any]:
    """Emit a row's increments to its two cells along the last axis, as coefficients of the corner membership A.

    Returns:
        The vector of coefficients of A, and that of A², which is None if a cell has only two statistics.
    """
    lane_count = 2 * statistic_count
    vector_type = ir.VectorType(g.type, lane_count)
    signs = vector_type([-1] * statistic_count + [1] * statistic_count)
    lower_cell_mask = vector_type([1] * statistic_count + [0] * statistic_count)
    # 1 - fraction in the lanes of the lower cell, and fraction in those of the upper cell.
    memberships = _emit_multiply_add(builder, _emit_broadcast(builder, fraction, lane_count), signs, lower_cell_mask)

    def blend_lanes(left: Any, right: Any, statistic: int) -> Any:
        """Emit `left` with the lanes of one `statistic` taken from `right`."""
        lane_indices = [k + lane_count if k % statistic_count == statistic else k for k in range(lane_count)]
        return _emit_shuffle(builder, left, right, lane_indices)

    factors = blend_lanes(_emit_broadcast(builder, g, lane_count), vector_type([1] * lane_count), MEMBERSHIP_SUM)
    if statistic_count == 2:
        return builder.fmul(memberships, factors), None
    products = builder.fmul(memberships, blend_lanes(factors, _emit_broadcast(builder, h, lane_count), HESSIAN_SUM))
    linear = blend_lanes(products, vector_type(None), SQUARED_GRADIENT_SUM)
    quadratic = blend_lanes(vector_type(None), builder.fmul(products, products), SQUARED_GRADIENT_SUM)
    return linear, quadratic


def _build_scatter_block(
    _typing_context: Any,
    sums_type: Any,
    _first_cell_type: Any,
    workspace_type: Any,
    _corner_count_type: Any,
    values_type: Any,
) -> Any:
    """Return the signature and the code generator of `scatter_block` for the Numba types of its arguments."""
    array_type = values_type[0]

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        sums, first_cell, workspace, corner_count, values = arguments
        float_type = context.get_value_type(sums_type.dtype)
        index_type = corner_count.type
        statistic_count = SIDE_BYTES * 8 // sums_type.dtype.bitwidth
        lane_count = 2 * statistic_count
        cells, corner_offsets, memberships, fractions, _ = _unpack_workspace(
            context, builder, workspace_type, workspace
        )
        g, h = (context.make_array(array_type)(context, builder, builder.extract_value(values, k)) for k in (0, 1))
        block_rows = builder.extract_value(memberships.shape, 1)
        vector_type = ir.VectorType(float_type, lane_count)
        sums_data = context.make_array(sums_type)(context, builder, sums).data
        # Vector k covers the upper side of cell k and the lower side of cell k + 1.
        side_pairs = builder.gep(
            _emit_vector_pointer(builder, sums_data, index_type(statistic_count), vector_type), [first_cell]
        )
        # If h is empty, every row reads the same constant 1, so that the loop needs no branch.
        has_h = builder.icmp_signed("!=", h.nitems, index_type(0))
        h_data = builder.select(has_h, h.data, cgutils.alloca_once_value(builder, float_type(1)))

        def emit_row_loop(first_corner: Any, unroll_count: int) -> None:
            """Emit a loop that adds every row to `unroll_count` consecutive corners."""
            corners = [builder.add(first_corner, index_type(k)) for k in range(unroll_count)]
            corner_sums = [
                builder.gep(side_pairs, [_emit_index_load(builder, corner_offsets, corner)]) for corner in corners
            ]
            corner_memberships = [
                builder.gep(memberships.data, [builder.mul(corner, block_rows)]) for corner in corners
            ]
            with cgutils.for_range(builder, g.nitems) as (i, _):
                cell = _emit_index_load(builder, cells, i)
                fraction = _emit_load(builder, fractions.data, i)
                row_h = _emit_load(builder, h_data, builder.and_(i, builder.sext(has_h, index_type)))
                row_g = _emit_load(builder, g.data, i)
                linear, quadratic = _emit_row_coefficients(builder, fraction, row_g, row_h, statistic_count)
                for sums_pointer, memberships_pointer in zip(corner_sums, corner_memberships, strict=True):
                    membership = _emit_broadcast(builder, _emit_load(builder, memberships_pointer, i), lane_count)
                    address = builder.gep(sums_pointer, [cell])
                    factors = (
                        linear if quadratic is None else _emit_multiply_add(builder, membership, quadratic, linear)
                    )
                    total = _emit_multiply_add(builder, membership, factors, builder.load(address, align=4))
                    builder.store(total, address, align=4)

        # The corner count is 1, 2 or a multiple of 4. Unroll, because a per-row loop would cost as much as the sums.
        for unroll_count in (1, 2):
            with builder.if_then(builder.icmp_signed("==", corner_count, index_type(unroll_count))):
                emit_row_loop(index_type(0), unroll_count)
        corner_stop = builder.and_(corner_count, index_type(-4))
        with cgutils.for_range_slice(builder, index_type(0), corner_stop, index_type(4)) as (first_corner, _):
            emit_row_loop(first_corner, 4)
        return context.get_dummy_value()

    return numba.void(sums_type, numba.intp, workspace_type, numba.intp, values_type), generate_code


def _build_gather_vector(
    _typing_context: Any,
    components_type: Any,
    _first_cell_type: Any,
    workspace_type: Any,
    _first_row_type: Any,
    _corner_count_type: Any,
) -> Any:
    """Return the signature and the code generator of `gather_vector` for the Numba types of its arguments."""

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        components, first_cell, workspace, first_row, corner_count = arguments
        components_data = context.make_array(components_type)(context, builder, components).data
        cells, corner_offsets, memberships, fractions, buffer = _unpack_workspace(
            context, builder, workspace_type, workspace
        )
        float_type = context.get_value_type(components_type.dtype)
        index_type = first_row.type
        vector_type = ir.VectorType(float_type, LANE_COUNT)
        pair_type = ir.VectorType(float_type, 2)
        block_rows = builder.extract_value(memberships.shape, 1)
        row_pointers = []
        for lane in range(LANE_COUNT):
            cell = _emit_index_load(builder, cells, builder.add(first_row, index_type(lane)))
            row_pointers.append(builder.gep(components_data, [builder.add(first_cell, cell)]))
        # The sums for the lower and the upper node along the last axis.
        side_totals = [cgutils.alloca_once_value(builder, vector_type(None)) for _ in range(2)]
        with cgutils.for_range(builder, corner_count) as (corner, _):
            corner_offset = _emit_index_load(builder, corner_offsets, corner)
            membership_index = builder.add(builder.mul(corner, block_rows), first_row)
            # Adjacent nodes along the last axis are adjacent in memory, so one load fetches both.
            vectors = [
                builder.load(_emit_vector_pointer(builder, pointer, corner_offset, pair_type), align=4)
                for pointer in row_pointers
            ]
            while len(vectors) > 2:
                all_lanes = range(2 * vectors[0].type.count)
                vectors = [
                    _emit_shuffle(builder, left, right, all_lanes)
                    for left, right in zip(vectors[::2], vectors[1::2], strict=True)
                ]
            weights = builder.load(
                _emit_vector_pointer(builder, memberships.data, membership_index, vector_type), align=4
            )
            for side, total in enumerate(side_totals):
                values = _emit_shuffle(builder, vectors[0], vectors[1], range(side, 2 * LANE_COUNT, 2))
                builder.store(_emit_multiply_add(builder, weights, values, builder.load(total)), total)
        fraction = builder.load(_emit_vector_pointer(builder, fractions.data, first_row, vector_type), align=4)
        lower_term = builder.fmul(builder.load(side_totals[0]), builder.fsub(vector_type([1] * LANE_COUNT), fraction))
        interpolated = _emit_multiply_add(builder, builder.load(side_totals[1]), fraction, lower_term)
        builder.store(interpolated, _emit_vector_pointer(builder, buffer.data, first_row, vector_type), align=4)
        return context.get_dummy_value()

    return numba.void(components_type, numba.intp, workspace_type, numba.intp, numba.intp), generate_code


scatter_block: Callable[..., None] = intrinsic(_build_scatter_block)
"""`scatter_block(sums, first_cell, workspace, corner_count, (g, h))`.

Add gA, A, hA and (gA)² of each row in `workspace` to its cells in `sums`, whose indices are offset by `first_cell`.
"""

gather_vector: Callable[..., None] = intrinsic(_build_gather_vector)
"""`gather_vector(components, first_cell, workspace, first_row, corner_count)`.

Write Σ components[first_cell + cell]·A of `LANE_COUNT` rows to `workspace.buffer[0]`, starting at `first_row`.
"""
