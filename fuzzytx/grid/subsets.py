"""MFAD (survey, section 3.1): FAD on each of several random subsets of the rows, averaged by adjusted determinacy."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fuzzytx.core import accumulate, adjusted_determinacy
from fuzzytx.core.arrays import FloatArray, IntArray
from fuzzytx.data.features import Features, hash_rows
from fuzzytx.data.target import Target
from fuzzytx.grid.coarsening import build_filled_transform
from fuzzytx.grid.fad import FadFit, fit_fad
from fuzzytx.grid.grid_model import GridModel, GridSpec
from fuzzytx.model_selection.duplicates import find_duplicate_rows
from fuzzytx.model_selection.folds import randomize_hashes
from fuzzytx.predictor import ColumnIndices, ShapleyValues, TermDescription, compute_partial_dependence

# More subsets need less memory each, but their grids are less likely to be dense.
DEFAULT_SUBSET_COUNT = 10
# Trades the variance of the hold-out score against the rows left to fit the validation model.
_HOLDOUT_FRACTION = 0.2
# Keeps the weights normalizable when no subset's adjusted determinacy is positive.
_MIN_WEIGHT = 1e-12


@dataclass(frozen=True, eq=False)
class SubsetEnsemble:
    """A `Predictor` that is the weighted mean (18) of the subsets' grids.

    A grid has its weight (19) for the rows inside its domain, and 0 for the others. For a row outside every domain,
    each grid clamps the row and has its full weight.
    """

    grids: tuple[GridModel, ...]
    weights: FloatArray
    is_additive = False
    is_multiplicative = False
    partitions = ()

    def predict(self, x: FloatArray) -> FloatArray:
        """Return the predictions, shape (1, row_count), for `x` of shape (feature_count, row_count)."""
        return self._average_over_grids(x, [grid.predict(x) for grid in self.grids])

    def extend_to_unseen_values(self, columns: Collection[int]) -> SubsetEnsemble:
        """Return a model that predicts the mean along each axis in `columns` for a value not seen in training."""
        return dataclasses.replace(self, grids=tuple(grid.extend_to_unseen_values(columns) for grid in self.grids))

    def compute_effect(self, columns: ColumnIndices, x: FloatArray, sample: FloatArray) -> FloatArray:
        """Return the partial dependence on `columns` at the rows of `x`, averaged over `sample`."""
        return compute_partial_dependence(self, columns, x, sample)

    def compute_shapley_values(self, x: FloatArray, dtype: DTypeLike = float) -> ShapleyValues:
        """Return the weighted mean of the grids' Shapley values."""
        values, base_values = zip(*(grid.compute_shapley_values(x) for grid in self.grids), strict=True)
        return ShapleyValues(self._average_over_grids(x, values), self._average_over_grids(x, base_values))

    def apply_inverse_link(self, scores: FloatArray) -> FloatArray:
        """Return `scores` unchanged, since the link is the identity."""
        return scores

    def describe_terms(self) -> list[TermDescription]:
        """Return one term per grid."""
        return [term for grid in self.grids for term in grid.describe_terms()]

    def to_formula(self) -> None:
        """Return None: a formula cannot express weights that depend on the row."""

    def build_inverse_link_sql(self, scores: Sequence[str]) -> list[str]:
        """Return `scores` unchanged, since the link is the identity."""
        return list(scores)

    def _average_over_grids(self, x: FloatArray, values: Sequence[FloatArray]) -> FloatArray:
        """Return the weighted mean of `values`, which has one array per grid with the rows of `x` on its last axis."""
        domains = [grid.transform.grid.coordinate_frame[:2, :, None] for grid in self.grids]
        in_domain_mask = np.array([~((x < low) | (x > high)).any(axis=0) for low, high in domains])
        weights = self.weights[:, None] * in_domain_mask
        weights = np.where(weights.any(axis=0), weights, self.weights[:, None])
        return np.asarray(sum(map(np.multiply, weights, values, strict=True)) / weights.sum(axis=0))


class SubsetFit(NamedTuple):
    """The result of FAD on one subset.

    Attributes:
        row_count: The size of the subset.
        fad_fit: The fit on all its rows.
        determinacy: The index of determinacy of the last dense grid, or NaN if none was dense.
        adjusted_determinacy: That index, adjusted for the numbers of rows and features.
        validation_model: The same grid, refitted without `holdout_rows`.
        holdout_rows: The held-out columns of the `rows` that `fit_subset` was given.
    """

    row_count: int
    fad_fit: FadFit
    determinacy: float
    adjusted_determinacy: float
    validation_model: GridModel | None
    holdout_rows: FloatArray


