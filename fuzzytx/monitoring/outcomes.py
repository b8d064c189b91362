"""The join of outcomes that arrived later to the rows that are predicted."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.events import log_warning
from fuzzytx.exceptions import FileError
from fuzzytx.io import frames, names
from fuzzytx.io.atomic import StrPath
from fuzzytx.io.options import ReadOptions
from fuzzytx.io.parsing.arrow_types import to_arrow_array
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.io.reader import TableReader
from fuzzytx.messages import format_count, format_list, format_option
from fuzzytx.models.base import Model
from fuzzytx.preprocessing.training_data import validate_table
from fuzzytx.related.keys import UNMATCHED, KeyIndex
from fuzzytx.tabular.scoring import encode_actuals, get_target_read_type, parse_actuals


def join_outcomes(
    model: Model,
    outcomes: pd.DataFrame | StrPath,
    main_keys: pd.Series[Any],
    key_names: Sequence[str],
    read_options: ReadOptions,
) -> pd.Series[Any]:
    """Return the outcome of each of `main_keys`, or a missing value.

    Args:
        model: The model, whose target names the column of outcomes.
        outcomes: A table or its path.
        main_keys: The key of each row to predict.
        key_names: The names to look for as the key of `outcomes`, before that of `main_keys`.
        read_options: The options of the main table. Those that locate it in its file are not applied.
    """
    label = os.fspath(outcomes) if isinstance(outcomes, str | os.PathLike) else "the table of outcomes"
    keys, actuals = _read_outcomes(model, outcomes, label, [*key_names, str(main_keys.name)], read_options)
    key_index = KeyIndex(main_keys)
    entity_codes = key_index.match_keys(to_arrow_array(keys))
    is_matched = entity_codes != UNMATCHED
    if not is_matched.any():
        examples = format_list(map(repr, keys.dropna().head(1).tolist())) or "no value"
        raise FileError(
            f"{label}: no outcome matches a key: it has {examples} in {keys.name!r}, "
            f"where the table has {key_index.get_example()!r} in {main_keys.name!r}.",
            f"check {format_option('key')}, and write each key the same way in both tables.",
        )
    codes = encode_actuals(model, actuals)
    row_indices = np.flatnonzero(is_matched & ~np.isnan(codes))
    # The last element is that of `UNMATCHED`.
    source_indices = np.full(key_index.entity_count + 1, -1)
    source_indices[entity_codes[row_indices]] = row_indices
    selected_indices = source_indices[entity_codes[row_indices]]
    for position in np.flatnonzero(codes[row_indices] != codes[selected_indices])[:1]:
        first, second = actuals.iloc[[row_indices[position], selected_indices[position]]].tolist()
        (key,) = keys.iloc[[row_indices[position]]].tolist()
        raise FileError(
            f"{label}: the key {key!r} is repeated with different outcomes: {first!r} and {second!r}.",
            "keep one outcome for each key.",
        )
    if unmatched_count := int((~is_matched).sum()):
        log_warning(f"{label}: {format_count(unmatched_count, 'outcome')} not used, for a key that no row has.")
    return actuals.reset_index(drop=True).reindex(source_indices[key_index.entity_codes]).reset_index(drop=True)


def fill_outcomes(outcomes: pd.Series[Any], table_values: pd.Series[Any] | None) -> pd.Series[Any]:
    """Return `outcomes`, with the `table_values` of the target where one is missing."""
    if table_values is None or not table_values.count():
        return outcomes
    values = np.where(outcomes.notna(), outcomes.to_numpy(object), table_values.to_numpy(object, na_value=np.nan))
    return pd.Series(values, name=outcomes.name).infer_objects()


def _read_outcomes(
    model: Model, outcomes: pd.DataFrame | StrPath, label: str, key_names: Sequence[str], read_options: ReadOptions
) -> tuple[pd.Series[Any], pd.Series[Any]]:
    """Return the keys as they were typed, and the target parsed as in training."""
    if not isinstance(outcomes, str | os.PathLike):
        table = frames.insert_index_columns(validate_table(outcomes))
        key, target = _find_columns(list(table.columns), label, key_names, model.target)
        return table[key], parse_actuals(model, table, target)
    reader = TableReader(outcomes, dataclasses.replace(read_options, no_header=False, header_row=None, sheet=None))
    key, target = _find_columns(reader.column_names, label, key_names, model.target)
    column_types: dict[str, ColumnType] = {key: "typed", target: get_target_read_type(model)}
    table = reader.select_columns([key, target], column_types, model.parsing_metadata).read()
    return table[key], table[target]


def _find_columns(column_names: Sequence[str], label: str, key_names: Sequence[str], target: str) -> tuple[str, str]:
    key = next(filter(None, (names.find_column(name, column_names) for name in key_names)), None)
    if key is None:
        raise FileError(
            f"{label}: there is no key column {key_names[0]!r}; it has {format_list(column_names)}.",
            f"name its key with {format_option('key', f'{key_names[-1]}=COLUMN')}.",
        )
    target_column = names.find_column(target, column_names)
    if target_column is None:
        raise FileError(
            f"{label}: there is no column {target!r}, the model's target; it has {format_list(column_names)}.",
            f"name the column of outcomes {target!r}.",
        )
    return key, target_column
