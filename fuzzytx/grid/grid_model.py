"""A single F-transform on all the features: its specification, the fitted model, and cross-validation.

Sums are additive over rows, so they are accumulated once per fold, and each fold's model is built by adding the sums
of its training folds.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from fuzzytx import limits
from fuzzytx.core import Partition, Sums, Transform, accumulate, kernels, metrics, shapley
from fuzzytx.core.arrays import FloatArray
from fuzzytx.core.partition import Basis
from fuzzytx.data.features import FeatureBounds
from fuzzytx.data.target import Target
from fuzzytx.exceptions import UsageError
from fuzzytx.grid.coarsening import build_filled_transform
from fuzzytx.messages import format_option
from fuzzytx.model_selection.folds import Folds, OutOfFoldPredictions
from fuzzytx.predictor import ColumnIndices, ScoringFormula, ShapleyValues, TermDescription, compute_partial_dependence

# Split among the classes as a probability floor. It keeps the log loss finite; a larger one biases pure cells.
_TOTAL_PROBABILITY_FLOOR = 1e-3


@dataclass(frozen=True)
class GridSpec:
    """Everything that defines a grid except its node counts.

    A numeric feature gets a uniform partition of its range, and a categorical feature a crisp one.

    Attributes:
        bounds: Each feature's range, and whether it needs a cell for missing values.
        category_counts: Each feature's number of categories, or 0 if it is numeric.
        basis: The basic function of the numeric axes.
        degree: 0 for a mean in each cell, or 1 for a least-squares plane.
    """

    bounds: FeatureBounds
    category_counts: Sequence[int]
    basis: Basis
    degree: int = 0

    def build_partitions(self, node_counts: Sequence[int]) -> list[Partition]:
        """Return a partition per feature. The `node_counts` of categorical features are ignored."""
        limits.CELLS.check(self.count_cells(node_counts))
        partitions = []
        for node_count, category_count, low, high, has_missing in zip(
            node_counts, self.category_counts, *self.bounds, strict=True
        ):
            if category_count:
                partitions.append(Partition.crisp(category_count, bool(has_missing)))
            else:
                # The range of a feature whose values are all missing is NaN.
                endpoints = float(np.nan_to_num(low)), float(np.nan_to_num(high))
                partitions.append(Partition.uniform(*endpoints, node_count, self.basis, bool(has_missing)))
        return partitions

    def get_effective_node_counts(self, node_counts: Sequence[int]) -> list[int]:
        """Return `node_counts` with the category count for a categorical feature, and 1 for a constant one."""
        varying_mask = self.bounds.high > self.bounds.low
        return [
            category_count or (count if is_varying else 1)
            for count, category_count, is_varying in zip(node_counts, self.category_counts, varying_mask, strict=True)
        ]

    def count_cells(self, node_counts: Sequence[int]) -> int:
        """Return the number of cells, excluding those for missing values."""
        return math.prod(self.get_effective_node_counts(node_counts))


@dataclass(frozen=True, eq=False)
class GridModel:
    """A `Predictor` that evaluates one inverse F-transform. Every `x` has the shape (feature_count, row_count).

    Attributes:
        transform: The transform of a numeric target, or of the one-hot encoded classes.
        category_counts: Each feature's number of categories, or 0 if it is numeric.
        class_count: The number of classes, or 0 for regression.
        is_ordinal: Whether `transform` is instead that of the class numbers 1..class_count, as in MFC.
    """

    transform: Transform
    category_counts: tuple[int, ...]
    class_count: int = 0
    is_ordinal: bool = False
    is_additive = False
    is_multiplicative = False

    @classmethod
    def from_sums(cls, sums: Sums, category_counts: Sequence[int], class_count: int = 0) -> GridModel:
        """Build the model of `sums`, with its empty cells imputed from coarser grids."""
        return cls(build_filled_transform(sums, category_counts), tuple(category_counts), class_count)

    @property
    def partitions(self) -> Sequence[Partition]:
        """Each feature's partition."""
        return self.transform.partitions

    @property
    def min_probability(self) -> float:
        """The probability, before normalization, of a class in a cell where it has no row."""
        return _TOTAL_PROBABILITY_FLOOR / self.class_count

    def predict(self, x: FloatArray) -> FloatArray:
        """Return values or class probabilities, shape (output_count, row_count)."""
        return self.apply_inverse_link(self.transform.inverse(x.T).reshape(x.shape[1], -1).T)

    def apply_inverse_link(self, scores: FloatArray) -> FloatArray:
        """Convert values of the inverse transform, shape (score_count, row_count), to predictions."""
        if self.is_ordinal:
            # Linear interpolation between the two nearest class numbers, so that the argmax is the paper's (42).
            class_numbers = np.arange(1, self.class_count + 1)[:, None]
            return np.asarray((1 - np.abs(scores.clip(1, self.class_count) - class_numbers)).clip(0))
        if self.class_count:
            clipped_scores = scores.clip(self.min_probability)
            return np.asarray(clipped_scores / clipped_scores.sum(axis=0))
        return scores

    def extend_to_unseen_values(self, columns: Collection[int]) -> GridModel:
        """Return a model that predicts the mean along each axis in `columns` for a value not seen in training."""
        transform = self.transform
        for j in columns:
            if self.category_counts[j] or not transform.partitions[j].missing:
                transform = transform.with_mean(j, as_node=bool(self.category_counts[j]))
        return dataclasses.replace(self, transform=transform)

    def compute_effect(self, columns: ColumnIndices, x: FloatArray, sample: FloatArray) -> FloatArray:
        """Return the partial dependence on `columns` at the rows of `x`, averaged over `sample`."""
        return compute_partial_dependence(self, columns, x, sample)

    def compute_shapley_values(self, x: FloatArray, dtype: DTypeLike = float) -> ShapleyValues:
        """Return each feature's Shapley value in the components plus, at degree 1, the term of its slopes."""
        transform = self.transform
        axis_sizes = np.array([transform.mass.shape])
        tables = transform.components.reshape(transform.mass.size, -1).T
        marginal_masses = [
            np.moveaxis(transform.mass, j, 0).reshape(size, -1).sum(axis=1) for j, size in enumerate(axis_sizes[0])
        ]
        marginals = np.concatenate([mass / mass.sum() for mass in marginal_masses])
        axis_offsets = axis_sizes.cumsum(axis=1) - axis_sizes
        term_shapes = shapley.PackedTermShapes(axis_sizes, axis_offsets, marginals, np.array([0, tables.size]))
        decomposition = shapley.ShapleyDecomposition(term_shapes, tables, len(tables))
        values = []
        for j, size in enumerate(axis_sizes[0]):
            axis_tables = decomposition.compute_axis_tables(j) * (size > 1)
            components = axis_tables.reshape(tables.shape).T.reshape(transform.components.shape)
            slopes = None if transform.slopes is None else transform.slopes * (np.arange(len(x)) == j)
            axis_transform = dataclasses.replace(transform, components=components, slopes=slopes)
            values.append(axis_transform.inverse(x.T).reshape(x.shape[1], -1).T)
        return ShapleyValues(np.array(values), decomposition.mean[:, None])

    def describe_terms(self) -> list[TermDescription]:
        """Return the model's only term, with the mass-weighted standard deviation of its components."""
        mass = self.transform.mass.ravel()
        components = self.transform.components.reshape(len(mass), -1)
        scale = metrics.compute_safe_scale(components)
        variances = np.diag(np.atleast_2d(np.cov(components.T / scale, aweights=mass.clip(0), ddof=0)))
        nodes = [np.append(partition.nodes, np.nan)[: partition.size] for partition in self.partitions]
        return [TermDescription(tuple(range(len(nodes))), scale * float(np.sqrt(variances.mean())), nodes)]

    def to_formula(self) -> ScoringFormula:
        """Return the model as the lookup tables from which SQL is generated."""
        planes = self.transform.compute_planes()
        coordinate_frame = self.transform.grid.coordinate_frame
        lowest_nodes, _, _, spacings_per_unit = coordinate_frame
        feature_count = len(self.category_counts)
        axes = [
            (j, partition.size, lowest_nodes[j], spacings_per_unit[j] or 1, len(partition.nodes) - 1)
            for j, partition in enumerate(self.partitions)
        ]
        return ScoringFormula(
            feature_maps=[None] * feature_count,
            axes=np.array(axes, kernels.AXIS_DTYPE),
            bases=[partition.basis for partition in self.partitions],
            terms=np.arange(feature_count)[None],
            components=planes.reshape(len(planes), -1),
            intercept=np.zeros(planes.shape[1]),
            scale=1,
            coordinate_frame=None if self.transform.slopes is None else coordinate_frame,
        )

    def build_inverse_link_sql(self, scores: Sequence[str]) -> list[str]:
        """Return `apply_inverse_link` as SQL expressions. Class probabilities are left unnormalized."""
        if self.is_ordinal:
            score = scores[0]
            last_class = self.class_count
            clipped = f"CASE WHEN {score} < 1 THEN 1 WHEN {score} > {last_class} THEN {last_class} ELSE {score} END"
            distances = (f"abs({clipped} - {class_number})" for class_number in range(1, last_class + 1))
            return [f"CASE WHEN {distance} < 1 THEN 1 - {distance} ELSE 0e0 END" for distance in distances]
        if not self.class_count:
            return list(scores)
        floor = f"{self.min_probability:.17e}"
        return [f"CASE WHEN {score} < {floor} THEN {floor} ELSE {score} END" for score in scores]

    def compute_importances(self, x: FloatArray) -> FloatArray:
        """Return each feature's fraction of the squared change in the predictions on `x` when it is marginalized."""
        predictions = self.predict(x)
        squared_changes = np.zeros(len(x))
        scale = metrics.compute_safe_scale(predictions)
        for j in range(len(x)):
            masked_x = x.copy()
            masked_x[j] = np.nan
            marginal_model = dataclasses.replace(self, transform=self.transform.with_mean(j))
            squared_changes[j] = np.square((marginal_model.predict(masked_x) - predictions) / scale).sum()
        return np.asarray(squared_changes / (squared_changes.sum() or 1))


