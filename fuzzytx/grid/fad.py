"""FAD, the attribute dependency algorithm (survey, section 3.1).

The partitions are refined one node at a time until the in-sample index of determinacy exceeds a threshold, which
establishes a dependency, or until a cell is empty.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fuzzytx.core import accumulate, determinacy
from fuzzytx.core.arrays import FloatArray
from fuzzytx.grid import refinement
from fuzzytx.grid.grid_model import GridModel, GridSpec

# The determinacy threshold: a higher one needs a finer grid, which is less likely to be dense.
DEFAULT_ALPHA = 0.8


class FadStep(NamedTuple):
    """One refinement step. The field names are the columns of the `steps` table.

    A value is None or NaN if the step failed before computing it.
    """

    nodes: str
    cells: float
    empty_cells: int | None
    determinacy: float


@dataclass(frozen=True)
class FadFit:
    """The result of FAD.

    Attributes:
        model: The last dense grid or, if none was dense, the first grid with its empty cells imputed. None if the
            first grid has more cells than the rows can cover.
        node_counts: The node count per feature of `model`.
        steps: Every refinement step, in order.
        failure: Why no dependency was established, or None if one was.
    """

    model: GridModel | None
    node_counts: list[int]
    steps: list[FadStep]
    failure: str | None


def fit_fad(
    x: FloatArray, y: FloatArray, spec: GridSpec, alpha: float, fixed_node_counts: Sequence[int] | None = None
) -> FadFit:
    """Refine the partitions until the index of determinacy (15) exceeds `alpha`.

    Args:
        x: The features, shape (feature_count, row_count).
        y: The target, shape (row_count,).
        spec: The grid, apart from its node counts.
        alpha: The determinacy threshold.
        fixed_node_counts: A node count per feature. If it is not None, only that grid is evaluated.
    """
    model = None
    model_node_counts: list[int] = []
    steps: list[FadStep] = []
    for node_counts in refinement.iter_node_counts(spec, fixed_node_counts):
        label = refinement.format_node_counts(node_counts)
        cell_count = refinement.count_cells_as_float(spec, node_counts)
        if failure := refinement.find_coverage_failure(spec, node_counts, len(y)):
            steps.append(FadStep(label, cell_count, None, math.nan))
            return FadFit(model, model_node_counts, steps, failure)
        sums = accumulate(x.T, y, spec.build_partitions(node_counts), degree=spec.degree)
        if sums.dense or model is None:
            model = GridModel.from_sums(sums, spec.category_counts)
            model_node_counts = node_counts
        if failure := refinement.find_density_failure(spec, node_counts, sums):
            steps.append(FadStep(label, cell_count, sums.empty_cells, math.nan))
            return FadFit(model, model_node_counts, steps, failure)
        steps.append(FadStep(label, cell_count, 0, determinacy(y, model.predict(x)[0])))
        if steps[-1].determinacy > alpha:
            return FadFit(model, model_node_counts, steps, None)
    failure = f"at {label} nodes, the last tried, determinacy is {steps[-1].determinacy:.3f}, not above {alpha:g}"
    return FadFit(model, model_node_counts, steps, failure)
