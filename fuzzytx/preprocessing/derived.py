"""Features that are computed from several encoded inputs: formulas, and the sparse term on identifier columns.

In every method, `x` holds the encoded inputs, shape (input_count, row_count).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fuzzytx.core.arrays import Array, FloatArray, IntArray

type Operation = Literal["ratio", "product", "sum", "distance"]

EARTH_DIAMETER_KM = 12_742
DISTANCE_STEPS_PER_KM = 10_000
"""A distance is rounded, since trigonometric functions differ in their last bits between NumPy and the databases."""


def apply_operation(operation: Operation, operands: Sequence[Array], coefficient: Array | float = 1) -> Array:
    """Return a / b, a · b, a + coefficient · b, or the distance in km between two (latitude, longitude) points.

    The arguments broadcast. The result is not finite where it is undefined.
    """
    with np.errstate(all="ignore"):
        if operation == "distance":
            latitude, longitude, other_latitude, other_longitude = (np.radians(values) for values in operands)
            haversine = (
                np.sin((other_latitude - latitude) / 2) ** 2
                + np.cos(latitude) * np.cos(other_latitude) * np.sin((other_longitude - longitude) / 2) ** 2
            )
            distance = EARTH_DIAMETER_KM * np.arcsin(np.sqrt(haversine.clip(0, 1)))
            return np.asarray(np.floor(distance * DISTANCE_STEPS_PER_KM + 0.5) / DISTANCE_STEPS_PER_KM)
        first, second = operands
        if operation == "sum":
            return np.asarray(first + coefficient * second)
        return np.asarray(first / second if operation == "ratio" else first * second)


@dataclass(frozen=True)
class Formula:
    """An `apply_operation` of some inputs.

    Attributes:
        operation: The operation.
        operands: The indices of its inputs.
        coefficient: The factor of the second operand in a sum. It is -1 for a difference.
        references: A typical value of each operand, from which its share of the contribution is measured.
    """

    operation: Operation
    operands: tuple[int, ...]
    coefficient: float = 1
    references: tuple[float, ...] = ()

    def compute_values(self, x: Sequence[Array] | Array) -> FloatArray:
        """Return the feature, with NaN where an operand is missing or the result is undefined."""
        operands = [np.asarray(x[j], float) for j in self.operands]
        values = apply_operation(self.operation, operands, self.coefficient)
        return np.where(np.isfinite(values) & np.isfinite(operands).all(axis=0), values, np.nan)

    def compute_influences(self, x: FloatArray) -> FloatArray:
        """Return how far the feature moves if each operand is set to its reference, shape (operands, row_count).

        Where the feature is undefined, the operands that are missing, or else a zero divisor, have all the influence.
        """
        operands = x[list(self.operands)]
        values = apply_operation(self.operation, list(operands), self.coefficient)
        influences = np.empty_like(operands)
        for k, reference in enumerate(self.references):
            replaced = [np.array(reference) if i == k else operand for i, operand in enumerate(operands)]
            with np.errstate(all="ignore"):
                influences[k] = np.abs(values - apply_operation(self.operation, replaced, self.coefficient))
        causes = np.isnan(operands)
        causes[-1] |= (operands[-1] == 0) & (self.operation == "ratio")
        return np.where(causes.any(axis=0), causes, np.nan_to_num(influences, posinf=0))

    def format_name(self, input_names: Sequence[str]) -> str:
        """Return the formula as text, such as "delivered - ordered"."""
        names = [input_names[j] for j in self.operands]
        if self.operation == "distance":
            return f"distance_km({', '.join(names)})"
        if self.operation != "sum":
            return f"{names[0]} {'/' if self.operation == 'ratio' else '*'} {names[1]}"
        factor = "" if abs(self.coefficient) == 1 else f"{abs(self.coefficient):g} * "
        return f"{names[0]} {'-' if self.coefficient < 0 else '+'} {factor}{names[1]}"


def compute_combination_keys(x: Sequence[Array] | Array, combination: Sequence[int], radix: int) -> IntArray:
    """Return one integer per row for the category codes of the inputs in `combination`. A missing code is radix - 1."""
    keys = np.zeros(len(x[0]), np.int64)
    for j in combination:
        keys = keys * radix + np.nan_to_num(x[j], nan=radix - 1).astype(np.int64)
    return keys


@dataclass(frozen=True, eq=False)
class CombinationScore:
    """The sum of the weights of a row's levels, pairs of levels and triples of levels in some categorical inputs.

    Attributes:
        combinations: The input indices of each set of one to three inputs.
        radix: The base of `compute_combination_keys`.
        keys: For each combination, the sorted keys that have a weight.
        weights: For each combination, the weight of each key.
        output_name: The class that the score is for, if there are three or more; otherwise empty.
    """

    combinations: tuple[tuple[int, ...], ...]
    radix: int
    keys: tuple[IntArray, ...]
    weights: tuple[Array, ...]
    output_name: str = ""

    @property
    def operands(self) -> tuple[int, ...]:
        """The indices of the inputs."""
        return tuple(sorted({j for combination in self.combinations for j in combination}))

    def compute_values(self, x: Sequence[Array] | Array) -> FloatArray:
        """Return the score of each row."""
        return np.asarray(sum(self._look_up_weights(x, k) for k in range(len(self.combinations))))

    def compute_influences(self, x: FloatArray) -> FloatArray:
        """Return the size of each operand's part of the score, shape (operands, row_count)."""
        parts = np.zeros_like(x)
        for k, combination in enumerate(self.combinations):
            parts[list(combination)] += self._look_up_weights(x, k) / len(combination)
        return np.abs(parts[list(self.operands)])

    def format_name(self, input_names: Sequence[str]) -> str:
        """Return a name that lists the inputs."""
        suffix = f" for {self.output_name}" if self.output_name else ""
        return f"combinations({', '.join(input_names[j] for j in self.operands)}){suffix}"

    def _look_up_weights(self, x: Sequence[Array] | Array, combination_index: int) -> FloatArray:
        keys = self.keys[combination_index]
        row_keys = compute_combination_keys(x, self.combinations[combination_index], self.radix)
        positions = np.searchsorted(keys, row_keys).clip(max=len(keys) - 1)
        return np.where(keys[positions] == row_keys, self.weights[combination_index][positions].astype(float), 0)


type DerivedFeature = Formula | CombinationScore


def distribute_derived_values(derived: Sequence[DerivedFeature], values: FloatArray, x: FloatArray) -> FloatArray:
    """Add the contributions of the `derived` features to those of their operands, in proportion to their influence.

    Args:
        derived: The features that follow the inputs.
        values: Contributions, shape (input_count + len(derived), output_count, row_count).
        x: The features, of which the inputs are read.

    Returns:
        The contributions of the inputs, with the same sum.
    """
    input_count = len(values) - len(derived)
    distributed = values[:input_count].copy()
    for feature, feature_values in zip(derived, values[input_count:], strict=True):
        influences = feature.compute_influences(x)
        influences = np.where(influences.any(axis=0), influences, 1)
        distributed[list(feature.operands)] += (influences / influences.sum(axis=0))[:, None] * feature_values
    return distributed
