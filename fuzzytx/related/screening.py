"""The removal of aggregates that add nothing to the others. The target plays no part, so no score is flattered."""

# From this rank correlation on, an aggregate orders the rows as an earlier one does, and would only split its effect.
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import IntArray

_MAX_RANK_CORRELATION = 0.995
# Rows that the correlations are measured on. Their standard error near that limit is then far below its distance to 1.
_MAX_SAMPLE_ROWS = 20_000


def select_informative_aggregates(
    columns: Mapping[str, Any], row_order: IntArray, required_names: Collection[str]
) -> list[str]:
    """Return the names of the `columns` that vary, and that do not repeat an earlier one.

    Args:
        columns: The values of each aggregate of one table, the simplest first.
        row_order: The indices of the main rows, in an order that does not depend on that of the table.
        required_names: Aggregates to keep regardless.
    """
    rows = row_order[:: -(-len(row_order) // _MAX_SAMPLE_ROWS)]
    selected_names = []
    selected_ranks = np.empty((len(columns), len(rows)))
    rank_count = 0
    for name, values in columns.items():
        if not isinstance(values, np.ndarray) or name in required_names:
            selected_names.append(name)
            continue
        # Whether an aggregate is missing follows from a count, so only its values can add anything.
        if not np.fmax.reduce(values) > np.fmin.reduce(values):
            continue
        ranks = pd.Series(values[rows]).rank(na_option="top").to_numpy() - (len(rows) + 1) / 2
        ranks = ranks / (np.linalg.norm(ranks) or 1)
        is_copy = np.abs(selected_ranks[:rank_count] @ ranks) >= _MAX_RANK_CORRELATION
        if not is_copy.any():
            selected_names.append(name)
            selected_ranks[rank_count] = ranks
            rank_count += 1
    return selected_names
