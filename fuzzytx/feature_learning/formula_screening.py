"""Greedy selection of the formulas whose bins explain the residuals of a first fit.

A candidate's gain is Σ G² / (Q + 2) over its bins, where G sums the gradients and Q their variances. For a candidate
that explains nothing, it is about chi-squared. A formula must also pass without each fold in turn, so that no fold's
own rows admit a feature of the model that they score.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.core.jit.compiler import kernel
from fuzzytx.data.features import Features
from fuzzytx.feature_learning.formula_candidates import Candidates, build_formula, list_candidates
from fuzzytx.feature_learning.residuals import Residuals
from fuzzytx.preprocessing.derived import Formula
from fuzzytx.preprocessing.encoding import InputField

MAX_SCREENED_ROWS = 30_000
"""More rows confirm weaker formulas, which would not be worth a second fit."""

_MAX_FORMULAS = 10
# The quantiles between the bins, finer in the tails, where a ratio differs most from a sum of smooth terms.
_EDGE_PROBABILITIES = np.array([0.02, 0.07, 0.17, 0.32, 0.5, 0.68, 0.83, 0.93, 0.98])
_BIN_COUNT = len(_EDGE_PROBABILITIES) + 2  # The last is for undefined values.
_EDGE_SAMPLE_ROWS = 256
_PRIOR_VARIANCE = 2
# The threshold is this per output, plus 2·ln(candidates). Few tables of noise pass it.
_BASE_THRESHOLD = 12
# The fraction of the loss that each formula must explain. Weaker ones would only lengthen the report.
_MIN_FORMULA_GAIN = 0.0015
# All candidates are scored on this many values, and the best of them on more rows. More find weaker formulas.
_SHORTLIST_ELEMENTS = 3_000_000
_MIN_SHORTLIST_ROWS = 1500
_SHORTLIST_SIZE = 60
_MIN_ROWS = 100  # With fewer, no formula can pass.
_BLOCK_ELEMENTS = 100_000  # The values that are computed together, which stay in the CPU cache.


class _Histograms(NamedTuple):
    """Sums by bin, each of shape (candidate_count, fold_count, bin_count, output_count)."""

    gradients: FloatArray
    variances: FloatArray

    def compute_gains(self) -> FloatArray:
        """Return each candidate's gain on all the rows."""
        return _compute_gains(self.gradients.sum(axis=1), self.variances.sum(axis=1))

    def compute_gains_without_folds(self) -> FloatArray:
        """Return each candidate's gain without each fold, shape (candidate_count, fold_count)."""
        if self.gradients.shape[1] == 1:
            return self.compute_gains()[:, None]
        return _compute_gains(*(sums.sum(axis=1, keepdims=True) - sums for sums in self))


def select_formulas(
    fields: Sequence[InputField],
    features: Features,
    ranked_indices: Sequence[int],
    y: Array,
    residuals: Residuals,
    *,
    min_gain: float,
    max_order: int | None,
) -> list[Formula]:
    """Return the significant formulas, or none if they explain too little together.

    Args:
        fields: The inputs.
        features: Their values.
        ranked_indices: The inputs that may be operands, strongest first.
        y: The target of all the rows.
        residuals: The residuals of the first fit.
        min_gain: The fraction of that fit's loss that the formulas must explain.
        max_order: The maximum number of operands, if any.
    """
    rows = residuals.row_indices[:MAX_SCREENED_ROWS]
    if len(rows) < _MIN_ROWS:
        return []
    x = features.get_block(rows)
    groups = list_candidates(fields, x[:, :_MIN_SHORTLIST_ROWS], ranked_indices)
    groups = [group for group in groups if max_order is None or group.operands.shape[1] <= max_order]
    if not groups:
        return []
    gradients, hessians = (
        np.ascontiguousarray(a[:, :MAX_SCREENED_ROWS].T) for a in (residuals.gradients, residuals.hessians)
    )
    fold_indices = np.unique(residuals.fold_indices[:MAX_SCREENED_ROWS], return_inverse=True)[1]
    candidate_count = sum(len(group.operands) for group in groups)
    threshold = residuals.design_effect * (_BASE_THRESHOLD * gradients.shape[1] + 2 * math.log(candidate_count))
    candidates = _build_shortlist(groups, x, gradients, hessians)
    operand_indices = sorted({j for candidate in candidates for j in candidate.operands[0].tolist()})
    values = [*(candidate.compute_values(x) for candidate in candidates), x[operand_indices]]
    bins = np.vstack([_assign_bins(block) for block in values])
    operand_rows = [len(candidates) + np.searchsorted(operand_indices, c.operands[0]) for c in candidates]
    operand_sets = [frozenset(candidate.operands[0].tolist()) for candidate in candidates]
    null_gain = residuals.design_effect * (_BIN_COUNT - 2) * gradients.shape[1]
    total_deviance = residuals.row_deviance * len(rows)

    selected: list[int] = []
    total_gain = 0.0
    while len(selected) < _MAX_FORMULAS:
        histograms = _build_histograms(bins, fold_indices, gradients, hessians)
        gains = histograms.compute_gains_without_folds()
        # What the operands explain separately are underfitted main effects, and no reason for a formula.
        operand_gains = np.array([(gains[indices] - null_gain).clip(0).sum(axis=0) for indices in operand_rows])
        is_eligible = (gains[: len(candidates)] - operand_gains).min(axis=1) > threshold
        # A second formula on the same inputs would only refine the bins of the first.
        is_eligible &= np.array([operands not in {operand_sets[k] for k in selected} for operands in operand_sets])
        net_gains = np.where(is_eligible, histograms.compute_gains()[: len(candidates)] - null_gain, 0)
        best = int(net_gains.argmax())
        if net_gains[best] <= _MIN_FORMULA_GAIN * total_deviance:
            break
        selected.append(best)
        total_gain += net_gains[best]
        steps = histograms.gradients[best].sum(axis=0) / (histograms.variances[best].sum(axis=0) + _PRIOR_VARIANCE)
        gradients = gradients - steps[bins[best]] * hessians
    if total_gain < min_gain * total_deviance:
        return []
    return [build_formula(candidates[k], x, y[rows].astype(float)) for k in selected]


