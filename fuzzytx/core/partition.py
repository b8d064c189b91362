"""The fuzzy partition of one variable, and its translation to the uniform axis that the kernels expect."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from fuzzytx.core import kernels
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_list

Basis = Literal["cosine", "triangle", "bspline", "pulse"]
BASIS_CODES = {
    "cosine": kernels.COSINE,
    "triangle": kernels.TRIANGLE,
    "bspline": kernels.BSPLINE,
    "pulse": kernels.PULSE,
}

# Knots within this fraction of their range from a uniform grid differ by rounding only, and skip the interpolation.
_UNIFORM_TOLERANCE = 1e-14


@dataclass(frozen=True, eq=False)
class Partition:
    """Basic functions A_k on increasing nodes, with Σ_k A_k(x) = 1 for every x.

    Attributes:
        nodes: The nodes, finite and strictly increasing.
        basis: The shape of the basic functions: a raised "cosine", a "triangle", a cubic "bspline", or a "pulse",
            which assigns a value entirely to its nearest node.
        period: If set, in the units of `nodes`, values wrap around. Otherwise they are clipped to the outer nodes.
        missing: Whether NaN has an additional cell, after those of the nodes.
    """

    nodes: FloatArray
    basis: Basis = "cosine"
    period: float | None = None
    missing: bool = False

    def __post_init__(self) -> None:
        nodes = np.array(self.nodes, float)
        object.__setattr__(self, "nodes", nodes)
        if self.basis not in BASIS_CODES:
            raise UsageError(f"unknown basis {self.basis!r}.", f"choose from {format_list(BASIS_CODES)}.")
        if nodes.ndim != 1 or not len(nodes) or not np.isfinite(nodes).all() or (np.diff(nodes) <= 0).any():
            raise UsageError(
                "the nodes of a partition must be a non-empty 1-D array, finite and increasing; "
                f"got {np.array2string(nodes, separator=', ', threshold=8)}."
            )
        span = nodes[-1] - nodes[0]
        if self.period is not None and not span < self.period < np.inf:
            raise UsageError(
                f"period must be finite and greater than the span of the nodes, {span}; got {self.period}."
            )

    @classmethod
    def uniform(cls, low: float, high: float, count: int, basis: Basis = "cosine", missing: bool = False) -> Self:
        """Return a partition with nodes h = (high - low)/(count - 1) apart, or a single node if low equals high.

        Args:
            low: The first node.
            high: The last node.
            count: The number of nodes, at least 2.
            basis: The shape of the basic functions.
            missing: Whether to add a cell for NaN.
        """
        if count < 2 or not low <= high:
            raise UsageError(
                f"a uniform partition needs count >= 2 and low <= high; got count={count}, low={low}, high={high}."
            )
        return cls(np.unique(np.linspace(low, high, count)), basis, missing=missing)

    @classmethod
    def periodic(cls, period: float, count: int, basis: Basis = "cosine") -> Self:
        """Return a partition with evenly spaced nodes on a circle, the first at 0.

        Args:
            period: The circumference, such as 24 for hours.
            count: The number of nodes.
            basis: The shape of the basic functions.
        """
        return cls(np.arange(count) * period / count, basis, period)

    @classmethod
    def crisp(cls, levels: int, missing: bool = False) -> Self:
        """Return a partition with one cell per category code in [0, `levels`) and, if `missing`, one for NaN."""
        return cls(np.arange(levels, dtype=float), "pulse", missing=missing)

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.nodes) + self.missing

    @property
    def support_size(self) -> int:
        """The number of adjacent nodes in which a value can have nonzero membership."""
        return 4 if self.basis == "bspline" else 2

    @cached_property
    def padded_cell_indices(self) -> IntArray:
        """The cell of each node on the kernels' axis.

        The kernels handle no boundaries, periods or B-spline borders, so that axis is padded with repeated cells.
        """
        node_count = len(self.nodes)
        border = self.support_size // 2 - 1
        padded_nodes = np.arange(-border, max(len(self._knots), 2) + border)
        cells = padded_nodes.clip(0, node_count - 1) if self.period is None else padded_nodes % node_count
        missing_node_count = self.support_size - 1 if self.missing else 0
        return np.append(cells, np.full(missing_node_count, node_count))

    def build_axis_record(self, column: int) -> tuple[int, int, float, float, float]:
        """Return the `kernels.AXIS_DTYPE` record for a `column` that `map_to_uniform_axis` has processed."""
        knots = self._knots
        max_position = len(knots) - 1
        padded_size = len(self.padded_cell_indices)
        if max_position and self._is_uniform:
            return column, padded_size, knots[0], max_position / (knots[-1] - knots[0]), max_position
        return column, padded_size, 0.0, 1.0, max_position

    @property
    def has_identity_mapping(self) -> bool:
        """Whether `map_to_uniform_axis` leaves values unchanged."""
        return self.period is None and self._is_uniform

    def map_to_uniform_axis(self, values: FloatArray) -> None:
        """Map `values`, shape (rows,), in place to a non-periodic axis on which the nodes are evenly spaced."""
        if self.period is not None:
            values[:] = (values - self.nodes[0]) % self.period + self.nodes[0]
        if not self._is_uniform:
            kernels.interpolate_linear(values.copy(), self._knots, np.arange(len(self._knots), dtype=float), values)

    @cached_property
    def _knots(self) -> FloatArray:
        """The nodes, followed in a periodic partition by the first node of the next period."""
        return self.nodes if self.period is None else np.append(self.nodes, self.nodes[0] + self.period)

    @cached_property
    def _is_uniform(self) -> bool:
        knots = self._knots
        max_deviation = np.abs(knots - np.linspace(knots[0], knots[-1], len(knots))).max()
        return bool(max_deviation <= _UNIFORM_TOLERANCE * np.ptp(knots))
