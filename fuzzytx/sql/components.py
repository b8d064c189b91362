"""SQL that looks up the components of each row's active cells, and sums them weighted by membership.

Components are written as integer multiples of one scale, which is shorter than floating-point literals.
"""

import numpy as np

from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.sql.dialects import Dialect
from fuzzytx.sql.syntax import format_literal, format_values_clause, pack_integers

# Numbers per packed string. More give fewer literals to parse, but all take the width of the longest.
_NUMBERS_PER_CHUNK = 128
# The floor on cells per packed string, so that a model with many outputs does not get a row per cell.
_MIN_CELLS_PER_CHUNK = 8
# Bits kept below the largest component's leading bit. More would lengthen the query, or exceed a double's exact range.
_FLOAT32_FRACTION_BITS = 36
_FLOAT64_FRACTION_BITS = 51


def build_component_sum_ctes(prefix: str, components: FloatArray, dialect: Dialect) -> dict[str, str]:
    """Return the CTEs from `{prefix}_touched` to `{prefix}_sums`.

    The first has the row number r, a cell index and its weight w. The last has r and one sum per output: s0, s1, ...

    Args:
        prefix: The prefix of the CTE names.
        components: Shape (cells, outputs).
        dialect: Decides between an array lookup and a join.
    """
    integers, scale = _quantize_components(components)
    source = f"{prefix}_touched"
    if dialect.has_arrays:
        ctes = {}
        lookups = [
            f"(CAST('{{{','.join(map(str, output))}}}' AS BIGINT[]))[cell + 1]" for output in integers.T.tolist()
        ]
    else:
        ctes = _build_cell_table_ctes(prefix, integers)
        lookups = [f"v{k}" for k in range(integers.shape[1])]
        source += f" CROSS JOIN {prefix}_cells WHERE place = cell"
    sums = ",\n".join(f"{format_literal(scale)} * sum(w * {lookup}) AS s{k}" for k, lookup in enumerate(lookups))
    return ctes | {f"{prefix}_sums AS MATERIALIZED": f"SELECT r, {sums}\nFROM {source} GROUP BY r"}


def _build_cell_table_ctes(prefix: str, integers: IntArray) -> dict[str, str]:
    """Return the CTEs up to `{prefix}_cells`, which has each cell's index and its values v0, v1, ...

    Chunks of consecutive cells are packed into strings, which parse far faster than a row per cell.
    """
    output_count = integers.shape[1]
    chunk_size = max(_MIN_CELLS_PER_CHUNK, _NUMBERS_PER_CHUNK // output_count)
    chunks = np.pad(integers, [(0, -len(integers) % chunk_size), (0, 0)]).reshape(-1, chunk_size * output_count)
    chunk_rows = []
    for k, chunk in enumerate(chunks):
        # An all-zero chunk adds nothing, but VALUES needs at least one row.
        if k == 0 or chunk.any():
            width = max(len(str(chunk.min())), len(str(chunk.max())))
            chunk_rows.append((k * chunk_size, width, pack_integers(chunk, width)))
    unpacked_columns = [
        f"CAST(substr(digits, 1 + (step * {output_count} + {k}) * width, width) AS DOUBLE) AS v{k}"
        for k in range(output_count)
    ]
    return {
        f"{prefix}_runs(first_place, width, digits) AS": format_values_clause(chunk_rows),
        f"{prefix}_steps(step) AS": format_values_clause([(offset,) for offset in range(chunk_size)]),
        f"{prefix}_cells AS MATERIALIZED": (
            f"SELECT first_place + step AS place, {', '.join(unpacked_columns)}\n"
            f"FROM {prefix}_runs CROSS JOIN {prefix}_steps"
        ),
    }


def _quantize_components(components: FloatArray) -> tuple[IntArray, float]:
    """Return `components` as integer multiples of a scale, and that scale: the largest lossless power of two."""
    fraction_bits = _FLOAT32_FRACTION_BITS if components.dtype == np.float32 else _FLOAT64_FRACTION_BITS
    scale = 2.0 ** (np.floor(np.log2(float(np.abs(components).max()) or 1)) - fraction_bits)
    integers = np.rint(components.astype(float) / scale).astype(np.int64)
    set_bits = int(np.bitwise_or.reduce(integers, axis=None))
    # The lowest set bit is the largest power of two that divides them all.
    common_divisor = (set_bits & -set_bits) or 1
    return integers // common_divisor, float(scale * common_divisor)
