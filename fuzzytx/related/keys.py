"""The matching of a related table's keys to the main table's, across types and padding.

Surrounding whitespace never counts. Neither do the zeros of `007` and `7.0`, unless the main table of training had two
keys that differ only in them. sql/related_columns.py has the same rules.
"""

import contextlib
import functools
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.core.arrays import IntArray
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.parsing.arrow_types import is_string_type, normalize_array, to_arrow_array
from fuzzytx.io.parsing.numbers import EXACT_INTEGER_LIMIT

UNMATCHED = -1
"""The entity code of a key that is missing, or that the main table lacks."""

_WHITESPACE = " \t\r\n\u200b\ufeff"
_BOOLEAN_SPELLINGS = pa.array(["True", "TRUE", "False", "FALSE"])
_MAX_INTEGER_DIGITS = 18  # Every integer of this many digits fits in int64.


def to_trimmed_text(cells: Any) -> Any:
    """Return an Arrow array of any type as strings without surrounding whitespace. A blank becomes null."""
    cells = normalize_array(cells)
    if pa.types.is_floating(cells.type):
        # Arrow writes a large whole number with an exponent.
        is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), float(EXACT_INTEGER_LIMIT)))
        integers = pc.if_else(is_whole, cells, None).cast(pa.int64()).cast(pa.string())
        return pc.coalesce(integers, pc.if_else(pc.is_nan(cells), None, cells).cast(pa.string()))
    if pa.types.is_timestamp(cells.type):
        return pc.replace_substring_regex(cells.cast(pa.string()), r"(?: 00:00:00)?(?:\.0+)?$", "")
    if not is_string_type(cells.type):
        return cells.cast(pa.string())
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring(cells, "\u00a0", " ")
    text = pc.utf8_trim(cells, _WHITESPACE)
    return pc.if_else(pc.equal(text, ""), None, text)


def to_level_text(cells: Any) -> Any:
    """Return the canonical text of a label's values: trimmed, with 7.0 as 7 and True as true."""
    text = to_trimmed_text(cells)
    if pc.any(pc.ends_with(text, "0")).as_py() and pc.any(pc.match_substring(text, ".0")).as_py():
        text = pc.replace_substring_regex(text, r"^(-?[0-9]+)\.0+$", r"\1")
    is_boolean = pc.is_in(text, _BOOLEAN_SPELLINGS)
    return pc.if_else(is_boolean, pc.ascii_lower(text), text) if pc.any(is_boolean).as_py() else text


def strip_zeros(text: Any) -> Any:
    """Return Arrow strings with each whole number in its shortest form: 7 for 007 and for 7.0."""
    return pc.replace_substring_regex(text, r"^(-?)0*([0-9]+)(?:\.0+)?$", r"\1\2")


def _check_exact_floats(cells: Any, column_name: str) -> None:
    """Raise if floating-point keys are too large to tell neighbouring integers apart."""
    if pa.types.is_floating(cells.type):
        limit = 2.0 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
        if (magnitude := pc.max(pc.abs(cells.cast(pa.float64()))).as_py() or 0) > limit:
            raise FuzzytxError(
                f"the key {column_name!r} holds floating-point numbers up to {magnitude:.3g}, which have lost digits.",
                "store the key as text or as integers.",
            )


