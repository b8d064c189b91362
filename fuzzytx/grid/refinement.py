"""The refinement schedule and the density tests that FAD and MFC share.

Both start at three nodes on every numeric axis and add one node a step, for as long as the rows are dense with respect
to the partition, which means that no cell is empty.
"""

import math
from collections.abc import Iterator, Sequence

from fuzzytx.core import Sums
from fuzzytx.grid.grid_model import GridSpec

# The papers' first partition.
_INITIAL_NODES = 3
# Bounds the run time where the grid stays dense, since every step is a full fit.
MAX_NODES = 500
# A cell count is an unbounded int, and float() overflows above about 1.8e308.
_MAX_REPORTED_CELLS = 10**300
# From this count on, a power of ten is easier to read than the digits.
_SCIENTIFIC_NOTATION_THRESHOLD = 10**12


def iter_node_counts(spec: GridSpec, fixed_node_counts: Sequence[int] | None) -> Iterator[list[int]]:
    """Yield each step's node count per feature, coarsest first, or only `fixed_node_counts` if it is not None."""
    if fixed_node_counts is not None:
        yield list(fixed_node_counts)
        return
    feature_count = len(spec.category_counts)
    initial_cell_count = spec.count_cells([_INITIAL_NODES] * feature_count)
    is_refinable = spec.count_cells([_INITIAL_NODES + 1] * feature_count) > initial_cell_count
    max_node_count = MAX_NODES if is_refinable else _INITIAL_NODES
    for node_count in range(_INITIAL_NODES, max_node_count + 1):
        yield [node_count] * feature_count


def format_node_counts(node_counts: Sequence[int]) -> str:
    """Return `3` if all the counts are equal, or else a list such as `4,3`."""
    return ",".join(map(str, node_counts if len(set(node_counts)) > 1 else node_counts[:1]))


def count_cells_as_float(spec: GridSpec, node_counts: Sequence[int]) -> float:
    """Return the number of cells for the `steps` table, capped so that it fits a float."""
    return float(min(spec.count_cells(node_counts), _MAX_REPORTED_CELLS))


def find_coverage_failure(spec: GridSpec, node_counts: Sequence[int], row_count: int) -> str | None:
    """Return a failure reason if `row_count` rows cannot make the grid dense, whatever their values.

    A row has non-zero membership in at most 2 nodes of a numeric axis, or 4 with the B-spline basis.
    """
    cell_count = spec.count_cells(node_counts)
    support_size = 4 if spec.basis == "bspline" else 2
    numeric_feature_count = list(spec.category_counts).count(0)
    if cell_count <= row_count * support_size**numeric_feature_count:
        return None
    if cell_count < _SCIENTIFIC_NOTATION_THRESHOLD:
        cell_count_text = f"{cell_count:,}"
    else:
        cell_count_text = f"over 1e{int(math.log10(cell_count))}"
    return (
        f"at {format_node_counts(node_counts)} nodes there are {cell_count_text} cells, "
        f"more than {row_count:,} rows can touch"
    )


def find_density_failure(spec: GridSpec, node_counts: Sequence[int], sums: Sums, suffix: str = "") -> str | None:
    """Return a failure reason if `sums` has an empty cell. It ends with `suffix`, such as " of training fold 2"."""
    if sums.dense:
        return None
    verb = "holds" if sums.empty_cells == 1 else "hold"
    return (
        f"at {format_node_counts(node_counts)} nodes, {sums.empty_cells:,} of the "
        f"{spec.count_cells(node_counts):,} cells {verb} no row{suffix}"
    )
