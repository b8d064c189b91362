"""Validation of the `increasing` and `decreasing` options, and their conversion to one sign per feature."""

from collections.abc import Sequence

import numpy as np

from fuzzytx.core.arrays import IntArray
from fuzzytx.exceptions import UsageError
from fuzzytx.messages import format_option
from fuzzytx.preprocessing.encoding import Encoding


def build_monotonic_constraints(
    encoding: Encoding,
    increasing: Sequence[str],
    decreasing: Sequence[str],
    labels: Sequence[object],
    positive_index: int | None,
) -> IntArray | None:
    """Return each feature's constraint on the raw score: 1 for increasing, -1 for decreasing, and 0 for none.

    The result is None if no column is constrained. For two class `labels`, `increasing` and `decreasing` refer to the
    probability of `labels[positive_index]`, while the raw score is that of class 1.
    """
    if not (increasing or decreasing):
        return None
    both_options = f"{format_option('increasing')} and {format_option('decreasing')}"
    if len(labels) > 2:
        raise UsageError(f"{both_options} require a numeric target or two classes; got {len(labels)} classes.")
    if encoding.projection is not None:
        raise UsageError(f"{both_options} cannot be used with {format_option('pca')}, which mixes the columns.")
    if conflicting_names := [name for name in increasing if name in decreasing]:
        raise UsageError(f"{conflicting_names[0]!r} cannot be both {both_options}.", "name it in only one of them.")
    constraints = np.zeros(len(encoding.features), int)
    for keyword, sign, names in [("increasing", 1, increasing), ("decreasing", -1, decreasing)]:
        for name in names:
            if name not in encoding.feature_indices_by_column:
                raise UsageError(f"{format_option(keyword)} names {name!r}, which is not an input.")
            feature_index = encoding.feature_indices_by_column[name][0]
            feature = encoding.features[feature_index]
            if feature.field_type not in ("number", "ordinal"):
                content = "dates" if feature.column_type == "date" else "labels"
                raise UsageError(
                    f"{format_option(keyword)} requires a numeric column; {name!r} holds {content}.",
                    "encode it as ordered numbers."
                    if content == "dates"
                    else f"order them with {format_option('ordinal')}.",
                )
            constraints[feature_index] = sign
    return -constraints if positive_index == 0 else constraints
