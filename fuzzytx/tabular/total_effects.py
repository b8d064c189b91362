"""The effect of inputs that also act through derived features. Their own terms hold only a part of it."""

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.features import Features
from fuzzytx.predictor import ColumnIndices, Predictor
from fuzzytx.preprocessing.derived import Formula
from fuzzytx.preprocessing.encoding import Encoding

# The rows that are averaged. More reduce the sampling noise, at one prediction each per evaluated point.
_BACKGROUND_ROW_COUNT = 100
# The rows on which a trend is tested, and the share of their total change that must have one sign.
_TREND_ROW_COUNT = 500
_MIN_TREND_SHARE = 0.9


def compute_total_effect(
    predictor: Predictor, encoding: Encoding, feature_indices: ColumnIndices, x: FloatArray, sample: FloatArray
) -> FloatArray:
    """Return the centered partial dependence of the scores on one input, or on two beyond their separate ones.

    Args:
        predictor: A boosted model.
        encoding: Recomputes the derived features at each point.
        feature_indices: The one or two inputs.
        x: The points, shape (feature_count, point_count), of which only `feature_indices` are read.
        sample: Training rows, shape (feature_count, row_count).
    """
    assert isinstance(predictor, BoostedModel)
    model = predictor.extend_to_unseen_values(range(len(encoding.inputs), len(encoding.features)))
    row_indices = np.random.default_rng(0).permutation(sample.shape[1])[:_BACKGROUND_ROW_COUNT]
    background = sample[: len(encoding.inputs), row_indices]
    category_counts = [len(field.categories) for field in encoding.inputs]

    def compute_mean_scores(indices: list[int]) -> FloatArray:
        points, point_indices = np.unique(x[indices], axis=1, return_inverse=True) if indices else (x[:0, :1], 0)
        inputs = np.tile(background, points.shape[1])
        inputs[indices] = points.repeat(len(row_indices), axis=1)
        scores = encoding.compute_features(Features(list(inputs), category_counts)).map_blocks(model.compute_scores)
        return np.asarray(scores.reshape(len(scores), -1, len(row_indices)).mean(axis=2)[:, np.ravel(point_indices)])

    baseline = compute_mean_scores([])
    effects = compute_mean_scores(list(feature_indices)) - baseline
    for j in feature_indices if len(feature_indices) > 1 else ():
        effects -= compute_mean_scores([j]) - baseline
    return effects


def infer_total_trend(
    predictor: Predictor, encoding: Encoding, input_index: int, x: FloatArray, positive_index: int | None
) -> str:
    """Return "up", "down" or "mixed": how the single score changes as one input rises in each of the rows `x`."""
    assert isinstance(predictor, BoostedModel)
    model = predictor.extend_to_unseen_values(range(len(encoding.inputs), len(encoding.features)))
    x = x[:, ~np.isnan(x[input_index])][:, :_TREND_ROW_COUNT]
    values = x[input_index]
    if not len(values):
        return ""
    # The step must not leave the range of a difference, which for two dates is far narrower than that of either.
    steps = [np.abs(values - np.median(values)).mean()]
    for j, feature in enumerate(encoding.derived, len(encoding.inputs)):
        if isinstance(feature, Formula) and feature.operation == "sum" and input_index in feature.operands:
            factor = 1 if input_index == feature.operands[0] else abs(feature.coefficient)
            sums = x[j, ~np.isnan(x[j])]
            steps += [np.abs(sums - np.median(sums)).mean() / factor] if len(sums) else []
    category_counts = [len(field.categories) for field in encoding.inputs]

    def compute_scores(step: float) -> FloatArray:
        inputs = list(x[: len(encoding.inputs)])
        inputs[input_index] = (values + step).clip(values.min(), values.max())
        return np.asarray(
            model.compute_scores(encoding.compute_features(Features(inputs, category_counts)).get_block())[0]
        )

    changes = (compute_scores(min(steps) / 2) - compute_scores(-min(steps) / 2)) * (-1 if positive_index == 0 else 1)
    rise, fall = changes.clip(0).sum(), (-changes).clip(0).sum()
    if max(rise, fall) <= _MIN_TREND_SHARE * (rise + fall):
        return "mixed"
    return "up" if rise > fall else "down"
