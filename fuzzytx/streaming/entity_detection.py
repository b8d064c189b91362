"""Detection of entities in files, by `preprocessing.entity_groups` on a bounded number of rows of all the columns.

A pass over the columns that are not inputs could cost more than the fit. So a large data set is examined only in the
leading rows of a few files, which show repeated keys whether the rows are sorted by key or shuffled.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import FloatArray
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.events import log_warning
from fuzzytx.io.dataset import DatasetFile
from fuzzytx.io.formats.parquet import ParquetFormat
from fuzzytx.model_selection.entities import compute_sample_size
from fuzzytx.preprocessing.entity_groups import describe_entity, find_entity_groups
from fuzzytx.streaming.blocks import BlockReader
from fuzzytx.streaming.entity_keys import EntityKey, encode_key_cells

# More rows find smaller entities in a larger shuffled data set: 100,000 of 50 million rows hold 100 pairs of two rows.
_MIN_EXAMINED_ROWS, _MAX_EXAMINED_ROWS = 10_000, 100_000
# Rows × columns, which bounds the time on a wide table.
_MAX_EXAMINED_CELLS = 2_000_000
# More files represent a sorted data set better, and each costs the decoding of a chunk.
_MAX_EXAMINED_FILES = 4
# A wider Parquet column holds documents and not keys, and a chunk of it could take gigabytes.
_MAX_KEY_BYTES = 200


def find_dataset_entity(
    files: Sequence[DatasetFile], block_reader: BlockReader, row_count: int, excluded_names: Collection[str] = ()
) -> EntityKey | None:
    """Return the key of the rows that must share a fold, or None if the rows are independent.

    Args:
        files: The scanned files.
        block_reader: The inputs and the target. Every other column of the first file is examined as an unused one.
        row_count: The approximate number of rows of all the files.
        excluded_names: The columns that are not examined, such as a weight.
    """
    files = [file for file in files if not file.is_empty]
    fields = block_reader.inputs
    input_names = [field.column for field in fields]
    skipped_names = {*input_names, block_reader.target_name, *excluded_names}
    if isinstance(file_format := files[0].open_reader().format, ParquetFormat):
        skipped_names.update(file_format.list_bulky_columns(_MAX_KEY_BYTES))
    unused_names = [name for name in files[0].get_column_names() if name not in skipped_names]
    rows = _read_leading_rows(files, block_reader, unused_names, row_count)
    if not rows.size:
        return None
    # A column that is both a category and a text is identified by its first field, as in `iter_keyed_blocks`.
    columns = dict(reversed(list(zip([*unused_names, *input_names], rows[:-1], strict=True))))
    features = Features(list(rows[len(unused_names) : -1]), [len(field.categories) for field in fields])
    class_count = len(block_reader.target_categories)
    target = Target.from_values(rows[-1].astype(int) if class_count else rows[-1], class_count)
    unused_columns = pd.DataFrame({name: columns[name] for name in unused_names})
    entity = find_entity_groups(fields, features, unused_columns, target, row_count)
    if entity is None:
        return None
    return EntityKey.from_sample(entity.column_names, [columns[name] for name in entity.column_names])


def report_entity(entity_key: EntityKey) -> dict[str, list[str]]:
    """Log a notice that the rows are grouped by `entity_key`, and return the summary entry for it."""
    log_warning(
        f"{describe_entity(entity_key.column_names)}, so they are held out together, "
        "and the scores apply to new groups."
    )
    return {"grouped_by": list(entity_key.column_names)}


def _read_leading_rows(
    files: Sequence[DatasetFile], block_reader: BlockReader, unused_names: Sequence[str], row_count: int
) -> FloatArray:
    """Return rows that have a target, shape (column_count, sample_size): the unused columns, the inputs, the target."""
    column_count = len(unused_names) + len(block_reader.inputs) + 1
    max_row_count = int(np.clip(_MAX_EXAMINED_CELLS // column_count, _MIN_EXAMINED_ROWS, _MAX_EXAMINED_ROWS))
    if row_count > max_row_count:
        max_row_count = min(max_row_count, int(compute_sample_size(row_count)))
        # Small files are read whole, so more of them are needed.
        file_count = max(_MAX_EXAMINED_FILES, len(files) * max_row_count // row_count)
        files = files[:: math.ceil(len(files) / file_count)]
        max_row_count //= len(files)
    blocks = []
    for file in files:
        remaining_count = max_row_count
        for block, raw_columns in block_reader.iter_blocks_with_cells(file, unused_names):
            rows = np.flatnonzero(np.isfinite(block[-1]))[:remaining_count]
            key_columns = [encode_key_cells(raw_columns[name].take(rows)) for name in unused_names]
            blocks.append(np.array([*key_columns, *(column[rows] for column in block)], float))
            remaining_count -= len(rows)
            if remaining_count <= 0:
                break
    return np.hstack(blocks)
