"""Tables of a model's inputs, importances, drivers, terms and components, in the units of the input data."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from fuzzytx.boosting.boosted_model import BoostedModel
from fuzzytx.boosting.smooth.terms import compute_cell_sums
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.core.jit.intrinsics import MEMBERSHIP_SUM
from fuzzytx.data.features import Features
from fuzzytx.grid.grid_model import GridModel
from fuzzytx.io.names import to_natural_sort_key
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.messages import format_list
from fuzzytx.predictor import Predictor, SplitCondition
from fuzzytx.preprocessing.categories import Label, is_anonymous
from fuzzytx.preprocessing.encoding import Encoding, InputField

# Sample size for the cell weights of a boosted model. More rows are more precise, at a linear cost per term.
_MAX_WEIGHT_SAMPLE_ROWS = 200_000
# Longer lists make a table cell too wide to read.
_MAX_LISTED_CATEGORIES = 4
_MAX_LISTED_NODES = 300
# Significant digits of a node or threshold: enough to look up a value, without floating-point noise.
_FULL_DIGITS = 9
# A list of nodes uses the first of these precisions that distinguishes them all.
_NODE_LIST_DIGITS = (4, 6, _FULL_DIGITS)


def format_feature_names(feature_indices: Iterable[int], encoding: Encoding) -> str:
    """Join the names of several features with " + ", in natural sort order."""
    return " + ".join(
        sorted(map(_format_operand, (encoding.features[j] for j in feature_indices)), key=to_natural_sort_key)
    )


def _format_operand(feature: InputField) -> str:
    """Return the name of `feature`, with a formula in brackets, to set its operators apart from the " + "."""
    return f"[{feature.name}]" if feature.field_type == "derived" else feature.name


def build_drivers_table(drivers: Sequence[tuple[Sequence[int], float]], encoding: Encoding) -> pd.DataFrame:
    """Return the `drivers` table from each driver's feature indices and importance.

    A derived feature counts as the inputs that it is computed from.
    """
    importances: dict[str, float] = defaultdict(float)
    for feature_indices, importance in drivers:
        importances[format_feature_names(encoding.replace_by_operands(feature_indices), encoding)] += importance
    records = sorted(importances.items(), key=lambda record: -record[1])
    return pd.DataFrame(records, columns=["inputs", "importance"]).astype({"importance": float})


def build_columns_table(importances: Sequence[tuple[str, float, str, str]]) -> pd.DataFrame:
    """Return the `columns` table from `ColumnImportance` records."""
    table = pd.DataFrame(list(importances), columns=["column", "importance", "direction", "group"])
    return table.astype({"importance": float})


def build_inputs_table(encoding: Encoding) -> pd.DataFrame:
    """Return the `inputs` table: each input's type, and its categories or its range in training."""
    records = []
    for field, low, high in zip(encoding.inputs, encoding.low, encoding.high, strict=True):
        if field.categories:
            values_text = format_list(category for category in field.categories if not is_anonymous(category))
        elif field.scale:
            values_text = " < ".join(field.scale.levels)
        elif field.field_type in ("unused", "text score"):
            values_text = ""
        else:
            values_text = " to ".join(map(format_number, field.decode(np.array([low, high]))))
        records.append((field.name, field.field_type, values_text))
    return pd.DataFrame(records, columns=["name", "kind", "values"])


def _format_nodes(feature: InputField, nodes: FloatArray) -> str:
    """Format a feature's name and its nodes or, for an ordered scale, the levels that they span."""
    if feature.field_type == "ordinal":
        ranks = np.arange(np.nanmin(nodes).round(), np.nanmax(nodes).round() + 1)
        nodes = np.append(ranks, nodes[np.isnan(nodes)])
    values = feature.decode(nodes)
    for digits in _NODE_LIST_DIGITS:
        texts = [format_number(value, digits) for value in values]
        if len(set(texts)) == len(values):
            break
    return f"{feature.name}: {format_list(texts, _MAX_LISTED_NODES)}"


def _format_split_sides(split: SplitCondition, encoding: Encoding) -> tuple[str, str]:
    """Format the lower and the upper side of a split. A categorical split lists the upper side's first categories."""
    features = [encoding.features[j] for j in split.columns]
    if split.category_codes is None:
        if np.isinf(split.threshold):
            return "missing", "present"
        threshold = np.ceil(split.threshold) if features[0].scale else split.threshold
        threshold_text = format_number(features[0].decode(np.array([threshold]))[0], _FULL_DIGITS)
        return f"under {threshold_text}", f"from {threshold_text}"
    categories_by_feature = [
        feature.decode(codes[:_MAX_LISTED_CATEGORIES])
        for feature, codes in zip(features, split.category_codes, strict=True)
    ]
    upper_text = ", ".join(
        " & ".join(map(format_number, categories)) for categories in zip(*categories_by_feature, strict=True)
    )
    omitted_count = split.category_codes.shape[1] - _MAX_LISTED_CATEGORIES
    if omitted_count > 0:
        upper_text += f" and {omitted_count:,} more"
    return "others", upper_text


