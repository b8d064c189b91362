"""A uniform sample of the rows of many files, on which the `boosted` method selects its terms.

After the column scan, one pass keeps the rows whose hash fraction is below the sampling rate. The same pass computes
the bounds and the target statistics of all the rows.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fuzzytx import limits
from fuzzytx.core.arrays import FloatArray
from fuzzytx.events import suppress_warnings
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.dataset import DatasetFile
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.messages import format_option
from fuzzytx.preprocessing import categories, column_selection, targets
from fuzzytx.preprocessing.column_types import build_scale_fields, report_code_columns
from fuzzytx.preprocessing.encoding import InputField
from fuzzytx.preprocessing.entity_groups import describe_entity, find_entity_groups
from fuzzytx.preprocessing.text.corpus import Corpus
from fuzzytx.preprocessing.training_data import ColumnRoles, TrainingData
from fuzzytx.streaming import column_statistics
from fuzzytx.streaming.anonymization import anonymize_by_counts
from fuzzytx.streaming.blocks import BlockReader
from fuzzytx.streaming.column_statistics import ColumnStatistics, ScanRequest
from fuzzytx.streaming.column_types import find_code_columns, find_scales
from fuzzytx.streaming.entity_detection import find_dataset_entity, report_entity
from fuzzytx.streaming.entity_keys import EntityKey
from fuzzytx.streaming.sample_encoding import BlockDecoder, PopulationStatistics, RawSample, encode_sample
from fuzzytx.streaming.sharding import HashedBlock, RowPartitioner
from fuzzytx.streaming.text_columns import are_keys_complete

# Rows × columns of the sample: trades the quality of the term selection against memory and time.
MAX_SAMPLE_CELLS = 28_000_000
# Overrides that budget on a very wide table, where too few rows would be left to select terms on.
_MIN_SAMPLE_ROWS = 5000
# The bytes of free text that take as much memory to fit as that many cells. The two share one budget.
MAX_SAMPLE_TEXT_BYTES = 64_000_000
# Overrides that budget for very long documents.
_MIN_TEXT_SAMPLE_ROWS = 1000
# Extra buffer rows, so that sampling noise does not overflow the buffer of a small sample.
_BUFFER_MARGIN_ROWS = 1000
# In a small table, a text column with this few distinct values is categorical, and not an identifier.
_MIN_CATEGORY_LIMIT = 20


class _SampleLimits(NamedTuple):
    """The bounds of a representative sample: on its size over the expected size, and on its mean rows per hash."""

    min_size_ratio: float
    max_size_ratio: float
    max_mean_multiplicity: float = math.inf


# Frequent rows distort the size of a sample by value. Rows that occur over 8 times on average repeat by coincidence,
# and it has too few of them. Either costs a second pass.
_VALUE_LIMITS = _SampleLimits(1 / 1.1, 1.1, 8)
# A sample by position is always representative, so its upper limit only sizes the buffer.
_POSITION_LIMITS = _SampleLimits(0, 1.1)
# The size of a sample of whole entities varies more.
_ENTITY_LIMITS = _SampleLimits(1 / 3, 3)


class TrainingSample(NamedTuple):
    """The sample, and the means to read the remaining rows.

    Attributes:
        training_data: The rows whose hash fraction is below `fraction`, sorted by it.
        partitioner: The source of all the rows and their hash fractions.
        decoder: The conversion of a block to the features of `training_data`.
        fraction: The sampling rate.
        weight_scale: The sample's mean weight before normalization, or 1 without weights.
    """

    training_data: TrainingData
    partitioner: RowPartitioner
    decoder: BlockDecoder
    fraction: float
    weight_scale: float


def draw_training_sample(
    files: Sequence[DatasetFile], roles: ColumnRoles, input_names: Sequence[str], seed: int
) -> TrainingSample:
    """Scan `files`, and draw a sample within the budget of `MAX_SAMPLE_CELLS` and `MAX_SAMPLE_TEXT_BYTES`.

    Args:
        files: The files to read.
        roles: The column roles, with the target and any weight spelled as in the files.
        input_names: The candidate input columns.
        seed: The seed of the row hash.
    """
    target_name = roles.target
    weight_names = [] if roles.weight is None else [roles.weight]
    requested_types = roles.match_requested_types(files[0].get_column_names())
    requested_types.check_columns_are_used(input_names, target_name)
    typed_names = requested_types.column_names
    code_names = find_code_columns(files, [name for name in input_names if name not in typed_names])
    report_code_columns(code_names)
    statistics = _scan_files(files, target_name, input_names, weight_names, [*typed_names, *code_names])
    targets.check_target_row_count(statistics.row_count, target_name)
    for weight_name in weight_names:
        if (weight_type := statistics.column_types[weight_name]) != "number":
            raise FuzzytxError(f"the weight column {weight_name!r} must be numeric; got {weight_type} values.")
    key_counts = {name: counts for name, counts in statistics.key_counts.items() if name not in typed_names}
    scales = find_scales(files, key_counts)
    is_category_by_text = dict.fromkeys(requested_types.text, False)
    is_category_by_text |= _detect_text_columns(statistics, {*input_names} - {*typed_names, *scales})
    source_fields, excluded_columns = _build_source_fields(
        statistics, input_names, is_category_by_text, keep_all=bool(roles.inputs)
    )
    target_keys = statistics.categories[-1].keys()
    target_categories = categories.sort_categories(target_keys - categories.find_missing_labels(target_keys))
    if len(target_categories) > limits.CLASSES.maximum:
        hint = (
            "merge rare classes or, if the target is a quantity, store it as numbers and remove it from "
            f"{format_option('categorical')}."
        )
        limits.CLASSES._replace(hint=hint).check(len(target_categories), f"the target {target_name!r} has ")

    block_reader = BlockReader((*source_fields, *map(InputField, weight_names)), target_name, target_categories)
    partitioner = RowPartitioner(files, block_reader, statistics.row_count, seed, has_weights=bool(weight_names))
    fraction = min(1.0, _compute_sample_size(statistics, block_reader, len(source_fields)) / statistics.row_count)
    raw_sample = _collect_sample(partitioner, fraction, _VALUE_LIMITS)
    if raw_sample is None:
        partitioner = dataclasses.replace(partitioner, use_positions=True)
        raw_sample = _collect_sample(partitioner, fraction, _POSITION_LIMITS)
    assert raw_sample is not None

    summary: dict[str, Any] = {"target": target_name, "files": len(files)}
    summary |= targets.report_missing_targets(raw_sample.population.missing_target_count, target_name)
    parsing_metadata = column_statistics.merge_parsing_metadata(files)
    scale_fields = {
        # A text column's keys omit its missing values.
        name: build_scale_fields(name, scales[name], key_counts[name] + Counter({"": int(has_missing)}), True)
        for name, has_missing in zip(input_names, statistics.has_missing, strict=False)
        if name in scales
    }

    def encode(raw: RawSample, source: RowPartitioner) -> TrainingSample:
        data, decoder = encode_sample(
            raw,
            block_reader,
            roles,
            excluded_columns,
            summary,
            parsing_metadata,
            scale_fields=scale_fields,
            target_scale=scales.get(target_name),
        )
        data = dataclasses.replace(data, encoding=anonymize_by_counts(data.encoding, statistics.key_counts))
        return TrainingSample(data, source, decoder, fraction, float(raw.values[-2].mean()) if weight_names else 1)

    return _group_by_entity(encode(raw_sample, partitioner), encode)


def _group_by_entity(
    sample: TrainingSample, encode: Callable[[RawSample, RowPartitioner], TrainingSample]
) -> TrainingSample:
    """Return `sample` or, if the rows belong to entities, a new sample of whole entities with their groups."""
    entity_key = _find_entity_key(sample)
    if entity_key is None:
        return sample
    partitioner = dataclasses.replace(sample.partitioner, entity_key=entity_key)
    raw_sample = _collect_sample(partitioner, sample.fraction, _ENTITY_LIMITS)
    if raw_sample is None:
        raise FuzzytxError(
            f"{describe_entity(entity_key.column_names)}, and their groups are too few or too unequal to sample.",
            "aggregate to one row per group, or use `dependency` or `classify` on a sample.",
        )
    with suppress_warnings():
        sample = encode(raw_sample, partitioner)
    data = sample.training_data
    groups = np.unique(raw_sample.hash_fractions, return_inverse=True)[1]
    data = dataclasses.replace(data, groups=groups, summary=data.summary | report_entity(entity_key))
    return sample._replace(training_data=data)


def _find_entity_key(sample: TrainingSample) -> EntityKey | None:
    """Search all the columns of some rows for an entity, and then the inputs of the whole `sample`."""
    data = sample.training_data
    partitioner = sample.partitioner
    block_reader = partitioner.block_reader
    input_names = data.encoding.column_types
    input_reader = dataclasses.replace(
        block_reader, inputs=tuple(field for field in block_reader.inputs if field.column in input_names)
    )
    weight_names = [block_reader.inputs[-1].column] if partitioner.has_weights else []
    if entity_key := find_dataset_entity(partitioner.files, input_reader, partitioner.row_count, weight_names):
        return entity_key
    entity = find_entity_groups(data.encoding.inputs, data.features, pd.DataFrame(), data.fit_target)
    if entity is None:
        return None
    # A date's first feature is its time, as in a block.
    indices = [data.encoding.feature_indices_by_column[name][0] for name in entity.column_names]
    return EntityKey.from_sample(entity.column_names, [data.features.columns[j] for j in indices])


def _scan_files(
    files: Sequence[DatasetFile],
    target_name: str,
    input_names: Sequence[str],
    weight_names: Sequence[str],
    categorical_names: Sequence[str],
) -> ColumnStatistics:
    """Return the statistics of the inputs, the weight and the target, from the Parquet footers if those suffice."""
    forced_types: dict[str, ColumnType] = {
        name: "text" for name in (*input_names, target_name) if name in categorical_names
    }
    column_names = [*input_names, *weight_names, target_name]
    if not forced_types:
        footer_statistics = column_statistics.read_footer_statistics(files, column_names, allow_outliers=True)
        if footer_statistics is not None:
            return footer_statistics
    request = ScanRequest(
        column_names, forced_types, allow_text_target=True, categorical_names=list(forced_types), sketch_texts=True
    )
    return column_statistics.scan_columns(files, request, None)


def _detect_text_columns(statistics: ColumnStatistics, column_names: Collection[str]) -> dict[str, bool]:
    """Return, for each of `column_names` that holds free text or tags, whether it is a category too."""
    return {
        name: text.is_category
        for (name, key_counts), sketch in zip(statistics.key_counts.items(), statistics.text_sketches, strict=False)
        if name in column_names and (text := sketch.detect_text(key_counts))
    }


def _compute_sample_size(statistics: ColumnStatistics, block_reader: BlockReader, field_count: int) -> int:
    """Return the number of rows whose cells and texts fill the budget."""
    text_names = block_reader.text_names
    # A text gives a score for each class, or a single one, and a word count.
    score_count = len(text_names) * max(1, len(block_reader.target_categories))
    sample_size = max(_MIN_SAMPLE_ROWS, MAX_SAMPLE_CELLS // (field_count + score_count + 1))
    sketches = dict(zip(statistics.column_types, statistics.text_sketches, strict=False))
    bytes_per_row = sum(sketches[name].total_bytes for name in text_names) / statistics.row_count
    return max(_MIN_TEXT_SAMPLE_ROWS, int(sample_size / (1 + sample_size * bytes_per_row / MAX_SAMPLE_TEXT_BYTES)))


def _build_source_fields(
    statistics: ColumnStatistics, input_names: Sequence[str], is_category_by_text: dict[str, bool], keep_all: bool
) -> tuple[list[InputField], dict[str, str]]:
    """Return the fields of the columns to read, and the reason for each excluded column.

    The keys of `is_category_by_text` are the columns of free text, and its values say which are categories too.
    Unless `keep_all` is true, any other text column that is an identifier, by its many values or as e-mail,
    is excluded.
    """
    unique_limit = max(_MIN_CATEGORY_LIMIT, column_selection.MAX_UNIQUE_FRACTION * statistics.row_count)
    fields = []
    excluded_columns = {}
    for name, keys in zip(input_names, statistics.categories, strict=False):
        if name in is_category_by_text:
            if is_category_by_text[name]:
                fields.append(column_statistics.make_input_field(name, "text", keys.keys()))
            fields.append(InputField(name, "text"))
        elif not keep_all and not are_keys_complete(keys):
            excluded_columns[name] = "too many categories"
        elif not keep_all and len(keys) > unique_limit:
            excluded_columns[name] = column_selection.NEARLY_UNIQUE_REASON
        elif not keep_all and column_selection.are_email_addresses(list(keys)):
            excluded_columns[name] = column_selection.EMAIL_REASON
        elif len(keys) <= limits.CATEGORIES.maximum and not are_keys_complete(keys):
            raise FuzzytxError(
                f"column {name!r} has too many long values to be categorical.",
                f"name it in {format_option('text')}, or exclude it with {format_option('ignore')}.",
            )
        else:
            fields.append(column_statistics.make_input_field(name, statistics.column_types[name], keys.keys()))
    return fields, excluded_columns


def _collect_sample(partitioner: RowPartitioner, fraction: float, sample_limits: _SampleLimits) -> RawSample | None:
    """Read every row, and keep those whose hash fraction is below `fraction`, sorted by it.

    Returns:
        The sample, or None if it is a part of the rows and outside `sample_limits`.
    """

    def sample_block(block: HashedBlock) -> tuple[FloatArray, FloatArray, dict[str, Any], PopulationStatistics]:
        indices = np.flatnonzero(block.hash_fractions < fraction)
        statistics = PopulationStatistics.from_block(block, partitioner.has_weights)
        texts = {name: cells.take(indices) for name, cells in block.texts.items()}
        return block.values.take(indices, axis=1), block.hash_fractions[indices], texts, statistics

    capacity = int(min(1, sample_limits.max_size_ratio * fraction) * partitioner.row_count) + _BUFFER_MARGIN_ROWS
    values = np.empty((len(partitioner.block_reader.inputs) + 1, capacity))
    hash_fractions = np.empty(capacity)
    sample_size = 0
    population = None
    text_blocks = []
    for block_values, block_fractions, texts, statistics in partitioner.map_blocks(sample_block, "Drawing a sample"):
        stop = sample_size + len(block_fractions)
        if stop > capacity:
            return None
        values[:, sample_size:stop] = block_values
        hash_fractions[sample_size:stop] = block_fractions
        sample_size = stop
        text_blocks.append(texts)
        population = statistics if population is None else population.merge(statistics)
    assert population is not None

    order = np.argsort(hash_fractions[:sample_size])
    hash_fractions = hash_fractions[order]
    distinct_count = np.count_nonzero(np.diff(hash_fractions)) + 1
    is_repetitive = sample_size > sample_limits.max_mean_multiplicity * distinct_count
    is_undersized = sample_size < sample_limits.min_size_ratio * fraction * population.row_count
    if fraction < 1 and (is_repetitive or is_undersized):
        return None
    # One column at a time, which avoids a second copy of the whole sample.
    for column in values:
        column[:sample_size] = column[order]
    corpora = {
        name: Corpus.from_cells(pa.concat_arrays([texts.pop(name) for texts in text_blocks]))[0]
        for name in partitioner.block_reader.text_names
    }
    return RawSample(values[:, :sample_size], hash_fractions, population, corpora)
