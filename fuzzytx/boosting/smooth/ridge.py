"""Initialize a smooth learner with a joint ridge fit of all main effects.

Boosting updates one term at a time, which converges slowly on correlated features; a joint fit does not have that
problem. Each feature's effect is spanned by a small basis: a linear function and three hinges, or one indicator per
category. Each detected jump adds one more basis function. The coefficients are fitted along a path of decreasing
penalties, each fit warm-started from the previous one, and the validation loss selects among the fits.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fuzzytx.boosting.constants import SETTINGS
from fuzzytx.boosting.smooth.feature_scaling import FeatureScale
from fuzzytx.boosting.smooth.hyperparameters import ResolvedHyperparameters
from fuzzytx.boosting.smooth.learner import SmoothLearner
from fuzzytx.boosting.smooth.terms import (
    SmoothTerms,
    add_inverse_transforms,
    build_grid_records,
    build_uniform_axes,
    pad_to_term_axes,
)
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.core.kernels import PackedGrids

# The time of the fit grows with the cube of the number of basis functions.
_NODE_COUNT = 5
_MAX_FEATURES = 64
_MAX_CATEGORIES = 16

# Larger samples give more precise estimates, and take longer.
_HESSIAN_SAMPLE_SIZE = 3000  # for the preconditioner of a non-quadratic loss
_CANCELLATION_SAMPLE_SIZE = 500  # for the cancellation ratio and the collinearity test

_NORMAL_CANCELLATION_GROWTH = 1.2  # along the path of a fit without spurious effects; only more is penalized
_COLLINEARITY_TOLERANCE = 1e-6  # a smaller eigenvalue of the correlation matrix counts as an exact linear dependence
_INTERCEPT_BASIS_SCALE = 3.0  # a basis function this large is hardly penalized
_DIAGONAL_JITTER = 1e-6  # relative; keeps the matrix invertible at the weakest penalty

# For a non-quadratic loss.
_MAX_ITERATIONS = 4  # per penalty; more converge further, and each costs a pass over the rows
_MAX_SCORE_CHANGE = 8  # per iteration, so that a Newton step cannot diverge where the loss is nearly flat


def has_ridge_features(feature_scales: Sequence[FeatureScale]) -> bool:
    """Return whether any feature is numeric or has at most `_MAX_CATEGORIES` categories."""
    return any(scale.category_count <= _MAX_CATEGORIES for scale in feature_scales)


def _select_features(learner: SmoothLearner, feature_scales: Sequence[FeatureScale], first_feature: int) -> IntArray:
    """Return the sorted indices, from `first_feature` on, of the features to include in the fit."""
    is_eligible = [scale.category_count <= _MAX_CATEGORIES for scale in feature_scales[first_feature:]]
    columns = first_feature + np.flatnonzero(is_eligible)
    if len(columns) <= _MAX_FEATURES:
        return columns
    # The strongest of many noise features would look real to the fit, so few insignificant ones are admitted.
    feature_count = min(_MAX_FEATURES, len(learner.significant_features) + _MAX_FEATURES**2 // len(columns))
    return np.sort(columns[np.argsort(-learner.feature_z_scores[columns])[: max(1, feature_count)]])


def _build_basis(scale: FeatureScale) -> FloatArray:
    """Return a feature's basis functions as values at its nodes, shape (basis_size, axis_size)."""
    if scale.category_count:
        axis_size = max(scale.category_count, 2) + scale.has_missing
        return SETTINGS.category_basis_scale * np.eye(axis_size, dtype=np.float32)
    nodes = np.linspace(0, 1, _NODE_COUNT)
    peaks = nodes[1:-1] if scale.distinct_count > 2 else nodes[:0]
    hinges = (SETTINGS.hinge_basis_scale * np.minimum(nodes / peak, (1 - nodes) / (1 - peak)) for peak in peaks)
    basis = np.array([nodes, *hinges])
    if scale.has_missing:
        missing_indicator = SETTINGS.category_basis_scale * (np.arange(_NODE_COUNT + 1) == _NODE_COUNT)
        basis = np.vstack([np.column_stack([basis, basis.mean(axis=1)]), missing_indicator])
    return basis.astype(np.float32)


def _find_collinear_features(positions: Array, feature_scales: Sequence[FeatureScale]) -> IntArray:
    """Return the indices of the features in an exact linear dependence, such as a total and its addends.

    Effects that cancel among such features carry no information, and can only imitate a curve that boosting would find.
    """
    columns = np.flatnonzero(
        [not (scale.category_count or scale.has_missing) and scale.distinct_count > 2 for scale in feature_scales]
    )
    if not 2 < len(columns) < positions.shape[1] / 2:
        return columns[:0]
    values = np.array(
        [
            feature_scales[j].invert_positions(positions[j]) / np.abs(feature_scales[j].knots).max()
            for j in columns.tolist()
        ]
    )
    values -= values.mean(axis=1, keepdims=True)
    values /= np.linalg.norm(values, axis=1, keepdims=True) + 1e-30
    eigenvalues, eigenvectors = np.linalg.eigh(values @ values.T)
    null_space_weights = np.square(eigenvectors[:, eigenvalues < _COLLINEARITY_TOLERANCE]).sum(axis=1)
    return np.asarray(columns[null_space_weights > _COLLINEARITY_TOLERANCE**0.5])