def _format_split_features(split: SplitCondition, encoding: Encoding) -> str:
    return " & ".join(encoding.features[j].name for j in split.columns)


def build_terms_table(predictor: Predictor, encoding: Encoding) -> pd.DataFrame:
    """Return the `terms` table, largest term first. Its column `spread` is the standard deviation of a term."""

    # Many terms share their nodes and splits, so each is formatted once.
    @functools.cache
    def format_axis(feature_index: int, node_bytes: bytes) -> str:
        return _format_nodes(encoding.features[feature_index], np.frombuffer(node_bytes))

    terms = predictor.describe_terms()
    splits_by_id = {id(split): split for term in terms for split in term.splits}
    split_texts = {
        split_id: f"{_format_split_features(split, encoding)}: {' | '.join(_format_split_sides(split, encoding))}"
        for split_id, split in splits_by_id.items()
    }
    records = []
    for number, term in enumerate(terms, 1):
        texts = [format_axis(j, nodes.tobytes()) for j, nodes in zip(term.columns, term.nodes, strict=False)]
        texts += [split_texts[id(split)] for split in term.splits]
        cell_count = math.prod(map(len, term.nodes)) << len(term.splits)
        records.append((number, format_feature_names(term.columns, encoding), cell_count, term.std, "; ".join(texts)))
    return pd.DataFrame(records, columns=["term", "inputs", "cells", "spread", "nodes"])


def _build_component_columns(components: FloatArray, labels: Sequence[Label]) -> dict[str, FloatArray]:
    """Return one named column per output of `components`, shape (output_count, cell_count)."""
    if len(components) == 1:
        return {"component": components[0]}
    return {f"component_{label}": values for label, values in zip(labels, components, strict=True)}


def build_grid_components_table(grid: GridModel, encoding: Encoding, labels: Sequence[Label] = ()) -> pd.DataFrame:
    """Return one row per cell: its nodes, its components, its weight Σ A, and any slopes."""
    transform = grid.transform
    cell_count = transform.mass.size
    component_columns = _build_component_columns(transform.components.reshape(cell_count, -1).T, labels)
    value_columns: dict[str, Array] = {**component_columns, "weight": transform.mass.ravel()}
    if transform.slopes is not None:
        slopes = transform.slopes.reshape(cell_count, len(component_columns), -1)
        for k, component_name in enumerate(component_columns):
            prefix = component_name.replace("component", "slope", 1)
            value_columns |= {
                f"{prefix}_{feature.name}": slopes[:, k, j]
                for j, feature in enumerate(encoding.features)
                if not feature.categories
            }
    node_columns = {
        feature.name: feature.decode(nodes)
        for feature, nodes in zip(encoding.features, transform.grid.get_cell_nodes().T, strict=True)
    }
    # A generated column gets a prefix if a feature has the same name.
    value_columns = {
        f"fuzzytx_{name}" if name in node_columns else name: values for name, values in value_columns.items()
    }
    return pd.DataFrame(node_columns | value_columns)


