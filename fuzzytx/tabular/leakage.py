"""Detection of target leakage: an input that by itself nearly determines the target."""

from collections.abc import Collection

import numpy as np

from fuzzytx.core import metrics
from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.events import log_warning
from fuzzytx.messages import format_option
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.tabular.fit_result import Drivers

LEAKAGE_R2 = 0.98
"""The share of the target's variance from which one column counts as a near copy of it."""

_MIN_SUSPECT_IMPORTANCE = 0.1  # A leaking column dominates the model, even if it shares that with collinear ones.
_BIN_COUNT = 300  # Fine enough that binning a smooth relation loses far less than 1 - LEAKAGE_R2.
_MIN_BIN_ROWS = 4
_MIN_DEGREES_OF_FREEDOM = 10  # With fewer, the variance within bins is too uncertain.

# The squared correlation of missingness with an outcome that reveals it. It allows about 3% of the rows to disagree.
_MIN_MISSINGNESS_R2 = 0.85
# The same if they disagree in one direction only, as when half of the churned customers and no others have an end date.
_MIN_ONE_SIDED_R2 = 0.3
# With fewer missing or filled rows, or a smaller statistic, the agreement can be chance.
_MIN_MISSINGNESS_ROWS = 5
_MIN_CHI_SQUARED = 20


def find_training_leaks(data: TrainingData, drivers: Drivers) -> list[str]:
    """Return the result of `find_leaking_columns` for a sample of `data`."""
    sample = data.take(data.sample_row_indices())
    return find_leaking_columns(data.encoding, sample.features, sample.fit_target, data.target_name, drivers)


def find_leaking_columns(
    encoding: Encoding, features: Features, target: Target, target_name: str, drivers: Drivers
) -> list[str]:
    """Return the inputs whose values or whose missingness nearly determine the target, and log a notice for each.

    `features` and `target` are a sample of the training rows, on the scale that was fitted.
    """
    revealing_columns = _find_revealing_missingness(encoding, features, target)
    for name in revealing_columns:
        log_warning(
            f"whether {name!r} is missing nearly determines {target_name!r}; "
            f"if that is not known in advance, {format_option('ignore')} it."
        )
    copy_names = _find_target_copies(encoding, features, target, drivers, revealing_columns)
    for name in copy_names:
        remedy = "it" if name in encoding.feature_indices_by_column else "one of its columns"
        log_warning(
            f"{name!r} alone nearly copies {target_name!r}; "
            f"if it is not known in advance, {format_option('ignore')} {remedy}."
        )
    return revealing_columns + copy_names


def _find_revealing_missingness(encoding: Encoding, features: Features, target: Target) -> list[str]:
    """Return the columns that are filled for one outcome only, such as a cancellation date."""
    fields = encoding.features
    first_indices = (indices[0] for indices in encoding.feature_indices_by_column.values())
    indices = [j for j in first_indices if features.bounds.has_missing[j]]
    if not indices:
        return []
    y = target.values
    distinct_values, counts = np.unique(y, return_counts=True)
    # A numeric target's only class is its most frequent value, such as a refund of 0.
    class_masks = y == (distinct_values[:, None] if target.class_count else distinct_values[[[counts.argmax()]]])
    sorted_y = np.sort(y)
    names = []
    for j in indices:
        is_missing = np.isnan(features.select_columns([j]).get_block()[0])
        missing_count = np.count_nonzero(is_missing)
        if min(missing_count, len(y) - missing_count) < _MIN_MISSINGNESS_ROWS:
            continue
        # The missing rows may also be those on one side of a threshold.
        threshold_masks = [] if target.class_count else [y < sorted_y[missing_count], y >= sorted_y[-missing_count]]
        if any(_is_revealing(is_missing, mask) for mask in (*class_masks, *threshold_masks)):
            names.append(fields[j].column)
    return names


def _is_revealing(is_missing: BoolArray, has_outcome: BoolArray) -> bool:
    """Return whether two masks nearly coincide, or are strongly related with one combination nearly absent."""
    counts = np.bincount(2 * is_missing + has_outcome, minlength=4).reshape(2, 2)
    expected_counts = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(is_missing)
    if not expected_counts.all():
        return False
    chi_squared = (np.square(counts - expected_counts) / expected_counts).sum()
    is_one_sided = (counts <= (1 - LEAKAGE_R2) * expected_counts).any()
    min_r2 = _MIN_ONE_SIDED_R2 if is_one_sided else _MIN_MISSINGNESS_R2
    return bool(chi_squared >= max(_MIN_CHI_SQUARED, min_r2 * len(is_missing)))


def _find_target_copies(
    encoding: Encoding, features: Features, target: Target, drivers: Drivers, excluded_columns: Collection[str]
) -> list[str]:
    """Return the strong drivers that alone explain nearly all of the target."""
    suspect_indices = {
        columns[0] for columns, importance in drivers if len(columns) == 1 and importance > _MIN_SUSPECT_IMPORTANCE
    }
    outputs = target.to_output_matrix() / target.error_scale
    outputs = outputs - outputs.mean(axis=1, keepdims=True)
    leaking_columns = []
    for index in sorted(suspect_indices):
        feature = encoding.features[index]
        # A date that determines the target is a trend, and not a leak.
        if feature.column_type == "date" or feature.column in excluded_columns:
            continue
        values = features.select_columns([index]).get_block()[0]
        values = values / metrics.compute_safe_scale(np.nan_to_num(values))
        is_linear_copy = (
            not target.class_count
            and not np.isnan(values).any()
            and np.corrcoef(values - values.mean(), outputs[0])[0, 1] ** 2 > LEAKAGE_R2
        )
        if is_linear_copy or _is_binned_copy(values, outputs, bool(features.category_counts[index])):
            leaking_columns.append(feature.column)
    return list(dict.fromkeys(leaking_columns))


def _is_binned_copy(values: FloatArray, outputs: FloatArray, is_categorical: bool) -> bool:
    """Return whether the means of the centered `outputs` in bins of `values` have an adjusted R² above `LEAKAGE_R2`."""
    bin_size = max(_MIN_BIN_ROWS, len(values) // _BIN_COUNT)
    edges = np.unique(values if is_categorical else np.sort(values)[::bin_size])
    bins = np.searchsorted(edges, values, side="right") + np.isnan(values)
    counts = np.bincount(bins)
    residual_sum = sum(
        np.square(output - (np.bincount(bins, output) / counts.clip(1))[bins]).sum() for output in outputs
    )
    degrees_of_freedom = len(values) - np.count_nonzero(counts)
    if degrees_of_freedom <= _MIN_DEGREES_OF_FREEDOM:
        return False
    return bool(residual_sum / degrees_of_freedom < (1 - LEAKAGE_R2) * np.square(outputs).sum() / len(values))
