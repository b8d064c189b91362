"""The scorecard of a model with few terms: a table of points from which a prediction can be computed by hand."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fuzzytx.core.arrays import FloatArray
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.predictor import Predictor
from fuzzytx.preprocessing.categories import ANONYMOUS_CATEGORY, Label
from fuzzytx.preprocessing.encoding import Encoding
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale
from fuzzytx.tabular.model_tables import format_feature_names

# Decimals beyond the magnitude of the score scale, so that rounding removes only floating-point noise.
_GUARD_DECIMALS = 6
# Significant digits of a node, enough for interpolation by hand to reproduce the prediction.
_NODE_DIGITS = 12
SCORING_INSTRUCTIONS = (
    "Add the start and the points of each term. Between two nodes take the straight line, along each column in turn; "
    "beyond the outer ones, the nearest. A value with no line gets the mean along its column: 0 in a term of one."
)


def build_scorecard_table(
    predictor: Predictor, encoding: Encoding, labels: Sequence[Label], positive_index: int
) -> pd.DataFrame:
    """Return a row for the intercept, and then one row per cell of each term, largest term first."""
    formula = predictor.to_formula()
    assert formula is not None
    records: list[tuple[object, ...]] = [("(start)", "", *formula.intercept)]
    for term in predictor.describe_terms():
        assert term.components is not None
        term_name = format_feature_names(term.columns, encoding)
        features = [encoding.features[j] for j in term.columns]
        components = term.components
        labels_by_axis = []
        for axis, (feature, nodes) in enumerate(zip(features, term.nodes, strict=True), 1):
            if feature.scale and not feature.categories:
                level_labels, components = _interpolate_at_levels(feature.scale, nodes, components, axis)
                labels_by_axis.append(level_labels)
            else:
                labels_by_axis.append([format_number(node, _NODE_DIGITS) for node in feature.decode(nodes)])
        for cell in np.ndindex(*map(len, labels_by_axis)):
            node_labels = [axis_labels[k] for axis_labels, k in zip(labels_by_axis, cell, strict=True)]
            # No value is encoded as an anonymous category, so its cells never apply.
            if ANONYMOUS_CATEGORY in node_labels:
                continue
            cell_text = ", ".join(
                f"{feature.name} = {label}" for feature, label in zip(features, node_labels, strict=True)
            )
            records.append((term_name, cell_text, *components[:, *cell]))
    point_columns = [f"points_{label}" for label in labels] if len(labels) > 2 else ["points"]
    table = pd.DataFrame(records, columns=["term", "at", *point_columns])
    # A binary score is the log-odds of class 1, so it is negated if class 0 is the positive class.
    sign = -1 if len(labels) == 2 and not positive_index else 1
    decimals = _GUARD_DECIMALS - math.floor(math.log10(formula.scale) + 0.5)
    table[point_columns] = (sign * table[point_columns]).round(decimals) + 0  # Adding zero normalizes -0.0.
    return table


def _interpolate_at_levels(
    scale: OrdinalScale, nodes: FloatArray, components: FloatArray, axis: int
) -> tuple[list[str], FloatArray]:
    """Return a label for each level of `scale`, and the `components` at those levels in place of `nodes` on `axis`."""
    is_rank = ~np.isnan(nodes)
    ranks = np.arange(1, len(scale.levels) + 1)

    def interpolate(values: FloatArray) -> FloatArray:
        return np.append(np.interp(ranks, nodes[is_rank], values[is_rank]), values[~is_rank])

    labels = [*scale.levels, *([] if is_rank.all() else [scale.describe_unranked_rows()])]
    return labels, np.apply_along_axis(interpolate, axis, components)


def describe_inverse_link(
    target_name: str,
    labels: Sequence[Label],
    positive_index: int,
    is_multiplicative: bool,
    exposure_column: str | None,
) -> str:
    """Return a sentence that converts the sum of a row's points to its prediction."""
    if len(labels) == 2:
        return f"The probability of `{labels[positive_index]}` is 1 / (1 + exp(-sum))."
    if labels:
        return "Probabilities are in proportion to exp(sum)."
    expression = "exp(sum)" if is_multiplicative else "the sum"
    if exposure_column:
        expression += f" times `{exposure_column}`"
    return f"The predicted `{target_name}` is {expression}."