class KeyIndex:
    """The distinct keys of the main table, each of which is an entity.

    Args:
        column: The main table's key.
        ignores_zeros: Whether 007 and 7.0 match 7. None, in training, means yes unless that would merge two keys.

    Attributes:
        ignores_zeros: As above, but decided.
        entity_codes: The entity of each main row, or `UNMATCHED` if its key is missing.
        entity_count: The number of entities.
        collision: Two keys that differ only in zeros, or an empty list.
    """

    def __init__(self, column: pd.Series[Any], ignores_zeros: bool | None = None) -> None:
        self.column_name = str(column.name)
        cells = to_arrow_array(column)
        _check_exact_floats(cells, self.column_name)
        text = to_trimmed_text(cells)
        # Sorted, so that the codes do not depend on the order of the rows.
        self._keys = pc.unique(text).drop_null().sort()
        self._short_keys = strip_zeros(self._keys)
        self.entity_codes: IntArray = pc.index_in(text, self._keys).fill_null(UNMATCHED).to_numpy()
        self.entity_count = len(self._keys)
        self.collision: list[str] = []
        if pc.count_distinct(self._short_keys).as_py() < self.entity_count:
            repeated = pc.value_counts(self._short_keys).sort("descending", by="counts")[0]["values"]
            self.collision = self._keys.filter(pc.equal(self._short_keys, repeated))[:2].to_pylist()
        if ignores_zeros and self.collision:
            raise self._make_ambiguity_error("the model takes them for one")
        self.ignores_zeros = not self.collision if ignores_zeros is None else ignores_zeros

    def _make_ambiguity_error(self, reason: str) -> FuzzytxError:
        first, second = self.collision
        return FuzzytxError(
            f"the key {self.column_name!r} is ambiguous: the main table has both {first!r} and {second!r}, "
            f"and {reason}.",
            "write each key the same way in every table.",
        )

    def get_example(self) -> str | None:
        """Return one key, for a message."""
        return str(self._keys[0].as_py()) if self.entity_count else None

    @functools.cached_property
    def _text_index(self) -> pd.Index[Any]:
        keys = self._short_keys if self.ignores_zeros else self._keys
        return _to_object_index(keys)

    @functools.cached_property
    def _integer_index(self) -> tuple[pd.Index[Any], IntArray]:
        """The keys that are whole numbers, and their entity codes followed by `UNMATCHED`."""
        is_integer = pc.match_substring_regex(self._short_keys, r"^-?[0-9]{1,19}$")
        # A double is exact enough to tell whether a number is well within the range of int64.
        magnitudes = pc.abs(pc.if_else(is_integer, self._short_keys, None).cast(pa.float64()))
        codes = np.flatnonzero(pc.less(magnitudes, 2 * 10.0**_MAX_INTEGER_DIGITS).fill_null(False))
        return pd.Index(self._short_keys.take(codes).cast(pa.int64()).to_numpy()), np.append(codes, UNMATCHED)

    def match_keys(self, cells: Any) -> IntArray:
        """Return the entity code of each of a related table's keys, which are an Arrow array of any type."""
        _check_exact_floats(cells, self.column_name)
        cells = normalize_array(cells)
        if self.ignores_zeros and (integers := _try_cast_integers(cells)) is not None:
            index, codes = self._integer_index
            return np.asarray(codes[index.get_indexer(integers)])
        if self.collision and not is_string_type(cells.type):
            raise self._make_ambiguity_error("this table stores it as numbers")
        encoded = pc.dictionary_encode(cells)
        text = to_trimmed_text(encoded.dictionary)
        codes = self._find_codes(text)
        unmatched_indices = np.flatnonzero(codes == UNMATCHED)
        short_keys = strip_zeros(text.take(unmatched_indices))
        if self.ignores_zeros:
            codes[unmatched_indices] = self._find_codes(short_keys)
        elif self.collision and pc.any(is_near := pc.is_in(short_keys, self._short_keys)).as_py():
            example = text.take(unmatched_indices).filter(is_near)[0].as_py()
            raise self._make_ambiguity_error(f"so {example!r} cannot be matched by its value")
        return np.asarray(np.append(codes, UNMATCHED)[encoded.indices.fill_null(-1).to_numpy()])

    def _find_codes(self, text: Any) -> IntArray:
        return self._text_index.get_indexer(_to_object_index(text))


def _to_object_index(text: Any) -> pd.Index[Any]:
    """Return Arrow strings as an index that keeps its hash table, which `pc.index_in` would rebuild for each block."""
    index: pd.Index[Any] = pd.Index(text.to_numpy(zero_copy_only=False), dtype=object)
    return index


def _try_cast_integers(cells: Any) -> Any:
    """Return keys as a NumPy array of int64, which is far quicker to match, or None if any is not a short integer."""
    is_digits = is_string_type(cells.type) and pc.all(pc.ascii_is_decimal(cells)).as_py()
    if not cells.null_count and (is_digits or pa.types.is_integer(cells.type)):
        with contextlib.suppress(pa.ArrowInvalid):
            integers = cells.cast(pa.int64()).to_numpy()
            if np.abs(integers).max(initial=0) < 10**_MAX_INTEGER_DIGITS:
                return integers
    return None
