"""The identity of series keys: which spellings name one series, in training and in every later lookup.

Spellings that differ by padding or Unicode form are one key. Those that differ by letter case are one key unless the
table shows them to be two, by having both at the same time. A key is stored as its most frequent spelling, verbatim.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import Array, IntArray
from fuzzytx.events import log_warning
from fuzzytx.io.parsing.scalars import to_json_value
from fuzzytx.io.text_normalization import normalize_text
from fuzzytx.messages import format_count

# A spelling that changes during a day leaves both spellings on that one day.
_MAX_SHARED_DAYS = 1


def fold_key(text: str) -> str:
    """Return the text that all the spellings of a key share, whatever their padding, Unicode form and letter case."""
    return normalize_text(text).casefold()


class SeriesKeyIndex:
    """Finds series by their keys: verbatim, else by `normalize_text`, else by `fold_key`, where that is unambiguous.

    The verbatim match comes first, since a model may hold keys that differ only in padding as separate series.
    """

    def __init__(self, key_values: Sequence[Sequence[str] | Array]) -> None:
        """`key_values` has, for each key column, its text in each series."""
        self._index = pd.MultiIndex.from_arrays([np.array(values, object) for values in key_values])

    def get_indexer(self, row_keys: pd.MultiIndex) -> IntArray:
        """Return the series of each of `row_keys`, which are texts, or -1."""
        series_indices = self._index.get_indexer(row_keys)
        unmatched_rows = np.flatnonzero(series_indices < 0)
        if len(unmatched_rows):
            columns = [
                self._find_stored_spellings(column_index, level)[codes[unmatched_rows]]
                for column_index, (level, codes) in enumerate(zip(row_keys.levels, row_keys.codes, strict=True))
            ]
            series_indices[unmatched_rows] = self._index.get_indexer(pd.MultiIndex.from_arrays(columns))
        return series_indices

    @cached_property
    def _spellings_by_folded_key(self) -> list[dict[str, list[str]]]:
        """For each key column, its stored spellings by their `fold_key`."""
        lookups: list[dict[str, list[str]]] = [defaultdict(list) for _ in self._index.levels]
        for lookup, level in zip(lookups, self._index.levels, strict=True):
            for spelling in level.tolist():
                lookup[fold_key(spelling)].append(spelling)
        return lookups

    def _find_stored_spellings(self, column_index: int, texts: pd.Index[str]) -> Array:
        """Return the stored spelling of each of `texts`, or the text itself if there is not exactly one."""
        stored_spellings = []
        for text in texts.tolist():
            matches = self._spellings_by_folded_key[column_index].get(fold_key(text), [])
            if len(matches) > 1:
                matches = [match for match in matches if normalize_text(match) == normalize_text(text)]
            stored_spellings.append(matches[0] if len(matches) == 1 else text)
        return np.array(stored_spellings, object)


def has_spelling_variants(column: pd.Series[Any]) -> bool:
    """Return whether two distinct values of a key column have the same `fold_key`."""
    if column.dtype.kind != "O":
        return False
    folded_keys = [fold_key(_to_text(value)) for value in column.unique().tolist()]
    return len(set(folded_keys)) < len(folded_keys)


def encode_folded_keys(keys: pd.DataFrame) -> IntArray:
    """Return a code for each row of `keys`, equal where all the columns have the same `fold_key`."""
    row_codes = np.zeros(len(keys), np.int64)
    for _, column in keys.items():
        codes, texts = _factorize_texts(column)
        folded_codes = pd.factorize(np.array([fold_key(text) for text in texts], object))[0]
        row_codes = pd.factorize(row_codes * len(texts) + folded_codes[codes])[0]
    return row_codes


def unify_key_spellings(keys: pd.DataFrame, times: Array | None, days: Array | None = None) -> pd.DataFrame:
    """Give all the rows of one key its most frequent spelling, and warn about the keys that have several.

    Args:
        keys: The key columns, with one row per row of the table.
        times: The time of each row. With None, the rows are in order, so all the series overlap.
        days: The day of each row, if the rows are events. Their exact times differ even in concurrent series.
    """
    folded_series = encode_folded_keys(keys)
    occurrences = pd.DataFrame({"series": folded_series, "time": 0 if times is None else times})
    occurrences["day"] = occurrences["time"] if days is None else days
    return keys.assign(
        **{
            str(name): _unify_column(column, occurrences)
            for name, column in keys.items()
            if has_spelling_variants(column)
        }
    )


def _to_text(value: object) -> str:
    if isinstance(value, str):
        return value
    value = to_json_value(value)
    return "" if value is None else str(value)


def _factorize_texts(column: pd.Series[Any]) -> tuple[IntArray, list[str]]:
    """Return a code for each row, and the text of each code. A missing value has the text ""."""
    codes, uniques = pd.factorize(column, use_na_sentinel=False)
    return codes, [_to_text(value) for value in uniques.tolist()]


def _unify_column(column: pd.Series[Any], occurrences: pd.DataFrame) -> pd.Series[Any]:
    """Unify the spellings of one key column. `occurrences` has the `series`, `time` and `day` of each row."""
    codes, texts = _factorize_texts(column)
    normalized_texts = np.array([normalize_text(text) for text in texts], object)
    folded_texts = np.array([fold_key(text) for text in texts], object)
    spellings = pd.DataFrame({"text": texts, "row_count": np.bincount(codes), "folded": folded_texts})
    has_case_variants = pd.Series(normalized_texts).groupby(folded_texts).transform("nunique").to_numpy() > 1
    is_variant_row = has_case_variants[codes]
    variant_codes = codes[is_variant_row]
    concurrent_keys = _find_concurrent_keys(
        occurrences[is_variant_row].assign(key=folded_texts[variant_codes], spelling=normalized_texts[variant_codes])
    )
    is_concurrent = spellings["folded"].isin(concurrent_keys).to_numpy()
    spellings["identity"] = np.where(is_concurrent, normalized_texts, folded_texts)
    # The text breaks ties, so that the row order does not.
    spellings = spellings.sort_values(["row_count", "text"], ascending=[False, True])
    representative_codes = spellings.index.to_series().groupby(spellings["identity"]).transform("first").sort_index()

    distinct_spellings = spellings.drop_duplicates("identity")
    _warn_spellings(column, spellings, "identity", "are spellings of one key, and count as the first")
    _warn_spellings(
        column, distinct_spellings, "folded", "differ only in case, but their times overlap, so they are separate keys"
    )
    first_rows = np.unique(codes, return_index=True)[1]
    return column.iloc[first_rows[representative_codes.to_numpy()][codes]].set_axis(column.index)


def _find_concurrent_keys(occurrences: pd.DataFrame) -> set[str]:
    """Return each `key` of `occurrences` that has more than one `spelling` at the same time.

    Spellings are compared within a series if any series has several, since series may be respelled at different times.
    """
    is_respelled = occurrences.groupby(["key", "series"])["spelling"].transform("nunique") > 1
    is_key_respelled = is_respelled.groupby(occurrences["key"]).transform("any")
    occurrences = occurrences.assign(series=occurrences["series"].where(is_key_respelled, -1))
    concurrent_keys: set[str] = set()
    for unit, max_shared_count in (("time", 0), ("day", _MAX_SHARED_DAYS)):
        is_shared = occurrences.groupby(["key", "series", unit])["spelling"].nunique() > 1
        shared_counts = is_shared.groupby(["key", "series"]).sum()
        concurrent_keys.update(shared_counts.index[shared_counts > max_shared_count].get_level_values("key"))
    return concurrent_keys


def _warn_spellings(column: pd.Series[Any], spellings: pd.DataFrame, group_name: str, predicate: str) -> None:
    """Warn once about the groups of `spellings` that have more than one `text`, and quote the first."""
    variants = spellings[spellings.duplicated(group_name, keep=False)]
    if variants.empty:
        return
    texts = variants.loc[variants[group_name] == variants[group_name].iloc[0], "text"]
    other_count = variants[group_name].nunique() - 1
    others = f"; likewise for {format_count(other_count, 'more key')}" if other_count else ""
    log_warning(f"column {column.name!r}: {' and '.join(map(repr, texts))} {predicate}{others}.")
