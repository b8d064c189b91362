"""The first pass over many files, which finds each column's type, range and categories in bounded memory.

Each chunk is reduced to mergeable `ColumnStatistics`. The pass also records on each `DatasetFile` how it is parsed, so
that later passes infer nothing. For numeric Parquet columns, the footer statistics can replace it.
"""

import dataclasses
import functools
import operator
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fuzzytx import events, limits
from fuzzytx.core.arrays import BoolArray, FloatArray
from fuzzytx.data.features import FeatureBounds
from fuzzytx.exceptions import FileError, FuzzytxError
from fuzzytx.grid.sufficient_statistics import InlierRanges
from fuzzytx.io import frames, names
from fuzzytx.io.dataset import DatasetFile
from fuzzytx.io.formats.parquet import ParquetFormat
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.io.parsing.type_inference import AmbiguousFormatError, check_consistent_units
from fuzzytx.io.parsing.unit_inference import ONE_UNIT_HINT
from fuzzytx.io.parsing.units import to_unit_key
from fuzzytx.io.reader import EmptyTableError, ScanResult
from fuzzytx.messages import format_list, format_option
from fuzzytx.preprocessing import column_selection, outliers
from fuzzytx.preprocessing.categories import sort_categories, to_category_key
from fuzzytx.preprocessing.encoding import InputField
from fuzzytx.streaming.blocks import encode_column, get_column_type
from fuzzytx.streaming.cluster import WorkerPool, map_tasks
from fuzzytx.streaming.text_columns import TextSketch, are_keys_complete

# Rows × columns of the sample, which bounds its memory on a wide table.
_MAX_SAMPLE_CELLS = 2_000_000
# The sample selects inputs and detects outliers: more rows make that more reliable, and slower.
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 1000, 20_000
# The column of random sampling keys. Its NUL character keeps it from colliding with a column of the data.
_SAMPLE_KEY_COLUMN = "\0sample_key"
# Together with the extreme values, this many rows tell chunks apart; more would only cost time.
_SEED_ROW_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class ColumnStatistics:
    """Per-column statistics of the rows that have a target, which is the last column.

    `a + b` merges all but `column_types` and `inlier_ranges`, which are set after the pass.

    Attributes:
        row_count: The number of those rows.
        missing_target_count: The number of other rows.
        extremes: The output of `outliers.find_extreme_values` for each column; empty for text.
        has_missing: Whether each column has a missing value.
        categories: Each text column's row count by category key, no longer collected beyond `limits.CATEGORIES`.
        text_sketches: Each column's sketch, if requested. The `categories` then also stop at a total length.
        sample: An Arrow table of the rows with the lowest random keys, or None if no sample was requested.
        column_types: Each column's type, by name.
        inlier_ranges: The inlier range of each input that has outliers.
    """

    row_count: int
    missing_target_count: int
    extremes: tuple[FloatArray, ...]
    has_missing: BoolArray
    categories: tuple[Counter[str], ...]
    text_sketches: tuple[TextSketch, ...] = ()
    sample: Any = None
    column_types: Mapping[str, ColumnType] = dataclasses.field(default_factory=dict)
    inlier_ranges: InlierRanges = ()

    def __add__(self, other: ColumnStatistics) -> ColumnStatistics:
        sample = self.sample
        if sample is not None:
            sample = _take_lowest_keys(pa.concat_tables([sample, other.sample], promote_options="permissive"))
        return ColumnStatistics(
            row_count=self.row_count + other.row_count,
            missing_target_count=self.missing_target_count + other.missing_target_count,
            extremes=tuple(
                outliers.find_extreme_values(np.concatenate(pair))
                for pair in zip(self.extremes, other.extremes, strict=True)
            ),
            has_missing=self.has_missing | other.has_missing,
            categories=tuple(
                _add_counts(left, right) if self._can_add_keys(left) else left
                for left, right in zip(self.categories, other.categories, strict=True)
            ),
            text_sketches=tuple(map(operator.add, self.text_sketches, other.text_sketches, strict=True)),
            sample=sample,
        )

    def _can_add_keys(self, key_counts: Counter[str]) -> bool:
        return are_keys_complete(key_counts) if self.text_sketches else len(key_counts) <= limits.CATEGORIES.maximum

    @property
    def bounds(self) -> FeatureBounds:
        """The bounds of every column; NaN for one that has no numbers or dates."""
        low, high = np.array([values[[0, -1]] if len(values) else [np.nan] * 2 for values in self.extremes]).T
        return FeatureBounds(low, high, self.has_missing)

    @property
    def key_counts(self) -> dict[str, Counter[str]]:
        """`categories` by column name."""
        return dict(zip(self.column_types, self.categories, strict=True))

    @property
    def target_range(self) -> tuple[float, float]:
        """The minimum and the maximum of the target."""
        return float(self.extremes[-1][0]), float(self.extremes[-1][-1])

    def to_sample_frame(self) -> pd.DataFrame:
        """Return the uniform sample, in file order."""
        frame = frames.to_frame(self.sample.drop_columns(_SAMPLE_KEY_COLUMN))
        # The types were inferred from all the rows. A categorical dtype prevents a new inference from the sample.
        return frame.astype(
            {name: "category" for name, column_type in self.column_types.items() if column_type == "text"}
        )

    def build_inputs(self) -> tuple[tuple[InputField, ...], FeatureBounds]:
        """Return a field for each column but the target, and their bounds. A categorical field's are of its codes."""
        inputs = tuple(
            make_input_field(name, column_type, key_counts.keys())
            for (name, column_type), key_counts in zip(self.column_types.items(), self.categories[:-1], strict=False)
        )
        low, high, has_missing = self.bounds.drop_target()
        category_counts = np.array([len(field.categories) for field in inputs])
        low = np.where(category_counts, 0, low)
        high = np.where(category_counts, category_counts - 1, high)
        return inputs, FeatureBounds(low, high, has_missing.astype(bool))


