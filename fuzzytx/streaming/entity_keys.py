"""The key of each streamed row's entity, as a number that is the same in every file and every file format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.data.features import scan_columns
from fuzzytx.io.hashing import hash_strings, to_float_hashes
from fuzzytx.io.parsing.arrow_types import normalize_array
from fuzzytx.model_selection.entities import encode_entities

_NUMBER_PATTERN = r"^-?[0-9]{1,19}(?:\.[0-9]+)?$"


@dataclass(frozen=True)
class EntityKey:
    """The columns that identify an entity.

    Attributes:
        column_names: The columns, which need not be inputs.
        placeholders: The keys that identify no entity, such as that of "guest".
    """

    column_names: tuple[str, ...]
    placeholders: tuple[float, ...] = ()

    @classmethod
    def from_sample(cls, column_names: Sequence[str], columns: Sequence[Array]) -> EntityKey:
        """Return the key of `column_names`, with the placeholders in `columns`, which are a sample of their values."""
        keys = cls(tuple(column_names)).combine_columns(columns)
        groups = encode_entities([keys])
        values, counts = np.unique(keys[np.bincount(groups)[groups] == 1], return_counts=True)
        return cls(tuple(column_names), tuple(values[(counts > 1) & ~np.isnan(values)].tolist()))

    def combine_columns(self, columns: Sequence[Array]) -> FloatArray:
        """Return one key per row of `columns`. It is NaN for a placeholder, and where every column is missing."""
        values, hashes, _ = scan_columns(columns)
        keys = to_float_hashes(hashes)
        return np.where(np.isnan(values).all(axis=0) | np.isin(keys, self.placeholders), np.nan, keys)


def encode_key_cells(cells: Any) -> FloatArray:
    """Return a number for each unparsed Arrow cell: its value if it is numeric, NaN if it is blank, or else a hash."""
    cells = normalize_array(cells)
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return np.asarray(cells.to_numpy(zero_copy_only=False), float)
    encoded = pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("").dictionary_encode()
    texts = encoded.dictionary
    values = pc.if_else(pc.match_substring_regex(texts, _NUMBER_PATTERN), texts, None).cast(pa.float64())
    keys = values.to_numpy(zero_copy_only=False, writable=True)
    is_text = pc.and_(values.is_null(), pc.not_equal(texts, ""))
    keys[is_text.to_numpy(zero_copy_only=False)] = to_float_hashes(hash_strings(texts.filter(is_text)))
    return np.asarray(keys[encoded.indices.to_numpy()])
