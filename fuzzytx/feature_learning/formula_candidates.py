"""The formulas that are worth screening: operations on pairs of numbers, differences of dates, and distances."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core import metrics
from fuzzytx.core.arrays import Array, BoolArray, FloatArray, IntArray
from fuzzytx.preprocessing.derived import Formula, Operation, apply_operation
from fuzzytx.preprocessing.encoding import InputField

# The strongest inputs that are paired. The candidates grow with the square of these counts.
_MAX_NUMBERS = 36
_MAX_DATES = 8
_MAX_POINTS = 4
_MIN_DISTINCT_VALUES = 4  # The booster's own terms already resolve any function of an input with fewer values.
# A plain difference is tried for inputs whose standard deviations are within this factor, as with a shared unit.
_MAX_SCALE_RATIO = 3
_MAX_OPPOSITE_SIGN_FRACTION = 0.02  # A divisor may have a few codes such as -1 for an unknown value.
_COEFFICIENT_DIGITS = 2  # More would only make a formula harder to read.
_LATITUDE_NAME = re.compile(r"(?i:latitude|(?<![a-z])lat)(?![a-z])|(?<=[a-z])Lat(?![a-z])")
_LONGITUDE_NAME = re.compile(r"(?i:longitude|(?<![a-z])(?:long?|lng))(?![a-z])|(?<=[a-z])(?:Long?|Lng)(?![a-z])")


class Candidates(NamedTuple):
    """Formulas with one operation: the `operands` of each, shape (count, operand_count), and its coefficient."""

    operation: Operation
    operands: IntArray
    coefficients: FloatArray

    def take(self, indices: Array | slice) -> Candidates:
        """Return the formulas at `indices`."""
        return Candidates(self.operation, self.operands[indices], self.coefficients[indices])

    def compute_values(self, x: FloatArray) -> Array:
        """Return each formula's values for the inputs `x`, shape (count, row_count)."""
        return apply_operation(self.operation, [x[j] for j in self.operands.T], self.coefficients[:, None])


def list_candidates(fields: Sequence[InputField], x: FloatArray, ranked_indices: Sequence[int]) -> list[Candidates]:
    """Return the candidates on the inputs at `ranked_indices`, strongest first. `x` is a sample of the inputs."""
    numbers = [j for j in ranked_indices if fields[j].field_type == "number" and _has_enough_values(x[j])]
    dates = [j for j in ranked_indices if fields[j].field_type == "time"][:_MAX_DATES]
    pairs = _list_pairs(numbers[:_MAX_NUMBERS])
    scales = np.zeros(len(x))
    scales[numbers[:_MAX_NUMBERS]] = [_compute_scale(x[j]) for j in numbers[:_MAX_NUMBERS]]
    scale_ratios = np.array([float(f"{a / b:.{_COEFFICIENT_DIGITS}g}") for a, b in scales[pairs].tolist()])
    comparable_pairs = pairs[np.abs(np.log(scale_ratios)) <= np.log(_MAX_SCALE_RATIO)]
    is_divisor = _flag_divisors(x)
    ratio_pairs = np.where(is_divisor[pairs[:, 1:]], pairs, pairs[:, ::-1])[is_divisor[pairs].any(axis=1)]
    differences = np.vstack([_list_pairs(dates), comparable_pairs])
    point_pairs = [(*a, *b) for a, b in itertools.combinations(_find_points(fields, x, sorted(numbers)), 2)]
    # The simpler formulas come first, and so win a tie.
    candidates = [
        Candidates("distance", np.array(point_pairs, int).reshape(-1, 4), np.ones(len(point_pairs))),
        Candidates("sum", differences, -np.ones(len(differences))),
        Candidates("ratio", ratio_pairs, np.ones(len(ratio_pairs))),
        Candidates("product", pairs, np.ones(len(pairs))),
        Candidates("sum", np.vstack([pairs, pairs]), np.append(scale_ratios, -scale_ratios)),
    ]
    return [group for group in candidates if len(group.operands)]


def build_formula(candidate: Candidates, x: FloatArray, y: FloatArray) -> Formula:
    """Return the single formula of `candidate`, with its operands in the order that reads best.

    A difference is mostly positive. A ratio has the divisor with fewer zeros, or else is the more linear in `y`.
    """
    operands = tuple(candidate.operands[0].tolist())
    coefficient = float(candidate.coefficients[0])
    if candidate.operation == "ratio" and _flag_divisors(x[list(operands)]).all():

        def rank_order(order: tuple[int, ...]) -> tuple[int, float]:
            values = Formula("ratio", order).compute_values(x)
            is_defined = ~np.isnan(values)
            return int(is_defined.sum()), abs(_correlate(values[is_defined], y[is_defined]))

        operands = max(operands, operands[::-1], key=rank_order)
    elif coefficient == -1 and (x[operands[0]] < x[operands[1]]).sum() > (x[operands[0]] > x[operands[1]]).sum():
        operands = operands[::-1]
    return Formula(candidate.operation, operands, coefficient, tuple(float(np.nanmedian(x[j])) for j in operands))


def _flag_divisors(x: FloatArray) -> BoolArray:
    """Return a mask of the inputs that hardly ever change sign. A ratio with another divisor jumps at its zero."""
    return np.asarray(np.minimum((x < 0).mean(axis=1), (x > 0).mean(axis=1)) <= _MAX_OPPOSITE_SIGN_FRACTION)


def _correlate(a: FloatArray, b: FloatArray) -> float:
    a, b = (values / metrics.compute_safe_scale(values) for values in (a, b))
    return float(np.corrcoef(a, b)[0, 1]) if len(a) and np.ptp(a) and np.ptp(b) else 0


def _list_pairs(indices: Sequence[int]) -> IntArray:
    return np.array(list(itertools.combinations(sorted(indices), 2)), int).reshape(-1, 2)


def _has_enough_values(values: FloatArray) -> bool:
    return len(np.unique(values[~np.isnan(values)])) >= _MIN_DISTINCT_VALUES


def _compute_scale(values: FloatArray) -> float:
    """Return the standard deviation of `values`, without overflow."""
    values = values[~np.isnan(values)]
    safe_scale = metrics.compute_safe_scale(values)
    return float((values / safe_scale).std() * safe_scale)


def _find_points(fields: Sequence[InputField], x: FloatArray, indices: Sequence[int]) -> list[tuple[int, int]]:
    """Return the latitude and longitude inputs whose names are otherwise equal, and whose values are degrees."""

    def index_by_stem(pattern: re.Pattern[str], max_degrees: int) -> dict[str, int]:
        return {
            pattern.sub("", fields[j].column).lower(): j
            for j in indices
            if pattern.search(fields[j].column) and np.nanmedian(np.abs(x[j])) <= max_degrees
        }

    latitudes, longitudes = index_by_stem(_LATITUDE_NAME, 90), index_by_stem(_LONGITUDE_NAME, 360)
    return [(j, longitudes[stem]) for stem, j in latitudes.items() if stem in longitudes][:_MAX_POINTS]