def encode_outputs(target: Target) -> FloatArray:
    """Return the values to transform: shape (row_count,) for regression, or one-hot (row_count, class_count)."""
    return target.to_output_matrix().T if target.class_count else target.values


def accumulate_fold_sums(
    x: FloatArray, y: FloatArray, folds: Folds, partitions: Sequence[Partition], degree: int
) -> list[Sums]:
    """Return the sums of each fold's test rows and, last, those of the rows that are in no test set.

    `x` has the shape (feature_count, row_count), and `y` has the rows on its first axis.
    """
    limits.CELLS.check(math.prod(partition.size for partition in partitions) * (folds.fold_count + 1) * y[0].size)
    test_indices = [folds.get_test_indices(fold) for fold in [*range(folds.fold_count), -1]]
    return [accumulate(x[:, indices].T, y[indices], partitions, degree=degree) for indices in test_indices]


def combine_training_sums(fold_sums: Sequence[Sums], folds: Folds, fold: int) -> Sums:
    """Return the sums of the training rows of `fold`, from the output of `accumulate_fold_sums`."""
    # With time-ordered folds, the later ones would leak the future.
    remaining_sums = fold_sums[-1:] if folds.is_time_ordered else fold_sums[fold + 1 :]
    return functools.reduce(operator.add, [*fold_sums[:fold], *remaining_sums])