@dataclass(frozen=True)
class ScanRequest:
    """The columns to scan, and how to parse them.

    Attributes:
        column_names: The columns, with the target last.
        forced_types: The columns whose type is not inferred.
        parsing_metadata: The number and date formats to assume where a file is ambiguous.
        seed: The seed of the sample, or None to draw no sample.
        allow_text_target: Whether the target may be text. Otherwise it must be numeric.
        categorical_names: The columns that are cast to text, even if a file stores them as numbers.
        sketch_texts: Whether to collect the `text_sketches`.
    """

    column_names: Sequence[str]
    forced_types: Mapping[str, ColumnType] = dataclasses.field(default_factory=dict)
    parsing_metadata: ParsingMetadata = dataclasses.field(default_factory=ParsingMetadata)
    seed: int | None = None
    allow_text_target: bool = False
    categorical_names: Sequence[str] = ()
    sketch_texts: bool = False


def make_input_field(name: str, column_type: ColumnType, category_keys: Set[str]) -> InputField:
    """Return the field of a scanned column: categorical if it has `category_keys`, or else numeric or temporal."""
    if categories := sort_categories(category_keys):
        return column_selection.make_categorical_field(name, categories)
    return _make_continuous_field(name, column_type)


def _make_continuous_field(name: str, column_type: ColumnType) -> InputField:
    """Return the field of a numeric or date column. Dates are in UTC, since the files' time zones may differ."""
    return InputField(name, "time", timezone="UTC") if column_type == "date" else InputField(name)


def merge_parsing_metadata(files: Sequence[DatasetFile]) -> ParsingMetadata:
    """Return the union of the number and date formats of the scanned `files`."""
    return functools.reduce(
        operator.or_, (file.scan_result.parsing_metadata for file in files if file.scan_result), ParsingMetadata()
    )


