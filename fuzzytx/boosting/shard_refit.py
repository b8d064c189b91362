"""Refit a boosted model on further shards of a table that is larger than memory.

The first shard fixes the model's structure. Each further shard starts from the current model and runs one boosting
round on every existing term and tree, and the shards' updates are averaged. So every row contributes to the components
and leaf values, and the model's size does not grow with the row count.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.oblivious_trees.learner import compute_leaf_updates
from fuzzytx.boosting.smooth.learner import compute_component_updates
from fuzzytx.boosting.smooth.terms import add_inverse_transforms
from fuzzytx.boosting.smooth_fit import standardize_target
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.losses import GradientBuffers, TargetScaling


class EncodedShard(NamedTuple):
    """A shard's rows as the model's inputs. Every array is 2-D, with the rows last.

    Attributes:
        positions: The scaled values of the model's `used_features`.
        bins: The binned features of its trees.
        y: The standardized target, shape (1, row_count).
        weights: Shape (1, row_count), or (0, row_count) if the rows are unweighted.
    """

    positions: Array
    bins: Array
    y: Array
    weights: Array


class ShardUpdate(NamedTuple):
    """The increments that one shard proposes for the components and leaf values, and its total sample weight."""

    component_deltas: FloatArray
    leaf_deltas: FloatArray
    total_weight: float


@dataclass(frozen=True)
class ShardRefitter:
    """A model to refit, with the `target_scaling` that was used to train it on the first shard."""

    model: BoostedModel
    target_scaling: TargetScaling

    def encode_shard(self, x: Sequence[Array], y: Array, weights: FloatArray | None) -> EncodedShard:
        """Encode rows, given as one array per feature in `x`. The result stays valid after `apply_updates`."""
        model = self.model
        row_count = len(y)
        positions = np.empty((len(model.used_features), row_count), np.float32)
        for j, feature_positions in zip(model.used_features, positions, strict=True):
            model.feature_scales[j].transform_values(x[j], feature_positions)
        bins = model.tree_ensemble.assign_bins(x) if model.tree_ensemble else np.empty((0, row_count), np.uint8)
        scaled_y = ((y - self.target_scaling.center) / self.target_scaling.scale).astype(np.float32)
        shard_weights = np.empty((0, row_count), np.float32) if weights is None else weights[None].astype(np.float32)
        return EncodedShard(positions, bins, scaled_y[None], shard_weights)

    def compute_update(self, shard: EncodedShard) -> ShardUpdate:
        """Run one boosting round on each smooth term and then on each tree, and return the increments."""
        model = self.model
        scaling = self.target_scaling
        (y,) = shard.y
        weights = shard.weights[0] if len(shard.weights) else None
        # `encode_shard` has standardized y, so only the weights are rescaled.
        target = standardize_target(Target(y, model.loss, weights), scaling._replace(center=0, scale=1))

        # The shard stores only the used features, so the axes are renumbered to match.
        axes = model.terms.axes.copy()
        shard_columns = np.searchsorted(model.used_features, axes["column"])
        axes["column"] = np.where(axes["size"] > 1, shard_columns, axes["column"])
        terms = dataclasses.replace(model.terms, axes=axes)

        buffers = GradientBuffers.from_target(y, target.weights, model.loss)
        buffers.scores[:] = ((model.intercept - scaling.score_offset) / scaling.score_scale)[:, None]
        add_inverse_transforms(shard.positions, terms.pack_grids(), buffers.scores)
        buffers.scores[:] += model.tree_ensemble.compute_scores(shard.bins) if model.tree_ensemble else 0

        smooth_rate, tree_rate = SETTINGS.refit_learning_rates
        component_deltas = compute_component_updates(terms, shard.positions, model.loss, buffers, smooth_rate)
        leaf_deltas: FloatArray = np.empty(0)
        if model.tree_ensemble:
            leaf_deltas = compute_leaf_updates(model.tree_ensemble, shard.bins, model.loss, buffers, tree_rate)
        total_weight = len(y) if weights is None else float(weights.sum(dtype=float))
        return ShardUpdate(component_deltas, leaf_deltas, total_weight)

    def apply_updates(
        self, updates: Iterable[ShardUpdate], validation_features: Features, validation_target: Target
    ) -> ShardRefitter:
        """Add the weighted mean of `updates` to the model, times the step size that minimizes the validation loss."""
        weighted_sum = ShardUpdate(np.zeros(1), np.zeros(1), 0)
        for component_deltas, leaf_deltas, weight in updates:
            weighted_sum = ShardUpdate(
                weighted_sum.component_deltas + weight * component_deltas.astype(float),
                weighted_sum.leaf_deltas + weight * leaf_deltas.astype(float),
                weighted_sum.total_weight + weight,
            )

        def build_updated_model(step_size: float) -> BoostedModel:
            factor = step_size / weighted_sum.total_weight
            components = self.model.terms.components + factor * weighted_sum.component_deltas
            terms = dataclasses.replace(self.model.terms, components=components.astype(np.float32))
            ensemble = self.model.tree_ensemble
            if ensemble:
                leaf_values = ensemble.leaf_values + factor * weighted_sum.leaf_deltas
                ensemble = dataclasses.replace(ensemble, leaf_values=leaf_values.astype(np.float32))
            return dataclasses.replace(self.model, terms=terms, tree_ensemble=ensemble)

        # The scores are linear in the step size, so two evaluations cover all the candidates.
        current_scores = validation_features.map_blocks(build_updated_model(0).compute_scores)
        full_step_scores = validation_features.map_blocks(build_updated_model(1).compute_scores)
        losses = []
        for step_size in SETTINGS.refit_step_sizes:
            scores = current_scores + step_size * (full_step_scores - current_scores)
            losses.append(validation_target.compute_mean_loss(validation_target.loss.apply_inverse_link(scores)))
        best_step_size = SETTINGS.refit_step_sizes[int(np.argmin(losses))]
        return dataclasses.replace(self, model=build_updated_model(best_step_size))
