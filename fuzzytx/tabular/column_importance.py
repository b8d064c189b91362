"""Column importances from Shapley values, with the direction of each effect and the groups of collinear columns.

A column's importance is its share of the total absolute centered contribution. Columns that are not significant count
only as far as they predict held-out rows together, since a model also fits noise. These make up the table `columns`.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fuzzytx.core import metrics
from fuzzytx.core.arrays import BoolArray, FloatArray, IntArray
from fuzzytx.predictor import Predictor
from fuzzytx.preprocessing.encoding import TEXT_FIELD_TYPES, Encoding
from fuzzytx.tabular.effect_direction import has_clear_reversal, infer_trend
from fuzzytx.tabular.fit_result import FitResult
from fuzzytx.tabular.near_copies import find_near_copies
from fuzzytx.tabular.table_model import ColumnImportance
from fuzzytx.tabular.total_effects import infer_total_trend

# Only this many of the most important columns are checked for collinearity, because the cost is quadratic.
_MAX_GROUPED_COLUMNS = 60
# Minimum rank correlation, or Goodman-Kruskal lambda, of collinear columns. Lower also groups merely related ones.
_MIN_ASSOCIATION = 0.95
# If the insignificant columns have less importance in total, it is not worth the time to test and discount it.
_MIN_DISCOUNTED_IMPORTANCE = 0.05


def compute_centered_contributions(
    predictor: Predictor, encoding: Encoding, x: FloatArray, positive_index: int | None
) -> tuple[FloatArray, float]:
    """Compute each column's centered and normalized Shapley values for the rows `x`.

    Args:
        predictor: The fitted predictor.
        encoding: The mapping from columns to features.
        x: Features, shape (feature_count, row_count).
        positive_index: For a binary target, the class whose score is explained; otherwise None.

    Returns:
        The contributions, shape (column_count, output_count, row_count), and the scale that they were divided by,
        which is the mean absolute deviation of the scores.
    """
    contributions = encoding.sum_by_column(predictor.compute_shapley_values(x, np.float32).values, x)
    if positive_index is not None:
        if contributions.shape[1] == 2:
            contributions = contributions[:, positive_index, None]
        else:
            # A single output is the score of class 1, so it is negated for class 0.
            contributions = contributions * (2 * positive_index - 1)
    safe_scale = metrics.compute_safe_scale(contributions)
    contributions = contributions / safe_scale
    contributions -= contributions.mean(axis=2, keepdims=True)
    if contributions.shape[1] > 1:
        # A shift that is common to all classes does not change their probabilities.
        contributions -= contributions.mean(axis=1, keepdims=True)
    mean_deviation = float(np.abs(contributions.sum(axis=0)).sum(axis=0).mean()) or 1.0
    return contributions / mean_deviation, safe_scale * mean_deviation


def compute_column_importances(
    fit_result: FitResult,
    encoding: Encoding,
    contributions: FloatArray,
    x: FloatArray,
    *,
    sample: FloatArray,
    estimate_signal_fraction: Callable[[Sequence[int]], float],
) -> tuple[tuple[ColumnImportance, ...], frozenset[str]]:
    """Return the columns by decreasing importance, and the names of those that are not significant.

    Args:
        fit_result: The fit. A column is significant if it, or a near copy of it, occurs in one of the fit's drivers.
        encoding: The mapping from columns to features.
        contributions: The centered contributions of the rows `x`, shape (column_count, output_count, row_count).
        x: Features, shape (feature_count, row_count).
        sample: A larger sample of the training rows, which locates the tails of each feature.
        estimate_signal_fraction: Gives the fraction of some features' joint contribution that is not fitted noise.
    """
    names = list(encoding.feature_indices_by_column)
    feature_indices = list(encoding.feature_indices_by_column.values())
    primary_features = [indices[0] for indices in feature_indices]
    is_categorical = np.array([bool(encoding.features[j].categories) for j in primary_features])
    driver_features = encoding.add_operands(j for indices, _ in fit_result.drivers for j in indices)
    operands = {j for feature in encoding.derived for j in feature.operands}
    is_significant = np.array([not driver_features.isdisjoint(indices) for indices in feature_indices])
    magnitudes = np.abs(contributions).sum(axis=(1, 2))
    top_indices = np.argsort(-magnitudes, kind="stable")[:_MAX_GROUPED_COLUMNS]
    # Two columns whose difference or ratio matters are not copies, however correlated they are.
    is_operand = np.array(
        [np.isin(np.take(primary_features, top_indices), feature.operands) for feature in encoding.derived], bool
    )
    is_operand = is_operand.reshape(-1, len(top_indices))
    is_combined = is_operand.T @ is_operand
    group_names: dict[int, str] = {}
    for members in _group_collinear_columns(x[primary_features], is_categorical, top_indices, is_combined):
        # Collinear columns share one effect, so contributions that cancel within the group do not count.
        magnitudes[members] *= np.abs(contributions[members].sum(axis=0)).sum() / (magnitudes[members].sum() or 1)
        is_significant[members] = is_significant[members].any()
        group_names |= dict.fromkeys(members, ", ".join(names[k] for k in members))
    if is_significant.any() and magnitudes[~is_significant].sum() > _MIN_DISCOUNTED_IMPORTANCE * magnitudes.sum():
        insignificant_features = [j for k in np.flatnonzero(~is_significant) for j in feature_indices[k]]
        magnitudes[~is_significant] *= estimate_signal_fraction(insignificant_features)
    importances = magnitudes / (magnitudes.sum() or 1)

    def infer_direction(k: int) -> str:
        j = primary_features[k]
        is_text = encoding.features[j].field_type in TEXT_FIELD_TYPES
        if is_categorical[k] or is_text or not (is_significant[k] and importances[k]):
            return ""
        assert fit_result.predictor is not None
        trend = infer_trend(x[j], contributions[k])
        if j in operands:
            # Its main effect is only what its derived features leave, and its contribution depends on other columns.
            return trend and infer_total_trend(fit_result.predictor, encoding, j, x, fit_result.positive_index)
        if trend == "mixed" or has_clear_reversal(j, fit_result.predictor, fit_result.fold_predictors, sample):
            return "mixed"
        return trend

    ranking = tuple(
        ColumnImportance(names[k], float(importances[k]), infer_direction(k), group_names.get(k, ""))
        for k in np.argsort(-importances, kind="stable").tolist()
    )
    return ranking, frozenset(names[k] for k in np.flatnonzero(~is_significant))


def _group_collinear_columns(
    values: FloatArray, is_categorical: BoolArray, column_indices: IntArray, is_combined: BoolArray
) -> list[list[int]]:
    """Return the groups of collinear columns among `column_indices`, which is sorted by decreasing importance.

    Each group starts with its most important column, and every other member is collinear with that one. A pair
    of them that is marked in `is_combined` does not count as collinear.
    """
    is_collinear = np.triu(find_near_copies(values[column_indices], is_categorical[column_indices], _MIN_ASSOCIATION))
    is_collinear &= ~is_combined
    groups = []
    is_ungrouped = np.ones(len(column_indices), bool)
    for i in range(len(column_indices)):
        members = np.flatnonzero(is_ungrouped & is_collinear[i])
        if is_ungrouped[i] and len(members):
            groups.append(column_indices[[i, *members]].tolist())
            is_ungrouped[members] = False
    return groups