def scan_with_inlier_ranges(
    files: Sequence[DatasetFile],
    request: ScanRequest,
    workers: WorkerPool | None,
    previous_target_range: Sequence[float] | None = None,
) -> ColumnStatistics:
    """Scan `files`, warn about outliers, and clip the extremes of each input that has any to its inlier range.

    Outlier detection needs a sample. If `request` draws none, a second pass does, but only if a column's extremes
    suggest an outlier.

    Args:
        files: The files to scan.
        request: The columns to scan.
        workers: The Dask cluster, or None to read in this process.
        previous_target_range: For an update, the target range of the saved model. Only the target is then checked,
            together with evenly spaced values from that range.
    """
    statistics = scan_columns(files, request, workers)
    target_index = len(request.column_names) - 1
    if previous_target_range is None:
        column_indices = [target_index, *range(target_index)]
        reference_values = np.empty(0)
    else:
        column_indices = [target_index]
        low, high = previous_target_range
        reference_values = np.linspace(low, high, outliers.FULL_DETECTION_SAMPLE_SIZE)
    inlier_ranges = []
    clipped_extremes = list(statistics.extremes)
    for j in column_indices:
        name = request.column_names[j]
        extremes = statistics.extremes[j]
        if statistics.column_types[name] != "number" or not len(extremes):
            continue
        if not outliers.can_have_outliers(np.append(extremes, reference_values)):
            continue
        if statistics.sample is None:
            statistics = scan_columns(files, dataclasses.replace(request, seed=0), workers)
        values = statistics.to_sample_frame()[name].to_numpy(float, na_value=np.nan)
        if len(values) < statistics.row_count:
            values = outliers.merge_sample_with_extremes(values, extremes)
        is_target = j == target_index
        inlier_range = outliers.find_inlier_range(np.append(values, reference_values), name, is_target=is_target)
        if inlier_range and not is_target:
            inlier_ranges.append((j, *inlier_range))
            clipped_extremes[j] = extremes.clip(*inlier_range)
    return dataclasses.replace(statistics, extremes=tuple(clipped_extremes), inlier_ranges=inlier_ranges)


def scan_columns(files: Sequence[DatasetFile], request: ScanRequest, workers: WorkerPool | None) -> ColumnStatistics:
    """Return the statistics of the requested columns, and set `scan_result` and `is_empty` on each of `files`.

    If the files disagree on a column's type, they are scanned again with the type that has the most rows.
    """
    column_names = request.column_names
    row_counts_by_type = {name: Counter[ColumnType]() for name in column_names}
    example_files = {}
    total = None
    with events.track_progress("Finding the ranges", len(files), "files") as advance:
        for file, statistics in _iter_file_statistics(files, request, workers):
            advance(1)
            if statistics is None:
                events.log_warning(f"{file.name}: has no rows.")
                continue
            for name, column_type in statistics.column_types.items():
                row_counts_by_type[name][column_type] += statistics.row_count
                example_files[name, column_type] = file.name
            # Statistics of conflicting types cannot be merged, and the rescan below replaces them.
            if all(len(row_counts) < 2 for row_counts in row_counts_by_type.values()):
                total = statistics if total is None else total + statistics

    column_types = {
        name: row_counts.most_common(1)[0][0] if row_counts else request.forced_types.get(name, "number")
        for name, row_counts in row_counts_by_type.items()
    }
    # The types of each column on which the files disagree, the rarest first.
    conflicts = {
        name: [column_type for column_type, _ in reversed(row_counts.most_common())]
        for name, row_counts in row_counts_by_type.items()
        if len(row_counts) > 1
    }
    for name, (rarest_type, other_type, *_) in conflicts.items():
        if name in request.forced_types:
            raise FileError(
                f"{example_files[name, rarest_type]}: column {name!r} has type {rarest_type}, "
                f"but has type {other_type} in {example_files[name, other_type]}."
            )
    for name, (rarest_type, *_) in conflicts.items():
        events.log_warning(
            f"{example_files[name, rarest_type]}: column {name!r} looks different there, "
            f"and is read as {column_types[name]} like the rest."
        )
    if conflicts:
        # In a small file, text codes can all parse as numbers.
        return scan_columns(files, dataclasses.replace(request, forced_types=column_types), workers)

    _check_target_type(column_names[-1], column_types[column_names[-1]], request.allow_text_target)
    if total is None:
        total = _compute_statistics(pa.table({name: pa.array([], pa.float64()) for name in column_names}), request)
    for name in column_names:
        check_consistent_units(name, _collect_unit_examples(name, files))
        _check_same_unit_of_measure(name, files)
    return dataclasses.replace(total, column_types=column_types)


def _check_target_type(target_name: str, target_type: ColumnType, allow_text: bool) -> None:
    """Raise `FuzzytxError` unless the target is numeric or, with `allow_text`, text."""
    if target_type == "number" or (target_type == "text" and allow_text):
        return
    if target_type == "date":
        hint = "a date column cannot be the target."
    else:
        hint = f"use {format_option('method', 'boosted')} for a categorical target."
    expected_type = "numeric or text" if allow_text else "numeric"
    raise FuzzytxError(f"the target {target_name!r} must be {expected_type}; got {target_type} values.", hint)