def _build_shortlist(
    groups: Sequence[Candidates], x: FloatArray, gradients: FloatArray, hessians: FloatArray
) -> list[Candidates]:
    """Return, one by one, the candidates with the highest gains on the first rows."""
    candidate_count = sum(len(group.operands) for group in groups)
    rows = slice(max(_MIN_SHORTLIST_ROWS, _SHORTLIST_ELEMENTS // candidate_count))
    x = np.ascontiguousarray(x[:, rows])
    single_fold = np.zeros(x.shape[1], np.int64)

    def compute_gains(block: Candidates) -> FloatArray:
        bins = _assign_bins(block.compute_values(x))
        return _build_histograms(bins, single_fold, gradients[rows], hessians[rows]).compute_gains()

    block_size = max(1, _BLOCK_ELEMENTS // x.shape[1])
    blocks = [group.take(s) for group in groups for s in parallel.split_into_slices(len(group.operands), block_size)]
    gains = np.concatenate(parallel.map_in_threads(compute_gains, blocks))
    positions = [(block, k) for block in blocks for k in range(len(block.operands))]
    best_positions = (positions[i] for i in np.sort(np.argsort(-gains, kind="stable")[:_SHORTLIST_SIZE]))
    return [block.take(slice(k, k + 1)) for block, k in best_positions]


def _compute_gains(gradient_sums: FloatArray, variance_sums: FloatArray) -> FloatArray:
    return np.asarray((gradient_sums**2 / (variance_sums + _PRIOR_VARIANCE)).sum(axis=(-2, -1)))


def _assign_bins(values: FloatArray) -> Array:
    """Return the quantile bin of each of `values`, shape (candidate_count, row_count), as uint8."""
    sample = np.sort(values[:, :_EDGE_SAMPLE_ROWS], axis=1)  # NaN is last.
    ranks = (np.count_nonzero(~np.isnan(sample), axis=1)[:, None] * _EDGE_PROBABILITIES).astype(int)
    bins = np.empty(values.shape, np.uint8)
    _fill_bins(values, np.take_along_axis(sample, ranks, axis=1), bins)
    bins[np.isnan(values)] = _BIN_COUNT - 1
    return bins


def _build_histograms(bins: Array, fold_indices: Array, gradients: FloatArray, hessians: FloatArray) -> _Histograms:
    """Sum the `gradients`, shape (row_count, output_count), and their variances, by fold and by bin."""
    # The mean of the observed and the expected square, so that neither an outlier nor an underestimate inflates a gain.
    terms = np.hstack([gradients, (gradients**2 + hessians) / 2])
    sums = np.zeros((len(bins), fold_indices.max() + 1, _BIN_COUNT, terms.shape[1]))
    _add_to_histograms(bins, fold_indices, terms, sums)
    return _Histograms(*np.split(sums, 2, axis=-1))


@kernel
def _fill_bins(values: Array, edges: Array, bins: Array) -> None:
    """Set each entry of `bins` to the number of its row's nine `edges` that are below its value."""
    for candidate in range(len(values)):
        e = edges[candidate]
        e0, e1, e2, e3, e4, e5, e6, e7, e8 = e[0], e[1], e[2], e[3], e[4], e[5], e[6], e[7], e[8]
        for i in range(values.shape[1]):
            v = values[candidate, i]
            bins[candidate, i] = (
                (v > e0) + (v > e1) + (v > e2) + (v > e3) + (v > e4) + (v > e5) + (v > e6) + (v > e7) + (v > e8)
            )


@kernel
def _add_to_histograms(bins: Array, fold_indices: Array, terms: Array, sums: Array) -> None:
    """Add each row's `terms` to the entry of `sums` for its fold and its bin, for each candidate."""
    for candidate in range(len(bins)):
        for k in range(0, terms.shape[1], 2):
            for i in range(bins.shape[1]):
                sums[candidate, fold_indices[i], bins[candidate, i], k] += terms[i, k]
                sums[candidate, fold_indices[i], bins[candidate, i], k + 1] += terms[i, k + 1]
