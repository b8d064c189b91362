"""The regressors through which a change in the distribution of a column changes the target's mean.

There are two kinds. A column's contribution in a boosted model gives the shape of its effect. Its imbalance term, the
column's part in a linear model of the group, removes what that shrunken shape leaves confounded with the group. With
both, an error in either model biases the mix only to second order, as in double machine learning.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from fuzzytx.boosting.fit import fit_boosted_model
from fuzzytx.boosting.smooth.hyperparameters import BoosterConfig
from fuzzytx.comparison.comparison_data import ComparisonData
from fuzzytx.comparison.estimates import NEGLIGIBLE_ERROR
from fuzzytx.comparison.least_squares import LinearFit
from fuzzytx.comparison.segments import BinnedField
from fuzzytx.core import parallel
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.data.target import Target
from fuzzytx.model_selection.folds import DEFAULT_FOLD_COUNT, make_folds

# Higher-order interactions barely change a column's mean contribution, and their Shapley values cost far more.
_MAX_ORDER = 2
# Rows per task of Shapley values: few enough to stay in the CPU cache.
_BLOCK_ROWS = 16_000
# A column whose distribution differs at this level gets an imbalance term. One that is needless costs little precision.
_IMBALANCE_LEVEL = 0.01
# A number's imbalance term has about √rows / this many steps. More follow a shift more closely, and detect it later.
_ROOT_ROWS_PER_STEP = 5
_STEP_COUNT_RANGE = (4, 32)
_BACKFITTING_SWEEP_COUNT = 3
# The t statistic below which a contribution is dropped. Of two redundant columns, one then carries the whole effect.
_MIN_CONTRIBUTION_T = 2.5


class MixTerm(NamedTuple):
    """A regressor, with the columns that share its part of the gap equally."""

    column_names: Sequence[str]
    values: FloatArray


def compute_contribution_terms(data: ComparisonData, sample_rows: IntArray, y: FloatArray, seed: int) -> list[MixTerm]:
    """Fit a model of `y`, the target of `sample_rows`, and return each column's Shapley values for all rows of `data`.

    A row's values are from a model that was not trained on it.
    """
    if not data.fields:
        return []
    features = data.features.take_rows(sample_rows)
    target = Target.from_values(y)
    folds = make_folds(
        features, target, DEFAULT_FOLD_COUNT, seed, None if data.clusters is None else data.clusters[sample_rows]
    )
    config = BoosterConfig(seed, _MAX_ORDER, use_fast_mode=True)
    models = fit_boosted_model(features, target, folds, config).fold_models
    row_count = len(data.y)
    fold_indices = np.random.default_rng(seed).integers(len(models), size=row_count)
    if data.clusters is not None:
        cluster_folds = fold_indices[: data.clusters.max() + 1]
        cluster_folds[data.clusters[sample_rows]] = folds.fold_indices
        fold_indices = cluster_folds[data.clusters]
    fold_indices[sample_rows] = folds.fold_indices
    # A model has no node for the missing values and the categories that only the other rows have.
    extended_columns = range(len(data.fields)) if len(sample_rows) < row_count else ()
    models = [model.extend_to_unseen_values(extended_columns) if extended_columns else model for model in models]
    values = np.empty((len(data.fields), row_count))

    def explain_block(block: slice) -> None:
        x = data.features.get_block(block)
        for fold, model in enumerate(models):
            rows = np.flatnonzero(fold_indices[block] == fold)
            if len(rows):
                values[:, block.start + rows] = model.compute_shapley_values(x[:, rows], np.float32).values[:, 0]

    parallel.map_in_threads(explain_block, parallel.split_into_slices(row_count, _BLOCK_ROWS * len(models)))
    return [MixTerm([field.column], row) for field, row in zip(data.fields, values, strict=True) if np.ptp(row)]


def compute_imbalance_terms(binned_fields: Sequence[BinnedField], is_current: BoolArray) -> list[MixTerm]:
    """Return the terms of an additive model of `is_current`, whose inputs are selected one at a time.

    A column that differs between the groups only because it depends on a selected one gets no term.
    """
    residuals = is_current - is_current.mean()
    step_count = int(np.clip(math.sqrt(len(residuals)) / _ROOT_ROWS_PER_STEP, *_STEP_COUNT_RANGE))
    candidates = [_StepFunction.from_field(binned_field, step_count) for binned_field in binned_fields]
    selected: dict[_StepFunction, FloatArray] = {}
    while candidates and residuals.any():
        scores = {candidate: candidate.score_fit(residuals) for candidate in candidates}
        candidates = sorted((candidate for candidate in candidates if scores[candidate] > 0), key=scores.__getitem__)
        if candidates:
            best = candidates.pop()
            selected[best] = best.fit_values(residuals)
            residuals = residuals - selected[best]
    for _ in range(_BACKFITTING_SWEEP_COUNT if len(selected) > 1 else 0):
        for step_function, values in selected.items():
            update = step_function.fit_values(residuals)
            values += update
            residuals -= update
    return [MixTerm([key.binned_field.field.column], values) for key, values in selected.items()]


class _StepFunction:
    """A function of one input that is constant on each step. `steps` maps its bins to those."""

    def __init__(self, binned_field: BinnedField, steps: IntArray) -> None:
        self.binned_field = binned_field
        self._steps = steps
        self._counts = np.bincount(steps, binned_field.sum_by_bin(None))

    @classmethod
    def from_field(cls, binned_field: BinnedField, step_count: int) -> _StepFunction:
        steps = np.arange(binned_field.bin_count)
        if not binned_field.field.categories and len(binned_field.lower_bounds) > step_count:
            counts = binned_field.sum_by_bin(None)[: len(binned_field.lower_bounds)]
            midpoints = (counts.cumsum() - counts / 2) / counts.sum()
            steps[: len(counts)] = np.minimum(midpoints * step_count, step_count - 1)
        return cls(binned_field, steps)

    def _compute_means(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self._steps, self.binned_field.sum_by_bin(values)) / self._counts.clip(1))

    def fit_values(self, values: FloatArray) -> FloatArray:
        """Return, for each row, the mean of `values` on its step."""
        return np.asarray(self._compute_means(values)[self._steps][self.binned_field.codes])

    def score_fit(self, residuals: FloatArray) -> float:
        """Return the χ² of fitting the centered `residuals`, less its null mean, or 0 if it is not significant."""
        chi_squared = float(
            self._counts @ self._compute_means(residuals) ** 2 * len(residuals) / (residuals @ residuals)
        )
        degrees_of_freedom = int(np.count_nonzero(self._counts)) - 1
        is_significant = degrees_of_freedom and chdtrc(degrees_of_freedom, chi_squared) < _IMBALANCE_LEVEL
        return chi_squared - degrees_of_freedom if is_significant else 0.0


def select_contribution_terms(fit: LinearFit, terms: Sequence[MixTerm]) -> list[MixTerm]:
    """Return the `terms` that improve on `fit`, by backward elimination."""
    fixed_count = len(fit.regressors)
    fit = fit.add_regressors([term.values for term in terms])
    remaining_terms = list(terms)
    sum_squares = float(fit.y @ fit.y)
    while remaining_terms:
        residual_sum_squares = sum_squares - float(fit.coefficients @ fit.moments)
        variance = max(residual_sum_squares / fit.degrees_of_freedom, NEGLIGIBLE_ERROR**2)
        t_statistics = (fit.coefficients / np.sqrt(variance * np.diag(fit.inverse_gram)))[fixed_count:]
        weakest = int(t_statistics.argmin())
        if t_statistics[weakest] >= _MIN_CONTRIBUTION_T:
            break
        del remaining_terms[weakest]
        fit = fit.select_regressors([k for k in range(len(fit.regressors)) if k != fixed_count + weakest])
    return remaining_terms
