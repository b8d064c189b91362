"""The fitted model: an intercept, a sum of smooth terms and an optional ensemble of oblivious trees."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fuzzytx.boosting.oblivious_trees.tree_ensemble import ObliviousTreeEnsemble
from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.boosting.smooth.functional_anova import AnovaDecomposition, encode_feature_set
from fuzzytx.boosting.smooth.terms import (
    MAX_ORDER,
    SmoothTerms,
    add_inverse_transforms,
    build_grid_records,
    compute_node_probabilities,
    find_unique_axes,
    pack_node_probabilities,
    round_to_step,
)
from fuzzytx.core import kernels, shapley
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.losses import Loss
from fuzzytx.losses.classification import clip_class_scores
from fuzzytx.predictor import ColumnIndices, ScoringFormula, ShapleyValues, TermDescription


@dataclass(frozen=True, eq=False)
class BoostedModel:
    """A `Predictor` whose score is `intercept + score_scale · (Σ smooth terms + Σ trees)`.

    In every method, `x` holds unscaled feature values, shape (feature_count, row_count).

    Attributes:
        feature_scales: Each feature's map from values to the positions on which the terms are defined.
        terms: The smooth terms.
        intercept: Shape (output_count,).
        score_scale: The unit of the components and leaf values.
        loss: Its inverse link maps a score to a prediction; for classification the scores are log-odds.
        tree_ensemble: The oblivious trees, if validation selected any.
        quantization_step: If nonzero, every component is a multiple of it, which shortens the model file and the SQL.
    """

    feature_scales: tuple[FeatureScale, ...]
    terms: SmoothTerms
    intercept: FloatArray
    score_scale: float
    loss: Loss
    tree_ensemble: ObliviousTreeEnsemble | None = None
    quantization_step: float = 0
    is_additive = True
    partitions = ()

    def __post_init__(self) -> None:
        # The kernels do no bounds checking, so a model loaded from a file is validated here.
        self._validate_terms()
        self._validate_trees()

    def _validate_terms(self) -> None:
        axes = self.terms.axes
        components = self.terms.components
        output_count = self.loss.output_count
        feature_count = len(self.feature_scales)
        if axes.dtype != kernels.AXIS_DTYPE or axes.shape[1:] != (MAX_ORDER,) or components.ndim != 1:
            raise ValueError(
                f"terms.axes must be axis records of shape (term_count, {MAX_ORDER}), and terms.components must be "
                f"1-D; got axes of dtype {axes.dtype} and shape {axes.shape}, and {components.ndim}-D components"
            )
        used_axes = axes[axes["size"] != 1]
        is_consistent = (
            ((axes["size"] > 1) == (np.arange(MAX_ORDER) < self.terms.orders.clip(1)[:, None])).all()
            and ((used_axes["column"] >= 0) & (used_axes["column"] < feature_count)).all()
            and ((used_axes["top"] >= 0) & (used_axes["top"] < used_axes["size"]) & (used_axes["scale"] > 0)).all()
            and axes["size"].prod(axis=1, dtype=float).sum() * output_count == len(components)
        )
        if not is_consistent:
            raise ValueError(
                f"terms.axes is inconsistent with feature_count={feature_count}, output_count={output_count} "
                f"and component_count={len(components)}"
            )
        if self.terms.output_count != output_count or self.intercept.shape != (output_count,):
            raise ValueError(
                f"terms and intercept must match the loss's output_count={output_count}; got "
                f"terms.output_count={self.terms.output_count} and an intercept of shape {self.intercept.shape}"
            )

    def _validate_trees(self) -> None:
        if self.tree_ensemble is None:
            return
        tree_output_count = self.tree_ensemble.leaf_values.shape[1]
        if tree_output_count != self.loss.output_count:
            raise ValueError(
                f"tree_ensemble must match the loss's output_count={self.loss.output_count}; got {tree_output_count}"
            )
        feature_count = len(self.feature_scales)
        for mapper in self.tree_ensemble.bin_mappers:
            if not all(0 <= j < feature_count for j in mapper.columns):
                raise ValueError(f"tree_ensemble feature indices must be in [0, {feature_count}); got {mapper.columns}")

    @property
    def is_multiplicative(self) -> bool:
        """Whether the scores are logarithms of the predictions."""
        return self.loss.is_multiplicative

    @cached_property
    def used_features(self) -> list[int]:
        """The sorted indices of the features that occur in a smooth term."""
        axes = self.terms.axes
        return [int(j) for j in np.unique(axes["column"][axes["size"] > 1])]

    def predict(self, x: FloatArray) -> FloatArray:
        """Return the predicted values, shape (1, row_count), or class probabilities, shape (class_count, row_count)."""
        return self.loss.apply_inverse_link(self.compute_scores(x))

    def compute_scores(self, x: FloatArray) -> FloatArray:
        """Return the scores before the inverse link, shape (output_count, row_count)."""
        sums = np.zeros((self.terms.output_count, x.shape[1]))
        add_inverse_transforms(self.compute_positions(x), self._float64_grids, sums)
        sums += self._compute_tree_scores(x)
        return self.intercept[:, None] + self.score_scale * sums

    def compute_score_float32(self, x: Array) -> FloatArray:
        """Return the first output's score, shape (row_count,), summed in float32 for speed.

        A missing value or category that did not occur in training is assigned to an outer node.
        """
        sums = np.zeros((self.terms.output_count, x.shape[1]), np.float32)
        add_inverse_transforms(self.compute_positions(x, np.float32), self.terms.pack_grids(), sums)
        sums += self._compute_tree_scores(x)
        return np.asarray(self.intercept[0] + self.score_scale * sums[0].astype(float))

    def _compute_tree_scores(self, x: Array) -> FloatArray | int:
        return self.tree_ensemble.compute_scores(self.tree_ensemble.assign_bins(x)) if self.tree_ensemble else 0

    def compute_positions(self, x: Array, dtype: DTypeLike = float) -> FloatArray:
        """Return `x` mapped through the feature scales. Features outside `used_features` are left at 0."""
        positions = np.zeros(x.shape, dtype)
        for j in self.used_features:
            self.feature_scales[j].transform_values(x[j], positions[j])
        return positions

    def compute_effects(self, x: FloatArray, feature_sets: Sequence[Sequence[int]]) -> FloatArray:
        """Return each feature set's functional ANOVA effect on the scores, shape (sets, output_count, row_count)."""
        set_keys = np.array([encode_feature_set(columns) for columns in feature_sets], int)
        effects = self._anova.evaluate_effects(self.compute_positions(x), set_keys)
        if self.tree_ensemble:
            effects = effects + self.tree_ensemble.compute_effects(self.tree_ensemble.assign_bins(x), feature_sets)
        return self.score_scale * effects

    def compute_effect(self, columns: ColumnIndices, x: FloatArray, sample: FloatArray) -> FloatArray:
        """Return the effect of one feature set. `sample` is unused, since the model stores its own reference rows."""
        return np.asarray(self.compute_effects(x, [columns])[0])

    def compute_shapley_values(self, x: FloatArray, dtype: DTypeLike = float) -> ShapleyValues:
        """Return each feature's exact Shapley value in the scores, computed in `dtype`."""
        terms = self.terms
        feature_count, row_count = x.shape
        positions = self.compute_positions(x, dtype)
        node_offsets, node_probabilities = pack_node_probabilities(terms.axes, self.feature_scales)
        shapes = shapley.PackedTermShapes(
            terms.axes["size"], node_offsets, node_probabilities.astype(float), terms.offsets
        )
        decomposition = shapley.ShapleyDecomposition(shapes, terms.components.astype(dtype), terms.output_count)
        values = np.zeros((feature_count, terms.output_count, row_count), dtype)
        mean = decomposition.mean[:, None]
        for axis in range(terms.orders.max(initial=0)):
            has_axis = terms.orders > axis
            output_offsets = terms.axes["column"][has_axis, axis] * terms.output_count
            records = build_grid_records(terms.orders[has_axis], terms.offsets[:-1][has_axis], output_offsets)
            axis_tables = decomposition.compute_axis_tables(axis)
            grids = kernels.PackedGrids(records, terms.axes[has_axis], axis_tables, terms.output_count)
            add_inverse_transforms(positions, grids, values.reshape(-1, row_count))
        if self.tree_ensemble:
            bins = self.tree_ensemble.assign_bins(x)
            tree_shapley = self.tree_ensemble.compute_shapley_values(bins, feature_count, dtype)
            values = values + tree_shapley.values
            mean = mean + tree_shapley.base_values
        result = ShapleyValues(
            self.score_scale * values.astype(float), self.intercept[:, None] + self.score_scale * mean
        )
        return _clip_shapley_values(result) if self.loss.class_count else result

    def apply_inverse_link(self, scores: FloatArray) -> FloatArray:
        """Convert scores to predicted values or class probabilities."""
        return self.loss.apply_inverse_link(scores)

    def compute_axis_nodes(self, axis: Any) -> FloatArray:
        """Return the nodes of an `AXIS_DTYPE` record in the feature's own units. The missing-value node is NaN."""
        node_indices = np.arange(axis["size"], dtype=float)
        values = self.feature_scales[axis["column"]].invert_positions(axis["origin"] + node_indices / axis["scale"])
        return np.where(node_indices <= axis["top"], values, np.nan)

    def describe_terms(self) -> list[TermDescription]:
        """Describe the smooth terms and the trees, in descending order of standard deviation."""
        unique_axes, axis_indices = find_unique_axes(self.terms.axes)
        node_probabilities = compute_node_probabilities(unique_axes, self.feature_scales)
        nodes = [self.compute_axis_nodes(axis) if axis["size"] > 1 else np.empty(0) for axis in unique_axes]
        descriptions = []
        for term, order in enumerate(self.terms.orders):
            components = self.terms.get_components(term).astype(float)
            term_axes = axis_indices[term, :order]
            moments = np.array([components, components**2])
            for axis in term_axes[::-1]:
                moments = moments @ node_probabilities[axis]
            std = self.score_scale * np.sqrt((moments[1] - moments[0] ** 2).clip(0).mean())
            columns = tuple(unique_axes["column"][term_axes].tolist())
            term_nodes = [nodes[axis] for axis in term_axes]
            descriptions.append(TermDescription(columns, std, term_nodes, components=self.score_scale * components))
        if self.tree_ensemble:
            descriptions += self.tree_ensemble.describe_trees(self.score_scale)
        return sorted(descriptions, key=lambda description: -description.std)

    def to_formula(self) -> ScoringFormula:
        """Return the intercept and the smooth terms as plain tables, for SQL generation."""
        terms = self.terms
        feature_maps = [
            None if scale.category_count else (scale.knots, scale.positions) for scale in self.feature_scales
        ]
        unique_axes, axis_indices = find_unique_axes(terms.axes[:, : terms.orders.max(initial=1)])
        tables = [terms.get_components(term).reshape(terms.output_count, -1).T for term in range(len(terms))]
        return ScoringFormula(
            feature_maps=feature_maps,
            axes=unique_axes,
            bases=["triangle"] * len(unique_axes),
            terms=axis_indices,
            components=np.concatenate([np.empty((0, terms.output_count), np.float32), *tables]),
            intercept=self.intercept,
            scale=self.score_scale,
        )

    def build_inverse_link_sql(self, scores: Sequence[str]) -> list[str]:
        """Return SQL expressions for the prediction, or for each class's odds."""
        return self.loss.build_inverse_link_sql(scores)

    def extend_to_unseen_values(self, columns: Collection[int]) -> BoostedModel:
        """Return a model that accepts missing values and unseen categories in `columns`.

        Each smooth term gets an extra node on those features, whose components are the term's mean along that axis.
        An unseen category must be coded as `category_count`.
        """
        axes = self.terms.axes.copy()
        tables = [self.terms.get_components(term) for term in range(len(self.terms))]
        unique_axes, axis_indices = find_unique_axes(axes)
        node_probabilities = compute_node_probabilities(unique_axes, self.feature_scales)
        for term, j in np.argwhere(np.isin(axes["column"], list(columns))).tolist():
            axis = axes[term, j]  # a view of the record, so the updates below change `axes`
            table = tables[term]
            scale = self.feature_scales[axis["column"]]
            if scale.category_count or not scale.has_missing:
                mean = np.expand_dims(np.moveaxis(table, j + 1, -1) @ node_probabilities[axis_indices[term, j]], j + 1)
                value_nodes, missing_node = np.split(table, [int(axis["top"]) + 1], axis=j + 1)
                tables[term] = np.concatenate([value_nodes, mean, missing_node], axis=j + 1)
                axis["size"] += 1
                axis["top"] += bool(scale.category_count)
        terms = SmoothTerms.from_tables(axes, tables, self.terms.output_count)
        return dataclasses.replace(self, terms=terms).quantize_terms(self.quantization_step)

    def quantize_terms(self, step: float) -> BoostedModel:
        """Return the model with its components rounded to multiples of `step`: a power of two, or 0 for no rounding."""
        components = round_to_step(self.terms.components, step) if step else self.terms.components
        terms = dataclasses.replace(self.terms, components=components)
        return dataclasses.replace(self, terms=terms, quantization_step=step)

    @cached_property
    def _float64_grids(self) -> kernels.PackedGrids:
        return self.terms.pack_grids(float)

    @cached_property
    def _anova(self) -> AnovaDecomposition:
        return AnovaDecomposition(self.terms, self.feature_scales)


def _clip_shapley_values(shapley_values: ShapleyValues) -> ShapleyValues:
    """Make the values sum to the scores as the link clips them. Each takes a part in proportion to its magnitude."""
    values, base_values = shapley_values
    scores = base_values + values.sum(axis=0)
    corrections = clip_class_scores(scores) - scores
    if not corrections.any():
        return shapley_values
    magnitudes = np.abs(values)
    return ShapleyValues(values + corrections * magnitudes / (magnitudes.sum(axis=0) + 1e-300), base_values)