def build_boosted_components_table(
    model: BoostedModel, encoding: Encoding, labels: Sequence[Label], features: Features
) -> pd.DataFrame:
    """Return a row for the intercept, and then one row per cell of each smooth term and per leaf of each tree.

    `features` holds the training rows, which give each cell its weight. For a large table, the weights are scaled up
    from a systematic sample.
    """
    stride = -(-features.row_count // _MAX_WEIGHT_SAMPLE_ROWS)
    sample = features.get_block(slice(None, None, stride))
    smooth_table = _build_smooth_components_table(model, encoding, labels, sample, features.row_count)
    if not model.tree_ensemble:
        return smooth_table
    tree_table = _build_tree_components_table(model, encoding, labels, sample)
    tree_table["weight"] *= features.row_count / sample.shape[1]
    table = pd.concat([smooth_table, tree_table], ignore_index=True)
    # Trees can have more inputs than smooth terms, and `concat` appends those columns after the values.
    value_names = [name for name in smooth_table.columns if name.startswith("component") or name == "weight"]
    return table[[*table.columns.drop(value_names), *value_names]]


def _build_smooth_components_table(
    model: BoostedModel, encoding: Encoding, labels: Sequence[Label], sample: FloatArray, row_count: int
) -> pd.DataFrame:
    """Return the intercept as term 0, and each smooth term's cells, with the `sample` weights scaled to `row_count`."""
    positions = model.compute_positions(sample).astype(np.float32)
    sample_size = positions.shape[1]
    max_order = int(model.terms.orders.max(initial=0))
    column_chunks: dict[str, list[Array]] = {"term": [np.zeros(1, int)]}
    weight_chunks: list[Array] = [np.array([float(row_count)])]
    for j in range(max_order):
        column_chunks[f"input_{j + 1}"] = [np.array([None])]
        column_chunks[f"node_{j + 1}"] = [np.array([None])]
    for term_number, axes in enumerate(model.terms.axes, 1):
        # Every term is padded to the same number of axes with axes of size 1.
        order = np.count_nonzero(axes["size"] > 1)
        cell_count = int(axes["size"].prod())
        column_chunks["term"].append(np.full(cell_count, term_number))
        # Only the membership sums are read, so any array of the right shape serves as the values.
        cell_sums = compute_cell_sums(positions, sample_size, axes[None], positions[:1])[0]
        weight_chunks.append(cell_sums[0, :, MEMBERSHIP_SUM] * (row_count / sample_size))
        for j, node_indices in enumerate(np.indices(axes["size"]).reshape(len(axes), -1)[:max_order]):
            feature_name: str | None = None
            node_texts: list[str | None] = [None]
            if j < order:
                feature = encoding.features[axes[j]["column"]]
                feature_name = feature.name
                nodes = feature.decode(model.compute_axis_nodes(axes[j]))
                node_texts = [format_number(node, _FULL_DIGITS) for node in nodes]
            column_chunks[f"input_{j + 1}"].append(np.full(cell_count, feature_name, object))
            column_chunks[f"node_{j + 1}"].append(np.array(node_texts, object)[node_indices])
    term_components = [
        model.score_scale * model.terms.get_components(k).reshape(model.terms.output_count, -1).astype(float)
        for k in range(len(model.terms))
    ]
    columns = {name: np.concatenate(chunks) for name, chunks in column_chunks.items()}
    component_columns = _build_component_columns(np.hstack([model.intercept[:, None], *term_components]), labels)
    return pd.DataFrame(columns | component_columns | {"weight": np.concatenate(weight_chunks)})


def _build_tree_components_table(
    model: BoostedModel, encoding: Encoding, labels: Sequence[Label], sample: FloatArray
) -> pd.DataFrame:
    """Return one row per leaf that has a nonzero value or contains rows of `sample`, weighted by their count."""
    ensemble = model.tree_ensemble
    assert ensemble is not None
    bins = ensemble.assign_bins(sample)
    splits_by_tree = ensemble.describe_splits()
    depth = ensemble.split_features.shape[1]
    leaf_counts = np.array(
        [np.bincount(ensemble.compute_leaf_indices(tree, bins), minlength=1 << depth) for tree in range(len(ensemble))]
    )
    tree_indices, leaf_indices = np.nonzero((leaf_counts > 0) | ensemble.leaf_values.any(axis=1))
    splits_by_id = {id(split): split for splits in splits_by_tree for split in splits}
    texts_by_id = {
        split_id: (*_format_split_sides(split, encoding), _format_split_features(split, encoding))
        for split_id, split in splits_by_id.items()
    }
    # Shape (tree_count, depth, 3): the lower side, the upper side and the feature names of each split.
    split_texts = np.array(
        [
            [texts_by_id[id(split)] for split in splits] + [(None, None, None)] * (depth - len(splits))
            for splits in splits_by_tree
        ],
        object,
    )
    columns: dict[str, Array] = {"term": len(model.terms) + 1 + tree_indices}
    for j in range(max(map(len, splits_by_tree))):
        columns[f"input_{j + 1}"] = split_texts[tree_indices, j, 2]
        # Bit j of a leaf index is the side of split j.
        columns[f"node_{j + 1}"] = split_texts[tree_indices, j, leaf_indices >> j & 1]
    components = model.score_scale * ensemble.leaf_values[tree_indices, :, leaf_indices].T.astype(float)
    weights = leaf_counts[tree_indices, leaf_indices].astype(float)
    return pd.DataFrame(columns | _build_component_columns(components, labels) | {"weight": weights})


def build_loadings_tables(encoding: Encoding) -> dict[str, pd.DataFrame]:
    """Return the table `loadings` of each principal component's inputs, or no table if there is no projection."""
    projection = encoding.projection
    if projection is None:
        return {}
    numeric_names = [field.name for field in encoding.inputs if not field.categories]
    # The features continue with the categorical inputs, which have no loadings.
    components = zip(encoding.features, projection.explained_variance_ratio, projection.loadings, strict=False)
    rows = [
        (component.name, variance_share, name, loading)
        for component, variance_share, loadings in components
        for name, loading in sorted(zip(numeric_names, loadings, strict=True), key=lambda pair: -abs(pair[1]))
    ]
    return {"loadings": pd.DataFrame(rows, columns=["component", "variance_share", "input", "loading"])}