def predict_out_of_fold(
    x: FloatArray,
    target: Target,
    folds: Folds,
    fold_sums: Sequence[Sums],
    category_counts: Sequence[int],
    include_training_errors: bool = False,
) -> OutOfFoldPredictions:
    """Predict each fold's test rows from the sums of its training rows.

    Args:
        x: The features, shape (feature_count, row_count).
        target: The target of those rows.
        folds: The cross-validation splits.
        fold_sums: The output of `accumulate_fold_sums`.
        category_counts: Each feature's number of categories, or 0 if it is numeric.
        include_training_errors: Whether to compute a classifier's error rate on each fold's training rows too.
    """
    fold_predictions = []
    training_error_rates = []
    for fold in range(folds.fold_count):
        model = GridModel.from_sums(combine_training_sums(fold_sums, folds, fold), category_counts, target.class_count)
        fold_predictions.append(model.predict(x[:, folds.get_test_indices(fold)]))
        if include_training_errors and target.class_count:
            train_mask = folds.get_train_mask(fold)
            predicted_classes = model.predict(x[:, train_mask]).argmax(axis=0)
            training_error_rates.append(float(np.mean(predicted_classes != target.values[train_mask])))
    test_indices = folds.get_all_test_indices()
    return OutOfFoldPredictions(test_indices, np.concatenate(fold_predictions, axis=1), training_error_rates)


def expand_node_counts(spec: GridSpec, nodes: Sequence[int] | None) -> list[int] | None:
    """Expand the `nodes` option to a count per feature.

    It may have one count for all the features, one per feature, or one per numeric feature. None stays None.
    """
    if nodes is None:
        return None
    feature_count = len(spec.category_counts)
    if len(nodes) in (1, feature_count):
        return list(nodes) * (feature_count // len(nodes))
    numeric_indices = [j for j, category_count in enumerate(spec.category_counts) if not category_count]
    if len(nodes) != len(numeric_indices):
        raise UsageError(
            f"{format_option('nodes')} has {len(nodes)} values, but the number of inputs is {feature_count}.",
            "pass a single value, or one value per input.",
        )
    # A categorical feature ignores its count, so 2 is only a placeholder.
    return [nodes[numeric_indices.index(j)] if j in numeric_indices else 2 for j in range(feature_count)]
