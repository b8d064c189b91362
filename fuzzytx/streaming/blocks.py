"""Files as a stream of numeric blocks, and the map-reduce that accumulates their grid statistics in bounded memory.

A block is a list of equally long columns, with the target last. A column of free text holds the hashes of its cells.
A split is a whole file or a range of Parquet row groups, and is the unit of work of a thread or a Dask task.
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fuzzytx import events
from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.data.features import FeatureBounds
from fuzzytx.grid.overlap import FileSketch
from fuzzytx.grid.sufficient_statistics import GridAccumulator, GridStatistics, InlierRanges, prepare_block
from fuzzytx.io import frames, names
from fuzzytx.io.dataset import DatasetFile, HivePartitionValue
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.preprocessing.encoding import InputField
from fuzzytx.preprocessing.text.tokenizer import to_text_cells
from fuzzytx.streaming.cluster import WorkerPool, map_tasks
from fuzzytx.streaming.entity_keys import EntityKey, encode_key_cells
from fuzzytx.streaming.incremental import FileFingerprint
from fuzzytx.streaming.time_spans import find_time_spans


def get_column_type(array: Any) -> ColumnType:
    """Return the column type of a parsed Arrow array."""
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return "number"
    return "date" if pa.types.is_timestamp(array.type) else "text"


def encode_column(array: Any, field: InputField) -> Array:
    """Return a parsed Arrow array as the numeric values of `field`."""
    if field.field_type == "number" and get_column_type(array) == "number":
        return np.asarray(array.to_numpy())
    return field.encode(convert_to_series(array))


def convert_to_series(array: Any) -> pd.Series[Any]:
    """Return a parsed Arrow array as the column that a table in memory would have."""
    return frames.to_frame(pa.table({"": array}))[""]


def can_read_concurrently(splits: Sequence[DatasetFile]) -> bool:
    """Return whether each split should get its own thread, as Parquet row groups do.

    Otherwise the splits are read in sequence, and the reader parallelizes within each.
    """
    return len(splits) > 1 and all(split.row_groups for split in splits)


@dataclass(frozen=True)
class BlockReader:
    """Reads the rows of a file as blocks.

    Attributes:
        inputs: The fields that precede the target in a block.
        target_name: The name of the target column.
        target_categories: The categories of a text target, which is read as their codes. Empty if it is numeric.
    """

    inputs: tuple[InputField, ...]
    target_name: str
    target_categories: tuple[str, ...] = ()

    @property
    def text_names(self) -> list[str]:
        """The columns of free text or tags."""
        return [field.column for field in self.inputs if field.field_type == "text"]

    def iter_blocks(self, file: DatasetFile, advance: events.ProgressCallback | None = None) -> Iterator[list[Array]]:
        """Yield the blocks of a scanned `file`, and call `advance` with the row count of each."""
        return (block for block, _ in self.iter_blocks_with_cells(file, (), advance))

    def iter_keyed_blocks(
        self, file: DatasetFile, entity_key: EntityKey | None, advance: events.ProgressCallback | None = None
    ) -> Iterator[tuple[list[Array], FloatArray | None, dict[str, Any]]]:
        """Yield each block of `iter_blocks`, the entity key of its rows or None, and the cells of `text_names`."""
        input_names = [field.column for field in self.inputs]
        key_names = entity_key.column_names if entity_key else ()
        unused_names = [name for name in key_names if name not in input_names]
        for block, cells in self.iter_blocks_with_cells(file, unused_names, advance):
            key_columns = [
                encode_key_cells(cells[name]) if name in unused_names else block[input_names.index(name)]
                for name in key_names
            ]
            keys = entity_key.combine_columns(key_columns) if entity_key else None
            yield block, keys, {name: cells[name] for name in self.text_names}

    def iter_blocks_with_cells(
        self, file: DatasetFile, raw_names: Sequence[str], advance: events.ProgressCallback | None = None
    ) -> Iterator[tuple[list[Array], dict[str, Any]]]:
        """Yield each block of `iter_blocks` with Arrow arrays by column name.

        They are the parsed cells of `text_names`, and the unparsed ones of `raw_names`, null if `file` lacks one.
        """
        if self.target_categories:
            target_field = InputField(self.target_name, "category", self.target_categories)
        else:
            target_field = InputField(self.target_name)
        fields = [*self.inputs, target_field]
        column_types: dict[str, ColumnType] = {field.column: field.input_only_column_type for field in fields}
        parsing_metadata = file.scan_result.parsing_metadata if file.scan_result else None
        reader, arrange_columns = file.select_columns(list(column_types), column_types, parsing_metadata)

        stored_raw_names = {name: names.find_column(name, reader.column_names) for name in raw_names}

        def encode_chunk(chunk: Any, raw_columns: Any) -> tuple[list[Array], Any, dict[str, Any]]:
            table = arrange_columns(chunk)
            block = [encode_column(table[field.column], field) for field in fields]
            if self.target_categories:
                # The scan saw every label, so one that is not a class is a marker of a missing value.
                block[-1] = np.where(block[-1] < len(self.target_categories), block[-1], np.nan)
            return block, raw_columns, {name: to_text_cells(convert_to_series(table[name])) for name in self.text_names}

        if file.scan_result:
            reader.restore_scan_result(file.scan_result)
            chunks = reader.map_chunks(encode_chunk, any(stored_raw_names.values()), show_progress=False)
        else:
            # The Parquet footer replaced the scan, so the columns are stored as numbers and need no parsing.
            stored_names = list(map(reader.match_column, column_types))
            chunks = (
                ([raw_columns[name].to_numpy(zero_copy_only=False) for name in stored_names], raw_columns, {})
                for raw_columns in reader.iter_raw_chunks([*stored_names, *filter(None, stored_raw_names.values())])
            )
        for block, raw_columns, texts in chunks:
            row_count = len(block[0])
            if advance:
                advance(row_count)
            cells = {
                name: raw_columns[stored_name]
                if stored_name
                else file.partition_values.get(name, HivePartitionValue(None)).to_array(row_count, "text")
                for name, stored_name in stored_raw_names.items()
            }
            yield block, cells | texts

    def accumulate_split(
        self, accumulator: GridAccumulator, advance: events.ProgressCallback | None, task: tuple[DatasetFile, float]
    ) -> GridStatistics:
        """Return the statistics of one split. `task` is the split and the fraction of its row hashes to sketch."""
        split, sketch_fraction = task
        return replace(accumulator, sketch_fraction=sketch_fraction)(self.iter_blocks(split, advance))


@dataclass(frozen=True)
class StreamingJob:
    """Scanned files, with everything that a grid method needs to read them.

    Attributes:
        files: The files, after `scan_columns` or `read_footer_statistics`.
        block_reader: The columns to read.
        row_count: The approximate number of rows.
        inlier_ranges: The ranges to which features are winsorized.
        workers: The Dask cluster, or None to read in this process.
        parsing_metadata: The merged number and date formats of the files.
    """

    files: Sequence[DatasetFile]
    block_reader: BlockReader
    row_count: int
    inlier_ranges: InlierRanges
    workers: WorkerPool | None
    parsing_metadata: ParsingMetadata

    def iter_rows(
        self, entity_key: EntityKey | None, progress_label: str
    ) -> Iterator[tuple[FloatArray, FeatureBounds]]:
        """Yield the winsorized rows of each block that have a target, and the bounds of their features.

        The rows have the shape (feature_count + 1, row_count). With `entity_key`, each row's key follows its target.
        """
        with events.track_progress(progress_label, self.row_count, "rows") as advance:
            for file in self.files:
                if file.is_empty:
                    continue
                for columns, keys, _ in self.block_reader.iter_keyed_blocks(file, entity_key, advance):
                    block, _, _, bounds = prepare_block(columns, self.inlier_ranges)
                    if block.size:
                        yield block if keys is None else np.vstack([block, keys[np.isfinite(columns[-1])]]), bounds

    def iter_file_statistics(
        self, accumulator: GridAccumulator, sketch_size: int
    ) -> Iterator[tuple[DatasetFile, FileFingerprint, GridStatistics]]:
        """Yield each non-empty file with its fingerprint, which samples about `sketch_size` rows, and statistics."""
        files = [file for file in self.files if not file.is_empty]
        file_hashes = []
        file_tasks = []
        for file in files:
            file_hashes.append(file.compute_fingerprints())
            splits = file.split_by_row_groups()
            file_tasks.append((splits, min(1.0, sketch_size / max(1, file.row_count))))
        model_columns = [self.block_reader.target_name, *(field.column for field in self.block_reader.inputs)]
        find_spans = functools.partial(find_time_spans, model_columns, self.parsing_metadata)
        file_time_spans = list(map_tasks(self.workers, find_spans, files))

        tasks = [(split, sketch_fraction) for splits, sketch_fraction in file_tasks for split in splits]
        is_concurrent = bool(self.workers) or can_read_concurrently([split for split, _ in tasks])
        with events.track_progress("Reading", self.row_count, "rows") as advance:
            # Concurrent splits report their progress when they finish, and sequential ones after every block.
            accumulate_split = functools.partial(
                self.block_reader.accumulate_split,
                replace(accumulator, inlier_ranges=self.inlier_ranges),
                None if is_concurrent else advance,
            )
            if is_concurrent and not self.workers:
                split_statistics = parallel.iter_in_threads(accumulate_split, tasks)
            else:
                split_statistics = map_tasks(self.workers, accumulate_split, tasks)

            def report_progress(statistics: GridStatistics) -> GridStatistics:
                advance(statistics.row_count if is_concurrent else 0)
                return statistics

            for file, (stat_hash, prefix_hash), (splits, sketch_fraction), time_spans in zip(
                files, file_hashes, file_tasks, file_time_spans, strict=True
            ):
                statistics = functools.reduce(
                    operator.add, map(report_progress, itertools.islice(split_statistics, len(splits)))
                )
                fingerprint = FileFingerprint(
                    stat_hash=stat_hash,
                    prefix_hash=prefix_hash,
                    row_count=statistics.row_count,
                    row_digest=statistics.row_digest,
                    sketch=FileSketch.from_blocks(sketch_fraction, statistics.sketch_samples),
                    time_spans=time_spans,
                )
                yield file, fingerprint, replace(statistics, sketch_samples=[])