def _check_same_unit_of_measure(name: str, files: Sequence[DatasetFile]) -> None:
    """Raise `FuzzytxError` if the column `name` has different units, such as kg and lb, in two of the `files`."""
    descriptions: dict[str, str] = {}
    for file in files:
        units = file.scan_result.parsing_metadata.units if file.scan_result else {}
        if unit := units.get(names.find_column(name, list(units)) or ""):
            descriptions.setdefault(to_unit_key(unit), f"{unit!r} in {file.name}")
    if len(descriptions) > 1:
        raise FuzzytxError(f"column {name!r} mixes units: {format_list(descriptions.values())}.", ONE_UNIT_HINT)


def _collect_unit_examples(name: str, files: Sequence[DatasetFile]) -> dict[str, str]:
    """Return an example cell for each unit symbol, such as `$` or `%`, in the numeric column `name` of any file."""
    examples: dict[str, str] = {}
    for file in files:
        if not (scan_result := file.scan_result):
            continue
        stored_name = names.find_column(name, list(scan_result.parse_specs))
        if stored_name and scan_result.parse_specs[stored_name].column_type == "number":
            examples.update(scan_result.parse_statistics[stored_name].unit_examples)
    return examples


def read_footer_statistics(
    files: Sequence[DatasetFile], column_names: Sequence[str], allow_outliers: bool = False
) -> ColumnStatistics | None:
    """Return the statistics of numeric columns from the Parquet footers, or None if a scan could find other ones.

    Args:
        files: The files. Their `scan_result` is cleared, and `is_empty` is set.
        column_names: The columns, with the target last.
        allow_outliers: Whether to accept ranges that may include outliers, for a caller that computes its own.
    """
    file_statistics = []
    for file in files:
        reader = file.select_columns(column_names, {})[0]
        has_partition_column = any(name in file.partition_values for name in column_names)
        if not isinstance(reader.format, ParquetFormat) or file.options.na or has_partition_column:
            return None
        footer_entries = [
            entry for name in column_names if (entry := reader.format.read_column_statistics(reader.match_column(name)))
        ]
        if len(footer_entries) < len(column_names):
            return None
        file.scan_result = None
        file.is_empty = not reader.file_metadata.size
        file_statistics.append(
            ColumnStatistics(
                row_count=reader.file_metadata.size or 0,
                missing_target_count=0,
                extremes=tuple(outliers.find_extreme_values(np.array(endpoints)) for endpoints, _ in footer_entries),
                has_missing=np.array([null_count > 0 for _, null_count in footer_entries]),
                categories=(Counter[str](),) * len(column_names),
            )
        )
    total = functools.reduce(operator.add, file_statistics)
    # Neither rows with a missing target nor outliers may widen the ranges, and only a scan can exclude them.
    if not total.row_count or total.has_missing[-1]:
        return None
    if not allow_outliers and any(map(outliers.can_have_outliers, total.extremes)):
        return None
    return dataclasses.replace(total, column_types=dict.fromkeys(column_names, "number"))


def _iter_file_statistics(
    files: Sequence[DatasetFile], request: ScanRequest, workers: WorkerPool | None
) -> Iterator[tuple[DatasetFile, ColumnStatistics | None]]:
    """Yield each file with its statistics, or with None if it is empty.

    A file whose date or number format is ambiguous is deferred, and retried with the formats of the other files.
    """
    deferred_files = []
    ambiguity_errors = []
    for file, output in zip(files, map_tasks(workers, functools.partial(_scan_file, request), files), strict=True):
        if isinstance(output, FileError):
            deferred_files.append(file)
            ambiguity_errors.append(output)
            continue
        statistics, scan_result = output or (None, None)
        file.scan_result = scan_result
        file.is_empty = output is None
        yield file, statistics
    if deferred_files:
        inferred_metadata = dataclasses.replace(merge_parsing_metadata(files), percentage_maxima={})
        parsing_metadata = request.parsing_metadata | inferred_metadata
        if parsing_metadata == request.parsing_metadata:
            raise ambiguity_errors[0]
        retry_request = dataclasses.replace(request, parsing_metadata=parsing_metadata)
        yield from _iter_file_statistics(deferred_files, retry_request, workers)