class RidgeInitializer:
    """The ridge regularization path of one learner. Constructing it resets the learner to its baseline."""

    def __init__(
        self, learner: SmoothLearner, feature_scales: Sequence[FeatureScale], hyperparameters: ResolvedHyperparameters
    ) -> None:
        self._learner = learner
        self._use_cancellation_penalty = hyperparameters.use_cancellation_penalty
        self._monotonic_constraints = hyperparameters.monotonic_constraints
        learner.reset_to_baseline()
        columns = _select_features(learner, feature_scales, hyperparameters.first_ridge_feature)
        scales = [feature_scales[j] for j in columns.tolist()]

        # One term per feature, then one per jump. A jump's basis function is 0 below it, 1 above it, 0.5 if missing.
        self._bases = [_build_basis(scale) for scale in scales]
        self._bases += [np.array([[0, 1, 0.5][:size]], np.float32) for size in learner.jump_axes["size"]]
        feature_axes = build_uniform_axes(columns.tolist(), feature_scales, _NODE_COUNT)
        self._term_axes = pad_to_term_axes(np.concatenate([feature_axes, learner.jump_axes]))
        self._collinear_terms = _find_collinear_features(learner.positions[columns, :_CANCELLATION_SAMPLE_SIZE], scales)
        self._basis_term_indices = np.repeat(np.arange(len(self._bases)), [len(basis) for basis in self._bases])

        self._shrinkage = np.full(len(self._basis_term_indices) + 1, SETTINGS.ridge_shrinkage, np.float32)
        if not hyperparameters.shrinks_significant_effects:
            significant_terms = np.flatnonzero(np.isin(columns, learner.significant_features))
            for term in np.setdiff1d(significant_terms, self._collinear_terms).tolist():
                basis_indices = np.flatnonzero(self._basis_term_indices == term)
                # A numeric feature's first basis function is its slope.
                self._shrinkage[basis_indices if scales[term].category_count else basis_indices[0]] = 1

        # The design matrix has one centered row per basis function, and a constant last row for the intercept.
        basis_terms = SmoothTerms.from_tables(self._term_axes[self._basis_term_indices], self._bases, 1)
        self._design = np.zeros((len(basis_terms) + 1, learner.positions.shape[1]), np.float32)
        records = build_grid_records(basis_terms.orders, basis_terms.offsets[:-1], np.arange(len(basis_terms)))
        grids = PackedGrids(records, basis_terms.axes, basis_terms.components, 1)
        add_inverse_transforms(learner.positions, grids, self._design)
        self._design_means = self._design[:, : learner.train_row_count].mean(axis=1)
        self._design_means[-1] = -_INTERCEPT_BASIS_SCALE
        self._design -= self._design_means[:, None]

        self._initial_scores = learner.buffers.scores.copy()
        self._coefficient_path = [np.zeros((len(self._initial_scores), len(self._design)), np.float32)]

    def iter_path(self) -> Iterator[None]:
        """Fit each of `SETTINGS.ridge_penalties` in turn, yielding once the learner's scores reflect that fit."""
        learner = self._learner
        train_row_count = learner.train_row_count
        is_quadratic = learner.loss.is_quadratic
        hessians = learner.buffers.hessians
        sample_size = train_row_count if is_quadratic else min(train_row_count, _HESSIAN_SAMPLE_SIZE)
        sample = self._design[:, :sample_size]
        gram = None
        term_indices = np.append(self._basis_term_indices, -1)
        is_same_term = (term_indices[:, None] == term_indices) & (term_indices >= 0)
        is_collinear = np.isin(term_indices, self._collinear_terms)
        effect_penalty = SETTINGS.effect_penalty if self._use_cancellation_penalty else 0.0
        for l2 in SETTINGS.ridge_penalties:
            learner.update_gradients()
            if gram is None or not is_quadratic:
                weighted = sample * np.sqrt(hessians[:, :sample_size].mean(axis=0)) if len(hessians) else sample
                gram = (weighted @ weighted.T).astype(float) * (train_row_count / sample_size)
            # The variance of each term's effect is penalized too. At any row count, that suppresses effects which
            # cancel, and hardly changes those which add up. Collinear features always get the strongest penalty.
            variance_penalties = effect_penalty * np.where(is_collinear, SETTINGS.ridge_penalties[0], l2)
            penalty = l2 * np.eye(len(gram)) + variance_penalties * is_same_term * gram
            preconditioner = np.linalg.inv(gram + penalty + np.diag(_DIAGONAL_JITTER * gram.diagonal()))
            coefficients = self._run_conjugate_gradient(penalty.astype(np.float32), preconditioner.astype(np.float32))
            self._coefficient_path.append(coefficients)
            yield

    def _run_conjugate_gradient(self, penalty: Array, preconditioner: Array) -> Array:
        """Continue from the previous fit by Polak-Ribière conjugate gradients, updating the learner's scores.

        `preconditioner` is one inverse Hessian for all outputs, so one iteration solves a quadratic loss.
        """
        learner = self._learner
        loss = learner.loss
        buffers = learner.buffers
        train_rows = slice(learner.train_row_count)
        coefficients: Array = self._coefficient_path[-1].copy()
        direction = 0 * coefficients
        previous_gradient = 0 * coefficients
        previous_norm = np.inf
        for iteration in range(1 if loss.is_quadratic else _MAX_ITERATIONS):
            if iteration:
                learner.update_gradients()
            gradient = buffers.gradients[:, train_rows] @ self._design[:, train_rows].T - coefficients @ penalty
            newton_direction = gradient @ preconditioner
            norm = float(np.vdot(gradient, newton_direction)) + 1e-30
            beta = max(0, (norm - float(np.vdot(previous_gradient, newton_direction))) / previous_norm)
            direction = newton_direction + beta * direction
            previous_gradient = gradient
            previous_norm = norm
            score_direction = direction @ self._design
            curvature = loss.compute_curvature(buffers, score_direction[:, train_rows])
            curvature += float(np.vdot(direction @ penalty, direction))
            step_size = float(np.vdot(gradient, direction)) / (curvature + 1e-30)
            if not loss.is_quadratic:
                step_size = min(step_size, _MAX_SCORE_CHANGE / (float(np.abs(score_direction).max()) + 1e-30))
            coefficients += step_size * direction
            buffers.scores[:] += step_size * score_direction
        return coefficients

    def compute_loss_multiplier(self) -> float:
        """Return the factor on the latest fit's validation loss that penalizes cancellation and saturation."""
        return (1 + self._compute_cancellation_penalty()) * self._compute_saturation_multiplier()

    def _compute_saturation_multiplier(self) -> float:
        """Return a factor that exceeds 1 if a term of a classifier spans more than `unpenalized_log_odds_range`."""
        if not self._learner.loss.class_count:
            return 1.0
        max_range = max(np.ptp(table, axis=1).max() for table in self._compute_tables(self._coefficient_path[-1]))
        return float(max(1, max_range / SETTINGS.unpenalized_log_odds_range) ** SETTINGS.saturation_exponent)

    def _compute_tables(self, coefficients: Array) -> list[Array]:
        """Return each term's components, shape (output_count, axis_size)."""
        boundaries = np.cumsum([len(basis) for basis in self._bases])[:-1]
        coefficients_by_term = np.split(coefficients[:, :-1], boundaries, axis=1)
        return [weights @ basis for weights, basis in zip(coefficients_by_term, self._bases, strict=True)]

    def _compute_cancellation_penalty(self) -> float:
        """Return the relative loss reduction that the latest fit needs to justify effects that cancel each other.

        Nearly collinear features can take large opposite effects for a tiny gain, and would then be reported as
        drivers. The latest fit's cancellation ratio is compared with that of the first fit, whose strong penalty
        prevents cancellation.
        """
        if not self._use_cancellation_penalty:
            return 0.0
        design = self._design[:-1, :_CANCELLATION_SAMPLE_SIZE]
        gram = design @ design.T
        is_same_term = self._basis_term_indices[:, None] == self._basis_term_indices

        def compute_cancellation_ratio(coefficients: Array) -> np.float32:
            """Return Σ Var(effect) / Var(Σ effect)."""
            covariances = gram * (coefficients[:, :-1].T @ coefficients[:, :-1])
            return np.float32(covariances.sum(where=is_same_term) / (covariances.sum() + 1e-20))

        first_ratio = compute_cancellation_ratio(self._coefficient_path[1])
        latest_ratio = compute_cancellation_ratio(self._coefficient_path[-1])
        excess = latest_ratio / (first_ratio + 1e-20) - _NORMAL_CANCELLATION_GROWTH
        return float(np.clip(SETTINGS.cancellation_penalty * excess, 0, SETTINGS.max_cancellation_penalty))

    def initialize_learner(self, path_index: int) -> None:
        """Start the learner from the fit at `path_index`, after shrinkage. Index 0 is the baseline."""
        coefficients = self._shrinkage * self._coefficient_path[path_index]
        if self._monotonic_constraints is not None:
            # Constrained features are left to the boosting rounds, which can enforce the constraints.
            basis_features = self._term_axes["column"][self._basis_term_indices, 0]
            coefficients[:, :-1] *= self._monotonic_constraints[basis_features] == 0
        self._learner.buffers.scores[:] = self._initial_scores + coefficients @ self._design
        if path_index:
            terms = SmoothTerms.from_tables(self._term_axes, self._compute_tables(coefficients), len(coefficients))
            self._learner.set_initial_terms(terms, -coefficients @ self._design_means)
