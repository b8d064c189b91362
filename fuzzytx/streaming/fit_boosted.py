"""The `boosted` method of `mfad`: the default table model, on more rows than fit in memory.

The terms are selected on a sample, as `dependency` and `classify` select them. Their components are then refitted on
shards of the remaining rows. Text scores and derived features are learned on the sample alone, and computed for the
other rows as for new ones. A data set that fits in the sample is fitted entirely in memory.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.fit import quantize_model
from fuzzytx.boosting.shard_refit import ShardRefitter
from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.dataset import DatasetFile
from fuzzytx.preprocessing.training_data import ColumnRoles, TrainingData
from fuzzytx.result.result import Result
from fuzzytx.streaming.cluster import WorkerPool
from fuzzytx.streaming.sampling import TrainingSample, draw_training_sample
from fuzzytx.streaming.shard_refit import FeatureMapper, RemainingShards, compute_shard_count, refit_on_shards
from fuzzytx.tabular import model_tables
from fuzzytx.tabular.boosted_method import fit_boosted
from fuzzytx.tabular.fit_options import FitOptions
from fuzzytx.tabular.fit_result import Evaluation, FitResult
from fuzzytx.tabular.learned_features import compute_model_features
from fuzzytx.tabular.pipeline import enable_feature_learning, train_model

# The fraction of the sample that is held out: trades the variance of the scores against the rows that select terms.
_HOLDOUT_FRACTION = 0.1
# The most rows behind the hold-out scores, and behind the in-sample ones. More cost time and add little precision.
_MAX_EVALUATION_ROWS = 100_000


def fit_boosted_model(
    files: Sequence[DatasetFile],
    roles: ColumnRoles,
    input_names: Sequence[str],
    workers: WorkerPool | None,
    options: FitOptions,
) -> Result:
    """Fit a boosted model to all the rows of `files`, and return its report.

    Args:
        files: The files to read.
        roles: The column roles, with the target and any weight spelled as in the files.
        input_names: The candidate input columns.
        workers: The Dask cluster for the refit, or None to use threads.
        options: The options of the fit. Its seed also draws the sample.
    """
    sample = draw_training_sample(files, enable_feature_learning(roles, options), input_names, options.seed)
    fit_all_rows = None if sample.fraction == 1 else functools.partial(_fit_out_of_core, sample, options, workers)
    result, _ = train_model("mfad", sample.training_data, options, fit_all_rows)
    return result


def _fit_out_of_core(sample: TrainingSample, options: FitOptions, workers: WorkerPool | None) -> FitResult:
    """Fit the sample without its hold-out, refit on the remaining shards, and score the model on the hold-out."""
    data = sample.training_data
    is_regression = not data.labels
    holdout, train = _split_holdout(data)
    # A single validation split, since a mean of folds would have been trained on the rows that select the step sizes.
    fit_result = fit_boosted(train, dataclasses.replace(options, folds=1))
    initial_model = fit_result.predictor
    validation = fit_result.evaluation
    assert isinstance(initial_model, BoostedModel)
    assert validation is not None
    assert validation.row_indices is not None

    # The learned features of the training rows are cross-fitted. Those of the hold-out are what `predict` computes.
    learned = fit_result.learned_data or train
    encoding = learned.encoding
    holdout_features = compute_model_features(encoding, holdout)

    target = train.target
    remaining_row_count = (1 - sample.fraction) * sample.partitioner.row_count
    shards = RemainingShards(
        partitioner=sample.partitioner,
        decoder=sample.decoder,
        feature_mapper=FeatureMapper.from_sample(data, encoding),
        sample_fraction=sample.fraction,
        target_bounds=(float(target.values.min()), float(target.values.max())) if is_regression else (0, math.inf),
        weight_scale=sample.weight_scale,
        shard_count=compute_shard_count(remaining_row_count, len(encoding.inputs)),
    )
    refitter = ShardRefitter(initial_model, target.loss.compute_target_scaling(target.values, target.weights))
    validation_features = learned.features.take_rows(validation.row_indices)
    refitter, clipped_sum = refit_on_shards(shards, refitter, validation_features, validation.target, workers)
    relative_error: float = 1
    if is_regression:
        root_loss = validation.target.compute_mean_loss(validation.predictions) ** 0.5
        relative_error = min(1, root_loss * target.error_scale / initial_model.score_scale)
    model = quantize_model(refitter.model, relative_error)

    bounds = target.prediction_bounds
    winsorized = _evaluate_holdout(model, holdout_features, holdout.fit_target, target.compute_best_constant(), bounds)
    evaluation = winsorized
    if is_regression:
        # The amount that clipping removed is spread over all the rows, so that the predictions sum to the true total.
        sample_size = data.features.row_count
        clipped_sum += float((data.target.compute_mean() - data.fit_target.compute_mean())[0]) * sample_size
        model = dataclasses.replace(model, intercept=model.intercept + clipped_sum * sample.fraction / sample_size)
        target_mean = np.array([data.summary["target_mean"]])
        evaluation = _evaluate_holdout(model, holdout_features, holdout.target, target_mean, bounds)

    fit_result.predictor = model
    fit_result.fit_scale_evaluation = dataclasses.replace(winsorized, groups=holdout.groups)
    fit_result.evaluation = dataclasses.replace(
        evaluation, groups=holdout.groups, training_errors=validation.training_errors[:1]
    )
    fit_result.in_sample = None
    if data.inlier_range:
        fit_result.summary["r2_holdout_capped"] = metrics.r2(
            winsorized.target.values, winsorized.predictions[0], winsorized.target.weights
        )
    elif is_regression and not encoding.has_sparse_terms:
        in_sample_data = learned.take(slice(_MAX_EVALUATION_ROWS))
        predictions = in_sample_data.features.map_blocks(model.predict)[0].clip(*bounds)
        fit_result.in_sample = in_sample_data.target.values, predictions
        fit_result.in_sample_weights = in_sample_data.target.weights
    if fit_result.learned_data:
        columns = list(map(np.append, holdout_features.columns, learned.features.columns, strict=True))
        data = data.replace_features(learned, dataclasses.replace(learned.features, columns=columns))
        fit_result.learned_data = data
    fit_result.build_components = lambda: model_tables.build_boosted_components_table(
        model, data.encoding, data.labels, data.features
    )
    # The sample counts as the first subset.
    fit_result.summary |= {"subsets": shards.shard_count + 1, "terms_chosen_on_rows": train.features.row_count}
    return fit_result


def _split_holdout(data: TrainingData) -> tuple[TrainingData, TrainingData]:
    """Return the first rows of the sample as the hold-out, and the others with their target winsorized."""
    holdout_count = int(min(_MAX_EVALUATION_ROWS, _HOLDOUT_FRACTION * data.features.row_count))
    # The sample is sorted by hash, so duplicates and an entity's rows are adjacent. The boundary must not split them.
    keys = data.features.row_hashes if data.groups is None else data.groups
    holdout_count += int(np.argmax(keys[holdout_count:] != keys[holdout_count - 1]))
    holdout = data.take(slice(holdout_count))
    train = data.take(slice(holdout_count, None))
    if len(data.labels) == 2 and not np.ptp(holdout.target.values):
        absent_label = data.labels[1 - holdout.target.values[0]]
        raise FuzzytxError(
            f"class {absent_label!r} is too rare to evaluate a model: it is in none of the {holdout_count:,} "
            "held-out rows.",
            "keep all its rows, downsample the other class, and use `classify`.",
        )
    return holdout, dataclasses.replace(train, target=train.fit_target, inlier_range=None)


def _evaluate_holdout(
    model: BoostedModel, features: Features, target: Target, baseline: FloatArray, bounds: tuple[float, float]
) -> Evaluation:
    """Evaluate `model` on the hold-out, which is the first rows of the sample.

    Args:
        model: The model to evaluate.
        features: The hold-out's features.
        target: The hold-out's target.
        baseline: The constant prediction to compare with, shape (output_count,).
        bounds: The range to which the predictions are clipped.
    """
    predictions = features.map_blocks(model.predict).clip(*bounds)
    return Evaluation(
        target=target,
        predictions=predictions,
        baseline_predictions=np.broadcast_to(baseline[:, None], predictions.shape),
        fold_indices=np.zeros(features.row_count, int),
        groups=None,
        training_errors=[],
        description="one hold-out",
        row_indices=np.arange(features.row_count),
    )