def _scan_file(request: ScanRequest, file: DatasetFile) -> tuple[ColumnStatistics, ScanResult] | FileError | None:
    """Return a file's statistics and scan result, None if it is empty, or the error if its format is ambiguous."""
    reader, arrange_columns = file.select_columns(request.column_names, request.forced_types, request.parsing_metadata)
    column_types: dict[str, ColumnType] = {}

    def scan_chunk(chunk: Any) -> ColumnStatistics:
        table = arrange_columns(chunk)
        for name in request.categorical_names:
            table = table.set_column(table.column_names.index(name), name, frames.cast_array(table[name], pa.string()))
        non_null_names = [name for name in request.column_names if table[name].null_count < len(table)]
        column_types.update({name: get_column_type(table[name]) for name in non_null_names})
        return _compute_statistics(table, request)

    try:
        statistics = reader.scan(scan_chunk, operator.add)
        return dataclasses.replace(statistics, column_types=column_types), reader.get_scan_result()
    except EmptyTableError:
        return None
    except FileError as error:
        if isinstance(error.__cause__, AmbiguousFormatError):
            return error
        raise


def _compute_statistics(chunk: Any, request: ScanRequest) -> ColumnStatistics:
    """Return the statistics of one parsed Arrow table, whose last column is the target."""
    target = chunk.columns[-1]
    table = chunk.filter(target.is_valid()) if target.null_count else chunk
    categories = tuple(map(_count_category_keys, table.columns))
    extremes = tuple(map(_find_extremes, table.columns))
    sample = None
    if request.seed is not None:
        # Chunks are processed in any order, so each derives its random numbers from its own content.
        digest = zlib.crc32(repr([table.slice(0, _SEED_ROW_COUNT).to_pydict(), extremes]).encode())
        keys = np.random.default_rng([request.seed, digest]).random(len(table))
        sample = _take_lowest_keys(table.append_column(_SAMPLE_KEY_COLUMN, pa.array(keys)))
        sample = pa.table(list(map(_cast_to_common_type, sample.columns)), sample.column_names)
    return ColumnStatistics(
        row_count=len(table),
        missing_target_count=target.null_count,
        extremes=extremes,
        has_missing=np.array([array.null_count > 0 for array in table.columns]),
        categories=categories,
        text_sketches=tuple(map(TextSketch.from_array, table.columns)) if request.sketch_texts else (),
        sample=sample,
    )


def _count_category_keys(array: Any) -> Counter[str]:
    """Return the row count of each category key of a text array, or no counts for any other."""
    key_counts = Counter[str]()
    if get_column_type(array) == "text":
        values, row_counts = array.drop_null().value_counts().flatten()
        for value, row_count in zip(values.to_pylist(), row_counts.to_pylist(), strict=True):
            key_counts[to_category_key(value)] += row_count
    return key_counts


def _add_counts(left: Counter[str], right: Counter[str]) -> Counter[str]:
    """Return `left + right`, with a Python loop over only `right`, which is one chunk's and so the smaller."""
    total = left.copy()
    total.update(right)
    return total


def _find_extremes(array: Any) -> FloatArray:
    """Return the extreme values of a numeric or date array, or an empty array for text."""
    column_type = get_column_type(array)
    if column_type == "text":
        return np.empty(0)
    non_null = array.drop_null() if array.null_count else array
    return outliers.find_extreme_values(encode_column(non_null, _make_continuous_field("", column_type)))


def _cast_to_common_type(array: Any) -> Any:
    """Cast `array` to the one Arrow type of its column type, so that samples of any files can be concatenated."""
    if array.null_count == len(array):
        return pa.nulls(len(array))
    arrow_types = {"number": pa.float64(), "date": pa.timestamp("us"), "text": pa.string()}
    return frames.cast_array(array, arrow_types[get_column_type(array)])


def _take_lowest_keys(table: Any) -> Any:
    """Return the bottom-k sample of `table`: the rows with the lowest random keys, in their original order."""
    sample_size = max(_MIN_SAMPLE_ROWS, min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // table.num_columns))
    if len(table) <= sample_size:
        return table
    return table.take(np.sort(np.argpartition(table[_SAMPLE_KEY_COLUMN].to_numpy(), sample_size)[:sample_size]))
