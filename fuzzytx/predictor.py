"""The interface of a fitted tabular method, as used by the models, the reports and the SQL export."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from fuzzytx.core import Partition
from fuzzytx.core.arrays import Array, FloatArray, IntArray

ColumnIndices = tuple[int, ...]

# Rows averaged for a partial dependence: more reduce its sampling noise, at one prediction each per evaluated point.
_MAX_BACKGROUND_ROWS = 200


class SplitCondition(NamedTuple):
    """The condition under which a row takes the upper branch of a tree split.

    Attributes:
        columns: The feature, or the pair of categorical features, that the split tests.
        threshold: For a numeric split, the condition is value >= `threshold`. Minus infinity separates the present
            values from the missing ones.
        category_codes: For a categorical split, the codes that meet the condition, shape (columns, combinations). NaN
            is the code of a missing value.
    """

    columns: ColumnIndices
    threshold: float = np.nan
    category_codes: FloatArray | None = None


class TermDescription(NamedTuple):
    """One term of a model, for display. A smooth term has `nodes`, and an oblivious tree has `splits`.

    Attributes:
        columns: The features that the term uses.
        std: The standard deviation of the term's values.
        nodes: The nodes on each of `columns`. NaN is the node of missing values.
        splits: The tree's split conditions.
        components: Shape (outputs, *node counts), in the units of the scores.
    """

    columns: ColumnIndices
    std: float
    nodes: Sequence[FloatArray]
    splits: Sequence[SplitCondition] = ()
    components: FloatArray | None = None


class ShapleyValues(NamedTuple):
    """An additive decomposition of scores: scores = base_values + values.sum(axis=0).

    Attributes:
        values: Each column's Shapley value, shape (columns, outputs, rows).
        base_values: Shape (outputs, rows or 1).
    """

    values: FloatArray
    base_values: FloatArray


class ScoringFormula(NamedTuple):
    """A predictor as lookup tables, from which a SQL query is generated: score = intercept + scale · Σ terms.

    Attributes:
        feature_maps: Each feature's piecewise-linear map, as its knots and their positions; None if it has none.
        axes: The `kernels.AXIS_DTYPE` records that the terms use.
        bases: The basis name of each axis.
        terms: Each term's indices into `axes`, shape (terms, order).
        components: Shape (cells of all the terms, coefficients per cell).
        intercept: Shape (outputs,).
        scale: The factor applied to the sum of the terms.
        coordinate_frame: The `Grid.coordinate_frame` of a degree-1 transform. If it is set, each cell holds a plane:
            for each output, an intercept and then one slope per feature.
    """

    feature_maps: Sequence[tuple[FloatArray, FloatArray] | None]
    axes: Array
    bases: Sequence[str]
    terms: IntArray
    components: FloatArray
    intercept: FloatArray
    scale: float = 1
    coordinate_frame: FloatArray | None = None


class Predictor(Protocol):
    """A fitted tabular method. Inputs `x` have shape (columns, rows)."""

    @property
    def is_additive(self) -> bool:
        """Whether `compute_effect` returns an additive component of the score. If not, it is a partial dependence."""

    @property
    def is_multiplicative(self) -> bool:
        """Whether the scores are the logarithms of numeric predictions."""

    @property
    def partitions(self) -> Sequence[Partition]:
        """The partition of each column, if the predictor has only one per column."""

    def predict(self, x: FloatArray) -> FloatArray:
        """Return numeric predictions or class probabilities, shape (outputs, rows)."""

    def extend_to_unseen_values(self, columns: Collection[int]) -> Predictor:
        """Return a predictor that also accepts missing values and unseen categories in `columns`."""

    def compute_effect(self, columns: ColumnIndices, x: FloatArray, sample: FloatArray) -> FloatArray:
        """Return the effect of `columns` at the rows `x`, shape (outputs, rows). `sample` holds training rows."""

    def compute_shapley_values(self, x: FloatArray, dtype: DTypeLike = float) -> ShapleyValues:
        """Return each column's Shapley value in the scores of `x`. A `dtype` of lower precision may be faster."""

    def apply_inverse_link(self, scores: FloatArray) -> FloatArray:
        """Convert `scores` to numeric predictions or class probabilities."""

    def describe_terms(self) -> list[TermDescription]:
        """Return a description of each term, the largest first."""

    def to_formula(self) -> ScoringFormula | None:
        """Return the predictor as lookup tables, or None if a SQL query cannot represent it."""

    def build_inverse_link_sql(self, scores: Sequence[str]) -> list[str]:
        """Convert SQL expressions for `scores` to one for the prediction, or one per class for its odds."""


def compute_partial_dependence(
    predictor: Predictor, columns: ColumnIndices, x: FloatArray, sample: FloatArray
) -> FloatArray:
    """Return, for each row of `x`, the mean prediction over rows of `sample` with `columns` set to that row's values.

    The result has shape (outputs, rows). For two classes, it holds only the probability of class 1.
    """
    background = sample[:, np.random.default_rng(0).permutation(sample.shape[1])[:_MAX_BACKGROUND_ROWS]]
    rows = np.tile(background, x.shape[1])
    rows[list(columns)] = x[list(columns)].repeat(background.shape[1], axis=1)
    means = predictor.predict(rows).reshape(-1, x.shape[1], background.shape[1]).mean(axis=2)
    return np.asarray(means[1:] if len(means) == 2 else means)
