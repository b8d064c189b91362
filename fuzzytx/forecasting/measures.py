"""Targets that are not a single column: a count of rows, or several columns (measures) stacked into one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fuzzytx.io import names
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.preprocessing import targets


def add_count_column(table: pd.DataFrame, column: str | None) -> tuple[pd.DataFrame, str]:
    """Add an indicator column whose sum is the row count. Return the table and that column's name.

    If `column` is not None, only the rows that have a value in it count, and the indicator replaces it.
    """
    (count_column,) = names.prefix_conflicting_names(["count"], list(table.columns))
    indicators = 1.0 if column is None else table[column].notna().to_numpy(float)
    count_table = table.drop(columns=[column] if column else []).assign(**{count_column: indicators})
    return ParsingMetadata.from_attrs(table).attach_to(count_table), count_column


def join_measure_names(measures: Sequence[str]) -> str:
    """Return the name of the target that stacks `measures`."""
    return f"{', '.join(measures[:-1])} and {measures[-1]}"


def stack_measures(table: pd.DataFrame, measures: Sequence[str]) -> tuple[pd.DataFrame, str, str]:
    """Stack the columns `measures` into one value column, repeating the other columns.

    Returns:
        The long table, the name of its value column, and the name of the key column that holds each row's measure.
    """
    values = np.concatenate([targets.encode_target(table[measure], "number")[0] for measure in measures])
    value_column, measure_key = names.prefix_conflicting_names(
        [join_measure_names(measures), "target"], list(table.columns)
    )
    long_table = repeat_for_measures(table.drop(columns=list(measures)), measure_key, measures)
    long_table = long_table.assign(**{value_column: values})
    return ParsingMetadata.from_attrs(table).attach_to(long_table), value_column, measure_key


def repeat_for_measures(table: pd.DataFrame, measure_key: str, measures: Sequence[str]) -> pd.DataFrame:
    """Repeat the rows once per measure, and name the measure in the new categorical column `measure_key`."""
    measure_names = pd.Categorical.from_codes(np.arange(len(measures)).repeat(len(table)), pd.Index(measures))
    repeated_table = table.iloc[np.tile(np.arange(len(table)), len(measures))].reset_index(drop=True)
    return repeated_table.assign(**{measure_key: measure_names})
