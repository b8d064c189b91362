"""Conversion of training data to the inputs of the rule search, and of the mined rules to a model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzytx.core import metrics
from fuzzytx.core.arrays import Array, FloatArray, IntArray
from fuzzytx.data.target import Target
from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option
from fuzzytx.model_selection import folds
from fuzzytx.model_selection.duplicates import find_duplicate_rows
from fuzzytx.model_selection.folds import ValidationOptions
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.rule_mining.constants import SETTINGS
from fuzzytx.rule_mining.rule import Rule
from fuzzytx.rule_mining.rules_model import RulesModel
from fuzzytx.rule_mining.search import SearchSplit
from fuzzytx.rule_mining.tokens import TokenFeature

# Quantiles that are small, medium and big. With the extremes instead, one outlier would determine every label.
_CONTEXT_QUANTILES = [0.05, 0.5, 0.95]


def scale_target(target: Target) -> Target:
    """Divide a target by its `error_scale`, so that its squares neither overflow nor underflow."""
    return target if target.error_scale == 1 else Target(target.values / target.error_scale, weights=target.weights)


def unscale_rule(rule: Rule, scale: float) -> Rule:
    """Convert the means of a rule that was mined on a scaled target back to the target's unit."""
    return dataclasses.replace(
        rule, component=rule.component * scale, holdout_mean=rule.holdout_mean * scale, mean=rule.mean * scale
    )


def split_search_rows(training_data: TrainingData, seed: int) -> SearchSplit:
    """Split the rows into two halves, with each group in one half and only the first of each set of duplicate rows."""
    duplicates = find_duplicate_rows(training_data.features, training_data.target)
    sort_keys = folds.randomize_hashes(duplicates.groups.view(np.uint64), seed)
    if training_data.groups is None and training_data.features.row_count > folds.MAX_CROSS_VALIDATION_ROWS:
        # The top bit of a row's hash selects its half.
        halves = np.asarray(sort_keys >> np.uint64(63), int)
    else:
        halves = training_data.split_folds(ValidationOptions(2, seed)).fold_indices.clip(0)
    sample_indices = None
    target = scale_target(training_data.fit_target)
    if duplicates.duplicate_count:
        sample_indices = _sample_rows(np.arange(len(halves)), sort_keys)
        _, first_indices, set_indices = np.unique(duplicates.groups, return_index=True, return_inverse=True)
        if target.weights is not None:
            # Copies share their mean weight, so that it does not matter which one is first.
            mean_weights = np.bincount(set_indices, target.weights) / np.bincount(set_indices)
            target = dataclasses.replace(target, weights=mean_weights[set_indices])
        halves[np.setdiff1d(np.arange(len(halves)), first_indices, assume_unique=True)] = -1
    half_indices = [_sample_rows(np.flatnonzero(halves == half), sort_keys) for half in (0, 1)]
    search_indices = [
        _resample_by_weight(indices, target.weights, seed)[: SETTINGS.max_search_rows] for indices in half_indices
    ]
    return SearchSplit(half_indices, search_indices, sample_indices, target, training_data.groups)


def _resample_by_weight(row_indices: IntArray, weights: FloatArray | None, seed: int) -> IntArray:
    """Return a systematic sample of as many `row_indices`, in proportion to any `weights` and in random order."""
    if weights is None or not len(row_indices):
        return row_indices
    cumulative_weights = weights[row_indices].cumsum()
    positions = (np.random.default_rng(seed).permutation(len(row_indices)) + 0.5) / len(row_indices)
    return np.asarray(row_indices[np.searchsorted(cumulative_weights, positions * cumulative_weights[-1])])


def _sample_rows(row_indices: IntArray, sort_keys: Array) -> IntArray:
    """Return up to `max_holdout_rows` of `row_indices` by increasing hash, which is independent of row order."""
    sample_size = SETTINGS.max_holdout_rows
    if len(row_indices) > sample_size:
        row_indices = row_indices[np.argpartition(sort_keys[row_indices], sample_size)[:sample_size]]
    return row_indices[np.argsort(sort_keys[row_indices])]


def build_rules_model(
    training_data: TrainingData,
    method: str,
    rules: Sequence[Rule],
    context: Sequence[float] | None,
    tokens: Sequence[TokenFeature] = (),
) -> RulesModel:
    """Build a model, without a decision list, from `rules` that were mined on the scaled target.

    `context` holds the user's small, medium and big values. If it is None, they are derived from the target.
    """
    target = training_data.target
    labels = training_data.labels
    overall_means: FloatArray
    if labels:
        class_weights = np.bincount(target.values, target.weights, len(labels))
        overall_means = class_weights / class_weights.sum()
    else:
        overall_means = target.compute_mean()
    contexts = _compute_default_contexts(target, overall_means, is_auto=method == "auto")
    if context is not None:
        if labels and not 0 <= context[0] < context[2] <= 1:
            raise UsageError(
                f"for a class target, {format_option('context')} must hold proportions in [0, 1]; "
                f"got {', '.join(f'{value:g}' for value in context)}.",
                "write 10% as 0.1.",
            )
        contexts[:] = context
    summary: dict[str, Any] = {"method": method, **training_data.summary, "rules": len(rules)}
    if not labels:
        summary["context"] = contexts[0].tolist()
    return RulesModel(
        command="rules",
        method=method,
        target=training_data.target_name,
        summary=summary,
        parsing_metadata=training_data.parsing_metadata,
        encoding=training_data.encoding,
        rules=tuple(unscale_rule(rule, target.error_scale) for rule in rules),
        labels=labels,
        overall_means=overall_means,
        contexts=contexts,
        is_nonnegative=bool(target.values.min() >= 0),
        tokens=tuple(tokens),
    )


def _compute_default_contexts(target: Target, overall_means: FloatArray, is_auto: bool) -> FloatArray:
    """Return each output's small, medium and big values, shape (output_count, 3).

    The default method adapts them to the target's distribution. The grid method uses the range and its midpoint.
    """
    if target.class_count:
        zeros = np.zeros_like(overall_means)
        return np.column_stack([zeros, overall_means if is_auto else zeros + 0.5, zeros + 1])
    y = target.values
    if not is_auto:
        return np.array([[y.min(), (y.min() + y.max()) / 2, y.max()]])
    if target.weights is None:
        low, middle, high = np.quantile(y, _CONTEXT_QUANTILES)
    else:
        low, middle, high = metrics.compute_quantiles(y, np.array(_CONTEXT_QUANTILES), target.weights)
    # The quantiles coincide if most rows share one value, whereas the mean and the extremes are always distinct.
    if not low < middle < high:
        middle = overall_means[0]
    return np.array([[low if low < middle else y.min(), middle, high if high > middle else y.max()]])