def partition_rows(row_offset: int, row_count: int, subset_count: int, seed: int) -> list[IntArray]:
    """Assign a block's rows to the subsets, and return each subset's row indices within the block.

    The assignment is round-robin, and each cycle of `subset_count` rows starts at a random subset. It depends only on
    a row's global index, so the subsets are the same, and equal in size, wherever the block boundaries fall.

    Args:
        row_offset: The number of rows in all earlier blocks.
        row_count: The number of rows in this block.
        subset_count: The number of subsets.
        seed: The seed of the random starts.
    """
    global_indices = np.arange(row_offset, row_offset + row_count, dtype=np.uint64)
    cycles, positions = np.divmod(global_indices, np.uint64(subset_count))
    random_starts = randomize_hashes(cycles, seed) >> np.uint64(32)
    subset_indices = ((random_starts + positions) % np.uint64(subset_count)).astype(np.int16)
    boundaries = np.cumsum(np.bincount(subset_indices, minlength=subset_count))[:-1]
    return np.split(np.argsort(subset_indices, kind="stable"), boundaries)


def fit_subset(
    spec: GridSpec,
    alpha: float,
    fixed_node_counts: Sequence[int] | None,
    max_holdout_count: int,
    seed: int,
    rows: FloatArray,
) -> SubsetFit:
    """Run FAD on one subset, with partitions that span the subset's own ranges.

    Args:
        spec: The grid of the whole data set.
        alpha: The determinacy threshold.
        fixed_node_counts: A node count per feature, or None to refine.
        max_holdout_count: The approximate maximum size of the hold-out, which is otherwise `_HOLDOUT_FRACTION`.
        seed: The seed of the hold-out split.
        rows: The features and the target, shape (feature_count + 1, row_count). If entities are held out together,
            one more array follows the target: each row's entity key, or NaN.
    """
    feature_count = len(spec.category_counts)
    x, y = rows[:feature_count], rows[feature_count]
    subset_bounds = Features(list(x), spec.category_counts).bounds._replace(has_missing=spec.bounds.has_missing)
    spec = dataclasses.replace(spec, bounds=subset_bounds)
    fad_fit = fit_fad(x, y, spec, alpha, fixed_node_counts)

    # The split is by hash, so that the duplicates of a held-out row are held out of every subset.
    duplicate_groups = find_duplicate_rows(Features(list(x), spec.category_counts), Target(y)).groups
    hashes = randomize_hashes(duplicate_groups.view(np.uint64), seed)
    holdout_fraction = min(max_holdout_count / len(y), _HOLDOUT_FRACTION)
    holdout_mask = hashes <= max(hashes.min(), np.uint64(holdout_fraction * 2.0**64))
    scored_mask = holdout_mask
    if len(rows) > feature_count + 1:
        # The same entities are held out of every subset. They may be few and large, so only their rows are thinned.
        entity_hashes = np.where(np.isnan(rows[-1]), hashes, randomize_hashes(hash_rows(rows[-1:]), seed))
        holdout_mask = entity_hashes <= np.uint64(_HOLDOUT_FRACTION * 2.0**64)
        scored_mask = holdout_mask & (np.random.default_rng(seed).random(len(y)) < holdout_fraction / _HOLDOUT_FRACTION)
    if holdout_mask.all():
        holdout_mask = scored_mask = np.zeros(len(y), bool)

    determinacy = math.nan
    validation_model = None
    if fad_fit.model is not None:
        determinacy = next((step.determinacy for step in reversed(fad_fit.steps) if step.empty_cells == 0), math.nan)
        sums = accumulate(x[:, ~holdout_mask].T, y[~holdout_mask], fad_fit.model.partitions, degree=spec.degree)
        transform = build_filled_transform(sums, spec.category_counts)
        validation_model = dataclasses.replace(fad_fit.model, transform=transform)
    return SubsetFit(
        row_count=len(y),
        fad_fit=fad_fit,
        determinacy=determinacy,
        adjusted_determinacy=adjusted_determinacy(determinacy, len(y), len(x)),
        validation_model=validation_model,
        holdout_rows=rows[:, scored_mask],
    )


def combine_subset_fits(fits: Sequence[SubsetFit]) -> tuple[SubsetEnsemble, SubsetEnsemble, FloatArray] | None:
    """Weight the subsets by their adjusted determinacy.

    If FAD succeeded on any subset, those where it failed get no weight. Otherwise every subset that has a grid counts.

    Returns:
        The ensemble, the ensemble of the validation models, and the normalized weight of each of `fits`; or None if
        no subset has a grid.
    """
    has_model = [fit.fad_fit.model is not None for fit in fits]
    weights = np.nan_to_num([fit.adjusted_determinacy for fit in fits]).clip(_MIN_WEIGHT) * has_model
    success_mask = np.array([fit.fad_fit.failure is None for fit in fits])
    if success_mask.any():
        weights = weights * success_mask
    members = [fit for fit, weight in zip(fits, weights, strict=True) if weight]
    if not members:
        return None
    models = tuple(fit.fad_fit.model for fit in members if fit.fad_fit.model)
    validation_models = tuple(fit.validation_model for fit in members if fit.validation_model)
    return (
        SubsetEnsemble(models, weights[weights > 0]),
        SubsetEnsemble(validation_models, weights[weights > 0]),
        weights / weights.sum(),
    )
